//! The tenants that a command on many of them acts on.

use k8s_openapi::api::apps::v1::Deployment;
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
    host.reach().await?;
    let own = format!("{RELEASE},{COMPONENT}=syncer");
    let labels = selector.map_or_else(|| own.clone(), |selector| format!("{own},{selector}"));
    let list = async |namespace| {
        Objects::of::<Deployment>(&host.client, namespace)
            .list_metadata(&labels)
            .await
    };
    let syncers = match list(namespace.unwrap_or_default()).await {
        Err(error) if error.code() == Some(403) && namespace.is_none() => {
            let namespace = &host.config.default_namespace;
            progress(&format!(
                "You may not list all namespaces, so this covers only {namespace}; pass -n for another"
            ));
            list(namespace).await?
        }
        listed => listed?,
    };
    let mut places: Vec<_> = syncers
        .iter()
        .map(|syncer| Place {
            host: host.clone(),
            namespace: syncer["metadata"]["namespace"].text().into(),
            name: syncer.label(RELEASE).into(),
            progress,
        })
        .collect();
    places.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    Ok(places)
}
