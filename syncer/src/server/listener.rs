//! What the two listeners share: bounded accepting, HTTP limits and plain replies.

use std::fmt::Display;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use engine::Metrics;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioTimer;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower::BoxError;
use tracing::warn;

use super::Denial;

/// Room for a request line with a long `exec` command. hyper takes a URI of at most 64 KiB.
/// <https://github.com/hyperium/hyper/blob/16ac4b5f42b0/src/proto/h1/role.rs>
const MAX_HEADER_BYTES: usize = 80 * 1024;
/// How long a client may take over its headers, or leave a connection idle.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_secs(5);

pub type Response = http::Response<UnsyncBoxBody<Bytes, BoxError>>;

/// The wildcard addresses, to be tried in turn. IPv6's takes IPv4 too, where the machine has IPv6
/// at all.
pub fn any_address(port: u16) -> [SocketAddr; 2] {
    [
        (Ipv6Addr::UNSPECIFIED, port).into(),
        (Ipv4Addr::UNSPECIFIED, port).into(),
    ]
}

/// The next connection for which there is a slot. Others are closed at once.
pub async fn accept(
    metrics: &Metrics,
    listener: &TcpListener,
    slots: &Arc<Semaphore>,
) -> (TcpStream, OwnedSemaphorePermit) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => match slots.clone().try_acquire_owned() {
                Ok(slot) => {
                    let _ = stream.set_nodelay(true);
                    return (stream, slot);
                }
                Err(_) => metrics.error("too_many_connections"),
            },
            Err(error) => {
                warn!(%error, "could not accept a connection");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

/// An HTTP/1.1 server with the limits set.
pub fn builder() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES);
    builder
}

/// Whether a request is past the limit. The library's own check lets one read overshoot it.
/// <https://github.com/hyperium/hyper/blob/16ac4b5f42b0/src/proto/h1/io.rs>
pub fn has_too_many_headers<B>(request: &http::Request<B>) -> bool {
    let headers: usize = request
        .headers()
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len())
        .sum();
    headers
        + request
            .uri()
            .path_and_query()
            .map_or(0, |target| target.as_str().len())
        > MAX_HEADER_BYTES
}

/// Reads a request's body, within limits.
pub async fn bytes(body: Incoming, limit: usize) -> Result<Bytes, Denial> {
    let body = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await;
    let body = body.map_err(|_| {
        Denial::new(
            StatusCode::REQUEST_TIMEOUT,
            "the body did not arrive in time",
        )
    })?;
    Ok(body.map_err(|_| Denial::too_large(limit))?.to_bytes())
}

/// The same, as JSON.
pub async fn json<T: DeserializeOwned>(body: Incoming, limit: usize) -> Result<T, Denial> {
    parse(&bytes(body, limit).await?)
}

pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Denial> {
    serde_json::from_slice(body).map_err(|error| {
        Denial::new(
            StatusCode::BAD_REQUEST,
            format!("the body is not JSON: {error}"),
        )
    })
}

pub fn text(status: StatusCode, line: impl Display) -> Response {
    full(status, "text/plain; charset=utf-8", format!("{line}\n"))
}

pub fn full(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(
        Full::new(body.into())
            .map_err(BoxError::from)
            .boxed_unsync(),
    );
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
        .headers_mut()
        .insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
