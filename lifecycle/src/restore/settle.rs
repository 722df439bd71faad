//! Waits for what the syncer has to change in a restored cluster before it works.

use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Service;
use kube::Client;
use translate::admission::exemption::exempted;
use translate::service::{addresses, parking};
use translate::{Object, resources};

use crate::error::{Result, require};
use crate::objects::{Objects, parsed};
use crate::tenant::Tenant;
use crate::volume::copies;
use crate::wait::Wait;

/// How long a tenant's own webhook may take to start. It may have been down when the backup was
/// made.
const WEBHOOK_PATIENCE: Duration = Duration::from_secs(60);

/// Returns the names of the tenant's webhooks that are still down.
pub async fn run(tenant: &Tenant, wait: &mut Wait<'_>) -> Result<Vec<String>> {
    if tenant.syncer["spec"]["replicas"] == 0 {
        return Ok(Vec::new());
    }
    let session = tenant.as_administrator().await?;
    wait.on(&["syncer"])
        .until("the Services", async || {
            have_their_addresses(tenant, &session.client).await
        })
        .await?;
    let are_up = async || {
        require!(
            webhooks_down(&session.client).await?.is_empty(),
            "one has no ready pod"
        );
        Ok(())
    };
    match Wait::new(&tenant.place, WEBHOOK_PATIENCE)
        .until("the webhooks", are_up)
        .await
    {
        Ok(()) => Ok(Vec::new()),
        Err(_) => webhooks_down(&session.client).await,
    }
}

async fn webhooks_down(client: &Client) -> Result<Vec<String>> {
    let mut all = Objects::of::<MutatingWebhookConfiguration>(client, "")
        .list("")
        .await?;
    all.extend(
        Objects::of::<ValidatingWebhookConfiguration>(client, "")
            .list("")
            .await?,
    );
    let all: Vec<Object> = all.iter().map(parsed).collect();
    Ok(all.iter().flat_map(exempted).map(str::to_owned).collect())
}

/// The original may still hold the addresses that the backup shows. A Service with no copy is one
/// that the host refuses.
async fn have_their_addresses(tenant: &Tenant, client: &Client) -> Result<()> {
    let config = tenant.config()?;
    let copies: Vec<Object> = copies::<Service>(tenant)
        .await?
        .iter()
        .map(parsed)
        .collect();
    for service in Objects::of::<Service>(client, "")
        .list("")
        .await?
        .iter()
        .map(parsed)
    {
        let key = service.metadata.key();
        let name = config.host_name(resources::SERVICE, &key);
        let copy = copies
            .iter()
            .find(|copy| copy.metadata.name == name.as_str());
        let shows_it =
            copy.is_none_or(|copy| addresses::aligned(&service.spec, &copy.spec) == service.spec);
        require!(
            shows_it && !parking::is_parked(&service),
            "the Service {key} does not have its new address yet"
        );
    }
    Ok(())
}
