//! Lists the host's classes of one kind in the virtual cluster. [`translate::classes`] decides
//! which.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, Source, State, Watch};
use engine::mirror::Mirror;
use engine::{Builder, ClusterSide, Controller, Error, Handle, Host, Reconcile, Virtual};
use parking_lot::Mutex;
use tokio::time::Instant;
use translate::classes::{self, ClassKind};
use translate::fields::{Json, PodSpec};
use translate::{Config, Key, Object, marks};

/// How long a class that the tenant deleted stays away, so that `kubectl replace --force` can put
/// another in its place.
const REPLACEMENT_PAUSE: Duration = Duration::from_secs(10);

pub struct Classes {
    config: Arc<Config>,
    kind: &'static ClassKind,
    pub shown: Arc<Mirror<Virtual>>,
    /// None if the configuration allows none of them.
    pub on_host: Option<Arc<Cache<Host>>>,
    deleted_at: Mutex<HashMap<Key, Instant>>,
}

fn all<S: ClusterSide>(cache: &Cache<S>) -> Option<Vec<Object>> {
    (cache.state() == State::Loaded).then(|| {
        cache
            .select(|_, _| true)
            .iter()
            .map(|(_, class)| class.open())
            .collect()
    })
}

impl Classes {
    pub fn add(
        builder: &mut Builder,
        config: &Arc<Config>,
        kind: &'static ClassKind,
    ) -> Handle<Self> {
        let resource = kind.descriptor.resource;
        let shown = Watch {
            parsed_copies: 1,
            ..Watch::all(resource)
        };
        let this = builder.add(resource, |builder, _| Self {
            config: config.clone(),
            kind,
            shown: Mirror::new(builder, &kind.descriptor, shown),
            on_host: kind.needs_host(config).then(|| {
                builder.watch(Watch {
                    optional: true,
                    ..Watch::all(resource)
                })
            }),
            deleted_at: Mutex::default(),
        });
        this.on(&this.shown, |this, queue, change| {
            if change.gone && change.source == Source::Watch {
                let mut deleted_at = this.deleted_at.lock();
                deleted_at.retain(|_, time| time.elapsed() < REPLACEMENT_PAUSE);
                deleted_at.insert(change.name.clone(), Instant::now());
            }
            queue.add(&(), change.priority());
        });
        this.on_host.iter().for_each(|on_host| {
            this.on(on_host, |_, queue, change| {
                queue.add(&(), change.priority());
            });
        });
        this
    }

    /// For runtime classes: the host's class for a pod that names one of the tenant's own.
    pub async fn host_class_for(&self, pod: &Object) -> Result<Option<String>, Error> {
        let name = pod.spec[PodSpec::runtimeClassName].text();
        let config = &self.config;
        let Some(on_host) = self.on_host.as_ref().filter(|_| !name.is_empty()) else {
            return Ok(None);
        };
        if config
            .allow_runtime_classes
            .iter()
            .chain(&config.runtime_class)
            .any(|allowed| allowed == name)
        {
            return Ok(None);
        } else if on_host.state() == State::Loading {
            return Err(Error::Waiting("the runtime classes are not loaded yet"));
        }
        // Live: the class may be a moment old, and in a new tenant no list may have succeeded yet.
        let own = self.shown.peek(&Key::new("", name)).await?;
        Ok(own.and_then(|own| {
            classes::runtime_class_for(&self.config, &own, all(on_host).as_deref())
        }))
    }
}

impl Controller for Classes {
    type Key = ();

    async fn reconcile(&self, (): &(), run: &Reconcile) -> Result<(), Error> {
        let Some(shown) = all(&self.shown) else {
            return Ok(());
        };
        let wanted = self.kind.wanted(
            &self.config,
            self.on_host.as_deref().and_then(all).as_deref(),
            &shown,
        );
        // One that was made for a claim has no label, and stays for that claim's sake.
        let is_listed = |class: &&Object| {
            classes::is_ours(&self.config, class) && class.metadata.label(marks::CLUSTER).is_some()
        };
        let unwanted = shown.iter().filter(is_listed).filter(|class| {
            !wanted
                .iter()
                .any(|it| it.metadata.name == class.metadata.name)
        });
        let changes = unwanted.map(|class| (class.metadata.key(), None)).chain(
            wanted
                .iter()
                .map(|class| (class.metadata.key(), Some(class))),
        );
        for (key, wanted) in changes.collect::<Vec<_>>() {
            let found = self.shown.get(&key);
            let deleted_at = self.deleted_at.lock().get(&key).copied();
            let outcome = match (
                wanted,
                found,
                deleted_at.and_then(|time| REPLACEMENT_PAUSE.checked_sub(time.elapsed())),
            ) {
                (_, None, Some(left)) => {
                    run.requeue_after(left);
                    continue;
                }
                // If that fails because the tenant has just taken the name, the next reconcile
                // leaves it to them.
                (Some(wanted), None, _) => {
                    self.shown.apply(run, &key, wanted, None).await.map(drop)
                }
                (wanted, found, _) => self
                    .shown
                    .converge(run, &key, wanted, found)
                    .await
                    .map(drop),
            };
            outcome.unwrap_or_else(|error| run.failed(&error));
        }
        Ok(())
    }
}
