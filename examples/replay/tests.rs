//! The program from its arguments and a file to its output.

mod formats;
mod quotes;

use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs, process};

use serde_json::{Value, json};

use crate::args::Args;

/// What it prints to both streams, or its error. Words are split at spaces, and `~` is a space.
fn run(file: impl AsRef<[u8]>, options: &str) -> Result<String, String> {
    run_as("csv", file, options)
}

fn run_as(extension: &str, file: impl AsRef<[u8]>, options: &str) -> Result<String, String> {
    static FILES: AtomicU32 = AtomicU32::new(0);
    let number = FILES.fetch_add(1, Ordering::Relaxed);
    let path = env::temp_dir().join(format!(
        "transom-replay-{}-{number}.{extension}",
        process::id()
    ));
    let options = options.split(' ').map(|word| word.replace('~', " ").into());
    let words = ["replay".into(), path.clone().into()]
        .into_iter()
        .chain(options);
    let args = Args::parse(words).map_err(|error| error.to_string())?;

    let (mut out, mut warnings) = (Vec::new(), Vec::new());
    fs::write(&path, file).unwrap();
    let result = crate::run(&args, &mut out, &mut warnings);
    fs::remove_file(&path).unwrap();
    result.map_err(|error| error.to_string())?;
    Ok(String::from_utf8([warnings, out].concat()).unwrap())
}

fn figures(file: impl AsRef<[u8]>, options: &str) -> Value {
    let output = run(file, &format!("{options} --json")).unwrap();
    serde_json::from_str(output.lines().last().unwrap()).unwrap()
}

#[track_caller]
fn assert_fails(file: impl AsRef<[u8]>, options: &str, parts: &[&str]) {
    let error = run(file, options).unwrap_err();
    for part in parts {
        assert!(error.contains(part), "{part:?} is not in: {error}");
    }
}

/// With an age of 10 s, the rows at 2 and 10 come too late, the second exactly at its deadline.
const LOG: &str = "t,id\n0,a\n5,b\n3,a\n9,a\n12,a\n2,b\n20,b\n10,c\n11,a\n";
const WINDOW: &str = "--time t --unit s --max-age 10s";

#[test]
fn a_window_is_bounded_by_age_by_count_or_by_a_day() {
    let expect =
        |too_old, live, peak| json!({"rows": 9, "too_old": too_old, "live": live, "peak": peak});
    assert_eq!(figures(LOG, WINDOW), expect(2, 3, 4));
    assert_eq!(
        figures(LOG, &format!("{WINDOW} --max-len 2")),
        expect(2, 2, 2)
    );
    assert_eq!(
        figures(LOG, "--time t --unit s --max-len 5"),
        expect(0, 5, 5)
    );
    assert_eq!(figures("t\n0\n1\n86400\n", "--time t --unit s")["live"], 2);
    assert_eq!(
        figures("t\n", WINDOW),
        json!({"rows": 0, "too_old": 0, "live": 0, "peak": 0})
    );
}

#[test]
fn a_dedup_reports_the_repeats_that_it_missed_too() {
    let expected = json!({
        "rows": 9, "too_old": 2, "live": 3, "peak": 4, "rows_without_key": 0,
        "firsts": 4, "duplicates": 3, "dedup_too_old": 2, "peak_keys": 2, "repeats": 6,
        "gap_p50_seconds": 3.0, "gap_p99_seconds": 18.0, "gap_longest_seconds": 18.0,
        "span_longest_seconds": 18.0,
    });
    let options = "--time t --unit s --key id --dedup 10s";
    assert_eq!(figures(LOG, options), expected);
    assert_eq!(
        figures("t,id\n1,a\n", options)["gap_longest_seconds"],
        Value::Null
    );
}

#[test]
fn a_limit_names_who_was_refused() {
    let report = figures(LOG, "--time t --unit s --key id --limit 1/10s");
    assert_eq!(
        (&report["allowed"], &report["refused"]),
        (&json!(5), &json!(4))
    );
    let worst = json!([{"key": "a", "refused": 3}, {"key": "b", "refused": 1}]);
    assert_eq!(report["most_refused"], worst);
}

#[test]
fn a_row_is_charged_to_all_the_limits_or_to_none() {
    let file = "t,id\n0,a\n0,a\n0,a\n0,a\n1,a\n1,a\n2,a\n";
    let report = figures(file, "--time t --unit s --key id --limit 2/s --limit 3/1h");
    assert_eq!(
        (&report["allowed"], &report["refused"]),
        (&json!(3), &json!(4))
    );
}

#[test]
fn keys_are_bytes_and_an_empty_one_is_left_out() {
    let file = b"t,id\n1,\xe9\n1,\xe8\n1,\n1,\n1,\xe9\n";
    let report = figures(file, "--time t --unit s --key id --limit 1/s --dedup 1d");
    for (field, value) in [
        ("firsts", 2),
        ("duplicates", 1),
        ("refused", 1),
        ("rows_without_key", 2),
    ] {
        assert_eq!(report[field], value, "{field}");
    }
}

