//! Slows down a write that keeps being repeated, because it is refused or because something undoes
//! it.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Error;
use crate::retry;

/// How often a write may succeed in quick succession before it is taken for a fight.
const FREE_REPEATS: u32 = 3;
/// A write that stays away for this long after its wait is no longer a repeat.
const QUIET: Duration = Duration::from_secs(2);

/// How often one of the writes that wait for the same room in a quota is tried.
const QUOTA_PAUSE: Duration = Duration::from_secs(5);

struct Recent {
    repeats: u32,
    not_before: Instant,
    failure: Option<Box<Error>>,
}

/// The recent writes to one server, by intent.
#[derive(Default)]
pub(super) struct Pacer {
    recent: HashMap<u64, Recent>,
    /// When the next try is due, for each quota that is exceeded and each amount that is asked of
    /// it.
    quotas: HashMap<String, Instant>,
    swept: Option<Instant>,
}

impl Pacer {
    /// If a write must wait: for how long, and how it failed last time.
    pub fn hold(&mut self, intent: u64, now: Instant) -> Option<(Duration, Option<Error>)> {
        let recent = self.recent.get_mut(&intent)?;
        if now >= recent.not_before {
            let due = self
                .quotas
                .get_mut(recent.failure.as_ref()?.exceeded_quota()?)?;
            if now >= *due {
                *due = now + QUOTA_PAUSE;
                return None;
            }
            recent.repeats += 1;
            recent.not_before = now + retry::delay(recent.repeats);
        }
        Some((recent.not_before - now, recent.failure.as_deref().cloned()))
    }

    /// Notes a write's result, and returns how long its repeat must wait.
    pub fn note(
        &mut self,
        intent: u64,
        is_dry_run: bool,
        failure: Option<&Error>,
        now: Instant,
    ) -> Duration {
        // A slow call returns long after its wait ended, and is a repeat all the same.
        let quiet = |failed: bool| {
            if failed {
                QUIET + super::DEADLINE
            } else {
                QUIET
            }
        };
        let is_live = |recent: &Recent| now < recent.not_before + quiet(recent.failure.is_some());
        if self.swept.is_none_or(|swept| now > swept + QUIET) {
            self.recent.retain(|_, recent| is_live(recent));
            self.recent.shrink_to(64);
            self.quotas.retain(|_, due| now < *due + retry::LONGEST);
            self.swept = Some(now);
        }
        if let Some(quota) = failure.and_then(Error::exceeded_quota) {
            self.quotas.insert(quota.into(), now + QUOTA_PAUSE);
        } else if let Some(quota) = self
            .recent
            .get(&intent)
            .and_then(|it| it.failure.as_ref()?.exceeded_quota())
        {
            // There is room again, perhaps for the next one too.
            self.quotas.insert(quota.into(), now);
        }
        if is_dry_run && failure.is_none() {
            // It stored nothing that anyone could undo.
            self.recent.remove(&intent);
            return Duration::ZERO;
        }
        let repeats = self
            .recent
            .get(&intent)
            .filter(|recent| is_live(recent))
            .map_or(1, |recent| recent.repeats + 1);
        let failure = failure.filter(|failure| !failure.is_stale());
        let wait = match failure {
            // An API server asks for a second with each 429.
            Some(failure) if failure.code() == Some(429) => {
                retry::delay(repeats).max(Duration::from_secs(1))
            }
            Some(_) => retry::delay(repeats),
            None if repeats > FREE_REPEATS => retry::delay(repeats - FREE_REPEATS + 2),
            None => Duration::ZERO,
        };
        let wait = wait.max(failure.map(Error::retry_after).unwrap_or_default());
        self.recent.insert(
            intent,
            Recent {
                repeats,
                not_before: now + wait,
                failure: failure.cloned().map(Box::new),
            },
        );
        wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Cause;

    /// How many of a minute's attempts, one every `gap`, are let through.
    fn sent(gap: Duration, failure: Option<&Error>) -> usize {
        let mut pacer = Pacer::default();
        let start = Instant::now();
        let times = (0..)
            .map(|n| start + gap * n)
            .take_while(|now| *now < start + Duration::from_secs(60));
        times
            .filter(|&now| {
                pacer
                    .hold(1, now)
                    .is_none()
                    .then(|| pacer.note(1, false, failure, now))
                    .is_some()
            })
            .count()
    }

    #[test]
    fn fight_slows_to_a_write_every_ten_seconds() {
        assert!((10..=16).contains(&sent(Duration::from_millis(10), None)));
    }

    #[test]
    fn write_waits_as_long_as_the_server_asks() {
        let sent_after = |body: &str, header: &str| {
            let headers = [(http::header::RETRY_AFTER, header.parse().unwrap())]
                .into_iter()
                .collect();
            let cause = Cause::status(http::StatusCode::TOO_MANY_REQUESTS, body.as_bytes())
                .with_headers(&headers);
            sent(
                Duration::from_millis(10),
                Some(&Error::new(model::Side::Host, "create", "/pods", cause)),
            )
        };
        assert_eq!(sent_after("busy", "16"), 4);
        assert_eq!(
            sent_after(r#"{"details": {"retryAfterSeconds": 25}}"#, "soon"),
            3
        );
    }

    #[test]
    fn writes_that_wait_for_one_quota_take_turns_and_all_go_once_it_has_room() {
        let mut pacer = Pacer::default();
        let start = Instant::now();
        let full = |n: u64| {
            let message =
                format!("pod {n} is forbidden: exceeded quota: q, requested: pods=1, used: pods=9");
            let cause = Cause::status(http::StatusCode::FORBIDDEN, message.as_bytes());
            Error::new(model::Side::Host, "create", "/pods", cause)
        };
        let mut waiting: Vec<u64> = (0..100).collect();
        let mut refused = 0;
        for now in (0..750).map(|n| start + Duration::from_millis(100) * n) {
            let is_full = now < start + Duration::from_secs(60);
            waiting.retain(|&n| {
                pacer.hold(n, now).is_some() || {
                    pacer.note(n, false, Some(&full(n)).filter(|_| is_full), now);
                    refused += usize::from(is_full);
                    is_full
                }
            });
        }
        assert!((101..=112).contains(&refused), "{refused}");
        assert_eq!(waiting, [0; 0]);
    }

    #[test]
    fn occasional_repeat_is_never_held() {
        assert_eq!(sent(Duration::from_secs(3), None), 20);
    }

    #[test]
    fn held_repeat_of_a_refused_write_gets_the_same_answer() {
        let refused = Error::new(
            model::Side::Host,
            "create",
            "/pods",
            Cause::status(http::StatusCode::FORBIDDEN, b"quota"),
        );
        assert!((10..=16).contains(&sent(Duration::from_millis(10), Some(&refused))));

        let mut pacer = Pacer::default();
        let now = Instant::now();
        pacer.note(1, false, Some(&refused), now);
        assert_eq!(pacer.hold(1, now).unwrap().1.unwrap().message(), "quota");
        assert!(pacer.hold(2, now).is_none());
    }
}
