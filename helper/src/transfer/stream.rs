//! A volume as a stream of frames. This is part of the stored format.
//!
//! A frame is its length in four bytes, and then an [`Entry`] or a piece of the last entry's
//! content. An empty frame ends the stream. It is not tar, in which a stream that stops between two
//! files looks whole, and which needs a file's exact length and holes before its content. Those
//! change under a running application.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::{Deserialize, Serialize};

/// The most content in one frame.
pub const PIECE: usize = 256 << 10;
/// The longest frame that `podsyncer` takes.
const LONGEST_FRAME: usize = 4 << 20;
const ENTRY: u8 = b'E';
const CONTENT: u8 = b'C';

/// One file of any type. Entries come depth first, so a name is in the last directory of the depth
/// above.
#[derive(Clone, Deserialize, Serialize)]
pub struct Entry {
    /// 0 for the volume itself.
    pub depth: usize,
    pub name: Bytes,
    pub kind: Kind,
    /// With the file's type, as in `stat`.
    pub mode: u32,
    pub user: u32,
    pub group: u32,
    /// Seconds and nanoseconds.
    pub modified: (i64, i64),
    /// Extended attributes, which hold ACLs and capabilities too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<(Bytes, Bytes)>,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Directory,
    /// Its content follows, without the holes.
    File {
        size: u64,
    },
    /// A volume in block mode. Its content follows.
    Block {
        size: u64,
    },
    Symlink {
        target: Bytes,
    },
    /// Another name for an earlier entry, whose path begins in the volume.
    HardLink {
        target: Bytes,
    },
    /// A named pipe or a device node.
    Special {
        device: u64,
    },
}

/// Text where possible, since a file's name need not be UTF-8.
#[derive(Clone, Deserialize, Serialize)]
#[serde(untagged)]
pub enum Bytes {
    Text(String),
    Raw(Vec<u8>),
}

impl Bytes {
    pub fn new(bytes: &[u8]) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Raw(bytes.into()), |text| Self::Text(text.into()))
    }

    pub fn of(name: impl Into<OsString>) -> Self {
        Self::new(&name.into().into_vec())
    }

    pub fn get(&self) -> &OsStr {
        match self {
            Self::Text(text) => OsStr::new(text),
            Self::Raw(bytes) => OsStr::from_bytes(bytes),
        }
    }
}

pub enum Frame<'a> {
    Entry(Entry),
    Content { offset: u64, bytes: &'a [u8] },
    End,
}

impl<'a> Frame<'a> {
    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Entry(entry) => write_parts(out, &[&[ENTRY], &serde_json::to_vec(entry)?]),
            Self::Content { offset, bytes } => {
                write_parts(out, &[&[CONTENT], &offset.to_be_bytes(), bytes])
            }
            Self::End => write_parts(out, &[]).and_then(|()| out.flush()),
        }
    }

    pub fn read(input: &mut impl Read, buffer: &'a mut Vec<u8>) -> io::Result<Self> {
        let damaged = || io::Error::other("the stream is damaged");
        let mut length = [0; 4];
        input.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > LONGEST_FRAME {
            return Err(damaged());
        }
        buffer.resize(length, 0);
        input.read_exact(buffer)?;
        match buffer.split_first() {
            None => Ok(Self::End),
            Some((&ENTRY, json)) => Ok(Self::Entry(serde_json::from_slice(json)?)),
            Some((&CONTENT, rest)) => {
                let (offset, bytes) = rest.split_first_chunk().ok_or_else(damaged)?;
                Ok(Self::Content {
                    offset: u64::from_be_bytes(*offset),
                    bytes,
                })
            }
            Some(_) => Err(damaged()),
        }
    }
}

fn write_parts(out: &mut impl Write, parts: &[&[u8]]) -> io::Result<()> {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    let length = u32::try_from(length)
        .ok()
        .filter(|_| length <= LONGEST_FRAME);
    out.write_all(
        &length
            .ok_or_else(|| io::Error::other("its attributes are too large"))?
            .to_be_bytes(),
    )?;
    parts.iter().try_for_each(|part| out.write_all(part))
}
