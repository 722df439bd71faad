//! Claims go down; their binding comes up, as a virtual volume.

use serde_json::json;
use translate::json::Json;
use translate::{Key, Kind, Object, Refusal, claim, marks};

use super::mirror::Mirror;
use super::{Direction, Error, Pass};
use crate::cache::collection;
use crate::cluster::Write;

pub async fn reconcile(pass: &Pass<'_>) -> Result<(), Error> {
    let (mirror, cluster_uid) = (Mirror::new(pass, &pass.host.claims, &claim::RULES), pass.identity.cluster_uid());
    let wanted = |original: Option<&Object>, found: Option<&Object>| match (original, found) {
        (Some(original), None) if original.metadata.is_deleting() => Ok(None),
        (Some(original), _) => {
            if found.is_none() {
                check_new(pass, original)?;
            }
            Ok(Some(claim::host_claim(&pass.settings, cluster_uid, original, found.is_some())?))
        }
        // It is from before a restore. Its absence from this cluster is no decision of the tenant's.
        (None, Some(found)) if !claim::is_of_cluster(&found.metadata, cluster_uid) => Ok(Some(found.clone())),
        (None, _) => Ok(None),
    };
    let outcome = mirror.follow_aloud(&pass.tenant.claims, wanted).await;
    if outcome.is_err()
        && let Some((original, copy)) = mirror.cached_pair(&pass.tenant.claims)
    {
        // A refused change, such as an expansion, stops neither the status nor the pods that mount the claim.
        show(pass, original, &copy).await?;
        return if pass.required { Ok(()) } else { outcome.map(drop) };
    }
    match outcome? {
        (Some(original), Some(copy)) => show(pass, original, &copy).await,
        // A pod may wait on the host for a claim to come, but must not find another in its place.
        _ if pass.required => match pass.host.claims.fetch(&mirror.name).await? {
            None => Ok(()),
            found => {
                mirror.check_not_foreign(found.as_ref())?;
                Err(mirror.blocked("it does not exist, and an earlier one's data is still on the host"))
            }
        },
        _ => Ok(()),
    }
}

/// Checks a claim that is about to be created on the host.
fn check_new(pass: &Pass<'_>, original: &Object) -> Result<(), Error> {
    if original.status["phase"] == "Bound" {
        let lost = Refusal::new("ClaimLost", "the claim was deleted on the host, and is made again without its data");
        pass.tracker.recorder.warn(Kind::PersistentVolumeClaim, &original.metadata, &lost);
    }
    // The cache holds only our own claims, so this also keeps a foreign one from being cloned.
    let is_on_host = |name: &&str| {
        pass.host
            .claims
            .version(&pass.settings.host_name(Kind::PersistentVolumeClaim, &pass.job.key.sibling(name)))
            .is_some()
    };
    claim::clone_source(original).filter(|source| !is_on_host(source)).map_or(Ok(()), |source| {
        Err(Error::Blocked(Refusal::new(
            "ProvisioningFailed",
            format!("the claim to clone, {source:?}, does not exist"),
        )))
    })
}

async fn show(pass: &Pass<'_>, mut original: Object, copy: &Object) -> Result<(), Error> {
    let (key, claims) = (&pass.job.key, &pass.tenant.claims);
    if let Some(volume) = claim::volume(&pass.settings, &original, copy).filter(|_| !original.metadata.is_deleting()) {
        show_volume(pass, &volume).await?;
        if let Some(binding) = claim::binding(&original) {
            let class = claim::shown_class(&original, copy);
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

async fn show_volume(pass: &Pass<'_>, wanted: &Object) -> Result<(), Error> {
    let (key, volumes) = (Key::new("", &wanted.metadata.name), &pass.tenant.volumes);
    let mut found = match volumes.get(&key) {
        Some(found) => found,
        None => match volumes.fetch(&key).await? {
            // The tenant's own, which a restored claim may name.
            Some(found) if !marks::is_ours(&pass.settings, &found.metadata, None) => return Ok(()),
            Some(found) => found,
            None => volumes.create(&key, wanted).await?,
        },
    };
    let diff = claim::volume_diff(wanted, &found);
    if !diff.is_empty() {
        found = volumes.write(&key, "", Write::diff(&diff, &found.metadata)).await?;
    }
    if found.status["phase"] != "Bound" {
        let patch = json!({"metadata": {"uid": found.metadata.uid}, "status": {"phase": "Bound"}});
        volumes.write(&key, "status", Write::merge_patch(&patch)).await?;
    }
    Ok(())
}

async fn show_class(pass: &Pass<'_>, name: &str) -> Result<(), Error> {
    if name.is_empty() {
        return Ok(());
    }
    match pass
        .tenant
        .cluster
        .write(&collection(Kind::StorageClass, ""), Write::create(&claim::storage_class(name)))
        .await
    {
        // It exists, or the tenant's own admission forbids it.
        Err(error) if error.code().is_none_or(|code| code >= 429) && !error.is_paced() => Err(error.into()),
        _ => Ok(()),
    }
}

/// Removes a virtual volume whose claim is gone.
pub async fn reconcile_volume(pass: &Pass<'_>) -> Result<(), Error> {
    let (key, volumes, claims) = (&pass.job.key, &pass.tenant.volumes, &pass.tenant.claims);
    let Some(volume) = volumes.get(key) else { return Ok(()) };
    let owner = Key::new(volume.spec["claimRef"]["namespace"].text(), volume.spec["claimRef"]["name"].text());
    let uses_it = |claim: Option<Object>| claim.is_some_and(|claim| claim::volume_name(&claim) == key.name());
    if uses_it(claims.get(&owner)) || uses_it(claims.fetch(&owner).await?) {
        return Ok(());
    }
    // The virtual cluster's own protection lets go of a volume that is no longer Bound.
    if volume.status["phase"] != "Released" {
        let patch = json!({"metadata": {"uid": volume.metadata.uid}, "status": {"phase": "Released"}});
        volumes.write(key, "status", Write::merge_patch(&patch)).await?;
    }
    if !volume.metadata.is_deleting() {
        volumes.delete(key, &volume.metadata.uid, None).await?;
        pass.wrote(Direction::Up);
    }
    Ok(())
}
