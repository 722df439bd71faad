//! Releases a virtual volume whose claim is gone, and removes it if its policy says so.

use std::time::Duration;

use engine::{Builder, Controller, Error, Handle, Priority, Reconcile, Shared};
use k8s_openapi::api::core::v1::PersistentVolumeClaimSpec;
use model::Side;
use translate::claim::{Kept, volume};
use translate::fields::ClaimSpec;
use translate::{Key, Meta, marks, resources};

use super::claims::ClaimIndex;

const RECHECK_INTERVAL: Duration = Duration::from_secs(10);

pub struct Volumes {
    index: Shared<ClaimIndex>,
}

impl Volumes {
    pub fn add(builder: &mut Builder, index: &Shared<ClaimIndex>) -> Handle<Self> {
        let this = builder.add(resources::VOLUME, |builder, _| Self {
            index: builder.uses(index),
        });
        this.on(&index.volumes, |_, queue, change| {
            queue.add(&change.name, change.priority_as_original());
        });
        this.on(&index.originals, |_, queue, change| {
            let ended = change
                .old
                .as_ref()
                .filter(|old| change.gone || old.uid() != change.new.uid());
            if let Some(name) =
                ended.and_then(|claim| claim.spec_as::<PersistentVolumeClaimSpec>().volume_name)
            {
                queue.add(&Key::new("", &name), Priority::Normal);
            }
        });
        this.on(&index.copies, |_, queue, change| {
            let names = change
                .versions()
                .filter_map(|host| volume::name_on_record(&host.metadata()));
            names.for_each(|name| queue.add(&Key::new("", &name), change.priority()));
        });
        this
    }

    /// Whether the host claim is kept depends on the volume, which may vanish as soon as it is
    /// released.
    fn still_needs_volume(&self, host: &Meta) -> bool {
        let original = self
            .index
            .original_key(host)
            .and_then(|key| self.index.originals.record(&key));
        original.is_some_and(|it| marks::is_copy_of(&self.index.config, host, it.uid()))
            || !(host.is_deleting() || Kept::of(host).is_some())
    }
}

impl Controller for Volumes {
    type Key = Key;

    async fn reconcile(&self, key: &Key, run: &Reconcile) -> Result<(), Error> {
        let volumes = &self.index.volumes;
        let claims = &self.index.originals;
        let Some(mut found) = volumes.get(key).filter(volume::is_ours) else {
            return Ok(());
        };
        let host = self.index.behind(key.name()).map(|host| host.metadata);
        if host
            .as_ref()
            .is_some_and(|host| self.still_needs_volume(host))
        {
            return Ok(());
        }
        if let Some((owner, uid)) = volume::claim_key(&found).zip(volume::claim_uid(&found))
            && let Some(claim) = claims.peek(&owner).await?
            && (claim.metadata.uid == uid
                || (host.is_none() && claim.spec[ClaimSpec::volumeName] == key.name()))
        {
            // If the cache never shows this claim as the volume's, no change will tell of its end.
            run.requeue_after(RECHECK_INTERVAL);
            return Ok(());
        }
        if let Some(patch) = host
            .as_ref()
            .and_then(|host| volume::policy_patch(&found, host))
        {
            found = volumes.merge(key, "", &patch).await?;
        }
        // The virtual cluster's own protection lets go of a volume that is no longer Bound.
        if let Some(patch) = volume::phase_patch(&found, volume::idle_phase(&found)) {
            found = volumes.merge(key, "status", &patch).await?;
            run.wrote_to(Side::Virtual);
        }
        if let Some(deletion) = volume::deletion(&found, host.as_ref()) {
            volumes.delete(key, &deletion).await?;
        }
        Ok(())
    }
}
