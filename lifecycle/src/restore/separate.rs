//! Cuts what ties a restored virtual cluster to the release that its backup came from.

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::api::{ApiResource, GroupVersionKind, ListParams};
use kube::{Api, Client, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use translate::json::Json;
use translate::{marks, resources};

use crate::error::{During, Result};
use crate::objects::{Metadata, Objects};
use crate::tenant::Tenant;

/// Replaces what the backup's keys left in the cluster.
pub async fn from_old_keys(tenant: &Tenant, client: &Client) -> Result<()> {
    // Each of these is a way into the original. The controller manager fills in a token that is
    // missing.
    for secret in select::<Secret>(client, "type=kubernetes.io/service-account-token").await? {
        let secrets = Objects::of::<Secret>(client, secret["metadata"]["namespace"].text());
        if secret["immutable"] != true {
            allow_gone(
                secrets
                    .merge(secret.object_name(), &json!({"data": {"token": null}}))
                    .await,
            )?;
            continue;
        }
        allow_gone(
            secrets
                .merge(
                    secret.object_name(),
                    &json!({"metadata": {"finalizers": null}}),
                )
                .await,
        )?;
        secrets.delete(&secret, None).await?;
        let metadata =
            secret["metadata"].pick(&["name", "labels", "annotations", "ownerReferences"]);
        if let Err(error) = secrets
            .create(&json!({"metadata": metadata, "type": secret["type"]}))
            .await
        {
            tenant.place.say(error.to_string());
        }
    }

    // Its own controller might not get to each before the tenant's webhooks are back.
    let trusted = tenant.keys().credentials().await?.remove("ca.crt");
    for found in select::<ConfigMap>(client, "metadata.name=kube-root-ca.crt").await? {
        let config_maps = Objects::of::<ConfigMap>(client, found["metadata"]["namespace"].text());
        if found["data"]["ca.crt"].as_str() != trusted.as_deref()
            && let Err(error) = config_maps
                .merge(found.object_name(), &json!({"data": {"ca.crt": trusted}}))
                .await
        {
            tenant.place.say(error.to_string());
        }
    }

    // A CoreDNS that has outlived its keys would never read the new CA.
    // https://github.com/kubernetes/kubernetes/issues/119483
    let pods = tenant.place.objects::<Pod>();
    let cluster = format!("{}={}", marks::CLUSTER, tenant.config()?.cluster);
    for pod in pods
        .list_metadata(&format!(
            "{cluster},{}=kube-system,k8s-app=kube-dns",
            marks::NAMESPACE
        ))
        .await?
    {
        pods.delete(&pod, None).await?;
    }
    Ok(())
}

/// Keeps a copy's pods from backing up to the repositories of its original's.
pub async fn from_repositories(tenant: &Tenant, client: &Client) -> Result<()> {
    let kind = resources::VOLUME_SYNC;
    let version = kind.api_version.rsplit('/').next().unwrap_or_default();
    let resource = ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk(kind.group(), version, kind.kind),
        kind.plural,
    );
    let all = match Objects::new(client, &resource, "").list("").await {
        Err(error) if error.code() == Some(404) => return Ok(()),
        all => all?,
    };
    let restore_only = json!(["restore"]);
    for sync in all
        .iter()
        .filter(|sync| sync["spec"]["directions"] != restore_only)
    {
        let namespace = sync["metadata"]["namespace"].text();
        let name = sync.object_name();
        Objects::new(client, &resource, namespace)
            .merge(name, &json!({"spec": {"directions": restore_only}}))
            .await?;
        tenant.place.say(format!(
            "The VolumeSync {namespace}/{name} has the original's repository, so its spec.directions is now [restore]"
        ));
    }
    Ok(())
}

async fn select<K>(client: &Client, fields: &str) -> Result<Vec<Value>>
where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + DeserializeOwned + Serialize,
{
    let list = Api::<K>::all(client.clone())
        .list(&ListParams::default().fields(fields))
        .await;
    Ok(list
        .during(format!("list objects of the kind {}", K::kind(&())))?
        .into_iter()
        .map(|it| json!(it))
        .collect())
}

fn allow_gone(outcome: Result<Value>) -> Result<()> {
    match outcome {
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(()),
    }
}
