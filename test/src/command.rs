//! Running a program to its end.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::wait::PATIENCE;

/// What a program left behind.
#[derive(Debug)]
pub struct Finished {
    /// Its exit code, unless a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

/// Ways to run a [`Command`] that report failures with the command line and its output.
pub trait Run {
    /// Feeds the program `input` and waits for it, whatever its exit code. A program that hangs is
    /// killed.
    fn finish(&mut self, input: &str) -> Result<Finished>;

    /// The standard output of a program that must succeed.
    fn read(&mut self) -> Result<String>;

    /// Runs a program that must succeed and may take any time, such as an installer.
    fn complete(&mut self) -> Result<()>;
}

impl Run for Command {
    fn finish(&mut self, input: &str) -> Result<Finished> {
        self.stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = self
            .spawn()
            .with_context(|| format!("start {}", line(self)))?;
        let pid = Pid::from_child(&child);
        let mut stdin = child.stdin.take().context("no standard input")?;
        let input = input.to_owned();
        thread::spawn(move || stdin.write_all(input.as_bytes()));

        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || sender.send(child.wait_with_output()));
        let Ok(output) = receiver.recv_timeout(PATIENCE) else {
            kill_process(pid, Signal::KILL)?;
            bail!("{} did not end", line(self));
        };
        let output = output?;
        Ok(Finished {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        })
    }

    fn read(&mut self) -> Result<String> {
        let finished = self.finish("")?;
        ensure!(
            finished.code == Some(0),
            "{} failed: {}",
            line(self),
            finished.stderr.trim()
        );
        Ok(finished.stdout)
    }

    fn complete(&mut self) -> Result<()> {
        let output = self
            .stdin(Stdio::null())
            .output()
            .with_context(|| format!("start {}", line(self)))?;
        ensure!(
            output.status.success(),
            "{} failed: {}",
            line(self),
            text(&output.stderr).trim()
        );
        Ok(())
    }
}

/// The SHA-256 digest of a file, in hexadecimal. `sha256sum` is many times faster than an
/// unoptimized Rust build.
pub fn sha256(file: &std::path::Path) -> Result<String> {
    let said = Command::new("sha256sum").arg(file).read()?;
    Ok(said
        .split_whitespace()
        .next()
        .context("sha256sum printed nothing")?
        .to_owned())
}

fn line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    format!(
        "`{}`",
        words
            .map(|word| word.to_string_lossy())
            .collect::<Vec<_>>()
            .join(" ")
    )
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
