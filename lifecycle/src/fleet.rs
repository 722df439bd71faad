//! The tenants that a command on many of them acts on.

use k8s_openapi::api::apps::v1::Deployment;
use kube::Resource;
use serde_json::Value;
use translate::json::Json;
use translate::marks::{COMPONENT, RELEASE};

use crate::error::Result;
use crate::host::{Host, Place};
use crate::objects::{Metadata, Objects};

/// The installed tenants in a namespace, or in all, sorted by namespace and name. `selector` is for
/// the labels of a tenant's syncer Deployment, which the chart's value `labels` sets.
pub async fn places(
    host: &Host,
    namespace: Option<&str>,
    selector: Option<&str>,
    progress: fn(&str),
) -> Result<Vec<Place>> {
    let own = format!("{COMPONENT}=syncer");
    let labels = selector.map_or_else(|| own.clone(), |selector| format!("{own},{selector}"));
    let found = with::<Deployment>(host, namespace, &labels, progress).await?;
    Ok(found.into_iter().map(|(place, _)| place).collect())
}

/// The tenants that have an object with these labels, each with that object's metadata.
pub(crate) async fn with<K: Resource<DynamicType = ()>>(
    host: &Host,
    namespace: Option<&str>,
    labels: &str,
    progress: fn(&str),
) -> Result<Vec<(Place, Value)>> {
    host.reach().await?;
    let labels = format!("{RELEASE},{labels}");
    let list = async |namespace| {
        Objects::of::<K>(&host.client, namespace)
            .list_metadata(&labels)
            .await
    };
    let objects = match list(namespace.unwrap_or_default()).await {
        Err(error) if error.code() == Some(403) && namespace.is_none() => {
            let namespace = &host.config.default_namespace;
            progress(&format!(
                "You may not list all namespaces, so this covers only {namespace}; pass -n for another"
            ));
            list(namespace).await?
        }
        listed => listed?,
    };
    let placed = |object: Value| {
        let place = Place {
            host: host.clone(),
            namespace: object["metadata"]["namespace"].text().into(),
            name: object.label(RELEASE).into(),
            progress,
        };
        (place, object)
    };
    let mut found: Vec<_> = objects.into_iter().map(placed).collect();
    found.sort_by_key(|(place, _)| (place.namespace.clone(), place.name.clone()));
    Ok(found)
}
