//! [`RateLimiter`](crate::RateLimiter) as an HTTP middleware.

mod charge;
mod headers;
mod layer;
mod refusal;
mod service;

pub use self::charge::{RateLimitBill, RateLimitCharge};
pub use self::headers::RateLimitHeaders;
pub use self::layer::RateLimitLayer;
pub use self::service::{RateLimitFuture, RateLimitService};
