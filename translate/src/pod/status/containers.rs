//! Container statuses: only the tenant's containers, and only what the tenant gave them.

use serde_json::{Value, json};

use crate::json::{Json, each_mut};
use crate::pod::{CONTAINER_LISTS, Memory, Task, ephemeral, images};
use crate::{Object, Settings};

const EPHEMERAL: &str = "ephemeralContainerStatuses";

/// Each list of statuses, and the list of containers that it describes.
pub(super) const LISTS: [(&str, &str); 3] = [
    ("initContainerStatuses", "initContainers"),
    ("containerStatuses", "containers"),
    (EPHEMERAL, "ephemeralContainers"),
];

/// Drops the statuses of the host's own containers, and the mounts and resources that it gave the tenant's.
pub(super) fn keep_tenants(settings: &Settings, pod: &Object, host: &Object, status: &mut Value) {
    for (statuses, containers) in LISTS {
        let mut list = status.remove(statuses);
        list.list().retain_mut(|entry| {
            let name = entry["name"].text();
            let is_hosts = statuses == EPHEMERAL && !ephemeral::is_on_host(host, name);
            let container = pod.spec[containers].find("name", name).filter(|_| !is_hosts);
            let Some(container) = container else { return false };
            hide_additions(container, entry);
            images::hide(settings, container, containers, host, entry);
            true
        });
        status.set(statuses, list);
    }
}

fn hide_additions(container: &Value, entry: &mut Value) {
    let mut mounts = entry.remove("volumeMounts");
    mounts.list().retain(|mount| container["volumeMounts"].find("name", mount["name"].text()).is_some());
    entry.set("volumeMounts", mounts);

    let keep_asked = |holder: &mut Value, field: &str, bound: &str| {
        let mut amounts = holder.remove(field);
        if let Some(amounts) = amounts.as_object_mut() {
            amounts.retain(|resource, _| container["resources"][bound].get(resource).is_some());
        }
        holder.set(field, amounts);
    };
    keep_asked(entry, "allocatedResources", "requests");
    each_mut(entry, &["resources"], &mut |resources| {
        keep_asked(resources, "requests", "requests");
        keep_asked(resources, "limits", "limits");
    });
}

/// Takes the host's containers out of a message such as `containers with unready status: [app proxy]`.
pub(super) fn hide_in_condition(pod: &Object, condition: &mut Value) {
    let message = condition.get("message").map_or("", Json::text);
    if !message.starts_with("containers with ") {
        return;
    }
    let is_tenants = |name: &&str| CONTAINER_LISTS.iter().any(|list| pod.spec[list].find("name", name).is_some());
    let clauses = message.split(", ").filter_map(|clause| {
        let (lead, names) = clause.strip_suffix(']')?.split_once('[')?;
        let names: Vec<&str> = names.split(' ').filter(is_tenants).collect();
        (!names.is_empty()).then(|| format!("{lead}[{}]", names.join(" ")))
    });
    let message = clauses.collect::<Vec<_>>().join(", ");
    condition.set("message", message);
}

/// Adds a status for each ephemeral container that was refused, or lost with an earlier host pod.
pub(super) fn add_refused(memory: &Memory, pod: &Object, host: &Object, status: &mut Value) {
    for container in pod.spec["ephemeralContainers"].items() {
        let name = container["name"].text();
        let shown = pod.status[EPHEMERAL].find("name", name).cloned();
        let entry = if ephemeral::refusal(pod, name).is_some() {
            shown
        } else if ephemeral::is_on_host(host, name) {
            None
        } else if ephemeral::ran_before(host, name) {
            shown.map(|mut entry| {
                end(&mut entry);
                entry
            })
        } else {
            let problem = memory.problem(&Task::Debug(name.to_owned()));
            problem.map(|problem| ephemeral::refused_status(container, &problem.refusal, problem.for_good)).or(shown)
        };
        if let Some(entry) = entry {
            let list = status[EPHEMERAL].list();
            list.retain(|other| other["name"] != name);
            list.push(entry);
        }
    }
}

/// Ends every container.
pub(super) fn end_all(status: &mut Value) {
    for (statuses, _) in LISTS {
        status.items_mut(statuses).iter_mut().for_each(end);
    }
}

/// Ends a container the way a kubelet does when it can no longer find it.
fn end(entry: &mut Value) {
    if entry["state"].get("terminated").is_none() {
        entry["state"] = json!({"terminated": {
            "exitCode": 137,
            "reason": "ContainerStatusUnknown",
            "message": "the pod was removed from its node before this container reported a result",
            "startedAt": entry["state"]["running"].get("startedAt"),
            "finishedAt": null,
        }});
        entry["ready"] = false.into();
        entry["started"] = false.into();
    }
}
