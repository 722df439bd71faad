//! Finds host claims, whose names need not follow from their originals', and remembers which deletions were seen.

use translate::claim::{Kept, volume};
use translate::{HostName, Key, Kind, Meta, Settings, marks};

use super::index::Index;

/// Something by which a host claim is found.
#[derive(Hash)]
pub enum Term {
    /// The key of its original, present or past.
    Original(Key),
    /// The name of its virtual volume.
    Volume(String),
    /// It is on record as kept.
    Kept,
}

impl Term {
    pub fn all_of(settings: &Settings, host: &Meta) -> Vec<Self> {
        let Some(key) = marks::original_key(settings, Kind::PersistentVolumeClaim, host) else { return Vec::new() };
        let more = [volume::name_on_record(host).map(Self::Volume), Kept::of(host).map(|_| Self::Kept)];
        more.into_iter().flatten().chain([Self::Original(key)]).collect()
    }
}

#[derive(Default)]
pub struct Claims {
    pub on_host: Index<Term, HostName>,
    /// The UIDs of the claims under each key that were seen to be deleted, for as long as their copies remain.
    pub deleted: Index<Key, String>,
    /// The virtual pods that name each claim.
    pub users: Index<Key, Key>,
}
