//! Pods go down, and their status comes up. [`translate::pod::plan`] decides, and [`steps`] hands
//! each step to the part that carries it out. Debugging, checkpoints and sleep each keep their own
//! state.

mod admission;
mod checkpoints;
mod claims;
mod copies;
mod create;
mod debugging;
mod observations;
mod observe;
mod reconcile;
mod requirements;
mod sleep;
mod steps;
mod surroundings;
mod tokens;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use engine::cache::Cache;
use engine::cluster::{self, Cluster};
use engine::{
    Builder, Controller, Error, Handle, Identity, Queue, Reconcile, Recorder, Shared, Virtual,
};
use translate::resources::POD;
use translate::{Config, Key};

use self::admission::PodAdmission;
use self::checkpoints::Checkpoints;
use self::copies::PodCopies;
use self::create::Creator;
use self::debugging::Debugging;
pub use self::debugging::{Lenders, Unfit, api_of};
use self::observations::Observations;
use self::reconcile::PodReconcile;
use self::requirements::Requirements;
use self::sleep::PodSleep;
use self::surroundings::Surroundings;
use self::tokens::Tokens;
use super::claims::{ClaimIndex, Claims};
use super::classes::Classes;
use super::config_data::ConfigData;
use super::links::Links;
use super::migrate::Migration;
use super::network_policies::NetworkPolicies;
use super::node_rules::NodeRules;
use super::nodes::Nodes;
use super::referrers::Referrers;
use super::services::Services;
use super::translated::Translated;
use super::volume_syncs::VolumeSyncs;
use crate::audit::Audit;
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
    pub migration: Handle<Migration>,
    pub runtime_classes: Handle<Classes>,
    pub network_policies: Option<Handle<NetworkPolicies>>,
    pub resource_claims: Option<Handle<Translated>>,
}

pub struct Pods {
    config: Arc<Config>,
    identity: Arc<Identity>,
    recorder: Arc<Recorder>,
    originals: Arc<Cache<Virtual>>,
    namespaces: Arc<Cache<Virtual>>,
    copies: Arc<PodCopies>,
    pub observations: Arc<Observations>,

    // What a plan is told about the rest of the cluster.
    nodes: Handle<Nodes>,
    node_rules: Shared<NodeRules>,
    claims: Shared<ClaimIndex>,
    volume_syncs: Handle<VolumeSyncs>,
    referrers: Shared<Referrers>,
    pub migration: Handle<Migration>,
    surroundings: Arc<Surroundings>,

    // The parts.
    creator: Creator,
    tokens: Tokens,
    debugging: Shared<Debugging>,
    pub checkpoints: Shared<Checkpoints>,
    pub sleep: Shared<PodSleep>,
    pub admission: PodAdmission,

    /// See [`PodReconcile::is_loaded`].
    loaded: AtomicBool,
    /// The virtual cluster's resource version when this replica began to lead; the maximum until
    /// that is known.
    leading_since: AtomicU64,
}

impl Pods {
    pub fn add(
        builder: &mut Builder,
        config: &Arc<Config>,
        deps: &Dependencies,
        audit: &Arc<Audit>,
    ) -> Handle<Self> {
        let this = builder.add(POD, |builder, queue| {
            Self::new(builder, queue, config, deps, audit)
        });
        observe::subscribe(&this);
        this
    }

