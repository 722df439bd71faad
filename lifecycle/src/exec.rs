//! Reads the answer of one of podsyncer's programs, run in a pod.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, AttachParams, AttachedProcess};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use crate::error::{During, Error, Result, require, unmet};
use crate::host::Place;
use crate::objects::Metadata;

/// How long the helper may be silent. It may be counting, deleting or syncing millions of files.
const SILENCE: Duration = Duration::from_secs(30 * 60);
const LONGEST_ANSWER: u64 = 1 << 20;

/// A ready pod of one of a release's components.
pub async fn ready_pod(place: &Place, component: &str) -> Result<Value> {
    let pods = place.objects::<Pod>();
    let found = pods.list(&place.selector(component)).await?;
    (found.into_iter().find(Metadata::is_ready))
        .ok_or_else(|| unmet!("no {component} pod is ready"))
}

/// Runs a command in a tenant's syncer, and returns what it prints.
pub async fn in_syncer(place: &Place, command: &[&str]) -> Result<Vec<u8>> {
    let pod = ready_pod(place, "syncer").await?;
    let name = pod.object_name();
    let pods = Api::<Pod>::namespaced(place.host.client.clone(), &place.namespace);
    let parameters = AttachParams::default().container("syncer");
    let mut process = pods
        .exec(name, command.to_vec(), &parameters)
        .await
        .during(format!("run a command in the pod {name}"))?;
    let mut stdout = process.stdout().ok_or_else(no_stream)?;
    let mut printed = Vec::new();
    let read = async {
        stdout
            .read_to_end(&mut printed)
            .await
            .during("read the syncer's answer")
    };
    tokio::try_join!(succeeds(&mut process), read)?;
    Ok(printed)
}

/// Waits until the process has ended.
pub async fn succeeds(process: &mut AttachedProcess) -> Result<()> {
    let status = process.take_status().ok_or_else(no_stream)?.await;
    let status = status.ok_or_else(|| unmet!("the connection to the helper was lost"))?;
    if status.status.as_deref() == Some("Success") {
        return Ok(());
    }
    let said = text(process.stderr()).await?;
    require!(said.trim().is_empty(), "{}", said.trim());
    Err(unmet!(
        "the helper failed: {}",
        status.message.unwrap_or_default()
    ))
}

pub async fn text(stream: Option<impl AsyncRead + Unpin>) -> Result<String> {
    let mut bytes = Vec::new();
    let mut stream = stream.ok_or_else(no_stream)?.take(LONGEST_ANSWER);
    patiently(stream.read_to_end(&mut bytes))
        .await?
        .during("read the helper's answer")?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

pub async fn patiently<T>(work: impl Future<Output = T>) -> Result<T> {
    timeout(SILENCE, work)
        .await
        .map_err(|_| unmet!("the helper has been silent for {}s", SILENCE.as_secs()))
}

pub fn no_stream() -> Error {
    unmet!("the host opened no stream to the helper")
}
