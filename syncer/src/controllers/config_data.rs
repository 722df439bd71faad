//! ConfigMaps and Secrets: copied while a pod refers to them.
//!
//! No cache holds their data. Both sides are read when either one's version changes, or may have
//! been reused.

use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, Source, State, Watch};
use engine::mirror::{Copier, Mirror};
use engine::{
    Builder, Controller, Error, Grace, Handle, Host, Memo, Priority, Queue, Reconcile, RefCounts,
    Shared, Virtual,
};
use parking_lot::Mutex;
use translate::descriptor::Descriptor;
use translate::kinds::certificate;
use translate::resources::{INGRESS, SECRET};
use translate::{Config, Key, Object, Refusal, config_data, fingerprint, metadata};

use super::referrers::Referrers;
use crate::watches;

/// How long a copy waits for the object that asked for it. That is longer than a retry, or an
/// Ingress that the host keeps refusing would have its Secret made and deleted for ever.
const PATIENCE: Duration = Duration::from_secs(15);

type Users = fn(&Referrers) -> &RefCounts<Key>;

pub struct ConfigData {
    config: Arc<Config>,
    pub originals: Arc<Cache<Virtual>>,
    pub copies: Arc<Mirror<Host>>,
    /// The host's Ingresses, if this is for Secrets and those are synced. They are not waited for.
    ingresses: Option<Arc<Cache<Host>>>,
    referrers: Shared<Referrers>,
    users: Users,
    /// The [`revision`] of the original, and the version of the copy, at which the two last
    /// matched.
    in_sync: Memo<(u64, u64)>,
    unused: Grace,
    /// The keys that were asked for by an object that is not on the host yet.
    awaited: Memo<()>,
}

impl ConfigData {
    pub fn secrets(
        builder: &mut Builder,
        config: &Arc<Config>,
        referrers: &Shared<Referrers>,
    ) -> Handle<Self> {
        let watches = (watches::SECRETS, watches::HOST_SECRETS);
        Self::add(
            builder,
            config,
            referrers,
            &config_data::SECRET,
            watches,
            |referrers| &referrers.secrets,
        )
    }

    pub fn config_maps(
        builder: &mut Builder,
        config: &Arc<Config>,
        referrers: &Shared<Referrers>,
    ) -> Handle<Self> {
        let watches = (watches::CONFIG_MAPS, watches::HOST_CONFIG_MAPS);
        Self::add(
            builder,
            config,
            referrers,
            &config_data::CONFIG_MAP,
            watches,
            |referrers| &referrers.config_maps,
        )
    }

    fn add(
        builder: &mut Builder,
        config: &Arc<Config>,
        referrers: &Shared<Referrers>,
        descriptor: &'static Descriptor,
        (originals, copies): (Watch<Virtual>, Watch<Host>),
        users: Users,
    ) -> Handle<Self> {
        let may_be_served = descriptor.resource == SECRET && config.sync.ingresses.enabled;
        let ingresses = may_be_served.then(|| builder.watch(Watch::ours(INGRESS)));
        let this = builder.add(descriptor.resource, |builder, _| Self {
            config: config.clone(),
            originals: builder.watch(originals),
            copies: Mirror::new(builder, descriptor, copies),
            ingresses,
            referrers: builder.uses(referrers),
            users,
            in_sync: Memo::default(),
            unused: Grace::default(),
            awaited: Memo::default(),
        });
        users(referrers).notify(&this.queue);
        this.copies.enqueue_copies(&this.queue);
        this.on(&this.originals, |this, queue, change| {
            if change.source == Source::Relist {
                // After a restore, the version that was copied may stand for other data.
                this.in_sync.set(&change.name, None);
            }
            if this.is_used(&change.name) {
                this.copies.note_deletion(change);
                queue.add(&change.name, Priority::Normal);
            }
        });
        this
    }

    /// Holds back a certificate that may not be served, until no Ingress on the host names its
    /// Secret. The Ingress's own controller sees to that.
    fn check_certificate(&self, secret: &Object) -> Result<(), Error> {
        let Some(ingresses) = &self.ingresses else {
            return Ok(());
        };
        let Some(fault) = certificate::fault(&self.config, secret) else {
            return Ok(());
        };
        let name = self.copies.name_of(&secret.metadata.key());
        if ingresses.any(|it| certificate::named(&it.open()).any(|its| its == name.as_str())) {
            let message = format!(
                "an Ingress serves the Secret {:?}, so {fault}",
                secret.metadata.name
            );
            Err(Error::blocked(Refusal::POLICY, message))
        } else if ingresses.state() == State::Loading {
            Err(Error::Waiting("the host's Ingresses are not loaded yet"))
        } else {
            Ok(())
        }
    }

    fn is_used(&self, key: &Key) -> bool {
        (self.users)(&self.referrers).has(key)
    }
}

/// Tells one state of an original from another. After a restore, its namesake may get the version
/// that it had.
fn revision(uid: &str, version: u64) -> u64 {
    fingerprint(&(uid, version))
}

/// One reconcile, which notes the revision of the original that it copies.
struct Reading<'a> {
    controller: &'a ConfigData,
    revision: Mutex<Option<u64>>,
}

impl Copier for Reading<'_> {
    fn copy(&self, original: &Object, _: Option<&Object>) -> Result<Option<Object>, Error> {
        self.controller.check_certificate(original)?;
        *self.revision.lock() = original
            .metadata
            .version()
            .map(|version| revision(&original.metadata.uid, version));
        Ok(Some(config_data::host_copy(
            &self.controller.config,
            self.controller.copies.resource,
            original,
        )))
    }

    fn permitted(&self, _: &Object, copy: Object) -> Option<Object> {
        Some(metadata::without_denied(&self.controller.config, copy))
    }
}

impl Controller for ConfigData {
    type Key = Key;

    async fn reconcile(&self, key: &Key, run: &Reconcile) -> Result<(), Error> {
        let copies = &self.copies;
        let name = self.copies.name_of(key);
        if !(run.required || self.is_used(key)) {
            self.in_sync.set(key, None);
            let is_awaited = self.awaited.is(key, Some(())) && copies.version(&name).is_some();
            if let Some(left) = is_awaited
                .then(|| self.unused.left(key, PATIENCE))
                .flatten()
            {
                run.requeue_after(left);
                return Ok(());
            }
            self.awaited.set(key, None);
            copies.forget(key);
            return self
                .referrers
                .remove_unused(run, copies, &name, &self.unused)
                .await;
        }
        self.unused.reset(key);
        self.awaited.set(key, (!self.is_used(key)).then_some(()));
        let cached = self
            .originals
            .record(key)
            .map(|original| revision(original.uid(), original.version));
        if self.in_sync.is(key, cached.zip(copies.version(&name))) {
            return Ok(());
        }

        let reading = Reading {
            controller: self,
            revision: Mutex::default(),
        };
        let copy = copies.follow(run, key, &self.originals, &reading).await?;
        self.in_sync.set(
            key,
            reading
                .revision
                .into_inner()
                .zip(copy.as_ref().and_then(|copy| copy.metadata.version())),
        );
        if copy.is_none() && run.required {
            copies.check_vacant(run).await
        } else {
            Ok(())
        }
    }

    fn started(&self, _: &Queue<Key>) {
        (self.users)(&self.referrers).enqueue_all();
    }

    fn forget(&self, key: &Key) {
        self.copies.forget(key);
        self.unused.reset(key);
        self.awaited.set(key, None);
        self.in_sync.set(key, None);
    }
}
