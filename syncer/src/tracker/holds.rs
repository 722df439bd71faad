//! Keeps two workers from doing one job at once. The queue can't: a pod's worker does what its pod needs out of turn.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use crate::job::Job;

/// A lock for each job that is held or waited for.
#[derive(Default)]
pub struct Holds(Mutex<HashMap<Job, Arc<tokio::sync::Mutex<Option<Instant>>>>>);

/// Leave to work on a job, until it is dropped.
pub struct Hold<'a> {
    holds: &'a Holds,
    job: Job,
    guard: OwnedMutexGuard<Option<Instant>>,
}

impl Holds {
    pub async fn take(&self, job: &Job) -> Hold<'_> {
        let lock = self.0.lock().entry(job.clone()).or_default().clone();
        Hold { holds: self, job: job.clone(), guard: lock.lock_owned().await }
    }
}

impl Hold<'_> {
    /// If a holder that we waited for put the job's object on the host, when it began to.
    pub fn provided_as_of(&self) -> Option<Instant> {
        *self.guard
    }

    pub fn set_provided_as_of(&mut self, began: Option<Instant>) {
        *self.guard = began;
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut locks = self.holds.0.lock();
        // The map's reference and ours: nobody is waiting.
        if Arc::strong_count(OwnedMutexGuard::mutex(&self.guard)) == 2 {
            locks.remove(&self.job);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn result_reaches_those_who_waited_and_nobody_later() {
        let (holds, job, began) = (Holds::default(), Job::identity(), Instant::now());
        let provide = async {
            let mut hold = holds.take(&job).await;
            tokio::task::yield_now().await;
            hold.set_provided_as_of(Some(began));
        };
        let ask = async || holds.take(&job).await.provided_as_of();
        assert_eq!(tokio::join!(provide, ask(), ask()), ((), Some(began), Some(began)));
        assert!(holds.0.lock().is_empty());
        assert_eq!(ask().await, None);
    }
}
