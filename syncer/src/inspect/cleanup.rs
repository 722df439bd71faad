//! Removes what a retired tenant left on the host.

use std::path::Path;

use jiff::Timestamp;
use translate::claim::Kept;
use translate::json::Json;
use translate::{Deletion, HostName, Kind, Object, Settings, marks};

use super::{connect, list_ours};
use crate::Error;
use crate::cache::path;
use crate::cluster::{Cluster, Write};

/// In order of deletion: pods before what they mount.
const KINDS: [Kind; 8] = [
    Kind::PodDisruptionBudget,
    Kind::Pod,
    Kind::EndpointSlice,
    Kind::Service,
    Kind::PersistentVolumeClaim,
    Kind::Secret,
    Kind::Lease,
    Kind::ConfigMap,
];

/// The host objects that one virtual cluster's syncer made.
pub struct Leftovers {
    host: Cluster,
    /// What [`Self::delete`] will delete.
    pub objects: Vec<(Kind, Object)>,
}

impl Leftovers {
    /// Lists them.
    pub async fn find(settings: &Settings, host_kubeconfig: Option<&Path>) -> Result<Self, Error> {
        let (host, mut objects) = (connect("host", host_kubeconfig).await?, Vec::new());
        for kind in KINDS {
            match list_ours(&host, settings, kind).await {
                // A syncer that could not list them made none.
                Err(error) if error.code() == Some(403) && matches!(kind, Kind::Lease | Kind::PodDisruptionBudget) => {}
                found => objects.extend(found?.into_iter().map(|object| (kind, object))),
            }
        }
        // The label alone proves nothing: an operator's clone of a pod has it too.
        let own = HostName::own(&settings.cluster, "");
        objects.retain(|(kind, Object { metadata, .. })| {
            let is_copy = marks::original_key(settings, *kind, metadata).is_some();
            (is_copy || metadata.name.starts_with(own.as_str())) && !metadata.is_deleting()
        });
        Ok(Self { host, objects })
    }

    /// Whether a syncer holds the Lease. It would take the deletions for evictions, and make everything again.
    pub fn has_leader(&self) -> bool {
        let is_held = |lease: &Object| {
            let age =
                lease.spec["renewTime"].text().parse().map(|time: Timestamp| time.duration_until(Timestamp::now()));
            !lease.spec["holderIdentity"].is_blank()
                && age.is_ok_and(|age| Some(age.as_secs()) < lease.spec["leaseDurationSeconds"].as_i64())
        };
        self.objects.iter().any(|(kind, object)| *kind == Kind::Lease && is_held(object))
    }

    /// Deletes exactly the objects that were listed, by their UIDs. Returns the names of the kept claims that it
    /// spared, because they changed meanwhile: a tenant may have taken one back.
    pub async fn delete(&self) -> Result<Vec<&str>, Error> {
        let mut spared = Vec::new();
        for (kind, Object { metadata, .. }) in &self.objects {
            let is_kept = *kind == Kind::PersistentVolumeClaim && Kept::of(metadata).is_some();
            let deletion = if is_kept { Deletion::if_unchanged } else { Deletion::of }(metadata, "the operator asked");
            match self.host.write(&path(*kind, &metadata.key()), Write::delete(&deletion)).await {
                Err(error) if !error.is_stale() => return Err(error.into()),
                Err(error) if is_kept && !error.is_gone() => spared.push(metadata.name.as_str()),
                _ => {}
            }
        }
        Ok(spared)
    }
}
