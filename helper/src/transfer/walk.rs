//! Visits every file of a volume that may be changing.
//!
//! Each is opened through its directory's descriptor, and no link is followed. So a link that takes
//! a directory's place can't lead out of the volume, and a path may have any length.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use rustix::fs::{CWD, Dir, Mode, OFlags, openat};
use rustix::io::Errno;

/// Within the usual limit of 1024 open files.
const DEEPEST: usize = 1000;

pub struct Found<'a> {
    pub parent: BorrowedFd<'a>,
    pub name: &'a OsStr,
    /// It begins in the volume.
    pub path: &'a Path,
    pub depth: usize,
    pub metadata: Metadata,
}

/// Why a walk stopped.
#[derive(Debug)]
pub struct Failure {
    pub path: PathBuf,
    /// The user and the group that own that file.
    pub owner: Option<(u32, u32)>,
    pub error: io::Error,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}: {}", self.path.display(), self.error)
    }
}

impl Found<'_> {
    /// Opens it for reading. None if it has just been deleted, or replaced by a file of another
    /// type.
    pub fn open(&self) -> io::Result<Option<File>> {
        // A named pipe in its place must not block.
        let Some(file) = open(self.parent, self.name, OFlags::RDONLY | OFlags::NONBLOCK)? else {
            return Ok(None);
        };
        Ok((file.metadata()?.file_type() == self.metadata.file_type()).then_some(file))
    }
}

/// Whether this is the directory that `mkfs` makes. It is root's, even where all else is the
/// application's.
pub fn is_lost_and_found(depth: usize, name: &OsStr) -> bool {
    depth == 1 && name == "lost+found"
}

fn open(parent: BorrowedFd, name: &OsStr, flags: OFlags) -> io::Result<Option<File>> {
    match openat(
        parent,
        name,
        flags | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        Mode::empty(),
    ) {
        Err(Errno::NOENT | Errno::LOOP) => Ok(None),
        opened => Ok(Some(opened?.into())),
    }
}

type Visitor<'a> = dyn FnMut(&Found) -> io::Result<()> + 'a;

/// Visits the volume, and then each directory before what it holds.
pub fn walk(volume: &Path, visit: &mut Visitor) -> Result<(), Failure> {
    let metadata = volume.metadata().map_err(|error| Failure {
        path: PathBuf::new(),
        owner: None,
        error,
    })?;
    descend(
        &Found {
            parent: CWD,
            name: volume.as_os_str(),
            path: Path::new(""),
            depth: 0,
            metadata,
        },
        visit,
    )
}

fn descend(found: &Found, visit: &mut Visitor) -> Result<(), Failure> {
    let owner = Some((found.metadata.uid(), found.metadata.gid()));
    let failed = |error: io::Error| Failure {
        path: found.path.into(),
        owner,
        error,
    };
    match visit(found) {
        Err(error)
            if error.kind() == io::ErrorKind::PermissionDenied
                && is_lost_and_found(found.depth, found.name) =>
        {
            return Ok(());
        }
        visited => visited.map_err(failed)?,
    }
    if !found.metadata.is_dir() {
        return Ok(());
    }
    if found.depth == DEEPEST {
        return Err(failed(io::Error::other(format!(
            "directories are nested more than {DEEPEST} deep"
        ))));
    }
    let Some(directory) = found.open().map_err(failed)? else {
        return Ok(());
    };
    let mut directory = Dir::new(directory).map_err(|error| failed(error.into()))?;
    while let Some(entry) = directory.read() {
        let entry = entry.map_err(|error| failed(error.into()))?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." {
            continue;
        }
        let parent = directory.fd().map_err(|error| failed(error.into()))?;
        let Some(file) = open(parent, name, OFlags::PATH).map_err(failed)? else {
            continue;
        };
        let metadata = file.metadata().map_err(failed)?;
        drop(file);
        descend(
            &Found {
                parent,
                name,
                path: &found.path.join(name),
                depth: found.depth + 1,
                metadata,
            },
            visit,
        )?;
    }
    Ok(())
}
