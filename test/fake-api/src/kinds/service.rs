//! Services: defaults, and the allocation of IPv4 cluster IPs and node ports.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::{default, elements};
use crate::call::Call;
use crate::state::State;
use crate::status::Cause;
use crate::{Status, items, remove, text};

const HEALTH_PORT: &str = "healthCheckNodePort";

fn has_cluster_ip(spec: &Value) -> bool {
    spec["type"] != "ExternalName"
}

fn has_node_ports(spec: &Value) -> bool {
    matches!(text(&spec["type"]), "NodePort" | "LoadBalancer")
}

fn is_load_balancer(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer"
}

fn has_health_port(spec: &Value) -> bool {
    is_load_balancer(spec) && spec["externalTrafficPolicy"] == "Local"
}

pub(super) fn admit(
    state: &mut State,
    call: &Call,
    old: Option<&Value>,
    new: &mut Value,
) -> Result<(), Status> {
    if !call.subresource.is_empty() {
        return Ok(());
    }
    if old.is_none() || !is_load_balancer(&new["spec"]) {
        new["status"]["loadBalancer"] = json!({});
    }
    let others: Vec<_> = state
        .store
        .all("services")
        .filter(|other| old.is_none_or(|old| ***other != *old))
        .cloned()
        .collect();
    let others: Vec<&Value> = others.iter().map(|other| &other["spec"]).collect();
    let old = old.map(|old| &old["spec"]);
    let spec = &mut new["spec"];
    set_defaults(spec);
    if let Some(old) = old {
        carry_over(old, spec);
    }
    validate(old, spec).map_err(|cause| Status::invalid(&call.resource, &call.name, cause))?;
    allocate_cluster_ip(state, call, &others, spec)?;
    allocate_node_ports(state, call, &others, spec)
}

fn set_defaults(spec: &mut Value) {
    default(spec, "type", "ClusterIP");
    default(spec, "sessionAffinity", "None");
    for port in elements(spec, "ports") {
        default(port, "protocol", "TCP");
        let number = port["port"].clone();
        default(port, "targetPort", number);
    }
    if has_cluster_ip(spec) {
        default(spec, "internalTrafficPolicy", "Cluster");
        default(spec, "ipFamilyPolicy", "SingleStack");
        default(spec, "ipFamilies", json!(["IPv4"]));
    }
    if has_node_ports(spec) {
        default(spec, "externalTrafficPolicy", "Cluster");
    }
    if is_load_balancer(spec) {
        default(spec, "allocateLoadBalancerNodePorts", true);
    }
}

/// Keeps the allocations that an update leaves out, and drops the unchanged fields that its new
/// type has no use for.
fn carry_over(old: &Value, spec: &mut Value) {
    let mut carry = |fields: &[&str], applies: fn(&Value) -> bool| {
        for (field, value) in fields
            .iter()
            .filter_map(|field| Some((*field, old.get(field)?)))
        {
            if applies(spec) {
                default(spec, field, value.clone());
            } else if spec.get(field) == Some(value) {
                remove(spec, field);
            }
        }
    };
    carry(
        &[
            "clusterIP",
            "clusterIPs",
            "ipFamilies",
            "ipFamilyPolicy",
            "internalTrafficPolicy",
        ],
        has_cluster_ip,
    );
    carry(&["externalTrafficPolicy"], has_node_ports);
    carry(&["allocateLoadBalancerNodePorts"], is_load_balancer);
    carry(&[HEALTH_PORT], has_health_port);

    let keeps_node_ports = has_node_ports(spec);
    for port in elements(spec, "ports") {
        let earlier = items(&old["ports"])
            .iter()
            .find(|earlier| earlier.get("name") == port.get("name"));
        match earlier.and_then(|earlier| earlier.get("nodePort")) {
            Some(number) if keeps_node_ports => default(port, "nodePort", number.clone()),
            Some(number) if port.get("nodePort") == Some(number) => remove(port, "nodePort"),
            _ => {}
        }
    }
}

