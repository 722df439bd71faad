//! The record with which a volume begins.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use translate::Object;

/// What a backup says of one volume.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Volume {
    /// The host claim.
    pub claim: Object,
    pub survey: Survey,
}

/// What the helper found in a volume before it read it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Survey {
    /// The size of the content, without holes.
    pub bytes: u64,
    /// The user and the group of the first file that is not root's.
    pub owner: Option<(u32, u32)>,
    /// The files' groups.
    pub groups: BTreeSet<u32>,
    #[serde(skip_serializing)]
    pub denied: Option<Denied>,
}

/// A file that the helper may not read.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Denied {
    pub path: String,
    /// Its user and its group.
    pub owner: (u32, u32),
}
