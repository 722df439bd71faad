//! Disruption budgets, so that a drain of the host honours them.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::Value;

use super::{Draft, SyncedKind, Translator};
use crate::descriptor::{Descriptor, Direction};
use crate::fields::{BudgetSpec, BudgetStatus, Condition, Json, names};
use crate::{Config, Object, Resource, drain, selector};

/// The resource.
pub const RESOURCE: Resource = Resource::of::<PodDisruptionBudget>();

/// A minimum that allows no disruption: the most that the field holds.
const EVERY_POD: u64 = i32::MAX as u64;

const WHEN: &str = "Always, with the number of pods that it needs now";
const DESCRIPTOR: Descriptor = Descriptor {
    fields: &[
        "spec/minAvailable",
        "spec/maxUnavailable",
        "spec/selector",
        "spec/unhealthyPodEvictionPolicy",
    ],
    ..Descriptor::new::<PodDisruptionBudget>(RESOURCE, Direction::Down, WHEN)
};

const TRANSLATOR: Translator = Translator::new(|input| {
    Ok(Draft::default().finish(input, host_spec(input.config, input.original)))
});
pub(super) const KIND: SyncedKind = SyncedKind::translated(&DESCRIPTOR, &TRANSLATOR)
    .behind("--sync-disruption-budgets", |config| {
        config.enabled.contains(&RESOURCE)
    })
    .by_default();

/// The host's budget, always an integer `minAvailable`. For any other form the host would look for
/// the scale of the pods' controller, find none, and allow no disruption ever. The virtual cluster
/// has done that sum.
/// <https://kubernetes.io/docs/tasks/run-application/configure-pdb/#arbitrary-controllers-and-selectors>
fn host_spec(config: &Config, original: &Object) -> Value {
    let mut spec = original
        .spec
        .pick(&names!(BudgetSpec: selector, unhealthyPodEvictionPolicy));
    let count = original.spec[BudgetSpec::minAvailable]
        .as_u64()
        .or_else(|| desired_healthy(original));
    spec[BudgetSpec::minAvailable] = count.unwrap_or(EVERY_POD).into();
    if let Some(chosen) = spec.lookup_mut(BudgetSpec::selector) {
        let own = selector::in_namespaces(&[&original.metadata.namespace]);
        selector::scope(config, chosen, [own, drain::unmarked()]);
    }
    spec
}

/// The virtual cluster's sum, unless it is out of date, has failed, or found no pod with a
/// controller. A plain cluster then allows no disruption: see `failSafe` and `updatePdbStatus` in
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.0/pkg/controller/disruption/disruption.go>.
fn desired_healthy(original: &Object) -> Option<u64> {
    let status = &original.status;
    let is_current =
        status[BudgetStatus::observedGeneration].as_i64() >= original.metadata.generation;
    let has_failed = status
        .condition("DisruptionAllowed")
        .is_some_and(|it| it[Condition::reason] == "SyncFailed");
    let has_pods = status[BudgetStatus::expectedPods].as_u64() > Some(0);
    status[BudgetStatus::desiredHealthy]
        .as_u64()
        .filter(|_| is_current && has_pods && !has_failed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{config, object};

    #[test]
    fn every_form_becomes_an_integer_minimum() {
        for (spec, wanted) in [
            (json!({"minAvailable": 2}), 2),
            (json!({"minAvailable": "75%"}), 3),
            (json!({"maxUnavailable": 1}), 3),
        ] {
            let budget =
                object(json!({"spec": spec, "status": {"desiredHealthy": 3, "expectedPods": 4}}));
            assert_eq!(
                host_spec(&config(), &budget),
                json!({"minAvailable": wanted})
            );
        }
    }

    #[test]
    fn budget_without_a_sum_to_trust_allows_no_disruption() {
        let failed =
            json!([{"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed"}]);
        for status in [
            json!({}),
            json!({"observedGeneration": 1, "desiredHealthy": 1, "expectedPods": 4}),
            json!({"observedGeneration": 2, "desiredHealthy": 0, "expectedPods": 0}),
            json!({"observedGeneration": 2, "desiredHealthy": 1, "expectedPods": 4, "conditions": failed}),
        ] {
            let budget = object(
                json!({"metadata": {"generation": 2}, "spec": {"maxUnavailable": 1}, "status": status}),
            );
            assert_eq!(
                host_spec(&config(), &budget),
                json!({"minAvailable": i32::MAX}),
                "{status}"
            );
        }
    }
}
