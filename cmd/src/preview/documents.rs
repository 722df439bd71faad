//! Turns a manifest into the objects that a virtual cluster would hold for it.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use translate::descriptor::Direction;
use translate::fields::{AnyObject, Json, PodSpec};
use translate::kinds::{KINDS, SyncedKind, custom};
use translate::{Config, Object, resources};

use crate::{flags, yaml};

/// Stands for what the API server would choose.
const GENERATED: &str = "xxxxx";
const UID: &str = "00000000-0000-0000-0000-000000000000";

/// The kinds that make pods, each with the place of its template.
const WORKLOADS: [(&str, &str); 8] = [
    ("CronJob", "/spec/jobTemplate/spec/template"),
    ("DaemonSet", "/spec/template"),
    ("Deployment", "/spec/template"),
    ("Job", "/spec/template"),
    ("PodTemplate", "/template"),
    ("ReplicaSet", "/spec/template"),
    ("ReplicationController", "/spec/template"),
    ("StatefulSet", "/spec/template"),
];

/// One object of a manifest.
pub struct Document {
    /// Such as `Deployment shop/web`.
    pub title: String,
    /// The object or, for a workload, one of its pods or claims. None for any other kind.
    pub object: Option<(SyncedKind, Object)>,
}

pub fn read(config: &Config, text: &str, namespace: &str) -> Result<Vec<Document>> {
    // JSON objects may follow each other with no `---`, as jq writes them.
    let values: Vec<Value> = match serde_json::Deserializer::from_str(text)
        .into_iter()
        .collect()
    {
        Ok(values) => values,
        Err(_) => serde_saphyr::from_str_multiple_with_options(text, yaml::options())
            .map_err(|error| yaml::explain(&error))?,
    };
    let mut documents = Vec::new();
    for (at, mut value) in values
        .into_iter()
        .filter(|value| !value.is_null())
        .enumerate()
    {
        yaml::check_depth(&value)?;
        drop_nulls(&mut value);
        unpack(config, &value, "", namespace, &mut documents)
            .map_err(|error| anyhow!("document {}: {error}", at + 1))?;
    }
    ensure!(
        !documents.is_empty() || text.contains("items"),
        "it holds no objects"
    );
    Ok(documents)
}

/// `implied` is the kind of a typed list's items, which don't repeat it.
fn unpack(
    config: &Config,
    value: &Value,
    implied: &str,
    namespace: &str,
    into: &mut Vec<Document>,
) -> Result<()> {
    let kind = value["kind"].as_str().unwrap_or(implied);
    if value.is_array() || (kind.ends_with("List") && value["metadata"]["name"].is_null()) {
        let items = value.get("items").unwrap_or(value).items();
        return items.iter().try_for_each(|item| {
            unpack(config, item, kind.trim_end_matches("List"), namespace, into)
        });
    }
    ensure!(
        value.is_object() && !kind.is_empty(),
        "this is not a Kubernetes object: it has no kind"
    );
    let metadata = &value["metadata"];
    let name = match (&metadata["name"], metadata["generateName"].as_str()) {
        (Value::String(name), _) => name.clone(),
        (Value::Null, Some(prefix)) => format!("{prefix}{GENERATED}"),
        _ => bail!("the {kind} needs a metadata.name that is a string"),
    };
    let namespace = metadata["namespace"]
        .as_str()
        .filter(|own| !own.is_empty())
        .unwrap_or(namespace);
    let title = if kind == "Namespace" {
        format!("{kind} {name}")
    } else {
        format!("{kind} {namespace}/{name}")
    };

    // A custom resource may share its kind's name with a built-in one.
    let group = value["apiVersion"]
        .text()
        .rsplit_once('/')
        .map_or("", |(group, _)| group);
    let is_known = !group.contains('.')
        || KINDS
            .iter()
            .any(|known| known.descriptor.resource.group() == group);
    let mut customs = config.sync.custom_resources.iter().map(|it| &it.resource);
    let custom = customs
        .find(|it| it.resource().group() == group && it.has_kind(kind))
        .map(custom::kind);
    let parts = match (custom, is_known) {
        (Some(_), _) => Ok(vec![(kind, name, value.clone())]),
        (None, true) => check_kind(kind).and_then(|()| parts(kind, name, value)),
        (None, false) => Ok(Vec::new()),
    };
    let parts = parts.map_err(|error| anyhow!("{title}: {error}"))?;
    let before = into.len();
    for (kind, name, value) in parts {
        let Some(kind) = custom.or_else(|| {
            read_kinds()
                .find(|known| known.descriptor.resource.kind == kind)
                .copied()
        }) else {
            continue;
        };
        (kind.descriptor.check)(&body(&value)).map_err(|error| anyhow!("{title}: {error}"))?;
        flags::object_name(&name).map_err(|error| anyhow!("{title}: metadata.name {error}"))?;
        translate::name::label(namespace)
            .map_err(|error| anyhow!("{title}: metadata.namespace {error}"))?;
        let mut object: Object =
            serde_json::from_value(value).map_err(|error| anyhow!("{title}: {error}"))?;
        ensure!(
            kind.descriptor.resource != resources::POD
                || !object.spec[PodSpec::containers].is_blank(),
            "{title}: the pod has no containers"
        );
        object.metadata.name = name;
        namespace.clone_into(&mut object.metadata.namespace);
        if object.metadata.uid.is_empty() {
            object.metadata.uid = UID.into();
        }
        into.push(Document {
            title: title.clone(),
            object: Some((kind, object)),
        });
    }
    if into.len() == before {
        into.push(Document {
            title,
            object: None,
        });
    }
    Ok(())
}

