//! A VolumeSync that comes after its pod's copy, as it does when Helm installs both.
//!
//! A host pod can't be given containers, so it must be made again. That is safe only while none of
//! the tenant's has started. After that, what the pod wrote may be nowhere else: it runs on, and
//! the tenant is told.

use jiff::Timestamp;
use serde::Deserialize;

use super::{containers, progress};
use crate::fields::{ContainerStatus, Json, PodSpec, PodStatus, State};
use crate::pod::facts::{STATUS_LISTS, has_container, is_stopping};
use crate::pod::{PodStep, PodView, is_placed};
use crate::sleep::mark::{Cause, stopped};
use crate::volume_sync::protocol::{Outcome, Record, Report};
use crate::volume_sync::{self, Direction, Spec};
use crate::{Deletion, Object, Refusal};

const CAUSE: &str = "the pod started before this applied to it, so its volume is neither restored nor backed up. \
    Delete the pod to apply it; that discards what is in an emptyDir";

/// Whether a definition applies to a pod, and `host` was made without it.
pub fn is_missed(definition: &Object, pod: &Object, host: &Object) -> bool {
    containers::applies(definition, pod)
        && !is_stopping(pod)
        && !is_stopping(host)
        && !progress::marks(&host.metadata)
            .iter()
            .any(|mark| mark.name == definition.metadata.name)
}

/// What the pod's status says of such a definition.
pub(crate) fn refusal(definition: &Object) -> Refusal {
    volume_sync::refusal(&definition.metadata.name, CAUSE)
}

/// The location and the report that the definition's status gets, unless the pod can still be made
/// again.
pub fn report(definition: &Object, pod: &Object, host: &Object) -> Option<(String, Report)> {
    let spec = Spec::deserialize(&definition.spec)
        .ok()
        .filter(|_| may_have_run(pod, host))?;
    let direction = if spec.has(Direction::Restore) {
        Direction::Restore
    } else {
        Direction::Backup
    };
    let time: Timestamp = host.status[PodStatus::startTime].text().parse().ok()?;
    let record = Record {
        time,
        outcome: Outcome::Failed,
        snapshot: String::new(),
        message: CAUSE.into(),
    };
    Some((
        spec.location(&pod.metadata).ok()?,
        Report {
            direction,
            last: false,
            record,
        },
    ))
}

/// A kubelet reports a start a moment late, which is too long for a pod that must not run twice.
fn may_have_run(pod: &Object, host: &Object) -> bool {
    let entries = STATUS_LISTS
        .iter()
        .flat_map(|&(list, _)| host.status[list].items());
    let has_started = entries
        .filter(|entry| has_container(&pod.spec, entry.name()))
        .any(|entry| {
            let states =
                [ContainerStatus::state, ContainerStatus::lastState].map(|state| &entry[state]);
            states.iter().any(|state| {
                state
                    .lookup(State::running)
                    .or(state.lookup(State::terminated))
                    .is_some()
            })
        });
    has_started
        || (pod.spec[PodSpec::restartPolicy] == "Never" && !host.spec[PodSpec::nodeName].is_blank())
}

/// The next step in making the host pod again, if that is still safe.
pub(crate) fn remake(view: &PodView, pod: &Object, host: &Object) -> Option<PodStep> {
    if may_have_run(pod, host) {
        return None;
    }
    if is_placed(pod) {
        // The mark lets a pod that has a node get a second host pod.
        let mark = || {
            PodStep::Status(stopped(
                pod,
                Cause::VolumeSync,
                &host.metadata.uid,
                view.now,
            ))
        };
        return Some(if view.live { mark() } else { PodStep::Confirm });
    }
    // With a node, its binding may be on its way, and it would then count as lost.
    let deletion = Deletion::if_unchanged(&host.metadata, Cause::VolumeSync.deletion_reason());
    host.spec[PodSpec::nodeName]
        .is_blank()
        .then_some(PodStep::DeleteHost(deletion))
}
