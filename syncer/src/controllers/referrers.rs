//! What pods and other copies refer to. A Secret, a ConfigMap or a namespace's service links are on
//! the host only while one does.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, Change, Record, State};
use engine::mirror::Mirror;
use engine::{Builder, Error, Grace, Host, Index, QueueKey, Reconcile, RefCounts, Shared, Virtual};
use parking_lot::Mutex;
use translate::checkpoint::saved;
use translate::kinds::Draft;
use translate::pod::{needs, references};
use translate::resources::{CLAIM, CONFIG_MAP, SECRET};
use translate::service::links;
use translate::{Config, HostName, Key, Resource, marks};

use crate::watches;

/// How long a copy outlives its last user, so that the next pod of a rollout finds it in place.
const LINGER: Duration = Duration::from_secs(5);

/// The namespace whose service links a pod gets; see [`links::namespace_of`].
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinksOf(pub String);

impl QueueKey for LinksOf {
    fn to_key(&self) -> Key {
        Key::new(&self.0, "")
    }
    fn from_key(key: &Key) -> Self {
        Self(key.namespace().into())
    }
}

#[derive(Default)]
pub struct Referrers {
    pub secrets: RefCounts<Key>,
    pub config_maps: RefCounts<Key>,
    pub links: RefCounts<LinksOf>,
    /// The Services to which a copy on the host, such as an Ingress, sends traffic.
    backends: RefCounts<Key>,
    /// The Secrets that the host makes for such a copy.
    pub made_secrets: RefCounts<Key>,
    /// The caches of those copies. They are not waited for, since the host may not serve them.
    copies: Mutex<Vec<Arc<Cache<Host>>>>,
    pods: Option<Arc<Cache<Virtual>>>,
    /// The host's pods, and the Secrets that hold their checkpoints.
    records: Vec<Arc<Cache<Host>>>,
    /// The virtual pods that name each claim.
    pub claim_users: Index<Key, Key>,
    /// The pods that run on the host with no original in the cache. What they refer to is unknown.
    orphans: Mutex<BTreeSet<Key>>,
}

/// What one pod or checkpoint refers to.
#[derive(Default)]
struct References {
    objects: Vec<(Resource, Key)>,
    links: Option<LinksOf>,
}

impl References {
    fn in_spec(key: &Key, pod: &Record) -> Self {
        let spec = &pod.shared().spec;
        let objects = references::in_spec(spec)
            .into_iter()
            .map(|(kind, name)| (kind, key.sibling(name)))
            .collect();
        Self {
            objects,
            links: Some(LinksOf(links::namespace_of(key.namespace(), spec).into())),
        }
    }

    /// What a host pod or a checkpoint is on record as needing.
    fn on_record(host: &Record) -> Self {
        let meta = host.metadata();
        let namespace = meta.label(marks::NAMESPACE).unwrap_or_default();
        let objects = needs::listed(&meta)
            .map(|(kind, name)| (kind, Key::new(namespace, name)))
            .collect();
        // A stand-in may outlive the last virtual pod of its namespace.
        Self {
            objects,
            links: meta
                .annotation(marks::STAND_IN)
                .map(|_| LinksOf(namespace.into())),
        }
    }

    fn to(&self, kind: Resource) -> impl Iterator<Item = Key> {
        self.objects
            .iter()
            .filter(move |(its, _)| *its == kind)
            .map(|(_, key)| key.clone())
    }
}

impl Referrers {
    pub fn share(builder: &mut Builder, config: &Arc<Config>) -> Shared<Self> {
        let referrers = builder.share(|builder| Self {
            pods: Some(builder.watch(watches::PODS)),
            records: vec![
                builder.watch(watches::HOST_PODS),
                builder.watch(watches::HOST_SECRETS),
            ],
            ..Self::default()
        });
        referrers.on(&builder.watch(watches::PODS), Self::pod_changed);
        referrers.on(&builder.watch(watches::HOST_PODS), Self::record_changed);
        let this = referrers.clone();
        let config = config.clone();
        builder
            .watch(watches::HOST_SECRETS)
            .subscribe(move |change| {
                if change
                    .versions()
                    .any(|secret| saved::pod_key(&config, &secret.metadata()).is_some())
                {
                    this.record_changed(change);
                }
            });
        referrers
    }