fn validate(old: Option<&Value>, spec: &Value) -> Result<(), Cause> {
    let asked = json!([spec["clusterIP"]]);
    if !has_cluster_ip(spec) && !spec["clusterIP"].is_null() {
        return Err(Cause::forbidden(
            "spec.clusterIPs",
            "may not be set for ExternalName services",
        ));
    }
    if has_cluster_ip(spec)
        && old.is_some_and(|old| has_cluster_ip(old) && old["clusterIP"] != spec["clusterIP"])
    {
        return Err(Cause::invalid(
            "spec.clusterIPs[0]",
            &asked,
            "may not change once set",
        ));
    }
    if spec
        .get("clusterIPs")
        .is_some_and(|listed| *listed != asked)
    {
        return Err(Cause::invalid(
            "spec.clusterIPs",
            &spec["clusterIPs"],
            "first value must match `clusterIP`",
        ));
    }
    match items(&spec["ports"])
        .iter()
        .position(|port| !port["nodePort"].is_null())
    {
        Some(at) if spec["type"] == "ClusterIP" => Err(Cause::forbidden(
            format!("spec.ports[{at}].nodePort"),
            "may not be used when `type` is 'ClusterIP'",
        )),
        _ => Ok(()),
    }
}

fn allocate_cluster_ip(
    state: &mut State,
    call: &Call,
    others: &[&Value],
    spec: &mut Value,
) -> Result<(), Status> {
    if !has_cluster_ip(spec) {
        return Ok(());
    }
    let range = state.config.cluster_ips.clone();
    let taken: Vec<Ipv4Addr> = others
        .iter()
        .filter_map(|other| text(&other["clusterIP"]).parse().ok())
        .collect();
    let asked = text(&spec["clusterIP"]).to_owned();
    let refuse = |why: String| {
        let cause = Cause::invalid(
            "spec.clusterIPs",
            &json!([asked]),
            format!("failed to allocate IP {asked}: {why}"),
        );
        Err(Status::invalid(&call.resource, &call.name, cause))
    };
    match asked.parse() {
        _ if asked == "None" => {}
        _ if asked.is_empty() => {
            let free: Vec<_> = range.filter(|address| !taken.contains(address)).collect();
            let full = || Status::internal("failed to allocate a serviceIP: range is full");
            spec["clusterIP"] = state.rng.choice(free).ok_or_else(full)?.to_string().into();
        }
        Ok(address) if taken.contains(&address) => {
            return refuse("provided IP is already allocated".into());
        }
        Ok(address) if range.contains(&address) => {}
        _ => {
            let valid = format!(
                "The range of valid IPs is {}-{}",
                range.start(),
                range.end()
            );
            return refuse(format!(
                "the provided IP ({asked}) is not in the valid range. {valid}"
            ));
        }
    }
    spec["clusterIPs"] = json!([spec["clusterIP"]]);
    Ok(())
}

fn node_ports(spec: &Value) -> impl Iterator<Item = u64> {
    items(&spec["ports"])
        .iter()
        .map(|port| &port["nodePort"])
        .chain([&spec[HEALTH_PORT]])
        .filter_map(Value::as_u64)
}

fn allocate_node_ports(
    state: &mut State,
    call: &Call,
    others: &[&Value],
    spec: &mut Value,
) -> Result<(), Status> {
    let range =
        u64::from(*state.config.node_ports.start())..=u64::from(*state.config.node_ports.end());
    let taken: Vec<u64> = others
        .iter()
        .filter(|other| has_node_ports(other))
        .flat_map(|other| node_ports(other))
        .collect();
    let mut own: Vec<u64> = node_ports(spec).collect();
    let mut allocate = |port: &mut Value, field: String| {
        let refuse = |why| {
            Err(Status::invalid(
                &call.resource,
                &call.name,
                Cause::invalid(field, port, why),
            ))
        };
        match port.as_u64() {
            Some(asked) if taken.contains(&asked) => {
                refuse("provided port is already allocated".into())
            }
            Some(asked) if range.contains(&asked) => Ok(()),
            Some(_) => refuse(format!(
                "provided port is not in the valid range. The range of valid ports is {}-{}",
                range.start(),
                range.end()
            )),
            None => {
                let free: Vec<_> = range
                    .clone()
                    .filter(|it| !taken.contains(it) && !own.contains(it))
                    .collect();
                let full = || Status::internal("failed to allocate a nodePort: range is full");
                let chosen = state.rng.choice(free).ok_or_else(full)?;
                own.push(chosen);
                *port = chosen.into();
                Ok(())
            }
        }
    };
    if has_node_ports(spec) {
        for (at, port) in elements(spec, "ports").enumerate() {
            allocate(&mut port["nodePort"], format!("spec.ports[{at}].nodePort"))?;
        }
    }
    if has_health_port(spec) {
        allocate(&mut spec[HEALTH_PORT], format!("spec.{HEALTH_PORT}"))?;
    }
    Ok(())
}
