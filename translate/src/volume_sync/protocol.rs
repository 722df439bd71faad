//! What the syncer tells the helper, and what the helper answers.
//!
//! A pod keeps its helper through an upgrade of the syncer, so both are part of the stored format.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Direction;

/// Where the helper's containers have the volume.
pub const DATA: &str = "/data";
/// Where they have the password Secret.
pub const PASSWORD_DIRECTORY: &str = "/secrets/password";
/// Where they have the credentials Secret.
pub const CREDENTIALS_DIRECTORY: &str = "/secrets/credentials";

/// The helper's one argument.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each is a setting of its own"
)]
pub struct Orders {
    /// The location.
    pub repository: String,
    /// A directory that lasts as long as the pod.
    pub scratch: String,
    /// Whether the volume is lost when its node restarts.
    pub in_memory: bool,
    /// Whether the operator has given the pod a host service account, whose cloud identity it may
    /// use.
    pub host_identity: bool,
    /// Whether the password was generated, so that the repository needs a second one that outlives
    /// the cluster.
    pub generated_password: bool,
    /// Whether the pod will back up to a location that its VolumeSync has not used yet.
    pub first_backup: bool,
    /// How to treat what the volume holds at the start.
    pub restore: Restore,
    /// Whether a snapshot that lacks files may be restored.
    pub incomplete: bool,
    /// Whether an empty volume may become the latest snapshot.
    pub empty: bool,
    /// See [`super::schedule`].
    pub schedule: String,
    /// How many snapshots to keep, by rules such as `keepLast`.
    pub retention: BTreeMap<String, u32>,
}

/// How a restore treats what it finds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Restore {
    /// Only into a volume without data.
    #[default]
    IfEmpty,
    /// On top of what an init container has put in a new volume.
    Merge,
    /// In place of whatever is there.
    Replace,
    /// Not this time.
    Skip,
}

/// How a restore or a backup ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// The data was moved.
    Done,
    /// There was none to move.
    Empty,
    /// The volume was left as it is.
    Skipped,
    /// See the message.
    Failed,
}

/// One restore or backup that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// When, by the node's clock.
    pub time: Timestamp,
    /// How.
    pub outcome: Outcome,
    /// The snapshot that was read or written.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub snapshot: String,
    /// Anything more that the tenant should know.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// One line of a log or a termination message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// What was tried.
    pub direction: Direction,
    /// Whether it was the backup after the application stopped.
    #[serde(default)]
    pub last: bool,
    /// What came of it.
    #[serde(flatten)]
    pub record: Record,
}

impl Report {
    /// The reports among some lines.
    pub fn all_in(text: &str) -> impl Iterator<Item = Self> {
        text.lines()
            .filter_map(|line| serde_json::from_str(line).ok())
    }

    /// What failed and why, unless nothing did.
    pub fn failure(&self) -> Option<String> {
        let what = match (self.direction, self.last) {
            (Direction::Restore, _) => "the restore",
            (Direction::Backup, false) => "a backup",
            (Direction::Backup, true) => "the last backup",
        };
        (self.record.outcome == Outcome::Failed)
            .then(|| format!("{what} failed: {}", self.record.message))
    }
}
