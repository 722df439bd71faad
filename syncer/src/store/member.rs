//! The etcd in the control plane's pod, and the ways to it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use engine::Host;
use engine::cache::Cache;
use http_body_util::BodyExt;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::client::legacy::Client as HttpClient;
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::client::{Body, ConfigExt};
use kube::{Api, Client, Config};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tower::BoxError;
use translate::fields::{ContainerStatus, Json, PodStatus};
use translate::store::{Check, Limit, Quota, Reading, decoded_size, holds_json};
use translate::{HostName, Meta, Owner};

use crate::control_plane::ready_container;
use crate::etcd::{self, Gateway};

const CLIENT_PORT: u16 = 2379;
const METRICS_PORT: u16 = 2381;
const READ_LIMIT: Duration = Duration::from_secs(10);

pub struct Member {
    pub pod: Meta,
    /// The pod's StatefulSet.
    pub set: Owner,
    /// The ID of its container, which changes when it restarts.
    pub container: String,
    pub quota: Quota,
    /// Whether the API server beside it is ready.
    pub has_api_server: bool,
    address: IpAddr,
    host: Client,
    namespace: String,
    keys: keys::Store,
}

impl Member {
    /// None unless it runs, and is the chart's own.
    pub fn find(pods: &Cache<Host>, namespace: &str, prefix: &str) -> Option<Self> {
        let pod = pods.get(&HostName::reported(&format!("{prefix}-control-plane-0")))?;
        let etcd = ready_container(&pod, "etcd").filter(|_| !pod.metadata.is_deleting())?;
        let host = pods.cluster.kube_client();
        Some(Self {
            set: pod.metadata.controller()?.clone(),
            container: etcd[ContainerStatus::containerID].text().into(),
            quota: Quota::of(&pod.metadata)?,
            has_api_server: ready_container(&pod, "kube-apiserver").is_some(),
            address: pod.status[PodStatus::podIP].text().parse().ok()?,
            keys: keys::Store::new(host.clone(), namespace, prefix),
            host,
            namespace: namespace.into(),
            pod: pod.metadata,
        })
    }

    pub fn on_host<K: kube::Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.host.clone(), &self.namespace)
    }

    /// Reads its metrics and its health, from the one port that it opens to the network.
    pub async fn read(&self) -> Result<Reading, BoxError> {
        let client = HttpClient::builder(TokioExecutor::new()).build_http::<String>();
        let get = async |path: &str| -> Result<_, BoxError> {
            let url = format!(
                "http://{}{path}",
                SocketAddr::new(self.address, METRICS_PORT)
            );
            let (head, body) = client.get(url.parse()?).await?.into_parts();
            Ok((head.status, body.collect().await?.to_bytes()))
        };
        let passes = async |path: &str| {
            Ok::<_, BoxError>(timeout(READ_LIMIT, get(path)).await??.0.is_success())
        };
        // Before 3.5, etcd does not say why it is unhealthy.
        // https://github.com/etcd-io/etcd/pull/11983
        let is_alarmed = !passes("/health?serializable=true").await?
            && passes("/health?serializable=true&exclude=NOSPACE").await?;
        let (_, metrics) = timeout(READ_LIMIT, get("/metrics")).await??;
        let reading = Reading::parse(str::from_utf8(&metrics)?, is_alarmed);
        Ok(reading.map_err(|name| format!("etcd has no metric {name}"))?)
    }

    /// Reclaims its space and measures its content, as far as the verdict needs that.
    pub async fn check(&self, reading: Reading) -> Result<Check, BoxError> {
        let mut check = Check {
            quota: self.quota,
            reading,
            events: 0,
            decoded: None,
        };
        if reading.needs_reclaiming(self.quota) {
            self.gateway().await?.reclaim().await?;
            // What is deleted meanwhile may not be reclaimed yet, and so calls for another check.
            check.reading = Reading {
                deletions: reading.deletions,
                ..self.read().await?
            };
        }
        if check.reading.objects > self.quota.allows(Limit::Objects) {
            check.events = self.gateway().await?.count("/registry/events").await?;
        }
        if check.needs_measuring() {
            check.decoded = Some(measure(&self.gateway().await?).await?);
        }
        Ok(check)
    }

    /// etcd takes calls only on the pod's loopback address, so they go through a forwarded port.
    async fn gateway(&self) -> Result<Gateway, BoxError> {
        let mut config = Config::new(format!("https://{}", Ipv4Addr::LOCALHOST).parse()?);
        etcd::sign_in(&mut config, etcd::own_keys(&self.keys).await?);
        let line = Arc::new(Line {
            pods: self.on_host(),
            pod: self.pod.name.clone(),
            tls: Arc::new(config.rustls_client_config()?).into(),
            open: Mutex::default(),
        });
        Ok(Gateway(Client::new(
            tower::service_fn(move |request| line.clone().send(request)),
            "",
        )))
    }
}

/// The decoded size of all custom resources and their definitions.
async fn measure(gateway: &Gateway) -> Result<u64, BoxError> {
    let mut size = 0;
    for directory in gateway
        .directories("/registry")
        .await?
        .iter()
        .filter(|it| holds_json(it))
    {
        let mut pages = gateway.pages(directory);
        while let Some(page) = pages.next().await? {
            for stored in page {
                size += decoded_size(&stored.key, &STANDARD.decode(&stored.value)?);
            }
        }
    }
    Ok(size)
}

/// One connection to etcd, which is made again if it has closed.
struct Line {
    pods: Api<Pod>,
    pod: String,
    tls: TlsConnector,
    open: Mutex<Option<SendRequest<Body>>>,
}

impl Line {
    async fn send(
        self: Arc<Self>,
        mut request: http::Request<Body>,
    ) -> Result<http::Response<hyper::body::Incoming>, BoxError> {
        request.headers_mut().insert(
            http::header::HOST,
            http::HeaderValue::from_static("localhost"),
        );
        let mut open = self.open.lock().await;
        if let Some(sender) = open.as_mut()
            && sender.ready().await.is_ok()
        {
            return Ok(sender.send_request(request).await?);
        }
        Ok(open
            .insert(self.dial().await?)
            .send_request(request)
            .await?)
    }

    async fn dial(&self) -> Result<SendRequest<Body>, BoxError> {
        let mut forwarder = self.pods.portforward(&self.pod, &[CLIENT_PORT]).await?;
        let stream = forwarder
            .take_stream(CLIENT_PORT)
            .ok_or("the host opened no stream to etcd")?;
        let stream = self
            .tls
            .connect(IpAddr::from(Ipv4Addr::LOCALHOST).into(), stream)
            .await?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(async move {
            // A failure shows in the call that it cuts off.
            let _ = connection.await;
            forwarder.abort();
        });
        Ok(sender)
    }
}
