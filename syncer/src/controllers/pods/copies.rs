//! The host's pods: creating one, its owners, and its patches.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, State};
use engine::cluster::{self, Write};
use engine::mirror::Mirror;
use engine::{Builder, Discovery, Error, Host};
use translate::diff::Diff;
use translate::pod::{self, owners, skew};
use translate::resources::{POD, SERVICE};
use translate::{Config, HostName, Object, Owner, Refusal, marks};

use super::reconcile::PodReconcile;
use crate::watches;

/// How soon a pod looks again for an owner that is being made anew.
const OWNER_POLL: Duration = Duration::from_secs(3);

pub struct PodCopies {
    config: Arc<Config>,
    pub cache: Arc<Cache<Host>>,
    pub discovery: Arc<Discovery>,
    /// One of these, and one of the Services, own each pod.
    config_maps: Arc<Cache<Host>>,
    services: Arc<Mirror<Host>>,
}

impl PodCopies {
    pub fn new(
        builder: &mut Builder,
        config: &Arc<Config>,
        services: &Arc<Mirror<Host>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            cache: builder.watch(watches::HOST_PODS),
            discovery: builder.host_discovery.clone(),
            config_maps: builder.watch(watches::HOST_CONFIG_MAPS),
            services: services.clone(),
        })
    }

    /// Whether the pods and their owning ConfigMap are known, which takes no virtual API server.
    pub fn is_loaded(&self) -> bool {
        [&self.cache, &self.config_maps]
            .iter()
            .all(|cache| cache.state() == State::Loaded)
    }

    /// The cached copy of a virtual pod.
    pub fn copy_of(&self, pod: &Object) -> Option<Arc<Object>> {
        let host = self
            .cache
            .shared(&self.config.host_name(POD, &pod.metadata.key()));
        host.filter(|host| marks::is_copy_of(&self.config, &host.metadata, &pod.metadata.uid))
    }

    /// Refuses a pod of which an older host would drop a part. Only a dry run tells.
    pub async fn check_skew(&self, wanted: &Object) -> Result<(), Error> {
        if skew::is_in_doubt(&wanted.spec, self.discovery.known().await?.minor) {
            let kept = self.offer(wanted, None).await?;
            skew::check(&wanted.spec, &kept.spec)?;
        }
        Ok(())
    }

    pub async fn create(&self, name: &HostName, wanted: &Object) -> Result<Object, cluster::Error> {
        self.offer(wanted, Some(name)).await
    }

    /// Creates a pod or, with no name, makes a dry run. Only a refusal shows what the host's
    /// admission adds, so the pod is offered again for as long as it can be amended.
    async fn offer(
        &self,
        wanted: &Object,
        name: Option<&HostName>,
    ) -> Result<Object, cluster::Error> {
        let mut offer = Cow::Borrowed(wanted);
        loop {
            let answer = match name {
                Some(name) => self.cache.create(name, &offer).await,
                None => self.cache.rehearse("", &offer).await,
            };
            match answer {
                Err(error) => {
                    offer = Cow::Owned(pod::amended(&offer, error.message()).ok_or(error)?);
                }
                accepted => return accepted,
            }
        }
    }

    pub fn owners(&self, pod: Option<&Object>) -> Vec<Owner> {
        owners::wanted(&self.config, pod.map(|pod| &pod.metadata), |kind, name| {
            let record = if kind == SERVICE {
                self.services.record(name)
            } else {
                self.config_maps.record(name)
            };
            record
                .filter(|record| !record.deleting)
                .map(|record| record.uid().to_owned())
        })
    }

    /// Brings the host pod's owners up to date: one was made again, or the pod gained or lost its
    /// controller.
    pub async fn repair_owners(&self, reconcile: &mut PodReconcile<'_>) -> Result<(), Error> {
        let Some((pod, Object { metadata: host, .. })) = reconcile.both() else {
            return Ok(());
        };
        if host.is_deleting() || !marks::is_copy_of(&self.config, host, &pod.metadata.uid) {
            return Ok(());
        }
        let wanted = self.owners(Some(pod));
        if wanted.len() < owners::COUNT {
            reconcile.run.requeue_after(OWNER_POLL);
        }
        if let Some(patch) = owners::patch(host, &wanted) {
            reconcile.host = Some(
                self.cache
                    .write(&reconcile.name, "", Write::strategic_patch(&patch))
                    .await?
                    .into(),
            );
        }
        Ok(())
    }

    pub async fn update(
        &self,
        host: &Object,
        subresource: &str,
        diff: &Diff,
    ) -> Result<Object, Error> {
        let name = HostName::reported(&host.metadata.name);
        Ok(self
            .cache
            .write(&name, subresource, Write::diff(diff, &host.metadata))
            .await?)
    }

    pub async fn resize(&self, host: &Object, diff: &Diff) -> Result<Object, Error> {
        // Resizes are rare, and a host's upgrade changes the way to them.
        if self
            .discovery
            .refresh()
            .await?
            .kind_of("pods/resize")
            .is_some()
        {
            return self.update(host, "resize", diff).await;
        }
        self.update(host, "", diff)
            .await
            .map_err(|error| match error {
                // The spec as a whole may not change. The server's message is a page of diff, in
                // host names.
                Error::Api(error) if error.causes().any(|cause| cause.field == "spec") => {
                    Error::blocked(
                        Refusal::UNSUPPORTED,
                        "the host cluster can't resize a pod in place",
                    )
                }
                other => other,
            })
    }
}
