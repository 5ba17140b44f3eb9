//! The service's state, and its parts of a checkpoint.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::mpsc::Sender;
use std::time::Duration;

use transom::{
    Cause, Checkpoint, CheckpointWriter, Delivery, RateLimiter, SnapshotError, TtlMap, Window,
};

use crate::gateway::{self, UserKey};
use crate::percentiles::{self, Routes};

#[derive(Clone, Copy)]
pub struct Settings {
    pub limit: u64,
    pub per: Duration,
    pub idle: Duration,
}

#[derive(Clone)]
pub struct Stores {
    pub limiter: RateLimiter<IpAddr>,
    /// Tokens, for the gateway's route.
    pub users: RateLimiter<UserKey>,
    pub tenants: RateLimiter<String>,
    /// The address that each user's session came from.
    pub sessions: TtlMap<String, IpAddr>,
    /// Of the last minute's requests.
    pub latencies: Window<Duration>,
    pub routes: Routes,
}

/// Restores a store from the part that has its name, or on the first start builds it.
macro_rules! open {
    ($checkpoint:expr, $name:literal, $builder:expr) => {
        match ($checkpoint, $builder.name($name)) {
            (Some(checkpoint), builder) => builder.restore(checkpoint.part($name)?)?,
            (None, builder) => builder.build()?,
        }
    };
}

/// Runs `$body` on each store, whatever its type.
macro_rules! for_each_store {
    ($stores:expr, |$store:ident| $body:expr) => {
        for_each_store!($stores, $store, $body; limiter, users, tenants, sessions, latencies, routes)
    };
    ($stores:expr, $store:ident, $body:expr; $($field:ident),*) => {{
        // A store that is missing from the list does not compile.
        let Stores { $($field),* } = $stores;
        $(
            let $store = $field;
            $body;
        )*
    }};
}

impl Stores {
    /// `expired` gets the user of each session that expires, also while the service was down.
    pub fn open(
        checkpoint: Option<&Checkpoint>,
        settings: Settings,
        expired: &Sender<String>,
    ) -> Result<Self, SnapshotError> {
        let limiter = || RateLimiter::builder(settings.limit, settings.per).max_keys(1_000_000);
        let sessions = || {
            let expired = expired.clone();
            let builder = TtlMap::<String, IpAddr>::builder().expire_after_access(settings.idle);
            builder
                .max_len(1_000_000)
                .delivery(Delivery::OnSweep)
                .on_remove(move |notice| {
                    if notice.cause() == Cause::Expired {
                        // It fails only if the task that reports has.
                        _ = expired.send(notice.key().clone());
                    }
                })
        };
        let latencies = || {
            Window::builder()
                .max_age(Duration::from_secs(60))
                .max_len(100_000)
        };
        Ok(Self {
            limiter: open!(checkpoint, "limiter", limiter()),
            users: open!(checkpoint, "users", gateway::user_limits()),
            tenants: open!(checkpoint, "tenants", gateway::tenant_limits()),
            sessions: open!(checkpoint, "sessions", sessions()),
            latencies: open!(checkpoint, "latencies", latencies()),
            routes: open!(checkpoint, "routes", percentiles::routes()),
        })
    }

    pub fn save(&self, writer: &mut CheckpointWriter) -> Result<(), SnapshotError> {
        for_each_store!(self, |store| store.save(writer.part(store.name())?)?);
        Ok(())
    }

    /// Merges each part of the file with this `id` that is not yet in `merged`, and adds it there.
    pub fn merge(
        &self,
        checkpoint: &Checkpoint,
        id: u64,
        merged: &mut BTreeSet<(u64, String)>,
    ) -> Result<(), SnapshotError> {
        for_each_store!(self, |store| {
            let part = (id, store.name().to_owned());
            if !merged.contains(&part) {
                store.merge(checkpoint.part(store.name())?)?;
                merged.insert(part);
            }
        });
        Ok(())
    }
}
