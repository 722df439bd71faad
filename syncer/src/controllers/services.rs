//! Services go down; their addresses and load balancers come up.

mod ranges;
mod repair;
mod reserve;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use engine::cache::Cache;
use engine::mirror::Mirror;
use engine::{
    Api, Builder, Controller, Error, Handle, Host, Priority, Queue, Reconcile, Recorder, Shared,
    Virtual, clock, cluster,
};
use k8s_openapi::api::core::v1::ServiceSpec;
use model::Side;
use translate::message::NameMap;
use translate::resources::{SERVICE, SERVICE_RANGE};
use translate::service::{self, Reserved, addresses, balancer, parking};
use translate::usage::metrics_api;
use translate::{Config, Key, Object, Refusal};

pub use self::ranges::is_out_of_range;
pub use self::reserve::reserve;
use super::as_written::as_written;
use super::referrers::Referrers;
use super::slices::Slices;
use crate::watches;

/// How many times a taken address is asked for. An API server frees one only after it reports the
/// Service's deletion.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/registry/core/service/storage/storage.go>
const ATTEMPTS: u32 = 4;

pub struct Services {
    config: Arc<Config>,
    recorder: Arc<Recorder>,
    queue: Queue<Key>,
    pub originals: Arc<Cache<Virtual>>,
    pub copies: Arc<Mirror<Host>>,
    /// Not waited for: Services, and so pods, work on a server that has no EndpointSlices.
    slices: Handle<Slices>,
    referrers: Shared<Referrers>,
    ranges: Api<Virtual>,
    /// The host has allocated an address or port that the virtual cluster can't show.
    ranges_differ: AtomicBool,
}

impl Services {
    pub fn add(
        builder: &mut Builder,
        config: &Arc<Config>,
        slices: &Handle<Slices>,
        referrers: &Shared<Referrers>,
    ) -> Handle<Self> {
        builder.add(SERVICE, |builder, queue| {
            let originals = builder.watch(watches::SERVICES);
            let copies = Mirror::new(builder, &service::DESCRIPTOR, watches::HOST_SERVICES);
            copies.enqueue_both(&originals, queue);
            let config = config.clone();
            let recorder = builder.recorder.clone();
            let queue = queue.clone();
            let slices = slices.clone();
            Self {
                config,
                recorder,
                queue,
                originals,
                copies,
                slices,
                referrers: referrers.clone(),
                ranges: builder.api(SERVICE_RANGE),
                ranges_differ: AtomicBool::new(false),
            }
        })
    }

    /// Brings the host's copy up to date. It asks for the virtual address and ports, and gives up
    /// each that is refused.
    async fn send(&self, run: &Reconcile) -> Result<Option<Object>, Error> {
        let config = &*self.config;
        let reserved = Reserved::of(&run.key);
        let pair = self
            .originals
            .shared(&run.key)
            .zip(self.copies.shared(&self.copies.name_of(&run.key)));
        if pair.is_some_and(|(original, copy)| parking::has_spent_record(&original, &copy)) {
            // The record is about to go. If only the cache is behind, a parked Service would then
            // lose its copy.
            self.originals.fetch(&run.key).await?;
        }
        self.restrict_slices(&run.key).await?;
        let mut rejected = Vec::new();
        loop {
            let wanted = |original: Option<&Object>, found: Option<&Object>| {
                let written = original.map(|original| parking::as_written(original.clone(), found));
                let mut wanted = match reserved {
                    Some(Reserved::Api) => Some(service::keep_selecting(
                        Reserved::Api.host_service(config, written.as_ref()),
                        found,
                    )),
                    Some(Reserved::Dns) => Some(service::keep_class(
                        Reserved::Dns.host_service(config, written.as_ref()),
                        found,
                    )),
                    None => written.as_ref().map(|it| {
                        service::keep_class(
                            service::keep_selecting(service::host_service(config, it), found),
                            found,
                        )
                    }),
                };
                if let (Some(wanted), Some(written)) = (&mut wanted, &written)
                    && reserved != Some(Reserved::Api)
                {
                    balancer::keep_running(config, written, found, wanted)?;
                }
                let is_alias = |service: Option<&Object>| {
                    service.is_some_and(|it| service::is_external_name(&it.spec))
                };
                if is_alias(wanted.as_ref())
                    && !is_alias(found)
                    && self.referrers.is_backend(&run.key)
                {
                    let message = "the Service can't become an ExternalName while a copy on the host still refers to it";
                    return Err(Error::blocked(Refusal::POLICY, message));
                }
                if let (Some(wanted), Some(original), Some(found)) = (&mut wanted, original, found)
                {
                    parking::keep_record(wanted, original, found);
                }
                // An ExternalName may name node ports, but holds none.
                let holder = found.filter(|_| !is_alias(found));
                Ok(wanted
                    .map(|wanted| addresses::drop_rejected_allocations(wanted, holder, &rejected)))
            };
            let outcome = self
                .copies
                .sync(run, &run.key, &self.originals, wanted)
                .await;
            let fields = outcome
                .as_ref()
                .err()
                .and_then(Error::api)
                .map(rejected_allocations)
                .unwrap_or_default();
            if fields.iter().all(|field| rejected.contains(field)) {
                return outcome;
            } else if reserved.is_none() && self.is_held_by_orphan(&run.key) {
                return Err(Error::Waiting(
                    "a deleted Service's copy still holds the address or port",
                ));
            } else if !run.required && run.failures < ATTEMPTS {
                return Err(Error::Waiting(
                    "the host may be about to free the address or port",
                ));
            }
            rejected.extend(fields);
        }
    }

