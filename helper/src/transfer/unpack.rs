//! Fills a volume that nothing else uses.
//!
//! Each file is created anew, in a directory that this process made and holds open. So no name and
//! no link in the stream can lead a write out of the volume.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags, chmodat, chownat,
    fsetxattr, linkat, mkdirat, mknodat, openat, statat, symlinkat, syncfs, utimensat,
};
use rustix::io::Errno;

use super::stream::{Entry, Frame, Kind};
use super::walk::{is_lost_and_found, walk};

/// Empties the volume and fills it. Returns how many files could not get their owner, mode or
/// attributes.
pub fn unpack(volume: &Path, mut input: impl Read) -> Result<u64, String> {
    let mut unpacker = Unpacker {
        volume,
        open: Vec::new(),
        inexact: 0,
    };
    let mut buffer = Vec::new();
    loop {
        let frame = Frame::read(&mut input, &mut buffer)
            .map_err(|error| format!("read the stream: {error}"))?;
        let failed = |name: &OsStr, error| format!("write {}: {error}", name.display());
        match frame {
            Frame::Entry(entry) => unpacker
                .add(&entry)
                .map_err(|error| failed(entry.name.get(), error))?,
            Frame::Content { offset, bytes } => {
                let (entry, file) = unpacker
                    .open
                    .last()
                    .ok_or("the stream begins with no entry")?;
                file.write_all_at(bytes, offset)
                    .map_err(|error| failed(entry.name.get(), error))?;
            }
            Frame::End => {
                return unpacker
                    .finish()
                    .map_err(|error| failed(volume.as_os_str(), error));
            }
        }
    }
}

struct Unpacker<'a> {
    volume: &'a Path,
    /// The volume, the directories down to the last entry, and that entry if it has content.
    open: Vec<(Entry, File)>,
    inexact: u64,
}

impl Unpacker<'_> {
    fn add(&mut self, entry: &Entry) -> io::Result<()> {
        if self.open.is_empty() && entry.depth == 0 {
            self.open
                .push((entry.clone(), open_volume(self.volume, &entry.kind)?));
            return Ok(());
        }
        let name = entry.name.get();
        if !(1..=self.open.len()).contains(&entry.depth) || !is_name(name) {
            return Err(io::Error::other("the entry is not in the volume"));
        }
        self.close_down_to(entry.depth)?;
        let parent = &self.open[entry.depth - 1].1;
        let is_there = make_room(parent, name, &entry.kind)?;
        let file = match &entry.kind {
            Kind::Directory if is_there => open_directory(parent, name)?,
            Kind::Directory => {
                mkdirat(parent, name, Mode::RWXU)?;
                open_directory(parent, name)?
            }
            Kind::HardLink { .. } if is_there => return Ok(()),
            Kind::File { size } => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                let file = File::from(openat(parent, name, flags, Mode::RUSR | Mode::WUSR)?);
                file.set_len(*size)?;
                file
            }
            Kind::HardLink { target } => return self.link(target.get(), parent, name),
            Kind::Symlink { target } => {
                symlinkat(target.get(), parent, name)?;
                return self.describe(entry, None);
            }
            Kind::Special { device } => {
                match mknodat(
                    parent,
                    name,
                    FileType::from_raw_mode(entry.mode),
                    Mode::empty(),
                    *device,
                ) {
                    Err(Errno::PERM) => self.inexact += 1,
                    made => made
                        .map_err(io::Error::from)
                        .and_then(|()| self.describe(entry, None))?,
                }
                return Ok(());
            }
            Kind::Block { .. } => {
                return Err(io::Error::other("a block volume can't be inside another"));
            }
        };
        self.open.push((entry.clone(), file));
        Ok(())
    }

    fn link(&self, target: &OsStr, parent: &File, name: &OsStr) -> io::Result<()> {
        let mut names = target
            .as_bytes()
            .split(|byte| *byte == b'/')
            .map(OsStr::from_bytes);
        if !names.clone().all(is_name) {
            return Err(io::Error::other("the link's target is not in the volume"));
        }
        let last = names.next_back().unwrap_or_default();
        let directory = names.try_fold(self.open[0].1.try_clone()?, |above, name| {
            open_directory(&above, name)
        })?;
        Ok(linkat(directory, last, parent, name, AtFlags::empty())?)
    }

    /// A directory gets its mode and time only when it is full.
    fn close_down_to(&mut self, depth: usize) -> io::Result<()> {
        while let Some((entry, file)) = self.open.pop_if(|(entry, _)| entry.depth >= depth) {
            self.describe(&entry, Some(&file))?;
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<u64> {
        if self.open.is_empty() {
            return Err(io::Error::other("the stream is empty"));
        }
        self.close_down_to(1)?;
        let (entry, volume) = &self.open[0];
        if matches!(entry.kind, Kind::Block { .. }) {
            volume.sync_all()?;
        } else {
            // The host's storage makes this directory, and may not give it away.
            set_metadata(volume, OsStr::new("."), entry, Some(volume))?;
            syncfs(volume)?;
        }
        Ok(self.inexact)
    }

    fn describe(&mut self, entry: &Entry, file: Option<&File>) -> io::Result<()> {
        let name = entry.name.get();
        let is_exact = set_metadata(&self.open[entry.depth - 1].1, name, entry, file)?;
        self.inexact += u64::from(!is_exact && !is_lost_and_found(entry.depth, name));
        Ok(())
    }
}

/// A directory that changed while it was read may have listed a name twice. The later entry
/// replaces the earlier one, but for a directory, which is filled further, and a hard link, which
/// may lead to itself. Returns whether one stays.
fn make_room(parent: &File, name: &OsStr, kind: &Kind) -> io::Result<bool> {
    let is_directory = match statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => return Ok(false),
        found => FileType::from_raw_mode(found?.st_mode) == FileType::Directory,
    };
    let path = Path::new("/proc/self/fd")
        .join(parent.as_raw_fd().to_string())
        .join(name);
    match kind {
        Kind::HardLink { .. } => Ok(true),
        Kind::Directory if is_directory => {
            // This fails on root's `lost+found`, to which nothing is then written.
            let _ = chmodat(parent, name, Mode::RWXU, AtFlags::empty());
            Ok(true)
        }
        _ if is_directory => fs::remove_dir_all(path).map(|()| false),
        _ => fs::remove_file(path).map(|()| false),
    }
}

