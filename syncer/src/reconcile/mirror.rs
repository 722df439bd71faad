//! Carries out [`translate::mirror`]'s decisions: the one loop that every kind but Pod shares.

use std::time::Duration;

use tracing::debug;
use translate::diff::Diff;
use translate::message::Glossary;
use translate::mirror::{ORPHAN_GRACE_SECONDS, Rules, Step};
use translate::{HostName, Object, Refusal, marks};

use super::{Direction, Error, Pass};
use crate::cache::{Cache, Host, Virtual};
use crate::cluster::Write;

/// Enough to learn that the name is taken, delete, and create.
const ROUNDS: usize = 4;
/// How long a copy outlives its last user, so that the next pod of a rollout finds it in place.
const LINGER: Duration = Duration::from_secs(5);

/// One name on the host.
pub struct Mirror<'a> {
    pub pass: &'a Pass<'a>,
    pub cache: &'a Cache<Host>,
    pub rules: &'a Rules,
    pub name: HostName,
}

/// A virtual object and its copy, either of which may be missing.
pub type Pair = (Option<Object>, Option<Object>);

impl<'a> Mirror<'a> {
    /// The copy of the job's object.
    pub fn new(pass: &'a Pass<'a>, cache: &'a Cache<Host>, rules: &'a Rules) -> Self {
        Self { pass, cache, rules, name: pass.settings.host_name(rules.kind, &pass.job.key) }
    }

    /// Keeps the copy of a cached object current. `wanted` is given the original and the copy as they are, and says
    /// what the copy should be. A delete takes a live read, and for a missing original a grace period too.
    pub async fn follow(
        &self,
        originals: &Cache<Virtual>,
        wanted: impl Fn(Option<&Object>, Option<&Object>) -> Result<Option<Object>, Error>,
    ) -> Result<Pair, Error> {
        let (pass, job) = (self.pass, self.pass.job);
        let (mut original, mut found, mut live) = (originals.get(&job.key), self.cache.get(&self.name), false);
        loop {
            if original.is_some() || found.is_none() {
                pass.tracker.end_grace(job);
            }
            let outcome = match wanted(original.as_ref(), found.as_ref()) {
                Ok(wanted) => self.converge(wanted.as_ref(), found, live).await,
                Err(error) => Err(error),
            };
            if !matches!(outcome, Err(Error::Unconfirmed)) {
                return outcome.map(|copy| (original, copy));
            }
            let grace = Duration::from_secs(ORPHAN_GRACE_SECONDS.unsigned_abs());
            if let Some(left) = original.is_none().then(|| pass.tracker.grace_left(job, grace)).flatten() {
                pass.again_in(left);
                return Ok((None, self.cache.get(&self.name)));
            }
            original = originals.fetch(&job.key).await?;
            (found, live) = (self.cache.fetch(&self.name).await?, true);
        }
    }

    /// [`Self::follow`], with an event on the original if it fails.
    pub async fn follow_aloud(
        &self,
        originals: &Cache<Virtual>,
        wanted: impl Fn(Option<&Object>, Option<&Object>) -> Result<Option<Object>, Error>,
    ) -> Result<Pair, Error> {
        self.follow(originals, wanted)
            .await
            .inspect_err(|error| self.report(originals.get(&self.pass.job.key).as_ref(), error))
    }

    /// Makes the host object `wanted`, given that it is `found`, and returns it. It is deleted only if `wanted`
    /// is `confirmed` by a live read.
    pub async fn converge(
        &self,
        wanted: Option<&Object>,
        mut found: Option<Object>,
        confirmed: bool,
    ) -> Result<Option<Object>, Error> {
        let Self { pass, cache, rules, name } = self;
        for _ in 0..ROUNDS {
            match (rules.plan(&pass.settings, wanted, found.as_ref()), wanted) {
                (Step::Delete(_), _) if !confirmed => return Err(Error::Unconfirmed),
                (Step::Delete(deletion), _) => {
                    pass.identity.confirm(pass).await?;
                    cache.delete(name, &deletion).await?;
                    pass.wrote(Direction::Down);
                }
                (step, Some(wanted)) => match self.take(step, wanted, found).await {
                    Err(Error::Api(error)) if error.is_stale() => {}
                    outcome => return outcome,
                },
                (_, None) => return Ok(found),
            }
            found = cache.fetch(name).await?;
        }
        Err(Error::Waiting("the host object keeps changing"))
    }

