//! The service's state, and its snapshots.

use std::net::IpAddr;
use std::path::Path;
use std::sync::mpsc::Sender;
use std::time::Duration;

use transom::{Cause, Delivery, RateLimiter, SnapshotError, TtlMap, Window};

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

/// Restores a store, or on the first start builds it. A damaged snapshot stops the start, since an
/// empty store would lift every limit without a word.
macro_rules! open {
    ($directory:expr, $name:literal, $builder:expr) => {{
        let path = $directory.join($name);
        let store = match $builder.name($name).restore_from_path(&path) {
            Err(error) if error.is_not_found() => {
                $builder.name($name).build().map_err(SnapshotError::from)
            }
            restored => restored,
        };
        store.map_err(|error| format!("cannot open {path:?}: {error}"))?
    }};
}

impl Stores {
    /// `expired` gets the user of each session that expires, also while the service was down.
    pub fn open(
        directory: &Path,
        settings: Settings,
        expired: &Sender<String>,
    ) -> Result<Self, String> {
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
            limiter: open!(directory, "limiter", limiter()),
            users: open!(directory, "users", gateway::user_limits()),
            tenants: open!(directory, "tenants", gateway::tenant_limits()),
            sessions: open!(directory, "sessions", sessions()),
            latencies: open!(directory, "latencies", latencies()),
            routes: open!(directory, "routes", percentiles::routes()),
        })
    }

    /// Saves every store, even if one fails.
    pub fn save(&self, directory: &Path) -> Result<(), SnapshotError> {
        let saves = [
            self.limiter
                .save_to_path(directory.join(self.limiter.name())),
            self.users.save_to_path(directory.join(self.users.name())),
            self.tenants
                .save_to_path(directory.join(self.tenants.name())),
            self.sessions
                .save_to_path(directory.join(self.sessions.name())),
            self.latencies
                .save_to_path(directory.join(self.latencies.name())),
            self.routes.save_to_path(directory.join(self.routes.name())),
        ];
        saves.into_iter().collect()
    }
}
