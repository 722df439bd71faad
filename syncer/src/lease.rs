//! Leader election by a Lease on the host.
//!
//! Each write of the Lease carries its resource version, so two replicas can't both win. No clocks are compared:
//! a leader stops two thirds of the duration after it *sent* its last renewal, and a standby waits the whole
//! duration after it *saw* one.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};
use translate::json::Json;
use translate::{HostName, Object, marks};

use crate::cache::{Cache, Host};
use crate::cluster::{Error, Precedence, Write};
use crate::context::Context;

const RETRY: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Api(#[from] Error),
    #[error("the host Lease {0} lacks podsyncer's label; delete it")]
    Foreign(HostName),
}

/// One spell in charge.
pub struct Term {
    /// None if there is no election.
    deadline: Mutex<Option<Instant>>,
}

impl Term {
    pub fn until(deadline: Option<Instant>) -> Arc<Self> {
        Arc::new(Self { deadline: Mutex::new(deadline) })
    }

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

/// This replica as a candidate.
pub struct Candidate<'a> {
    cx: &'a Context,
    leases: &'a Cache<Host>,
    name: HostName,
    id: String,
    duration: Duration,
}

impl<'a> Candidate<'a> {
    /// None unless the operator asked for an election.
    pub fn new(cx: &'a Context) -> Option<Self> {
        let (leases, duration) = (cx.host.leases.as_deref()?, cx.options.lease_duration?);
        let machine = std::env::var("HOSTNAME").unwrap_or_else(|_| "podsyncer".into());
        let id = format!("{machine}_{:016x}", fastrand::u64(..));
        Some(Self { cx, leases, name: HostName::own(&cx.settings.cluster, "leader"), id, duration })
    }

    /// Waits until the Lease is free or has lapsed, and takes it.
    pub async fn acquire(&self) -> Arc<Term> {
        let part = self.cx.health.part("leader election");
        part.ready();
        let (mut seen, mut seen_at) = (self.leases.get(&self.name), Instant::now());
        loop {
            let lease = self.leases.get(&self.name);
            // A Lease that was deleted may still have a holder who believes in it.
            if lease.is_some() && lease != seen {
                (seen, seen_at) = (lease.clone(), Instant::now());
            }
            let lapses = seen_at + seen.as_ref().map_or(Duration::ZERO, |seen| self.wait_for(seen));
            if timeout_at(lapses, self.cx.tracker.lease_changed.notified()).await.is_ok() {
                continue;
            }
            let sent = Instant::now();
            match timeout(self.duration / 5, self.claim(lease.as_ref())).await {
                Ok(Ok(())) => {
                    info!(id = self.id, "became the leader");
                    return Term::until(Some(self.deadline(sent)));
                }
                Ok(Err(Fault::Api(error))) if error.is_stale() => part.ready(),
                Ok(Err(fault)) => part.failing(fault),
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
        let Some(lease) = self.leases.get(&self.name).filter(|lease| self.holds(lease)) else { return Ok(()) };
        // Not tied to a version, which a renewal that is still on its way may change.
        let patch = json!([
            {"op": "test", "path": "/spec/holderIdentity", "value": lease.spec["holderIdentity"]},
            {"op": "remove", "path": "/spec/holderIdentity"},
        ]);
        Precedence::Exempt.apply(self.leases.write(&self.name, "", Write::json_patch(&patch))).await.map(drop)
    }

    fn holds(&self, lease: &Object) -> bool {
        lease.spec["holderIdentity"] == self.id
    }

    /// How long after seeing this Lease it may be taken.
    fn wait_for(&self, lease: &Object) -> Duration {
        match lease.spec["holderIdentity"].text() {
            holder if holder.is_empty() || holder == self.id => Duration::ZERO,
            _ => lease.spec["leaseDurationSeconds"].as_u64().map_or(self.duration, Duration::from_secs),
        }
    }

    fn deadline(&self, sent: Instant) -> Instant {
        sent + self.duration * 2 / 3
    }

    async fn claim(&self, found: Option<&Object>) -> Result<(), Fault> {
        // A term must not be lost to the cap on calls.
        Precedence::Exempt.apply(self.write_or_confirm(found)).await
    }

    async fn write_or_confirm(&self, found: Option<&Object>) -> Result<(), Fault> {
        match self.write(found).await {
            // The watch may have gone silent, or a reply been lost. Without our label, no cache shows the Lease.
            Err(error) if error.is_stale() => match self.leases.fetch(&self.name).await? {
                Some(lease) if self.holds(&lease) => Ok(self.write(Some(&lease)).await?),
                Some(lease) if !marks::is_ours(&self.cx.settings, &lease.metadata, None) => {
                    Err(Fault::Foreign(self.name.clone()))
                }
                _ => Err(error.into()),
            },
            written => Ok(written?),
        }
    }

    async fn write(&self, found: Option<&Object>) -> Result<(), Error> {
        let now = format!("{:.6}", Timestamp::now());
        let spec =
            json!({"holderIdentity": self.id, "leaseDurationSeconds": self.duration.as_secs(), "renewTime": now});
        let mut lease = json!({"metadata": marks::own(&self.cx.settings, &self.name), "spec": spec});
        if found.is_none_or(|found| !self.holds(found)) {
            lease["spec"]["acquireTime"] = now.into();
            lease["spec"]["leaseTransitions"] =
                found.and_then(|it| it.spec["leaseTransitions"].as_u64()).map_or(0, |n| n + 1).into();
        }
        let written = match found {
            Some(found) => {
                lease["metadata"]["resourceVersion"] = found.metadata.resource_version.as_str().into();
                self.leases.write(&self.name, "", Write::merge_patch(&lease)).await
            }
            None => self.leases.create(&self.name, &lease).await,
        };
        written.map(drop)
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