fn is_name(name: &OsStr) -> bool {
    !matches!(name.as_bytes(), b"" | b"." | b"..") && !name.as_bytes().contains(&b'/')
}

fn open_directory(parent: &File, name: &OsStr) -> io::Result<File> {
    let open = |access| {
        openat(
            parent,
            name,
            access | OFlags::DIRECTORY | OFlags::NOFOLLOW,
            Mode::empty(),
        )
    };
    // Root's `lost+found` can only be pointed at.
    Ok(open(OFlags::RDONLY).or_else(|_| open(OFlags::PATH))?.into())
}

fn open_volume(volume: &Path, kind: &Kind) -> io::Result<File> {
    if let Kind::Block { size } = kind {
        let mut device = File::options().write(true).open(volume)?;
        let room = device.seek(io::SeekFrom::End(0))?;
        let too_small = || {
            io::Error::other(format!(
                "the volume has {room} bytes, and the backup {size}"
            ))
        };
        return if room >= *size {
            Ok(device)
        } else {
            Err(too_small())
        };
    }
    empty(volume)?;
    File::open(volume)
}

fn empty(volume: &Path) -> io::Result<()> {
    // Any user but root has to make a read-only directory writable first.
    let unlocked = walk(volume, &mut |found| {
        if found.metadata.is_dir() && found.metadata.mode() & 0o700 != 0o700 {
            let _ = chmodat(found.parent, found.name, Mode::RWXU, AtFlags::empty());
        }
        if found.metadata.is_dir() {
            found.open().map(drop)
        } else {
            Ok(())
        }
    });
    unlocked.map_err(|failure| io::Error::other(failure.to_string()))?;
    for entry in fs::read_dir(volume)? {
        let entry = entry?;
        let is_directory = entry.file_type()?.is_dir();
        let removed = if is_directory {
            fs::remove_dir_all(entry.path())
        } else {
            fs::remove_file(entry.path())
        };
        if !is_lost_and_found(1, &entry.file_name()) {
            removed?;
        }
    }
    Ok(())
}

/// Returns false if this user or this file system can't set all of it.
fn set_metadata(
    parent: impl AsFd,
    name: &OsStr,
    entry: &Entry,
    file: Option<&File>,
) -> io::Result<bool> {
    let group = Some(Gid::from_raw(entry.group));
    // In this order: a change of owner clears capabilities and the setuid bit, and the mode may
    // forbid the rest.
    // https://man7.org/linux/man-pages/man2/chown.2.html
    let mut outcomes = vec![
        chownat(&parent, name, None, group, AtFlags::SYMLINK_NOFOLLOW),
        chownat(
            &parent,
            name,
            Some(Uid::from_raw(entry.user)),
            None,
            AtFlags::SYMLINK_NOFOLLOW,
        ),
    ];
    let time = Timespec {
        tv_sec: entry.modified.0,
        tv_nsec: entry.modified.1,
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    outcomes.push(utimensat(&parent, name, &times, AtFlags::SYMLINK_NOFOLLOW));
    if let Some(file) = file {
        for (key, value) in &entry.attributes {
            outcomes.push(fsetxattr(
                file,
                key.get(),
                value.get().as_bytes(),
                XattrFlags::empty(),
            ));
        }
    }
    // This call would follow a link, which has no mode of its own.
    if !matches!(entry.kind, Kind::Symlink { .. }) {
        outcomes.push(chmodat(
            &parent,
            name,
            Mode::from_raw_mode(entry.mode),
            AtFlags::empty(),
        ));
    }
    outcomes
        .into_iter()
        .try_fold(true, |is_exact, outcome| match outcome {
            Err(Errno::PERM | Errno::ACCESS | Errno::NOTSUP | Errno::INVAL | Errno::BADF) => {
                Ok(false)
            }
            outcome => Ok(outcome.map(|()| is_exact)?),
        })
}
