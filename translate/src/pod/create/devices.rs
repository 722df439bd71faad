//! The ResourceClaims that a pod names.

use serde_json::{Value, json};

use crate::json::Json;
use crate::resources::RESOURCE_CLAIM;
use crate::{Config, Key, Object};

/// The virtual claim behind an entry of a pod's `resourceClaims`.
pub enum PodClaim<'a> {
    /// It names a claim or template of the host, which `--allow-resource-claims` lists.
    OfHost,
    /// This one.
    Named(&'a str),
    /// The virtual controller manager has yet to make it from its template.
    Pending,
}

/// The claim for each of a pod's entries; nothing unless claims are synced.
pub fn of_pod<'a>(config: &'a Config, pod: &'a Object) -> impl Iterator<Item = PodClaim<'a>> {
    pod.spec["resourceClaims"]
        .elements()
        .filter(|_| config.sync.resource_claims.enabled)
        .map(|entry| {
            let claim = entry["resourceClaimName"].as_str();
            let template = entry["resourceClaimTemplateName"].as_str();
            let made = pod.status["resourceClaimStatuses"]
                .named(entry.name())
                .and_then(|it| it["resourceClaimName"].as_str());
            match claim.or(template) {
                Some(name)
                    if config
                        .allow_resource_claims
                        .iter()
                        .any(|listed| listed == name) =>
                {
                    PodClaim::OfHost
                }
                _ => claim.or(made).map_or(PodClaim::Pending, PodClaim::Named),
            }
        })
}

/// Points a host pod's entries at the copies.
pub(crate) fn rename(config: &Config, pod: &Object, spec: &mut Value) {
    for (claim, entry) in of_pod(config, pod).zip(spec.items_mut("resourceClaims")) {
        let name = match claim {
            PodClaim::OfHost => continue,
            PodClaim::Named(name) => name.to_owned(),
            // Only a review or a preview gets here.
            PodClaim::Pending => format!("{}-{}", pod.metadata.name, entry.name()),
        };
        let host = config.host_name(RESOURCE_CLAIM, &Key::new(&pod.metadata.namespace, &name));
        *entry = json!({"name": entry.name(), "resourceClaimName": host.as_str()});
    }
}
