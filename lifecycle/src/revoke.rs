//! Makes every kubeconfig and token of a virtual cluster worthless, and gives its own pods new
//! ones.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use keys::Change;
use kube::Client;
use serde_json::json;
use translate::pod::token;
use translate::{Meta, marks};

use crate::error::{Result, require};
use crate::helm::Record;
use crate::objects::{Metadata, Objects};
use crate::ready::until_usable;
use crate::setup;
use crate::sleep::begin_waking;
use crate::tenant::{Tenant, api_server_flag};
use crate::wait::Wait;

/// Checks that [`run`] can work on a tenant.
pub fn check(tenant: &Tenant) -> Result<()> {
    tenant
        .require_own_keys()
        .and_then(|()| tenant.require_no_restore())
}

/// Revokes, and waits until the tenant works again. `limit` is for each step.
pub async fn run(tenant: &Tenant, limit: Duration) -> Result<()> {
    let place = &tenant.place;
    for record in Record::all(place)
        .await?
        .iter()
        .filter(|record| record.holds_keys())
    {
        place.say(format!(
            "Deleting Helm's revision {}, a rollback to which would bring the old keys back",
            record.revision()
        ));
        record.delete(place).await?;
    }
    place.say("Replacing the keys and restarting the control plane");
    tenant
        .keys()
        .renew(Change::Revoke, Timestamp::now())
        .await?;
    place.say(format!(
        "The metrics token has changed. If a scraper has a copy, give it the new metrics.token from the Secret {}-credentials",
        tenant.prefix
    ));
    if api_server_flag(tenant.control_plane()?, "--oidc-issuer-url").is_some() {
        place.say("Those who sign in through OIDC keep their access; remove them at the issuer");
    }
    begin_waking(tenant).await?;
    let mut wait = Wait::new(place, limit);
    wait.for_control_plane(tenant).await?;

    hand_out_new_keys(tenant, &mut wait).await?;
    setup::catch_up(tenant, limit).await;
    until_usable(tenant, &mut wait).await
}

/// Once the control plane runs with new keys, has everything else follow.
pub(crate) async fn hand_out_new_keys(tenant: &Tenant, wait: &mut Wait<'_>) -> Result<()> {
    let place = &tenant.place;
    let session = tenant.as_administrator().await?;
    wait.until("the new CAs to be published", async || {
        publish_authorities(tenant, &session.client).await
    })
    .await?;
    renew_tokens(tenant).await?;
    // These two would find new credentials by themselves, but only after a minute or two, and
    // CoreDNS no new CA.
    // https://github.com/kubernetes/kubernetes/issues/119483
    let pods = place.objects::<Pod>();
    for pod in pods.list_metadata(&place.selector("syncer")).await? {
        pods.delete(&pod, None).await?;
    }
    let annotations = json!({"kubectl.kubernetes.io/restartedAt": Timestamp::now()});
    let restart = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
    match Objects::of::<Deployment>(&session.client, "kube-system")
        .merge("coredns", &restart)
        .await
    {
        Err(error) if error.code() != Some(404) => {
            place.say(format!("Could not restart CoreDNS: {error}"));
        }
        _ => {}
    }
    Ok(())
}

/// An API server only ever adds to the client CAs that it publishes, and the syncer and extension
/// API servers trust them all. So this takes out the others. It then checks that pods would get the
/// present CA of the API server.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/controlplane/controller/clusterauthenticationtrust/cluster_authentication_trust_controller.go>
pub(crate) async fn publish_authorities(tenant: &Tenant, client: &Client) -> Result<()> {
    let config_maps = Objects::of::<ConfigMap>(client, "kube-system");
    let keys = tenant.keys();
    let authority = keys.authority().await?;
    let data = json!({"client-ca-file": authority.client_cas()?, "requestheader-client-ca-file": authority.front_proxy_ca()?});
    let patch = json!({"data": data});
    config_maps
        .merge("extension-apiserver-authentication", &patch)
        .await?;
    let published = config_maps.get("kube-root-ca.crt").await?;
    let trusted = keys.credentials().await?.remove("ca.crt");
    require!(
        published["data"]["ca.crt"].as_str() == trusted.as_deref(),
        "kube-root-ca.crt still has the old CA"
    );
    Ok(())
}

/// Has the syncer ask for new tokens for all pods.
pub(crate) async fn renew_tokens(tenant: &Tenant) -> Result<()> {
    let secrets = tenant.place.objects::<Secret>();
    for secret in secrets
        .list_metadata(&format!("{}={}", marks::CLUSTER, tenant.config()?.cluster))
        .await?
    {
        if serde_json::from_value::<Meta>(secret["metadata"].clone())
            .is_ok_and(|it| token::pod_key(&it).is_some())
        {
            match secrets
                .merge(secret.object_name(), &token::renew_now())
                .await
            {
                Err(error) if error.code() != Some(404) => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}
