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
/// Without sidecars, the control plane's containers fail once or twice while they wait for each other.
const CRASHES: u64 = 3;

#[derive(Debug, PartialEq)]
pub struct Trouble {
    pub text: String,
    /// Whether more waiting is unlikely to help.
    pub is_lasting: bool,
}

pub fn of(pod: &Value) -> Option<Trouble> {
    let (name, status) = (pod.object_name(), &pod["status"]);
    if pod.is_deleting() || pod.is_ready() || status["phase"] == "Succeeded" {
        return None;
    }
    let containers = status["initContainerStatuses"].items().iter().chain(status["containerStatuses"].items());
    let unscheduled = status.condition("PodScheduled").filter(|it| it["status"] == "False");
    containers.filter_map(|container| of_container(name, container)).max_by_key(|it| it.is_lasting).or_else(|| {
        let text = format!("the pod {name} has no node: {}", unscheduled?["message"].text());
        Some(Trouble { text, is_lasting: false })
    })
}

fn of_container(pod: &str, status: &Value) -> Option<Trouble> {
    let (state, container) = (&status["state"], format!("{} in the pod {pod}", status.name()));
    let (reason, message) = (state["waiting"]["reason"].text(), state["waiting"]["message"].text());
    if STUCK.contains(&reason) {
        return Some(Trouble { text: format!("{container} can't start: {reason}: {message}"), is_lasting: true });
    }
    let ended = if reason == "CrashLoopBackOff" { &status["lastState"] } else { state };
    let code = ended["terminated"]["exitCode"].as_i64().filter(|code| *code != 0)?;
    let said = ended["terminated"]["message"].text().lines().rfind(|line| !line.trim().is_empty());
    let text = format!("{container} exited with code {code}: {}", said.unwrap_or(ended["terminated"]["reason"].text()));
    Some(Trouble { text, is_lasting: status["restartCount"].as_u64() >= Some(CRASHES) })
}

#[test]
fn cause_is_named_and_an_early_crash_is_waited_out() {
    use serde_json::json;
    let trouble = |status: Value| {
        let pod = json!({"metadata": {"name": "p"}, "status": {"containerStatuses": [status]}});
        of(&pod).map(|it| (it.text, it.is_lasting))
    };
    let crashed = |count: u64| {
        let last = json!({"terminated": {"exitCode": 1, "message": "usage\nunknown flag: --x\n\n"}});
        json!({"name": "c", "restartCount": count, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": last})
    };
    let text = "c in the pod p exited with code 1: unknown flag: --x";
    assert_eq!([trouble(crashed(1)), trouble(crashed(3))], [Some((text.into(), false)), Some((text.into(), true))]);
    assert_eq!(trouble(json!({"name": "c", "state": {"waiting": {"reason": "ContainerCreating"}}})), None);
}
