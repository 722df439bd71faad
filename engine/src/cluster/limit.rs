//! The operator's cap on the rate of calls.

use std::num::NonZeroU32;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// After a quiet spell, this much time's worth of calls may go at once.
const BURST: Duration = Duration::from_secs(1);

/// How long a call waits for the cap. During an outage, only ordinary calls are held back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallPriority {
    /// It waits for every call before it.
    Ordinary,
    /// It waits only for other interactive calls, and later ordinary ones make up for it.
    Interactive,
    /// It neither waits nor counts.
    Exempt,
}

tokio::task_local! {
    static PRIORITY: CallPriority;
}

impl CallPriority {
    /// Gives this priority to every call that `work` makes. Other calls are ordinary.
    pub fn apply<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        PRIORITY.scope(self, work)
    }

    pub(super) fn current() -> Self {
        PRIORITY.try_get().unwrap_or(Self::Ordinary)
    }
}

pub(super) struct RateLimit {
    interval: Duration,
    /// When the calls so far would have been over, had they been evenly spaced.
    paid_until: Mutex<Instant>,
    /// The same for the interactive calls alone.
    interactive_until: Mutex<Instant>,
}

impl RateLimit {
    pub fn new(per_second: NonZeroU32) -> Self {
        let interval = Duration::from_secs(1) / per_second.get();
        let now = Instant::now();
        Self {
            interval,
            paid_until: Mutex::new(now),
            interactive_until: Mutex::new(now),
        }
    }

    /// Waits until one more call is within the cap.
    pub async fn wait(&self) {
        let wait = match CallPriority::current() {
            CallPriority::Ordinary => self.reserve(&self.paid_until),
            CallPriority::Interactive => {
                self.reserve(&self.paid_until);
                self.reserve(&self.interactive_until)
            }
            CallPriority::Exempt => return,
        };
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }

    /// Takes the next slot, and returns how far off it is.
    fn reserve(&self, until: &Mutex<Instant>) -> Duration {
        let mut until = until.lock();
        let now = Instant::now();
        *until = now.max(*until) + self.interval;
        (*until - now).saturating_sub(BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn calls_beyond_the_burst_are_evenly_spaced() {
        let limit = RateLimit::new(NonZeroU32::new(10).unwrap());
        let start = Instant::now();
        for _ in 0..40 {
            limit.wait().await;
        }
        assert_eq!(start.elapsed(), Duration::from_secs(3));
    }

    #[tokio::test(start_paused = true)]
    async fn interactive_calls_go_first_and_are_made_up_for() {
        let limit = RateLimit::new(NonZeroU32::new(10).unwrap());
        let start = Instant::now();
        for (priority, calls, millis) in [
            (CallPriority::Ordinary, 10, 0),
            (CallPriority::Interactive, 10, 0),
            (CallPriority::Exempt, 50, 0),
            (CallPriority::Interactive, 1, 100),
            (CallPriority::Ordinary, 1, 1200),
        ] {
            for _ in 0..calls {
                priority.apply(limit.wait()).await;
            }
            assert_eq!(start.elapsed().as_millis(), millis);
        }
    }
}
