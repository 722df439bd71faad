//! Finds out how the host serves each synced resource that is not built in. Anyone may read its
//! discovery.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use engine::cluster::{Cluster, Error};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use serde::de::DeserializeOwned;
use tracing::{debug, warn};
use translate::config::sync::ANY_VERSION;
use translate::kinds::definition;
use translate::{Config, Resource};

/// How often the host is asked while it lacks a resource, and once it has them all. A Role can't
/// watch its definitions.
pub const INTERVALS: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(120)];

/// Each API version in which a cluster serves the resource in namespaces, with its kind, the
/// preferred first.
async fn versions(cluster: &Cluster, resource: Resource) -> Result<Vec<(String, String)>, Error> {
    let mut versions = vec![resource.api_version.to_owned()];
    if resource.api_version.ends_with(ANY_VERSION) {
        let group: APIGroup = listing(cluster, resource.group()).await?;
        let all = group.preferred_version.into_iter().chain(group.versions);
        versions = all.map(|it| it.group_version).collect();
    }
    let mut served = Vec::new();
    for version in versions {
        let list: APIResourceList = listing(cluster, &version).await?;
        let found = list
            .resources
            .into_iter()
            .find(|it| it.name == resource.plural && it.namespaced);
        served.extend(found.map(|found| (version, found.kind)));
    }
    Ok(served)
}

/// What a group or one of its versions holds, which is nothing if it is not found. A group may list
/// a version before that is served, and after.
async fn listing<T: DeserializeOwned + Default>(cluster: &Cluster, name: &str) -> Result<T, Error> {
    match cluster.get_as(&format!("/apis/{name}")).await {
        Err(error) if error.code() == Some(404) => Ok(T::default()),
        found => found,
    }
}

/// The resource as the host serves it, if it does. Nothing converts the tenant's objects, so once
/// the virtual cluster has the resource, only its versions will do.
pub async fn discover(
    host: &Cluster,
    virtual_cluster: Option<&Cluster>,
    resource: Resource,
) -> Result<Option<Resource>, Error> {
    let on_host = versions(host, resource).await?;
    let in_use = match virtual_cluster {
        Some(cluster) => versions(cluster, resource).await?,
        None => Vec::new(),
    };
    let Some((version, kind)) = on_host
        .iter()
        .find(|it| in_use.is_empty() || in_use.contains(it))
        .cloned()
    else {
        if !on_host.is_empty() {
            warn!(
                resource = resource.qualified_name(),
                "the two clusters share no version, so its copies stay as they are"
            );
        }
        return Ok(None);
    };
    // A resource's names are static. These change once or twice in the program's life.
    let known = host.served(resource);
    if (known.api_version, known.kind) != (&version, &kind) {
        host.resolve(
            resource,
            Resource {
                api_version: version.leak(),
                kind: kind.leak(),
                ..resource
            },
        );
    }
    Ok(Some(host.served(resource)))
}

/// Has both clients use what the host serves. Returns whether it serves all custom resources.
pub async fn resolve(config: &Config, virtual_cluster: &Cluster, host: &Cluster) -> bool {
    let mut has_all = true;
    for resource in definition::needed(config)
        .filter(|it| it.api_version.ends_with(ANY_VERSION))
        .collect::<Vec<_>>()
    {
        let found = discover(
            host,
            Some(virtual_cluster).filter(|it| !it.is_stopped()),
            resource,
        )
        .await
        .inspect_err(|error| debug!(%error, "could not discover a resource"));
        match found {
            Ok(Some(served)) => virtual_cluster.resolve(resource, served),
            _ => has_all = false,
        }
    }
    has_all
}

/// Does so for ever, on every replica: a standby reviews requests too.
pub async fn keep_resolved(
    config: &Config,
    virtual_cluster: &Arc<Cluster>,
    host: &Arc<Cluster>,
    mut has_all: bool,
) -> Infallible {
    loop {
        if virtual_cluster.is_stopped() {
            virtual_cluster.until_started().await;
        } else {
            tokio::time::sleep(INTERVALS[usize::from(has_all)]).await;
        }
        has_all = resolve(config, virtual_cluster, host).await;
    }
}
