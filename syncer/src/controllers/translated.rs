//! The controller of each kind that has a [`Translator`]: budgets, Ingresses, routes, snapshots,
//! resource claims and custom resources. What a copy refers to goes to the host first.

mod certificates;
mod finalizer;
mod world;

use std::sync::Arc;

use engine::cache::{Cache, State, Watch};
use engine::cluster::Write;
use engine::mirror::{Copier, Mirror};
use engine::{Builder, Controller, Error, Handle, Host, Reconcile, Recorder, Shared, Virtual};
use model::Side;
use serde_json::json;
use translate::admission::{Request, Verdict};
use translate::diff::Diff;
use translate::kinds::{Draft, Drafted, Input, SyncedKind, Translator, World, certificate};
use translate::pod::needs;
use translate::resources::{CLAIM, SECRET, SERVICE};
use translate::{Config, Key, Object, Refusal, Resource, marks};

use self::certificates::Certificates;
use self::world::{Reader, Reads};
use super::claims::ClaimIndex;
use super::config_data::ConfigData;
use super::referrers::Referrers;
use super::slices::Slices;
use crate::watches;

/// What all such controllers use.
#[derive(Clone)]
pub struct Dependencies {
    pub secrets: Handle<ConfigData>,
    pub config_maps: Handle<ConfigData>,
    pub slices: Handle<Slices>,
    pub claims: Shared<ClaimIndex>,
    pub referrers: Shared<Referrers>,
}

pub struct Translated {
    config: Arc<Config>,
    kind: SyncedKind,
    translator: &'static Translator,
    originals: Arc<Cache<Virtual>>,
    copies: Arc<Mirror<Host>>,
    /// The caches of [`Translator::reads`].
    others: Vec<Arc<Cache<Virtual>>>,
    reads: Arc<Reads>,
    deps: Dependencies,
    recorder: Arc<Recorder>,
}

