//! Container statuses: only the virtual pod's containers, with only the mounts and resources of its
//! spec.

use serde_json::{Value, json};

use crate::fields::{
    Condition, Container, ContainerStatus, Field, Json, PodStatus, Resources, State,
};
use crate::pod::facts::{STATUS_LISTS, has_container, has_debug_container};
use crate::pod::images;
use crate::{Config, Object};

const EPHEMERAL: Field = PodStatus::ephemeralContainerStatuses;

/// Drops the statuses of the host's own containers, and the mounts and resources that it added to
/// the rest.
pub(crate) fn keep_virtual(config: &Config, pod: &Object, host: &Object, status: &mut Value) {
    for (statuses, containers) in STATUS_LISTS {
        let mut list = status.remove(statuses);
        list.list().retain_mut(|entry| {
            let name = entry.name();
            let is_hosts = statuses.0 == EPHEMERAL.0 && !has_debug_container(host, name);
            let container = pod.spec[containers].named(name).filter(|_| !is_hosts);
            let Some(container) = container else {
                return false;
            };
            hide_additions(container, entry);
            images::hide(config, container, containers.0, host, entry);
            true
        });
        status.set(statuses, list);
    }
}

fn hide_additions(container: &Value, entry: &mut Value) {
    let mut mounts = entry.remove(ContainerStatus::volumeMounts);
    mounts.list().retain(|mount| {
        container[Container::volumeMounts]
            .named(mount.name())
            .is_some()
    });
    entry.set(ContainerStatus::volumeMounts, mounts);

    let keep_asked = |holder: &mut Value, field: Field, bound: Field| {
        let mut amounts = holder.remove(field);
        if let Some(amounts) = amounts.as_object_mut() {
            amounts.retain(|resource, _| {
                container[Container::resources][bound]
                    .get(resource)
                    .is_some()
            });
        }
        holder.set(field, amounts);
    };
    keep_asked(
        entry,
        ContainerStatus::allocatedResources,
        Resources::requests,
    );
    if let Some(resources) = entry.lookup_mut(ContainerStatus::resources) {
        keep_asked(resources, Resources::requests, Resources::requests);
        keep_asked(resources, Resources::limits, Resources::limits);
    }
}

/// Takes the host's containers out of a message such as
/// `containers with unready status: [app proxy]`.
pub(crate) fn hide_in_condition(pod: &Object, condition: &mut Value) {
    let message = condition.lookup(Condition::message).map_or("", Json::text);
    if !message.starts_with("containers with ") {
        return;
    }

    let clauses = message.split(", ").filter_map(|clause| {
        let (lead, names) = clause.strip_suffix(']')?.split_once('[')?;
        let names: Vec<&str> = names
            .split(' ')
            .filter(|name| has_container(&pod.spec, name))
            .collect();
        (!names.is_empty()).then(|| format!("{lead}[{}]", names.join(" ")))
    });
    let message = clauses.collect::<Vec<_>>().join(", ");
    condition.set(Condition::message, message);
}

/// Ends every container.
pub(crate) fn end_all(status: &mut Value) {
    for (statuses, _) in STATUS_LISTS {
        status.items_mut(statuses).iter_mut().for_each(end);
    }
}

/// Ends a container the way a kubelet does when it can no longer find it.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kubelet_pods.go>
pub(crate) fn end(entry: &mut Value) {
    if entry[ContainerStatus::state]
        .lookup(State::terminated)
        .is_none()
    {
        entry[ContainerStatus::state] = json!({"terminated": {
            "exitCode": 137,
            "reason": "ContainerStatusUnknown",
            "message": "the pod was removed from its node before this container reported a result",
            "startedAt": entry[ContainerStatus::state][State::runningSince],
            "finishedAt": null,
        }});
        entry[ContainerStatus::ready] = false.into();
        entry[ContainerStatus::started] = false.into();
    }
}
