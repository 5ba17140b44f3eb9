//! Publishes stores' statistics and sweepers' health through the `metrics` facade.

use std::collections::HashSet;
use std::fmt::{self, Write};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use metrics::{Label, Unit, counter, describe_counter, describe_gauge, gauge};

use super::SweeperMonitor;
use crate::base::error::ConfigError;
use crate::base::report::{Stats, panics};
use crate::base::sync::{AtomicU64, Ordering};
use crate::reclaim::{self, RcuCell};
use crate::stores::Store;
use crate::stores::common::Engine;

/// A metric's name and help text.
struct Metric(&'static str, &'static str);

const ACCEPTED: Metric = Metric("transom_entries_accepted_total", "Entries taken in.");
const REFUSED: Metric = Metric("transom_entries_refused_total", "Entries turned away.");
const GONE: Metric = Metric("transom_entries_gone_total", "Entries that left, by cause.");
const RESIDENT: Metric = Metric(
    "transom_entries_resident",
    "Entries live or awaiting a trim.",
);
const UNFREED: Metric = Metric(
    "transom_unfreed_allocations",
    "Allocations that have left and await freeing.",
);
const PANICS: Metric = Metric(
    "transom_panics_total",
    "Panics in listeners and destructors.",
);
const OVERDUE: Metric = Metric(
    "transom_overdue_seconds",
    "Wait of the oldest expired entry.",
);
const HEALTHY: Metric = Metric("transom_sweeper_healthy", "1 if the sweeper is keeping up.");
const PASS_AGE: Metric = Metric(
    "transom_sweeper_last_pass_age_seconds",
    "Time since a pass.",
);
const LAG: Metric = Metric(
    "transom_sweeper_lag_seconds",
    "Longest wait among its stores.",
);
const PASSES: Metric = Metric(
    "transom_sweeper_passes_total",
    "Passes over all its stores.",
);
const SWEEPER_PANICS: Metric = Metric("transom_sweeper_panics_total", "Panics on its thread.");
const STORES: Metric = Metric("transom_sweeper_stores", "Stores that it serves.");
const PUBLISHED: Metric = Metric(
    "transom_last_publish_timestamp_seconds",
    "Time of these values.",
);

/// How many dropped stores' counters are kept for a later store of the same name. A recorder ignores a counter that
/// falls, but a program that gives each store a new name must not grow without end.
const NAMES_KEPT: usize = 1_024;

/// Copies stores' [`Stats`] and sweepers' health to the installed [`metrics`] recorder.
///
/// The stores record nothing for it as they run. Call [`publish`](Self::publish) before each scrape,
/// or from a timer. It is apart from the sweeper so that it can report that sweeper's death. It
/// keeps no store alive, and clones share one list. A dropped store is published once more, as empty.
///
/// A name becomes the `store` or `sweeper` label, with every character but letters, digits, spaces
/// and `_-./` percent-encoded. `docs/production.md` lists the metrics.
///
/// ```
/// use transom::{Metrics, Sweeper, Window};
///
/// let window = Window::<u32>::builder().name("logins").max_len(100).build()?;
/// let sweeper = Sweeper::builder().store(&window).build()?;
///
/// let metrics = Metrics::new();
/// metrics.add(&window)?;
/// metrics.add_sweeper(&sweeper.monitor())?;
/// metrics.publish();
///
/// let namesake = Window::<u32>::builder().name("logins").max_len(5).build()?;
/// assert_eq!(metrics.add(&namesake).unwrap_err().setting(), "name");
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Metrics(Arc<RcuCell<Vec<Arc<Registration>>>>);

/// The metrics under one label.
struct Registration {
    label: Label,
    subject: Subject,
    /// What earlier subjects of this name had counted, since a counter must not fall.
    inherited: [u64; Registration::COUNTERS],
    published: [AtomicU64; Registration::COUNTERS],
}

#[derive(Clone)]
enum Subject {
    Store(Weak<dyn Engine>),
    Sweeper(SweeperMonitor),
    /// A dropped store, which has been published for the last time.
    Gone,
}

impl Metrics {
    /// An empty list.
    pub fn new() -> Self {
        Self(Arc::new(RcuCell::new(Vec::new())))
    }

    /// Publishes `store` under its name. If one of the last 1,024 to be dropped had that name, its
    /// counters carry on.
    ///
    /// # Errors
    ///
    /// If a store here has the same name and still has a handle.
    pub fn add(&self, store: &impl Store) -> Result<(), ConfigError> {
        self.insert(
            "store",
            store.name(),
            &Subject::Store(store.engine().downgrade()),
        )
    }

    /// Publishes a sweeper's health under its name, also after it has stopped.
    ///
    /// # Errors
    ///
    /// If a sweeper here has the same name and has not stopped.
    pub fn add_sweeper(&self, sweeper: &SweeperMonitor) -> Result<(), ConfigError> {
        self.insert(
            "sweeper",
            sweeper.name(),
            &Subject::Sweeper(sweeper.clone()),
        )
    }

