//! The ports of a rule. An empty list stands for all of them.

use serde_json::{Value, json};

use crate::json::Json;

pub fn protocol(port: &Value) -> &str {
    port["protocol"].as_str().unwrap_or("TCP")
}

/// None for a named port.
fn range(port: &Value) -> Option<(u64, u64)> {
    if port["port"].is_null() {
        return Some((1, u16::MAX.into()));
    }
    port["port"]
        .as_u64()
        .map(|first| (first, port["endPort"].as_u64().unwrap_or(first)))
}

/// Whether a list allows a port by its number.
pub fn include(ports: &[Value], wanted: &str, number: u16) -> bool {
    let has = |port: &Value| {
        range(port).is_some_and(|(first, last)| (first..=last).contains(&number.into()))
    };
    ports.is_empty()
        || ports
            .iter()
            .any(|port| protocol(port) == wanted && has(port))
}

/// A port as an API server stores it.
pub fn normal(port: &Value) -> Value {
    let mut normal = json!({"protocol": protocol(port)});
    normal.set("port", port["port"].clone());
    normal.set("endPort", port["endPort"].clone());
    normal
}

/// The pods' port to which a Service's port leads.
pub fn target(port: &Value) -> Value {
    let target = port.lookup("targetPort").unwrap_or(&port["port"]);
    json!({"protocol": protocol(port), "port": target})
}

/// The ports that both lists allow; none if there is no such port.
pub fn intersect(one: &[Value], other: &[Value]) -> Option<Vec<Value>> {
    if one.is_empty() || other.is_empty() {
        return Some(one.iter().chain(other).map(normal).collect());
    }
    let both = |(a, b): (&Value, &Value)| match (range(a), range(b)) {
        _ if protocol(a) != protocol(b) => None,
        _ if b["port"].is_null() || normal(a) == normal(b) => Some(normal(a)),
        _ if a["port"].is_null() => Some(normal(b)),
        (Some(a_range), Some(b_range)) => {
            let first = a_range.0.max(b_range.0);
            let last = a_range.1.min(b_range.1);
            (first <= last).then(|| {
                normal(&json!({"protocol": protocol(a), "port": first, "endPort": (last > first).then_some(last)}))
            })
        }
        _ => None,
    };
    Some(pairs(one, other).filter_map(both).collect::<Vec<_>>()).filter(|ports| !ports.is_empty())
}

/// Whether [`intersect`] may have left something out: only a pod knows which number a name stands
/// for.
pub fn are_incomparable(one: &[Value], other: &[Value]) -> bool {
    let is_open =
        |a: &Value, b: &Value| a["port"].is_null() || b["port"].is_null() || a["port"] == b["port"];
    pairs(one, other).any(|(a, b)| {
        protocol(a) == protocol(b)
            && !is_open(a, b)
            && (a["port"].is_string() || b["port"].is_string())
    })
}

fn pairs<'a>(one: &'a [Value], other: &'a [Value]) -> impl Iterator<Item = (&'a Value, &'a Value)> {
    one.iter()
        .flat_map(move |a| other.iter().map(move |b| (a, b)))
}
