//! The ConfigMap of a namespace's service links, kept while the namespace has pods.

use translate::service::{Pinned, links};

use crate::reconcile::mirror::Mirror;
use crate::reconcile::{Error, Pass};

pub async fn reconcile(pass: &Pass<'_>) -> Result<(), Error> {
    let (job, tracker, namespace) = (pass.job, &pass.tracker, pass.job.key.namespace());
    let mirror = Mirror {
        pass,
        cache: &pass.host.config_maps,
        rules: links::RULES,
        name: links::name(&pass.settings, namespace),
    };
    if !pass.is_needed() {
        return mirror.remove_unused().await;
    }
    tracker.end_grace(job);
    let api_address = super::pinned_address(pass, Pinned::Api).await?;
    let at = |version: Option<u64>| version.map(|version| (translate::fingerprint(&api_address), version));
    if tracker.is_settled(job, at(mirror.cache.version(&mirror.name))) {
        return Ok(());
    }

    // A change to a Service clears this mark, so one that comes while we write is not lost.
    let working = at(Some(0));
    tracker.set_settled(job, working);
    let found = mirror.cache.fetch(&mirror.name).await?;
    let services = pass.tenant.services.in_namespace(namespace).into_iter();
    let services = services.map(|(_, record)| super::as_written(pass, record.open()));
    let wanted = links::config_map(&pass.settings, namespace, &api_address, services);
    let copy = mirror.converge(Some(&wanted), found, true).await?;
    if tracker.is_settled(job, working) {
        tracker.set_settled(job, at(copy.and_then(|copy| copy.metadata.version())));
    }
    Ok(())
}
