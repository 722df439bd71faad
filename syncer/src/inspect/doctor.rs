//! Checks everything that a syncer depends on, and says how to mend what is wrong.

mod ranges;
mod way_back;

use jiff::Timestamp;
use translate::json::Json;
use translate::pod::ephemeral::Api;
use translate::{Kind, Meta, Object, claim, marks, pairing};

use super::{connect, list_ours};
use crate::cache::collection;
use crate::cluster::{self, Cluster};
use crate::features::{Discovered, Features};
use crate::{Options, identity, permissions};

const SUPPORTED: std::ops::RangeInclusive<u32> = 21..=34;

/// How a check went.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// All is well.
    Ok,
    /// It may not work, or could not be checked; with what to do.
    Warning(String),
    /// It does not work; with the fix.
    Failure(String),
}

/// The result of one check.
#[derive(Debug)]
pub struct Finding {
    /// What was checked.
    pub check: String,
    /// What was seen.
    pub seen: String,
    /// What that means.
    pub verdict: Verdict,
}

type Seen = (String, Verdict);
type Checked = Result<Seen, cluster::Error>;

fn ok(seen: impl Into<String>) -> Seen {
    (seen.into(), Verdict::Ok)
}

fn warning(seen: impl Into<String>, advice: impl Into<String>) -> Seen {
    (seen.into(), Verdict::Warning(advice.into()))
}

fn failure(seen: impl Into<String>, fix: impl Into<String>) -> Seen {
    (seen.into(), Verdict::Failure(fix.into()))
}

/// Runs every check that the connections allow, and reports each as it ends.
pub async fn doctor(options: &Options, mut report: impl FnMut(Finding)) {
    let mut note = |check: &str, checked: Checked| {
        let (seen, verdict) = checked.unwrap_or_else(|error| {
            warning(format!("could not be checked: {error}"), "mend the failures above, and run the doctor again")
        });
        report(Finding { check: check.to_owned(), seen, verdict });
    };
    let mut clusters = Vec::new();
    for (side, kubeconfig) in
        [("virtual", Some(&*options.virtual_kubeconfig)), ("host", options.host_kubeconfig.as_deref())]
    {
        let reach = async {
            let cluster = connect(side, kubeconfig).await?;
            Ok::<_, crate::Error>((Features::default().discover(&cluster).await?, cluster))
        };
        match reach.await {
            Ok((features, cluster)) => {
                note(&format!("{side} connection"), Ok(ok(cluster.authority())));
                note(&format!("{side} version"), Ok(version(&features)));
                note(&format!("{side} permissions"), granted(options, &cluster).await);
                note(&format!("{side} ephemeral containers"), Ok(ephemeral(side, &features)));
                clusters.push(cluster);
            }
            Err(error) => {
                let fix = format!("check the server, its CA and the credentials in --{side}-kubeconfig");
                note(&format!("{side} connection"), Ok(failure(error.to_string(), fix)));
            }
        }
    }
    if let [tenant, host] = &clusters[..] {
        note("cluster identity", paired(options, tenant, host).await);
        note("kept claims", kept_claims(options, host).await);
        note("service range", ranges::addresses(options, tenant, host).await);
        note("node port range", ranges::node_ports(options, tenant, host).await);
        note("virtual scheduler", no_scheduler(tenant).await);
        note("kubelet endpoint", way_back::check(options, tenant).await);
    }
}

fn version(features: &Discovered) -> Seen {
    let (first, last) = SUPPORTED.into_inner();
    match features.minor {
        minor if minor < first => failure(&features.version, format!("upgrade to Kubernetes 1.{first} or later")),
        minor if minor > last => warning(&features.version, format!("podsyncer is tested up to Kubernetes 1.{last}")),
        _ => ok(&features.version),
    }
}

async fn granted(options: &Options, cluster: &Cluster) -> Checked {
    let missing = permissions::missing(options, cluster).await?;
    let role = match cluster.side {
        "host" => format!("Role in the namespace {}", options.settings.host_namespace),
        _ => "ClusterRole in the virtual cluster".into(),
    };
    Ok(if missing.is_empty() {
        ok("all granted")
    } else {
        failure(format!("missing: {}", missing.join(", ")), format!("add them to podsyncer's {role}"))
    })
}

