//! Hand-written EndpointSlices. The host makes its own for a Service that has a selector.

mod host_ranges;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, Change, Record, State, Watch};
use engine::mirror::{Copier, Mirror};
use engine::{
    Builder, Controller, Error, Handle, Host, Index, Priority, Queue, Reconcile, Recorder, Shared,
    Virtual,
};
use k8s_openapi::api::core::v1::PodIP;
use serde::Deserialize;
use translate::config::IpNet;
use translate::resources::{ENDPOINT_SLICE, SERVICE};
use translate::service::endpoints;
use translate::{Config, HostName, Key, Object, Refusal, kinds, marks};

use self::host_ranges::HostRanges;
use super::as_written::as_written;
use super::referrers::Referrers;
use crate::watches;

/// How often an endpoint that is allowed only as the tenant's own pod is checked again.
pub const RECHECK_INTERVAL: Duration = Duration::from_secs(5);

const HAND_WRITTEN: Watch<Virtual> = Watch {
    labels: "endpointslice.kubernetes.io/managed-by!=endpointslice-controller.k8s.io",
    ..Watch::all(ENDPOINT_SLICE)
};

pub struct Slices {
    config: Arc<Config>,
    recorder: Arc<Recorder>,
    originals: Arc<Cache<Virtual>>,
    copies: Arc<Mirror<Host>>,
    services: Arc<Cache<Virtual>>,
    host_services: Arc<Cache<Host>>,
    host_pods: Arc<Cache<Host>>,
    referrers: Shared<Referrers>,
    by_service: Index<Key, Key>,
    copies_by_service: Index<HostName, HostName>,
    pods_by_address: Index<IpAddr, HostName>,
    host_nodes: Arc<Cache<Host>>,
    host_ranges: HostRanges,
}

impl Slices {
    pub fn add(
        builder: &mut Builder,
        config: &Arc<Config>,
        referrers: &Shared<Referrers>,
    ) -> Handle<Self> {
        let this = builder.add(ENDPOINT_SLICE, |builder, _| Self {
            config: config.clone(),
            recorder: builder.recorder.clone(),
            originals: builder.watch(HAND_WRITTEN),
            copies: Mirror::new(builder, &endpoints::DESCRIPTOR, watches::HOST_SLICES),
            services: builder.watch(watches::SERVICES),
            host_services: builder.watch(watches::HOST_SERVICES),
            host_pods: builder.watch(watches::HOST_PODS),
            referrers: referrers.clone(),
            by_service: Index::default(),
            copies_by_service: Index::default(),
            pods_by_address: Index::default(),
            host_nodes: builder.watch(watches::HOST_NODES),
            host_ranges: HostRanges::default(),
        });
        this.copies.enqueue_both(&this.originals, &this.queue);
        this.on(&this.originals, |this, _, change| {
            let [old, new] = change
                .records()
                .map(|slice| endpoints::service(&slice?.metadata()));
            this.by_service.replace(&change.name, old, new);
        });
        this.on(&this.copies, |this, _, change| {
            let [old, new] = change
                .records()
                .map(|slice| endpoints::host_service(&slice?.metadata()));
            this.copies_by_service.replace(&change.name, old, new);
        });
        this.on(&this.services, |this, queue, change| {
            this.enqueue_slices(queue, &change.name);
        });
        this.on(&this.host_services, |this, queue, change| {
            let service = change
                .versions()
                .find_map(|it| marks::original_key(&this.config, SERVICE, &it.metadata()));
            service.inspect(|service| this.enqueue_slices(queue, service));
            this.follow_ranges(queue, change, host_ranges::of_service);
        });
        this.on(&this.host_nodes, |this, queue, change| {
            this.follow_ranges(queue, change, host_ranges::of_node);
        });
        this.on(&this.host_pods, |this, queue, change| {
            this.follow_ranges(queue, change, host_ranges::of_pod);
            let [old, new] = change
                .records()
                .map(|pod| pod.map(addresses).unwrap_or_default());
            this.pods_by_address.replace(&change.name, old, new);
        });
        this
    }

    /// Whether the caches had room for every slice.
    pub fn is_complete(&self) -> bool {
        self.originals.is_complete() && self.copies.is_complete()
    }

