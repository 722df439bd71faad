//! What must hold at every write, judged by what is true on both servers at the moment that it lands.

mod claims;
mod pods;
mod services;

use std::collections::BTreeSet;
use std::sync::Arc;

use fake_api::Write;
use serde_json::Value;

use super::json::{is_deleting, is_foreign, uid};
use super::trace::{Trace, describe};
use super::world::{CLAIMS, Clusters, Side};

/// The daemon's user name on both servers.
pub const SYNCER: &str = "syncer";
/// That of a daemon that was started with a wrong pairing.
pub const MISPAIRED: &str = "mispaired";

/// A rare turn of events that some history must reach, or an invariant is never put to the test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    StandInStarted,
    StandInAdopted,
    DebugContainerAdded,
    DataDeleted,
    DataRetained,
    DataKeptWithoutEvidence,
    DataHandedOver,
    ServiceParked,
    LoadBalancerDeleted,
    PairingRefused,
}

impl Milestone {
    pub const ALL: [Self; 10] = [
        Self::StandInStarted,
        Self::StandInAdopted,
        Self::DebugContainerAdded,
        Self::DataDeleted,
        Self::DataRetained,
        Self::DataKeptWithoutEvidence,
        Self::DataHandedOver,
        Self::ServiceParked,
        Self::LoadBalancerDeleted,
        Self::PairingRefused,
    ];
}

/// A write that a server accepted.
struct Change<'a> {
    side: Side,
    write: &'a Write,
    before: Option<&'a Value>,
    after: Option<&'a Value>,
    is_by_syncer: bool,
}

/// What the checks of all kinds share.
struct Facts {
    clusters: Clusters,
    /// The UIDs of the virtual objects that were ever deleted, or lost in a restore. A restore takes none out again:
    /// the syncer may still act on a deletion that it saw before.
    removed: BTreeSet<String>,
    milestones: BTreeSet<Milestone>,
}

/// What a write did wrong.
type Verdict = Result<(), &'static str>;

fn require(condition: bool, otherwise: &'static str) -> Verdict {
    if condition { Ok(()) } else { Err(otherwise) }
}

pub struct Checker {
    facts: Facts,
    pods: pods::Record,
    claims: claims::Record,
    /// It ends with the first violation.
    pub trace: Trace,
    pub violation: Option<String>,
    /// How many writes there have been, refused ones included and the heartbeats of Nodes not.
    pub writes: usize,
}

impl Checker {
    pub fn new(clusters: Clusters) -> Self {
        Self {
            facts: Facts { clusters, removed: BTreeSet::new(), milestones: BTreeSet::new() },
            pods: pods::Record::default(),
            claims: claims::Record::default(),
            trace: Trace::new(),
            violation: None,
            writes: 0,
        }
    }

    pub fn check(&mut self, side: Side, write: &Arc<Write>) {
        let is_heartbeat = write.resource == "leases" && write.name.starts_with("node-") && &*write.user == SYNCER;
        if is_heartbeat || self.violation.is_some() {
            return;
        }
        self.writes += 1;
        self.trace.write(side, write);
        if let Err(violation) = self.judge(side, write) {
            self.fail(format!("{violation}: {}", describe(side, write)));
        }
    }

    fn judge(&mut self, side: Side, write: &Write) -> Verdict {
        require(&*write.user != MISPAIRED, "wrote under a wrong pairing")?;
        if write.refusal.is_some() {
            return Ok(());
        }
        let (before, after) = (write.before.as_deref(), write.after.as_deref());
        let change = Change { side, write, before, after, is_by_syncer: &*write.user == SYNCER };
        if change.is_by_syncer && before.is_some_and(is_foreign) {
            let is_deleted = after.is_none_or(is_deleting);
            return Err(if is_deleted { "deleted a foreign object" } else { "changed a foreign object" });
        }
        match write.resource {
            "pods" => self.pods.check(&mut self.facts, &change)?,
            "services" => services::check(&mut self.facts, &change)?,
            _ => self.claims.check(&mut self.facts, &change)?,
        }
        if let Some(before) = before.filter(|_| side == Side::Virtual && after.is_none_or(is_deleting)) {
            self.facts.removed.insert(uid(before).into());
        }
        Ok(())
    }

    /// Has `restore` take the virtual cluster back. What the tenant saw or did since the backup is forgotten.
    pub fn around_restore(&mut self, restore: impl FnOnce()) {
        let uids = |clusters: &Clusters| -> BTreeSet<String> {
            let objects = ["pods", "services", CLAIMS].into_iter().flat_map(|it| clusters.in_virtual(it).list());
            objects.map(|object| uid(&object).into()).collect()
        };
        let before = uids(&self.facts.clusters);
        restore();
        self.facts.removed.extend(before.difference(&uids(&self.facts.clusters)).cloned());
        self.pods.restored(&self.facts.clusters);
        self.claims.restored(&self.facts.clusters);
    }

    pub fn note(&mut self, note: impl Into<String>) {
        if self.violation.is_none() {
            self.trace.note(note.into());
        }
    }

    pub fn fail(&mut self, violation: String) {
        self.violation.get_or_insert(violation);
    }

    pub fn milestones(&mut self) -> &mut BTreeSet<Milestone> {
        &mut self.facts.milestones
    }
}
