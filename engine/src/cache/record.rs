//! A cached object. It is stored [packed](super::packed), and those who read it at the same time
//! share one parse.

use std::sync::{Arc, OnceLock, Weak};

use model::{Meta, Object};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::packed::{Packed, Text};
use crate::api::Parts;
use crate::memory::Size;
use crate::wire::Wire;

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
        if matches!(self, Self::Metadata | Self::Identity) {
            Parts::Metadata
        } else {
            Parts::All
        }
    }
}

/// One version of one object.
pub struct Record {
    /// The resource version.
    pub version: u64,
    /// Whether deletion has begun.
    pub deleting: bool,
    pub(super) size: Size,
    uid: Box<str>,
    packed: Packed,
    unpacked: Mutex<Weak<Unpacked>>,
}

/// A record's text, and what has been parsed of it. While anyone holds this, the record reads from
/// it.
#[derive(Default)]
pub(super) struct Unpacked {
    text: Text,
    metadata: OnceLock<Arc<Meta>>,
    object: OnceLock<Arc<Object>>,
}

impl Unpacked {
    fn metadata(&self) -> &Arc<Meta> {
        self.metadata
            .get_or_init(|| Arc::new(parse(&self.text.metadata)))
    }

    fn parse(&self) -> Object {
        let Text {
            spec, status, rest, ..
        } = &self.text;
        Object {
            metadata: Meta::clone(self.metadata()),
            spec: parse(spec),
            status: parse(status),
            rest: parse(rest),
        }
    }
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.packed == other.packed
    }
}

impl Record {
    /// Packs an object, and returns it unpacked too.
    pub(super) fn pack(
        wire: Wire,
        retention: Retention,
        parsed_copies: usize,
    ) -> serde_json::Result<(Arc<Self>, Arc<Unpacked>)> {
        let Wire {
            metadata: mut meta,
            mut fields,
        } = wire;
        if matches!(retention, Retention::Identity) {
            (
                meta.labels,
                meta.annotations,
                meta.owner_references,
                meta.finalizers,
            ) = Default::default();
        }
        fields.retain(|field, _| {
            retention.parts() == Parts::All && field != "apiVersion" && field != "kind"
        });
        let [spec, status] = ["spec", "status"].map(|field| {
            let json = fields.remove(field).map_or("", RawValue::get);
            match retention {
                // What can't be trimmed is kept whole: an error would fail every list for as long
                // as the object lives.
                Retention::Trimmed(trimmed, trim) if field == trimmed => {
                    trim(json).unwrap_or_else(|_| json.into())
                }
                _ => json.into(),
            }
        });
        let text = Text {
            metadata: serde_json::to_string(&meta)?,
            spec,
            status,
            rest: serde_json::to_string(&fields)?,
        };
        let version = meta
            .resource_version
            .parse()
            .map_err(serde::de::Error::custom)?;
        let uid = meta.uid[..].into();
        let deleting = meta.is_deleting();
        let packed = Packed::new(&text);
        let size = Size::new(
            &[&text.metadata, &text.spec, &text.status, &text.rest],
            packed.packed_length(),
            parsed_copies,
        );
        let unpacked = Arc::new(Unpacked {
            text,
            metadata: Arc::new(meta).into(),
            object: OnceLock::new(),
        });
        Ok((
            Arc::new(Self {
                version,
                deleting,
                size,
                uid,
                packed,
                unpacked: Arc::downgrade(&unpacked).into(),
            }),
            unpacked,
        ))
    }

    /// Packs the whole of an object's JSON.
    pub fn of(json: &str) -> serde_json::Result<Arc<Self>> {
        Ok(Self::pack(serde_json::from_str(json)?, Retention::Whole, 0)?.0)
    }

    pub(super) fn unpacked(&self) -> Arc<Unpacked> {
        let mut held = self.unpacked.lock();
        held.upgrade().unwrap_or_else(|| {
            let unpacked = Arc::new(Unpacked {
                text: self.packed.unpack(),
                ..Unpacked::default()
            });
            *held = Arc::downgrade(&unpacked);
            unpacked
        })
    }

    /// The object, to edit or keep. A part that is nested past the parser's limit reads as absent.
    pub fn open(&self) -> Object {
        self.unpacked().parse()
    }

    /// The same, only to read.
    pub fn shared(&self) -> Arc<Object> {
        let unpacked = self.unpacked();
        unpacked
            .object
            .get_or_init(|| Arc::new(unpacked.parse()))
            .clone()
    }

    /// The object's UID.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// The object's metadata.
    pub fn metadata(&self) -> Arc<Meta> {
        self.unpacked().metadata().clone()
    }

    /// The few fields of the spec that `T` has.
    pub fn spec_as<T: DeserializeOwned + Default>(&self) -> T {
        parse(&self.unpacked().text.spec)
    }

    /// The few fields of the status that `T` has.
    pub fn status_as<T: DeserializeOwned + Default>(&self) -> T {
        parse(&self.unpacked().text.status)
    }

    pub(super) fn has_spec_of(&self, other: &Self) -> bool {
        self.unpacked().text.spec == other.unpacked().text.spec
    }

    /// How much memory it would take as text. A tenant can fill an object with what does not
    /// compress.
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.uid.len() + self.packed.length()
    }

    /// Whether the text occurs in the metadata or the spec: a quick way to rule most objects out
    /// before parsing.
    pub fn mentions(&self, text: &str) -> bool {
        self.mentions_any([text])
    }

    /// The same for several texts.
    pub fn mentions_any<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> bool {
        let mut texts = texts.into_iter().peekable();
        texts.peek().is_some() && {
            let Text { metadata, spec, .. } = &self.unpacked().text;
            texts.any(|text| metadata.contains(text) || spec.contains(text))
        }
    }
}

fn parse<T: DeserializeOwned + Default>(json: &str) -> T {
    serde_json::from_str(json).unwrap_or_default()
}
