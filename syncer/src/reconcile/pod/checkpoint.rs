//! Carries out the checkpoint machine's decisions for one pod name.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use tracing::{info, warn};
use translate::pod::backup::progress;
use translate::pod::checkpoint::stand_in::StandIn;
use translate::pod::checkpoint::{self, Contact, Parent, Step, View, saved};
use translate::pod::token;
use translate::{Deletion, HostName, Kind, Meta, Object, Refusal, marks};

use super::{Direction, Error, Pair};
use crate::cluster::Write;
use crate::job::Job;
use crate::reconcile::volume_sync;

/// Less than a call's own deadline: a lost pod is waiting for the answer.
const PATIENCE: Duration = Duration::from_secs(5);
/// How soon a pod that was over the cap is tried again.
const REFUSED_PAUSE: Duration = Duration::from_secs(30);

impl Pair<'_> {
    /// Whether a checkpoint is asked for, stored, or standing in.
    pub(super) fn has_checkpoint(&self) -> bool {
        self.pod.as_ref().is_some_and(|pod| checkpoint::is_wanted(&pod.metadata))
            || self.host.as_ref().is_some_and(|host| host.metadata.annotation(checkpoint::STAND_IN).is_some())
            || self.pass.tracker.checkpoints.lock().contains_key(&self.pass.job.key)
    }

    /// Takes the next step. Returns whether the pod's own plan can get anywhere in this round.
    pub(super) async fn keep_checkpoint(&mut self) -> Result<bool, Error> {
        let (pass, mut contact) = (self.pass, Contact::Untried);
        let mut step = self.decide(contact);
        if step == Step::Ask {
            contact = Contact::Failed;
            if let Ok(Ok(pod)) = tokio::time::timeout(PATIENCE, self.ask()).await {
                if pass.loaded.get().is_none() {
                    // It may go away again before it is loaded.
                    pass.again_in(Duration::from_secs(2));
                    return Ok(false);
                }
                (*self.pod, contact) = (pod.into(), Contact::Answered);
            }
            self.host.follow(pass.host.pods.record(&self.name));
            step = self.decide(contact);
        }
        match step {
            Step::Rest | Step::Ask => {}
            Step::Revisit(time) => pass.again_at(time),
            Step::Refuse(refusal) => self.refuse(&refusal),
            Step::Save => self.save().await?,
            Step::Discard => return self.discard().await,
            write => {
                self.write(write).await?;
                pass.wrote(Direction::Down);
                pass.again_in(Duration::ZERO);
                return Ok(false);
            }
        }
        Ok(contact != Contact::Failed)
    }

    async fn ask(&self) -> Result<Option<Object>, Error> {
        let pod = self.pass.tenant.pods.fetch(&self.pass.job.key).await?;
        self.pass.identity.confirm(self.pass).await?;
        Ok(pod)
    }

    fn secret_name(&self) -> HostName {
        saved::name(&self.pass.settings, &self.pass.job.key)
    }

    /// The checkpoint's Secret, without its data.
    pub(super) fn saved(&self) -> Option<Meta> {
        self.pass.host.secrets.record(&self.secret_name()).map(|record| record.metadata())
    }

    fn token_name(&self, saved: &Meta) -> HostName {
        let pod = Meta { uid: saved.annotation(marks::UID).unwrap_or_default().into(), ..Meta::default() };
        token::secret_name(&self.pass.settings, &pod)
    }

    fn decide(&self, contact: Contact) -> Step {
        let (pass, saved) = (self.pass, self.saved());
        let token = saved.as_ref().and_then(|saved| pass.host.secrets.get(&self.token_name(saved)));
        let parent = match self.pod.as_ref() {
            Some(pod) => Parent::Present(pod),
            None if pass.loaded.get().is_some() => Parent::Absent,
            None => Parent::Unknown,
        };
        let (count, losses) = {
            let all = pass.tracker.checkpoints.lock();
            (all.len(), all.get(&pass.job.key).copied().unwrap_or_default())
        };
        let (settings, siblings, host, now) = (&*pass.settings, &self.siblings(), self.host.as_ref(), Timestamp::now());
        let (saved, token) = (saved.as_ref(), token.as_ref().map(|token| &token.metadata));
        self.remember(|memory| {
            checkpoint::decide(&View {
                settings,
                parent,
                contact,
                siblings,
                host,
                saved,
                token,
                count,
                losses,
                memory,
                now,
            })
        })
    }

    /// The pods among which a stand-in's replacement will be.
    fn siblings(&self) -> Vec<Object> {
        let (key, mark) = (&self.pass.job.key, self.host.as_ref().and_then(|host| StandIn::of(&host.metadata)));
        let controller = mark.and_then(|mark| match mark.hand_over {
            Some(hand_over) => Some(hand_over.controller),
            None => Some(self.pod.as_ref()?.metadata.controller()?.uid.clone()),
        });
        let Some(uid) = controller.filter(|uid| !uid.is_empty()) else { return Vec::new() };
        let (pods, owned) = (&self.pass.tenant.pods, self.pass.tracker.controlled.find(&uid));
        let others = owned.iter().filter(|other| *other != key && other.namespace() == key.namespace());
        let pods = others.filter_map(|other| pods.get(other));
        pods.filter(|pod| pod.metadata.controller().is_some_and(|owner| owner.uid == uid)).collect()
    }

    fn refuse(&self, refusal: &Refusal) {
        self.tell(refusal);
        if self.pass.settings.checkpoints.count > 0 {
            self.pass.again_in(REFUSED_PAUSE);
        }
    }

    fn tell(&self, news: &Refusal) {
        if let Some(pod) = self.pod.as_ref() {
            self.pass.tracker.recorder.warn(Kind::Pod, &pod.metadata, news);
        }
    }

    async fn save(&self) -> Result<(), Error> {
        let (pass, secrets, name) = (self.pass, &self.pass.host.secrets, self.secret_name());
        let (Some(pod), Some(host)) = (self.pod.as_ref(), pass.host.pods.fetch(&self.name).await?) else {
            return Ok(());
        };
        let (mut definitions, applied) = (volume_sync::definitions(pass, pod).await?, progress::marks(&host.metadata));
        definitions.retain(|definition| applied.iter().any(|mark| mark.name == definition.metadata.name));
        let secret = self.in_surroundings(&definitions, |around| saved::save(&pass.settings, around, pod, &host)).await;
        // One at a time, or several pods could each take the last place.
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
                    secret.metadata.uid = found.uid;
                    secrets.write(&name, "", Write::merge_patch(&secret)).await?;
                }
                (Ok(secret), None) if pass.tracker.checkpoints.lock().len() < pass.settings.checkpoints.count => {
                    secrets.create(&name, &secret).await?;
                    info!(pod = %pass.job.key, "saved checkpoint");
                }
                (Ok(_), None) => pass.again_in(Duration::ZERO),
            }
            Ok(())
        };
        let _hold = pass.tracker.holds.take(&Job::checkpoints()).await;
        store.await.inspect_err(|error: &Error| {
            if let Some(refusal) = error.refusal(&translate::pod::glossary(&pass.settings, pod, None)) {
                self.tell(&checkpoint::refusal(&refusal.message));
            }
        })
    }

    /// It goes before the pod does, or a later outage could bring the pod back.
    async fn discard(&self) -> Result<bool, Error> {
        let Some(saved) = self.saved() else { return Ok(true) };
        match self
            .pass
            .host
            .secrets
            .delete(&self.secret_name(), &Deletion::of(&saved, "the pod is over, or may no longer have a checkpoint"))
            .await
        {
            Err(error) if !error.is_rejection() => {
                self.pass.failed(&error.into());
                Ok(false)
            }
            done => Ok(done.map(|()| true)?),
        }
    }

    async fn write(&self, step: Step) -> Result<(), Error> {
        let (pass, secrets) = (self.pass, &self.pass.host.secrets);
        match (step, self.saved()) {
            (Step::KeepToken(patch), Some(saved)) => {
                secrets.write(&self.token_name(&saved), "", Write::merge_patch(&patch)).await?;
            }
            (Step::Start, _) => self.start().await.inspect_err(|_| self.count("failed"))?,
            (Step::Adopt(patch), _) => {
                self.mark(&patch, "adopted").await?;
                self.announce("StandInAdopted", "it is now this pod");
            }
            (Step::HandOver(patch), _) => {
                self.mark(&patch, "handed_over").await?;
                self.announce("StandInElsewhere", "it is on another node, and serves until this pod is replaced");
            }
            (Step::Retire(deletion), _) => {
                pass.host.pods.delete(&self.name, &deletion).await?;
                self.count("retired");
            }
            _ => return Err(Error::Waiting("the checkpoint is gone")),
        }
        Ok(())
    }

    async fn start(&self) -> Result<(), Error> {
        let (pass, now) = (self.pass, Timestamp::now());
        let secret =
            pass.host.secrets.fetch(&self.secret_name()).await?.ok_or(Error::Waiting("the checkpoint is gone"))?;
        let mut stand_in = saved::restore(&pass.settings, &secret, now).map_err(|refusal| {
            warn!(pod = %pass.job.key, cause = refusal.message, "no stand-in for a lost pod");
            // The virtual API server's return announces itself to no watch.
            Error::Blocked(refusal)
        })?;
        stand_in.metadata.owner_references = self.owners();
        pass.host.pods.create(&self.name, &stand_in).await?;
        if let Some(losses) = pass.tracker.checkpoints.lock().get_mut(&pass.job.key) {
            losses.note(now);
        }
        self.count("started");
        Ok(())
    }

    async fn mark(&self, patch: &Value, outcome: &str) -> Result<(), Error> {
        self.pass.host.pods.write(&self.name, "", Write::merge_patch(patch)).await?;
        self.count(outcome);
        Ok(())
    }

    fn announce(&self, reason: &'static str, fate: &str) {
        let since = self.host.as_ref().and_then(|host| StandIn::of(&host.metadata)).map(|mark| mark.started());
        let lead = format!(
            "the pod was lost while the API server was away, and a stand-in started at {}",
            since.unwrap_or_default()
        );
        self.tell(&Refusal::new(reason, format!("{lead}; {fate}")));
    }

    fn count(&self, outcome: &str) {
        self.pass.metrics.stand_ins.with_label_values(&[outcome]).inc();
        info!(pod = %self.pass.job.key, host_pod = %self.name, outcome, "stand-in");
    }
}
