//! Checks everything that a syncer depends on, and says how to mend what is wrong.

mod endpoint;
mod kinds;
mod ranges;

use std::sync::Arc;

use engine::cluster::{self, Cluster};
use engine::{Api, Discovery, Parts, Server, Virtual, clock, lease};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::{ObjectList, PartialObjectMeta};
use model::Side;
use translate::debug::ephemeral;
use translate::kinds::{SyncedKind, definition, from_host};
use translate::resources::{CLAIM, LEASE, POD};
use translate::{Key, Object, claim, marks, pairing};

pub use self::ranges::Ranges;
use super::{Access, connect};
use crate::controllers::api_of;
use crate::error::Error;
use crate::options::Options;
use crate::pairing::{gather, list_ours};
use crate::permissions;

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
pub async fn doctor(
    options: &Options,
    virtual_cluster: &Access<'_>,
    host: &Access<'_>,
    mut report: impl FnMut(Finding),
) {
    let mut note = |check: &str, checked: Checked| {
        let (seen, verdict) = checked.unwrap_or_else(|error| {
            warning(
                format!("could not be checked: {error}"),
                "mend the failures above, and run the doctor again",
            )
        });
        report(Finding {
            check: check.to_owned(),
            seen,
            verdict,
        });
    };
    let mut clusters = Vec::new();
    for (side, access) in [(Side::Virtual, virtual_cluster), (Side::Host, host)] {
        let reach = async {
            let cluster = connect(side, access).await?;
            Ok::<_, Error>((Discovery::new(&cluster).refresh().await?, cluster))
        };
        match reach.await {
            Ok((server, cluster)) => {
                let way = if let Access::Client(_, way) = access {
                    (*way).to_owned()
                } else {
                    cluster.authority()
                };
                note(&format!("{side} connection"), Ok(ok(way)));
                note(
                    &format!("{side} version"),
                    Ok(version(server.minor, &server.version)),
                );
                note(
                    &format!("{side} permissions"),
                    granted(options, &cluster).await,
                );
                note(
                    &format!("{side} ephemeral containers"),
                    Ok(ephemeral(side, &server)),
                );
                clusters.push(cluster);
            }
            Err(error) => {
                let fix = match access {
                    Access::Kubeconfig(_) => {
                        format!(
                            "check the server, its CA and the credentials in --{side}-kubeconfig"
                        )
                    }
                    Access::Client(_, way) => {
                        format!("mend the failures above; this was tried {way}")
                    }
                };
                note(
                    &format!("{side} connection"),
                    Ok(failure(error.to_string(), fix)),
                );
            }
        }
    }
    if let [virtual_cluster, host] = &clusters[..] {
        note(
            "cluster identity",
            paired(options, virtual_cluster, host).await,
        );
        note("kept claims", kept_claims(options, host).await);
        for kind in translate::kinds::enabled(&options.config)
            .filter(SyncedKind::is_configured)
            .collect::<Vec<_>>()
        {
            let resource = kind.descriptor.resource;
            if !definition::is_only_virtual(resource) {
                note(
                    &resource.qualified_name(),
                    kinds::check(&options.config, host, resource).await,
                );
            }
        }
        for kind in from_host::ALL
            .into_iter()
            .filter(|kind| !(kind.shares)(&options.config).is_empty())
        {
            note(
                &format!("shared {}", kind.descriptor.resource.plural),
                kinds::shares(&options.config, host, kind).await,
            );
        }
        note(
            "service range",
            ranges::addresses(options, virtual_cluster, host).await,
        );
        note(
            "node port range",
            ranges::node_ports(options, virtual_cluster, host).await,
        );
        note("virtual scheduler", no_scheduler(virtual_cluster).await);
        note(
            "kubelet endpoint",
            endpoint::check(options, virtual_cluster).await,
        );
    }
}

fn version(minor: u32, version: &str) -> Seen {
    let (first, last) = SUPPORTED.into_inner();
    match minor {
        minor if minor < first => {
            failure(version, format!("upgrade to Kubernetes 1.{first} or later"))
        }
        minor if minor > last => warning(
            version,
            format!("podsyncer is tested up to Kubernetes 1.{last}"),
        ),
        _ => ok(version),
    }
}

