//! Makes a copy, on either side, what it should be. [`Descriptor::plan`] decides, and this carries
//! it out.

mod absences;
mod originals;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use model::descriptor::{CopyStep, Descriptor};
use model::diff::Diff;
use model::{Deletion, Key, Object, Refusal, Side, Tenancy, marks, sent};
use tracing::debug;

use self::absences::Absences;
pub use self::originals::Copier;
use crate::api::ClusterSide;
use crate::builder::Builder;
use crate::cache::{Cache, Watch};
use crate::cluster::{self, Write};
use crate::controller::Reconcile;
use crate::error::Error;
use crate::events::Recorder;
use crate::identity::Identity;

/// Enough to learn that the name is taken, delete, and create.
const ATTEMPTS: usize = 4;
/// How soon a record that the server refused is offered again. Nobody waits for it.
const RECORD_RETRY: Duration = Duration::from_secs(30);

/// The copies of one kind on one side. It is also their [`Cache`].
pub struct Mirror<S: ClusterSide> {
    absences: Absences,
    cache: Arc<Cache<S>>,
    descriptor: &'static Descriptor,
    tenancy: Tenancy,
    identity: Arc<Identity>,
    recorder: Arc<Recorder>,
}

impl<S: ClusterSide> Deref for Mirror<S> {
    type Target = Cache<S>;

    fn deref(&self) -> &Cache<S> {
        &self.cache
    }
}

impl<S: ClusterSide> Mirror<S> {
    /// A mirror whose copies are those that `watch` chooses.
    pub fn new(
        builder: &mut Builder,
        descriptor: &'static Descriptor,
        watch: Watch<S>,
    ) -> Arc<Self> {
        let cache = builder.watch(watch);
        let Builder {
            tenancy,
            identity,
            recorder,
            ..
        } = &*builder;
        let tenancy = tenancy.clone();
        let identity = identity.clone();
        let recorder = recorder.clone();
        Arc::new(Self {
            absences: Absences::default(),
            cache,
            descriptor,
            tenancy,
            identity,
            recorder,
        })
    }

    /// Makes the object `wanted`, given that it is `found`, and returns it. This may delete it, so
    /// `wanted` must come from a live read or from nothing that a cache could lag behind.
    pub async fn converge(
        &self,
        run: &Reconcile,
        name: &S::Name,
        wanted: Option<&Object>,
        mut found: Option<Object>,
    ) -> Result<Option<Object>, Error> {
        for _ in 0..ATTEMPTS {
            match (self.plan(wanted, found.as_ref()), wanted) {
                (CopyStep::Delete(deletion), _) => {
                    if let Some((wanted, found)) = wanted.zip(found.as_ref()) {
                        self.check_replacement(wanted, found).await?;
                    }
                    self.destroy(run, name, &deletion).await?;
                }
                (step, Some(wanted)) => match self.take(run, name, step, wanted, found).await {
                    Err(Error::Api(error)) if error.is_stale() => {}
                    outcome => return outcome.map(Some),
                },
                (_, None) => return Ok(found),
            }
            found = self.fetch(name).await?;
            // In the virtual cluster the caller decides what is ours, and this may be an object of
            // the tenant's.
            if S::SIDE == Side::Virtual && wanted.is_some() && found.is_some() {
                break;
            } else if S::SIDE == Side::Virtual && wanted.is_none() {
                return Ok(found);
            }
        }
        Err(Error::Waiting("the copy keeps changing"))
    }

    /// A copy whose original lives makes way only for one that the server will take. A reservation,
    /// which has no UID on record, serves nobody yet.
    async fn check_replacement(&self, wanted: &Object, found: &Object) -> Result<(), Error> {
        let uid = marks::original_uid(&found.metadata).and(marks::original_uid(&wanted.metadata));
        if !uid.is_some_and(|uid| marks::is_copy_of(&self.tenancy, &found.metadata, uid)) {
            return Ok(());
        }
        match self.rehearse("", &self.descriptor.to_create(wanted)).await {
            // Admission comes before the conflict with the copy's own name.
            Err(error) if error.code() != Some(409) && !self.frees_the_quota(&error) => {
                Err(error.into())
            }
            _ => Ok(()),
        }
    }

    /// Whether a quota lacks only the place of one object of this kind, and so has room once the
    /// copy has gone.
    fn frees_the_quota(&self, error: &cluster::Error) -> bool {
        let place = format!("{}=1", self.resource.plural);
        let asked = error
            .exceeded_quota()
            .and_then(|quota| quota.split_once("requested: "));
        let counts = error
            .message()
            .split_once(", used: ")
            .and_then(|(_, counts)| counts.split_once(", limited: "));
        asked.is_some_and(|(_, asked)| {
            asked
                .split(',')
                .all(|it| it.trim_start_matches("count/") == place)
        }) && counts.is_some_and(|(used, limited)| used == limited)
    }

