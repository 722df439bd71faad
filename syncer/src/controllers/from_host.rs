//! Shows host objects of one kind in the virtual cluster. [`translate::kinds::from_host`] says how.

use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, Retention, State, Watch};
use engine::mirror::Mirror;
use engine::{
    Builder, Controller, Error, Handle, Host, Priority, Queue, Reconcile, Recorder, Shared, Virtual,
};
use serde_json::json;
use translate::config::sync::Share;
use translate::kinds::Draft;
use translate::kinds::from_host::{self, MADE, SHARED, SharedKind};
use translate::resources::{ENDPOINT_SLICE, GATEWAY, SERVICE};
use translate::{Config, HostName, Key, Object, Refusal, Resource, marks};

use super::referrers::Referrers;

/// No watch tells when an object of the tenant's own frees a name, or when a Role appears.
const RETRY: Duration = Duration::from_secs(20);

pub struct FromHost {
    config: Arc<Config>,
    kind: &'static SharedKind,
    shown: Arc<Mirror<Virtual>>,
    /// For Services.
    slices: Option<Arc<Mirror<Virtual>>>,
    shares: Vec<(Share, Arc<Cache<Host>>)>,
    /// Every Secret of the host namespace, if the host may make some for the tenant.
    made: Option<Arc<Cache<Host>>>,
    namespaces: Arc<Cache<Virtual>>,
    referrers: Shared<Referrers>,
    recorder: Arc<Recorder>,
}

fn labelled(resource: Resource) -> Watch<Virtual> {
    Watch {
        labels: marks::FROM_HOST,
        retention: Retention::Identity,
        ..Watch::all(resource)
    }
}

/// One object by its name, which is all that a Role in another namespace need allow.
pub(super) fn named(resource: Resource, source: &Key) -> Watch<Host> {
    let namespace = source.namespace().to_owned().leak();
    let fields = format!("metadata.name={}", source.name()).leak();
    Watch {
        namespace,
        fields,
        // NetworkPolicies are made from a Service's selector.
        retention: if resource == SERVICE {
            Retention::Whole
        } else {
            Retention::Identity
        },
        optional: true,
        ..Watch::all(resource)
    }
}

impl FromHost {
    pub fn add(
        builder: &mut Builder,
        config: &Arc<Config>,
        kind: &'static SharedKind,
        referrers: &Shared<Referrers>,
    ) {
        let resource = kind.descriptor.resource;
        let this: Handle<Self> = builder.add(resource, |builder, _| Self {
            config: config.clone(),
            kind,
            shown: Mirror::new(builder, kind.descriptor, labelled(resource)),
            slices: (resource == SERVICE)
                .then(|| Mirror::new(builder, &from_host::SLICES, labelled(ENDPOINT_SLICE))),
            shares: (kind.shares)(config)
                .into_iter()
                .map(|it| (it.clone(), builder.watch(named(resource, &it.source()))))
                .collect(),
            made: kind.is_made(config).then(|| {
                builder.watch(Watch {
                    retention: Retention::Identity,
                    ..Watch::all(resource)
                })
            }),
            namespaces: builder.watch(Builder::NAMESPACES),
            referrers: referrers.clone(),
            recorder: builder.recorder.clone(),
        });
        for shown in this.slices.iter().chain([&this.shown]) {
            this.on(shown, |_, queue, change| {
                queue.add(&change.name, change.priority());
            });
        }
        this.on(&this.namespaces, |this, queue, change| {
            this.enqueue_in(queue, change.name.name());
        });
        this.shares
            .iter()
            .for_each(|(_, source)| this.on(source, |this, queue, _| this.started(queue)));
        if let Some(made) = &this.made {
            referrers.made_secrets.notify(&this.queue);
            this.on(made, |this, _, change| {
                if change
                    .name
                    .as_str()
                    .starts_with(&Draft::made_prefix(&this.config))
                {
                    this.referrers.made_secrets.enqueue_all();
                }
            });
        }
    }

    fn enqueue_in(&self, queue: &Queue<Key>, namespace: &str) {
        self.shares
            .iter()
            .filter_map(|(share, _)| share.key_in(namespace))
            .for_each(|key| queue.add(&key, Priority::Normal));
    }

