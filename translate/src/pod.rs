//! A virtual pod as the host should run it.

pub mod backup;
mod budget;
pub mod checkpoint;
pub mod debug;
pub mod devices;
mod downward;
pub mod ephemeral;
mod eviction;
mod helper;
mod host_spec;
mod images;
pub mod needs;
mod network;
mod observed;
mod operator;
pub mod owners;
mod patched;
pub mod placement;
mod plan;
mod profile;
pub mod references;
pub(crate) mod scheduling;
mod security;
pub mod skew;
pub mod sleep;
mod status;
pub mod summary;
pub mod token;
pub mod trust;
mod update;
pub mod wait;
pub mod wake_order;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use serde_json::Value;

pub use self::eviction::eviction_notice;
pub use self::host_spec::HostSpec;
pub use self::observed::{Observed, Task};
pub use self::patched::overridden;
pub use self::plan::{PodStep, PodView, is_placed, plan};
pub use self::status::{StatusPatch, disruption_patch};
pub use self::update::host_overrides;
pub use crate::config::Level;
use crate::descriptor::{Descriptor, Direction, Rule};
use crate::fields::{Container, Field, Json, PodSpec, PodStatus, names};
use crate::message::NameMap;
use crate::{Config, Meta, Object, Refusal, Strings, marks, metadata, resources};

/// Pods. What changes in them has [a plan of its own](plan).
pub const DESCRIPTOR: Descriptor = Descriptor {
    extra_rules: &[
        Rule::on_host(resources::POD, "status", "patch"),
        Rule::on_host(resources::POD, "ephemeralcontainers", "patch"),
        Rule::on_host(resources::POD, "resize", "patch"),
        Rule::on_host(resources::POD, "log", "get"),
        Rule::on_host(resources::POD, "exec", "get create"),
        Rule::on_host(resources::POD, "attach", "get create"),
        Rule::on_host(resources::POD, "portforward", "get create"),
        Rule::in_virtual(resources::POD, "", "delete"),
        Rule::in_virtual(resources::POD, "binding", "create"),
        Rule::in_virtual(resources::POD, "status", "patch"),
        Rule::in_virtual(resources::SERVICE_ACCOUNT, "token", "create"),
        Rule::in_virtual(resources::TRUST_BUNDLE, "", "list"),
    ],
    ..Descriptor::new::<Pod>(resources::POD, Direction::Down, "Always")
};

/// Namespaces, whose labels go on their pods' copies.
pub const NAMESPACES: Descriptor = Descriptor {
    extra_rules: &[Rule::in_virtual(resources::NAMESPACE, "", crate::descriptor::READ)],
    ..Descriptor::new::<Namespace>(resources::NAMESPACE, Direction::Read, "Its labels go on its pods")
};

/// The lists of containers that a pod is created with.
const CONTAINER_LISTS: [&str; 2] = names!(PodSpec: initContainers, containers);

const ALL_CONTAINER_LISTS: [&str; 3] = names!(PodSpec: initContainers, containers, ephemeralContainers);

/// Each list of statuses, and the list of containers that it describes.
const STATUS_LISTS: [(Field, Field); 3] = [
    (PodStatus::initContainerStatuses, PodSpec::initContainers),
    (PodStatus::containerStatuses, PodSpec::containers),
    (PodStatus::ephemeralContainerStatuses, PodSpec::ephemeralContainers),
];

/// Fields that name an object of the virtual cluster, or that its admission derived from one.
const VIRTUAL_ONLY: [&str; 8] = names! { PodSpec:
    serviceAccountName, serviceAccount, priorityClassName, priority, preemptionPolicy, overhead, evictionResponders,
    // A pod can't be created with them; they follow through their subresource.
    ephemeralContainers,
};

/// What a new host pod depends on in the rest of the virtual cluster.
pub struct Inputs<'a> {
    /// The host's address for the virtual API server.
    pub api_address: &'a str,
    /// The host's address for the virtual cluster's DNS.
    pub dns_address: &'a str,
    /// The labels of the pod's namespace.
    pub namespace_labels: &'a Strings,
    /// The namespaces that a label selector matches.
    pub select_namespaces: &'a dyn Fn(&Value) -> Vec<String>,
    /// The VolumeSyncs of the pod's namespace.
    pub volume_syncs: &'a [Object],
    /// Where the pod may go, if the virtual Nodes have a say in that.
    pub placement: Option<&'a placement::Placement>,
    /// The host's runtime class, if the pod names one of the tenant's own.
    pub runtime_class: Option<&'a str>,
}

