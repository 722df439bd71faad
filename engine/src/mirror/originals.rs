//! The loop that keeps an original's copy on the host. It is the one place that acts on an orphan
//! or a refusal.

use std::sync::Arc;

use model::descriptor::CopyStep;
use model::marks::Relation;
use model::message::NameMap;
use model::orphan::{self, Absence, Fate, Kept};
use model::{Deletion, HostName, Key, Object, marks};
use tracing::warn;

use super::Mirror;
use crate::api::{Host, Virtual};
use crate::cache::{Cache, Change, Retention, Source};
use crate::cluster;
use crate::controller::{Queue, Reconcile};
use crate::error::Error;

/// What the loop asks of a kind.
pub trait Copier: Sync {
    /// Puts on the host what must be there before the copy.
    fn prepare(&self) -> impl Future<Output = Result<(), Error>> + Send {
        async { Ok(()) }
    }

    /// The copy that an original should have, if any, given what was `found` under that name.
    fn copy(&self, original: &Object, found: Option<&Object>) -> Result<Option<Object>, Error>;

    /// What may stay of the copy that the host has, whatever its original asks for; none if it is
    /// itself forbidden now.
    fn permitted(&self, original: &Object, copy: Object) -> Option<Object>;
}

impl Mirror<Host> {
    /// The name of an original's copy.
    pub fn name_of(&self, key: &Key) -> HostName {
        self.tenancy.host_name(self.resource, key)
    }

    /// The key of a changed copy's original. If an edit removed the marks, the version before still
    /// has them.
    pub fn original_of(&self, change: &Change<HostName>) -> Option<Key> {
        change.versions().find_map(|record| {
            marks::original_key(&self.tenancy, self.resource, &record.metadata())
        })
    }

    /// Queues an original's key whenever its copy changes.
    pub fn enqueue_copies(self: &Arc<Self>, queue: &Queue<Key>) {
        let this = self.clone();
        let queue = queue.clone();
        self.subscribe(move |change| {
            this.original_of(change)
                .iter()
                .for_each(|key| queue.add(key, change.priority()));
        });
    }

    /// Queues an original's key whenever it or its copy changes.
    pub fn enqueue_both(self: &Arc<Self>, originals: &Cache<Virtual>, queue: &Queue<Key>) {
        self.enqueue_copies(queue);
        let this = self.clone();
        let queue = queue.clone();
        originals.subscribe(move |change| {
            this.note_deletion(change);
            queue.add(&change.name, change.priority_as_original());
        });
    }

    /// Notes a change to an original, if it is a deletion. For data that is too little, since it
    /// does not say which original's copy is on the host; there a finalizer holds the original
    /// until its copy has gone.
    pub fn note_deletion(&self, change: &Change<Key>) {
        if change.gone && change.source == Source::Watch && !self.descriptor.holds_data() {
            self.absences.saw_deletion(&change.name);
        }
    }

    /// Keeps an original's copy current, and returns it. The tenant is told of a failure.
    pub async fn follow(
        &self,
        run: &Reconcile,
        key: &Key,
        originals: &Cache<Virtual>,
        kind: &impl Copier,
    ) -> Result<Option<Object>, Error> {
        let wanted = |original: Option<&Object>, found: Option<&Object>| match original {
            Some(original) => kind.copy(original, found),
            None => Ok(None),
        };
        let outcome = match kind.prepare().await {
            Ok(()) => self.sync(run, key, originals, wanted).await,
            Err(error) => Err(error),
        };
        if let Err(error) = &outcome {
            self.report(originals.get(key).as_ref(), error);
            self.after_failure(run, key, originals, error, |original, copy| {
                kind.permitted(original, copy)
            })
            .await?;
        }
        outcome
    }

