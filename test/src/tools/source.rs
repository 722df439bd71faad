//! The places that a tool can be installed from.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Context, Result};

use super::{Download, Installer, Tool};
use crate::command::Run;
use crate::root;

/// One way to get a tool.
pub enum Source {
    /// A conda-forge package, such as `kubernetes-server=1.34.3`.
    Conda(String),
    /// A self-contained Debian package. It is only unpacked, since installing it would start its
    /// daemon.
    Deb {
        /// The name of the package.
        package: &'static str,
        /// The directories, one of which has the programs.
        directories: &'static [&'static str],
    },
    /// A Debian package that must be installed on the machine.
    Apt(&'static str),
    /// A Python package, such as `kopf==1.45.2`, in a virtual environment of the machine's Python.
    Pip(String),
    /// A Node.js package, such as `ws@8.18.0`, beside a link to the machine's `node`.
    Npm(String),
    /// Files from the makers' own release.
    Release(Vec<Download>),
}

impl Source {
    /// Puts the programs of `tool` in `staging/bin`, or else on the machine itself.
    pub(super) fn fetch(&self, installer: &Installer, tool: &Tool, staging: &Path) -> Result<()> {
        let client = |names: &[&str]| {
            let found = names.iter().find_map(|name| installer.program(name));
            let found = found.with_context(|| format!("no {} on PATH", names.join(" or ")))?;
            eprintln!("lab: installing {} from {self}", tool.id);
            anyhow::Ok(found)
        };
        match self {
            Self::Conda(package) => Command::new(client(&["micromamba", "mamba", "conda"])?)
                .args([
                    "create",
                    "--quiet",
                    "--yes",
                    "--override-channels",
                    "--channel",
                    "conda-forge",
                    "--prefix",
                ])
                .arg(staging)
                .arg(package)
                .complete(),
            Self::Deb {
                package,
                directories,
            } => {
                let apt = client(&["apt-get"])?;
                fs::create_dir_all(staging)?;
                with_package_lists(|| {
                    Command::new(&apt)
                        .args(["download", package])
                        .current_dir(staging)
                        .complete()
                })?;
                unpack_deb(staging, directories, tool)
            }
            Self::Apt(package) => {
                client(&["apt-get"])?;
                with_package_lists(|| {
                    root::command(&format!("to install the package {package}"))?
                        .args([
                            "DEBIAN_FRONTEND=noninteractive",
                            "apt-get",
                            "install",
                            "--yes",
                        ])
                        .args([
                            "--no-install-recommends",
                            "-o",
                            "DPkg::Lock::Timeout=120",
                            package,
                        ])
                        .complete()
                })
            }
            Self::Pip(package) => {
                Command::new(client(&["python3"])?)
                    .args(["-m", "venv"])
                    .arg(staging)
                    .complete()
                    .context("python3 needs the module venv, which is Debian's python3-venv")?;
                Command::new(staging.join("bin/pip"))
                    .args(["install", "--quiet", package])
                    .complete()
            }
            Self::Npm(package) => {
                Command::new(client(&["npm"])?)
                    .args(["install", "--ignore-scripts", package, "--prefix"])
                    .arg(staging)
                    .complete()?;
                let node = installer.program("node").context("no node on PATH")?;
                fs::create_dir(staging.join("bin"))?;
                Ok(symlink(node, staging.join("bin/node"))?)
            }
            Self::Release(downloads) => {
                let curl = client(&["curl"])?;
                downloads
                    .iter()
                    .try_for_each(|download| download.fetch(&curl, staging))
            }
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Conda(_) => "conda-forge",
            Self::Deb { .. } | Self::Apt(_) => "apt",
            Self::Pip(_) => "PyPI",
            Self::Npm(_) => "npm",
            Self::Release(_) => "its makers' release",
        })
    }
}

/// A fresh machine has no package lists, or stale ones; other machines are spared the update.
fn with_package_lists(attempt: impl Fn() -> Result<()>) -> Result<()> {
    attempt().or_else(|_| {
        root::command("to update apt's package lists")?
            .args(["apt-get", "update"])
            .complete()?;
        attempt()
    })
}

fn unpack_deb(staging: &Path, directories: &[&str], tool: &Tool) -> Result<()> {
    let archive = fs::read_dir(staging)?
        .next()
        .context("apt-get downloaded nothing")??
        .path();
    Command::new("dpkg-deb")
        .arg("--extract")
        .arg(&archive)
        .arg(staging.join("files"))
        .complete()?;
    fs::remove_file(archive)?;
    let mut candidates = directories
        .iter()
        .map(|directory| Path::new("files").join(directory));
    let found = candidates.find(|directory| tool.is_in(&staging.join(directory)));
    Ok(symlink(
        found.context("the package lacks a program or has the wrong version")?,
        staging.join("bin"),
    )?)
}
