//! Which caches each side has, and which function of `dispatch` hears of each one's changes.

use std::sync::Arc;

use translate::{HostName, Key, Kind, Settings, marks};

use crate::Options;
use crate::cache::{Cache, Change, Host, Scope, Shape, Side, Virtual, Watched};
use crate::cluster::Cluster;
use crate::dispatch::Dispatcher;
use crate::tracker::Tracker;

pub struct TenantSide {
    pub cluster: Arc<Cluster>,
    pub pods: Arc<Cache<Virtual>>,
    pub config_maps: Arc<Cache<Virtual>>,
    pub secrets: Arc<Cache<Virtual>>,
    pub services: Arc<Cache<Virtual>>,
    /// Only those that no selector made.
    pub slices: Arc<Cache<Virtual>>,
    pub claims: Arc<Cache<Virtual>>,
    /// Only ours.
    pub volumes: Arc<Cache<Virtual>>,
    pub budgets: Option<Arc<Cache<Virtual>>>,
    pub namespaces: Arc<Cache<Virtual>>,
    pub nodes: Arc<Cache<Virtual>>,
    /// Only ours.
    pub webhooks: Arc<Cache<Virtual>>,
    /// Only the ConfigMap in which the API server publishes its client CA.
    pub authentication: Arc<Cache<Virtual>>,
}

pub struct HostSide {
    pub cluster: Arc<Cluster>,
    pub pods: Arc<Cache<Host>>,
    pub config_maps: Arc<Cache<Host>>,
    pub secrets: Arc<Cache<Host>>,
    pub services: Arc<Cache<Host>>,
    pub slices: Arc<Cache<Host>>,
    pub claims: Arc<Cache<Host>>,
    pub budgets: Option<Arc<Cache<Host>>>,
    /// With an election, the leader's Lease.
    pub leases: Option<Arc<Cache<Host>>>,
    /// Empty without leave to read them.
    pub nodes: Arc<Cache<Host>>,
}

pub(super) struct Wiring<'a> {
    pub options: &'a Options,
    pub settings: &'a Arc<Settings>,
    pub tracker: &'a Arc<Tracker>,
    pub caches: Vec<Arc<dyn Watched>>,
}

type Observer<N> = fn(&Dispatcher, &Change<N>);

impl Wiring<'_> {
    pub fn tenant_side(&mut self, cluster: Arc<Cluster>) -> TenantSide {
        let (all, budgets) = (Scope::default, self.options.disruption_budgets);
        let only = |query| Scope { query: Some(query), ..all() };
        let ours = Scope { label: Some((marks::CLUSTER, self.settings.cluster.to_string())), ..all() };
        let hand_written =
            only("labelSelector=endpointslice.kubernetes.io/managed-by!%3Dendpointslice-controller.k8s.io");
        let client_ca = only("fieldSelector=metadata.name%3Dextension-apiserver-authentication");
        let client_ca = Scope { namespace: "kube-system".into(), ..client_ca };

        let mut cache =
            |kind, scope, shape, observer: Observer<Key>| self.cache(&cluster, kind, scope, shape, observer);
        TenantSide {
            pods: cache(Kind::Pod, all(), Shape::Whole, |to, change| to.virtual_pod(change)),
            config_maps: cache(Kind::ConfigMap, all(), Shape::Identity, |to, change| to.needed(change)),
            secrets: cache(Kind::Secret, all(), Shape::Identity, |to, change| to.needed(change)),
            services: cache(Kind::Service, all(), Shape::Whole, |to, change| to.service(change)),
            slices: cache(Kind::EndpointSlice, hand_written, Shape::Whole, |to, change| to.slice(change)),
            claims: cache(Kind::PersistentVolumeClaim, all(), Shape::Whole, |to, change| to.claim(change)),
            volumes: cache(Kind::PersistentVolume, ours.clone(), Shape::Whole, |to, change| to.volume(change)),
            budgets: budgets
                .then(|| cache(Kind::PodDisruptionBudget, all(), Shape::Whole, |to, change| to.synced(change))),
            namespaces: cache(Kind::Namespace, all(), Shape::Metadata, |to, change| to.namespace(change)),
            nodes: cache(Kind::Node, all(), Shape::Whole, |to, change| to.synced(change)),
            webhooks: cache(Kind::MutatingWebhookConfiguration, ours, Shape::Whole, |to, change| to.synced(change)),
            authentication: cache(Kind::ConfigMap, client_ca, Shape::Whole, |_, _| {}),
            cluster,
        }
    }

    pub fn host_side(&mut self, cluster: Arc<Cluster>) -> HostSide {
        let (namespace, budgets) = (self.settings.host_namespace.clone(), self.options.disruption_budgets);
        let elects = self.options.lease_duration.is_some();
        let all = Scope { namespace, ..Scope::default() };
        let ours = Scope { label: Some((marks::CLUSTER, self.settings.cluster.to_string())), ..all.clone() };

        let mut cache = |kind, scope: &Scope, shape, observer: Observer<HostName>| {
            self.cache(&cluster, kind, scope.clone(), shape, observer)
        };
        cache(Kind::Event, &all, Shape::Fleeting, |to, change| to.host_event(change));
        let copy: Observer<HostName> = |to, change| to.host_copy(change);
        HostSide {
            pods: cache(Kind::Pod, &ours, Shape::Whole, |to, change| to.host_pod(change)),
            config_maps: cache(Kind::ConfigMap, &ours, Shape::Metadata, copy),
            secrets: cache(Kind::Secret, &ours, Shape::Metadata, copy),
            services: cache(Kind::Service, &ours, Shape::Whole, copy),
            slices: cache(Kind::EndpointSlice, &ours, Shape::Whole, copy),
            claims: cache(Kind::PersistentVolumeClaim, &ours, Shape::Whole, copy),
            budgets: budgets.then(|| cache(Kind::PodDisruptionBudget, &ours, Shape::Whole, copy)),
            leases: elects
                .then(|| cache(Kind::Lease, &ours, Shape::Whole, |to, _| to.tracker.lease_changed.notify_one())),
            nodes: cache(Kind::Node, &Scope { optional: true, ..all }, Shape::HostNode, |to, change| {
                to.host_node(change)
            }),
            cluster,
        }
    }

    fn cache<S: Side>(
        &mut self,
        cluster: &Arc<Cluster>,
        kind: Kind,
        scope: Scope,
        shape: Shape,
        observer: Observer<S::Name>,
    ) -> Arc<Cache<S>> {
        let (tracker, settings) = (self.tracker.clone(), self.settings.clone());
        let observer = move |change: &Change<S::Name>| {
            observer(&Dispatcher { tracker: &tracker, settings: &settings, kind }, change)
        };
        let cache = Cache::new(cluster, kind, scope, shape, observer);
        self.caches.push(cache.clone());
        cache
    }
}
