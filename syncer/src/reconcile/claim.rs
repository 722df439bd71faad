//! Claims go down; their binding comes up, as a virtual volume.

mod leftovers;
pub mod volume;

use tracing::info;
use translate::claim::{self, Placement, Surroundings};
use translate::{HostName, Kind, Meta, Object, Refusal, marks};

use super::mirror::Mirror;
use super::{Error, Pass};
use crate::cache::{METADATA_LIST, collection};
use crate::claims;

pub async fn reconcile(pass: &Pass<'_>) -> Result<(), Error> {
    let (key, originals) = (&pass.job.key, &pass.tenant.claims);
    if pass.required {
        check_current(pass).await?;
    }
    leftovers::settle(pass).await?;
    let usual = Mirror::new(pass, &pass.host.claims, &claim::RULES);
    let Some(original) = originals.get(key) else {
        return if pass.required { check_vacant(&usual).await } else { Ok(()) };
    };
    let outcome = match claims::copy_of(pass, &original.metadata) {
        Some(copy) => {
            let checked = claim::check_volume(&original, &copy.metadata, claims::names_our_volume(pass, &original));
            checked.map_err(Error::from).inspect_err(|error| usual.report(Some(&original), error))?;
            update(pass, &original, copy).await
        }
        None if original.metadata.is_deleting() => Ok(()),
        None => provide(&usual, &original).await,
    };
    let outcome = outcome.inspect_err(|error| usual.report(Some(&original), error));
    match claims::copy_of(pass, &original.metadata).filter(|copy| !copy.metadata.is_deleting()) {
        // A refused change, such as an expansion, stops neither the status nor the pods that mount the claim.
        Some(copy) => volume::show(pass, original, &copy).await.and(if pass.required { Ok(()) } else { outcome }),
        None => outcome,
    }
}

/// A pod that closely follows a claim's deletion or creation may be seen before it.
async fn check_current(pass: &Pass<'_>) -> Result<(), Error> {
    let (key, originals) = (&pass.job.key, &pass.tenant.claims);
    let live = originals.peek(key).await?.map(|claim| claim.metadata);
    if live.as_ref().is_some_and(Meta::is_deleting) {
        let message = format!("persistentvolumeclaim {:?} is being deleted", key.name());
        return Err(Error::Blocked(Refusal::new(Refusal::CLAIM, message)));
    }
    let is_current = live.map(|live| live.uid) == originals.record(key).map(|cached| cached.uid().to_owned());
    if is_current { Ok(()) } else { Err(Error::Waiting("the claim has just changed")) }
}

/// A pod may wait on the host for a claim to come, but must not find another in its place.
async fn check_vacant(usual: &Mirror<'_>) -> Result<(), Error> {
    let Some(found) = usual.cache.fetch(&usual.name).await? else { return Ok(()) };
    usual.check_not_foreign(Some(&found))?;
    Err(usual.blocked("it does not exist, and an earlier one's data is still on the host"))
}

/// Makes `found` the claim's copy. The patch names its version, so two claims can't both take it.
async fn update(pass: &Pass<'_>, original: &Object, found: Object) -> Result<(), Error> {
    let (name, volume) = (HostName::reported(&found.metadata.name), claims::volume_of(pass, &found.metadata));
    let cluster_uid = pass.identity.cluster_uid();
    let around =
        Surroundings { cluster_uid, name: Some(&name), found: Some(&found), volume: volume.as_ref(), source: None };
    let wanted = claim::host_claim(&pass.settings, &around, original)?;
    let mirror = Mirror { pass, cache: &pass.host.claims, rules: &claim::RULES, name };
    // The marks go first and alone: a size that the host refuses must not hold up the record of `Retain`.
    let found = mirror.apply(&Object { spec: found.spec.clone(), ..wanted.clone() }, Some(found)).await?;
    mirror.apply(&wanted, found).await.map(drop)
}

/// Gives a claim that has no copy a new one, or kept data.
async fn provide(usual: &Mirror<'_>, original: &Object) -> Result<(), Error> {
    let (pass, cluster_uid) = (usual.pass, usual.pass.identity.cluster_uid());
    if let Some(copy) = find_unlabelled(usual, original).await? {
        return update(pass, original, copy).await;
    }
    let kept = claims::kept(pass);
    match claim::place(&pass.settings, cluster_uid, original, &kept, claims::names_our_volume(pass, original))? {
        Placement::Wait(refusal) => Err(Error::Blocked(refusal)),
        Placement::Take(host) => {
            update(pass, original, host.clone()).await?;
            info!(claim = %pass.job.key, host_claim = host.metadata.name, "gave kept data to a claim");
            Ok(())
        }
        Placement::New => create(usual, original).await,
    }
}

/// A bound claim had a copy. If that has only lost our label, no cache shows it, whatever its name.
async fn find_unlabelled(usual: &Mirror<'_>, original: &Object) -> Result<Option<Object>, Error> {
    if !claim::is_bound(original) {
        return Ok(None);
    }
    let (pass, meta) = (usual.pass, &original.metadata);
    let all = pass
        .host
        .cluster
        .list(&collection(usual.rules.kind, &pass.settings.host_namespace), &[], METADATA_LIST)
        .await?;
    let is_its = |host: &&Object| {
        let is_named =
            host.metadata.name == usual.name.as_str() || claims::original_key(pass, &host.metadata).is_some();
        is_named && host.metadata.annotation(marks::UID) == Some(&meta.uid)
    };
    let Some(found) = all.iter().find(is_its) else { return Ok(None) };
    Ok(usual.cache.fetch(&HostName::reported(&found.metadata.name)).await?)
}

async fn create(usual: &Mirror<'_>, original: &Object) -> Result<(), Error> {
    let (pass, meta) = (usual.pass, &original.metadata);
    let name = match usual.cache.record(&usual.name) {
        None => usual.name.clone(),
        Some(earlier) if earlier.deleting => return Err(usual.predecessor_is_leaving()),
        Some(_) => claim::spare_name(&pass.settings, meta),
    };
    // The cache holds only our own claims, so this also keeps a foreign one from being cloned.
    let source = claim::clone_source(original).map(|source| {
        let missing = || Refusal::new("ProvisioningFailed", format!("the claim to clone, {source:?}, does not exist"));
        claims::copy_name(pass, &pass.job.key.sibling(source)).ok_or_else(|| Error::Blocked(missing()))
    });
    let (cluster_uid, source) = (pass.identity.cluster_uid(), source.transpose()?);
    let around = Surroundings { cluster_uid, name: Some(&name), source: source.as_ref(), ..Surroundings::default() };
    let wanted = claim::host_claim(&pass.settings, &around, original)?;
    if claim::is_bound(original) {
        let lost = Refusal::new("ClaimLost", "the claim is gone from the host, and is made again without its data");
        pass.tracker.recorder.warn(Kind::PersistentVolumeClaim, meta, &lost);
    }
    let mirror = Mirror { name, ..*usual };
    match mirror.apply(&wanted, None).await {
        Err(Error::Api(error)) if error.is_stale() => match mirror.cache.fetch(&mirror.name).await? {
            Some(found) if found.metadata.annotation(marks::UID) == Some(&meta.uid) => {
                update(pass, original, found).await
            }
            // If it is ours, the cache has it now, and the next look decides afresh.
            found => mirror.check_not_foreign(found.as_ref()).and(Err(error.into())),
        },
        created => created.map(drop),
    }
}
