//! Deletes or keeps the host claims whose originals are gone.

use engine::{Error, Reconcile};
use model::Side;
use tracing::warn;
use translate::claim::{self, Reclaim, volume};
use translate::{HostName, Key, Meta, Object, marks, orphan};

use super::Claims;

impl Claims {
    pub(super) async fn settle_leftovers(&self, run: &Reconcile) -> Result<(), Error> {
        let key = &run.key;
        let index = &self.index;
        for Object { metadata: host, .. } in index.filed_under(key) {
            if self.reclaim(
                key,
                &host,
                index.originals.get(key).as_ref(),
                index.volume_of(&host).as_ref(),
            ) == Reclaim::Settled
            {
                continue;
            }
            // Live, and the volume last: its policy may have been changed just before the claim was
            // deleted.
            let original = index.originals.fetch(key).await?;
            let volume = match volume::name_on_record(&host) {
                Some(name) => index.volumes.fetch(&Key::new("", &name)).await?,
                None => None,
            };
            self.identity.confirm().await?;
            let name = HostName::reported(&host.name);
            match self.reclaim(key, &host, original.as_ref(), volume.as_ref()) {
                Reclaim::Settled => {
                    // Around a restore, the caches may never show what the server has, and so never
                    // tell of its end.
                    run.requeue_after(orphan::GRACE);
                    continue;
                }
                Reclaim::Keep(reason, patch) => {
                    index.copies.merge(&name, "", &patch).await?;
                    warn!(claim = %key, host_claim = %name, %reason, "keeping the data of a claim that is gone");
                }
                Reclaim::Delete(deletion) => index.copies.delete(&name, &deletion).await?,
            }
            run.wrote_to(Side::Host);
        }
        index.forget_deletions(key);
        Ok(())
    }

    fn reclaim(
        &self,
        key: &Key,
        host: &Meta,
        original: Option<&Object>,
        volume: Option<&Object>,
    ) -> Reclaim {
        if original.is_some_and(|original| {
            marks::is_copy_of(&self.index.config, host, &original.metadata.uid)
        }) {
            return Reclaim::Settled;
        }
        claim::reclaim(
            self.cluster_uid(),
            host,
            volume,
            self.index.saw_deletion(key, host),
        )
    }
}
