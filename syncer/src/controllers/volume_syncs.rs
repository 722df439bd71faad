//! VolumeSyncs: their CustomResourceDefinition, and what a new pod needs of them.

mod listings;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use engine::cache::{Cache, Record};
use engine::{
    Api, Builder, Controller, Error, Handle, Host, Index, Parts, Priority, Queue, Reconcile, Virtual, clock, cluster,
};
use kube::api::ListParams;
use tokio::sync::OnceCell;
use tracing::info;
use translate::json::Json;
use translate::pod::backup::progress;
use translate::{HostName, Key, Object, Refusal, Settings, marks, resources, volume_sync};

use self::listings::{Definitions, Listings};
use crate::{certificate, watches};

pub struct VolumeSyncs {
    settings: Arc<Settings>,
    queue: Queue<()>,
    crds: Api<Virtual>,
    pub api: Api<Virtual>,
    secrets: Arc<Cache<Virtual>>,
    pods: Arc<Cache<Virtual>>,
    host_pods: Arc<Cache<Host>>,
    pods_by_repository: Index<String, HostName>,
    listings: Listings,
    /// Without a helper image: whether the virtual cluster has the resource all the same.
    is_installed: OnceCell<bool>,
}

impl VolumeSyncs {
    pub fn add(builder: &mut Builder, settings: &Arc<Settings>) -> Handle<Self> {
        let this = builder.add(resources::DEFINITION, |builder, queue| Self {
            settings: settings.clone(),
            queue: queue.clone(),
            crds: builder.api(resources::DEFINITION),
            api: builder.api(resources::VOLUME_SYNC),
            secrets: builder.watch(watches::SECRETS),
            pods: builder.watch(watches::PODS),
            host_pods: builder.watch(watches::HOST_PODS),
            pods_by_repository: Index::default(),
            listings: Listings::default(),
            is_installed: OnceCell::new(),
        });
        this.on(&this.host_pods, |this, _, change| {
            let [old, new] = change.records().map(|pod| pod.map(repositories).unwrap_or_default());
            this.pods_by_repository.replace(&change.name, old, new);
        });
        this
    }

    async fn crd(&self) -> Result<Option<Object>, cluster::Error> {
        self.crds.fetch(&Key::new("", volume_sync::RESOURCE)).await
    }

    /// Without a helper there may be definitions from when there was one, whose pods must not start empty.
    async fn is_in_use(&self) -> Result<bool, Error> {
        let is_installed = async || match self.crd().await {
            Err(error) if error.code() == Some(403) => Ok(false),
            found => found.map(|found| found.is_some()),
        };
        Ok(self.settings.helper_image.is_some() || *self.is_installed.get_or_try_init(is_installed).await?)
    }

    /// Whether a call failed because the resource is gone. A server that is starting also says 404, and a pod that went
    /// ahead then would run without its data.
    pub async fn is_uninstalled(&self, error: &cluster::Error) -> Result<bool, Error> {
        Ok(error.code() == Some(404) && self.crd().await?.is_none())
    }

    /// The definitions that may apply to a pod.
    pub async fn definitions(&self, pod: &Object) -> Result<Definitions, Error> {
        if !self.may_apply(pod).await? {
            return Ok(Definitions::default());
        }
        self.listings.of(&pod.metadata, self.list(&pod.metadata.namespace)).await
    }

    /// The same for a pod that is being admitted. They then serve for its creation too.
    pub async fn admit(&self, pod: &Object) -> Result<Definitions, Error> {
        let definitions = self.definitions(pod).await?;
        if self.may_apply(pod).await? {
            self.listings.admitted(&pod.metadata, &definitions);
        }
        Ok(definitions)
    }

    async fn may_apply(&self, pod: &Object) -> Result<bool, Error> {
        Ok(volume_sync::may_apply(pod) && self.is_in_use().await?)
    }

    async fn list(&self, namespace: &str) -> Result<Vec<Object>, Error> {
        match self.api.list(namespace, ListParams::default(), Parts::All).await {
            Err(error) if self.is_uninstalled(&error).await? => {
                self.queue.add(&(), Priority::Normal);
                Ok(Vec::new())
            }
            Err(error) if error.code() == Some(403) => Err(blocked("podsyncer can't tell whether one applies", &error)),
            listed => Ok(listed?),
        }
    }

    /// Holds a new pod while one that it replaces has yet to make its last backup. A ReplicaSet does not wait for that.
    pub fn check_predecessors(&self, wanted: &Object) -> Result<(), Error> {
        let users =
            progress::marks(&wanted.metadata).into_iter().flat_map(|it| self.pods_by_repository.find(&it.repository));
        for record in users.filter_map(|name| self.host_pods.record(&name)) {
            let Some(key) = marks::original_key(&self.settings, resources::POD, &record.metadata()) else { continue };
            let is_leaving = record.deleting || self.pods.record(&key).is_none_or(|pod| pod.deleting);
            if is_leaving && progress::is_still_saving(&record.open(), &wanted.metadata, clock::now()) {
                let message =
                    format!("VolumeSync: waiting for the last backup of the pod {key}, which has the same repository");
                return Err(Error::blocked(Refusal::VOLUME_SYNC, message));
            }
        }
        Ok(())
    }

    /// Makes a password Secret, unless there is one.
    pub async fn ensure_password(&self, key: &Key) -> Result<(), Error> {
        if self.secrets.version(key).is_some() {
            return Ok(());
        }
        let mut bytes = [0; 32];
        let random = certificate::provider().secure_random;
        random.fill(&mut bytes).map_err(|_| Error::Waiting("the system has no random numbers"))?;
        match self.secrets.create(key, &volume_sync::password_secret(key.name(), &URL_SAFE_NO_PAD.encode(bytes))).await
        {
            Ok(_) => info!(secret = %key, "generated a backup password"),
            Err(error) if error.code() == Some(409) => {}
            Err(error) if error.is_rejection() => {
                return Err(blocked("podsyncer can't make the password Secret", &error));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

impl Controller for VolumeSyncs {
    type Key = ();

    /// Installs or updates the resource, if there is a helper to serve it.
    async fn reconcile(&self, (): &(), _: &Reconcile) -> Result<(), Error> {
        if self.settings.helper_image.is_none() {
            return Ok(());
        }
        let wanted = volume_sync::resource();
        let is_current = |found: &Object| {
            wanted.metadata.annotations.iter().all(|(key, it)| found.metadata.annotation(key) == Some(it))
        };
        for _ in 0..20 {
            match self.crd().await? {
                Some(found) if is_current(&found) && found.status.is_true("Established") => return Ok(()),
                // It takes a moment, and a tenant may use it as soon as we are ready.
                Some(found) if is_current(&found) => tokio::time::sleep(Duration::from_millis(100)).await,
                found => drop(
                    self.crds.upsert(&wanted.metadata.key(), &wanted, found.as_ref().map(|it| &it.metadata)).await?,
                ),
            }
        }
        Err(Error::Waiting("the VolumeSync resource is not served yet"))
    }
}

fn repositories(host_pod: &Record) -> Vec<String> {
    progress::marks(&host_pod.metadata()).into_iter().map(|mark| mark.repository).collect()
}

fn blocked(what: &str, error: &cluster::Error) -> Error {
    Error::blocked(Refusal::VOLUME_SYNC, format!("VolumeSync: {what}: {}", error.message()))
}
