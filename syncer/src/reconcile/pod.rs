//! Carries out the plan for one pod name, one write per round, so that each step is planned on the last one's reply.

mod checkpoint;
mod claims;
mod debug;
mod down;
mod tokens;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use translate::diff::Diff;
use translate::json::Json;
use translate::node::Keeper;
use translate::pod::{self, Memory, StatusPatch, Step, Task, View, token};
use translate::{HostName, Key, Kind, Object, Refusal, Strings};

pub use self::down::check_skew;
use super::{Direction, Error, Pass, node};
use crate::cache::{Opened, Record};
use crate::cluster::Write;
use crate::job::Job;

/// What the rounds of one turn have parsed so far.
#[derive(Default)]
pub struct Seen {
    pod: Opened,
    host: Opened,
    namespace: Opened,
    token: Opened,
}

/// What the steps of one round work on.
struct Pair<'a> {
    pass: &'a Pass<'a>,
    name: HostName,
    pod: &'a mut Opened,
    host: &'a mut Opened,
    token: &'a mut Opened,
    namespace_labels: &'a Strings,
    live: bool,
}

/// A write that succeeded, with the reply if there is something to learn from it.
enum Written {
    /// The host pod was created, or patched with this diff.
    Host(Option<Diff>, Arc<Record>),
    Status(StatusPatch, Arc<Record>),
    Other(Direction),
}

static NO_LABELS: Strings = Strings::new();

pub async fn reconcile(pass: &Pass<'_>, Seen { pod, host, namespace, token }: &mut Seen) -> Result<(), Error> {
    let key = &pass.job.key;
    let name = pass.settings.host_name(Kind::Pod, key);
    pod.follow(pass.tenant.pods.record(key));
    host.follow(pass.host.pods.record(&name));
    namespace.follow(pass.tenant.namespaces.record(&Key::new("", key.namespace())));
    let namespace_labels = namespace.as_ref().map_or(&NO_LABELS, |namespace| &namespace.metadata.labels);
    let mut pair = Pair { pass, name, pod, host, token, namespace_labels, live: false };
    if pair.has_checkpoint() {
        match Box::pin(pair.keep_checkpoint()).await {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(error) => pass.failed(&error),
        }
    }
    // Before the virtual cluster has answered, a checkpoint is all that can be acted on.
    if pass.loaded.get().is_none() {
        return Ok(());
    }
    if pair.pod.is_none() && pair.host.is_none() {
        pass.tracker.forget(key);
        return Ok(());
    }
    if let Err(error) = pair.repair_owners().await {
        pass.failed(&error);
    }
    let mut steps = pair.plan().await?;
    if steps == [Step::Confirm] {
        Box::pin(pair.read_live()).await?;
        steps = pair.plan().await?;
    }

    pair.remember(|memory| memory.keep_problems(&steps));
    let is_running = pair.host.as_ref().is_some_and(|host| !host.metadata.is_deleting());
    pass.tracker.set_orphan(key, pair.pod.is_none() && is_running && !steps.is_empty() && !pair.live);

    for step in steps {
        if let Step::Revisit(time) = step {
            pass.again_at(time);
            continue;
        }
        let task = step.task();
        let (is_written, result) = match pair.take(step).await {
            Ok(written) => (true, pair.learn(written).await),
            Err(error) => (false, Err(error)),
        };
        match result {
            Ok(()) => {
                task.inspect(|task| pair.remember(|memory| memory.succeeded(task)));
                pass.again_in(Duration::ZERO);
            }
            Err(error) => {
                pass.failed(&error);
                pass.next.lock().interactive |= matches!(task, Some(Task::Debug(_)));
                if task.is_some_and(|task| pair.note_refusal(task, &error)) {
                    // The next plan shows it to the tenant.
                    pass.again_in(Duration::ZERO);
                }
            }
        }
        // The other steps were planned for the pods as they were before.
        if is_written {
            break;
        }
    }
    Ok(())
}

