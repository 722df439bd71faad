//! Keeps all of the host's NetworkPolicies for the tenant. [`translate::kinds::network_policy`]
//! decides which.
//!
//! Which pods no policy selects depends on all policies at once, so there is one key.

mod copies;
mod settled;
mod surroundings;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use engine::cache::{Cache, State, Watch};
use engine::mirror::Mirror;
use engine::{
    Builder, Controller, Error, Handle, Host, Parts, Priority, Queue, Reconcile, Recorder, Shared,
    Virtual,
};
use kube::api::ListParams;
use model::Side;
use parking_lot::Mutex;
use tokio::time::Instant;
use translate::kinds::network_policy::{self, DESCRIPTOR, Enforced, HostPolicy};
use translate::message::NameMap;
use translate::resources::{NETWORK_POLICY, SERVICE};
use translate::{Config, HostName, Meta, Refusal, Resource, marks};

use self::copies::{Known, Rewriter};
use self::settled::Settled;
use self::surroundings::Surroundings;
use super::referrers::Referrers;
use crate::watches;

/// The operator's own too, which the tenant's must not lift. An older Role may lack them.
const ON_HOST: Watch<Host> = Watch {
    optional: true,
    ..Watch::all(NETWORK_POLICY)
};

/// How long the caches may take to load before a pod is told that it waits. No change tells when an
/// empty one has, so this is also how often the controller looks.
const LOADING: Duration = Duration::from_secs(30);

const NO_PERMISSION: &str =
    "the syncer's Role on the host lacks the rule of chart/rbac/host-networkPolicies.yaml";

pub struct NetworkPolicies {
    config: Arc<Config>,
    recorder: Arc<Recorder>,
    originals: Arc<Cache<Virtual>>,
    copies: Arc<Mirror<Host>>,
    surroundings: Arc<Surroundings>,
    settled: Mutex<Settled>,
    since: Instant,
    /// Nothing has changed since the last reconcile began.
    is_current: AtomicBool,
    /// The namespaces whose pods the host may not isolate as it should; `""` for all.
    unprotected: Mutex<BTreeSet<String>>,
    /// Why the last reconcile could not write a policy.
    failure: Mutex<Option<Refusal>>,
}

