//! Draws the charted rows as SVG: for each, throughput on the left and latency on the right.

use super::measure::PERCENTILES;
use super::{Figures, Timed, median, rate, time};

const WIDTH: f64 = 900.0;
const PANEL: f64 = 220.0;
const FOOT: f64 = 30.0;
/// Within a panel, where the plots begin and how tall they are.
const PLOT_TOP: f64 = 58.0;
const PLOT_HEIGHT: f64 = 132.0;
/// Ours, then the peers'. They stay distinct under the common kinds of colour blindness.
const COLOURS: [&str; 5] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#777777"];

/// `caption` says what the figures were measured on.
pub fn svg(rows: &[Timed], caption: &str) -> String {
    let height = PANEL * rows.len() as f64 + FOOT;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {height}' width='{WIDTH}' \
         font-family='sans-serif' font-size='12' fill='#222'>\n\
         <title>Throughput and latency of transom beside its peers</title>\n\
         <rect width='{WIDTH}' height='{height}' fill='#fff'/>\n"
    );
    for (index, row) in rows.iter().enumerate() {
        let sides: Vec<_> = row
            .sides
            .iter()
            .flatten()
            .zip(COLOURS.into_iter().cycle())
            .collect();
        svg += &format!("<g transform='translate(0 {})'>\n", PANEL * index as f64);
        svg += &text(16.0, 24.0, "font-size='14' font-weight='bold'", &row.title);
        let threads = if row.threads == 1 {
            "thread"
        } else {
            "threads"
        };
        let heading = format!(
            "Calls a second on {} {threads} (more is better)",
            row.threads
        );
        svg += &text(16.0, 44.0, "fill='#666'", &heading);
        svg += &text(
            500.0,
            44.0,
            "fill='#666'",
            "Latency, timer included (less is better)",
        );
        svg += &(bars(&sides) + &curves(&sides) + "</g>\n");
    }
    svg + &text(16.0, height - 12.0, "fill='#666' font-size='11'", caption) + "</svg>\n"
}

fn bars(sides: &[(&Figures, &str)]) -> String {
    const LONGEST: f64 = 380.0;
    let rate_of = |side: &Figures| median(side.rates.clone());
    let fastest = sides
        .iter()
        .map(|(side, _)| rate_of(side))
        .fold(0.0, f64::max);
    let pitch = (PLOT_HEIGHT + 16.0) / sides.len().max(3) as f64;
    let mut svg = String::new();
    for (index, (side, colour)) in sides.iter().enumerate() {
        let (top, thickness) = (PLOT_TOP + pitch * index as f64 + 15.0, pitch - 21.0);
        let length = LONGEST * rate_of(side) / fastest;
        svg += &text(16.0, top - 4.0, "", &side.label);
        svg += &format!(
            "<rect x='16' y='{top:.1}' width='{length:.1}' height='{thickness:.1}' fill='{colour}'/>\n"
        );
        svg += &text(
            22.0 + length,
            top + thickness / 2.0 + 4.0,
            "",
            &rate(rate_of(side)),
        );
    }
    svg
}

fn curves(sides: &[(&Figures, &str)]) -> String {
    const LEFT: f64 = 560.0;
    const RIGHT: f64 = WIDTH - 36.0;
    let decades = |side: &Figures| PERCENTILES.map(|p| median(side.tail(p)).max(1.0).log10());
    let all = || sides.iter().flat_map(|(side, _)| decades(side));
    let low = all().fold(f64::INFINITY, f64::min).floor();
    let high = all().fold(low + 1.0, f64::max).ceil();
    let x = |index: usize| LEFT + (RIGHT - LEFT) * index as f64 / (PERCENTILES.len() - 1) as f64;
    let y = |decade: f64| PLOT_TOP + PLOT_HEIGHT * (high - decade) / (high - low);

    let mut svg = String::new();
    for decade in (low as i32..=high as i32).map(f64::from) {
        svg += &format!(
            "<path d='M{LEFT} {:.1}H{RIGHT}' stroke='#ddd'/>\n",
            y(decade)
        );
        let label = time(10_f64.powf(decade))
            .replace(".00", "")
            .replace(".0", "");
        svg += &text(LEFT - 8.0, y(decade) + 4.0, "text-anchor='end'", &label);
    }
    for (index, percentile) in PERCENTILES.iter().enumerate() {
        svg += &text(
            x(index),
            y(low) + 16.0,
            "text-anchor='middle'",
            &format!("p{percentile}"),
        );
    }
    for (side, colour) in sides.iter().rev() {
        let point = |(index, decade)| format!("{:.1},{:.1} ", x(index), y(decade));
        let points: String = decades(side).into_iter().enumerate().map(point).collect();
        svg += &format!(
            "<polyline points='{points}' fill='none' stroke='{colour}' stroke-width='2.5'/>\n"
        );
    }
    svg
}

/// `content` is Markdown with no markup but backticks.
fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    let content = content
        .replace('`', "")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    format!("<text x='{x:.1}' y='{y:.1}' {attributes}>{content}</text>\n")
}
