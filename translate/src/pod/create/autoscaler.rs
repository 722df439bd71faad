//! Which host pods the Cluster Autoscaler may move.

use crate::fields::{EmptyDir, Json, PodSpec, Volume};
use crate::{Config, Meta, Object, marks};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const OF_DAEMON_SET: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";
const DISPOSABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// Marks the copy of a pod that the autoscaler would move on a plain cluster, unless the tenant has
/// said otherwise. It would move none, since it knows no ConfigMap as a controller.
/// <https://github.com/kubernetes/autoscaler/blob/master/cluster-autoscaler/FAQ.md#what-types-of-pods-can-prevent-ca-from-removing-a-node>
pub(crate) fn allow(config: &Config, pod: &Object, host: &mut Meta) {
    let Some(owner) = pod
        .metadata
        .controller()
        .filter(|_| pod.metadata.annotation(SAFE_TO_EVICT).is_none())
    else {
        return;
    };
    let disposable = pod
        .metadata
        .annotation(DISPOSABLE_VOLUMES)
        .unwrap_or_default();
    let holds_data = pod.spec[PodSpec::volumes].elements().any(|volume| {
        let is_on_disk = volume
            .lookup(Volume::emptyDir)
            .is_some_and(|it| it[EmptyDir::medium] != "Memory");
        (is_on_disk || volume.lookup(Volume::hostPath).is_some())
            && !disposable.split(',').any(|it| it.trim() == volume.name())
    });
    // A DaemonSet's pod fits on no other node, and need not.
    let is_daemon = owner.kind == "DaemonSet";
    for (key, applies) in [
        (SAFE_TO_EVICT, !holds_data || is_daemon),
        (OF_DAEMON_SET, is_daemon),
    ] {
        if applies && !config.denies_annotation(key) {
            host.annotate(key, "true");
            marks::record_keys(host);
        }
    }
}

#[test]
fn only_a_pod_that_would_be_replaced_with_nothing_lost_may_be_moved() {
    use serde_json::json;

    use crate::testing::{host_pod, pod};
    let owners = json!([{"kind": "ReplicaSet", "controller": true}]);
    let scratch = json!([{"name": "a", "emptyDir": {}}]);
    for (owners, annotations, volumes, wanted) in [
        (&owners, json!({}), &json!([]), Some("true")),
        (&json!([]), json!({}), &json!([]), None),
        (
            &owners,
            json!({SAFE_TO_EVICT: "false"}),
            &json!([]),
            Some("false"),
        ),
        (&owners, json!({}), &scratch, None),
        (
            &owners,
            json!({DISPOSABLE_VOLUMES: "b,a"}),
            &scratch,
            Some("true"),
        ),
    ] {
        let patch = json!({"metadata": {"ownerReferences": owners, "annotations": annotations}, "spec": {"volumes": volumes}});
        assert_eq!(
            host_pod(&pod(&patch), &json!({}))
                .metadata
                .annotation(SAFE_TO_EVICT),
            wanted,
            "{patch}"
        );
    }
}

#[test]
fn daemon_is_marked_as_one_and_the_operator_may_deny_either_mark() {
    let owners = serde_json::json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "controller": true}]}});
    let mut config = crate::testing::config();
    let mut host = Meta::default();
    config.deny_annotations.push(SAFE_TO_EVICT.into());
    allow(&config, &crate::testing::pod(&owners), &mut host);
    assert_eq!(
        [SAFE_TO_EVICT, OF_DAEMON_SET].map(|key| host.annotation(key)),
        [None, Some("true")]
    );
}