impl NetworkPolicies {
    pub fn add(
        builder: &mut Builder,
        config: &Arc<Config>,
        referrers: &Shared<Referrers>,
    ) -> Handle<Self> {
        let this = builder.add(NETWORK_POLICY, |builder, _| Self {
            config: config.clone(),
            recorder: builder.recorder.clone(),
            originals: builder.watch(watches::NETWORK_POLICIES),
            copies: Mirror::new(builder, &DESCRIPTOR, ON_HOST),
            surroundings: Surroundings::new(builder, config, referrers),
            settled: Mutex::default(),
            since: Instant::now(),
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
        // No pod need wait for these.
        let queue = this.queue.clone();
        this.surroundings
            .on_change(move || queue.add(&(), Priority::Normal));
        this
    }

    /// Succeeds once the bounds, and the namespace's policies as the cache has them, are on the
    /// host. As on any cluster, a policy that is made at the same moment as a pod may come second.
    pub async fn protect(this: &Handle<Self>, namespace: &str) -> Result<(), Error> {
        let states = [this.originals.state(), this.copies.state()];
        let is_unavailable = states
            .iter()
            .any(|it| matches!(it, State::Forbidden | State::NotServed));
        if !network_policy::is_on(&this.config)
            || (is_unavailable && !network_policy::is_required(&this.config))
        {
            return Ok(());
        }
        if !this.is_ready() && this.since.elapsed() < LOADING {
            return Err(Error::Waiting("a cache is not loaded yet"));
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

    /// Tells the tenant that the host takes no policies.
    fn report_forbidden(&self, run: &Reconcile) {
        self.is_current.store(false, Ordering::Relaxed);
        *self.failure.lock() = Some(Refusal::new(Refusal::UNAVAILABLE, NO_PERMISSION));
        let warning = Refusal::new(
            Refusal::UNSUPPORTED,
            format!("this NetworkPolicy is not enforced: {NO_PERMISSION}"),
        );
        for (_, policy) in self.originals.select(|_, _| true) {
            self.recorder
                .warn(NETWORK_POLICY, &policy.metadata(), &warning);
        }
        run.requeue_after(LOADING);
    }

    /// Whether the syncer wrote a policy. An operator's own may have our label.
    fn is_written_here(&self, policy: &Meta) -> bool {
        let prefix = HostName::own(&self.config.cluster, "");
        marks::is_ours(&self.config, policy)
            && (policy.name.starts_with(prefix.as_str())
                || marks::original_key(&self.config, NETWORK_POLICY, policy).is_some())
    }

    /// Removes them all. Left behind, they would hold pods to rules that nobody can change.
    async fn withdraw(&self, run: &Reconcile) -> Result<(), Error> {
        let written = self
            .copies
            .select(|_, it| self.is_written_here(&it.metadata()));
        for (name, policy) in written {
            self.copies.remove(run, &name, Some(policy.open())).await?;
        }
        Ok(())
    }

    /// Writes one of podsyncer's own policies. Returns whether the pods that it selects are
    /// confined.
    async fn write(
        &self,
        run: &Reconcile,
        policy: &HostPolicy,
        subject: Option<(Resource, &Meta)>,
    ) -> bool {
        let name = HostName::reported(&policy.object.metadata.name);
        let outcome = self
            .copies
            .converge(run, &name, Some(&policy.object), self.copies.get(&name))
            .await;
        if let Some((resource, subject)) = subject {
            let names = NameMap::new(&self.config, resource, subject, None);
            let refusal = outcome
                .as_ref()
                .err()
                .and_then(|error| error.refusal(&names));
            policy
                .warnings
                .iter()
                .chain(&refusal)
                .for_each(|it| self.recorder.warn(resource, subject, it));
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

    /// Opens the ports that the tenant exposes, and adds those policies to `wanted`. Returns the
    /// namespaces in which an outdated one is left.
    async fn expose(
        &self,
        run: &Reconcile,
        policies: &[Enforced<'_>],
        wanted: &mut BTreeSet<String>,
    ) -> Vec<String> {
        let Some(exposures) = self.surroundings.exposures(policies) else {
            // Just after a start, no port closes for lack of knowledge.
            let present = self
                .copies
                .select(|name, _| network_policy::is_opening(&self.config, name));
            wanted.extend(present.iter().map(|(name, _)| name.to_string()));
            run.requeue_after(LOADING / 10);
            return Vec::new();
        };
        let mut outdated = Vec::new();
        for (exposure, openings) in network_policy::openings(&self.config, policies, &exposures) {
            if let Err(refusal) = &openings {
                self.recorder.warn(SERVICE, &exposure.service, refusal);
            }
            for policy in openings.unwrap_or_default() {
                let name = HostName::reported(&policy.object.metadata.name);
                let subject = Some((SERVICE, &exposure.service));
                if !self.write(run, &policy, subject).await && self.copies.version(&name).is_some()
                {
                    outdated.push(policy.namespace);
                }
                wanted.insert(name.to_string());
            }
        }
        outdated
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
        known: &Known,
    ) -> Result<Vec<String>, Error> {
        let unwanted = self.copies.select(|name, it| {
            !wanted.contains(name.as_str()) && self.is_written_here(&it.metadata())
        });
        if !unwanted.is_empty() {
            // Which of our own policies are needed follows from all of the tenant's.
            let live = self
                .originals
                .list("", ListParams::default(), Parts::Metadata)
                .await?;
            if live.iter().any(|it| {
                known
                    .get(&it.metadata.key())
                    .map(|(record, _)| record.version)
                    != it.metadata.version()
            }) {
                return Err(Error::Waiting("a NetworkPolicy has just changed"));
            }
        }
        let mut outdated = Vec::new();
        for (name, record) in unwanted {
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
            } else {
                self.copies.remove(run, &name, Some(record.open())).await?;
            }
        }
        Ok(outdated)
    }
}

impl Controller for NetworkPolicies {
    type Key = ();

    async fn reconcile(&self, (): &(), run: &Reconcile) -> Result<(), Error> {
        self.is_current.store(true, Ordering::Relaxed);
        // Should this reconcile be cut short, no pod goes ahead on the last one's word.
        *self.unprotected.lock() = BTreeSet::from([String::new()]);
        self.failure.lock().take();
        if !network_policy::is_on(&self.config) {
            return self.withdraw(run).await;
        }
        if self.copies.state() == State::Forbidden {
            self.report_forbidden(run);
            return Ok(());
        }
        let operators = self
            .copies
            .select(|_, it| !self.is_written_here(&it.metadata()));
        let operators: Vec<_> = operators.iter().map(|(_, it)| it.open()).collect();
        let network = self.surroundings.network(&operators);
        let rewriter = Rewriter {
            config: &self.config,
            network: &network,
        };
        let known: Known = self
            .originals
            .select(|_, _| true)
            .into_iter()
            .map(|(key, it)| (key, (it.clone(), it.open())))
            .collect();

        let mut policies = Vec::new();
        let mut wanted = BTreeSet::new();
        let mut unprotected = BTreeSet::new();
        let earlier = std::mem::take(&mut *self.settled.lock());
        let earlier = Some(earlier).filter(|it| it.network == network);
        let followed = self.follow_all(run, &rewriter, &known, earlier.unwrap_or_default());
        let mut settled = Settled::within(network.clone());
        for (key, followed) in followed.await {
            if let Some(records) = &followed.settled {
                settled.note(key, records, &followed.policy);
            }
            unprotected.extend((!followed.is_isolating).then(|| key.namespace().to_owned()));
            policies.push(followed.policy);
            wanted.insert(self.copies.name_of(key).to_string());
        }
        *self.settled.lock() = settled;
        for policy in network_policy::defaults(&self.config, &network, &policies) {
            let subject = known
                .values()
                .find(|(_, it)| it.metadata.namespace == policy.namespace)
                .map(|(_, it)| (NETWORK_POLICY, &it.metadata));
            if !self.write(run, &policy, subject).await {
                unprotected.insert(policy.namespace);
            }
            wanted.insert(policy.object.metadata.name);
        }
        unprotected.extend(self.expose(run, &policies, &mut wanted).await);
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
