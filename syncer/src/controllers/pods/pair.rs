//! Carries out the plan for one pod name, one write per reconcile, so that each step is planned on the last one's reply.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use engine::cluster::Write;
use engine::{Controller, Error, Reconcile, clock};
use model::Side;
use serde_json::Value;
use translate::diff::Diff;
use translate::fields::{Binding, Json, PodSpec};
use translate::node::NodeOwner;
use translate::pod::{self, Observed, PodStep, PodView, StatusPatch, Task, placement, token};
use translate::resources::POD;
use translate::{HostName, Key, Object, Refusal, Strings, marks};

use super::Pods;

/// A virtual pod and its host pod, as one reconcile sees them.
pub struct Pair<'a> {
    controller: &'a Pods,
    pub run: &'a Reconcile,
    pub key: &'a Key,
    pub name: HostName,
    pub pod: Option<Arc<Object>>,
    pub host: Option<Arc<Object>>,
    pub namespace_labels: Strings,
    /// Whether both come from a live read.
    live: bool,
}

impl Deref for Pair<'_> {
    type Target = Pods;

    fn deref(&self) -> &Pods {
        self.controller
    }
}

/// A write that succeeded, with the reply if there is something to learn from it.
pub enum Written {
    /// The host pod was created, or patched with this diff.
    Host(Option<Diff>, Object),
    Status(StatusPatch, Object),
    Other(Side),
}

const MISFIT: Error = Error::Waiting("the plan does not fit the pods");

impl<'a> Pair<'a> {
    pub fn cached(controller: &'a Pods, run: &'a Reconcile) -> Self {
        let (key, name) = (&run.key, controller.config.host_name(POD, &run.key));
        let namespace = controller.in_virtual.namespaces.record(&Key::new("", key.namespace()));
        let namespace_labels = namespace.map(|namespace| namespace.metadata().labels.clone()).unwrap_or_default();
        let (pod, host) = (controller.in_virtual.pods.shared(key), controller.on_host.pods.shared(&name));
        Self { controller, run, key, name, pod, host, namespace_labels, live: false }
    }

    pub async fn reconcile(&mut self) -> Result<(), Error> {
        // A pod that was stopped for sleep is not lost, and gets no stand-in. One that it has must still be settled.
        let stand_in = self.host.as_deref().and_then(|host| host.metadata.annotation(marks::STAND_IN));
        let is_resting = stand_in.is_none() && self.pod.as_deref().is_some_and(pod::sleep::is_asleep);
        if self.has_checkpoint() && self.sleep.is_awake() && !is_resting {
            match Box::pin(self.keep_checkpoint()).await {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(error) => self.run.failed(&error),
            }
        }
        if !self.is_loaded() {
            return Ok(());
        } else if self.pod.is_none() && self.host.is_none() {
            self.controller.forget(self.key);
            return Ok(());
        }
        if let Err(error) = self.repair_owners().await {
            self.run.failed(&error);
        }
        let mut steps = self.plan().await?;
        if steps == [PodStep::Confirm] {
            self.pod = self.in_virtual.pods.fetch(self.key).await?.map(Arc::new);
            self.host = self.on_host.pods.fetch(&self.name).await?.map(Arc::new);
            self.live = true;
            steps = self.plan().await?;
        }

        self.observed(|observed| observed.keep_problems(&steps));
        let is_running = self.host.as_deref().is_some_and(|host| !host.metadata.is_deleting());
        self.deps.referrers.set_orphan(self.key, self.pod.is_none() && is_running && !steps.is_empty() && !self.live);
        for step in steps {
            // After a write, the other steps are out of date.
            if self.try_step(step).await {
                break;
            }
        }
        Ok(())
    }

    pub fn observed<T>(&self, edit: impl FnOnce(&mut Observed) -> T) -> T {
        self.remember(self.key, edit)
    }

