//! Serves logs, exec, attach and port-forward from the host pod's subresources.
//!
//! Logs and port-forwards are copied. For an exec or an attach, podsyncer is the server of the user's
//! stream and the client of the host's, so that it can lend a shell, add what was missed, say why a
//! session ends, and record it.

mod backlog;
mod handshake;
mod link;
mod message;
mod screen;
mod session;
mod shell;
mod spdy;
mod target;
#[cfg(test)]
mod tests;
mod tunnel;
mod websocket;

use std::sync::Arc;

use engine::cluster::CallPriority;
use engine::{Api, Builder, Host, Virtual};
use http::header::{CONNECTION, CONTENT_TYPE, UPGRADE};
use http::{HeaderMap, HeaderName, Request, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Event;
use parking_lot::Mutex;
use prometheus::{IntGauge, IntGaugeVec};
use tokio_util::task::TaskTracker;
use tower::BoxError;
use tracing::debug;
use translate::debug::ephemeral;
use translate::debug::session::is_debugger;
use translate::json::Json;
use translate::resources::POD;
use translate::{Config, Key, Object, Resource, marks, pod};

use self::link::Link;
use self::message::Channels;
use self::screen::Screen;
use self::session::Session;
use self::shell::Programs;
use self::target::Target;
use super::listener::{self, Response};
use super::{Denial, Peer, Route};
use crate::audit::{Activity, Audit, Entry, Trail};
use crate::controllers::{Controllers, Lenders};
use crate::recording::{Cast, Recordings};

pub struct Streams {
    config: Arc<Config>,
    pods: Api<Virtual>,
    host_pods: Arc<Api<Host>>,
    events: Api<Virtual>,
    /// The last event that was written, which a script's next exec would only repeat.
    last_event: Mutex<Option<Key>>,
    audit: Arc<Audit>,
    lenders: Arc<Lenders>,
    programs: Programs,
    recordings: Option<Arc<Recordings>>,
    open: IntGaugeVec,
    pub tracker: TaskTracker,
}

/// Counts a stream as open until it is dropped.
struct OpenStream(IntGauge);

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Streams {
    pub fn new(
        builder: &Builder,
        config: Arc<Config>,
        controllers: &Controllers,
        recordings: Option<Arc<Recordings>>,
    ) -> Arc<Self> {
        let types = ["logs", "exec", "attach", "portforward"];
        let open = builder.metrics.gauges(
            "open_streams",
            "Streams through the kubelet endpoint.",
            "type",
            &types,
        );
        Arc::new(Self {
            config,
            pods: builder.api(POD),
            host_pods: Arc::new(builder.api(POD)),
            events: builder.api(Resource::of::<Event>()),
            last_event: Mutex::default(),
            audit: controllers.audit.clone(),
            lenders: controllers.pods.admission.lenders.clone(),
            programs: Programs::default(),
            recordings,
            open,
            tracker: TaskTracker::new(),
        })
    }

    pub(super) async fn serve(
        self: &Arc<Self>,
        route: &Route,
        request: Request<Incoming>,
        peer: Arc<Peer>,
        caller: String,
    ) -> Result<Response, Denial> {
        let target = match self.target(route).await {
            // The cause of a refusal serves as the container's log.
            Err(Denial(StatusCode::BAD_REQUEST, cause)) if route.is_log() => {
                return Ok(listener::text(StatusCode::OK, cause));
            }
            found => found?,
        };
        let kind = if route.is_log() {
            "logs"
        } else {
            route.subresource
        };
        let gauge = self.open.with_label_values(&[kind]);
        gauge.inc();
        let held = (OpenStream(gauge), self.tracker.token(), peer);
        let activity = activity(route, Some(&target.pod));
        if route.is_log() {
            return self.log(route, target, activity, caller, held).await;
        }

        let trail = || self.audit.opened(activity.clone(), caller.clone());
        let served = match route.subresource {
            "portforward" => self.forward(route, &target, request, trail, held).await,
            _ => {
                self.converse(route, target, request, &activity, trail, held)
                    .await
            }
        };
        served.inspect_err(|Denial(_, cause)| {
            self.audit
                .not_done(activity.clone(), Some(caller.clone()), cause);
        })
    }

    async fn target(&self, route: &Route) -> Result<Target, Denial> {
        let name = self.config.host_name(POD, &route.pod);
        // Live, because a cache may still show a pod whose name has passed to another.
        let (pod, host) = tokio::join!(self.pods.fetch(&route.pod), self.host_pods.fetch(&name));
        let pod = pod.map_err(|error| Denial::unavailable(&error))?;
        let pod = pod.ok_or_else(|| {
            let text = format!("pod {:?} does not exist", route.pod.name());
            Denial::new(StatusCode::NOT_FOUND, text)
        })?;
        let container = route.container.clone().unwrap_or_default();
        if let Some(cause) = ephemeral::refusal(&pod, &container) {
            return Err(Denial::new(StatusCode::BAD_REQUEST, cause));
        }
        let host = host.map_err(|error| Denial::unavailable(&error))?;
        Ok(Target {
            config: self.config.clone(),
            api: self.host_pods.clone(),
            host: check_owner(&self.config, route, &pod, host)?,
            pod,
            container,
        })
    }

    async fn log(
        &self,
        route: &Route,
        target: Target,
        activity: Activity,
        caller: String,
        held: impl Send + 'static,
    ) -> Result<Response, Denial> {
        let reply = target.send(target.request("log", &route.query)).await?;
        let (parts, body) = reply.into_parts();
        // kubectl shows the log of a debug container that has ended before it could attach.
        let mut cast = None;
        if is_debugger(&target.host, &target.container) {
            cast = self.record(&activity).await?;
        }
        let body = body.map_err(move |error| {
            let _held = &held;
            BoxError::from(error)
        });
        let mut response = Response::new(match cast {
            Some(cast) => {
                self.audit.opened(activity, caller).recorded(&cast);
                cast.tee(body.boxed_unsync())
            }
            None => body.boxed_unsync(),
        });
        *response.status_mut() = parts.status;
        *response.headers_mut() = protocol_headers(&parts.headers);
        Ok(response)
    }

    async fn forward(
        self: &Arc<Self>,
        route: &Route,
        target: &Target,
        mut request: Request<Incoming>,
        trail: impl FnOnce() -> Trail,
        held: impl Send + 'static,
    ) -> Result<Response, Denial> {
        let mut upstream = target
            .request(route.subresource, &route.query)
            .method(request.method());
        if let Some(headers) = upstream.headers_mut() {
            *headers = protocol_headers(request.headers());
        }
        let reply = target.send(upstream).await?;
        let headers = protocol_headers(reply.headers());
        let host = hyper::upgrade::on(reply).await;
        let host =
            host.map_err(|_| Denial::new(StatusCode::BAD_GATEWAY, "the host opened no stream"))?;

        let trail = trail();
        self.announce(&trail, target);
        let ports = form_urlencoded::parse(route.query.as_bytes());
        for (_, list) in ports {
            list.split(',').for_each(|port| trail.connected(port));
        }
        let is_spdy = headers.get(UPGRADE).is_some_and(|it| it == spdy::UPGRADE);
        let user = hyper::upgrade::on(&mut request);
        tokio::spawn(async move {
            let _held = held;
            if let Ok(user) = user.await {
                tunnel::run(TokioIo::new(user), TokioIo::new(host), is_spdy, &trail).await;
            }
            trail.end(Entry::ended(None, None));
        });
        Ok(switching(headers))
    }

    async fn converse(
        self: &Arc<Self>,
        route: &Route,
        target: Target,
        mut request: Request<Incoming>,
        activity: &Activity,
        trail: impl FnOnce() -> Trail,
        held: impl Send + 'static,
    ) -> Result<Response, Denial> {
        let channels = Channels::of(&route.query);
        let (protocol, headers) = handshake::negotiate(request.headers(), channels)?;
        // Before the program starts, in case the recording is required.
        let cast = self.record(activity).await?;
        let session = Session {
            streams: self.clone(),
            target,
            action: route.subresource,
            command: route.command(),
            channels,
        };
        let opened = session.open().await?;

        let trail = trail();
        self.announce(&trail, &session.target);
        if let Some(cast) = &cast {
            trail.recorded(cast);
        }
        let user = hyper::upgrade::on(&mut request);
        let [ours, theirs] = Link::pair();
        let screen = Screen {
            user: ours.outgoing,
            channels,
            trail,
            cast,
        };
        let connection = async move {
            if let Ok(user) = user.await {
                theirs.drive(TokioIo::new(user), protocol).await;
            }
        };
        let session = CallPriority::Interactive.apply(session.run(opened, screen, ours.incoming));
        tokio::spawn(async move {
            let _held = held;
            tokio::join!(connection, Box::pin(session));
        });
        Ok(switching(headers))
    }

    async fn record(&self, activity: &Activity) -> Result<Option<Cast>, Denial> {
        let Some(recordings) = &self.recordings else {
            return Ok(None);
        };
        let started = recordings.start(activity.subject()).await;
        started.map_err(|cause| Denial::new(StatusCode::SERVICE_UNAVAILABLE, cause))
    }

    /// Gives the pod an event that says who is in it. It does not go through the recorder, which
    /// runs only on the leader.
    fn announce(self: &Arc<Self>, trail: &Trail, target: &Target) {
        let this = self.clone();
        let event = trail.event(target.pod.metadata.clone());
        tokio::spawn(async move {
            let event = event.await;
            let metadata = &event["metadata"];
            let key = Key::new(metadata["namespace"].text(), metadata.name());
            let is_new = this.last_event.lock().replace(key.clone()).as_ref() != Some(&key);
            if is_new && let Err(error) = this.events.create(&key, &event).await {
                debug!(%error, "could not record a session's event");
            }
        });
    }
}

fn switching(headers: HeaderMap) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    *response.headers_mut() = headers;
    response
}

/// A stream as the audit log shows it.
pub fn activity(route: &Route, pod: Option<&Object>) -> Activity {
    let name = route.container.clone().unwrap_or_default();
    let container = pod.and_then(|pod| pod::container(pod, &name));
    let container = container.unwrap_or(&serde_json::Value::Null);
    let mut activity = Activity {
        container: name,
        ..Activity::of_container(route.subresource, route.pod.clone(), container)
    };
    if route.subresource == "exec" {
        activity.command = route.command();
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