    /// Sets every metric to its value at this moment. It never waits for a store or a sweep.
    pub fn publish(&self) {
        describe();
        let all = self.0.load(&reclaim::pin()).to_vec();
        let mut dropped = HashSet::new();
        for registered in &all {
            match &registered.subject {
                Subject::Store(store) => {
                    if registered.subject.has_ended() {
                        dropped.insert(Arc::as_ptr(registered));
                    }
                    registered.publish_store(store);
                }
                Subject::Sweeper(sweeper) => registered.publish_sweeper(sweeper),
                Subject::Gone => {}
            }
        }
        if !dropped.is_empty() {
            self.remove(&dropped);
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        gauge!(PUBLISHED.0).set(now);
    }

    /// Stops publishing these stores. Their counters are kept, in the order that they went.
    fn remove(&self, dropped: &HashSet<*const Registration>) {
        self.0.update(|all| {
            let (mut kept, mut gone, mut going) = (Vec::new(), Vec::new(), Vec::new());
            for old in all {
                if dropped.contains(&Arc::as_ptr(old)) {
                    going.push(Registration::new(&old.label, Subject::Gone, Some(old)));
                } else if matches!(old.subject, Subject::Gone) {
                    gone.push(Arc::clone(old));
                } else {
                    kept.push(Arc::clone(old));
                }
            }
            gone.extend(going);
            kept.extend(gone.drain(gone.len().saturating_sub(NAMES_KEPT)..));
            kept
        });
    }

    fn insert(&self, kind: &'static str, name: &str, subject: &Subject) -> Result<(), ConfigError> {
        let label = Label::new(kind, encoded(name));
        let mut taken = false;
        self.0.update(|all| {
            let namesake = all.iter().find(|registered| registered.label == label);
            taken = namesake.is_some_and(|registered| !registered.subject.has_ended());
            if taken {
                return all.clone();
            }
            let new = Registration::new(&label, subject.clone(), namesake);
            let others = all.iter().filter(|registered| registered.label != label);
            others.cloned().chain([new]).collect()
        });
        if taken {
            let problem = format!("must differ for each {kind} in the metrics: {name:?} is taken");
            return Err(ConfigError::new("name", problem));
        }
        Ok(())
    }
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

impl Subject {
    fn has_ended(&self) -> bool {
        match self {
            Self::Store(store) => store.strong_count() == 0,
            // Unlike `health`, this runs none of the user's code.
            Self::Sweeper(sweeper) => sweeper.shared.is_stopped(),
            Self::Gone => true,
        }
    }
}

impl Registration {
    const COUNTERS: usize = 8;

    /// Its counters start where those of `namesake` stopped.
    fn new(label: &Label, subject: Subject, namesake: Option<&Arc<Self>>) -> Arc<Self> {
        let inherited = namesake.map_or([0; Self::COUNTERS], |namesake| {
            let published = namesake.published.each_ref();
            published.map(|count| count.load(Ordering::Relaxed))
        });
        Arc::new(Self {
            label: label.clone(),
            subject,
            inherited,
            published: inherited.map(AtomicU64::new),
        })
    }

    fn publish_store(&self, store: &Weak<dyn Engine>) {
        // A dropped store holds nothing, and its counters stay where they were.
        let read = || {
            store
                .upgrade()
                .map_or_else(Stats::default, |store| store.stats())
        };
        // One store's panicking clock must not silence the others.
        let Some(stats) = panics::contain(read) else {
            return;
        };
        self.set_counters([
            (ACCEPTED, None, stats.accepted),
            (REFUSED, None, stats.refused),
            (PANICS, None, stats.panics),
            (GONE, Some("expired"), stats.expired),
            (GONE, Some("overflow"), stats.overflowed),
            (GONE, Some("evicted"), stats.evicted),
            (GONE, Some("replaced"), stats.replaced),
            (GONE, Some("removed"), stats.removed),
        ]);
        self.set_gauge(RESIDENT, stats.resident as f64);
        self.set_gauge(UNFREED, stats.unfreed as f64);
        self.set_gauge(OVERDUE, stats.overdue.as_secs_f64());
    }

    fn publish_sweeper(&self, sweeper: &SweeperMonitor) {
        let health = sweeper.health();
        self.set_counters([
            (PASSES, None, health.passes),
            (SWEEPER_PANICS, None, health.panics),
        ]);
        self.set_gauge(HEALTHY, f64::from(health.is_healthy()));
        self.set_gauge(PASS_AGE, health.since_last_pass.as_secs_f64());
        self.set_gauge(LAG, health.lag.as_secs_f64());
        self.set_gauge(STORES, health.stores as f64);
    }

    fn set_counters<const N: usize>(&self, counts: [(Metric, Option<&'static str>, u64); N]) {
        for (index, (metric, cause, count)) in counts.into_iter().enumerate() {
            let total = self.inherited[index] + count;
            let total = self.published[index]
                .fetch_max(total, Ordering::Relaxed)
                .max(total);
            let mut labels = vec![self.label.clone()];
            labels.extend(cause.map(|cause| Label::new("cause", cause)));
            counter!(metric.0, labels).absolute(total);
        }
    }

    fn set_gauge(&self, metric: Metric, value: f64) {
        gauge!(metric.0, vec![self.label.clone()]).set(value);
    }
}

/// Done at each publish, since the recorder may have been installed after the last.
fn describe() {
    for Metric(name, help) in [ACCEPTED, REFUSED, GONE, PANICS, PASSES, SWEEPER_PANICS] {
        describe_counter!(name, help);
    }
    for Metric(name, help) in [RESIDENT, UNFREED, HEALTHY, STORES] {
        describe_gauge!(name, help);
    }
    for Metric(name, help) in [OVERDUE, PASS_AGE, LAG, PUBLISHED] {
        describe_gauge!(name, Unit::Seconds, help);
    }
}

/// `name` with nothing that an exporter's format treats as syntax. Different names stay different.
fn encoded(name: &str) -> String {
    let mut label = String::with_capacity(name.len());
    for c in name.chars() {
        if c.is_alphanumeric() || " _-./".contains(c) {
            label.push(c);
        } else {
            for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                // Writing to a `String` cannot fail.
                let _ = write!(label, "%{byte:02X}");
            }
        }
    }
    label
}
