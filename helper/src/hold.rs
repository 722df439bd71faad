//! A container that waits in place of its command; see [`translate::debug::hold`].

mod registry;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{env, fs, thread};

use serde_json::json;
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};
use translate::debug::hold::{HELD, PULL_SECRETS, RUN};

use self::registry::Entrypoint;
use crate::{processes, wait};

/// Where the entrypoint of a container's image is kept, or why it is not known.
fn entrypoint_file(container: &str) -> PathBuf {
    Path::new(RUN).with_file_name(format!("{container}.json"))
}

/// The init container. `images` are pairs of a container that has no command, and its image.
pub fn prepare(images: &[&str]) -> Result<(), String> {
    let installed = Path::new(RUN).with_file_name("helper");
    wait::install(&installed.to_string_lossy())?;
    // It is there already if the pod's sandbox was made again.
    if !Path::new(RUN).is_symlink() {
        std::os::unix::fs::symlink(&installed, RUN)
            .map_err(|error| format!("make {RUN}: {error}"))?;
    }
    let ask = |pair: &[&str]| {
        let [container, image] = pair else {
            return Ok(());
        };
        let found = registry::entrypoint("https", image, Path::new(PULL_SECRETS));
        let file = entrypoint_file(container);
        fs::write(&file, json!(found).to_string())
            .map_err(|error| format!("write {}: {error}", file.display()))
    };
    thread::scope(|scope| {
        let asking: Vec<_> = images
            .chunks(2)
            .map(|pair| scope.spawn(|| ask(pair)))
            .collect();
        asking
            .into_iter()
            .try_for_each(|it| it.join().unwrap_or(Ok(())))
    })
}

/// What the container runs. Its own words are among this process's arguments.
pub fn pause() -> Result<(), String> {
    // Process 1 gets only the signals that it has a handler for.
    for signal in [SIGTERM, SIGINT, SIGQUIT] {
        signal_hook::flag::register_conditional_shutdown(
            signal,
            0,
            Arc::new(AtomicBool::new(true)),
        )
        .map_err(|error| format!("handle signals: {error}"))?;
    }
    println!("podsyncer holds this container. To run its command, exec {RUN} in it.");
    loop {
        thread::park();
    }
}

/// [`RUN`]: turns into the container's own command, or into `command` if there is one.
pub fn run(mut command: Vec<OsString>) -> Result<(), String> {
    let is_traced = command.first().is_some_and(|it| it == "--traced");
    command.drain(..usize::from(is_traced));
    if command.is_empty() {
        command = own_command()?;
    }
    let this = rustix::process::getpid();
    if is_traced {
        eprintln!(
            "waiting for a tracer, such as: strace -f -p {}",
            this.as_raw_nonzero()
        );
        while processes::status(this, "TracerPid", 0) == Some(0) {
            thread::sleep(Duration::from_millis(50));
        }
    }
    wait::turn_into(&command)
}

fn own_command() -> Result<Vec<OsString>, String> {
    let name = env::var(HELD).unwrap_or_default();
    let words = processes::arguments_of("pause", &name)?;
    let mut words = words
        .ok_or("this container is not held")?
        .into_iter()
        .map(OsString::from_vec);
    if words.next().is_some_and(|it| it == "own") {
        return Ok(words.collect());
    }
    let unknown = |cause: String| {
        format!(
            "only the image knows this container's command, and its registry did not tell ({cause}); run: {RUN} PROGRAM ARGUMENTS"
        )
    };
    let saved = fs::read(entrypoint_file(&name)).map_err(|error| unknown(error.to_string()))?;
    let saved: Result<Entrypoint, String> =
        serde_json::from_slice(&saved).map_err(|error| unknown(error.to_string()))?;
    Ok(saved.map_err(unknown)?.command(words.collect()))
}
