//! The virtual Nodes that stand for the host's.

pub mod probe;
pub mod rules;

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::descriptor::{Descriptor, Direction, Rule};
use crate::diff::Diff;
use crate::fields::{
    Json, NodeAddress, NodeCondition, NodeInfo, NodeSpec, NodeStatus, Taint, names, same,
};
use crate::{Config, Meta, Object, Refusal, Strings, marks, quantity, resources, tolerations};

/// Nodes. Reading the host's is optional, so it is not among the rules.
pub const DESCRIPTOR: Descriptor = Descriptor {
    // The proxy shows whether the virtual API server reaches the kubelet endpoint.
    extra_rules: &[
        Rule::in_virtual(resources::LEASE, "", "create patch"),
        Rule::in_virtual(resources::NODE, "status", "patch"),
        Rule::in_virtual(resources::NODE, "proxy", "get"),
    ],
    ..Descriptor::new::<Object>(
        resources::NODE,
        Direction::Up,
        "While the tenant has a pod on it or has changed it",
    )
};

/// Where the virtual API server reaches the kubelet endpoint.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// An IP address or DNS name.
    pub address: String,
    /// The port.
    pub port: u16,
}

/// How long a node's Lease lasts. It is renewed four times in that span, as a kubelet does.
pub const LEASE_SECONDS: u64 = 40;

/// Admission gives every new Node this taint, and a virtual cluster has no controller to lift it.
/// <https://kubernetes.io/docs/reference/access-authn-authz/admission-controllers/#taintnodesbycondition>
const NOT_READY: &str = "node.kubernetes.io/not-ready";
const CORDON: &str = "cordon";
/// A plain cluster's taint for a node that does not answer. With `NoSchedule` it evicts nothing, and
/// a DaemonSet does not tolerate it by default.
/// <https://kubernetes.io/docs/concepts/workloads/controllers/daemonset/#taints-and-tolerations>
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

/// The label with a node's name. The host's may have another value.
pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";
/// Large, since an API server refuses to resize a pod beyond its Node.
/// <https://github.com/kubernetes/kubernetes/blob/e71b60cd3130/plugin/pkg/admission/podresize/admission.go>
const ASSUMED_CAPACITY: [(&str, &str); 4] = [
    ("cpu", "64"),
    ("memory", "256Gi"),
    ("ephemeral-storage", "500Gi"),
    ("pods", "110"),
];
/// The conditions that a kubelet reports, each as on a healthy node.
const CONDITIONS: [(&str, &str, &str); 4] = [
    ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
    ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
    ("PIDPressure", "False", "KubeletHasSufficientPID"),
    ("Ready", "True", "KubeletReady"),
];
/// The features that a Node declares and that work through podsyncer, in order. An API server
/// refuses a resize for lack of the first three. It would change how it streams for another, which
/// is therefore not here.
const FEATURES: [&str; 6] = [
    "GuaranteedQoSPodCPUResize",
    "InPlacePodLevelResourcesVerticalScaling",
    "InPlacePodVerticalScalingInitContainers",
    "RestartAllContainersOnContainerExits",
    "UserNamespacesHostNetworkSupport",
    "VolumeBindMountOptions",
];
/// The first minor release that stores them by default, and whose kubelets have those for a resize.
pub const FEATURES_SINCE: u32 = 36;
/// Of a node's system information, what does not identify the machine.
const INFO: [&str; 6] = names!(NodeInfo: architecture, operatingSystem, osImage, kernelVersion, containerRuntimeVersion, kubeletVersion);

/// A host node as it is assumed to be when it can't be read. Its `addresses` are those that its
/// pods report.
pub fn assumed(config: &Config, name: &str, version: &str, addresses: &[String]) -> Object {
    let mut labels = Strings::new();
    labels.extend(
        config
            .assumed_nodes
            .labels
            .clone()
            .into_iter()
            .chain(config.node_selector.clone()),
    );
    let own_architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    let [os, architecture] = [("os", "linux"), ("arch", own_architecture)].map(|(key, usual)| {
        let value = labels
            .entry(format!("kubernetes.io/{key}"))
            .or_insert_with(|| usual.into())
            .clone();
        labels.insert(format!("beta.kubernetes.io/{key}"), value.clone());
        value
    });
    labels.extend((name.len() <= 63).then(|| (HOSTNAME.into(), name.into())));

    let configured = config
        .assumed_nodes
        .capacity
        .iter()
        .map(|(name, amount)| (name.as_str(), amount.as_str()));
    let capacity: Value = ASSUMED_CAPACITY.into_iter().chain(configured).collect();
    let minor = version
        .split('.')
        .nth(1)
        .and_then(|minor| minor.parse().ok());
    let status = json!({
        "declaredFeatures": if minor >= Some(FEATURES_SINCE) { &FEATURES[1..3] } else { &[] },
        "addresses": addresses.iter().map(|address| json!({"type": "InternalIP", "address": address})).collect::<Value>(),
        "allocatable": capacity, "capacity": capacity,
        "nodeInfo": {"kubeletVersion": version, "operatingSystem": os, "architecture": architecture},
    });
    Object {
        metadata: Meta {
            name: name.into(),
            labels,
            ..Meta::default()
        },
        status,
        ..Object::default()
    }
}

