//! Reads a volume.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{SeekFrom, fgetxattr, flistxattr, readlinkat, seek};
use rustix::io::Errno;
use serde::Serialize;

use super::stream::{Bytes, Entry, Frame, Kind, PIECE};
use super::walk::{Failure, Found, walk};

/// The longest path that a system call takes.
const PATH_MAX: usize = 4096;
/// How many groups a survey names.
const GROUPS: usize = 32;

/// What `podsyncer` needs to know before it reads a volume.
#[derive(Default, Serialize)]
pub struct Survey {
    /// The size of the content, without holes.
    pub bytes: u64,
    /// The user and the group of the first file that is not root's.
    pub owner: Option<(u32, u32)>,
    pub groups: BTreeSet<u32>,
    pub denied: Option<Denied>,
}

/// A file that this user may not read.
#[derive(Serialize)]
pub struct Denied {
    path: String,
    owner: (u32, u32),
}

pub fn survey(volume: &Path) -> Result<Survey, Failure> {
    let mut survey = Survey::default();
    let walked = walk(volume, &mut |found| {
        let metadata = &found.metadata;
        if let Some(mut file) = open_if_readable(found)? {
            if is_block_volume(found) {
                survey.bytes += file.seek(io::SeekFrom::End(0))?;
            } else if metadata.is_file() {
                survey.bytes +=
                    metadata.len().min(metadata.blocks() * 512) / metadata.nlink().max(1);
            }
        }
        if found.depth > 0 && metadata.uid() != 0 {
            survey.owner.get_or_insert((metadata.uid(), metadata.gid()));
        }
        if survey.groups.len() < GROUPS {
            survey.groups.insert(metadata.gid());
        }
        Ok(())
    });
    match walked {
        Err(Failure {
            path,
            owner: Some(owner),
            error,
        }) if error.kind() == io::ErrorKind::PermissionDenied => Ok(Survey {
            denied: Some(Denied {
                path: format!("/{}", path.display()),
                owner,
            }),
            ..survey
        }),
        walked => walked.map(|()| survey),
    }
}

pub fn pack(volume: &Path, out: impl Write) -> Result<(), Failure> {
    let mut packer = Packer {
        out,
        buffer: vec![0; PIECE],
        linked: HashMap::new(),
    };
    walk(volume, &mut |found| packer.add(found))?;
    Frame::End.write(&mut packer.out).map_err(|error| Failure {
        path: PathBuf::new(),
        owner: None,
        error,
    })
}

fn is_block_volume(found: &Found) -> bool {
    found.depth == 0 && !found.metadata.is_dir()
}

/// Opens what has content or extended attributes. To open a device node in a volume would be to use
/// that device.
fn open_if_readable(found: &Found) -> io::Result<Option<File>> {
    if found.metadata.is_dir() || found.metadata.is_file() || is_block_volume(found) {
        found.open()
    } else {
        Ok(None)
    }
}

struct Packer<W> {
    out: W,
    buffer: Vec<u8>,
    /// For each inode that has names yet to come: its first path, and how many those are.
    linked: HashMap<(u64, u64), (PathBuf, u64)>,
}

