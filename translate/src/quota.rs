//! The tenant's share of the host: what counts against it, and how the tenant gets to see it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::resources::POD;
use crate::{Key, Meta, Object, marks, quantity};

/// How far DNS may go over a limit on objects. A tenant can pass anything off as DNS, so the
/// chart's ResourceQuota leaves room for this many besides its own.
const DNS_RESERVE: usize = 5;

const SYSTEM: &str = "kube-system";

/// The ResourceQuota of the virtual cluster that shows the host's.
pub fn shown_key() -> Key {
    Key::new(SYSTEM, "podsyncer-host")
}

/// How far a new host object of this resource may go over its limit, so that a tenant that has used
/// everything up still gets its DNS server back, with its token and its files.
pub fn reserve(plural: &str, copy: &Meta) -> usize {
    let is_dns = plural != POD.plural || copy.label("k8s-app") == Some("kube-dns");
    if is_dns && copy.label(marks::NAMESPACE) == Some(SYSTEM) {
        DNS_RESERVE
    } else {
        0
    }
}

/// One limit, and how much of it is taken.
#[derive(Clone, Debug, PartialEq)]
pub struct Allowance {
    /// The limit, as a quantity.
    pub hard: Value,
    /// The use, likewise.
    pub used: Value,
}

impl Allowance {
    fn room(&self) -> f64 {
        quantity::value(&self.hard) - quantity::value(&self.used)
    }
}

/// The status of the quota that the tenant sees. `held` has the syncer's own limits, which leave
/// out the chart's objects. Of several limits on one resource, the one with the least room counts.
///
/// Kubernetes neither enforces nor recounts a resource whose name it does not know:
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/controller/resourcequota/resource_quota_controller.go>
pub fn shown_status(on_host: &[Object], held: Vec<(String, Allowance)>) -> Value {
    let of_quota = |quota: &Object| {
        let limits = quota.status["hard"].as_object().into_iter().flatten();
        let allowance = |(resource, hard): (&String, &Value)| {
            let hard = hard.clone();
            let used = quota.status["used"][resource].clone();
            (resource.clone(), Allowance { hard, used })
        };
        limits.map(allowance).collect::<Vec<_>>()
    };
    let mut tightest = BTreeMap::<String, Allowance>::new();
    for (resource, allowance) in held.into_iter().chain(on_host.iter().flat_map(of_quota)) {
        let known = tightest.get(&resource);
        if known.is_none_or(|known| allowance.room() < known.room()) {
            tightest.insert(resource, allowance);
        }
    }

    let mut status = json!({"hard": {}, "used": {}});
    for (resource, Allowance { hard, used }) in tightest {
        // Such a resource has only whole numbers, and a name of up to 63 characters after its one
        // slash.
        let (name, unit) = match resource.strip_suffix("cpu") {
            Some(start @ ("" | "requests." | "limits.")) => (format!("{start}millicpu"), 0.001),
            _ => (resource.trim_start_matches("count/").replace('/', "."), 1.0),
        };
        if name.len() <= 63 {
            let name = format!("host/{name}");
            status["hard"][&name] = whole(&hard, unit);
            status["used"][&name] = whole(&used, unit);
        }
    }
    status
}

/// A size keeps its suffix.
fn whole(amount: &Value, unit: f64) -> Value {
    match amount.as_str() {
        Some(size) if size.ends_with('i') => size.into(),
        _ => quantity::count(amount, unit).to_string().into(),
    }
}

/// The merge patch that turns the amounts `found` into those `wanted`, unless they are equal. A
/// server writes 1000 as `1k`.
pub fn patch(found: &Value, wanted: &Value) -> Option<Value> {
    let amounts = |list: &Value| -> BTreeMap<String, u64> {
        let entries = list.as_object().into_iter().flatten();
        entries
            .map(|(name, amount)| (name.clone(), quantity::count(amount, 1.0)))
            .collect()
    };
    let before = amounts(found);
    if before == amounts(wanted) {
        return None;
    }
    let mut patch = wanted.clone();
    for name in before.keys().filter(|name| wanted[*name].is_null()) {
        patch[name] = Value::Null;
    }
    Some(patch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tightest_limit_is_shown_under_a_name_that_enforces_nothing() {
        let quota = Object {
            status: json!({
                "hard": {"pods": "28", "requests.cpu": "8", "requests.storage": "1Ti", "count/ingresses.networking.k8s.io": "1k"},
                "used": {"pods": "4", "requests.cpu": "10m", "requests.storage": "5Gi"},
            }),
            ..Object::default()
        };
        let pods = Allowance {
            hard: 3.into(),
            used: 2.into(),
        };
        assert_eq!(
            shown_status(&[quota], vec![("pods".into(), pods)]),
            json!({
                "hard": {"host/pods": "3", "host/requests.millicpu": "8000", "host/requests.storage": "1Ti", "host/ingresses.networking.k8s.io": "1000"},
                "used": {"host/pods": "2", "host/requests.millicpu": "10", "host/requests.storage": "5Gi", "host/ingresses.networking.k8s.io": "0"},
            })
        );
    }

    #[test]
    fn patch_drops_what_is_gone_and_ignores_how_a_number_is_written() {
        assert_eq!(patch(&json!({"a": "1k"}), &json!({"a": "1000"})), None);
        assert_eq!(patch(&Value::Null, &json!({})), None);
        assert_eq!(
            patch(&json!({"a": "1", "b": "2"}), &json!({"a": "1"})),
            Some(json!({"a": "1", "b": null}))
        );
    }
}
