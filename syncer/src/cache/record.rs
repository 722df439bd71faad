//! A cached object: compact JSON and the few fields that are needed without parsing it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use translate::pod::HostSpec;
use translate::{Meta, Object};

/// An object's top-level fields, still unparsed.
pub(super) type Fields<'a> = BTreeMap<&'a str, &'a RawValue>;

/// How much of an object is kept. `managedFields` never is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Everything.
    Whole,
    /// Everything, but only until the change has been dispatched.
    Fleeting,
    /// A Node without its list of images, which is most of its size.
    HostNode,
    /// A host pod with only the part of its spec that can change or that a decision reads.
    HostPod,
    /// Only metadata, which is all that the server is asked for.
    Metadata,
    /// Only name, UID and version: an annotation may repeat a Secret's data.
    Identity,
}

impl Shape {
    pub(super) fn has_body(self) -> bool {
        !matches!(self, Self::Metadata | Self::Identity)
    }

    /// Writes as much of a top-level field's value as is kept.
    fn write(self, field: &str, value: &RawValue, json: &mut Vec<u8>) -> serde_json::Result<()> {
        match (self, field) {
            (Self::HostNode, "status") => {
                let mut status: Fields = serde_json::from_str(value.get())?;
                status.remove("images");
                serde_json::to_writer(json, &status)
            }
            (Self::HostPod, "spec") => serde_json::to_writer(json, &HostSpec::read(value.get())?),
            _ => {
                json.extend(value.get().as_bytes());
                Ok(())
            }
        }
    }
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct WireMeta<'a> {
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    #[serde(default)]
    namespace: &'a str,
    #[serde(default)]
    uid: &'a str,
    #[serde(default)]
    resource_version: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    generation: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deletion_timestamp: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deletion_grace_period_seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    annotations: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    owner_references: Option<&'a RawValue>,
}

/// One version of one object.
pub struct Record {
    /// The resource version.
    pub version: u64,
    /// Whether deletion has begun.
    pub deleting: bool,
    json: Box<[u8]>,
    metadata_end: usize,
    spec: std::ops::Range<usize>,
}

const HEAD: &[u8] = b"{\"metadata\":";

impl Record {
    /// Packs an object as a server sent it, and names it from its namespace and name.
    pub(super) fn pack<N>(fields: &Fields, shape: Shape, name: fn(&str, &str) -> N) -> serde_json::Result<(N, Self)> {
        let mut meta: WireMeta = serde_json::from_str(fields.get("metadata").map_or("{}", |raw| raw.get()))?;
        if shape == Shape::Identity {
            (meta.labels, meta.annotations, meta.owner_references) = (None, None, None);
        }
        let mut json = Vec::with_capacity(fields.values().map(|raw| raw.get().len() + 32).sum());
        json.extend(HEAD);
        serde_json::to_writer(&mut json, &meta)?;
        let (metadata_end, mut spec) = (json.len(), 0..0);

        let is_kept = |field: &str| shape.has_body() && !matches!(field, "metadata" | "kind" | "apiVersion");
        for (field, raw) in fields.iter().filter(|(field, _)| is_kept(field)) {
            json.push(b',');
            serde_json::to_writer(&mut json, field)?;
            json.push(b':');
            let start = json.len();
            shape.write(field, raw, &mut json)?;
            if *field == "spec" {
                spec = start..json.len();
            }
        }
        json.push(b'}');

        let version = meta.resource_version.parse().map_err(serde::de::Error::custom)?;
        let deleting = meta.deletion_timestamp.is_some();
        // Copied rather than shrunk, so that no sliver of the larger block is stranded.
        Ok((name(meta.namespace, &meta.name), Self { version, deleting, json: json[..].into(), metadata_end, spec }))
    }

    /// Packs an object that is already parsed.
    #[cfg(test)]
    pub fn of(object: &Object) -> serde_json::Result<Self> {
        let json = serde_json::to_vec(object)?;
        Ok(Self::pack(&serde_json::from_slice(&json)?, Shape::Whole, |_, _| ())?.1)
    }

    /// The object.
    pub fn open(&self) -> Object {
        // The bytes were valid JSON when they were packed, and a server's metadata has the types that we expect.
        serde_json::from_slice(&self.json).unwrap_or_else(|_| Object { metadata: self.metadata(), ..Object::default() })
    }

    /// The object's metadata.
    pub fn metadata(&self) -> Meta {
        serde_json::from_slice(&self.json[HEAD.len()..self.metadata_end]).unwrap_or_default()
    }

    /// Whether the text occurs anywhere in the object: a quick way to rule most out before parsing.
    pub fn mentions(&self, text: &str) -> bool {
        memchr::memmem::find(&self.json, text.as_bytes()).is_some()
    }

    /// The spec's JSON, for telling cheaply whether it changed.
    pub fn spec(&self) -> &[u8] {
        &self.json[self.spec.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shape_keeps_only_what_it_says() {
        let json = r#"{"kind":"Secret","data":{"k":"private"},"metadata":{"name":"a","resourceVersion":"7",
            "annotations":{"last":"applied"},"managedFields":[{"manager":"kubectl"}]}}"#;
        for (shape, kept) in [
            (Shape::Whole, [true, true, false]),
            (Shape::Metadata, [false, true, false]),
            (Shape::Identity, [false, false, false]),
        ] {
            let (name, record) =
                Record::pack(&serde_json::from_str(json).unwrap(), shape, |_, n| n.to_owned()).unwrap();
            let text = String::from_utf8_lossy(&record.json);
            assert_eq!(["private", "applied", "kubectl"].map(|word| text.contains(word)), kept);
            assert_eq!((name.as_str(), record.version, record.open().metadata.name.as_str()), ("a", 7, "a"));
        }
    }
}
