//! Another thread that waits in the middle of a call. The soak and the tests of tasks use it too.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use transom::TtlMap;

thread_local!(static LINE: Cell<Option<(Sender<()>, Receiver<()>)>> = const { Cell::new(None) });

/// Starts `call` on another thread, and runs `work` while that waits in [`block`].
pub fn while_blocked<R>(call: impl FnOnce() + Send, work: impl FnOnce() -> R) -> R {
    let ((arrive, arrival), (release, released)) = (mpsc::channel(), mpsc::channel());
    thread::scope(|scope| {
        let blocked = scope.spawn(move || {
            LINE.set(Some((arrive, released)));
            call();
        });
        // Dropped on the way out, also by a panic.
        let release: Sender<()> = release;
        arrival.recv().expect("the call blocks");
        let result = work();
        drop(release);
        // A thread pins once more as it exits, which the end of the scope would not wait for.
        blocked.join().unwrap();
        result
    })
}

/// The first time that the call of [`while_blocked`] gets here, it waits until the work is done.
pub fn block() {
    if let Some((arrive, released)) = LINE.take() {
        arrive.send(()).unwrap();
        _ = released.recv();
    }
}

/// Runs `work` while another thread stays pinned, in a key's `Eq`. No store in the process can free anything.
pub fn while_pinned<R>(work: impl FnOnce() -> R) -> R {
    #[derive(Eq)]
    struct Key;

    impl PartialEq for Key {
        fn eq(&self, _: &Self) -> bool {
            block();
            true
        }
    }

    impl Hash for Key {
        fn hash<H: Hasher>(&self, _: &mut H) {}
    }

    let map = TtlMap::builder().max_len(1).build().unwrap();
    map.insert(Key, ());
    while_blocked(|| assert!(map.contains_key(&Key)), work)
}
