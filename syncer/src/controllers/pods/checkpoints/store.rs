//! Writes and deletes a checkpoint's Secret.

use std::time::Duration;

use engine::Error;
use tracing::info;
use translate::checkpoint::{self, saved};
use translate::volume_sync::progress;
use translate::{Deletion, Object, pod};

use super::Checkpoints;
use crate::controllers::pods::reconcile::PodReconcile;

impl Checkpoints {
    pub(super) async fn save(&self, reconcile: &PodReconcile<'_>) -> Result<(), Error> {
        let host = self.copies.cache.fetch(&reconcile.name).await?;
        let Some((pod, host)) = reconcile.pod.as_deref().zip(host) else {
            return Ok(());
        };
        let applied = progress::marks(&host.metadata);
        let mut definitions = self.volume_syncs.definitions(pod).await?.to_vec();
        definitions.retain(|definition| {
            applied
                .iter()
                .any(|mark| mark.name == definition.metadata.name)
        });
        let translation = self
            .surroundings
            .translate(pod, Some(&host), &definitions, |inputs| {
                saved::save(&self.config, inputs, pod, &host)
            });
        let secret = translation.await;

        let _adding = self.adding.lock().await;
        self.store(reconcile, secret).await.inspect_err(|error| {
            if let Some(refusal) = error.refusal(&pod::name_map(&self.config, pod, None)) {
                self.tell(reconcile, &checkpoint::refusal(&refusal.message));
            }
        })
    }

    async fn store(
        &self,
        reconcile: &PodReconcile<'_>,
        secret: Result<Object, Error>,
    ) -> Result<(), Error> {
        let name = saved::name(&self.config, reconcile.key);
        match (secret, self.saved(reconcile.key)) {
            (Err(Error::Refused(refusal)), outdated) => {
                self.tell(reconcile, &refusal);
                if let Some(outdated) = outdated {
                    let deletion =
                        Deletion::of(&outdated, "the pod has changed, and can no longer be saved");
                    self.secrets.delete(&name, &deletion).await?;
                }
            }
            (Err(error), _) => return Err(error),
            (Ok(mut secret), Some(found)) => {
                secret.metadata.uid.clone_from(&found.uid);
                self.secrets.merge(&name, "", &secret).await?;
            }
            (Ok(secret), None) if self.count() < self.config.checkpoints.count => {
                self.secrets.create(&name, &secret).await?;
                info!(pod = %reconcile.key, "saved checkpoint");
            }
            (Ok(_), None) => reconcile.run.requeue_after(Duration::ZERO),
        }
        Ok(())
    }

    /// It goes before the pod does, or a later outage could bring the pod back.
    pub(super) async fn discard(&self, reconcile: &PodReconcile<'_>) -> Result<bool, Error> {
        let Some(saved) = self.saved(reconcile.key) else {
            return Ok(true);
        };
        let deletion = Deletion::of(
            &saved,
            "the pod is over, or may no longer have a checkpoint",
        );
        match self
            .secrets
            .delete(&saved::name(&self.config, reconcile.key), &deletion)
            .await
        {
            Err(error) if !error.is_rejection() => {
                reconcile.run.failed(&error.into());
                Ok(false)
            }
            done => Ok(done.map(|()| true)?),
        }
    }
}
