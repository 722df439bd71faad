//! Carries out one attempt to end a debug container. Only the host pod's status tells whether it worked.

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
use translate::fields::{Container, Json};
use translate::pod::debug::stop::{Attempt, Method};
use translate::pod::ephemeral;
use translate::resources::POD;
use translate::{Object, Refusal};

use super::debug::api_of;
use super::pair::Pair;

/// The script takes two seconds, but the shell that runs it is the tenant's.
const STREAM_TIMEOUT: Duration = Duration::from_secs(8);
/// With the queue's back-off, about five minutes.
const MOST_FAILURES: u32 = 36;
/// Ctrl-C, to drop a half-typed line, then Ctrl-D.
const HANG_UP: [u8; 2] = [3, 4];

impl Pair<'_> {
    pub(super) async fn stop(&self, pod: &Object, host: &Object, attempt: Attempt) -> Result<(), Error> {
        let Attempt { container, method, event, patience } = attempt;
        match method {
            Method::Exec(command) => self.exec(&container, command).await?,
            Method::HangUp => self.hang_up(&container).await?,
            Method::Helper(helper) => self.add_helper(host, helper).await?,
            Method::Evict(deletion) => self.on_host.pods.delete(&self.name, &deletion).await?,
            Method::GiveUp => {
                self.metrics.ephemeral_containers.with_label_values(&["not_stopped"]).inc();
                warn!(pod = %self.key, container, "could not end a debug container");
            }
        }
        self.observed(|observed| observed.tried_to_stop(&container, clock::now() + patience));
        if let Some(event) = event {
            info!(pod = %self.key, container, reason = event.reason, "ending a debug container");
            self.recorder.warn(POD, &pod.metadata, &event);
        }
        Ok(())
    }

    /// Opens a stream, or returns none if the attempt counts as failed. An outage must not bring an eviction nearer, so
    /// it counts only if the host refuses it, or has failed for minutes.
    async fn open(
        &self,
        opening: impl Future<Output = kube::Result<AttachedProcess>>,
    ) -> Result<Option<AttachedProcess>, Error> {
        let (status, cause) = match timeout(STREAM_TIMEOUT, opening).await {
            Ok(Ok(process)) => return Ok(Some(process)),
            Ok(Err(kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(status)))) => {
                (Some(status), status.to_string())
            }
            Ok(Err(error)) => (None, error.to_string()),
            Err(_) => (None, "no answer in time".into()),
        };
        let is_final =
            status.is_some_and(|status| status == StatusCode::FORBIDDEN || self.run.failures >= MOST_FAILURES);
        if !is_final {
            return Err(Error::blocked(Refusal::UNAVAILABLE, format!("reach a debug container to end it: {cause}")));
        }
        warn!(pod = %self.key, cause, "the host gives no way into a debug container to end it");
        Ok(None)
    }

    fn host_api(&self) -> Api<Pod> {
        Api::namespaced(self.on_host.pods.cluster.kube_client(), &self.config.host_namespace)
    }

    async fn exec(&self, container: &str, command: Vec<&str>) -> Result<(), Error> {
        let params = AttachParams::default().container(container).stderr(false);
        let mut process = self.open(self.host_api().exec(self.name.as_str(), command, &params)).await?;
        if let Some(status) = process.as_mut().and_then(AttachedProcess::take_status) {
            let said = timeout(STREAM_TIMEOUT, status).await.ok().flatten().and_then(|status| status.message);
            debug!(container, said, "ran the script that ends a container");
        }
        Ok(())
    }

    async fn hang_up(&self, container: &str) -> Result<(), Error> {
        let params = AttachParams::interactive_tty().container(container);
        let mut process = self.open(self.host_api().attach(self.name.as_str(), &params)).await?;
        let Some(mut keyboard) = process.as_mut().and_then(AttachedProcess::stdin) else { return Ok(()) };
        for key in HANG_UP {
            // The write fails if the first key has ended the container.
            let _ = keyboard.write_all(&[key]).await;
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    }

    async fn add_helper(&self, host: &Object, mut helper: Value) -> Result<(), Error> {
        let api = api_of(&*self.on_host.discovery.known().await?);
        if api == ephemeral::Api::Legacy {
            helper.remove(Container::securityContext);
        }
        match self.append(api, host, &helper).await {
            Err(error) if error.is_final() => {
                warn!(pod = %self.key, %error, "the host refused the helper that ends a debug container");
            }
            added => drop(added?),
        }
        Ok(())
    }
}
