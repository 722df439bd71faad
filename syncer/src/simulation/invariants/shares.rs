//! What the host shares is taken from the tenant only if the operator has deleted it.

use std::collections::BTreeSet;

use fake_api::Verb;

use super::{Change, Facts, Verdict, require};
use crate::simulation::milestone::Milestone;
use crate::simulation::world::{SHARED, SLICES, Side};

#[derive(Default)]
pub(super) struct Record {
    /// The resources whose shared object has been deleted on the host.
    withdrawn: BTreeSet<&'static str>,
}

impl Record {
    pub fn check(&mut self, facts: &mut Facts, change: &Change) -> Verdict {
        let write = change.write;
        if write.verb != Verb::Delete || write.name != SHARED || write.resource == SLICES {
            return Ok(());
        }
        if change.side == Side::Host {
            self.withdrawn.insert(write.resource);
        } else if change.is_by_syncer {
            facts.milestones.insert(Milestone::ShareWithdrawn);
            require(
                self.withdrawn.contains(write.resource),
                "deleted an object that the host still shares",
            )?;
        }
        Ok(())
    }
}
