//! A checkpoint holds the pod that the host runs. A change that the host refused would come back
//! with the stand-in, or keep that from starting.

use serde_json::{Value, json};

use crate::fields::{AnyObject, Container, ContainerStatus, Json, PodStatus};
use crate::pod::facts::STATUS_LISTS;
use crate::pod::{references, update};
use crate::{Config, Object};

/// Each field in which the host pod lags behind its original: a JSON pointer into it, and the value
/// in force.
pub(super) fn lagging(config: &Config, pod: &Object, host: &Object) -> Vec<(String, Value)> {
    let mut fields: Vec<_> = update::unsent(config, pod, host)
        .found()
        .map(|(at, value)| (at.to_owned(), value.clone()))
        .collect();
    // The host's API server took a resize, but its node has no room for it.
    if host.status.condition("PodResizePending").is_some()
        || host.status[PodStatus::resize] == "Infeasible"
    {
        for &(statuses, list) in &STATUS_LISTS[..2] {
            for (at, container) in host.spec[list].elements().enumerate() {
                let running = host.status[statuses]
                    .named(container.name())
                    .and_then(|it| it.lookup(ContainerStatus::resources));
                fields.extend(
                    running.map(|running| {
                        (format!("/spec/{}/{at}/resources", list.0), running.clone())
                    }),
                );
            }
        }
    }
    fields
}

/// The translated pod, with what is in force on the host in place of what is not.
pub(super) fn restrict(config: &Config, pod: &Object, host: &Object, mut copy: Object) -> Object {
    for (volume, _) in references::claim_volumes(pod) {
        references::mounted_claim(host, volume)
            .inspect(|claim| references::mount_claim(&mut copy, volume, claim));
    }
    let mut json = json!(copy);
    for (pointer, value) in lagging(config, pod, host) {
        let Some((parent, field)) = pointer.rsplit_once('/') else {
            continue;
        };
        // The host may have added containers, so one is found by its name.
        let holder = match parent.split('/').collect::<Vec<_>>()[..] {
            ["", "spec", list, at] => {
                let name = at.parse().map_or(&Value::Null, |at: usize| {
                    &host.spec[list][at][Container::name]
                });
                json[AnyObject::spec]
                    .items_mut(list)
                    .iter_mut()
                    .find(|container| container[Container::name] == *name)
            }
            _ => json.pointer_mut(parent),
        };
        let (Some(Value::Object(holder)), field) =
            (holder, field.replace("~1", "/").replace("~0", "~"))
        else {
            continue;
        };
        drop(if value.is_null() {
            holder.remove(&field)
        } else {
            holder.insert(field, value)
        });
    }
    serde_json::from_value(json).unwrap_or(copy)
}