/// An [`assumed`] node that the host no longer has. It is shown only because pods from before a
/// sleep still name it, and a DaemonSet must not wait for a pod there.
pub fn departed(mut assumed: Object) -> Object {
    assumed.spec[NodeSpec::taints] = json!([{"key": UNREACHABLE, "effect": "NoSchedule"}]);
    assumed
}

/// Whether the operator's selector lets the tenant's pods onto this host Node.
pub fn is_allowed(config: &Config, host: &Meta) -> bool {
    config
        .node_selector
        .iter()
        .all(|(key, value)| host.label(key) == Some(value))
}

/// Whether a pod that tolerates everything could be scheduled on this host Node.
pub fn is_usable(config: &Config, host: &Object) -> bool {
    let given = operators_tolerations(config);
    let cordon = (host.spec[NodeSpec::unschedulable] == true)
        .then(|| json!({"key": tolerations::CORDON, "effect": "NoSchedule"}));
    host.spec[NodeSpec::taints]
        .elements()
        .chain(&cordon)
        .all(|taint| {
            taint[Taint::effect] == "PreferNoSchedule"
                || tolerations::is_allowed(config, taint[Taint::key].text())
                || rules::tolerated_for(&given, taint).is_some()
        })
}

/// The keys of a Node's taints.
pub fn taint_keys(node: &Object) -> Vec<String> {
    let taints = node.spec[NodeSpec::taints].elements();
    taints
        .map(|taint| taint[Taint::key].text().into())
        .collect()
}

fn operators_tolerations(config: &Config) -> Vec<Value> {
    config.tolerations.iter().map(|it| json!(it)).collect()
}

/// The virtual Node for a host node. Its kubelet is the syncer.
///
/// With `real_addresses`, the syncer's address is only its `Hostname`, which an API server tries
/// first by default.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/cmd/kube-apiserver/app/options/options.go>
pub fn virtual_node(
    config: &Config,
    endpoint: &Endpoint,
    host: &Object,
    real_addresses: bool,
    now: Timestamp,
) -> Object {
    let mut metadata = Meta {
        name: host.metadata.name.clone(),
        labels: host.metadata.labels.clone(),
        ..Meta::default()
    };
    marks::record_keys(&mut metadata);
    metadata.annotate(marks::CLUSTER, config.cluster.as_str());

    // Every host pod tolerates these. Shown, they would keep DaemonSets off, and have the virtual
    // cluster evict pods.
    let tolerations = operators_tolerations(config);
    let taints = host.spec[NodeSpec::taints]
        .elements()
        .filter(|taint| rules::tolerated_for(&tolerations, taint) != Some(i64::MAX));
    let mut spec = host.spec.pick(&names!(NodeSpec: unschedulable));
    spec.set(NodeSpec::taints, taints.cloned().collect::<Value>());
    let cordon = (spec[NodeSpec::unschedulable] == true).then_some(CORDON);
    let keys = spec[NodeSpec::taints]
        .elements()
        .map(|taint| taint[Taint::key].text());
    metadata.annotate(marks::SENT_TAINTS, marks::join(keys.chain(cordon)));
    metadata.annotate(marks::SENT_RESOURCES, marks::join(extended(host)));

    let mut status = host.status.pick(&names!(NodeStatus: capacity, allocatable));
    let is_ip = |address: &&Value| {
        matches!(
            address[NodeAddress::type_].text(),
            "InternalIP" | "ExternalIP"
        )
    };
    let mut addresses: Vec<Value> = host.status[NodeStatus::addresses]
        .elements()
        .filter(is_ip)
        .cloned()
        .collect();
    addresses.retain(|_| real_addresses);
    let own_type = if addresses.is_empty() && endpoint.address.parse::<IpAddr>().is_ok() {
        "InternalIP"
    } else {
        "Hostname"
    };
    addresses.push(json!({"type": own_type, "address": endpoint.address}));
    status[NodeStatus::addresses] = addresses.into();
    status[NodeStatus::daemonEndpoints] = json!({"kubeletEndpoint": {"Port": endpoint.port}});
    let is_declared = |feature: &&str| {
        host.status[NodeStatus::declaredFeatures]
            .elements()
            .any(|it| it == feature)
    };
    status.set(
        NodeStatus::declaredFeatures,
        FEATURES.into_iter().filter(is_declared).collect::<Value>(),
    );
    status[NodeStatus::nodeInfo] = host.status[NodeStatus::nodeInfo].pick(&INFO);
    let conditions = CONDITIONS.map(|(kind, status, reason)| {
        let mut condition = match host.status.condition(kind) {
            Some(condition) => condition.pick(&names!(NodeCondition: type_, status, reason)),
            None => json!({"type": kind, "status": status, "reason": reason}),
        };
        for field in [
            NodeCondition::lastHeartbeatTime,
            NodeCondition::lastTransitionTime,
        ] {
            condition[field] = format!("{now:.0}").into();
        }
        condition
    });
    status[NodeStatus::conditions] = conditions.into();
    Object {
        metadata,
        spec,
        status,
        ..Object::default()
    }
}

