//! The options that a tenant gives a debug container, as variables in its environment.

use jiff::SignedDuration;
use serde_json::Value;

use super::inherit;
use crate::config::debug::duration;
use crate::fields::{Container, EnvVar, Json};
use crate::pod::facts::containers;
use crate::{Config, Object, Refusal};

/// Variable: what the container takes over from its target.
pub const INHERIT: &str = "PODSYNCER_INHERIT";
/// Variable: how long the container may run.
pub const TTL: &str = "PODSYNCER_TTL";
/// Every option.
const ALL: [&str; 2] = [INHERIT, TTL];
/// What the name of each begins with.
pub const PREFIX: &str = "PODSYNCER_";

/// The value of one of podsyncer's own variables.
pub fn option<'a>(container: &'a Value, name: &str) -> Result<Option<&'a str>, Refusal> {
    match container[Container::env]
        .elements()
        .rfind(|variable| variable.name() == name)
    {
        Some(variable) if !variable[EnvVar::valueFrom].is_blank() => {
            Err(invalid(name, "give a value, not valueFrom"))
        }
        variable => Ok(variable.map(|variable| variable[EnvVar::value].text())),
    }
}

/// Says what is wrong with an option.
pub fn invalid(variable: &str, cause: &str) -> Refusal {
    Refusal::new(
        Refusal::INVALID_VARIABLE,
        format!("the variable {variable}: {cause}"),
    )
}

/// The tenant's time limit.
pub fn ttl(container: &Value) -> Result<Option<SignedDuration>, Refusal> {
    option(container, TTL)?
        .map(|text| duration(text).map_err(|cause| invalid(TTL, &cause)))
        .transpose()
}

/// How long a container may run: the shorter of the tenant's limit and the operator's.
pub fn time_limit(config: &Config, container: &Value) -> Option<SignedDuration> {
    ttl(container)
        .unwrap_or_default()
        .into_iter()
        .chain(config.debug.max_duration)
        .min()
}

/// Says that the options mean nothing in a pod's own containers, which is where `--copy-to` puts
/// them.
pub fn misplaced_option(pod: &Object) -> Option<Refusal> {
    let mut variables =
        containers(&pod.spec).flat_map(|container| container[Container::env].items());
    let name = variables
        .find(|variable| ALL.contains(&variable.name()))?
        .name();
    Some(invalid(
        name,
        "it has an effect only in an ephemeral container, and so none with --copy-to",
    ))
}

/// Says which of a container's variables look like options, and are none.
pub fn unknown(container: &Value) -> impl Iterator<Item = Refusal> {
    let is_unknown =
        |name: &&str| name.starts_with(PREFIX) && !ALL.contains(name) && !inherit::wrote(name);
    let names = container[Container::env]
        .elements()
        .map(Json::name)
        .filter(is_unknown);
    names.map(|name| {
        invalid(
            name,
            &format!("it has no effect; podsyncer knows {}", ALL.join(" and ")),
        )
    })
}
