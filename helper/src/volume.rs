//! What restoring and backing up a volume share: the look at the volume, and the way to report.
//!
//! The pod has no API rights. Reports are lines of JSON in the log and the termination message,
//! which the syncer reads.

pub mod backup;
mod keys;
mod restic;
pub mod restore;
mod writers;

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use translate::volume_sync::Direction;
use translate::volume_sync::protocol::{Outcome, Record, Report};

/// In the volume from before a restore writes until it is whole.
const RESTORING: &str = ".podsyncer-restoring";
/// All that a snapshot of an empty volume holds, since restic makes none of nothing.
/// <https://github.com/restic/restic/issues/3760>
const PLACEHOLDER: &str = ".podsyncer-empty";
/// What is in a volume's root without being its data.
const NOT_DATA: [&str; 3] = ["lost+found", RESTORING, PLACEHOLDER];
/// A termination message has 4 KiB, for two reports.
const LONGEST_MESSAGE: usize = 400;

/// How an attempt ended, if it did not fail.
type Attempt = Result<Record, String>;

fn record(outcome: Outcome, snapshot: &str, message: &str) -> Record {
    let message = message.chars().take(LONGEST_MESSAGE).collect();
    Record {
        time: Timestamp::now(),
        outcome,
        snapshot: snapshot.into(),
        message,
    }
}

/// Logs an attempt, and returns the line.
fn report(direction: Direction, last: bool, attempt: Attempt) -> String {
    let record = attempt.unwrap_or_else(|cause| record(Outcome::Failed, "", &cause));
    let line = json!(Report {
        direction,
        last,
        record
    })
    .to_string();
    println!("{line}");
    line
}

fn leave_word(lines: &[&str]) {
    if let Err(error) = fs::write("/dev/termination-log", lines.join("\n")) {
        eprintln!("podsyncer-helper: write the termination message: {error}");
    }
}

/// Whether a directory holds anything but directories. What can't be read might.
fn has_files(directory: &Path, except: &[&str]) -> bool {
    fs::read_dir(directory).map_or(true, |mut entries| {
        entries.any(|entry| match entry {
            Ok(entry) if except.iter().any(|name| entry.file_name() == *name) => false,
            Ok(entry) if entry.file_type().is_ok_and(|kind| kind.is_dir()) => {
                has_files(&entry.path(), &[])
            }
            _ => true,
        })
    })
}

/// Whether SIGTERM has come.
#[derive(Clone, Default)]
struct Stop(Arc<AtomicBool>);

impl Stop {
    fn on_signal() -> Result<Self, String> {
        let stop = Self::default();
        signal_hook::flag::register(signal_hook::consts::SIGTERM, stop.0.clone())
            .map_err(|error| format!("handle SIGTERM: {error}"))?;
        Ok(stop)
    }

    fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Returns whether the time came first.
    fn sleep_until(&self, time: Timestamp) -> bool {
        while !self.has_come() && Timestamp::now() < time {
            std::thread::sleep(Duration::from_millis(200));
        }
        !self.has_come()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directories_and_a_file_systems_own_entries_are_not_data() {
        let volume = tempfile::tempdir().unwrap();
        for directory in ["lost+found", "a/lost+found"] {
            fs::create_dir_all(volume.path().join(directory)).unwrap();
        }
        fs::write(volume.path().join("lost+found/1"), "").unwrap();
        assert!(!has_files(volume.path(), &NOT_DATA));
        fs::write(volume.path().join("a/lost+found/1"), "").unwrap();
        assert!(has_files(volume.path(), &NOT_DATA));
    }
}
