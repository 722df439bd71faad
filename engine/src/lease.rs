//! Leader election by a Lease on the host.
//!
//! Each write of the Lease carries its resource version, so two replicas can't both win. No clocks
//! are compared: a leader stops two thirds of the duration after it *sent* its last renewal, and a
//! standby waits the whole duration after it *saw* one.
//!
//! A leader that has no standby takes a longer Lease, and so renews it less often. A standby makes
//! itself known by an annotation, which the leader removes now and then to see whether it comes
//! back.

mod term;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use model::{HostName, Object, Resource, Tenancy, marks};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

pub use self::term::Term;
use crate::api::Host;
use crate::cache::{Cache, Watch};
use crate::cluster::{CallPriority, Error, Write};
use crate::health::Health;
use crate::{clock, retry};

/// The leader's Lease, among podsyncer's own on the host.
pub const LEASES: Watch<Host> = Watch::ours(Resource::of::<Lease>());

const RETRY: Duration = Duration::from_millis(500);
/// How often the leader removes that annotation.
const ROLL_CALL: Duration = Duration::from_secs(300);

/// How long the Lease lasts.
#[derive(Clone, Copy, Debug)]
pub struct Durations {
    /// While a standby is waiting.
    pub shared: Duration,
    /// While none is. It is no shorter than the other.
    pub alone: Duration,
}

#[derive(Debug, thiserror::Error)]
enum ClaimError {
    #[error(transparent)]
    Api(#[from] Error),
    #[error("the host Lease {0} lacks podsyncer's label; delete it")]
    Foreign(HostName),
}

/// The spec of a Lease.
pub fn spec(lease: &Object) -> LeaseSpec {
    LeaseSpec::deserialize(&lease.spec).unwrap_or_default()
}

fn has_standby(lease: &Object) -> bool {
    lease.metadata.annotation(marks::STANDBY).is_some()
}

/// When a leader stops that `sent` a renewal.
fn deadline(sent: Instant, duration: Duration) -> Instant {
    sent + duration * 2 / 3
}

/// What a write of the Lease does with a standby's annotation.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standby {
    Keep,
    Forget,
}

/// This replica as a candidate.
pub struct Candidate {
    leases: Arc<Cache<Host>>,
    changed: Arc<Notify>,
    tenancy: Tenancy,
    name: HostName,
    id: String,
    seat: Option<String>,
    durations: Durations,
    found_leader: CancellationToken,
}

impl Candidate {
    /// A candidate. `leases` is the cache of [`LEASES`]. `seat` names something that this process
    /// holds and no other can, so that a leader which had the same seat is known to be dead.
    pub fn new(
        leases: Arc<Cache<Host>>,
        tenancy: Tenancy,
        durations: Durations,
        seat: Option<String>,
    ) -> Self {
        let machine = std::env::var("HOSTNAME").unwrap_or_else(|_| "podsyncer".into());
        let id = format!(
            "{machine}_{:016x}{}",
            fastrand::u64(..),
            seat.as_deref().unwrap_or_default()
        );
        let changed = Arc::new(Notify::new());
        let observer = changed.clone();
        leases.subscribe(move |_| observer.notify_one());
        let name = HostName::own(&tenancy.cluster, "leader");
        Self {
            leases,
            changed,
            name,
            tenancy,
            id,
            seat,
            durations,
            found_leader: CancellationToken::new(),
        }
    }

    /// Resolves once [`Self::acquire`] has had to wait for another replica.
    pub async fn until_standby(&self) {
        self.found_leader.cancelled().await;
    }

    /// Waits until the Lease is free or has lapsed, and takes it.
    pub async fn acquire(&self, health: &Health) -> Arc<Term> {
        let part = health.part("leader election");
        let duration = self.durations.shared;
        part.ready();
        let mut seen = None;
        let mut seen_at = Instant::now();
        let mut failures = 0;
        loop {
            let lease = self.leases.get(&self.name);
            // A Lease that was deleted may still have a holder who believes in it.
            if let Some(spec) = lease
                .as_ref()
                .map(spec)
                .filter(|spec| Some(spec) != seen.as_ref())
            {
                seen = Some(spec);
                seen_at = Instant::now();
                // An earlier failure to take it no longer matters: this replica stands by.
                part.ready();
            }
            let lapses = seen_at
                + seen
                    .as_ref()
                    .map_or(Duration::ZERO, |seen| self.wait_for(seen));
            if Instant::now() < lapses {
                self.found_leader.cancel();
            }
            let announce = async {
                self.announce(lease.as_ref().filter(|_| Instant::now() < lapses))
                    .await;
                self.changed.notified().await;
            };
            if timeout_at(lapses, announce).await.is_ok() {
                continue;
            }
            let sent = Instant::now();
            match timeout(
                duration / 5,
                self.claim(lease.as_ref(), duration, Standby::Forget),
            )
            .await
            {
                Ok(Ok(())) => {
                    info!(id = self.id, "became the leader");
                    return Term::until(Some(deadline(sent, duration)));
                }
                Ok(Err(ClaimError::Api(error))) if error.is_stale() => part.ready(),
                Ok(Err(error)) => part.failing(error),
                Err(_) => part.failing("the host did not answer in time"),
            }
            failures += 1;
            sleep(retry::delay(failures).clamp(RETRY, RETRY.max(duration / 5))).await;
        }
    }

    /// Tells the leader that there is a standby. If that fails, the leader's next renewal brings
    /// another try.
    async fn announce(&self, lease: Option<&Object>) {
        if self.durations.alone > self.durations.shared
            && lease.is_some_and(|lease| !has_standby(lease))
        {
            let patch = json!({"metadata": {"annotations": {marks::STANDBY: self.id}}});
            let _ = CallPriority::Exempt
                .apply(self.leases.merge(&self.name, "", &patch))
                .await;
        }
    }

