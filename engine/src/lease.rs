//! Leader election by a Lease on the host.
//!
//! Each write of the Lease carries its resource version, so two replicas can't both win. No clocks are compared:
//! a leader stops two thirds of the duration after it *sent* its last renewal, and a standby waits the whole
//! duration after it *saw* one.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use model::{HostName, Object, Resource, Tenancy, marks};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use crate::api::Host;
use crate::cache::{Cache, Watch};
use crate::clock;
use crate::cluster::{CallPriority, Error, Write};
use crate::health::Health;

/// The leader's Lease, among podsyncer's own on the host.
pub const LEASES: Watch<Host> = Watch::ours(Resource::of::<Lease>());

const RETRY: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
enum ClaimError {
    #[error(transparent)]
    Api(#[from] Error),
    #[error("the host Lease {0} lacks podsyncer's label; delete it")]
    Foreign(HostName),
}

/// One period as the leader.
pub struct Term {
    /// None if there is no election.
    deadline: Mutex<Option<Instant>>,
}

impl Term {
    /// A term that lasts until its deadline or, with none, until it is ended.
    pub fn until(deadline: Option<Instant>) -> Arc<Self> {
        Arc::new(Self { deadline: Mutex::new(deadline) })
    }

    /// Ends it now.
    pub fn end(&self) {
        *self.deadline.lock() = Some(Instant::now());
    }

    /// Runs `work` only while the term lasts. The clock is read before each step of it, so a process that was
    /// frozen sends nothing more when it wakes.
    pub async fn bound<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        std::future::poll_fn(|waker| {
            let is_over = self.deadline.lock().is_some_and(|deadline| Instant::now() >= deadline);
            if is_over { Poll::Ready(None) } else { work.as_mut().poll(waker).map(Some) }
        })
        .await
    }
}

/// The spec of a Lease.
pub fn spec(lease: &Object) -> LeaseSpec {
    LeaseSpec::deserialize(&lease.spec).unwrap_or_default()
}

/// This replica as a candidate.
pub struct Candidate {
    leases: Arc<Cache<Host>>,
    changed: Arc<Notify>,
    tenancy: Tenancy,
    name: HostName,
    id: String,
    duration: Duration,
}

impl Candidate {
    /// A candidate for terms of this duration. `leases` is the cache of [`LEASES`].
    pub fn new(leases: Arc<Cache<Host>>, tenancy: Tenancy, duration: Duration) -> Self {
        let machine = std::env::var("HOSTNAME").unwrap_or_else(|_| "podsyncer".into());
        let (id, changed) = (format!("{machine}_{:016x}", fastrand::u64(..)), Arc::new(Notify::new()));
        let observer = changed.clone();
        leases.subscribe(move |_| observer.notify_one());
        Self { leases, changed, name: HostName::own(&tenancy.cluster, "leader"), tenancy, id, duration }
    }

    /// Waits until the Lease is free or has lapsed, and takes it.
    pub async fn acquire(&self, health: &Health) -> Arc<Term> {
        let part = health.part("leader election");
        part.ready();
        let (mut seen, mut seen_at) = (self.leases.get(&self.name), Instant::now());
        loop {
            let lease = self.leases.get(&self.name);
            // A Lease that was deleted may still have a holder who believes in it.
            if lease.is_some() && lease != seen {
                (seen, seen_at) = (lease.clone(), Instant::now());
            }
            let lapses = seen_at + seen.as_ref().map_or(Duration::ZERO, |seen| self.wait_for(seen));
            if timeout_at(lapses, self.changed.notified()).await.is_ok() {
                continue;
            }
            let sent = Instant::now();
            match timeout(self.duration / 5, self.claim(lease.as_ref())).await {
                Ok(Ok(())) => {
                    info!(id = self.id, "became the leader");
                    return Term::until(Some(self.deadline(sent)));
                }
                Ok(Err(ClaimError::Api(error))) if error.is_stale() => part.ready(),
                Ok(Err(error)) => part.failing(error),
                Err(_) => part.failing("the host did not answer in time"),
            }
            sleep(RETRY).await;
        }
    }

