//! The options that a tenant gives a debug container, as variables in its environment.

use jiff::SignedDuration;
use serde_json::Value;

use super::inherit;
use crate::config::debug::limit;
use crate::fields::{Container, EnvVar, Json};
use crate::{Config, Refusal};

/// Variable: what the container takes over from its target.
pub const INHERIT: &str = "PODSYNCER_INHERIT";
/// Variable: how long the container may run.
pub const TTL: &str = "PODSYNCER_TTL";
/// Variable: the containers of a copy that wait in place of their commands.
pub const HOLD: &str = "PODSYNCER_HOLD";
/// Every option.
const ALL: [&str; 3] = [INHERIT, TTL, HOLD];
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
    let limit = option(container, TTL)?.map_or(Ok(None), limit);
    limit.map_err(|cause| invalid(TTL, &cause))
}

/// How long a container may run: the shorter of the tenant's limit and the operator's.
pub fn time_limit(config: &Config, container: &Value) -> Option<SignedDuration> {
    ttl(container)
        .unwrap_or_default()
        .into_iter()
        .chain(config.debug.max_duration)
        .min()
}

/// Says that the operator's limit is shorter than the tenant's.
pub fn capped(config: &Config, container: &Value) -> Option<Refusal> {
    let most = config.debug.max_duration?;
    let is_asked = option(container, TTL).is_ok_and(|it| it.is_some());
    let is_longer = ttl(container).is_ok_and(|ttl| ttl.is_none_or(|ttl| ttl > most));
    let cause = format!("the operator ends every debug container after {most:#}");
    (is_asked && is_longer).then(|| invalid(TTL, &cause))
}

/// The name of the first option that a container has.
pub fn first(container: &Value) -> Option<&str> {
    let mut names = container[Container::env].elements().map(Json::name);
    names.find(|name| ALL.contains(name))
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
            &format!("it has no effect; podsyncer knows {}", ALL.join(", ")),
        )
    })
}
