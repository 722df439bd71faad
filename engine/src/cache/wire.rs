//! An object as a server sent it, cut into its parts in one pass.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// The metadata that a cache keeps. Reading passes over the rest, of which `managedFields` is half of a pod.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WireMeta<'a> {
    /// First, so that a record has it at a known place.
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    #[serde(borrow)]
    pub namespace: Cow<'a, str>,
    #[serde(borrow)]
    pub resource_version: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_grace_period_seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner_references: Option<&'a RawValue>,
}

#[derive(Default)]
pub(super) struct Wire<'a> {
    /// Empty for the item of a list.
    pub kind: String,
    pub metadata: WireMeta<'a>,
    /// The other top-level fields, but for `apiVersion`. A key can't be borrowed, since it may hold an escape.
    pub body: Vec<(String, &'a RawValue)>,
}

impl<'a> Wire<'a> {
    /// The JSON of a field of the body.
    pub fn field(&self, name: &str) -> Option<&'a str> {
        self.body.iter().find(|(field, _)| field == name).map(|(_, value)| value.get())
    }

    /// Whether it has this label.
    pub fn has_label(&self, key: &str, value: &str) -> bool {
        let labels = self.metadata.labels.and_then(|labels| serde_json::from_str(labels.get()).ok());
        labels.is_some_and(|labels: model::Strings| labels.get(key).is_some_and(|found| found == value))
    }
}

// By hand, since `#[serde(flatten)]` can't leave a value unparsed.
impl<'de: 'a, 'a> Deserialize<'de> for Wire<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Wire<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut fields: M) -> Result<Self, M::Error> {
        while let Some(field) = fields.next_key::<String>()? {
            match field.as_str() {
                "apiVersion" => _ = fields.next_value::<IgnoredAny>()?,
                "kind" => self.kind = fields.next_value()?,
                "metadata" => self.metadata = fields.next_value()?,
                _ => self.body.push((field, fields.next_value()?)),
            }
        }
        Ok(self)
    }
}