/// The machine's own internal addresses on a virtual Node; none if it shows only the syncer's.
pub fn real_addresses(node: &Object) -> Vec<String> {
    let addresses = &node.status[NodeStatus::addresses];
    let internal = addresses
        .elements()
        .filter(|it| it[NodeAddress::type_] == "InternalIP" && addresses.items().len() > 1);
    internal
        .map(|it| it[NodeAddress::address].text().into())
        .collect()
}

/// The names of a Node's extended resources.
fn extended(node: &Object) -> impl Iterator<Item = &str> {
    node.status[NodeStatus::capacity]
        .entries()
        .map(|(name, _)| name.as_str())
        .filter(|name| name.contains('/'))
}

/// Who runs the pods of a virtual Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeOwner {
    /// podsyncer made or adopted the Node.
    Podsyncer,
    /// Someone else made it, and it names no kubelet.
    Nobody,
    /// Someone else made it, and it has a kubelet of its own.
    Kubelet,
}

impl NodeOwner {
    /// A virtual cluster has one syncer, so a Node from before a new pairing is ours, whatever name
    /// it bears. So is one that has lost its annotation but still leads to us.
    pub fn of(node: &Object, endpoint: &Endpoint) -> Self {
        let port = node.status[NodeStatus::kubeletPort]
            .as_u64()
            .unwrap_or_default();
        let leads_to_us = port == u64::from(endpoint.port)
            && node.status[NodeStatus::addresses]
                .find(NodeAddress::address, &endpoint.address)
                .is_some()
            && node.status[NodeStatus::bootID].is_blank();
        match port {
            _ if is_marked(&node.metadata) || leads_to_us => Self::Podsyncer,
            0 => Self::Nobody,
            _ => Self::Kubelet,
        }
    }
}

/// Whether a virtual Node has podsyncer's annotation.
pub fn is_marked(node: &Meta) -> bool {
    node.annotation(marks::CLUSTER).is_some()
}

/// Whether a pod bound to a Node keeps it in use. A DaemonSet's pod is only there because the Node
/// is.
pub fn keeps_in_use(pod: &Meta) -> bool {
    !is_of_daemon_set(pod)
}

pub(crate) fn is_of_daemon_set(pod: &Meta) -> bool {
    pod.owner_references
        .iter()
        .any(|owner| owner.kind == "DaemonSet" && owner.controller == Some(true))
}

/// Whether a Node has a taint with this key, or the cordon.
fn has(node: &Object, key: &str) -> bool {
    match key {
        CORDON => node.spec[NodeSpec::unschedulable] == true,
        key => node.spec[NodeSpec::taints].find(Taint::key, key).is_some(),
    }
}

/// A cordon or taint that the tenant set before the host did stays the tenant's, or it would go
/// when the host's does.
fn without_what_the_tenant_set_first(wanted: &Object, found: &Object) -> Object {
    let is_tenants = |key: &str| {
        key != NOT_READY
            && has(found, key)
            && !marks::listed(&found.metadata, marks::SENT_TAINTS).any(|sent| sent == key)
    };
    let mut rest = wanted.clone();
    let sent = marks::listed(&wanted.metadata, marks::SENT_TAINTS).filter(|key| !is_tenants(key));
    rest.metadata
        .annotate(marks::SENT_TAINTS, marks::join(sent));
    rest.spec[NodeSpec::taints]
        .list()
        .retain(|taint| !is_tenants(taint[Taint::key].text()));
    rest
}

