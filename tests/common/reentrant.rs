//! Stores whose listeners call them.

use std::sync::{Arc, OnceLock};

use transom::{Store, WeakHandle};

/// What a store's listener is to call, with the key or value that has left.
pub type Listener = Box<dyn Fn(u64) + Send + Sync>;

/// Builds a store whose `listener` is given the store, unless that is being dropped.
pub fn reentrant<S: Store>(
    build: impl FnOnce(Listener) -> S,
    listener: impl Fn(&S, u64) + Send + Sync + 'static,
) -> S {
    let own = Arc::new(OnceLock::<WeakHandle<S>>::new());
    let seen = Arc::clone(&own);
    let store = build(Box::new(move |left| {
        if let Some(store) = seen.get().unwrap().upgrade() {
            listener(&store, left);
        }
    }));
    own.get_or_init(|| store.downgrade());
    store
}
