//! The thread that sweeps one subject's stores.

use std::time::Duration;

use transom::{Store, Sweeper};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SweptBy {
    Sweeper,
    /// The manual's loop of `due` and `sweep_at_most(100)`, in a task for each store.
    #[cfg(feature = "tokio")]
    DueLoop,
}

/// Gives a count that rises each time that every store has been swept until no work remained. It owns the
/// thread, which stops when it is dropped.
pub type Passes = Box<dyn Fn() -> u64 + Send + Sync>;

impl SweptBy {
    pub fn start<S: Store>(self, stores: &[S]) -> Passes {
        match self {
            Self::Sweeper => Self::sweeper(stores),
            #[cfg(feature = "tokio")]
            Self::DueLoop => Self::due_loop(stores),
        }
    }

    fn sweeper<S: Store>(stores: &[S]) -> Passes {
        let builder = Sweeper::builder().continuous(Duration::from_millis(20));
        let builder = stores
            .iter()
            .fold(builder, |builder, store| builder.store(store));
        let sweeper = builder.build().unwrap();
        Box::new(move || sweeper.health().passes)
    }

    #[cfg(feature = "tokio")]
    fn due_loop<S: Store>(stores: &[S]) -> Passes {
        use std::sync::Arc;
        use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).thread_name(crate::probe::SWEEPER);
        let runtime = runtime.enable_time().build().unwrap();
        let spawn = |store: &S| {
            let (store, passes) = (store.clone(), Arc::new(AtomicU64::new(0)));
            let counted = Arc::clone(&passes);
            runtime.spawn(async move {
                loop {
                    store.due().await;
                    let remains = store.sweep_at_most(100);
                    counted.fetch_add(u64::from(!remains), Relaxed);
                }
            });
            passes
        };
        let passes: Vec<_> = stores.iter().map(spawn).collect();
        Box::new(move || {
            let _owned = &runtime;
            passes.iter().map(|n| n.load(Relaxed)).min().unwrap()
        })
    }
}