    /// What an exposed Service may not lead to is taken away before it is exposed.
    async fn restrict_slices(&self, key: &Key) -> Result<(), Error> {
        let original = self
            .originals
            .get(key)
            .map(|service| as_written(&self.config, &self.copies, service));
        if !original.is_some_and(|original| service::endpoints::is_exposed(&original.spec)) {
            return Ok(());
        } else if !(self.slices.is_ready() && self.slices.is_complete()) {
            let is_safe = self.slices.has_no_copy_for(&self.copies.name_of(key));
            return if is_safe {
                Ok(())
            } else {
                Err(Error::Waiting(
                    "the Service's EndpointSlices can't be checked",
                ))
            };
        }
        for slice in self.slices.of_service(key) {
            match self.slices.require(&slice).await {
                // What counts is the slice that the host has, and not the edit that it refuses.
                Err(error)
                    if error.is_final() && self.slices.may_expose(&self.copies.name_of(key)) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Whether what this Service asks for is about to be free: held by one of our copies whose
    /// original is gone.
    fn is_held_by_orphan(&self, key: &Key) -> bool {
        let asked = self
            .originals
            .get(key)
            .map(|it| addresses::held(&it.spec))
            .unwrap_or_default();
        let holders = self
            .copies
            .select(|_, record| repair::holds_any(record, &asked));
        let mut originals = holders.iter().filter_map(|(_, it)| {
            translate::marks::original_key(&self.config, SERVICE, &it.metadata())
        });
        originals.any(|key| Reserved::of(&key).is_none() && self.originals.version(&key).is_none())
    }
}

impl Controller for Services {
    type Key = Key;

    async fn reconcile(&self, key: &Key, run: &Reconcile) -> Result<(), Error> {
        if *key == metrics_api::service_key() {
            return Ok(());
        }
        self.recover_parked(key).await?;
        let (copy, mut outcome) = match self.send(run).await {
            Ok(copy) => (copy, Ok(())),
            Err(error) => (None, Err(error)),
        };
        // Pods have the addresses of the reserved Services, so those never go.
        if let (Err(error), None) = (&outcome, Reserved::of(key)) {
            let permitted = |_: &Object, copy| Some(service::permitted(&self.config, copy));
            self.copies
                .after_failure(run, key, &self.originals, error, permitted)
                .await?;
        }
        // Another Service may have taken the name meanwhile.
        let is_pair = |(original, copy): &(Object, &Object)| {
            translate::marks::is_copy_of(&self.config, &copy.metadata, &original.metadata.uid)
        };
        if let Some((original, copy)) = self.originals.get(key).zip(copy.as_ref()).filter(is_pair) {
            outcome = self.repair(run, original, copy).await;
        }
        // A refused change does not stop the status.
        let mut copy = copy.or_else(|| Some(self.copies.cached_pair(key, &self.originals)?.1));
        let Some(original) = self.originals.get(key) else {
            return outcome;
        };

        let omitted = service::omissions(&self.config, &original, copy.as_ref()).next();
        if copy
            .as_ref()
            .is_some_and(|copy| service::lacks_shown_address(&original, copy))
        {
            // Either the host has withdrawn its address, or this one is from a controller of the
            // tenant's, and stays.
            let stored = self
                .originals
                .cluster
                .get_as(&self.originals.path(key, ""))
                .await?;
            copy.take_if(|_| !service::wrote_shown_address(&stored));
        }

        let refusal = match &outcome {
            Ok(()) => omitted,
            Err(error) => match error.refusal(&NameMap::new(
                &self.config,
                SERVICE,
                &original.metadata,
                None,
            )) {
                None => return outcome,
                refusal => refusal,
            },
        };
        if let Some(patch) =
            service::status_patch(&original, copy.as_ref(), refusal.as_ref(), clock::now())
        {
            self.originals.merge(key, "status", &patch).await?;
            run.wrote_to(Side::Virtual);
            refusal.inspect(|refusal| self.recorder.warn(SERVICE, &original.metadata, refusal));
        }
        outcome
    }

    fn started(&self, queue: &Queue<Key>) {
        for reserved in [Reserved::Api, Reserved::Dns] {
            queue.add(&reserved.key(), Priority::Normal);
        }
    }

    fn forget(&self, key: &Key) {
        self.copies.forget(key);
    }
}

/// The fields whose address or port a server would not allocate.
fn rejected_allocations(error: &cluster::Error) -> Vec<String> {
    let fields = error
        .causes()
        .map(|cause| cause.field.as_str())
        .filter(|field| addresses::is_allocation(field));
    // An API server reports this one as an internal error, which names no field.
    // https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/registry/core/service/storage/alloc.go
    let health_check = error
        .message()
        .contains("HealthCheck NodePort")
        .then_some("spec.healthCheckNodePort");
    fields.chain(health_check).map(String::from).collect()
}

/// The host's address for the virtual API server or DNS.
pub async fn reserved_address(
    services: &Handle<Services>,
    reserved: Reserved,
) -> Result<String, Error> {
    let name = services.copies.name_of(&reserved.key());
    let cached = || {
        services
            .copies
            .record(&name)?
            .spec_as::<ServiceSpec>()
            .cluster_ip
    };
    if let Some(address) = cached() {
        return Ok(address);
    }
    let outcome = services.require(&reserved.key()).await;
    cached().ok_or_else(|| {
        outcome
            .err()
            .unwrap_or(Error::Waiting("a reserved Service is missing on the host"))
    })
}
