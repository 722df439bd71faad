//! The marks on a host pod that was started from a checkpoint. They are part of the stored format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fields::Json;
use crate::pod::facts::is_stopping;
use crate::pod::history::History;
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
        host.annotation(marks::STAND_IN)
            .map(|json| serde_json::from_str(json).unwrap_or_default())
    }

    /// When it was started.
    pub fn started(&self) -> Timestamp {
        Timestamp::from_second(self.since).unwrap_or_default()
    }
}

impl HandOver {
    /// Whether the controller has made up for the original. `pods` are those that it has now, but
    /// for the original.
    pub(super) fn is_done(&self, pods: &[Object]) -> bool {
        // All of them, since several stand-ins may be waiting on the same controller.
        live(pods).count() > self.others && live(pods).all(|pod| pod.status.is_true("Ready"))
    }
}

pub(super) fn live(pods: &[Object]) -> impl Iterator<Item = &Object> {
    pods.iter().filter(|pod| !is_stopping(pod))
}

pub(super) fn mark(host: &mut Meta, now: Timestamp) {
    host.annotate(
        marks::STAND_IN,
        json!(StandIn {
            since: now.as_second(),
            hand_over: None
        })
        .to_string(),
    );
}

/// The merge patch that gives a stand-in a new mark.
pub(super) fn mark_patch(host: &Meta, mark: &StandIn) -> Value {
    json!({"metadata": {"uid": host.uid, "annotations": {marks::STAND_IN: json!(mark).to_string()}}})
}

/// The merge patch that makes a stand-in the host pod of `pod`.
pub(super) fn adoption(pod: &Object, host: &Meta) -> Value {
    json!({"metadata": {"uid": host.uid, "annotations": {marks::STAND_IN: null, marks::ADOPTED: History::record(pod, 1)}}})
}