    fn new(
        builder: &mut Builder,
        queue: &Queue<Key>,
        config: &Arc<Config>,
        deps: &Dependencies,
        audit: &Arc<Audit>,
    ) -> Self {
        let originals = builder.watch(watches::PODS);
        let copies = PodCopies::new(builder, config, &deps.services.copies);
        let surroundings = Surroundings::new(builder, deps);
        let requirements = Requirements::new(builder, config, deps);
        let observations = Arc::new(Observations::default());
        let sleep = PodSleep::share(builder, config, queue);
        Self {
            config: config.clone(),
            identity: builder.identity.clone(),
            recorder: builder.recorder.clone(),
            namespaces: builder.watch(Builder::NAMESPACES),
            nodes: builder.depends_on(&deps.nodes),
            node_rules: builder.uses(&deps.node_rules),
            claims: builder.uses(&deps.claims.index),
            volume_syncs: builder.depends_on(&deps.volume_syncs),
            referrers: builder.uses(&deps.referrers),
            migration: builder.depends_on(&deps.migration),
            tokens: Tokens::new(builder, config),
            debugging: Debugging::share(builder, config, &copies, &requirements, audit),
            checkpoints: Checkpoints::share(
                builder,
                config,
                &copies,
                &surroundings,
                &deps.volume_syncs,
                &sleep.tenant,
            ),
            sleep,
            creator: Creator {
                config: config.clone(),
                copies: copies.clone(),
                surroundings: surroundings.clone(),
                requirements,
                volume_syncs: deps.volume_syncs.clone(),
                node_rules: deps.node_rules.clone(),
                observations: observations.clone(),
                recorder: builder.recorder.clone(),
                waiting_pods: Creator::waiting_pods(builder),
            },
            admission: PodAdmission {
                lenders: Lenders::new(&copies),
                namespaces: builder.watch(Builder::NAMESPACES),
                config: config.clone(),
                originals: originals.clone(),
                copies: copies.clone(),
                nodes: deps.nodes.clone(),
                volume_syncs: deps.volume_syncs.clone(),
                runtime_classes: deps.runtime_classes.clone(),
            },
            originals,
            copies,
            observations,
            surroundings,
            loaded: AtomicBool::new(false),
            leading_since: AtomicU64::new(u64::MAX),
        }
    }

    pub fn virtual_cluster(&self) -> &Arc<Cluster> {
        &self.originals.cluster
    }

    pub fn is_loaded(&self) -> bool {
        self.loaded.load(Ordering::Relaxed)
    }

    pub fn set_loaded(&self) {
        self.loaded.store(true, Ordering::Relaxed);
    }

    /// Whether something in the virtual cluster keeps it awake; none until that is known.
    pub fn holds_off_sleep(&self) -> Option<bool> {
        self.is_loaded().then(|| self.sleep.is_held())
    }

    /// Notes which pods are newer than this replica's lead. No earlier leader can have made a host
    /// pod for those.
    pub async fn note_start_of_lead(&self) -> Result<(), cluster::Error> {
        self.leading_since.store(u64::MAX, Ordering::Relaxed);
        self.observations.lead_began();
        self.leading_since
            .store(self.originals.present_version().await?, Ordering::Relaxed);
        Ok(())
    }
}

impl Controller for Pods {
    type Key = Key;

    async fn reconcile(&self, key: &Key, run: &Reconcile) -> Result<(), Error> {
        if self.migration.is_pending(key) {
            return Err(Error::Waiting(
                "its host pod is being brought up to today's format",
            ));
        }
        let name = self.config.host_name(POD, key);
        let mut reconcile = PodReconcile {
            run,
            key,
            pod: self.originals.shared(key),
            host: self.copies.cache.shared(&name),
            name,
            namespace_labels: self.surroundings.namespace_labels(key),
            live: false,
            loaded: &self.loaded,
        };
        if self.sleep.must_let_others_wake(&reconcile) {
            return Ok(());
        }
        let outcome = self.sync(&mut reconcile).await;
        self.sleep.note_try(&reconcile);
        outcome
    }

    fn forget(&self, key: &Key) {
        if self
            .originals
            .version(key)
            .or(self.copies.cache.version(&self.config.host_name(POD, key)))
            .is_none()
        {
            self.observations.forget(key);
            self.referrers.set_orphan(key, false);
        }
    }

    fn update_metrics(&self) {
        self.checkpoints.update_metrics();
        self.debugging.update_metrics();
    }
}
