//! Runs a stopped control plane's etcd alone.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde_json::{Value, json};
use translate::json::Json;
use translate::store::QUOTA_VARIABLE;
use translate::{Owner, marks};

use crate::error::Result;
use crate::etcd::{self, Etcd};
use crate::objects::Metadata;
use crate::tenant::{Tenant, container};
use crate::tunnel::Destination;
use crate::wait::Wait;

const ALONE: Destination = Destination {
    component: "maintenance",
    ..etcd::LIVE
};

/// Creates the control plane's pod with only its etcd, and returns it. This fails while there is
/// such a pod, unless that has ended. The host ends it after `lifetime`, if there is one.
pub async fn create(tenant: &Tenant, lifetime: Option<Duration>) -> Result<Value> {
    let place = &tenant.place;
    let control_plane = tenant.control_plane()?;
    let template = &control_plane["spec"]["template"];
    let mut etcd = container(control_plane, ALONE.container).clone();
    etcd["restartPolicy"].take();
    if let Some(probe) = etcd.lookup_mut("readinessProbe") {
        // Somebody waits for it.
        probe["periodSeconds"] = 1.into();
    }
    if etcd::outside_endpoint(control_plane).is_none() {
        lift_quota(&mut etcd);
    }
    let mut spec = template["spec"].clone();
    spec["containers"] = json!([etcd]);
    spec["initContainers"] = Value::Null;
    spec["activeDeadlineSeconds"] = json!(lifetime.map(|lifetime| lifetime.as_secs()));
    let metadata = json!({
        "name": format!("{}-{}", tenant.prefix, ALONE.component),
        "labels": {marks::RELEASE: place.name, marks::COMPONENT: ALONE.component},
        "annotations": template["metadata"]["annotations"],
    });
    let pods = place.objects::<Pod>();
    if let Some(ended) = pods
        .find(metadata.name())
        .await?
        .filter(|pod| pod["status"]["phase"] == "Failed")
    {
        pods.delete(&ended, None).await?;
    }
    pods.create(&json!({"metadata": metadata, "spec": spec}))
        .await
}

/// While a restore runs, etcd holds the old objects and the new.
fn lift_quota(etcd: &mut Value) {
    // etcd does not start if it gets a setting both as a variable and as a flag.
    // https://github.com/etcd-io/etcd/blob/1640cdb04405/pkg/flags/flag.go
    etcd["args"] = etcd["args"]
        .elements()
        .filter(|it| !it.text().contains("-quota-backend-bytes="))
        .cloned()
        .collect();
    let others = etcd["env"]
        .elements()
        .filter(|it| it.name() != QUOTA_VARIABLE)
        .cloned();
    etcd["env"] = others
        .chain([json!({"name": QUOTA_VARIABLE, "value": "-1"})])
        .collect();
}

/// Gives back the space of what a restore has replaced, and makes sure that the control plane's
/// etcd will have room for the rest. An outside etcd is its operator's to look after.
pub async fn reclaim(tenant: &Tenant, etcd: &Etcd) -> Result<()> {
    let set = tenant.control_plane()?;
    if etcd::outside_endpoint(set).is_some() {
        return Ok(());
    }
    etcd.client.reclaim().await?;
    let size = etcd.client.status().await?.size;
    let owner = Owner::controller(
        "StatefulSet",
        set.object_name(),
        set["metadata"]["uid"].text(),
    );
    let owner = Owner {
        api_version: "apps/v1".into(),
        ..owner
    };
    if let Some(extension) = etcd::quota(set).and_then(|quota| quota.extension(&owner, size)) {
        tenant
            .place
            .objects::<ConfigMap>()
            .upsert(&extension)
            .await?;
    }
    Ok(())
}

/// Waits until that pod's etcd answers.
pub async fn open(tenant: &Tenant, wait: &mut Wait<'_>) -> Result<Etcd> {
    let etcd = wait
        .on(&[ALONE.component])
        .until("etcd", async || Etcd::open(tenant, ALONE).await)
        .await?;
    etcd.once_it_answers(&tenant.place).await
}

/// Deletes that pod, whoever made it.
pub async fn stop(tenant: &Tenant, wait: &mut Wait<'_>) -> Result<()> {
    let pods = tenant.place.objects::<Pod>();
    let selector = tenant.place.selector(ALONE.component);
    for pod in pods.list_metadata(&selector).await? {
        pods.delete(&pod, None).await?;
    }
    wait.for_no_pods(&selector).await
}
