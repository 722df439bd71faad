//! The init container: puts the latest snapshot in the volume, and holds the pod until it has.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use translate::volume_sync::Direction;
use translate::volume_sync::protocol::{DATA, Orders, Outcome, Restore};

use super::restic::Restic;
use super::{Attempt, NOT_DATA, RESTORING, Stop, has_files, leave_word, record, report};

const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(20);

/// Tries until it succeeds. To exit would fail a pod that is never restarted, for a fault that may pass.
pub fn run(orders: &str) -> Result<(), String> {
    let orders: Orders = serde_json::from_str(orders).map_err(|error| format!("read the orders: {error}"))?;
    let stop = Stop::on_signal()?;
    let restic = Restic { orders: &orders, stop: &stop };
    // Init containers run again when a node restarts, and by then a volume on disk is newer than any snapshot.
    let boot = orders.in_memory.then(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()).flatten();
    let done = restic.scratch("")?.join(format!("restored{}", boot.unwrap_or_default().trim()));
    if let Ok(line) = fs::read_to_string(&done) {
        leave_word(&[&line]);
        return Ok(());
    }
    let mut pause = SignedDuration::from_secs(2);
    loop {
        let attempt = attempt(&restic);
        if attempt.is_ok() {
            let line = report(Direction::Restore, false, attempt);
            leave_word(&[&line]);
            return write_durably(&done, &line);
        }
        if !stop.has_come() {
            report(Direction::Restore, false, attempt);
        }
        if !stop.sleep_until(Timestamp::now() + pause) {
            return Err("stopped before the volume was restored".into());
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

fn attempt(restic: &Restic) -> Attempt {
    let (orders, marker) = (restic.orders, Path::new(DATA).join(RESTORING));
    // Even if nothing will be restored: a pod that can't reach its store would run with no backups.
    let snapshots = restic.snapshots()?.unwrap_or_default();
    let mode = match orders.restore {
        Restore::IfEmpty | Restore::Skip if marker.exists() => Restore::Replace,
        Restore::IfEmpty if has_files(Path::new(DATA), &NOT_DATA) => {
            return Ok(record(Outcome::Skipped, "", "the volume already has data, and overwrite is off"));
        }
        Restore::Skip => return Ok(record(Outcome::Skipped, "", "restoreOnFirstRun is off")),
        mode => mode,
    };
    let Some(latest) = snapshots.iter().find(|snapshot| snapshot.is_complete || orders.incomplete) else {
        if marker.exists() {
            return Err(format!(
                "a restore was interrupted and its snapshot is gone; delete {RESTORING} in the volume to go on"
            ));
        }
        let why = if snapshots.is_empty() { "there is no backup yet" } else { "every snapshot is incomplete" };
        return Ok(record(Outcome::Empty, "", why));
    };

    write_durably(&marker, &latest.id)?;
    loosen(Path::new(DATA));
    let excluded = NOT_DATA.map(|name| format!("--exclude=/{name}"));
    // Security labels are the node's to set, and only it may.
    let mut arguments = vec!["restore", &latest.id, "--target", DATA, "--no-lock", "--exclude-xattr=security.*"];
    arguments.extend(excluded.iter().map(String::as_str).chain((mode == Restore::Replace).then_some("--delete")));
    restic.run(&arguments)?;
    let flushed = File::open(DATA).and_then(|volume| Ok(rustix::fs::syncfs(volume)?));
    flushed.and_then(|()| fs::remove_file(&marker)).map_err(|error| format!("finish the restore: {error}"))?;
    Ok(record(Outcome::Done, &latest.id, ""))
}

/// Makes the directories below this one writable, as they must be for what is in them to be replaced. restic sets
/// their modes again, and reports those that could not be changed.
fn loosen(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if let Some(found) = entry.metadata().ok().filter(fs::Metadata::is_dir) {
            let _ = fs::set_permissions(entry.path(), fs::Permissions::from_mode(found.permissions().mode() | 0o700));
            loosen(&entry.path());
        }
    }
}

fn write_durably(path: &Path, text: &str) -> Result<(), String> {
    let written = fs::write(path, text).and_then(|()| File::open(path)?.sync_all());
    let listed = written.and_then(|()| File::open(path.parent().unwrap_or(path))?.sync_all());
    listed.map_err(|error| format!("write {}: {error}", path.display()))
}
