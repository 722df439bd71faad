//! Reads the answer of the helper, run in a pod.

use std::time::Duration;

use kube::api::AttachedProcess;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use crate::error::{During, Error, Result, require, unmet};

/// How long the helper may be silent. It may be counting, deleting or syncing millions of files.
const SILENCE: Duration = Duration::from_secs(30 * 60);
const LONGEST_ANSWER: u64 = 1 << 20;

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
