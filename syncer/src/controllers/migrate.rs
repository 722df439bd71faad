//! Carries out [`translate::migrate`]. Labels change before any controller runs. For the rest, a
//! pod is not synced until its turn has come, and nothing else waits.

mod labels;

use std::collections::BTreeSet;
use std::sync::Arc;

use engine::cache::Cache;
use engine::{
    Builder, Controller, Error, Handle, Host, Priority, Queue, Reconcile, Virtual, cluster,
};
use parking_lot::Mutex;
use serde_json::Value;
use tracing::{info, warn};
use translate::pairing::HostRecord;
use translate::resources::{CONFIG_MAP, POD};
use translate::{Config, Key, marks, migrate};

use self::labels::Relabelling;
use crate::watches;

pub struct Migration {
    config: Arc<Config>,
    pods: Arc<Cache<Virtual>>,
    host_pods: Arc<Cache<Host>>,
    host_config_maps: Arc<Cache<Host>>,
    /// The pods whose copies are yet to be migrated.
    pending: Mutex<BTreeSet<Key>>,
}

impl Migration {
    pub fn add(builder: &mut Builder, config: &Arc<Config>) -> Handle<Self> {
        builder.add(CONFIG_MAP, |builder, _| Self {
            config: config.clone(),
            pods: builder.watch(watches::PODS),
            host_pods: builder.watch(watches::HOST_PODS),
            host_config_maps: builder.watch(watches::HOST_CONFIG_MAPS),
            pending: Mutex::default(),
        })
    }

    pub fn is_pending(&self, pod: &Key) -> bool {
        self.pending.lock().contains(pod)
    }

    /// Must succeed before this replica reconciles anything.
    pub async fn relabel(&self) -> Result<(), cluster::Error> {
        let name = HostRecord::name(&self.config);
        let record = match self.host_config_maps.get(&name) {
            None => self.host_config_maps.peek(&name).await?,
            cached => cached,
        };
        if record.is_none_or(|record| migrate::is_done(&record.metadata)) {
            return Ok(());
        }
        let relabelling = Relabelling {
            config: &self.config,
            host: &self.host_pods.cluster,
        };
        relabelling.run().await
    }

    fn patch_for(&self, key: &Key) -> Option<Value> {
        let pod = self.pods.get(key)?;
        let host = self.host_pods.get(&self.config.host_name(POD, key))?;
        migrate::pod(&self.config, &pod, &host)
            .filter(|_| marks::is_copy_of(&self.config, &host.metadata, &pod.metadata.uid))
    }

    async fn migrate(&self, key: &Key) -> Result<(), cluster::Error> {
        if let Some(patch) = self.patch_for(key) {
            match self
                .host_pods
                .merge(&self.config.host_name(POD, key), "", &patch)
                .await
            {
                Ok(_) => info!(pod = %key, "brought a host pod up to today's format"),
                Err(error) if error.is_gone() || error.is_stale() => {}
                // It would never be synced again otherwise.
                Err(error) if error.is_rejection() => {
                    warn!(%error, "could not bring a host pod up to today's format");
                }
                Err(error) => return Err(error),
            }
        }
        self.pending.lock().remove(key);
        Ok(())
    }
}

impl Controller for Migration {
    type Key = ();

    async fn reconcile(&self, (): &(), run: &Reconcile) -> Result<(), Error> {
        let pending = self.pending.lock().clone();
        for key in &pending {
            if let Err(error) = self.migrate(key).await {
                run.failed(&error.into());
            }
        }
        if self.pending.lock().is_empty() {
            self.host_config_maps
                .merge(&HostRecord::name(&self.config), "", &migrate::done())
                .await?;
        }
        Ok(())
    }

    /// This comes before the first reconcile of any pod.
    fn started(&self, queue: &Queue<()>) {
        let record = self
            .host_config_maps
            .record(&HostRecord::name(&self.config));
        self.pending.lock().clear();
        if let Some(record) = record.map(|record| record.metadata())
            && !migrate::is_done(&record)
        {
            let keys = self
                .pods
                .select(|_, _| true)
                .into_iter()
                .map(|(key, _)| key);
            let is_pending =
                |key: &Key| migrate::is_first_format(&record) && self.patch_for(key).is_some();
            let pending = keys.filter(is_pending).collect();
            *self.pending.lock() = pending;
            queue.add(&(), Priority::Normal);
        }
    }
}
