//! The events that tell why some pods have yet to start.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::{ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use serde_json::Value;
use translate::json::Json;

use crate::host::Place;
use crate::objects::Metadata;

/// A controller's event: the host has refused its pod.
pub const REFUSED: &str = "FailedCreate";
const REASONS: [&str; 5] = [
    REFUSED,
    "FailedAttachVolume",
    "FailedCreatePodSandBox",
    "FailedMount",
    "ProvisioningFailed",
];

/// The objects that a wait depends on. A name won't do for a pod: those of the tenant's own end in
/// the tenant's name too, and a StatefulSet uses its names again.
#[derive(Default)]
pub struct Awaited {
    uids: BTreeSet<String>,
    claims: BTreeSet<String>,
}

impl Awaited {
    /// Adds a pod and its claims, unless it has got past its troubles or is on its way out.
    pub fn add_pod(&mut self, pod: &Value) {
        if pod.is_ready() || pod.is_deleting() {
            return;
        }
        self.add(pod);
        let volumes = pod["spec"]["volumes"].items().iter();
        let claims = volumes.filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str());
        self.claims.extend(claims.map(str::to_owned));
    }

    /// Adds what makes the pods of a selector. The chart gives it their labels.
    pub async fn add_controllers(&mut self, place: &Place, selector: &str) {
        for kind in [
            place.objects::<StatefulSet>(),
            place.objects::<ReplicaSet>(),
            place.objects::<Job>(),
        ] {
            for controller in kind.list_metadata(selector).await.unwrap_or_default() {
                self.add(&controller);
            }
        }
    }

    fn add(&mut self, object: &Value) {
        self.uids.insert(object["metadata"]["uid"].text().into());
    }

    pub fn is_held_up_by(&self, event: &Value) -> bool {
        let object = &event["involvedObject"];
        let is_awaited = self.uids.contains(object["uid"].text())
            || (object["kind"] == "PersistentVolumeClaim" && self.claims.contains(object.name()));
        is_awaited && REASONS.contains(&event["reason"].text())
    }
}

#[test]
fn only_events_of_an_awaited_pod_and_its_claims_count() {
    use serde_json::json;

    let mut awaited = Awaited::default();
    let volumes = json!([{"persistentVolumeClaim": {"claimName": "demo-etcd"}}, {"emptyDir": {}}]);
    awaited.add_pod(&json!({"metadata": {"uid": "starting"}, "spec": {"volumes": volumes}}));
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    awaited.add_pod(&json!({"metadata": {"uid": "ready"}, "status": ready}));

    let claim = "PersistentVolumeClaim";
    for (reason, kind, name, uid, counts) in [
        ("FailedMount", "Pod", "demo-0", "starting", true),
        ("ProvisioningFailed", claim, "demo-etcd", "a", true),
        ("Pulled", "Pod", "demo-0", "starting", false),
        ("FailedMount", "Pod", "demo-0", "earlier", false),
        ("FailedMount", "Pod", "demo-1", "ready", false),
        ("FailedMount", "Pod", "web-x-shop-x-demo", "b", false),
        ("ProvisioningFailed", claim, "db-x-shop-x-demo", "c", false),
    ] {
        let object = json!({"kind": kind, "name": name, "uid": uid});
        let event = json!({"reason": reason, "involvedObject": object});
        assert_eq!(awaited.is_held_up_by(&event), counts, "{event}");
    }
}
