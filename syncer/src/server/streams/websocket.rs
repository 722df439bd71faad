//! A session over a WebSocket, as its server. An API server passes these on from clients such as
//! Python's, and turns kubectl's into SPDY.
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/kubelet/pkg/cri/streaming/remotecommand/websocket.go>

pub mod frames;

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Bytes, BytesMut};
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use self::frames::{Decoder, Frame, encode};
use super::link::Protocol;
use super::message::{Channel, Channels, Message, Status};

/// The subprotocols. A client that names none gets the last.
pub const VERSIONS: [&str; 5] = [
    "v5.channel.k8s.io",
    "v4.channel.k8s.io",
    "v4.base64.channel.k8s.io",
    "base64.channel.k8s.io",
    "channel.k8s.io",
];
/// The channel on which version 5 names a channel that it closes.
const CLOSING: u8 = 255;
const NORMAL_CLOSURE: [u8; 2] = 1000_u16.to_be_bytes();

pub struct WebSocket {
    channels: Channels,
    is_text: bool,
    has_plain_status: bool,
    decoder: Decoder,
}

impl WebSocket {
    pub fn server(channels: Channels, version: &str) -> Self {
        let is_text = version.contains("base64");
        Self {
            channels,
            is_text,
            has_plain_status: !version.starts_with('v'),
            decoder: Decoder::new(is_text),
        }
    }

    fn send(&self, channel: Channel, bytes: &[u8], output: &mut BytesMut) {
        if self.is_text {
            let text = STANDARD.encode(bytes);
            let parts = [&[b'0' + channel as u8], text.as_bytes()];
            encode(OpCode::Data(Data::Text), parts, output);
        } else {
            encode(
                OpCode::Data(Data::Binary),
                [&[channel as u8], bytes],
                output,
            );
        }
    }
}

impl Protocol for WebSocket {
    /// An empty message tells the client that the session has begun.
    fn begin(&mut self, output: &mut BytesMut) {
        let outputs = [Channel::Stdout, Channel::Stderr];
        let first = outputs.into_iter().find(|it| self.channels.has(*it));
        self.send(first.unwrap_or(Channel::Status), &[], output);
    }

    fn read(&mut self, input: &mut BytesMut, output: &mut BytesMut) -> io::Result<Option<Message>> {
        let channel = |number: u8| Channel::ALL.get(usize::from(number)).copied();
        while let Some(frame) = self.decoder.decode(input)? {
            let message = match frame {
                Frame::Data(CLOSING, number) => channel(number[0]).map(Message::Close),
                Frame::Data(number, bytes) => channel(number).map(|it| Message::Data(it, bytes)),
                Frame::Ping(bytes) => {
                    encode(OpCode::Control(Control::Pong), [&bytes, &[]], output);
                    None
                }
                Frame::Close => return Err(io::ErrorKind::ConnectionAborted.into()),
            };
            if message.is_some() {
                return Ok(message);
            }
        }
        Ok(None)
    }

    fn write(&mut self, message: Message, output: &mut BytesMut) {
        let Message::Data(channel, bytes) = message else {
            return;
        };
        let bytes: Bytes = if channel == Channel::Status && self.has_plain_status {
            Status::plain(&bytes)
        } else {
            bytes
        };
        if !bytes.is_empty() {
            self.send(channel, &bytes, output);
        }
    }

    fn end(&mut self, output: &mut BytesMut) {
        encode(
            OpCode::Control(Control::Close),
            [&NORMAL_CLOSURE, &[]],
            output,
        );
    }
}
