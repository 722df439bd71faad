//! An object as a server sent it, read in one pass.

use std::collections::BTreeMap;
use std::fmt;

use model::{Meta, Object};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// The metadata, less `managedFields`, and the other top-level fields. Those are left unparsed, so
/// no value in them can fail a list.
#[derive(Default)]
pub(crate) struct Wire<'a> {
    pub metadata: Meta,
    pub fields: BTreeMap<String, &'a RawValue>,
}

impl Wire<'_> {
    pub fn kind(&self) -> Option<&str> {
        serde_json::from_str(self.fields.get("kind")?.get()).ok()
    }

    /// Parses the other fields.
    pub fn to_object(&self) -> serde_json::Result<Object> {
        let mut object = Object::new(self.metadata.clone(), Value::Null);
        for (name, json) in &self.fields {
            let value = serde_json::from_str(json.get())?;
            match name.as_str() {
                "spec" => object.spec = value,
                "status" => object.status = value,
                _ => drop(object.rest.insert(name.clone(), value)),
            }
        }
        Ok(object)
    }
}

// serde's `flatten` would do this, but it can't leave a value unparsed.
// https://github.com/serde-rs/json/issues/599
impl<'de: 'a, 'a> Deserialize<'de> for Wire<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Wire::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Wire<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "metadata" {
                self.metadata = map.next_value()?;
            } else {
                self.fields.insert(name, map.next_value()?);
            }
        }
        Ok(self)
    }
}
