//! Brings a virtual Service's address and node ports into line with the host's.
//!
//! A cluster IP is immutable, but a Service that becomes ExternalName and turns back may take another, and keeps
//! its UID. Between the two writes its spec waits in an annotation, so a crash there loses nothing.

use serde_json::{Value, json};

use super::has_address;
use crate::json::Json;
use crate::{Object, Refusal};

/// Annotation on a virtual Service: the spec to turn back to. Part of the stored format.
const RESTORE: &str = "podsyncer.dev/restore-spec";
const ADDRESS_FIELDS: [&str; 4] = ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"];

/// The Service as the tenant wrote it, even halfway through a repair.
pub fn as_written(mut service: Object) -> Object {
    let saved = service.metadata.annotation(RESTORE).and_then(|saved| serde_json::from_str::<Value>(saved).ok());
    if let Some(spec) = saved.filter(|spec| is_parked(&service) && is_plausible(spec)) {
        service.spec = spec;
    }
    service
}

/// The tenant can write the annotation too, and no API server has validated it.
fn is_plausible(spec: &Value) -> bool {
    let is_object_or_absent = |value: &Value| value.is_null() || value.is_object();
    spec.is_object() && is_object_or_absent(&spec["selector"]) && spec["ports"].items().iter().all(Value::is_object)
}

/// Whether the Service is halfway through a repair.
pub fn is_parked(service: &Object) -> bool {
    service.spec["type"] == "ExternalName" && service.metadata.annotations.contains_key(RESTORE)
}

/// The allocations that a host's rejection is about, as it names them.
fn objections(message: &str) -> impl Iterator<Item = &str> {
    let fields = message.split([' ', ':', ',']).map(|word| word.trim_start_matches('['));
    let is_allocation = |field: &&str| {
        field.starts_with("spec.")
            && (field.contains("clusterIP") || field.contains("ipFamilies") || field.ends_with("odePort"))
    };
    fields.filter(is_allocation).chain(message.contains("HealthCheck NodePort").then_some("spec.healthCheckNodePort"))
}

/// Whether the host's `message` objects to an address or port that its `earlier` messages did not.
pub fn objects_anew(message: &str, earlier: &str) -> bool {
    objections(message).any(|field| !objections(earlier).any(|known| known == field))
}

/// Stops asking for each address or port to which the host's `messages` object. What `found` has is kept.
pub fn relent(mut wanted: Object, found: Option<&Object>, messages: &str) -> Object {
    for field in objections(messages) {
        let index = field.strip_prefix("spec.ports[").and_then(|rest| rest.split_once(']')?.0.parse::<usize>().ok());
        if let Some(port) = index.and_then(|at| wanted.spec.items_mut("ports").get_mut(at)) {
            port.set("nodePort", found.and_then(|found| twin(port, &found.spec)).map(|twin| twin["nodePort"].clone()));
        } else if field == "spec.healthCheckNodePort" {
            wanted.spec.set("healthCheckNodePort", found.map(|found| found.spec["healthCheckNodePort"].clone()));
        } else {
            ADDRESS_FIELDS[..3].iter().for_each(|field| drop(wanted.spec.remove(field)));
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
    if spec["clusterIP"] != host["clusterIP"] || spec["clusterIPs"] != host["clusterIPs"] {
        for field in ADDRESS_FIELDS {
            spec.set(field, host[field].clone());
        }
    }
    if matches!(spec["type"].text(), "NodePort" | "LoadBalancer") {
        for port in spec.items_mut("ports") {
            if let Some(node_port) = twin(port, host).and_then(|twin| twin.get("nodePort")) {
                port["nodePort"] = node_port.clone();
            }
        }
    }
    if !spec["healthCheckNodePort"].is_null() && !host["healthCheckNodePort"].is_null() {
        spec["healthCheckNodePort"] = host["healthCheckNodePort"].clone();
    }
    spec
}

fn twin<'a>(port: &Value, spec: &'a Value) -> Option<&'a Value> {
    spec["ports"].items().iter().find(|twin| twin["port"] == port["port"] && twin["protocol"] == port["protocol"])
}

/// The addresses and node ports that a Service holds, as text.
pub fn held(spec: &Value) -> Vec<String> {
    let addresses = spec["clusterIPs"].items().iter().chain([&spec["clusterIP"]]).filter_map(Value::as_str);
    let ports = spec["ports"].items().iter().map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
    let addresses = addresses.filter(|address| !matches!(*address, "" | "None")).map(str::to_owned);
    let mut held: Vec<String> = addresses.chain(ports.filter_map(|port| Some(port.as_u64()?.to_string()))).collect();
    held.sort();
    held.dedup();
    held
}

