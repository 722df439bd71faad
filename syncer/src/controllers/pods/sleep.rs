//! What sleep needs to know of the pods, and which of them stop and start when.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, Change, Record};
use engine::{Builder, Host, Priority, Queue, Shared, Virtual, clock};
use parking_lot::Mutex;
use translate::resources::POD;
use translate::sleep::Hold;
use translate::sleep::pods::PATIENCE;
use translate::sleep::wake_order::{Turn, WakeOrder};
use translate::{Config, Key, Meta, Object, marks, pod};

use super::reconcile::PodReconcile;
use crate::sleep::Sleep;
use crate::watches;

/// It has the DNS server, which the other pods' last backups need.
const STOPS_LAST: &str = "kube-system";

pub struct PodSleep {
    /// Whether the tenant sleeps.
    pub tenant: Arc<Sleep>,
    config: Arc<Config>,
    queue: Queue<Key>,
    host_pods: Arc<Cache<Host>>,
    namespaces: Arc<Cache<Virtual>>,
    /// The virtual pods that hold off sleep.
    holding: Mutex<BTreeSet<Key>>,
    wake_order: Mutex<WakeOrder>,
}

impl PodSleep {
    pub fn share(builder: &mut Builder, config: &Arc<Config>, queue: &Queue<Key>) -> Shared<Self> {
        let this = builder.share(|builder| Self {
            tenant: Arc::default(),
            config: config.clone(),
            queue: queue.clone(),
            host_pods: builder.watch(watches::HOST_PODS),
            namespaces: builder.watch(Builder::NAMESPACES),
            holding: Mutex::default(),
            wake_order: Mutex::default(),
        });
        this.on(&builder.watch(watches::PODS), Self::pod_changed);
        builder.uses(&this)
    }

    fn pod_changed(&self, change: &Change<Key>) {
        let pod = change.present().map(Record::shared);
        if pod.as_deref().and_then(Hold::of_pod).is_some() {
            self.holding.lock().insert(change.name.clone());
        } else {
            self.holding.lock().remove(&change.name);
        }
        self.wake_order.lock().observe(&change.name, pod.as_deref());
    }

    /// Whether a host pod that passes a test has yet to stop. One on a node that is down never
    /// would, and is given up.
    pub fn has_host_pods(&self, test: impl Fn(&Meta) -> bool) -> bool {
        let now = clock::now();
        self.host_pods.any(|pod| {
            let meta = pod.metadata();
            let is_overdue = meta
                .deletion_deadline()
                .is_some_and(|deadline| now.duration_since(deadline) > PATIENCE);
            !is_overdue && marks::original_key(&self.config, POD, &meta).is_some() && test(&meta)
        })
    }

    /// Whether a pod or a namespace keeps the tenant awake.
    pub fn is_held(&self) -> bool {
        self.namespaces
            .any(|namespace| Hold::of_namespace(&namespace.metadata()).is_some())
            || !self.holding.lock().is_empty()
    }

    /// A pod has got its host pod.
    pub fn note_created(&self, pod: &Object) {
        self.wake_order.lock().created(pod);
    }

    /// A virtual pod is about to be deleted, so that its controller replaces it.
    pub fn note_deletion(&self, pod: &Object) {
        self.wake_order.lock().vacate(pod, clock::now());
    }

    /// Whether the pod is to be created, and others come [before it](translate::sleep::wake_order).
    pub fn must_let_others_wake(&self, reconcile: &PodReconcile) -> bool {
        let is_due = reconcile.host.is_none() && reconcile.is_loaded() && self.tenant.is_awake();
        let Some(pod) = reconcile
            .pod
            .as_deref()
            .filter(|pod| is_due && pod::awaits_copy(pod))
        else {
            return false;
        };
        let has_room = |other: &Key| {
            self.host_pods
                .record(&self.config.host_name(POD, other))
                .is_some_and(|host| !host.deleting)
        };
        let Turn::After(pause, first) = self.wake_order.lock().turn(pod, has_room, clock::now())
        else {
            return false;
        };
        for other in first {
            self.queue.add(&other, Priority::Normal);
        }
        reconcile.run.defer(pause.unsigned_abs());
        true
    }

    /// Tells the order of waking that this pod has had its turn.
    pub fn note_try(&self, reconcile: &PodReconcile) {
        if reconcile.is_loaded() && self.tenant.is_awake() {
            self.wake_order.lock().tried(reconcile.key, clock::now());
        } else {
            self.wake_order.lock().rest(reconcile.key);
        }
    }

    /// See [`translate::pod::PodView::asleep`].
    pub fn must_sleep(&self, reconcile: &PodReconcile) -> bool {
        if self.tenant.is_awake() {
            return false;
        }
        let is_needed = reconcile.key.namespace() == STOPS_LAST
            && reconcile.host.is_some()
            && self.has_host_pods(|other| other.label(marks::NAMESPACE) != Some(STOPS_LAST));
        if is_needed {
            reconcile.run.requeue_after(Duration::from_millis(500));
        }
        !is_needed
    }
}
