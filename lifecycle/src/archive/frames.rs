//! The part of a backup that follows its objects: runs of frames, each run with a checksum.
//!
//! A frame begins with two numbers of four bytes: its length, and its length as stored. If those
//! differ, it is an LZ4 block. A length of zero ends a run, and the other number is then the run's
//! CRC-32. Equal content gives equal bytes wherever it is in the file, so restic stores a file that
//! has not changed only once.

use std::io::{self, Read, Write};

use flate2::Crc;
use lz4_flex::block;

/// The longest frame.
pub const LONGEST: usize = 4 << 20;

pub struct Writer<W> {
    out: W,
    compresses: bool,
    checksum: Crc,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, compresses: bool) -> Self {
        Self {
            out,
            compresses,
            checksum: Crc::new(),
        }
    }

    /// Adds a frame, which must not be empty.
    pub fn frame(&mut self, frame: &[u8]) -> io::Result<()> {
        self.checksum.update(frame);
        let packed = self
            .compresses
            .then(|| block::compress(frame))
            .filter(|packed| packed.len() < frame.len());
        let stored = packed.as_deref().unwrap_or(frame);
        self.numbers(length(frame)?, length(stored)?)?;
        self.out.write_all(stored)
    }

    pub fn end_run(&mut self) -> io::Result<()> {
        let checksum = std::mem::take(&mut self.checksum);
        self.numbers(0, checksum.sum())?;
        self.out.flush()
    }

    fn numbers(&mut self, first: u32, second: u32) -> io::Result<()> {
        self.out
            .write_all([first, second].map(u32::to_be_bytes).as_flattened())
    }
}

/// A frame's length, as it is written.
pub fn length(frame: &[u8]) -> io::Result<u32> {
    u32::try_from(frame.len())
        .ok()
        .filter(|_| frame.len() <= LONGEST)
        .ok_or_else(too_long)
}

fn too_long() -> io::Error {
    io::Error::other("a frame is longer than 4 MiB")
}

pub struct Reader<R> {
    input: R,
    checksum: Crc,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            checksum: Crc::new(),
        }
    }

    /// None at the end of a run that is whole.
    pub fn frame(&mut self) -> io::Result<Option<Vec<u8>>> {
        let length = self.number()? as usize;
        let second = self.number()?;
        if length == 0 {
            let is_whole = std::mem::take(&mut self.checksum).sum() == second;
            return if is_whole {
                Ok(None)
            } else {
                Err(io::Error::other("a checksum does not match"))
            };
        }
        if length.max(second as usize) > LONGEST {
            return Err(too_long());
        }
        let mut frame = vec![0; second as usize];
        self.input.read_exact(&mut frame)?;
        if frame.len() != length {
            frame = block::decompress(&frame, length).map_err(io::Error::other)?;
        }
        self.checksum.update(&frame);
        Ok(Some(frame))
    }

    pub fn is_at_end(&mut self) -> io::Result<bool> {
        Ok(self.input.read(&mut [0])? == 0)
    }

    fn number(&mut self) -> io::Result<u32> {
        let mut bytes = [0; 4];
        self.input
            .read_exact(&mut bytes)
            .map(|()| u32::from_be_bytes(bytes))
    }
}
