//! The marks on a host pod that was started from a checkpoint. They are part of the stored format.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fields::{Container, ContainerStatus, Ended, Json, PodSpec, PodStatus, State};
use crate::pod::{STATUS_LISTS, is_stopping};
use crate::{Meta, Object, marks};

/// A stand-in that has not been adopted.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StandIn {
    /// When it was started, in Unix seconds.
    pub(super) since: i64,
    /// Set once it is known to be on another node than its original.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hand_over: Option<HandOver>,
}

/// What a stand-in that can't be adopted waits for.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HandOver {
    /// When it goes in any case, in Unix seconds.
    pub(super) until: i64,
    /// The UID of its original's controller; empty for none.
    pub controller: String,
    /// How many other pods that controller had.
    pub(super) others: usize,
}

impl StandIn {
    /// The mark on a host pod, if it has one.
    pub fn of(host: &Meta) -> Option<Self> {
        host.annotation(marks::STAND_IN).map(|json| serde_json::from_str(json).unwrap_or_default())
    }

    /// When it was started.
    pub fn started(&self) -> Timestamp {
        Timestamp::from_second(self.since).unwrap_or_default()
    }
}

impl HandOver {
    /// Whether the controller has made up for the original. `pods` are those that it has now, but for the original.
    pub(super) fn is_done(&self, pods: &[Object]) -> bool {
        // All of them, since several stand-ins may be waiting on the same controller.
        live(pods).count() > self.others && live(pods).all(|pod| pod.status.is_true("Ready"))
    }
}

pub(super) fn live(pods: &[Object]) -> impl Iterator<Item = &Object> {
    pods.iter().filter(|pod| !is_stopping(pod))
}

pub(super) fn mark(host: &mut Meta, now: Timestamp) {
    host.annotate(marks::STAND_IN, json!(StandIn { since: now.as_second(), hand_over: None }).to_string());
}

/// The merge patch that gives a stand-in a new mark.
pub(super) fn mark_patch(host: &Meta, mark: &StandIn) -> Value {
    json!({"metadata": {"uid": host.uid, "annotations": {marks::STAND_IN: json!(mark).to_string()}}})
}

/// What the virtual pod's status showed when its stand-in was adopted, or when it woke from sleep.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::pod) struct History {
    /// How often each container had been started.
    starts: BTreeMap<String, u64>,
    /// The ephemeral containers, which run only once.
    pub debugged: Vec<String>,
}

impl History {
    /// The history of a host pod, if it was adopted.
    pub fn of(host: &Meta) -> Option<Self> {
        serde_json::from_str(host.annotation(marks::ADOPTED)?).ok()
    }

    /// Makes the stand-in's `status` follow on from the pod's, as if its containers had been restarted.
    pub fn carry_forward(&self, pod: &Object, status: &mut Value) {
        for &(list, containers) in &STATUS_LISTS[..2] {
            for entry in status.items_mut(list) {
                let earlier = self.starts.get(entry.name()).copied().unwrap_or_default();
                entry[ContainerStatus::restartCount] = restarts(entry).saturating_add(earlier).into();
                let name = entry.name();
                let is_final = |shown: &&Value| is_final(pod, pod.spec[containers].named(name), shown);
                if let Some(shown) = pod.status[list].named(name).filter(is_final)
                    && entry[ContainerStatus::state].lookup(State::terminated).is_none()
                {
                    entry.clone_from(shown);
                }
            }
        }
        if !pod.status[PodStatus::startTime].is_null() {
            status[PodStatus::startTime] = pod.status[PodStatus::startTime].clone();
        }
        if status[PodStatus::phase] == "Pending" {
            status[PodStatus::phase] = pod.status[PodStatus::phase].clone();
        }
    }
}

fn restarts(entry: &Value) -> u64 {
    entry[ContainerStatus::restartCount].as_u64().unwrap_or_default()
}

/// Whether an API server would refuse to show this container as running again.
fn is_final(pod: &Object, container: Option<&Value>, shown: &Value) -> bool {
    let Some(end) = shown[ContainerStatus::state].lookup(State::terminated) else { return false };
    let own = container.and_then(|it| it.lookup(Container::restartPolicy));
    match own.unwrap_or(&pod.spec[PodSpec::restartPolicy]).text() {
        "Never" => true,
        "OnFailure" => end[Ended::exitCode] == 0,
        _ => false,
    }
}

/// The merge patch that makes a stand-in the host pod of `pod`.
pub(super) fn adoption(pod: &Object, host: &Meta) -> Value {
    json!({"metadata": {"uid": host.uid, "annotations": {marks::STAND_IN: null, marks::ADOPTED: history(pod, 1)}}})
}

/// Has a new host pod go on from `pod`'s status, and count no restart.
pub(in crate::pod) fn record_history(pod: &Object, host: &mut Meta) {
    host.annotate(marks::ADOPTED, history(pod, 0));
}

fn history(pod: &Object, further_restarts: u64) -> String {
    let entries = STATUS_LISTS[..2].iter().flat_map(|&(list, _)| pod.status[list].items());
    let starts = entries.map(|entry| (entry.name().to_owned(), restarts(entry).saturating_add(further_restarts)));
    let debugged = pod.status[PodStatus::ephemeralContainerStatuses].elements().map(|it| it.name().into()).collect();
    json!(History { starts: starts.collect(), debugged }).to_string()
}
