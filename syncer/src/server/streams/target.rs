//! The container that a session is in, and the ways to it through the host's API server.

use std::sync::Arc;

use engine::{Api, Host, cluster};
use http::header::{CONNECTION, UPGRADE};
use http::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use tracing::{debug, warn};
use translate::message::NameMap;
use translate::{Config, HostName, Object, pod};

use super::link::Link;
use super::message::Channels;
use super::spdy::{self, Spdy};
use crate::server::Denial;

/// Both pods are as they were when the request came.
pub struct Target {
    pub config: Arc<Config>,
    pub api: Arc<Api<Host>>,
    pub pod: Object,
    pub host: Object,
    /// Empty for a port-forward.
    pub container: String,
}

impl Target {
    pub fn name(&self) -> HostName {
        HostName::reported(&self.host.metadata.name)
    }

    /// A request for one of the host pod's subresources.
    pub fn request(&self, subresource: &str, query: &str) -> http::request::Builder {
        let path = self.api.path(&self.name(), subresource);
        Request::builder().uri(format!("{path}?{query}"))
    }

    pub async fn send(
        &self,
        request: http::request::Builder,
    ) -> Result<http::Response<Body>, Denial> {
        let reply = self.api.cluster.stream(request).await;
        reply.map_err(|error| self.denial(&error))
    }

    /// Starts an `exec` or an `attach`. It is always in SPDY: before Kubernetes 1.30, a WebSocket
    /// can't close its input.
    pub async fn open(
        &self,
        action: &str,
        channels: Channels,
        command: &[String],
    ) -> Result<Link, Denial> {
        let request = self
            .request(action, &channels.query(&self.container, command))
            .method("POST")
            .header(CONNECTION, "Upgrade")
            .header(UPGRADE, spdy::UPGRADE)
            .header(spdy::VERSION, spdy::VERSIONS[0]);
        let reply = self.send(request).await?;
        let [ours, theirs] = Link::pair();
        let connection = hyper::upgrade::on(reply).await.map_err(|error| {
            debug!(%error, "the host did not upgrade a stream");
            Denial::new(StatusCode::BAD_GATEWAY, "the host opened no stream")
        })?;
        tokio::spawn(theirs.drive(TokioIo::new(connection), Box::new(Spdy::client(channels))));
        Ok(ours)
    }

    /// The container's log until now.
    pub async fn log(&self) -> Result<Body, Denial> {
        let request = self.request("log", &format!("container={}", self.container));
        Ok(self.send(request).await?.into_body())
    }

    pub fn names(&self) -> NameMap<'_> {
        pod::name_map(&self.config, &self.pod, Some(&self.host.metadata))
    }

    /// The host's error, in virtual names.
    fn denial(&self, error: &cluster::Error) -> Denial {
        let text = self.names().translate(error.message());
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
            None => Denial::unavailable(error),
        }
    }
}
