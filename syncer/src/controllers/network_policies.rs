//! Keeps all of the host's NetworkPolicies for the tenant. [`translate::kinds::network_policy`]
//! decides which.
//!
//! Which pods no policy selects depends on all policies at once, so there is one key.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use engine::cache::{Cache, Watch};
use engine::mirror::{Copier, Mirror};
use engine::{
    Builder, Controller, Error, Handle, Host, Parts, Priority, Queue, Reconcile, Recorder, Virtual,
};
use kube::api::ListParams;
use model::Side;
use parking_lot::Mutex;
use translate::json::Json;
use translate::kinds::network_policy::{self, ApiServer, DESCRIPTOR, HostPolicy};
use translate::message::NameMap;
use translate::resources::{NETWORK_POLICY, SERVICE};
use translate::service::{Reserved, endpoints};
use translate::{Config, HostName, Key, Meta, Object, Refusal, marks, metadata};

use crate::watches;

pub struct NetworkPolicies {
    config: Arc<Config>,
    recorder: Arc<Recorder>,
    originals: Arc<Cache<Virtual>>,
    copies: Arc<Mirror<Host>>,
    host_services: Arc<Cache<Host>>,
    host_slices: Arc<Cache<Host>>,
    /// Nothing has changed since the last reconcile began.
    is_current: AtomicBool,
    /// The namespaces whose pods the host may not isolate as it should; `""` for all.
    unprotected: Mutex<BTreeSet<String>>,
    /// Why the last reconcile could not write a policy.
    failure: Mutex<Option<Refusal>>,
}

impl NetworkPolicies {
    pub fn add(builder: &mut Builder, config: &Arc<Config>) -> Handle<Self> {
        let this = builder.add(NETWORK_POLICY, |builder, _| Self {
            config: config.clone(),
            recorder: builder.recorder.clone(),
            originals: builder.watch(watches::NETWORK_POLICIES),
            copies: Mirror::new(builder, &DESCRIPTOR, Watch::ours(NETWORK_POLICY)),
            host_services: builder.watch(watches::HOST_SERVICES),
            host_slices: builder.watch(watches::HOST_SLICES),
            is_current: AtomicBool::new(false),
            failure: Mutex::default(),
            unprotected: Mutex::new(BTreeSet::from([String::new()])),
        });
        this.on(&this.originals, |this, queue, change| {
            if this
                .copies
                .version(&this.copies.name_of(&change.name))
                .is_some()
            {
                this.copies.note_deletion(change);
            }
            this.outdate(queue);
        });
        this.on(&this.copies, |this, queue, _| this.outdate(queue));
        this.on(&this.host_slices, |this, queue, change| {
            if change
                .versions()
                .any(|slice| endpoints::leads_to_api(&this.config, &slice.metadata()))
            {
                this.outdate(queue);
            }
        });
        this
    }

    /// Succeeds once every policy that the namespace has at this moment is on the host. A new pod
    /// may be seen before a policy that was created first, so this takes a live read.
    pub async fn protect(this: &Handle<Self>, namespace: &str) -> Result<(), Error> {
        let live = this
            .originals
            .list(namespace, ListParams::default(), Parts::Metadata)
            .await?;
        if live.iter().any(|policy| {
            this.originals.version(&policy.metadata.key()) < policy.metadata.version()
        }) {
            return Err(Error::Waiting("a NetworkPolicy has just changed"));
        }
        // Waits for a reconcile that is under way.
        drop(this.lock(&()).await);
        let outcome = if this.is_current.load(Ordering::Relaxed) {
            Ok(())
        } else {
            this.require(&()).await
        };
        if this.is_ready()
            && ["", namespace]
                .iter()
                .all(|it| !this.unprotected.lock().contains(*it))
        {
            return Ok(());
        }
        let cause = outcome.err().and_then(|error| {
            error.refusal(&NameMap::new(
                &this.config,
                NETWORK_POLICY,
                &Meta::default(),
                None,
            ))
        });
        let cause = cause
            .or_else(|| this.failure.lock().clone())
            .map(|cause| format!(": {cause}"))
            .unwrap_or_default();
        Err(Error::blocked(
            Refusal::UNAVAILABLE,
            format!("the pod waits for its NetworkPolicies to reach the host{cause}"),
        ))
    }

    fn outdate(&self, queue: &Queue<()>) {
        self.is_current.store(false, Ordering::Relaxed);
        queue.add(&(), Priority::Normal);
    }

