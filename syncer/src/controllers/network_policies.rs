//! Keeps all of the host's NetworkPolicies for the tenant. [`translate::kinds::network_policy`] decides which.
//!
//! Which pods no policy selects depends on all policies at once, so there is one key.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use engine::cache::{Cache, Watch};
use engine::mirror::Mirror;
use engine::{Builder, Controller, Error, Handle, Host, Parts, Priority, Queue, Reconcile, Recorder, Virtual};
use kube::api::ListParams;
use model::Side;
use parking_lot::Mutex;
use translate::json::Json;
use translate::kinds::network_policy::{self, ApiServer, DESCRIPTOR, HostPolicy};
use translate::message::NameMap;
use translate::resources::{NETWORK_POLICY, SERVICE};
use translate::service::{Reserved, endpoints};
use translate::{HostName, Key, Meta, Object, Refusal, Settings, marks};

use crate::watches;

pub struct NetworkPolicies {
    settings: Arc<Settings>,
    recorder: Arc<Recorder>,
    originals: Arc<Cache<Virtual>>,
    copies: Arc<Mirror<Host>>,
    host_services: Arc<Cache<Host>>,
    host_slices: Arc<Cache<Host>>,
    /// Nothing has changed since the last reconcile began.
    is_current: AtomicBool,
    /// The namespaces whose pods the host may not isolate as it should; `""` for all.
    unprotected: Mutex<BTreeSet<String>>,
}

impl NetworkPolicies {
    pub fn add(builder: &mut Builder, settings: &Arc<Settings>) -> Handle<Self> {
        let this = builder.add(NETWORK_POLICY, |builder, _| Self {
            settings: settings.clone(),
            recorder: builder.recorder.clone(),
            originals: builder.watch(Watch::all(NETWORK_POLICY)),
            copies: Mirror::new(builder, &DESCRIPTOR, Watch::ours(NETWORK_POLICY)),
            host_services: builder.watch(watches::HOST_SERVICES),
            host_slices: builder.watch(watches::HOST_SLICES),
            is_current: AtomicBool::new(false),
            unprotected: Mutex::new(BTreeSet::from([String::new()])),
        });
        this.on(&this.originals, |this, queue, _| this.outdate(queue));
        this.on(&this.copies, |this, queue, _| this.outdate(queue));
        this.on(&this.host_slices, |this, queue, change| {
            if change.versions().any(|slice| endpoints::leads_to_api(&this.settings, &slice.metadata())) {
                this.outdate(queue);
            }
        });
        this
    }

