//! Everything that one virtual cluster's reconcilers and endpoints share.

use std::sync::{Arc, OnceLock};

use translate::{HostName, Key, Kind, Settings, marks};

use crate::cache::{Cache, Change, Host, Scope, Shape, Virtual, Watched};
use crate::cluster::Cluster;
use crate::features::Features;
use crate::health::Health;
use crate::identity::Identity;
use crate::metrics::Metrics;
use crate::recorder::Recorder;
use crate::tracker::Tracker;
use crate::{Options, dispatch};

pub struct Context {
    pub options: Options,
    pub settings: Arc<Settings>,
    /// The virtual cluster.
    pub tenant: TenantSide,
    pub host: HostSide,
    pub tracker: Arc<Tracker>,
    pub identity: Identity,
    pub features: Features,
    pub recorder: Recorder,
    pub health: Health,
    pub metrics: Arc<Metrics>,
    /// The virtual cluster's resource version when this process took charge.
    pub took_charge_at: OnceLock<u64>,
    /// Every cache, for starting them.
    pub caches: Vec<Arc<dyn Watched>>,
}

pub struct TenantSide {
    pub cluster: Arc<Cluster>,
    pub pods: Arc<Cache<Virtual>>,
    pub config_maps: Arc<Cache<Virtual>>,
    pub secrets: Arc<Cache<Virtual>>,
    pub namespaces: Arc<Cache<Virtual>>,
    pub nodes: Arc<Cache<Virtual>>,
    /// Only the ConfigMap in which the API server publishes its client CA.
    pub authentication: Arc<Cache<Virtual>>,
}

pub struct HostSide {
    pub cluster: Arc<Cluster>,
    pub pods: Arc<Cache<Host>>,
    pub config_maps: Arc<Cache<Host>>,
    pub secrets: Arc<Cache<Host>>,
}

impl Context {
    pub fn new(options: Options, tenant: Cluster, host: Cluster, metrics: Arc<Metrics>) -> Self {
        let mut wiring = Wiring {
            settings: Arc::new(options.settings.clone()),
            tracker: Arc::new(Tracker::new()),
            caches: Vec::new(),
        };
        let (tenant, host) = (wiring.tenant_side(Arc::new(tenant)), wiring.host_side(Arc::new(host)));
        Self {
            recorder: Recorder::start(tenant.cluster.clone(), metrics.clone()),
            options,
            settings: wiring.settings,
            tenant,
            host,
            tracker: wiring.tracker,
            identity: Identity::default(),
            features: Features::default(),
            health: Health::default(),
            metrics,
            took_charge_at: OnceLock::new(),
            caches: wiring.caches,
        }
    }
}

/// Says which caches there are, and which function of `dispatch` hears of each one's changes.
struct Wiring {
    settings: Arc<Settings>,
    tracker: Arc<Tracker>,
    caches: Vec<Arc<dyn Watched>>,
}

type Observer<N> = fn(&Tracker, &Settings, Kind, &Change<N>);

impl Wiring {
    fn tenant_side(&mut self, cluster: Arc<Cluster>) -> TenantSide {
        let mut cache =
            |kind, scope, shape, observer: Observer<Key>| self.cache(&cluster, kind, scope, shape, observer);
        let all = Scope::default;
        let client_ca = Scope {
            namespace: "kube-system".into(),
            query: Some("fieldSelector=metadata.name%3Dextension-apiserver-authentication"),
            ..all()
        };
        TenantSide {
            pods: cache(Kind::Pod, all(), Shape::Whole, dispatch::virtual_pod),
            config_maps: cache(Kind::ConfigMap, all(), Shape::Identity, dispatch::needed),
            secrets: cache(Kind::Secret, all(), Shape::Identity, dispatch::needed),
            namespaces: cache(Kind::Namespace, all(), Shape::Metadata, |_, _, _, _| {}),
            nodes: cache(Kind::Node, all(), Shape::Whole, dispatch::needed),
            authentication: cache(Kind::ConfigMap, client_ca, Shape::Whole, |_, _, _, _| {}),
            cluster,
        }
    }

    fn host_side(&mut self, cluster: Arc<Cluster>) -> HostSide {
        let ours = Scope {
            namespace: self.settings.host_namespace.clone(),
            label: Some((marks::CLUSTER, self.settings.cluster.to_string())),
            query: None,
        };
        let mut cache =
            |kind, shape, observer: Observer<HostName>| self.cache(&cluster, kind, ours.clone(), shape, observer);
        HostSide {
            pods: cache(Kind::Pod, Shape::Whole, dispatch::host_pod),
            config_maps: cache(Kind::ConfigMap, Shape::Metadata, dispatch::host_copy),
            secrets: cache(Kind::Secret, Shape::Metadata, dispatch::host_copy),
            cluster,
        }
    }

    fn cache<S: crate::cache::Side>(
        &mut self,
        cluster: &Arc<Cluster>,
        kind: Kind,
        scope: Scope,
        shape: Shape,
        observer: Observer<S::Name>,
    ) -> Arc<Cache<S>> {
        let (tracker, settings) = (self.tracker.clone(), self.settings.clone());
        let cache = Cache::new(cluster, kind, scope, shape, move |change| observer(&tracker, &settings, kind, change));
        self.caches.push(cache.clone());
        cache
    }
}
