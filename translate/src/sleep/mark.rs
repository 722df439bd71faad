//! How a virtual pod shows that its host pod was stopped, to be made again.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fields::{Condition, ContainerStatus, Json, PodStatus};
use crate::pod::facts::STATUS_LISTS;
use crate::pod::status::conditions::{condition, put};
use crate::pod::status::containers;
use crate::pod::{PodView, StatusPatch, is_asleep, name_map};
use crate::{Object, digest, marks, placement};

/// Why a host pod is stopped, to be made again.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    Sleep,
    VolumeSync,
}

impl Cause {
    /// The condition's reason.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Sleep => "Asleep",
            Self::VolumeSync => "VolumeSync",
        }
    }

    /// Why the host pod is deleted.
    pub fn deletion_reason(self) -> &'static str {
        match self {
            Self::Sleep => "the tenant is going to sleep",
            Self::VolumeSync => "it has not started, and a VolumeSync now applies to it",
        }
    }

    /// The condition's message. It names the host pod that is being stopped, which no later one is
    /// then taken for.
    pub fn message(self, host_uid: &str) -> String {
        let run = digest::stable(&[host_uid], 4);
        match self {
            Self::Sleep => {
                format!(
                    "the cluster was put to sleep, which ended run {run}; the pod starts again when it wakes"
                )
            }
            Self::VolumeSync => {
                format!(
                    "a new VolumeSync applies, which ended run {run}; the pod starts again with its data"
                )
            }
        }
    }

    /// The cause for which a pod's mark names this host pod.
    pub fn of(pod: &Object, host_uid: &str) -> Option<Self> {
        let mark = pod
            .status
            .condition(marks::ASLEEP)
            .filter(|_| is_asleep(pod))?;
        [Self::Sleep, Self::VolumeSync]
            .into_iter()
            .find(|cause| mark[Condition::message] == cause.message(host_uid))
    }
}

/// The patch that shows a pod as stopped until it is made again. Its addresses go, since other pods
/// will get them.
pub(crate) fn stopped(pod: &Object, cause: Cause, host_uid: &str, now: Timestamp) -> StatusPatch {
    let mut wanted = pod.status.clone();
    let message = &cause.message(host_uid);
    pause_all(&mut wanted, message);
    for field in [PodStatus::podIP, PodStatus::podIPs] {
        wanted.remove(field);
    }
    for (kind, status) in [
        (marks::ASLEEP, "True"),
        ("Ready", "False"),
        ("ContainersReady", "False"),
    ] {
        put(
            &mut wanted,
            condition(pod, kind, status, cause.reason(), message, now),
        );
    }
    StatusPatch::always(pod, wanted)
}

/// The patch that says why a pod has not come back from sleep.
pub(crate) fn waking(
    view: &PodView,
    pod: &Object,
    host: &Object,
    cause: &str,
) -> Option<StatusPatch> {
    let name_map = name_map(view.config, pod, Some(&host.metadata));
    let mut wanted = pod.status.clone();
    let message = name_map.translate(&placement::explain(&host.metadata, cause));
    put(
        &mut wanted,
        condition(pod, marks::ASLEEP, "True", "Delayed", &message, view.now),
    );
    StatusPatch::new(view.observed, pod, wanted)
}

/// Shows every container that will run again as waiting. A debug container will not.
fn pause_all(status: &mut Value, message: &str) {
    status
        .items_mut(PodStatus::ephemeralContainerStatuses)
        .iter_mut()
        .for_each(containers::end);
    for &(statuses, _) in &STATUS_LISTS[..2] {
        for entry in status
            .items_mut(statuses)
            .iter_mut()
            .filter(|entry| entry[ContainerStatus::ended].is_null())
        {
            entry[ContainerStatus::state] =
                json!({"waiting": {"reason": "Asleep", "message": message}});
            entry[ContainerStatus::ready] = false.into();
            entry[ContainerStatus::started] = false.into();
        }
    }
}
