//! Withdraws what an earlier configuration synced and this one does not, unless it holds data.
//!
//! It looks once, when this replica begins to lead. A kind that it may not list, or that the server
//! lacks, is taken never to have been synced.

use std::sync::Arc;

use engine::cache::Cache;
use engine::{Api, Builder, ClusterSide, Controller, Error, Host, Parts, Reconcile, Virtual};
use kube::api::ListParams;
use translate::kinds::{self, from_host};
use translate::resources::INGRESS;
use translate::{Config, Deletion, HostName, Object, Resource, marks};

use crate::watches;

pub struct SwitchedOff {
    config: Arc<Config>,
    /// A server that is starting forbids everything for a moment. Once these are loaded, a refusal
    /// is meant.
    pods: Arc<Cache<Virtual>>,
    host_pods: Arc<Cache<Host>>,
}

async fn list<S: ClusterSide>(api: &Api<S>, labels: &str) -> Result<Vec<Object>, Error> {
    let selector = ListParams::default().labels(labels);
    match api.list("", selector, Parts::Metadata).await {
        Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(Vec::new()),
        listed => Ok(listed?),
    }
}

impl SwitchedOff {
    pub fn add(builder: &mut Builder, config: &Arc<Config>) {
        builder.add(INGRESS, |builder, _| Self {
            config: config.clone(),
            pods: builder.watch(watches::PODS),
            host_pods: builder.watch(watches::HOST_PODS),
        });
    }

    async fn withdraw_copies(&self, resource: Resource) -> Result<(), Error> {
        let config = &self.config;
        let api = Api::<Host>::new(&self.host_pods.cluster, resource, &config.host_namespace);
        let ours = format!("{}={}", marks::CLUSTER, config.cluster);
        for Object { metadata, .. } in list(&api, &ours).await? {
            // The label alone proves nothing: an operator's clone has it too.
            if marks::original_key(config, resource, &metadata).is_some() && !metadata.is_deleting()
            {
                let deletion = Deletion::of(&metadata, "its kind is switched off");
                api.delete(&HostName::reported(&metadata.name), &deletion)
                    .await?;
            }
        }
        Ok(())
    }

    async fn withdraw_shares(&self, resource: Resource) -> Result<(), Error> {
        let api = Api::<Virtual>::new(&self.pods.cluster, resource, "");
        let shared = format!("{}={}", marks::FROM_HOST, from_host::SHARED);
        for Object { metadata, .. } in list(&api, &shared).await? {
            if from_host::origin(&metadata).is_some() && !metadata.is_deleting() {
                let deletion = Deletion::if_unchanged(&metadata, "it is no longer shared");
                api.delete(&metadata.key(), &deletion).await?;
            }
        }
        Ok(())
    }
}

impl Controller for SwitchedOff {
    type Key = ();

    async fn reconcile(&self, (): &(), run: &Reconcile) -> Result<(), Error> {
        // A kind that is on by default has a controller even while it is off.
        let off = kinds::copied().filter(|kind| {
            kind.missing_flag(&self.config).is_some()
                && !kind.is_by_default
                && !kind.descriptor.holds_data()
        });
        for kind in off.collect::<Vec<_>>() {
            if let Err(error) = self.withdraw_copies(kind.descriptor.resource).await {
                run.failed(&error);
            }
        }
        for kind in from_host::ALL {
            if !kind.is_used(&self.config)
                && let Err(error) = self.withdraw_shares(kind.descriptor.resource).await
            {
                run.failed(&error);
            }
        }
        Ok(())
    }
}
