//! Services. The host allocates addresses and node ports, and the virtual Service is made to show
//! them.
//!
//! The host Services for `default/kubernetes` and `kube-system/kube-dns` are never deleted, since
//! their addresses are written into pods.

pub mod addresses;
pub mod balancer;
pub mod endpoints;
pub mod links;
pub mod parking;
pub mod range;
pub mod webhook;

use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};

use self::balancer::is_balanced;
use crate::descriptor::{Descriptor, Direction, Rule, Update};
use crate::fields::{Condition, Ingress, Json, Port, ServiceSpec, ServiceStatus, names};
use crate::{Config, Key, Meta, Object, Refusal, marks, metadata, resources, selector};

/// Services. The addresses are not among the fields: once given, they are the host's.
pub const DESCRIPTOR: Descriptor = Descriptor {
    fields: &[
        "spec/type",
        "spec/ports",
        "spec/selector",
        "spec/externalName",
        "spec/externalIPs",
        "spec/sessionAffinity",
        "spec/sessionAffinityConfig",
        "spec/externalTrafficPolicy",
        "spec/internalTrafficPolicy",
        "spec/trafficDistribution",
        "spec/publishNotReadyAddresses",
        "spec/ipFamilyPolicy",
        "spec/healthCheckNodePort",
        "spec/allocateLoadBalancerNodePorts",
        "spec/loadBalancerClass",
        "spec/loadBalancerIP",
        "spec/loadBalancerSourceRanges",
    ],
    status_fields: &["loadBalancer"],
    needs_replacing,
    // Creating one is only ever a dry run, which tells the virtual cluster's range.
    extra_rules: &[
        Rule::in_virtual(resources::SERVICE, "", "create patch"),
        Rule::in_virtual(resources::SERVICE_RANGE, "", "list create"),
    ],
    ..Descriptor::new::<Service>(resources::SERVICE, Direction::Down, "Always")
};

const EXTERNAL_ADDRESSES: [&str; 2] = names!(ServiceSpec: externalIPs, loadBalancerIP);

/// A Service whose host address is written into pods, and so is reserved for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reserved {
    /// `default/kubernetes`.
    Api,
    /// `kube-system/kube-dns`.
    Dns,
}

impl Reserved {
    /// Which one this is, if either.
    pub fn of(key: &Key) -> Option<Self> {
        [Self::Api, Self::Dns]
            .into_iter()
            .find(|reserved| reserved.parts() == (key.namespace(), key.name()))
    }

    /// Its name in the virtual cluster.
    pub fn key(self) -> Key {
        let (namespace, name) = self.parts();
        Key::new(namespace, name)
    }

    fn parts(self) -> (&'static str, &'static str) {
        match self {
            Self::Api => ("default", "kubernetes"),
            Self::Dns => ("kube-system", "kube-dns"),
        }
    }

    /// The host Service. Only DNS is the tenant's to define, and only while its Service has an
    /// address.
    pub fn host_service(self, config: &Config, original: Option<&Object>) -> Object {
        let original = original.filter(|original| has_address(&original.spec));
        if let (Self::Dns, Some(original)) = (self, original) {
            return host_service(config, original);
        }
        let port = |name, port: u16, protocol| json!({"name": name, "port": port, "targetPort": port, "protocol": protocol});
        let ports = match self {
            Self::Api => json!([port("https", 443, "TCP")]),
            Self::Dns => json!([port("dns", 53, "UDP"), port("dns-tcp", 53, "TCP")]),
        };
        let (namespace, name) = self.parts();
        let meta = Meta {
            namespace: namespace.into(),
            name: name.into(),
            ..Meta::default()
        };
        let mut spec = json!({
            "type": "ClusterIP", "ports": ports,
            "sessionAffinity": "None", "internalTrafficPolicy": "Cluster", "ipFamilyPolicy": "SingleStack",
        });
        if let (Self::Api, Some(pods)) = (self, &config.api_pods) {
            spec[ServiceSpec::selector] = json!(pods.selector);
            spec[ServiceSpec::ports][0][Port::targetPort] = pods.port.into();
        }
        // If the host's Service is deleted, this asks for the address that running pods have.
        spec.set(
            ServiceSpec::clusterIP,
            original.map(|original| original.spec[ServiceSpec::clusterIP].clone()),
        );
        Object::new(metadata::copy(config, resources::SERVICE, &meta), spec)
    }
}

