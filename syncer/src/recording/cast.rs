//! One recording, while it is written.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use serde::Deserialize;
use tower::BoxError;
use tracing::warn;

use super::{BLOCK, Header, Recordings, blocking, file};

/// The spaces after the header. The user's name may come after the first output, and takes their place.
const ROOM_FOR_USER: usize = 320;

type Body = UnsyncBoxBody<Bytes, BoxError>;

#[derive(Clone)]
pub struct Cast {
    pub id: String,
    writer: Arc<Mutex<Writer>>,
    /// The terminal's size, until the next output has recorded it.
    size: Arc<Mutex<Option<String>>>,
}

struct Writer {
    recordings: Arc<Recordings>,
    file: File,
    header: Header,
    header_length: usize,
    began: Instant,
    written: u64,
    /// For stdout and stderr: the first bytes of a character whose last are yet to come.
    unfinished: [Vec<u8>; 2],
    /// What the user is told, once a write has failed.
    failure: Option<Result<(), String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Size {
    width: u16,
    height: u16,
}

impl Cast {
    pub(super) fn create(
        recordings: Arc<Recordings>,
        id: String,
        header: Header,
    ) -> io::Result<Self> {
        let line = format!("{}{:ROOM_FOR_USER$}\n", serde_json::to_string(&header)?, "");
        recordings.reserve(BLOCK.max(line.len() as u64))?;
        let path = file(Path::new(&recordings.policy.directory), &id);
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o640)
            .open(path)?;
        file.write_all(line.as_bytes())?;
        let writer = Writer {
            recordings,
            file,
            header,
            header_length: line.len() - 1,
            began: Instant::now(),
            written: line.len() as u64,
            unfinished: Default::default(),
            failure: None,
        };
        Ok(Self {
            id,
            writer: Arc::new(Mutex::new(writer)),
            size: Arc::default(),
        })
    }

    /// Records output. It fails only if the session may not go on unrecorded.
    pub async fn output(&self, is_stderr: bool, bytes: Bytes) -> Result<(), String> {
        let writer = self.writer.clone();
        let size = self.size.lock().take();
        let work = move || Ok(writer.lock().output(size, is_stderr, &bytes));
        blocking(work).await.map_err(|error| error.to_string())?
    }

    /// Takes the message by which a client gives its terminal's size.
    pub fn resize(&self, message: &[u8]) {
        let sizes = serde_json::Deserializer::from_slice(message).into_iter();
        if let Some(Size { width, height }) = sizes.map_while(Result::ok).last() {
            *self.size.lock() = Some(format!("{width}x{height}"));
        }
    }

    pub async fn name_user(&self, user: String) {
        let writer = self.writer.clone();
        if let Err(error) = blocking(move || writer.lock().name_user(&user)).await {
            warn!(%error, "could not name a recording's user");
        }
    }

    /// The same body, recorded as it is read.
    pub fn tee(self, body: Body) -> Body {
        let recorded = body.into_data_stream().and_then(move |bytes| {
            let this = self.clone();
            async move {
                this.output(false, bytes.clone()).await?;
                Ok(Frame::data(bytes))
            }
        });
        StreamBody::new(recorded).boxed_unsync()
    }
}

impl Writer {
    fn output(
        &mut self,
        size: Option<String>,
        is_stderr: bool,
        bytes: &[u8],
    ) -> Result<(), String> {
        if let Some(failure) = &self.failure {
            return failure.clone();
        }
        let pending = &mut self.unfinished[usize::from(is_stderr)];
        pending.extend_from_slice(bytes);
        let unfinished = pending.split_off(finished_length(pending));
        let whole = std::mem::replace(pending, unfinished);
        let text = String::from_utf8_lossy(&whole);
        let resized = size.map_or(Ok(()), |size| self.event("r", &size));
        let Err(error) = resized.and_then(|()| self.event("o", &text)) else {
            return Ok(());
        };
        // The one line that may pass a limit.
        let marker = self.line("m", &format!("the recording ends here: {error}"));
        let _ = marker.and_then(|line| self.file.write_all(&line));
        self.failure.insert(self.recordings.failed(&error)).clone()
    }

    fn line(&self, kind: &str, text: &str) -> io::Result<Vec<u8>> {
        let seconds = (self.began.elapsed().as_secs_f64() * 1000.0).round() / 1000.0;
        let mut line = serde_json::to_vec(&(seconds, kind, text))?;
        line.push(b'\n');
        Ok(line)
    }

    fn event(&mut self, kind: &str, text: &str) -> io::Result<()> {
        let line = self.line(kind, text)?;
        let written = self.written + line.len() as u64;
        if written > self.recordings.limits[1] {
            return Err(io::Error::other(
                "the session has reached its maxSessionSize",
            ));
        }
        self.recordings
            .reserve(written.max(BLOCK) - self.written.max(BLOCK))?;
        self.written = written;
        self.file.write_all(&line)
    }

    fn name_user(&mut self, user: &str) -> io::Result<()> {
        self.header.podsyncer.user = Some(user.into());
        let mut line = serde_json::to_vec(&self.header)?;
        if line.len() > self.header_length {
            return Err(io::Error::other("the name is too long"));
        }
        line.resize(self.header_length, b' ');
        self.file.write_all_at(&line, 0)
    }
}

/// The length without the beginning of a character at the end.
fn finished_length(bytes: &[u8]) -> usize {
    let is_beginning = |at: &usize| {
        str::from_utf8(&bytes[*at..])
            .is_err_and(|it| it.valid_up_to() == 0 && it.error_len().is_none())
    };
    let mut starts = bytes.len().saturating_sub(3)..bytes.len();
    starts.find(is_beginning).unwrap_or(bytes.len())
}
