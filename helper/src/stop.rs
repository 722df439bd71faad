//! Ends a debug container whose image has no shell, from another container that sees its processes.

use std::thread;
use std::time::Duration;

use rustix::process::{Signal, kill_process};

use crate::processes;

/// Signals every process whose cgroup is named after this container ID, until none is left.
pub fn run(id: &str) -> Result<(), String> {
    let signals = [(Signal::TERM, 0), (Signal::HUP, 2000)]
        .into_iter()
        .chain([(Signal::KILL, 100); 50]);
    for (signal, pause) in signals {
        let processes = processes::of_container(id)?;
        if processes.is_empty() {
            return Ok(());
        }
        // One may have exited meanwhile. One that we may not signal is still there in the end.
        for process in processes {
            let _ = kill_process(process, signal);
        }
        thread::sleep(Duration::from_millis(pause));
    }
    Err("some of the container's processes did not end".into())
}
