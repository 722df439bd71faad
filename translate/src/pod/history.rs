//! What came before a host pod that follows on from an earlier one. It is part of the stored
//! format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::facts::STATUS_LISTS;
use crate::fields::{Container, ContainerStatus, Ended, Json, PodSpec, PodStatus, State};
use crate::{Meta, Object, marks};

/// What the virtual pod's status showed when its stand-in was adopted, or when it woke from sleep.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct History {
    /// How often each container had been started.
    starts: BTreeMap<String, u64>,
    /// The ephemeral containers, which run only once.
    pub debugged: Vec<String>,
}

impl History {
    /// The history of a host pod, if it has one.
    pub fn of(host: &Meta) -> Option<Self> {
        serde_json::from_str(host.annotation(marks::ADOPTED)?).ok()
    }

    /// The value of [`marks::ADOPTED`] for a host pod that goes on from `pod`'s status.
    pub fn record(pod: &Object, further_restarts: u64) -> String {
        let entries = STATUS_LISTS[..2]
            .iter()
            .flat_map(|&(list, _)| pod.status[list].items());
        let starts = entries.map(|entry| {
            (
                entry.name().to_owned(),
                restarts(entry).saturating_add(further_restarts),
            )
        });
        let debugged = pod.status[PodStatus::ephemeralContainerStatuses]
            .elements()
            .map(|it| it.name().into());
        json!(Self {
            starts: starts.collect(),
            debugged: debugged.collect()
        })
        .to_string()
    }

    /// Makes the host pod's `status` follow on from the pod's, as if its containers had been
    /// restarted.
    pub fn carry_forward(&self, pod: &Object, status: &mut Value) {
        for &(list, containers) in &STATUS_LISTS[..2] {
            for entry in status.items_mut(list) {
                let earlier = self.starts.get(entry.name()).copied().unwrap_or_default();
                entry[ContainerStatus::restartCount] =
                    restarts(entry).saturating_add(earlier).into();
                let name = entry.name();
                let is_final =
                    |shown: &&Value| is_final(pod, pod.spec[containers].named(name), shown);
                if let Some(shown) = pod.status[list].named(name).filter(is_final)
                    && entry[ContainerStatus::state]
                        .lookup(State::terminated)
                        .is_none()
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
    entry[ContainerStatus::restartCount]
        .as_u64()
        .unwrap_or_default()
}

/// Whether an API server would refuse to show this container as running again.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/apis/core/validation/validation.go>
fn is_final(pod: &Object, container: Option<&Value>, shown: &Value) -> bool {
    let Some(end) = shown[ContainerStatus::state].lookup(State::terminated) else {
        return false;
    };
    let own = container.and_then(|it| it.lookup(Container::restartPolicy));
    match own.unwrap_or(&pod.spec[PodSpec::restartPolicy]).text() {
        "Never" => true,
        "OnFailure" => end[Ended::exitCode] == 0,
        _ => false,
    }
}
