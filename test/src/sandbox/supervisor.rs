//! Runs the program inside the sandbox and cleans up after it, however it ends.

use std::env;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::{DIRECTORY, cgroups, namespaces};

/// The exit code that shells give a program ended by Ctrl-C.
const INTERRUPTED: i32 = 130;

/// Returns the code to exit with.
pub fn run(isolated: bool) -> Result<i32> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
    }
    let directory = env::temp_dir().join(format!("podsyncer-lab-{:08x}", fastrand::u32(..)));
    fs::create_dir(&directory).with_context(|| format!("create {}", directory.display()))?;
    fs::create_dir(directory.join("logs"))?;
    // The state includes the keys of the clusters' administrators.
    DirBuilder::new()
        .mode(0o700)
        .create(directory.join("state"))?;

    let code = supervise(&directory, isolated, &interrupted);

    if isolated {
        cgroups::remove(&cgroups::name(&directory))?;
    }
    crate::wait::retry("the lab's state to be removed", || {
        Ok(fs::remove_dir_all(directory.join("state"))?)
    })?;
    if crate::switch("LAB_KEEP") || !matches!(code, Ok(0 | INTERRUPTED)) {
        eprintln!("lab: the logs are in {}", directory.join("logs").display());
    } else {
        fs::remove_dir_all(&directory)?;
    }
    code
}

fn supervise(directory: &Path, isolated: bool, interrupted: &AtomicBool) -> Result<i32> {
    // Each process dies with its parent, and the end of a PID namespace's first process ends all
    // the others.
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL"]);
    if isolated {
        // The shell is there to reap the orphans that container shims leave.
        command
            .args(namespaces::UNSHARE)
            .args(["sh", "-c", r#""$@"; exit $?"#, "init"]);
    } else {
        command.process_group(0);
    }
    command
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(DIRECTORY, directory);
    for (name, _) in env::vars().filter(|(name, _)| name.to_lowercase().ends_with("_proxy")) {
        command.env_remove(name);
    }

    let mut child = command.spawn().context("start setpriv (from util-linux)")?;
    while child.try_wait()?.is_none() && !interrupted.load(Ordering::Relaxed) {
        sleep(Duration::from_millis(50));
    }
    if !isolated {
        // This fails if the group is empty already.
        let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    }
    child.kill()?;
    let status = child.wait()?;
    Ok(if interrupted.load(Ordering::Relaxed) {
        INTERRUPTED
    } else {
        status.code().unwrap_or(1)
    })
}
