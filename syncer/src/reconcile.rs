//! One look at one job: read the caches, ask `translate` what is due, and do it.

mod config;
mod error;
mod mirror;
mod node;
mod pod;

use std::ops::Deref;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{debug, warn};
use translate::Kind;

use self::error::Error;
use crate::context::Context;
use crate::job::Job;
use crate::queue::{Next, Turn};
use crate::retry;

/// Which way a write went.
#[derive(Clone, Copy)]
enum Direction {
    Down,
    Up,
}

/// One turn of one job.
pub struct Pass<'a> {
    cx: &'a Context,
    job: &'a Job,
    since: Instant,
    failures: u32,
    next: Mutex<Next>,
}

impl Deref for Pass<'_> {
    type Target = Context;

    fn deref(&self) -> &Context {
        self.cx
    }
}

impl Pass<'_> {
    /// Reconciles a job, and says when it needs another turn.
    pub async fn run(cx: &Context, turn: &Turn<Job>) -> Next {
        let pass = Pass { cx, job: &turn.job, since: turn.since, failures: turn.failures, next: Mutex::default() };
        let result = match turn.job.kind {
            Kind::Pod => pod::reconcile(&pass).await,
            _ => pass.reconcile_other().await,
        };
        if let Err(error) = result {
            pass.failed(&error);
        }
        pass.next.into_inner()
    }

    async fn reconcile_other(&self) -> Result<(), Error> {
        let work = async {
            match self.job.kind {
                Kind::ConfigMap | Kind::Secret => config::reconcile(self).await,
                Kind::Node => node::reconcile(self).await,
                _ => Ok(()),
            }
        };
        // Boxed, so that a pod's task is not as large as every reconciler together.
        self.tracker.exclusively(self.job, Box::pin(work)).await
    }

    /// Reconciles, now, something that this job depends on. Its own turn deals with any follow-up.
    async fn require(&self, job: &Job) -> Result<(), Error> {
        Pass { cx: self.cx, job, since: self.since, failures: 0, next: Mutex::default() }.reconcile_other().await
    }

    /// Asks for another turn within `delay`.
    fn again_in(&self, delay: Duration) {
        let mut next = self.next.lock();
        next.after = Some(next.after.map_or(delay, |asked| asked.min(delay)));
    }

    /// Notes a successful write.
    fn wrote(&self, direction: Direction) {
        let labels = [self.job.kind.plural(), ["down", "up"][direction as usize]];
        self.metrics.sync_duration.with_label_values(&labels).observe(self.since.elapsed().as_secs_f64());
    }

    /// Notes a failure, and asks for a retry.
    fn failed(&self, error: &Error) {
        let (kind, object) = (self.job.kind.plural(), &self.job.key);
        self.metrics.error(error.reason());
        // A run of failures is logged when it begins, and ever more rarely after that.
        if error.is_routine() || !(self.failures + 1).is_power_of_two() {
            debug!(kind, %object, %error, "sync failed; retrying");
        } else {
            warn!(kind, %object, %error, "sync failed; retrying");
        }
        self.next.lock().failed = true;
        self.again_in(error.retry_in().unwrap_or_else(|| retry::delay(self.failures + 1)));
    }
}
