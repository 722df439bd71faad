//! One API server: calls with a deadline, counted, and never retried here. Retries belong to the queue.

mod connect;
mod error;
mod limit;
mod list;
mod pace;
mod secrecy;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{info, warn};
use translate::{Deletion, Object};

use self::connect::Clients;
pub use self::connect::ConnectError;
pub use self::error::{Cause, Error};
pub use self::limit::Precedence;
use self::limit::RateLimit;
use self::pace::Pacer;
use crate::batching::Batching;
use crate::metrics::Metrics;

pub const JSON: &str = "application/json";
/// Longer than an admission webhook's default time limit, so that its failure is reported as such.
const DEADLINE: Duration = Duration::from_secs(15);

/// How often the kubeconfig and the files that it names are checked for a change.
const RELOAD_INTERVAL: Duration = Duration::from_secs(5);

/// A call that changes something.
pub struct Write {
    verb: &'static str,
    content_type: &'static str,
    body: Vec<u8>,
    /// Equal for writes that ask for the same thing.
    intent: u64,
}

impl Write {
    fn new(verb: &'static str, content_type: &'static str, body: &impl Serialize) -> Self {
        // Only a map with keys that aren't strings can fail to serialize, and JSON has none.
        let body = serde_json::to_vec(body).unwrap_or_default();
        Self { verb, content_type, intent: translate::fingerprint(&body), body }
    }

    pub fn create(body: &impl Serialize) -> Self {
        Self::new("create", JSON, body)
    }

    pub fn merge_patch(body: &impl Serialize) -> Self {
        Self::new("patch", "application/merge-patch+json", body)
    }

    pub fn strategic_patch(body: &Value) -> Self {
        Self::new("patch", "application/strategic-merge-patch+json", body)
    }

    pub fn json_patch(body: &Value) -> Self {
        Self::new("patch", "application/json-patch+json", body)
    }

    /// The patch for a diff against `found`. The same diff against a later version counts as a repeat.
    pub fn diff(diff: &translate::diff::Diff, found: &translate::Meta) -> Self {
        Self::json_patch(&diff.patch(found)).intending(&diff.fingerprint())
    }

    /// Says what makes this write a repeat of another, where its body holds a version.
    pub fn intending(self, intent: &impl std::hash::Hash) -> Self {
        Self { intent: translate::fingerprint(intent), ..self }
    }

    /// A delete that applies to one UID only.
    pub fn delete(Deletion { uid, version, grace, .. }: &Deletion) -> Self {
        let preconditions = serde_json::json!({"uid": uid, "resourceVersion": version});
        Self::new("delete", JSON, &serde_json::json!({"preconditions": preconditions, "gracePeriodSeconds": grace}))
    }
}

/// The connection to one API server.
pub struct Cluster {
    /// `virtual` or `host`.
    pub side: &'static str,
    kubeconfig: Option<PathBuf>,
    clients: Mutex<Arc<Clients>>,
    /// A call got a 401, so a credential plugin may have a new certificate for us.
    turned_away: AtomicBool,
    /// Signals each time that the server's resource version is found to have gone back.
    pub restored: watch::Sender<()>,
    limit: Option<RateLimit>,
    pacer: Mutex<Pacer>,
    batching: Arc<Batching>,
    metrics: Arc<Metrics>,
}

impl Cluster {
    /// Reads a kubeconfig. Nothing is sent yet.
    pub async fn connect(
        side: &'static str,
        kubeconfig: Option<&Path>,
        metrics: Arc<Metrics>,
    ) -> Result<Self, ConnectError> {
        let clients = Mutex::new(Arc::new(Clients::load(kubeconfig).await?));
        let (kubeconfig, turned_away) = (kubeconfig.map(Path::to_owned), AtomicBool::new(false));
        let (restored, limit, pacer, batching) = Default::default();
        Ok(Self { side, kubeconfig, clients, turned_away, restored, limit, pacer, batching, metrics })
    }

    /// Caps the calls in a second. Watches and streams don't count.
    pub fn capped(self, per_second: Option<NonZeroU32>) -> Self {
        Self { limit: per_second.map(RateLimit::new), ..self }
    }

    /// Has `batching` hear of each call.
    pub fn batched(self, batching: Arc<Batching>) -> Self {
        Self { batching, ..self }
    }

