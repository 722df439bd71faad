//! What a pod, or its copy, says about itself. Everything else about pods builds on this.

use serde_json::Value;

use crate::fields::{Container, EnvFrom, Field, Json, PodSpec, PodStatus, names};
use crate::{Config, Meta, Object, marks};

/// The lists of containers that a pod is created with.
pub(crate) const CONTAINER_LISTS: [&str; 2] = names!(PodSpec: initContainers, containers);

pub(crate) const ALL_CONTAINER_LISTS: [&str; 3] =
    names!(PodSpec: initContainers, containers, ephemeralContainers);

/// Each list of statuses, and the list of containers that it describes.
pub(crate) const STATUS_LISTS: [(Field, Field); 3] = [
    (PodStatus::initContainerStatuses, PodSpec::initContainers),
    (PodStatus::containerStatuses, PodSpec::containers),
    (
        PodStatus::ephemeralContainerStatuses,
        PodSpec::ephemeralContainers,
    ),
];

/// The conditions that a scheduler or kubelet sets. Others belong to whichever side set them.
pub(crate) const HOST_CONDITIONS: [&str; 10] = [
    "PodScheduled",
    "PodHasNetwork",
    "PodReadyToStartContainers",
    "Initialized",
    "ContainersReady",
    "Ready",
    "DisruptionTarget",
    "PodResizePending",
    "PodResizeInProgress",
    "AllContainersRestarting",
];

/// Whether a host pod is the copy of this virtual pod, and not of an earlier one with its name.
pub(crate) fn runs(config: &Config, host: &Object, pod: &Object) -> bool {
    marks::is_copy_of(config, &host.metadata, &pod.metadata.uid)
}

/// Whether the tenant has seen the pod get a node or start. A preset `nodeName` is neither.
pub fn is_placed(pod: &Object) -> bool {
    shows_placement(&pod.status)
}

/// The same, from its status alone.
pub fn shows_placement(status: &Value) -> bool {
    let has_left_pending = !matches!(status[PodStatus::phase].text(), "" | "Pending");
    status.is_true("PodScheduled") || !status[PodStatus::startTime].is_null() || has_left_pending
}

/// Whether a virtual pod's host pod was stopped on purpose, and is to be made again.
pub fn is_asleep(pod: &Object) -> bool {
    pod.status.is_true(marks::ASLEEP) && !is_stopping(pod)
}

/// Whether a host pod was started from a checkpoint, and no virtual pod has adopted it.
pub fn is_stand_in(host: &Meta) -> bool {
    host.annotation(marks::STAND_IN).is_some()
}

/// The pod's service account in the virtual cluster.
pub fn account(pod: &Object) -> &str {
    pod.spec[PodSpec::serviceAccountName]
        .as_str()
        .filter(|name| !name.is_empty())
        .unwrap_or("default")
}

/// `kubectl debug --copy-to` gives its container such a name, unless it is told another.
pub(crate) fn is_debugger_of_copy(container: &Value) -> bool {
    container.name().starts_with("debugger")
}

/// Whether the host pod has an ephemeral container of this name that came from the tenant.
/// The service links that each of ours begins with tell it from one that an operator added.
pub fn has_debug_container(host: &Object, name: &str) -> bool {
    let source = |container: &Value| {
        container[Container::envFrom][0][EnvFrom::configMapRef]
            .name()
            .starts_with("podsyncer-")
    };
    host.spec[PodSpec::ephemeralContainers]
        .named(name)
        .is_some_and(source)
}

/// The images of the containers that a pod is created with.
pub fn image_names(pod: &Object) -> impl Iterator<Item = &str> {
    containers(&pod.spec).map(|container| container[Container::image].text())
}

/// Whether the pod is Succeeded or Failed.
pub fn is_finished(pod: &Object) -> bool {
    PodStatus::is_terminal(&pod.status)
}

/// Whether the pod has finished, or is being deleted.
pub(crate) fn is_stopping(pod: &Object) -> bool {
    pod.metadata.is_deleting() || is_finished(pod)
}

/// Whether a virtual pod that has no host pod is to get one.
pub fn awaits_copy(pod: &Object) -> bool {
    !is_stopping(pod) && (!is_placed(pod) || is_asleep(pod))
}

/// Whether a scheduling gate holds the pod.
pub fn is_gated(pod: &Object) -> bool {
    !pod.spec[PodSpec::schedulingGates].is_blank()
}

/// Whether the tenant may reach this container of the host pod. The host's own sidecars and debug
/// containers are not the tenant's, even if it has a container of the same name.
pub fn is_virtual_container(pod: &Object, host: &Object, name: &str) -> bool {
    has_container(&pod.spec, name)
        || (pod.spec[PodSpec::ephemeralContainers].named(name).is_some()
            && has_debug_container(host, name))
}

/// The container of this name, of any type.
pub fn container<'a>(pod: &'a Object, name: &str) -> Option<&'a Value> {
    ALL_CONTAINER_LISTS
        .iter()
        .find_map(|list| pod.spec[list].named(name))
}

/// The status of the container of this name, of any type; null if there is none.
pub fn status_of<'a>(pod: &'a Object, name: &str) -> &'a Value {
    let mut lists = STATUS_LISTS.iter();
    let found = lists.find_map(|(list, _)| pod.status[*list].named(name));
    found.unwrap_or(&Value::Null)
}

/// The containers that a pod is created with, init containers first.
pub(crate) fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    containers_by_list(spec).map(|(_, container)| container)
}

/// The same, each with the name of its list.
pub(crate) fn containers_by_list(spec: &Value) -> impl Iterator<Item = (&'static str, &Value)> {
    CONTAINER_LISTS.into_iter().flat_map(|list| {
        spec[list]
            .elements()
            .map(move |container| (list, container))
    })
}

pub(crate) fn each_container(spec: &mut Value, mut edit: impl FnMut(&mut Value)) {
    for list in CONTAINER_LISTS {
        spec.items_mut(list).iter_mut().for_each(&mut edit);
    }
}

pub(crate) fn has_container(spec: &Value, name: &str) -> bool {
    CONTAINER_LISTS
        .iter()
        .any(|list| spec[list].named(name).is_some())
}
