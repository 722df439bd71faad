//! The controller of each kind that has a [`Translator`]: Ingresses, routes, snapshots, resource claims and custom
//! resources. What a copy refers to goes to the host first, and a copy that is refused is withdrawn.

mod deletion;
mod world;

use std::sync::Arc;

use engine::cache::{Cache, Watch};
use engine::cluster::Write;
use engine::mirror::Mirror;
use engine::{Builder, Controller, Error, Handle, Host, Identity, Reconcile, Recorder, Shared, Virtual};
use model::Side;
use serde_json::json;
use translate::admission::{Request, Verdict};
use translate::descriptor::Descriptor;
use translate::diff::Diff;
use translate::kinds::{Draft, Input, Pair, Translator, World};
use translate::message::NameMap;
use translate::pod::needs;
use translate::resources::{CLAIM, SECRET, SERVICE};
use translate::{Key, Object, Refusal, Resource, Settings, marks};

use self::world::{Reader, Reads};
use super::claims::ClaimIndex;
use super::config::Config;
use super::slices::Slices;
use super::usage::Usage;
use crate::watches;

/// What all such controllers use.
#[derive(Clone)]
pub struct Dependencies {
    pub secrets: Handle<Config>,
    pub config_maps: Handle<Config>,
    pub slices: Handle<Slices>,
    pub claims: Shared<ClaimIndex>,
    pub usage: Shared<Usage>,
}

pub struct Translated {
    settings: Arc<Settings>,
    descriptor: &'static Descriptor,
    translator: &'static Translator,
    originals: Arc<Cache<Virtual>>,
    copies: Arc<Mirror<Host>>,
    /// The caches of [`Translator::reads`].
    others: Vec<Arc<Cache<Virtual>>>,
    reads: Arc<Reads>,
    deps: Dependencies,
    identity: Arc<Identity>,
    recorder: Arc<Recorder>,
}

impl Translated {
    pub fn add(
        builder: &mut Builder,
        settings: &Arc<Settings>,
        (descriptor, translator): (&'static Descriptor, &'static Translator),
        deps: &Dependencies,
    ) -> Handle<Self> {
        let resource = descriptor.resource;
        let this = builder.add(resource, |builder, queue| Self {
            settings: settings.clone(),
            descriptor,
            translator,
            originals: builder.watch(Watch::all(resource)),
            copies: Mirror::new(builder, descriptor, Watch::ours(resource)),
            others: translator.reads.iter().map(|resource| builder.watch(watches::in_virtual(*resource))).collect(),
            reads: Arc::new(Reads::new(queue)),
            deps: Dependencies {
                secrets: builder.depends_on(&deps.secrets),
                config_maps: builder.depends_on(&deps.config_maps),
                slices: builder.depends_on(&deps.slices),
                claims: builder.uses(&deps.claims),
                usage: deps.usage.clone(),
            },
            identity: builder.identity.clone(),
            recorder: builder.recorder.clone(),
        });
        this.copies.enqueue_both(&this.originals, &this.queue);
        Usage::follow(&deps.usage, &builder.watch(Watch::ours(resource)));
        for cache in &this.others {
            let (reads, resource) = (this.reads.clone(), cache.resource);
            cache.subscribe(move |change| reads.changed(resource, &change.name));
        }
        let reads = this.reads.clone();
        deps.slices.on_change(move |service| reads.changed(SERVICE, service));
        this.on(&deps.claims.copies, |this, _, change| {
            let claims = change.versions().filter_map(|host| this.deps.claims.original_key(&host.metadata()));
            claims.for_each(|claim| this.reads.changed(CLAIM, &claim));
        });
        this.on(&deps.claims.originals, |this, _, change| this.reads.changed(CLAIM, &change.name));
        this
    }

    pub fn resource(&self) -> Resource {
        self.descriptor.resource
    }

    /// The warnings for an admission request, or its refusal. What was wrong before stops no change to the metadata.
    pub fn review(&self, request: &Request) -> Verdict {
        let (original, world) = (&request.object, Reader { controller: self, run: None });
        let existing = self.copies.get(&self.copies.name_of(&original.metadata.key()));
        let draft = |original| (self.translator.copy)(&self.input(&world, original, existing.as_ref()));
        match draft(original) {
            Ok(draft) => Ok(draft.warnings),
            Err(refusal) if refusal.reason != Refusal::POLICY => Ok(vec![refusal]),
            Err(refusal) if request.old.iter().any(|old| old.spec == original.spec && draft(old).is_err()) => {
                Ok(vec![refusal])
            }
            Err(refusal) => Err(refusal),
        }
    }

    fn input<'a>(&'a self, world: &'a dyn World, original: &'a Object, existing: Option<&'a Object>) -> Input<'a> {
        Input { settings: &self.settings, world, resource: self.descriptor.resource, original, existing }
    }

