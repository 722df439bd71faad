//! Keeps backups in the restic repository that the environment names.

use std::ffi::OsString;
use std::process::Stdio;

use tokio::process::Command;

use crate::error::{During, Result, require};
use crate::host::Place;

/// restic's exit code for a repository that does not exist.
/// <https://restic.readthedocs.io/en/stable/075_scripting.html#exit-codes>
const NO_REPOSITORY: i32 = 10;

/// Adds what `command` prints to the repository, which is created if need be. Then it forgets all
/// but the `keep` latest backups of this tenant.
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
        restic(&["init"], &[]).await?;
    }
    // A Job that was killed leaves its lock behind. This removes only stale ones.
    restic(&["unlock"], &[]).await?;
    let host = format!("--host={}.{}", place.name, place.namespace);
    let name = format!("--stdin-filename={}.backup", place.name);
    restic(
        &[
            "backup",
            &host,
            "--tag=podsyncer",
            &name,
            "--stdin-from-command",
            "--",
        ],
        command,
    )
    .await?;
    restic(
        &[
            "forget",
            &host,
            "--tag=podsyncer",
            &format!("--keep-last={keep}"),
            "--prune",
        ],
        &[],
    )
    .await
}

async fn restic(arguments: &[&str], more: &[OsString]) -> Result<()> {
    let mut command = Command::new("restic");
    command
        .args(["--no-cache", "--retry-lock=10m"])
        .args(arguments)
        .args(more)
        .stdin(Stdio::null());
    let status = command
        .kill_on_drop(true)
        .status()
        .await
        .during("run restic")?;
    require!(
        status.success(),
        "restic {} failed with {status}",
        arguments[0]
    );
    Ok(())
}
