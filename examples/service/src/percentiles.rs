//! Each route's percentiles and buckets, over several spans, in Prometheus's text format.
//!
//! A count in a window can fall, which a Prometheus histogram's never does. So they are gauges, and take no
//! `rate`. Their labels are not `le` and `quantile`, which Prometheus keeps for its own types.

use std::fmt::Write;
use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use transom::{Histogram, RollupMap, RollupMapBuilder};

/// Latencies, by route.
pub type Routes = RollupMap<String, Duration, Histogram<Duration>>;

const MINUTES: Duration = Duration::from_mins(5);
const HOUR: Duration = Duration::from_hours(1);
const DAYS: Duration = Duration::from_hours(72);
const WINDOWS: [(&str, Duration); 3] = [("5m", MINUTES), ("1h", HOUR), ("3d", DAYS)];
const PERCENTILES: [u8; 3] = [50, 90, 99];
/// The same for every route and scrape, so that a query can add them up across routes and replicas.
const BOUNDS_IN_MILLIS: [u64; 8] = [1, 3, 10, 30, 100, 300, 1_000, 3_000];

pub fn routes() -> RollupMapBuilder<String, Duration, Histogram<Duration>> {
    RollupMap::builder(MINUTES, Duration::from_secs(10))
        .and(HOUR, MINUTES)
        .and(DAYS, HOUR)
        .max_keys(100)
}

/// Times a request under its route's pattern. Under its path, clients could make any number of series.
pub async fn time(
    State(routes): State<Routes>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Response {
    let start = Instant::now();
    let response = next.run(request).await;
    routes.insert(route.as_str(), start.elapsed());
    response
}

pub fn render(routes: &Routes) -> String {
    let mut percentiles = String::from(
        "# HELP route_latency_seconds A percentile of the latencies in the window, within 1%.\n\
         # TYPE route_latency_seconds gauge\n",
    );
    let mut buckets = String::from(
        "# HELP route_requests The requests in the window that took at most so many seconds.\n\
         # TYPE route_requests gauge\n",
    );
    for (route, view) in routes.iter() {
        for (window, span) in WINDOWS {
            let labels = format!(r#"route="{}",window="{window}""#, escape(&route));
            let latencies = view.summarize_within(span);
            // A window with no requests has no percentiles.
            for percent in PERCENTILES {
                if let Some(latency) = latencies.quantile(f64::from(percent) / 100.0) {
                    let series = format!(r#"{{{labels},percentile="{percent}"}}"#);
                    let seconds = latency.as_secs_f64();
                    _ = writeln!(percentiles, "route_latency_seconds{series} {seconds}");
                }
            }
            let bounded = BOUNDS_IN_MILLIS.map(Duration::from_millis).map(|bound| {
                let count = latencies.count_at_most(bound);
                (bound.as_secs_f64().to_string(), count)
            });
            let all = ("+Inf".to_owned(), latencies.count());
            for (bound, count) in bounded.into_iter().chain([all]) {
                let series = format!(r#"{{{labels},at_most="{bound}"}}"#);
                _ = writeln!(buckets, "route_requests{series} {count}");
            }
        }
    }
    // The lines of one metric must stand together.
    percentiles + &buckets
}

/// A label's value, with the three escapes that the format has.
fn escape(text: &str) -> String {
    let text = text.replace('\\', r"\\");
    text.replace('"', r#"\""#).replace('\n', r"\n")
}

#[cfg(test)]
mod tests {
    use transom::ManualClock;

    use super::*;

    fn value(text: &str, series: &str) -> Option<f64> {
        let mut lines = text.lines();
        let number = lines.find_map(|line| line.strip_prefix(series)?.strip_prefix(' '))?;
        Some(number.parse().unwrap())
    }

    #[test]
    fn buckets_count_up_to_their_bounds_and_fall_as_requests_leave_the_window() {
        let clock = ManualClock::default();
        let routes = routes().clock(clock.clone()).build().unwrap();
        for millis in [2, 20, 20, 200, 9_000] {
            routes.insert("/a", Duration::from_millis(millis));
        }
        let figures = |window| {
            let (text, labels) = (render(&routes), format!(r#"route="/a",window="{window}""#));
            let counts = ["0.001", "0.003", "0.03", "3", "+Inf"].map(|bound| {
                let series = format!(r#"route_requests{{{labels},at_most="{bound}"}}"#);
                value(&text, &series).unwrap() as u64
            });
            let median = format!(r#"route_latency_seconds{{{labels},percentile="50"}}"#);
            (counts, value(&text, &median).map(|s| (s * 1e3).round()))
        };
        assert_eq!(figures("5m"), ([0, 1, 3, 4, 5], Some(20.0)));
        clock.advance(2 * MINUTES);
        assert_eq!(figures("5m"), ([0; 5], None));
        assert_eq!(figures("3d"), ([0, 1, 3, 4, 5], Some(20.0)));
        clock.advance(2 * DAYS);
        assert!(render(&routes).lines().all(|line| line.starts_with('#')));
    }

    #[test]
    fn a_routes_text_stays_inside_its_label() {
        let routes = routes().build().unwrap();
        routes.insert("/a\\\"} 1\nforged{é", Duration::ZERO);
        let text = render(&routes);
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let (_, labels) = line.split_once('{').unwrap();
            assert!(
                labels.starts_with(r#"route="/a\\\"} 1\nforged{é",window="#),
                "{line}"
            );
        }
        assert_eq!(text.lines().count(), 4 + 3 * (3 + 9));
    }

    #[test]
    fn routes_are_bounded() {
        let routes = routes().build().unwrap();
        (0..300).for_each(|n| routes.insert(&format!("/{n}"), Duration::ZERO));
        let totals = render(&routes)
            .matches(r#"window="5m",at_most="+Inf""#)
            .count();
        assert_eq!(totals, 100);
    }
}
