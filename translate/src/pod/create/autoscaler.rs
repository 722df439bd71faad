//! Lets the host move pods: a tenant's own values don't hold a node against the Cluster Autoscaler
//! or a drain.

use serde_json::Value;

use crate::fields::{EmptyDir, Json, PodSpec, Volume};
use crate::metadata::{self, OF_DAEMON_SET, SAFE_TO_EVICT};
use crate::{Config, Meta, Object, Refusal, marks};

/// How long a drain waits for a pod to stop. A deletion by the tenant states its own time.
const LONGEST_GRACE_SECONDS: i64 = 3600;
const DISPOSABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// Marks the copy of a pod that the autoscaler would move on a plain cluster. It would move none,
/// since it knows no ConfigMap as a controller. The tenant may offer any pod, but holds one back
/// only if the operator allows that annotation.
/// <https://github.com/kubernetes/autoscaler/blob/master/cluster-autoscaler/FAQ.md#what-types-of-pods-can-prevent-ca-from-removing-a-node>
pub(crate) fn allow(config: &Config, pod: &Object, host: &mut Meta) {
    let said = pod.metadata.annotation(SAFE_TO_EVICT);
    if said.is_some() && metadata::passes_annotation(config, SAFE_TO_EVICT) {
        return;
    }
    let owner = pod.metadata.controller();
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
    let is_daemon = owner.is_some_and(|owner| owner.kind == "DaemonSet");
    let is_movable = said == Some("true") || is_daemon || (owner.is_some() && !holds_data);
    for (key, applies) in [(SAFE_TO_EVICT, is_movable), (OF_DAEMON_SET, is_daemon)] {
        if applies && !config.denies_annotation(key) {
            host.annotate(key, "true");
            marks::record_keys(host);
        }
    }
}

fn lingers(spec: &Value) -> bool {
    spec[PodSpec::terminationGracePeriodSeconds].as_i64() > Some(LONGEST_GRACE_SECONDS)
}

/// Limits how long a pod may take to stop when the host evicts it.
pub(crate) fn limit_grace(spec: &mut Value) {
    if lingers(spec) {
        spec[PodSpec::terminationGracePeriodSeconds] = LONGEST_GRACE_SECONDS.into();
    }
}

/// Tells the tenant of that limit.
pub(crate) fn warning(pod: &Object) -> Option<Refusal> {
    lingers(&pod.spec).then(|| {
        Refusal::policy(format!(
            "spec.terminationGracePeriodSeconds holds in full only if you delete the pod: the host gives it {LONGEST_GRACE_SECONDS} s"
        ))
    })
}

#[test]
fn pod_holds_up_a_drain_for_an_hour_at_most() {
    use serde_json::json;

    use crate::testing::{host_pod, pod};
    for (asked, given) in [(30, 30), (1_000_000, 3600)] {
        let original = pod(&json!({"spec": {"terminationGracePeriodSeconds": asked}}));
        let host = host_pod(&original, &json!({}));
        assert_eq!(host.spec["terminationGracePeriodSeconds"], given);
        assert_eq!(warning(&original).is_some(), asked != given);
    }
}

#[test]
fn tenant_holds_a_pod_back_if_the_operator_allows_it() {
    use serde_json::json;

    use crate::testing::{config, pod, surroundings};
    let mut config = config();
    config.allow_annotations.push(SAFE_TO_EVICT.into());
    let owners = json!([{"kind": "ReplicaSet", "controller": true}]);
    let metadata = json!({"ownerReferences": owners, "annotations": {SAFE_TO_EVICT: "false"}});
    let original = pod(&json!({"metadata": metadata}));
    let host = crate::pod::host_pod(&config, &surroundings(), &original).unwrap();
    assert_eq!(host.metadata.annotation(SAFE_TO_EVICT), Some("false"));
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
            Some("true"),
        ),
        (
            &json!([]),
            json!({SAFE_TO_EVICT: "true"}),
            &scratch,
            Some("true"),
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
