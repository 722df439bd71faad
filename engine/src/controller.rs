//! The [`Controller`] trait, and the handles by which controllers reach their own queue and each
//! other.

mod reconcile;

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use model::Key;
use tokio::time::Instant;
use tracing::{Instrument, info_span};

pub use self::reconcile::Reconcile;
use crate::api::ClusterSide;
use crate::cache::{Cache, Change, Reflector, State};
use crate::error::Error;
use crate::keyed_mutex::KeyedMutex;
use crate::metrics::Metrics;
use crate::queue::{Namespaced, Priority, WorkQueue};
use crate::signal::Signal;
use crate::{Boxed, scope};

/// Makes the world match one kind of key.
pub trait Controller: Send + Sync + 'static {
    /// What it reconciles.
    type Key: QueueKey;

    /// Reads the caches, decides, and writes. An error is retried with back-off, unless it is a
    /// refusal.
    fn reconcile(
        &self,
        key: &Self::Key,
        run: &Reconcile,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// This replica has begun to lead, or the virtual cluster was restored. Queue the keys that no
    /// cache will report.
    fn started(&self, queue: &Queue<Self::Key>) {
        Self::Key::ONLY.inspect(|key| queue.add(key, Priority::Normal));
    }

    /// Another replica reconciles this key. Drop what is remembered about it and is no longer
    /// needed.
    fn forget(&self, _key: &Self::Key) {}

    /// The metrics are about to be scraped.
    fn update_metrics(&self) {}
}

/// A controller's key. All controllers share one queue, in which each namespace gets a fair share.
pub trait QueueKey: Clone + Send + Sync + 'static {
    /// The one key of this type, if there is no other.
    const ONLY: Option<Self> = None;
    /// The namespace and name under which it is queued and logged.
    fn to_key(&self) -> Key;
    /// The reverse.
    fn from_key(key: &Key) -> Self;
}

impl QueueKey for Key {
    fn to_key(&self) -> Key {
        self.clone()
    }
    fn from_key(key: &Key) -> Self {
        key.clone()
    }
}

/// The key of a controller that keeps just one thing.
impl QueueKey for () {
    const ONLY: Option<Self> = Some(());
    fn to_key(&self) -> Key {
        Key::new("", "")
    }
    fn from_key(_: &Key) {}
}

/// A key in the shared queue.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Request {
    /// The controller's position in the engine's list.
    pub controller: usize,
    pub key: Key,
}

impl Namespaced for Request {
    fn namespace(&self) -> &str {
        self.key.namespace()
    }
}

/// Adds keys for one controller.
#[derive(Clone)]
pub struct Queue<K> {
    pub(crate) controller: usize,
    pub(crate) work: Arc<WorkQueue<Request>>,
    pub(crate) key: PhantomData<K>,
}

impl<K: QueueKey> Queue<K> {
    /// Asks for a reconcile.
    pub fn add(&self, key: &K, priority: Priority) {
        self.work.add(
            Request {
                controller: self.controller,
                key: key.to_key(),
            },
            priority,
        );
    }
}

/// The caches that something reads, directly or through what it uses.
#[derive(Clone)]
pub(crate) struct Inputs {
    pub caches: Arc<[Arc<dyn Reflector>]>,
    pub changed: Signal,
}

impl Inputs {
    pub fn are_ready(&self) -> bool {
        self.caches
            .iter()
            .all(|cache| matches!(cache.state(), State::Loaded | State::Forbidden))
    }
}

/// State that is derived from some caches, and means nothing until they are loaded.
pub struct Shared<T> {
    pub(crate) value: Arc<T>,
    pub(crate) inputs: Inputs,
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self {
            value: self.value.clone(),
            inputs: self.inputs.clone(),
        }
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Send + Sync + 'static> Shared<T> {
    /// Calls a method for each change of a cache; see [`Cache::subscribe`].
    pub fn on<S: ClusterSide>(&self, cache: &Cache<S>, observer: fn(&T, &Change<S::Name>)) {
        let value = self.value.clone();
        cache.subscribe(move |change| observer(&value, change));
    }

    /// Whether all its caches are loaded.
    pub fn is_ready(&self) -> bool {
        self.inputs.are_ready()
    }

    /// Whether a server lacks an API that it needs.
    fn lacks_api(&self) -> bool {
        self.inputs
            .caches
            .iter()
            .any(|cache| cache.state() == State::NotServed)
    }

    /// Waits until it is ready.
    pub async fn ready(&self) {
        self.inputs.changed.until(|| self.is_ready()).await;
    }
}

