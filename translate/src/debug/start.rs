//! Whether a debug container can start. `kubectl debug` waits for as long as one is neither running
//! nor terminated.
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/kubectl/pkg/cmd/debug/debug.go>
//!
//! One that will never start is therefore shown as terminated. A kubelet does go on trying a root
//! image in a non-root pod, and would start it if its tag moved to another image. podsyncer then
//! ends it at once, and serves no stream.

use serde_json::Value;

use super::options::INHERIT;
use super::{security, stop};
use crate::fields::{
    Container, ContainerStatus, DebugContainer, Ended, Json, PodSpec, PodStatus, Security, State,
    Waiting,
};
use crate::pod::facts::{containers, status_of};
use crate::pod::is_finished;
use crate::{Object, Refusal};

const TRY_A_COPY: &str = "to debug a copy of the pod, use --copy-to=NAME --env PODSYNCER_HOLD=all and no --target; a copy \
    that is not held runs the pod's commands again";

fn never(message: String) -> Refusal {
    Refusal::new(Refusal::CANNOT_START, message)
}

/// The pod with the fresher status.
fn latest<'a>(pod: &'a Object, host: &'a Object) -> &'a Object {
    if host.status.is_null() || is_finished(pod) {
        pod
    } else {
        host
    }
}

/// Refuses a container that is known never to start.
pub(crate) fn check(pod: &Object, host: &Object, container: &Value) -> Result<(), Refusal> {
    check_surroundings(pod, host, container)?;
    if pod.metadata.is_deleting() {
        return Err(never(format!(
            "the pod is being deleted, and starts no more containers; {TRY_A_COPY}"
        )));
    }
    if security(pod, container, Security::runAsNonRoot) == true
        && security(pod, container, Security::runAsUser) == 0
    {
        return Err(not_root("it would run as root"));
    }
    Ok(())
}

fn check_surroundings(pod: &Object, host: &Object, container: &Value) -> Result<(), Refusal> {
    let latest = latest(pod, host);
    let target = container[DebugContainer::targetContainerName].text();
    if is_finished(latest) {
        let phase = latest.status[PodStatus::phase].text();
        return Err(never(format!(
            "the pod has finished ({phase}), and starts no more containers; {TRY_A_COPY}"
        )));
    }
    if has_ended_for_good(pod, target, status_of(latest, target)) {
        let cause = format!("the target {target:?} has ended and will not restart");
        return Err(never(format!(
            "{cause}; leave out --target or, {TRY_A_COPY}"
        )));
    }
    Ok(())
}

fn has_ended_for_good(pod: &Object, name: &str, status: &Value) -> bool {
    let container = containers(&pod.spec).find(|it| it.name() == name);
    let Some((container, code)) =
        container.zip(status[ContainerStatus::ended][Ended::exitCode].as_i64())
    else {
        return false;
    };
    let is_init = pod.spec[PodSpec::initContainers].named(name).is_some();
    let policy = match container[Container::restartPolicy].as_str() {
        Some(own) => own,
        None if is_init && pod.spec[PodSpec::restartPolicy] != "Never" => "OnFailure",
        None => pod.spec[PodSpec::restartPolicy].text(),
    };
    container[Container::restartPolicyRules].is_blank()
        && (policy == "Never" || (policy == "OnFailure" && code == 0))
}

fn not_root(cause: &str) -> Refusal {
    never(format!(
        "the container must run as a user other than root, but {cause}; use --env {INHERIT}=user, or set runAsUser with \
         --custom"
    ))
}

/// Says what a container that may yet start is waiting for.
pub(super) fn warning(pod: &Object, host: &Object, container: &Value) -> Option<Refusal> {
    let latest = latest(pod, host);
    let target = container[DebugContainer::targetContainerName].text();
    let state = &status_of(latest, target)[ContainerStatus::state];
    let wait = if !target.is_empty() && state.lookup(State::running).is_none() {
        let (_, detail) = state.entries().next().unzip();
        let reason = detail
            .and_then(|detail| detail[Waiting::reason].as_str())
            .unwrap_or("it has not started");
        format!(
            "the target {target:?} is not running ({reason}), and kubectl waits until it is; leave out --target or,"
        )
    } else if latest.status[PodStatus::phase] == "Pending" && !has_sandbox(latest) {
        "the pod is Pending, and kubectl waits until it starts; kubectl describe pod says why, and"
            .into()
    } else {
        return None;
    };
    Some(Refusal::new(
        "DebugContainerWaits",
        format!("{wait} {TRY_A_COPY}"),
    ))
}

/// A kubelet starts a debug container as soon as the pod has its network, even while init
/// containers run.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kuberuntime/kuberuntime_manager.go>
fn has_sandbox(pod: &Object) -> bool {
    !pod.status[PodStatus::podIP].is_blank()
}

/// Whether a container's `end` is that of a start which failed.
pub(super) fn has_failed(end: &Value) -> bool {
    matches!(
        end[Ended::reason].text(),
        "StartError" | "ContainerCannotRun"
    )
}

/// Why a container that is on the host will never run there, given the host's `status` for it.
pub(crate) fn failure(
    pod: &Object,
    host: &Object,
    container: &Value,
    status: &Value,
) -> Option<Refusal> {
    let state = &status[ContainerStatus::state];
    // After a failed start a kubelet shows the container as waiting, though it never tries again.
    // https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kubelet_pods.go
    let mut ends = [ContainerStatus::ended, ContainerStatus::lastEnded]
        .into_iter()
        .map(|end| &status[end]);
    if let Some(end) = ends.find(|end| has_failed(end)) {
        return Some(failed_command(container, end[Ended::message].text()));
    }
    if state
        .lookup(State::running)
        .or(state.lookup(State::terminated))
        .is_some()
    {
        return None;
    }
    let message = state[State::waiting][Waiting::message].text();
    match state[State::waiting][Waiting::reason].text() {
        "InvalidImageName" => Some(never(message.into())),
        // CRI-O does not guess a registry, unless the node has an alias for the name.
        // https://github.com/cri-o/cri-o/blob/main/internal/storage/image.go
        "ImageInspectError" | "ErrImagePull"
            if message.contains("short name mode is enforcing") =>
        {
            Some(never(format!(
                "{message}; name the image with its registry, as in docker.io/library/busybox"
            )))
        }
        // CRI-O looks for the command before it creates the container.
        "CreateContainerError"
            if message.contains("executable file") || message.contains("no command specified") =>
        {
            Some(failed_command(container, message))
        }
        // Only the words tell this from a missing Secret, which may yet be created.
        "CreateContainerConfigError" if message.contains("runAsNonRoot") => Some(not_root(
            "its image runs as root, or names its user by name",
        )),
        _ => check_surroundings(pod, host, container).err(),
    }
}

fn failed_command(container: &Value, message: &str) -> Refusal {
    let is_ours = message.contains(&format!("{:?}", stop::SHELL))
        && container[Container::command][0] != stop::SHELL;
    let advice = if is_ours {
        "while no container of the pod is ready, a time limit needs a shell in the image; use another image, or --copy-to"
    } else {
        "check the command, and that the image has it"
    };
    never(format!("the command did not start: {message}; {advice}"))
}
