//! When a request is made again, and how long to wait before it.

use std::time::Duration;

use chrono::{DateTime, Utc};
use ureq::http::HeaderMap;

use crate::base::{Error, Result};

const RETRIES: u32 = 4;
/// The most that one request waits in all when a server asks for it. The Hub counts requests over this time.
const MAX_WAIT: Duration = Duration::from_secs(300);

/// Why one attempt failed.
pub(super) enum Failure {
    /// Another attempt may succeed.
    Transient(Error),
    /// As `Transient`, but the attempt got further than any before it, and so does not count.
    Interrupted(Error),
    /// The server has said when to come back.
    Postponed(Error, Duration),
    Final(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Failure {
    pub(super) fn into_error(self) -> Error {
        let (Self::Transient(error)
        | Self::Interrupted(error)
        | Self::Postponed(error, _)
        | Self::Final(error)) = self;
        error
    }
}

/// Runs `once` again after failures that may pass. Each pause is twice the last, from `backoff`.
pub(super) fn persist<T>(
    backoff: Duration,
    note: &dyn Fn(&str),
    mut once: impl FnMut() -> Result<T, Failure>,
) -> Result<T> {
    let mut failures = 0;
    let mut waited = Duration::ZERO;
    loop {
        let pause = match once() {
            Ok(value) => return Ok(value),
            Err(Failure::Interrupted(_)) => {
                failures = 0;
                backoff
            }
            Err(Failure::Transient(_)) if failures < RETRIES => backoff * (1 << failures),
            Err(Failure::Postponed(Error::Network { file, cause }, wait)) if wait > MAX_WAIT - waited => {
                let wait = wait.as_secs();
                let limit = MAX_WAIT.as_secs();
                let cause = format!("{cause}; try again in {wait} s, since a load waits at most {limit} s");
                return Err(Error::Network { file, cause });
            }
            Err(Failure::Postponed(error, wait)) if failures < RETRIES => {
                note(&format!("waiting {} s for {error}", wait.as_secs()));
                waited += wait;
                wait
            }
            Err(failure) => return Err(failure.into_error()),
        };
        std::thread::sleep(pause);
        failures += 1;
    }
}

/// The longer of the waits in `Retry-After` and in `RateLimit`, which reads `"resolvers";r=0;t=8`.
pub(super) fn requested_wait(headers: &HeaderMap) -> Option<Duration> {
    let values = |name| headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
    let quotas = values("ratelimit").flat_map(|value| value.split(',')).filter_map(seconds_until_reset);
    let seconds = values("retry-after").filter_map(seconds_until).chain(quotas).max()?;
    // A server that rounds down says 0 just before the time is up.
    Some(Duration::from_secs(seconds.max(1)))
}

/// `None` for a quota that is not used up.
fn seconds_until_reset(quota: &str) -> Option<u64> {
    let number = |key| quota.split(';').find_map(|part| part.trim().strip_prefix(key)?.parse::<u64>().ok());
    number("t=").filter(|_| number("r=").unwrap_or(0) == 0)
}

/// `Retry-After` is either seconds or a date.
fn seconds_until(value: &str) -> Option<u64> {
    if let Ok(seconds) = value.trim().parse() {
        return Some(seconds);
    }
    let date = DateTime::parse_from_rfc2822(value.trim()).ok()?;
    Some((date.timestamp() - Utc::now().timestamp()).try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_is_the_longest_that_a_header_asks_for() {
        let wait = |fields: &[(&'static str, &str)]| {
            let headers = fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            requested_wait(&headers.collect()).map(|wait| wait.as_secs())
        };
        assert_eq!(wait(&[("ratelimit", r#""api";r=9;t=200, "resolvers"; r=0; t=8"#)]), Some(8));
        assert_eq!(wait(&[("ratelimit", r#""resolvers";r=0;t=8"#), ("retry-after", "12")]), Some(12));
        assert_eq!(wait(&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")]), Some(1));
        let later = (Utc::now() + Duration::from_secs(100)).format("%a, %d %b %Y %T GMT").to_string();
        assert!((90..=100).contains(&wait(&[("retry-after", &later)]).unwrap()));
        assert_eq!(wait(&[("retry-after", "soon"), ("ratelimit", "t=-1")]), None);
    }
}
