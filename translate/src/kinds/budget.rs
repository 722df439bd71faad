//! Disruption budgets, so that a drain of the host honours them.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::Value;

use super::{Draft, SyncedKind, Translator};
use crate::descriptor::{Descriptor, Direction};
use crate::fields::{BudgetSpec, BudgetStatus, Json, names};
use crate::{Object, Resource, Settings, selector};

/// The resource.
pub const RESOURCE: Resource = Resource::of::<PodDisruptionBudget>();

const WHEN: &str = "Always, with the number of pods that it needs now";
const DESCRIPTOR: Descriptor = Descriptor {
    fields: &["spec/minAvailable", "spec/maxUnavailable", "spec/selector", "spec/unhealthyPodEvictionPolicy"],
    ..Descriptor::new::<PodDisruptionBudget>(RESOURCE, Direction::Down, WHEN)
};

const TRANSLATOR: Translator =
    Translator::new(|input| Ok(Draft::default().finish(input, host_spec(input.settings, input.original))));
pub(super) const KIND: SyncedKind = SyncedKind::translated(&DESCRIPTOR, &TRANSLATOR)
    .behind("--sync-disruption-budgets", |settings| settings.enabled.contains(&RESOURCE))
    .by_default();

/// The host's budget, always an integer `minAvailable`. For any other form the host would look for the scale of
/// the pods' controller, find none, and allow no disruption ever. The virtual cluster has done that sum.
fn host_spec(settings: &Settings, original: &Object) -> Value {
    let mut spec = original.spec.pick(&names!(BudgetSpec: selector, unhealthyPodEvictionPolicy));
    let count = original.spec[BudgetSpec::minAvailable].as_u64();
    let count = count.or(original.status[BudgetStatus::desiredHealthy].as_u64());
    spec[BudgetSpec::minAvailable] = count.unwrap_or(0).into();
    if let Some(chosen) = spec.lookup_mut(BudgetSpec::selector) {
        selector::scope(settings, chosen, [selector::in_namespaces(&[&original.metadata.namespace])]);
    }
    spec
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{object, settings};

    #[test]
    fn every_form_becomes_an_integer_minimum() {
        for (spec, wanted) in
            [(json!({"minAvailable": 2}), 2), (json!({"minAvailable": "75%"}), 3), (json!({"maxUnavailable": 1}), 3)]
        {
            let budget = object(json!({"spec": spec, "status": {"desiredHealthy": 3}}));
            assert_eq!(host_spec(&settings(), &budget), json!({"minAvailable": wanted}));
        }
    }
}
