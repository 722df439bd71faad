//! The target's environment, as references. No value of a Secret or ConfigMap is copied into the
//! pod.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Inputs, target};
use crate::debug::options::{INHERIT, PREFIX};
use crate::fields::{ConfigData, Container, EnvFrom, EnvVar, Json, ResourceRef, ValueFrom};
use crate::{Object, Resource, pattern, resources};

/// Variables that point into the target's own image, and so would break the toolbox. `*` stands for
/// any text.
const LEFT_OUT: &str = "PATH LD_* GCONV_PATH GLIBC_TUNABLES LOCPATH HOME SHELL TERM TMPDIR BASH_ENV JAVA_HOME \
    JAVA_TOOL_OPTIONS NODE_OPTIONS PERL5LIB PERL5OPT PYTHONHOME PYTHONPATH RUBYLIB RUBYOPT";

/// Begins the name under which a variable is kept when it is not inherited, but another one's
/// `$(NAME)` needs it.
pub const ALIAS_PREFIX: &str = "PODSYNCER_TARGET_";

/// A ConfigMap or Secret that an `envFrom` names.
pub struct Source {
    resource: Resource,
    name: String,
    keys: Vec<String>,
}

impl Source {
    /// Keeps only its keys.
    pub fn new(resource: Resource, object: &Object) -> Self {
        let keys = object
            .field(ConfigData::data)
            .entries()
            .map(|(key, _)| key.clone())
            .collect();
        Self {
            resource,
            name: object.metadata.name.clone(),
            keys,
        }
    }
}

/// The ConfigMaps and Secrets whose keys decide what this container inherits.
pub fn sources<'a>(inputs: &Inputs<'a>, container: &'a Value) -> BTreeSet<(Resource, &'a str)> {
    let target = target::of(inputs, container)
        .ok()
        .filter(|_| container[Container::env].named(INHERIT).is_some());
    target
        .into_iter()
        .flat_map(|target| [target, container])
        .flat_map(|it| it[Container::envFrom].items())
        .map(named)
        .collect()
}

fn named(from: &Value) -> (Resource, &str) {
    match from.lookup(EnvFrom::secretRef) {
        Some(secret) => (resources::SECRET, secret.name()),
        None => (resources::CONFIG_MAP, from[EnvFrom::configMapRef].name()),
    }
}

/// The variables that one `envFrom` gives, each as a reference to its key.
fn variables(sources: &[Source], from: &Value) -> Vec<Value> {
    let (resource, name) = named(from);
    let field = if resource == resources::SECRET {
        ValueFrom::secretKeyRef
    } else {
        ValueFrom::configMapKeyRef
    };
    let found = sources
        .iter()
        .filter(|source| source.resource == resource && source.name == name);
    let variable = |key: &String| {
        let reference = json!({field.0: {"name": name, "key": key, "optional": true}});
        json!({"name": format!("{}{key}", from[EnvFrom::prefix].text()), "valueFrom": reference})
    };
    found
        .flat_map(|source| &source.keys)
        .map(variable)
        .collect()
}

fn is_left_out(name: &str) -> bool {
    name.starts_with(PREFIX)
        || LEFT_OUT
            .split(' ')
            .any(|pattern| pattern::matches(pattern, name))
}

/// Puts the target's variables before the container's own. Returns a note of those that were left
/// out.
pub(super) fn inherit(sources: &[Source], target: &Value, container: &mut Value) -> Option<String> {
    let mut kept_sources = Vec::new();
    let mut inherited = Vec::<Value>::new();
    for from in target[Container::envFrom].items() {
        let given = variables(sources, from);
        inherited.retain(|earlier| !given.iter().any(|it| it.name() == earlier.name()));
        // An `envFrom` can't leave a key out, so such a source is taken key by key. No variable
        // begins with a digit.
        if given.iter().any(|it| is_left_out(it.name())) {
            inherited.extend(
                given
                    .into_iter()
                    .filter(|it| !it.name().starts_with(|c: char| c.is_ascii_digit())),
            );
        } else {
            kept_sources.push(from.clone());
        }
    }
    inherited.extend(
        target[Container::env]
            .elements()
            .map(|variable| with_targets_resources(variable, target)),
    );
    let left_out: BTreeSet<&str> = inherited
        .iter()
        .map(Json::name)
        .filter(|name| is_left_out(name))
        .collect();
    let note = (!left_out.is_empty()).then(|| {
        format!(
            "these variables are not inherited, since they could break the debug image: {}",
            Vec::from_iter(left_out).join(", ")
        )
    });

    let own = container.remove(Container::env);
    let own_sources = container.remove(Container::envFrom);
    let from_own_sources: Vec<Value> = own_sources
        .elements()
        .flat_map(|from| variables(sources, from))
        .collect();
    container.set(
        Container::env,
        merge(&inherited, own.items(), &from_own_sources),
    );
    container.set(
        Container::envFrom,
        [&kept_sources, own_sources.items()].concat(),
    );
    note
}

/// A reference to resources means the container that it is in, unless it names another.
fn with_targets_resources(variable: &Value, target: &Value) -> Value {
    let mut variable = variable.clone();
    let reference = variable
        .lookup_mut(EnvVar::valueFrom)
        .and_then(|from| from.lookup_mut(ValueFrom::resourceFieldRef));
    if let Some(reference) =
        reference.filter(|reference| reference[ResourceRef::containerName].is_blank())
    {
        reference[ResourceRef::containerName] = target.name().into();
    }
    variable
}

/// One list in which each name occurs once, and every `$(NAME)` has the value that it had where it
/// was written.
fn merge(inherited: &[Value], own: &[Value], from_own_sources: &[Value]) -> Vec<Value> {
    let mut merged = [inherited, own].concat();
    for (at, name) in inherited.iter().map(Json::name).enumerate().rev() {
        let mut later = merged[at + 1..].iter().chain(from_own_sources);
        if !is_left_out(name) && !later.any(|it| it.name() == name) {
            continue;
        }
        let alias = format!("{ALIAS_PREFIX}{name}");
        let mut is_needed = false;
        for user in &mut merged[at + 1..] {
            is_needed |= redirect(user, name, &alias);
            if user.name() == name || user.name() == alias {
                break;
            }
        }
        if is_needed {
            merged[at][EnvVar::name] = alias.into();
        } else {
            merged.remove(at);
        }
    }
    merged
}

/// Points a variable's `$(from)` at another. Returns whether it had one. `$$` stands for a plain
/// dollar sign.
fn redirect(variable: &mut Value, from: &str, to: &str) -> bool {
    let value = variable[EnvVar::value].text();
    let from = format!("$({from})");
    let to = format!("$({to})");
    let redirected = value
        .split("$$")
        .map(|piece| piece.replace(&from, &to))
        .collect::<Vec<_>>()
        .join("$$");
    let has_changed = redirected != value;
    if has_changed {
        variable[EnvVar::value] = redirected.into();
    }
    has_changed
}