    /// Succeeds once every policy that the namespace has at this moment is on the host. A new pod may be seen before
    /// a policy that was created first, so this takes a live read.
    pub async fn protect(this: &Handle<Self>, namespace: &str) -> Result<(), Error> {
        let live = this.originals.list(namespace, ListParams::default(), Parts::Metadata).await?;
        if live.iter().any(|policy| this.originals.version(&policy.metadata.key()) < policy.metadata.version()) {
            return Err(Error::Waiting("a NetworkPolicy has just changed"));
        }
        // Waits for a reconcile that is under way.
        drop(this.lock(&()).await);
        let outcome = if this.is_current.load(Ordering::Relaxed) { Ok(()) } else { this.require(&()).await };
        if this.is_ready() && ["", namespace].iter().all(|it| !this.unprotected.lock().contains(*it)) {
            return Ok(());
        }
        let cause = outcome
            .err()
            .and_then(|error| error.refusal(&NameMap::new(&this.settings, NETWORK_POLICY, &Meta::default(), None)));
        let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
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
        let service =
            self.host_services.get(&self.settings.host_name(SERVICE, &Reserved::Api.key())).unwrap_or_default();
        let slices = self.host_slices.select(|_, slice| endpoints::leads_to_api(&self.settings, &slice.metadata()));
        let slices: Vec<Object> = slices.iter().map(|(_, slice)| slice.open()).collect();
        let port = slices.iter().find_map(|slice| slice.field("ports")[0]["port"].as_u64()?.try_into().ok());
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

    /// Writes one policy. If the host will not take it, the error says whether its pods are at least isolated.
    async fn write(&self, run: &Reconcile, wanted: &Object) -> Result<(), (Error, bool)> {
        let name = HostName::reported(&wanted.metadata.name);
        let Err(error) = self.copies.converge(run, &name, Some(wanted), self.copies.get(&name)).await else {
            return Ok(());
        };
        let closed = network_policy::closed(wanted);
        let is_closed = error.rejection_by(Side::Host).is_some()
            && self.copies.apply(run, &name, &closed, self.copies.get(&name)).await.is_ok();
        Err((error, is_closed))
    }

    /// Deletes the host's policies that are no longer wanted. Only a live list shows that an original is gone.
    async fn prune(
        &self,
        run: &Reconcile,
        wanted: &BTreeSet<String>,
        known: &BTreeMap<Key, Object>,
    ) -> Result<(), Error> {
        let unwanted = self.copies.select(|name, _| !wanted.contains(name.as_str()));
        if !unwanted.is_empty() {
            let live = self.originals.list("", ListParams::default(), Parts::Metadata).await?;
            if live
                .iter()
                .any(|it| known.get(&it.metadata.key()).and_then(|it| it.metadata.version()) != it.metadata.version())
            {
                return Err(Error::Waiting("a NetworkPolicy has just changed"));
            }
        }
        for (name, record) in unwanted {
            // An operator's own policy may have our label.
            let is_ours = marks::original_key(&self.settings, NETWORK_POLICY, &record.metadata()).is_some()
                || name.as_str().starts_with(HostName::own(&self.settings.cluster, "").as_str());
            if is_ours {
                self.copies.remove(run, &name, Some(record.open())).await?;
            }
        }
        Ok(())
    }
}

impl Controller for NetworkPolicies {
    type Key = ();

    async fn reconcile(&self, (): &(), run: &Reconcile) -> Result<(), Error> {
        self.is_current.store(true, Ordering::Relaxed);
        // Should this reconcile be cut short, no pod goes ahead on the last one's word.
        *self.unprotected.lock() = BTreeSet::from([String::new()]);
        let (settings, api) = (&*self.settings, self.api_server());
        let known: BTreeMap<_, _> =
            self.originals.select(|_, _| true).into_iter().map(|(key, it)| (key, it.open())).collect();
        let originals: Vec<Object> = known.values().cloned().collect();
        let copies = originals.iter().map(|it| (Some(it), network_policy::translate(settings, &api, it)));
        let defaults = network_policy::defaults(settings, &api, &originals).into_iter().map(|policy| (None, policy));

        let (mut outcome, mut wanted, mut unprotected) = (Ok(()), BTreeSet::new(), BTreeSet::new());
        for (original, HostPolicy { object, namespace, mut warnings }) in copies.chain(defaults).collect::<Vec<_>>() {
            let subject = original
                .or_else(|| originals.iter().find(|it| it.metadata.namespace == namespace))
                .map(|it| &it.metadata);
            if let Err((error, is_closed)) = self.write(run, &object).await {
                warnings
                    .extend(subject.and_then(|it| error.refusal(&NameMap::new(settings, NETWORK_POLICY, it, None))));
                unprotected.extend((!is_closed).then_some(namespace));
                outcome = Err(error);
            }
            subject.inspect(|subject| warnings.iter().for_each(|it| self.recorder.warn(NETWORK_POLICY, subject, it)));
            wanted.insert(object.metadata.name);
        }
        // An outdated policy may allow what the tenant has since denied.
        self.prune(run, &wanted, &known).await.inspect_err(|_| self.is_current.store(false, Ordering::Relaxed))?;
        *self.unprotected.lock() = unprotected;
        if outcome.is_err() {
            self.is_current.store(false, Ordering::Relaxed);
        }
        outcome
    }

    fn forget(&self, (): &()) {
        self.is_current.store(false, Ordering::Relaxed);
    }
}
