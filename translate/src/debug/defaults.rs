//! The options of a debug container that gives none: its pod's, its namespace's or the operator's.

use serde_json::{Value, json};

use super::options::{INHERIT, TTL, option};
use crate::config::debug::{limit, parts};
use crate::fields::{Container, Json};
use crate::{Config, Meta, Refusal, marks};

/// Each option, the annotation that supplies it, and its parser.
const SUPPLIED: [(&str, &str, Parser); 2] = [
    (INHERIT, marks::DEBUG_INHERIT, |text| parts(text).map(drop)),
    (TTL, marks::DEBUG_TTL, |text| limit(text).map(drop)),
];
type Parser = fn(&str) -> Result<(), String>;

fn invalid(annotation: &str, cause: &str) -> Refusal {
    let message = format!("the annotation {annotation}: {cause}");
    Refusal::new(Refusal::INVALID, message)
}

/// Why one of a pod's or a namespace's annotations will not do what it says.
pub fn fault(config: &Config, meta: &Meta) -> Option<Refusal> {
    SUPPLIED.into_iter().find_map(|(variable, key, parse)| {
        let text = meta.annotation(key)?;
        let is_off = !config.debug.annotations || (variable == INHERIT && !config.debug.inherit);
        let off = || is_off.then(|| "it has no effect: the operator has switched that off".into());
        Some(invalid(key, &parse(text).err().or_else(off)?))
    })
}

/// Writes into a container the options that it lacks. `owners` are its pod and then its namespace.
/// Returns whether it now inherits without having asked to.
pub fn supply(config: &Config, owners: [&Meta; 2], container: &mut Value) -> Result<bool, Refusal> {
    let policy = &config.debug;
    let operators = [
        policy.default_inherit.clone(),
        policy.default_ttl.map(|it| format!("{it:#}")),
    ];
    let mut inherits = false;
    for ((variable, key, parse), operators) in SUPPLIED.into_iter().zip(operators) {
        if option(container, variable)?.is_some() || (variable == INHERIT && !policy.inherit) {
            continue;
        }
        let annotated = owners.iter().find_map(|it| it.annotation(key));
        let annotated = annotated.filter(|_| policy.annotations);
        if let Some(value) = annotated.or(operators.as_deref()) {
            parse(value).map_err(|cause| invalid(key, &cause))?;
            let supplied = json!({"name": variable, "value": value});
            container[Container::env].list().push(supplied);
            inherits |= variable == INHERIT;
        }
    }
    Ok(inherits)
}
