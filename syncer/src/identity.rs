//! The pairing of the two clusters: checked before the first write, and kept on record from then on.
//!
//! [`translate::pairing`] decides. A virtual cluster is known by the UID of its `kube-system` namespace.

mod survey;

use std::sync::OnceLock;

use tracing::{info, warn};
use translate::pairing::{HostRecord, Mismatch, Verdict, VirtualRecord};
use translate::{HostName, Key, Kind, marks};

pub use self::survey::survey;
use crate::cache::{collection, path};
use crate::cluster::{self, Cluster, Write};
use crate::context::Context;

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

/// The pairing under which this process started.
#[derive(Default)]
pub struct Identity(OnceLock<HostRecord>);

fn kube_system() -> Key {
    Key::new("", "kube-system")
}

async fn cluster_uid(tenant: &Cluster) -> Result<String, Error> {
    Ok(tenant.find(&path(Kind::Namespace, &kube_system())).await?.ok_or(Error::Unborn)?.metadata.uid)
}

impl Identity {
    /// Checks the pairing, and only then records it.
    pub async fn establish(&self, cx: &Context) -> Result<(), Error> {
        let survey = survey(&cx.settings, &cx.tenant.cluster, &cx.host.cluster).await?;
        let verdict = survey.judge(&cx.settings, &cx.options.consent)?;
        let cluster_uid = &survey.cluster_uid;
        match verdict {
            Verdict::Same => {}
            Verdict::First => info!(cluster_uid, "pairing the virtual cluster with the host namespace"),
            Verdict::Restored => warn!(cluster_uid, "accepting a restored virtual cluster"),
            Verdict::New => warn!(cluster_uid, "replacing the virtual cluster's pairing"),
        }
        let id = survey.id(verdict).map_or_else(|| format!("{:032x}", fastrand::u128(..)), str::to_owned);
        let wanted = HostRecord { cluster_uid: cluster_uid.clone(), id: Some(id) };
        let replaced = survey.host_record.as_ref().filter(|_| verdict == Verdict::Restored);
        let stored = record_on_host(cx, &wanted, replaced).await?;
        // The tenant's own admission may refuse this. Pods must run all the same, and the leader tries again.
        if let Err(error) = record_in_virtual_cluster(cx, &stored).await {
            warn!(%error, "could not record the pairing in the virtual cluster");
        }
        self.0.get_or_init(|| stored);
        Ok(())
    }

    /// Puts back a record that was deleted or edited, or that a restore took away.
    pub async fn repair(&self, cx: &Context) -> Result<(), Error> {
        let Some(wanted) = self.0.get() else { return Ok(()) };
        self.confirm(cx).await?;
        Ok(record_in_virtual_cluster(cx, &record_on_host(cx, wanted, None).await?).await?)
    }

    /// The UID of the virtual cluster; empty until it is established.
    pub fn cluster_uid(&self) -> &str {
        self.0.get().map_or("", |record| &record.cluster_uid)
    }

    /// Confirms by a live read that the server which just said "not found" is still our cluster's.
    pub async fn confirm(&self, cx: &Context) -> Result<(), Error> {
        Ok(self.check(&cluster_uid(&cx.tenant.cluster).await?)?)
    }

    /// Whether the cache has since shown another cluster behind the same address.
    pub fn check_cached(&self, cx: &Context) -> Result<(), Mismatch> {
        cx.tenant.namespaces.record(&kube_system()).map_or(Ok(()), |record| self.check(record.uid()))
    }

    fn check(&self, found: &str) -> Result<(), Mismatch> {
        match self.0.get() {
            Some(record) if record.cluster_uid != found => Err(Mismatch::other_cluster(&record.cluster_uid, found)),
            _ => Ok(()),
        }
    }
}

/// Returns the record as it is stored: an id that another replica has just written stands. The only other cluster's
/// record that it overwrites is `replaced`.
async fn record_on_host(cx: &Context, wanted: &HostRecord, replaced: Option<&HostRecord>) -> Result<HostRecord, Error> {
    let (name, config_maps) = (HostRecord::name(&cx.settings), &cx.host.config_maps);
    let Some(found) = config_maps.fetch(&name).await? else {
        config_maps.create(&name, &wanted.object(&cx.settings)).await?;
        return Ok(wanted.clone());
    };
    let (recorded, is_labelled) = (HostRecord::read(&found), marks::is_ours(&cx.settings, &found.metadata, None));
    if recorded.cluster_uid != wanted.cluster_uid {
        if !is_labelled {
            return Err(Error::Foreign(name));
        } else if replaced != Some(&recorded) {
            return Err(Mismatch::other_cluster(&recorded.cluster_uid, &wanted.cluster_uid).into());
        }
    }
    let stored = HostRecord { id: recorded.id.clone().or_else(|| wanted.id.clone()), ..wanted.clone() };
    if stored != recorded || !is_labelled {
        let mut patch = stored.object(&cx.settings);
        patch["metadata"]["resourceVersion"] = found.metadata.resource_version.into();
        config_maps.write(&name, "", Write::merge_patch(&patch)).await?;
    }
    Ok(stored)
}

async fn record_in_virtual_cluster(cx: &Context, host: &HostRecord) -> Result<(), cluster::Error> {
    let (cluster, key) = (&cx.tenant.cluster, VirtualRecord::key());
    let (wanted, lease) =
        (VirtualRecord::new(&cx.settings, host.id.as_deref().unwrap_or_default()), path(Kind::Lease, &key));
    match cluster.find(&lease).await? {
        Some(found) if VirtualRecord::read(&found).as_ref() == Some(&wanted) => Ok(()),
        Some(_) => cluster.write(&lease, Write::merge_patch(&wanted.object())).await.map(drop),
        None => {
            cluster.write(&collection(Kind::Lease, key.namespace()), Write::create(&wanted.object())).await.map(drop)
        }
    }
}
