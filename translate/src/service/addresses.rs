//! Brings a virtual Service's address and node ports into line with the host's.

use std::collections::BTreeSet;

use serde_json::Value;

use super::has_address;
use crate::fields::{Json, Port, ServiceSpec, names};
use crate::{Object, Refusal};

const ADDRESS_FIELDS: [&str; 4] =
    names!(ServiceSpec: clusterIP, clusterIPs, ipFamilies, ipFamilyPolicy);

/// The allocations that can't be changed in place.
pub(super) const IMMUTABLE: [&str; 3] =
    names!(ServiceSpec: clusterIP, clusterIPs, healthCheckNodePort);

/// Whether a field that the host objects to, such as `spec.ports[0].nodePort`, is an address or a
/// port.
pub fn is_allocation(field: &str) -> bool {
    field.contains("clusterIP") || field.contains("ipFamilies") || field.ends_with("odePort")
}

/// Stops asking for the addresses and ports in these fields, which the host has rejected. What
/// `found` has is kept.
pub fn drop_rejected_allocations(
    mut wanted: Object,
    found: Option<&Object>,
    fields: &[String],
) -> Object {
    for field in fields {
        let index = field
            .strip_prefix("spec.ports[")
            .and_then(|rest| rest.split_once(']')?.0.parse::<usize>().ok());
        if let Some(port) =
            index.and_then(|at| wanted.spec.items_mut(ServiceSpec::ports).get_mut(at))
        {
            let kept = found.and_then(|found| same_port(port, &found.spec));
            port.set(
                Port::nodePort,
                kept.map(|other| other[Port::nodePort].clone()),
            );
        } else if field == "spec.healthCheckNodePort" {
            let kept = found.map(|found| found.spec[ServiceSpec::healthCheckNodePort].clone());
            wanted.spec.set(ServiceSpec::healthCheckNodePort, kept);
        } else {
            ADDRESS_FIELDS[..3]
                .iter()
                .for_each(|field| drop(wanted.spec.remove(field)));
        }
    }
    wanted
}

/// A virtual spec with the host's address and node ports.
pub fn aligned(spec: &Value, host: &Value) -> Value {
    let mut spec = spec.clone();
    if !has_address(&spec) || !has_address(host) {
        return spec;
    }
    if names!(ServiceSpec: clusterIP, clusterIPs)
        .iter()
        .any(|field| spec[field] != host[field])
    {
        for field in ADDRESS_FIELDS {
            spec.set(field, host[field].clone());
        }
    }
    if matches!(spec[ServiceSpec::type_].text(), "NodePort" | "LoadBalancer") {
        for port in spec.items_mut(ServiceSpec::ports) {
            if let Some(node_port) =
                same_port(port, host).and_then(|other| other.lookup(Port::nodePort))
            {
                port[Port::nodePort] = node_port.clone();
            }
        }
    }
    if !spec[ServiceSpec::healthCheckNodePort].is_null()
        && !host[ServiceSpec::healthCheckNodePort].is_null()
    {
        spec[ServiceSpec::healthCheckNodePort] = host[ServiceSpec::healthCheckNodePort].clone();
    }
    spec
}

fn same_port<'a>(port: &Value, spec: &'a Value) -> Option<&'a Value> {
    let is_same = |other: &&Value| {
        [Port::port, Port::protocol]
            .iter()
            .all(|&field| other[field] == port[field])
    };
    spec[ServiceSpec::ports].elements().find(is_same)
}

/// The addresses and node ports that a Service holds, as text. An ExternalName may name node ports,
/// but holds none.
pub fn held(spec: &Value) -> Vec<String> {
    if super::is_external_name(spec) {
        return Vec::new();
    }
    let addresses = spec[ServiceSpec::clusterIPs]
        .elements()
        .chain([&spec[ServiceSpec::clusterIP]])
        .map(Json::text);
    let ports = spec[ServiceSpec::ports]
        .elements()
        .map(|port| &port[Port::nodePort]);
    let ports = ports
        .chain([&spec[ServiceSpec::healthCheckNodePort]])
        .filter_map(Value::as_u64);
    let addresses = addresses
        .filter(|address| !matches!(*address, "" | "None"))
        .map(str::to_owned);
    Vec::from_iter(
        addresses
            .chain(ports.map(|port| port.to_string()))
            .collect::<BTreeSet<_>>(),
    )
}

/// A spec that leaves every allocation to the server.
pub fn unallocated(spec: &Value) -> Value {
    let mut spec = spec.clone();
    for field in IMMUTABLE {
        spec.remove(field);
    }
    spec.items_mut(ServiceSpec::ports)
        .iter_mut()
        .for_each(|port| drop(port.remove(Port::nodePort)));
    spec
}

/// Tells the tenant which address or port was exchanged, if any was.
pub fn exchange(from: &Value, to: &Value) -> Option<Refusal> {
    let from = held(from);
    let to = held(to);
    let only = |these: &[String], not: &[String]| {
        these
            .iter()
            .filter(|one| !not.contains(one))
            .cloned()
            .collect::<Vec<_>>()
    };
    let lost = only(&from, &to).join(", ");
    let gained = only(&to, &from).join(", ");
    let message = format!(
        "the address or node port {lost} is already allocated or not available on the host, so the Service has {gained} instead"
    );
    (!lost.is_empty()).then(|| Refusal::new("AddressChanged", message))
}

/// Whether a server's message says that an address or port is outside the range that it allocates
/// from.
pub fn is_out_of_range(message: &str) -> bool {
    message.contains("valid range") || message.contains("does not match the current range")
}

/// Why a Service's address can't be made to work.
pub fn range_mismatch(host: &Value) -> Refusal {
    let message = format!(
        "this Service is reachable at {}, which is outside the virtual cluster's range: the operator must give both \
         clusters the same --service-cluster-ip-range and --service-node-port-range",
        held(host).join(", ")
    );
    Refusal::new(Refusal::UNSUPPORTED, message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::service;

    fn node_port(address: &str, port: u16) -> Value {
        json!({"type": "NodePort", "clusterIP": address, "ports": [{"port": 80, "protocol": "TCP", "nodePort": port}]})
    }

    #[test]
    fn external_name_holds_no_node_port() {
        let held =
            |kind: &str| held(&serde_json::json!({"type": kind, "ports": [{"nodePort": 30000}]}));
        assert_eq!(
            [held("NodePort"), held("ExternalName")],
            [vec!["30000"], vec![]]
        );
    }

    #[test]
    fn exchange_names_what_was_lost() {
        let from = node_port("10.96.0.7", 30007);
        let host = node_port("10.96.0.8", 30008);
        assert_eq!(aligned(&from, &host), host);
        assert!(
            exchange(&from, &host)
                .unwrap()
                .message
                .contains("10.96.0.7, 30007")
        );
    }

    #[test]
    fn only_what_the_host_objects_to_is_given_up() {
        let port = &["spec.ports[0].nodePort".to_owned()];
        let address = &["spec.clusterIPs".to_owned()];
        assert!(
            is_allocation(&port[0]) && is_allocation(&address[0]) && !is_allocation("spec.type")
        );

        let wanted = service(node_port("10.96.0.7", 30007));
        let found = service(node_port("10.96.0.7", 30009));
        assert_eq!(
            held(&drop_rejected_allocations(wanted.clone(), Some(&found), port).spec),
            ["10.96.0.7", "30009"]
        );
        assert_eq!(
            held(&drop_rejected_allocations(wanted, None, address).spec),
            ["30007"]
        );
    }
}
