//! `save` and `merge` on the stores, `restore` on their builders, and checkpoints.

// The format.
mod aliases;
mod checkpoint;
mod error;
mod file;
mod frames;
mod outline;
mod portable;
mod records;
mod shape;
mod step;
mod store;
mod stream;
mod trace;

// Each store as a stream of records.
mod dedup;
mod keyed;
mod rate_limiter;
mod rollup;
mod rollup_map;
mod ttl_map;
mod ttl_queue;
mod window;
mod window_map;
mod window_set;

use std::hash::{BuildHasher, Hash};
use std::io::{Read, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::checkpoint::{Checkpoint, CheckpointWriter};
pub use self::error::SnapshotError;
use self::file::Replacement;
use self::store::{Save, load, merge, save};
use self::stream::RecordReader;
use crate::base::summary::Summary;
use crate::stores::{
    Dedup, DedupBuilder, RateLimiter, RateLimiterBuilder, Rollup, RollupBuilder, RollupMap,
    RollupMapBuilder, TtlMap, TtlMapBuilder, TtlQueue, TtlQueueBuilder, Window, WindowBuilder,
    WindowMap, WindowMapBuilder, WindowSet, WindowSetBuilder,
};

fn restore<B, S: Save, R: Read>(
    builder: B,
    reader: R,
    build: impl FnOnce(B, &mut RecordReader<R, S::Record>) -> Result<S, SnapshotError>,
) -> Result<S, SnapshotError> {
    build(builder, &mut RecordReader::open(reader, S::KIND)?)
}

/// The methods, for a store of `$data` types with the given key and hasher, or with the given bounds.
/// `$other_settings` says what a builder with other bounds restores, and `$build` how it takes the records.
/// A store with a `$key` gets `save_where`. One gets `merge` with `$both`, which says what comes of the two sides.
macro_rules! snapshot_methods {
    ($store:ident, $($rest:tt)*) => {
        snapshot_methods!(by |builder, records| load(builder.build()?, records); $store, $($rest)*);
    };
    (
        by $build:expr;
        $store:ident, $builder:ident, <$($data:ident),*> $(, key: $key:ident, hasher: $hasher:ident)?,
        $other_settings:literal $(, merge: $both:literal)?
    ) => {
        snapshot_methods!(
            by $build; $store, $builder, <$($data),* $(, $hasher)?> $(, key: $key)?,
            $other_settings $(, merge: $both)?, where
            $($data: Serialize + DeserializeOwned + Clone + Send + Sync + 'static,)*
            $($key: Hash + Eq, $hasher: BuildHasher + Send + Sync + 'static,)?
        );
    };
    (
        by $build:expr;
        $store:ident, $builder:ident, <$($param:ident),*> $(, key: $key:ident)?,
        $other_settings:literal $(, merge: $both:literal)?, where $($bounds:tt)*
    ) => {
        impl<$($param),*> $store<$($param),*> where $($bounds)* {
            #[doc = concat!("Writes a snapshot for [`", stringify!($builder), "::restore`], and flushes `writer`, which needs no buffer.")]
            ///
            /// Other calls carry on meanwhile. The snapshot holds every entry that was in the store
            /// when this began and had not been reported when it ended, and may hold later ones.
            /// Notices that were waiting for a sweep, and that it cannot hold, are delivered by this
            /// call.
            ///
            /// It waits up to a second for notices that another call holds, and then leaves them to that call or
            /// the next sweep. It uses a few hundred kilobytes, plus clones of about a thousand entries. It holds
            /// up no freeing while it waits for `writer`, except that a `Window` keeps the entries that it has yet
            /// to write.
            ///
            /// # Errors
            ///
            /// If `writer` fails, an entry takes more than 16 MiB, or a key or value does not
            /// deserialize from what it serializes to. What was written by then does not restore.
            pub fn save(&self, writer: impl Write) -> Result<(), SnapshotError> {
                save(self, writer, &mut |_| true)
            }

            /// Like [`save`](Self::save), to a temporary file that is synced and then renamed to
            /// `path`. A crash or a full disk leaves the last snapshot there whole.
            ///
            /// A crash can leave a `.transom-save-*.tmp` file, which the next save to that directory removes, if
            /// the file system has locks. A link is followed, even to a file that does not exist yet.
            ///
            /// On Unix a new file is readable by its owner only. A replaced one keeps its permissions, and its
            /// owner and group as far as the process may set them. If the group cannot stay, the new group gets no
            /// access.
            ///
            /// # Errors
            ///
            /// As for `save`, and if `path` is anything but a regular file or a free name in a
            /// directory that exists.
            pub fn save_to_path(&self, path: impl AsRef<Path>) -> Result<(), SnapshotError> {
                let mut file = Replacement::begin(path.as_ref())?;
                self.save(&mut file)?;
                file.commit(|_| Ok(()))
            }

            $(
                /// Like [`save`](Self::save), with only the keys that `keep` accepts. `keep` holds nothing up, and
                /// may use the store.
                ///
                /// # Errors
                ///
                /// As for `save`.
                pub fn save_where(
                    &self,
                    writer: impl Write,
                    mut keep: impl FnMut(&$key) -> bool,
                ) -> Result<(), SnapshotError> {
                    save(self, writer, &mut keep)
                }
            )?

            $(
                /// [Adds a snapshot's entries](crate::guide::snapshots#merging) to this store, beside other calls.
                /// It first reads the snapshot into memory, to its end and no further. The store's time does not move.
                ///
                /// * On a system clock the saved times move as in a restore, and then back, if need be, until the
                ///   save ends now.
                /// * An expired entry counts as absent, and a timestamp that was too old for either side stays so.
                ///   A key that one side had removed can come back.
                /// * Listeners run as for any write, and hear of what had left unreported, except in a `Rollup`.
                /// * A `TtlMap`'s value that gives way leaves as `Replaced`, whichever side had it. One that stays
                ///   keeps its deadline, since a merge is no access.
                /// * Other calls see keys arrive one by one, and the entries of a busy or a large key a few at a time.
                ///   Among a `WindowMap`'s equal timestamps, the snapshot's come last.
                ///
                #[doc = $both]
                ///
                /// # Errors
                ///
                /// If the snapshot is truncated, altered, newer than this release, or of another kind of store or
                /// other types. Also if it is later than the store's time, unless that is on a system clock. The
                /// store is then as it was.
                pub fn merge(&self, reader: impl Read) -> Result<(), SnapshotError> {
                    merge(self, reader)
                }
            )?
        }

        impl<$($param),*> $builder<$($param),*> where $($bounds)* {
            #[doc = concat!("Like [`build`](Self::build), with the entries that [`", stringify!($store), "::save`] wrote.")]
            ///
            /// It reads to the end of the snapshot and no further, and `reader` needs no buffer. It
            /// runs no listener: the first sweep reports what has expired. If the clock is behind the
            /// save, the saved times move back on a system clock, and any other is waited for.
            ///
            /// On a system clock the saved times also move by any step of the system's time that the save noted. If
            /// the host's time is corrected only after the restore, a `WallClock` jumps with it, and entries expire
            /// early by that much.
            ///
            /// A rollup's time slots move by the nearest whole number of them.
            ///
            #[doc = $other_settings]
            ///
            /// # Errors
            ///
            /// If a setting is invalid, or the snapshot is truncated, altered, newer than this
            /// release, or of another kind of store or other types. The [`SnapshotError`] says which.
            pub fn restore(self, reader: impl Read) -> Result<$store<$($param),*>, SnapshotError> {
                restore(self, reader, $build)
            }

            /// Like [`restore`](Self::restore), from a file that holds one snapshot.
            ///
            /// # Errors
            ///
            /// As for `restore`. [`SnapshotError::is_not_found`] tells a first start from a fault.
            pub fn restore_from_path(self, path: impl AsRef<Path>) -> Result<$store<$($param),*>, SnapshotError> {
                file::read_whole(path.as_ref(), |file| self.restore(file))
            }
        }
    };
}

snapshot_methods!(
    Window, WindowBuilder, <V>,
    "Other bounds act as `set_max_age` and `set_max_len` do: a higher one brings nothing back.",
    merge: "The window gets the entries of both, so merge a snapshot only once."
);
snapshot_methods!(
    WindowMap, WindowMapBuilder, <K, V>, key: K, hasher: S,
    "What lower bounds leave out goes with its notice, and higher ones bring nothing back.",
    merge: "A key gets the entries of both, so merge a snapshot only once. Keys are evicted as usual."
);
snapshot_methods!(
    RateLimiter, RateLimiterBuilder, <K>, key: K, hasher: S,
    "The builder's limits apply to the calls and bookings that still counted at the save. A lower \
     `max_keys` with no room for the live keys is an error. An unchanged one is not, although keys that \
     came and went during the save can exceed it. A call that is known only to its time slot gets the \
     latest time that it can have had.",
    merge: "A key gets the calls of both, so merge a snapshot only once. Every key is taken, also beyond \
     `max_keys`."
);
snapshot_methods!(
    WindowSet, WindowSetBuilder, <M>, key: M, hasher: S,
    "Members keep their order and deadlines, whatever the builder's `max_age`. A lower `max_len` \
     pushes the oldest out.",
    merge: "A member that both have keeps the later timestamp, with its deadline."
);
snapshot_methods!(
    TtlMap, TtlMapBuilder, <K, V>, key: K, hasher: S,
    "Entries keep their deadlines, whatever the builder's intervals. A lower `max_len` evicts.",
    merge: "A key that both have keeps the later write. Entries are evicted as usual."
);
snapshot_methods!(
    Dedup, DedupBuilder, <K>, key: K, hasher: S,
    "Ids keep their deadlines, and another horizon acts as `set_horizon` does. A lower `max_len` \
     with no room for the live ids is an error. An unchanged one is not, although ids that came and went \
     during the save can exceed it: new ids are then refused until there is room.",
    merge: "An id that both have keeps the later deadline. Every id is taken, also beyond `max_len`."
);
snapshot_methods!(
    by TtlQueueBuilder::load;
    TtlQueue, TtlQueueBuilder, <T>,
    "Items keep their tickets, order, deadlines and `max_lifetime`. Without `revalidate`, those that \
     awaited revalidation have expired. A `max_len` with no room for the live items is an error."
);
snapshot_methods!(
    Rollup, RollupBuilder, <V, S>,
    "A higher `max_age` brings nothing back. Under another `resolution`, each saved slot goes whole \
     into the slot that holds its last nanosecond.",
    merge: "A slot gets the summaries of both, so merge a snapshot only once.",
    where V: Send + Sync + 'static, S: Summary<V> + Serialize + DeserializeOwned
);
snapshot_methods!(
    RollupMap, RollupMapBuilder, <K, V, S, H>, key: K,
    "Each tier takes the slots of the first saved one whose `max_age` is at least its own, or else of \
     the last, as a `Rollup` would. A higher `max_age` brings nothing back, and a lower `max_keys` evicts. \
     If no tier takes the last saved one, what only that had is dropped, which is an error in a map \
     with a listener.",
    merge: "A slot gets the summaries of both, so merge a snapshot only once. Keys are evicted as usual.",
    where
        K: Serialize + DeserializeOwned + Clone + Hash + Eq + Send + Sync + 'static,
        V: Send + Sync + 'static,
        S: Summary<V> + Serialize + DeserializeOwned,
        H: BuildHasher + Send + Sync + 'static
);
