//! Takes the virtual API server's place while the tenant sleeps.
//!
//! It must speak TLS itself, since a client gives a handshake only ten seconds. It holds a request
//! until the API server is ready, and then answers as an API server does while it starts: 429, with
//! `Retry-After`. The client's next connection reaches the real one, through the Service or through
//! here. No request is ever passed on.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use engine::Metrics;
use engine::cluster::JSON;
use http::header::{AUTHORIZATION, RETRY_AFTER, WARNING};
use http::{HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::sign::SingleCertAndKey;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tower::BoxError;
use tracing::info;

use super::listener::{self, Response};
use super::{HANDSHAKE_TIMEOUT, auth, tls};
use crate::api_server::PORT;
use crate::certificate::certified_key;
use crate::sleep::Sleep;

const MAX_CONNECTIONS: usize = 256;
/// Short enough for a proxy's time limit. A Go client comes back ten times.
const LONGEST_HOLD: Duration = Duration::from_secs(25);
/// The most that an API server takes.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/apiserver/pkg/server/config.go>
const MAX_BODY_BYTES: usize = 3 << 20;

pub struct WakeListener {
    sleep: Arc<Sleep>,
    /// The API server's TLS, and the CA of its clients. None until the keys have been read.
    identity: Mutex<Option<(TlsAcceptor, Arc<str>)>>,
}

impl WakeListener {
    pub fn new(sleep: Arc<Sleep>) -> Arc<Self> {
        Arc::new(Self {
            sleep,
            identity: Mutex::default(),
        })
    }

    pub fn set_keys(&self, serving: &keys::KeyPair, client_ca: &str) -> Result<(), BoxError> {
        let key = SingleCertAndKey::from(certified_key(&serving.certificate, &serving.key)?);
        *self.identity.lock() = Some((tls::acceptor(Arc::new(key))?, client_ca.into()));
        Ok(())
    }

    pub async fn serve(self: Arc<Self>, metrics: Arc<Metrics>, socket: TcpListener) -> Infallible {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let (stream, slot) = listener::accept(&metrics, &socket, &slots).await;
            let this = self.clone();
            // Whatever goes wrong, the client sees a closed connection.
            tokio::spawn(async move { drop((this.connection(stream).await, slot)) });
        }
    }

    async fn connection(&self, mut stream: TcpStream) -> Result<(), BoxError> {
        if let Some(address) = self.sleep.status().api_server {
            let mut server =
                timeout(HANDSHAKE_TIMEOUT, TcpStream::connect((address, PORT))).await??;
            server.set_nodelay(true)?;
            return Ok(tokio::io::copy_bidirectional(&mut stream, &mut server)
                .await
                .map(drop)?);
        }
        let Some((acceptor, client_ca)) = self.identity.lock().clone() else {
            return Ok(());
        };
        let stream = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await??;
        let chain: Vec<CertificateDer> = stream
            .get_ref()
            .1
            .peer_certificates()
            .unwrap_or_default()
            .to_vec();
        let user = auth::certified_user(&client_ca, &chain).and_then(|user| user.username);
        // The API server takes these, and we can't check them.
        let user = user.or_else(|| {
            chain
                .first()
                .filter(|leaf| tls::is_version_1(leaf))
                .map(|_| "unverified".into())
        });
        let service = service_fn(async |request| {
            Ok::<_, Infallible>(self.answer(request, user.as_deref()).await)
        });
        Ok(listener::builder()
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service)
            .await?)
    }

    /// `user` is the holder of a client certificate. Only the API server can check a token, so any
    /// token wakes it.
    async fn answer(&self, request: Request<Incoming>, user: Option<&str>) -> Response {
        let first_segment = request.uri().path().split('/').nth(1).unwrap_or_default();
        let scheme = request
            .headers()
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let has_token = scheme.is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        if matches!(first_segment, "healthz" | "livez" | "readyz") {
            return listener::text(StatusCode::OK, "ok");
        } else if user.is_none() && !has_token {
            return status(StatusCode::UNAUTHORIZED, "Unauthorized", "Unauthorized");
        } else if first_segment == "metrics" || user == Some(keys::SYNCER) {
            return status(
                StatusCode::SERVICE_UNAVAILABLE,
                "ServiceUnavailable",
                "the cluster is asleep",
            );
        }
        // A connection that is closed with unread data is reset, and the client would miss the
        // answer.
        let mut body = Limited::new(request.into_body(), MAX_BODY_BYTES);
        let discard = async { while body.frame().await.is_some_and(|frame| frame.is_ok()) {} };
        if let Some(time) = self.sleep.expired() {
            let _ = timeout(LONGEST_HOLD, discard).await;
            return expired(time);
        }
        info!(user, "a request waits for the API server");
        let is_ready = timeout(LONGEST_HOLD, async {
            tokio::join!(discard, self.sleep.wake())
        })
        .await
        .is_ok();
        let mut response = status(
            StatusCode::TOO_MANY_REQUESTS,
            "TooManyRequests",
            "the cluster is waking; try again",
        );
        response
            .headers_mut()
            .insert(RETRY_AFTER, HeaderValue::from(u16::from(!is_ready)));
        response
    }
}

fn expired(time: Timestamp) -> Response {
    let message = format!(
        "this cluster expired at {time}; its operator can give it more time with `podsyncer extend`"
    );
    let mut response = status(StatusCode::FORBIDDEN, "Forbidden", &message);
    // kubectl drops the message of an error in discovery, but prints a warning.
    // https://kubernetes.io/blog/2020/09/03/warnings/
    if let Ok(warning) = HeaderValue::try_from(format!("299 - \"{message}\"")) {
        response.headers_mut().insert(WARNING, warning);
    }
    response
}

fn status(code: StatusCode, reason: &str, message: &str) -> Response {
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": reason, "message": message, "code": code.as_u16(),
    });
    listener::full(code, JSON, status.to_string())
}
