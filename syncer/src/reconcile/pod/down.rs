//! Creates and patches the host pod.

use tracing::info;
use translate::diff::Diff;
use translate::pod::{self, Memory, references};
use translate::{Kind, Object, Refusal};

use super::{Error, Pair};
use crate::cluster::Write;
use crate::job::Job;

impl Pair<'_> {
    pub(super) async fn create(&self, pod: &Object) -> Result<(), Error> {
        let pass = self.pass;
        if pod::is_gated(pod) && !pass.features.known(&pass.host.cluster).await?.scheduling_gates {
            // This host would drop the gates and run the pod, so it stays here until they are lifted.
            return Err(Error::Waiting("the pod has scheduling gates"));
        }
        let mut wanted = pod::host_pod(&pass.settings, pod)?;
        self.provide(pod, references::in_spec(&pod.spec)).await?;
        wanted.metadata.owner_references = vec![pass.identity.owner(pass).await?];

        self.remember(Memory::creating);
        let reply = pass.host.pods.create(&self.name, &wanted).await?;
        info!(pod = %pass.job.key, host_pod = %self.name, "created host pod");
        self.concede(pod, None, &reply).await
    }

    /// Puts what a pod refers to on the host first: a container reads an optional reference only once.
    pub(super) async fn provide(
        &self,
        pod: &Object,
        needs: impl IntoIterator<Item = (Kind, &str)>,
    ) -> Result<(), Error> {
        let pass = self.pass;
        for (kind, name) in needs {
            let provided = pass.require(&Job::new(kind, pass.job.key.sibling(name))).await;
            provided.map_err(|error| error.into_blocker(&pod::glossary(&pass.settings, pod, None)))?;
        }
        Ok(())
    }

    pub(super) async fn update(
        &self,
        pod: &Object,
        host: &Object,
        subresource: &str,
        diff: &Diff,
    ) -> Result<(), Error> {
        let reply = self.pass.host.pods.write(&self.name, subresource, Write::diff(diff, &host.metadata)).await?;
        self.concede(pod, Some(diff), &reply).await
    }

    pub(super) async fn resize(&self, pod: &Object, host: &Object, diff: &Diff) -> Result<(), Error> {
        let (features, cluster) = (&self.pass.features, &self.pass.host.cluster);
        // Resizes are rare, and a host's upgrade changes the way to them.
        if features.discover(cluster).await?.resize_subresource {
            return self.update(pod, host, "resize", diff).await;
        }
        self.update(pod, host, "", diff).await.map_err(|error| match error {
            // The server's message is a page of diff, in host names.
            Error::Api(error) if error.message().contains("pod updates may not change fields") => {
                Refusal::new(Refusal::UNSUPPORTED, "the host cluster can't resize a pod in place").into()
            }
            other => other,
        })
    }

    async fn concede(&self, pod: &Object, sent: Option<&Diff>, reply: &Object) -> Result<(), Error> {
        if let Some(record) = pod::concession(&self.pass.settings, pod, sent, reply) {
            self.pass.host.pods.write(&self.name, "", Write::merge_patch(&record)).await?;
        }
        Ok(())
    }
}
