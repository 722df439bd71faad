//! The kinds that a host namespace can hold, and what it holds of them.

use std::time::Duration;

use kube::api::ApiResource;
use kube::discovery::{Scope, pinned_group, verbs};
use serde_json::Value;
use translate::config::sync::{CustomResource, Definition};
use translate::{Config, marks};

use crate::error::{During, Result, require};
use crate::host::{Host, Place};
use crate::objects::{Metadata, Objects};
use crate::tenant;
use crate::wait::Wait;

const WHAT: &str = "the host's kinds";
/// How long discovery is tried. The host may be busy, or an aggregated API restarting.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Kinds {
    /// Each in the version that the host prefers.
    served: Vec<ApiResource>,
    /// The aggregated APIs that don't answer.
    down: Vec<String>,
}

impl Kinds {
    async fn discover(host: &Host) -> Result<Self> {
        // kube would try an API that is down for minutes.
        let client = host.client_without_retries()?;
        let groups = client.list_api_groups().await;
        let groups = groups.during("list the API groups")?.groups;
        let versions = groups.into_iter().flat_map(|group| group.versions);
        let mut kinds = Self::default();
        for version in std::iter::once("v1".into()).chain(versions.map(|it| it.group_version)) {
            let step = format!("discover {version}");
            let group = pinned_group(&client, &version.parse().during(&step)?).await;
            match group.during(&step) {
                // Its definition is not established yet, or has just gone.
                Err(error) if error.code() == Some(404) => {}
                Err(error) if error.code() == Some(503) => kinds.down.push(version),
                group => {
                    for (resource, can) in group?.recommended_resources() {
                        if can.scope == Scope::Namespaced && can.supports_operation(verbs::DELETE) {
                            kinds.add(resource);
                        }
                    }
                }
            }
        }
        Ok(kinds)
    }

    fn add(&mut self, new: ApiResource) {
        let is_same = |it: &ApiResource| it.group == new.group && it.plural == new.plural;
        if !self.served.iter().any(is_same) {
            self.served.push(new);
        }
    }
}

/// A definition that has gone since discovery has no objects.
async fn list(place: &Place, resource: &ApiResource, labels: &str) -> Result<Vec<Value>> {
    let objects = Objects::new(&place.host.client, resource, &place.namespace);
    match objects.list_metadata(labels).await {
        Err(error) if error.code() == Some(404) => Ok(Vec::new()),
        listed => listed,
    }
}

/// The configuration of a virtual cluster that syncs every custom resource of which the host has a
/// copy. It is for when no release is left to name them.
pub async fn with_custom_resources(place: &Place, cluster: &str) -> Result<Config> {
    let selector = format!("{}={cluster}", marks::CLUSTER);
    let mut config = tenant::config(place, cluster)?;
    // No definition is behind an aggregated API, so those that are down don't matter.
    let kinds = Wait::new(place, PATIENCE)
        .until(WHAT, async || Kinds::discover(&place.host).await)
        .await?;
    for resource in kinds.served {
        let name = format!("{}.{}", resource.plural, resource.group);
        let Ok(definition) = Definition::try_from(name) else {
            continue;
        };
        let copies = match list(place, &resource, &selector).await {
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
    Ok(config)
}

/// An object in the namespace that somebody put there.
pub async fn occupant(place: &Place) -> Result<Option<String>> {
    let all = async || {
        let Kinds { served, down } = Kinds::discover(&place.host).await?;
        require!(down.is_empty(), "no answer from {}", down.join(", "));
        Ok(served)
    };
    let served = Wait::new(place, PATIENCE).until(WHAT, all).await?;
    for resource in served.iter().filter(|it| it.kind != "Event") {
        let is_automatic = |object: &Value| {
            matches!(
                (&*resource.kind, object.object_name()),
                ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt")
            ) || object.annotation("kubernetes.io/service-account.name") == "default"
        };
        let objects = list(place, resource, "").await?;
        if let Some(object) = objects
            .iter()
            .find(|object| !object.is_deleting() && !is_automatic(object))
        {
            return Ok(Some(format!("{} {}", resource.kind, object.object_name())));
        }
    }
    Ok(None)
}
