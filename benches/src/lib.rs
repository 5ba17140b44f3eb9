//! The benchmarks. Each row is defined once, in [`rows`], and served to all of these commands.
//!
//! | Command | What it does |
//! |---|---|
//! | `cargo table` | prints every row with its ratio and target |
//! | `cargo table -- --markdown FILE --chart FILE` | also writes the table, and draws the chart |
//! | `cargo table -- --tenfold` | measures each store at ten times its size |
//! | `cargo table --no-default-features -F dedup -- --quick` | builds and runs one store's rows, briefly |
//! | `scripts/compare COMMIT` | says which timed rows are slower or faster than at that commit |
//!
//! A row compares loads, and a load is a closure for each thread that makes one call:
//!
//! ```text
//! Row::speed("window/in-order", "`Writer`, in order, 1 M kept", |setup| {
//!     let window = Window::<u64>::builder().max_len(1_000_000).build().unwrap();
//!     Load::new(setup, |_thread| {
//!         let mut writer = window.writer();
//!         move |step| writer.insert(step)
//!     })
//!     .warm(2_000_000)
//!     .holding(move || window.stats().resident)
//! })
//! .peer("`Mutex<VecDeque>`", &[Target::Throughput(2.5), Target::Tail(99.0, 0.25)], locked_deque)
//! .charted()
//! ```

pub mod compare;
pub mod heap;
pub mod input;
mod load;
mod row;
pub mod rows;
pub mod table;

pub use load::{Load, Outcome, Round, Setup};
pub use row::{Kind, Pass, Row, Side, Speed, Target};

/// The hasher of every row with keys, for transom and for its peers. It is not the stores' default.
pub type Foldhash = foldhash::fast::RandomState;
