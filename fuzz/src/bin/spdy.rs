//! SPDY's frames, which must not depend on how the bytes arrive.
#![no_main]

#[path = "../../../syncer/src/server/streams/spdy/frames.rs"]
mod frames;

use bytes::BytesMut;
use frames::{Decoder, Encoder, Frame};

/// The frames until the first error, with each byte of data as one of its own.
fn decode(bytes: &[u8], step: usize) -> Vec<Frame> {
    let mut decoder = Decoder::default();
    let mut input = BytesMut::new();
    let mut frames = Vec::new();
    for piece in bytes.chunks(step) {
        input.extend_from_slice(piece);
        loop {
            match decoder.decode(&mut input) {
                Ok(Some(Frame::Data(stream, bytes))) => {
                    frames.extend(bytes.iter().map(|it| Frame::Data(stream, vec![*it].into())));
                }
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break,
                Err(_) => return frames,
            }
        }
    }
    frames
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // A valid opening, with the input written over a part of it, gets the fuzzer past zlib.
    let mut opening = BytesMut::new();
    let header = ("streamtype".into(), "stdin".into());
    Encoder::default().encode(&Frame::Open(1, vec![header]), &mut opening);
    let kept = input.first().map_or(0, |it| usize::from(*it) % (opening.len() + 1));
    let bytes = [&opening[..kept], input.get(1..).unwrap_or_default()].concat();
    assert_eq!(decode(&bytes, 1), decode(&bytes, usize::MAX));
});