fn ephemeral(side: &str, features: &Discovered) -> Seen {
    match features.ephemeral {
        Api::Pod => ok("served"),
        Api::Legacy => ok("served by the API from before 1.22"),
        Api::Disabled => failure(
            "disabled, so kubectl debug can't work",
            format!("pass --feature-gates=EphemeralContainers=true to the {side} cluster's components"),
        ),
    }
}

async fn paired(options: &Options, tenant: &Cluster, host: &Cluster) -> Checked {
    let survey = match identity::survey(&options.settings, tenant, host).await {
        Err(identity::Error::Api(error)) => return Err(error),
        Err(error) => {
            return Ok(warning(error.to_string(), "run the doctor again once the virtual cluster has started"));
        }
        Ok(survey) => survey,
    };
    Ok(match survey.judge(&options.settings, &options.consent) {
        Ok(pairing::Verdict::First) => ok("none on record yet"),
        Ok(pairing::Verdict::Same) => ok("matches the host's record"),
        Ok(pairing::Verdict::Restored) => ok("accepted by --restored-cluster"),
        Ok(pairing::Verdict::New) => ok("accepted by --new-pairing"),
        Err(mismatch) => failure(mismatch.difference, mismatch.advice),
    })
}

async fn kept_claims(options: &Options, host: &Cluster) -> Checked {
    let claims = list_ours(host, &options.settings, Kind::PersistentVolumeClaim).await?;
    let describe = |Object { metadata, .. }: &Object| {
        let (key, kept) = (
            marks::original_key(&options.settings, Kind::PersistentVolumeClaim, metadata)?,
            claim::Kept::of(metadata)?,
        );
        Some(format!("{} (it was {key}; {kept})", metadata.name))
    };
    let kept: Vec<String> = claims.iter().filter_map(describe).collect();
    let advice = format!(
        "a new claim of the old name gets the data with the annotation {}=reuse; podsyncer cleanup --kept-claims deletes it",
        claim::KEPT_DATA
    );
    Ok(if kept.is_empty() { ok("none") } else { warning(kept.join(", "), advice) })
}

/// A scheduler shows by its Lease or, without an election, by what it has written on pods that it could not place.
async fn no_scheduler(tenant: &Cluster) -> Checked {
    let lease = match tenant.read_json(&format!("{}/kube-scheduler", collection(Kind::Lease, "kube-system"))).await {
        Err(error) if error.is_gone() => serde_json::Value::Null,
        other => other?,
    };
    let renewed = lease["spec"]["renewTime"].text().parse::<Timestamp>();
    let is_held = renewed.is_ok_and(|time| time.duration_until(Timestamp::now()).as_secs() < 60);
    let pods = tenant.read_json("/api/v1/pods?limit=200&fieldSelector=status.phase%3DPending").await?;
    let touched = pods["items"].items().iter().map(|pod| &pod["metadata"]);
    let mut touched = touched.filter(|meta| meta["managedFields"].find("manager", "kube-scheduler").is_some());
    let fix = "stop kube-scheduler in the virtual cluster: it binds pods to nodes that the host did not choose";
    Ok(match touched.find_map(|meta| serde_json::from_value::<Meta>(meta.clone()).ok()) {
        _ if is_held => failure("one holds the Lease kube-system/kube-scheduler", fix),
        Some(pod) => failure(format!("one has worked on the pod {}", pod.key()), fix),
        None => ok("no sign of one"),
    })
}

#[test]
fn older_release_fails_and_newer_one_warns() {
    let verdict = |minor| {
        version(&Discovered { ephemeral: Api::Pod, resize_subresource: false, minor, version: String::new() }).1
    };
    assert_eq!(verdict(20), Verdict::Failure("upgrade to Kubernetes 1.21 or later".into()));
    assert_eq!([verdict(21), verdict(34)], [Verdict::Ok, Verdict::Ok]);
    assert!(matches!(verdict(35), Verdict::Warning(_)));
}