    /// Whether the host is known to have no slice of ours for this Service, whatever the virtual
    /// cluster serves.
    pub fn has_no_copy_for(&self, service: &HostName) -> bool {
        matches!(self.copies.state(), State::Loaded | State::NotServed)
            && self.copies.is_complete()
            && self
                .copies
                .select(|_, slice| slice.mentions(service.as_str()))
                .is_empty()
    }

    /// Whether our slices for this Service, as the host has them, lead only to the tenant's own
    /// pods.
    pub fn may_expose(&self, service: &HostName) -> bool {
        let mut copies = self
            .copies_by_service
            .find(service)
            .into_iter()
            .filter_map(|name| self.copies.get(&name));
        copies.all(|mut copy| {
            endpoints::restrict(&self.config, &mut copy, true, |it| self.has_pod_at(it)).is_none()
        })
    }

    /// Why traffic to a Service could leave the tenant, by what the host has now and, if
    /// `looks_ahead`, is about to get.
    pub fn leak(
        &self,
        key: &Key,
        looks_ahead: bool,
        on_own_pod: impl Fn(),
    ) -> Option<&'static str> {
        let on_host = self.host_services.get(&self.config.host_name(SERVICE, key));
        let service = self.services.get(key).filter(|_| looks_ahead);
        let service = service.map(|service| as_written(&self.config, &self.host_services, service));
        let originals = self
            .by_service
            .find(key)
            .into_iter()
            .filter(|_| looks_ahead);
        let originals = originals.filter_map(|slice| self.originals.get(&slice));
        let copies = self
            .copies_by_service
            .find(&self.config.host_name(SERVICE, key));
        let slices: Vec<_> = originals
            .chain(copies.iter().filter_map(|name| self.copies.get(name)))
            .collect();
        let is_own_pod = |address| {
            on_own_pod();
            self.has_pod_at(address)
        };
        kinds::leads_outside(service.iter().chain(&on_host), slices.iter(), is_own_pod)
    }

    /// Has `observer` hear of each Service for which [`Self::leak`] may have changed, but for a
    /// pod's address.
    pub fn on_change(&self, observer: impl Fn(&Key) + Clone + Send + Sync + 'static) {
        let tell = observer.clone();
        let config = self.config.clone();
        self.services.subscribe(move |change| tell(&change.name));
        let tell = observer.clone();
        self.originals.subscribe(move |change| {
            change
                .versions()
                .filter_map(|it| endpoints::service(&it.metadata()))
                .for_each(|it| tell(&it));
        });
        let tell = observer.clone();
        let service_of =
            move |host: &Record| marks::original_key(&config, SERVICE, &host.metadata());
        self.host_services.subscribe(move |change| {
            change
                .versions()
                .filter_map(&service_of)
                .for_each(|it| tell(&it));
        });
        let services = self.host_services.clone();
        self.copies.subscribe(move |change| {
            let names = change
                .versions()
                .filter_map(|slice| endpoints::host_service(&slice.metadata()));
            names
                .filter_map(|name| marks::recorded_key(&services.record(&name)?.metadata()))
                .for_each(|it| observer(&it));
        });
    }

    /// The slices that name a Service, or whose copies still do.
    pub fn of_service(&self, service: &Key) -> BTreeSet<Key> {
        let copies = self
            .copies_by_service
            .find(&self.config.host_name(SERVICE, service));
        let original = |name| {
            marks::original_key(
                &self.config,
                ENDPOINT_SLICE,
                &self.copies.record(name)?.metadata(),
            )
        };
        copies
            .iter()
            .filter_map(original)
            .chain(self.by_service.find(service))
            .collect()
    }

    fn follow_ranges(
        &self,
        queue: &Queue<Key>,
        change: &Change<HostName>,
        read: fn(&Record) -> Vec<IpNet>,
    ) {
        if self.host_ranges.follow(change, read) {
            for (slice, _) in self.originals.select(|_, _| true) {
                queue.add(&slice, Priority::Normal);
            }
        }
    }

    fn enqueue_slices(&self, queue: &Queue<Key>, service: &Key) {
        self.of_service(service)
            .iter()
            .for_each(|slice| queue.add(slice, Priority::Normal));
    }

    /// Whether a Service takes traffic from outside, or is about to. None if it is not on the host:
    /// the cache holds only our own Services, and a slice for any other would draw its traffic.
    fn is_exposed(&self, key: &Key) -> Option<bool> {
        let on_host = self
            .host_services
            .get(&self.config.host_name(SERVICE, key))?;
        let service = self
            .services
            .get(key)
            .map(|service| as_written(&self.config, &self.host_services, service));
        Some(
            service
                .iter()
                .chain([&on_host])
                .any(|it| endpoints::is_exposed(&it.spec))
                || self.referrers.is_backend(key),
        )
    }

    /// The host decides, since a tenant can write any address in a virtual pod's status.
    fn is_own_pod(&self, run: &Reconcile, address: IpAddr) -> bool {
        // Pods come and go without queueing the slices that name them.
        run.requeue_after(RECHECK_INTERVAL);
        self.has_pod_at(address)
    }

    fn has_pod_at(&self, address: IpAddr) -> bool {
        let holders = self.pods_by_address.find(&address);
        holders
            .iter()
            .filter_map(|name| self.host_pods.get(name))
            .any(|pod| endpoints::is_address_of(&pod, address))
    }
}

