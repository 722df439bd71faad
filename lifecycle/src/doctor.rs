//! Checks a release from outside: its objects on the host and its certificates, then all that the
//! syncer depends on, then DNS.

mod from_host;
mod store;

use std::collections::BTreeSet;

use http::header::{HeaderValue, USER_AGENT};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use syncer::Options;
use syncer::inspect::{self, Access, Finding, Verdict};
use translate::json::Json;
use translate::service::Reserved;
use translate::sleep::State;
use translate::{marks, resources};

use crate::dns::Dns;
use crate::error::{During, Result, require};
use crate::host::Place;
use crate::objects::Metadata;
use crate::tenant::Tenant;
use crate::tunnel::API_SERVER;
use crate::{enforcement, health};

/// Runs every check that the tenant's state allows, and reports each as it ends. It wakes no tenant,
/// and does not count as a use.
pub async fn run(place: &Place, options: &Options, mut report: impl FnMut(Finding)) -> Result<()> {
    let mut place = place.clone();
    let agent = HeaderValue::from_static(inspect::DOCTOR_AGENT);
    place.host.config.headers.push((USER_AGENT, agent));
    let tenant = Tenant::get(&place).await?;

    let mut faulty = BTreeSet::new();
    for finding in from_host::check(&tenant).await? {
        if finding.verdict != Verdict::Ok {
            faulty.insert(finding.check.clone());
        }
        report(finding);
    }
    // The host's objects name a cause, where a later check would only repeat its effect.
    let report = |finding: Finding| {
        if !faulty.contains(&finding.check) {
            report(finding);
        }
    };
    probe(&tenant, options, report).await
}

/// The checks that read more than `list` does.
async fn probe(tenant: &Tenant, options: &Options, mut report: impl FnMut(Finding)) -> Result<()> {
    let place = &tenant.place;
    let has_control_plane = tenant.control_plane.is_some();
    let upgrade = format!("`podsyncer upgrade {place}`");
    if has_control_plane {
        report(certificates(tenant, &upgrade).await);
    }
    if tenant.sleep_state() == State::FallingAsleep {
        let pods = place
            .objects::<Pod>()
            .list_metadata(&format!("{}={}", marks::CLUSTER, tenant.config()?.cluster))
            .await?;
        let left: Vec<_> = pods.iter().take(3).map(Metadata::object_name).collect();
        let seen = format!(
            "it is falling asleep, and {} pods have yet to stop, such as {}",
            pods.len(),
            left.join(", ")
        );
        let verdict = Verdict::Warning(format!(
            "wait, or call it off with `podsyncer wake {place}`"
        ));
        report(Finding {
            check: "sleep".into(),
            seen,
            verdict,
        });
    } else if tenant.sleep_state().lacks_api() {
        return Ok(());
    }

    report(enforcement::check(tenant).await);
    let clients = tenant.clients().await?;
    inspect::doctor(
        options,
        &clients.virtual_cluster,
        &as_syncer(tenant)?,
        &mut report,
    )
    .await;
    if !has_control_plane || API_SERVER.pod(place).await.is_err() {
        return Ok(());
    }
    let session = tenant.as_administrator().await?;
    let dns = Dns {
        tenant,
        client: &session.client,
    };
    let has_dns = dns.is_installed().await.unwrap_or(true);
    report(if has_dns {
        let fix =
            format!("look at the pods in the virtual kube-system; {upgrade} applies CoreDNS again");
        finding(
            "DNS",
            dns.answers().await.map(|name| format!("{name} resolves")),
            &fix,
        )
    } else {
        let verdict = Verdict::Warning(health::NO_DNS_FIX.into());
        Finding {
            check: "DNS".into(),
            seen: "the virtual cluster has no Service kube-dns".into(),
            verdict,
        }
    });
    let fix = "check that the syncer runs, and any NetworkPolicy between the tenant's pods and the control plane";
    report(finding(
        "pods reach the API",
        pods_reach_api(tenant, has_dns.then_some(&dns)).await,
        fix,
    ));
    Ok(())
}

