//! A port-forward. Its bytes are copied as they are, and only read for the ports that it opens.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::spdy::frames::{Decoder, Frame};
use crate::audit::Trail;

const BUFFER: usize = 32 * 1024;
/// How long one direction may go on after the other has ended.
const LINGERING: Duration = Duration::from_secs(60);

/// With SPDY, the user names a port for each connection. Otherwise the request has named them.
pub async fn run(
    user: impl AsyncRead + AsyncWrite,
    host: impl AsyncRead + AsyncWrite,
    is_spdy: bool,
    trail: &Trail,
) {
    let (from_user, to_user) = tokio::io::split(user);
    let (from_host, to_host) = tokio::io::split(host);
    let mut decoder = Decoder::default();
    let mut unread = BytesMut::new();
    let up = copy(from_user, to_host, |bytes| {
        trail.received(bytes.len());
        unread.extend_from_slice(if is_spdy { bytes } else { &[] });
        while let Some(frame) = decoder.decode(&mut unread)? {
            if let Frame::Open(_, headers) = frame {
                let ports = headers
                    .iter()
                    .filter(|(name, _)| name.eq_ignore_ascii_case("port"));
                ports.for_each(|(_, port)| trail.connected(port));
            }
        }
        Ok(())
    });
    let down = copy(from_host, to_user, |bytes| {
        trail.sent(bytes.len());
        Ok(())
    });
    tokio::pin!(up, down);
    tokio::select! {
        () = &mut up => drop(tokio::time::timeout(LINGERING, down).await),
        () = &mut down => drop(tokio::time::timeout(LINGERING, up).await),
    }
}

/// One direction. However it ends, the other goes on: its last frames may say why.
async fn copy(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut inspect: impl FnMut(&[u8]) -> io::Result<()>,
) {
    let mut buffer = vec![0; BUFFER];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        let bytes = &buffer[..length];
        if inspect(bytes).is_err()
            || to.write_all(bytes).await.is_err()
            || to.flush().await.is_err()
        {
            break;
        }
    }
    let _ = to.shutdown().await;
}
