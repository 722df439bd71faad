//! The kubelet's pages about a whole Node, with only the tenant's pods on them.

use std::sync::Arc;

use engine::cluster::JSON;
use http::{Method, Request, StatusCode};
use serde_json::json;
use translate::Key;
use translate::usage::kubelet;

use super::Denial;
use super::listener::{self, Response};
use super::samples::Samples;
use crate::controllers::node_of;

#[derive(Clone, Copy)]
pub enum Page {
    Health,
    Pods,
    Metrics,
    Cadvisor,
    Summary,
}

impl Page {
    pub fn of<B>(request: &Request<B>) -> Option<Self> {
        match request.uri().path().trim_end_matches('/') {
            _ if request.method() != Method::GET => None,
            "/healthz" => Some(Self::Health),
            "/pods" => Some(Self::Pods),
            "/metrics/resource" => Some(Self::Metrics),
            "/metrics/cadvisor" => Some(Self::Cadvisor),
            "/stats/summary" => Some(Self::Summary),
            _ => None,
        }
    }

    /// The subresource of Nodes that a kubelet accepts for it, besides `proxy`.
    /// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/server/auth.go>
    pub fn subresource(self) -> &'static str {
        ["healthz", "pods", "metrics", "metrics", "stats"][self as usize]
    }

    pub(super) async fn answer(
        self,
        samples: &Samples,
        node: Option<Key>,
    ) -> Result<Response, Denial> {
        let found = node
            .as_ref()
            .and_then(|node| samples.nodes.record(node))
            .map(|node| Arc::unwrap_or_clone(node.metadata()));
        let unknown = || {
            Denial::new(
                StatusCode::NOT_FOUND,
                "all Nodes share this address; name one with ?node=NAME",
            )
        };
        let (content_type, body) = match self {
            Self::Health => ("text/plain; charset=utf-8", "ok".into()),
            Self::Pods => {
                found.ok_or_else(unknown)?;
                let pods: Vec<_> = samples
                    .pods
                    .select(|_, pod| node_of(pod) == node)
                    .iter()
                    .map(|(_, pod)| pod.open())
                    .collect();
                (
                    JSON,
                    json!({"apiVersion": "v1", "kind": "PodList", "metadata": {}, "items": pods})
                        .to_string(),
                )
            }
            Self::Metrics => (
                prometheus::TEXT_FORMAT,
                kubelet::resource_metrics(&samples.get().await?.node(found.ok_or_else(unknown)?)),
            ),
            Self::Cadvisor => (
                prometheus::TEXT_FORMAT,
                kubelet::cadvisor_metrics(&samples.get().await?.node(found.ok_or_else(unknown)?)),
            ),
            Self::Summary => (
                JSON,
                kubelet::summary(&samples.get().await?.node(found.ok_or_else(unknown)?))
                    .to_string(),
            ),
        };
        Ok(listener::full(StatusCode::OK, content_type, body))
    }
}

/// The Node that a request is for. An API server's proxy says which, and a direct caller must if
/// there are several.
pub fn node<B>(samples: &Samples, request: &Request<B>) -> Option<Key> {
    let forwarded = request
        .headers()
        .get("x-forwarded-uri")
        .and_then(|uri| uri.to_str().ok()?.strip_prefix("/api/v1/nodes/"));
    // The proxy takes `name`, `name:port` and `scheme:name:port`.
    // https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/apimachinery/pkg/util/net/port_split.go
    let proxied = forwarded
        .and_then(|rest| rest.split('/').next())
        .and_then(|id| id.rsplit(':').nth(usize::from(id.contains(':'))));
    let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let named = proxied.map(str::to_owned).or_else(|| {
        query
            .find(|(name, _)| name == "node")
            .map(|(_, node)| node.into_owned())
    });
    named.map(|name| Key::new("", &name)).or_else(|| {
        <[_; 1]>::try_from(samples.nodes.select(|_, _| true))
            .ok()
            .map(|[(only, _)]| only)
    })
}
