//! The etcd in the control plane's pod, and the ways to it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use engine::Host;
use engine::cache::Cache;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client as HttpClient;
use hyper_util::rt::TokioExecutor;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client};
use tokio::time::timeout;
use tower::BoxError;
use translate::fields::{ContainerStatus, Json, PodStatus};
use translate::pod::status_of;
use translate::store::{Check, Limit, Quota, Reading, decoded_size, holds_json};
use translate::{HostName, Meta, Owner};

use crate::etcd::{self, OWN_ENDPOINT, Route};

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
        let is_ready = |container| status_of(&pod, container)[ContainerStatus::ready] == true;
        if !is_ready("etcd") || pod.metadata.is_deleting() {
            return None;
        }
        let host = pods.cluster.kube_client();
        Some(Self {
            set: pod.metadata.controller()?.clone(),
            container: status_of(&pod, "etcd")[ContainerStatus::containerID]
                .text()
                .into(),
            quota: Quota::of(&pod.metadata)?,
            has_api_server: is_ready("kube-apiserver"),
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
            self.client().await?.reclaim().await?;
            // What is deleted meanwhile may not be reclaimed yet, and so calls for another check.
            check.reading = Reading {
                deletions: reading.deletions,
                ..self.read().await?
            };
        }
        if check.reading.objects > self.quota.allows(Limit::Objects) {
            check.events = self.client().await?.count("/registry/events").await?;
        }
        if check.needs_measuring() {
            check.decoded = Some(measure(&self.client().await?).await?);
        }
        Ok(check)
    }

    async fn client(&self) -> Result<etcd::Client, BoxError> {
        let credentials = etcd::own_keys(&self.keys).await?;
        let pod = self.pod.name.clone();
        Route::new(self.on_host(), pod, OWN_ENDPOINT, credentials).map(etcd::Client::new)
    }
}

/// The decoded size of all custom resources and their definitions.
async fn measure(client: &etcd::Client) -> Result<u64, BoxError> {
    let mut size = 0;
    for directory in client
        .directories("/registry")
        .await?
        .iter()
        .filter(|it| holds_json(it))
    {
        let mut pages = client.pages(directory);
        while let Some(page) = pages.next().await? {
            for stored in page {
                size += decoded_size(&stored.key, &stored.value);
            }
        }
    }
    Ok(size)
}
