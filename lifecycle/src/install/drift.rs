//! Compares a release's objects with what the host has now.

use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;
use translate::json::Json;

use super::changes;
use crate::error::Result;
use crate::host::Place;
use crate::objects::{Metadata, Objects};
use crate::tenant::Tenant;

/// The Secrets that the chart's hook makes, without the release's prefix.
const KEYS: [&str; 3] = ["authority", "credentials", "kubeconfig"];

/// One line for each of these objects that somebody has deleted or edited.
pub async fn of_objects(
    place: &Place,
    objects: impl Iterator<Item = &Value>,
) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for object in objects {
        match of_object(place, object.clone()).await {
            // What the operator may not change, or the host won't judge, is left to Helm.
            Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {}
            line => lines.extend(line?),
        }
    }
    Ok(lines)
}

/// Likewise for the keys.
pub async fn of_keys(tenant: &Tenant) -> Result<Vec<String>> {
    let secrets = tenant.place.objects::<Secret>();
    let mut lines = Vec::new();
    for suffix in KEYS.iter().filter(|_| tenant.has_control_plane()) {
        let name = format!("{}-{suffix}", tenant.prefix);
        if secrets.find(&name).await?.is_none() {
            lines.push(format!("recreate Secret {name}"));
        }
    }
    Ok(lines)
}

async fn of_object(place: &Place, mut object: Value) -> Result<Option<String>> {
    let api = objects_like(place, &object);
    let Some(mut live) = api.find(object.object_name()).await? else {
        return Ok(Some(format!("recreate {}", changes::title(&object))));
    };
    // Sleep scales it.
    if object["kind"] == "StatefulSet" {
        object["spec"].remove("replicas");
    }
    // Only the host knows its defaults, and that `0.5` is `500m`.
    let mut applied = api.try_apply(&object).await?;
    if applied["metadata"]["resourceVersion"] != live["metadata"]["resourceVersion"] {
        live = api.get(object.object_name()).await?;
    }
    for version in [&mut live, &mut applied] {
        version.remove("status");
        for field in ["generation", "managedFields", "resourceVersion"] {
            version["metadata"].remove(field);
        }
    }
    Ok(changes::of_object("repair", &live, &applied))
}

fn objects_like(place: &Place, object: &Value) -> Objects {
    let api_version = object["apiVersion"].text();
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let kind = GroupVersionKind::gvk(group, version, object["kind"].text());
    let namespace = object["metadata"]["namespace"].text();
    Objects::new(&place.host.client, &ApiResource::from_gvk(&kind), namespace)
}
