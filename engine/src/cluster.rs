//! One API server: calls with a deadline, counted, and never retried here. Retries belong to the
//! queue.

mod connect;
mod error;
mod limit;
mod outage;
mod pace;
mod presence;
mod replies;
mod secrecy;
mod write;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::client::Body;
use model::descriptor::Rule;
use model::{Resource, Side};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tracing::{info, warn};

use self::connect::Clients;
pub use self::connect::{ConnectError, VERSION_1_ADVICE, is_version_1};
pub use self::error::{Cause, Error};
pub use self::limit::CallPriority;
use self::limit::RateLimit;
use self::outage::Outage;
use self::pace::Pacer;
use self::replies::Replies;
pub use self::write::Write;
use crate::memory::Memory;
use crate::metrics::Metrics;
use crate::siblings::Siblings;
use crate::signal::Signal;

/// The media type of JSON.
pub const JSON: &str = "application/json";

/// A request as kube builds it.
pub(crate) type Built = Result<Request<Vec<u8>>, kube::core::request::Error>;
type FailureObserver = Box<dyn Fn(&Error) + Send + Sync>;
/// Longer than an admission webhook's default time limit, so that its failure is reported as such.
const DEADLINE: Duration = Duration::from_secs(15);

/// How often the kubeconfig and the files that it names are checked for a change.
const RELOAD_INTERVAL: Duration = Duration::from_secs(5);

/// How far a new object, of the resource with this plural name, may go over the limit.
type Reserve = fn(&str, &model::Meta) -> usize;

/// The most objects that may be made.
pub struct ObjectLimits {
    /// By the resource's plural name.
    pub counts: BTreeMap<String, usize>,
    /// The room beyond those for the few objects that must not wait.
    pub reserve: Reserve,
}

/// The connection to one API server.
pub struct Cluster {
    /// Which one it is.
    pub side: Side,
    /// The memory for its objects.
    pub memory: Memory,
    replies: Replies,
    kubeconfig: Option<PathBuf>,
    clients: Mutex<Arc<Clients>>,
    /// A call got a 401, so a credential plugin may have a new certificate for us.
    unauthorized: AtomicBool,
    /// Signals each time that the server's resource version is found to have gone back.
    pub(crate) restored: Signal,
    /// What its watches tell each other.
    pub(crate) watches: Siblings,
    is_stopped: AtomicBool,
    started: Signal,
    outage: Mutex<Outage>,
    limit: Option<RateLimit>,
    object_limits: OnceLock<ObjectLimits>,
    /// What each resource whose kind and version were not known at the start has turned out to be.
    resolved: Mutex<BTreeMap<Resource, Resource>>,
    pacer: Mutex<Pacer>,
    failure_observers: Mutex<Vec<FailureObserver>>,
    pub(crate) metrics: Arc<Metrics>,
}

impl Cluster {
    /// Reads a kubeconfig. Nothing is sent yet.
    pub async fn connect(
        side: Side,
        kubeconfig: Option<&Path>,
        metrics: Arc<Metrics>,
    ) -> Result<Self, ConnectError> {
        Ok(Self::new(
            side,
            kubeconfig.map(Path::to_owned),
            Clients::load(kubeconfig).await?,
            metrics,
        ))
    }

    /// Uses a client that is already made, such as one for an in-memory API.
    pub fn with_client(side: Side, client: kube::Client, metrics: Arc<Metrics>) -> Self {
        let clients = Clients {
            calls: client.clone(),
            watches: client,
            authority: String::new(),
            fingerprint: 0,
        };
        Self::new(side, None, clients, metrics)
    }

