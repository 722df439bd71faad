//! Disruption budgets, so that a drain of the host honours them.

use serde_json::Value;

use crate::json::Json;
use crate::mirror::Rules;
use crate::{Kind, Object, Settings, marks, selector};

/// How a budget is kept current.
pub const RULES: Rules = Rules {
    kind: Kind::PodDisruptionBudget,
    fields: &["spec/minAvailable", "spec/maxUnavailable", "spec/selector", "spec/unhealthyPodEvictionPolicy"],
    needs_replacing: |_, _, _| false,
};

/// The host's budget, always an integer `minAvailable`. For any other form the host would look for the scale of
/// the pods' controller, find none, and allow no disruption ever. The virtual cluster has done that sum.
pub fn host_budget(settings: &Settings, original: &Object) -> Object {
    let mut spec = original.spec.pick(&["selector", "unhealthyPodEvictionPolicy"]);
    let count =
        [&original.spec["minAvailable"], &original.status["desiredHealthy"]].into_iter().find_map(Value::as_u64);
    spec["minAvailable"] = count.unwrap_or(0).into();
    if let Some(chosen) = spec.get_mut("selector") {
        selector::scope(settings, chosen, [selector::in_namespaces(&[&original.metadata.namespace])]);
    }
    Object { metadata: marks::copy(settings, Kind::PodDisruptionBudget, &original.metadata), spec, ..Object::default() }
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
            assert_eq!(host_budget(&settings(), &budget).spec, json!({"minAvailable": wanted}));
        }
    }
}
