//! A cached object. It is kept as JSON text, which takes a fraction of the memory of parsed JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::{Meta, Object};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::api::Parts;

/// An object as a server sent it. Its top-level fields are left unparsed, so no value in them can fail a list.
pub(super) type Wire<'a> = BTreeMap<String, &'a RawValue>;

/// How much of an object is kept. `managedFields` never is.
#[derive(Clone, Copy)]
pub enum Retention {
    /// Everything.
    Whole,
    /// Nothing, once the observers have seen the whole object.
    None,
    /// Everything, but of `spec` or `status` only the JSON that the function returns for it.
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
    uid: Box<str>,
    metadata: Box<str>,
    pub(super) spec: Box<str>,
    status: Box<str>,
    rest: Box<str>,
}

impl Record {
    /// Packs an object, and returns its metadata too.
    pub(super) fn pack(mut wire: Wire, retention: Retention) -> serde_json::Result<(Meta, Arc<Self>)> {
        let mut meta: Meta = serde_json::from_str(wire.remove("metadata").map_or("", RawValue::get))?;
        if matches!(retention, Retention::Identity) {
            (meta.labels, meta.annotations, meta.owner_references) = Default::default();
        }
        wire.retain(|field, _| retention.parts() == Parts::All && field != "apiVersion" && field != "kind");
        let [spec, status] = ["spec", "status"].map(|field| {
            let json = wire.remove(field).map_or("", RawValue::get);
            match retention {
                // What can't be trimmed is kept whole: an error would fail every list for as long as the object lives.
                Retention::Trimmed(trimmed, trim) if field == trimmed => trim(json).as_deref().unwrap_or(json).into(),
                _ => json.into(),
            }
        });
        let [metadata, rest] = [serde_json::to_string(&meta)?, serde_json::to_string(&wire)?].map(|it| it[..].into());
        let version = meta.resource_version.parse().map_err(serde::de::Error::custom)?;
        let (uid, deleting) = (meta.uid[..].into(), meta.is_deleting());
        Ok((meta, Arc::new(Self { version, deleting, uid, metadata, spec, status, rest })))
    }

    /// Packs the whole of an object's JSON.
    pub fn of(json: &str) -> serde_json::Result<Arc<Self>> {
        Ok(Self::pack(serde_json::from_str(json)?, Retention::Whole)?.1)
    }

    /// The object. A part that is nested past the parser's limit reads as absent.
    pub fn open(&self) -> Object {
        Object { metadata: self.metadata(), spec: self.spec_as(), status: self.status_as(), rest: parse(&self.rest) }
    }

    /// The object's UID.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// The object's metadata.
    pub fn metadata(&self) -> Meta {
        parse(&self.metadata)
    }

    /// The few fields of the spec that `T` has.
    pub fn spec_as<'a, T: Deserialize<'a> + Default>(&'a self) -> T {
        parse(&self.spec)
    }

    /// The few fields of the status that `T` has.
    pub fn status_as<'a, T: Deserialize<'a> + Default>(&'a self) -> T {
        parse(&self.status)
    }

    /// How much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>()
            + [&self.uid, &self.metadata, &self.spec, &self.status, &self.rest].map(|it| it.len()).iter().sum::<usize>()
    }

    /// Whether the text occurs in the metadata or the spec: a quick way to rule most objects out before parsing.
    pub fn mentions(&self, text: &str) -> bool {
        self.metadata.contains(text) || self.spec.contains(text)
    }
}

fn parse<'a, T: Deserialize<'a> + Default>(json: &'a str) -> T {
    serde_json::from_str(json).unwrap_or_default()
}
