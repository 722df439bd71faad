//! A cached object: compact JSON and the few fields that are needed without parsing it.

use std::ops::Range;

use model::{Meta, Object};
use serde::Deserialize;

use super::wire::{Wire, WireMeta};
use crate::api::Parts;

/// How much of an object is kept. `managedFields` never is.
#[derive(Clone, Copy)]
pub enum Retention {
    /// Everything.
    Whole,
    /// Nothing, once the observers have seen the whole object.
    None,
    /// Everything, but of this top-level field only the JSON that the function returns for it, if any.
    Trimmed(&'static str, fn(&str) -> serde_json::Result<String>),
    /// Only metadata, which is all that the server is asked for.
    Metadata,
    /// Only name, UID and version: an annotation may repeat a Secret's data.
    Identity,
}

impl Retention {
    pub(super) fn parts(self) -> Parts {
        if matches!(self, Self::Metadata | Self::Identity) { Parts::Metadata } else { Parts::All }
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
    pub(super) fn pack(wire: &Wire, retention: Retention) -> serde_json::Result<Self> {
        let mut meta = wire.metadata.clone();
        if matches!(retention, Retention::Identity) {
            meta = WireMeta { labels: None, annotations: None, owner_references: None, ..meta };
        }
        let mut json = Vec::with_capacity(4096);
        json.extend(HEAD.as_bytes());
        serde_json::to_writer(&mut json, &meta)?;
        let (metadata_end, mut spec, mut status) = (json.len(), 0..0, 0..0);

        for (field, raw) in wire.body.iter().filter(|_| retention.parts() == Parts::All) {
            json.push(b',');
            serde_json::to_writer(&mut json, field)?;
            json.push(b':');
            let start = json.len();
            // What can't be trimmed is kept whole: an error here would fail every list for as long as the object lives.
            let trimmed = match retention {
                Retention::Trimmed(trimmed, trim) if field == trimmed => trim(raw.get()).ok(),
                _ => None,
            };
            json.extend(trimmed.as_deref().unwrap_or(raw.get()).as_bytes());
            match field.as_str() {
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

    /// Packs the whole of an object's JSON.
    pub fn of(json: &str) -> serde_json::Result<std::sync::Arc<Self>> {
        Ok(Self::pack(&serde_json::from_str(json)?, Retention::Whole)?.into())
    }

    /// The object.
    pub fn open(&self) -> Object {
        // The text was valid JSON when it was packed, so this fails only past the parser's limit on nesting.
        serde_json::from_str(&self.json).unwrap_or_else(|_| Object { metadata: self.metadata(), ..Object::default() })
    }

    /// The object's UID.
    pub fn uid(&self) -> &str {
        self.json[BEFORE_UID.len()..].split('"').next().unwrap_or_default()
    }

    /// The object's metadata.
    pub fn metadata(&self) -> Meta {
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

    /// The spec's JSON, for telling cheaply whether it changed.
    pub(super) fn spec(&self) -> &str {
        &self.json[self.spec.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_retention_keeps_only_what_it_says() {
        let json = r#"{"kind":"Secret","data":{"k":"private"},"metadata":{"name":"a","uid":"u1","resourceVersion":"7",
            "annotations":{"last":"applied"},"managedFields":[{"manager":"kubectl"}]}}"#;
        for (retention, kept) in [
            (Retention::Whole, [true, true, false]),
            (Retention::Metadata, [false, true, false]),
            (Retention::Identity, [false, false, false]),
        ] {
            let record = Record::pack(&serde_json::from_str(json).unwrap(), retention).unwrap();
            assert_eq!(["private", "applied", "kubectl"].map(|word| record.mentions(word)), kept);
            assert_eq!((record.uid(), record.version, record.open().metadata.name.as_str()), ("u1", 7, "a"));
        }
    }
}
