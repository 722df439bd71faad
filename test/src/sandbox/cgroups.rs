//! The cgroup that holds a lab's pods. No namespace hides it, so it has a name of its own and is
//! removed afterwards.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

use crate::wait;

const ROOT: &str = "/sys/fs/cgroup";

/// The name of the cgroup of the lab in `directory`.
pub fn name(directory: &Path) -> String {
    directory
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// Creates the cgroup and those above it in every hierarchy, ready to be a kubelet's root.
pub fn create(path: &str) -> Result<()> {
    for mut parent in hierarchies()? {
        for name in path.split('/') {
            parent = create_below(&parent, name)?;
        }
    }
    Ok(())
}

fn create_below(parent: &Path, name: &str) -> Result<PathBuf> {
    if is_unified() {
        delegate_controllers(parent)?;
    }
    let group = parent.join(name);
    fs::create_dir_all(&group).with_context(|| format!("create the cgroup {}", group.display()))?;
    // Version 1 gives a new cpuset no processors and no memory.
    for setting in ["cpuset.cpus", "cpuset.mems"] {
        if !is_unified() && parent.join(setting).exists() {
            fs::write(group.join(setting), fs::read(parent.join(setting))?)?;
        }
    }
    Ok(group)
}

/// Removes the cgroup and all below it, as soon as the kernel has ended their processes.
pub fn remove(name: &str) -> Result<()> {
    for group in hierarchies()?
        .iter()
        .map(|hierarchy| hierarchy.join(name))
        .filter(|group| group.exists())
    {
        wait::retry(&format!("{} to empty", group.display()), || {
            Ok(remove_tree(&group)?)
        })?;
    }
    Ok(())
}

fn is_unified() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// Version 2 has one hierarchy, and version 1 has one for each controller.
fn hierarchies() -> io::Result<Vec<PathBuf>> {
    if is_unified() {
        Ok(vec![ROOT.into()])
    } else {
        subdirectories(Path::new(ROOT))
    }
}

/// The kubelet refuses a root that lacks one of these controllers when the kernel has it.
fn delegate_controllers(group: &Path) -> Result<()> {
    let available = fs::read_to_string(group.join("cgroup.controllers"))?;
    let needed = ["cpu", "cpuset", "hugetlb", "memory", "pids"];
    for controller in available
        .split_whitespace()
        .filter(|controller| needed.contains(controller))
    {
        fs::write(
            group.join("cgroup.subtree_control"),
            format!("+{controller}"),
        )
        .with_context(|| {
            format!(
                "enable the {controller} controller below {}",
                group.display()
            )
        })?;
    }
    Ok(())
}

fn remove_tree(group: &Path) -> io::Result<()> {
    subdirectories(group)?
        .iter()
        .try_for_each(|child| remove_tree(child))?;
    fs::remove_dir(group)
}

fn subdirectories(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
    Ok(entries
        .iter()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(fs::DirEntry::path)
        .collect())
}
