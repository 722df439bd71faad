//! Ephemeral containers: which are missing on the host, the patches that add one, and how a refusal
//! shows.

use serde_json::{Value, json};

use super::{input, stop};
use crate::fields::{Container, ContainerStatus, Ended, Field, Json, PodSpec, PodStatus};
use crate::pod::create::{downward, network, profile, security};
use crate::pod::facts::ALL_CONTAINER_LISTS;
use crate::pod::history::History;
use crate::pod::{has_debug_container, images, references};
use crate::{Config, Object, Refusal};

const LIST: Field = PodSpec::ephemeralContainers;

/// How a host takes ephemeral containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// 1.22 and later: the subresource is the Pod.
    Pod,
    /// Before 1.22: the subresource is a kind of its own, which answers a Pod patch with 200 and
    /// adds nothing.
    /// <https://github.com/kubernetes/kubernetes/pull/101034>
    Legacy,
    /// The feature gate is off.
    Disabled,
}

impl Api {
    /// The API that a kind stands for, as discovery or a reply gives it for the subresource.
    pub fn of_kind(kind: Option<&str>) -> Self {
        match kind {
            Some("EphemeralContainers") => Self::Legacy,
            Some(_) => Self::Pod,
            None => Self::Disabled,
        }
    }
}

/// The virtual containers that have yet to reach the host and are not refused for good, in order.
pub(crate) fn missing<'a>(pod: &'a Object, host: &'a Object) -> impl Iterator<Item = &'a Value> {
    let is_missing = |name: &str| {
        !has_debug_container(host, name) && refusal(pod, name).is_none() && !ran_before(host, name)
    };
    pod.spec[LIST]
        .elements()
        .filter(move |container| is_missing(container.name()))
}

/// Whether the container was lost with the pod that this host pod stood in for.
pub(super) fn ran_before(host: &Object, name: &str) -> bool {
    History::of(&host.metadata)
        .is_some_and(|history| history.debugged.iter().any(|ran| ran == name))
}

/// An ephemeral container as the host should run it.
pub fn host_container(
    config: &Config,
    pod: &Object,
    host: &Object,
    container: &Value,
) -> Result<Value, Refusal> {
    let name = container.name();
    if ALL_CONTAINER_LISTS
        .iter()
        .any(|list| host.spec[list].named(name).is_some())
    {
        let message =
            format!("the container name {name:?} is reserved on the host; choose another");
        return Err(Refusal::new(Refusal::NAME_TAKEN, message));
    }
    references::check_container(LIST.0, container)?;
    super::check(config, pod, host, container)?;
    // With the whole pod, whose namespaces and volumes it joins, but not with those that were
    // refused before it.
    let mut joined = pod.clone();
    let level = config.level_in(&pod.metadata.namespace);
    joined.spec[LIST] = json!([super::without_allowed_capabilities(
        config,
        container.clone()
    )]);
    let allowed = &config.debug.allow_capabilities;
    security::check(level, &pod.metadata.annotations, &joined.spec)
        .map_err(|refusal| profile::suggest(refusal, level, &joined, LIST, 0, allowed))?;
    let mut container = container.clone();
    references::rename_in_container(config, &pod.metadata, &mut container);
    // It starts once, so present values are all that it will ever read.
    downward::inline(pod, &mut container, |_| true);
    network::add_links(config, pod, &mut container);
    images::rewrite(config, LIST.0, &mut container);
    stop::wrap(config, pod, &mut container);
    input::close_with_pipe(&mut container);
    Ok(container)
}

/// The strategic merge patch that appends a container through [`Api::Pod`].
pub fn patch(host: &Object, container: &Value) -> Value {
    // Without an order, a strategic merge puts the new element first.
    let order: Value = host.spec[LIST]
        .elements()
        .chain([container])
        .map(|it| json!({"name": it.name()}))
        .collect();
    json!({
        "metadata": {"uid": host.metadata.uid},
        "spec": {"$setElementOrder/ephemeralContainers": order, LIST.0: [container]},
    })
}

