//! Runs a protocol on a connection, and gives a session its messages through two bounded queues.
//!
//! The two directions fail apart. What the host has sent is still read after a write to it has
//! failed, since the last frames hold the exit code.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval_at, sleep_until};
use tracing::debug;

use super::message::Message;

const BUFFER: usize = 32 * 1024;
const QUEUE: usize = 2;
/// As long as a kubelet gives a client to open its streams.
const OPENING: Duration = Duration::from_secs(30);
/// As often as kubectl pings, for the proxies that close an idle connection.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// How long the last frames may take to be written once the session is over.
const FLUSHING: Duration = Duration::from_secs(5);
/// The same if the peer must close first. A user's pager may hold that up.
const LINGERING: Duration = Duration::from_secs(600);

/// A protocol's state. It does no I/O.
pub trait Protocol: Send {
    /// Writes what this end says first.
    fn begin(&mut self, output: &mut BytesMut);

    /// Whether messages may be written.
    fn is_established(&self) -> bool {
        true
    }

    /// Takes the next message off `input`, and answers whatever came before it. An error ends the
    /// input.
    fn read(&mut self, input: &mut BytesMut, output: &mut BytesMut) -> io::Result<Option<Message>>;

    fn write(&mut self, message: Message, output: &mut BytesMut);

    fn keep_alive(&mut self, _output: &mut BytesMut) {}

    /// Writes what this end says last.
    fn end(&mut self, output: &mut BytesMut);

    /// A server lets its client close first: to close with input unread resets the connection, and the
    /// client then loses what it has yet to read. And a client that takes no output has gone.
    fn is_server(&self) -> bool {
        true
    }
}

/// A session's end of a connection. Dropping it ends the connection.
pub struct Link {
    /// Closed once the peer has sent all that it will.
    pub incoming: mpsc::Receiver<Message>,
    /// Closed once the peer takes no more.
    pub outgoing: mpsc::Sender<Message>,
}

impl Link {
    /// Two ends that lead to each other.
    pub fn pair() -> [Self; 2] {
        let (to_second, from_first) = mpsc::channel(QUEUE);
        let (to_first, from_second) = mpsc::channel(QUEUE);
        let end = |incoming, outgoing| Self { incoming, outgoing };
        [end(from_second, to_second), end(from_first, to_first)]
    }

    /// Connects the other end of the pair to a peer, until the connection is over.
    pub async fn drive(self, io: impl AsyncRead + AsyncWrite, mut protocol: Box<dyn Protocol>) {
        let (mut reader, mut writer) = tokio::io::split(io);
        let mut to_session = Some(self.outgoing);
        let mut from_session = self.incoming;
        let mut input = BytesMut::new();
        let mut output = BytesMut::new();
        protocol.begin(&mut output);

        let began = Instant::now();
        let mut pings = interval_at(began + KEEP_ALIVE, KEEP_ALIVE);
        let mut received = None;
        let mut is_unflushed = false;
        let mut is_broken = false;
        let mut has_ended = false;
        let is_server = protocol.is_server();
        let mut deadline = None;
        loop {
            if received.is_none() && to_session.is_some() {
                received = protocol
                    .read(&mut input, &mut output)
                    .unwrap_or_else(|error| {
                        debug!(%error, "a stream's input ended");
                        to_session = None;
                        None
                    });
            }
            if is_broken {
                output.clear();
            }
            let is_writing = !is_broken && (is_unflushed || !output.is_empty());
            let is_reading = to_session.is_some();
            let is_open = protocol.is_established();
            if !is_writing && has_ended && !(is_server && is_reading) {
                break;
            } else if !is_open && !is_reading {
                return;
            } else if !is_reading {
                deadline.get_or_insert(Instant::now() + LINGERING);
            }
            let limit = if is_open {
                deadline
            } else {
                Some(began + OPENING)
            };
            // Only the answers to a flood of pings can fill it this far.
            let has_room = output.len() < 64 * BUFFER;
            input.reserve(BUFFER / 2);
            // One message to a TLS record. Python's client waits on its socket for each, and would
            // not see a second one that it has already decrypted.
            let takes_message = is_open && !has_ended && output.is_empty();
            let session = to_session.clone();
            let session = || async { session.as_ref()?.reserve().await.ok() };

            tokio::select! {
                biased;
                message = from_session.recv(), if takes_message => {
                    if let Some(message) = message {
                        protocol.write(message, &mut output);
                    } else {
                        protocol.end(&mut output);
                        has_ended = true;
                        deadline = Some(Instant::now() + if is_server { LINGERING } else { FLUSHING });
                    }
                }
                written = write(&mut writer, &mut output), if is_writing => match written {
                    Ok(has_more) => is_unflushed = has_more,
                    Err(_) if is_server => return,
                    Err(_) => is_broken = true,
                },
                permit = session(), if received.is_some() => {
                    if let Some((permit, message)) = permit.zip(received.take()) {
                        permit.send(message);
                    }
                }
                read = reader.read_buf(&mut input), if is_reading && received.is_none() && has_room => {
                    if !matches!(read, Ok(1..)) {
                        to_session = None;
                    }
                }
                _ = pings.tick() => {
                    if from_session.is_closed() {
                        // The peer may never take what is queued.
                        deadline.get_or_insert(Instant::now() + LINGERING);
                    } else if output.is_empty() {
                        protocol.keep_alive(&mut output);
                    }
                }
                () = sleep_until(limit.unwrap_or(began)), if limit.is_some() => return,
            }
        }
        let _ = tokio::time::timeout(FLUSHING, writer.shutdown()).await;
    }
}

/// Writes some of `output`, or flushes if it is empty. Returns whether a flush is still due.
async fn write(writer: &mut (impl AsyncWrite + Unpin), output: &mut BytesMut) -> io::Result<bool> {
    if output.is_empty() {
        return writer.flush().await.map(|()| false);
    }
    match writer.write_buf(output).await? {
        0 => Err(io::ErrorKind::WriteZero.into()),
        _ => Ok(true),
    }
}
