//! Carries out the plan for one pod name, one write per reconcile, so that each step is planned on
//! the last one's reply.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use engine::cluster::Write;
use engine::{Controller, Error, clock};
use model::Side;
use serde_json::Value;
use translate::debug::copy;
use translate::diff::Diff;
use translate::fields::{Binding, Json, PodSpec};
use translate::node::NodeOwner;
use translate::pod::{self, PodStep, PodView, StatusPatch, Task};
use translate::resources::POD;
use translate::{Features, Key, Object, Refusal, placement};

use super::reconcile::PodReconcile;
use super::{Pods, claims};

/// A write that succeeded, with the reply if there is something to learn from it.
enum Written {
    /// The host pod was created, or patched with this diff.
    Host(Option<Diff>, Box<Object>),
    Status(StatusPatch, Arc<Object>),
    Other(Side),
}

const MISFIT: Error = Error::Waiting("the plan does not fit the pods");

impl Pods {
    pub(super) async fn sync(&self, reconcile: &mut PodReconcile<'_>) -> Result<(), Error> {
        if self.checkpoints.concern(reconcile) {
            match Box::pin(self.checkpoints.keep(reconcile, &self.observations)).await {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(error) => reconcile.run.failed(&error),
            }
        }
        if !reconcile.is_loaded() {
            return Ok(());
        }
        let pod = reconcile.pod.as_deref();
        self.debugging
            .trails
            .observe(reconcile.key, pod, reconcile.host.as_deref());
        if reconcile.pod.is_none() && reconcile.host.is_none() {
            self.forget(reconcile.key);
            return Ok(());
        }
        if let Err(error) = self.copies.repair_owners(reconcile).await {
            reconcile.run.failed(&error);
        }
        let mut steps = self.plan(reconcile).await?;
        if steps == [PodStep::Confirm] {
            reconcile.pod = self.originals.fetch(reconcile.key).await?.map(Arc::new);
            reconcile.host = self
                .copies
                .cache
                .fetch(&reconcile.name)
                .await?
                .map(Arc::new);
            reconcile.live = true;
            steps = self.plan(reconcile).await?;
        }

        let tasks: Vec<Task> = steps.iter().filter_map(PodStep::task).collect();
        self.observations
            .of(reconcile.key, |observed| observed.keep_problems(&tasks));
        let is_running = reconcile
            .host
            .as_deref()
            .is_some_and(|host| !host.metadata.is_deleting());
        self.referrers.set_orphan(
            reconcile.key,
            reconcile.pod.is_none() && is_running && !steps.is_empty() && !reconcile.live,
        );
        for step in steps {
            // After a write, the other steps are out of date.
            if self.try_step(reconcile, step).await {
                break;
            }
        }
        Ok(())
    }

    async fn plan(&self, reconcile: &PodReconcile<'_>) -> Result<Vec<PodStep>, Error> {
        let pod = reconcile.pod.as_deref();
        let host = reconcile.host.as_deref();
        let node = self
            .nodes
            .owner(
                pod.map_or("", |pod| pod.spec[PodSpec::nodeName].text()),
                reconcile.live,
            )
            .await?;
        let withdrawal = self.withdrawal(reconcile);
        let asleep = self.sleep.must_sleep(reconcile);
        let token = reconcile
            .both()
            .and_then(|(pod, _)| self.tokens.secret_of(pod));
        let attempts = self.debugging.attempts(&reconcile.name);
        let missed = reconcile
            .both()
            .and_then(|(pod, host)| self.volume_syncs.missed(pod, host).pop());
        let features = Features::for_plan(&attempts, missed.as_deref());
        let now = clock::now();
        Ok(self.observations.of(reconcile.key, |observed| {
            observed.observe(&self.config, pod, host, now);
            let view = PodView {
                config: &self.config,
                features: &features.list(),
                pod,
                host,
                token: token.as_deref(),
                namespace_labels: &reconcile.namespace_labels,
                node,
                withdrawal,
                asleep,
                observed,
                live: reconcile.live,
                recent: pod.and_then(|pod| pod.metadata.version())
                    > Some(self.leading_since.load(Ordering::Relaxed)),
                now,
            };
            let steps = pod::plan(&view);
            // Before the steps: if a delete's reply is lost, no later plan has the pod.
            if let Some((pod, notice)) = pod.zip(pod::eviction_notice(&view, &steps)) {
                self.recorder.warn(POD, &pod.metadata, &notice);
            }
            steps
        }))
    }

