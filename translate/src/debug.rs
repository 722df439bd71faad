//! What podsyncer adds to `kubectl debug`: a tenant's options, the operator's policy, and an early
//! answer.
//!
//! [`ephemeral`] carries a container to the host. This decides whether it may go, and what becomes
//! of it there.

pub mod copy;
pub mod defaults;
pub mod ephemeral;
mod feature;
pub mod hold;
pub mod inherit;
pub mod input;
pub mod lend;
mod options;
pub mod progress;
pub mod session;
mod start;
mod status;
pub mod stop;
pub mod tracing;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

pub use self::feature::Debugging;
use self::options::{HOLD, invalid, option, time_limit, ttl};
use crate::fields::{Container, ContainerStatus, Json, PodSpec, PodStatus, Security, State};
use crate::pod::{has_debug_container, helper, images};
use crate::{Config, Object, Refusal, pattern};

/// Refuses a new container that has a bad option, that the operator does not allow, or that could
/// never start.
fn check(config: &Config, pod: &Object, host: &Object, container: &Value) -> Result<(), Refusal> {
    ttl(container)?;
    if option(container, HOLD)?.is_some() {
        let cause =
            "a pod that has started can't be held; add --copy-to=NAME, and give no --target";
        return Err(invalid(HOLD, cause));
    }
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
    let inputs = inherit::Inputs {
        is_unasked: true,
        ..inherit::Inputs::of(pod, Some(host))
    };
    options::unknown(container)
        .chain(options::capped(config, container))
        .chain(inherit::offer(config, &inputs, container))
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

/// A container's user and group, as far as its `status` or the spec gives them. Only containerd 2
/// and CRI-O 1.31 report what an image names.
fn stated_user(pod: &Object, container: &Value, status: &Value) -> [Option<u32>; 2] {
    let ids = [
        (ContainerStatus::uid, Security::runAsUser),
        (ContainerStatus::gid, Security::runAsGroup),
    ];
    ids.map(|(reported, asked)| {
        let id = status[reported].as_u64();
        id.or(security(pod, container, asked).as_u64())?
            .try_into()
            .ok()
    })
}

/// A hidden ephemeral container that runs the helper as `user`, with no capabilities but these.
fn outsider(config: &Config, name: &str, arguments: &[&str], user: u32, added: &[&str]) -> Value {
    let mut context = json!({
        "runAsUser": user, "runAsNonRoot": user != 0, "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    if !added.is_empty() {
        context[Security::add] = json!(added);
    }
    let command = [&[helper::PROGRAM], arguments].concat();
    json!({"name": name, "image": config.helper_image, "command": command, "securityContext": context})
}

#[cfg(test)]
mod tests;
