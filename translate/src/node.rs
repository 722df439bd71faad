//! The virtual Nodes that stand for the host's.

use std::net::IpAddr;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::descriptor::{Descriptor, Direction, Rule};
use crate::diff::Diff;
use crate::fields::{Json, NodeAddress, NodeCondition, NodeInfo, NodeSpec, NodeStatus, Taint, names, same};
use crate::{Meta, Object, Settings, Strings, marks, resources};

/// Nodes. Reading the host's is optional, so it is not among the rules.
pub const DESCRIPTOR: Descriptor = Descriptor {
    // The proxy is for `podsyncer doctor`.
    extra_rules: &[
        Rule::in_virtual(resources::LEASE, "", "create patch"),
        Rule::in_virtual(resources::NODE, "proxy", "get"),
    ],
    ..Descriptor::new::<Object>(resources::NODE, Direction::Up, "While one of the tenant's pods is on it")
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
const NOT_READY: &str = "node.kubernetes.io/not-ready";
/// Annotation: the keys of the taints that are the host's, and `cordon` if the host cordoned the node.
const SENT_TAINTS: &str = "podsyncer.dev/sent-taints";
const CORDON: &str = "cordon";
/// Of a node's system information, what does not identify the machine.
const INFO: [&str; 6] =
    names!(NodeInfo: architecture, operatingSystem, osImage, kernelVersion, containerRuntimeVersion, kubeletVersion);

/// A host node as it is assumed to be when it can't be read. Its hostname and architecture labels are unknown,
/// and a wrong guess would make a selector that never matches.
pub fn stand_in(name: &str, version: &str) -> Object {
    let labels = Strings::from([("kubernetes.io/os".into(), "linux".into())]);
    let status = json!({"nodeInfo": {"kubeletVersion": version, "operatingSystem": "linux"}});
    Object { metadata: Meta { name: name.into(), labels, ..Meta::default() }, status, ..Object::default() }
}

/// The virtual Node for a host node. Its kubelet is the syncer.
pub fn virtual_node(settings: &Settings, endpoint: &Endpoint, host: &Object, now: Timestamp) -> Object {
    let mut metadata =
        Meta { name: host.metadata.name.clone(), labels: host.metadata.labels.clone(), ..Meta::default() };
    marks::record_keys(&mut metadata);
    metadata.annotate(marks::CLUSTER, settings.cluster.as_str());
    let taints = host.spec[NodeSpec::taints].elements().map(|taint| taint[Taint::key].text());
    let cordon = (host.spec[NodeSpec::unschedulable] == true).then_some(CORDON);
    metadata.annotate(SENT_TAINTS, marks::join(taints.chain(cordon)));

    let mut status = host.status.pick(&names!(NodeStatus: capacity, allocatable));
    let address_type = if endpoint.address.parse::<IpAddr>().is_ok() { "InternalIP" } else { "Hostname" };
    status[NodeStatus::addresses] = json!([{"type": address_type, "address": endpoint.address}]);
    status[NodeStatus::daemonEndpoints] = json!({"kubeletEndpoint": {"Port": endpoint.port}});
    status[NodeStatus::nodeInfo] = host.status[NodeStatus::nodeInfo].pick(&INFO);
    let mut ready = match host.status.condition("Ready") {
        Some(ready) => ready.pick(&names!(NodeCondition: type_, status, reason)),
        None => json!({"type": "Ready", "status": "True", "reason": "KubeletReady"}),
    };
    ready[NodeCondition::lastHeartbeatTime] = format!("{now:.0}").into();
    ready[NodeCondition::lastTransitionTime] = ready[NodeCondition::lastHeartbeatTime].clone();
    status[NodeStatus::conditions] = json!([ready]);
    Object { metadata, spec: host.spec.pick(&names!(NodeSpec: taints, unschedulable)), status, ..Object::default() }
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
    /// A virtual cluster has one syncer, so a Node from before a new pairing is ours, whatever name it bears. So is
    /// one that has lost its annotation but still leads to us.
    pub fn of(node: &Object, endpoint: &Endpoint) -> Self {
        let port = node.status[NodeStatus::kubeletPort].as_u64().unwrap_or_default();
        let leads_to_us = port == u64::from(endpoint.port)
            && node.status[NodeStatus::addresses].find(NodeAddress::address, &endpoint.address).is_some()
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

/// Whether a pod bound to a Node keeps it in use. A DaemonSet's pod is only there because the Node is.
pub fn keeps_in_use(pod: &Meta) -> bool {
    !pod.owner_references.iter().any(|owner| owner.kind == "DaemonSet" && owner.controller == Some(true))
}

/// The changes to a Node's metadata and spec. The tenant's own labels, taints and cordon stay.
pub fn diff(wanted: &Object, found: &Object) -> Diff {
    let mut diff = Diff::metadata(&wanted.metadata, &found.metadata);
    let sent = || [wanted, found].into_iter().flat_map(|node| marks::listed(&node.metadata, SENT_TAINTS));
    let is_hosts = |key: &str| sent().any(|sent| sent == key);
    let shown = found.spec[NodeSpec::taints].items();
    let own = shown.iter().filter(|taint| taint[Taint::key] != NOT_READY && !is_hosts(taint[Taint::key].text()));
    let taints: Vec<&Value> = own.chain(wanted.spec[NodeSpec::taints].items()).collect();
    if taints.len() != shown.len() || !taints.iter().all(|taint| shown.contains(taint)) {
        diff.compare("/spec/taints", &json!(taints), &found.spec[NodeSpec::taints]);
    }
    if is_hosts(CORDON) {
        diff.fields(&["spec/unschedulable"], wanted, found);
    }
    diff
}

/// The changes to a Node's status.
pub fn status_diff(wanted: &Object, found: &Object) -> Diff {
    let mut diff = Diff::default();
    diff.fields(&["status/addresses", "status/daemonEndpoints"], wanted, found);
    // A stand-in has no capacity of its own, and a server fills in `allocatable` from `capacity`.
    for (field, path) in [(NodeStatus::capacity, "status/capacity"), (NodeStatus::allocatable, "status/allocatable")] {
        if !wanted.status[field].is_blank() {
            diff.fields(&[path], wanted, found);
        }
    }
    let (info, shown) = (&wanted.status[NodeStatus::nodeInfo], &found.status[NodeStatus::nodeInfo]);
    if info.entries().any(|(field, value)| !same(value, &shown[field])) {
        diff.fields(&["status/nodeInfo"], wanted, found);
    }
    let ready = |node: &Object| node.status.condition("Ready").map(|ready| ready[NodeCondition::status].clone());
    if ready(wanted) != ready(found) {
        diff.fields(&["status/conditions"], wanted, found);
    }
    diff
}

/// A Node's Lease as of `now`. The garbage collector removes it with the Node.
pub fn lease(node: &Meta, now: Timestamp) -> Value {
    json!({
        "metadata": {"name": node.name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}]},
        "spec": {"holderIdentity": node.name, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": format!("{now:.6}")},
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{apply, object, settings};

    fn node(host_spec: &Value) -> Object {
        let endpoint = Endpoint { address: "syncer.example".into(), port: 1 };
        let host = object(json!({"metadata": {"name": "n1"}, "spec": host_spec}));
        virtual_node(&settings(), &endpoint, &host, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn hosts_taints_and_cordon_come_and_go_while_the_tenants_stay() {
        let taint = |key: &str| json!({"key": key, "effect": "NoSchedule"});
        let (plain, drained) = (node(&json!({})), node(&json!({"taints": [taint("hosts")], "unschedulable": true})));
        let mut shown = plain.clone();
        shown.spec["taints"] = json!([taint(NOT_READY), taint("own")]);

        shown = apply(&shown, &diff(&drained, &shown));
        assert_eq!(shown.spec, json!({"taints": [taint("own"), taint("hosts")], "unschedulable": true}));
        shown = apply(&shown, &diff(&plain, &shown));
        assert_eq!(shown.spec, json!({"taints": [taint("own")]}));

        shown.spec["unschedulable"] = true.into();
        assert!(diff(&plain, &shown).is_empty() && status_diff(&plain, &shown).is_empty());
    }
}
