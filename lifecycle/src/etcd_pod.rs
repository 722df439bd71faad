//! Runs a stopped control plane's etcd alone.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::error::Result;
use crate::etcd::{self, Etcd};
use crate::host::{COMPONENT, RELEASE};
use crate::tenant::{Tenant, container};
use crate::tunnel::Destination;
use crate::wait::Wait;

const ALONE: Destination = Destination { component: "maintenance", ..etcd::LIVE };

/// Starts the control plane's pod with only its etcd. The host ends it after `lifetime`, if there is one.
pub async fn start(tenant: &Tenant, lifetime: Option<Duration>, wait: &mut Wait<'_>) -> Result<Etcd> {
    stop(tenant, wait).await?;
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
    place.objects::<Pod>().create(&json!({"metadata": metadata, "spec": spec})).await?;
    wait.on(&[ALONE.component]).until("etcd", async || Etcd::open(tenant, ALONE).await).await
}

/// Deletes that pod, if there is one.
pub async fn stop(tenant: &Tenant, wait: &mut Wait<'_>) -> Result<()> {
    let (pods, selector) = (tenant.place.objects::<Pod>(), tenant.place.selector(ALONE.component));
    for pod in pods.list_metadata(&selector).await? {
        pods.delete(&pod, None).await?;
    }
    wait.for_no_pods(&selector).await
}
