//! Carries out one attempt to end a debug container. Only the host pod's status tells whether it worked.

use std::time::Duration;

use engine::{Error, clock};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, AttachParams};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tracing::{debug, info, warn};
use translate::Object;
use translate::fields::{Container, Json};
use translate::pod::debug::stop::{Attempt, Method};
use translate::pod::ephemeral;
use translate::resources::POD;

use super::debug::api_of;
use super::pair::Pair;

/// The script takes two seconds, but the shell that runs it is the tenant's.
const STREAM_TIMEOUT: Duration = Duration::from_secs(8);
/// Ctrl-C, to drop a half-typed line, then Ctrl-D.
const HANG_UP: [u8; 2] = [3, 4];

impl Pair<'_> {
    pub(super) async fn stop(&self, pod: &Object, host: &Object, attempt: Attempt) -> Result<(), Error> {
        let Attempt { container, method, event, patience } = attempt;
        match method {
            Method::Exec(command) => self.within_limit(self.exec(&container, command)).await?,
            Method::HangUp => self.within_limit(self.hang_up(&container)).await?,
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

    /// An attempt counts unless the host could not be reached: an outage must not bring an eviction nearer.
    async fn within_limit(&self, stream: impl Future<Output = kube::Result<()>>) -> Result<(), Error> {
        match tokio::time::timeout(STREAM_TIMEOUT, stream).await {
            Ok(Err(kube::Error::Service(_) | kube::Error::HyperError(_))) => {
                return Err(Error::Waiting("the host does not answer"));
            }
            Ok(Err(error)) => warn!(pod = %self.key, %error, "could not reach a debug container to end it"),
            Ok(Ok(())) | Err(_) => {}
        }
        Ok(())
    }

    fn host_api(&self) -> Api<Pod> {
        Api::namespaced(self.on_host.pods.cluster.kube_client(), &self.settings.host_namespace)
    }

    async fn exec(&self, container: &str, command: Vec<&str>) -> kube::Result<()> {
        let params = AttachParams::default().container(container).stderr(false);
        let mut process = self.host_api().exec(self.name.as_str(), command, &params).await?;
        if let Some(status) = process.take_status() {
            let said = status.await.and_then(|status| status.message);
            debug!(container, said, "ran the script that ends a container");
        }
        Ok(())
    }

    async fn hang_up(&self, container: &str) -> kube::Result<()> {
        let params = AttachParams::interactive_tty().container(container);
        let mut process = self.host_api().attach(self.name.as_str(), &params).await?;
        let Some(mut keyboard) = process.stdin() else { return Ok(()) };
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
