//! The manual's links lead somewhere, both in the repository and in rustdoc.

use std::fs;
use std::path::{Path, PathBuf};

const RUSTDOC_LINKS: &str = include_str!("../src/guide/links.md");
const RUSTDOC_PAGES: &str = include_str!("../src/guide/mod.rs");

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir("docs")
        .unwrap()
        .map(|file| file.unwrap().path());
    docs.filter(|path| path.extension().is_some_and(|ending| ending == "md"))
        .chain(["README.md".into(), "CHANGELOG.md".into()])
        .collect()
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// What stands between each `open` and the next `close`.
fn between<'a>(text: &'a str, open: &'a str, close: char) -> impl Iterator<Item = &'a str> {
    let starts = text.split(open).skip(1);
    starts.filter_map(move |rest| Some(rest.split_once(close)?.0))
}

fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    words
        .replace(' ', "-")
        .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        let text = prose(&page);
        let links = between(&text, "](", ')').chain(between(&text, "]: ", '\n'));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.parent().unwrap().join(file),
            };
            assert!(target.exists(), "{page:?} links to {link}");
            if !heading.is_empty() {
                let text = prose(&target);
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                let is_there = headings.any(|line| anchor(line) == heading);
                assert!(is_there, "{page:?} links to {link}");
            }
        }
    }
}

#[test]
fn every_link_in_a_guide_leads_to_the_same_place_in_rustdoc() {
    let mut guides = pages();
    guides.retain(|page| RUSTDOC_PAGES.contains(&format!("= {:?}", page.file_name().unwrap())));
    assert!(!guides.is_empty());
    for page in guides {
        let text = prose(&page);
        for link in between(&text, "](", ')') {
            let works = link.starts_with('#') || link.contains("://");
            assert!(works, "{page:?} needs a label for {link}");
        }
        for label in between(&text, "][", ']') {
            let (name, heading) = label.split_at(label.find('#').unwrap_or(label.len()));
            let as_file = format!("[{label}]: {name}.md{heading}\n");
            assert!(text.contains(&as_file), "{page:?} lacks {as_file}");
            let module = name.replace('-', "_");
            let as_module = format!("[{label}]: crate::guide::{module}{heading}\n");
            let is_defined = RUSTDOC_LINKS.contains(&as_module);
            assert!(is_defined, "src/guide/links.md lacks {as_module}");
        }
    }
}
