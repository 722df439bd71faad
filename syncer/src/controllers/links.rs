//! The ConfigMap of a namespace's service links, kept while the namespace has pods.

use std::sync::Arc;

use engine::mirror::Mirror;
use engine::{
    Builder, Controller, Error, Grace, Handle, Host, Memo, Priority, Queue, QueueKey, Reconcile,
    Shared,
};
use translate::service::{Reserved, links};
use translate::{Config, config_data, resources};

use super::as_written::as_written;
use super::referrers::{LinksOf, Referrers};
use super::services::{Services, reserved_address};
use crate::watches;

pub struct Links {
    config: Arc<Config>,
    config_maps: Arc<Mirror<Host>>,
    referrers: Shared<Referrers>,
    services: Handle<Services>,
    /// The API server's address and the ConfigMap's version when it was last current. A Service's
    /// change clears it.
    in_sync: Memo<(u64, u64)>,
    unused: Grace,
}

impl Links {
    pub fn add(
        builder: &mut Builder,
        config: &Arc<Config>,
        referrers: &Shared<Referrers>,
        services: &Handle<Services>,
    ) -> Handle<Self> {
        let this = builder.add(resources::SERVICE, |builder, _| Self {
            config: config.clone(),
            config_maps: Mirror::new(builder, &config_data::CONFIG_MAP, watches::HOST_CONFIG_MAPS),
            referrers: builder.uses(referrers),
            services: builder.depends_on(services),
            in_sync: Memo::default(),
            unused: Grace::default(),
        });
        referrers.links.notify(&this.queue);
        this.on(&services.originals, |this, queue, change| {
            let links = LinksOf(change.name.namespace().into());
            this.in_sync.set(&links.to_key(), None);
            if this.referrers.links.has(&links) {
                queue.add(&links, Priority::Bulk);
            }
        });
        this.on(&this.config_maps, |this, queue, change| {
            if let Some(namespace) = links::namespace_in(&this.config, change.name.as_str()) {
                queue.add(&LinksOf(namespace.into()), change.priority());
            }
        });
        this
    }
}

impl Controller for Links {
    type Key = LinksOf;

    async fn reconcile(&self, links: &LinksOf, run: &Reconcile) -> Result<(), Error> {
        let key = &run.key;
        let LinksOf(namespace) = links;
        let config_maps = &self.config_maps;
        let name = links::name(&self.config, namespace);
        if !(run.required || self.referrers.links.has(links)) {
            self.in_sync.set(key, None);
            return self
                .referrers
                .remove_unused(run, config_maps, &name, &self.unused)
                .await;
        }
        self.unused.reset(key);
        let api_address = reserved_address(&self.services, Reserved::Api).await?;
        let at = |version: Option<u64>| {
            version.map(|version| (translate::fingerprint(&api_address), version))
        };
        if self.in_sync.is(key, at(config_maps.version(&name))) {
            return Ok(());
        }

        // If this mark is gone after the write, a Service changed meanwhile.
        let writing = at(Some(0));
        self.in_sync.set(key, writing);
        let found = config_maps.fetch(&name).await?;
        let services = self.services.originals.in_namespace(namespace).into_iter();
        let services = services
            .map(|(_, record)| as_written(&self.config, &self.services.copies, record.open()));
        let wanted = links::config_map(&self.config, namespace, &api_address, services);
        let copy = config_maps
            .converge(run, &name, Some(&wanted), found)
            .await?;
        if self.in_sync.is(key, writing) {
            self.in_sync
                .set(key, at(copy.and_then(|copy| copy.metadata.version())));
        }
        Ok(())
    }

    fn started(&self, _: &Queue<LinksOf>) {
        self.referrers.links.enqueue_all();
    }

    fn forget(&self, links: &LinksOf) {
        self.unused.reset(&links.to_key());
        self.in_sync.set(&links.to_key(), None);
    }
}