impl Inputs<'static> {
    /// For a translation that is never sent to the host. The addresses are from a range for documentation.
    pub const EXAMPLE: Self = Self {
        api_address: "192.0.2.1",
        dns_address: "192.0.2.10",
        namespace_labels: &Strings::new(),
        select_namespaces: &|_| Vec::new(),
        volume_syncs: &[],
        placement: None,
        runtime_class: None,
    };
}

/// The pod to create on the host.
pub fn host_pod(config: &Config, inputs: &Inputs, pod: &Object) -> Result<Object, Refusal> {
    let mut host = admit(config, pod, translate(config, inputs, pod)?)?;
    inputs.placement.inspect(|placement| placement.reassert(&mut host));
    sleep::follow_on(pod, &mut host);
    Ok(host)
}

/// The pod in the host's terms, before the operator's policy and patches apply.
fn translate(config: &Config, inputs: &Inputs, pod: &Object) -> Result<Object, Refusal> {
    let mut copy = Object::new(host_metadata(config, inputs.namespace_labels, pod, None), pod.spec.clone());
    for field in VIRTUAL_ONLY {
        copy.spec.remove(field);
    }
    inputs.placement.map(|placement| placement.apply(&mut copy)).transpose()?;
    inputs.runtime_class.inspect(|class| copy.spec.set(PodSpec::runtimeClassName, *class));
    for list in CONTAINER_LISTS {
        copy.spec.items_mut(list).iter_mut().for_each(|container| images::rewrite(config, list, container));
    }
    images::rewrite_volumes(config, &mut copy.spec);
    backup::inject(config, inputs.volume_syncs, pod, &mut copy)?;
    let Object { mut metadata, mut spec, .. } = copy;
    wait::inject(config, inputs.api_address, pod, &mut spec)?;
    if spec[PodSpec::volumes].items().len() > pod.spec[PodSpec::volumes].items().len() {
        needs::record(&mut metadata, references::in_spec(&spec).difference(&references::in_spec(&pod.spec)).copied());
    }
    references::rename_in_spec(config, &pod.metadata, &mut spec);
    token::mount(config, pod, &mut spec);
    devices::rename(config, pod, &mut spec);
    downward::redirect(pod, &mut spec);
    spec[PodSpec::automountServiceAccountToken] = false.into();
    scheduling::translate(config, inputs, &pod.metadata, &mut spec);
    network::translate(config, inputs, pod, &mut spec)?;
    Ok(Object::new(metadata, spec))
}

/// Applies the operator's rules to a pod's `copy`: what it may use, what it gets, and the result's security level.
fn admit(config: &Config, pod: &Object, mut copy: Object) -> Result<Object, Refusal> {
    references::check_spec(config, &copy.spec)?;
    operator::enforce(config, pod, &mut copy.spec)?;
    let mut host = operator::patch(config, &pod.metadata, copy)?;
    helper::add_pull_secrets(config, pod, &mut host.spec);
    let (level, annotations) = (config.level_in(&pod.metadata.namespace), &host.metadata.annotations);
    security::check(level, annotations, &host.spec).map_err(|refusal| {
        match host.spec[PodSpec::containers].elements().position(is_debugger_of_copy) {
            Some(at) => profile::suggest(refusal, level, &host, PodSpec::containers, at, &[]),
            None => refusal,
        }
    })?;
    Ok(host)
}

/// A host pod without what the host's `refusal` objects to, if that is none of the tenant's choosing.
/// Each amendment applies once, so a pod that is refused again and again runs out of them.
pub fn amended(host: &Object, refusal: &str) -> Option<Object> {
    helper::without_own_user(host, refusal).or_else(|| budget::without_default_requests(host, refusal))
}

/// `kubectl debug --copy-to` gives its container such a name, unless it is told another.
fn is_debugger_of_copy(container: &Value) -> bool {
    container.name().starts_with("debugger")
}

/// Checks a change to this `part` of a pod that is on the host. The level may have been raised since it was created:
/// such a pod keeps running and can be relabelled, but gets no new code.
pub fn check_change(config: &Config, pod: &Object, part: &str) -> Result<(), Refusal> {
    let mut spec = if part == "images" { pod.spec.clone() } else { Value::Null };
    spec.remove(PodSpec::ephemeralContainers);
    security::check(config.level_in(&pod.metadata.namespace), &pod.metadata.annotations, &spec)
}

