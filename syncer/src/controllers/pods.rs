//! Pods go down, and their status comes up. [`translate::pod::plan`] decides; [`pair`] carries it out.

mod admission;
mod checkpoint;
mod claims;
mod debug;
mod down;
mod metrics;
mod observe;
mod pair;
mod sleep;
mod stop;
mod tokens;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use engine::cache::Cache;
use engine::{
    Api, Builder, Controller, Discovery, Error, Handle, Host, Identity, Queue, Reconcile, Recorder, Shared, Virtual,
    cluster,
};
use parking_lot::Mutex;
use translate::pod::Observed;
use translate::pod::wake_order::WakeOrder;
use translate::resources::{POD, SERVICE_ACCOUNT};
use translate::{Config, HostName, Key};

use self::checkpoint::Checkpoints;
pub use self::debug::api_of;
use self::metrics::PodMetrics;
use self::pair::Pair;
use super::claims::Claims;
use super::classes::Classes;
use super::config_data::ConfigData;
use super::links::Links;
use super::network_policies::NetworkPolicies;
use super::node_rules::NodeRules;
use super::nodes::Nodes;
use super::referrers::Referrers;
use super::services::Services;
use super::translated::Translated;
use super::volume_syncs::VolumeSyncs;
use crate::audit::Audit;
use crate::sleep::Sleep;
use crate::watches;

/// The controllers whose objects must exist before a pod does.
pub struct Dependencies {
    pub secrets: Handle<ConfigData>,
    pub config_maps: Handle<ConfigData>,
    pub links: Handle<Links>,
    pub services: Handle<Services>,
    pub claims: Handle<Claims>,
    pub nodes: Handle<Nodes>,
    pub volume_syncs: Handle<VolumeSyncs>,
    pub referrers: Shared<Referrers>,
    pub node_rules: Shared<NodeRules>,
    /// Not waited for: most pods name no class.
    pub runtime_classes: Handle<Classes>,
    /// These two are none unless they are synced, and only a new pod waits for them.
    pub network_policies: Option<Handle<NetworkPolicies>>,
    pub resource_claims: Option<Handle<Translated>>,
}

/// What it reads in the virtual cluster.
struct InVirtual {
    pods: Arc<Cache<Virtual>>,
    namespaces: Arc<Cache<Virtual>>,
    accounts: Api<Virtual>,
    identity: Arc<Identity>,
}

/// What it reads on the host.
struct OnHost {
    pods: Arc<Cache<Host>>,
    /// For tokens and checkpoints.
    secrets: Arc<Cache<Host>>,
    /// For the pods' owner.
    config_maps: Arc<Cache<Host>>,
    discovery: Arc<Discovery>,
}

pub struct Pods {
    pub sleep: Arc<Sleep>,
    config: Arc<Config>,
    queue: Queue<Key>,
    in_virtual: InVirtual,
    on_host: OnHost,
    deps: Dependencies,
    recorder: Arc<Recorder>,
    audit: Arc<Audit>,
    metrics: PodMetrics,
    checkpoints: Checkpoints,
    /// What was seen of each pod that its objects no longer show.
    observations: Mutex<HashMap<Key, Observed>>,
    /// The virtual pods that hold off sleep.
    holding: Mutex<BTreeSet<Key>>,
    wake_order: Mutex<WakeOrder>,
    /// The host pods that have a debug container.
    debugged: Mutex<BTreeSet<HostName>>,
    /// The pairing is checked and the caches are loaded. Until then, only a checkpoint can be acted on.
    is_loaded: AtomicBool,
    /// The virtual cluster's resource version when this replica began to lead; the maximum until that is known.
    leading_since: AtomicU64,
}

impl Pods {
    pub fn add(builder: &mut Builder, config: &Arc<Config>, deps: &Dependencies, audit: &Arc<Audit>) -> Handle<Self> {
        let this = builder.add(POD, |builder, queue| Self {
            sleep: Arc::default(),
            config: config.clone(),
            queue: queue.clone(),
            in_virtual: InVirtual {
                pods: builder.watch(watches::PODS),
                namespaces: builder.watch(Builder::NAMESPACES),
                accounts: builder.api(SERVICE_ACCOUNT),
                identity: builder.identity.clone(),
            },
            on_host: OnHost {
                pods: builder.watch(watches::HOST_PODS),
                secrets: builder.watch(watches::HOST_SECRETS),
                config_maps: builder.watch(watches::HOST_CONFIG_MAPS),
                discovery: builder.host_discovery.clone(),
            },
            deps: Dependencies {
                secrets: builder.depends_on(&deps.secrets),
                config_maps: builder.depends_on(&deps.config_maps),
                links: builder.depends_on(&deps.links),
                services: builder.depends_on(&deps.services),
                claims: builder.depends_on(&deps.claims),
                nodes: builder.depends_on(&deps.nodes),
                volume_syncs: builder.depends_on(&deps.volume_syncs),
                referrers: builder.uses(&deps.referrers),
                node_rules: builder.uses(&deps.node_rules),
                runtime_classes: deps.runtime_classes.clone(),
                network_policies: deps.network_policies.clone(),
                resource_claims: deps.resource_claims.clone(),
            },
            recorder: builder.recorder.clone(),
            audit: audit.clone(),
            metrics: PodMetrics::new(&builder.metrics),
            checkpoints: Checkpoints::default(),
            observations: Mutex::default(),
            holding: Mutex::default(),
            wake_order: Mutex::default(),
            debugged: Mutex::default(),
            is_loaded: AtomicBool::new(false),
            leading_since: AtomicU64::new(u64::MAX),
        });
        observe::subscribe(&this);
        this
    }

    /// Reads or edits what is remembered of a pod.
    pub fn remember<T>(&self, pod: &Key, edit: impl FnOnce(&mut Observed) -> T) -> T {
        edit(self.observations.lock().entry(pod.clone()).or_default())
    }

    pub fn is_loaded(&self) -> bool {
        self.is_loaded.load(Ordering::Relaxed)
    }

    pub fn set_loaded(&self) {
        self.is_loaded.store(true, Ordering::Relaxed);
    }

    /// Notes which pods are newer than this replica's lead. No earlier leader can have made a host pod for those.
    pub async fn note_start_of_lead(&self) -> Result<(), cluster::Error> {
        self.leading_since.store(u64::MAX, Ordering::Relaxed);
        self.observations.lock().values_mut().for_each(Observed::lead_began);
        self.leading_since.store(self.in_virtual.pods.present_version().await?, Ordering::Relaxed);
        Ok(())
    }
}

impl Controller for Pods {
    type Key = Key;

    async fn reconcile(&self, _: &Key, run: &Reconcile) -> Result<(), Error> {
        let mut pair = Pair::cached(self, run);
        if pair.must_let_others_wake() {
            return Ok(());
        }
        let outcome = pair.reconcile().await;
        pair.note_try();
        outcome
    }

    fn forget(&self, key: &Key) {
        if self.in_virtual.pods.version(key).or(self.on_host.pods.version(&self.config.host_name(POD, key))).is_none() {
            self.observations.lock().remove(key);
            self.deps.referrers.set_orphan(key, false);
        }
    }

    fn update_metrics(&self) {
        self.metrics.checkpoints.set(self.checkpoints.count().try_into().unwrap_or(i64::MAX));
        let debugged = self.debugged.lock().clone();
        self.metrics.count_debug_containers(debugged.iter().filter_map(|name| self.on_host.pods.get(name)));
    }
}
