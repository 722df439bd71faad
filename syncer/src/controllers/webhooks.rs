//! Registers the two admission webhooks in the virtual cluster.

mod exemptions;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use engine::cache::{Cache, Watch};
use engine::{Builder, Controller, Discovery, Error, Handle, Host, Priority, Reconcile, Virtual};
use model::Side;
use serde_json::json;
use sha2::{Digest, Sha256};
use translate::node::Endpoint;
use translate::pairing::HostRecord;
use translate::resources::{MUTATING_WEBHOOK, VALIDATING_WEBHOOK};
use translate::service::webhook::NAME;
use translate::{Config, HostName, Key, admission, marks, service};

pub use self::exemptions::Exemptions;
use crate::certificate::Certificate;
use crate::watches;

/// One of the two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Webhook {
    /// It gives a new Service the host's address, and completes a debug container.
    Mutating,
    /// It refuses and warns.
    Validating,
}

impl Webhook {
    pub const ALL: [Self; 2] = [Self::Mutating, Self::Validating];
}

/// Keeps one webhook's configuration.
pub struct Webhooks {
    pub which: Webhook,
    config: Arc<Config>,
    endpoint: Endpoint,
    certificate: Arc<Certificate>,
    configurations: Arc<Cache<Virtual>>,
    host_config_maps: Arc<Cache<Host>>,
    discovery: Discovery,
    /// Until it is set, a configuration that is missing stays so. The syncer's Service leads
    /// nowhere while it prepares, so each of its own writes would wait out the webhook's timeout.
    may_register: AtomicBool,
}

impl Webhooks {
    pub fn add(
        builder: &mut Builder,
        which: Webhook,
        config: &Arc<Config>,
        endpoint: &Endpoint,
        certificate: &Arc<Certificate>,
    ) -> Handle<Self> {
        let watch = match which {
            Webhook::Mutating => Watch::ours(MUTATING_WEBHOOK),
            Webhook::Validating => Watch::ours(VALIDATING_WEBHOOK),
        };
        let this = builder.add(watch.resource, |builder, _| Self {
            which,
            may_register: AtomicBool::new(false),
            config: config.clone(),
            endpoint: endpoint.clone(),
            certificate: certificate.clone(),
            discovery: Discovery::new(builder.cluster(Side::Virtual)),
            configurations: builder.watch(watch),
            host_config_maps: builder.watch(watches::HOST_CONFIG_MAPS),
        });
        this.on(&this.configurations, |_, queue, change| {
            queue.add(&(), change.priority());
        });
        this.on(&this.host_config_maps, |this, queue, change| {
            if change.name == HostRecord::name(&this.config) {
                queue.add(&(), Priority::Normal);
            }
        });
        this
    }

    pub fn allow_registration(&self) {
        self.may_register.store(true, Ordering::Relaxed);
    }

    /// Its secret path. No tenant pod can learn the UID of the host's record, and every replica
    /// can.
    pub fn path(&self) -> Option<String> {
        let record = self
            .host_config_maps
            .record(&HostRecord::name(&self.config))?;
        let root = if self.which == Webhook::Mutating {
            "services"
        } else {
            "policy"
        };
        Some(format!("/{root}/{:x}", Sha256::digest(record.uid())))
    }
}

impl Controller for Webhooks {
    type Key = ();

    async fn reconcile(&self, (): &(), _: &Reconcile) -> Result<(), Error> {
        let Endpoint { address, port } = &self.endpoint;
        let host = if address.contains(':') {
            format!("[{address}]")
        } else {
            address.clone()
        };
        let path = self.path().ok_or(Error::Waiting(
            "the host's record of the pairing is being made again",
        ))?;
        let url = format!("https://{host}:{port}{path}");
        let authority = STANDARD.encode(self.certificate.authority());
        let webhooks = match self.which {
            Webhook::Mutating => {
                let minor = self.discovery.known().await?.minor;
                let mut all = vec![service::webhook::webhook(&url, &authority)];
                all.extend(admission::completing_webhooks(&url, &authority, minor));
                all.into()
            }
            Webhook::Validating => admission::webhooks(&self.config, &url, &authority),
        };
        let key = Key::new("", NAME);
        let found = self.configurations.get_or_fetch(&key).await?;
        if found.is_none() && !self.may_register.load(Ordering::Relaxed) {
            return Ok(());
        }
        if !found.as_ref().is_some_and(|it| {
            *it.field("webhooks") == webhooks && marks::is_ours(&self.config, &it.metadata)
        }) {
            let wanted = json!({"metadata": marks::own(&self.config, &HostName::reported(NAME)), "webhooks": webhooks});
            self.configurations
                .upsert(&key, &wanted, found.as_ref().map(|found| &found.metadata))
                .await?;
        }
        Ok(())
    }
}
