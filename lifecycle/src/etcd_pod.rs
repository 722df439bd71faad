//! Runs a stopped control plane's etcd alone.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use translate::json::Json;

use crate::error::Result;
use crate::etcd::{self, Etcd};
use crate::host::{COMPONENT, RELEASE};
use crate::tenant::{Tenant, container};
use crate::tunnel::Destination;
use crate::wait::Wait;

const ALONE: Destination = Destination { component: "maintenance", ..etcd::LIVE };

/// Creates the control plane's pod with only its etcd, and returns it. This fails while there is such a pod, unless that
/// has ended. The host ends it after `lifetime`, if there is one.
pub async fn create(tenant: &Tenant, lifetime: Option<Duration>) -> Result<Value> {
    let (place, control_plane) = (&tenant.place, tenant.control_plane()?);
    let (template, mut etcd) = (&control_plane["spec"]["template"], container(control_plane, ALONE.container).clone());
    etcd["restartPolicy"].take();
    let mut spec = template["spec"].clone();
    (spec["containers"], spec["initContainers"]) = (json!([etcd]), Value::Null);
    spec["activeDeadlineSeconds"] = json!(lifetime.map(|lifetime| lifetime.as_secs()));
    let metadata = json!({
        "name": format!("{}-{}", tenant.prefix, ALONE.component),
        "labels": {RELEASE: place.name, COMPONENT: ALONE.component},
        "annotations": template["metadata"]["annotations"],
    });
    let pods = place.objects::<Pod>();
    if let Some(ended) = pods.find(metadata.name()).await?.filter(|pod| pod["status"]["phase"] == "Failed") {
        pods.delete(&ended, None).await?;
    }
    pods.create(&json!({"metadata": metadata, "spec": spec})).await
}

/// Waits until that pod's etcd answers.
pub async fn open(tenant: &Tenant, wait: &mut Wait<'_>) -> Result<Etcd> {
    wait.on(&[ALONE.component]).until("etcd", async || Etcd::open(tenant, ALONE).await).await
}

/// Deletes that pod, whoever made it.
pub async fn stop(tenant: &Tenant, wait: &mut Wait<'_>) -> Result<()> {
    let (pods, selector) = (tenant.place.objects::<Pod>(), tenant.place.selector(ALONE.component));
    for pod in pods.list_metadata(&selector).await? {
        pods.delete(&pod, None).await?;
    }
    wait.for_no_pods(&selector).await
}
