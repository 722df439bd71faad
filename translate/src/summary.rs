//! One pod name as an operator sees it: both sides, and how they stand to each other.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::debug::ephemeral;
use crate::fields::{Condition, Container, DebugContainer, Json, PodSpec, PodStatus};
use crate::pod::facts::runs;
use crate::pod::{awaits_copy, is_finished};
use crate::{Config, Key, Object, Refusal, debug, marks, resources};

/// How a virtual pod stands to its copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum State {
    /// Both exist, and show the same node and phase.
    Synced,
    /// A change has yet to be synced, or the pod has yet to start again after sleep.
    Syncing,
    /// The pod, or a change to it, was refused.
    Refused,
    /// One side's deletion has begun.
    Deleting,
    /// It ran to its end, and only its result is left.
    Finished,
    /// It had started, and its copy is gone.
    Lost,
    /// A host pod whose original is gone.
    Orphan,
}

/// A line of `podsyncer pods`. Its fields are the JSON output.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the names say it")]
pub struct Summary {
    pub namespace: String,
    pub name: String,
    pub phase: Option<String>,
    pub host_name: String,
    pub host_phase: Option<String>,
    pub node: Option<String>,
    pub state: State,
    pub message: Option<String>,
    #[serde(skip)]
    pub debuggers: Vec<Debugger>,
}

/// A running debug container: a line of `podsyncer pods --debugging`. Its fields are the JSON
/// output.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the names say it")]
pub struct Debugger {
    pub namespace: String,
    pub name: String,
    pub host_name: String,
    pub container: String,
    pub image: String,
    pub target: Option<String>,
    pub started_at: Timestamp,
    pub ends_at: Option<Timestamp>,
}

fn debuggers(config: &Config, key: &Key, pod: Option<&Object>, host: &Object) -> Vec<Debugger> {
    let line = |(status, started_at): (&Value, Timestamp)| {
        let container = host.spec[PodSpec::ephemeralContainers].named(status.name())?;
        Some(Debugger {
            namespace: key.namespace().into(),
            name: key.name().into(),
            host_name: host.metadata.name.clone(),
            container: status.name().into(),
            image: container[Container::image].text().into(),
            target: container[DebugContainer::targetContainerName]
                .as_str()
                .map(str::to_owned),
            started_at,
            ends_at: debug::deadline(config, pod, status.name(), started_at),
        })
    };
    debug::running(host).filter_map(line).collect()
}

/// The lines for one name: two if the host pod is an earlier namesake's.
pub fn of(config: &Config, key: &Key, pod: Option<&Object>, host: Option<&Object>) -> Vec<Summary> {
    let line = |pod: Option<&Object>, host: Option<&Object>| {
        let phase = |pod: &Object| pod.status[PodStatus::phase].text().to_owned();

        Summary {
            namespace: key.namespace().to_owned(),
            name: key.name().to_owned(),
            phase: pod.map(phase),
            host_name: config.host_name(resources::POD, key).to_string(),
            host_phase: host.map(phase),
            node: host
                .or(pod)
                .and_then(|pod| pod.spec[PodSpec::nodeName].as_str())
                .map(str::to_owned),
            state: state(pod, host),
            message: pod.and_then(refusal).map(str::to_owned),
            debuggers: host
                .map(|host| debuggers(config, key, pod, host))
                .unwrap_or_default(),
        }
    };
    match pod.zip(host) {
        Some((original, copy)) if !runs(config, copy, original) => {
            vec![line(pod, None), line(None, host)]
        }
        _ => vec![line(pod, host)],
    }
}

fn state(pod: Option<&Object>, host: Option<&Object>) -> State {
    let agree = |pod: &Object, host: &Object| {
        pod.status[PodStatus::phase] == host.status[PodStatus::phase]
            && (host.spec[PodSpec::nodeName].is_null()
                || pod.spec[PodSpec::nodeName] == host.spec[PodSpec::nodeName])
            && ephemeral::missing(pod, host).next().is_none()
    };
    match (pod, host) {
        _ if pod
            .iter()
            .chain(&host)
            .any(|side| side.metadata.is_deleting()) =>
        {
            State::Deleting
        }
        (None, _) => State::Orphan,
        (Some(pod), _) if refusal(pod).is_some() => State::Refused,
        (Some(pod), Some(host)) if agree(pod, host) => State::Synced,
        (Some(pod), None) if is_finished(pod) => State::Finished,
        (Some(pod), None) if !awaits_copy(pod) => State::Lost,
        _ => State::Syncing,
    }
}

fn refusal(pod: &Object) -> Option<&str> {
    let mut conditions = ["PodScheduled", marks::SYNCED]
        .into_iter()
        .filter_map(|kind| pod.status.condition(kind));
    let refused = conditions.find(|one| Refusal::REASONS.contains(&one[Condition::reason].text()));
    refused.map(|condition| condition[Condition::message].text())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{host_pod, pod};

    #[test]
    fn state_follows_from_both_sides() {
        let phase = |phase: &str| json!({"status": {"phase": phase}});
        let refused = json!({"status": {"conditions": [{"type": "PodScheduled", "reason": Refusal::POLICY}]}});
        let asleep = json!({"type": marks::ASLEEP, "status": "True"});
        let waking = json!({"status": {"phase": "Running", "conditions": [asleep]}});
        let earlier = json!({"metadata": {"annotations": {marks::UID: "u0"}}});
        for (original, copy, states) in [
            (
                Some(phase("Running")),
                Some(phase("Running")),
                &[State::Synced][..],
            ),
            (
                Some(phase("Pending")),
                Some(phase("Running")),
                &[State::Syncing],
            ),
            (Some(phase("Running")), None, &[State::Lost]),
            (Some(waking), None, &[State::Syncing]),
            (Some(phase("Failed")), None, &[State::Finished]),
            (Some(refused), None, &[State::Refused]),
            (
                None,
                Some(json!({"metadata": {"deletionTimestamp": "now"}})),
                &[State::Deleting],
            ),
            (
                Some(phase("Pending")),
                Some(earlier),
                &[State::Syncing, State::Orphan],
            ),
        ] {
            let original = original.as_ref().map(pod);
            let copy = copy.map(|patch| host_pod(&pod(&json!({})), &patch));
            let lines = of(
                &crate::testing::config(),
                &Key::new("shop", "web"),
                original.as_ref(),
                copy.as_ref(),
            );
            assert_eq!(
                lines.iter().map(|line| line.state).collect::<Vec<_>>(),
                states
            );
        }
    }
}