/// The JSON Patch that appends a container through [`Api::Legacy`].
pub fn legacy_patch(host: &Object, container: &Value) -> Value {
    json!([
        {"op": "test", "path": "/metadata/uid", "value": host.metadata.uid},
        {"op": "add", "path": "/ephemeralContainers/-", "value": container},
    ])
}

/// Why [`Api::Disabled`] takes no container.
pub fn disabled() -> Refusal {
    let message = "ephemeral containers are disabled on the host cluster: its feature gate EphemeralContainers is off";
    Refusal::new(Refusal::UNSUPPORTED, message)
}

/// The cause, if the pod's status says that this container was refused for good. It serves as the
/// container's log.
pub fn refusal<'a>(pod: &'a Object, name: &str) -> Option<&'a str> {
    let terminated =
        &pod.status[PodStatus::ephemeralContainerStatuses].named(name)?[ContainerStatus::ended];
    Refusal::REASONS
        .contains(&terminated[Ended::reason].text())
        .then(|| terminated[Ended::message].text())
}

/// The status of a container that the host does not run. `kubectl debug` waits for as long as it is
/// `waiting`, and prints the log once it is `terminated`, which can't be undone.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/kubectl/pkg/cmd/debug/debug.go>
pub(super) fn refused_status(container: &Value, refusal: &Refusal, for_good: bool) -> Value {
    let state = if for_good {
        json!({"terminated": {
            "exitCode": 128, "reason": refusal.reason, "message": refusal.message, "startedAt": null, "finishedAt": null,
        }})
    } else {
        json!({"waiting": {"reason": refusal.reason, "message": refusal.message}})
    };
    status(container, &state)
}

/// The status of a container on which no kubelet reports.
pub(super) fn status(container: &Value, state: &Value) -> Value {
    json!({
        "name": container[Container::name], "image": container[Container::image], "imageID": "",
        "ready": false, "restartCount": 0, "state": state, "lastState": {},
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::is_virtual_container;
    use crate::testing::{config, host_pod, pod};

    #[test]
    fn container_is_translated_like_any_other_and_keeps_its_target() {
        let container = json!({"name": "dbg", "targetContainerName": "app", "env": [
            {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "late", "key": "key"}}},
            {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ]});
        let original = pod(&json!({"spec": {LIST.0: [container]}}));
        let mut host = host_pod(&original, &json!({}));
        assert_eq!(missing(&original, &host).count(), 1);

        let sent = host_container(&config(), &original, &host, &container).unwrap();
        assert_eq!(sent["targetContainerName"], "app");
        assert_eq!(
            sent["env"][0]["valueFrom"]["secretKeyRef"]["name"],
            "late-x-shop-x-demo"
        );
        assert_eq!(sent["env"][1]["value"], "web");
        host.spec[LIST.0] = json!([sent]);
        assert_eq!(missing(&original, &host).count(), 0);
        assert!(is_virtual_container(&original, &host, "dbg"));
    }

    #[test]
    fn namesake_of_a_host_container_is_refused_and_opens_no_way_in() {
        let container = json!({"name": "proxy"});
        let original = pod(&json!({"spec": {LIST.0: [container]}}));
        for list in ["containers", "initContainers", LIST.0] {
            let host = host_pod(&original, &json!({"spec": {list: [container]}}));
            let refusal = host_container(&config(), &original, &host, &container).unwrap_err();
            assert_eq!(refusal.reason, Refusal::NAME_TAKEN);
            assert!(!is_virtual_container(&original, &host, "proxy"));
        }
    }

    #[test]
    fn only_a_refusal_for_good_ends_the_attempts() {
        let container = json!({"name": "dbg"});
        for for_good in [false, true] {
            let status = refused_status(&container, &disabled(), for_good);
            let original = pod(
                &json!({"spec": {LIST.0: [container]}, "status": {PodStatus::ephemeralContainerStatuses.0: [status]}}),
            );
            assert_eq!(
                missing(&original, &host_pod(&original, &json!({}))).count(),
                usize::from(!for_good)
            );
            assert_eq!(refusal(&original, "dbg").is_some(), for_good);
        }
    }
}
