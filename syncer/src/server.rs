//! The HTTPS listener that the virtual API server takes for a kubelet. It also serves the metrics
//! API, and the webhooks for admission and for audit events.

pub mod admin;
mod admission;
mod auth;
mod listener;
mod metrics_api;
mod node_pages;
mod requests;
mod route;
mod samples;
mod streams;
mod tls;
pub mod wake;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use engine::cluster::{self, CallPriority, JSON, VERSION_1_ADVICE};
use engine::{Builder, Metrics};
use http::{HeaderValue, Request, StatusCode, header};
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;
use tracing::{debug, warn};

use self::admission::Admission;
use self::auth::Auth;
use self::listener::Response;
pub use self::listener::any_address;
use self::node_pages::Page;
use self::requests::Requests;
use self::route::Route;
use self::samples::Samples;
use self::streams::Streams;
use crate::certificate::Certificate;
use crate::controllers::Controllers;
use crate::error::Fault;
use crate::options::Options;
use crate::recording::Recordings;

/// Room for 512 streams, and for the webhook calls that admit them.
const MAX_CONNECTIONS: usize = 512 + 64;
const MAX_BODY_BYTES: usize = 1024 * 1024;
/// A connection that is older takes no further request. Its client then shows its present
/// certificate, and does not go on with one that is about to expire.
const REUSE_LIMIT: Duration = Duration::from_secs(20);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a request is not served: the status and text of the answer.
pub struct Denial(StatusCode, String);

impl Denial {
    fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self(status, text.into())
    }

    fn unavailable(error: &cluster::Error) -> Self {
        warn!(%error, "could not serve a kubelet request");
        let text = format!("the {} cluster does not answer", error.side);
        Self::new(StatusCode::SERVICE_UNAVAILABLE, text)
    }

    /// The answer as an API server would give it.
    fn into_status(self) -> Response {
        let Self(code, message) = self;
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message});
        listener::full(code, JSON, status.to_string())
    }

    fn too_large(limit: usize) -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than {} MiB", limit >> 20),
        )
    }
}

/// One client's connection.
struct Peer {
    /// As presented, not yet verified.
    certificates: Vec<CertificateDer<'static>>,
    /// Held for as long as the connection, or the tunnel that it becomes.
    _slot: OwnedSemaphorePermit,
}

pub struct Server {
    acceptor: TlsAcceptor,
    pub admission: Admission,
    auth: Auth,
    streams: Arc<Streams>,
    samples: Samples,
    requests: Arc<Requests>,
    metrics: Arc<Metrics>,
    /// Whether a certificate of version 1 has been logged. Anyone can show one, so that is done
    /// once.
    has_advised: AtomicBool,
}

impl Server {
    pub fn new(
        builder: &mut Builder,
        options: &Options,
        certificate: &Arc<Certificate>,
        controllers: &Controllers,
    ) -> Result<Arc<Self>, Fault> {
        let config = Arc::new(options.config.clone());
        let metrics = builder.metrics.clone();
        let requests = Arc::new(Requests::new(
            controllers.audit.clone(),
            controllers.pods.sleep.tenant.clone(),
            options.audit_client_ca.as_deref(),
        )?);
        let mut recordings = None;
        if let Some(policy) = &config.debug.recording {
            let opened = Recordings::open(policy, metrics.clone());
            let opened = opened.map_err(|source| Fault::Recordings {
                path: policy.directory.clone(),
                source,
            })?;
            tokio::spawn(recordings.insert(opened).clone().keep());
        }
        Ok(Arc::new(Self {
            acceptor: tls::acceptor(certificate.clone())?,
            admission: Admission {
                config: config.clone(),
                controllers: controllers.clone(),
                requests: requests.clone(),
                metrics: metrics.clone(),
                memory_limit: options.memory_limit,
            },
            auth: Auth::new(builder),
            samples: Samples::new(builder, config.clone()),
            streams: Streams::new(builder, config, controllers, recordings),
            requests,
            metrics,
            has_advised: AtomicBool::new(false),
        }))
    }

    /// The open streams, which a drain waits for.
    pub fn streams(&self) -> &TaskTracker {
        &self.streams.tracker
    }

