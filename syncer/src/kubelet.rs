//! The HTTPS listener that the virtual API server takes for a kubelet. It serves the admission webhooks too.

mod admission;
mod auth;
mod certificate;
mod issue;
mod proxy;
mod route;
mod tls;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, StatusCode};
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;
use tracing::debug;

use self::auth::Gate;
pub use self::certificate::{Certificate, CertificateError};
pub use self::route::ONLY_STREAMS;
use self::route::Route;
pub use self::tls::provider;
use crate::cluster::Precedence;
use crate::context::Context;
use crate::server::{self, Response};

const MAX_CONNECTIONS: usize = 512;
const MAX_BODY_BYTES: usize = 1024 * 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a request is not served: the status and text of the answer.
struct Denial(StatusCode, String);

impl Denial {
    fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self(status, text.into())
    }

    fn too_large() -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 1 MiB")
    }
}

/// One client's connection.
struct Peer {
    /// As presented, not yet verified.
    certificates: Vec<CertificateDer<'static>>,
    /// Held for as long as the connection, or the tunnel that it becomes.
    _slot: OwnedSemaphorePermit,
}

pub struct Endpoint {
    cx: Arc<Context>,
    acceptor: TlsAcceptor,
    gate: Gate,
    /// Open streams, which a drain waits for.
    streams: TaskTracker,
}

impl Endpoint {
    pub fn new(cx: Arc<Context>, streams: TaskTracker) -> Result<Arc<Self>, rustls::Error> {
        Ok(Arc::new(Self { acceptor: tls::acceptor(cx.certificate.clone())?, cx, gate: Gate::default(), streams }))
    }

    /// Accepts connections until the future is dropped.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let (stream, slot) = server::accept(&self.cx, &listener, &slots).await;
            tokio::spawn(self.clone().connection(stream, slot));
        }
    }

    async fn connection(self: Arc<Self>, stream: TcpStream, slot: OwnedSemaphorePermit) {
        let hurry = self.cx.batching.hurry();
        let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream)).await else {
            return self.cx.metrics.error("handshake");
        };
        drop(hurry);
        let certificates = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let peer = Arc::new(Peer { certificates, _slot: slot });
        let service = service_fn(|request| {
            let (endpoint, peer) = (self.clone(), peer.clone());
            async move {
                let _hurry = endpoint.cx.batching.hurry();
                let answer = Precedence::Interactive.apply(endpoint.answer(request, peer)).await;
                Ok::<_, Infallible>(answer.unwrap_or_else(|Denial(status, text)| server::text(status, text)))
            }
        });
        if let Err(error) = server::http().serve_connection(TokioIo::new(stream), service).with_upgrades().await {
            debug!(%error, "kubelet connection ended");
        }
    }

    async fn answer(&self, request: Request<Incoming>, peer: Arc<Peer>) -> Result<Response, Denial> {
        if server::has_too_many_headers(&request) {
            return Err(Denial::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "the headers are larger than 80 KiB"));
        }
        if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(Denial::too_large());
        }
        if let Some(webhook) = admission::webhook_at(&self.cx, request.uri().path()) {
            return admission::answer(&self.cx, webhook, request.into_body()).await;
        }
        let user = self.gate.authenticate(&self.cx, &peer.certificates, request.headers()).await?;
        let route = Route::parse(request.method(), request.uri());
        // Before the route's own error, so that nobody learns anything without leave to use a kubelet.
        self.gate.authorize(&self.cx, &user, route.as_ref().ok()).await?;
        proxy::forward(self, &route?, request, peer).await
    }
}