/// The changes to a Node's metadata and spec. The tenant's own labels, taints and cordon stay.
pub fn diff(wanted: &Object, found: &Object) -> Diff {
    let wanted = &without_what_the_tenant_set_first(wanted, found);
    // A resource that the host has lost stays on record until it has left the status, or it would
    // pass for the tenant's.
    let leaving = extended(found).filter(|name| {
        marks::listed(&found.metadata, marks::SENT_RESOURCES).any(|sent| sent == *name)
    });
    let mut metadata = wanted.metadata.clone();
    metadata.annotate(
        marks::SENT_RESOURCES,
        marks::join(
            extended(wanted)
                .chain(leaving)
                .collect::<BTreeSet<_>>()
                .into_iter(),
        ),
    );
    let mut diff = Diff::metadata(&metadata, &found.metadata);
    let sent = || {
        [wanted, found]
            .into_iter()
            .flat_map(|node| marks::listed(&node.metadata, marks::SENT_TAINTS))
    };
    let is_hosts = |key: &str| sent().any(|sent| sent == key);
    let shown = found.spec[NodeSpec::taints].items();
    let own = shown
        .iter()
        .filter(|taint| taint[Taint::key] != NOT_READY && !is_hosts(taint[Taint::key].text()));
    let taints: Vec<&Value> = own.chain(wanted.spec[NodeSpec::taints].items()).collect();
    if taints.len() != shown.len() || !taints.iter().all(|taint| shown.contains(taint)) {
        diff.compare(
            "/spec/taints",
            &json!(taints),
            &found.spec[NodeSpec::taints],
        );
    }
    if is_hosts(CORDON) {
        diff.fields(&["spec/unschedulable"], wanted, found);
    }
    diff
}

/// The changes to a Node's status. The tenant's own resources and conditions stay.
pub fn status_diff(wanted: &Object, found: &Object) -> Diff {
    let mut diff = Diff::default();
    diff.fields(
        &[
            "status/addresses",
            "status/daemonEndpoints",
            "status/declaredFeatures",
        ],
        wanted,
        found,
    );
    for field in [NodeStatus::capacity, NodeStatus::allocatable] {
        let mut amounts = wanted.status[field].clone();
        let shown = &found.status[field];
        // As a kubelet does, all of such a resource is made allocatable.
        rules::own_resources(found)
            .for_each(|(name, amount)| *amounts.entry(name) = amount.clone());
        // A server rewrites 1024Mi as 1Gi, and fills in `allocatable` from `capacity`.
        // https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/apis/core/v1/defaults.go
        let values = |amounts: &Value| {
            amounts
                .entries()
                .map(|(name, it)| (name.clone(), quantity::count(it, 1e-3)))
                .collect::<Vec<_>>()
        };
        if values(&amounts) != values(shown) && !wanted.status[field].is_blank() {
            diff.compare(format_args!("/status/{}", field.0), &amounts, shown);
        }
    }
    let info = &wanted.status[NodeStatus::nodeInfo];
    let shown = &found.status[NodeStatus::nodeInfo];
    if info
        .entries()
        .any(|(field, value)| !same(value, &shown[field]))
    {
        diff.fields(&["status/nodeInfo"], wanted, found);
    }
    let wanted = &wanted.status[NodeStatus::conditions];
    let shown = &found.status[NodeStatus::conditions];
    let current = |new: &Value| {
        let old = shown.find(NodeCondition::type_, new[NodeCondition::type_].text());
        old.filter(|old| old[NodeCondition::status] == new[NodeCondition::status])
    };
    if wanted.elements().any(|new| current(new).is_none()) {
        let own = shown.elements().filter(|old| {
            wanted
                .find(NodeCondition::type_, old[NodeCondition::type_].text())
                .is_none()
        });
        let merged = own
            .chain(wanted.elements().map(|new| current(new).unwrap_or(new)))
            .cloned()
            .collect();
        diff.compare("/status/conditions", &merged, shown);
    }
    diff
}

/// Tells a tenant who changes what is the host's on a Node that the change will be undone.
pub(crate) fn undone(new: &Object, old: &Object) -> Option<Refusal> {
    let labels = marks::listed(&new.metadata, marks::SENT_LABELS).filter(|key| {
        old.metadata
            .label(key)
            .is_some_and(|value| new.metadata.label(key) != Some(value))
    });
    let taints = marks::listed(&new.metadata, marks::SENT_TAINTS)
        .filter(|key| has(old, key) && !has(new, key));
    let changed = marks::join(labels.chain(taints));
    let message =
        || format!("these come from the host's Node, and podsyncer will put them back: {changed}");
    (!changed.is_empty()).then(|| Refusal::new(Refusal::UNSUPPORTED, message()))
}

/// A Node's Lease as of `now`. The garbage collector removes it with the Node.
pub fn lease(node: &Meta, now: Timestamp) -> Value {
    json!({
        "metadata": {"name": node.name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}]},
        "spec": {"holderIdentity": node.name, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": format!("{now:.6}")},
    })
}

#[cfg(test)]
mod tests;
