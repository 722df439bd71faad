//! Forwards a request to the host pod's subresource, and copies bytes. The stream's protocol is never parsed.

use std::sync::Arc;

use http::header::{CONNECTION, CONTENT_TYPE, UPGRADE};
use http::{HeaderMap, HeaderName, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tower::BoxError;
use tracing::{debug, warn};
use translate::pod::{self, ephemeral};
use translate::{Kind, Object, marks};

use super::{Denial, Endpoint, Peer, Route};
use crate::cluster;
use crate::context::Context;
use crate::server::{self, Response};

const BUFFER: usize = 32 * 1024;

pub async fn forward(
    endpoint: &Endpoint,
    route: &Route,
    mut request: Request<Incoming>,
    peer: Arc<Peer>,
) -> Result<Response, Denial> {
    let cx = &endpoint.cx;
    let name = cx.settings.host_name(Kind::Pod, &route.pod);
    // Live, because a cache may still show a pod whose name has passed to another.
    let (pod, host) = tokio::join!(cx.tenant.pods.fetch(&route.pod), cx.host.pods.fetch(&name));
    let missing = || Denial::new(StatusCode::NOT_FOUND, format!("pod {:?} does not exist", route.pod.name()));
    let pod = pod.map_err(|error| unavailable(&error))?.ok_or_else(missing)?;
    if let Some(cause) = route.container.as_ref().and_then(|container| ephemeral::refusal(&pod, container)) {
        let status = if route.is_log() { StatusCode::OK } else { StatusCode::BAD_REQUEST };
        return Ok(server::text(status, cause));
    }
    let host = check_owner(route, &pod, host.map_err(|error| unavailable(&error))?)?;

    let uri = format!("{}?{}", cx.host.pods.path(&name, route.subresource), route.query);
    let mut upstream = Request::builder().method(request.method()).uri(uri);
    if let Some(headers) = upstream.headers_mut() {
        *headers = protocol_headers(request.headers());
    }
    let open = (cx.metrics.stream(if route.is_log() { "logs" } else { route.subresource }), endpoint.streams.token());
    let mut reply = cx.host.cluster.stream(upstream).await.map_err(|error| denial(cx, &pod, &host, &error))?;
    let (status, headers) = (reply.status(), protocol_headers(reply.headers()));

    let mut response = if status == StatusCode::SWITCHING_PROTOCOLS {
        let (near, far) = (hyper::upgrade::on(&mut request), hyper::upgrade::on(&mut reply));
        let batching = cx.batching.clone();
        tokio::spawn(async move {
            let _held = (open, peer, batching.hurry());
            if let Err(error) = tunnel(near, far).await {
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
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

/// A tenant's administrator passes authorization, so this check is what keeps them to their own containers.
fn check_owner(route: &Route, pod: &Object, host: Option<Object>) -> Result<Object, Denial> {
    let name = route.pod.name();
    let host = host.filter(|host| host.metadata.annotation(marks::UID) == Some(&pod.metadata.uid));
    let host = host.ok_or_else(|| Denial::new(StatusCode::NOT_FOUND, format!("pod {name:?} is not on its node")))?;
    match &route.container {
        Some(container) if !pod::is_tenants_container(pod, &host, container) => {
            let text = format!("container {container:?} in pod {name:?} is not available");
            Err(Denial::new(StatusCode::NOT_FOUND, text))
        }
        _ => Ok(host),
    }
}

async fn tunnel(near: hyper::upgrade::OnUpgrade, far: hyper::upgrade::OnUpgrade) -> Result<(), BoxError> {
    let (near, far) = tokio::try_join!(near, far)?;
    tokio::io::copy_bidirectional_with_sizes(&mut TokioIo::new(near), &mut TokioIo::new(far), BUFFER, BUFFER).await?;
    Ok(())
}

/// Only what negotiates the stream crosses: never a credential or an impersonation header.
fn protocol_headers(headers: &HeaderMap) -> HeaderMap {
    let crosses = |name: &HeaderName| {
        [CONNECTION, UPGRADE, CONTENT_TYPE].contains(name)
            || name.as_str().starts_with("sec-websocket-")
            || matches!(name.as_str(), "x-stream-protocol-version" | "x-accepted-stream-protocol-versions")
    };
    headers.iter().filter(|(name, _)| crosses(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The host's error, in virtual names.
fn denial(cx: &Context, pod: &Object, host: &Object, error: &cluster::Error) -> Denial {
    let text = pod::glossary(&cx.settings, pod, Some(&host.metadata)).translate(error.message());
    match error.code().and_then(|code| StatusCode::from_u16(code).ok()) {
        // It is the syncer that was turned away, not the caller.
        Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            warn!(%error, "the host refused a stream");
            Denial::new(StatusCode::INTERNAL_SERVER_ERROR, format!("the host refused: {text}"))
        }
        Some(status) => Denial::new(status, text),
        None => unavailable(error),
    }
}

pub(super) fn unavailable(error: &cluster::Error) -> Denial {
    warn!(%error, "could not serve a kubelet request");
    Denial::new(StatusCode::SERVICE_UNAVAILABLE, format!("the {} cluster does not answer", error.side))
}
