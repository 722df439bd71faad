//! Starts a stand-in from a checkpoint, and settles what becomes of it.

use engine::{Error, clock};
use serde_json::Value;
use tracing::{info, warn};
use translate::Refusal;
use translate::checkpoint::stand_in::StandIn;
use translate::checkpoint::{CheckpointStep, saved};

use super::Checkpoints;
use crate::controllers::pods::reconcile::PodReconcile;

impl Checkpoints {
    pub(super) async fn write(
        &self,
        reconcile: &PodReconcile<'_>,
        step: CheckpointStep,
    ) -> Result<(), Error> {
        let secrets = &self.secrets;
        match (step, self.saved(reconcile.key)) {
            (CheckpointStep::KeepToken(patch), Some(saved)) => {
                secrets.merge(&self.token_name(&saved), "", &patch).await?;
            }
            (CheckpointStep::Start, _) => {
                self.start(reconcile)
                    .await
                    .inspect_err(|_| self.note(reconcile, "failed"))?;
            }
            (CheckpointStep::Adopt(patch), _) => {
                self.mark(reconcile, &patch, "adopted").await?;
                self.announce(reconcile, "StandInAdopted", "it is now this pod");
            }
            (CheckpointStep::HandOver(patch), _) => {
                self.mark(reconcile, &patch, "handed_over").await?;
                self.announce(
                    reconcile,
                    "StandInElsewhere",
                    "it is on another node, and serves until this pod is replaced",
                );
            }
            (CheckpointStep::DeleteHost(deletion), _) => {
                self.copies.cache.delete(&reconcile.name, &deletion).await?;
                self.note(reconcile, "retired");
            }
            _ => return Err(Error::Waiting("the checkpoint is gone")),
        }
        Ok(())
    }

    async fn start(&self, reconcile: &PodReconcile<'_>) -> Result<(), Error> {
        let now = clock::now();
        let secret = self
            .secrets
            .fetch(&saved::name(&self.config, reconcile.key))
            .await?
            .ok_or(Error::Waiting("the checkpoint is gone"))?;
        let mut stand_in = saved::restore(&self.config, &secret, now).map_err(|refusal| {
            warn!(pod = %reconcile.key, cause = refusal.message, "no stand-in for a lost pod");
            // The virtual API server's return announces itself to no watch.
            Error::Blocked(refusal)
        })?;
        stand_in.metadata.owner_references = self.copies.owners(reconcile.pod.as_deref());
        self.copies.create(&reconcile.name, &stand_in).await?;
        if let Some(losses) = self.stored.lock().get_mut(reconcile.key) {
            losses.note(now);
        }
        self.note(reconcile, "started");
        Ok(())
    }

    async fn mark(
        &self,
        reconcile: &PodReconcile<'_>,
        patch: &Value,
        outcome: &str,
    ) -> Result<(), Error> {
        self.copies.cache.merge(&reconcile.name, "", patch).await?;
        self.note(reconcile, outcome);
        Ok(())
    }

    fn announce(&self, reconcile: &PodReconcile<'_>, reason: &'static str, outcome: &str) {
        let since = reconcile
            .host
            .as_deref()
            .and_then(|host| StandIn::of(&host.metadata))
            .map(|mark| mark.started());
        let lead = format!(
            "the pod was lost while the API server was away, and a stand-in started at {}",
            since.unwrap_or_default()
        );
        self.tell(
            reconcile,
            &Refusal::new(reason, format!("{lead}; {outcome}")),
        );
    }

    fn note(&self, reconcile: &PodReconcile<'_>, outcome: &str) {
        self.stand_ins.with_label_values(&[outcome]).inc();
        info!(pod = %reconcile.key, host_pod = %reconcile.name, outcome, "stand-in");
    }
}
