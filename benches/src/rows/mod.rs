//! The rows, a file for each store. Each file has a `rows()`, and a feature of its name.

#[cfg(feature = "dedup")]
mod dedup;
#[cfg(feature = "queue")]
mod queue;
#[cfg(feature = "rate-limiter")]
mod rate_limiter;
#[cfg(feature = "rollup")]
mod rollup;
#[cfg(feature = "rollup-map")]
mod rollup_map;
#[cfg(feature = "snapshot")]
mod snapshot;
#[cfg(feature = "summary")]
mod summary;
#[cfg(feature = "sweeper")]
mod sweeper;
#[cfg(feature = "ttl-map")]
mod ttl_map;
#[cfg(feature = "watermark")]
mod watermark;
#[cfg(feature = "window")]
mod window;
#[cfg(feature = "window-map")]
mod window_map;
#[cfg(feature = "window-set")]
mod window_set;

use crate::Row;

/// Every row that was compiled in, in the table's order.
pub fn all() -> Vec<Row> {
    let stores: &[fn() -> Vec<Row>] = &[
        #[cfg(feature = "window")]
        window::rows,
        #[cfg(feature = "dedup")]
        dedup::rows,
        #[cfg(feature = "ttl-map")]
        ttl_map::rows,
        #[cfg(feature = "rate-limiter")]
        rate_limiter::rows,
        #[cfg(feature = "window-map")]
        window_map::rows,
        #[cfg(feature = "summary")]
        summary::rows,
        #[cfg(feature = "rollup")]
        rollup::rows,
        #[cfg(feature = "rollup-map")]
        rollup_map::rows,
        #[cfg(feature = "window-set")]
        window_set::rows,
        #[cfg(feature = "queue")]
        queue::rows,
        #[cfg(feature = "watermark")]
        watermark::rows,
        #[cfg(feature = "snapshot")]
        snapshot::rows,
        #[cfg(feature = "sweeper")]
        sweeper::rows,
    ];
    stores.iter().flat_map(|rows| rows()).collect()
}

/// The rows whose names contain any of `filters`, or all of them if there are none.
pub fn matching(filters: &[String]) -> Result<Vec<Row>, String> {
    let mut rows = all();
    let names: Vec<_> = rows.iter().map(|row| row.name.clone()).collect();
    if let Some(filter) = filters
        .iter()
        .find(|f| !names.iter().any(|name| name.contains(*f)))
    {
        return Err(format!(
            "no row's name contains {filter:?}; the rows are {}",
            names.join(", ")
        ));
    }
    rows.retain(|row| filters.is_empty() || filters.iter().any(|f| row.name.contains(f)));
    Ok(rows)
}
