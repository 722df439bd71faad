//! The network between one process and the two servers.

use std::sync::Arc;
use std::time::Duration;

use engine::cluster::Cluster;
use engine::{Builder, Metrics};
use fake_api::Server;
use model::Side;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use translate::Config;

use crate::simulation::world::Clusters;

#[derive(Clone, Default)]
pub struct Link {
    /// From the moment of a crash, none of the process's calls gets any further.
    pub crashed: CancellationToken,
    /// Until then, each new call to the host goes unanswered.
    cut_until: Arc<Mutex<Option<Instant>>>,
}

impl Link {
    /// A builder with no controllers yet.
    pub fn builder(&self, config: &Config, clusters: &Clusters, user: &str) -> Builder {
        let metrics = Arc::<Metrics>::default();
        let connect = |side, server: &Server| {
            Cluster::with_client(
                side,
                self.client(side, server.as_user(user)),
                metrics.clone(),
            )
        };
        let virtual_cluster = connect(Side::Virtual, &clusters.virtual_cluster);
        Builder::new(
            config.tenancy.clone(),
            virtual_cluster,
            connect(Side::Host, &clusters.host),
        )
    }

    pub fn cut_off_host(&self, length: Duration) {
        *self.cut_until.lock() = Some(Instant::now() + length);
    }

    fn client(&self, side: Side, server: Server) -> kube::Client {
        let link = self.clone();
        let call = move |request: http::Request<kube::client::Body>| {
            let is_cut = side == Side::Host
                && link
                    .cut_until
                    .lock()
                    .is_some_and(|until| Instant::now() < until);
            let reply = server.clone().oneshot(request);
            let crashed = link.crashed.clone();
            async move {
                tokio::select! {
                    biased;
                    () = crashed.cancelled() => Err(std::io::ErrorKind::ConnectionAborted.into()),
                    reply = reply, if !is_cut => reply,
                }
            }
        };
        kube::Client::new(tower::service_fn(call), "default")
    }
}
