//! What the user of an exec or an attach is told, besides the container's own output.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{copy, running, stop};
use crate::fields::{ContainerStatus, Ended, Json, State};
use crate::pod::facts::status_of;
use crate::pod::{disruption, has_debug_container};
use crate::{Config, Meta, Object, marks, resources};

/// How long before a time limit the user hears of it, unless the session is shorter than twice that.
const NOTICE: SignedDuration = SignedDuration::from_mins(1);
/// `kubectl run` attaches as soon as its container has started.
const JUST_STARTED: SignedDuration = SignedDuration::from_mins(1);

/// Whether this is a debug container, in a copy or not.
pub fn is_debugger(host: &Object, name: &str) -> bool {
    has_debug_container(host, name) || copy::marked(host) == Some(name)
}

/// Whether an attach is the first to a container that was made to be attached to. It then gets
/// what the container has already written.
/// <https://github.com/kubernetes/kubernetes/issues/27264>
pub fn has_backlog(
    config: &Config,
    pod: &Object,
    host: &Object,
    name: &str,
    now: Timestamp,
) -> bool {
    let started = &status_of(host, name)[ContainerStatus::state][State::runningSince];
    let is_new = started
        .text()
        .parse()
        .is_ok_and(|started| now.duration_since(started) < JUST_STARTED);
    let is_from_run = pod.metadata.label("run") == Some(&pod.metadata.name) && is_new;
    let is_first = host
        .metadata
        .annotation(&marks::session("attach", name))
        .is_none();
    config.debug.replay && is_first && (is_debugger(host, name) || is_from_run)
}

/// When a time limit ends a container, or the copy that it is in.
pub fn deadline(config: &Config, pod: &Object, host: &Object, name: &str) -> Option<Timestamp> {
    let own = running(host).find(|(status, _)| status.name() == name);
    let own = own.and_then(|(_, started)| super::deadline(config, Some(pod), name, started));
    own.into_iter()
        .chain(copy::deadline(config, pod, host))
        .min()
}

/// When to warn of a deadline, and in which words.
pub fn notice(deadline: Timestamp, now: Timestamp) -> Option<(Timestamp, String)> {
    let seconds = (deadline.duration_since(now) / 2).min(NOTICE).as_secs();
    let left = SignedDuration::from_secs(seconds);
    let text = format!("the time limit ends this session in {left:#}");
    (seconds > 0).then(|| (deadline - left, text))
}

/// What is known once a session has been cut off.
pub struct Aftermath<'a> {
    /// The virtual pod, unless it is gone.
    pub pod: Option<&'a Object>,
    /// Its copy, unless it is gone.
    pub host: Option<&'a Object>,
    /// The container's name.
    pub container: &'a str,
    /// Its ID when the session began.
    pub id: &'a str,
    /// The [`deadline`] at that time.
    pub deadline: Option<Timestamp>,
}

/// Why a session ended, if that was not the doing of its own program.
pub fn cause(config: &Config, after: &Aftermath, now: Timestamp) -> Option<String> {
    if after.deadline.is_some_and(|deadline| deadline <= now) {
        return Some("its time limit has passed".into());
    }
    let Some(pod) = after.pod else {
        return Some("the pod was deleted".into());
    };
    let Some(host) = after.host else {
        return Some("the pod was removed from its node".into());
    };
    let name = after.container;
    if has_debug_container(host, name) && stop::is_requested(pod, name) {
        return Some(format!(
            "the annotation {} asked for that",
            marks::STOP_DEBUG
        ));
    } else if let Some(cause) = disruption(config, pod, host) {
        return Some(format!("the host evicted the pod: {cause}"));
    } else if pod.status.is_true("DisruptionTarget") {
        return Some("the pod was evicted".into());
    } else if pod.metadata.is_deleting() {
        return Some(match pod.metadata.controller() {
            Some(owner) => format!(
                "the pod is being deleted, as in a rollout or a scale-down of its {}",
                owner.kind.escape_debug()
            ),
            None => "the pod is being deleted".into(),
        });
    } else if host.metadata.is_deleting() {
        return Some("the pod is being removed from its node".into());
    }
    let status = status_of(host, name);
    let was_killed = [ContainerStatus::ended, ContainerStatus::lastEnded]
        .iter()
        .map(|&end| &status[end])
        .any(|end| end[Ended::containerID] == after.id && end[Ended::reason] == "OOMKilled");
    was_killed.then(|| "the container ran out of memory".into())
}

/// The runtime's ID for a container, as [`Aftermath`] takes it.
pub fn container_id<'a>(host: &'a Object, name: &str) -> &'a str {
    status_of(host, name)[ContainerStatus::containerID].text()
}

/// The event that says who is in a pod. Within one minute, the same words make the same event.
pub fn event(
    pod: &Meta,
    user: Option<&str>,
    action: &str,
    container: &str,
    now: Timestamp,
) -> Value {
    let user = user.map_or("someone".into(), |name| format!("{name:?}"));
    let message = match action {
        "debug" => format!("{user} added the debug container {container}"),
        "copy" => format!("{user} made this copy, with the debug container {container}"),
        "attach" => format!("{user} attached to the container {container}"),
        "exec" => format!("{user} ran a command in the container {container}"),
        _ => format!("{user} opened a port-forward"),
    };
    let time = format!("{now:.0}");
    let event = json!({
        "type": "Normal", "reason": "Session", "message": message, "source": {"component": "podsyncer"},
        "count": 1, "firstTimestamp": time, "lastTimestamp": time,
    });
    let minute = (now.as_second() / 60).to_string();
    model::event::about(resources::POD, pod, &[&message, &minute], event)
}
