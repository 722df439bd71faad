//! The host's record of which virtual cluster its objects belong to. It is also their owner.
//!
//! A cluster is known by the UID of its `kube-system` namespace. Against any other cluster, every host object
//! would look like an orphan.

use std::sync::OnceLock;

use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};
use tracing::{info, warn};
use translate::json::Json;
use translate::{HostName, Key, Kind, Meta, Object, Owner, Settings, marks};

use crate::cache::collection;
use crate::cluster::{self, Write};
use crate::context::Context;

/// The key in the ConfigMap's data. Part of the stored format.
pub const CLUSTER_UID: &str = "virtual-cluster-uid";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] cluster::Error),
    #[error("the virtual cluster has no kube-system namespace yet")]
    Unborn,
    #[error("the host ConfigMap {0} was not made by podsyncer")]
    Foreign(HostName),
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
}

/// The virtual cluster is not the one on record.
#[derive(Debug, thiserror::Error)]
#[error(
    "the host's objects belong to the virtual cluster {recorded}, but the virtual kubeconfig leads to {found}, so \
     nothing was changed; check --virtual-kubeconfig and --name, or if that cluster is a restored copy, pass \
     --restored-cluster={found}"
)]
pub struct Mismatch {
    recorded: String,
    found: String,
}

#[derive(Default)]
pub struct Identity {
    cluster_uid: OnceLock<String>,
    webhook_path: OnceLock<String>,
}

/// The name of the record.
pub fn name(settings: &Settings) -> HostName {
    HostName::own(&settings.cluster, "identity")
}

fn kube_system() -> Key {
    Key::new("", "kube-system")
}

async fn live_uid(cx: &Context) -> Result<String, Error> {
    Ok(cx.tenant.namespaces.fetch(&kube_system()).await?.ok_or(Error::Unborn)?.metadata.uid)
}

/// With the record gone, the host's pods still tell whose they are: some must have their originals here.
async fn check_pods(cx: &Context, found: &str) -> Result<(), Error> {
    let (settings, pods) = (&cx.settings, collection(Kind::Pod, &cx.settings.host_namespace));
    let path = format!("{pods}?limit=50&labelSelector={}%3D{}", marks::CLUSTER, settings.cluster);
    let list = cx.host.cluster.read_json(&path).await?;
    let copies = list["items"].items().iter().filter_map(|pod| Meta::deserialize(&pod["metadata"]).ok());
    let mut are_orphans = false;
    for copy in copies.filter(|copy| !copy.is_deleting()) {
        let Some(key) = marks::original_key(settings, Kind::Pod, &copy) else { continue };
        if cx.tenant.pods.fetch(&key).await?.is_some_and(|pod| copy.annotation(marks::UID) == Some(&pod.metadata.uid)) {
            return Ok(());
        }
        are_orphans = true;
    }
    let mismatch = Mismatch { recorded: "whose record was deleted".into(), found: found.to_owned() };
    if are_orphans { Err(mismatch.into()) } else { Ok(()) }
}

impl Identity {
    /// Checks the virtual cluster against the record, making one if there is none. Returns the record.
    pub async fn establish(&self, cx: &Context) -> Result<Object, Error> {
        let (name, found) = (name(&cx.settings), live_uid(cx).await?);
        self.check(&found)?;
        let mut record = if let Some(record) = cx.host.config_maps.fetch(&name).await? {
            record
        } else {
            if self.cluster_uid.get().is_none() && cx.options.restored_cluster.as_ref() != Some(&found) {
                check_pods(cx, &found).await?;
            }
            info!(cluster_uid = found, "recording the virtual cluster's identity on the host");
            let record = json!({"metadata": marks::own(&cx.settings, &name), "data": {CLUSTER_UID: found}});
            cx.host.config_maps.create(&name, &record).await?
        };
        let recorded = record.field("data")[CLUSTER_UID].text().to_owned();
        if !marks::is_ours(&cx.settings, &record.metadata, None) {
            if recorded != found {
                return Err(Error::Foreign(name));
            }
            let metadata = Meta { uid: record.metadata.uid, ..marks::own(&cx.settings, &name) };
            record = cx.host.config_maps.write(&name, "", Write::merge_patch(&json!({"metadata": metadata}))).await?;
        }
        if recorded != found {
            if cx.options.restored_cluster.as_ref() != Some(&found) {
                return Err(Mismatch { recorded, found }.into());
            }
            warn!(recorded, found, "accepting a restored virtual cluster");
            let version = &record.metadata.resource_version;
            let patch = json!({"metadata": {"resourceVersion": version}, "data": {CLUSTER_UID: found}});
            record = cx.host.config_maps.write(&name, "", Write::merge_patch(&patch)).await?;
        }
        self.cluster_uid.get_or_init(|| found);
        // No tenant pod can learn the record's UID, and every replica can.
        self.webhook_path.get_or_init(|| format!("/services/{:x}", Sha256::digest(&record.metadata.uid)));
        Ok(record)
    }

    /// The UID of the virtual cluster; empty until it is established.
    pub fn cluster_uid(&self) -> &str {
        self.cluster_uid.get().map_or("", String::as_str)
    }

    /// The secret path of the Service webhook; empty until the identity is established.
    pub fn webhook_path(&self) -> &str {
        self.webhook_path.get().map_or("", String::as_str)
    }

    /// The controller of host pods. If the record was deleted it is made again, or the host would collect them.
    pub async fn owner(&self, cx: &Context) -> Result<Owner, Error> {
        let record = match cx.host.config_maps.record(&name(&cx.settings)) {
            Some(record) => record.metadata(),
            None => self.establish(cx).await?.metadata,
        };
        Ok(Owner::controller("ConfigMap", &record.name, &record.uid))
    }

    /// Confirms by a live read that the server which just said "not found" is still our cluster's.
    pub async fn confirm(&self, cx: &Context) -> Result<(), Error> {
        Ok(self.check(&live_uid(cx).await?)?)
    }

    /// Whether the cache has since shown another cluster behind the same address.
    pub fn check_cached(&self, cx: &Context) -> Result<(), Mismatch> {
        cx.tenant.namespaces.record(&kube_system()).map_or(Ok(()), |record| self.check(record.uid()))
    }

    fn check(&self, found: &str) -> Result<(), Mismatch> {
        match self.cluster_uid.get() {
            Some(recorded) if recorded != found => {
                Err(Mismatch { recorded: recorded.clone(), found: found.to_owned() })
            }
            _ => Ok(()),
        }
    }
}
