//! Only the leader writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use fake_api::{Verb, Write};
use tokio::time::Instant;

use super::{Change, Facts, Verdict, require};
use crate::simulation::history::LONGEST_CALL;
use crate::simulation::json::{original_uid, text};
use crate::simulation::milestone::Milestone;
use crate::simulation::world::{IDENTITY, LEADER, PAIRING, Side};

#[derive(Default)]
pub(super) struct Record {
    /// The user who holds the Lease.
    leader: Option<Arc<str>>,
    /// When each earlier holder lost it.
    former: BTreeMap<Arc<str>, Instant>,
}

impl Record {
    pub fn check(&mut self, facts: &mut Facts, change: &Change) -> Verdict {
        let write = change.write;
        if write.name == LEADER {
            self.note_lease(facts, change);
            return Ok(());
        }
        if !change.is_by_syncer
            || self.leader.as_ref() == Some(&write.user)
            || is_for_any_replica(change)
        {
            return Ok(());
        }
        // Nobody can recall a delete that the network has delayed.
        let has_just_led = self
            .former
            .get(&write.user)
            .is_some_and(|until| until.elapsed() < LONGEST_CALL);
        require(
            write.verb == Verb::Delete && has_just_led,
            "wrote without holding the Lease",
        )
    }

    fn note_lease(&mut self, facts: &mut Facts, change: &Change) {
        let [before, after] = [change.before, change.after]
            .map(|lease| lease.map_or("", |it| text(&it["spec"]["holderIdentity"])));
        if before == after {
            return;
        }
        self.former
            .extend(self.leader.take().map(|leader| (leader, Instant::now())));
        if !after.is_empty() {
            facts
                .milestones
                .extend((!self.former.is_empty()).then_some(Milestone::LeaderChanged));
            self.leader = Some(change.write.user.clone());
        }
    }
}

/// Every replica records the pairing, issues the serving certificate, drives sleep, and reserves
/// addresses in the webhook, for which it may first delete an earlier Service's copy.
fn is_for_any_replica(change: &Change) -> bool {
    let Write {
        resource,
        name,
        verb,
        ..
    } = change.write;
    let is_reserving = *verb == Verb::Delete
        || change
            .after
            .is_some_and(|service| original_uid(service).is_empty());
    [IDENTITY, PAIRING].contains(&name.as_str())
        || name.ends_with(".serving")
        || *resource == "statefulsets"
        || (change.side == Side::Host && *resource == "services" && is_reserving)
}
