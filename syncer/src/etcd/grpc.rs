//! Unary gRPC calls over one HTTP/2 connection.
//! <https://github.com/grpc/grpc/blob/master/doc/PROTOCOL-HTTP2.md>

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::BoxFuture;
use http::HeaderMap;
use http::header::{CONTENT_TYPE, TE};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use percent_encoding::percent_decode;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tower::BoxError;

/// A message follows a byte that says whether it is compressed, and four for its length.
const PREFIX: usize = 5;
/// How long a server may be silent before it is pinged, and then take to answer. Connecting may
/// take as long.
const SILENCE: Duration = Duration::from_secs(30);

pub type Sender = SendRequest<Full<Bytes>>;

/// The way to a server.
pub trait Dial: Send + Sync + 'static {
    /// Its scheme and authority, such as `https://127.0.0.1:2379`.
    fn origin(&self) -> &str;

    fn dial(&self) -> BoxFuture<'_, Result<Sender, BoxError>>;
}

/// Begins HTTP/2 on a stream. `on_close` runs when the connection has ended.
pub async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    on_close: impl FnOnce() + Send + 'static,
) -> Result<Sender, BoxError> {
    let (sender, connection) = Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(SILENCE)
        .keep_alive_timeout(SILENCE)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(async move {
        // A failure shows in the call that it cuts off.
        let _ = connection.await;
        on_close();
    });
    Ok(sender)
}

/// One connection, which is made again if it has closed.
pub struct Channel {
    server: Box<dyn Dial>,
    open: Mutex<Option<Sender>>,
}

impl Channel {
    pub fn new(server: impl Dial) -> Self {
        Self {
            server: Box::new(server),
            open: Mutex::default(),
        }
    }

    /// Fails with a [`http_body_util::LengthLimitError`] once the reply is longer than `limit`.
    pub async fn call<R: Message + Default>(
        &self,
        path: &str,
        request: &impl Message,
        limit: usize,
    ) -> Result<R, BoxError> {
        unframe(self.exchange(path, frame(request)?, limit).await?)
    }

    async fn exchange(&self, path: &str, body: Bytes, limit: usize) -> Result<Bytes, BoxError> {
        let request = http::Request::post(format!("{}{path}", self.server.origin()))
            .header(CONTENT_TYPE, "application/grpc")
            .header(TE, "trailers")
            .body(Full::new(body))?;
        let reply = self.sender().await?.send_request(request).await?;
        let (head, body) = reply.into_parts();
        if !head.status.is_success() {
            return Err(format!("it answered with the HTTP status {}", head.status).into());
        }
        let body = Limited::new(body, limit).collect().await?;
        // A reply without a message may have its status among the headers.
        check_status(body.trailers().unwrap_or(&head.headers))?;
        Ok(body.to_bytes())
    }

    async fn sender(&self) -> Result<Sender, BoxError> {
        let mut open = self.open.lock().await;
        if let Some(sender) = open.as_ref().filter(|it| !it.is_closed()) {
            return Ok(sender.clone());
        }
        let dialed = timeout(SILENCE, self.server.dial()).await;
        let sender = dialed.map_err(|_| "connecting took too long")??;
        Ok(open.insert(sender).clone())
    }
}

fn check_status(fields: &HeaderMap) -> Result<(), BoxError> {
    let status = fields
        .get("grpc-status")
        .ok_or("its reply has no gRPC status")?;
    if status == "0" {
        return Ok(());
    }
    Err(match fields.get("grpc-message") {
        Some(text) => percent_decode(text.as_bytes()).decode_utf8_lossy().into(),
        None => format!("it answered with the gRPC status {status:?}").into(),
    })
}

pub fn frame(message: &impl Message) -> Result<Bytes, BoxError> {
    let length = message.encoded_len();
    let mut framed = Vec::with_capacity(PREFIX + length);
    framed.put_u8(0);
    framed.put_u32(length.try_into()?);
    message.encode(&mut framed)?;
    Ok(framed.into())
}

pub fn unframe<M: Message + Default>(mut framed: Bytes) -> Result<M, BoxError> {
    // We offer no compression.
    let is_plain = framed.try_get_u8()? == 0;
    let length = framed.try_get_u32()? as usize;
    if !is_plain || length != framed.len() {
        return Err("its reply is not one whole gRPC message".into());
    }
    Ok(M::decode(framed)?)
}
