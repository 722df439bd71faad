//! Carries out [`translate::admission::exemption`]. The tenant's webhooks have no cache, since this
//! is seldom needed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use engine::cache::Cache;
use engine::{
    Api, Builder, Controller, Error, Host, Parts, Priority, Queue, Reconcile, Recorder, Virtual,
};
use kube::api::ListParams;
use model::Side;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tracing::info;
use translate::admission::exemption;
use translate::fields::Json;
use translate::resources::{MUTATING_WEBHOOK, SERVICE, VALIDATING_WEBHOOK};
use translate::service::{Reserved, endpoints};
use translate::{Config, HostName, Key, Object, Refusal};

use crate::watches;

pub struct Exemptions {
    config: Arc<Config>,
    recorder: Arc<Recorder>,
    configurations: [Api<Virtual>; 2],
    services: Arc<Cache<Virtual>>,
    host_services: Arc<Cache<Host>>,
    host_slices: Arc<Cache<Host>>,
    /// A webhook may be in its own way: this replica has begun to lead, or one of its writes could
    /// not reach one.
    is_needed: Arc<AtomicBool>,
    /// The copies of the Services whose webhooks have an exemption.
    awaited: Mutex<BTreeSet<HostName>>,
}

impl Exemptions {
    pub fn add(builder: &mut Builder, config: &Arc<Config>) {
        let this = builder.add(VALIDATING_WEBHOOK, |builder, _| Self {
            config: config.clone(),
            recorder: builder.recorder.clone(),
            configurations: [MUTATING_WEBHOOK, VALIDATING_WEBHOOK]
                .map(|resource| builder.api(resource)),
            services: builder.watch(watches::SERVICES),
            host_services: builder.watch(watches::HOST_SERVICES),
            host_slices: builder.watch(watches::HOST_SLICES),
            is_needed: Arc::default(),
            awaited: Mutex::default(),
        });
        this.on(&this.services, |this, queue, change| {
            this.changed(queue, &this.config.host_name(SERVICE, &change.name));
        });
        this.on(&this.host_services, |this, queue, change| {
            this.changed(queue, &change.name);
        });
        this.on(&this.host_slices, |this, queue, change| {
            if let Some(service) = endpoints::host_service(&change.new.metadata()) {
                this.changed(queue, &service);
            }
        });
        let is_needed = this.is_needed.clone();
        let queue = this.queue.clone();
        builder.cluster(Side::Virtual).on_failure(move |error| {
            if exemption::is_unreachable(error.message()) {
                is_needed.store(true, Ordering::Relaxed);
                queue.add(&(), Priority::Normal);
            }
        });
    }

    fn changed(&self, queue: &Queue<()>, service: &HostName) {
        if self.awaited.lock().contains(service) {
            queue.add(&(), Priority::Normal);
        }
    }

    /// The webhook's Service, if it is down.
    fn down_service(&self, webhook: &Value) -> Option<Object> {
        let key = exemption::service_of(webhook)?;
        let shown = self.services.get(&key)?;
        let name = self.config.host_name(SERVICE, &key);
        let slices = self
            .host_slices
            .select(|_, it| endpoints::host_service(&it.metadata()).as_ref() == Some(&name));
        let slices: Vec<_> = slices.iter().map(|(_, slice)| slice.open()).collect();
        let is_down = exemption::is_down(&shown, self.host_services.get(&name).as_ref(), &slices);
        self.awaited.lock().extend(is_down.then_some(name));
        is_down.then_some(shown)
    }

    /// Notes the Services that are `down`, and returns the configurations that have an exemption or
    /// should.
    async fn survey(
        &self,
        api: &Api<Virtual>,
        is_needed: bool,
        down: &mut BTreeMap<Key, Object>,
    ) -> Result<Vec<Key>, Error> {
        let mut concerned = Vec::new();
        let note = |configuration: Object| {
            let webhooks = configuration.field("webhooks").elements();
            let webhooks =
                webhooks.filter(|webhook| is_needed || exemption::has_exemption(webhook));
            let services: Vec<_> = webhooks
                .filter_map(|webhook| self.down_service(webhook))
                .collect();
            if !services.is_empty() || exemption::exempted(&configuration).next().is_some() {
                concerned.push(configuration.metadata.key());
            }
            down.extend(
                services
                    .into_iter()
                    .map(|service| (service.metadata.key(), service)),
            );
            ControlFlow::Continue(())
        };
        api.visit("", ListParams::default(), Parts::All, note)
            .await?;
        Ok(concerned)
    }

    /// The configuration's `webhooks`, if they should change, and the Services that are the reason
    /// for an exemption.
    fn wanted(
        &self,
        configuration: &Object,
        is_needed: bool,
        start: &[Object],
    ) -> Option<(Value, Vec<Object>)> {
        let mut webhooks = configuration.field("webhooks").items().to_vec();
        let mut services = Vec::new();
        for webhook in webhooks
            .iter_mut()
            .filter(|webhook| is_needed || exemption::has_exemption(webhook))
        {
            let down = self.down_service(webhook);
            exemption::set(webhook, down.is_some().then_some(start));
            services.extend(down);
        }
        (webhooks != configuration.field("webhooks").items()).then(|| (webhooks.into(), services))
    }

    async fn update_all(&self, is_needed: bool) -> Result<(), Error> {
        let [mutating, validating] = &self.configurations;
        let mut down = BTreeMap::new();
        let of_mutating = self.survey(mutating, is_needed, &mut down).await?;
        let of_validating = self.survey(validating, is_needed, &mut down).await?;
        let start: Vec<_> = down
            .into_values()
            .chain(self.services.get(&Reserved::Dns.key()))
            .collect();
        let outcome = self.update(mutating, of_mutating, is_needed, &start).await;
        outcome.and(
            self.update(validating, of_validating, is_needed, &start)
                .await,
        )
    }

    async fn update(
        &self,
        api: &Api<Virtual>,
        keys: Vec<Key>,
        is_needed: bool,
        start: &[Object],
    ) -> Result<(), Error> {
        for key in keys {
            let Some(found) = api.fetch(&key).await? else {
                continue;
            };
            let Some((webhooks, services)) = self.wanted(&found, is_needed, start) else {
                continue;
            };
            match api
                .upsert(&key, &json!({"webhooks": webhooks}), Some(&found.metadata))
                .await
            {
                // A server from before 1.28 drops match conditions.
                Err(error) if error.is_paced() && !services.is_empty() => continue,
                written => written?,
            };
            info!(configuration = %key, down = services.len(), "updated the exemptions of a tenant's webhooks");
            let message = format!(
                "this Service is down, so until it is back, the webhooks of {key} are not asked about podsyncer's and \
                 the control plane's own requests, or about the pods that webhooks need to start"
            );
            for service in services {
                self.recorder.warn(
                    SERVICE,
                    &service.metadata,
                    &Refusal::new("WebhookStarting", &message),
                );
            }
        }
        Ok(())
    }
}

impl Controller for Exemptions {
    type Key = ();

    async fn reconcile(&self, (): &(), _: &Reconcile) -> Result<(), Error> {
        let is_needed = self.is_needed.swap(false, Ordering::Relaxed);
        self.awaited.lock().clear();
        let outcome = self.update_all(is_needed).await;
        self.is_needed
            .fetch_or(is_needed && outcome.is_err(), Ordering::Relaxed);
        outcome
    }

    fn started(&self, queue: &Queue<()>) {
        self.is_needed.store(true, Ordering::Relaxed);
        queue.add(&(), Priority::Normal);
    }
}
