//! VolumeSyncs: their resource, their passwords, and the news from their pods.
//!
//! No cache holds them. They are read when a pod is created, since no watch could promise to have shown one that
//! was made a moment before.

mod reports;

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde::Deserialize;
use tracing::info;
use translate::json::Json;
use translate::pod::backup::progress;
use translate::{Key, Kind, Object, Refusal, marks, volume_sync};

pub use self::reports::collect;
use super::{Error, Pass};
use crate::cache::collection;
use crate::cluster::{self, JSON, Write};
use crate::job::Job;
use crate::queue::Priority;

#[derive(Deserialize)]
struct List {
    items: Vec<Object>,
}

fn resource_path() -> String {
    format!("{}/{}", collection(Kind::CustomResourceDefinition, ""), volume_sync::RESOURCE)
}

/// Installs or updates the resource, if there is a helper to serve it.
pub async fn install(pass: &Pass<'_>) -> Result<(), Error> {
    if pass.settings.helper_image.is_none() {
        return Ok(());
    }
    let (cluster, wanted, path) = (&pass.tenant.cluster, volume_sync::resource(), resource_path());
    let is_current =
        |found: &Object| wanted.metadata.annotations.iter().all(|(key, it)| found.metadata.annotation(key) == Some(it));
    let is_served = |found: &Object| {
        found.status["conditions"].find("type", "Established").is_some_and(|it| it["status"] == "True")
    };
    for _ in 0..20 {
        match pass.tenant.cluster.find(&path).await? {
            None => drop(cluster.write(&collection(Kind::CustomResourceDefinition, ""), Write::create(&wanted)).await?),
            Some(found) if !is_current(&found) => drop(cluster.write(&path, Write::merge_patch(&wanted)).await?),
            Some(found) if is_served(&found) => return Ok(()),
            // It takes a moment, and a tenant may use it as soon as we are ready.
            Some(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
    Err(Error::Waiting("the VolumeSync resource is not served yet"))
}

/// Without a helper there may be definitions from when there was one, whose pods must not start empty.
async fn is_in_use(pass: &Pass<'_>) -> Result<bool, Error> {
    let is_installed = async || match pass.tenant.cluster.find(&resource_path()).await {
        Err(error) if error.code() == Some(403) => Ok(false),
        found => found.map(|found| found.is_some()),
    };
    Ok(pass.settings.helper_image.is_some() || *pass.has_volume_syncs.get_or_try_init(is_installed).await?)
}

/// Holds a new pod while one that it replaces has yet to make its last backup. A ReplicaSet does not wait for that.
pub fn check_predecessors(pass: &Pass<'_>, wanted: &Object) -> Result<(), Error> {
    let users =
        progress::marks(&wanted.metadata).into_iter().flat_map(|it| pass.tracker.repositories.find(&it.repository));
    for record in users.filter_map(|name| pass.host.pods.record(&name)) {
        let Some(key) = marks::original_key(&pass.settings, Kind::Pod, &record.metadata()) else { continue };
        let is_leaving = record.deleting || pass.tenant.pods.record(&key).is_none_or(|pod| pod.deleting);
        if is_leaving && progress::is_still_saving(&record.open(), &wanted.metadata, Timestamp::now()) {
            let message =
                format!("VolumeSync: waiting for the last backup of the pod {key}, which has the same repository");
            return Err(Error::Blocked(Refusal::new(Refusal::VOLUME_SYNC, message)));
        }
    }
    Ok(())
}

/// The definitions that may apply to a pod.
pub async fn definitions(pass: &Pass<'_>, pod: &Object) -> Result<Vec<Object>, Error> {
    if !volume_sync::may_apply(pod) || !is_in_use(pass).await? {
        return Ok(Vec::new());
    }
    let (cluster, path) = (&pass.tenant.cluster, collection(Kind::VolumeSync, &pod.metadata.namespace));
    match cluster.read("list", &path, JSON).await {
        Ok(body) => Ok(cluster.decode::<List>("list", &path, &body)?.items),
        // A server that is starting also says 404, and a pod that went ahead then would run without its data.
        Err(error) if error.code() == Some(404) && pass.tenant.cluster.find(&resource_path()).await?.is_none() => {
            pass.tracker.queue.add(Job::volume_sync_resource(), Priority::Normal);
            Ok(Vec::new())
        }
        Err(error) if error.code() == Some(403) => Err(blocked("podsyncer can't tell whether one applies", &error)),
        Err(error) => Err(error.into()),
    }
}

/// Makes a password Secret, unless there is one.
pub async fn provide_password(pass: &Pass<'_>, key: &Key) -> Result<(), Error> {
    if pass.tenant.secrets.version(key).is_some() {
        return Ok(());
    }
    let mut bytes = [0; 32];
    let random = crate::kubelet::provider().secure_random;
    random.fill(&mut bytes).map_err(|_| Error::Waiting("the system has no random numbers"))?;
    match pass
        .tenant
        .secrets
        .create(key, &volume_sync::password_secret(key.name(), &URL_SAFE_NO_PAD.encode(bytes)))
        .await
    {
        Ok(_) => info!(secret = %key, "generated a backup password"),
        Err(error) if error.code() == Some(409) => {}
        Err(error) if error.is_rejection() => return Err(blocked("podsyncer can't make the password Secret", &error)),
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

fn blocked(what: &str, error: &cluster::Error) -> Error {
    Error::Blocked(Refusal::new(Refusal::VOLUME_SYNC, format!("VolumeSync: {what}: {}", error.message())))
}
