//! Keeps two tasks from reconciling one key at once. The queue can't: a controller may require
//! another's key directly.

use std::collections::HashMap;
use std::sync::Arc;

use model::Key;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

/// A lock for each key that is held or waited for.
#[derive(Default)]
pub struct KeyedMutex(Mutex<HashMap<Key, Arc<tokio::sync::Mutex<Option<Instant>>>>>);

/// Holds one key until it is dropped.
pub struct Guard<'a> {
    owner: &'a KeyedMutex,
    key: Key,
    /// If a holder that we waited for reconciled the key with success, when it began.
    pub reconciled_at: OwnedMutexGuard<Option<Instant>>,
}

impl KeyedMutex {
    pub async fn lock(&self, key: &Key) -> Guard<'_> {
        let lock = self.0.lock().entry(key.clone()).or_default().clone();
        Guard {
            owner: self,
            key: key.clone(),
            reconciled_at: lock.lock_owned().await,
        }
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        let mut locks = self.owner.0.lock();
        // The map's reference and ours: nobody is waiting.
        if Arc::strong_count(OwnedMutexGuard::mutex(&self.reconciled_at)) == 2 {
            locks.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn result_reaches_those_who_waited_and_nobody_later() {
        let locks = KeyedMutex::default();
        let key = Key::new("shop", "web");
        let began = Instant::now();
        let provide = async {
            let mut guard = locks.lock(&key).await;
            tokio::task::yield_now().await;
            *guard.reconciled_at = Some(began);
        };
        let ask = async || *locks.lock(&key).await.reconciled_at;
        assert_eq!(
            tokio::join!(provide, ask(), ask()),
            ((), Some(began), Some(began))
        );
        assert!(locks.0.lock().is_empty());
        assert_eq!(ask().await, None);
    }
}
