//! The sidecar: backs the volume up on schedule, and once more when it is told to stop.
//!
//! A snapshot is tagged as incomplete when it is made, and loses the tag once restic has said that it holds every
//! file. So whenever this is killed, the newest snapshot without the tag is whole.

use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::Value;
use translate::volume_sync::Direction;
use translate::volume_sync::protocol::{DATA, Orders, Outcome};
use translate::volume_sync::schedule::Schedule;

use super::restic::{Failure, INCOMPLETE, LOCKED, Restic, Snapshot};
use super::{Attempt, NOT_DATA, PLACEHOLDER, RESTORING, Stop, has_files, leave_word, record, report};

/// Pods' names differ, and restic groups snapshots by this.
const HOST: &str = "--host=podsyncer";
/// A restic that is alive renews its lock every five minutes.
const LOCK_RENEWAL: Duration = Duration::from_secs(6 * 60);

pub fn run(orders: &str) -> Result<(), String> {
    let stop = Stop::on_signal()?;
    let orders: Orders = serde_json::from_str(orders).map_err(|error| format!("read the orders: {error}"))?;
    let schedule: Schedule = orders.schedule.parse()?;
    let mut backups = Backups { restic: Restic { orders: &orders, stop: &stop }, is_open: false, broke_locks: None };

    // Now, so that a store that takes no writes is not first heard of when the pod has stopped.
    if let Err(cause) = backups.open()
        && !stop.has_come()
    {
        report(Direction::Backup, false, Err(cause));
    }
    let mut saved = String::new();
    while stop.sleep_until(schedule.next(Timestamp::now()).unwrap_or(Timestamp::MAX)) {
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
    /// The repository was there at the last look, and nothing has failed since.
    is_open: bool,
    broke_locks: Option<Instant>,
}

impl Backups<'_> {
    /// Makes the repository if there is none, and returns its snapshots.
    fn open(&mut self) -> Result<Vec<Snapshot>, String> {
        let snapshots = match self.restic.snapshots()? {
            Some(snapshots) => snapshots,
            // Not to be interrupted: a repository with a key and no configuration can't be made again.
            None => Restic { stop: &Stop::default(), ..self.restic }.run(&["init"]).map(|_| Vec::new())?,
        };
        self.is_open = true;
        Ok(snapshots)
    }

    fn attempt(&mut self) -> Attempt {
        self.back_up().inspect_err(|_| self.is_open = false)
    }

    fn back_up(&mut self) -> Attempt {
        let mut source = Path::new(DATA).to_owned();
        if source.join(RESTORING).exists() {
            return Err("the volume holds a restore that was interrupted".into());
        }
        if !has_files(&source, &NOT_DATA) {
            let is_full = self.open()?.iter().find(|it| it.is_complete).is_some_and(|latest| latest.has_files);
            if !is_full {
                return Ok(record(Outcome::Empty, "", "the volume has no files"));
            } else if !self.restic.orders.empty {
                return Err("the volume is empty and the latest snapshot is not; set backUpEmpty to replace it".into());
            }
            self.restic.scratch(&format!("empty/{PLACEHOLDER}"))?;
            source = self.restic.scratch("empty")?;
        } else if !self.is_open {
            self.open()?;
        }

        let (tag, excluded) = (format!("--tag={INCOMPLETE}"), format!("--exclude={DATA}/lost+found"));
        let made = self.past_locks(&source, &["backup", ".", HOST, &tag, &excluded])?;
        Ok(record(Outcome::Done, &self.seal(&source, &field(&made, "snapshot_id")?)?, ""))
    }

    /// Takes the tag off a snapshot, and returns its new id.
    fn seal(&mut self, source: &Path, id: &str) -> Result<String, String> {
        let sealed = self.past_locks(source, &["tag", "--remove", INCOMPLETE, id])?;
        field(&sealed, "new_snapshot_id").or_else(|_| {
            // restic saves a copy and then deletes the original. If an append-only store refuses that, it prints no id.
            let copy = self.open()?.into_iter().find(|it| it.is_complete && it.original == id);
            copy.map(|copy| copy.id).ok_or_else(|| format!("restic could not mark the snapshot {id} as whole"))
        })
    }

    /// A location has one writer, so a lock that stays is one that a killed pod left behind.
    fn past_locks(&mut self, directory: &Path, arguments: &[&str]) -> Result<String, Failure> {
        let patiently = [arguments, &["--retry-lock=8s"]].concat();
        match self.restic.run_in(directory, &patiently) {
            Err(Failure { code: Some(LOCKED), .. }) => {
                self.broke_locks = Some(Instant::now());
                self.restic.run(&["unlock", "--remove-all"])?;
                self.restic.run_in(directory, &patiently)
            }
            result => result,
        }
    }

    /// Applies the retention rules. Incomplete snapshots are a group of their own, and so displace no whole one.
    fn forget(&self) {
        let rules = self.restic.orders.retention.iter();
        let rules: Vec<String> =
            rules.map(|(rule, count)| format!("--{}={count}", rule.to_lowercase().replace("keep", "keep-"))).collect();
        // If a broken lock did have an owner, pruning would delete what that one is uploading.
        if rules.is_empty() || self.broke_locks.is_some_and(|time| time.elapsed() < LOCK_RENEWAL) {
            return;
        }
        let arguments =
            ["forget", "--prune", HOST, "--group-by=tags"].into_iter().chain(rules.iter().map(String::as_str));
        if let Err(failure) = self.restic.run(&arguments.collect::<Vec<_>>()) {
            eprintln!("podsyncer-helper: forget old snapshots: {}", failure.cause);
        }
    }
}

/// A field of one of the lines that restic printed.
fn field(printed: &str, name: &str) -> Result<String, String> {
    let found =
        printed.lines().find_map(|line| Some(serde_json::from_str::<Value>(line).ok()?[name].as_str()?.to_owned()));
    found.ok_or_else(|| format!("restic printed no {name}; the helper needs restic 0.18 or later"))
}
