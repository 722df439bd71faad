//! Custom resources, as the configuration describes them. The spec goes down, and the status comes
//! up.

mod path;

use serde_json::Value;

use super::{Draft, Input, SyncedKind, Translator};
use crate::config::sync::{CustomResource, Definition, Reference};
use crate::json::Json;
use crate::{Key, Refusal, Resource, metadata, pattern, resources};

const TRANSLATOR: Translator = Translator {
    status: |pair| pair.followed_status(),
    reads: &[resources::SECRET, resources::CONFIG_MAP],
    ..Translator::new(copy)
};
/// Parts of a field's name which suggest that it names another object.
const TELLTALES: [&str; 7] = [
    "secret",
    "configmap",
    "serviceaccount",
    "claimname",
    "servicename",
    "namespace",
    "classname",
];

/// A custom resource's line in the list of kinds.
pub fn kind(definition: &Definition) -> SyncedKind {
    SyncedKind::translated(definition.descriptor(), &TRANSLATOR)
        .behind("sync.customResources", |_| true)
}

fn copy(input: &Input) -> Result<Draft, Refusal> {
    let synced = &input.config.sync;
    let Some(custom) = synced
        .custom_resources
        .iter()
        .find(|it| it.resource.resource() == input.resource)
    else {
        return Ok(Draft::stays_home(None));
    };
    let mut draft = Draft::default();
    let mut spec = input.original.spec.clone();
    if let Some(field) = path::first_outside(&spec, "spec", &allowed_paths(custom)) {
        return Err(Refusal::policy(format!(
            "{field}: the operator does not allow this field"
        )));
    }
    for (path, patterns) in &custom.allowed_values {
        path::visit(&mut spec, &path::steps(path), &mut |value| {
            check_value(path, patterns, value)
        })?;
    }
    // References may share a `namespace`, so all are checked before any is changed.
    for (place, steps) in namespace_paths(custom) {
        path::visit(&mut spec, &steps, &mut |namespace| {
            let is_own = namespace.is_blank() || *namespace == input.original.metadata.namespace;
            is_own.then_some(()).ok_or_else(|| {
                Refusal::policy(format!("{place}: a reference can't leave its namespace"))
            })
        })?;
    }
    for (_, steps) in namespace_paths(custom) {
        path::visit(&mut spec, &steps, &mut |namespace| {
            *namespace = input.config.host_namespace.as_str().into();
            Ok(())
        })?;
    }
    for reference in &custom.references {
        let Some(resource) = synced.referable(&reference.kind) else {
            continue;
        };
        path::visit(&mut spec, &path::steps(&reference.path), &mut |value| {
            let steps: &[&str] = if value.is_object() { &["name"] } else { &[] };
            path::visit(value, steps, &mut |name| {
                rename(input, &mut draft, reference, resource, name)
            })
        })?;
    }
    draft
        .warnings
        .extend(metadata::unmatched_selectors(input.config, &spec));
    let mut draft = draft.finish(input, spec);
    let others = input
        .original
        .rest
        .keys()
        .filter(|field| !["apiVersion", "kind"].contains(&field.as_str()));
    draft.warnings.extend(others.map(|field| {
        Refusal::new(
            Refusal::UNSUPPORTED,
            format!("{field} has no effect: only spec reaches the host"),
        )
    }));
    Ok(draft)
}

fn allowed_paths(custom: &CustomResource) -> Vec<Vec<&str>> {
    let declared = custom
        .references
        .iter()
        .map(|it| &it.path)
        .chain(custom.allowed_values.keys());
    custom
        .fields
        .iter()
        .flatten()
        .chain(declared)
        .map(|path| path::steps(path))
        .collect()
}

fn check_value(path: &str, patterns: &[String], value: &Value) -> Result<(), Refusal> {
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    let refusal = || {
        Refusal::policy(format!(
            "{path}: the operator does not allow {value}; it must match {}",
            patterns.join(", ")
        ))
    };
    (!value.is_object()
        && patterns
            .iter()
            .any(|pattern| pattern::matches(pattern, &text)))
    .then_some(())
    .ok_or_else(refusal)
}

/// For each reference, where a `namespace` may qualify it: inside its field, and beside it.
fn namespace_paths(custom: &CustomResource) -> impl Iterator<Item = (&str, Vec<&str>)> {
    custom.references.iter().flat_map(|reference| {
        let steps = path::steps(&reference.path);
        let parent = steps
            .split_last()
            .filter(|(last, _)| **last != "*")
            .map(|(_, parent)| parent.to_vec());
        parent
            .into_iter()
            .chain([steps])
            .map(|steps| (reference.path.as_str(), [steps, vec!["namespace"]].concat()))
    })
}

fn rename(
    input: &Input,
    draft: &mut Draft,
    reference: &Reference,
    resource: Resource,
    name: &mut Value,
) -> Result<(), Refusal> {
    let place = &reference.path;
    let own = &input.original.metadata.namespace;
    if name == "" {
        return Ok(());
    }
    let text = name.as_str().ok_or_else(|| {
        Refusal::policy(format!("{place} must be the name of a {}", reference.kind))
    })?;
    *name = match resource {
        _ if reference.from_host => draft.made_secret(input, text),
        resources::SERVICE => draft.backend(input, place, &Key::new(own, text))?,
        _ => draft.refer(input, resource, text),
    };
    Ok(())
}

/// The fields in a definition's schema that look like references, that a tenant may set, and that
/// are not declared.
pub fn likely_references(custom: &CustomResource, schema: &Value) -> Vec<String> {
    let declared = custom
        .references
        .iter()
        .map(|it| &it.path)
        .chain(custom.allowed_values.keys());
    let declared: Vec<_> = declared.map(|path| path::steps(path)).collect();
    let allowed = allowed_paths(custom);
    let is_likely = |field: &String| {
        let steps = path::steps(field);
        let last = field.rsplit('.').next().unwrap_or_default();
        let touches = |paths: &[Vec<&str>]| paths.iter().any(|path| path::overlap(path, &steps));
        let is_suggestive = last.ends_with("Ref")
            || last.ends_with("Refs")
            || TELLTALES
                .iter()
                .any(|word| last.to_lowercase().contains(word));
        is_suggestive && !touches(&declared) && touches(&allowed)
    };
    let mut found = path::in_schema(&schema["properties"]["spec"], "spec");
    found.retain(is_likely);
    found.dedup_by(|inner, outer| inner.starts_with(&format!("{outer}.")));
    found
}
