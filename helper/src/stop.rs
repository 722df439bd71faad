//! Ends a debug container whose image has no shell, from another container that sees its processes.

use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

/// A shorter text could be part of another container's cgroup.
const SHORTEST_ID: usize = 12;

/// Signals every process whose cgroup is named after this container ID, until none is left.
pub fn run(id: &str) -> Result<(), String> {
    if id.len() < SHORTEST_ID {
        return Err(format!("{id:?} is not a container's ID"));
    }
    let signals = [(Signal::TERM, 0), (Signal::HUP, 2000)]
        .into_iter()
        .chain([(Signal::KILL, 100); 50]);
    for (signal, pause) in signals {
        let processes = processes_of(id)?;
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

fn processes_of(id: &str) -> Result<Vec<Pid>, String> {
    let entries = fs::read_dir("/proc").map_err(|error| format!("read /proc: {error}"))?;
    let is_its = |entry: &fs::DirEntry| {
        fs::read_to_string(entry.path().join("cgroup")).is_ok_and(|it| it.contains(id))
    };
    Ok(entries
        .flatten()
        .filter(is_its)
        .filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?))
        .collect())
}