/// The host's copy. It asks for the virtual Service's address and node ports, which spares a
/// repair.
pub fn host_service(config: &Config, original: &Object) -> Object {
    let mut spec = original.spec.clone();
    if !spec[ServiceSpec::selector].is_blank() {
        selector::rename_labels(&mut spec[ServiceSpec::selector]);
        *spec[ServiceSpec::selector].entry(marks::CLUSTER) = config.cluster.as_str().into();
        *spec[ServiceSpec::selector].entry(marks::NAMESPACE) =
            original.metadata.namespace.as_str().into();
    }
    for field in EXTERNAL_ADDRESSES
        .iter()
        .filter(|_| !config.allow_external_ips)
    {
        spec.remove(field);
    }
    if !endpoints::is_exposed(&spec) {
        // It may have been defaulted for the addresses that were just removed.
        spec.remove(ServiceSpec::externalTrafficPolicy);
    }
    Object::new(
        metadata::copy(config, resources::SERVICE, &original.metadata),
        spec,
    )
}

/// A copy that a refusal has left behind, without what the operator has since forbidden.
pub fn permitted(config: &Config, mut copy: Object) -> Object {
    for field in EXTERNAL_ADDRESSES
        .iter()
        .filter(|_| !config.allow_external_ips)
    {
        copy.spec.remove(field);
    }
    let before = copy.metadata.clone();
    let mut copy = metadata::without_denied(config, copy);
    if is_balanced(&copy.spec) {
        balancer::keep(config, &before, &mut copy.metadata, |_| true);
    }
    copy
}

/// What was left out of the host's `copy`, which works without it.
pub fn omissions(
    config: &Config,
    original: &Object,
    copy: Option<&Object>,
) -> impl Iterator<Item = Refusal> {
    let unsent = balancer::unsent(&original.metadata, copy);
    let is_dropped = |field: &&str| !config.allow_external_ips && !original.spec[field].is_blank();
    let refusal = |field| {
        Refusal::policy(format!(
            "spec.{field} has no effect: the operator does not allow it"
        ))
    };
    EXTERNAL_ADDRESSES
        .into_iter()
        .filter(is_dropped)
        .map(refusal)
        .chain(metadata::omission(config, &unsent))
}

/// Whether a Service is only another name for something.
pub fn is_external_name(spec: &Value) -> bool {
    spec[ServiceSpec::type_] == "ExternalName"
}

/// Whether a Service has, or will be given, a cluster IP.
pub fn has_address(spec: &Value) -> bool {
    !is_external_name(spec) && spec[ServiceSpec::clusterIP] != "None"
}

fn needs_replacing(
    Update {
        wanted,
        found,
        relation,
        ..
    }: &Update,
) -> bool {
    let class = |spec: &Value| {
        (
            is_external_name(spec),
            spec[ServiceSpec::clusterIP] == "None",
        )
    };
    // A host's webhook may give a load balancer its class only when it is created. So a new one
    // does not take over a reservation or an earlier Service's copy, unless pods depend on that
    // one's address.
    let has_other_class =
        wanted.spec[ServiceSpec::loadBalancerClass] != found.spec[ServiceSpec::loadBalancerClass];
    let is_new_balancer = is_balanced(&wanted.spec)
        && (!is_balanced(&found.spec) || has_other_class)
        && (*relation == marks::Relation::Predecessor || webhook::is_reservation(&found.metadata))
        && marks::recorded_key(&wanted.metadata)
            .and_then(|key| Reserved::of(&key))
            .is_none();
    class(&wanted.spec) != class(&found.spec) || is_new_balancer
}

