//! Stops a tenant's syncer and control plane, runs its etcd alone, and starts them again.

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use translate::json::Json;

use crate::error::Result;
use crate::etcd::{self, Etcd};
use crate::host::{COMPONENT, RELEASE};
use crate::objects::{MANAGER, Metadata, Objects};
use crate::tenant::{RESTORING, Tenant, container};
use crate::tunnel::Destination;
use crate::wait::Wait;

const ALONE: Destination = Destination { component: "maintenance", ..etcd::LIVE };

/// The value of [`RESTORING`].
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Replicas {
    syncer: u64,
    control_plane: u64,
}

/// A tenant that is stopped. Its pods run on.
pub struct Maintenance<'a> {
    tenant: &'a Tenant,
    replicas: Replicas,
}

impl<'a> Maintenance<'a> {
    pub async fn begin(tenant: &'a Tenant, wait: &mut Wait<'_>) -> Result<Self> {
        let (place, control_plane) = (&tenant.place, tenant.control_plane()?);
        let count = |workload: &Value| workload["spec"]["replicas"].as_u64().unwrap_or(1);
        let replicas = serde_json::from_str(tenant.syncer.annotation(RESTORING))
            .unwrap_or_else(|_| Replicas { syncer: count(&tenant.syncer), control_plane: count(control_plane).max(1) });
        scale_syncer(tenant, 0, Some(json!(replicas).to_string())).await?;
        wait.for_no_pods(&place.selector("syncer")).await?;
        let this = Self { tenant, replicas };
        this.scale_control_plane(0).await?;
        wait.for_no_pods(&place.selector("control-plane")).await.map(|()| this)
    }

    /// Runs the control plane's pod with only its etcd.
    pub async fn etcd(&self, wait: &mut Wait<'_>) -> Result<Etcd> {
        self.stop_etcd(wait).await?;
        let (place, control_plane) = (&self.tenant.place, self.tenant.control_plane()?);
        let (template, mut etcd) =
            (&control_plane["spec"]["template"], container(control_plane, ALONE.container).clone());
        etcd["restartPolicy"].take();
        let mut spec = template["spec"].clone();
        (spec["containers"], spec["initContainers"]) = (json!([etcd]), Value::Null);
        let metadata = json!({
            "name": format!("{}-{}", self.tenant.prefix, ALONE.component),
            "labels": {RELEASE: place.name, COMPONENT: ALONE.component},
            "annotations": template["metadata"]["annotations"],
        });
        place.objects::<Pod>().create(&json!({"metadata": metadata, "spec": spec})).await?;
        wait.on(&[ALONE.component]).until("etcd", async || Etcd::open(self.tenant, ALONE).await).await
    }

    pub async fn start_control_plane(&self, wait: &mut Wait<'_>) -> Result<()> {
        self.stop_etcd(wait).await?;
        self.scale_control_plane(self.replicas.control_plane).await?;
        wait.for_control_plane(self.tenant).await
    }

    /// Starts the syncer.
    pub async fn end(self) -> Result<()> {
        scale_syncer(self.tenant, self.replicas.syncer, None).await
    }

    pub async fn stop_etcd(&self, wait: &mut Wait<'_>) -> Result<()> {
        let (pods, selector) = (self.tenant.place.objects::<Pod>(), self.tenant.place.selector(ALONE.component));
        for pod in pods.list_metadata(&selector).await? {
            pods.delete(&pod, None).await?;
        }
        wait.for_no_pods(&selector).await
    }

    async fn scale_control_plane(&self, replicas: u64) -> Result<()> {
        let (sets, name) = (self.tenant.place.objects::<StatefulSet>(), self.tenant.control_plane()?.object_name());
        change(&sets, name, &json!({"spec": {"replicas": replicas}})).await
    }
}

/// Sets the syncer's replicas and its mark of a restore in one write.
pub async fn scale_syncer(tenant: &Tenant, replicas: u64, mark: Option<String>) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {RESTORING: mark}}, "spec": {"replicas": replicas}});
    change(&tenant.place.objects::<Deployment>(), tenant.syncer.object_name(), &patch).await
}

/// Patches an object and disowns the fields, or Helm's next server-side apply of them would be a conflict.
async fn change(objects: &Objects, name: &str, patch: &Value) -> Result<()> {
    let changed = objects.merge(name, patch).await?;
    let others: Vec<_> =
        changed["metadata"]["managedFields"].items().iter().filter(|it| it["manager"] != MANAGER).collect();
    objects.merge(name, &json!({"metadata": {"managedFields": others}})).await.map(drop)
}
