//! A WebSocket's frames, which must not depend on how the bytes arrive.
#![no_main]

#[expect(dead_code, reason = "only the parser is called")]
#[path = "../../../syncer/src/server/streams/websocket/frames.rs"]
mod frames;

use bytes::BytesMut;
use frames::{Decoder, Frame};

/// The frames, with each byte of data as one of its own; none after an error.
fn decode(bytes: &[u8], step: usize, is_text: bool) -> Option<Vec<Frame>> {
    let mut decoder = Decoder::new(is_text);
    let mut input = BytesMut::new();
    let mut frames = Vec::new();
    for piece in bytes.chunks(step) {
        input.extend_from_slice(piece);
        while let Some(frame) = decoder.decode(&mut input).ok()? {
            match frame {
                Frame::Data(channel, bytes) => {
                    frames.extend(bytes.iter().map(|it| Frame::Data(channel, vec![*it].into())));
                }
                frame => frames.push(frame),
            }
        }
    }
    Some(frames)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_eq!(decode(input, 1, false), decode(input, usize::MAX, false));
    // Padding in the middle of a message is an error only if more has come with it.
    if let Some(whole) = decode(input, usize::MAX, true) {
        assert_eq!(decode(input, 1, true), Some(whole));
    }
});
