//! Holds a container's program back until the virtual API server is ready for it.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};
use std::{fs, thread};

use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};

use crate::api::Server;
use crate::processes;

const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// Copies this program to where the tenant's containers can run it.
pub fn install(to: &str) -> Result<(), String> {
    // By way of another name, since a container that outlived its sandbox may still be running the
    // old copy.
    let partial = format!("{to}.partial");
    let copied = fs::copy("/proc/self/exe", &partial).and_then(|_| fs::rename(&partial, to));
    copied.map_err(|error| format!("copy the helper to {to}: {error}"))
}

/// Waits, and then becomes `command` if there is one.
pub fn run(
    server: &Server,
    resources: &str,
    seconds: &str,
    command: &[OsString],
) -> Result<(), String> {
    // PID 1 gets only the signals that it has a handler for. Some images stop with SIGINT or
    // SIGQUIT.
    // https://man7.org/linux/man-pages/man7/pid_namespaces.7.html
    for signal in [SIGTERM, SIGINT, SIGQUIT] {
        signal_hook::flag::register_conditional_shutdown(
            signal,
            128 + signal,
            Arc::new(AtomicBool::new(true)),
        )
        .map_err(|error| format!("handle signals: {error}"))?;
    }
    let patience = Duration::from_secs(
        seconds
            .parse()
            .map_err(|_| format!("{seconds:?} is not a number of seconds"))?,
    );
    let resources: Vec<&str> = resources
        .split(',')
        .filter(|resource| !resource.is_empty())
        .collect();
    let began = Instant::now();
    let mut pause = Duration::from_millis(250);
    let mut said = String::new();
    while let Err(lacking) = server.check(&resources) {
        let left = patience.saturating_sub(began.elapsed());
        if left.is_zero() {
            return Err(format!("gave up after {seconds}s of waiting for {lacking}"));
        }
        if lacking != said {
            eprintln!("podsyncer-helper: waiting for {lacking}");
            said = lacking;
        }
        // Every pod of the cluster may be waiting for the same moment.
        thread::sleep(pause.mul_f32(0.5 + fastrand::f32() / 2.0).min(left));
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
    turn_into(command)
}

/// Replaces this process with `command`, if there is one.
pub fn turn_into(command: &[OsString]) -> Result<(), String> {
    let Some((program, arguments)) = command.split_first() else {
        return Ok(());
    };
    Err(format!(
        "run {}: {}",
        program.display(),
        Command::new(program).args(arguments).exec()
    ))
}

/// The startup probe: it fails for as long as the wait with this `id` is going on.
pub fn has_started(id: &str) -> Result<(), String> {
    if processes::arguments_of("wait", id)?.is_some() {
        Err("still waiting for the API server".into())
    } else {
        Ok(())
    }
}