    /// What [`Mirror::sync`] is to make of the copy that it `found`.
    fn wanted(
        &self,
        world: &Reader,
        original: Option<&Object>,
        found: Option<&Object>,
    ) -> Result<Option<Object>, Error> {
        let copy =
            match original.map(|original| (original, (self.translator.copy)(&self.input(world, original, found)))) {
                None if self.descriptor.holds_data() => return Err(Error::Waiting("the original has just gone")),
                Some((original, Err(refusal))) if !self.may_withdraw(original, found) => return Err(refusal.into()),
                Some((original, Ok(Draft { copy: Some(copy), .. }))) => Some(self.with_origin(original, copy)),
                _ => None,
            };
        // The host demands these of a custom resource.
        let served = self.copies.served();
        let kind = [("apiVersion".into(), served.api_version.into()), ("kind".into(), served.kind.into())];
        Ok(copy.map(|copy| Object { rest: kind.into_iter().collect(), ..copy }))
    }

    async fn send(&self, run: &Reconcile, world: &Reader<'_>, draft: Option<&Draft>) -> Result<(), Error> {
        let copy = draft.and_then(|draft| draft.copy.as_ref());
        for (kind, name) in copy.map(|copy| needs::listed(&copy.metadata).collect::<Vec<_>>()).unwrap_or_default() {
            let controller = if kind == SECRET { &self.deps.secrets } else { &self.deps.config_maps };
            controller.require(&run.key.sibling(name)).await?;
        }
        let outcome =
            self.copies.sync(run, &self.originals, |original, found| self.wanted(world, original, found)).await;
        if outcome.as_ref().is_err_and(|error| error.rejection_by(Side::Host).is_some())
            && !self.descriptor.holds_data()
        {
            // A tenant can make the host refuse every change, and so keep a backend that is no longer allowed.
            let name = self.copies.name_of(&run.key);
            self.copies.remove(run, &name, self.copies.get(&name)).await?;
        }
        outcome.map(drop)
    }

    async fn show_status(&self, run: &Reconcile, pair: &Pair<'_>) -> Result<(), Error> {
        let (original, mut diff) = (pair.input.original, Diff::default());
        if let Some(status) = (self.translator.status)(pair) {
            diff.compare("/status", &without_empty(status), &without_empty(original.status.clone()));
        }
        if !diff.is_empty() {
            self.originals.write(&run.key, "status", Write::diff(&diff, &original.metadata)).await?;
            run.wrote_to(Side::Virtual);
        }
        Ok(())
    }

    fn warn(&self, original: &Object, refusal: &Refusal) {
        self.recorder.warn(self.originals.served(), &original.metadata, refusal);
    }

    /// A pod may wait on the host for an object to come, but must not find another in its place.
    async fn check_vacant(&self, run: &Reconcile) -> Result<(), Error> {
        let found = self.copies.fetch(&self.copies.name_of(&run.key)).await?;
        self.copies.check_not_foreign(run, found.as_ref())?;
        found.map_or(Ok(()), |_| Err(self.copies.unusable(run, Mirror::<Host>::PREDECESSOR)))
    }
}

/// An Ingress with no address has the status `{loadBalancer: {}}`, whatever is written.
fn without_empty(status: serde_json::Value) -> serde_json::Value {
    if status == json!({"loadBalancer": {}}) { serde_json::Value::Null } else { status }
}

impl Controller for Translated {
    type Key = Key;

    async fn reconcile(&self, key: &Key, run: &Reconcile) -> Result<(), Error> {
        self.reads.forget(key);
        let (world, name) = (Reader { controller: self, run: Some(run) }, self.copies.name_of(key));
        let Some(mut original) = self.originals.get(key) else {
            return match (run.required, self.descriptor.holds_data()) {
                (true, _) => self.check_vacant(run).await,
                (_, true) => self.keep_orphan(run).await,
                _ => self.send(run, &world, None).await,
            };
        };
        let found = self.copies.get(&name);
        let draft = (self.translator.copy)(&self.input(&world, &original, found.as_ref()));
        let outcome = if self.descriptor.holds_data() && original.metadata.is_deleting() {
            self.finalize(run, &original).await
        } else {
            if self.descriptor.holds_data() && draft.as_ref().is_ok_and(|draft| draft.copy.is_some()) {
                original = self.hold(run, original).await?;
            }
            let sent = self.send(run, &world, draft.as_ref().ok()).await;
            sent.and_then(|()| draft.as_ref().map(drop).map_err(|refusal| refusal.clone().into()))
        };

        let names = NameMap::new(&self.settings, self.descriptor.resource, &original.metadata, None);
        let refusal = outcome.as_ref().err().and_then(|error| error.refusal(&names));
        let warnings = draft.iter().filter(|draft| draft.copy.is_some()).flat_map(|draft| &draft.warnings);
        warnings.chain(&refusal).for_each(|refusal| self.warn(&original, refusal));

        let is_own = |copy: &Object| marks::is_copy_of(&self.settings, &copy.metadata, &original.metadata.uid);
        let (copy, had_copy) = (self.copies.get(&name).filter(is_own), found.as_ref().is_some_and(is_own));
        if copy.is_some() || !original.metadata.is_deleting() {
            let input = self.input(&world, &original, copy.as_ref());
            self.show_status(run, &Pair { input, draft: &draft, is_current: outcome.is_ok(), had_copy }).await?;
        }
        outcome
    }

    fn forget(&self, key: &Key) {
        self.copies.grace.reset(key);
        self.reads.forget(key);
    }
}