/// Whether going from one spec to the other changes an immutable field.
pub fn needs_parking(from: &Value, to: &Value) -> bool {
    ["clusterIP", "clusterIPs", "healthCheckNodePort"].iter().any(|field| from[field] != to[field])
}

/// The JSON Patch that makes a Service ExternalName for a moment.
pub fn park(service: &Object) -> Value {
    let mut annotations = service.metadata.annotations.clone();
    annotations.insert(RESTORE.into(), service.spec.to_string());
    let mut spec = json!({"type": "ExternalName", "externalName": "changing-address.invalid"});
    spec.set("selector", service.spec["selector"].clone());
    spec["ports"] = service.spec["ports"]
        .items()
        .iter()
        .map(|port| port.pick(&["name", "port", "protocol", "targetPort"]))
        .collect();
    rewrite(service, &json!(annotations), &spec)
}

/// The JSON Patch that gives a Service this spec, and ends a repair.
pub fn settle(service: &Object, spec: &Value) -> Value {
    let mut annotations = service.metadata.annotations.clone();
    annotations.remove(RESTORE);
    rewrite(service, &json!(annotations), spec)
}

/// A spec that leaves every allocation to the server.
pub fn unallocated(spec: &Value) -> Value {
    let mut spec = spec.clone();
    for field in ["clusterIP", "clusterIPs", "healthCheckNodePort"] {
        spec.remove(field);
    }
    spec.items_mut("ports").iter_mut().for_each(|port| drop(port.remove("nodePort")));
    spec
}

fn rewrite(service: &Object, annotations: &Value, spec: &Value) -> Value {
    json!([
        {"op": "add", "path": "/metadata/resourceVersion", "value": service.metadata.resource_version},
        {"op": "add", "path": "/metadata/annotations", "value": annotations},
        {"op": "add", "path": "/spec", "value": spec},
    ])
}

/// Tells the tenant which address or port was exchanged, if any was.
pub fn exchange(from: &Value, to: &Value) -> Option<Refusal> {
    let (from, to) = (held(from), held(to));
    let only =
        |these: &[String], not: &[String]| these.iter().filter(|one| !not.contains(one)).cloned().collect::<Vec<_>>();
    let (lost, gained) = (only(&from, &to).join(", "), only(&to, &from).join(", "));
    let message = format!(
        "the address or node port {lost} is already allocated or not available on the host, so the Service has {gained} instead"
    );
    (!lost.is_empty()).then(|| Refusal::new("AddressChanged", message))
}

/// Whether a server's message says that an address or port is outside the range that it allocates from.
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
    use super::*;
    use crate::testing::{patched, service};

    fn node_port(address: &str, port: u16) -> Value {
        json!({"type": "NodePort", "clusterIP": address, "ports": [{"port": 80, "protocol": "TCP", "nodePort": port}]})
    }

    #[test]
    fn repair_that_stops_halfway_loses_nothing() {
        let original = service(node_port("10.96.0.7", 30007));
        let parked = patched(&original, park(&original));
        assert!(is_parked(&parked));
        assert_eq!(as_written(parked.clone()).spec, original.spec);

        let wanted = aligned(&original.spec, &node_port("10.96.0.8", 30008));
        let repaired = patched(&parked, settle(&parked, &wanted));
        assert_eq!((&repaired.spec, &repaired.metadata), (&node_port("10.96.0.8", 30008), &original.metadata));
        assert!(exchange(&original.spec, &wanted).unwrap().message.contains("10.96.0.7, 30007"));
    }

    #[test]
    fn only_what_the_host_objects_to_is_given_up() {
        let (port, address) = ("is invalid: spec.ports[0].nodePort: Invalid value", "[spec.clusterIPs: Invalid value]");
        assert!(objects_anew(address, port) && !objects_anew(port, port) && !objects_anew("exceeded quota", ""));

        let (wanted, found) = (service(node_port("10.96.0.7", 30007)), service(node_port("10.96.0.7", 30009)));
        assert_eq!(held(&relent(wanted.clone(), Some(&found), port).spec), ["10.96.0.7", "30009"]);
        assert_eq!(held(&relent(wanted, None, address).spec), ["30007"]);
    }

    #[test]
    fn forged_annotation_is_ignored() {
        for forged in ["[1]", "{\"selector\": 1}", "{\"ports\": [1]}", "{"] {
            let mut parked = service(json!({"type": "ExternalName"}));
            parked.metadata.annotate(RESTORE, forged);
            assert_eq!(as_written(parked).spec, json!({"type": "ExternalName"}));
        }
    }
}
