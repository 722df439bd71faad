//! A session over SPDY, from either end. The client opens a stream for each channel, and nothing else
//! is sent until the server has accepted them all.
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/kubelet/pkg/cri/streaming/remotecommand/httpstream.go>

pub mod frames;

use std::io;

use bytes::BytesMut;

use self::frames::{Decoder, Encoder, Frame};
use super::link::Protocol;
use super::message::{Channel, Channels, Message, Status};

pub const UPGRADE: &str = "SPDY/3.1";
/// The header that offers and chooses a version.
pub const VERSION: &str = "x-stream-protocol-version";
/// The versions, newest first. Version 3 adds resizing, and 4 the exit code. Version 5 adds nothing
/// here.
pub const VERSIONS: [&str; 3] = [
    "v4.channel.k8s.io",
    "v3.channel.k8s.io",
    "v2.channel.k8s.io",
];

/// The header that names a stream's channel, and the names in the order of [`Channel::ALL`].
const TYPE: &str = "streamtype";
const TYPES: [&str; 5] = ["stdin", "stdout", "stderr", "error", "resize"];
/// A client's pings have odd numbers.
const BARRIER: u32 = 1;
const KEEP_ALIVE: u32 = 3;

#[derive(Default)]
pub struct Spdy {
    is_client: bool,
    has_plain_status: bool,
    /// The channels whose streams are yet to be accepted.
    awaited: Vec<Channel>,
    streams: Vec<(u32, Channel)>,
    decoder: Decoder,
    encoder: Encoder,
}

impl Spdy {
    pub fn server(channels: Channels, version: &str) -> Self {
        let mut awaited = Channel::ALL.to_vec();
        awaited
            .retain(|it| channels.has(*it) && (*it != Channel::Resize || version != VERSIONS[2]));
        Self {
            has_plain_status: version != VERSIONS[0],
            awaited,
            ..Self::default()
        }
    }

    pub fn client(channels: Channels) -> Self {
        let server = Self::server(channels, VERSIONS[0]);
        Self {
            is_client: true,
            streams: (1..).step_by(2).zip(server.awaited.clone()).collect(),
            ..server
        }
    }

    fn channel(&self, stream: u32) -> Option<Channel> {
        let mut streams = self.streams.iter();
        streams.find_map(|(id, channel)| (*id == stream).then_some(*channel))
    }

    fn accept(&mut self, stream: u32, headers: &[(String, String)], output: &mut BytesMut) {
        let is_named = |channel: &Channel| {
            let mut headers = headers.iter();
            headers.any(|(name, value)| name == TYPE && value == TYPES[*channel as usize])
        };
        if let Some(at) = self.awaited.iter().position(is_named) {
            self.streams.push((stream, self.awaited.remove(at)));
        }
        self.encoder.encode(&Frame::Accept(stream), output);
    }
}

impl Protocol for Spdy {
    fn begin(&mut self, output: &mut BytesMut) {
        for (stream, channel) in &self.streams {
            let header = (TYPE.into(), TYPES[*channel as usize].into());
            self.encoder
                .encode(&Frame::Open(*stream, vec![header]), output);
        }
    }

    fn is_established(&self) -> bool {
        self.awaited.is_empty()
    }

    fn read(&mut self, input: &mut BytesMut, output: &mut BytesMut) -> io::Result<Option<Message>> {
        while let Some(frame) = self.decoder.decode(input)? {
            let message = match frame {
                Frame::Data(stream, bytes) => {
                    self.channel(stream).map(|it| Message::Data(it, bytes))
                }
                Frame::End(stream) => self.channel(stream).map(Message::Close),
                Frame::Ping(BARRIER) if self.is_client => Some(Message::Barrier),
                Frame::Ping(id) => {
                    if (id % 2 == 0) == self.is_client {
                        self.encoder.encode(&frame, output);
                    }
                    None
                }
                Frame::Open(stream, headers) => {
                    self.accept(stream, &headers, output);
                    None
                }
                Frame::Accept(stream) => {
                    let accepted = self.channel(stream);
                    self.awaited.retain(|it| Some(*it) != accepted);
                    None
                }
            };
            if message.is_some() {
                return Ok(message);
            }
        }
        Ok(None)
    }

    fn write(&mut self, message: Message, output: &mut BytesMut) {
        let stream = |channel: Channel| {
            let mut streams = self.streams.iter();
            streams.find_map(|(id, its)| (*its == channel).then_some(*id))
        };
        let frame = match message {
            Message::Data(Channel::Status, bytes) if self.has_plain_status => {
                stream(Channel::Status).map(|id| Frame::Data(id, Status::plain(&bytes)))
            }
            Message::Data(channel, bytes) => stream(channel).map(|id| Frame::Data(id, bytes)),
            Message::Close(channel) => stream(channel).map(Frame::End),
            Message::Barrier => Some(Frame::Ping(BARRIER)),
        };
        if let Some(frame) = frame {
            self.encoder.encode(&frame, output);
        }
    }

    fn keep_alive(&mut self, output: &mut BytesMut) {
        if self.is_client {
            self.encoder.encode(&Frame::Ping(KEEP_ALIVE), output);
        }
    }

    fn end(&mut self, output: &mut BytesMut) {
        if !self.is_client {
            for channel in [Channel::Stdout, Channel::Stderr, Channel::Status] {
                self.write(Message::Close(channel), output);
            }
        }
    }

    fn is_server(&self) -> bool {
        !self.is_client
    }
}
