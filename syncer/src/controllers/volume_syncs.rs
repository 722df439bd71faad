//! VolumeSyncs: their CustomResourceDefinition, and what a pod needs of them.

mod listings;
mod locations;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use engine::cache::{Cache, Record, Retention, State, Watch};
use engine::{
    Api, Builder, Controller, Error, Handle, Parts, Priority, Queue, Reconcile, Virtual, cluster,
};
use kube::api::ListParams;
use tokio::sync::OnceCell;
use tracing::info;
use translate::json::Json;
use translate::volume_sync::late;
use translate::{Config, Key, Object, Refusal, resources, volume_sync};

use self::listings::{Definitions, Listings};
use self::locations::Locations;
use crate::{certificate, watches};

/// Only for the pods that a definition comes too late for. A new pod gets a [list](listings) of its
/// own.
const DEFINITIONS: Watch<Virtual> = Watch {
    retention: Retention::Trimmed("status", |_| Ok("{}".into())),
    is_installed_by_us: true,
    ..Watch::all(resources::VOLUME_SYNC)
};

pub struct VolumeSyncs {
    config: Arc<Config>,
    queue: Queue<()>,
    crds: Api<Virtual>,
    pub api: Api<Virtual>,
    secrets: Arc<Cache<Virtual>>,
    pods: Arc<Cache<Virtual>>,
    /// None without a helper image.
    watched: Option<Arc<Cache<Virtual>>>,
    pub locations: Locations,
    listings: Listings,
    /// Without a helper image: whether the virtual cluster has the resource all the same.
    is_installed: OnceCell<bool>,
}

impl VolumeSyncs {
    pub fn add(builder: &mut Builder, config: &Arc<Config>) -> Handle<Self> {
        // Nothing waits for this cache, since its resource may have yet to be installed.
        let watched = config
            .helper_image
            .as_ref()
            .map(|_| builder.watch(DEFINITIONS));
        let this = builder.add(resources::DEFINITION, |builder, queue| Self {
            config: config.clone(),
            queue: queue.clone(),
            crds: builder.api(resources::DEFINITION),
            api: builder.api(resources::VOLUME_SYNC),
            secrets: builder.watch(watches::SECRETS),
            pods: builder.watch(watches::PODS),
            watched,
            locations: Locations::new(
                config,
                &builder.watch(watches::PODS),
                &builder.watch(watches::HOST_PODS),
            ),
            listings: Listings::default(),
            is_installed: OnceCell::new(),
        });
        this.on(&builder.watch(watches::HOST_PODS), |this, _, change| {
            this.locations.host_pod_changed(change);
        });
        this
    }

    /// Queues the pods that a definition selects, or did, whenever it changes.
    pub fn enqueue_pods(&self, queue: &Queue<Key>) {
        let Some(watched) = &self.watched else { return };
        let pods = self.pods.clone();
        let queue = queue.clone();
        watched.subscribe(move |change| {
            if change.records_if_spec_changed().is_none() {
                return;
            }
            let versions: Vec<_> = change.versions().map(Record::shared).collect();
            for (key, pod) in pods.in_namespace(change.name.namespace()) {
                if versions
                    .iter()
                    .any(|definition| volume_sync::selects(definition, &pod.metadata()))
                {
                    queue.add(&key, Priority::Normal);
                }
            }
        });
    }

    /// The definitions that apply to a pod, and that its copy was made without.
    pub fn missed(&self, pod: &Object, host: &Object) -> Vec<Arc<Object>> {
        let watched = self
            .watched
            .iter()
            .filter(|cache| cache.state() != State::NotServed);
        let definitions = watched.flat_map(|cache| cache.in_namespace(&pod.metadata.namespace));
        definitions
            .map(|(_, record)| record.shared())
            .filter(|it| late::is_missed(it, pod, host))
            .collect()
    }

    async fn crd(&self) -> Result<Option<Object>, cluster::Error> {
        self.crds.fetch(&Key::new("", volume_sync::RESOURCE)).await
    }

    /// Without a helper there may be definitions from when there was one, whose pods must not start
    /// empty.
    async fn is_in_use(&self) -> Result<bool, Error> {
        let is_installed = async || self.crd().await.map(|found| found.is_some());
        Ok(self.config.helper_image.is_some()
            || *self.is_installed.get_or_try_init(is_installed).await?)
    }

    /// Whether a call failed because the resource is gone. A server that is starting also says 404,
    /// and a pod that went ahead then would run without its data.
    pub async fn is_uninstalled(&self, error: &cluster::Error) -> Result<bool, Error> {
        Ok(error.code() == Some(404) && self.crd().await?.is_none())
    }

    /// The definitions that may apply to a pod.
    pub async fn definitions(&self, pod: &Object) -> Result<Definitions, Error> {
        if !self.may_apply(pod).await? {
            return Ok(Definitions::default());
        }
        self.listings
            .of(&pod.metadata, self.list(&pod.metadata.namespace))
            .await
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
        match self
            .api
            .list(namespace, ListParams::default(), Parts::All)
            .await
        {
            Err(error) if self.is_uninstalled(&error).await? => {
                self.queue.add(&(), Priority::Normal);
                Ok(Vec::new())
            }
            // It has just been installed, or the server is starting.
            Err(error) if error.code() == Some(404) => {
                Err(Error::Waiting("the VolumeSync resource is not served yet"))
            }
            Err(error) if error.code() == Some(403) => {
                Err(blocked("podsyncer can't tell whether one applies", &error))
            }
            listed => Ok(listed?),
        }
    }

    /// Makes a password Secret, unless there is one.
    pub async fn ensure_password(&self, key: &Key) -> Result<(), Error> {
        if self.secrets.version(key).is_some() {
            return Ok(());
        }
        let mut bytes = [0; 32];
        let random = certificate::provider().secure_random;
        random
            .fill(&mut bytes)
            .map_err(|_| Error::Waiting("the system has no random numbers"))?;
        match self
            .secrets
            .create(
                key,
                &volume_sync::password_secret(key.name(), &URL_SAFE_NO_PAD.encode(bytes)),
            )
            .await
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
        if self.config.helper_image.is_none() {
            return Ok(());
        }
        let wanted = volume_sync::resource();
        let is_current = |found: &Object| {
            wanted
                .metadata
                .annotations
                .iter()
                .all(|(key, it)| found.metadata.annotation(key) == Some(it))
        };
        for _ in 0..20 {
            match self.crd().await? {
                Some(found) if is_current(&found) && found.status.is_true("Established") => {
                    return Ok(());
                }
                // It takes a moment, and a tenant may use it as soon as we are ready.
                Some(found) if is_current(&found) => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                found => drop(
                    self.crds
                        .upsert(
                            &wanted.metadata.key(),
                            &wanted,
                            found.as_ref().map(|it| &it.metadata),
                        )
                        .await?,
                ),
            }
        }
        Err(Error::Waiting("the VolumeSync resource is not served yet"))
    }
}

fn blocked(what: &str, error: &cluster::Error) -> Error {
    Error::blocked(
        Refusal::VOLUME_SYNC,
        format!("VolumeSync: {what}: {}", error.message()),
    )
}
