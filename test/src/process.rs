//! A program that runs in the background with its output in a log file.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use crate::{lock, wait};

/// A running program. Dropping it kills the program.
pub struct Process {
    child: Mutex<Child>,
    log: PathBuf,
    /// Where this run's output starts: a restarted program appends to the log of its last run.
    log_start: usize,
}

impl Process {
    /// Starts `command`, appending both of its outputs to `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&log)?;
        let log_start = file.metadata()?.len().try_into()?;
        command
            // Most are Go programs, and the lab has more memory than CPU to spare.
            .env("GOGC", "400")
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file);
        let child = command
            .spawn()
            .with_context(|| format!("start {}", command.get_program().display()))?;
        Ok(Self {
            child: Mutex::new(child),
            log,
            log_start,
        })
    }

    /// The process ID.
    pub fn id(&self) -> u32 {
        lock(&self.child).id()
    }

    /// Everything the program has written.
    pub fn output(&self) -> Result<String> {
        let bytes = fs::read(&self.log)?;
        Ok(String::from_utf8_lossy(bytes.get(self.log_start..).unwrap_or_default()).into_owned())
    }

    /// How the program ended, if it has.
    pub fn status(&self) -> Result<Option<ExitStatus>> {
        Ok(lock(&self.child).try_wait()?)
    }

    /// Waits for the program to end.
    #[track_caller]
    pub fn wait(&self) -> Result<ExitStatus> {
        wait::retry("a program to end", || {
            self.status()?
                .with_context(|| format!("see {}", self.log.display()))
        })
    }

    /// Sends a signal, unless the program has ended.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let mut child = lock(&self.child);
        if child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&child), signal)?;
        }
        Ok(())
    }

    /// Sends SIGTERM and waits for the program to end.
    #[track_caller]
    pub fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.wait()
    }

    /// Sends SIGKILL and waits for the program to end.
    pub fn kill(&self) {
        let mut child = lock(&self.child);
        // Both calls fail only when the program is gone already.
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Repeats `probe` until it succeeds, but gives up at once, with the end of the log, if the
    /// program exits.
    #[track_caller]
    pub fn until_up(&self, what: &str, mut probe: impl FnMut() -> Result<()>) -> Result<()> {
        let exit = wait::retry(what, || match self.status()? {
            None => probe().map(|()| None),
            exit => Ok(exit),
        })?;
        match exit {
            None => Ok(()),
            Some(status) => bail!(
                "waited for {what}, but it ended with {status}:\n{}",
                tail(&self.output()?, 8)
            ),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The last `count` lines of `text`.
pub fn tail(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