/// A controller, as others hold it. One can only be had from a controller that is already built, so
/// there is no cycle.
pub struct Handle<C: Controller> {
    pub(crate) shared: Shared<C>,
    /// Its queue.
    pub queue: Queue<C::Key>,
    pub(crate) kind: &'static str,
    pub(crate) locks: Arc<KeyedMutex>,
    pub(crate) metrics: Arc<Metrics>,
}

impl<C: Controller> Clone for Handle<C> {
    fn clone(&self) -> Self {
        let Self {
            shared,
            queue,
            kind,
            locks,
            metrics,
        } = self;
        Self {
            shared: shared.clone(),
            queue: queue.clone(),
            kind,
            locks: locks.clone(),
            metrics: metrics.clone(),
        }
    }
}

impl<C: Controller> Deref for Handle<C> {
    type Target = Shared<C>;

    fn deref(&self) -> &Shared<C> {
        &self.shared
    }
}

type Observer<C, N> = fn(&C, &Queue<<C as Controller>::Key>, &Change<N>);

impl<C: Controller> Handle<C> {
    /// Calls a method, with the controller's queue, for each change of a cache; see
    /// [`Cache::subscribe`].
    pub fn on<S: ClusterSide>(&self, cache: &Cache<S>, observer: Observer<C, S::Name>) {
        let controller = self.value.clone();
        let queue = self.queue.clone();
        cache.subscribe(move |change| observer(&controller, &queue, change));
    }

    /// Reconciles a key now, for a caller that depends on it. Any follow-up is left to the key's
    /// own reconcile.
    pub async fn require(&self, key: &C::Key) -> Result<(), Error> {
        if !self.is_ready() {
            return Err(Error::Waiting("a cache is not loaded yet"));
        }
        Erased::reconcile(self, &self.direct(key)).await
    }

    /// Reconciles a key as soon as the caches allow. A failure is left to the key's own reconcile.
    pub async fn attempt(&self, key: &C::Key) {
        self.inputs
            .changed
            .until(|| self.is_ready() || self.lacks_api())
            .await;
        let _ = self.require(key).await;
    }

    /// For other work on a key. No reconcile of it runs until the guard is dropped.
    pub async fn lock(&self, key: &C::Key) -> (Reconcile, impl Sized) {
        (self.direct(key), self.locks.lock(&key.to_key()).await)
    }

    fn direct(&self, key: &C::Key) -> Reconcile {
        Reconcile {
            required: true,
            ..Reconcile::new(self.kind, key.to_key(), &self.metrics)
        }
    }
}

/// A controller of any type, as the engine runs it.
pub(crate) trait Erased: Send + Sync {
    fn kind(&self) -> &'static str;
    fn is_ready(&self) -> bool;
    fn lacks_api(&self) -> bool;
    /// What the heavy objects that go by this key take when parsed.
    fn parsed_size(&self, key: &Key) -> usize;
    /// Boxed, so that one controller's future does not hold those of all that it requires.
    fn reconcile<'a>(&'a self, run: &'a Reconcile) -> Boxed<'a, Result<(), Error>>;
    fn started(&self);
    fn forget(&self, key: &Key);
    fn update_metrics(&self);
}

impl<C: Controller> Erased for Handle<C> {
    fn kind(&self) -> &'static str {
        self.kind
    }

    fn is_ready(&self) -> bool {
        self.inputs.are_ready()
    }

    fn lacks_api(&self) -> bool {
        self.shared.lacks_api()
    }

    fn parsed_size(&self, key: &Key) -> usize {
        self.inputs
            .caches
            .iter()
            .map(|cache| cache.parsed_size(key))
            .max()
            .unwrap_or(0)
    }

    fn reconcile<'a>(&'a self, run: &'a Reconcile) -> Boxed<'a, Result<(), Error>> {
        let work = async move {
            let mut guard = self.locks.lock(&run.key).await;
            // Callers that need the same key at the same time share one reconcile, and so one pair
            // of live reads.
            if run.required && guard.reconciled_at.is_some_and(|began| began > run.since) {
                return Ok(());
            }
            let began = Instant::now();
            let result = self.value.reconcile(&C::Key::from_key(&run.key), run).await;
            *guard.reconciled_at = (run.required && result.is_ok()).then_some(began);
            result
        };
        Box::pin(
            scope::enter(work)
                .instrument(info_span!("reconcile", kind = self.kind, object = %run.key)),
        )
    }

    fn started(&self) {
        self.value.started(&self.queue);
    }

    fn forget(&self, key: &Key) {
        self.value.forget(&C::Key::from_key(key));
    }

    fn update_metrics(&self) {
        self.value.update_metrics();
    }
}
