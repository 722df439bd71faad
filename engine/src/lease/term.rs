//! The time for which a replica may write.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;
use tokio::time::Instant;

/// One period as the leader.
pub struct Term {
    /// None if there is no election.
    deadline: Mutex<Option<Instant>>,
}

impl Term {
    /// A term that lasts until its deadline or, with none, until it is ended.
    pub fn until(deadline: Option<Instant>) -> Arc<Self> {
        Arc::new(Self {
            deadline: Mutex::new(deadline),
        })
    }

    /// Ends it now.
    pub fn end(&self) {
        self.end_at(Instant::now());
    }

    pub(super) fn end_at(&self, deadline: Instant) {
        *self.deadline.lock() = Some(deadline);
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        *self.deadline.lock()
    }

    /// Runs `work` only while the term lasts. The clock is read before each step of it, so a
    /// process that was frozen sends nothing more when it wakes.
    pub async fn bound<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        std::future::poll_fn(|waker| {
            let is_over = self
                .deadline
                .lock()
                .is_some_and(|deadline| Instant::now() >= deadline);
            if is_over {
                Poll::Ready(None)
            } else {
                work.as_mut().poll(waker).map(Some)
            }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_takes_no_step_after_the_term_is_over() {
        let term = Term::until(Some(Instant::now() + Duration::from_millis(2500)));
        let mut steps = 0;
        let work = async {
            for _ in 0..10 {
                sleep(Duration::from_secs(1)).await;
                steps += 1;
            }
        };
        assert_eq!(term.bound(work).await, None);
        assert_eq!(steps, 2);
    }
}
