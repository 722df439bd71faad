//! What must hold at every write, judged by what is true on both servers at the moment that it
//! lands.

mod additions;
mod claims;
mod copies;
mod leader;
mod pods;
mod services;
mod shares;

use std::collections::BTreeSet;
use std::sync::Arc;

use fake_api::Write;
use serde_json::Value;

use super::host::policy;
use super::json::{is_deleting, is_foreign, is_syncer, mark, uid};
use super::kinds::KINDS;
use super::milestone::Milestone;
use super::scenario::{Feature, Scenario};
use super::trace::{Trace, describe};
use super::world::{CLAIMS, Clusters, LEADER, Side};

/// The user name of a daemon that was started with a wrong pairing.
pub const MISPAIRED: &str = "mispaired";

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
    /// The UIDs of the virtual objects that were ever deleted, or lost in a restore. A restore
    /// takes none out again: the syncer may still act on a deletion that it saw before.
    removed: BTreeSet<String>,
    /// Whether the operator has asked for sleep.
    has_slept: bool,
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
    services: services::Record,
    copies: copies::Record,
    shares: shares::Record,
    /// None without an election.
    leader: Option<leader::Record>,
    /// It ends with the first violation.
    pub trace: Trace,
    pub violation: Option<String>,
    /// How many writes there have been, refused ones included. Heartbeats don't count, nor do the
    /// retries of an edit that the host will never accept, nor events, which a restart records
    /// again if a restore has lost them.
    pub writes: usize,
}

impl Checker {
    pub fn new(clusters: Clusters, scenario: &Scenario) -> Self {
        Self {
            facts: Facts {
                clusters,
                removed: BTreeSet::new(),
                has_slept: false,
                milestones: BTreeSet::new(),
            },
            pods: pods::Record::default(),
            claims: claims::Record::default(),
            services: services::Record::default(),
            copies: copies::Record::default(),
            shares: shares::Record::default(),
            leader: scenario
                .has(Feature::Election)
                .then(leader::Record::default),
            trace: Trace::new(),
            violation: None,
            writes: 0,
        }
    }

    pub fn check(&mut self, side: Side, write: &Arc<Write>) {
        if self.violation.is_some() {
            return;
        }
        let is_node_lease =
            write.resource == "leases" && write.name.starts_with("node-") && is_syncer(&write.user);
        if !is_node_lease {
            self.trace.write(side, write);
        }
        let is_endless = is_node_lease
            || write.name == LEADER
            || write.refusal.as_ref().is_some_and(policy::is_rejection);
        self.writes += usize::from(!is_endless && write.resource != "events");
        if let Err(violation) = self.judge(side, write) {
            self.fail(format!("{violation}: {}", describe(side, write)));
        }
    }

    fn judge(&mut self, side: Side, write: &Write) -> Verdict {
        require(&*write.user != MISPAIRED, "wrote under a wrong pairing")?;
        if write.refusal.is_some() {
            return Ok(());
        }
        let before = write.before.as_deref();
        let after = write.after.as_deref();
        let change = Change {
            side,
            write,
            before,
            after,
            is_by_syncer: is_syncer(&write.user),
        };
        if change.is_by_syncer && before.is_some_and(is_foreign) {
            let is_deleted = after.is_none_or(is_deleting);
            return Err(if is_deleted {
                "deleted a foreign object"
            } else {
                "changed a foreign object"
            });
        }
        if let Some(leader) = &mut self.leader {
            leader.check(&mut self.facts, &change)?;
        }
        additions::check(&mut self.facts, &change)?;
        self.copies.check(&mut self.facts, &change)?;
        self.shares.check(&mut self.facts, &change)?;
        match write.resource {
            "pods" => self.pods.check(&mut self.facts, &change)?,
            "services" => self.services.check(&mut self.facts, &change)?,
            "statefulsets" => {
                self.facts.has_slept |= after.is_some_and(|set| mark(set, "sleep").is_some());
            }
            _ => self.claims.check(&mut self.facts, &change)?,
        }
        if let Some(before) =
            before.filter(|_| side == Side::Virtual && after.is_none_or(is_deleting))
        {
            self.facts.removed.insert(uid(before).into());
        }
        Ok(())
    }

    /// Has `restore` take the virtual cluster back. What the tenant saw or did since the backup is
    /// forgotten.
    pub fn around_restore(&mut self, restore: impl FnOnce()) {
        let originals = |clusters: &Clusters| -> Vec<Arc<Value>> {
            let plurals = KINDS
                .iter()
                .map(|kind| kind.plural)
                .chain(["pods", "services", CLAIMS]);
            plurals
                .flat_map(|plural| clusters.in_virtual(plural).list())
                .collect()
        };
        let mut lost = originals(&self.facts.clusters);
        restore();
        let restored = originals(&self.facts.clusters);
        lost.retain(|object| !restored.iter().any(|it| uid(it) == uid(object)));
        self.facts
            .removed
            .extend(lost.iter().map(|object| uid(object).into()));
        self.copies.restored(&self.facts.clusters, &lost);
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
