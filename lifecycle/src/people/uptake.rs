//! Waits until every server of a tenant's API has taken up a change to the list of people.

use std::time::Duration;

use jiff::Timestamp;
use keys::{KeyPair, Kubeconfig, User};
use kube::client::Body;
use tokio::time::Instant;

use crate::error::{During, Result, require};
use crate::tenant::{Tenant, administrator};
use crate::tunnel::{API, Tunnel};
use crate::wait::Wait;

/// A kubelet may see the pod change before it sees the Secret do, so the pods are touched again.
const REMINDER: Duration = Duration::from_secs(3);
/// No request under `/metrics` wakes a tenant or keeps it awake, and this one has a short answer.
const PATH: &str = "/metrics/probe";

/// What a server makes of a certificate.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Accepted,
    Refused,
}

/// While the tenant sleeps, the syncer is its server. One that starts later reads the list as it
/// is then.
pub async fn until(
    tenant: &Tenant,
    holder: &KeyPair,
    wanted: Verdict,
    wait: &mut Wait<'_>,
) -> Result<()> {
    let keys = tenant.keys();
    let expires = keys::expiry(&holder.certificate)?;
    let kubeconfig = Kubeconfig {
        user: User::Certificate(holder.clone()),
        ..administrator(&keys).await?
    };
    let mut announced: Option<Instant> = None;
    let probe = async || {
        let pods = API.pods(&tenant.place).await?;
        let agreement = all_agree(tenant, &pods, &kubeconfig, wanted).await;
        // A server that is starting may have mounted the old list.
        let is_behind = agreement.is_err() || pods.is_empty();
        if is_behind && announced.is_none_or(|time| time.elapsed() > REMINDER) {
            keys.announce(Timestamp::now()).await?;
            announced = Some(Instant::now());
        }
        // No server will ever accept it now.
        if expires <= Timestamp::now() {
            return Ok(());
        }
        agreement
    };
    let what = match wanted {
        Verdict::Accepted => "the new certificate to be accepted",
        Verdict::Refused => "the revoked certificates to be refused",
    };
    wait.on(&[]).until(what, probe).await
}

async fn all_agree(
    tenant: &Tenant,
    pods: &[String],
    kubeconfig: &Kubeconfig,
    wanted: Verdict,
) -> Result<()> {
    for pod in pods {
        let tunnel = Tunnel::to_pod(&tenant.place, pod, API.port).await?;
        require!(
            verdict(&tunnel, kubeconfig).await? == wanted,
            "the pod {pod} has not read the new list of people"
        );
    }
    Ok(())
}

async fn verdict(tunnel: &Tunnel, kubeconfig: &Kubeconfig) -> Result<Verdict> {
    let step = "try a certificate on the API server";
    let file = kube::config::Kubeconfig::from_yaml(&kubeconfig.write()?).during(step)?;
    let client = tunnel.client(crate::proxy::load(file, None).await.during(step)?)?;
    let request = http::Request::get(PATH).body(Body::empty()).during(step)?;
    Ok(match client.send(request).await.during(step)?.status() {
        http::StatusCode::UNAUTHORIZED => Verdict::Refused,
        _ => Verdict::Accepted,
    })
}