    /// Creates `wanted`, or patches `found` to match it. Unlike [`Self::converge`], it fails if the host has moved on.
    pub async fn apply(&self, wanted: &Object, found: Option<Object>) -> Result<Option<Object>, Error> {
        self.take(self.rules.plan(&self.pass.settings, Some(wanted), found.as_ref()), wanted, found).await
    }

    async fn take(&self, step: Step, wanted: &Object, found: Option<Object>) -> Result<Option<Object>, Error> {
        let Self { pass, cache, rules, name } = self;
        let (sent, reply) = match (step, &found) {
            (Step::Create, _) => (None, cache.create(name, wanted).await?),
            (Step::Patch(diff), Some(found)) => {
                let reply = cache.write(name, "", Write::diff(&diff, &found.metadata)).await?;
                (Some(diff), reply)
            }
            (Step::Foreign, _) => return Err(self.taken()),
            (Step::Wait, _) => return Err(self.predecessor_is_leaving()),
            (Step::Delete(_), _) => return Err(Error::Unconfirmed),
            _ => return Ok(found),
        };
        pass.wrote(Direction::Down);
        debug!(kind = rules.kind.plural(), host_name = %name, "wrote host object");
        self.concede(wanted, sent.as_ref(), reply).await.map(Some)
    }

    /// The cached original and copy, if the one is the other's and is not on its way out.
    pub fn cached_pair(&self, originals: &Cache<Virtual>) -> Option<(Object, Object)> {
        originals.get(&self.pass.job.key).zip(self.cache.get(&self.name)).filter(|(original, copy)| {
            copy.metadata.annotation(marks::UID) == Some(&original.metadata.uid) && !copy.metadata.is_deleting()
        })
    }

    /// Removes a host object that only pods need, once it has been without one for [`LINGER`].
    pub async fn remove_unused(&self) -> Result<(), Error> {
        let (tracker, job) = (&self.pass.tracker, self.pass.job);
        if let Some(found) = self.cache.get(&self.name) {
            // The cache of virtual pods may be behind that of the host's.
            let unsure = || tracker.has_orphans(job.key.namespace()).then_some(LINGER);
            if let Some(left) = tracker.grace_left(job, LINGER).or_else(unsure) {
                self.pass.again_in(left);
                return Ok(());
            }
            tracker.set_settled(job, None);
            // A pod that the cache has yet to show gets the object made again before it is created.
            self.converge(None, Some(found), true).await?;
        }
        tracker.set_settled(job, None);
        tracker.end_grace(job);
        Ok(())
    }

    /// Fails if something that is not ours has the name: a pod that refers to it would mount it.
    pub fn check_not_foreign(&self, found: Option<&Object>) -> Result<(), Error> {
        let is_foreign = found.is_some_and(|found| !marks::is_ours(&self.pass.settings, &found.metadata, None));
        if is_foreign { Err(self.taken()) } else { Ok(()) }
    }

    /// Puts a failure in an event on the original.
    pub fn report(&self, original: Option<&Object>, error: &Error) {
        let (pass, kind) = (self.pass, self.rules.kind);
        if let Some(original) = original
            && let Some(refusal) = error.refusal(&Glossary::new(&pass.settings, kind, &original.metadata, None))
        {
            pass.tracker.recorder.warn(kind, &original.metadata, &refusal);
        }
    }

    pub fn blocked(&self, cause: &str) -> Error {
        let (kind, name) = (self.pass.job.kind, self.pass.job.key.name());
        Error::Blocked(Refusal::new(Refusal::NAME_TAKEN, format!("{kind} {name:?} can't be used: {cause}")))
    }

    pub fn predecessor_is_leaving(&self) -> Error {
        self.blocked("its predecessor on the host is still being deleted")
    }

    fn taken(&self) -> Error {
        self.blocked("another object has its name on the host")
    }

    async fn concede(&self, wanted: &Object, sent: Option<&Diff>, reply: Object) -> Result<Object, Error> {
        match self.rules.concession(wanted, sent, &reply) {
            Some(record) => Ok(self.cache.write(&self.name, "", Write::merge_patch(&record)).await?),
            None => Ok(reply),
        }
    }
}
