//! What podsyncer adds to `kubectl debug`: a tenant's options, the operator's policy, and an early
//! answer.
//!
//! [`ephemeral`] carries a container to the host. This decides whether it may go, and what becomes
//! of it there.

pub mod ephemeral;
mod feature;
pub mod inherit;
mod options;
mod start;
mod status;
pub mod stop;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub use self::feature::Debugging;
use self::options::{TTL, invalid, time_limit, ttl};
use crate::fields::{Container, ContainerStatus, Json, PodSpec, PodStatus, Security, State};
use crate::pod::{has_debug_container, images};
use crate::{Config, Object, Refusal, pattern};

/// Refuses a new container that has a bad option, that the operator does not allow, or that could
/// never start.
fn check(config: &Config, pod: &Object, host: &Object, container: &Value) -> Result<(), Refusal> {
    ttl(container)?;
    inherit::check(config, container)?;
    check_image(config, container[Container::image].text())?;
    stop::check(config, pod, container)?;
    start::check(pod, host, container)
}

fn check_image(config: &Config, image: &str) -> Result<(), Refusal> {
    let policy = &config.debug;
    let spellings = images::spellings(image);
    let is_listed = policy
        .allow_images
        .iter()
        .any(|pattern| spellings.iter().any(|it| pattern::matches(pattern, it)));
    let is_named = policy
        .images
        .iter()
        .any(|(short, full)| short == image || full == image);
    if policy.allow_images.is_empty() || is_listed || is_named {
        return Ok(());
    }
    let choice: Vec<&str> = policy
        .images
        .keys()
        .chain(&policy.allow_images)
        .map(String::as_str)
        .collect();
    let message = format!(
        "the operator does not allow the image {image:?} for debugging; use {}",
        choice.join(", ")
    );
    Err(Refusal::policy(message))
}

/// The container as the pod security level judges it: without the capabilities that the operator
/// allows.
fn without_allowed_capabilities(config: &Config, mut container: Value) -> Value {
    let allowed = &config.debug.allow_capabilities;
    if !container[Container::securityContext][Security::add].is_blank() {
        let added = container[Container::securityContext][Security::add].list();
        added.retain(|capability| !allowed.iter().any(|allowed| capability == allowed));
    }
    container
}

/// What the user of a new container that passed [`check`] should know.
pub(crate) fn warnings(
    config: &Config,
    pod: &Object,
    host: &Object,
    container: &Value,
) -> Vec<Refusal> {
    let limit = time_limit(config, container)
        .filter(|limit| ttl(container).is_ok_and(|ttl| ttl > Some(*limit)));
    let capped = limit.map(|limit| {
        invalid(
            TTL,
            &format!("the operator ends every debug container after {limit:#}"),
        )
    });
    options::unknown(container)
        .chain(capped)
        .chain(stop::warning(config, pod, container))
        .chain(start::warning(pod, host, container))
        .collect()
}

/// The tenant's debug containers that run in a host pod, each as its status and the time at which
/// it started.
pub fn running(host: &Object) -> impl Iterator<Item = (&Value, Timestamp)> {
    let statuses = host.status[PodStatus::ephemeralContainerStatuses].elements();
    let ours = statuses.filter(|status| has_debug_container(host, status.name()));
    ours.filter_map(|status| {
        Some((
            status,
            status[ContainerStatus::state][State::runningSince]
                .text()
                .parse()
                .ok()?,
        ))
    })
}

/// When a container that started at this time is due to end. `pod` may lack it, after a restore.
pub(crate) fn deadline(
    config: &Config,
    pod: Option<&Object>,
    name: &str,
    started: Timestamp,
) -> Option<Timestamp> {
    let container = pod.and_then(|pod| pod.spec[PodSpec::ephemeralContainers].named(name));
    // A kubelet rounds the start down to a second.
    started
        .checked_add(
            time_limit(config, container.unwrap_or(&Value::Null))? + SignedDuration::from_secs(1),
        )
        .ok()
}

/// A setting of a container's security context, or else of its pod's.
fn security<'a>(pod: &'a Object, container: &'a Value, field: crate::fields::Field) -> &'a Value {
    container[Container::securityContext]
        .lookup(field)
        .unwrap_or(&pod.spec[PodSpec::securityContext][field])
}

/// The status of a container that is not ephemeral.
fn status_of<'a>(pod: &'a Object, name: &str) -> &'a Value {
    let lists = [
        PodStatus::containerStatuses,
        PodStatus::initContainerStatuses,
    ];
    lists
        .into_iter()
        .find_map(|list| pod.status[list].named(name))
        .unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests;