    async fn destroy(
        &self,
        run: &Reconcile,
        name: &S::Name,
        deletion: &Deletion,
    ) -> Result<(), Error> {
        self.identity.confirm().await?;
        self.delete(name, deletion).await?;
        run.wrote_to(S::SIDE);
        Ok(())
    }

    /// Forgets for how long an original has been missing.
    pub fn forget(&self, key: &Key) {
        self.absences.reset(key);
    }

    /// Deletes the copy that was `found`, if it is ours.
    pub async fn remove(
        &self,
        run: &Reconcile,
        name: &S::Name,
        found: Option<Object>,
    ) -> Result<(), Error> {
        self.converge(run, name, None, found).await.map(drop)
    }

    /// Creates `wanted`, or patches `found` to match it. It never deletes, and fails if the server
    /// has moved on.
    pub async fn apply(
        &self,
        run: &Reconcile,
        name: &S::Name,
        wanted: &Object,
        found: Option<Object>,
    ) -> Result<Object, Error> {
        self.take(
            run,
            name,
            self.plan(Some(wanted), found.as_ref()),
            wanted,
            found,
        )
        .await
    }

    /// Fails if something that is not ours has the name: a pod that refers to it would mount it.
    pub fn check_not_foreign(&self, run: &Reconcile, found: Option<&Object>) -> Result<(), Error> {
        let is_foreign = found.is_some_and(|found| !marks::is_ours(&self.tenancy, &found.metadata));
        if is_foreign {
            Err(self.unusable(run, Self::FOREIGN))
        } else {
            Ok(())
        }
    }

    /// A cause for [`Self::unusable`].
    pub const PREDECESSOR: &str = "its predecessor on the host is still being deleted";
    const FOREIGN: &str = "another object has its name on the host";

    /// Says that the reconciled object can't have its copy for now.
    pub fn unusable(&self, run: &Reconcile, cause: &str) -> Error {
        Error::blocked(
            Refusal::NAME_TAKEN,
            format!(
                "{} {:?} can't be used: {cause}",
                self.resource,
                run.key.name()
            ),
        )
    }

    fn plan(&self, wanted: Option<&Object>, found: Option<&Object>) -> CopyStep {
        self.descriptor.plan(&self.tenancy, wanted, found)
    }

    /// Returns what was sent, and the reply. What the host added gives way only if the server's own
    /// validation finds it at odds with the change, as it finds source ranges on a Service that is
    /// no longer a load balancer.
    async fn patch(
        &self,
        run: &Reconcile,
        name: &S::Name,
        diff: Diff,
        wanted: &Object,
        found: &Object,
    ) -> Result<(Diff, Object), Error> {
        let error = match self
            .write(name, "", Write::diff(&diff, &found.metadata))
            .await
        {
            Ok(reply) => return Ok((diff, reply)),
            Err(error) => error,
        };
        if error.is_rejection() && sent::is_only_record(&diff) {
            // The copy is older than whatever refuses it now, and has all that the tenant wants.
            run.requeue_after(RECORD_RETRY);
            return Ok((Diff::default(), found.clone()));
        }
        let invalid: Vec<&str> = error.causes().map(|cause| cause.field.as_str()).collect();
        let bare = self.descriptor.without_additions(wanted, found, &invalid);
        if bare == diff || invalid.iter().all(|field| field.is_empty()) {
            return Err(error.into());
        }
        let reply = self
            .write(name, "", Write::diff(&bare, &found.metadata))
            .await?;
        Ok((bare, reply))
    }

    async fn take(
        &self,
        run: &Reconcile,
        name: &S::Name,
        step: CopyStep,
        wanted: &Object,
        found: Option<Object>,
    ) -> Result<Object, Error> {
        let (sent, reply) = match (step, found) {
            (CopyStep::Create, _) => (
                None,
                self.create(name, &self.descriptor.to_create(wanted))
                    .await?,
            ),
            (CopyStep::Patch(diff), Some(found)) => {
                let (sent, reply) = self.patch(run, name, diff, wanted, &found).await?;
                (Some(sent), reply)
            }
            (CopyStep::Settled, Some(found)) => return Ok(found),
            (CopyStep::Foreign, _) => return Err(self.unusable(run, Self::FOREIGN)),
            (CopyStep::Wait, _) => return Err(self.unusable(run, Self::PREDECESSOR)),
            _ => {
                return Err(Error::Waiting(
                    "the copy must be replaced, which needs a live read first",
                ));
            }
        };
        run.wrote_to(S::SIDE);
        debug!(%name, "wrote a copy");
        match self
            .descriptor
            .host_overrides(wanted, sent.as_ref(), &reply)
        {
            Some(record) => Ok(self.merge(name, "", &record).await?),
            None => Ok(reply),
        }
    }
}