    /// The host's cache and name for what is shown under a key, and its origin.
    fn source(&self, key: &Key) -> Option<(&Cache<Host>, HostName, &'static str)> {
        let share = self
            .shares
            .iter()
            .find(|(share, _)| share.key_in(key.namespace()).as_ref() == Some(key));
        let made = self
            .made
            .as_deref()
            .filter(|_| self.referrers.made_secrets.has(key));
        let shared = share
            .map(|(share, cache)| (&**cache, HostName::reported(share.source().name()), SHARED));
        shared.or_else(|| Some((made?, Draft::made_name(&self.config, key), MADE)))
    }

    /// Whether the namespace takes objects. A Gateway's is created, since the tenant must name it
    /// as the host does.
    async fn has_namespace(&self, key: &Key) -> Result<bool, Error> {
        let name = Key::new("", key.namespace());
        match self.namespaces.record(&name) {
            None if self.shown.resource == GATEWAY => {
                self.namespaces
                    .create(&name, &json!({"metadata": {"name": key.namespace()}}))
                    .await?;
                Ok(true)
            }
            found => Ok(found.is_some_and(|namespace| !namespace.deleting)),
        }
    }

    async fn show(
        &self,
        run: &Reconcile,
        host: &Object,
        origin: &str,
        found: Option<Object>,
    ) -> Result<(), Error> {
        let Some(wanted) = self.kind.shown(&self.config, &run.key, origin, host) else {
            return Err(Refusal::new(
                Refusal::UNSUPPORTED,
                format!(
                    "the host's Service {} is headless, so it can't be shared",
                    host.metadata.name
                ),
            )
            .into());
        };
        let Some(shown) = self
            .shown
            .converge(run, &run.key, Some(&wanted), found)
            .await?
        else {
            return Ok(());
        };
        // Until the watch has shown the object, its loss would be no change to the cache, and would
        // go unnoticed.
        if self.shown.version(&run.key).is_none() {
            run.requeue_after(RETRY);
        }
        if let Some(patch) = self
            .kind
            .descriptor
            .status_patch(&shown, &wanted.status)
            .filter(|_| !wanted.status.is_null())
        {
            self.shown.merge(&run.key, "status", &patch).await?;
        }
        if let Some(slices) = &self.slices {
            let wanted = from_host::slice(&self.config, &shown.metadata, host);
            let found = slices.fetch(&run.key).await?;
            if found
                .as_ref()
                .is_none_or(|found| from_host::origin(&found.metadata).is_some())
            {
                slices
                    .converge(run, &run.key, wanted.as_ref(), found)
                    .await?;
            }
        }
        Ok(())
    }
}

impl Controller for FromHost {
    type Key = Key;

    async fn reconcile(&self, key: &Key, run: &Reconcile) -> Result<(), Error> {
        let source = self.source(key);
        let found = self.shown.fetch(key).await?;
        let mark = found
            .as_ref()
            .map(|found| from_host::origin(&found.metadata));
        let Some((cache, name, origin)) = source else {
            return if mark == Some(Some(SHARED)) {
                self.shown.remove(run, key, found).await
            } else {
                Ok(())
            };
        };
        if let (Some(None), Some(own)) = (mark, &found) {
            let message =
                "the host's object of this name is not shown, because this one is your own";
            self.recorder.warn(
                self.shown.resource,
                &own.metadata,
                &Refusal::new(Refusal::NAME_TAKEN, message),
            );
            run.requeue_after(RETRY);
            return Ok(());
        }
        let host = if cache.state() == State::Forbidden && cache.resource == GATEWAY {
            run.requeue_after(RETRY);
            Some(from_host::assumed_gateway())
        } else {
            cache.fetch(&name).await?
        };
        match host {
            Some(host) if self.has_namespace(key).await? => {
                self.show(run, &host, origin, found).await
            }
            // A Secret that a restore brought back may be all that is left of the one that the host
            // made.
            None if origin == SHARED => self.shown.remove(run, key, found).await,
            _ => Ok(()),
        }
    }

    fn started(&self, queue: &Queue<Key>) {
        let named = self
            .shares
            .iter()
            .filter_map(|(share, _)| translate::config::sync::key(&share.to));
        named.for_each(|key| queue.add(&key, Priority::Normal));
        self.namespaces
            .select(|_, _| true)
            .iter()
            .for_each(|(namespace, _)| self.enqueue_in(queue, namespace.name()));
    }
}
