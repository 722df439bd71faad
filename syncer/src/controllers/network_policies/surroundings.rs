//! Reads from the caches what the policies depend on besides each other.

use std::sync::Arc;

use engine::cache::{Cache, Change, Record, Watch};
use engine::{Builder, Host, Shared, Virtual};
use parking_lot::Mutex;
use serde_json::Value;
use translate::json::Json;
use translate::kinds::Draft;
use translate::kinds::network_policy::{ApiServer, Backends, Enforced, Exposure, Network};
use translate::resources::{ENDPOINT_SLICE, SERVICE};
use translate::service::{Reserved, endpoints};
use translate::{Config, HostName, Key, Object, marks};

use crate::controllers::from_host;
use crate::controllers::referrers::Referrers;
use crate::watches;

pub struct Surroundings {
    config: Arc<Config>,
    host_services: Arc<Cache<Host>>,
    host_slices: Arc<Cache<Host>>,
    shared: Vec<SharedService>,
    pods: Arc<Cache<Virtual>>,
    referrers: Shared<Referrers>,
    /// The exposures that depend on the names of their pods' ports.
    learning: Mutex<Vec<Exposure>>,
}

/// A Service that the host shares.
struct SharedService {
    service: Arc<Cache<Host>>,
    /// Only those that were written by hand, or mirrored from such Endpoints.
    slices: Arc<Cache<Host>>,
}

impl SharedService {
    fn new(builder: &mut Builder, source: &Key) -> Self {
        let service = from_host::named(SERVICE, source);
        let slices = Watch {
            namespace: service.namespace,
            labels: endpoints::hand_written_for(source.name()).leak(),
            optional: true,
            ..Watch::all(ENDPOINT_SLICE)
        };
        Self {
            service: builder.watch(service),
            slices: builder.watch(slices),
        }
    }

    fn rules(&self) -> Vec<Value> {
        let Some((_, service)) = self.service.select(|_, _| true).pop() else {
            return Vec::new();
        };
        let slices = self.slices.select(|_, _| true);
        let by_address = slices
            .iter()
            .filter_map(|(_, slice)| Network::rule_for_slice(&slice.open()));
        by_address
            .chain(Network::rule_for(&service.open()))
            .collect()
    }
}

impl Surroundings {
    pub fn new(
        builder: &mut Builder,
        config: &Arc<Config>,
        referrers: &Shared<Referrers>,
    ) -> Arc<Self> {
        let shares = config.sync.from_host.services.iter();
        Arc::new(Self {
            config: config.clone(),
            host_services: builder.watch(watches::HOST_SERVICES),
            host_slices: builder.watch(watches::HOST_SLICES),
            shared: shares
                .map(|it| SharedService::new(builder, &it.source()))
                .collect(),
            pods: builder.watch(watches::PODS),
            referrers: referrers.clone(),
            learning: Mutex::default(),
        })
    }

    /// Has `observer` hear whenever [`Self::network`] or [`Self::exposures`] may have changed.
    pub fn on_change(self: &Arc<Self>, observer: impl Fn() + Clone + Send + Sync + 'static) {
        let follow = |cache: &Cache<Host>, matters: fn(&Self, &HostName, &Record) -> bool| {
            let this = self.clone();
            let observer = observer.clone();
            cache.subscribe(move |change| {
                if change.versions().any(|it| matters(&this, &change.name, it)) {
                    observer();
                }
            });
        };
        follow(&self.host_slices, |this, _, slice| {
            endpoints::leads_to_api(&this.config, &slice.metadata())
        });
        follow(&self.host_services, |this, name, service| {
            *name == this.host_name(Reserved::Dns) || this.may_be_exposed(service)
        });
        for shared in &self.shared {
            follow(&shared.service, |_, _, _| true);
            follow(&shared.slices, |_, _, _| true);
        }
        if !Exposure::is_on(&self.config) {
            return;
        }
        for cache in self.referrers.copies() {
            follow(&cache, |_, _, copy| has_backends(copy));
        }
        let this = self.clone();
        self.pods.subscribe(move |change| {
            if this.learn(change) {
                observer();
            }
        });
    }

    /// `own` are the operator's policies in the host namespace.
    pub fn network(&self, own: &[Object]) -> Network {
        let dns = self.host_services.get(&self.host_name(Reserved::Dns));
        Network {
            api: self.api_server(),
            dns_ports: dns.unwrap_or_default().spec["ports"].items().to_vec(),
            shared: self.shared.iter().flat_map(SharedService::rules).collect(),
            confined: Network::confined_by(&self.config, own),
        }
    }

    /// None while it is too early to tell.
    pub fn exposures(&self, policies: &[Enforced]) -> Option<Vec<Exposure>> {
        if !Exposure::is_on(&self.config) {
            return Some(Vec::new());
        }
        if self.referrers.is_loading_backends() {
            return None;
        }
        let mut backends = Backends::default();
        for cache in self.referrers.copies() {
            for (_, copy) in cache.select(|_, copy| has_backends(copy)) {
                backends.add(&self.config, &copy.open());
            }
        }
        let services = self.host_services.select(|_, _| true);
        let mut exposures: Vec<_> = services
            .iter()
            .filter_map(|(_, it)| Exposure::of(&self.config, &it.open(), &backends))
            .collect();
        let mut learning: Vec<_> = exposures
            .iter_mut()
            .filter(|it| it.depends_on_pods(policies))
            .collect();
        // Before the pods are read, so that no new one can fall between the two.
        *self.learning.lock() = learning.iter().map(|it| Exposure::clone(it)).collect();
        for exposure in &mut learning {
            for (_, pod) in self.pods.in_namespace(&exposure.service.namespace) {
                exposure.learn(&pod.shared());
            }
        }
        *self.learning.lock() = learning.iter().map(|it| Exposure::clone(it)).collect();
        Some(exposures)
    }

    fn learn(&self, change: &Change<Key>) -> bool {
        let mut is_new = false;
        if let Some(pod) = change.present() {
            for exposure in self.learning.lock().iter_mut() {
                is_new |= exposure.learn(&pod.shared());
            }
        }
        is_new
    }

    fn may_be_exposed(&self, service: &Record) -> bool {
        let is_backend = |key: Key| self.referrers.is_backend(&key);
        Exposure::is_on(&self.config)
            && (endpoints::is_exposed(&service.spec_as::<Value>())
                || marks::recorded_key(&service.metadata()).is_some_and(is_backend))
    }

    fn host_name(&self, service: Reserved) -> HostName {
        self.config.host_name(SERVICE, &service.key())
    }

    fn api_server(&self) -> ApiServer {
        let service = self.host_services.get(&self.host_name(Reserved::Api));
        let slices = self
            .host_slices
            .select(|_, slice| endpoints::leads_to_api(&self.config, &slice.metadata()));
        let slices: Vec<Object> = slices.iter().map(|(_, slice)| slice.open()).collect();
        let port = slices
            .iter()
            .find_map(|slice| slice.field("ports")[0]["port"].as_u64()?.try_into().ok());
        ApiServer {
            service: service.and_then(|it| it.spec["clusterIP"].text().parse().ok()),
            endpoints: slices
                .iter()
                .flat_map(|slice| slice.field("endpoints").elements())
                .filter_map(|it| it["addresses"][0].text().parse().ok())
                .collect(),
            // While the API server restarts, its slice has no port.
            port: self.config.api_pods.as_ref().map(|it| it.port).or(port),
        }
    }
}

fn has_backends(copy: &Record) -> bool {
    Draft::backends_of(&copy.metadata()).next().is_some()
}
