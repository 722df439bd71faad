//! Which custom resources a tenant has on the host, when no release is left to say so.

use kube::discovery::{self, Scope, verbs};
use translate::config::sync::{CustomResource, Definition};
use translate::{Config, marks};

use crate::error::{During, Result};
use crate::host::Place;
use crate::objects::Objects;
use crate::tenant;

/// The configuration of a virtual cluster that syncs every custom resource of which the host has a
/// copy.
pub async fn with_custom_resources(place: &Place, cluster: &str) -> Result<Config> {
    let client = &place.host.client;
    let selector = format!("{}={cluster}", marks::CLUSTER);
    let mut config = tenant::config(place, cluster)?;
    for group in client
        .list_api_groups()
        .await
        .during("discover the host's kinds")?
        .groups
    {
        let group = match discovery::group(client, &group.name).await {
            // An aggregated API that is down. No definition is behind one.
            Err(kube::Error::Api(status)) if status.code == 503 => continue,
            found => found.during(format!("discover the kinds of {}", group.name))?,
        };
        for (resource, can) in group.resources_by_stability() {
            let Ok(definition) =
                Definition::try_from(format!("{}.{}", resource.plural, resource.group))
            else {
                continue;
            };
            if can.scope != Scope::Namespaced || !can.supports_operation(verbs::DELETE) {
                continue;
            }
            let copies = match Objects::new(client, &resource, &place.namespace)
                .list_metadata(&selector)
                .await
            {
                // RBAC lets nobody grant a syncer what they don't have.
                Err(error) if error.code() == Some(403) => continue,
                listed => listed?,
            };
            if !copies.is_empty() {
                let custom = serde_json::json!({"resource": definition});
                let custom: CustomResource =
                    serde_json::from_value(custom).during("name a custom resource")?;
                config.sync.custom_resources.push(custom);
            }
        }
    }
    Ok(config)
}
