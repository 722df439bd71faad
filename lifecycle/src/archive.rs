//! The backup file: lines of JSON, compressed with gzip. The first is the [`Header`], and each other one an [`Entry`].
//! gzip's own length and checksum show whether the file is whole. This is part of the stored format.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{During, Result, require, unmet};
use crate::etcd::Entry;

const FORMAT: u64 = 1;
/// Several times what etcd stores under one key.
const LONGEST_LINE: u64 = 16 << 20;

/// Everything but etcd's content.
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

pub struct Writer<W: Write>(GzEncoder<W>);

impl<W: Write> Writer<W> {
    pub fn new(out: W, header: &Header, compression: Compression) -> Result<Self> {
        let mut writer = Self(GzEncoder::new(out, compression));
        writer.line(&FirstLine { podsyncer_backup: FORMAT, header }).map(|()| writer)
    }

    pub fn line(&mut self, content: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(content).during("write the backup")? + "\n";
        self.0.write_all(line.as_bytes()).during("write the backup")
    }

    /// Ends the file with the line `null`. Dropping a writer would end the gzip stream too, but not with that.
    pub fn finish(mut self) -> Result<()> {
        self.line(&Value::Null)?;
        self.0.finish().and_then(|mut out| out.flush()).during("write the backup")
    }
}

pub struct Reader {
    path: PathBuf,
    lines: BufReader<MultiGzDecoder<File>>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<(Header, Self)> {
        let shown = path.display();
        let file = File::open(path).during(format!("open {shown}"))?;
        let mut reader = Self { path: path.into(), lines: BufReader::new(MultiGzDecoder::new(file)) };
        let first = reader.line().ok().and_then(|line| serde_json::from_str(&line).ok());
        let FirstLine::<Value> { podsyncer_backup, header } =
            first.ok_or_else(|| unmet!("{shown} is not a podsyncer backup, or its beginning is damaged"))?;
        require!(
            podsyncer_backup == FORMAT,
            "{shown} is a backup of format {podsyncer_backup}; it needs a later podsyncer"
        );
        Ok((serde_json::from_value(header).during(reader.damaged())?, reader))
    }

    /// None at the end of a file that is whole.
    pub fn entry(&mut self) -> Result<Option<Entry>> {
        let entry: Option<Entry> = serde_json::from_str(&self.line()?).during(self.damaged())?;
        // This read also checks the checksum.
        require!(entry.is_some() || self.line()?.is_empty(), "{}: something follows its end", self.damaged());
        Ok(entry)
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        let length = self.lines.by_ref().take(LONGEST_LINE).read_line(&mut line).during(self.damaged())?;
        require!((length as u64) < LONGEST_LINE, "{}: a line is longer than 16 MiB", self.damaged());
        Ok(line)
    }

    fn damaged(&self) -> String {
        format!("{} is damaged or incomplete", self.path.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"podsyncerBackup":1,"header":{"taken":"2030-01-01T00:00:00Z","name":"demo","namespace":"team","host":"0a1b2c3d","serviceRange":"10.96.0.0/16","apiServerImage":"a:1","values":null,"authority":{"ca.crt":"pem"}}}
{"key":"/namespaces/default","value":"azhzAA=="}
null
"#;

    fn pack(text: &str) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }

    fn read(bytes: &[u8]) -> Result<(Header, Vec<Entry>)> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let (header, mut reader) = Reader::open(file.path())?;
        Ok((header, std::iter::from_fn(|| reader.entry().transpose()).collect::<Result<_>>()?))
    }

    #[test]
    fn format_1_is_read_and_written_unchanged() {
        let ((header, entries), mut written) = (read(&pack(FORMAT_1)).unwrap(), Vec::new());
        let mut writer = Writer::new(&mut written, &header, Compression::default()).unwrap();
        writer.line(&entries[0]).unwrap();
        writer.finish().unwrap();
        assert_eq!(std::io::read_to_string(MultiGzDecoder::new(&written[..])).unwrap(), FORMAT_1);
    }

    #[test]
    fn file_that_is_cut_or_changed_anywhere_is_refused() {
        let whole = pack(FORMAT_1);
        assert!((0..whole.len()).all(|length| read(&whole[..length]).is_err()));
        // The first ten bytes are gzip's header, part of which means nothing.
        for at in 10..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            assert!(read(&changed).is_err() || read(&changed).unwrap() == read(&whole).unwrap(), "byte {at}");
        }
        let fault = |text: &str| read(&pack(text)).unwrap_err().to_string();
        assert!(fault(FORMAT_1.trim_end_matches("null\n")).contains("damaged or incomplete"));
        assert!(fault(&FORMAT_1.replace("Backup\":1", "Backup\":2")).contains("needs a later podsyncer"));
    }
}
