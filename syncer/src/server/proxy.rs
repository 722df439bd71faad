//! Forwards a request to the host pod's subresource, and copies bytes. The stream's protocol is
//! never parsed.
//!
//! So SPDY and WebSocket both work, but an error that the runtime sends inside an open stream keeps
//! its host names. Finding it would take parsing every frame, and inflating SPDY's compressed
//! headers.

use std::sync::Arc;

use engine::{Api, Builder, Host, Virtual, cluster};
use http::header::{CONNECTION, CONTENT_TYPE, UPGRADE};
use http::{HeaderMap, HeaderName, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use prometheus::{IntGauge, IntGaugeVec};
use tokio_util::io::InspectReader;
use tokio_util::task::TaskTracker;
use tower::BoxError;
use tracing::{debug, warn};
use translate::debug::ephemeral;
use translate::resources::POD;
use translate::{Config, Object, marks, pod};

use super::listener::{self, Response};
use super::{Denial, Peer, Route};
use crate::audit::{Activity, Audit, Stream};

const BUFFER: usize = 32 * 1024;

pub struct Proxy {
    config: Arc<Config>,
    pods: Api<Virtual>,
    host_pods: Api<Host>,
    audit: Arc<Audit>,
    open_streams: IntGaugeVec,
    pub streams: TaskTracker,
}

/// Counts a stream as open until it is dropped.
struct OpenStream(IntGauge);

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Proxy {
    pub fn new(builder: &Builder, config: Arc<Config>, audit: Arc<Audit>) -> Self {
        let types = ["logs", "exec", "attach", "portforward"];
        let open_streams = builder.metrics.gauges(
            "open_streams",
            "Streams through the kubelet endpoint.",
            "type",
            &types,
        );
        Self {
            config,
            pods: builder.api(POD),
            host_pods: builder.api(POD),
            audit,
            open_streams,
            streams: TaskTracker::new(),
        }
    }

    pub(super) async fn forward(
        &self,
        route: &Route,
        mut request: Request<Incoming>,
        peer: Arc<Peer>,
        caller: String,
    ) -> Result<Response, Denial> {
        let name = self.config.host_name(POD, &route.pod);
        // Live, because a cache may still show a pod whose name has passed to another.
        let (pod, host) = tokio::join!(self.pods.fetch(&route.pod), self.host_pods.fetch(&name));
        let missing = || {
            Denial::new(
                StatusCode::NOT_FOUND,
                format!("pod {:?} does not exist", route.pod.name()),
            )
        };
        let pod = pod
            .map_err(|error| unavailable(&error))?
            .ok_or_else(missing)?;
        if let Some(cause) = route
            .container
            .as_ref()
            .and_then(|container| ephemeral::refusal(&pod, container))
        {
            let status = if route.is_log() {
                StatusCode::OK
            } else {
                StatusCode::BAD_REQUEST
            };
            return Ok(listener::text(status, cause));
        }
        let host = check_owner(
            &self.config,
            route,
            &pod,
            host.map_err(|error| unavailable(&error))?,
        )?;

        let uri = format!(
            "{}?{}",
            self.host_pods.path(&name, route.subresource),
            route.query
        );
        let mut upstream = Request::builder().method(request.method()).uri(uri);
        if let Some(headers) = upstream.headers_mut() {
            *headers = protocol_headers(request.headers());
        }
        let gauge = self.open_streams.with_label_values(&[if route.is_log() {
            "logs"
        } else {
            route.subresource
        }]);
        gauge.inc();
        let open = (OpenStream(gauge), self.streams.token());
        let mut reply = self
            .host_pods
            .cluster
            .stream(upstream)
            .await
            .map_err(|error| denial(&self.config, &pod, &host, &error))?;
        let status = reply.status();
        let headers = protocol_headers(reply.headers());

        let mut response = if status == StatusCode::SWITCHING_PROTOCOLS {
            let near = hyper::upgrade::on(&mut request);
            let far = hyper::upgrade::on(&mut reply);
            let record = self.audit.opened(activity(route, Some(&pod)), caller);
            tokio::spawn(async move {
                let _held = (open, peer);
                if let Err(error) = tunnel(near, far, &record).await {
                    debug!(%error, "tunnel ended");
                }
            });
            Response::default()
        } else {
            let body = reply.into_body().map_err(move |error| {
                let _held = &open;
                BoxError::from(error)
            });
            Response::new(body.boxed_unsync())
        };
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Ok(response)
    }
}

/// A stream as the audit log shows it.
pub fn activity(route: &Route, pod: Option<&Object>) -> Activity {
    let name = route.container.clone().unwrap_or_default();
    let container = pod
        .and_then(|pod| pod::container(pod, &name))
        .unwrap_or(&serde_json::Value::Null);
    let mut activity = Activity {
        container: name,
        ..Activity::of_container(route.subresource, route.pod.clone(), container)
    };
    if route.subresource == "exec" {
        let words =
            form_urlencoded::parse(route.query.as_bytes()).filter(|(name, _)| name == "command");
        activity.command = words.map(|(_, word)| word.into_owned()).collect();
    }
    activity
}

/// A tenant's administrator passes authorization, so this check is what keeps them to their own
/// containers.
fn check_owner(
    config: &Config,
    route: &Route,
    pod: &Object,
    host: Option<Object>,
) -> Result<Object, Denial> {
    let name = route.pod.name();
    let host = host.filter(|host| marks::is_copy_of(config, &host.metadata, &pod.metadata.uid));
    let host = host.ok_or_else(|| {
        Denial::new(
            StatusCode::NOT_FOUND,
            format!("pod {name:?} is not on its node"),
        )
    })?;
    match &route.container {
        Some(container) if !pod::is_virtual_container(pod, &host, container) => {
            let text = format!("container {container:?} in pod {name:?} is not available");
            Err(Denial::new(StatusCode::NOT_FOUND, text))
        }
        _ => Ok(host),
    }
}

async fn tunnel(
    near: hyper::upgrade::OnUpgrade,
    far: hyper::upgrade::OnUpgrade,
    record: &Stream,
) -> Result<(), BoxError> {
    let (near, far) = tokio::try_join!(near, far)?;
    let mut near = InspectReader::new(TokioIo::new(near), |bytes| record.received(bytes));
    let mut far = InspectReader::new(TokioIo::new(far), |bytes| record.sent(bytes));
    tokio::io::copy_bidirectional_with_sizes(&mut near, &mut far, BUFFER, BUFFER).await?;
    Ok(())
}

/// Only what negotiates the stream crosses: never a credential or an impersonation header.
fn protocol_headers(headers: &HeaderMap) -> HeaderMap {
    let crosses = |name: &HeaderName| {
        [CONNECTION, UPGRADE, CONTENT_TYPE].contains(name)
            || name.as_str().starts_with("sec-websocket-")
            || matches!(
                name.as_str(),
                "x-stream-protocol-version" | "x-accepted-stream-protocol-versions"
            )
    };
    headers
        .iter()
        .filter(|(name, _)| crosses(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

/// The host's error, in virtual names.
fn denial(config: &Config, pod: &Object, host: &Object, error: &cluster::Error) -> Denial {
    let text = pod::name_map(config, pod, Some(&host.metadata)).translate(error.message());
    match error
        .code()
        .and_then(|code| StatusCode::from_u16(code).ok())
    {
        // It is the syncer that was turned away, not the caller.
        Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            warn!(%error, "the host refused a stream");
            Denial::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("the host refused: {text}"),
            )
        }
        Some(status) => Denial::new(status, text),
        None => unavailable(error),
    }
}

pub(super) fn unavailable(error: &cluster::Error) -> Denial {
    warn!(%error, "could not serve a kubelet request");
    Denial::new(
        StatusCode::SERVICE_UNAVAILABLE,
        format!("the {} cluster does not answer", error.side),
    )
}