    async fn plan(&self) -> Result<Vec<PodStep>, Error> {
        let (config, pod, host, live) = (&*self.config, self.pod.as_deref(), self.host.as_deref(), self.live);
        let node = self.deps.nodes.owner(pod.map_or("", |pod| pod.spec[PodSpec::nodeName].text()), live).await?;
        let (withdrawal, namespace_labels, now) = (self.withdrawal(), &self.namespace_labels, clock::now());
        let asleep = self.must_sleep();
        let missed = pod.zip(host).and_then(|(pod, host)| self.deps.volume_syncs.missed(pod, host).pop());
        let secret = pod.filter(|_| host.is_some()).map(|pod| token::secret_name(config, &pod.metadata));
        let secret = secret.and_then(|name| self.on_host.secrets.record(&name)).map(|secret| secret.metadata());
        let (token, recent) = (
            secret.as_deref(),
            pod.and_then(|pod| pod.metadata.version()) > Some(self.leading_since.load(Ordering::Relaxed)),
        );
        Ok(self.observed(|observed| {
            observed.observe(&self.config, pod, host, now);
            let view = PodView {
                config,
                pod,
                host,
                token,
                namespace_labels,
                node,
                withdrawal,
                missed_sync: missed.as_deref(),
                asleep,
                observed,
                live,
                recent,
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
    fn withdrawal(&self) -> Option<&'static str> {
        let (pod, host) = self
            .pod
            .as_deref()
            .zip(self.host.as_deref())
            .filter(|(pod, host)| !pod::is_placed(pod) && placement::is_open(host))?;
        if self.has_stale_claim() {
            return Some("it is not scheduled yet, and must wait for a claim");
        }
        let scheduled = Some(host).filter(|host| !host.spec[PodSpec::nodeName].is_blank());
        let is_outdated = placement::is_outdated(host, self.deps.node_rules.placement(pod, scheduled).as_ref());
        is_outdated.then_some("it has not started, and the Nodes that it may use have changed")
    }

    /// Takes a step and notes how it went. Returns whether it wrote.
    async fn try_step(&mut self, step: PodStep) -> bool {
        if let PodStep::RequeueAt(time) = step {
            self.run.requeue_at(time);
            return false;
        }
        let task = step.task();
        let (is_written, result) = match self.take(step).await {
            Ok(written) => (true, self.learn(written).await),
            Err(error) => (false, Err(error)),
        };
        match result {
            Ok(()) => {
                task.inspect(|task| self.observed(|observed| observed.succeeded(task)));
                self.run.requeue_after(Duration::ZERO);
            }
            Err(error) => {
                self.run.failed(&error);
                if matches!(task, Some(Task::Debug(_))) {
                    self.run.keep_interactive();
                }
                if task.is_some_and(|task| self.note_refusal(task, &error)) {
                    // The next plan shows it to the tenant.
                    self.run.requeue_after(Duration::ZERO);
                }
            }
        }
        is_written
    }

    /// The steps are boxed, so that the future of a reconcile is not as large as the largest of them.
    async fn take(&self, step: PodStep) -> Result<Written, Error> {
        match (step, self.pod.as_deref(), self.host.as_deref()) {
            (PodStep::Create, Some(pod), _) => return Box::pin(self.create(pod)).await,
            (PodStep::Debug(container), Some(pod), Some(host)) => Box::pin(self.debug(pod, host, &container)).await?,
            (PodStep::Stop(attempt), Some(pod), Some(host)) => Box::pin(self.stop(pod, host, attempt)).await?,
            (PodStep::IssueTokens, Some(pod), Some(host)) => Box::pin(self.issue_tokens(pod, host)).await?,
            (PodStep::Readiness(diff), _, Some(host)) => return Box::pin(self.update(host, "status", diff)).await,
            (PodStep::Update(part, diff), Some(pod), Some(host)) => {
                pod::check_change(&self.config, pod, part)?;
                return Box::pin(self.update(host, "", diff)).await;
            }
            (PodStep::Resize(diff), _, Some(host)) => return Box::pin(self.resize(host, diff)).await,
            (PodStep::DeleteHost(deletion), ..) => {
                if self.live {
                    self.in_virtual.identity.confirm().await?;
                }
                self.on_host.pods.delete(&self.name, &deletion).await?;
            }
            (step, Some(pod), _) => return Box::pin(self.take_up(step, pod)).await,
            _ => return Err(MISFIT),
        }
        Ok(Written::Other(Side::Host))
    }

    async fn take_up(&self, step: PodStep, pod: &Object) -> Result<Written, Error> {
        match step {
            PodStep::Bind(binding) => {
                self.bind(&binding).await.map_err(|error| match error.rejection_by(Side::Virtual) {
                    Some(rejection) => Error::blocked(Refusal::BINDING, rejection.message()),
                    None => error,
                })?;
            }
            PodStep::Status(patch) => {
                let reply = self.in_virtual.pods.write(self.key, "status", Write::strategic_patch(&patch.body)).await?;
                patch.new_refusals(pod).iter().for_each(|refusal| self.recorder.warn(POD, &pod.metadata, refusal));
                return Ok(Written::Status(patch, reply));
            }
            PodStep::DeleteVirtual(deletion) => {
                self.wake_order.lock().vacate(pod, clock::now());
                self.in_virtual.pods.delete(self.key, &deletion).await?;
            }
            _ => return Err(MISFIT),
        }
        Ok(Written::Other(Side::Virtual))
    }

    /// Notes what a server made of a write, so that what it changed or dropped is not sent again.
    async fn learn(&self, written: Written) -> Result<(), Error> {
        match (written, &self.pod) {
            (Written::Host(sent, reply), Some(pod)) => {
                self.run.wrote_to(Side::Host);
                if let Some(record) =
                    pod::host_overrides(&self.config, &self.namespace_labels, pod, sent.as_ref(), &reply)
                {
                    self.on_host.pods.merge(&self.name, "", &record).await?;
                }
            }
            (Written::Host(..), None) => self.run.wrote_to(Side::Host),
            (Written::Status(patch, reply), _) => {
                self.run.wrote_to(Side::Virtual);
                self.observed(|observed| patch.written(observed, &reply));
            }
            (Written::Other(side), _) => self.run.wrote_to(side),
        }
        Ok(())
    }

    async fn bind(&self, binding: &Value) -> Result<(), Error> {
        let (nodes, node) = (&self.deps.nodes, Key::new("", binding[Binding::node].text()));
        if nodes.shown.version(&node).is_none() || nodes.owner(node.name(), false).await? != NodeOwner::Podsyncer {
            nodes.require(&node).await?;
            // Its own kubelet would run the pod a second time.
            if nodes.owner(node.name(), false).await? != NodeOwner::Podsyncer {
                let message = format!(
                    "the pod runs on the host's node {node}, and a Node that is not podsyncer's has that name here"
                );
                return Err(Error::blocked(Refusal::NAME_TAKEN, message));
            }
        }
        let pods = &self.in_virtual.pods;
        pods.cluster.write(&pods.path(self.key, "binding"), Write::create(binding)).await?;
        self.observed(|observed| observed.bound(clock::now()));
        Ok(())
    }

    /// Remembers what the tenant should be told of a failed task. Returns whether that is news.
    fn note_refusal(&self, task: Task, error: &Error) -> bool {
        let Some(pod) = self.pod.as_deref() else { return false };
        let name_map = pod::name_map(&self.config, pod, self.host.as_deref().map(|host| &host.metadata));
        let Some(refusal) = error.refusal(&name_map) else { return false };
        let is_debug = matches!(task, Task::Debug(_));
        let is_news = self.observed(|observed| observed.refused(task, refusal, error.is_final()));
        if is_debug && is_news {
            let outcome = if error.is_final() { "refused" } else { "delayed" };
            self.metrics.ephemeral_containers.with_label_values(&[outcome]).inc();
        }
        is_news
    }
}
