//! Getting root's rights, through sudo where needed and never without saying why.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

/// Whether this process is root already.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A command that runs the arguments added to it as root. Like `env`, it takes `NAME=value` first.
pub fn command(why: &str) -> Result<Command> {
    ensure!(
        !crate::switch("LAB_NO_ROOT"),
        "root is needed {why}, and LAB_NO_ROOT is set"
    );
    if is_root() {
        return Ok(Command::new("env"));
    }
    eprintln!("lab: using sudo {why}");
    // This asks for the password, if there is one and a terminal to ask on.
    let allowed = Command::new("sudo")
        .arg("true")
        .stdin(Stdio::null())
        .status()
        .is_ok_and(|status| status.success());
    ensure!(
        allowed,
        "root is needed {why}, and sudo is missing or refused"
    );
    let mut sudo = Command::new("sudo");
    sudo.arg("env");
    Ok(sudo)
}
