//! The init container: puts the latest snapshot in the volume, and holds the pod until it has.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use translate::json::Json;
use translate::volume_sync::Direction;
use translate::volume_sync::protocol::{DATA, Orders, Outcome, Restore};

use super::restic::Restic;
use super::{
    Attempt, NOT_DATA, RESTORING, Stop, has_files, keys, leave_word, record, report, writers,
};

const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(20);
const TWO_VERSIONS: &str = "the volume and the repository hold different data, and this VolumeSync has synced neither. \
    Set overwrite: true to restore the backup, or restoreOnFirstRun: false to keep the volume's, and then delete the pod";

/// Tries until it succeeds. To exit would fail a pod that is never restarted, for a fault that may
/// pass.
pub fn run(orders: &str) -> Result<(), String> {
    let orders: Orders =
        serde_json::from_str(orders).map_err(|error| format!("read the orders: {error}"))?;
    let stop = Stop::on_signal()?;
    let mut restic = Restic::new(&orders, &stop);
    // Init containers run again when a node restarts, and by then a volume on disk is newer than
    // any snapshot.
    let boot = orders
        .in_memory
        .then(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok())
        .flatten();
    let done = restic
        .scratch("")?
        .join(format!("restored{}", boot.unwrap_or_default().trim()));
    if let Ok(line) = fs::read_to_string(&done) {
        leave_word(&[&line]);
        return Ok(());
    }
    let mut pause = SignedDuration::from_secs(2);
    loop {
        let attempt = attempt(&mut restic);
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

fn attempt(restic: &mut Restic) -> Attempt {
    let orders = restic.orders;
    let marker = Path::new(DATA).join(RESTORING);
    // Even if nothing will be restored: a pod that can't reach its store would run with no backups.
    let snapshots = keys::open(restic)?.unwrap_or_default();
    writers::hand_over(&restic.scratch("")?, &snapshots)?;
    let latest = snapshots
        .iter()
        .find(|snapshot| snapshot.is_complete || orders.incomplete);
    let mode = match orders.restore {
        Restore::IfEmpty | Restore::Skip if marker.exists() => Restore::Replace,
        Restore::IfEmpty if has_files(Path::new(DATA), &NOT_DATA) => {
            // The volume's data would become the latest snapshot, and retention would then delete
            // the others.
            if let Some(latest) = latest.filter(|it| orders.first_backup && it.has_files)
                && !holds_all(
                    Path::new(DATA),
                    &restic.run(&["ls", &latest.id, "--no-lock"])?,
                )
            {
                return Err(TWO_VERSIONS.into());
            }
            return Ok(record(
                Outcome::Skipped,
                "",
                "the volume already has data, and overwrite is off",
            ));
        }
        Restore::Skip => return Ok(record(Outcome::Skipped, "", "restoreOnFirstRun is off")),
        mode => mode,
    };
    let Some(latest) = latest else {
        if marker.exists() {
            return Err(format!(
                "a restore was interrupted and its snapshot is gone; delete {RESTORING} in the volume to go on"
            ));
        }
        let why = if snapshots.is_empty() {
            "there is no backup yet"
        } else {
            "every snapshot is incomplete"
        };
        return Ok(record(Outcome::Empty, "", why));
    };

    write_durably(&marker, &latest.id)?;
    loosen(Path::new(DATA));
    let excluded = NOT_DATA.map(|name| format!("--exclude=/{name}"));
    // Security labels are the node's to set, and only it may.
    let mut arguments = vec![
        "restore",
        &latest.id,
        "--target",
        DATA,
        "--no-lock",
        "--exclude-xattr=security.*",
    ];
    arguments.extend(
        excluded
            .iter()
            .map(String::as_str)
            .chain((mode == Restore::Replace).then_some("--delete")),
    );
    restic.run(&arguments)?;
    let flushed = File::open(DATA).and_then(|volume| Ok(rustix::fs::syncfs(volume)?));
    flushed
        .and_then(|()| fs::remove_file(&marker))
        .map_err(|error| format!("finish the restore: {error}"))?;
    Ok(record(Outcome::Done, &latest.id, ""))
}

/// Whether each file in restic's `listing` of a snapshot is in the volume, with the same size and
/// time.
fn holds_all(volume: &Path, listing: &str) -> bool {
    let nodes = listing
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    nodes.filter(|node| node["type"] == "file").all(|node| {
        fs::symlink_metadata(volume.join(node["path"].text().trim_start_matches('/'))).is_ok_and(
            |file| {
                let modified = file
                    .modified()
                    .ok()
                    .and_then(|time| Timestamp::try_from(time).ok());
                file.len() == node["size"].as_u64().unwrap_or(0)
                    && modified == node["mtime"].text().parse().ok()
            },
        )
    })
}

/// Makes the directories below this one writable, as they must be for what is in them to be
/// replaced. restic sets their modes again, and reports those that could not be changed.
fn loosen(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if let Some(found) = entry.metadata().ok().filter(fs::Metadata::is_dir) {
            let _ = fs::set_permissions(
                entry.path(),
                fs::Permissions::from_mode(found.permissions().mode() | 0o700),
            );
            loosen(&entry.path());
        }
    }
}

fn write_durably(path: &Path, text: &str) -> Result<(), String> {
    let written = fs::write(path, text).and_then(|()| File::open(path)?.sync_all());
    let listed = written.and_then(|()| File::open(path.parent().unwrap_or(path))?.sync_all());
    listed.map_err(|error| format!("write {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn volume_holds_a_snapshot_only_if_each_file_is_unchanged() {
        let volume = tempfile::tempdir().unwrap();
        let file = File::create(volume.path().join("db")).unwrap();
        file.set_len(3).unwrap();
        file.set_modified(Timestamp::from_second(60).unwrap().into())
            .unwrap();
        for (path, size, time, wanted) in [
            ("/db", 3, "1970-01-01T01:01:00+01:00", true),
            ("/db", 3, "1970-01-01T00:02:00Z", false),
            ("/db", 4, "1970-01-01T00:01:00Z", false),
            ("/other", 3, "1970-01-01T00:01:00Z", false),
        ] {
            let node = json!({"type": "file", "path": path, "size": size, "mtime": time});
            let listing = format!("{}\n{node}", json!({"type": "dir", "path": "/gone"}));
            assert_eq!(holds_all(volume.path(), &listing), wanted, "{node}");
        }
    }
}
