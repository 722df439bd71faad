//! The frames of SPDY/3.1, as far as Kubernetes uses them. No maintained crate speaks this protocol.
//! <https://www.chromium.org/spdy/spdy-protocol/spdy-protocol-draft3-1/>

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use flate2::{Decompress, FlushDecompress};

const VERSION: u16 = 0x8003;
const SYN_STREAM: u16 = 1;
const SYN_REPLY: u16 = 2;
const RST_STREAM: u16 = 3;
const PING: u16 = 6;
const HEADERS: u16 = 8;
const FIN: u8 = 1;
const STREAM_ID: u32 = 0x7fff_ffff;

/// The limit on a control frame, and on its headers once they are inflated. Kubernetes sends three
/// short ones at most.
const LONGEST_CONTROL: usize = 16 * 1024;
/// A data frame's length has 24 bits.
const LONGEST_DATA: usize = (1 << 24) - 1;

/// The specification's dictionary for zlib: these words, each after its length, and then the tail.
const WORDS: &str = "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,\
    accept-ranges,age,allow,authorization,cache-control,connection,content-base,content-encoding,content-language,\
    content-length,content-location,content-md5,content-range,content-type,date,etag,expect,expires,from,host,if-match,\
    if-modified-since,if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,\
    proxy-authenticate,proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,\
    user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,set-cookie,\
    keep-alive,origin";
const TAIL: &str = "100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505\
    203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized403 Forbidden\
    404 Not Found500 Internal Server Error501 Not Implemented503 Service Unavailable\
    Jan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMT\
    chunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+xml,text/plain,text/javascript,\
    publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0.";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// A new stream, with its headers.
    Open(u32, Vec<(String, String)>),
    /// The answer to that.
    Accept(u32),
    /// Bytes of a stream. A long frame comes in several of these.
    Data(u32, Bytes),
    /// The sender has no more on a stream, or has reset it.
    End(u32),
    Ping(u32),
}

fn invalid(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("bad SPDY: {cause}"))
}

/// What is left of the data frame that is being read.
struct Rest {
    stream: u32,
    length: usize,
    is_last: bool,
}

/// Reads one direction of a connection. It never holds more than one control frame.
#[derive(Default)]
pub struct Decoder {
    rest: Option<Rest>,
    /// All headers of a direction are one zlib stream.
    inflater: Option<Box<Decompress>>,
}

impl Decoder {
    /// Takes the next frame off `input`; none until more has arrived.
    pub fn decode(&mut self, input: &mut BytesMut) -> io::Result<Option<Frame>> {
        loop {
            if let Some(rest) = self.rest.take_if(|rest| rest.length == 0) {
                if rest.is_last {
                    return Ok(Some(Frame::End(rest.stream)));
                }
            } else if let Some(rest) = &mut self.rest {
                let bytes = input.split_to(rest.length.min(input.len())).freeze();
                rest.length -= bytes.len();
                return Ok((!bytes.is_empty()).then_some(Frame::Data(rest.stream, bytes)));
            }
            let Some(mut head) = input.get(..8) else {
                return Ok(None);
            };
            let first = head.get_u32();
            let flags = head.get_u8();
            let length = usize::try_from(head.get_uint(3)).unwrap_or(usize::MAX);
            if first <= STREAM_ID {
                input.advance(8);
                self.rest = Some(Rest {
                    stream: first,
                    length,
                    is_last: flags & FIN != 0,
                });
            } else if input[..2] != VERSION.to_be_bytes() {
                return Err(invalid("the version is not 3"));
            } else if length > LONGEST_CONTROL {
                return Err(invalid("a control frame is too long"));
            } else if input.len() < 8 + length {
                return Ok(None);
            } else if let Some(frame) = self.control(&input.split_to(8 + length))? {
                return Ok(Some(frame));
            }
        }
    }

    /// None for a frame that changes nothing. Kubernetes has no flow control.
    fn control(&mut self, frame: &[u8]) -> io::Result<Option<Frame>> {
        let after = |skipped: usize| {
            frame
                .get(8 + skipped..)
                .ok_or_else(|| invalid("a frame is cut short"))
        };
        let id = || Ok::<_, io::Error>(after(0)?.try_get_u32()?);
        Ok(match (&frame[2..]).get_u16() {
            SYN_STREAM => Some(Frame::Open(id()? & STREAM_ID, self.headers(after(10)?)?)),
            // Only a server sends it. It opens no stream, so none of its headers need be inflated.
            SYN_REPLY => Some(Frame::Accept(id()? & STREAM_ID)),
            RST_STREAM => Some(Frame::End(id()? & STREAM_ID)),
            PING => Some(Frame::Ping(id()?)),
            HEADERS => self.headers(after(4)?).map(|_| None)?,
            _ => None,
        })
    }

    fn headers(&mut self, mut compressed: &[u8]) -> io::Result<Vec<(String, String)>> {
        let inflater = self
            .inflater
            .get_or_insert_with(|| Box::new(Decompress::new(true)));
        let mut block = Vec::with_capacity(LONGEST_CONTROL);
        while !compressed.is_empty() {
            let before = inflater.total_in();
            let outcome = inflater.decompress_vec(compressed, &mut block, FlushDecompress::Sync);
            let taken = usize::try_from(inflater.total_in() - before).unwrap_or_default();
            compressed = &compressed[taken..];
            match outcome {
                Err(error) if error.needs_dictionary().is_some() => {
                    inflater.set_dictionary(&dictionary())?;
                }
                Err(error) => return Err(error.into()),
                Ok(_) if taken == 0 || block.len() == block.capacity() => {
                    return Err(invalid("the headers are too long"));
                }
                Ok(_) => {}
            }
        }

        let mut block = block.as_slice();
        let count = block.try_get_u32()?;
        let mut text = || {
            let length = usize::try_from(block.try_get_u32()?).unwrap_or(usize::MAX);
            let text = block.split_off(..length);
            let text = text.ok_or_else(|| invalid("a header is cut short"))?;
            Ok::<_, io::Error>(String::from_utf8_lossy(text).into_owned())
        };
        (0..count).map(|_| Ok((text()?, text()?))).collect()
    }
}