    /// The first half of [`Self::follow`], for a kind with a plan of its own. `wanted` is given the
    /// original and the copy as they are. Caches are enough to create or patch a copy; anything
    /// else takes a live read.
    pub async fn sync(
        &self,
        run: &Reconcile,
        key: &Key,
        originals: &Cache<Virtual>,
        wanted: impl Fn(Option<&Object>, Option<&Object>) -> Result<Option<Object>, Error>,
    ) -> Result<Option<Object>, Error> {
        let name = self.name_of(key);
        let mut is_live = !matches!(originals.watch.retention, Retention::Whole);
        loop {
            let (original, found) = self.read(key, originals, is_live).await?;
            if original.is_some() && originals.version(key).is_none() && originals.is_complete() {
                // Around a restore, the cache may never show this original, and so never tell of
                // its end.
                run.requeue_after(orphan::GRACE);
            }
            let is_ending = |original: &&Object| {
                self.descriptor.holds_data() && original.metadata.is_deleting()
            };
            if !is_live && original.as_ref().is_some_and(|it| is_ending(&it)) {
                // No cache shows a copy that has lost our label.
                is_live = true;
                continue;
            }
            let Some(wanted) = wanted(
                original.as_ref().filter(|it| !is_ending(it)),
                found.as_ref(),
            )?
            else {
                if self
                    .dispose(run, key, original.as_ref(), found.as_ref(), is_live)
                    .await?
                {
                    return Ok(None);
                }
                is_live = true;
                continue;
            };
            let copy = match self.plan(Some(&wanted), found.as_ref()) {
                _ if is_live => self.converge(run, &name, Some(&wanted), found).await?,
                CopyStep::Delete(_) => None,
                step => match self.take(run, &name, step, &wanted, found).await {
                    Err(Error::Api(error)) if error.is_stale() => None,
                    copy => Some(copy?),
                },
            };
            if copy.is_some() || is_live {
                self.absences.reset(key);
                return Ok(copy);
            }
            is_live = true;
        }
    }

    /// The second half. After a refusal a copy stays as it is, but for what is no longer
    /// `permitted`. It goes only if it is itself forbidden and holds no data. That of an earlier
    /// original, which this one could not take over, is an orphan like any other.
    pub async fn after_failure(
        &self,
        run: &Reconcile,
        key: &Key,
        originals: &Cache<Virtual>,
        error: &Error,
        permitted: impl Fn(&Object, Object) -> Option<Object>,
    ) -> Result<(), Error> {
        let is_refusal = error.is_final() || matches!(error, Error::Blocked(_));
        // A tenant may be able to make the host's webhook fail, too.
        if !is_refusal && error.api().and_then(cluster::Error::code) != Some(500) {
            return Ok(());
        }
        for is_live in [false, true] {
            let (Some(original), Some(copy)) = self.read(key, originals, is_live).await? else {
                break;
            };
            let relation = marks::relation(&self.tenancy, &copy.metadata, &original.metadata.uid);
            if relation == Relation::Foreign || copy.metadata.is_deleting() {
                break;
            }
            let sent = self.descriptor.as_sent(&copy);
            let permitted = permitted(&original, sent.clone());
            if permitted.as_ref() == Some(&sent) {
                let is_orphan = relation == Relation::Predecessor && is_refusal;
                if !is_orphan
                    || self
                        .dispose(run, key, Some(&original), Some(&copy), is_live)
                        .await?
                {
                    break;
                }
            } else if is_live {
                self.cut_back(run, key, copy, permitted).await?;
            }
        }
        Ok(())
    }

    async fn cut_back(
        &self,
        run: &Reconcile,
        key: &Key,
        copy: Object,
        permitted: Option<Object>,
    ) -> Result<(), Error> {
        if let Some(permitted) = permitted {
            match self
                .apply(run, &self.name_of(key), &permitted, Some(copy.clone()))
                .await
            {
                Err(error) if error.is_final() => {}
                outcome => return outcome.map(drop),
            }
        }
        if self.descriptor.holds_data() {
            Ok(())
        } else {
            self.withdraw(run, key, &copy, "it is forbidden now").await
        }
    }

