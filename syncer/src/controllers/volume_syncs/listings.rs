//! Shares lists of VolumeSyncs among pods.
//!
//! A pod must get every definition that was made before it was asked for, which no watch can
//! promise. Any list that began after that can. So the pods that arrive during one list share the
//! next, and a pod that passed admission here is created from the list that admitted it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use engine::Error;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use translate::{Meta, Object, volume_sync};

/// A pod that waits longer than this for its turn gets a new list.
const FRESH_FOR: Duration = Duration::from_secs(2);
/// How many admitted pods are remembered. Some are never created here: a dry run, or any pod on a
/// standby.
const MOST_ADMITTED: usize = 128;
/// How long a pod waits for another's list. One that hangs or fails must not hold up the whole
/// namespace.
const PATIENCE: Duration = Duration::from_millis(250);

pub type Definitions = Arc<[Object]>;

/// A namespace's last list, with its number. It is locked while the next is under way.
type Last = tokio::sync::Mutex<Option<(u64, Definitions)>>;

#[derive(Default)]
pub struct Listings {
    /// How many lists have begun.
    begun: AtomicU64,
    /// The namespaces in which a pod is waiting for one.
    waiting: Mutex<HashMap<String, Arc<Last>>>,
    /// By the pod's UID.
    admitted: Mutex<HashMap<String, (Instant, Definitions)>>,
}

impl Listings {
    /// The definitions for a pod. `list` is awaited only if no other list will do.
    pub async fn of(
        &self,
        pod: &Meta,
        list: impl Future<Output = Result<Vec<Object>, Error>>,
    ) -> Result<Definitions, Error> {
        // It serves once, since a second attempt may be waiting for a definition to be mended.
        let admitted = self.admitted.lock().remove(&pod.uid);
        if let Some((_, definitions)) = admitted.filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return Ok(definitions);
        }
        let earlier = self.begun.load(Ordering::Relaxed);
        let newest = self.last_in(&pod.namespace);
        let Ok(mut newest) = timeout(PATIENCE, newest.lock()).await else {
            return Ok(list.await?.into());
        };
        if let Some((_, definitions)) = newest.as_ref().filter(|(number, _)| *number >= earlier) {
            return Ok(definitions.clone());
        }
        let number = self.begun.fetch_add(1, Ordering::Relaxed);
        Ok(newest.insert((number, list.await?.into())).1.clone())
    }

    /// Keeps the definitions that select a pod that was admitted, for its creation.
    pub fn admitted(&self, pod: &Meta, definitions: &[Object]) {
        let mut admitted = self.admitted.lock();
        admitted.retain(|_, (at, _)| at.elapsed() < FRESH_FOR);
        if !pod.uid.is_empty() && admitted.len() < MOST_ADMITTED {
            let its_own = definitions
                .iter()
                .filter(|it| volume_sync::selects(it, pod))
                .cloned()
                .collect();
            admitted.insert(pod.uid.clone(), (Instant::now(), its_own));
        }
    }

    fn last_in(&self, namespace: &str) -> Arc<Last> {
        let mut waiting = self.waiting.lock();
        waiting.retain(|_, last| Arc::strong_count(last) > 1);
        waiting.entry(namespace.into()).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A server on which each list finds one more definition than the last.
    #[derive(Default)]
    struct Server {
        listings: Listings,
        lists: Mutex<usize>,
    }

    impl Server {
        async fn definitions(&self, namespace: &str, uid: &str) -> Definitions {
            let list = async {
                *self.lists.lock() += 1;
                let found = vec![
                    Object::new(pod(namespace, ""), json!({"podSelector": {}}));
                    *self.lists.lock()
                ];
                tokio::time::sleep(Duration::from_millis(5)).await;
                Ok(found)
            };
            self.listings.of(&pod(namespace, uid), list).await.unwrap()
        }
    }

    fn pod(namespace: &str, uid: &str) -> Meta {
        Meta {
            namespace: namespace.into(),
            uid: uid.into(),
            ..Meta::default()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn pods_of_a_namespace_share_only_a_list_that_began_after_them() {
        let server = Server::default();
        let ask = async |namespace, uid| server.definitions(namespace, uid).await.len();
        let found = tokio::join!(biased; ask("shop", "a"), ask("shop", "b"), ask("shop", "c"), ask("blog", "d"));
        assert_eq!(found, (1, 3, 3, 2));
        assert_eq!(ask("shop", "e").await, 4);
    }

    #[tokio::test(start_paused = true)]
    async fn list_that_hangs_fails_or_is_dropped_leaves_the_next_pod_its_own() {
        let server = Server::default();
        let first = pod("shop", "a");
        let next = async || server.definitions("shop", "b").await.len();
        let hanging = |limit| timeout(limit, server.listings.of(&first, std::future::pending()));
        let failing = server.listings.of(&first, async {
            tokio::task::yield_now().await;
            Err(Error::Waiting("down"))
        });
        assert_eq!(tokio::join!(biased; failing, next()).1, 1);
        assert_eq!(tokio::join!(biased; hanging(PATIENCE / 2), next()).1, 2);
        assert_eq!(
            tokio::join!(biased; hanging(PATIENCE * 60), timeout(PATIENCE * 2, next())).1,
            Ok(3)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn list_that_admitted_a_pod_serves_it_once_and_only_soon() {
        let server = Server::default();
        for uid in ["prompt", "late", ""] {
            server
                .listings
                .admitted(&pod("shop", uid), &server.definitions("shop", uid).await);
        }
        let ask = async |uid| server.definitions("shop", uid).await.len();
        assert_eq!(
            [ask("prompt").await, ask("prompt").await, ask("").await],
            [1, 4, 5]
        );
        tokio::time::sleep(FRESH_FOR).await;
        assert_eq!(ask("late").await, 6);
    }
}
