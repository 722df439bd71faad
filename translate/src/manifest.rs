//! The host objects for a manifest, with no cluster to ask.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::json::Json;
use crate::pod::{self, Surroundings, ephemeral, references};
use crate::service::{self, endpoints};
use crate::{Key, Kind, Object, Refusal, Settings, Strings, budget, claim, config, marks};

/// What becomes of one virtual object.
#[derive(Debug)]
pub enum Outcome {
    /// It reaches the host as this, perhaps with warnings.
    Copied(Kind, Box<Object>, Vec<Refusal>),
    /// It has no copy, for this reason.
    Stays(&'static str),
    /// It may not reach the host.
    Refused(Refusal),
}

/// Translates objects of these kinds together, since one may decide what becomes of another.
pub fn translate(settings: &Settings, objects: &[(Kind, Object)]) -> Vec<Outcome> {
    let of_kind = |kind| objects.iter().filter(move |(its, _)| *its == kind).map(|(_, object)| object);
    let mut needed = BTreeSet::new();
    for pod in of_kind(Kind::Pod) {
        let named = references::in_spec(&pod.spec).into_iter();
        needed.extend(named.map(|(kind, name)| (kind, pod.metadata.key().sibling(name))));
    }
    let has_pods = of_kind(Kind::Pod).next().is_some();
    let namespaces: Vec<&Object> = of_kind(Kind::Namespace).collect();
    let volume_syncs: Vec<Object> = of_kind(Kind::VolumeSync).cloned().collect();
    for definition in &volume_syncs {
        let named = ["credentialsSecret", "passwordSecret"].map(|field| definition.spec[field].text());
        needed.extend(named.map(|name| (Kind::Secret, definition.metadata.key().sibling(name))));
    }
    let exposed: BTreeSet<Key> =
        of_kind(Kind::Service).filter(|it| endpoints::is_exposed(&it.spec)).map(|it| it.metadata.key()).collect();

    let outcome = |(kind, object): &(Kind, Object)| {
        let mut warnings = Vec::from_iter(marks::omission(settings, &object.metadata));
        let copy = match kind {
            Kind::Pod => {
                warnings = pod::warnings(settings, object).collect();
                host_pod(settings, &namespaces, &volume_syncs, object)
            }
            Kind::ConfigMap | Kind::Secret if has_pods && !needed.contains(&(*kind, object.metadata.key())) => {
                return Outcome::Stays("no pod here refers to it");
            }
            Kind::ConfigMap | Kind::Secret => Ok(config::host_copy(settings, *kind, object)),
            Kind::Service => {
                warnings = service::omissions(settings, object).collect();
                Ok(service::host_service(settings, object))
            }
            Kind::PersistentVolumeClaim => claim::host_claim(settings, &claim::Surroundings::default(), object),
            Kind::PodDisruptionBudget => Ok(budget::host_budget(settings, object)),
            Kind::EndpointSlice => {
                let Some(service) = endpoints::service(&object.metadata) else {
                    return Outcome::Stays("it adds nothing to a Service");
                };
                let mut copy = endpoints::host_slice(settings, object, &service);
                warnings.extend(endpoints::restrict(settings, &mut copy, exposed.contains(&service), |_| false));
                Ok(copy)
            }
            Kind::VolumeSync => return Outcome::Stays("it becomes part of the pods that it selects"),
            _ => return Outcome::Stays("its kind is not copied"),
        };
        copy.map_or_else(Outcome::Refused, |copy| Outcome::Copied(*kind, Box::new(copy), warnings))
    };
    objects.iter().map(outcome).collect()
}

fn host_pod(
    settings: &Settings,
    namespaces: &[&Object],
    volume_syncs: &[Object],
    pod: &Object,
) -> Result<Object, Refusal> {
    let own = namespaces.iter().find(|namespace| namespace.metadata.name == pod.metadata.namespace);
    let select_namespaces = |selector: &Value| {
        let selected = namespaces.iter().filter(|it| crate::selector::matches(selector, &it.metadata.labels));
        selected.map(|namespace| namespace.metadata.name.clone()).collect()
    };
    let around = Surroundings {
        namespace_labels: &own.map_or_else(Strings::new, |namespace| namespace.metadata.labels.clone()),
        select_namespaces: &select_namespaces,
        volume_syncs,
        ..Surroundings::EXAMPLE
    };
    let mut host = pod::host_pod(settings, &around, pod)?;
    for container in pod.spec["ephemeralContainers"].items() {
        let container = ephemeral::host_container(settings, pod, &host, container)?;
        host.spec["ephemeralContainers"].list().push(container);
    }
    Ok(host)
}