fn finding(check: &str, outcome: Result<String>, fix: &str) -> Finding {
    let (seen, verdict) = outcome.map_or_else(
        |error| (error.to_string(), Verdict::Failure(fix.into())),
        |seen| (seen, Verdict::Ok),
    );
    Finding {
        check: check.into(),
        seen,
        verdict,
    }
}

/// The host with the syncer's permissions, not the operator's.
fn as_syncer(tenant: &Tenant) -> Result<Access<'static>> {
    let mut config = tenant.place.host.config.clone();
    let account = &tenant.syncer["spec"]["template"]["spec"]["serviceAccountName"];
    config.auth_info.impersonate = Some(format!(
        "system:serviceaccount:{}:{}",
        tenant.place.namespace,
        account.text()
    ));
    config.auth_info.impersonate_groups = None;
    let client = crate::client::new(config).during("load the host's credentials")?;
    Ok(Access::Client(
        client,
        "by impersonating the syncer's service account",
    ))
}

async fn certificates(tenant: &Tenant, upgrade: &str) -> Finding {
    let dates = async {
        let secret = tenant
            .place
            .objects::<Secret>()
            .get(&format!("{}-credentials", tenant.prefix))
            .await?;
        let date = |key| {
            secret
                .annotation(key)
                .parse::<Timestamp>()
                .during(format!("read the annotation {key}"))
        };
        let expires = date(marks::EXPIRES)?.min(keys::expiry(&serving_certificate(tenant).await?)?);
        require!(expires > Timestamp::now(), "one expired at {expires}");
        Ok((expires, date(marks::RENEW_AFTER)?))
    };
    let fix = format!(
        "{upgrade} renews them, and so does a running syncer; if you brought your own CA, renew that"
    );
    match dates.await {
        // The syncer looks twice a minute.
        Ok((expires, due)) if Timestamp::now().duration_since(due).as_secs() > 60 => {
            let seen = format!("one expires at {expires}, and was due for renewal at {due}");
            Finding {
                check: "certificates".into(),
                seen,
                verdict: Verdict::Warning(fix),
            }
        }
        dates => finding(
            "certificates",
            dates.map(|(expires, _)| format!("valid until {expires}")),
            &fix,
        ),
    }
}

async fn serving_certificate(tenant: &Tenant) -> Result<String> {
    Ok(tenant
        .keys()
        .credentials()
        .await?
        .remove("serving.crt")
        .unwrap_or_default())
}

async fn pods_reach_api(tenant: &Tenant, dns: Option<&Dns<'_>>) -> Result<String> {
    let place = &tenant.place;
    let config = tenant.config()?;
    let service = config.host_name(resources::SERVICE, &Reserved::Api.key());
    let address = place.objects::<Service>().get(service.as_str()).await?["spec"]["clusterIP"]
        .text()
        .to_owned();
    let slices = place
        .objects::<EndpointSlice>()
        .list(&format!("kubernetes.io/service-name={service}"))
        .await?;
    let servers = place
        .objects::<Pod>()
        .list(&place.selector("control-plane"))
        .await?;
    let leads_to = |ip: &serde_json::Value| {
        slices
            .iter()
            .flat_map(|slice| slice["endpoints"].items())
            .any(|it| it["addresses"][0] == *ip)
    };
    require!(
        servers
            .iter()
            .any(|pod| pod.is_ready() && leads_to(&pod["status"]["podIP"])),
        "the host's Service {service} leads to no ready API server"
    );
    let is_covered = keys::covers(
        &serving_certificate(tenant).await?,
        std::slice::from_ref(&address),
    )?;
    require!(
        is_covered,
        "the API server's certificate does not cover {address} yet"
    );
    let Some(dns) = dns else {
        return Ok(format!(
            "{address} leads to the API server; no pod was there to try it"
        ));
    };
    dns.follows_api()
        .await
        .map(|()| format!("{address} leads to the API server, and the DNS server's pod follows it"))
}