    fn api_server(&self) -> ApiServer {
        let service = self
            .host_services
            .get(&self.config.host_name(SERVICE, &Reserved::Api.key()))
            .unwrap_or_default();
        let slices = self
            .host_slices
            .select(|_, slice| endpoints::leads_to_api(&self.config, &slice.metadata()));
        let slices: Vec<Object> = slices.iter().map(|(_, slice)| slice.open()).collect();
        let port = slices
            .iter()
            .find_map(|slice| slice.field("ports")[0]["port"].as_u64()?.try_into().ok());
        ApiServer {
            service: service.spec["clusterIP"].text().parse().ok(),
            endpoints: slices
                .iter()
                .flat_map(|slice| slice.field("endpoints").elements())
                .filter_map(|it| it["addresses"][0].text().parse().ok())
                .collect(),
            port: port.unwrap_or_default(),
        }
    }

    /// Keeps the copy of one of the tenant's policies. Returns what the host has instead, if that
    /// isolates other pods.
    async fn follow(
        &self,
        run: &Reconcile,
        rewriter: &Rewriter<'_>,
        original: &Object,
    ) -> Option<Standing> {
        let key = original.metadata.key();
        let HostPolicy {
            object: wanted,
            warnings,
            ..
        } = network_policy::translate(&self.config, rewriter.api, original);
        let Err(error) = self
            .copies
            .follow(run, &key, &self.originals, rewriter)
            .await
        else {
            for warning in &warnings {
                self.recorder
                    .warn(NETWORK_POLICY, &original.metadata, warning);
            }
            return None;
        };
        self.failed(run, &error);
        match self
            .fetch_or_close(run, &self.copies.name_of(&key), &wanted)
            .await
        {
            Ok(copy) if marks::is_copy_of(&self.config, &copy.metadata, &original.metadata.uid) => {
                let copy = DESCRIPTOR.as_sent(&copy);
                (!network_policy::isolate_alike(&copy, &wanted))
                    .then_some(Standing::Earlier(copy.spec))
            }
            Ok(_) => Some(Standing::Unknown),
            Err(error) => {
                self.failed(run, &error);
                Some(Standing::Unknown)
            }
        }
    }

    async fn fetch_or_close(
        &self,
        run: &Reconcile,
        name: &HostName,
        wanted: &Object,
    ) -> Result<Object, Error> {
        match self.copies.fetch(name).await? {
            Some(found) => Ok(found),
            None => {
                self.copies
                    .apply(run, name, &network_policy::closed(wanted), None)
                    .await
            }
        }
    }

    /// Writes one of podsyncer's own policies. Returns whether the pods that it selects are
    /// confined.
    async fn write(&self, run: &Reconcile, policy: &HostPolicy, subject: Option<&Meta>) -> bool {
        let name = HostName::reported(&policy.object.metadata.name);
        let outcome = self
            .copies
            .converge(run, &name, Some(&policy.object), self.copies.get(&name))
            .await;
        if let Some(subject) = subject {
            let names = NameMap::new(&self.config, NETWORK_POLICY, subject, None);
            let refusal = outcome
                .as_ref()
                .err()
                .and_then(|error| error.refusal(&names));
            policy
                .warnings
                .iter()
                .chain(&refusal)
                .for_each(|it| self.recorder.warn(NETWORK_POLICY, subject, it));
        }
        let Err(error) = outcome else { return true };
        let is_rejected = error.rejection_by(Side::Host).is_some();
        self.failed(run, &error);
        // It says what the operator's bounds allow, so an outdated one is forbidden.
        let closed = network_policy::closed(&policy.object);
        is_rejected
            && self
                .copies
                .apply(run, &name, &closed, self.copies.get(&name))
                .await
                .is_ok()
    }

    fn failed(&self, run: &Reconcile, error: &Error) {
        run.failed(error);
        // Only a change to the policy can end our own refusal, and that is seen.
        self.is_current
            .fetch_and(matches!(error, Error::Refused(_)), Ordering::Relaxed);
        *self.failure.lock() = error.refusal(&NameMap::new(
            &self.config,
            NETWORK_POLICY,
            &Meta::default(),
            None,
        ));
    }

