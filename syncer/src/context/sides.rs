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
    pub mutating_webhooks: Arc<Cache<Virtual>>,
    /// Only ours. Empty under the first release's ClusterRole.
    pub validating_webhooks: Arc<Cache<Virtual>>,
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
            pods: cache(Kind::Pod, all(), Shape::Whole, Dispatcher::virtual_pod),
            config_maps: cache(Kind::ConfigMap, all(), Shape::Identity, Dispatcher::needed),
            secrets: cache(Kind::Secret, all(), Shape::Identity, Dispatcher::needed),
            services: cache(Kind::Service, all(), Shape::Whole, Dispatcher::service),
            slices: cache(Kind::EndpointSlice, hand_written, Shape::Whole, Dispatcher::slice),
            claims: cache(Kind::PersistentVolumeClaim, all(), Shape::Whole, Dispatcher::claim),
            volumes: cache(Kind::PersistentVolume, ours.clone(), Shape::Whole, Dispatcher::volume),
            budgets: budgets.then(|| cache(Kind::PodDisruptionBudget, all(), Shape::Whole, Dispatcher::synced)),
            namespaces: cache(Kind::Namespace, all(), Shape::Metadata, Dispatcher::namespace),
            nodes: cache(Kind::Node, all(), Shape::Whole, Dispatcher::synced),
            mutating_webhooks: cache(
                Kind::MutatingWebhookConfiguration,
                ours.clone(),
                Shape::Whole,
                Dispatcher::synced,
            ),
            validating_webhooks: cache(
                Kind::ValidatingWebhookConfiguration,
                Scope { optional: true, ..ours },
                Shape::Whole,
                Dispatcher::synced,
            ),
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
        cache(Kind::Event, &all, Shape::Fleeting, Dispatcher::host_event);
        let copy: Observer<HostName> = Dispatcher::host_copy;
        HostSide {
            pods: cache(Kind::Pod, &ours, Shape::HostPod, Dispatcher::host_pod),
            config_maps: cache(Kind::ConfigMap, &ours, Shape::Metadata, copy),
            secrets: cache(Kind::Secret, &ours, Shape::Metadata, copy),
            services: cache(Kind::Service, &ours, Shape::Whole, copy),
            slices: cache(Kind::EndpointSlice, &ours, Shape::Whole, copy),
            claims: cache(Kind::PersistentVolumeClaim, &ours, Shape::Whole, Dispatcher::host_claim),
            budgets: budgets.then(|| cache(Kind::PodDisruptionBudget, &ours, Shape::Whole, copy)),
            leases: elects
                .then(|| cache(Kind::Lease, &ours, Shape::Whole, |to, _| to.tracker.lease_changed.notify_one())),
            nodes: cache(Kind::Node, &Scope { optional: true, ..all }, Shape::HostNode, Dispatcher::host_node),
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
        let dispatcher = Dispatcher { tracker: self.tracker.clone(), settings: self.settings.clone(), kind };
        let cache = Cache::new(cluster, kind, scope, shape, move |change| observer(&dispatcher, change));
        self.caches.push(cache.clone());
        cache
    }
}
