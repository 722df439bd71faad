//! `podsyncer backup --restic`, on a repository that another restic has locked.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::wait;
use rustix::process::Signal;

use super::operator::Operator;

pub fn backup_outlasts_a_lock_that_goes_stale(operator: &Operator) -> Result<()> {
    let sandbox = operator.case.sandbox;
    let tools = sandbox.tool(&catalog::restic())?;
    let repository = operator.home.join("repository");
    let prepared = |mut command: Command| {
        command.env("PATH", &tools);
        command.env("RESTIC_REPOSITORY", &repository);
        command.env("RESTIC_PASSWORD", "correct horse");
        command
    };
    let restic = |words: &[&str]| {
        let mut command = prepared(Command::new(tools.join("restic")));
        command.arg("--no-cache").args(words);
        command
    };
    let backup = |keep| {
        let words = ["backup", "--restic", "--no-volumes", keep];
        operator.command(&words).map(prepared)
    };
    let count = |directory| anyhow::Ok(fs::read_dir(repository.join(directory))?.count());

    restic(&["init"]).read()?;
    // It holds its lock for as long as it reads, and its command ends when it does.
    let endless = "while echo; do /bin/sleep 1; done";
    let mut other = restic(&["backup", "--stdin-from-command", "--"]);
    let other = sandbox.spawn("other-restic", other.args(["/bin/sh", "-c", endless]))?;
    wait::until_eq("its lock", &1, || count("locks"))?;

    // Only forgetting needs the repository to itself.
    backup("--keep=0")?.read()?;
    let waiting = sandbox.spawn("waiting-backup", &mut backup("--keep=1")?)?;
    wait::until_contains("Waiting for the repository's lock", || waiting.output())?;
    ensure!(count("snapshots")? == 2);
    other.signal(Signal::KILL)?;
    other.wait()?;
    ensure!(waiting.wait()?.success(), "{}", waiting.output()?);
    ensure!(count("snapshots")? == 1 && count("locks")? == 0);
    Ok(())
}
