//! The EndpointSlice that leads pods to the virtual API server. Its endpoints come from the
//! operator's settings, never from the virtual cluster. If those settings give a selector, the host
//! keeps the slices, and this one is removed.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use engine::mirror::Mirror;
use engine::{Builder, Controller, Error, Handle, Host, Reconcile};
use translate::service::{Reserved, endpoints};
use translate::{Config, Deletion, Refusal, resources};

use super::services::{Services, reserved_address};
use crate::watches;

/// How often the virtual API server's name is looked up again.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(15);

pub struct ApiSlice {
    config: Arc<Config>,
    /// `--api-endpoint`.
    server: Option<String>,
    slices: Arc<Mirror<Host>>,
    services: Handle<Services>,
}

impl ApiSlice {
    pub fn add(
        builder: &mut Builder,
        config: &Arc<Config>,
        server: Option<String>,
        services: &Handle<Services>,
    ) -> Handle<Self> {
        let this = builder.add(resources::ENDPOINT_SLICE, |builder, _| Self {
            config: config.clone(),
            server,
            slices: Mirror::new(builder, &endpoints::DESCRIPTOR, watches::HOST_SLICES),
            services: builder.depends_on(services),
        });
        this.on(&this.slices, |this, queue, change| {
            if change.name == endpoints::api_name(&this.config) {
                queue.add(&(), change.priority());
            }
        });
        this
    }
}

impl Controller for ApiSlice {
    type Key = ();

    async fn reconcile(&self, (): &(), run: &Reconcile) -> Result<(), Error> {
        let name = endpoints::api_name(&self.config);
        if self.config.api_pods.is_some() {
            self.services.require(&Reserved::Api.key()).await?;
            if let Some(found) = self.slices.get(&name) {
                self.slices
                    .delete(
                        &name,
                        &Deletion::of(&found.metadata, "its Service now has a selector"),
                    )
                    .await?;
            }
            return Ok(());
        }
        let server = self
            .server
            .clone()
            .unwrap_or_else(|| self.services.originals.cluster.authority());
        let unusable = |cause: &str| {
            let message = format!(
                "pods can't reach the virtual API server at {server}: {cause}; set --api-endpoint"
            );
            Error::blocked(Refusal::UNSUPPORTED, message)
        };
        let found = tokio::net::lookup_host(&server)
            .await
            .map_err(|error| unusable(&error.to_string()))?;
        let mut servers: Vec<SocketAddr> =
            found.filter(|server| !server.ip().is_loopback()).collect();
        servers.sort();
        servers.dedup();

        let is_ipv6 = reserved_address(&self.services, Reserved::Api)
            .await?
            .contains(':');
        let wanted = endpoints::api_slice(&self.config, &servers, is_ipv6);
        let wanted = wanted
            .ok_or_else(|| unusable("it has no address of the host's family but a loopback one"))?;
        self.slices
            .converge(run, &name, Some(&wanted), self.slices.get(&name))
            .await?;
        run.requeue_after(LOOKUP_INTERVAL);
        Ok(())
    }
}
