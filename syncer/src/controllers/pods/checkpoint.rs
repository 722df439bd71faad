//! Carries out the checkpoint machine's decisions for one pod name.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::State;
use engine::{Error, Index, clock};
use model::Side;
use parking_lot::Mutex;
use serde_json::Value;
use tracing::{info, warn};
use translate::pod::backup::progress;
use translate::pod::checkpoint::stand_in::StandIn;
use translate::pod::checkpoint::{self, CheckpointStep, CheckpointView, LiveRead, Losses, Original, saved};
use translate::pod::token;
use translate::resources::POD;
use translate::{Deletion, HostName, Key, Meta, Object, Refusal, marks};

use super::Pods;
use super::pair::Pair;

/// Less than a call's own deadline: a lost pod is waiting for the answer.
const ASK_TIMEOUT: Duration = Duration::from_secs(5);
/// How soon a pod that was over the cap is tried again.
const REFUSED_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Checkpoints {
    /// The pod names that have one.
    stored: Mutex<HashMap<Key, Losses>>,
    /// Held while one is added, or several pods could each take the last place.
    adding: tokio::sync::Mutex<()>,
    /// The virtual pods of each controller, by its UID.
    pub pods_by_controller: Index<String, Key>,
}

impl Checkpoints {
    pub fn count(&self) -> usize {
        self.stored.lock().len()
    }

    pub fn set_stored(&self, pod: &Key, is_stored: bool) {
        let mut stored = self.stored.lock();
        if is_stored {
            stored.entry(pod.clone()).or_default();
        } else {
            stored.remove(pod);
        }
    }
}

impl Pods {
    /// Whether there are checkpoints to act on and the virtual API server does not answer.
    pub async fn has_outage_to_bridge(&self) -> bool {
        let caches = [&self.on_host.pods, &self.on_host.secrets, &self.on_host.config_maps];
        let is_known = caches.iter().all(|cache| cache.state() == State::Loaded);
        is_known && self.checkpoints.count() > 0 && self.in_virtual.identity.confirm().await.is_err()
    }
}

