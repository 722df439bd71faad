//! Shows a host claim's binding as a virtual volume, and releases that volume when its claim is gone.

use serde_json::json;
use translate::claim::{self, volume};
use translate::{Key, Kind, Object, marks};

use crate::cache::{collection, path};
use crate::claims;
use crate::cluster::Write;
use crate::reconcile::{Direction, Error, Pass};
use crate::tracker::claims::Term;

/// Brings the binding and status of a claim's copy up.
pub(super) async fn show(pass: &Pass<'_>, mut original: Object, copy: &Object) -> Result<(), Error> {
    let (key, claims) = (&pass.job.key, &pass.tenant.claims);
    if let Some(volume) = volume::wanted(&pass.settings, &original, copy).filter(|_| !original.metadata.is_deleting()) {
        let (class, binding) = (claim::shown_class(&original, copy), volume::binding(&original, &volume.metadata.name));
        show_volume(pass, volume, class).await?;
        if let Some(binding) = binding {
            show_class(pass, class).await?;
            if original.spec["storageClassName"].is_null() && !class.is_empty() {
                // The host chose its default, and expansion needs it on record. A server before 1.26 won't take it.
                let patch = json!({"metadata": {"uid": original.metadata.uid}, "spec": {"storageClassName": class}});
                match claims.write(key, "", Write::merge_patch(&patch)).await {
                    Err(error) if !error.is_rejection() => return Err(error.into()),
                    _ => {}
                }
            }
            original = claims.write(key, "", Write::merge_patch(&binding)).await?;
        }
    }
    if let Some(patch) = claim::status_patch(&pass.settings, &original, copy) {
        claims.write(key, "status", Write::merge_patch(&patch)).await?;
        pass.wrote(Direction::Up);
    }
    Ok(())
}

async fn show_volume(pass: &Pass<'_>, mut wanted: Object, class: &str) -> Result<(), Error> {
    let (key, volumes) = (Key::new("", &wanted.metadata.name), &pass.tenant.volumes);
    let mut found = match volumes.get(&key) {
        Some(found) => found,
        None => match volumes.fetch(&key).await? {
            // The tenant's own, which a restored claim may name.
            Some(found) if !marks::is_ours(&pass.settings, &found.metadata, None) && !volume::is_ours(&found) => {
                return Ok(());
            }
            Some(found) => found,
            None => {
                find_class(pass, class).await?.inspect(|class| volume::inherit_policy(&mut wanted, class));
                volumes.create(&key, &wanted).await?
            }
        },
    };
    let diff = volume::diff(&wanted, &found);
    if !diff.is_empty() {
        found = volumes.write(&key, "", Write::diff(&diff, &found.metadata)).await?;
    }
    if let Some(patch) = volume::phase_patch(&found, "Bound") {
        volumes.write(&key, "status", Write::merge_patch(&patch)).await?;
    }
    Ok(())
}

async fn find_class(pass: &Pass<'_>, name: &str) -> Result<Option<Object>, Error> {
    if !translate::name::is_dotted(name) {
        return Ok(None);
    }
    match pass.tenant.cluster.find(&path(Kind::StorageClass, &Key::new("", name))).await {
        // The first release's ClusterRole does not allow it. The volume then shows the policy that applies.
        Err(error) if error.code() == Some(403) => Ok(None),
        found => Ok(found?),
    }
}

async fn show_class(pass: &Pass<'_>, name: &str) -> Result<(), Error> {
    if name.is_empty() {
        return Ok(());
    }
    match pass
        .tenant
        .cluster
        .write(&collection(Kind::StorageClass, ""), Write::create(&volume::storage_class(name)))
        .await
    {
        // It exists, or the tenant's own admission forbids it.
        Err(error) if error.code().is_none_or(|code| code >= 429) && !error.is_paced() => Err(error.into()),
        _ => Ok(()),
    }
}

/// Releases a virtual volume whose claim is gone, and removes it if its policy says so.
pub async fn reconcile(pass: &Pass<'_>) -> Result<(), Error> {
    let (key, volumes, originals) = (&pass.job.key, &pass.tenant.volumes, &pass.tenant.claims);
    let Some(mut found) = volumes.get(key).filter(volume::is_ours) else { return Ok(()) };
    let host = claims::find(pass, &Term::Volume(key.name().into())).pop().map(|host| host.metadata);
    let has_original = |host| {
        let original = claims::original_key(pass, host).and_then(|key| originals.record(&key));
        original.is_some_and(|original| claim::is_copy_of(host, &original.metadata()))
    };
    // The host claim's fate depends on the volume, which may vanish as soon as it is released.
    if host.as_ref().is_some_and(|host| has_original(host) || !(host.is_deleting() || claim::Kept::of(host).is_some()))
    {
        return Ok(());
    }
    if let Some((owner, uid)) = volume::claim_key(&found).zip(volume::claim_uid(&found))
        && originals
            .peek(&owner)
            .await?
            .is_some_and(|it| it.metadata.uid == uid || (host.is_none() && it.spec["volumeName"] == key.name()))
    {
        return Ok(());
    }
    // The virtual cluster's own protection lets go of a volume that is no longer Bound.
    if let Some(patch) = volume::phase_patch(&found, volume::idle_phase(&found)) {
        found = volumes.write(key, "status", Write::merge_patch(&patch)).await?;
        pass.wrote(Direction::Up);
    }
    if let Some(deletion) = volume::deletion(&found, host.as_ref()) {
        volumes.delete(key, &deletion).await?;
    }
    Ok(())
}