#[test]
fn the_plot_falls_to_nothing_in_a_gap() {
    let report = run("t\n0\n0\n1000\n", WINDOW).unwrap();
    let floor = report.lines().rfind(|line| line.contains('│')).unwrap();
    assert_eq!(floor, format!("    │█{}█", " ".repeat(62)));
    assert!(report.contains("  2 ┤█\n"), "{report}");
}

#[test]
fn files_as_people_save_them_give_the_same_figures() {
    let quoted = format!("\"{}", LOG.replace(',', "\",\"").replace('\n', "\"\n\""));
    for (file, options) in [
        (LOG.replace('\n', "\r\n"), ""),
        (LOG.replace('\n', "\r"), ""),
        (LOG.replace('\n', "\n\n,\n \n"), ""),
        (LOG.replace('\n', ",\n"), ""),
        (LOG.replace(',', " , "), ""),
        (LOG.replace("t,id", "\u{feff}T,Id"), ""),
        (LOG.trim_end().into(), ""),
        (quoted.trim_end_matches(['"', '\n']).to_owned() + "\"", ""),
        (LOG.replace(',', "\t"), " --delimiter tab"),
        (format!("\"Export\r\n\r\n{LOG}"), " --skip 2"),
    ] {
        let keyed = format!("{WINDOW} --key id --dedup 10s");
        assert_eq!(
            figures(&file, &format!("{keyed}{options}")),
            figures(LOG, &keyed),
            "{file:?}"
        );
    }
}

#[test]
fn every_spelling_of_one_instant_is_that_instant() {
    for (time, options) in [
        ("2024-01-31T23:59:58.5Z", ""),
        ("2024-01-31 23:59:58.500", ""),
        ("2024-02-01T05:29:58.5+05:30", ""),
        ("2024-02-01T00:59:58.5[+01:00]", ""),
        ("1706745598.5", " --unit s"),
        ("1706745598500", " --unit ms"),
        ("1706745598500000.0", " --unit us"),
        ("1706745598500000000", " --unit ns"),
        ("31/01/2024 23:59:58.5", " --format %d/%m/%Y~%H:%M:%S%.f"),
        (
            "31/Jan/2024:18:59:58.5 -0500",
            " --format %d/%b/%Y:%T%.f~%z",
        ),
    ] {
        let report = run(format!("t\n{time}\n"), &format!("--time t{options}")).unwrap();
        assert!(
            report.starts_with("Log from 2024-01-31T23:59:58.5Z to"),
            "{time}: {report}"
        );
    }
}

#[test]
fn an_error_names_the_line_on_which_the_row_starts() {
    let long = "1,a\n".repeat(5_000);
    for end in ["\n", "\r\n", "\r"] {
        for (file, line) in [
            ("t,id\nx,a\n", 2),
            ("t,id\n1,a\nx,a", 3),
            ("\nt,id\n\n\n1,a\n,\n\nx,a\n", 8),
            ("t,id\n1,\"a\n\nb\"\nx,\"c\nd\"\n", 5),
            (&format!("t,id\n{long}x,a\n{long}"), 5_002),
        ] {
            assert_fails(
                file.replace('\n', end),
                WINDOW,
                &[&format!("line {line}: "), "\"x\""],
            );
        }
    }
    assert_fails("title\n\nt\nx\n", "--time t --skip 1", &["line 4: "]);
}

#[test]
fn an_unreadable_time_names_the_cause_and_the_likely_flag() {
    for (time, options, advice) in [
        ("1706745598500", "", "try --unit ms"),
        ("1706745598", "", "try --unit s"),
        (
            "1706745598500",
            " --unit s",
            "after the year 2554: try --unit ms",
        ),
        ("2024-01-31T00:00Z", " --unit s", "leave out --unit"),
        ("1.70675E+12", " --unit ms", "rounded"),
        ("45322.99", "", "day number"),
        ("-5", " --unit s", "before 1970"),
        ("1969-12-31T23:59:59Z", "", "before 1970"),
        ("01/02/2024 10:00", "", "--format"),
        ("2024-02-30", "", "day"),
        ("2024-01-31T00:00[No/Where]", "", "No/Where"),
        ("2024-01-31", " --format %d/%m/%Y", "does not fit --format"),
        ("", "", "empty"),
    ] {
        assert_fails(
            format!("t,id\n{time},a\n"),
            &format!("--time t{options}"),
            &["line 2: ", advice],
        );
    }
    let report = run("t\n1706745598\n", "--time t --unit ms").unwrap();
    assert!(
        report.starts_with("warning: ") && report.contains("mean --unit s?"),
        "{report}"
    );
}