async fn granted(options: &Options, cluster: &Cluster) -> Checked {
    let missing = permissions::missing(options, cluster).await?;
    let role = match cluster.side {
        Side::Host => format!("Role in the namespace {}", options.config.host_namespace),
        Side::Virtual => "ClusterRole in the virtual cluster".into(),
    };
    Ok(if missing.is_empty() {
        ok("all granted")
    } else {
        failure(
            format!("missing: {}", missing.join(", ")),
            format!("add them to podsyncer's {role}"),
        )
    })
}

fn ephemeral(side: Side, server: &Server) -> Seen {
    match api_of(server) {
        ephemeral::Api::Pod => ok("served"),
        ephemeral::Api::Legacy => ok("served by the API from before 1.22"),
        ephemeral::Api::Disabled => failure(
            "disabled, so kubectl debug can't work",
            format!(
                "pass --feature-gates=EphemeralContainers=true to the {side} cluster's components"
            ),
        ),
    }
}

async fn paired(options: &Options, virtual_cluster: &Arc<Cluster>, host: &Arc<Cluster>) -> Checked {
    let findings = match gather(&options.config, virtual_cluster, host).await {
        Err(engine::Error::Api(error)) => return Err(error),
        Err(error) => {
            return Ok(warning(
                error.to_string(),
                "run the doctor again once the virtual cluster has started",
            ));
        }
        Ok(findings) => findings,
    };
    Ok(match findings.judge(&options.config, &options.consent) {
        Ok(pairing::Verdict::First) => ok("none on record yet"),
        Ok(pairing::Verdict::Same) => ok("matches the host's record"),
        Ok(pairing::Verdict::Restored) => ok("accepted by --restored-cluster"),
        Ok(pairing::Verdict::New) => ok("accepted by --new-pairing"),
        Err(mismatch) => failure(mismatch.difference, mismatch.advice),
    })
}

async fn kept_claims(options: &Options, host: &Arc<Cluster>) -> Checked {
    let claims = list_ours(&options.config, host, CLAIM, Parts::Metadata).await?;
    let describe = |Object { metadata, .. }: &Object| {
        let key = marks::original_key(&options.config, CLAIM, metadata)?;
        let kept = claim::Kept::of(metadata)?;
        Some(format!("{} (it was {key}; {kept})", metadata.name))
    };
    let kept: Vec<String> = claims.iter().filter_map(describe).collect();
    let advice = format!(
        "a new claim of the old name gets the data with the annotation {}=reuse; podsyncer cleanup --kept-claims deletes it",
        marks::KEPT_DATA
    );
    Ok(if kept.is_empty() {
        ok("none")
    } else {
        warning(kept.join(", "), advice)
    })
}

/// A scheduler shows by its Lease or, without an election, by what it has written on pods that it
/// could not place.
async fn no_scheduler(virtual_cluster: &Arc<Cluster>) -> Checked {
    let lease = Api::<Virtual>::new(virtual_cluster, LEASE, "")
        .fetch(&Key::new("kube-system", "kube-scheduler"))
        .await?;
    let renewed = lease.and_then(|it| lease::spec(&it).renew_time);
    let is_held = renewed.is_some_and(|time| time.0.duration_until(clock::now()).as_secs() < 60);
    let pending = format!(
        "{}?limit=200&fieldSelector=status.phase%3DPending",
        Api::<Virtual>::new(virtual_cluster, POD, "").collection("")
    );
    let pods: ObjectList<PartialObjectMeta> = virtual_cluster.get_as(&pending).await?;
    let is_touched = |pod: &ObjectMeta| {
        pod.managed_fields
            .iter()
            .flatten()
            .any(|it| it.manager.as_deref() == Some("kube-scheduler"))
    };
    let fix = "stop kube-scheduler in the virtual cluster: it binds pods to nodes that the host did not choose";
    Ok(
        match pods.into_iter().map(|pod| pod.metadata).find(is_touched) {
            _ if is_held => failure("one holds the Lease kube-system/kube-scheduler", fix),
            Some(ObjectMeta {
                namespace: Some(namespace),
                name: Some(name),
                ..
            }) => failure(format!("one has worked on the pod {namespace}/{name}"), fix),
            _ => ok("no sign of one"),
        },
    )
}

#[test]
fn older_release_fails_and_newer_one_warns() {
    let verdict = |minor| version(minor, "").1;
    assert_eq!(
        verdict(20),
        Verdict::Failure("upgrade to Kubernetes 1.21 or later".into())
    );
    assert_eq!([verdict(21), verdict(34)], [Verdict::Ok, Verdict::Ok]);
    assert!(matches!(verdict(35), Verdict::Warning(_)));
}