    fn new(
        side: Side,
        kubeconfig: Option<PathBuf>,
        clients: Clients,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            side,
            memory: Memory::new(side),
            replies: Replies::default(),
            kubeconfig,
            clients: Mutex::new(Arc::new(clients)),
            unauthorized: AtomicBool::default(),
            restored: Signal::default(),
            watches: Siblings::default(),
            is_stopped: AtomicBool::default(),
            started: Signal::default(),
            outage: Mutex::default(),
            limit: None,
            object_limits: OnceLock::new(),
            resolved: Mutex::default(),
            pacer: Mutex::default(),
            failure_observers: Mutex::default(),
            metrics,
        }
    }

    /// Caps the calls in a second. Watches and streams don't count.
    #[must_use]
    pub fn capped(self, per_second: Option<NonZeroU32>) -> Self {
        Self {
            limit: per_second.map(RateLimit::new),
            ..self
        }
    }

    /// Refuses to create an object once a cache holds this many of its resource, as a quota would.
    /// Unlike a quota, that leaves room for other writers in the namespace.
    /// Only the first call counts, and it must come before any cache runs.
    pub fn limit_objects(&self, limits: ObjectLimits) {
        self.object_limits.get_or_init(|| limits);
    }

    /// The limit on a resource, with the reserve beyond it.
    pub(crate) fn object_limit(&self, plural: &str) -> Option<(usize, Reserve)> {
        let limits = self.object_limits.get()?;
        Some((*limits.counts.get(plural)?, limits.reserve))
    }

    /// Has `observer` hear of each call that fails.
    pub fn on_failure(&self, observer: impl Fn(&Error) + Send + Sync + 'static) {
        self.failure_observers.lock().push(Box::new(observer));
    }

    /// From now on, calls for `configured` go to `served`. Until then they fail as for any resource
    /// that is not served.
    pub fn resolve(&self, configured: Resource, served: Resource) {
        self.resolved.lock().insert(configured, served);
    }

    /// A resource as the server has it.
    pub fn served(&self, resource: Resource) -> Resource {
        self.resolved
            .lock()
            .get(&resource)
            .copied()
            .unwrap_or(resource)
    }

    /// Picks up rotated credentials and CAs, for ever. While the files are unusable, the old ones
    /// stay.
    pub async fn keep_fresh(&self) {
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let path = self.kubeconfig.as_deref();
            if self.unauthorized.swap(false, Ordering::Relaxed)
                || connect::fingerprint(path) != self.clients().fingerprint
            {
                match Clients::load(path).await {
                    // Only a start checks the pairing, and on another host every pod would look
                    // lost.
                    Ok(clients)
                        if self.side == Side::Host && clients.authority != self.authority() =>
                    {
                        warn!(
                            server = clients.authority,
                            "the host kubeconfig names another server; restart to use it"
                        );
                    }
                    Ok(clients) => {
                        *self.clients.lock() = Arc::new(clients);
                        info!(cluster = self.side.as_label(), "read the kubeconfig again");
                    }
                    Err(error) => {
                        warn!(cluster = self.side.as_label(), %error, "could not read the kubeconfig again");
                    }
                }
            }
        }
    }

    fn clients(&self) -> Arc<Clients> {
        self.clients.lock().clone()
    }

    /// kube's own client, for exec and attach. Its calls have no deadline, and are not counted.
    pub fn kube_client(&self) -> kube::Client {
        self.clients().calls.clone()
    }

    /// The server, as `host:port`.
    pub fn authority(&self) -> String {
        self.clients().authority.clone()
    }

    /// Sends a request that only reads.
    pub(crate) async fn read(&self, verb: &'static str, request: Built) -> Result<Bytes, Error> {
        self.read_at_most(usize::MAX, verb, request).await
    }

    /// Likewise, but gives up on a reply of more than so many bytes.
    pub(crate) async fn read_at_most(
        &self,
        bytes: usize,
        verb: &'static str,
        request: Built,
    ) -> Result<Bytes, Error> {
        self.call(verb, request, bytes).await
    }

    /// Reads a path.
    pub async fn get(&self, path: &str) -> Result<Bytes, Error> {
        self.read(
            "get",
            Request::get(path)
                .body(Vec::new())
                .map_err(kube::core::request::Error::BuildRequest),
        )
        .await
    }

    /// Reads a path as JSON.
    pub async fn get_as<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.decode("get", path, &self.get(path).await?)
    }

    /// Sends a write, unless it repeats an earlier one too soon.
    pub async fn write(&self, path: &str, write: Write) -> Result<Bytes, Error> {
        let verb = write.verb;
        let intent = model::fingerprint(&(path, write.intent));
        if let Some((wait, failure)) = self.pacer.lock().hold(intent, Instant::now()) {
            let failure = failure.unwrap_or_else(|| self.error(verb, path, Cause::Paced));
            return Err(failure.held_back().retry_in(wait));
        }
        let is_dry_run = write.is_dry_run;
        let result = self.send_write(path, write).await;
        let wait =
            self.pacer
                .lock()
                .note(intent, is_dry_run, result.as_ref().err(), Instant::now());
        result.map_err(|error| error.retry_in(wait))
    }

    /// Posts a request that stores nothing, and so may be repeated freely.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        self.decode(
            "create",
            path,
            &self.send_write(path, Write::create(body)).await?,
        )
    }

    /// Posts a review, such as a `TokenReview`, and returns it with its status.
    pub async fn review<K>(&self, review: &K) -> Result<K, Error>
    where
        K: kube::Resource<DynamicType = ()> + Serialize + DeserializeOwned,
    {
        self.ask(&K::url_path(&(), None), review).await
    }

    /// Whether the server allows us one verb of a rule.
    pub async fn allows(&self, namespace: &str, rule: &Rule, verb: &str) -> Result<bool, Error> {
        let [namespace, group, resource, subresource, verb] = [
            namespace,
            rule.resource.group(),
            rule.resource.plural,
            rule.subresource,
            verb,
        ]
        .map(|it| Some(it.to_owned()));
        let asked = ResourceAttributes {
            namespace,
            group,
            resource,
            subresource,
            verb,
            ..ResourceAttributes::default()
        };
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(asked);
        Ok(self
            .review(&review)
            .await?
            .status
            .is_some_and(|status| status.allowed))
    }

    /// Opens a watch. Its body has no deadline.
    pub(crate) async fn watch(&self, request: Built) -> Result<Body, Error> {
        let path = path_of(&request);
        self.clearance("watch", &path).await?;
        let opened = async { Ok(send(&self.clients().watches, request).await?.into_body()) };
        self.counted(
            "watch",
            &path,
            tokio::time::timeout(DEADLINE, opened)
                .await
                .unwrap_or(Err(Cause::Timeout)),
        )
    }

    /// Opens a log or an upgrade. A quiet log sends no headers either, so there is no deadline at
    /// all.
    pub async fn stream(&self, request: http::request::Builder) -> Result<Response<Body>, Error> {
        let request = request
            .body(Vec::new())
            .map_err(kube::core::request::Error::BuildRequest);
        self.counted(
            "connect",
            &path_of(&request),
            send(&self.clients().calls, request).await,
        )
    }

    /// Parses a reply. Only the position of a fault is kept: the text near it may be a Secret's.
    pub fn decode<'a, T: serde::Deserialize<'a>>(
        &self,
        verb: &'static str,
        path: &str,
        body: &'a [u8],
    ) -> Result<T, Error> {
        let fault = |at| self.error(verb, path, Cause::Decode(at));
        // Checked once, which is much quicker than for each string.
        let text = str::from_utf8(body).map_err(|error| fault(error.valid_up_to()))?;
        serde_json::from_str(text).map_err(|error| fault(error.column()))
    }

    pub(crate) fn error(&self, verb: &'static str, path: &str, cause: Cause) -> Error {
        Error::new(self.side, verb, path, cause)
    }

    async fn send_write(&self, path: &str, write: Write) -> Result<Bytes, Error> {
        let method = match write.verb {
            "create" => Method::POST,
            "delete" => Method::DELETE,
            _ => Method::PATCH,
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(ACCEPT, JSON);
        let request = request
            .header(CONTENT_TYPE, write.content_type)
            .body(write.body.clone());
        self.call(
            write.verb,
            request.map_err(kube::core::request::Error::BuildRequest),
            usize::MAX,
        )
        .await
        .map_err(|mut error| {
            if write.confidential {
                secrecy::withhold(&mut error.cause, &write.body);
            }
            error
        })
    }

    async fn call(
        &self,
        verb: &'static str,
        request: Built,
        most_bytes: usize,
    ) -> Result<Bytes, Error> {
        let path = path_of(&request);
        self.clearance(verb, &path).await?;
        if let Some(limit) = &self.limit {
            limit.wait().await;
        }
        let exchange = async {
            let body = send(&self.clients().calls, request).await?.into_body();
            self.replies.read(verb, body, most_bytes).await
        };
        self.counted(
            verb,
            &path,
            tokio::time::timeout(DEADLINE, exchange)
                .await
                .unwrap_or(Err(Cause::Timeout)),
        )
    }

    fn counted<T>(
        &self,
        verb: &'static str,
        path: &str,
        result: Result<T, Cause>,
    ) -> Result<T, Error> {
        let label = result.as_ref().map_or_else(Cause::label, |_| "ok");
        self.metrics
            .api_requests
            .with_label_values(&[self.side.as_label(), verb, label])
            .inc();
        let result = result.map_err(|cause| self.error(verb, path, cause));
        if result
            .as_ref()
            .is_err_and(|error| error.code() == Some(401))
        {
            self.unauthorized.store(true, Ordering::Relaxed);
        }
        if let Err(error) = &result {
            self.failure_observers
                .lock()
                .iter()
                .for_each(|observer| observer(error));
        }
        self.note_presence(result.as_ref().err());
        result
    }
}

fn path_of(request: &Built) -> String {
    request
        .as_ref()
        .map(|request| request.uri().path().to_owned())
        .unwrap_or_default()
}

async fn send(client: &kube::Client, request: Built) -> Result<Response<Body>, Cause> {
    let response = client
        .send(request.map_err(Cause::transport)?.map(Body::from))
        .await
        .map_err(Cause::transport)?;
    let status = response.status();
    if status.is_success() || status.is_informational() {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    Err(Cause::status(
        status,
        &body.collect().await.map_err(Cause::transport)?.to_bytes(),
    )
    .with_headers(&head.headers))
}
