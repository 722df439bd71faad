//! A cached object: compact JSON and the few fields that are needed without parsing it.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Deserialize;
use serde_json::value::RawValue;
use translate::pod::HostSpec;
use translate::{Meta, Object};

use super::wire::{Wire, WireMeta};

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
                let mut status: BTreeMap<&str, &RawValue> = serde_json::from_str(value.get())?;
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

/// One version of one object.
#[derive(PartialEq)]
pub struct Record {
    /// The resource version.
    pub version: u64,
    /// Whether deletion has begun.
    pub deleting: bool,
    json: Box<str>,
    metadata_end: usize,
    spec: Range<usize>,
    status: Range<usize>,
}

const HEAD: &str = r#"{"metadata":"#;
const BEFORE_UID: &str = r#"{"metadata":{"uid":""#;

impl Record {
    /// Packs an object as a server sent it.
    pub(super) fn pack(wire: &Wire, shape: Shape) -> serde_json::Result<Self> {
        let mut meta = wire.metadata.clone();
        if shape == Shape::Identity {
            meta = WireMeta { labels: None, annotations: None, owner_references: None, ..meta };
        }
        let mut json = Vec::with_capacity(4096);
        json.extend(HEAD.as_bytes());
        serde_json::to_writer(&mut json, &meta)?;
        let (metadata_end, mut spec, mut status) = (json.len(), 0..0, 0..0);

        for &(field, raw) in wire.body.iter().filter(|_| shape.has_body()) {
            json.push(b',');
            serde_json::to_writer(&mut json, field)?;
            json.push(b':');
            let start = json.len();
            shape.write(field, raw, &mut json)?;
            match field {
                "spec" => spec = start..json.len(),
                "status" => status = start..json.len(),
                _ => {}
            }
        }
        json.push(b'}');

        let version = meta.resource_version.parse().map_err(serde::de::Error::custom)?;
        // Copied rather than shrunk, so that no sliver of the larger block is stranded.
        let json = str::from_utf8(&json).map_err(serde::de::Error::custom)?.into();
        Ok(Self { version, deleting: meta.deletion_timestamp.is_some(), json, metadata_end, spec, status })
    }

    /// Packs an object that is already parsed.
    #[cfg(test)]
    pub fn of(object: &Object) -> std::sync::Arc<Self> {
        let json = serde_json::to_string(object).unwrap();
        Self::pack(&serde_json::from_str(&json).unwrap(), Shape::Whole).unwrap().into()
    }

    /// The object.
    pub fn open(&self) -> Object {
        self.parse(&self.json)
    }

    /// The object, given that `earlier` was opened as `object`. A spec that is unchanged is not parsed again.
    pub(super) fn reopen(&self, earlier: &Self, object: Object) -> Object {
        if self.spec.is_empty() || self.spec() != earlier.spec() {
            return self.open();
        }
        let without_spec = [&self.json[..self.spec.start], "null", &self.json[self.spec.end..]].concat();
        Object { spec: object.spec, ..self.parse(&without_spec) }
    }

    fn parse(&self, json: &str) -> Object {
        // The text was valid JSON when it was packed, and a server's metadata has the types that we expect.
        serde_json::from_str(json).unwrap_or_else(|_| Object { metadata: self.metadata(), ..Object::default() })
    }

    /// The object's UID.
    pub fn uid(&self) -> &str {
        self.json[BEFORE_UID.len()..].split('"').next().unwrap_or_default()
    }

    /// The object's metadata.
    pub fn metadata(&self) -> Meta {
        self.metadata_as()
    }

    /// The few fields of the metadata that `T` has.
    pub fn metadata_as<'a, T: Deserialize<'a> + Default>(&'a self) -> T {
        self.part(HEAD.len()..self.metadata_end)
    }

    /// The few fields of the spec that `T` has.
    pub fn spec_as<'a, T: Deserialize<'a> + Default>(&'a self) -> T {
        self.part(self.spec.clone())
    }

    /// The few fields of the status that `T` has.
    pub fn status_as<'a, T: Deserialize<'a> + Default>(&'a self) -> T {
        self.part(self.status.clone())
    }

    fn part<'a, T: Deserialize<'a> + Default>(&'a self, range: Range<usize>) -> T {
        serde_json::from_str(&self.json[range]).unwrap_or_default()
    }

    /// Whether the text occurs anywhere in the object: a quick way to rule most out before parsing.
    pub fn mentions(&self, text: &str) -> bool {
        self.json.contains(text)
    }

    /// The JSON of each field of the spec.
    pub fn spec_fields(&self) -> BTreeMap<&str, &str> {
        self.spec_as::<BTreeMap<&str, &RawValue>>().into_iter().map(|(field, value)| (field, value.get())).collect()
    }

    /// The spec's JSON, for telling cheaply whether it changed.
    pub fn spec(&self) -> &str {
        &self.json[self.spec.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_shape_keeps_only_what_it_says() {
        let json = r#"{"kind":"Secret","data":{"k":"private"},"metadata":{"name":"a","uid":"u1","resourceVersion":"7",
            "annotations":{"last":"applied"},"managedFields":[{"manager":"kubectl"}]}}"#;
        for (shape, kept) in [
            (Shape::Whole, [true, true, false]),
            (Shape::Metadata, [false, true, false]),
            (Shape::Identity, [false, false, false]),
        ] {
            let record = Record::pack(&serde_json::from_str(json).unwrap(), shape).unwrap();
            assert_eq!(["private", "applied", "kubectl"].map(|word| record.mentions(word)), kept);
            assert_eq!((record.uid(), record.version, record.open().metadata.name.as_str()), ("u1", 7, "a"));
        }
    }
}
