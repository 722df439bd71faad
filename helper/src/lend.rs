//! Both ends of lending a shell; see [`translate::debug::lend`].

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io, thread};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{self, DumpableBehavior, Gid, Pid, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde_json::json;
use translate::debug::lend::{Ids, Report, TOOLS};

use crate::processes;

/// What a runtime gives a container whose image sets none.
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// No shell looks for these on PATH.
const BUILT_IN: [&str; 9] = [
    "[", "[[", "echo", "false", "kill", "printf", "pwd", "test", "true",
];

fn own_ids() -> Ids {
    Ids {
        uid: process::geteuid().as_raw(),
        gid: process::getegid().as_raw(),
    }
}

/// The lender. It reports, and then stays for as long as the container with this ID does. With
/// `adopts`, it first becomes that container's user, or reports the user and leaves.
pub fn serve(id: &str, adopts: bool) -> Result<(), String> {
    let first = processes::of_container(id)?.into_iter().next();
    let first = first.ok_or("this runtime does not show the container's processes")?;
    let ids = if adopts { ids_of(first)? } else { own_ids() };
    let is_its_user = turn_into(ids).is_ok();
    let pid = is_its_user.then(std::process::id);
    println!("{}", json!(Report { pid, ids }));
    while is_its_user && processes::file(first, "").exists() {
        thread::sleep(Duration::from_secs(10));
    }
    Ok(())
}

fn ids_of(process: Pid) -> Result<Ids, String> {
    let effective = |line| processes::status(process, line, 1).ok_or("the container has ended");
    Ok(Ids {
        uid: effective("Uid")?,
        gid: effective("Gid")?,
    })
}

/// A process may enter another's `/proc/<pid>/root` only if both have one user and group, and the
/// other has no capability that it lacks and is dumpable. This program has one thread.
/// <https://man7.org/linux/man-pages/man2/ptrace.2.html>
fn turn_into(ids: Ids) -> io::Result<()> {
    if ids != own_ids() {
        rustix::thread::set_thread_groups(&[])?;
        rustix::thread::set_thread_gid(Gid::from_raw(ids.gid))?;
        rustix::thread::set_thread_uid(Uid::from_raw(ids.uid))?;
    }
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_capabilities(None, none)?;
    Ok(process::set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}

/// In the container that borrows: runs a command with the tools at the end of PATH. `launcher` is
/// this program, as that container reaches it.
pub fn run(launcher: &Path, program: &Path, arguments: &[OsString]) -> Result<(), String> {
    let tools = launcher.with_file_name(TOOLS);
    let own_path = env::var_os("PATH").unwrap_or_else(|| USUAL_PATH.into());
    let own: Vec<PathBuf> = env::split_paths(&own_path).collect();
    let name = program.file_name().unwrap_or_default();
    let found = match program.parent() {
        Some(directory) if directory != "" => find(&[directory.into()], name),
        _ => find(&own, name),
    };

    let mut command = Command::new(found.clone().unwrap_or_else(|| tools.join(name)));
    let path = env::join_paths(own.iter().chain([&tools]));
    command.arg0(program).env(
        "PATH",
        path.map_err(|error| format!("extend PATH: {error}"))?,
    );
    let mut arguments = arguments.to_vec();
    if found.is_none() && (name == "sh" || name == "ash") {
        let preferred = prefer_own(&own, &tools, &mut command, &mut arguments);
        preferred.map_err(|error| format!("set the shell up: {error}"))?;
    }
    Err(format!(
        "run {}: {}",
        program.display(),
        command.args(arguments).exec()
    ))
}

fn find(directories: &[PathBuf], name: &std::ffi::OsStr) -> Option<PathBuf> {
    let is_program = |file: &PathBuf| {
        file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
    };
    directories.iter().map(|it| it.join(name)).find(is_program)
}

/// Gives busybox's shell an alias for each program that both the image and busybox have. Some builds,
/// such as Debian's, run their own whatever PATH says.
/// <https://git.busybox.net/busybox/tree/shell/Config.src?h=1_35_0>, `FEATURE_SH_STANDALONE`
fn prefer_own(
    own: &[PathBuf],
    tools: &Path,
    shell: &mut Command,
    arguments: &mut Vec<OsString>,
) -> io::Result<()> {
    let mut aliases = Vec::new();
    for tool in fs::read_dir(tools)? {
        let name = tool?.file_name();
        let is_built_in = BUILT_IN.iter().any(|it| name == *it);
        if let Some(program) = find(own, &name).filter(|_| !is_built_in) {
            let program = program.display().to_string().replace('\'', "");
            writeln!(aliases, "alias '{}=\"{program}\"'", name.display())?;
        }
    }
    if aliases.is_empty() {
        return Ok(());
    }
    // The container's own files may be read-only. This one stays open in the shell.
    let mut file = fs::File::from(memfd_create("aliases", MemfdFlags::empty())?);
    file.write_all(&aliases)?;
    shell.env("ENV", format!("/proc/self/fd/{}", file.into_raw_fd()));
    // Only an interactive shell reads that by itself.
    let mut script = OsString::from(". \"$ENV\"\n");
    match &mut arguments[..] {
        [flag, given, ..] if flag == "-c" => {
            script.push(&given);
            *given = script;
        }
        [] if !io::stdin().is_terminal() => {
            script.push(". /proc/self/fd/0");
            *arguments = vec!["-c".into(), script];
        }
        _ => {}
    }
    Ok(())
}
