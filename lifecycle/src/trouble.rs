//! Why a pod does not become ready, from its status.

use serde_json::Value;
use translate::json::Json;

use crate::objects::Metadata;

/// A kubelet's reasons that only a change to the pod, its image or its Secrets cures.
const STUCK: [&str; 7] = [
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
];
/// The control plane's containers may fail once or twice while they wait for each other.
const CRASHES: u64 = 3;
const ETCD: &str = "etcd";
const OUT_OF_MEMORY: &str = "OOMKilled";
const KILLED: &str = "was killed for lack of memory (OOMKilled)";

#[derive(Debug, PartialEq)]
pub struct Trouble {
    pub text: String,
    /// Whether more waiting is unlikely to help.
    pub is_lasting: bool,
}

pub fn of(pod: &Value) -> Option<Trouble> {
    let name = pod.object_name();
    let status = &pod["status"];
    if pod.is_deleting() || pod.is_ready() || status["phase"] == "Succeeded" {
        return None;
    }
    let unscheduled = status
        .condition("PodScheduled")
        .filter(|it| it["status"] == "False");
    // An etcd with much data is slow to start, and the others fail until it has.
    let waits_for_etcd = containers(pod).any(|it| {
        it.name() == ETCD
            && it["ready"] == false
            && it["state"]["running"].is_object()
            && it["restartCount"].as_u64() < Some(CRASHES)
    });
    containers(pod)
        .filter_map(|container| of_container(name, container, waits_for_etcd))
        .max_by_key(|it| it.is_lasting)
        .or_else(|| {
            let text = format!(
                "the pod {name} has no node: {}",
                unscheduled?["message"].text()
            );
            Some(Trouble {
                text,
                is_lasting: false,
            })
        })
}

/// Names each container whose last end was for lack of memory, even if it runs again.
pub fn memory_kills(pod: &Value) -> impl Iterator<Item = String> {
    containers(pod).filter_map(|status| {
        let ended = ["state", "lastState"]
            .into_iter()
            .find_map(|state| status[state].get("terminated"))?;
        let container = format!("{} in the pod {}", status.name(), pod.object_name());
        (ended["reason"] == OUT_OF_MEMORY)
            .then(|| format!("{container} {KILLED} at {}", ended["finishedAt"].text()))
    })
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"]
        .into_iter()
        .flat_map(|list| pod["status"][list].items())
}

fn of_container(pod: &str, status: &Value, may_crash: bool) -> Option<Trouble> {
    let state = &status["state"];
    let container = format!("{} in the pod {pod}", status.name());
    let reason = state["waiting"]["reason"].text();
    let message = state["waiting"]["message"].text();
    if STUCK.contains(&reason) {
        return Some(Trouble {
            text: format!("{container} can't start: {reason}: {message}"),
            is_lasting: true,
        });
    }
    let ended = if reason == "CrashLoopBackOff" {
        &status["lastState"]
    } else {
        state
    };
    let code = ended["terminated"]["exitCode"]
        .as_i64()
        .filter(|code| *code != 0)?;
    let said = ended["terminated"]["message"]
        .text()
        .lines()
        .rfind(|line| !line.trim().is_empty());
    let text = match ended["terminated"]["reason"].text() {
        // Its last line of log would be about something else.
        OUT_OF_MEMORY => format!("{container} {KILLED}"),
        reason => format!(
            "{container} exited with code {code}: {}",
            said.unwrap_or(reason)
        ),
    };
    Some(Trouble {
        text,
        is_lasting: !may_crash && status["restartCount"].as_u64() >= Some(CRASHES),
    })
}

#[test]
fn cause_is_named_and_an_early_crash_is_waited_out() {
    use serde_json::json;
    let trouble = |status: Value| {
        let pod = json!({"metadata": {"name": "p"}, "status": {"containerStatuses": [status]}});
        of(&pod).map(|it| (it.text, it.is_lasting))
    };
    let crashed = |count: u64| {
        let last =
            json!({"terminated": {"exitCode": 1, "message": "usage\nunknown flag: --x\n\n"}});
        json!({"name": "c", "restartCount": count, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last})
    };
    let text = "c in the pod p exited with code 1: unknown flag: --x";
    assert_eq!(
        [trouble(crashed(1)), trouble(crashed(3))],
        [Some((text.into(), false)), Some((text.into(), true))]
    );
    assert_eq!(
        trouble(json!({"name": "c", "state": {"waiting": {"reason": "ContainerCreating"}}})),
        None
    );
}

#[test]
fn memory_kill_is_named_in_place_of_the_log_and_after_a_restart() {
    use serde_json::json;
    let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "ready", "finishedAt": "noon"}});
    let pod = |state: Value| {
        let status = json!({"name": "etcd", "state": state, "lastState": killed});
        json!({"metadata": {"name": "p"}, "status": {"initContainerStatuses": [status]}})
    };
    let text = "etcd in the pod p was killed for lack of memory (OOMKilled)";
    assert_eq!(
        of(&pod(json!({"waiting": {"reason": "CrashLoopBackOff"}})))
            .unwrap()
            .text,
        text
    );
    assert_eq!(
        memory_kills(&pod(json!({"running": {}}))).collect::<Vec<_>>(),
        [format!("{text} at noon")]
    );
}

#[test]
fn crashes_are_waited_out_while_etcd_starts() {
    use serde_json::json;
    let is_lasting = |etcd_is_ready: bool| {
        let etcd = json!({"name": "etcd", "ready": etcd_is_ready, "restartCount": 0, "state": {"running": {}}});
        let server = json!({"name": "kube-apiserver", "restartCount": 5, "state": {"terminated": {"exitCode": 1}}});
        of(&json!({"status": {"initContainerStatuses": [etcd, server]}})).map(|it| it.is_lasting)
    };
    assert_eq!(
        [is_lasting(false), is_lasting(true)],
        [Some(false), Some(true)]
    );
}
