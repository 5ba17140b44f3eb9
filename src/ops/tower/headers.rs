//! The response headers that tell a client its quota.

use std::cmp::Reverse;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, Response};

use crate::engines::limiter::Limits;
use crate::stores::Decision;

/// Which headers a [`RateLimitLayer`](crate::RateLimitLayer) sends.
///
/// They give the key as it stands when the response is ready. Times are whole seconds, rounded up. A
/// redirect gets none. A handler's `Retry-After` is raised if the layer would refuse the retry.
///
/// ```
/// use std::time::Duration;
/// use transom::{RateLimitHeaders, RateLimitLayer, RateLimiter};
///
/// let limiter = RateLimiter::<String>::builder(10, Duration::from_secs(1)).name("path").build()?;
/// let layer = RateLimitLayer::new(limiter, |request: &http::Request<()>| request.uri().path().to_owned())
///     .headers(RateLimitHeaders::XRateLimit);
/// # Ok::<(), transom::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RateLimitHeaders {
    /// As in draft-ietf-httpapi-ratelimit-headers-12: every limit, and the state of the tightest.
    ///
    /// ```text
    /// RateLimit-Policy: "user-1";q=10;w=1, "user-2";q=1000;w=3600
    /// RateLimit: "user-1";a=9;w=1
    /// ```
    ///
    /// A policy has the limiter's name and, if there are several limits, a number. Stacked layers each add
    /// their own, and an inner one whose name is taken adds `#2` to it. No `w` of `RateLimit` is longer than
    /// the response's `Retry-After`.
    ///
    /// `w` is the time until more is left, which in a sliding span can be short although much is left. To keep a
    /// client from spending a long span's quota at once, add a limit with a short one.
    Ietf,
    /// `X-RateLimit-Limit`, `X-RateLimit-Remaining` and `X-RateLimit-Reset`, which is a wait and not a date.
    /// Of stacked layers, they are those of the one that refused, or else of the one with the least left.
    XRateLimit,
}

const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const STATE: HeaderName = HeaderName::from_static("ratelimit");
const X_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const X_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const X_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");

/// The largest integer of a structured field.
const MAX_INTEGER: u64 = 999_999_999_999_999;

pub(super) fn whole_seconds(wait: Duration) -> u64 {
    wait.as_secs()
        .saturating_add(u64::from(wait.subsec_nanos() > 0))
}

/// A character as it is written in a structured field's string, which is printable ASCII.
fn in_string(character: char) -> String {
    match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.into(),
        _ => format!("U+{:04X}", u32::from(character)),
    }
}

/// A redirect does not: a client that read of no quota there would wait before it followed it.
pub(super) fn tells_quota<B>(response: &Response<B>) -> bool {
    !response.status().is_redirection()
}

/// A response's `Retry-After`, if it is a number of seconds.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<u64> {
    number(headers, RETRY_AFTER)
}

fn number(headers: &HeaderMap, name: HeaderName) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

/// The identifiers of the outer layers' policies, in lower case. It is in a request's extensions.
#[derive(Clone, Default)]
struct Claimed(Vec<String>);

/// The identifiers of one layer's policies.
pub(super) struct Names {
    stem: String,
    /// It counts up from 1 while an identifier is another policy's.
    copy: usize,
    limits: usize,
}

impl Names {
    /// Picks them on the request's way in, so that they do not depend on how far it gets.
    pub(super) fn claim(name: &str, limits: &Limits, extensions: &mut Extensions) -> Self {
        let Claimed(claimed) = extensions.get_or_insert_default();
        let mut names = Self {
            stem: name.chars().map(in_string).collect(),
            copy: 1,
            limits: limits.each().len(),
        };
        names.avoid(|name| claimed.contains(&name));
        claimed.extend(names.in_lower_case());
        names
    }

    fn of(&self, index: usize) -> String {
        let mut name = self.stem.clone();
        name.extend((self.copy > 1).then(|| format!("#{}", self.copy)));
        name.extend((self.limits > 1).then(|| format!("-{}", index + 1)));
        name
    }

    fn in_lower_case(&self) -> impl Iterator<Item = String> {
        (0..self.limits).map(|index| self.of(index).to_ascii_lowercase())
    }

    fn avoid(&mut self, is_taken: impl Fn(String) -> bool) {
        while self.in_lower_case().any(&is_taken) {
            self.copy += 1;
        }
    }
}

/// Whether a response already names that policy, as a string or as a token. An upstream's may.
fn has_policy(headers: &HeaderMap, name: &str) -> bool {
    let mut lines = [POLICY, STATE]
        .into_iter()
        .flat_map(|it| headers.get_all(it));
    lines.any(|line| {
        let line = String::from_utf8_lossy(line.as_bytes()).to_ascii_lowercase();
        let is_token = |item: &str| item.split(';').next().map(str::trim) == Some(name);
        line.contains(&format!("\"{name}\"")) || line.split(',').any(is_token)
    })
}

/// How one layer will tell one request its quota.
pub(super) enum Form {
    /// With the quota and window of each policy.
    Ietf(Names, Vec<(u64, u64)>),
    XRateLimit,
}

impl Form {
    /// `quotas` are the request's own.
    pub(super) fn ietf(names: Names, limits: &Limits, quotas: &[u64]) -> Self {
        let each = limits.each().iter().enumerate().map(|(index, limit)| {
            let quota = *quotas.get(index).unwrap_or(&limit.quota);
            let window = whole_seconds(limit.lifetime.per.into());
            (quota.min(MAX_INTEGER), window.min(MAX_INTEGER))
        });
        Self::Ietf(names, each.collect())
    }

    /// `now` is how the key stands. `was_refused` says that the response is an inner layer's refusal.
    pub(super) fn write<B>(self, response: &mut Response<B>, now: Decision, was_refused: bool) {
        let headers = response.headers_mut();
        let (remaining, reset) = (now.remaining(), whole_seconds(now.reset_after()));
        let Self::Ietf(mut names, policies) = self else {
            let inner =
                number(headers, X_REMAINING).map(|it| (it, Reverse(number(headers, X_RESET))));
            if inner.is_none_or(|inner| (remaining, Reverse(Some(reset))) < inner && !was_refused) {
                headers.insert(X_LIMIT, now.limit().into());
                headers.insert(X_REMAINING, remaining.into());
                headers.insert(X_RESET, reset.into());
            }
            return;
        };
        names.avoid(|name| has_policy(headers, &name));
        let policy =
            |(index, (quota, window))| format!("\"{}\";q={quota};w={window}", names.of(index));
        let policies: Vec<_> = policies.into_iter().enumerate().map(policy).collect();
        // The draft has no window end after `Retry-After`.
        let window = reset.min(retry_after(headers).unwrap_or(u64::MAX));
        let [available, window] = [remaining, window].map(|it| it.min(MAX_INTEGER));
        let name = names.of(now.0.index as usize);
        let state = format!("\"{name}\";a={available};w={window}");
        for (header, text) in [(POLICY, policies.join(", ")), (STATE, state)] {
            let value = HeaderValue::try_from(text).expect("it is printable ASCII");
            headers.append(header, value);
        }
    }
}