impl Pair<'_> {
    fn remember<T>(&self, edit: impl FnOnce(&mut Memory) -> T) -> T {
        self.pass.tracker.remember(&self.pass.job.key, edit)
    }

    async fn read_live(&mut self) -> Result<(), Error> {
        *self.pod = self.pass.tenant.pods.fetch(&self.pass.job.key).await?.into();
        *self.host = self.pass.host.pods.fetch(&self.name).await?.into();
        self.live = true;
        Ok(())
    }

    async fn plan(&mut self) -> Result<Vec<Step>, Error> {
        let (pass, pod, host) = (self.pass, self.pod.as_ref(), self.host.as_ref());
        let node = node::keeper(pass, pod.map_or("", |pod| pod.spec["nodeName"].text()), self.live).await?;
        let (has_stale_claim, now) = (self.has_stale_claim(), Timestamp::now());
        let secret = pod.filter(|_| host.is_some()).map(|pod| token::secret_name(&pass.settings, &pod.metadata));
        self.token.follow(secret.and_then(|name| pass.host.secrets.record(&name)));
        let version = pod.and_then(|pod| pod.metadata.version());
        let recent = version > Some(pass.took_charge_at.load(Ordering::Relaxed));
        Ok(self.remember(|memory| {
            memory.look(pod, host, now);
            let (settings, namespace_labels, live) = (&*pass.settings, self.namespace_labels, self.live);
            let token = self.token.as_ref().map(|secret| &secret.metadata);
            pod::plan(&View {
                settings,
                pod,
                host,
                token,
                namespace_labels,
                node,
                has_stale_claim,
                memory,
                live,
                recent,
                now,
            })
        }))
    }

    async fn take(&self, step: Step) -> Result<Written, Error> {
        let pass = self.pass;
        match (step, self.pod.as_ref(), self.host.as_ref()) {
            (Step::Create, Some(pod), _) => return Box::pin(self.create(pod)).await,
            (Step::Debug(container), Some(pod), Some(host)) => Box::pin(self.debug(pod, host, &container)).await?,
            (Step::IssueTokens, Some(pod), Some(host)) => Box::pin(self.issue_tokens(pod, host)).await?,
            (Step::Readiness(diff), _, Some(host)) => return Box::pin(self.update(host, "status", diff)).await,
            (Step::Update(part, diff), Some(pod), Some(host)) => {
                pod::check_change(&pass.settings, pod, part)?;
                return Box::pin(self.update(host, "", diff)).await;
            }
            (Step::Resize(diff), _, Some(host)) => return Box::pin(self.resize(host, diff)).await,
            (Step::DeleteHost(deletion), ..) => {
                if self.live {
                    Box::pin(pass.identity.confirm(pass)).await?;
                }
                Box::pin(pass.host.pods.delete(&self.name, &deletion)).await?;
            }
            (step, Some(pod), _) => return Box::pin(self.take_up(step, pod)).await,
            _ => return Err(Error::Waiting("the plan does not fit the pods")),
        }
        Ok(Written::Other(Direction::Down))
    }

    async fn take_up(&self, step: Step, pod: &Object) -> Result<Written, Error> {
        let (pass, key, pods) = (self.pass, &self.pass.job.key, &self.pass.tenant.pods);
        match step {
            Step::Bind(binding) => self.bind(&binding).await.map_err(|error| match error {
                Error::Api(error) if error.side != "host" && error.is_rejection() => {
                    Error::Blocked(Refusal::new(Refusal::BINDING, error.message()))
                }
                other => other,
            })?,
            Step::Status(patch) => {
                let reply = pods.write_record(key, "status", Write::strategic_patch(&patch.body)).await?;
                for refusal in patch.new_refusals(pod) {
                    pass.tracker.recorder.warn(Kind::Pod, &pod.metadata, &refusal);
                }
                return Ok(Written::Status(patch, reply));
            }
            Step::DeleteVirtual(deletion) => pods.delete(key, &deletion).await?,
            _ => return Err(Error::Waiting("the plan does not fit the pods")),
        }
        Ok(Written::Other(Direction::Up))
    }

    /// Notes what a server made of a write, so that what it changed or dropped is not sent again.
    async fn learn(&mut self, written: Written) -> Result<(), Error> {
        match written {
            Written::Host(sent, reply) => {
                self.pass.wrote(Direction::Down);
                self.host.follow(Some(reply));
                self.concede(sent.as_ref()).await?;
            }
            Written::Status(patch, reply) => {
                self.pass.wrote(Direction::Up);
                self.pod.follow(Some(reply));
                self.pod.as_ref().inspect(|reply| self.remember(|memory| patch.written(memory, reply)));
            }
            Written::Other(direction) => self.pass.wrote(direction),
        }
        Ok(())
    }

    async fn bind(&self, binding: &serde_json::Value) -> Result<(), Error> {
        let (pass, node) = (self.pass, Job::node(binding["target"]["name"].text()));
        let is_ours = async || node::keeper(pass, node.key.name(), false).await.map(|it| it == Keeper::Podsyncer);
        if pass.tenant.nodes.version(&node.key).is_none() || !is_ours().await? {
            pass.require(&node).await?;
            // Its own kubelet would run the pod a second time.
            if !is_ours().await? {
                let message = format!(
                    "the pod runs on the host's node {}, and a Node that is not podsyncer's has that name here",
                    node.key
                );
                return Err(Error::Blocked(Refusal::new(Refusal::NAME_TAKEN, message)));
            }
        }
        pass.tenant.cluster.write(&pass.tenant.pods.path(&pass.job.key, "binding"), Write::create(binding)).await?;
        self.remember(|memory| memory.bound(Timestamp::now()));
        Ok(())
    }

    /// Remembers what the tenant should be told of a failed task. Returns whether that is news.
    fn note_refusal(&self, task: Task, error: &Error) -> bool {
        let Some(pod) = self.pod.as_ref() else { return false };
        let glossary = pod::glossary(&self.pass.settings, pod, self.host.as_ref().map(|host| &host.metadata));
        let Some(refusal) = error.refusal(&glossary) else { return false };
        let is_debug = matches!(task, Task::Debug(_));
        let is_news = self.remember(|memory| memory.refused(task, refusal, error.is_final()));
        if is_debug && is_news {
            let outcome = if error.is_final() { "refused" } else { "delayed" };
            self.pass.metrics.ephemeral_containers.with_label_values(&[outcome]).inc();
        }
        is_news
    }
}
