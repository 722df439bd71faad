//! The backup file. This is part of the stored format.
//!
//! It begins with lines of JSON, compressed with gzip: the [`Header`], an [`Entry`] for each
//! object, and `null`. Format 1 ends there. Format 2 goes on with a run of [`frames`] for each
//! volume, which holds its [`Volume`] and then the helper's stream, and ends with an empty run. So
//! a file that is cut anywhere shows it.

pub mod frames;
#[cfg(test)]
mod tests;
mod volume;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::volume::{Denied, Survey, Volume};
use crate::error::{During, Result, require, unmet};
use crate::etcd::Entry;

const FORMAT: u64 = 2;
/// Several times what etcd stores under one key.
const LONGEST_LINE: u64 = 16 << 20;
const WRITE: &str = "write the backup";

/// Everything but etcd's content and the volumes.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    pub taken: Timestamp,
    pub name: String,
    pub namespace: String,
    /// Tells one host from another; see [`crate::Place::host_id`].
    pub host: String,
    /// The API server's `--service-cluster-ip-range`, and its image.
    pub service_range: String,
    pub api_server_image: String,
    /// Its `--etcd-prefix`. An earlier release's backup lacks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etcd_prefix: Option<String>,
    /// The release's values; null if Helm did not install it.
    pub values: Value,
    /// The data of the Secret `<name>-authority`.
    pub authority: keys::Files,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct FirstLine<T> {
    podsyncer_backup: u64,
    header: T,
}

/// Writes the objects.
pub struct Writer<W: Write> {
    lines: GzEncoder<W>,
    compresses: bool,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, header: &Header, compresses: bool) -> Result<Self> {
        let level = if compresses {
            Compression::fast()
        } else {
            Compression::none()
        };
        let mut writer = Self {
            lines: GzEncoder::new(out, level),
            compresses,
        };
        writer
            .line(&FirstLine {
                podsyncer_backup: FORMAT,
                header,
            })
            .map(|()| writer)
    }

    pub fn line(&mut self, content: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(content).during(WRITE)? + "\n";
        self.lines.write_all(line.as_bytes()).during(WRITE)
    }

    /// Ends the objects with the line `null`. Dropping a writer would end the gzip stream too, but
    /// not with that.
    pub fn volumes(mut self) -> Result<VolumeWriter<W>> {
        self.line(&Value::Null)?;
        Ok(VolumeWriter(frames::Writer::new(
            self.lines.finish().during(WRITE)?,
            self.compresses,
        )))
    }
}

/// Writes the volumes. The file is not whole without [`Self::finish`].
pub struct VolumeWriter<W>(frames::Writer<W>);

impl<W: Write> VolumeWriter<W> {
    pub fn begin(&mut self, volume: &Volume) -> Result<()> {
        self.frame(&serde_json::to_vec(volume).during(WRITE)?)
    }

    pub fn frame(&mut self, frame: &[u8]) -> Result<()> {
        self.0.frame(frame).during(WRITE)
    }

    /// Ends a volume.
    pub fn end(&mut self) -> Result<()> {
        self.0.end_run().during(WRITE)
    }

    pub fn finish(mut self) -> Result<()> {
        self.end()
    }
}

/// Reads the objects.
pub struct Reader {
    lines: BufReader<GzDecoder<BufReader<File>>>,
    format: u64,
    is_past_objects: bool,
    /// What an error begins with.
    damaged: String,
}

impl Reader {
    pub fn open(path: &Path) -> Result<(Header, Self)> {
        let shown = path.display();
        let file = File::open(path).during(format!("open {shown}"))?;
        let mut reader = Self {
            lines: BufReader::new(GzDecoder::new(BufReader::new(file))),
            format: 0,
            is_past_objects: false,
            damaged: format!("{shown} is damaged or incomplete"),
        };
        let first = reader
            .line()
            .ok()
            .and_then(|line| serde_json::from_str(&line).ok());
        let FirstLine::<Value> {
            podsyncer_backup: format,
            header,
        } = first.ok_or_else(|| {
            unmet!("{shown} is not a podsyncer backup, or its beginning is damaged")
        })?;
        require!(
            (1..=FORMAT).contains(&format),
            "{shown} is a backup of format {format}; it needs a later podsyncer"
        );
        reader.format = format;
        Ok((
            serde_json::from_value(header).during(&reader.damaged)?,
            reader,
        ))
    }

    /// None after the last object.
    pub fn entry(&mut self) -> Result<Option<Entry>> {
        if self.is_past_objects {
            return Ok(None);
        }
        let entry: Option<Entry> = serde_json::from_str(&self.line()?).during(&self.damaged)?;
        self.is_past_objects = entry.is_none();
        // This read also checks the checksum.
        require!(
            entry.is_some() || self.line()?.is_empty(),
            "{}: something follows its last object",
            self.damaged
        );
        Ok(entry)
    }

    /// Skips the objects that are left.
    pub fn volumes(mut self) -> Result<VolumeReader> {
        while self.entry()?.is_some() {}
        let frames = frames::Reader::new(self.lines.into_inner().into_inner());
        Ok(VolumeReader {
            frames,
            has_volumes: self.format > 1,
            is_in_volume: false,
            damaged: self.damaged,
        })
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        let length = self
            .lines
            .by_ref()
            .take(LONGEST_LINE)
            .read_line(&mut line)
            .during(&self.damaged)?;
        require!(
            (length as u64) < LONGEST_LINE,
            "{}: a line is longer than 16 MiB",
            self.damaged
        );
        Ok(line)
    }
}

/// Reads the volumes.
pub struct VolumeReader {
    frames: frames::Reader<BufReader<File>>,
    has_volumes: bool,
    is_in_volume: bool,
    damaged: String,
}

impl VolumeReader {
    /// Skips to the next volume. None at the end of a file that is whole.
    pub fn volume(&mut self) -> Result<Option<Volume>> {
        while self.frame()?.is_some() {}
        let first = if self.has_volumes {
            self.frames.frame().during(&self.damaged)?
        } else {
            None
        };
        let Some(first) = first else {
            require!(
                self.frames.is_at_end().during(&self.damaged)?,
                "{}: something follows its end",
                self.damaged
            );
            return Ok(None);
        };
        self.is_in_volume = true;
        serde_json::from_slice(&first)
            .during(&self.damaged)
            .map(Some)
    }

    /// None at the end of a volume that is whole.
    pub fn frame(&mut self) -> Result<Option<Vec<u8>>> {
        let frame = if self.is_in_volume {
            self.frames.frame().during(&self.damaged)?
        } else {
            None
        };
        self.is_in_volume = frame.is_some();
        Ok(frame)
    }
}
