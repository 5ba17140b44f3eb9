//! The results, for a person or as JSON.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};

use crate::Replay;
use crate::args::{Args, Limit};
use crate::dedup::DedupReplay;
use crate::limit::LimitReplay;
use crate::text::{count, duration, percent, quoted, time};

pub fn json(replay: &Replay) -> Value {
    let mut object = json!({
        "rows": replay.rows,
        "too_old": replay.window.too_old,
        "live": replay.window.live,
        "peak": replay.window.plot.peak(),
    });
    if replay.dedup.is_some() || replay.limit.is_some() {
        object["rows_without_key"] = replay.rows_without_key.into();
    }
    if let Some(dedup) = &replay.dedup {
        let repeats = &dedup.repeats;
        let seconds = |gap: Option<Duration>| {
            json!(
                gap.filter(|_| repeats.count > 0)
                    .map(|gap| gap.as_nanos() as f64 / 1e9)
            )
        };
        object["firsts"] = dedup.firsts.into();
        object["duplicates"] = dedup.duplicates.into();
        object["dedup_too_old"] = dedup.too_old.into();
        object["peak_keys"] = dedup.peak_keys.into();
        object["repeats"] = repeats.count.into();
        object["gap_p50_seconds"] = seconds(repeats.percentile(50));
        object["gap_p99_seconds"] = seconds(repeats.percentile(99));
        object["gap_longest_seconds"] = seconds(Some(repeats.longest_gap));
        object["span_longest_seconds"] = seconds(Some(repeats.longest_span));
    }
    if let Some(limit) = &replay.limit {
        let entry =
            |(key, refused)| json!({"key": String::from_utf8_lossy(key), "refused": refused});
        object["allowed"] = limit.allowed.into();
        object["refused"] = limit.refused.into();
        object["refused_keys"] = limit.refused_keys().into();
        object["most_refused"] = limit.most_refused().into_iter().map(entry).collect();
    }
    object
}

pub fn text(out: &mut impl Write, replay: &Replay, args: &Args) -> io::Result<()> {
    match replay.span {
        Some((earliest, latest)) => {
            writeln!(out, "Log from {} to {}", time(earliest), time(latest))?
        }
        None => writeln!(out, "Log with no rows")?,
    }
    figure(out, "rows", count(replay.rows))?;
    if replay.rows_without_key > 0 {
        share(
            out,
            "left out: no key",
            replay.rows_without_key,
            replay.rows,
        )?;
    }
    if args.key.is_none() || args.bounds_the_window() {
        window(out, replay, args)?;
    }
    if let Some(replayed) = &replay.dedup {
        dedup(out, replayed, replay.rows)?;
    }
    if let Some(replayed) = &replay.limit {
        limit(out, replayed, &args.limits, replay.rows)?;
    }
    Ok(())
}

fn window(out: &mut impl Write, replay: &Replay, args: &Args) -> io::Result<()> {
    let age = args
        .window_age()
        .map(|age| format!("the last {}", duration(age)));
    let len = args.max_len.map(|len| format!("the newest {}", count(len)));
    let bounds: Vec<_> = len.into_iter().chain(age).collect();
    writeln!(out, "\nWindow of {}", bounds.join(" in "))?;
    share(
        out,
        "too old on arrival",
        replay.window.too_old,
        replay.rows,
    )?;
    figure(out, "live at the end", count(replay.window.live))?;
    figure(out, "most live at once", count(replay.window.plot.peak()))?;
    replay.window.plot.draw(out)
}

fn dedup(out: &mut impl Write, dedup: &DedupReplay, rows: u64) -> io::Result<()> {
    writeln!(out, "\nDedup with a horizon of {}", duration(dedup.horizon))?;
    share(out, "firsts", dedup.firsts, rows)?;
    share(out, "duplicates", dedup.duplicates, rows)?;
    share(out, "too old on arrival", dedup.too_old, rows)?;
    figure(out, "most keys at once", count(dedup.peak_keys))?;

    let repeats = &dedup.repeats;
    let (Some(p50), Some(p99)) = (repeats.percentile(50), repeats.percentile(99)) else {
        return writeln!(out, "\nNo key repeats.");
    };
    writeln!(out, "\nRepeats of a key, whether caught or not")?;
    figure(out, "repeats", count(repeats.count))?;
    figure(out, "gap, p50", duration(p50))?;
    figure(out, "gap, p99", duration(p99))?;
    figure(out, "gap, longest", duration(repeats.longest_gap))?;
    figure(
        out,
        "first to last, longest",
        duration(repeats.longest_span),
    )
}

fn limit(
    out: &mut impl Write,
    replay: &LimitReplay,
    limits: &[Limit],
    rows: u64,
) -> io::Result<()> {
    let each = limits
        .iter()
        .map(|limit| format!("{} per {}", count(limit.calls), duration(limit.per)));
    let plural = if limits.len() > 1 { "s" } else { "" };
    writeln!(
        out,
        "\nLimit{plural} of {} for each key",
        each.collect::<Vec<_>>().join(" and ")
    )?;
    share(out, "allowed", replay.allowed, rows)?;
    share(out, "refused", replay.refused, rows)?;
    figure(out, "keys ever refused", count(replay.refused_keys()))?;

    let worst = replay.most_refused();
    if let Some(&(_, most)) = worst.first() {
        writeln!(out, "\nRefused most often")?;
        let width = count(most).len();
        for (key, refused) in worst {
            writeln!(out, "  {:>width$}  {}", count(refused), quoted(key))?;
        }
    }
    Ok(())
}

fn figure(out: &mut impl Write, name: &str, value: String) -> io::Result<()> {
    writeln!(out, "  {name:<22} {value:>18}")
}

fn share(out: &mut impl Write, name: &str, part: u64, rows: u64) -> io::Result<()> {
    writeln!(
        out,
        "  {name:<22} {:>18} {:>7}",
        count(part),
        percent(part, rows)
    )
}
