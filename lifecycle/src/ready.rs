//! The last step of every command that changes a tenant.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ServiceAccount;
use keys::Change;

use crate::dns::Dns;
use crate::error::Result;
use crate::objects::Objects;
use crate::tenant::Tenant;
use crate::wait::Wait;

/// Waits until a pod can be created, and would find its Services.
pub async fn until_usable(tenant: &Tenant, wait: &mut Wait<'_>) -> Result<()> {
    until_pods_start(tenant, wait).await?;
    until_services_are_found(tenant, wait).await
}

/// The first half of that.
pub async fn until_pods_start(tenant: &Tenant, wait: &mut Wait<'_>) -> Result<()> {
    tenant.place.say("Waiting for the syncer");
    wait.for_syncer(tenant).await?;
    if !runs_own_cluster(tenant) {
        return Ok(());
    }
    let session = tenant.as_administrator().await?;
    let accounts = Objects::of::<ServiceAccount>(&session.client, "default");
    let has_account = async || accounts.get("default").await.map(drop);
    wait.until("the default service account", has_account).await
}

/// The second.
pub async fn until_services_are_found(tenant: &Tenant, wait: &mut Wait<'_>) -> Result<()> {
    if !runs_own_cluster(tenant) {
        return Ok(());
    }
    let session = tenant.as_administrator().await?;
    Dns {
        tenant,
        client: &session.client,
    }
    .wait(wait)
    .await?;
    // The syncer would add the address of the new Service `kubernetes` to the certificate, but only
    // at its next check.
    Ok(tenant
        .keys()
        .renew(Change::None, Timestamp::now())
        .await
        .map(drop)?)
}

fn runs_own_cluster(tenant: &Tenant) -> bool {
    tenant.has_control_plane() && tenant.syncer["spec"]["replicas"] != 0
}
