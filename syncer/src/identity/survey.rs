//! Reads what decides whether two clusters are paired. It writes nothing, and needs no cache.

use std::ops::ControlFlow;

use translate::pairing::{Copies, HostRecord, Survey, VirtualRecord};
use translate::service::Pinned;
use translate::{Key, Kind, Object, Settings, claim, marks, pod};

use super::{Error, cluster_uid};
use crate::cache::{METADATA_LIST, collection, path};
use crate::cluster::{self, Cluster, JSON};

/// How many pods and how many claims a refusal names.
const EXAMPLES: usize = 2;
/// How many host pods are looked up in the virtual cluster before it is taken for another.
const SAMPLE: usize = 50;

/// Surveys both sides. The host's record is written first, so it is read last: another replica that is pairing them
/// at this moment then can't make it look missing.
pub async fn survey(settings: &Settings, tenant: &Cluster, host: &Cluster) -> Result<Survey, Error> {
    let on_host = |name: &str| path(Kind::ConfigMap, &Key::new(&settings.host_namespace, name));
    let cluster_uid = cluster_uid(tenant).await?;
    let virtual_record =
        tenant.find(&path(Kind::Lease, &VirtualRecord::key())).await?.as_ref().and_then(VirtualRecord::read);
    let record = on_host(HostRecord::name(settings).as_str());
    let host_record = host.find(&record).await?.as_ref().map(HostRecord::read);
    // Every namespace has this ConfigMap, and a Role may read it.
    let root = on_host("kube-root-ca.crt");
    let (here, there) = tokio::try_join!(tenant.find(&root), host.find(&root))?;
    let is_host = here.zip(there).is_some_and(|(here, there)| here.metadata.uid == there.metadata.uid);

    let mut survey = Survey { cluster_uid, is_host, virtual_record, host_record, ..Survey::default() };
    if survey.host_record.is_none() || survey.virtual_record.is_none() {
        let running = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";
        let pods = examples(tenant, Kind::Pod, running, pod::is_placed).await?;
        let claims = examples(tenant, Kind::PersistentVolumeClaim, "", claim::is_bound).await?;
        let by_pods = pod_copies(settings, tenant, host).await?;
        survey.pods_run_elsewhere = !pods.is_empty() && by_pods != Copies::OfThisCluster;
        survey.copies = copies(settings, &survey.cluster_uid, host, by_pods).await?;
        survey
            .workloads
            .extend(pods.iter().map(|key| format!("pod {key}")).chain(claims.iter().map(|key| format!("claim {key}"))));
    }
    Ok(survey)
}

async fn examples(
    tenant: &Cluster,
    kind: Kind,
    fields: &str,
    counts: fn(&Object) -> bool,
) -> Result<Vec<Key>, cluster::Error> {
    let mut found = Vec::new();
    let note = |object: Object| {
        found.extend(counts(&object).then(|| object.metadata.key()));
        if found.len() < EXAMPLES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    tenant.visit(&collection(kind, ""), &[("fieldSelector", fields)], JSON, note).await.map(|()| found)
}

async fn ours(settings: &Settings, host: &Cluster, kind: Kind) -> Result<Vec<Object>, cluster::Error> {
    let label = format!("{}={}", marks::CLUSTER, settings.cluster);
    host.list(&collection(kind, &settings.host_namespace), &[("labelSelector", &label)], METADATA_LIST).await
}

async fn pod_copies(settings: &Settings, tenant: &Cluster, host: &Cluster) -> Result<Copies, cluster::Error> {
    let mut verdict = Copies::None;
    for copy in ours(settings, host, Kind::Pod).await?.into_iter().take(SAMPLE) {
        let Some(key) = marks::original_key(settings, Kind::Pod, &copy.metadata) else { continue };
        let original = tenant.find(&path(Kind::Pod, &key)).await?;
        if original.is_some_and(|pod| copy.metadata.annotation(marks::UID) == Some(&pod.metadata.uid)) {
            return Ok(Copies::OfThisCluster);
        } else if !copy.metadata.is_deleting() {
            verdict = Copies::OfAnotherCluster;
        }
    }
    Ok(verdict)
}

async fn copies(
    settings: &Settings,
    cluster_uid: &str,
    host: &Cluster,
    by_pods: Copies,
) -> Result<Copies, cluster::Error> {
    let claims = ours(settings, host, Kind::PersistentVolumeClaim).await?;
    if claims.iter().any(|copy| claim::is_of_cluster(&copy.metadata, cluster_uid)) {
        return Ok(Copies::OfThisCluster);
    }
    let api = Key::new(&settings.host_namespace, settings.host_name(Kind::Service, &Pinned::Api.key()).as_str());
    let was_used = by_pods == Copies::None && host.find(&path(Kind::Service, &api)).await?.is_some();
    Ok(if was_used { Copies::Anonymous } else { by_pods })
}
