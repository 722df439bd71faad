//! A host Service, and with it a load balancer, is deleted only when its original is.

use fake_api::Verb;

use super::{Change, Facts, Milestone, Verdict, require};
use crate::simulation::json::{mark, original_uid};
use crate::simulation::world::Side;

pub(super) fn check(facts: &mut Facts, change: &Change) -> Verdict {
    let Some(service) = change.before.filter(|_| change.is_by_syncer) else { return Ok(()) };
    match (change.side, change.write.verb) {
        (Side::Virtual, Verb::Delete) => Err("deleted a virtual Service"),
        (Side::Virtual, _) => {
            facts.milestones.extend(mark(service, "restore-spec").map(|_| Milestone::ServiceParked));
            Ok(())
        }
        (Side::Host, Verb::Delete) if service["spec"]["type"] == "LoadBalancer" => {
            facts.milestones.insert(Milestone::LoadBalancerDeleted);
            require(facts.removed.contains(original_uid(service)), "deleted a live load balancer")
        }
        (Side::Host, Verb::Delete) => {
            require(facts.removed.contains(original_uid(service)), "deleted a live host Service")
        }
        (Side::Host, _) => Ok(()),
    }
}
