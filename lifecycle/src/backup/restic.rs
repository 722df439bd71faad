//! Keeps backups in the restic repository that the environment names.

use std::ffi::OsString;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tokio::process::Command;

use crate::error::{During, Result, require, unmet};
use crate::host::Place;

/// restic's exit codes for a repository that does not exist, and for one that is locked.
/// <https://restic.readthedocs.io/en/stable/075_scripting.html#exit-codes>
const NO_REPOSITORY: i32 = 10;
const LOCKED: i32 = 11;
/// A lock from another machine, as each pod is, goes stale after 30 minutes.
/// <https://restic.readthedocs.io/en/stable/100_references.html#locks>
const LOCK_LIMIT: Duration = Duration::from_secs(35 * 60);
const TAG: &str = "--tag=podsyncer";

/// Adds what `command` prints to the repository, which is created if need be. Then it forgets all
/// but the `keep` latest backups of this tenant, unless `keep` is 0.
///
/// restic runs the command itself, and makes no snapshot if that fails. It would take a pipe that
/// closes for a whole backup:
/// <https://restic.readthedocs.io/en/stable/040_backup.html#reading-data-from-a-command>
pub async fn save(place: &Place, command: &[OsString], keep: u32) -> Result<()> {
    let probe = Command::new("restic")
        .args(["cat", "config", "--no-lock"])
        .stdin(Stdio::null())
        .output()
        .await;
    if probe
        .during("run restic, which must be on your PATH")?
        .status
        .code()
        == Some(NO_REPOSITORY)
    {
        succeeded("init", restic(&["init"], &[]).await?)?;
    }
    let host = format!("--host={}.{}", place.name, place.namespace);
    let name = format!("--stdin-filename={}.backup", place.name);
    let backup = ["backup", &host, TAG, &name, "--stdin-from-command", "--"];
    succeeded("backup", with_lock(place, &backup, command).await?)?;
    if keep == 0 {
        // A stale lock stops no backup, but it would stop whoever prunes the store.
        return unlock().await;
    }
    let keep = format!("--keep-last={keep}");
    let status = with_lock(place, &["forget", &host, TAG, &keep, "--prune"], &[]).await?;
    succeeded("forget", status).map_err(|error| {
        let advice = if status.code() == Some(LOCKED) {
            "the next backup tries again"
        } else {
            "if the store is append-only, pass --keep=0, which is the chart's backup.keep"
        };
        unmet!("the backup is saved, but no older one was removed: {error}; {advice}")
    })
}

/// Runs a command that locks the repository. While it waits, restic does not remove a lock that has
/// gone stale, so the wait is made in steps.
async fn with_lock(place: &Place, arguments: &[&str], more: &[OsString]) -> Result<ExitStatus> {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        let step = format!("--retry-lock={}s", waited.as_secs().clamp(1, 120));
        let status = restic(&[&[&*step], arguments].concat(), more).await?;
        if status.code() != Some(LOCKED) || waited > LOCK_LIMIT {
            return Ok(status);
        }
        place.say("Waiting for the repository's lock to be released or to go stale");
        unlock().await?;
    }
}

/// Removes only stale locks, such as that of a Job that was killed.
async fn unlock() -> Result<()> {
    succeeded("unlock", restic(&["unlock"], &[]).await?)
}

async fn restic(arguments: &[&str], more: &[OsString]) -> Result<ExitStatus> {
    let mut command = Command::new("restic");
    command.arg("--no-cache").args(arguments).args(more);
    command.stdin(Stdio::null()).kill_on_drop(true);
    command.status().await.during("run restic")
}

fn succeeded(command: &str, status: ExitStatus) -> Result<()> {
    require!(
        status.code() != Some(LOCKED),
        "restic {command} gave up, since the repository stayed locked"
    );
    require!(status.success(), "restic {command} failed with {status}");
    Ok(())
}
