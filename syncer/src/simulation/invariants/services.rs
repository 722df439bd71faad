//! A host Service, and with it a load balancer, is deleted only when its original is, or when the
//! tenant has made that an ExternalName.

use std::collections::BTreeSet;

use fake_api::Verb;
use serde_json::Value;

use super::{Change, Facts, Verdict, require};
use crate::simulation::json::{is_shared, mark, original_uid, uid};
use crate::simulation::milestone::Milestone;
use crate::simulation::tenant::SERVICE_NAMES;
use crate::simulation::world::Side;

#[derive(Default)]
pub(super) struct Record {
    /// The UIDs of the Services that the tenant has turned into an ExternalName. Each way, that
    /// takes a new copy.
    aliased: BTreeSet<String>,
}

impl Record {
    pub fn check(&mut self, facts: &mut Facts, change: &Change) -> Verdict {
        if !change.is_by_syncer {
            let alias = change
                .after
                .filter(|service| service["spec"]["type"] == "ExternalName");
            self.aliased
                .extend(alias.map(|service| uid(service).into()));
            return Ok(());
        }
        let Some(service) = change.before.or(change.after) else {
            return Ok(());
        };
        let name = mark(service, "name").unwrap_or(&change.write.name);
        let is_tenants = SERVICE_NAMES.contains(&name);
        match (change.side, change.write.verb) {
            (Side::Virtual, Verb::Delete) => {
                return require(is_shared(service), "deleted a virtual Service");
            }
            (Side::Virtual, _) if is_tenants && mark(service, "restore-spec").is_some() => {
                facts.milestones.insert(Milestone::ServiceParked);
            }
            (Side::Host, _) if is_tenants && is_reservation(service) => {
                facts.milestones.insert(Milestone::AddressReserved);
            }
            (Side::Host, Verb::Delete) => return self.check_delete(facts, service),
            _ => {}
        }
        Ok(())
    }

    fn check_delete(&self, facts: &mut Facts, copy: &Value) -> Verdict {
        let is_due =
            facts.removed.contains(original_uid(copy)) || self.aliased.contains(original_uid(copy));
        if copy["spec"]["type"] == "LoadBalancer" {
            facts.milestones.insert(Milestone::LoadBalancerDeleted);
            require(is_due, "deleted a live load balancer")
        } else {
            require(is_due, "deleted a live host Service")
        }
    }
}

/// It holds an address for a Service that is being created, and carries no traffic.
fn is_reservation(service: &Value) -> bool {
    original_uid(service).is_empty() && service["spec"]["selector"].is_null()
}
