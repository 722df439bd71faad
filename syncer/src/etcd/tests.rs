use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::grpc::{Dial, Sender, frame, handshake, unframe};
use super::*;

/// A reply's body and trailers.
type Reply = (Bytes, Option<HeaderMap>);

/// Answers each request's body, in memory.
struct Server(Arc<dyn Fn(Bytes) -> Reply + Send + Sync>);

impl Dial for Server {
    fn origin(&self) -> &'static str {
        "http://etcd"
    }

    fn dial(&self) -> BoxFuture<'_, Result<Sender, BoxError>> {
        let answer = self.0.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let answer = answer.clone();
            async move {
                let (body, trailers) = answer(request.collect().await?.to_bytes());
                let body = Full::new(body).with_trailers(ready(trailers.map(Ok)));
                hyper::Result::Ok(Response::new(body))
            }
        });
        let (near, far) = tokio::io::duplex(1 << 16);
        let server = Builder::new(TokioExecutor::new());
        tokio::spawn(server.serve_connection(TokioIo::new(far), service));
        Box::pin(handshake(near, || ()))
    }
}

fn client(answer: impl Fn(Bytes) -> Reply + Send + Sync + 'static) -> Client {
    Client::on(Channel::new(Server(Arc::new(answer))))
}

fn status(code: &'static str, message: &'static str) -> HeaderMap {
    let mut fields = HeaderMap::new();
    fields.insert("grpc-status", HeaderValue::from_static(code));
    fields.insert("grpc-message", HeaderValue::from_static(message));
    fields
}

/// Answers ranges from keys and the lengths of their values.
fn etcd(content: impl IntoIterator<Item = (String, usize)>) -> Client {
    let content = BTreeMap::from_iter(content);
    client(move |request| {
        let request: RangeRequest = unframe(request).unwrap();
        let mut found = content.range(request.key..request.range_end);
        let mut reply = RangeResponse::default();
        for (key, length) in found.by_ref().take(request.limit.try_into().unwrap()) {
            reply.kvs.push(KeyValue {
                key: key.clone(),
                value: vec![0; *length],
                lease: 0,
            });
        }
        reply.more = found.next().is_some();
        (frame(&reply).unwrap(), Some(status("0", "")))
    })
}

#[tokio::test]
async fn pages_stay_small_when_large_values_follow_tiny_ones() {
    let length = |number| {
        if (500..512).contains(&number) {
            2 << 20
        } else {
            8
        }
    };
    let content: Vec<_> = (0..1000)
        .map(|number| (format!("/registry/x/{number:04}"), length(number)))
        .collect();
    let client = etcd(content.clone());
    let mut pages = client.pages("/registry");
    let mut read = Vec::new();
    let mut count = 0;
    while let Some(page) = pages.next().await.unwrap() {
        assert!(page.iter().map(|it| it.value.len()).sum::<usize>() <= 2 * PAGE_BYTES);
        read.extend(page.into_iter().map(|it| (it.key, it.value.len())));
        count += 1;
    }
    assert_eq!(read, content);
    assert!(count < 40, "{count} pages");
}

#[tokio::test]
async fn each_directory_is_found_once() {
    let keys = [
        "/other/a/1",
        "/r/a.io/x/1",
        "/r/a.io/y/1",
        "/r/a/1",
        "/r/a/2",
        "/r/a0/1",
        "/r/health",
        "/r/z/1",
    ];
    let client = etcd(keys.map(|key| (key.to_owned(), 0)));
    let found = client.directories("/r").await.unwrap();
    assert_eq!(found, ["/r/a.io", "/r/a", "/r/a0", "/r/z"]);
}

#[tokio::test]
async fn reply_that_is_not_whole_is_never_taken_for_an_empty_etcd() {
    let empty: &[u8] = &[0; 5];
    let cut: &[u8] = &[0, 0, 0, 0, 2];
    for (body, trailers, cause) in [
        (empty, Some(status("7", "100%25 denied")), "100% denied"),
        (empty, None, "its reply has no gRPC status"),
        (cut, Some(status("0", "")), "not one whole gRPC message"),
    ] {
        let client = client(move |_| (body.into(), trailers.clone()));
        let error = client.count("/r").await.unwrap_err().to_string();
        assert!(error.ends_with(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn silent_server_is_given_up_on_within_two_minutes() {
    struct Silent;
    impl Dial for Silent {
        fn origin(&self) -> &'static str {
            "http://etcd"
        }

        fn dial(&self) -> BoxFuture<'_, Result<Sender, BoxError>> {
            let (near, far) = tokio::io::duplex(1 << 16);
            Box::pin(handshake(near, || drop(far)))
        }
    }
    let client = Client::on(Channel::new(Silent));
    let start = tokio::time::Instant::now();
    // This call itself may take ten.
    let error = client.clear("/r").await.unwrap_err().to_string();
    assert!(error.contains("timed out"), "{error}");
    assert!(start.elapsed().as_secs() < 120);
}
