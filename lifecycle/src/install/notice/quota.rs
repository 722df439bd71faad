//! Compares a release's new quota with what its namespace holds.

use std::collections::BTreeMap;

use serde_json::Value;
use translate::json::Json;
use translate::{Config, Object, marks, pod, quantity};

use super::Namespace;
use crate::error::{Result, require};

/// The counts to which the syncer holds the tenant.
pub type Limits = BTreeMap<String, usize>;

/// The pods or Secrets that an upgrade adds for a while: its hook, the new syncer, Helm's record.
const UPGRADE_ROOM: f64 = 3.0;

/// What a ResourceQuota would count of the objects that `counts`. None for a resource that only the
/// operator's own choice puts under a quota.
fn used(found: &Namespace, resource: &str, counts: impl Fn(&Object) -> bool) -> Option<f64> {
    let sum = |objects: &[Object], amount: &dyn Fn(&Object) -> f64| {
        objects.iter().filter(|it| counts(it)).map(amount).sum()
    };
    let one = |_: &Object| 1.0;
    Some(match resource {
        "pods" => sum(&found.pods, &|it| (!pod::is_finished(it)).into()),
        "secrets" => sum(&found.secrets, &one),
        "configmaps" => sum(&found.config_maps, &one),
        "services" => sum(&found.services, &one),
        "persistentvolumeclaims" => sum(&found.claims, &one),
        "count/ingresses.networking.k8s.io" => sum(&found.ingresses, &one),
        "services.loadbalancers" => sum(&found.services, &|it| {
            (it.spec["type"] == "LoadBalancer").into()
        }),
        "services.nodeports" => sum(&found.services, &|it| {
            let ports = it.spec["ports"].elements();
            ports
                .map(|port| f64::from(port["nodePort"].is_number()))
                .sum()
        }),
        "requests.storage" => sum(&found.claims, &|it| {
            quantity::value(&it.spec["resources"]["requests"]["storage"])
        }),
        _ => return None,
    })
}

fn quotas(rendered: &[Value]) -> impl Iterator<Item = &Value> {
    let quotas = rendered.iter().filter(|it| it["kind"] == "ResourceQuota");
    quotas.map(|quota| &quota["spec"])
}

/// A line for each limit that the tenant is over already.
pub fn exceeded(
    found: &Namespace,
    config: &Config,
    limits: &Limits,
    rendered: &[Value],
) -> Vec<String> {
    let line = |(resource, hard): (&String, &Value)| {
        // The syncer's own limit is the lower one, and is on the tenant's objects alone.
        let held = limits.get(resource);
        let hard = held.map_or_else(|| hard.clone(), |count| (*count).into());
        let counts = |it: &Object| held.is_none() || marks::is_ours(config, &it.metadata);
        let used = used(found, resource, counts).filter(|it| *it > quantity::value(&hard))?;
        let used = match resource.as_str() {
            "requests.storage" => format!("{}Gi", (used / f64::from(1 << 30)).ceil()),
            _ => used.to_string(),
        };
        let hard = hard.as_str().map_or_else(|| hard.to_string(), Into::into);
        Some(format!(
            "The quota on {resource} is {hard}, and {used} are in use. Those stay, but none is added or replaced. To \
             raise it, set resourceQuota.hard"
        ))
    };
    let limits = quotas(rendered).flat_map(|spec| spec["hard"].entries());
    limits.filter_map(line).collect()
}

/// Helm would create the quota first, and then be unable to finish or to undo the upgrade.
pub fn require_room(found: &Namespace, rendered: &[Value]) -> Result<()> {
    for spec in quotas(rendered).filter(|spec| spec["scopeSelector"].is_null()) {
        for resource in ["pods", "secrets"] {
            let hard = &spec["hard"][resource];
            let used = used(found, resource, |_| true).unwrap_or_default();
            require!(
                hard.is_null() || used + UPGRADE_ROOM <= quantity::value(hard),
                "the namespace holds {used} {resource}, so the quota would have no room for the control plane and the \
                 syncer; pass --set resourceQuota.hard.{resource}={used} or more"
            );
        }
    }
    Ok(())
}
