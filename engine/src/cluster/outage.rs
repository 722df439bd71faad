//! Backs off as a whole from a server that is down: one call at a time finds out whether it is
//! back.

use std::time::Duration;

use tokio::time::Instant;

use super::{Cause, Error};
use crate::retry;

/// How many calls in a row must fail. One broken connection is no outage.
const FAILURES: u32 = 5;
/// The longest time between two probes, and so the most by which recovery is late.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Outage {
    failures: u32,
    probes: u32,
    /// During an outage: the latest failure, and when the next call may go.
    held: Option<(Error, Instant)>,
}

/// The beginning or the end of an outage.
#[derive(Debug, PartialEq)]
pub(super) enum Turn {
    Began,
    Ended,
}

impl Outage {
    /// The error with which a call fails unsent. A call that gets none during an outage is the next
    /// probe.
    pub fn hold(&mut self, now: Instant) -> Option<Error> {
        let (failure, next_probe) = self.held.as_mut()?;
        if now < *next_probe {
            return Some(failure.clone());
        }
        self.probes += 1;
        *next_probe = now + retry::delay(self.probes).min(LONGEST_PAUSE);
        None
    }

    /// Notes the result of a call that was sent.
    pub fn note(&mut self, failure: Option<&Error>, now: Instant) -> Option<Turn> {
        // One slow webhook can cause these, and they come slowly enough.
        if failure.is_some_and(|failure| matches!(failure.cause, Cause::Timeout)) {
            return None;
        }
        let Some(failure) = failure.filter(|failure| failure.is_outage()) else {
            return std::mem::take(self).held.map(|_| Turn::Ended);
        };
        self.failures = self.failures.saturating_add(1);
        if self.failures < FAILURES {
            return None;
        }
        let next_probe = self
            .held
            .as_ref()
            .map_or(now, |(_, next)| *next)
            .max(now + failure.retry_after());
        self.held
            .replace((failure.clone(), next_probe))
            .is_none()
            .then_some(Turn::Began)
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;

    fn failure(code: StatusCode, body: &str) -> Error {
        Error::new(
            model::Side::Host,
            "get",
            "/pods",
            Cause::status(code, body.as_bytes()),
        )
    }

    /// How many of a minute's 6,000 calls are sent, if all fail in this way.
    fn sent(failure: &Error) -> usize {
        let mut outage = Outage::default();
        let start = Instant::now();
        let times = (0..6000).map(|n| start + Duration::from_millis(10) * n);
        times
            .filter(|&now| {
                outage
                    .hold(now)
                    .is_none()
                    .then(|| outage.note(Some(failure), now))
                    .is_some()
            })
            .count()
    }

    #[test]
    fn only_probes_reach_a_server_that_is_down() {
        assert!((30..45).contains(&sent(&failure(StatusCode::SERVICE_UNAVAILABLE, ""))));
        assert_eq!(
            sent(&failure(
                StatusCode::SERVICE_UNAVAILABLE,
                r#"{"details": {"retryAfterSeconds": 25}}"#
            )),
            7
        );
        assert_eq!(
            sent(&failure(
                StatusCode::INTERNAL_SERVER_ERROR,
                "a webhook failed"
            )),
            6000
        );
    }

    #[test]
    fn any_answer_ends_the_outage() {
        let mut outage = Outage::default();
        let now = Instant::now();
        let down = failure(StatusCode::BAD_GATEWAY, "");
        let turns: Vec<_> = (0..20)
            .filter_map(|_| outage.note(Some(&down), now))
            .collect();
        assert_eq!(turns, [Turn::Began]);
        assert!(outage.hold(now).is_none() && outage.hold(now).is_some());
        assert_eq!(
            outage.note(Some(&failure(StatusCode::NOT_FOUND, "")), now),
            Some(Turn::Ended)
        );
        assert!(outage.hold(now).is_none());
    }
}