fn put_length(output: &mut impl BufMut, length: usize, bytes: usize) {
    output.put_uint(length as u64, bytes);
}

fn put_text(output: &mut Vec<u8>, text: &str) {
    put_length(output, text.len(), 4);
    output.put(text.as_bytes());
}

fn dictionary() -> Vec<u8> {
    let mut bytes = Vec::new();
    WORDS.split(',').for_each(|word| put_text(&mut bytes, word));
    bytes.put(TAIL.as_bytes());
    bytes
}

/// Writes one direction of a connection.
#[derive(Default)]
pub struct Encoder {
    has_sent_headers: bool,
}

impl Encoder {
    pub fn encode(&mut self, frame: &Frame, output: &mut BytesMut) {
        let mut data = |stream: u32, flags: u8, bytes: &[u8]| {
            output.put_u32(stream);
            output.put_u8(flags);
            put_length(output, bytes.len(), 3);
            output.put(bytes);
        };
        let (kind, id, rest) = match frame {
            Frame::Data(stream, bytes) => {
                return bytes
                    .chunks(LONGEST_DATA)
                    .for_each(|it| data(*stream, 0, it));
            }
            Frame::End(stream) => return data(*stream, FIN, &[]),
            // The zeroes are its parent, its priority and a slot that is no longer used.
            Frame::Open(stream, headers) => (
                SYN_STREAM,
                stream,
                [vec![0; 6], self.headers(headers)].concat(),
            ),
            Frame::Accept(stream) => (SYN_REPLY, stream, self.headers(&[])),
            Frame::Ping(id) => (PING, id, Vec::new()),
        };
        output.put_u16(VERSION);
        output.put_u16(kind);
        put_length(output, 4 + rest.len(), 4);
        output.put_u32(*id);
        output.put(rest.as_slice());
    }

    /// They go as zlib's stored blocks, which spares each connection a compressor's 256 KiB. The empty
    /// block flushes.
    /// <https://www.rfc-editor.org/rfc/rfc1951#section-3.2.4>
    fn headers(&mut self, headers: &[(String, String)]) -> Vec<u8> {
        let mut block = Vec::new();
        put_length(&mut block, headers.len(), 4);
        for (name, value) in headers {
            put_text(&mut block, name);
            put_text(&mut block, value);
        }
        let mut stored = Vec::new();
        if !std::mem::replace(&mut self.has_sent_headers, true) {
            stored.extend([0x78, 0x01]);
        }
        for part in block.chunks(u16::MAX.into()).chain([&[][..]]) {
            let length = u16::try_from(part.len()).unwrap_or_default();
            stored.put_u8(0);
            stored.put_u16_le(length);
            stored.put_u16_le(!length);
            stored.put(part);
        }
        stored
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compress, Compression, FlushCompress};

    use super::*;

    fn decode(bytes: &[u8], step: usize) -> io::Result<Vec<Frame>> {
        let mut decoder = Decoder::default();
        let mut input = BytesMut::new();
        let mut frames = Vec::new();
        for piece in bytes.chunks(step) {
            input.put(piece);
            while let Some(frame) = decoder.decode(&mut input)? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    /// As Go's client opens a stream.
    fn compressed_opening(value: &str) -> Vec<u8> {
        let mut block = 1_u32.to_be_bytes().to_vec();
        put_text(&mut block, "port");
        put_text(&mut block, value);
        let mut deflater = Compress::new(Compression::best(), true);
        assert_eq!(deflater.set_dictionary(&dictionary()).unwrap(), 0xe3c6_a7c2);
        let mut body = Vec::with_capacity(4096);
        body.extend([0, 0, 0, 1, 0, 0, 0, 0, 0, 0]);
        deflater
            .compress_vec(&block, &mut body, FlushCompress::Sync)
            .unwrap();
        let mut frame = vec![0x80, 3, 0, 1];
        put_length(&mut frame, body.len(), 4);
        [frame, body].concat()
    }

    #[test]
    fn frames_come_back_however_the_bytes_arrive() {
        let header = |value: &str| vec![("streamtype".into(), value.into())];
        let frames = [
            Frame::Open(1, header("error")),
            Frame::Open(3, header("stdin")),
            Frame::Ping(7),
            Frame::Data(3, "x".into()),
            Frame::End(3),
        ];
        let mut encoder = Encoder::default();
        let mut bytes = BytesMut::new();
        for frame in &frames {
            encoder.encode(frame, &mut bytes);
        }
        for step in 1..=bytes.len() {
            assert_eq!(decode(&bytes, step).unwrap(), frames);
        }
    }

    #[test]
    fn headers_are_inflated_with_the_dictionary_and_within_a_limit() {
        let opened = Frame::Open(1, vec![("port".into(), "503 Service".into())]);
        assert_eq!(
            decode(&compressed_opening("503 Service"), 5).unwrap(),
            [opened]
        );
        let bomb = decode(&compressed_opening(&"0".repeat(1 << 20)), 5);
        assert!(bomb.unwrap_err().to_string().contains("too long"));
    }
}
