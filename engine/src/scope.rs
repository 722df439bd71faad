//! What the caches and the client must know of the reconcile that is calling them. Outside of one,
//! this does nothing.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

tokio::task_local! {
    static SCOPE: Arc<Scope>;
}

#[derive(Default)]
struct Scope {
    /// The objects that it asked a cache for, and that the cache had left out, by fingerprint.
    missed: Mutex<Vec<u64>>,
    /// Those that it has read from their server.
    fetched: Mutex<Vec<u64>>,
    large_reads: OnceCell<Option<OwnedSemaphorePermit>>,
}

/// Runs one reconcile.
pub(crate) fn enter<F: Future>(reconcile: F) -> impl Future<Output = F::Output> {
    SCOPE.scope(Arc::default(), reconcile)
}

/// A cache had no room for an object, and so has answered as if it did not exist.
pub(crate) fn note_missed(object: u64) {
    let _ = SCOPE.try_with(|scope| scope.missed.lock().push(object));
}

/// An object was read from its server.
pub(crate) fn note_fetched(object: u64) {
    let _ = SCOPE.try_with(|scope| scope.fetched.lock().push(object));
}

/// Whether the reconcile may be taking an object for gone that is only unknown.
pub(crate) fn is_misinformed() -> bool {
    let has_unknown = |scope: &Arc<Scope>| {
        scope
            .missed
            .lock()
            .iter()
            .any(|it| !scope.fetched.lock().contains(it))
    };
    SCOPE.try_with(has_unknown).unwrap_or(false)
}

/// Takes a permit, unless the reconcile has one, and keeps it until the reconcile ends.
pub(crate) async fn hold(permits: &Arc<Semaphore>) {
    if let Ok(scope) = SCOPE.try_with(Arc::clone) {
        scope
            .large_reads
            .get_or_init(async || permits.clone().acquire_owned().await.ok())
            .await;
    }
}