    /// Deletes the host's policies that are no longer `wanted`. Returns the namespaces that still
    /// have one.
    async fn prune(
        &self,
        run: &Reconcile,
        rewriter: &Rewriter<'_>,
        wanted: &BTreeSet<String>,
        known: &BTreeMap<Key, Object>,
    ) -> Result<Vec<String>, Error> {
        let unwanted = self
            .copies
            .select(|name, _| !wanted.contains(name.as_str()));
        if !unwanted.is_empty() {
            // Which of our own policies are needed follows from all of the tenant's.
            let live = self
                .originals
                .list("", ListParams::default(), Parts::Metadata)
                .await?;
            if live.iter().any(|it| {
                known
                    .get(&it.metadata.key())
                    .and_then(|it| it.metadata.version())
                    != it.metadata.version()
            }) {
                return Err(Error::Waiting("a NetworkPolicy has just changed"));
            }
        }
        let mut outdated = Vec::new();
        for (name, record) in unwanted {
            // An operator's own policy may have our label, and is neither of these.
            if let Some(key) = marks::original_key(&self.config, NETWORK_POLICY, &record.metadata())
            {
                self.copies
                    .follow(run, &key, &self.originals, rewriter)
                    .await?;
                if self.copies.fetch(&name).await?.is_some() {
                    outdated.push(key.namespace().to_owned());
                } else {
                    self.copies.forget(&key);
                }
            } else if name
                .as_str()
                .starts_with(HostName::own(&self.config.cluster, "").as_str())
            {
                self.copies.remove(run, &name, Some(record.open())).await?;
            }
        }
        Ok(outdated)
    }
}

/// What the host has of a policy whose change it lacks.
enum Standing {
    /// An earlier version, with this spec.
    Earlier(serde_json::Value),
    /// Nothing that is known to be its own.
    Unknown,
}

/// One reconcile, with the API server's addresses as they were when it began.
struct Rewriter<'a> {
    config: &'a Config,
    api: &'a ApiServer,
}

impl Copier for Rewriter<'_> {
    fn copy(&self, original: &Object, found: Option<&Object>) -> Result<Option<Object>, Error> {
        let is_own =
            |copy: &&Object| marks::is_copy_of(self.config, &copy.metadata, &original.metadata.uid);
        let wanted = network_policy::translate(self.config, self.api, original).object;
        // A refused policy keeps the copy that it has. If it has none, it gets one that only
        // isolates its pods.
        let would_change = |copy: &Object| DESCRIPTOR.as_sent(copy).spec != wanted.spec;
        if found.filter(is_own).is_some_and(would_change) {
            network_policy::check(self.config, original)?;
        }
        Ok(Some(wanted))
    }

    fn permitted(&self, original: &Object, copy: Object) -> Option<Object> {
        let wanted = network_policy::translate(self.config, self.api, original).object;
        let is_current = DESCRIPTOR
            .fields
            .iter()
            .all(|field| translate::json::same(copy.at(field), wanted.at(field)));
        (is_current || !network_policy::forbids(self.config, &copy))
            .then(|| metadata::without_denied(self.config, copy))
    }
}

impl Controller for NetworkPolicies {
    type Key = ();

    async fn reconcile(&self, (): &(), run: &Reconcile) -> Result<(), Error> {
        self.is_current.store(true, Ordering::Relaxed);
        // Should this reconcile be cut short, no pod goes ahead on the last one's word.
        *self.unprotected.lock() = BTreeSet::from([String::new()]);
        self.failure.lock().take();
        let api = self.api_server();
        let rewriter = Rewriter {
            config: &self.config,
            api: &api,
        };
        let known: BTreeMap<_, _> = self
            .originals
            .select(|_, _| true)
            .into_iter()
            .map(|(key, it)| (key, it.open()))
            .collect();

        // A pod that no copy on the host selects is still open, whatever a refused change says.
        let mut originals = Vec::new();
        let mut wanted = BTreeSet::new();
        let mut unprotected = BTreeSet::new();
        for (key, original) in &known {
            let standing = self.follow(run, &rewriter, original).await;
            unprotected.extend(standing.is_some().then(|| key.namespace().to_owned()));
            originals.push(match standing {
                Some(Standing::Earlier(spec)) => Object::new(original.metadata.clone(), spec),
                _ => original.clone(),
            });
            wanted.insert(self.copies.name_of(key).to_string());
        }
        for policy in network_policy::defaults(&self.config, &api, &originals) {
            let subject = originals
                .iter()
                .map(|it| &it.metadata)
                .find(|it| it.namespace == policy.namespace);
            if !self.write(run, &policy, subject).await {
                unprotected.insert(policy.namespace);
            }
            wanted.insert(policy.object.metadata.name);
        }
        // An outdated policy may allow what the tenant has since denied.
        let pruned = self.prune(run, &rewriter, &wanted, &known).await;
        unprotected
            .extend(pruned.inspect_err(|_| self.is_current.store(false, Ordering::Relaxed))?);
        *self.unprotected.lock() = unprotected;
        Ok(())
    }

    fn forget(&self, (): &()) {
        self.is_current.store(false, Ordering::Relaxed);
    }
}
