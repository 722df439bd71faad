//! ConfigMaps and Secrets: copied while a pod refers to them.
//!
//! No cache holds their data. Both sides are read when either one's version changes, and not otherwise.

use std::sync::Arc;

use engine::cache::{Cache, Watch};
use engine::mirror::Mirror;
use engine::{Builder, Controller, Error, Handle, Host, Memo, Priority, Queue, Reconcile, RefCounts, Shared, Virtual};
use translate::descriptor::Descriptor;
use translate::{Key, Object, Settings, config};

use super::usage::Usage;
use crate::watches;

type Users = fn(&Usage) -> &RefCounts<Key>;

pub struct Config {
    settings: Arc<Settings>,
    originals: Arc<Cache<Virtual>>,
    copies: Arc<Mirror<Host>>,
    usage: Shared<Usage>,
    users: Users,
    /// The versions of original and copy at which the two last matched.
    in_sync: Memo<(u64, u64)>,
}

impl Config {
    pub fn secrets(builder: &mut Builder, settings: &Arc<Settings>, usage: &Shared<Usage>) -> Handle<Self> {
        let watches = (watches::SECRETS, watches::HOST_SECRETS);
        Self::add(builder, settings, usage, &config::SECRET, watches, |usage| &usage.secrets)
    }

    pub fn config_maps(builder: &mut Builder, settings: &Arc<Settings>, usage: &Shared<Usage>) -> Handle<Self> {
        let watches = (watches::CONFIG_MAPS, watches::HOST_CONFIG_MAPS);
        Self::add(builder, settings, usage, &config::CONFIG_MAP, watches, |usage| &usage.config_maps)
    }

    fn add(
        builder: &mut Builder,
        settings: &Arc<Settings>,
        usage: &Shared<Usage>,
        descriptor: &'static Descriptor,
        (originals, copies): (Watch<Virtual>, Watch<Host>),
        users: Users,
    ) -> Handle<Self> {
        let this = builder.add(descriptor.resource, |builder, _| Self {
            settings: settings.clone(),
            originals: builder.watch(originals),
            copies: Mirror::new(builder, descriptor, copies),
            usage: builder.uses(usage),
            users,
            in_sync: Memo::default(),
        });
        users(usage).notify(&this.queue);
        this.copies.enqueue_copies(&this.queue);
        this.on(&this.originals, |this, queue, change| {
            if this.is_used(&change.name) {
                queue.add(&change.name, Priority::Normal);
            }
        });
        this
    }

    fn is_used(&self, key: &Key) -> bool {
        (self.users)(&self.usage).has(key)
    }
}

impl Controller for Config {
    type Key = Key;

    async fn reconcile(&self, key: &Key, run: &Reconcile) -> Result<(), Error> {
        let (copies, name) = (&self.copies, self.copies.name_of(key));
        if !(run.required || self.is_used(key)) {
            self.in_sync.set(key, None);
            return self.usage.remove_unused(run, copies, &name).await;
        }
        copies.grace.reset(key);
        if self.in_sync.is(key, self.originals.version(key).zip(copies.version(&name))) {
            return Ok(());
        }

        let (original, found) = tokio::try_join!(self.originals.fetch(key), copies.fetch(&name))?;
        if original.is_none() {
            copies.check_not_foreign(run, found.as_ref())?;
        }
        let wanted = original.as_ref().map(|original| config::host_copy(&self.settings, copies.resource, original));
        let copy = copies.converge(run, &name, wanted.as_ref(), found).await;
        let copy = copy.inspect_err(|error| copies.report(original.as_ref(), error))?;
        let version = |object: Option<Object>| object?.metadata.version();
        self.in_sync.set(key, version(original).zip(version(copy)));
        Ok(())
    }

    fn started(&self, _: &Queue<Key>) {
        (self.users)(&self.usage).enqueue_all();
    }

    fn forget(&self, key: &Key) {
        self.copies.grace.reset(key);
        self.in_sync.set(key, None);
    }
}
