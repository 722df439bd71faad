//! Deletes or keeps the host claims whose originals are gone.

use tracing::warn;
use translate::claim::{self, Fate, volume};
use translate::{HostName, Key, Meta, Object, marks};

use crate::claims;
use crate::cluster::Write;
use crate::reconcile::{Direction, Error, Pass};

/// Settles those under the job's key.
pub async fn settle(pass: &Pass<'_>) -> Result<(), Error> {
    let (key, originals) = (&pass.job.key, &pass.tenant.claims);
    for Object { metadata: host, .. } in claims::filed_under(pass, key) {
        if decide(pass, &host, originals.get(key).as_ref(), claims::volume_of(pass, &host).as_ref()) == Fate::Settled {
            continue;
        }
        // Live, and the volume last: its policy may have been changed just before the claim was deleted.
        let original = originals.fetch(key).await?;
        let volume = match volume::name_on_record(&host) {
            Some(name) => pass.tenant.volumes.fetch(&Key::new("", &name)).await?,
            None => None,
        };
        pass.identity.confirm(pass).await?;
        let name = HostName::reported(&host.name);
        match decide(pass, &host, original.as_ref(), volume.as_ref()) {
            Fate::Settled => continue,
            Fate::Keep(reason, patch) => {
                pass.host.claims.write(&name, "", Write::merge_patch(&patch)).await?;
                warn!(claim = %key, host_claim = %name, %reason, "keeping the data of a claim that is gone");
            }
            Fate::Delete(deletion) => pass.host.claims.delete(&name, &deletion).await?,
        }
        pass.wrote(Direction::Down);
    }
    claims::forget_deletions(pass, key);
    Ok(())
}

fn decide(pass: &Pass<'_>, host: &Meta, original: Option<&Object>, volume: Option<&Object>) -> Fate {
    if original.is_some_and(|original| claim::is_copy_of(host, &original.metadata)) {
        return Fate::Settled;
    }
    let deleted = pass.tracker.claims.deleted.find(&pass.job.key);
    let saw_deletion = deleted.iter().any(|uid| host.annotation(marks::UID) == Some(uid));
    claim::fate(pass.identity.cluster_uid(), host, volume, saw_deletion)
}
