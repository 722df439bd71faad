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
    if survey.host_record.is_none() {
        survey.workloads = workloads(tenant).await?;
        survey.copies = copies(settings, &survey.cluster_uid, tenant, host).await?;
    }
    Ok(survey)
}

async fn workloads(tenant: &Cluster) -> Result<Vec<String>, cluster::Error> {
    let running = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";
    let pods = examples(tenant, Kind::Pod, running, pod::is_placed).await?;
    let claims = examples(tenant, Kind::PersistentVolumeClaim, "", claim::is_bound).await?;
    Ok(pods.iter().map(|key| format!("pod {key}")).chain(claims.iter().map(|key| format!("claim {key}"))).collect())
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

async fn copies(
    settings: &Settings,
    cluster_uid: &str,
    tenant: &Cluster,
    host: &Cluster,
) -> Result<Copies, cluster::Error> {
    let (namespace, label) = (&settings.host_namespace, format!("{}={}", marks::CLUSTER, settings.cluster));
    let ours = async |kind| host.list(&collection(kind, namespace), &[("labelSelector", &label)], METADATA_LIST).await;
    if ours(Kind::PersistentVolumeClaim).await?.iter().any(|copy| claim::is_of_cluster(&copy.metadata, cluster_uid)) {
        return Ok(Copies::OfThisCluster);
    }
    let mut verdict = Copies::None;
    for copy in ours(Kind::Pod).await?.into_iter().filter(|copy| !copy.metadata.is_deleting()).take(SAMPLE) {
        let Some(key) = marks::original_key(settings, Kind::Pod, &copy.metadata) else { continue };
        let original = tenant.find(&path(Kind::Pod, &key)).await?;
        if original.is_some_and(|pod| copy.metadata.annotation(marks::UID) == Some(&pod.metadata.uid)) {
            return Ok(Copies::OfThisCluster);
        }
        verdict = Copies::OfAnotherCluster;
    }
    let api = Key::new(namespace, settings.host_name(Kind::Service, &Pinned::Api.key()).as_str());
    let was_used = verdict == Copies::None && host.find(&path(Kind::Service, &api)).await?.is_some();
    Ok(if was_used { Copies::Anonymous } else { verdict })
}
