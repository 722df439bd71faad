//! Carries out [`translate::migrate`].

use std::sync::Arc;

use engine::cache::Cache;
use engine::{Builder, Handle, Host, Virtual, cluster};
use serde_json::Value;
use tracing::{info, warn};
use translate::{Config, Object, marks, migrate};

use super::services::Services;
use crate::watches;

/// The merge patch for a copy, given its original.
type Upgrade = fn(&Config, &Object, &Object) -> Option<Value>;

pub struct Migration {
    config: Arc<Config>,
    pods: Arc<Cache<Virtual>>,
    host_pods: Arc<Cache<Host>>,
    services: Handle<Services>,
}

impl Migration {
    pub fn new(builder: &mut Builder, config: &Arc<Config>, services: &Handle<Services>) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            pods: builder.watch(watches::PODS),
            host_pods: builder.watch(watches::HOST_PODS),
            services: services.clone(),
        })
    }

    /// The caches must be loaded, and no reconcile may be running.
    pub async fn run(&self) -> Result<(), cluster::Error> {
        for (_, pod) in self.pods.select(|_, _| !self.config.patches.is_empty()) {
            self.upgrade(&pod.open(), &self.host_pods, migrate::pod).await?;
        }
        for (_, service) in self.services.originals.select(|_, service| service.mentions(marks::RESTORE_SPEC)) {
            self.upgrade(&service.open(), &self.services.copies, migrate::service).await?;
        }
        Ok(())
    }

    async fn upgrade(&self, original: &Object, copies: &Cache<Host>, upgrade: Upgrade) -> Result<(), cluster::Error> {
        let name = self.config.host_name(copies.resource, &original.metadata.key());
        let copy = copies.get(&name).filter(|it| marks::is_copy_of(&self.config, &it.metadata, &original.metadata.uid));
        let Some(patch) = copy.and_then(|copy| upgrade(&self.config, original, &copy)) else { return Ok(()) };
        match copies.merge(&name, "", &patch).await {
            Ok(_) => info!(kind = copies.resource.plural, %name, "brought a host object up to today's format"),
            Err(error) if error.is_gone() || error.is_stale() => {}
            // One object must not keep all the others from syncing.
            Err(error) if error.is_rejection() => warn!(%error, "could not bring a host object up to today's format"),
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