    /// See [`PodView::withdrawal`].
    fn withdrawal(&self, reconcile: &PodReconcile) -> Option<&'static str> {
        let (pod, host) = reconcile
            .both()
            .filter(|(pod, host)| !pod::is_placed(pod) && placement::is_open(host))?;
        if claims::has_stale_claim(&self.claims, pod, host) {
            return Some("it is not scheduled yet, and must wait for a claim");
        }
        let scheduled = Some(host).filter(|host| !host.spec[PodSpec::nodeName].is_blank());
        let is_outdated =
            placement::is_outdated(host, self.node_rules.placement(pod, scheduled).as_ref());
        is_outdated.then_some("it has not started, and the Nodes that it may use have changed")
    }

    /// Takes a step and notes how it went. Returns whether it wrote.
    async fn try_step(&self, reconcile: &PodReconcile<'_>, step: PodStep) -> bool {
        if let PodStep::RequeueAt(time) = step {
            reconcile.run.requeue_at(time);
            return false;
        }
        let task = step.task();
        let is_stop = matches!(step, PodStep::Stop(_));
        self.observations
            .of(reconcile.key, |observed| observed.taking(is_stop));
        let (is_written, result) = match self.take(reconcile, step).await {
            Ok(written) => (true, self.learn(reconcile, written).await),
            Err(error) => (false, Err(error)),
        };
        match result {
            Ok(()) => {
                if let Some(task) = task {
                    self.observations
                        .of(reconcile.key, |observed| observed.succeeded(&task));
                }
                reconcile.run.requeue_after(Duration::ZERO);
            }
            Err(error) => {
                reconcile.run.failed(&error);
                if matches!(task, Some(Task::Debug(_))) {
                    reconcile.run.keep_interactive();
                }
                if task.is_some_and(|task| self.note_refusal(reconcile, task, &error)) {
                    // The next plan shows it to the tenant.
                    reconcile.run.requeue_after(Duration::ZERO);
                }
            }
        }
        is_written
    }

    /// The steps are boxed, so that the future of a reconcile is not as large as the largest of
    /// them.
    async fn take(&self, reconcile: &PodReconcile<'_>, step: PodStep) -> Result<Written, Error> {
        match (step, reconcile.pod.as_deref(), reconcile.host.as_deref()) {
            (PodStep::Create, Some(pod), _) => {
                let created = Box::pin(self.creator.create(reconcile, pod)).await?;
                self.sleep.note_created(pod);
                if let Some(debugger) = copy::marked(&created) {
                    self.debugging.trails.added(pod, &created, debugger);
                }
                return Ok(Written::Host(None, created.into()));
            }
            (PodStep::Debug(container), Some(pod), Some(host)) => {
                Box::pin(self.debugging.add(pod, host, &container)).await?;
            }
            (PodStep::Stop(attempt), Some(pod), Some(host)) => {
                Box::pin(self.debugging.stop(reconcile, pod, host, attempt)).await?;
            }
            (PodStep::IssueTokens, Some(pod), Some(host)) => {
                Box::pin(
                    self.tokens
                        .issue(pod, host, self.checkpoints.saved(reconcile.key)),
                )
                .await?;
            }
            (PodStep::Readiness(diff), _, Some(host)) => {
                let reply = Box::pin(self.copies.update(host, "status", &diff)).await?;
                return Ok(Written::Host(Some(diff), reply.into()));
            }
            (PodStep::Update(part, diff), Some(pod), Some(host)) => {
                pod::check_change(&self.config, pod, part)?;
                let reply = Box::pin(self.copies.update(host, "", &diff)).await?;
                return Ok(Written::Host(Some(diff), reply.into()));
            }
            (PodStep::Resize(diff), _, Some(host)) => {
                let reply = Box::pin(self.copies.resize(host, &diff)).await?;
                return Ok(Written::Host(Some(diff), reply.into()));
            }
            (PodStep::DeleteHost(deletion), ..) => {
                if reconcile.live {
                    self.identity.confirm().await?;
                }
                self.copies.cache.delete(&reconcile.name, &deletion).await?;
            }
            (step, Some(pod), _) => return Box::pin(self.take_up(reconcile, step, pod)).await,
            _ => return Err(MISFIT),
        }
        Ok(Written::Other(Side::Host))
    }

    async fn take_up(
        &self,
        reconcile: &PodReconcile<'_>,
        step: PodStep,
        pod: &Object,
    ) -> Result<Written, Error> {
        match step {
            PodStep::Bind(binding) => {
                self.bind(reconcile, &binding).await.map_err(|error| {
                    match error.rejection_by(Side::Virtual) {
                        Some(rejection) => Error::blocked(Refusal::BINDING, rejection.message()),
                        None => error,
                    }
                })?;
            }
            PodStep::Status(patch) => {
                let reply = self
                    .originals
                    .write_shared(reconcile.key, "status", Write::strategic_patch(&patch.body))
                    .await?;
                patch
                    .new_refusals(pod)
                    .iter()
                    .for_each(|refusal| self.recorder.warn(POD, &pod.metadata, refusal));
                return Ok(Written::Status(patch, reply));
            }
            // A write of the status may change annotations, so this takes no right to patch pods.
            PodStep::Annotate(patch) => drop(
                self.originals
                    .merge(reconcile.key, "status", &patch)
                    .await?,
            ),
            PodStep::DeleteVirtual(deletion) => {
                self.sleep.note_deletion(pod);
                self.originals.delete(reconcile.key, &deletion).await?;
            }
            _ => return Err(MISFIT),
        }
        Ok(Written::Other(Side::Virtual))
    }

    /// Notes what a server made of a write, so that what it changed or dropped is not sent again.
    async fn learn(&self, reconcile: &PodReconcile<'_>, written: Written) -> Result<(), Error> {
        match (written, &reconcile.pod) {
            (Written::Host(sent, reply), Some(pod)) => {
                reconcile.run.wrote_to(Side::Host);
                if let Some(record) = pod::host_overrides(
                    &self.config,
                    &reconcile.namespace_labels,
                    pod,
                    sent.as_ref(),
                    &reply,
                ) {
                    self.copies
                        .cache
                        .merge(&reconcile.name, "", &record)
                        .await?;
                }
            }
            (Written::Host(..), None) => reconcile.run.wrote_to(Side::Host),
            (Written::Status(patch, reply), _) => {
                reconcile.run.wrote_to(Side::Virtual);
                self.observations
                    .of(reconcile.key, |observed| patch.written(observed, &reply));
            }
            (Written::Other(side), _) => reconcile.run.wrote_to(side),
        }
        Ok(())
    }

    async fn bind(&self, reconcile: &PodReconcile<'_>, binding: &Value) -> Result<(), Error> {
        let nodes = &self.nodes;
        let node = Key::new("", binding[Binding::node].text());
        if nodes.shown.version(&node).is_none()
            || nodes.owner(node.name(), false).await? != NodeOwner::Podsyncer
        {
            nodes.require(&node).await?;
            // Its own kubelet would run the pod a second time.
            if nodes.owner(node.name(), false).await? != NodeOwner::Podsyncer {
                let message = format!(
                    "the pod runs on the host's node {node}, and a Node that is not podsyncer's has that name here"
                );
                return Err(Error::blocked(Refusal::NAME_TAKEN, message));
            }
        }
        let pods = &self.originals;
        pods.cluster
            .write(&pods.path(reconcile.key, "binding"), Write::create(binding))
            .await?;
        self.observations
            .of(reconcile.key, |observed| observed.bound(clock::now()));
        Ok(())
    }

    /// Remembers what the tenant should be told of a failed task. Returns whether that is news.
    fn note_refusal(&self, reconcile: &PodReconcile<'_>, task: Task, error: &Error) -> bool {
        let Some(pod) = reconcile.pod.as_deref() else {
            return false;
        };
        let name_map = pod::name_map(
            &self.config,
            pod,
            reconcile.host.as_deref().map(|host| &host.metadata),
        );
        let Some(refusal) = error.refusal(&name_map) else {
            return false;
        };
        let is_final = error.is_final();
        let is_news = self.observations.of(reconcile.key, |observed| {
            observed.refused(task.clone(), refusal.clone(), is_final)
        });
        if is_news && let Task::Debug(name) = task {
            self.debugging
                .count(if is_final { "refused" } else { "delayed" });
            if is_final {
                self.debugging.trails.refused(pod, &name, &refusal.message);
            }
        }
        is_news
    }
}