    /// Counts the references that are on the record of these copies.
    pub fn follow(this: &Shared<Self>, copies: &Arc<Cache<Host>>) {
        this.copies.lock().push(copies.clone());
        this.on(copies, |this, change| {
            this.record_changed(change);
            let [old, new] = change
                .records()
                .map(|copy| copy.map(Record::metadata).unwrap_or_default());
            this.backends
                .replace(Draft::backends_of(&old), Draft::backends_of(&new));
            this.made_secrets
                .replace(Draft::makes_of(&old), Draft::makes_of(&new));
        });
    }

    /// The caches of the copies that may have backends.
    pub fn copies(&self) -> Vec<Arc<Cache<Host>>> {
        self.copies.lock().clone()
    }

    /// Whether it is too early to tell which Services are backends.
    pub fn is_loading_backends(&self) -> bool {
        self.copies
            .lock()
            .iter()
            .any(|copies| copies.state() == State::Loading)
    }

    /// Whether the host may be sending a Service traffic from outside, on behalf of such a copy.
    pub fn is_backend(&self, service: &Key) -> bool {
        self.backends.has(service) || self.lacks_referrers()
    }

    fn lacks_referrers(&self) -> bool {
        self.copies
            .lock()
            .iter()
            .any(|copies| copies.state() == State::Loading || !copies.is_complete())
    }

    /// Whether a cache had no room for a pod, so that what it refers to is unknown.
    fn lacks_pods(&self) -> bool {
        !(self.pods.iter().all(|pods| pods.is_complete())
            && self.records.iter().all(|cache| cache.is_complete()))
    }

    fn pod_changed(&self, change: &Change<Key>) {
        if let Some(records) = change.records_if_spec_changed() {
            let [old, new] = records.map(|pod| {
                pod.map(|pod| References::in_spec(&change.name, pod))
                    .unwrap_or_default()
            });
            self.claim_users
                .replace(&change.name, old.to(CLAIM), new.to(CLAIM));
            self.replace(old, new);
        }
    }

    fn record_changed(&self, change: &Change<HostName>) {
        let [old, new] = change
            .records()
            .map(|host| host.map(References::on_record).unwrap_or_default());
        self.replace(old, new);
    }

    fn replace(&self, old: References, new: References) {
        self.secrets.replace(old.to(SECRET), new.to(SECRET));
        self.config_maps
            .replace(old.to(CONFIG_MAP), new.to(CONFIG_MAP));
        self.links.replace(old.links, new.links);
    }

    pub fn set_orphan(&self, pod: &Key, is_orphan: bool) {
        let mut orphans = self.orphans.lock();
        if is_orphan {
            orphans.insert(pod.clone())
        } else {
            orphans.remove(pod)
        };
    }

    /// Whether an orphan runs in this namespace, or in any if it is empty.
    fn has_orphans(&self, namespace: &str) -> bool {
        self.orphans
            .lock()
            .iter()
            .any(|pod| namespace.is_empty() || pod.namespace() == namespace)
    }

    /// Deletes a copy that no pod refers to, after a while.
    pub async fn remove_unused(
        &self,
        run: &Reconcile,
        copies: &Mirror<Host>,
        name: &HostName,
        unused: &Grace,
    ) -> Result<(), Error> {
        if let Some(found) = copies.get(name) {
            // The cache of virtual pods may be behind that of the host's.
            let is_unsure = || {
                self.has_orphans(run.key.namespace()) || self.lacks_pods() || self.lacks_referrers()
            };
            if let Some(left) = unused
                .left(&run.key, LINGER)
                .or_else(|| is_unsure().then_some(LINGER))
            {
                run.requeue_after(left);
                return Ok(());
            }
            // A pod that the cache has yet to show gets the object made again before it is created.
            copies.remove(run, name, Some(found)).await?;
        }
        unused.reset(&run.key);
        Ok(())
    }
}