/// The kinds that come from the tenant.
fn read_kinds() -> impl Iterator<Item = &'static SyncedKind> {
    KINDS.iter().filter(|kind| {
        kind.descriptor.direction != Direction::Up
            || kind.descriptor.resource == resources::INGRESS_CLASS
    })
}

/// A misspelt kind would be skipped like any that is not copied, and so seem to pass the policy.
fn check_kind(kind: &str) -> Result<()> {
    let known = read_kinds()
        .map(|known| known.descriptor.resource.kind)
        .chain(WORKLOADS.map(|(kind, _)| kind));
    let known: Vec<String> = known.map(String::from).collect();
    let is_near = |known: &String| {
        strsim::damerau_levenshtein(&known.to_lowercase(), &kind.to_lowercase()) <= 1
    };
    let is_misspelt = known.iter().any(is_near) || !kind.chars().all(|c| c.is_ascii_alphanumeric());
    ensure!(
        !is_misspelt || known.iter().any(|known| known == kind),
        yaml::unknown("kind", kind, &known)
    );
    Ok(())
}

/// The kind, name and body of the object itself or, for a workload, of what its controller would
/// make first.
fn parts<'a>(kind: &'a str, name: String, value: &Value) -> Result<Vec<(&'a str, String, Value)>> {
    let Some((_, place)) = WORKLOADS.iter().find(|(workload, _)| *workload == kind) else {
        return Ok(vec![(kind, name, value.clone())]);
    };
    let template = value
        .pointer(place)
        .filter(|template| template["spec"].is_object());
    let mut pod = template
        .with_context(|| format!("it has no {}.spec", place[1..].replace('/', ".")))?
        .clone();
    if kind != "StatefulSet" {
        return Ok(vec![("Pod", format!("{name}-{GENERATED}"), pod)]);
    }
    let name = format!("{name}-0");
    let mut parts = Vec::new();
    pod[AnyObject::spec].set(PodSpec::hostname, name.as_str());
    pod[AnyObject::spec].set(PodSpec::subdomain, value["spec"]["serviceName"].clone());
    for claim in value["spec"]["volumeClaimTemplates"].items() {
        let volume = claim["metadata"]["name"].text();
        let claim_name = format!("{volume}-{name}");
        let volumes = pod[AnyObject::spec][PodSpec::volumes].list();
        volumes.retain(|other| other["name"] != volume);
        volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": claim_name}}));
        parts.push(("PersistentVolumeClaim", claim_name, claim.clone()));
    }
    parts.push(("Pod", name, pod));
    Ok(parts)
}

/// The fields whose types translation takes for granted. An older version of a kind has the same,
/// and no status is read.
fn body(value: &Value) -> Value {
    let fields = value
        .entries()
        .filter(|(field, _)| !matches!(field.as_str(), "apiVersion" | "kind" | "status"));
    fields
        .map(|(field, value)| (field, value.clone()))
        .collect()
}

/// An API server takes a null for an absent field.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => fields.retain(|_, field| {
            drop_nulls(field);
            !field.is_null()
        }),
        _ => {}
    }
}
