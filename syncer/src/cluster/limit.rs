//! The operator's cap on the rate of calls.

use std::num::NonZeroU32;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// After a quiet spell, this much time's worth of calls may go at once.
const BURST: Duration = Duration::from_secs(1);

pub(super) struct RateLimit {
    interval: Duration,
    /// When the calls so far would have been over, had they been evenly spaced.
    paid_until: Mutex<Instant>,
}

impl RateLimit {
    pub fn new(per_second: NonZeroU32) -> Self {
        Self { interval: Duration::from_secs(1) / per_second.get(), paid_until: Mutex::new(Instant::now()) }
    }

    /// Waits until one more call is within the cap.
    pub async fn wait(&self) {
        let wait = {
            let (mut paid_until, now) = (self.paid_until.lock(), Instant::now());
            *paid_until = now.max(*paid_until) + self.interval;
            (*paid_until - now).saturating_sub(BURST)
        };
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn calls_beyond_the_burst_are_evenly_spaced() {
        let (limit, start) = (RateLimit::new(NonZeroU32::new(10).unwrap()), Instant::now());
        for _ in 0..40 {
            limit.wait().await;
        }
        assert_eq!(start.elapsed(), Duration::from_secs(3));
    }
}