/// How the host pod will differ from what the tenant asked for, in ways that don't keep it from running.
pub fn warnings(config: &Config, pod: &Object) -> impl Iterator<Item = Refusal> + use<> {
    let of_spec = [network::warning(config, pod), operator::warning(config, pod), debug::misplaced_option(pod)];
    let of_metadata = [checkpoint::warning(&pod.metadata), metadata::omission(config, &pod.metadata)];
    of_spec.into_iter().chain(wait::warnings(pod)).chain(of_metadata).flatten()
}

fn host_metadata(config: &Config, namespace_labels: &Strings, pod: &Object, host: Option<&Object>) -> Meta {
    let mut meta = metadata::copy(config, resources::POD, &pod.metadata);
    eviction::allow(config, pod, &mut meta);
    scheduling::label_with_namespace(namespace_labels, &mut meta);
    downward::annotate(pod, &mut meta);
    images::record(config, pod, host, &mut meta);
    if is_gated(pod) {
        meta.annotate(marks::SENT_GATES, marks::join(pod.spec[PodSpec::schedulingGates].elements().map(Json::name)));
    }
    meta
}

/// The names that the host's messages about this pod may hold.
pub fn name_map<'a>(config: &'a Config, pod: &'a Object, host: Option<&Meta>) -> NameMap<'a> {
    let mut name_map = NameMap::new(config, resources::POD, &pod.metadata, host);
    let key = pod.metadata.key();
    for (kind, name) in references::in_spec(&pod.spec).into_iter().chain(host.into_iter().flat_map(needs::listed)) {
        name_map.add(config.host_name(kind, &key.sibling(name)), name.to_owned());
    }
    for claim in references::ephemeral_claims(&pod.metadata, &pod.spec) {
        name_map.add(config.host_name(resources::CLAIM, &key.sibling(&claim)), claim);
    }
    name_map.add(token::secret_name(config, &pod.metadata), "service-account-token");
    name_map
}

/// The images of the containers that a pod is created with.
pub fn images(pod: &Object) -> impl Iterator<Item = &str> {
    containers(&pod.spec).map(|container| container[Container::image].text())
}

/// Whether the pod is Succeeded or Failed.
pub fn is_finished(pod: &Object) -> bool {
    PodStatus::is_terminal(&pod.status)
}

fn is_stopping(pod: &Object) -> bool {
    pod.metadata.is_deleting() || is_finished(pod)
}

/// Whether a virtual pod that has no host pod is to get one.
pub fn awaits_copy(pod: &Object) -> bool {
    !is_stopping(pod) && (!is_placed(pod) || sleep::is_asleep(pod))
}

/// Whether a scheduling gate holds the pod.
pub fn is_gated(pod: &Object) -> bool {
    !pod.spec[PodSpec::schedulingGates].is_blank()
}

/// Whether the tenant may reach this container of the host pod. The host's own sidecars and debug containers are
/// not the tenant's, even if it has a container of the same name.
pub fn is_virtual_container(pod: &Object, host: &Object, name: &str) -> bool {
    has_container(&pod.spec, name)
        || (pod.spec[PodSpec::ephemeralContainers].named(name).is_some() && ephemeral::is_on_host(host, name))
}

/// The container of this name, of any type.
pub fn container<'a>(pod: &'a Object, name: &str) -> Option<&'a Value> {
    ALL_CONTAINER_LISTS.iter().find_map(|list| pod.spec[list].named(name))
}

/// The containers that a pod is created with, init containers first.
fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.iter().flat_map(|list| spec[list].items())
}

fn each_container(spec: &mut Value, mut edit: impl FnMut(&mut Value)) {
    for list in CONTAINER_LISTS {
        spec.items_mut(list).iter_mut().for_each(&mut edit);
    }
}

fn has_container(spec: &Value, name: &str) -> bool {
    CONTAINER_LISTS.iter().any(|list| spec[list].named(name).is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{config, pod, surroundings};

    #[test]
    fn host_pod_names_no_host_account_and_keeps_unknown_fields() {
        let spec = json!({"serviceAccountName": "admin", "priorityClassName": "high", "priority": 9, "novel": 1});
        let host = host_pod(&config(), &surroundings(), &pod(&json!({"spec": spec}))).unwrap();
        assert_eq!(host.spec.pick(&VIRTUAL_ONLY), json!({}));
        assert_eq!((&host.spec["automountServiceAccountToken"], &host.spec["novel"]), (&json!(false), &json!(1)));
    }
}
