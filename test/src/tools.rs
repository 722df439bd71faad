//! Finds the programs that the lab runs, and installs the missing ones in a cache outside the
//! checkout.

pub mod catalog;
mod release;
mod source;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
pub use release::Download;
pub use source::Source;

use crate::command::Run;

/// Programs that come together, in one directory.
pub struct Tool {
    /// Names the tool in messages and in the cache.
    pub id: String,
    /// The programs it must have.
    pub programs: Vec<&'static str>,
    /// The versions of its first program that will do.
    pub version: Version,
    /// Where to get it, best first.
    pub sources: Vec<Source>,
}

/// A requirement on a program's version.
pub enum Version {
    /// Whatever is there.
    Any,
    /// This release and no other.
    Exactly(String),
    /// This major and minor version, or a later one.
    AtLeast(u32, u32),
    /// Only what its sources install, since the machine's own program would not show what it lacks.
    Installed,
}

impl Version {
    /// Judges the first version number in what a program says about itself.
    fn admits(&self, banner: &str) -> bool {
        let found = banner
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .find(|word| word.matches('.').count() == 2);
        match (self, found) {
            (Self::Any | Self::Installed, _) => true,
            (_, None) => false,
            (Self::Exactly(wanted), Some(found)) => found == wanted,
            (Self::AtLeast(major, minor), Some(found)) => found
                .split('.')
                .map_while(|number| number.parse::<u32>().ok())
                .ge([*major, *minor]),
        }
    }
}

impl Tool {
    fn is_in(&self, directory: &Path) -> bool {
        self.programs
            .iter()
            .all(|program| directory.join(program).is_file())
            && self.version_fits(directory)
    }

    fn version_fits(&self, directory: &Path) -> bool {
        let (Version::Exactly(_) | Version::AtLeast(..), Some(&program)) =
            (&self.version, self.programs.first())
        else {
            return true;
        };
        let arguments: &[&str] = match program {
            "kubectl" => &["version", "--client"],
            "etcdctl" | "helm" | "restic" => &["version"],
            _ => &["--version"],
        };
        Command::new(directory.join(program))
            .args(arguments)
            .read()
            .is_ok_and(|banner| self.version.admits(&banner))
    }
}

/// Where tools are looked for and put.
pub struct Installer {
    /// The directories that hold the machine's own programs.
    pub search_path: Vec<PathBuf>,
    /// The directory that holds the installed ones.
    pub cache: PathBuf,
}

impl Installer {
    /// Searches `PATH` and the usual homes of system programs, and caches under `XDG_CACHE_HOME`.
    pub fn from_env() -> Result<Self> {
        let mut search_path: Vec<_> =
            env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        search_path.extend(
            [
                "/usr/sbin",
                "/sbin",
                "/usr/lib/cni",
                "/usr/libexec/cni",
                "/opt/cni/bin",
            ]
            .map(Into::into),
        );
        let caches = match env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()) {
            Some(path) => PathBuf::from(path),
            None => env::home_dir()
                .context("no home directory: set XDG_CACHE_HOME")?
                .join(".cache"),
        };
        Ok(Self {
            search_path,
            cache: std::path::absolute(caches.join("podsyncer"))?,
        })
    }

    /// The directory with the programs of `tool`, which is installed first if need be.
    pub fn provide(&self, tool: &Tool) -> Result<PathBuf> {
        if let Some(directory) = self.find(tool) {
            return Ok(directory);
        }
        fs::create_dir_all(&self.cache)
            .with_context(|| format!("create {}", self.cache.display()))?;
        // The kernel releases this lock however its holder ends.
        let lock = File::create(self.cache.join(format!("{}.lock", tool.id)))?;
        lock.lock()?;
        if let Some(directory) = self.find(tool) {
            return Ok(directory);
        }

        let mut failures = Vec::new();
        for source in &tool.sources {
            match self.install(tool, source) {
                Ok(directory) => return Ok(directory),
                Err(error) => failures.push(format!("\n  from {source}: {error:#}")),
            }
        }
        bail!(
            "cannot install {}; put {} on PATH{}",
            tool.id,
            tool.programs.join(", "),
            failures.concat()
        )
    }

    fn find(&self, tool: &Tool) -> Option<PathBuf> {
        let cached = self.cache.join(&tool.id).join("bin");
        self.search_path
            .iter()
            .filter(|_| !matches!(tool.version, Version::Installed))
            .chain([&cached])
            .find(|directory| tool.is_in(directory))
            .cloned()
    }

    fn program(&self, name: &str) -> Option<PathBuf> {
        self.search_path
            .iter()
            .map(|directory| directory.join(name))
            .find(|path| path.is_file())
    }

    /// Fills a staging directory and then renames it, so an interrupted install is never taken for
    /// a whole one.
    fn install(&self, tool: &Tool, source: &Source) -> Result<PathBuf> {
        let staging = self.cache.join(format!("{}.partial", tool.id));
        let home = self.cache.join(&tool.id);
        remove(&staging)?;
        let staged = source.fetch(self, tool, &staging).and_then(|()| {
            if staging.exists() {
                ensure!(
                    tool.is_in(&staging.join("bin")),
                    "a program is missing or has the wrong version"
                );
                remove(&home)?;
                fs::rename(&staging, &home)?;
            }
            Ok(())
        });
        remove(&staging)?;
        staged?;
        self.find(tool)
            .context("a program is missing or has the wrong version")
    }
}

fn remove(directory: &Path) -> Result<()> {
    if directory.exists() {
        fs::remove_dir_all(directory).with_context(|| format!("remove {}", directory.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Version;

    #[test]
    fn versions_are_read_from_real_banners() {
        let exactly = |version: &str| Version::Exactly(version.to_owned());
        for (version, banner, fits) in [
            (exactly("1.34.3"), "Kubernetes v1.34.3", true),
            (exactly("1.34.3"), "Kubernetes v1.34.30", false),
            (
                Version::AtLeast(1, 34),
                "Client Version: v1.32.4-dispatcher\nKustomize Version: v5.5.0",
                false,
            ),
            (
                Version::AtLeast(3, 4),
                "etcd Version: 3.4.23\nGo Version: go1.19.8",
                true,
            ),
            (Version::AtLeast(3, 4), "etcd Version: 3.3.25", false),
            (
                Version::AtLeast(1, 6),
                "containerd github.com/containerd/containerd 1.6.20~ds1",
                true,
            ),
            (
                Version::AtLeast(1, 6),
                "containerd github.com/containerd/containerd/v2 v2.0.5",
                true,
            ),
            (Version::AtLeast(1, 6), "unknown flag", false),
        ] {
            assert_eq!(version.admits(banner), fits, "{banner}");
        }
    }
}