    /// Picks up rotated credentials and CAs, for ever. While the files are unusable, the old ones stay.
    pub async fn keep_fresh(&self) {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let path = self.kubeconfig.as_deref();
            if self.turned_away.swap(false, Ordering::Relaxed)
                || connect::fingerprint(path) != self.clients().fingerprint
            {
                match Clients::load(path).await {
                    // Only a start checks the pairing, and on another host every pod would look lost.
                    Ok(clients) if self.side == "host" && clients.authority != self.authority() => {
                        warn!(
                            server = clients.authority,
                            "the host kubeconfig names another server; restart to use it"
                        );
                    }
                    Ok(clients) => {
                        *self.clients.lock() = Arc::new(clients);
                        info!(cluster = self.side, "read the kubeconfig again");
                    }
                    Err(error) => warn!(cluster = self.side, %error, "could not read the kubeconfig again"),
                }
            }
        }
    }

    fn clients(&self) -> Arc<Clients> {
        self.clients.lock().clone()
    }

    /// The server, as `host:port`.
    pub fn authority(&self) -> String {
        self.clients().authority.clone()
    }

    /// Reads a path.
    pub async fn read(&self, verb: &'static str, path: &str, accept: &'static str) -> Result<Bytes, Error> {
        self.wait_for_cap().await;
        self.call(verb, path, Request::get(path).header(ACCEPT, accept).body(Body::empty())).await
    }

    /// Reads a path as JSON.
    pub async fn read_json(&self, path: &str) -> Result<Value, Error> {
        self.decode("get", path, &self.read("get", path, JSON).await?)
    }

    /// Reads one object. None means that the server says it does not exist.
    pub async fn find(&self, path: &str) -> Result<Option<Object>, Error> {
        match self.read("get", path, JSON).await {
            Ok(body) => self.decode("get", path, &body).map(Some),
            Err(error) if error.is_gone() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Sends a write, unless it repeats an earlier one too soon.
    pub async fn write(&self, path: &str, write: Write) -> Result<Bytes, Error> {
        let (verb, intent) = (write.verb, translate::fingerprint(&(path, write.intent)));
        if let Some((wait, failure)) = self.pacer.lock().hold(intent, Instant::now()) {
            let failure = failure.unwrap_or_else(|| self.error(verb, path, Cause::Paced));
            return Err(failure.held_back().retry_in(wait));
        }
        let result = self.send_write(path, write).await;
        let wait = self.pacer.lock().note(intent, result.as_ref().err(), Instant::now());
        result.map_err(|error| error.retry_in(wait))
    }

    /// Posts a request that stores nothing, such as a review, and so may be repeated freely.
    pub async fn ask(&self, path: &str, body: &Value) -> Result<Value, Error> {
        self.decode("create", path, &self.send_write(path, Write::create(body)).await?)
    }

    /// Opens a watch. Its body has no deadline.
    pub async fn watch(&self, path: &str, accept: &'static str) -> Result<Body, Error> {
        let request = Request::get(path).header(ACCEPT, accept).body(Body::empty());
        let opened = async { Ok(send(&self.clients().watches, request).await?.into_body()) };
        self.counted("watch", path, tokio::time::timeout(DEADLINE, opened).await.unwrap_or(Err(Cause::Timeout)))
    }

    /// Opens a log or an upgrade. A quiet log sends no headers either, so there is no deadline at all.
    pub async fn stream(&self, request: http::request::Builder) -> Result<Response<Body>, Error> {
        let path = request.uri_ref().map(|uri| uri.path().to_owned()).unwrap_or_default();
        self.counted("connect", &path, send(&self.clients().calls, request.body(Body::empty())).await)
    }

    /// Parses a reply. Only the position of a fault is kept: the text near it may be a Secret's.
    pub fn decode<'a, T: serde::Deserialize<'a>>(
        &self,
        verb: &'static str,
        path: &str,
        body: &'a [u8],
    ) -> Result<T, Error> {
        let fault = |at| self.error(verb, path, Cause::Decode { at });
        // Checked once, which is much quicker than for each string.
        let text = str::from_utf8(body).map_err(|error| fault(error.valid_up_to()))?;
        serde_json::from_str(text).map_err(|error| fault(error.column()))
    }

    pub fn error(&self, verb: &'static str, path: &str, cause: Cause) -> Error {
        Error::new(self.side, verb, path, cause)
    }

    async fn send_write(&self, path: &str, write: Write) -> Result<Bytes, Error> {
        self.wait_for_cap().await;
        let method = match write.verb {
            "create" => Method::POST,
            "delete" => Method::DELETE,
            _ => Method::PATCH,
        };
        let request = Request::builder().method(method).uri(path).header(ACCEPT, JSON);
        let body = Bytes::from(write.body);
        let request = request.header(CONTENT_TYPE, write.content_type).body(body.clone().into());
        self.call(write.verb, path, request).await.map_err(|mut error| {
            if path.contains("/secrets") {
                secrecy::withhold(&mut error.cause, &body);
            }
            error
        })
    }

    async fn wait_for_cap(&self) {
        if let Some(limit) = &self.limit {
            limit.wait().await;
        }
    }

    async fn call(&self, verb: &'static str, path: &str, request: http::Result<Request<Body>>) -> Result<Bytes, Error> {
        let _in_flight = self.batching.call();
        let exchange = async {
            let body = send(&self.clients().calls, request).await?.into_body();
            Ok(body.collect().await.map_err(Cause::transport)?.to_bytes())
        };
        self.counted(verb, path, tokio::time::timeout(DEADLINE, exchange).await.unwrap_or(Err(Cause::Timeout)))
    }

    fn counted<T>(&self, verb: &'static str, path: &str, result: Result<T, Cause>) -> Result<T, Error> {
        let label = result.as_ref().map_or_else(Cause::label, |_| "ok");
        self.metrics.api_requests.with_label_values(&[self.side, verb, label]).inc();
        let result = result.map_err(|cause| self.error(verb, path, cause));
        if result.as_ref().is_err_and(|error| error.code() == Some(401)) {
            self.turned_away.store(true, Ordering::Relaxed);
        }
        result
    }
}

async fn send(client: &kube::Client, request: http::Result<Request<Body>>) -> Result<Response<Body>, Cause> {
    let response = client.send(request.map_err(Cause::transport)?).await.map_err(Cause::transport)?;
    let status = response.status();
    if status.is_success() || status.is_informational() {
        return Ok(response);
    }
    Err(Cause::status(status, &response.into_body().collect().await.map_err(Cause::transport)?.to_bytes()))
}
