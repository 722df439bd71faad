//! The in-memory API server, as a client sees it over HTTP.

#![allow(clippy::unwrap_used, reason = "a failed step should fail the test")]

mod admission;
mod faults;
mod reads;
mod writes;

use std::io;

use bytes::Bytes;
use http::Request;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use podsyncer_fake_api::{Config, Server};
use serde_json::{Value, json};
use tower::Service;

const PODS: &str = "/api/v1/namespaces/default/pods";

type Body = UnsyncBoxBody<Bytes, io::Error>;

fn server() -> Server {
    Server::new(Config::default())
}

fn pod(name: &str) -> Value {
    json!({"metadata": {"name": name, "labels": {"app": name}}, "spec": {"containers": [{"name": "app"}]}})
}

fn add_pods(server: &Server, names: &[&str]) {
    for name in names {
        server.api("pods", "default").create(pod(name)).unwrap();
    }
}

/// The media type serves as both the `Accept` and the `Content-Type`.
async fn open(
    server: &Server,
    method: &str,
    uri: &str,
    media_type: &str,
    body: &Value,
) -> io::Result<(u16, Body)> {
    let request = Request::builder()
        .method(method)
        .uri(uri)
        .header("accept", media_type);
    let request = request
        .header("content-type", media_type)
        .body(Full::new(Bytes::from(body.to_string())))
        .unwrap();
    server
        .clone()
        .call(request)
        .await
        .map(|reply| (reply.status().as_u16(), reply.into_body()))
}

async fn send_as(
    server: &Server,
    method: &str,
    uri: &str,
    media_type: &str,
    body: &Value,
) -> (u16, Value) {
    let (code, body) = open(server, method, uri, media_type, body).await.unwrap();
    (
        code,
        serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap(),
    )
}

async fn send(server: &Server, method: &str, uri: &str, body: &Value) -> (u16, Value) {
    let media_type = if method == "PATCH" {
        "application/merge-patch+json"
    } else {
        "application/json"
    };
    send_as(server, method, uri, media_type, body).await
}

async fn get(server: &Server, uri: &str) -> (u16, Value) {
    send(server, "GET", uri, &Value::Null).await
}

/// Opens a watch of the pods that lasts for ten seconds.
async fn watch(server: &Server, query: &str) -> Body {
    let uri = format!("{PODS}?watch=true&allowWatchBookmarks=true&timeoutSeconds=10&{query}");
    open(server, "GET", &uri, "application/json", &Value::Null)
        .await
        .unwrap()
        .1
}

/// The events of a watch, up to its end.
async fn events(watch: Body) -> io::Result<Vec<Value>> {
    let bytes = watch.collect().await?.to_bytes();
    Ok(serde_json::Deserializer::from_slice(&bytes)
        .into_iter()
        .map(Result::unwrap)
        .collect())
}

/// The selector of a watch that begins now.
async fn from_now(server: &Server) -> String {
    format!(
        "resourceVersion={}",
        get(server, PODS).await.1["metadata"]["resourceVersion"]
            .as_str()
            .unwrap()
    )
}