#[test]
fn advice_on_digits_shows_the_date_that_each_option_would_give() {
    let file = "t\n970916105432\n";
    let as_date = "--format '%y%m%d%H%M%S' to read it as 1997-09-16T10:54:32Z";
    let as_number = "--unit ms to read it as 2000-10-07T10:55:05.432Z";
    assert_fails(file, "--time t", &[as_date, as_number]);
    assert_fails(file, "--time t --unit s", &[as_date, as_number]);
    let report = run(file, "--time t --unit ms").unwrap();
    assert!(report.starts_with("warning: ") && report.contains(as_date));
    let report = run(file, "--time t --format %y%m%d%H%M%S").unwrap();
    assert!(report.starts_with("Log from 1997-09-16T10:54:32Z"));

    for (time, advice) in [
        ("050916105432", "as 2005-09-16T10:54:32Z"),
        (
            "202401312359",
            "'%Y%m%d%H%M' to read it as 2024-01-31T23:59:00Z",
        ),
        ("20240131235958", "as 2024-01-31T23:59:58Z"),
        ("1706745598", "--unit s to read it as 2024-01-31T23:59:58Z"),
    ] {
        assert_fails(format!("t\n{time}\n"), "--time t", &[advice, "--format"]);
    }
}

#[test]
fn a_date_that_has_one_reading_needs_no_format() {
    for time in [
        "2024-01-31 23:59:00 UTC",
        "2024-01-31 18:59:00.000 -0500",
        "2024-01-31 18:59:00 -05:00",
        "2024-01-31  23:59",
        "2024/1/31 23:59",
        "2024/01/31 11:59:00 PM",
        "31/Jan/2024:23:59:00 +0000",
        "31-Jan-2024 23:59:00",
        "31 January 2024 23:59",
        "Jan 31, 2024 11:59 PM",
        "Wed, 31 Jan 2024 23:59:00 GMT",
    ] {
        let report = run(format!("t\n\"{time}\"\n"), "--time t").unwrap();
        assert!(
            report.starts_with("Log from 2024-01-31T23:59:00Z"),
            "{time}: {report}"
        );
    }
    for time in ["01/02/24 10:00", "01-Feb-24 10:00", "2024-01-31 10:00 CST"] {
        assert_fails(format!("t\n{time}\n"), "--time t", &["--format"]);
    }
    let report = run("t\n2024/01/31\n", "--time t").unwrap();
    assert!(report.contains("dates alone"), "{report}");
}

#[test]
fn a_missing_column_names_the_cause_and_the_likely_flag() {
    assert_fails(
        LOG,
        "--time when",
        &["line 1: ", "--time one of \"t\", \"id\""],
    );
    assert_fails(LOG, "--time t --key user --dedup 1s", &["--key one of"]);
    assert_fails(LOG.replace(',', ";"), WINDOW, &["--delimiter ';'"]);
    assert_fails("\"id\"\t\"t\"\n", WINDOW, &["--delimiter tab"]);
    assert_fails(
        format!("Export\n\n{LOG}"),
        WINDOW,
        &["line 3: try --skip 2"],
    );
    assert_fails("sep=;\nt;id\n", WINDOW, &["--skip 1 --delimiter ';'"]);
    assert_fails(b"\xff\xfet\0,\0i\0d\0\n\0", WINDOW, &["UTF-8"]);
    assert_fails("t,t\n1,2\n", WINDOW, &["2 columns are named"]);
    assert_fails("", WINDOW, &["empty"]);
}

#[test]
fn a_broken_row_is_never_read_as_a_whole_one() {
    assert_fails(
        "t,id\n1,a\n2,\"b\n3,c\n",
        WINDOW,
        &["line 3: ", "never closed"],
    );
    assert_fails("t,id\n100,a\n10", WINDOW, &["line 3: ", "cut short"]);
    assert_fails("id,t\n1,2,3\n", WINDOW, &["line 2: ", "double quotes"]);
}

#[test]
fn bad_options_are_named() {
    for (options, part) in [
        ("--max-age 24", "a number and a unit"),
        ("--max-age 0s", "longer than zero"),
        ("--max-len 0", "above zero"),
        ("--dedup 1s", "--key"),
        ("--key id", "--dedup"),
        ("--key id --limit 100", "N/DURATION"),
        ("--delimiter ab", "one ASCII character"),
    ] {
        assert_fails(LOG, &format!("--time t {options}"), &[part]);
    }
}