    /// Renews the Lease until the term is over.
    pub async fn hold(&self, term: &Term) {
        let mut pause = self.duration / 5;
        loop {
            let deadline = term.deadline.lock().unwrap_or_else(Instant::now);
            let renew = async {
                sleep(pause).await;
                let lease = self.leases.get(&self.name);
                let is_ours = lease.as_ref().is_none_or(|lease| self.holds(lease));
                let sent = Instant::now();
                // One call that hangs must leave time for another.
                Some((sent, is_ours.then(|| timeout(self.duration / 5, self.claim(lease.as_ref())))?.await))
            };
            match timeout_at(deadline, renew).await {
                Ok(Some((sent, Ok(Ok(()))))) if Instant::now() < deadline => {
                    *term.deadline.lock() = Some(self.deadline(sent));
                    pause = self.duration / 5;
                }
                Ok(Some(_)) => pause = RETRY,
                Ok(None) | Err(_) => break,
            }
        }
        term.end();
        warn!(id = self.id, "lost the Lease; standing by");
    }

    /// Hands the Lease over, if it is ours, so that a standby need not wait for it to lapse.
    pub async fn release(&self) -> Result<(), Error> {
        if !self.leases.get(&self.name).is_some_and(|lease| self.holds(&lease)) {
            return Ok(());
        }
        // Not tied to a version, which a renewal that is still on its way may change.
        let patch = json!([
            {"op": "test", "path": "/spec/holderIdentity", "value": self.id},
            {"op": "remove", "path": "/spec/holderIdentity"},
        ]);
        CallPriority::Exempt.apply(self.leases.write(&self.name, "", Write::json_patch(&patch))).await.map(drop)
    }

    fn holds(&self, lease: &Object) -> bool {
        spec(lease).holder_identity.as_ref() == Some(&self.id)
    }

    /// How long after seeing this Lease it may be taken.
    fn wait_for(&self, lease: &Object) -> Duration {
        let spec = spec(lease);
        match spec.holder_identity.unwrap_or_default() {
            holder if holder.is_empty() || holder == self.id => Duration::ZERO,
            _ => spec
                .lease_duration_seconds
                .map_or(self.duration, |seconds| Duration::from_secs(seconds.unsigned_abs().into())),
        }
    }

    fn deadline(&self, sent: Instant) -> Instant {
        sent + self.duration * 2 / 3
    }

    async fn claim(&self, found: Option<&Object>) -> Result<(), ClaimError> {
        // A term must not be lost to the cap on calls.
        CallPriority::Exempt.apply(self.write_or_confirm(found)).await
    }

    async fn write_or_confirm(&self, found: Option<&Object>) -> Result<(), ClaimError> {
        match self.write(found).await {
            // The watch may have gone silent, or a reply been lost. Without our label, no cache shows the Lease.
            Err(error) if error.is_stale() => match self.leases.fetch(&self.name).await? {
                Some(lease) if self.holds(&lease) => Ok(self.write(Some(&lease)).await?),
                Some(lease) if !marks::is_ours(&self.tenancy, &lease.metadata, None) => {
                    Err(ClaimError::Foreign(self.name.clone()))
                }
                _ => Err(error.into()),
            },
            written => Ok(written?),
        }
    }

    async fn write(&self, found: Option<&Object>) -> Result<(), Error> {
        let (now, is_renewal) = (Some(MicroTime(clock::now())), found.is_some_and(|found| self.holds(found)));
        let transitions =
            found.and_then(|found| spec(found).lease_transitions).map_or(0, |count| count.saturating_add(1));
        let spec = LeaseSpec {
            holder_identity: Some(self.id.clone()),
            lease_duration_seconds: self.duration.as_secs().try_into().ok(),
            acquire_time: now.clone().filter(|_| !is_renewal),
            renew_time: now,
            lease_transitions: (!is_renewal).then_some(transitions),
            ..LeaseSpec::default()
        };
        let lease = json!({"metadata": marks::own(&self.tenancy, &self.name), "spec": spec});
        self.leases.upsert(&self.name, &lease, found.map(|found| &found.metadata)).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_takes_no_step_after_the_term_is_over() {
        let (term, mut steps) = (Term::until(Some(Instant::now() + Duration::from_millis(2500))), 0);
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