    async fn read(
        &self,
        key: &Key,
        originals: &Cache<Virtual>,
        is_live: bool,
    ) -> Result<(Option<Object>, Option<Object>), Error> {
        let name = self.name_of(key);
        if is_live {
            Ok(tokio::try_join!(originals.fetch(key), self.fetch(&name))?)
        } else {
            Ok((originals.get(key), self.get(&name)))
        }
    }

    /// Deals with a copy that no original wants. Returns false if that needs a live read first.
    async fn dispose(
        &self,
        run: &Reconcile,
        key: &Key,
        original: Option<&Object>,
        found: Option<&Object>,
        is_live: bool,
    ) -> Result<bool, Error> {
        let uid = original.map_or("", |original| &original.metadata.uid);
        let relation = |copy: &Object| marks::relation(&self.tenancy, &copy.metadata, uid);
        let Some(copy) = found
            .filter(|copy| relation(copy) != Relation::Foreign && !copy.metadata.is_deleting())
        else {
            self.absences.reset(key);
            return Ok(true);
        };
        let (absence, reason) = match original.filter(|_| relation(copy) == Relation::Own) {
            Some(original) if original.metadata.is_deleting() => {
                (Absence::Deleted, "its original is being deleted")
            }
            Some(_) if self.descriptor.holds_data() => return Ok(true),
            Some(_) => (Absence::Deleted, "its original needs no copy"),
            None => (self.absences.of(key), "its original is gone"),
        };
        match self.descriptor.orphans.fate(absence) {
            Fate::Wait(left) => run.requeue_after(left),
            Fate::Keep if Kept::of(&copy.metadata).is_some() => self.absences.reset(key),
            _ if !is_live => return Ok(false),
            Fate::Keep => {
                let name = self.name_of(key);
                self.merge(&name, "", &Kept::DeletionNotSeen.record(&copy.metadata))
                    .await?;
                warn!(original = %key, copy = %name, "keeping the copy of an object that was not seen to be deleted");
            }
            Fate::Delete => self.withdraw(run, key, copy, reason).await?,
        }
        Ok(true)
    }

    async fn withdraw(
        &self,
        run: &Reconcile,
        key: &Key,
        copy: &Object,
        reason: &'static str,
    ) -> Result<(), Error> {
        // A new original may adopt the copy while the delete is on its way.
        self.destroy(
            run,
            &self.name_of(key),
            &Deletion::if_unchanged(&copy.metadata, reason),
        )
        .await
    }

    /// Fails unless the name of a missing original's copy is free. A pod may wait on the host for
    /// an object to come, but must not find another in its place.
    pub async fn check_vacant(&self, run: &Reconcile) -> Result<(), Error> {
        let found = self.fetch(&self.name_of(&run.key)).await?;
        self.check_not_foreign(run, found.as_ref())?;
        found.map_or(Ok(()), |_| Err(self.unusable(run, Self::PREDECESSOR)))
    }

    /// The cached original and copy, if the one is the other's and is not being deleted.
    pub fn cached_pair(&self, key: &Key, originals: &Cache<Virtual>) -> Option<(Object, Object)> {
        originals
            .get(key)
            .zip(self.get(&self.name_of(key)))
            .filter(|(original, copy)| {
                marks::is_copy_of(&self.tenancy, &copy.metadata, &original.metadata.uid)
                    && !copy.metadata.is_deleting()
            })
    }

    /// Puts a failure in an event on the original.
    pub fn report(&self, original: Option<&Object>, error: &Error) {
        if let Some(Object { metadata, .. }) = original
            && let Some(refusal) =
                error.refusal(&NameMap::new(&self.tenancy, self.resource, metadata, None))
        {
            self.recorder.warn(self.served(), metadata, &refusal);
        }
    }
}
