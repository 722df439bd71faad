//! Registers `metrics.k8s.io` in the virtual cluster, for as long as the host has it and podsyncer
//! can serve it.
//!
//! While an APIService is unavailable, no namespace finishes its deletion. So it is better absent
//! than broken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use engine::cache::Cache;
use engine::{Api, Builder, Controller, Error, Grace, Handle, Host, Parts, Reconcile, Virtual};
use kube::api::ListParams;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::{info, warn};
use translate::fields::{ConfigData, Json};
use translate::node::Endpoint;
use translate::resources::{API_SERVICE, POD_METRICS};
use translate::usage::metrics_api::{self, registration_key, service_key};
use translate::{Deletion, Key, Object, marks};

use crate::certificate::Certificate;
use crate::options::Options;
use crate::watches;

/// A Role can't watch the host's APIServices, so the host is asked this often.
const HOST_INTERVAL: Duration = Duration::from_secs(55);
/// How often the registration is checked.
const POLL_INTERVAL: Duration = Duration::from_secs(20);
/// How long the virtual API server may fail to reach us, and how long the API then stays away.
const UNAVAILABLE_LIMIT: Duration = Duration::from_secs(90);
const UNAVAILABLE_PAUSE: Duration = Duration::from_secs(600);

pub struct MetricsApi {
    endpoint: Endpoint,
    certificate: Arc<Certificate>,
    is_enabled: bool,
    on_host: Api<Host>,
    registrations: Api<Virtual>,
    services: Arc<Cache<Virtual>>,
    authentication: Arc<Cache<Virtual>>,
    /// This replica leads, and has yet to see that no APIService leads to it.
    may_be_registered: AtomicBool,
    /// [`metrics_api::disowning_patch`] is due.
    may_manage_fields: AtomicBool,
    unavailable: Grace,
    /// The last answer from the host, and when it was asked.
    host_has_it: Mutex<Option<(Option<bool>, Instant)>>,
}

impl MetricsApi {
    pub fn add(
        builder: &mut Builder,
        options: &Options,
        certificate: &Arc<Certificate>,
    ) -> Handle<Self> {
        builder.add(API_SERVICE, |builder, _| Self {
            endpoint: options.endpoint.clone(),
            certificate: certificate.clone(),
            // An ExternalName can't hold an IPv6 address.
            is_enabled: options.metrics_api && !options.endpoint.address.contains(':'),
            on_host: builder.api(POD_METRICS),
            registrations: builder.api(API_SERVICE),
            services: builder.watch(watches::SERVICES),
            authentication: builder.watch(watches::AUTHENTICATION),
            may_be_registered: AtomicBool::new(false),
            may_manage_fields: AtomicBool::new(false),
            unavailable: Grace::default(),
            host_has_it: Mutex::default(),
        })
    }

    /// Removes the registration, if this replica keeps it.
    pub async fn withdraw(&self, reason: &'static str) -> Result<(), Error> {
        if self.may_be_registered.load(Ordering::Relaxed) {
            if let Some(found) = self.find().await?.filter(metrics_api::is_ours) {
                self.registrations
                    .delete(&registration_key(), &Deletion::of(&found.metadata, reason))
                    .await?;
            }
            self.may_be_registered.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn find(&self) -> Result<Option<Object>, Error> {
        Ok(self.registrations.fetch(&registration_key()).await?)
    }

    /// Whether the API should be registered. None while the host's is failing, which changes
    /// nothing.
    async fn is_wanted(&self) -> Option<bool> {
        let published = self
            .authentication
            .get(&watches::authentication_key())
            .unwrap_or_default();
        if !self.is_enabled
            || published.field(ConfigData::data)["requestheader-client-ca-file"].is_blank()
        {
            return Some(false);
        }
        if let Some((answer, _)) = self
            .host_has_it
            .lock()
            .filter(|(_, asked)| asked.elapsed() < HOST_INTERVAL)
        {
            return answer;
        }
        let answer = match self
            .on_host
            .list("", ListParams::default().labels(marks::NO_POD), Parts::All)
            .await
        {
            Ok(_) => Some(true),
            Err(error) => matches!(error.code(), Some(403 | 404)).then_some(false),
        };
        *self.host_has_it.lock() = Some((answer, Instant::now()));
        answer
    }
}

/// Returns whether it had to write.
async fn ensure(
    api: &Api<Virtual>,
    key: &Key,
    spec: Value,
    found: Option<&Object>,
) -> Result<bool, Error> {
    let differs = !found.is_some_and(|found| {
        spec.entries()
            .all(|(field, value)| found.spec[field] == *value)
    });
    if differs {
        api.upsert(
            key,
            &json!({"metadata": {"name": key.name()}, "spec": spec}),
            found.map(|it| &it.metadata),
        )
        .await?;
        info!(kind = api.resource.plural, name = %key, "registered the metrics API");
    }
    Ok(differs)
}

impl Controller for MetricsApi {
    type Key = ();

    async fn reconcile(&self, (): &(), run: &Reconcile) -> Result<(), Error> {
        let is_wanted = self.is_wanted().await;
        if is_wanted == Some(false) {
            run.requeue_after(POLL_INTERVAL);
            return self.withdraw("podsyncer has no metrics to serve").await;
        }
        let found = self.find().await?;
        if found
            .as_ref()
            .map_or(is_wanted.is_some(), metrics_api::is_ours)
        {
            self.may_be_registered.store(true, Ordering::Relaxed);
            if found
                .as_ref()
                .is_none_or(|found| found.status.is_true("Available"))
            {
                self.unavailable.reset(&run.key);
            } else if self.unavailable.left(&run.key, UNAVAILABLE_LIMIT).is_none() {
                warn!(
                    "the virtual API server can't reach the metrics API; removing it for ten minutes"
                );
                run.requeue_after(UNAVAILABLE_PAUSE);
                return self.withdraw("the virtual API server can't reach it").await;
            }
            let service = self.services.get(&service_key());
            ensure(
                &self.services,
                &service_key(),
                metrics_api::service_spec(&self.endpoint),
                service.as_ref(),
            )
            .await?;
            let chain = self.certificate.authority();
            let ca_bundle = keys::covers(&chain, &[metrics_api::server_name()])
                .unwrap_or(false)
                .then(|| STANDARD.encode(chain));
            let spec = metrics_api::registration_spec(&self.endpoint, ca_bundle.as_deref());
            let key = registration_key();
            if ensure(&self.registrations, &key, spec, found.as_ref()).await? {
                self.may_manage_fields.store(true, Ordering::Relaxed);
            }
            if self.may_manage_fields.load(Ordering::Relaxed) {
                self.registrations
                    .merge(&key, "", &metrics_api::disowning_patch())
                    .await?;
                self.may_manage_fields.store(false, Ordering::Relaxed);
            }
        }
        run.requeue_after(POLL_INTERVAL);
        Ok(())
    }

    fn started(&self, queue: &engine::Queue<()>) {
        self.may_be_registered.store(true, Ordering::Relaxed);
        queue.add(&(), engine::Priority::Normal);
    }

    fn forget(&self, (): &()) {
        self.may_be_registered.store(false, Ordering::Relaxed);
    }
}
