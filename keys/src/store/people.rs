//! Changes the list of people. That renews nothing, so it works even while a renewal would fail.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use super::{Change, Store, data, failed, files};
use crate::authority::Authority;
use crate::error::Error;
use crate::people::{People, without_former_people};

/// How often a change starts over. Many pipelines may connect at once.
const ATTEMPTS: usize = 30;
/// Where an API server publishes its client CAs.
const PUBLISHED: &str = "extension-apiserver-authentication";

impl Store {
    /// Changes the list. The servers follow within 90 s, or at once after [`Self::announce`].
    pub async fn change_people<T>(
        &self,
        now: Timestamp,
        change: impl Fn(&mut People) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let mut secret = self.require("authority").await?;
            let mut authority = Authority(files(&secret));
            let outcome = authority.change_people(now, &change)?;
            secret.data = Some(data(&authority.0));
            match self.replace(&secret).await {
                Err(error) if error.is_conflict() && attempts.next().is_some() => {}
                result => return result.map(|_| outcome),
            }
        }
    }

    /// Has the control plane and the syncer read the keys again.
    pub async fn announce(&self, now: Timestamp) -> Result<(), Error> {
        let stored = self.require("authority").await?;
        self.update_mounts(&self.spec(Change::None, Some(&stored))?, now)
            .await
    }

    /// Takes the CAs of people who have left out of those that the virtual cluster publishes.
    pub async fn unpublish_former_people(&self, virtual_cluster: Client) -> Result<(), Error> {
        let config_maps = Api::<ConfigMap>::namespaced(virtual_cluster, "kube-system");
        // This is read first, so a person who is added meanwhile does not pass for a former one.
        let found = config_maps.get(PUBLISHED).await;
        let found = found.map_err(failed("read", "ConfigMap", PUBLISHED))?;
        let published = found.data.and_then(|mut it| it.remove("client-ca-file"));
        let trusted = self.authority().await?.client_cas()?;
        let Some(kept) = without_former_people(&published.unwrap_or_default(), &trusted)? else {
            return Ok(());
        };
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": found.metadata.resource_version},
            "data": {"client-ca-file": kept},
        }));
        config_maps
            .patch(PUBLISHED, &PatchParams::default(), &patch)
            .await
            .map(drop)
            .map_err(failed("patch", "ConfigMap", PUBLISHED))
    }
}
