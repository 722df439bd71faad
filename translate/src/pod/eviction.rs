//! The host's evictions: which pods its Cluster Autoscaler may move, and what the tenant is told of one.

use super::plan::runs;
use super::{PodStep, PodView, is_finished, is_stopping, name_map, sleep};
use crate::fields::{Condition, EmptyDir, Json, PodSpec, PodStatus, Volume};
use crate::{Config, Meta, Object, Refusal, marks};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const OF_DAEMON_SET: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";
const DISPOSABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// Marks the copy of a pod that the autoscaler would move on a plain cluster, unless the tenant has said otherwise.
/// It would move none, since it knows no ConfigMap as a controller.
pub(super) fn allow(config: &Config, pod: &Object, host: &mut Meta) {
    let Some(owner) = pod.metadata.controller().filter(|_| pod.metadata.annotation(SAFE_TO_EVICT).is_none()) else {
        return;
    };
    let disposable = pod.metadata.annotation(DISPOSABLE_VOLUMES).unwrap_or_default();
    let holds_data = pod.spec[PodSpec::volumes].elements().any(|volume| {
        let is_on_disk = volume.lookup(Volume::emptyDir).is_some_and(|it| it[EmptyDir::medium] != "Memory");
        (is_on_disk || volume.lookup(Volume::hostPath).is_some())
            && !disposable.split(',').any(|it| it.trim() == volume.name())
    });
    // A DaemonSet's pod fits on no other node, and need not.
    let is_daemon = owner.kind == "DaemonSet";
    for (key, applies) in [(SAFE_TO_EVICT, !holds_data || is_daemon), (OF_DAEMON_SET, is_daemon)] {
        if applies && !config.denies_annotation(key) {
            host.annotate(key, "true");
            marks::record_keys(host);
        }
    }
}

/// The event that says why the host ended a pod, if these steps are the first that the tenant sees of that.
pub fn eviction_notice(view: &PodView, steps: &[PodStep]) -> Option<Refusal> {
    let pod = view.pod.filter(|pod| !is_stopping(pod) && !sleep::is_asleep(pod))?;
    let host = view.host.or(view.observed.last_host.as_deref()).filter(|host| runs(view.config, host, pod));
    let disruption = host.and_then(|host| disruption(view.config, pod, host));
    // A kubelet fails the pod that it evicts, and deletes nothing.
    let has_failed = disruption.is_some() && host.is_some_and(is_finished);
    if !has_failed && !steps.iter().any(|step| matches!(step, PodStep::DeleteVirtual(_))) {
        return None;
    }
    let node = pod.spec[PodSpec::nodeName].text();
    let cause = disruption.unwrap_or_else(|| "it was deleted there, and the host gave no reason".into());
    Some(Refusal::new("Evicted", format!("the host evicted the pod from the node {node}: {cause}")))
}

/// Why a host pod was disrupted, if it says so. Only a kubelet's words are passed on: others may name another tenant's
/// pod. The reasons are listed at <https://kubernetes.io/docs/concepts/workloads/pods/disruptions/#pod-disruption-conditions>.
fn disruption(config: &Config, pod: &Object, host: &Object) -> Option<String> {
    let (reason, message) = match host.status.condition("DisruptionTarget") {
        Some(it) if it[Condition::status] == "True" => (it[Condition::reason].text(), &it[Condition::message]),
        // Before 1.26 there is no such condition.
        _ if host.status[PodStatus::reason] == "Evicted" => ("TerminationByKubelet", &host.status[PodStatus::message]),
        _ => return None,
    };
    let cause = match reason {
        "EvictionByEvictionAPI" => "a drain, an autoscaler or another client asked for its eviction",
        "PreemptionByScheduler" | "PreemptionByKubeScheduler" => "it was preempted by a pod of higher priority",
        "DeletionByTaintManager" => "the node has a NoExecute taint that it does not tolerate",
        "DeletionByPodGC" => "the node is gone or out of service",
        "TerminationByKubelet" => &name_map(config, pod, Some(&host.metadata)).translate(message.text().trim()),
        _ => "a controller of the host's ended it",
    };
    Some(format!("{cause} ({reason})"))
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

#[test]
fn daemon_is_marked_as_one_and_the_operator_may_deny_either_mark() {
    let owners = serde_json::json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "controller": true}]}});
    let (mut config, mut host) = (crate::testing::config(), Meta::default());
    config.deny_annotations.push(SAFE_TO_EVICT.into());
    allow(&config, &crate::testing::pod(&owners), &mut host);
    assert_eq!([SAFE_TO_EVICT, OF_DAEMON_SET].map(|key| host.annotation(key)), [None, Some("true")]);
}
