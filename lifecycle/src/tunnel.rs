//! A local port that leads to a pod's, through the host's API server.
//!
//! Unlike `kubectl port-forward`, each connection chooses its pod and has a stream of its own. So
//! neither a reset connection nor a replaced pod affects the next one.
//! <https://github.com/kubernetes/kubernetes/issues/111825>

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::Pod;
use kube::api::Portforwarder;
use kube::{Api, Client, Config};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use translate::json::Json;
use translate::marks::SERVES_API;

use crate::error::{During, Result, unmet};
use crate::host::Place;
use crate::objects::Metadata;

/// A container's port in the pods of one of the release's components.
#[derive(Clone, Copy)]
pub struct Destination {
    pub component: &'static str,
    pub container: &'static str,
    pub port: u16,
    /// Whether the syncer takes the connection while the tenant sleeps, so that a request wakes it.
    pub wakes: bool,
}

pub const API_SERVER: Destination = Destination {
    component: "control-plane",
    container: "kube-apiserver",
    port: 6443,
    wakes: false,
};
/// The API server as the tenant's users reach it.
pub const API: Destination = Destination {
    wakes: true,
    ..API_SERVER
};

impl Destination {
    /// The names of the pods in which the container is ready.
    pub async fn pods(self, place: &Place) -> Result<Vec<String>> {
        let serves = |pod: &&Value| {
            let mut statuses = ["initContainerStatuses", "containerStatuses"].into_iter();
            let status = statuses.find_map(|list| pod["status"][list].named(self.container));
            !pod.is_deleting() && status.is_some_and(|status| status["ready"] == true)
        };
        let pods = place
            .objects::<Pod>()
            .list(&place.selector(self.component))
            .await?;
        let mut ready: Vec<_> = pods.iter().filter(serves).cloned().collect();
        if ready.is_empty() && self.wakes {
            ready = place
                .objects::<Pod>()
                .list(&format!("{},{SERVES_API}", place.selector("syncer")))
                .await?;
            ready.retain(Metadata::is_ready);
        }
        Ok(ready.iter().map(|pod| pod.object_name().into()).collect())
    }

    /// One of them.
    pub async fn pod(self, place: &Place) -> Result<String> {
        let chosen = fastrand::choice(self.pods(place).await?);
        let none = || {
            unmet!(
                "{}'s {} is not ready; `podsyncer doctor {place}` says why",
                place.name,
                self.container
            )
        };
        chosen.ok_or_else(none)
    }

    pub async fn dial(self, place: &Place) -> Result<Stream> {
        Stream::open(place, &self.pod(place).await?, self.port).await
    }
}

/// One connection to a pod's port.
pub struct Stream {
    pub io: Box<dyn Duplex>,
    forwarder: Portforwarder,
}

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

impl Stream {
    pub async fn open(place: &Place, pod: &str, port: u16) -> Result<Self> {
        let pods = Api::<Pod>::namespaced(place.host.client.clone(), &place.namespace);
        let mut forwarder = pods
            .portforward(pod, &[port])
            .await
            .during(format!("forward a port of the pod {pod}"))?;
        let io = forwarder
            .take_stream(port)
            .ok_or_else(|| unmet!("the host opened no stream to the pod {pod}"))?;
        Ok(Self {
            io: Box::new(io),
            forwarder,
        })
    }

    /// Relays until either side closes. A failure shows at both ends as a closed connection.
    pub async fn relay(mut self, mut local: TcpStream) {
        let _ = local.set_nodelay(true);
        let _ = tokio::io::copy_bidirectional(&mut local, &mut self.io).await;
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}

/// Takes connections until it is dropped.
pub struct Tunnel {
    port: u16,
    task: JoinHandle<()>,
}

impl Tunnel {
    pub async fn open(place: &Place, destination: Destination) -> Result<Self> {
        let place = place.clone();
        Self::listen(move || {
            let place = place.clone();
            async move { destination.dial(&place).await }
        })
        .await
    }

    /// A tunnel to this very pod.
    pub async fn to_pod(place: &Place, pod: &str, port: u16) -> Result<Self> {
        let place = place.clone();
        let pod = pod.to_owned();
        Self::listen(move || {
            let place = place.clone();
            let pod = pod.clone();
            async move { Stream::open(&place, &pod, port).await }
        })
        .await
    }

    async fn listen<F>(dial: impl Fn() -> F + Send + 'static) -> Result<Self>
    where
        F: Future<Output = Result<Stream>> + Send + 'static,
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .during("listen on a local port")?;
        let port = listener
            .local_addr()
            .during("listen on a local port")?
            .port();
        let task = tokio::spawn(async move {
            while let Ok((local, _)) = listener.accept().await {
                let stream = dial();
                tokio::spawn(async move {
                    if let Ok(stream) = stream.await {
                        stream.relay(local).await;
                    }
                });
            }
        });
        Ok(Self { port, task })
    }

    pub fn url(&self) -> String {
        url(self.port)
    }

    /// A client with the credentials of `config`, and the tunnel in place of its server.
    pub fn client(&self, mut config: Config) -> Result<Client> {
        config.cluster_url = self.url().parse().during("make the tunnel's URL")?;
        config.proxy_url = None;
        config.default_retry = false;
        config.read_timeout = Some(std::time::Duration::from_secs(60));
        crate::client::new(config).during("load the release's credentials")
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The API server's URL through a tunnel. Its certificate covers this address.
pub fn url(port: u16) -> String {
    format!("https://127.0.0.1:{port}")
}
