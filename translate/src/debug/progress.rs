//! How far each debug container has come, for the audit log. It reads the host's status alone.

use serde_json::Value;

use super::{copy, start};
use crate::Object;
use crate::fields::{ContainerStatus, Ended, Json, PodSpec, State};
use crate::pod::facts::status_of;
use crate::pod::has_debug_container;

/// What has become of a debug container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It has not run yet.
    Waiting,
    /// It runs. In a copy, it may be between two runs.
    Running,
    /// It will never run, for this reason.
    Failed(String),
    /// It ran, and ended with this exit code if that is known.
    Ended(Option<i64>),
}

/// Each debug container of a host pod, by its name.
pub fn of<'a>(pod: &Object, host: &'a Object) -> Vec<(&'a str, Progress)> {
    let ephemeral = host.spec[PodSpec::ephemeralContainers].elements();
    let ephemeral = ephemeral.filter(|it| has_debug_container(host, it.name()));
    let mut all: Vec<_> = ephemeral
        .map(|container| (container.name(), of_ephemeral(pod, host, container)))
        .collect();
    if let Some(name) = copy::marked(host) {
        let status = status_of(host, name);
        let has_run = is_running(status)
            || [ContainerStatus::ended, ContainerStatus::lastEnded]
                .iter()
                .any(|&end| status[end].is_object() && !start::has_failed(&status[end]));
        let progress = if has_run {
            Progress::Running
        } else {
            Progress::Waiting
        };
        all.push((name, progress));
    }
    all
}

fn is_running(status: &Value) -> bool {
    status[ContainerStatus::state][State::running].is_object()
}

fn of_ephemeral(pod: &Object, host: &Object, container: &Value) -> Progress {
    let status = status_of(host, container.name());
    let end = &status[ContainerStatus::ended];
    match start::failure(pod, host, container, status) {
        Some(failure) => Progress::Failed(failure.message),
        None if is_running(status) => Progress::Running,
        // A kubelet makes such a status up when it stops a pod, also for what it never started.
        None if end[Ended::reason] == "ContainerStatusUnknown" => Progress::Ended(None),
        None if end.is_object() => Progress::Ended(end[Ended::exitCode].as_i64()),
        None => Progress::Waiting,
    }
}
