//! The part of a mirror on the host that follows cached originals.

use std::sync::Arc;

use model::descriptor::Step;
use model::message::NameMap;
use model::{HostName, Key, Object, marks};

use super::Mirror;
use crate::api::{Host, Virtual};
use crate::cache::{Cache, Change, Source};
use crate::controller::{Queue, Reconcile};
use crate::error::Error;

impl Mirror<Host> {
    /// The name of an original's copy.
    pub fn name_of(&self, key: &Key) -> HostName {
        self.tenancy.host_name(self.resource, key)
    }

    /// The key of a changed copy's original. If an edit removed the marks, the version before still has them.
    pub fn original_of(&self, change: &Change<HostName>) -> Option<Key> {
        change.versions().find_map(|record| marks::original_key(&self.tenancy, self.resource, &record.metadata()))
    }

    /// Queues an original's key whenever its copy changes.
    pub fn enqueue_copies(self: &Arc<Self>, queue: &Queue<Key>) {
        let (this, queue) = (self.clone(), queue.clone());
        self.subscribe(move |change| this.original_of(change).iter().for_each(|key| queue.add(key, change.priority())));
    }

    /// Queues an original's key whenever it or its copy changes.
    pub fn enqueue_both(self: &Arc<Self>, originals: &Cache<Virtual>, queue: &Queue<Key>) {
        self.enqueue_copies(queue);
        let (this, queue) = (self.clone(), queue.clone());
        originals.subscribe(move |change| {
            if change.gone && change.source == Source::Watch {
                this.grace.waive(&change.name);
            }
            queue.add(&change.name, change.priority_as_original());
        });
    }

    /// Keeps the copy of the reconciled object current, and returns it. `wanted` is given the original and the copy as
    /// they are, and says what the copy should be. A delete takes a live read, and for a missing original a grace
    /// period too.
    pub async fn sync(
        &self,
        run: &Reconcile,
        originals: &Cache<Virtual>,
        wanted: impl Fn(Option<&Object>, Option<&Object>) -> Result<Option<Object>, Error>,
    ) -> Result<Option<Object>, Error> {
        let (key, name) = (&run.key, self.name_of(&run.key));
        let (original, mut found) = (originals.get(key), self.get(&name));
        if original.is_some() || found.is_none() {
            self.grace.reset(key);
        }
        let cached = wanted(original.as_ref(), found.as_ref())?;
        match (self.plan(cached.as_ref(), found.as_ref()), &cached) {
            (Step::Delete(_), _) => {
                let period = model::orphan::GRACE;
                if let Some(left) = original.is_none().then(|| self.grace.left(key, period)).flatten() {
                    run.requeue_after(left);
                    return Ok(found);
                }
            }
            (step, Some(cached)) => match self.take(run, &name, step, cached, found).await {
                Err(Error::Api(error)) if error.is_stale() => {}
                outcome => return outcome.map(Some),
            },
            (_, None) => return Ok(found),
        }
        let original = originals.fetch(key).await?;
        found = self.fetch(&name).await?;
        self.converge(run, &name, wanted(original.as_ref(), found.as_ref())?.as_ref(), found).await
    }

    /// The cached original and copy, if the one is the other's and is not being deleted.
    pub fn cached_pair(&self, key: &Key, originals: &Cache<Virtual>) -> Option<(Object, Object)> {
        originals.get(key).zip(self.get(&self.name_of(key))).filter(|(original, copy)| {
            marks::is_copy_of(&self.tenancy, &copy.metadata, &original.metadata.uid) && !copy.metadata.is_deleting()
        })
    }

    /// Puts a failure in an event on the original.
    pub fn report(&self, original: Option<&Object>, error: &Error) {
        if let Some(Object { metadata, .. }) = original
            && let Some(refusal) = error.refusal(&NameMap::new(&self.tenancy, self.resource, metadata, None))
        {
            self.recorder.warn(self.resource, metadata, &refusal);
        }
    }
}
