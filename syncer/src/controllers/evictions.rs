//! Evicts the pods that the tenant's own `NoExecute` taints drive off, and those that must make
//! room for one of higher priority. The virtual cluster has no scheduler to do the second, and
//! usually no controller for the first.

use std::collections::HashMap;
use std::time::Duration;

use engine::cluster::Write;
use engine::{
    Builder, Controller, Error, Handle, Priority, Queue, Reconcile, Recorder, Shared, clock,
};
use parking_lot::Mutex;
use tokio::time::Instant;
use translate::node::rules::Rules;
use translate::resources::POD;
use translate::{Deletion, Key, Object, Refusal, pod};

use super::node_rules::NodeRules;
use super::nodes::node_of;

pub struct Evictions {
    rules: Shared<NodeRules>,
    recorder: std::sync::Arc<Recorder>,
    pod_queue: Queue<Key>,
    /// Since when each pod, by its UID, has been on a Node that it can't stay on for ever.
    tainted_since: Mutex<HashMap<String, Instant>>,
}

impl Evictions {
    pub fn add(
        builder: &mut Builder,
        rules: &Shared<NodeRules>,
        pod_queue: &Queue<Key>,
    ) -> Handle<Self> {
        let this = builder.add(POD, |builder, _| Self {
            rules: builder.uses(rules),
            recorder: builder.recorder.clone(),
            pod_queue: pod_queue.clone(),
            tainted_since: Mutex::default(),
        });
        this.on(&rules.shown, |_, queue, change| {
            if NodeRules::differ(change) {
                queue.add(&(), Priority::Normal);
            }
        });
        this.on(&rules.pods, |this, queue, change| {
            let may_be_tainted = this.rules.all().iter().any(Rules::evicts)
                && change.records_if_spec_changed().is_some();
            if may_be_tainted || this.rules.may_consume(&change.new) {
                queue.add(&(), Priority::Normal);
            }
        });
        this.on(&rules.host_pods, |this, queue, change| {
            if this.rules.may_consume(&change.new) {
                queue.add(&(), Priority::Normal);
            }
        });
        this
    }

    /// The pods whose time on a tainted Node is up.
    fn driven_off(&self, run: &Reconcile) -> Vec<(Object, Refusal)> {
        let before = std::mem::take(&mut *self.tainted_since.lock());
        let mut due = Vec::new();
        for node in self.rules.all().iter().filter(|node| node.evicts()) {
            let key = Some(Key::new("", &node.name));
            for (_, record) in self
                .rules
                .pods
                .select(|_, pod| !pod.deleting && node_of(pod) == key)
            {
                let pod = record.open();
                let Some(seconds) = node.lets_stay(&pod) else {
                    continue;
                };
                let since = before
                    .get(record.uid())
                    .copied()
                    .unwrap_or_else(Instant::now);
                self.tainted_since.lock().insert(record.uid().into(), since);
                match Duration::from_secs(seconds)
                    .checked_sub(since.elapsed())
                    .filter(|left| !left.is_zero())
                {
                    Some(left) => run.requeue_after(left.min(Duration::from_secs(3600))),
                    None => due.push((
                        pod,
                        Refusal::new(
                            "DeletionByTaintManager",
                            format!("the node {} has a NoExecute taint", node.name),
                        ),
                    )),
                }
            }
        }
        due
    }

    /// The pods that must make room. Those that wait are queued, since room may have come or gone.
    fn preempted(&self) -> Vec<(Object, Refusal)> {
        if self
            .rules
            .all()
            .iter()
            .all(|node| node.resources.is_empty())
        {
            return Vec::new();
        }
        self.rules.with_ledger(|ledger| {
            for waiting in ledger
                .consumers
                .iter()
                .filter(|consumer| !consumer.is_scheduled)
            {
                self.pod_queue
                    .add(&waiting.pod.metadata.key(), Priority::Normal);
            }
            let Some((winner, victims)) = ledger.preemption() else {
                return Vec::new();
            };
            let cause = Refusal::new(
                "PreemptionByScheduler",
                format!("preempted by the pod {}", winner.metadata.key()),
            );
            victims
                .into_iter()
                .map(|victim| (victim.clone(), cause.clone()))
                .collect()
        })
    }

    async fn evict(
        &self,
        pod: &Object,
        cause: &Refusal,
        reason: &'static str,
    ) -> Result<(), Error> {
        let pods = &self.rules.pods;
        let key = pod.metadata.key();
        pods.write(
            &key,
            "status",
            Write::strategic_patch(&pod::disruption_patch(pod, cause, clock::now())),
        )
        .await?;
        pods.delete(&key, &Deletion::of(&pod.metadata, reason))
            .await?;
        self.recorder.warn(POD, &pod.metadata, cause);
        Ok(())
    }
}

impl Controller for Evictions {
    type Key = ();

    async fn reconcile(&self, (): &(), run: &Reconcile) -> Result<(), Error> {
        let causes = [
            (
                self.driven_off(run),
                "it does not tolerate a taint that the tenant put on its Node",
            ),
            (
                self.preempted(),
                "a pod of higher priority needs its share of the tenant's resources",
            ),
        ];
        for (pods, reason) in causes {
            for (pod, cause) in pods {
                if let Err(error) = self.evict(&pod, &cause, reason).await {
                    run.failed(&error);
                }
            }
        }
        Ok(())
    }
}