impl Translated {
    pub fn add(
        builder: &mut Builder,
        config: &Arc<Config>,
        (kind, translator): (SyncedKind, &'static Translator),
        deps: &Dependencies,
    ) -> Handle<Self> {
        let resource = kind.descriptor.resource;
        let ours = || Watch {
            optional: kind.is_by_default,
            ..Watch::ours(resource)
        };
        let this = builder.add(resource, |builder, queue| Self {
            config: config.clone(),
            kind,
            translator,
            originals: builder.watch(Watch::all(resource)),
            copies: Mirror::new(builder, kind.descriptor, ours()),
            others: translator
                .reads
                .iter()
                .map(|resource| builder.watch(watches::in_virtual(*resource)))
                .collect(),
            reads: Arc::new(Reads::new(queue)),
            deps: Dependencies {
                secrets: builder.depends_on(&deps.secrets),
                config_maps: builder.depends_on(&deps.config_maps),
                slices: builder.depends_on(&deps.slices),
                claims: builder.uses(&deps.claims),
                referrers: deps.referrers.clone(),
            },
            recorder: builder.recorder.clone(),
        });
        this.copies.enqueue_both(&this.originals, &this.queue);
        Referrers::follow(&deps.referrers, &builder.watch(ours()));
        for cache in &this.others {
            let reads = this.reads.clone();
            let resource = cache.resource;
            cache.subscribe(move |change| reads.changed(resource, &change.name));
        }
        let reads = this.reads.clone();
        deps.slices
            .on_change(move |service| reads.changed(SERVICE, service));
        this.on(&deps.claims.copies, |this, _, change| {
            let claims = change
                .versions()
                .filter_map(|host| this.deps.claims.original_key(&host.metadata()));
            claims.for_each(|claim| this.reads.changed(CLAIM, &claim));
        });
        this.on(&deps.claims.originals, |this, _, change| {
            this.reads.changed(CLAIM, &change.name);
        });
        this
    }

    pub fn resource(&self) -> Resource {
        self.kind.descriptor.resource
    }

    /// The warning for a new object, if the host lacks the kind's API.
    pub fn unserved(&self) -> Option<Refusal> {
        let kind = self.originals.served();
        let message = || {
            format!("nothing will serve this {kind}: the host has no such API; tell the operator")
        };
        (self.copies.state() == State::NotServed)
            .then(|| Refusal::new(Refusal::UNSUPPORTED, message()))
    }

    /// The warnings for an admission request, or its refusal. What was wrong before stops no change
    /// to the metadata.
    pub fn review(&self, request: &Request) -> Verdict {
        let original = &request.object;
        let world = Reader {
            controller: self,
            run: None,
            looks_ahead: true,
            certificates: &Certificates::new(),
        };
        let existing = self
            .copies
            .get(&self.copies.name_of(&original.metadata.key()));
        let draft = |original| self.draft(&world, original, existing.as_ref());
        match draft(original) {
            Ok(draft) => Ok(draft.warnings),
            Err(refusal) if refusal.reason != Refusal::POLICY => Ok(vec![refusal]),
            Err(refusal)
                if request
                    .old
                    .iter()
                    .any(|old| old.spec == original.spec && draft(old).is_err()) =>
            {
                Ok(vec![refusal])
            }
            Err(refusal) => Err(refusal),
        }
    }

    fn input<'a>(
        &'a self,
        world: &'a dyn World,
        original: &'a Object,
        existing: Option<&'a Object>,
    ) -> Input<'a> {
        Input {
            config: &self.config,
            world,
            resource: self.kind.descriptor.resource,
            original,
            existing,
        }
    }

    fn draft(
        &self,
        world: &dyn World,
        original: &Object,
        found: Option<&Object>,
    ) -> Result<Draft, Refusal> {
        if self.kind.missing_flag(&self.config).is_some() {
            return Ok(Draft::default());
        }
        (self.translator.copy)(&self.input(world, original, found))
    }

    async fn show_status(&self, run: &Reconcile, pair: &Drafted<'_>) -> Result<(), Error> {
        let original = pair.input.original;
        let mut diff = Diff::default();
        if let Some(status) = (self.translator.status)(pair) {
            diff.compare(
                "/status",
                &without_empty(status),
                &without_empty(original.status.clone()),
            );
        }
        if !diff.is_empty() {
            self.originals
                .write(&run.key, "status", Write::diff(&diff, &original.metadata))
                .await?;
            run.wrote_to(Side::Virtual);
        }
        Ok(())
    }
}

/// One reconcile.
struct Translation<'a> {
    controller: &'a Translated,
    run: &'a Reconcile,
    world: Reader<'a>,
    /// The original as the cache had it, and its draft.
    cached: Option<(&'a Object, &'a Draft)>,
}

impl Translation<'_> {
    fn host_world(&self) -> Reader<'_> {
        Reader {
            looks_ahead: false,
            ..self.world
        }
    }

    /// An endpoint that a backend may not have is taken from its slice, which spares the copy.
    async fn restrict_backends(&self) {
        let Translated { copies, deps, .. } = self.controller;
        let Some(copy) = copies
            .record(&copies.name_of(&self.run.key))
            .map(|copy| copy.metadata())
        else {
            return;
        };
        let leaking: Vec<Key> = Draft::backends_of(&copy)
            .filter(|it| self.host_world().leak(it).is_some())
            .collect();
        for service in leaking {
            for slice in deps.slices.of_service(&service) {
                deps.slices.attempt(&slice).await;
            }
        }
    }
}

