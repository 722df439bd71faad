//! The processes that this container sees.

use std::fs;
use std::path::PathBuf;

use rustix::process::Pid;

/// A shorter text could be part of another container's cgroup.
const SHORTEST_ID: usize = 12;

/// One of a process's files under `/proc`.
pub fn file(process: Pid, name: &str) -> PathBuf {
    format!("/proc/{}/{name}", process.as_raw_nonzero()).into()
}

/// All of them, lowest number first.
pub fn all() -> Result<Vec<Pid>, String> {
    let entries = fs::read_dir("/proc").map_err(|error| format!("read /proc: {error}"))?;
    let numbers = entries.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    Ok(numbers.filter_map(Pid::from_raw).collect())
}

/// Those whose cgroup is named after this container ID.
pub fn of_container(id: &str) -> Result<Vec<Pid>, String> {
    if id.len() < SHORTEST_ID {
        return Err(format!("{id:?} is not a container's ID"));
    }
    let mut all = all()?;
    all.retain(|it| fs::read_to_string(file(*it, "cgroup")).is_ok_and(|it| is_in(&it, id)));
    Ok(all)
}

/// CRI-O also names the cgroup of the container's monitor after it. That is a process of the node,
/// which a pod with `hostPID` sees.
/// <https://github.com/cri-o/cri-o/tree/main/internal/config/cgmgr>
fn is_in(cgroups: &str, id: &str) -> bool {
    cgroups.contains(id) && !cgroups.contains(&format!("conmon-{id}"))
}

/// The arguments of the helper that runs as `podsyncer-helper VERB NAME ARGUMENTS...`, if one does.
pub fn arguments_of(verb: &str, name: &str) -> Result<Option<Vec<Vec<u8>>>, String> {
    let arguments = |process: Pid| {
        let line = fs::read(file(process, "cmdline")).ok()?;
        let mut words = line.strip_suffix(b"\0")?.split(|byte| *byte == 0).skip(1);
        let is_it = words
            .by_ref()
            .take(2)
            .eq([verb.as_bytes(), name.as_bytes()]);
        is_it.then(|| words.map(Vec::from).collect())
    };
    Ok(all()?.into_iter().find_map(arguments))
}

/// A column of one of the lines in a process's `status`, such as its effective `Uid`.
pub fn status(process: Pid, line: &str, column: usize) -> Option<u32> {
    let status = fs::read_to_string(file(process, "status")).ok()?;
    let values = status
        .lines()
        .find_map(|it| it.strip_prefix(line)?.strip_prefix(':'))?;
    values.split_whitespace().nth(column)?.parse().ok()
}

#[test]
fn monitor_of_a_container_is_not_one_of_its_processes() {
    for (cgroups, wanted) in [
        ("0::/../cri-containerd-0123.scope", true),
        ("0::/../crio-0123.scope/container", true),
        ("0::/../crio-conmon-0123.scope", false),
        ("4:pids:/kubepods/pod1/crio-conmon-0123", false),
        ("0::/../crio-4567.scope", false),
    ] {
        assert_eq!(is_in(cgroups, "0123"), wanted, "{cgroups}");
    }
}
