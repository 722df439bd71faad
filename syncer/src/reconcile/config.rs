//! ConfigMaps and Secrets: copied while a pod refers to them.
//!
//! No cache holds their data. Both sides are read when either one's version changes, and not otherwise.

use std::time::Duration;

use translate::message::Glossary;
use translate::{Kind, Object, config};

use super::mirror::Mirror;
use super::{Error, Pass};

/// How long a copy outlives its last user, so that the next pod of a rollout finds it in place.
const LINGER: Duration = Duration::from_secs(5);

pub async fn reconcile(pass: &Pass<'_>) -> Result<(), Error> {
    let (job, tracker) = (pass.job, &pass.tracker);
    let (originals, cache, rules) = match job.kind {
        Kind::Secret => (&pass.tenant.secrets, &pass.host.secrets, &config::SECRET),
        _ => (&pass.tenant.config_maps, &pass.host.config_maps, &config::CONFIG_MAP),
    };
    let mirror = Mirror { pass, cache, rules, name: pass.settings.host_name(job.kind, &job.key) };
    if !tracker.is_needed(job) {
        return remove_unused(&mirror).await;
    }
    tracker.end_grace(job);
    if tracker.is_settled(job, originals.version(&job.key).zip(cache.version(&mirror.name))) {
        return Ok(());
    }

    let (original, found) = tokio::try_join!(originals.fetch(&job.key), cache.fetch(&mirror.name))?;
    if original.is_none() {
        mirror.check_vacant(found.as_ref())?;
    }
    let wanted = original.as_ref().map(|original| config::host_copy(&pass.settings, job.kind, original));
    let copy = mirror.converge(wanted.as_ref(), found).await.inspect_err(|error| {
        let Some(meta) = original.as_ref().map(|original| &original.metadata) else { return };
        if let Some(refusal) = error.refusal(&Glossary::new(&pass.settings, job.kind, meta, None)) {
            pass.recorder.warn(job.kind, meta, &refusal);
        }
    })?;
    let version = |object: Option<Object>| object?.metadata.resource_version.parse().ok();
    tracker.set_settled(job, version(original).zip(version(copy)));
    Ok(())
}

/// Removes the host object once it has been without a user for [`LINGER`].
pub(super) async fn remove_unused(mirror: &Mirror<'_>) -> Result<(), Error> {
    let (pass, job) = (mirror.pass, mirror.pass.job);
    if let Some(found) = mirror.cache.get(&mirror.name) {
        if let Some(left) = pass.tracker.grace_left(job, LINGER) {
            pass.again_in(left);
            return Ok(());
        }
        pass.tracker.set_settled(job, None);
        mirror.converge(None, Some(found)).await?;
    }
    pass.tracker.set_settled(job, None);
    pass.tracker.end_grace(job);
    Ok(())
}
