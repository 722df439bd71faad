//! The virtual Nodes that stand for the host's.

use std::net::IpAddr;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::diff::Diff;
use crate::json::Json;
use crate::{Meta, Object, Settings, marks};

/// Where the virtual API server reaches the kubelet endpoint.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// An IP address or DNS name.
    pub address: String,
    /// The port.
    pub port: u16,
}

/// Admission gives every new Node this taint, and a virtual cluster has no controller to lift it.
const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// A Ready Node whose kubelet is the syncer.
pub fn virtual_node(settings: &Settings, endpoint: &Endpoint, name: &str, version: &str, now: Timestamp) -> Object {
    let mut metadata = Meta { name: name.into(), ..Meta::default() };
    metadata.labels.insert("kubernetes.io/os".into(), "linux".into());
    marks::record_keys(&mut metadata);
    metadata.annotate(marks::CLUSTER, settings.cluster.as_str());

    let address_type = if endpoint.address.parse::<IpAddr>().is_ok() { "InternalIP" } else { "Hostname" };
    let now = format!("{now:.0}");
    let status = json!({
        "addresses": [{"type": address_type, "address": endpoint.address}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": endpoint.port}},
        "nodeInfo": {"kubeletVersion": version, "operatingSystem": "linux"},
        "conditions": [{
            "type": "Ready", "status": "True", "reason": "KubeletReady",
            "lastHeartbeatTime": now, "lastTransitionTime": now,
        }],
    });
    Object { metadata, spec: json!({}), status, ..Object::default() }
}

/// The changes to a Node's metadata and spec. The tenant's own labels and taints stay.
pub fn diff(wanted: &Object, found: &Object) -> Diff {
    let mut diff = Diff::metadata(&wanted.metadata, &found.metadata);
    let taints = found.spec["taints"].items().iter().filter(|taint| taint["key"] != NOT_READY).cloned().collect();
    diff.compare("/spec/taints", &taints, &found.spec["taints"]);
    diff
}

/// The merge patch for a Node's status, if it needs one.
pub fn status_patch(wanted: &Object, found: &Object) -> Option<Value> {
    let is_ready = found.status["conditions"].find("type", "Ready").is_some_and(|ready| ready["status"] == "True");
    let is_current = ["addresses", "daemonEndpoints"].iter().all(|field| wanted.status[field] == found.status[field]);
    (!is_ready || !is_current).then(|| json!({"metadata": {"uid": found.metadata.uid}, "status": wanted.status}))
}
