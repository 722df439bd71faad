//! A Kubernetes object of any kind: typed metadata around JSON that keeps unknown fields.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::json::Json;

/// Labels or annotations.
pub type Strings = BTreeMap<String, String>;

/// The namespace and name of an object in the virtual cluster. The namespace is empty for a
/// cluster-wide one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(Arc<str>);

impl Key {
    /// The key of `name` in `namespace`.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, name].join("/").into())
    }

    /// The virtual namespace.
    pub fn namespace(&self) -> &str {
        self.0
            .split_once('/')
            .map_or("", |(namespace, _)| namespace)
    }

    /// The virtual name.
    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }

    /// The key of another object in the same namespace.
    #[must_use]
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(self.namespace(), name)
    }
}

crate::display!(Key, |key| key.0.trim_start_matches('/'));

/// An owner reference.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "the fields are Kubernetes' own")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
}

impl Owner {
    /// A reference that names an object of the core API group as the controller.
    pub fn controller(kind: &str, name: &str, uid: &str) -> Self {
        Self {
            api_version: "v1".into(),
            kind: kind.into(),
            name: name.into(),
            uid: uid.into(),
            controller: Some(true),
        }
    }
}

/// The part of `ObjectMeta` that decisions use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "the fields are Kubernetes' own")]
pub struct Meta {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_grace_period_seconds: Option<i64>,
    #[serde(skip_serializing_if = "Strings::is_empty")]
    pub labels: Strings,
    #[serde(skip_serializing_if = "Strings::is_empty")]
    pub annotations: Strings,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owner_references: Vec<Owner>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub finalizers: Vec<String>,
}

impl Meta {
    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// The value of an annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// Sets an annotation.
    pub fn annotate(&mut self, key: &str, value: impl Into<String>) {
        self.annotations.insert(key.to_owned(), value.into());
    }

    /// The resource version, by which two versions of one object are ordered.
    pub fn version(&self) -> Option<u64> {
        self.resource_version.parse().ok()
    }

    /// Whether deletion has begun.
    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// When the grace period of a deletion ends.
    pub fn deletion_deadline(&self) -> Option<Timestamp> {
        self.deletion_timestamp.as_ref()?.parse().ok()
    }

    /// The owner that manages the object.
    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references
            .iter()
            .find(|owner| owner.controller == Some(true))
    }

    /// The namespace and name.
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

/// An object from, or for, either cluster.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Object {
    /// The metadata.
    #[serde(default)]
    pub metadata: Meta,
    /// The spec; null for a kind without one.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub spec: Value,
    /// The status; null for a kind without one.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub status: Value,
    /// Every other top-level field, such as `data`.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

impl Object {
    /// An object with a spec and no status.
    pub fn new(metadata: Meta, spec: Value) -> Self {
        Self {
            metadata,
            spec,
            ..Self::default()
        }
    }

    /// Moves the parts of an object's JSON, where deserializing would build them again.
    pub fn from_json(json: Value) -> Option<Self> {
        let Value::Object(mut rest) = json else {
            return None;
        };
        let metadata = rest.remove("metadata").map(serde_json::from_value);
        Some(Self {
            metadata: metadata.transpose().ok()?.unwrap_or_default(),
            spec: rest.remove("spec").unwrap_or_default(),
            status: rest.remove("status").unwrap_or_default(),
            rest,
        })
    }

    /// A top-level field; null if absent.
    pub fn field(&self, name: impl AsRef<str>) -> &Value {
        match name.as_ref() {
            "spec" => &self.spec,
            "status" => &self.status,
            name => self.rest.get(name).unwrap_or(&Value::Null),
        }
    }

    /// A field that is written `field` or `spec/field`; null if absent.
    pub fn at(&self, path: &str) -> &Value {
        let mut steps = path.split('/');
        let top = self.field(steps.next().unwrap_or_default());
        steps.fold(top, |value, step| &value[step])
    }

    /// Sets such a field, or removes it if `value` is null.
    pub(crate) fn put(&mut self, path: &str, value: Value) {
        match path.strip_prefix("spec/") {
            Some(field) if value.is_null() => drop(self.spec.remove(field)),
            Some(field) => *self.spec.entry(field) = value,
            None if path == "spec" => self.spec = value,
            None => drop(self.rest.insert(path.into(), value)),
        }
    }

    /// Copies top-level fields other than spec and status from another object.
    pub fn copy_fields(&mut self, from: &Object, names: &[&str]) {
        self.rest.extend(
            names
                .iter()
                .filter_map(|&name| Some((name.to_owned(), from.rest.get(name)?.clone()))),
        );
    }
}

// An object may be a Secret, so its contents never reach a log by way of `{:?}`.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Object")
            .field("name", &self.metadata.name)
            .finish_non_exhaustive()
    }
}
