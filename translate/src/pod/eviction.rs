//! Tells the host's Cluster Autoscaler which pods it may move. It would move none, since their controller is a ConfigMap.

use crate::fields::{EmptyDir, Json, PodSpec, Volume};
use crate::{Meta, Object, marks};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const DISPOSABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// Marks the copy of a pod that the autoscaler would move on a plain cluster, unless the tenant has said otherwise.
pub(super) fn allow(pod: &Object, host: &mut Meta) {
    let Some(owner) = pod.metadata.controller().filter(|_| pod.metadata.annotation(SAFE_TO_EVICT).is_none()) else {
        return;
    };
    let disposable = pod.metadata.annotation(DISPOSABLE_VOLUMES).unwrap_or_default();
    let holds_data = pod.spec[PodSpec::volumes].elements().any(|volume| {
        let is_on_disk = volume.lookup(Volume::emptyDir).is_some_and(|it| it[EmptyDir::medium] != "Memory");
        (is_on_disk || volume.lookup(Volume::hostPath).is_some())
            && !disposable.split(',').any(|it| it.trim() == volume.name())
    });
    if !holds_data || owner.kind == "DaemonSet" {
        host.annotate(SAFE_TO_EVICT, "true");
        marks::record_keys(host);
    }
}

#[test]
fn only_a_pod_that_would_be_replaced_with_nothing_lost_may_be_moved() {
    use serde_json::json;

    use crate::testing::{host_pod, pod};
    let (owners, scratch) =
        (json!([{"kind": "ReplicaSet", "controller": true}]), json!([{"name": "a", "emptyDir": {}}]));
    for (owners, annotations, volumes, wanted) in [
        (&owners, json!({}), &json!([]), Some("true")),
        (&json!([]), json!({}), &json!([]), None),
        (&owners, json!({SAFE_TO_EVICT: "false"}), &json!([]), Some("false")),
        (&owners, json!({}), &scratch, None),
        (&owners, json!({DISPOSABLE_VOLUMES: "b,a"}), &scratch, Some("true")),
    ] {
        let patch =
            json!({"metadata": {"ownerReferences": owners, "annotations": annotations}, "spec": {"volumes": volumes}});
        assert_eq!(host_pod(&pod(&patch), &json!({})).metadata.annotation(SAFE_TO_EVICT), wanted, "{patch}");
    }
}
