//! Keeps what others add to a pod's containers within the pod's own `resources`.
//!
//! A request of zero, unlike none, keeps the host's LimitRange from filling one in.

use serde_json::Value;

use super::facts::CONTAINER_LISTS;
use crate::fields::{Container, Json, PodSpec, Resources};
use crate::{Object, quantity};

/// Whether a pod's or a container's `resources` has a request or a limit for a resource.
fn states(resources: &Value, name: &str) -> bool {
    [Resources::requests, Resources::limits]
        .into_iter()
        .any(|bound| resources[bound].get(name).is_some())
}

fn budgeted(spec: &Value) -> Vec<&'static str> {
    ["cpu", "memory"]
        .into_iter()
        .filter(|name| states(&spec[PodSpec::resources], name))
        .collect()
}

/// A helper's resources in the pod `spec`. What the pod has a budget for, the helper shares with
/// its other containers.
pub(crate) fn fit(spec: &Value, mut resources: Value) -> Value {
    for name in budgeted(spec) {
        *resources[Resources::requests].entry(name) = "0".into();
        if let Some(limit) = spec[PodSpec::resources][Resources::limits].get(name)
            && quantity::value(limit) < quantity::value(&resources[Resources::limits][name])
        {
            *resources[Resources::limits].entry(name) = limit.clone();
        }
    }
    resources
}

/// The same host pod, in which each container that leaves a resource to the pod's budget requests
/// none of it, if the `refusal` shows that the host's defaults overdrew the budget. A LimitRange
/// with a minimum would refuse that at first.
pub(crate) fn without_default_requests(host: &Object, refusal: &str) -> Option<Object> {
    let mut changed = refusal
        .contains("aggregate container requests")
        .then(|| host.clone())?;
    for name in budgeted(&host.spec) {
        for list in CONTAINER_LISTS {
            let containers = changed.spec.items_mut(list).iter_mut();
            for container in containers.filter(|it| !states(&it[Container::resources], name)) {
                *container[Container::resources][Resources::requests].entry(name) = "0".into();
            }
        }
    }
    (changed != *host).then_some(changed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::pod::create::host_pod;
    use crate::pod::{amended, helper, update};
    use crate::testing::{config, pod, surroundings};

    #[test]
    fn helper_requests_nothing_of_a_budget_and_stays_under_its_limit() {
        let budget =
            json!({"resources": {"requests": {"cpu": "5m"}, "limits": {"memory": "16Mi"}}});
        assert_eq!(
            helper::container(&budget, "helper", "wait", &[])["resources"],
            json!({"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "50m", "memory": "16Mi"}})
        );
    }

    #[test]
    fn overdrawn_budget_zeroes_only_unstated_requests_and_no_resize_undoes_that() {
        let own = json!({"limits": {"cpu": "1m"}});
        let containers = json!([{"name": "bare", "image": "app"}, {"name": "own", "image": "app", "resources": own}]);
        let pod = pod(
            &json!({"spec": {"resources": {"requests": {"cpu": "5m"}}, "containers": containers}}),
        );
        let first = host_pod(&config(), &surroundings(), &pod).unwrap();
        assert!(first.spec["containers"][0]["resources"].is_null());
        assert!(amended(&first, "exceeded quota").is_none());

        let overdrawn = "must be greater than or equal to aggregate container requests of 11m";
        let host = amended(&first, overdrawn).unwrap();
        assert!(amended(&host, overdrawn).is_none());
        assert_eq!(
            [0, 1].map(|at| &host.spec["containers"][at]["resources"]),
            [&json!({"requests": {"cpu": "0"}}), &own]
        );
        assert!(update::resize(&pod, &host).is_empty());
    }
}