impl Pair<'_> {
    /// Whether a checkpoint is asked for, stored, or standing in.
    pub(super) fn has_checkpoint(&self) -> bool {
        self.pod.as_deref().is_some_and(|pod| checkpoint::is_wanted(&pod.metadata))
            || self.host.as_deref().is_some_and(|host| host.metadata.annotation(marks::STAND_IN).is_some())
            || self.checkpoints.stored.lock().contains_key(self.key)
    }

    /// Takes the next step. Returns whether the pod's own plan can get anywhere in this reconcile.
    pub(super) async fn keep_checkpoint(&mut self) -> Result<bool, Error> {
        let mut contact = LiveRead::Untried;
        let mut step = self.decide(contact);
        if step == CheckpointStep::Confirm {
            contact = LiveRead::Failed;
            if let Ok(Ok(pod)) = tokio::time::timeout(ASK_TIMEOUT, self.ask()).await {
                if !self.is_loaded() {
                    // It may go away again before it is loaded.
                    self.run.requeue_after(Duration::from_secs(2));
                    return Ok(false);
                }
                (self.pod, contact) = (pod.map(Arc::new), LiveRead::Answered);
            }
            self.host = self.on_host.pods.shared(&self.name);
            step = self.decide(contact);
        }
        match step {
            CheckpointStep::Settled | CheckpointStep::Confirm => {}
            CheckpointStep::RequeueAt(time) => self.run.requeue_at(time),
            CheckpointStep::Refuse(refusal) => self.refuse(&refusal),
            CheckpointStep::Save => self.save().await?,
            CheckpointStep::Discard => return self.discard().await,
            write => {
                self.write(write).await?;
                self.run.wrote_to(Side::Host);
                self.run.requeue_after(Duration::ZERO);
                return Ok(false);
            }
        }
        Ok(contact != LiveRead::Failed)
    }

    async fn ask(&self) -> Result<Option<Object>, Error> {
        let pod = self.in_virtual.pods.fetch(self.key).await?;
        self.in_virtual.identity.confirm().await?;
        Ok(pod)
    }

    fn secret_name(&self) -> HostName {
        saved::name(&self.config, self.key)
    }

    /// The checkpoint's Secret, without its data.
    pub(super) fn saved(&self) -> Option<Arc<Meta>> {
        self.on_host.secrets.record(&self.secret_name()).map(|record| record.metadata())
    }

    fn token_name(&self, saved: &Meta) -> HostName {
        let pod = Meta { uid: marks::original_uid(saved).unwrap_or_default().into(), ..Meta::default() };
        token::secret_name(&self.config, &pod)
    }

    fn decide(&self, contact: LiveRead) -> CheckpointStep {
        let saved = self.saved();
        let token = saved.as_ref().and_then(|saved| self.on_host.secrets.get(&self.token_name(saved)));
        let original = match self.pod.as_deref() {
            Some(pod) => Original::Present(pod),
            None if self.is_loaded() => Original::Absent,
            None => Original::Unknown,
        };
        let count = self.checkpoints.count();
        let losses = self.checkpoints.stored.lock().get(self.key).copied().unwrap_or_default();
        let (config, siblings, host, now) = (&*self.config, &self.siblings(), self.host.as_deref(), clock::now());
        let (saved, token) = (saved.as_deref(), token.as_ref().map(|token| &token.metadata));
        self.observed(|observed| {
            checkpoint::decide(&CheckpointView {
                config,
                original,
                contact,
                siblings,
                host,
                saved,
                token,
                count,
                losses,
                observed,
                now,
            })
        })
    }

    /// The pods among which a stand-in's replacement will be.
    fn siblings(&self) -> Vec<Object> {
        let (key, mark) = (self.key, self.host.as_deref().and_then(|host| StandIn::of(&host.metadata)));
        let controller = mark.and_then(|mark| match mark.hand_over {
            Some(hand_over) => Some(hand_over.controller),
            None => Some(self.pod.as_deref()?.metadata.controller()?.uid.clone()),
        });
        let Some(uid) = controller.filter(|uid| !uid.is_empty()) else { return Vec::new() };
        let (pods, owned) = (&self.in_virtual.pods, self.checkpoints.pods_by_controller.find(&uid));
        let others = owned.iter().filter(|other| *other != key && other.namespace() == key.namespace());
        let pods = others.filter_map(|other| pods.get(other));
        pods.filter(|pod| pod.metadata.controller().is_some_and(|owner| owner.uid == uid)).collect()
    }

    fn refuse(&self, refusal: &Refusal) {
        self.tell(refusal);
        if self.config.checkpoints.count > 0 {
            self.run.requeue_after(REFUSED_PAUSE);
        }
    }

    fn tell(&self, news: &Refusal) {
        if let Some(pod) = self.pod.as_deref() {
            self.recorder.warn(POD, &pod.metadata, news);
        }
    }

    async fn save(&self) -> Result<(), Error> {
        let (secrets, name) = (&self.on_host.secrets, self.secret_name());
        let (Some(pod), Some(host)) = (self.pod.as_deref(), self.on_host.pods.fetch(&self.name).await?) else {
            return Ok(());
        };
        let (mut definitions, applied) =
            (self.deps.volume_syncs.definitions(pod).await?.to_vec(), progress::marks(&host.metadata));
        definitions.retain(|definition| applied.iter().any(|mark| mark.name == definition.metadata.name));
        let secret = self
            .with_inputs(pod, Some(&host), &definitions, |inputs| saved::save(&self.config, inputs, pod, &host))
            .await;
        let store = async {
            match (secret, self.saved()) {
                (Err(Error::Refused(refusal)), outdated) => {
                    self.tell(&refusal);
                    if let Some(outdated) = outdated {
                        secrets
                            .delete(&name, &Deletion::of(&outdated, "the pod has changed, and can no longer be saved"))
                            .await?;
                    }
                }
                (Err(error), _) => return Err(error),
                (Ok(mut secret), Some(found)) => {
                    secret.metadata.uid.clone_from(&found.uid);
                    secrets.merge(&name, "", &secret).await?;
                }
                (Ok(secret), None) if self.checkpoints.count() < self.config.checkpoints.count => {
                    secrets.create(&name, &secret).await?;
                    info!(pod = %self.key, "saved checkpoint");
                }
                (Ok(_), None) => self.run.requeue_after(Duration::ZERO),
            }
            Ok(())
        };
        let _adding = self.checkpoints.adding.lock().await;
        store.await.inspect_err(|error: &Error| {
            if let Some(refusal) = error.refusal(&translate::pod::name_map(&self.config, pod, None)) {
                self.tell(&checkpoint::refusal(&refusal.message));
            }
        })
    }

    /// It goes before the pod does, or a later outage could bring the pod back.
    async fn discard(&self) -> Result<bool, Error> {
        let Some(saved) = self.saved() else { return Ok(true) };
        match self
            .on_host
            .secrets
            .delete(&self.secret_name(), &Deletion::of(&saved, "the pod is over, or may no longer have a checkpoint"))
            .await
        {
            Err(error) if !error.is_rejection() => {
                self.run.failed(&error.into());
                Ok(false)
            }
            done => Ok(done.map(|()| true)?),
        }
    }

    async fn write(&self, step: CheckpointStep) -> Result<(), Error> {
        let secrets = &self.on_host.secrets;
        match (step, self.saved()) {
            (CheckpointStep::KeepToken(patch), Some(saved)) => {
                secrets.merge(&self.token_name(&saved), "", &patch).await?;
            }
            (CheckpointStep::Start, _) => self.start().await.inspect_err(|_| self.count("failed"))?,
            (CheckpointStep::Adopt(patch), _) => {
                self.mark(&patch, "adopted").await?;
                self.announce("StandInAdopted", "it is now this pod");
            }
            (CheckpointStep::HandOver(patch), _) => {
                self.mark(&patch, "handed_over").await?;
                self.announce("StandInElsewhere", "it is on another node, and serves until this pod is replaced");
            }
            (CheckpointStep::DeleteHost(deletion), _) => {
                self.on_host.pods.delete(&self.name, &deletion).await?;
                self.count("retired");
            }
            _ => return Err(Error::Waiting("the checkpoint is gone")),
        }
        Ok(())
    }

    async fn start(&self) -> Result<(), Error> {
        let now = clock::now();
        let secret =
            self.on_host.secrets.fetch(&self.secret_name()).await?.ok_or(Error::Waiting("the checkpoint is gone"))?;
        let mut stand_in = saved::restore(&self.config, &secret, now).map_err(|refusal| {
            warn!(pod = %self.key, cause = refusal.message, "no stand-in for a lost pod");
            // The virtual API server's return announces itself to no watch.
            Error::Blocked(refusal)
        })?;
        stand_in.metadata.owner_references = self.owners(self.pod.as_deref());
        self.send(&stand_in).await?;
        if let Some(losses) = self.checkpoints.stored.lock().get_mut(self.key) {
            losses.note(now);
        }
        self.count("started");
        Ok(())
    }

    async fn mark(&self, patch: &Value, outcome: &str) -> Result<(), Error> {
        self.on_host.pods.merge(&self.name, "", patch).await?;
        self.count(outcome);
        Ok(())
    }

    fn announce(&self, reason: &'static str, outcome: &str) {
        let since = self.host.as_deref().and_then(|host| StandIn::of(&host.metadata)).map(|mark| mark.started());
        let lead = format!(
            "the pod was lost while the API server was away, and a stand-in started at {}",
            since.unwrap_or_default()
        );
        self.tell(&Refusal::new(reason, format!("{lead}; {outcome}")));
    }

    fn count(&self, outcome: &str) {
        self.metrics.stand_ins.with_label_values(&[outcome]).inc();
        info!(pod = %self.key, host_pod = %self.name, outcome, "stand-in");
    }
}
