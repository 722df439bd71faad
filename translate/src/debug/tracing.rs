//! `SYS_PTRACE` on a host that forbids it. The profile `general` asks for it, and is kubectl's
//! default from 1.36, so a debug container goes without it rather than not at all.

use serde_json::{Value, json};

use crate::fields::{Container, Json, PodSpec, Security};
use crate::{Config, Object, Refusal};

const CAPABILITY: &str = "SYS_PTRACE";

/// A pod whose dry run on the host shows whether the container may have it. None unless that is the
/// only capability that the container adds.
pub fn trial(config: &Config, host: Option<&Object>, container: &Value) -> Option<Value> {
    let added = &container[Container::securityContext][Security::add];
    (*added == json!([CAPABILITY])).then(|| {
        let context = json!({"capabilities": {"add": added}});
        let trial = json!({"name": "trial", "image": container[Container::image], "securityContext": context});
        let mut spec = json!({"containers": [trial], "automountServiceAccountToken": false});
        // Pod Security admission can exempt a runtime class.
        let class = host.map_or(json!(config.runtime_class), |it| it.spec[PodSpec::runtimeClassName].clone());
        spec.set(PodSpec::runtimeClassName, class);
        json!({"metadata": {"generateName": "podsyncer-trial-"}, "spec": spec})
    })
}

/// Takes it from the container if the host's refusal of the trial names it, and says so.
pub fn leave_out(container: &mut Value, refusal: &str) -> Option<Refusal> {
    refusal.contains(CAPABILITY).then(|| {
        container[Container::securityContext][Security::add].list().clear();
        Refusal::policy(format!(
            "the host forbids {CAPABILITY}, so the container {:?} runs without it; strace and gdb may not attach to \
             other containers' processes",
            container.name()
        ))
    })
}
