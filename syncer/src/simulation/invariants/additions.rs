//! What the host has added to a copy stays there.

use super::{Change, Facts, Verdict, require};
use crate::simulation::host::additions::found_in;
use crate::simulation::milestone::Milestone;
use crate::simulation::world::Side;

pub(super) fn check(facts: &mut Facts, change: &Change) -> Verdict {
    let (Side::Host, Some(before), Some(after)) = (change.side, change.before, change.after) else {
        return Ok(());
    };
    if !change.is_by_syncer || !found_in(before).contains(&true) {
        return Ok(());
    }
    facts
        .milestones
        .extend((before["spec"] != after["spec"]).then_some(Milestone::HostAdditionOutlivedUpdate));
    require(
        found_in(before) == found_in(after),
        "removed what the host had added",
    )
}
