//! One look at one job: read the caches, ask `translate` what is due, and do it.

mod admission;
mod budget;
mod claim;
mod config;
mod error;
mod mirror;
mod node;
mod pod;
mod service;
mod volume_sync;
mod webhooks;

use std::ops::Deref;
use std::pin::Pin;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{debug, warn};
use translate::Kind;
use translate::service::Pinned;

pub use self::admission::review;
pub use self::error::Error;
pub use self::service::webhook::admit;
pub use self::webhooks::Webhook;
use crate::cluster::Precedence;
use crate::context::Context;
use crate::job::Job;
use crate::queue::{Next, Priority, Turn};
use crate::retry;

/// Which way a write went.
#[derive(Clone, Copy)]
enum Direction {
    Down,
    Up,
}

/// One round of one job's turn.
pub struct Pass<'a> {
    cx: &'a Context,
    job: &'a Job,
    since: Instant,
    failures: u32,
    /// Another job is waiting on this one.
    required: bool,
    next: Mutex<Next>,
}

impl Deref for Pass<'_> {
    type Target = Context;

    fn deref(&self) -> &Context {
        self.cx
    }
}

/// Sets up what every pod and Service will need, and queues the jobs that no object stands for.
pub async fn prepare(cx: &Context) -> Result<(), Error> {
    let (api, [mutating, validating]) = (Job::api_endpoints(), Job::webhooks());
    let pass = Pass::out_of_turn(cx, &api);
    for pinned in [Pinned::Api, Pinned::Dns] {
        service::pinned_address(&pass, pinned).await?;
    }
    // Pods run without these, so a failure is left to the job's own turn.
    for job in [
        Job::new(Kind::Service, Pinned::Api.key()),
        Job::new(Kind::Service, Pinned::Dns.key()),
        mutating,
        validating,
        api.clone(),
        Job::identity(),
        Job::volume_sync_resource(),
    ] {
        let _ = pass.require(&job).await;
        cx.tracker.queue.add(job, Priority::Normal);
    }
    Ok(())
}

impl<'a> Pass<'a> {
    /// Reconciles a job, and says when it needs another turn.
    pub async fn run(cx: &Context, turn: &mut Turn<Job>, may_go_on: impl Fn() -> bool) -> Next {
        let mut seen = pod::Seen::default();
        loop {
            let (precedence, _hurry) = match turn.priority {
                Priority::Interactive => (Precedence::Interactive, Some(cx.batching.hurry())),
                Priority::Normal | Priority::Bulk => (Precedence::Ordinary, None),
            };
            let (since, failures) = (turn.since, turn.failures);
            let pass = Pass { since, failures, required: false, ..Pass::out_of_turn(cx, &turn.job) };
            let result = match turn.job.kind {
                Kind::Pod => precedence.apply(pod::reconcile(&pass, &mut seen)).await,
                _ => pass.reconcile_other().await,
            };
            if let Err(error) = result {
                pass.failed(&error);
            }
            let next = pass.next.into_inner();
            if !(may_go_on() && cx.tracker.queue.extend(turn, next)) {
                return next;
            }
        }
    }

    /// A pass that the queue knows nothing of. The job's own turn deals with any follow-up.
    fn out_of_turn(cx: &'a Context, job: &'a Job) -> Self {
        Self { cx, job, since: Instant::now(), failures: 0, required: true, next: Mutex::default() }
    }

    /// Boxed, since one job may require another, and so that a pod's task is not as large as all of these.
    fn reconcile_other(&self) -> Pin<Box<dyn Future<Output = Result<(), Error>> + Send + '_>> {
        let work = async {
            match self.job.kind {
                Kind::ConfigMap | Kind::Secret => config::reconcile(self).await,
                Kind::Service if self.job.is_derived() => service::links::reconcile(self).await,
                Kind::Service => service::reconcile(self).await,
                Kind::EndpointSlice if self.job.is_derived() => service::endpoints::reconcile_api(self).await,
                Kind::EndpointSlice => service::endpoints::reconcile(self).await,
                Kind::MutatingWebhookConfiguration | Kind::ValidatingWebhookConfiguration => {
                    webhooks::register(self).await
                }
                Kind::PersistentVolumeClaim => claim::reconcile(self).await,
                Kind::PersistentVolume => claim::volume::reconcile(self).await,
                Kind::PodDisruptionBudget => budget::reconcile(self).await,
                Kind::CustomResourceDefinition => volume_sync::install(self).await,
                Kind::VolumeSync => volume_sync::collect(self).await,
                Kind::Node => node::reconcile(self).await,
                Kind::Lease => node::heartbeat(self).await,
                Kind::Namespace if self.job.is_derived() => Ok(self.identity.repair(self).await?),
                Kind::Namespace => {
                    // Its labels are on each of its host pods.
                    for (pod, _) in self.tenant.pods.in_namespace(self.job.key.name()) {
                        self.tracker.queue.add(Job::new(Kind::Pod, pod), Priority::Bulk);
                    }
                    Ok(())
                }
                Kind::Pod | Kind::Event | Kind::ServiceAccount | Kind::StorageClass => Ok(()),
            }
        };
        Box::pin(async {
            let mut hold = self.tracker.holds.take(self.job).await;
            // Pods that need the same thing at the same time share one look at it, and so one pair of live reads.
            if self.required && hold.provided_as_of().is_some_and(|began| began > self.since) {
                return Ok(());
            }
            let (began, result) = (Instant::now(), work.await);
            hold.set_provided_as_of((self.required && result.is_ok()).then_some(began));
            result
        })
    }

    /// Reconciles, now, something that this job depends on.
    async fn require(&self, job: &Job) -> Result<(), Error> {
        Pass::out_of_turn(self.cx, job).reconcile_other().await
    }

    /// Whether a pod needs this job's object.
    fn is_needed(&self) -> bool {
        self.required || self.tracker.needed.has(self.job)
    }

    /// Asks for another turn within `delay`.
    fn again_in(&self, delay: Duration) {
        let mut next = self.next.lock();
        next.after = Some(next.after.map_or(delay, |asked| asked.min(delay)));
    }

    fn again_at(&self, time: Timestamp) {
        self.again_in(Timestamp::now().duration_until(time).try_into().unwrap_or_default());
    }

    /// Notes a successful write.
    fn wrote(&self, direction: Direction) {
        let labels = [self.job.kind.plural(), ["down", "up"][direction as usize]];
        self.metrics.sync_duration.with_label_values(&labels).observe(self.since.elapsed().as_secs_f64());
    }

    /// Notes a failure, and asks for a retry unless only a change to the object can help.
    fn failed(&self, error: &Error) {
        let (kind, object) = (self.job.kind.plural(), &self.job.key);
        self.metrics.error(error.reason());
        // A run of failures is logged when it begins, and ever more rarely after that.
        if error.is_routine() || !(self.failures + 1).is_power_of_two() {
            debug!(kind, %object, %error, "sync failed");
        } else {
            warn!(kind, %object, %error, "sync failed");
        }
        self.next.lock().failed = true;
        self.next.lock().throttled |= matches!(error, Error::Api(error) if error.is_throttling());
        if !matches!(error, Error::Refused(_)) {
            self.again_in(error.retry_in().unwrap_or_else(|| retry::delay(self.failures + 1)));
        }
    }
}
