//! Everything that one virtual cluster's reconcilers and endpoints share.

mod sides;

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use translate::Settings;

pub use self::sides::{HostSide, TenantSide};
use crate::cache::Watched;
use crate::cluster::Cluster;
use crate::features::Features;
use crate::health::Health;
use crate::identity::Identity;
use crate::kubelet::Certificate;
use crate::metrics::Metrics;
use crate::recorder::Recorder;
use crate::tracker::Tracker;
use crate::{Batching, Options};

pub struct Context {
    pub options: Options,
    pub settings: Arc<Settings>,
    /// The virtual cluster.
    pub tenant: TenantSide,
    pub host: HostSide,
    pub tracker: Arc<Tracker>,
    pub identity: Identity,
    pub features: Features,
    pub certificate: Arc<Certificate>,
    pub health: Health,
    pub metrics: Arc<Metrics>,
    pub batching: Arc<Batching>,
    /// Set once every cache is loaded and the identity is checked.
    pub loaded: OnceLock<()>,
    /// The virtual cluster's resource version when this process took charge; the maximum until that is known.
    pub took_charge_at: AtomicU64,
    /// The host has allocated an address or port that the virtual cluster can't show.
    pub ranges_differ: AtomicBool,
    /// Without a helper image: whether the virtual cluster has the VolumeSync resource all the same.
    pub has_volume_syncs: tokio::sync::OnceCell<bool>,
    /// Every cache, for starting them.
    pub caches: Vec<Arc<dyn Watched>>,
}

impl Context {
    pub fn new(
        options: Options,
        tenant: Cluster,
        host: Cluster,
        certificate: Certificate,
        metrics: Arc<Metrics>,
        batching: Arc<Batching>,
    ) -> Self {
        let (settings, tracker) =
            (Arc::new(options.settings.clone()), Arc::new(Tracker::new(Recorder::new(metrics.clone()))));
        let mut wiring =
            sides::Wiring { options: &options, settings: &settings, tracker: &tracker, caches: Vec::new() };
        Self {
            tenant: wiring.tenant_side(Arc::new(tenant.batched(batching.clone()))),
            host: wiring.host_side(Arc::new(host.batched(batching.clone()))),
            caches: wiring.caches,
            options,
            settings,
            tracker,
            identity: Identity::default(),
            features: Features::default(),
            certificate: Arc::new(certificate),
            health: Health::default(),
            metrics,
            batching,
            loaded: OnceLock::new(),
            took_charge_at: AtomicU64::new(u64::MAX),
            ranges_differ: AtomicBool::new(false),
            has_volume_syncs: tokio::sync::OnceCell::new(),
        }
    }
}
