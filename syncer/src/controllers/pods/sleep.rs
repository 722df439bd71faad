//! What sleep needs to know of the pods, and which of them stop and start when.

use std::sync::Arc;
use std::time::Duration;

use engine::cluster::Cluster;
use engine::{Priority, clock};
use translate::pod::sleep::PATIENCE;
use translate::pod::wake_order::Turn;
use translate::resources::POD;
use translate::sleep::Hold;
use translate::{Key, Meta, marks, pod};

use super::Pods;
use super::pair::Pair;

/// It has the DNS server, which the other pods' last backups need.
const STOPS_LAST: &str = "kube-system";

impl Pods {
    pub fn virtual_cluster(&self) -> &Arc<Cluster> {
        &self.in_virtual.pods.cluster
    }

    /// Whether a host pod that passes a test has yet to stop. One on a node that is down never would, and is given up.
    pub fn has_host_pods(&self, test: impl Fn(&Meta) -> bool) -> bool {
        let now = clock::now();
        self.on_host.pods.any(|pod| {
            let meta = pod.metadata();
            let is_overdue = meta.deletion_deadline().is_some_and(|deadline| now.duration_since(deadline) > PATIENCE);
            !is_overdue && marks::original_key(&self.config, self.on_host.pods.resource, &meta).is_some() && test(&meta)
        })
    }

    /// Whether something in the virtual cluster keeps it awake; none until that is known.
    pub fn holds_off_sleep(&self) -> Option<bool> {
        self.is_loaded().then(|| {
            self.in_virtual.namespaces.any(|namespace| Hold::of_namespace(&namespace.metadata()).is_some())
                || !self.holding.lock().is_empty()
        })
    }
}

impl Pair<'_> {
    /// Whether the pod is to be created, and others come [before it](pod::wake_order).
    pub(super) fn must_let_others_wake(&self) -> bool {
        let is_due = self.host.is_none() && self.is_loaded() && self.sleep.is_awake();
        let Some(pod) = self.pod.as_deref().filter(|pod| is_due && pod::awaits_copy(pod)) else { return false };
        let has_room = |other: &Key| {
            self.on_host.pods.record(&self.config.host_name(POD, other)).is_some_and(|host| !host.deleting)
        };
        let Turn::After(pause, first) = self.wake_order.lock().turn(pod, has_room, clock::now()) else { return false };
        for other in first {
            self.queue.add(&other, Priority::Normal);
        }
        self.run.defer(pause.unsigned_abs());
        true
    }

    /// Tells the order of waking that this pod has had its turn.
    pub(super) fn note_try(&self) {
        if self.is_loaded() && self.sleep.is_awake() {
            self.wake_order.lock().tried(self.key, clock::now());
        } else {
            self.wake_order.lock().rest(self.key);
        }
    }

    /// See [`translate::pod::PodView::asleep`].
    pub(super) fn must_sleep(&self) -> bool {
        if self.sleep.is_awake() {
            return false;
        }
        let is_needed = self.key.namespace() == STOPS_LAST
            && self.host.is_some()
            && self.has_host_pods(|other| other.label(marks::NAMESPACE) != Some(STOPS_LAST));
        if is_needed {
            self.run.requeue_after(Duration::from_millis(500));
        }
        !is_needed
    }
}