impl<W: Write> Packer<W> {
    fn add(&mut self, found: &Found) -> io::Result<()> {
        let metadata = &found.metadata;
        let mut file = open_if_readable(found)?;
        let kind = match (&mut file, self.earlier_name(found)) {
            (_, Some(target)) => Kind::HardLink {
                target: Bytes::of(target),
            },
            (Some(file), _) if is_block_volume(found) => Kind::Block {
                size: file.seek(io::SeekFrom::End(0))?,
            },
            // Even one that could not be opened, since the walk may find a new one in its place.
            _ if metadata.is_dir() => Kind::Directory,
            (Some(file), _) => Kind::File {
                size: file.metadata()?.len(),
            },
            _ if metadata.is_symlink() => match readlinkat(found.parent, found.name, Vec::new()) {
                Err(Errno::NOENT | Errno::INVAL) => return Ok(()),
                target => Kind::Symlink {
                    target: Bytes::new(target?.as_bytes()),
                },
            },
            // The file is gone, and a socket means nothing without its process.
            _ if metadata.is_file() || metadata.file_type().is_socket() => return Ok(()),
            _ => Kind::Special {
                device: metadata.rdev(),
            },
        };
        let entry = Entry {
            depth: found.depth,
            name: Bytes::of(found.name),
            kind: kind.clone(),
            mode: metadata.mode(),
            user: metadata.uid(),
            group: metadata.gid(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            attributes: file
                .as_ref()
                .map(|file| self.attributes(file))
                .transpose()?
                .unwrap_or_default(),
        };
        Frame::Entry(entry).write(&mut self.out)?;
        match (&kind, file) {
            (Kind::HardLink { .. } | Kind::Directory, _) => return Ok(()),
            (Kind::File { size }, Some(file)) => self.copy_around_holes(&file, *size)?,
            (Kind::Block { size }, Some(file)) => self.copy(&file, 0, *size)?,
            _ => {}
        }
        if metadata.nlink() > 1 && found.path.as_os_str().len() < PATH_MAX {
            self.linked.insert(
                (metadata.dev(), metadata.ino()),
                (found.path.into(), metadata.nlink() - 1),
            );
        }
        Ok(())
    }

    fn earlier_name(&mut self, found: &Found) -> Option<PathBuf> {
        let metadata = &found.metadata;
        let inode = (metadata.dev(), metadata.ino());
        // With one name, it may be a new file that has the number of a deleted one.
        let (path, left) = self
            .linked
            .remove(&inode)
            .filter(|_| metadata.nlink() > 1 && !metadata.is_dir())?;
        if left > 1 {
            self.linked.insert(inode, (path.clone(), left - 1));
        }
        Some(path)
    }

    fn attributes(&mut self, file: &File) -> io::Result<Vec<(Bytes, Bytes)>> {
        // The kernel's limit for a list of names, and for a value, is 64 KiB.
        // https://man7.org/linux/man-pages/man7/xattr.7.html
        let buffer = &mut self.buffer[..1 << 16];
        let length = match flistxattr(file, &mut *buffer) {
            Err(Errno::NOTSUP) => 0,
            length => length?,
        };
        let names = buffer[..length].to_vec();
        // Others, such as an SELinux label, belong to the node.
        let is_portable = |name: &&[u8]| {
            name.starts_with(b"user.")
                || name.starts_with(b"system.posix_acl_")
                || *name == b"security.capability"
        };
        let mut attributes = Vec::new();
        for name in names.split(|byte| *byte == 0).filter(is_portable) {
            match fgetxattr(file, name, &mut *buffer) {
                Err(Errno::NODATA) => {}
                length => attributes.push((Bytes::new(name), Bytes::new(&buffer[..length?]))),
            }
        }
        Ok(attributes)
    }

    fn copy_around_holes(&mut self, file: &File, size: u64) -> io::Result<()> {
        let mut offset = 0;
        while offset < size {
            let extent = seek(file, SeekFrom::Data(offset))
                .and_then(|start| seek(file, SeekFrom::Hole(start)).map(|end| (start, end)));
            let (start, end) = match extent {
                Err(Errno::NXIO) => break,
                Err(Errno::INVAL | Errno::NOTSUP) => (offset, size),
                extent => extent?,
            };
            self.copy(file, start, end.min(size))?;
            offset = end;
        }
        Ok(())
    }

    /// It stops early if the file has been cut short meanwhile.
    fn copy(&mut self, file: &File, mut offset: u64, end: u64) -> io::Result<()> {
        while offset < end {
            let wanted = usize::try_from(end - offset).map_or(PIECE, |left| left.min(PIECE));
            let length = file.read_at(&mut self.buffer[..wanted], offset)?;
            if length == 0 {
                break;
            }
            Frame::Content {
                offset,
                bytes: &self.buffer[..length],
            }
            .write(&mut self.out)?;
            offset += length as u64;
        }
        Ok(())
    }
}
