//! What one reconcile knows about one pod name.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use engine::Reconcile;
use translate::{HostName, Key, Object, Strings};

/// A virtual pod and its host pod, as one reconcile sees them.
pub struct PodReconcile<'a> {
    pub run: &'a Reconcile,
    pub key: &'a Key,
    /// The name on the host.
    pub name: HostName,
    pub pod: Option<Arc<Object>>,
    pub host: Option<Arc<Object>>,
    pub namespace_labels: Strings,
    /// Whether both pods come from a live read.
    pub live: bool,
    pub loaded: &'a AtomicBool,
}

impl PodReconcile<'_> {
    /// Whether the pairing is checked and the caches are loaded. Until then, only a checkpoint can
    /// be acted on.
    pub fn is_loaded(&self) -> bool {
        self.loaded.load(Ordering::Relaxed)
    }

    pub fn both(&self) -> Option<(&Object, &Object)> {
        self.pod.as_deref().zip(self.host.as_deref())
    }
}
