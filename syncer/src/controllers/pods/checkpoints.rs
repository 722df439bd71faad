//! Carries out the checkpoint machine's decisions for one pod name.

mod stand_ins;
mod store;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, Change, Record, State};
use engine::{Builder, Error, Handle, Host, Identity, Index, Recorder, Shared, Virtual, clock};
use model::Side;
use parking_lot::Mutex;
use prometheus::{IntCounterVec, IntGauge};
use translate::checkpoint::stand_in::StandIn;
use translate::checkpoint::{
    self, CheckpointStep, CheckpointView, LiveRead, Losses, Original, saved,
};
use translate::pod::{self, token};
use translate::resources::POD;
use translate::{Config, HostName, Key, Meta, Object, Refusal, marks};

use super::copies::PodCopies;
use super::observations::Observations;
use super::reconcile::PodReconcile;
use super::surroundings::Surroundings;
use crate::controllers::volume_syncs::VolumeSyncs;
use crate::sleep::Sleep;
use crate::watches;

/// Less than a call's own deadline: a lost pod is waiting for the answer.
const ASK_TIMEOUT: Duration = Duration::from_secs(5);
/// How soon a pod that was over the cap is tried again.
const REFUSED_PAUSE: Duration = Duration::from_secs(30);

pub struct Checkpoints {
    config: Arc<Config>,
    originals: Arc<Cache<Virtual>>,
    identity: Arc<Identity>,
    copies: Arc<PodCopies>,
    secrets: Arc<Cache<Host>>,
    surroundings: Arc<Surroundings>,
    volume_syncs: Handle<VolumeSyncs>,
    recorder: Arc<Recorder>,
    sleep: Arc<Sleep>,
    /// The pod names that have one.
    stored: Mutex<HashMap<Key, Losses>>,
    /// Held while one is added, or several pods could each take the last place.
    adding: tokio::sync::Mutex<()>,
    /// The virtual pods of each controller, by its UID.
    pods_by_controller: Index<String, Key>,
    total: IntGauge,
    stand_ins: IntCounterVec,
}

impl Checkpoints {
    pub fn share(
        builder: &mut Builder,
        config: &Arc<Config>,
        copies: &Arc<PodCopies>,
        surroundings: &Arc<Surroundings>,
        volume_syncs: &Handle<VolumeSyncs>,
        sleep: &Arc<Sleep>,
    ) -> Shared<Self> {
        let this = builder.share(|builder| Self {
            config: config.clone(),
            originals: builder.watch(watches::PODS),
            identity: builder.identity.clone(),
            copies: copies.clone(),
            secrets: builder.watch(watches::HOST_SECRETS),
            surroundings: surroundings.clone(),
            volume_syncs: builder.depends_on(volume_syncs),
            recorder: builder.recorder.clone(),
            sleep: sleep.clone(),
            stored: Mutex::default(),
            adding: tokio::sync::Mutex::default(),
            pods_by_controller: Index::default(),
            total: builder.metrics.single(
                "checkpoints",
                "Pods that have a checkpoint.",
                IntGauge::with_opts,
            ),
            stand_ins: builder.metrics.counters(
                "stand_ins_total",
                "What happened to pods started from a checkpoint.",
                "outcome",
                &["started", "failed", "adopted", "handed_over", "retired"],
            ),
        });
        this.on(&this.originals, Self::pod_changed);
        this.on(&this.secrets, Self::secret_changed);
        builder.uses(&this)
    }

    fn pod_changed(&self, change: &Change<Key>) {
        let [old, new] = change
            .records()
            .map(|pod| Some(pod?.metadata().controller()?.uid.clone()));
        self.pods_by_controller.replace(&change.name, old, new);
    }

    fn secret_changed(&self, change: &Change<HostName>) {
        let mut versions = change.versions().map(Record::metadata);
        let Some(pod) = versions.find_map(|secret| saved::pod_key(&self.config, &secret)) else {
            return;
        };
        if change.gone {
            self.stored.lock().remove(&pod);
        } else {
            self.stored.lock().entry(pod).or_default();
        }
    }

    fn count(&self) -> usize {
        self.stored.lock().len()
    }

    pub fn update_metrics(&self) {
        self.total.set(self.count().try_into().unwrap_or(i64::MAX));
    }

    /// Whether there are checkpoints to act on and the virtual API server does not answer.
    pub async fn has_outage_to_bridge(&self) -> bool {
        let is_known = self.copies.is_loaded() && self.secrets.state() == State::Loaded;
        is_known && self.count() > 0 && self.identity.confirm().await.is_err()
    }

    /// Whether a checkpoint is asked for, stored, or standing in.
    pub fn concern(&self, reconcile: &PodReconcile) -> bool {
        reconcile
            .host
            .as_deref()
            .is_some_and(|host| pod::is_stand_in(&host.metadata))
            || reconcile
                .pod
                .as_deref()
                .is_some_and(|pod| checkpoint::is_wanted(&pod.metadata))
            || self.stored.lock().contains_key(reconcile.key)
    }

