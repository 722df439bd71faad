//! Gives a claim that has no copy a new one, or kept data.

use engine::mirror::Mirror;
use engine::{Error, Host, Parts, Reconcile};
use kube::api::ListParams;
use tracing::info;
use translate::claim::{self, Assignment, Inputs, volume};
use translate::{HostName, Object, Refusal, marks, resources};

use super::Claims;

impl Claims {
    pub(super) async fn provision(&self, run: &Reconcile, original: &Object) -> Result<(), Error> {
        if let Some(copy) = self.find_unlabelled(original).await? {
            return self.update(run, original, copy).await;
        }
        let index = &self.index;
        let kept = self.index.kept();
        match claim::assign(
            &index.config,
            self.cluster_uid(),
            original,
            &kept,
            index.names_our_volume(original),
        )? {
            Assignment::Wait(refusal) => Err(Error::Blocked(refusal)),
            Assignment::Lost(refusal) => {
                self.recorder.warn(
                    resources::CLAIM,
                    &original.metadata,
                    &Refusal::new("ClaimLost", &refusal.message),
                );
                Err(refusal.into())
            }
            Assignment::Take(host) => {
                self.update(run, original, host.clone()).await?;
                info!(claim = %run.key, host_claim = host.metadata.name, "gave kept data to a claim");
                Ok(())
            }
            Assignment::New => {
                // A cache that lags may show a claim as new that has had data since.
                let live = index
                    .originals
                    .peek(&run.key)
                    .await?
                    .map(|claim| claim.metadata.resource_version);
                if live.as_ref() != Some(&original.metadata.resource_version) {
                    return Err(Error::Waiting("the claim has just changed"));
                }
                self.create(run, &claim::to_provision(original.clone()))
                    .await
            }
        }
    }

    /// A bound claim had a copy. If that has only lost our label, no cache shows it, whatever its
    /// name.
    async fn find_unlabelled(&self, original: &Object) -> Result<Option<Object>, Error> {
        if !claim::is_bound(original) {
            return Ok(None);
        }
        let copies = self.copies();
        let usual = self.copies().name_of(&original.metadata.key());
        let is_its = |Object { metadata: host, .. }: &&Object| {
            let is_named = host.name == usual.as_str() || self.index.original_key(host).is_some();
            is_named && marks::is_copy_of(&self.index.config, host, &original.metadata.uid)
        };
        let all = copies
            .list("", ListParams::default(), Parts::Metadata)
            .await?;
        let Some(found) = all.iter().find(is_its) else {
            return Ok(None);
        };
        Ok(copies
            .fetch(&HostName::reported(&found.metadata.name))
            .await?)
    }

    /// The name on the host may be that of a kept or a foreign snapshot.
    async fn check_snapshot(&self, run: &Reconcile, claim: &Object) -> Result<(), Error> {
        let config = &self.index.config;
        let (originals, copies) = &self.snapshots;
        let Some(key) = claim::source_snapshot(config, claim).map(|name| run.key.sibling(name))
        else {
            return Ok(());
        };
        let pair = originals.fetch(&key).await?.zip(
            copies
                .fetch(&config.host_name(resources::SNAPSHOT, &key))
                .await?,
        );
        let is_there = pair.is_some_and(|(original, copy)| {
            marks::is_copy_of(config, &copy.metadata, &original.metadata.uid)
        });
        let missing = || {
            Error::blocked(
                "ProvisioningFailed",
                format!(
                    "the snapshot {:?} does not exist, or is not on the host yet",
                    key.name()
                ),
            )
        };
        is_there.then_some(()).ok_or_else(missing)
    }

    async fn create(&self, run: &Reconcile, original: &Object) -> Result<(), Error> {
        let copies = self.copies();
        let config = &*self.index.config;
        let meta = &original.metadata;
        let name = match copies.record(&copies.name_of(&run.key)) {
            None => copies.name_of(&run.key),
            // Data that has passed to a claim of another name may be in use for a long time yet.
            Some(earlier)
                if earlier.deleting
                    && self
                        .index
                        .original_key(&earlier.metadata())
                        .is_none_or(|key| key == run.key) =>
            {
                return Err(copies.unusable(run, Mirror::<Host>::PREDECESSOR));
            }
            Some(_) => claim::spare_name(config, meta, |name| copies.version(name).is_some()),
        };
        // The cache holds only our own claims, so this also keeps a foreign one from being cloned.
        let source = claim::clone_source(original).map(|source| {
            let missing = || {
                Error::blocked(
                    "ProvisioningFailed",
                    format!("the claim to clone, {source:?}, does not exist"),
                )
            };
            self.index
                .copy_name(&run.key.sibling(source))
                .ok_or_else(missing)
        });
        let cluster_uid = self.cluster_uid();
        let source = source.transpose()?;
        let volume_name = volume::spare_name(meta, |name| self.index.behind(name).is_some());
        let inputs = Inputs {
            cluster_uid,
            name: Some(&name),
            source: source.as_ref(),
            volume_name: volume_name.as_deref(),
            ..Inputs::default()
        };
        let wanted = claim::host_claim(config, &inputs, original)?;
        self.check_snapshot(run, original).await?;
        match copies.apply(run, &name, &wanted, None).await {
            Err(Error::Api(error)) if error.is_stale() => match copies.fetch(&name).await? {
                Some(found) if marks::is_copy_of(config, &found.metadata, &meta.uid) => {
                    self.update(run, original, found).await
                }
                // If it is ours, the cache has it now, and the next reconcile decides afresh.
                found => copies
                    .check_not_foreign(run, found.as_ref())
                    .and(Err(error.into())),
            },
            created => created.map(drop),
        }
    }
}
