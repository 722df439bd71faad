//! A client's WebSocket messages, each of which begins with the number of a channel.
//!
//! tungstenite reads the frames' headers. Its own reader would hold a whole message in memory, and a
//! client may send a whole archive as one.

use std::io::{self, Cursor};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, Bytes, BytesMut};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

/// <https://www.rfc-editor.org/rfc/rfc6455#section-5.5>
const LONGEST_CONTROL: u64 = 125;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// Bytes for a channel. A long message comes in several of these.
    Data(u8, Bytes),
    Ping(Bytes),
    Close,
}

fn invalid(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("bad WebSocket: {cause}"),
    )
}

/// What is left of the frame that is being read.
struct Rest {
    length: u64,
    /// It is turned as the bytes go by.
    mask: [u8; 4],
}

impl Rest {
    fn take(&mut self, input: &mut BytesMut) -> BytesMut {
        let length = usize::try_from(self.length).unwrap_or(usize::MAX);
        let mut bytes = input.split_to(length.min(input.len()));
        for (byte, mask) in bytes.iter_mut().zip(self.mask.iter().cycle()) {
            *byte ^= mask;
        }
        self.mask.rotate_left(bytes.len() % 4);
        self.length -= bytes.len() as u64;
        bytes
    }
}

#[derive(Default)]
pub struct Decoder {
    /// Whether the channel is a digit, and the rest is in base64.
    is_text: bool,
    rest: Option<Rest>,
    /// That of the present message, once its first byte has come.
    channel: Option<u8>,
    /// The characters that make no whole group of base64 yet.
    undecoded: BytesMut,
}

impl Decoder {
    pub fn new(is_text: bool) -> Self {
        Self {
            is_text,
            ..Self::default()
        }
    }

    /// Takes the next frame off `input`; none until more has arrived.
    pub fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Frame>> {
        while !input.is_empty() {
            let frame = if let Some(rest) = self.rest.as_mut().filter(|rest| rest.length > 0) {
                let bytes = rest.take(input);
                self.data(bytes)?
            } else if let Some((header, length)) = header(input)? {
                self.begin(&header, length, input)
            } else {
                break;
            };
            if frame.is_some() {
                return Ok(frame);
            }
        }
        Ok(None)
    }

    fn begin(&mut self, header: &FrameHeader, length: u64, input: &mut BytesMut) -> Option<Frame> {
        let mask = header.mask.unwrap_or_default();
        let rest = self.rest.insert(Rest { length, mask });
        match header.opcode {
            OpCode::Data(Data::Continue) => None,
            OpCode::Data(_) => {
                self.channel = None;
                self.undecoded.clear();
                None
            }
            OpCode::Control(control) => match (control, rest.take(input)) {
                (Control::Ping, bytes) => Some(Frame::Ping(bytes.freeze())),
                (Control::Close, _) => Some(Frame::Close),
                _ => None,
            },
        }
    }

    /// `bytes` is never empty.
    fn data(&mut self, mut bytes: BytesMut) -> io::Result<Option<Frame>> {
        let zero = if self.is_text { b'0' } else { 0 };
        let channel = *self
            .channel
            .get_or_insert_with(|| bytes.get_u8().wrapping_sub(zero));
        let bytes = if self.is_text {
            self.undecoded.unsplit(bytes);
            let groups = self.undecoded.split_to(self.undecoded.len() / 4 * 4);
            STANDARD.decode(groups).map_err(invalid)?.into()
        } else {
            bytes.freeze()
        };
        Ok((!bytes.is_empty()).then_some(Frame::Data(channel, bytes)))
    }
}

/// Takes a frame's header off `input`, with the length of what follows it. A control frame's stays
/// until that has come too.
fn header(input: &mut BytesMut) -> io::Result<Option<(FrameHeader, u64)>> {
    let mut cursor = Cursor::new(&input[..]);
    let Some((header, length)) = FrameHeader::parse(&mut cursor).map_err(invalid)? else {
        return Ok(None);
    };
    let following = cursor.remaining();
    if matches!(header.opcode, OpCode::Control(_)) {
        if length > LONGEST_CONTROL {
            return Err(invalid("a control frame is too long"));
        } else if (following as u64) < length {
            return Ok(None);
        }
    }
    input.advance(input.len() - following);
    Ok(Some((header, length)))
}

/// Writes one of the server's frames.
pub fn encode(opcode: OpCode, parts: [&[u8]; 2], output: &mut BytesMut) {
    let header = FrameHeader {
        opcode,
        ..FrameHeader::default()
    };
    let length = parts.iter().map(|it| it.len() as u64).sum();
    let mut head = Vec::new();
    // Writing to memory can't fail.
    let _ = header.format(length, &mut head);
    for part in [&head, parts[0], parts[1]] {
        output.extend_from_slice(part);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A client's frame.
    fn masked(first: u8, payload: &[u8]) -> Vec<u8> {
        let mask = [1, 2, 3, 4];
        let body = payload.iter().zip(mask.iter().cycle()).map(|(a, b)| a ^ b);
        let head = [first, 0x80 | u8::try_from(payload.len()).unwrap()];
        head.into_iter().chain(mask).chain(body).collect()
    }

    #[test]
    fn message_in_fragments_is_the_same_however_the_bytes_arrive() {
        for (is_text, first, second) in [(false, "\0hel", "lo you"), (true, "0aGVsbG", "8geW91")] {
            let bytes = [
                masked(0x02, first.as_bytes()),
                masked(0x89, b"ping"),
                masked(0x80, second.as_bytes()),
                masked(0x82, b""),
                masked(0x88, b""),
            ];
            for step in 1..60 {
                let mut decoder = Decoder::new(is_text);
                let mut input = BytesMut::new();
                let mut typed = Vec::new();
                let mut others = Vec::new();
                for piece in bytes.concat().chunks(step) {
                    input.extend_from_slice(piece);
                    while let Some(frame) = decoder.decode(&mut input).unwrap() {
                        match frame {
                            Frame::Data(0, bytes) => typed.extend(bytes),
                            other => others.push(other),
                        }
                    }
                }
                assert_eq!(typed, b"hello you");
                assert_eq!(others, [Frame::Ping("ping".into()), Frame::Close]);
            }
        }
    }
}
