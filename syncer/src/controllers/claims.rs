//! Claims go down; their binding comes up, as a virtual volume.

mod binding;
mod index;
mod leftovers;
mod provision;

use std::sync::Arc;

use engine::mirror::Mirror;
use engine::{
    Api, Builder, Controller, Error, Handle, Host, Identity, Priority, Reconcile, Recorder, Shared,
    Virtual,
};
use prometheus::IntGaugeVec;
use translate::admission::{self, Request};
use translate::claim::{self, Inputs, Kept, volume};
use translate::fields::{ClaimSpec, Json};
use translate::{HostName, Key, Meta, Object, Refusal, resources};

pub use self::index::ClaimIndex;

pub struct Claims {
    pub index: Shared<ClaimIndex>,
    identity: Arc<Identity>,
    recorder: Arc<Recorder>,
    classes: Api<Virtual>,
    snapshots: (Api<Virtual>, Api<Host>),
    kept: IntGaugeVec,
}

impl Claims {
    pub fn add(builder: &mut Builder, index: &Shared<ClaimIndex>) -> Handle<Self> {
        let help = "Host claims whose data has outlived the tenant's claim.";
        let this = builder.add(resources::CLAIM, |builder, _| Self {
            index: builder.uses(index),
            identity: builder.identity.clone(),
            recorder: builder.recorder.clone(),
            classes: builder.api(resources::STORAGE_CLASS),
            snapshots: (
                builder.api(resources::SNAPSHOT),
                builder.api(resources::SNAPSHOT),
            ),
            kept: builder.metrics.gauges("kept_claims", help, "reason", &[]),
        });
        this.on(&index.originals, |_, queue, change| {
            queue.add(&change.name, change.priority_as_original());
        });
        this.on(&index.copies, |this, queue, change| {
            let keys = change
                .versions()
                .filter_map(|host| this.index.original_key(&host.metadata()));
            keys.for_each(|key| queue.add(&key, change.priority()));
        });
        this.on(&index.volumes, |_, queue, change| {
            let keys = change
                .versions()
                .filter_map(|volume| volume::claim_key(&volume.open()));
            keys.for_each(|key| queue.add(&key, Priority::Normal));
        });
        this
    }

    /// The warnings for an admission request, or its refusal.
    pub fn review(&self, request: &Request) -> Result<Vec<Refusal>, Refusal> {
        let index = &self.index;
        let claim = &request.object;
        let names_our_volume = index.names_our_volume(claim);
        let sets_volume = request
            .old
            .as_ref()
            .is_some_and(|old| old.spec[ClaimSpec::volumeName].is_blank());
        if let Some(copy) = index.copy_of(&claim.metadata).filter(|_| sets_volume) {
            claim::check_volume(claim, &copy.metadata, names_our_volume)?;
        }
        admission::claim(
            &index.config,
            request,
            self.cluster_uid(),
            &index.kept(),
            names_our_volume,
        )
    }

    fn cluster_uid(&self) -> &str {
        self.identity.uid().unwrap_or_default()
    }

    fn copies(&self) -> &Mirror<Host> {
        &self.index.copies
    }

    /// A pod that closely follows a claim's deletion or creation may be seen before it.
    async fn check_current(&self, key: &Key) -> Result<(), Error> {
        let live = self
            .index
            .originals
            .peek(key)
            .await?
            .map(|claim| claim.metadata);
        if live.as_ref().is_some_and(Meta::is_deleting) {
            return Err(Error::blocked(
                Refusal::CLAIM,
                format!("persistentvolumeclaim {:?} is being deleted", key.name()),
            ));
        }
        let is_current = live.map(|live| live.uid)
            == self
                .index
                .originals
                .record(key)
                .map(|it| it.uid().to_owned());
        if is_current {
            Ok(())
        } else {
            Err(Error::Waiting("the claim has just changed"))
        }
    }

    /// A pod may wait on the host for a claim to come, but must not find another in its place.
    async fn check_vacant(&self, run: &Reconcile) -> Result<(), Error> {
        let Some(found) = self
            .copies()
            .fetch(&self.copies().name_of(&run.key))
            .await?
        else {
            return Ok(());
        };
        self.copies().check_not_foreign(run, Some(&found))?;
        Err(self.copies().unusable(
            run,
            "it does not exist, and an earlier one's data is still on the host",
        ))
    }

    /// Makes `found` the claim's copy. The patch names its version, so two claims can't both take
    /// it.
    async fn update(&self, run: &Reconcile, original: &Object, found: Object) -> Result<(), Error> {
        let name = HostName::reported(&found.metadata.name);
        let volume = self.index.volume_of(&found.metadata);
        let cluster_uid = self.cluster_uid();
        let inputs = Inputs {
            cluster_uid,
            name: Some(&name),
            found: Some(&found),
            volume: volume.as_ref(),
            ..Inputs::default()
        };
        let wanted = claim::host_claim(&self.index.config, &inputs, original)?;
        // The marks go first and alone: a size that the host refuses must not hold up the record of
        // `Retain`.
        let marked = Object {
            spec: claim::DESCRIPTOR.as_sent(&found).spec,
            ..wanted.clone()
        };
        let found = self
            .copies()
            .apply(run, &name, &marked, Some(found))
            .await?;
        self.copies()
            .apply(run, &name, &wanted, Some(found))
            .await
            .map(drop)
    }
}

impl Controller for Claims {
    type Key = Key;

    async fn reconcile(&self, key: &Key, run: &Reconcile) -> Result<(), Error> {
        let index = &self.index;
        if run.required {
            self.check_current(key).await?;
        }
        self.settle_leftovers(run).await?;
        let Some(original) = index.originals.get(key) else {
            return if run.required {
                self.check_vacant(run).await
            } else {
                Ok(())
            };
        };
        let report = |error: &Error| self.copies().report(Some(&original), error);
        let outcome = match index.copy_of(&original.metadata) {
            Some(copy) => {
                let checked = claim::check_volume(
                    &original,
                    &copy.metadata,
                    index.names_our_volume(&original),
                );
                checked.map_err(Error::from).inspect_err(report)?;
                self.update(run, &original, copy).await
            }
            None if original.metadata.is_deleting() => Ok(()),
            None => self.provision(run, &original).await,
        };
        let outcome = outcome.inspect_err(report);
        match index
            .copy_of(&original.metadata)
            .filter(|copy| !copy.metadata.is_deleting())
        {
            // A refused change, such as an expansion, stops neither the status nor the pods that
            // mount the claim.
            Some(copy) => self
                .show_binding(run, original, &copy)
                .await
                .and(if run.required { Ok(()) } else { outcome }),
            None => outcome,
        }
    }

    fn forget(&self, key: &Key) {
        self.index.forget_deletions(key);
    }

    fn update_metrics(&self) {
        let kept = self.index.kept();
        for reason in Kept::ALL {
            let count = kept
                .iter()
                .filter(|it| Kept::of(&it.host.metadata) == Some(reason))
                .count();
            self.kept
                .with_label_values(&[reason.as_label()])
                .set(count.try_into().unwrap_or(i64::MAX));
        }
    }
}
