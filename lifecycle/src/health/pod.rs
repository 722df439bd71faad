//! The little of a pod that its health and its cost need. A host may have tens of thousands, so the
//! rest is skipped as it is parsed.

use serde::Deserialize;
use serde_json::Value;
use translate::json::Json;
use translate::{Strings, quantity};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub namespace: String,
    pub labels: Strings,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    init_containers: Vec<Container>,
    containers: Vec<Container>,
    resources: Value,
    overhead: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: Value,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        conditions.any(|it| it.r#type == "Ready" && it.status == "True")
            && self.metadata.deletion_timestamp.is_none()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// Whether a Service's selector chooses it.
    pub fn matches(&self, selector: &Value) -> bool {
        let labels = &self.metadata.labels;
        selector
            .entries()
            .all(|(key, value)| labels.get(key).is_some_and(|it| it == value.text()))
    }

    /// What the scheduler sets aside for it, in whole `unit`s:
    /// <https://kubernetes.io/docs/concepts/workloads/pods/sidecar-containers/#resource-sharing-within-containers>
    pub fn request(&self, resource: &str, unit: f64) -> u64 {
        if self.is_finished() {
            return 0;
        }
        let asked = |resources: &Value| quantity::count(&resources["requests"][resource], unit);
        let mut running = 0_u64;
        let mut peak = 0;
        for container in &self.spec.init_containers {
            let together = running.saturating_add(asked(&container.resources));
            peak = peak.max(together);
            if container.restart_policy == "Always" {
                running = together;
            }
        }
        for container in &self.spec.containers {
            running = running.saturating_add(asked(&container.resources));
        }
        // A request for the whole pod is never below its containers'.
        let most = peak.max(running).max(asked(&self.spec.resources));
        most.saturating_add(quantity::count(&self.spec.overhead[resource], unit))
    }
}

#[test]
fn request_is_the_schedulers() {
    use serde_json::json;
    let asks = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}}});
    let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "50m"}}});
    for (pod, millicpu) in [
        (
            json!({"spec": {"containers": [asks("1"), asks("100m"), {}]}}),
            1100,
        ),
        (
            json!({"spec": {"initContainers": [asks("2")], "containers": [asks("1")]}}),
            2000,
        ),
        (
            json!({"spec": {"initContainers": [sidecar], "containers": [asks("1")]}}),
            1050,
        ),
        (
            json!({"spec": {"initContainers": [sidecar, asks("2")], "containers": [asks("1")]}}),
            2050,
        ),
        (
            json!({"spec": {"resources": {"requests": {"cpu": "3"}}, "overhead": {"cpu": "5m"}}}),
            3005,
        ),
        (
            json!({"spec": {"containers": [asks("1")]}, "status": {"phase": "Succeeded"}}),
            0,
        ),
    ] {
        let request = Pod::deserialize(&pod).unwrap().request("cpu", 0.001);
        assert_eq!(request, millicpu, "{pod}");
    }
}