/// Keeps the class that the host gave a load balancer which named none. It can't be changed.
pub fn keep_class(mut wanted: Object, found: Option<&Object>) -> Object {
    if let Some(found) = found.filter(|_| {
        is_balanced(&wanted.spec) && wanted.spec[ServiceSpec::loadBalancerClass].is_null()
    }) {
        wanted.spec.set(
            ServiceSpec::loadBalancerClass,
            found.spec[ServiceSpec::loadBalancerClass].clone(),
        );
    }
    wanted
}

/// A host Service that lost its selector would keep its last endpoints, which the tenant could not
/// remove. Replacing it would lose its load balancer. So it gets a selector that no pod matches.
/// <https://github.com/kubernetes/kubernetes/issues/118376>
pub fn keep_selecting(mut wanted: Object, found: Option<&Object>) -> Object {
    let selects = |service: &Object| !service.spec[ServiceSpec::selector].is_blank();
    if found.is_some_and(selects)
        && !selects(&wanted)
        && wanted.spec[ServiceSpec::type_] != "ExternalName"
    {
        wanted.spec[ServiceSpec::selector] = json!({marks::NO_POD: "true"});
    }
    wanted
}

/// Whether the virtual Service shows a load balancer's address, and its copy has none.
pub fn lacks_shown_address(original: &Object, host: &Object) -> bool {
    host.status[ServiceStatus::ingress].is_blank()
        && !original.status[ServiceStatus::ingress].is_blank()
}

/// Whether podsyncer wrote the address that a Service shows, going by its `managedFields`.
pub fn wrote_shown_address(service: &Value) -> bool {
    let mut own = service["metadata"]["managedFields"]
        .elements()
        .filter(|entry| entry["manager"] == "podsyncer");
    own.any(|entry| {
        entry
            .pointer("/fieldsV1/f:status/f:loadBalancer/f:ingress")
            .is_some()
    })
}

/// The merge patch that shows the host's load balancer and any refusal on the virtual Service.
pub fn status_patch(
    original: &Object,
    host: Option<&Object>,
    refusal: Option<&Refusal>,
    now: jiff::Timestamp,
) -> Option<Value> {
    let mut status = json!({});
    let shown = &original.status[ServiceStatus::ingress];
    if let Some(host) = host.filter(|_| original.spec[ServiceSpec::type_] == "LoadBalancer") {
        let ingress = &host.status[ServiceStatus::ingress];
        // A server older than `ipMode` drops it, and a newer one fills it in.
        let core = |one: &Value| one.pick(&names!(Ingress: ip, hostname, ports));
        if ingress.elements().map(core).ne(shown.elements().map(core)) {
            status[ServiceStatus::loadBalancer] = json!({"ingress": ingress});
        }
    }

    let old = original.status.condition(marks::SYNCED);
    let old = old.map(|old| {
        (
            old[Condition::reason].text(),
            old[Condition::message].text(),
        )
    });
    if old != refusal.map(|new| (new.reason, new.message.as_str())) {
        let all = original.status[ServiceStatus::conditions].elements();
        let others = all
            .filter(|other| other[Condition::type_] != marks::SYNCED)
            .cloned();
        let new = refusal.map(|Refusal { reason, message }| {
            let now = format!("{now:.0}");
            json!({"type": marks::SYNCED, "status": "False", "reason": reason, "message": message, "lastTransitionTime": now})
        });
        status[ServiceStatus::conditions] = others.chain(new).collect();
    }
    (!status.is_blank())
        .then(|| json!({"metadata": {"resourceVersion": original.metadata.resource_version}, "status": status}))
}

#[cfg(test)]
mod tests;
