//! Downloads from a project's own releases, checked against the checksums published with them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::{Run, sha256};

/// One file of a release.
pub enum Download {
    /// A program, which may be compressed with bzip2.
    Program {
        /// Where it is.
        url: String,
        /// Where its SHA-256 checksum is.
        checksums: String,
        /// What to call it.
        name: &'static str,
    },
    /// A gzipped tar archive, or a zip file, of programs.
    Archive {
        /// Where it is.
        url: String,
        /// Where its SHA-256 checksum is.
        checksums: String,
        /// How many directories deep the programs lie.
        depth: u8,
    },
}

impl Download {
    pub(super) fn fetch(&self, curl: &Path, staging: &Path) -> Result<()> {
        let (Self::Program { url, checksums, .. } | Self::Archive { url, checksums, .. }) = self;
        let bin = staging.join("bin");
        let file = staging.join("download");
        fs::create_dir_all(&bin)?;
        let get = |url: &str| {
            Command::new(curl)
                .args([
                    "--fail",
                    "--silent",
                    "--show-error",
                    "--location",
                    "--proto-redir",
                    "=https",
                ])
                .args([
                    "--retry",
                    "3",
                    "--connect-timeout",
                    "20",
                    "--speed-time",
                    "60",
                    url,
                    "--output",
                ])
                .arg(&file)
                .complete()
        };

        get(checksums)?;
        let list = fs::read_to_string(&file)?;
        let name = url.rsplit('/').next().unwrap_or(url);
        let wanted = checksum_of(name, &list)
            .with_context(|| format!("{checksums} has no checksum for {name}"))?;
        get(url)?;
        let found = sha256(&file)?;
        ensure!(
            found == wanted,
            "{url} has the checksum {found}, not the published {wanted}"
        );

        let extension = name.rsplit('.').next();
        match self {
            Self::Program { name, .. } => {
                let program = bin.join(name);
                if extension == Some("bz2") {
                    let packed = program.with_extension("bz2");
                    fs::rename(&file, &packed)?;
                    Command::new("bzip2")
                        .arg("--decompress")
                        .arg(packed)
                        .complete()?;
                } else {
                    fs::rename(&file, &program)?;
                }
                fs::set_permissions(program, Permissions::from_mode(0o755))?;
            }
            Self::Archive { .. } if extension == Some("zip") => {
                Command::new("unzip")
                    .arg("-qj")
                    .arg(&file)
                    .arg("-d")
                    .arg(&bin)
                    .complete()?;
                fs::remove_file(&file)?;
            }
            Self::Archive { depth, .. } => {
                let strip = format!("--strip-components={depth}");
                Command::new("tar")
                    .args(["--no-same-owner", &strip, "-xzf"])
                    .arg(&file)
                    .arg("-C")
                    .arg(&bin)
                    .complete()?;
                fs::remove_file(&file)?;
            }
        }
        Ok(())
    }
}

/// Makers publish either a bare digest or the output of `sha256sum`, which may be wrapped in a
/// signature.
fn checksum_of<'a>(name: &str, list: &'a str) -> Option<&'a str> {
    let is_digest =
        |word: &str| word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_digest(list.trim()) {
        return Some(list.trim());
    }
    list.lines().find_map(|line| {
        let (digest, file) = line.split_once(' ')?;
        (is_digest(digest) && file.trim().trim_start_matches('*') == name).then_some(digest)
    })
}