impl Copier for Translation<'_> {
    async fn prepare(&self) -> Result<(), Error> {
        self.restrict_backends().await;
        let Some((
            original,
            Draft {
                copy: Some(copy), ..
            },
        )) = self.cached
        else {
            return Ok(());
        };
        if original.metadata.is_deleting() && self.controller.kind.descriptor.holds_data() {
            return Ok(());
        }
        self.controller.hold(self.run, original).await?;
        let deps = &self.controller.deps;
        for (kind, name) in needs::listed(&copy.metadata).collect::<Vec<_>>() {
            let controller = if kind == SECRET {
                &deps.secrets
            } else {
                &deps.config_maps
            };
            controller.require(&self.run.key.sibling(name)).await?;
        }
        Ok(())
    }

    fn copy(&self, original: &Object, found: Option<&Object>) -> Result<Option<Object>, Error> {
        let copy = self.controller.draft(&self.world, original, found)?.copy;
        let secrets = self.controller.tls_secrets(original);
        let is_unread = secrets
            .iter()
            .any(|it| !self.world.certificates.contains_key(it));
        if copy.is_some() && (is_unread || self.controller.lacks_finalizer(original)) {
            return Err(Error::Waiting("the original has just changed"));
        }
        // The host demands these of a custom resource.
        let served = self.controller.copies.served();
        let kind = [
            ("apiVersion".into(), served.api_version.into()),
            ("kind".into(), served.kind.into()),
        ];
        Ok(copy.map(|copy| Object {
            rest: kind.into_iter().collect(),
            ..copy
        }))
    }

    fn permitted(&self, original: &Object, mut copy: Object) -> Option<Object> {
        for (key, faulty) in self.world.certificates {
            if faulty.is_some() {
                certificate::withhold(&mut copy, &self.controller.config.host_name(SECRET, key));
            }
        }
        (self.controller.translator.permitted)(
            &self.controller.input(&self.host_world(), original, None),
            copy,
        )
    }
}

/// An Ingress with no address has the status `{loadBalancer: {}}`, whatever is written.
fn without_empty(status: serde_json::Value) -> serde_json::Value {
    if status == json!({"loadBalancer": {}}) {
        serde_json::Value::Null
    } else {
        status
    }
}

impl Controller for Translated {
    type Key = Key;

    async fn reconcile(&self, key: &Key, run: &Reconcile) -> Result<(), Error> {
        self.reads.forget(key);
        let name = self.copies.name_of(key);
        let original = self.originals.get(key);
        let found = self.copies.get(&name);
        let certificates = match &original {
            Some(original) => {
                self.read_certificates(run, original, found.as_ref())
                    .await?
            }
            None => Certificates::new(),
        };
        let world = || Reader {
            controller: self,
            run: Some(run),
            looks_ahead: true,
            certificates: &certificates,
        };
        let translation = |cached| Translation {
            controller: self,
            run,
            world: world(),
            cached,
        };
        let Some(original) = original else {
            self.copies
                .follow(run, key, &self.originals, &translation(None))
                .await?;
            return if run.required {
                self.copies.check_vacant(run).await
            } else {
                Ok(())
            };
        };
        let draft = self.draft(&world(), &original, found.as_ref());
        let cached = draft.as_ref().ok().map(|draft| (&original, draft));
        let outcome = self
            .copies
            .follow(run, key, &self.originals, &translation(cached))
            .await
            .map(drop);
        self.release(run, &original).await?;
        for warning in draft
            .iter()
            .filter(|draft| draft.copy.is_some())
            .flat_map(|draft| &draft.warnings)
        {
            self.recorder
                .warn(self.originals.served(), &original.metadata, warning);
        }

        let is_own =
            |copy: &Object| marks::is_copy_of(&self.config, &copy.metadata, &original.metadata.uid);
        let copy = self.copies.get(&name).filter(is_own);
        // The finalizer has made a new version. Any other change brings another reconcile.
        let is_same = |now: &Object| {
            (&now.metadata.uid, &now.spec) == (&original.metadata.uid, &original.spec)
        };
        if let Some(original) = self.originals.get(key).filter(is_same)
            && (copy.is_some() || !original.metadata.is_deleting())
        {
            let world = world();
            let input = self.input(&world, &original, copy.as_ref());
            let had_copy = found.as_ref().is_some_and(is_own);
            self.show_status(
                run,
                &Drafted {
                    input,
                    draft: &draft,
                    is_current: outcome.is_ok(),
                    had_copy,
                },
            )
            .await?;
        }
        outcome
    }

    fn forget(&self, key: &Key) {
        self.copies.forget(key);
        self.reads.forget(key);
    }
}