    /// Renews the Lease until the term is over.
    pub async fn hold(&self, term: &Term) {
        let Durations { shared, alone } = self.durations;
        let mut pause = shared / 5;
        let mut roll_call = Instant::now() + ROLL_CALL;
        loop {
            let mut ends = term.deadline().unwrap_or_else(Instant::now);
            let _ = timeout_at(
                ends.min(Instant::now() + pause),
                self.until_contested(pause),
            )
            .await;
            let lease = self.leases.get(&self.name);
            let sent = Instant::now();
            if sent >= ends || lease.as_ref().is_some_and(|lease| !self.holds(lease)) {
                break;
            }
            let duration = if lease.as_ref().is_some_and(has_standby) {
                shared
            } else {
                alone
            };
            // A standby may see the shorter duration even if we see no reply.
            ends = ends.min(deadline(sent, duration));
            term.end_at(ends);
            let standby = if duration < alone && roll_call <= sent {
                Standby::Forget
            } else {
                Standby::Keep
            };
            // One call that hangs must leave time for another.
            let renewal = timeout_at(
                ends.min(sent + shared / 5),
                self.claim(lease.as_ref(), duration, standby),
            );
            pause = if matches!(renewal.await, Ok(Ok(()))) && Instant::now() < ends {
                term.end_at(deadline(sent, duration));
                if standby == Standby::Forget {
                    roll_call = sent + ROLL_CALL;
                }
                if duration > shared {
                    // That leaves as long for further tries as the short Lease does.
                    (duration.saturating_sub(shared) * 2 / 3).max(shared / 5)
                } else {
                    duration / 5
                }
            } else {
                RETRY
            };
        }
        term.end();
        warn!(id = self.id, "lost the Lease; standing by");
    }

    /// Cuts a long `pause` short if a standby appears, or if the Lease is deleted or taken.
    async fn until_contested(&self, pause: Duration) {
        let is_long = pause > RETRY.max(self.durations.shared / 5);
        while !(is_long
            && self
                .leases
                .get(&self.name)
                .is_none_or(|lease| has_standby(&lease) || !self.holds(&lease)))
        {
            self.changed.notified().await;
        }
    }

    /// Hands the Lease over, if it is ours, so that a standby need not wait for it to lapse.
    pub async fn release(&self) -> Result<(), Error> {
        if !self
            .leases
            .get(&self.name)
            .is_some_and(|lease| self.holds(&lease))
        {
            return Ok(());
        }
        // Not tied to a version, which a renewal that is still on its way may change.
        let patch = json!([
            {"op": "test", "path": "/spec/holderIdentity", "value": self.id},
            {"op": "remove", "path": "/spec/holderIdentity"},
        ]);
        CallPriority::Exempt
            .apply(self.leases.write(&self.name, "", Write::json_patch(&patch)))
            .await
            .map(drop)
    }

    fn holds(&self, lease: &Object) -> bool {
        spec(lease).holder_identity.as_ref() == Some(&self.id)
    }

    /// How long after seeing this Lease it may be taken.
    fn wait_for(&self, spec: &LeaseSpec) -> Duration {
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        if holder.is_empty()
            || holder == self.id
            || self
                .seat
                .as_ref()
                .is_some_and(|seat| holder.ends_with(seat))
        {
            return Duration::ZERO;
        }
        let stated = spec
            .lease_duration_seconds
            .map(|seconds| Duration::from_secs(seconds.unsigned_abs().into()));
        stated.unwrap_or(self.durations.shared)
    }

    async fn claim(
        &self,
        found: Option<&Object>,
        duration: Duration,
        standby: Standby,
    ) -> Result<(), ClaimError> {
        let write_or_confirm = async {
            match self.write(found, duration, standby).await {
                // The watch may have gone silent, or a reply been lost. Without our label, no cache
                // shows the Lease.
                Err(error) if error.is_stale() => match self.leases.fetch(&self.name).await? {
                    Some(lease) if self.holds(&lease) => {
                        Ok(self.write(Some(&lease), duration, standby).await?)
                    }
                    Some(lease) if !marks::is_ours(&self.tenancy, &lease.metadata) => {
                        Err(ClaimError::Foreign(self.name.clone()))
                    }
                    _ => Err(error.into()),
                },
                written => Ok(written?),
            }
        };
        // A term must not be lost to the cap on calls.
        CallPriority::Exempt.apply(write_or_confirm).await
    }

    async fn write(
        &self,
        found: Option<&Object>,
        duration: Duration,
        standby: Standby,
    ) -> Result<(), Error> {
        let now = Some(MicroTime(clock::now()));
        let is_renewal = found.is_some_and(|found| self.holds(found));
        let transitions = found
            .and_then(|found| spec(found).lease_transitions)
            .map_or(0, |count| count.saturating_add(1));
        let spec = LeaseSpec {
            holder_identity: Some(self.id.clone()),
            lease_duration_seconds: duration.as_secs().try_into().ok(),
            acquire_time: now.clone().filter(|_| !is_renewal),
            renew_time: now,
            lease_transitions: (!is_renewal).then_some(transitions),
            ..LeaseSpec::default()
        };
        let mut lease = json!({"metadata": marks::own(&self.tenancy, &self.name), "spec": spec});
        if standby == Standby::Forget && found.is_some_and(has_standby) {
            lease["metadata"]["annotations"] = json!({marks::STANDBY: null});
        }
        self.leases
            .upsert(&self.name, &lease, found.map(|found| &found.metadata))
            .await
            .map(drop)
    }
}
