//! Moves a claim's data for `podsyncer backup` and `restore`, which run these commands through
//! `exec`.

mod pack;
mod stream;
#[cfg(test)]
mod tests;
mod unpack;
mod walk;

use std::io::{self, BufReader, BufWriter};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};
use std::{fs, thread};

use signal_hook::consts::SIGTERM;

use crate::processes;

const BUFFER: usize = 1 << 20;

/// Keeps the container running for the other commands. With a number of `seconds`, it ends once it
/// has been alone for that long, so that a command which was killed leaves nothing running.
pub fn hold(seconds: Option<&str>) -> Result<(), String> {
    let patience = seconds
        .map(str::parse)
        .transpose()
        .map_err(|error| format!("read the seconds: {error}"))?;
    // Process 1 ignores a signal for which it has no handler.
    // https://man7.org/linux/man-pages/man7/pid_namespaces.7.html
    signal_hook::flag::register_conditional_shutdown(SIGTERM, 0, Arc::new(AtomicBool::new(true)))
        .map_err(|error| format!("handle SIGTERM: {error}"))?;
    let mut last_busy = Instant::now();
    while patience.is_none_or(|seconds| last_busy.elapsed() < Duration::from_secs(seconds)) {
        thread::sleep(Duration::from_secs(1));
        if patience.is_some() && has_company() {
            last_busy = Instant::now();
        }
    }
    Ok(())
}

fn has_company() -> bool {
    processes::all().is_ok_and(|all| all.len() > 1)
}

/// Prints the size and the owners of a volume's data, or what this user may not read.
pub fn survey(volume: &str) -> Result<(), String> {
    let survey = pack::survey(Path::new(volume)).map_err(|failure| failure.to_string())?;
    serde_json::to_writer(io::stdout(), &survey).map_err(|error| error.to_string())
}

/// Writes a volume to standard output.
pub fn pack(volume: &str) -> Result<(), String> {
    // Rust's own handle would flush at each line break.
    // https://github.com/rust-lang/rust/issues/60673
    let out = io::stdout()
        .as_fd()
        .try_clone_to_owned()
        .map_err(|error| error.to_string())?;
    let out = BufWriter::with_capacity(BUFFER, fs::File::from(out));
    pack::pack(Path::new(volume), out).map_err(|failure| failure.to_string())
}

/// Replaces a volume's content with standard input, and prints how many files lack some of their
/// metadata.
pub fn unpack(volume: &str) -> Result<(), String> {
    let inexact = unpack::unpack(
        Path::new(volume),
        BufReader::with_capacity(BUFFER, io::stdin()),
    )?;
    println!("{inexact}");
    Ok(())
}
