//! Reads what decides whether two clusters are paired. It writes nothing, and needs no cache.

use std::ops::ControlFlow;
use std::sync::Arc;

use engine::cluster::{self, Cluster};
use engine::{Api, Error, Host, Identity, Parts, Virtual};
use kube::api::ListParams;
use translate::pairing::{Copies, Findings, HostRecord, VirtualRecord};
use translate::resources::{CLAIM, CONFIG_MAP, LEASE, NAMESPACE, POD, SERVICE};
use translate::service::Reserved;
use translate::{Config, HostName, Key, Object, Resource, claim, marks, pod};

/// How many pods and how many claims a refusal names.
const EXAMPLES: usize = 2;
/// How many host pods are looked up in the virtual cluster before it is taken for another.
const SAMPLE: usize = 50;

/// Reads both sides. The host's record is written first, so it is read last: another replica that
/// is pairing them at this moment then can't make it look missing.
pub async fn gather(
    config: &Config,
    virtual_cluster: &Arc<Cluster>,
    host: &Arc<Cluster>,
) -> Result<Findings, Error> {
    let in_virtual = |resource| Api::<Virtual>::new(virtual_cluster, resource, "");
    let config_maps = Api::<Host>::new(host, CONFIG_MAP, &config.host_namespace);
    let cluster_uid = Identity::read(&in_virtual(NAMESPACE)).await?;
    let virtual_record = in_virtual(LEASE)
        .fetch(&VirtualRecord::key())
        .await?
        .as_ref()
        .and_then(VirtualRecord::read);
    let host_record = config_maps
        .fetch(&HostRecord::name(config))
        .await?
        .as_ref()
        .map(HostRecord::read);
    // Every namespace has this ConfigMap, and a Role may read it.
    let here = in_virtual(CONFIG_MAP)
        .fetch(&Key::new(&config.host_namespace, "kube-root-ca.crt"))
        .await?;
    let there = config_maps
        .fetch(&HostName::reported("kube-root-ca.crt"))
        .await?;
    let is_host = here
        .zip(there)
        .is_some_and(|(here, there)| here.metadata.uid == there.metadata.uid);

    let mut findings = Findings {
        cluster_uid,
        is_host,
        virtual_record,
        host_record,
        ..Findings::default()
    };
    if findings.host_record.is_none() || findings.virtual_record.is_none() {
        let running = ListParams::default()
            .fields("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed");
        let pods = examples(&in_virtual(POD), running, pod::is_placed).await?;
        let claims = examples(&in_virtual(CLAIM), ListParams::default(), claim::is_bound).await?;
        let by_pods = pod_copies(config, &in_virtual(POD), host).await?;
        findings.pods_run_elsewhere = !pods.is_empty() && by_pods != Copies::OfThisCluster;
        findings.copies = copies(config, &findings.cluster_uid, host, by_pods).await?;
        findings.workloads.extend(
            pods.iter()
                .map(|key| format!("pod {key}"))
                .chain(claims.iter().map(|key| format!("claim {key}"))),
        );
    }
    Ok(findings)
}

/// Lists what this cluster's syncer made on the host.
pub async fn list_ours(
    config: &Config,
    host: &Arc<Cluster>,
    resource: Resource,
    parts: Parts,
) -> Result<Vec<Object>, cluster::Error> {
    Api::<Host>::new(host, resource, &config.host_namespace)
        .list("", ours(config), parts)
        .await
}

/// The selector of that list.
pub fn ours(config: &Config) -> ListParams {
    ListParams::default().labels(&format!("{}={}", marks::CLUSTER, config.cluster))
}

async fn examples(
    api: &Api<Virtual>,
    selectors: ListParams,
    counts: fn(&Object) -> bool,
) -> Result<Vec<Key>, cluster::Error> {
    let mut found = Vec::new();
    let note = |object: Object| {
        found.extend(counts(&object).then(|| object.metadata.key()));
        if found.len() < EXAMPLES {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    };
    api.visit("", selectors, Parts::All, note)
        .await
        .map(|()| found)
}

async fn pod_copies(
    config: &Config,
    pods: &Api<Virtual>,
    host: &Arc<Cluster>,
) -> Result<Copies, cluster::Error> {
    let mut verdict = Copies::None;
    let mut sample = Vec::new();
    let note = |copy: Object| {
        sample.push(copy);
        if sample.len() < SAMPLE {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    };
    Api::<Host>::new(host, POD, &config.host_namespace)
        .visit("", ours(config), Parts::Metadata, note)
        .await?;
    for copy in sample {
        let Some(key) = marks::original_key(config, POD, &copy.metadata) else {
            continue;
        };
        // Only a UID on record tells two clusters apart.
        if pods
            .fetch(&key)
            .await?
            .is_some_and(|pod| marks::original_uid(&copy.metadata) == Some(&pod.metadata.uid))
        {
            return Ok(Copies::OfThisCluster);
        } else if !copy.metadata.is_deleting() {
            verdict = Copies::OfAnotherCluster;
        }
    }
    Ok(verdict)
}

async fn copies(
    config: &Config,
    cluster_uid: &str,
    host: &Arc<Cluster>,
    by_pods: Copies,
) -> Result<Copies, cluster::Error> {
    let claims = list_ours(config, host, CLAIM, Parts::Metadata).await?;
    if claims
        .iter()
        .any(|copy| claim::is_of_cluster(&copy.metadata, cluster_uid))
    {
        return Ok(Copies::OfThisCluster);
    }
    let services = Api::<Host>::new(host, SERVICE, &config.host_namespace);
    let api = config.host_name(SERVICE, &Reserved::Api.key());
    let was_used = by_pods == Copies::None && services.fetch(&api).await?.is_some();
    Ok(if was_used { Copies::Anonymous } else { by_pods })
}
