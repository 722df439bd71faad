//! Stops a tenant's syncer and control plane, runs its etcd alone, and starts them again.

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use serde::{Deserialize, Serialize};
use serde_json::json;
use translate::{marks, sleep};

use crate::error::Result;
use crate::etcd::{Etcd, outside_endpoint};
use crate::etcd_pod;
use crate::objects::{Metadata, parsed};
use crate::sleep::begin_waking;
use crate::tenant::Tenant;
use crate::wait::Wait;

/// The value of [`marks::RESTORING`].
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
        let place = &tenant.place;
        let control_plane = tenant.control_plane()?;
        let syncer = tenant.syncer["spec"]["replicas"].as_u64().unwrap_or(1);
        let replicas = serde_json::from_str(tenant.syncer.annotation(marks::RESTORING))
            .unwrap_or_else(|_| Replicas {
                syncer,
                control_plane: sleep::replicas(&parsed(control_plane)),
            });
        scale_syncer(tenant, 0, Some(json!(replicas).to_string())).await?;
        wait.for_no_pods(&place.selector("syncer")).await?;
        let this = Self { tenant, replicas };
        this.scale_control_plane(0).await?;
        wait.for_no_pods(&place.selector("control-plane"))
            .await
            .map(|()| this)
    }

    /// Runs the control plane's pod with only its etcd, which takes writes even if it was full.
    pub async fn etcd(&self, wait: &mut Wait<'_>) -> Result<Etcd> {
        etcd_pod::stop(self.tenant, wait).await?;
        etcd_pod::create(self.tenant, None).await?;
        let etcd = etcd_pod::open(self.tenant, wait).await?;
        // The user of an outside etcd may have rights to nothing but the tenant's keys.
        let is_own = outside_endpoint(self.tenant.control_plane()?).is_none();
        if is_own && etcd.client.status().await?.is_alarmed {
            etcd_pod::reclaim(self.tenant, &etcd).await?;
        }
        Ok(etcd)
    }

    pub async fn start_control_plane(&self, wait: &mut Wait<'_>) -> Result<()> {
        etcd_pod::reclaim(self.tenant, &etcd_pod::open(self.tenant, wait).await?).await?;
        etcd_pod::stop(self.tenant, wait).await?;
        self.scale_control_plane(self.replicas.control_plane)
            .await?;
        // The tenant may have been falling asleep.
        begin_waking(self.tenant).await?;
        wait.for_control_plane(self.tenant).await
    }

    /// Starts the syncer.
    pub async fn end(self) -> Result<()> {
        scale_syncer(self.tenant, self.replicas.syncer, None).await
    }

    async fn scale_control_plane(&self, replicas: u64) -> Result<()> {
        let sets = self.tenant.place.objects::<StatefulSet>();
        let name = self.tenant.control_plane()?.object_name();
        sets.merge_unowned(name, &json!({"spec": {"replicas": replicas}}))
            .await
    }
}

/// Sets the syncer's replicas and its mark of a restore in one write.
pub async fn scale_syncer(tenant: &Tenant, replicas: u64, mark: Option<String>) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {marks::RESTORING: mark}}, "spec": {"replicas": replicas}});
    tenant
        .place
        .objects::<Deployment>()
        .merge_unowned(tenant.syncer.object_name(), &patch)
        .await
}