    /// Takes the next step. Returns whether the pod's own plan can get anywhere in this reconcile.
    pub async fn keep(
        &self,
        reconcile: &mut PodReconcile<'_>,
        observations: &Observations,
    ) -> Result<bool, Error> {
        let mut contact = LiveRead::Untried;
        let mut step = self.decide(reconcile, observations, contact);
        if step == CheckpointStep::Confirm {
            contact = LiveRead::Failed;
            if let Ok(Ok(pod)) = tokio::time::timeout(ASK_TIMEOUT, self.ask(reconcile.key)).await {
                if !reconcile.is_loaded() {
                    // It may go away again before it is loaded.
                    reconcile.run.requeue_after(Duration::from_secs(2));
                    return Ok(false);
                }
                reconcile.pod = pod.map(Arc::new);
                contact = LiveRead::Answered;
            }
            reconcile.host = self.copies.cache.shared(&reconcile.name);
            step = self.decide(reconcile, observations, contact);
        }
        match step {
            CheckpointStep::Settled | CheckpointStep::Confirm => {}
            CheckpointStep::RequeueAt(time) => reconcile.run.requeue_at(time),
            CheckpointStep::Refuse(refusal) => self.refuse(reconcile, &refusal),
            CheckpointStep::Save => self.save(reconcile).await?,
            CheckpointStep::Discard => return self.discard(reconcile).await,
            write => {
                self.write(reconcile, write).await?;
                reconcile.run.wrote_to(Side::Host);
                reconcile.run.requeue_after(Duration::ZERO);
                return Ok(false);
            }
        }
        Ok(contact != LiveRead::Failed)
    }

    async fn ask(&self, key: &Key) -> Result<Option<Object>, Error> {
        let pod = self.originals.fetch(key).await?;
        self.identity.confirm().await?;
        Ok(pod)
    }

    /// The Secret of the checkpoint under a pod's name, without its data.
    pub fn saved(&self, pod: &Key) -> Option<Arc<Meta>> {
        self.secrets
            .record(&saved::name(&self.config, pod))
            .map(|record| record.metadata())
    }

    fn token_name(&self, saved: &Meta) -> HostName {
        let pod = Meta {
            uid: marks::original_uid(saved).unwrap_or_default().into(),
            ..Meta::default()
        };
        token::secret_name(&self.config, &pod)
    }

    fn decide(
        &self,
        reconcile: &PodReconcile,
        observations: &Observations,
        contact: LiveRead,
    ) -> CheckpointStep {
        let saved = self.saved(reconcile.key);
        let token = saved
            .as_ref()
            .and_then(|saved| self.secrets.get(&self.token_name(saved)));
        let original = match reconcile.pod.as_deref() {
            Some(pod) => Original::Present(pod),
            None if reconcile.is_loaded() => Original::Absent,
            None => Original::Unknown,
        };
        let count = self.count();
        let losses = self
            .stored
            .lock()
            .get(reconcile.key)
            .copied()
            .unwrap_or_default();
        let siblings = self.siblings(reconcile);
        observations.of(reconcile.key, |observed| {
            checkpoint::decide(&CheckpointView {
                config: &self.config,
                original,
                contact,
                siblings: &siblings,
                host: reconcile.host.as_deref(),
                saved: saved.as_deref(),
                token: token.as_ref().map(|token| &token.metadata),
                awake: self.sleep.is_awake(),
                count,
                losses,
                observed,
                now: clock::now(),
            })
        })
    }

    /// The pods among which a stand-in's replacement will be.
    fn siblings(&self, reconcile: &PodReconcile<'_>) -> Vec<Object> {
        let key = reconcile.key;
        let mark = reconcile
            .host
            .as_deref()
            .and_then(|host| StandIn::of(&host.metadata));
        let controller = mark.and_then(|mark| match mark.hand_over {
            Some(hand_over) => Some(hand_over.controller),
            None => Some(reconcile.pod.as_deref()?.metadata.controller()?.uid.clone()),
        });
        let Some(uid) = controller.filter(|uid| !uid.is_empty()) else {
            return Vec::new();
        };
        let pods = &self.originals;
        let owned = self.pods_by_controller.find(&uid);
        let others = owned
            .iter()
            .filter(|other| *other != key && other.namespace() == key.namespace());
        let pods = others.filter_map(|other| pods.get(other));
        pods.filter(|pod| {
            pod.metadata
                .controller()
                .is_some_and(|owner| owner.uid == uid)
        })
        .collect()
    }

    fn refuse(&self, reconcile: &PodReconcile<'_>, refusal: &Refusal) {
        self.tell(reconcile, refusal);
        if self.config.checkpoints.count > 0 {
            reconcile.run.requeue_after(REFUSED_PAUSE);
        }
    }

    fn tell(&self, reconcile: &PodReconcile<'_>, news: &Refusal) {
        if let Some(pod) = reconcile.pod.as_deref() {
            self.recorder.warn(POD, &pod.metadata, news);
        }
    }
}
