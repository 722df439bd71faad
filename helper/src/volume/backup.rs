//! The sidecar: backs the volume up on schedule, and once more when it is told to stop.
//!
//! A snapshot is tagged as incomplete when it is made, and loses the tag once restic has said that
//! it holds every file. So whenever this is killed, the newest snapshot without the tag is whole.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use translate::volume_sync::Direction;
use translate::volume_sync::protocol::{DATA, Orders, Outcome};
use translate::volume_sync::schedule::Schedule;

use super::keys::{self, Keys};
use super::restic::{HOST, INCOMPLETE, Restic, Snapshot};
use super::writers::Writers;
use super::{
    Attempt, NOT_DATA, PLACEHOLDER, RESTORING, Stop, has_files, leave_word, record, report,
};

/// A restic that is alive renews its lock every five minutes.
/// <https://github.com/restic/restic/blob/v0.18.1/internal/repository/lock.go>
const LOCK_RENEWAL: Duration = Duration::from_secs(6 * 60);

pub fn run(orders: &str) -> Result<(), String> {
    let stop = Stop::on_signal()?;
    let orders: Orders =
        serde_json::from_str(orders).map_err(|error| format!("read the orders: {error}"))?;
    let schedule: Schedule = orders.schedule.parse()?;
    let restic = Restic::new(&orders, &stop);
    let mut backups = Backups {
        writers: Writers::after_restore(&restic.scratch("")?),
        restic,
        keys: Keys::default(),
    };

    // Now, so that a store that takes no writes is not first heard of when the pod has stopped.
    if let Err(cause) = backups
        .open()
        .map(|snapshots| backups.writers.begin(&snapshots))
        .and_then(|()| backups.keys.complete(&mut backups.restic, false))
        && !stop.has_come()
    {
        report(Direction::Backup, false, Err(cause));
    }
    let mut saved = String::new();
    while stop.sleep_until(schedule.next(Timestamp::now()).unwrap_or(Timestamp::MAX)) {
        backups.writers.has_rival = false;
        match backups.attempt() {
            Ok(record) => {
                saved = report(Direction::Backup, false, Ok(record));
                leave_word(&[&saved]);
                backups.forget();
            }
            Err(_) if stop.has_come() => {}
            failed => drop(report(Direction::Backup, false, failed)),
        }
    }

    let never = Stop::default();
    backups.restic.stop = &never;
    let last = backups.attempt();
    let result = last.clone().map(drop);
    leave_word(&[&saved, &report(Direction::Backup, true, last)]);
    result.map(|()| backups.forget())
}

struct Backups<'a> {
    restic: Restic<'a>,
    keys: Keys,
    writers: Writers,
}

impl Backups<'_> {
    /// Makes the repository if there is none, and returns its snapshots.
    fn open(&mut self) -> Result<Vec<Snapshot>, String> {
        let snapshots = match keys::open(&mut self.restic)? {
            Some(snapshots) => snapshots,
            // Not to be interrupted: a repository with a key and no configuration can't be made
            // again.
            None => Restic {
                stop: &Stop::default(),
                ..self.restic.clone()
            }
            .run(&["init"])
            .map(|_| Vec::new())?,
        };
        if snapshots.is_empty() {
            self.keys.complete(&mut self.restic, true)?;
            self.restic.password = keys::own();
        }
        Ok(snapshots)
    }

    /// The data comes first, since the last backup may have no time for more.
    fn attempt(&mut self) -> Attempt {
        let record = self.back_up()?;
        let keyed = self.keys.complete(&mut self.restic, false);
        keyed.map_err(|cause| {
            format!("the data was saved, but a new password could not be added: {cause}")
        })?;
        Ok(record)
    }

    fn back_up(&mut self) -> Attempt {
        let mut source = Path::new(DATA).to_owned();
        if source.join(RESTORING).exists() {
            return Err("the volume holds a restore that was interrupted".into());
        }
        let snapshots = self.open()?;
        self.writers.look(&snapshots);
        if !has_files(&source, &NOT_DATA) {
            let is_full = snapshots
                .iter()
                .find(|it| it.is_complete)
                .is_some_and(|latest| latest.has_files);
            if !is_full {
                return Ok(record(Outcome::Empty, "", "the volume has no files"));
            } else if !self.restic.orders.empty {
                return Err("the volume is empty and the latest snapshot is not; set backUpEmpty to replace it".into());
            }
            self.restic.scratch(&format!("empty/{PLACEHOLDER}"))?;
            source = self.restic.scratch("empty")?;
        }

        let tag = format!("--tag={INCOMPLETE}");
        let excluded = format!("--exclude={DATA}/lost+found");
        let made = self
            .restic
            .run_past_locks(&source, &["backup", ".", HOST, &tag, &excluded])?;
        let id = field(&made, "snapshot_id")?;
        if self.writers.has_rival {
            return Err(format!(
                "something else backs up to this repository too, so this snapshot stays tagged {INCOMPLETE}; give each its own"
            ));
        }
        self.writers.made(&id);
        Ok(record(Outcome::Done, &self.seal(&source, &id)?, ""))
    }

    /// Takes the tag off a snapshot, and returns its new id.
    fn seal(&mut self, source: &Path, id: &str) -> Result<String, String> {
        let sealed = self
            .restic
            .run_past_locks(source, &["tag", "--remove", INCOMPLETE, id])?;
        field(&sealed, "new_snapshot_id").or_else(|_| {
            // restic saves a copy and then deletes the original. If an append-only store refuses
            // that, it prints no id.
            // https://github.com/restic/restic/blob/v0.18.1/cmd/restic/cmd_tag.go
            let copy = self
                .open()?
                .into_iter()
                .find(|it| it.is_complete && it.original == id);
            copy.map(|copy| copy.id)
                .ok_or_else(|| format!("restic could not mark the snapshot {id} as whole"))
        })
    }

    /// Applies the retention rules. Incomplete snapshots are a group of their own, and so displace
    /// no whole one.
    fn forget(&self) {
        let rules = self.restic.orders.retention.iter();
        let rules: Vec<String> = rules
            .map(|(rule, count)| {
                format!("--{}={count}", rule.to_lowercase().replace("keep", "keep-"))
            })
            .collect();
        // If a broken lock did have an owner, pruning would delete what that one is uploading.
        if rules.is_empty()
            || self
                .restic
                .broke_locks
                .is_some_and(|time| time.elapsed() < LOCK_RENEWAL)
        {
            return;
        }
        let arguments = ["forget", "--prune", HOST, "--group-by=tags"]
            .into_iter()
            .chain(rules.iter().map(String::as_str));
        if let Err(failure) = self.restic.run(&arguments.collect::<Vec<_>>()) {
            eprintln!("podsyncer-helper: forget old snapshots: {}", failure.cause);
        }
    }
}

/// A field of one of the lines that restic printed.
fn field(printed: &str, name: &str) -> Result<String, String> {
    let found = printed.lines().find_map(|line| {
        Some(
            serde_json::from_str::<Value>(line).ok()?[name]
                .as_str()?
                .to_owned(),
        )
    });
    found.ok_or_else(|| format!("restic printed no {name}; the helper needs restic 0.18 or later"))
}
