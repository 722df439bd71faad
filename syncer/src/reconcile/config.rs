//! ConfigMaps and Secrets: copied while a pod refers to them.
//!
//! No cache holds their data. Both sides are read when either one's version changes, and not otherwise.

use translate::{Kind, config};

use super::mirror::Mirror;
use super::{Error, Pass};

pub async fn reconcile(pass: &Pass<'_>) -> Result<(), Error> {
    let (job, tracker) = (pass.job, &pass.tracker);
    let (originals, mirror) = match job.kind {
        Kind::Secret => (&pass.tenant.secrets, Mirror::new(pass, &pass.host.secrets, &config::SECRET)),
        _ => (&pass.tenant.config_maps, Mirror::new(pass, &pass.host.config_maps, &config::CONFIG_MAP)),
    };
    if !pass.is_needed() {
        return mirror.remove_unused().await;
    }
    tracker.end_grace(job);
    if tracker.is_settled(job, originals.version(&job.key).zip(mirror.cache.version(&mirror.name))) {
        return Ok(());
    }

    let (original, found) = tokio::try_join!(originals.fetch(&job.key), mirror.cache.fetch(&mirror.name))?;
    if original.is_none() {
        mirror.check_not_foreign(found.as_ref())?;
    }
    let wanted = original.as_ref().map(|original| config::host_copy(&pass.settings, job.kind, original));
    let copy = mirror.converge(wanted.as_ref(), found, true).await;
    let copy = copy.inspect_err(|error| mirror.report(original.as_ref(), error))?;
    tracker
        .set_settled(job, original.and_then(|it| it.metadata.version()).zip(copy.and_then(|it| it.metadata.version())));
    Ok(())
}
