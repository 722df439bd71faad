//! What the tenant is told when the host evicts a pod.

use super::facts::{is_asleep, is_finished, is_stopping, runs};
use super::feature::PodView;
use super::names::name_map;
use super::step::PodStep;
use crate::fields::{Condition, Json, PodSpec, PodStatus};
use crate::{Config, Object, Refusal};

/// The event that says why the host ended a pod, if these steps are the first that the tenant sees
/// of that.
pub fn eviction_notice(view: &PodView, steps: &[PodStep]) -> Option<Refusal> {
    let pod = view
        .pod
        .filter(|pod| !is_stopping(pod) && !is_asleep(pod))?;
    let host = view
        .host
        .or(view.observed.last_host.as_deref())
        .filter(|host| runs(view.config, host, pod));
    let disruption = host.and_then(|host| disruption(view.config, pod, host));
    // A kubelet fails the pod that it evicts, and deletes nothing.
    let has_failed = disruption.is_some() && host.is_some_and(is_finished);
    if !has_failed
        && !steps
            .iter()
            .any(|step| matches!(step, PodStep::DeleteVirtual(_)))
    {
        return None;
    }
    let node = pod.spec[PodSpec::nodeName].text();
    let cause =
        disruption.unwrap_or_else(|| "it was deleted there, and the host gave no reason".into());
    Some(Refusal::new(
        "Evicted",
        format!("the host evicted the pod from the node {node}: {cause}"),
    ))
}

/// Why a host pod was disrupted, if it says so. Only a kubelet's words are passed on: others may
/// name another tenant's pod. The reasons are listed at
/// <https://kubernetes.io/docs/concepts/workloads/pods/disruptions/#pod-disruption-conditions>.
pub(crate) fn disruption(config: &Config, pod: &Object, host: &Object) -> Option<String> {
    let (reason, message) = match host.status.condition("DisruptionTarget") {
        Some(it) if it[Condition::status] == "True" => {
            (it[Condition::reason].text(), &it[Condition::message])
        }
        // Before 1.26 there is no such condition.
        _ if host.status[PodStatus::reason] == "Evicted" => {
            ("TerminationByKubelet", &host.status[PodStatus::message])
        }
        _ => return None,
    };
    let cause = match reason {
        "EvictionByEvictionAPI" => {
            "a drain, an autoscaler or another client asked for its eviction"
        }
        "PreemptionByScheduler" | "PreemptionByKubeScheduler" => {
            "it was preempted by a pod of higher priority"
        }
        "DeletionByTaintManager" => "the node has a NoExecute taint that it does not tolerate",
        "DeletionByPodGC" => "the node is gone or out of service",
        "TerminationByKubelet" => {
            &name_map(config, pod, Some(&host.metadata)).translate(message.text().trim())
        }
        _ => "a controller of the host's ended it",
    };
    Some(format!("{cause} ({reason})"))
}
