//! Carries out one attempt to end a debug container. Only the host pod's status tells whether it
//! worked.

use std::time::Duration;

use engine::{Error, clock};
use http::StatusCode;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, AttachParams, AttachedProcess};
use kube::client::UpgradeConnectionError;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tracing::{debug, info, warn};
use translate::pod::{StopAttempt, StopMethod};
use translate::resources::POD;
use translate::{Object, Refusal};

use super::Debugging;
use crate::controllers::pods::reconcile::PodReconcile;

/// The script takes two seconds, but the shell that runs it is the tenant's.
const STREAM_TIMEOUT: Duration = Duration::from_secs(8);
/// With the queue's back-off, about five minutes.
const MOST_FAILURES: u32 = 36;
/// Ctrl-C, to drop a half-typed line, then Ctrl-D.
const HANG_UP: [u8; 2] = [3, 4];

impl Debugging {
    pub async fn stop(
        &self,
        reconcile: &PodReconcile<'_>,
        pod: &Object,
        host: &Object,
        attempt: StopAttempt,
    ) -> Result<(), Error> {
        let StopAttempt {
            container,
            method,
            event,
            patience,
        } = attempt;
        match method {
            StopMethod::Exec(command) => self.exec(reconcile, &container, command).await?,
            StopMethod::HangUp => self.hang_up(reconcile, &container).await?,
            StopMethod::Helper(helper) => self.add_helper(reconcile, host, helper).await?,
            StopMethod::Evict(deletion) => {
                self.copies.cache.delete(&reconcile.name, &deletion).await?;
            }
            StopMethod::DeleteCopy(deletion) => {
                self.originals.delete(reconcile.key, &deletion).await?;
            }
            StopMethod::GiveUp => {
                self.count("not_stopped");
                warn!(pod = %reconcile.key, container, "could not end a debug container");
            }
        }
        if let Some(attempts) = self.debugged.lock().get_mut(&reconcile.name) {
            attempts.note(&container, clock::now() + patience);
        }
        if let Some(event) = event {
            info!(pod = %reconcile.key, container, reason = event.reason, "ending a debug container");
            self.recorder.warn(POD, &pod.metadata, &event);
        }
        Ok(())
    }

    /// Opens a stream, or returns none if the attempt counts as failed. An outage must not bring an
    /// eviction nearer, so it counts only if the host refuses it, or has failed for minutes.
    async fn open(
        &self,
        reconcile: &PodReconcile<'_>,
        opening: impl Future<Output = kube::Result<AttachedProcess>>,
    ) -> Result<Option<AttachedProcess>, Error> {
        let (status, cause) = match timeout(STREAM_TIMEOUT, opening).await {
            Ok(Ok(process)) => return Ok(Some(process)),
            Ok(Err(kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(
                status,
            )))) => (Some(status), status.to_string()),
            Ok(Err(error)) => (None, error.to_string()),
            Err(_) => (None, "no answer in time".into()),
        };
        let is_final = status.is_some_and(|status| {
            status == StatusCode::FORBIDDEN || reconcile.run.failures >= MOST_FAILURES
        });
        if !is_final {
            return Err(Error::blocked(
                Refusal::UNAVAILABLE,
                format!("reach a debug container to end it: {cause}"),
            ));
        }
        warn!(pod = %reconcile.key, cause, "the host gives no way into a debug container to end it");
        Ok(None)
    }

    fn host_api(&self) -> Api<Pod> {
        Api::namespaced(
            self.copies.cache.cluster.kube_client(),
            &self.config.host_namespace,
        )
    }

    async fn exec(
        &self,
        reconcile: &PodReconcile<'_>,
        container: &str,
        command: Vec<&str>,
    ) -> Result<(), Error> {
        let params = AttachParams::default().container(container).stderr(false);
        let mut process = self
            .open(
                reconcile,
                self.host_api()
                    .exec(reconcile.name.as_str(), command, &params),
            )
            .await?;
        if let Some(status) = process.as_mut().and_then(AttachedProcess::take_status) {
            let said = timeout(STREAM_TIMEOUT, status)
                .await
                .ok()
                .flatten()
                .and_then(|status| status.message);
            debug!(container, said, "ran the script that ends a container");
        }
        Ok(())
    }

    async fn hang_up(&self, reconcile: &PodReconcile<'_>, container: &str) -> Result<(), Error> {
        let params = AttachParams::interactive_tty().container(container);
        let mut process = self
            .open(
                reconcile,
                self.host_api().attach(reconcile.name.as_str(), &params),
            )
            .await?;
        let Some(mut keyboard) = process.as_mut().and_then(AttachedProcess::stdin) else {
            return Ok(());
        };
        for key in HANG_UP {
            // The write fails if the first key has ended the container.
            let _ = keyboard.write_all(&[key]).await;
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    }

    async fn add_helper(
        &self,
        reconcile: &PodReconcile<'_>,
        host: &Object,
        helper: Value,
    ) -> Result<(), Error> {
        match self.copies.add_helper(host, helper).await {
            Err(error) if error.is_final() => {
                warn!(pod = %reconcile.key, %error, "the host refused the helper that ends a debug container");
            }
            added => added?,
        }
        Ok(())
    }
}
