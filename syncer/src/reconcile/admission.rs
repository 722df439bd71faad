//! Gathers what [`translate::admission`] needs to review a request. It only reads.

use translate::admission::{self, Request};
use translate::json::Json;
use translate::node::Keeper;
use translate::pod::ephemeral::{self, Api};
use translate::{Kind, Object, Refusal, marks};

use super::{Error, Pass, node, pod, volume_sync};
use crate::claims;
use crate::context::Context;
use crate::job::Job;

/// The warnings for a request. Only [`Error::Refused`] refuses it; any other error means that we can't tell.
pub async fn review(cx: &Context, request: &Request) -> Result<Vec<Refusal>, Error> {
    let (settings, object) = (&cx.settings, &request.object);
    Ok(match request.resource.as_str() {
        "pods" => review_pod(&Pass::out_of_turn(cx, &Job::new(Kind::Pod, object.metadata.key())), request).await?,
        "persistentvolumeclaims" => {
            let (kept, names_our_volume) = (claims::kept(cx), claims::names_our_volume(cx, object));
            let sets_volume = request.old.as_ref().is_some_and(|old| old.spec["volumeName"].is_blank());
            if let Some(copy) = claims::copy_of(cx, &object.metadata).filter(|_| sets_volume) {
                translate::claim::check_volume(object, &copy.metadata, names_our_volume)?;
            }
            admission::claim(settings, request, cx.identity.cluster_uid(), &kept, names_our_volume)?
        }
        _ => admission::warnings(settings, request, cx.options.disruption_budgets),
    })
}

async fn review_pod(pass: &Pass<'_>, request: &Request) -> Result<Vec<Refusal>, Error> {
    let (settings, key) = (&pass.settings, &pass.job.key);
    // Before 1.22, a request for an ephemeral container does not hold its pod.
    let stored = if request.object.spec.is_null() { pass.tenant.pods.fetch(key).await? } else { None };
    let pod = stored.as_ref().unwrap_or(&request.object);
    if node::keeper(pass, pod.spec["nodeName"].text(), false).await? == Keeper::Kubelet {
        return Ok(Vec::new());
    }
    let Some(old) = &request.old else { return review_new_pod(pass, pod).await };
    let host = pass.host.pods.get(&settings.host_name(Kind::Pod, key));
    let host = host.as_ref().filter(|host| host.metadata.annotation(marks::UID) == Some(&pod.metadata.uid));
    let containers = request.new_containers();
    if containers.is_empty() {
        return Ok(admission::changed_pod(settings, request, old, host)?);
    }
    let (features, cluster) = (&pass.features, &pass.host.cluster);
    // The host may have been upgraded since we last asked.
    if features.known(cluster).await?.ephemeral == Api::Disabled
        && features.discover(cluster).await?.ephemeral == Api::Disabled
    {
        return Err(ephemeral::disabled().into());
    }
    Ok(admission::new_containers(settings, pod, host, &containers)?)
}

async fn review_new_pod(pass: &Pass<'_>, pod: &Object) -> Result<Vec<Refusal>, Error> {
    let definitions = volume_sync::definitions(pass, pod).await?;
    let (copy, warnings) = admission::new_pod(&pass.settings, pod, &definitions)?;
    if let Some(copy) = copy
        && let Err(refusal @ Error::Refused(_)) = pod::check_skew(pass, &copy).await
    {
        return Err(refusal);
    }
    Ok(warnings)
}
