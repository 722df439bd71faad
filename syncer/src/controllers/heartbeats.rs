//! Renews the Lease of each virtual Node, as its kubelet would.

use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, Watch};
use engine::{
    Api, Builder, Controller, Error, Handle, Memo, Priority, Queue, Reconcile, Virtual, clock,
};
use translate::{Key, Meta, node, resources};

pub struct Heartbeats {
    queue: Queue<Key>,
    nodes: Arc<Cache<Virtual>>,
    leases: Api<Virtual>,
    /// A fingerprint of the UID of each Node whose heartbeat has begun.
    begun: Memo<u64>,
}

impl Heartbeats {
    pub fn add(builder: &mut Builder) -> Handle<Self> {
        builder.add(resources::LEASE, |builder, queue| Self {
            queue: queue.clone(),
            nodes: builder.watch(Watch::all(resources::NODE)),
            leases: builder.api(resources::LEASE),
            begun: Memo::default(),
        })
    }

    /// Begins a Node's heartbeat, unless it has begun. From then on it keeps its own time.
    pub fn begin(&self, node: &Meta) {
        let key = node.key();
        let uid = Some(translate::fingerprint(&node.uid));
        if !self.begun.is(&key, uid) {
            self.begun.set(&key, uid);
            self.queue.add(&key, Priority::Normal);
        }
    }
}

impl Controller for Heartbeats {
    type Key = Key;

    async fn reconcile(&self, key: &Key, run: &Reconcile) -> Result<(), Error> {
        let Some(node) = self.nodes.record(key) else {
            self.forget(key);
            return Ok(());
        };
        let name = Key::new("kube-node-lease", key.name());
        let lease = node::lease(&node.metadata(), clock::now());
        match self.leases.merge(&name, "", &lease).await {
            Err(error) if error.is_gone() => self.leases.create(&name, &lease).await?,
            renewed => renewed?,
        };
        run.requeue_after(Duration::from_secs(node::LEASE_SECONDS / 4));
        Ok(())
    }

    fn forget(&self, key: &Key) {
        self.begun.set(key, None);
    }
}