    /// Accepts connections until the future is dropped.
    pub async fn serve(self: Arc<Self>, socket: TcpListener) -> Infallible {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let (stream, slot) = listener::accept(&self.metrics, &socket, &slots).await;
            tokio::spawn(self.clone().connection(stream, slot));
        }
    }

    async fn connection(self: Arc<Self>, stream: TcpStream, slot: OwnedSemaphorePermit) {
        let Ok(Ok(stream)) =
            tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream)).await
        else {
            return self.metrics.error("handshake");
        };
        let certificates = stream
            .get_ref()
            .1
            .peer_certificates()
            .unwrap_or_default()
            .to_vec();
        // An API server shows its user only "Unauthorized".
        if certificates.first().is_some_and(tls::is_version_1)
            && !self.has_advised.swap(true, Ordering::Relaxed)
        {
            warn!(
                cause = VERSION_1_ADVICE,
                "a client of the kubelet endpoint can't sign in"
            );
        }
        let peer = Arc::new(Peer {
            certificates,
            _slot: slot,
        });
        let opened = Instant::now();
        let service = service_fn(|request| {
            let endpoint = self.clone();
            let peer = peer.clone();
            async move {
                let answer = CallPriority::Interactive
                    .apply(endpoint.answer(request, peer))
                    .await;
                let mut response =
                    answer.unwrap_or_else(|Denial(status, text)| listener::text(status, text));
                if opened.elapsed() > REUSE_LIMIT
                    && response.status() != StatusCode::SWITCHING_PROTOCOLS
                {
                    response
                        .headers_mut()
                        .insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                Ok::<_, Infallible>(response)
            }
        });
        if let Err(error) = listener::builder()
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
            .await
        {
            debug!(%error, "kubelet connection ended");
        }
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        peer: Arc<Peer>,
    ) -> Result<Response, Denial> {
        if listener::has_too_many_headers(&request) {
            return Err(Denial::new(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "the headers are larger than 80 KiB",
            ));
        }
        let webhook = self.admission.webhook_at(request.uri().path());
        let limit = if webhook.is_some() {
            admission::MAX_REVIEW_BYTES
        } else {
            MAX_BODY_BYTES
        };
        if request.body().size_hint().lower() > limit as u64 {
            return Err(Denial::too_large(limit));
        }
        if let Some(webhook) = webhook {
            return self.admission.answer(webhook, request.into_body()).await;
        } else if request.uri().path() == requests::PATH {
            return self
                .requests
                .receive(&peer.certificates, request.into_body())
                .await;
        } else if metrics_api::serves(request.uri().path()) {
            return Ok(self
                .answer_metrics(&request.map(drop), &peer)
                .await
                .unwrap_or_else(Denial::into_status));
        }
        let user = self
            .auth
            .authenticate(&peer.certificates, request.headers())
            .await?;
        if let Some(page) = Page::of(&request) {
            let node = node_pages::node(&self.samples, &request);
            self.auth
                .authorize_page(
                    &user,
                    page.subresource(),
                    node.as_ref().map(ToString::to_string),
                )
                .await?;
            return page.answer(&self.samples, node).await;
        }
        let route = Route::parse(request.method(), request.uri());
        // Before the route's own error, so that nobody learns anything without permission to use a
        // kubelet.
        self.auth
            .authorize_stream(&user, route.as_ref().ok())
            .await?;
        let route = route?;
        let caller = user.username.unwrap_or_default();
        match self.streams.serve(&route, request, peer, caller).await {
            // kubectl tries to read the body as a Status. Plain text with a colon is valid YAML, and
            // would give it an empty one.
            Err(Denial(code, cause)) if !route.is_log() => {
                Ok(Denial(code, format!("unable to upgrade connection: {cause}")).into_status())
            }
            served => served,
        }
    }

    async fn answer_metrics(&self, request: &Request<()>, peer: &Peer) -> Result<Response, Denial> {
        let user = match self
            .auth
            .proxied_user(&peer.certificates, request.headers())
        {
            Some(user) => user,
            None => {
                self.auth
                    .authenticate(&peer.certificates, request.headers())
                    .await?
            }
        };
        metrics_api::answer(&self.auth, &self.samples, user, request).await
    }
}
