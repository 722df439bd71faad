//! Finds out which of a Node's addresses the virtual API server calls.
//!
//! It takes the first in the order of `--kubelet-preferred-address-types`. No API shows that flag,
//! so podsyncer asks it for a page that no kubelet has, and reads the failure.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::Endpoint;
use crate::fields::{Json, NodeAddress, NodeStatus};
use crate::{Object, marks};

/// A Node's subresource that no kubelet serves.
pub const PATH: &str = "proxy/podsyncer";
/// How the kubelet endpoint's answer to it begins, in every release.
pub const ANSWER: &str = "a virtual node serves only";

/// A Node that leads to the kubelet endpoint, and on which nothing runs. With it, `doctor` tries
/// the address in its flags, and not one that an earlier run left.
pub fn trial_node(endpoint: &Endpoint) -> Value {
    let kind = if endpoint.address.parse::<IpAddr>().is_ok() {
        "InternalIP"
    } else {
        "Hostname"
    };
    json!({
        "metadata": {"generateName": "podsyncer-doctor-"},
        "spec": {"unschedulable": true, "taints": [{"key": marks::DOCTOR, "effect": "NoSchedule"}]},
        "status": {
            "addresses": [{"type": kind, "address": endpoint.address}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": endpoint.port}},
        },
    })
}

/// Whether a Node is such a one.
pub fn is_trial(node: &Object) -> bool {
    !super::is_marked(&node.metadata) && super::has(node, marks::DOCTOR)
}

/// Whom the API server called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// The kubelet endpoint, even if the call failed, as it does while podsyncer's Service has no
    /// ready pod.
    Podsyncer,
    /// The machine.
    Machine,
}

/// Reads the failure of a call to [`PATH`]. None if it shows nothing, as when the API server itself
/// is failing.
pub fn callee(
    node: &Object,
    endpoint: &Endpoint,
    code: Option<u16>,
    message: &str,
) -> Option<Callee> {
    let port = endpoint.port;
    let is_named = |ip: &str| {
        message.contains(&format!(" {ip}:{port}")) || message.contains(&format!("[{ip}]:{port}"))
    };
    let addresses = node.status[NodeStatus::addresses]
        .elements()
        .map(|it| it[NodeAddress::address].text());
    if message.contains(ANSWER) {
        Some(Callee::Podsyncer)
    } else if addresses
        .filter(|address| *address != endpoint.address)
        .any(is_named)
    {
        Some(Callee::Machine)
    } else if message.contains("dial tcp") {
        // If our address is a name, the message has what that resolved to.
        Some(Callee::Podsyncer)
    } else if message == format!("nodes {:?} not found", node.metadata.name) {
        // The Node went just before the call, so nobody was called.
        None
    } else {
        matches!(code, Some(401 | 404)).then_some(Callee::Machine)
    }
}

#[cfg(test)]
mod tests {
    use super::Callee::{Machine, Podsyncer};
    use super::*;
    use crate::testing::object;

    #[test]
    fn only_evidence_says_that_the_machine_was_called() {
        let addresses =
            ["10.0.0.1", "fd00::1", "syncer.demo"].map(|address| json!({"address": address}));
        let node = object(json!({"metadata": {"name": "n1"}, "status": {"addresses": addresses}}));
        let endpoint = Endpoint {
            address: "syncer.demo".into(),
            port: 10250,
        };
        for (code, message, wanted) in [
            (404, "a virtual node serves only logs", Some(Podsyncer)),
            (
                503,
                "dial tcp 10.96.0.7:10250: connect: connection refused",
                Some(Podsyncer),
            ),
            (
                503,
                "dial tcp 110.0.0.1:10250: connect: connection refused",
                Some(Podsyncer),
            ),
            (
                503,
                "dial tcp: lookup syncer.demo: no such host",
                Some(Podsyncer),
            ),
            (
                503,
                "dial tcp 10.0.0.1:10250: connect: connection refused",
                Some(Machine),
            ),
            (503, "dial tcp [fd00::1]:10250: i/o timeout", Some(Machine)),
            (401, "Unauthorized", Some(Machine)),
            (
                503,
                "the server is currently unable to handle the request",
                None,
            ),
            (403, "nodes \"n1\" is forbidden", None),
            (404, "404 page not found", Some(Machine)),
            (404, "nodes \"n1\" not found", None),
            (429, "too many requests", None),
        ] {
            assert_eq!(
                callee(&node, &endpoint, Some(code), message),
                wanted,
                "{message}"
            );
        }
    }
}