#[test]
fn text_from_the_log_cannot_drive_the_terminal() {
    let hostile = "\"\x1b[2J\nallowed\"";
    let keyed = "--time t --unit s --key id --limit 1/1s";
    for output in [
        run(format!("t,id\n1,{hostile}\n1,{hostile}\n"), keyed).unwrap(),
        run(format!("t\n{hostile}\n"), "--time t").unwrap_err(),
        run(format!("{hostile}\n"), "--time t").unwrap_err(),
    ] {
        assert!(output.contains(r"\u{1b}[2J\nallowed"), "{output}");
        assert!(!output.contains('\x1b'), "{output:?}");
    }
}

#[test]
fn a_date_and_a_time_are_joined_and_either_alone_names_the_flag() {
    let file = "Date,Time\n2024-01-31,23:59:58.5\n2024-02-01,00:00:03\n";
    let report = run(file, "--time Date --time Time").unwrap();
    assert!(
        report.starts_with("Log from 2024-01-31T23:59:58.5Z to 2024-02-01T00:00:03Z"),
        "{report}"
    );
    for options in ["--time Date", "--time Date --format %Y-%m-%d"] {
        let report = run(file, options).unwrap();
        assert!(
            report.starts_with("warning: ") && report.contains("--time Date --time Time"),
            "{report}"
        );
    }
    assert_fails(file, "--time Time", &["no date", "--time Date --time Time"]);
    assert_fails(
        "d,t\n2024-01-31,\n",
        "--time d --time t",
        &["line 2: ", "empty"],
    );
}

#[test]
fn times_in_1970_and_a_key_that_no_row_has_get_a_warning() {
    for (file, options, flag) in [
        ("t\n20240131\n", "--time t --unit s", "--format"),
        ("t\n1970-01-01T10:00:00\n", "--time t", "--time"),
        (
            "{\"t\":1706745598}",
            "--jsonl --time t --unit s --key id --dedup 1s",
            "--key",
        ),
    ] {
        let report = run(file, options).unwrap();
        let first = report.lines().next().unwrap();
        assert!(
            first.starts_with("warning: ") && first.contains(flag),
            "{report}"
        );
    }
}

#[test]
fn json_lines_and_a_file_with_no_header_give_the_same_figures() {
    let keyed = |time, key| format!("--time {time} --unit s --key {key} --dedup 10s --limit 1/5s");
    let (expected, rows) = (
        figures(LOG, &keyed("t", "id")),
        LOG.strip_prefix("t,id\n").unwrap(),
    );
    assert_eq!(figures(rows, &(keyed("1", "2") + " --no-header")), expected);
    for (start, middle, end) in [
        (r#"{"t":"#, r#","user":{"id":""#, "\"}}\n"),
        (
            r#"{ "t": ""#,
            r#".0", "user.id": ""#,
            "\", \"x\": [1] }\r\n\r\n",
        ),
    ] {
        let line = |row: &str| format!("{start}{}{end}", row.replace(',', middle));
        let file = format!("\u{feff}{}", rows.lines().map(line).collect::<String>());
        assert_eq!(
            figures(&file, &(keyed("t", "user.id") + " --jsonl")),
            expected
        );
        for extension in ["jsonl", "NDJSON"] {
            let output = run_as(extension, &file, &(keyed("t", "user.id") + " --json")).unwrap();
            assert!(output.ends_with(&format!("{expected}\n")), "{output}");
        }
    }
    let report = run("{\"t\":1706745598123456789}", "--jsonl --time t --unit ns").unwrap();
    assert!(
        report.starts_with("Log from 2024-01-31T23:59:58.123456789Z"),
        "{report}"
    );
}

#[test]
fn a_file_in_another_format_or_a_broken_line_is_named() {
    let access =
        "192.0.2.1 - - [31/Jan/2024:18:59:58 -0500] \"GET /a,b HTTP/1.1\" 200 5 \"-\" \"x\"\n";
    for (file, options, part) in [
        (access, "", "access log"),
        (access, " --jsonl", "access log"),
        ("[{\"t\":1},{\"t\":2}]", "", "JSON array"),
        ("[\n  {\"t\": 1}\n]", " --jsonl", "JSON array"),
        ("{\n  \"t\": 1\n}", " --jsonl", "several lines"),
        ("{\"t\":1}\n", "", "--jsonl"),
        (
            "{\"t\":1,\"u\":\"\"}\n",
            " --jsonl --time u",
            "no value for \"u\"",
        ),
        ("1 2 3,failed [db] \"timeout\"\n", "", "--no-header"),
        ("1706745598,a\n", "", "--no-header"),
        ("1,a\n", " --no-header", "a number from 1 to 2"),
        (
            "{\"t\":1}\n\n{\"t\":",
            " --jsonl",
            "line 3: it is not one JSON object",
        ),
        ("{\"time\":1}\n", " --jsonl", "its fields are \"time\""),
        ("{\"t\":{\"s\":1}}\n", " --jsonl", "a.b"),
    ] {
        assert_fails(file, &format!("--time t --unit s{options}"), &[part]);
    }
}
