//! The virtual Nodes that stand for the host's.

use std::net::IpAddr;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::descriptor::{Descriptor, Direction, Rule};
use crate::diff::Diff;
use crate::json::{Json, same};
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
    ["architecture", "operatingSystem", "osImage", "kernelVersion", "containerRuntimeVersion", "kubeletVersion"];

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
    let taints = host.spec["taints"].items().iter().map(|taint| taint["key"].text());
    metadata.annotate(SENT_TAINTS, marks::join(taints.chain((host.spec["unschedulable"] == true).then_some(CORDON))));

    let mut status = host.status.pick(&["capacity", "allocatable"]);
    let address_type = if endpoint.address.parse::<IpAddr>().is_ok() { "InternalIP" } else { "Hostname" };
    status["addresses"] = json!([{"type": address_type, "address": endpoint.address}]);
    status["daemonEndpoints"] = json!({"kubeletEndpoint": {"Port": endpoint.port}});
    status["nodeInfo"] = host.status["nodeInfo"].pick(&INFO);
    let mut ready = match host.status["conditions"].find("type", "Ready") {
        Some(ready) => ready.pick(&["type", "status", "reason"]),
        None => json!({"type": "Ready", "status": "True", "reason": "KubeletReady"}),
    };
    ready["lastHeartbeatTime"] = format!("{now:.0}").into();
    ready["lastTransitionTime"] = ready["lastHeartbeatTime"].clone();
    status["conditions"] = json!([ready]);
    Object { metadata, spec: host.spec.pick(&["taints", "unschedulable"]), status, ..Object::default() }
}

/// Who runs the pods of a virtual Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeper {
    /// podsyncer made or adopted the Node.
    Podsyncer,
    /// Someone else made it, and it names no kubelet.
    Nobody,
    /// Someone else made it, and it has a kubelet of its own.
    Kubelet,
}

impl Keeper {
    /// A virtual cluster has one syncer, so a Node from before a new pairing is ours, whatever name it bears. So is
    /// one that has lost its annotation but still leads to us.
    pub fn of(node: &Object, endpoint: &Endpoint) -> Self {
        let port = node.status["daemonEndpoints"]["kubeletEndpoint"]["Port"].as_u64().unwrap_or_default();
        let leads_to_us = port == u64::from(endpoint.port)
            && node.status["addresses"].find("address", &endpoint.address).is_some()
            && node.status["nodeInfo"]["bootID"].is_blank();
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
    let is_hosts = |key: &str| {
        [wanted, found].iter().any(|node| marks::listed(&node.metadata, SENT_TAINTS).any(|sent| sent == key))
    };
    let own =
        found.spec["taints"].items().iter().filter(|taint| taint["key"] != NOT_READY && !is_hosts(taint["key"].text()));
    let taints: Vec<&Value> = own.chain(wanted.spec["taints"].items()).collect();
    let shown = found.spec["taints"].items();
    if taints.len() != shown.len() || !taints.iter().all(|taint| shown.contains(taint)) {
        diff.compare("/spec/taints", &json!(taints), &found.spec["taints"]);
    }
    if is_hosts(CORDON) {
        diff.compare("/spec/unschedulable", &wanted.spec["unschedulable"], &found.spec["unschedulable"]);
    }
    diff
}

/// The changes to a Node's status.
pub fn status_diff(wanted: &Object, found: &Object) -> Diff {
    let mut diff = Diff::default();
    diff.fields(&["status/addresses", "status/daemonEndpoints"], wanted, found);
    // A stand-in has no capacity of its own, and a server fills in `allocatable` from `capacity`.
    for field in
        ["status/capacity", "status/allocatable"].into_iter().filter(|field| !wanted.status[&field[7..]].is_blank())
    {
        diff.fields(&[field], wanted, found);
    }
    if wanted.status["nodeInfo"].entries().any(|(field, value)| !same(value, &found.status["nodeInfo"][field])) {
        diff.fields(&["status/nodeInfo"], wanted, found);
    }
    let ready = |node: &Object| node.status["conditions"].find("type", "Ready").map(|ready| ready["status"].clone());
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