/// One reconcile, which leaves out the endpoints that a slice may not name.
struct Restriction<'a> {
    slices: &'a Slices,
    run: &'a Reconcile,
}

impl Restriction<'_> {
    fn apply(&self, copy: &mut Object, is_exposed: bool) -> Option<Refusal> {
        endpoints::restrict_with(
            &self.slices.config,
            copy,
            is_exposed,
            |it| self.slices.is_own_pod(self.run, it),
            |it| self.slices.host_ranges.contain(it),
        )
    }
}

impl Copier for Restriction<'_> {
    fn copy(&self, original: &Object, _: Option<&Object>) -> Result<Option<Object>, Error> {
        let slices = self.slices;
        let Some(key) = endpoints::service(&original.metadata) else {
            return Ok(None);
        };
        let Some(is_exposed) = slices.is_exposed(&key) else {
            return Ok(None);
        };
        let mut copy = endpoints::host_slice(&slices.config, original, &key);
        if let Some(refusal) = self.apply(&mut copy, is_exposed) {
            // Just after a start every Service counts as a backend, which must not cost a slice its
            // endpoints.
            if !self.run.required && slices.referrers.is_loading_backends() {
                return Err(Error::Waiting("a cache is not loaded yet"));
            }
            slices
                .recorder
                .warn(ENDPOINT_SLICE, &original.metadata, &refusal);
            if let Some(service) = slices.services.get(&key) {
                slices.recorder.warn(SERVICE, &service.metadata, &refusal);
            }
        }
        Ok(Some(copy))
    }

    /// A tenant can make the host refuse every change, and must not keep an endpoint in that way.
    fn permitted(&self, _: &Object, mut copy: Object) -> Option<Object> {
        let service = self
            .slices
            .host_services
            .record(&endpoints::host_service(&copy.metadata)?)?;
        self.apply(
            &mut copy,
            self.slices
                .is_exposed(&marks::recorded_key(&service.metadata())?)?,
        );
        Some(copy)
    }
}

impl Controller for Slices {
    type Key = Key;

    async fn reconcile(&self, key: &Key, run: &Reconcile) -> Result<(), Error> {
        self.copies
            .follow(
                run,
                key,
                &self.originals,
                &Restriction { slices: self, run },
            )
            .await
            .map(drop)
    }

    fn forget(&self, key: &Key) {
        self.copies.forget(key);
    }
}

fn addresses(host_pod: &Record) -> Vec<IpAddr> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Status {
        #[serde(rename = "podIP")]
        first: String,
        #[serde(rename = "podIPs")]
        all: Vec<PodIP>,
    }
    let Status { first, all } = host_pod.status_as();
    all.into_iter()
        .map(|one| one.ip)
        .chain([first])
        .filter_map(|address| address.parse().ok())
        .collect()
}
