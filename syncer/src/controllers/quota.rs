//! Holds the tenant to its number of host objects, and shows it that and the chart's quota.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::{Cache, State, Watch};
use engine::cluster::ObjectLimits;
use engine::{Builder, Controller, Error, Host, Priority, Reconcile, Virtual};
use model::Side;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;
use translate::quota::{self, Allowance};
use translate::resources::QUOTA;
use translate::{HostName, marks, pairing};

use crate::options::Options;
use crate::watches;

/// The use changes with every pod, and nobody needs to see each step.
const PAUSE: Duration = Duration::from_secs(5);

/// Only the chart grants this and the next, and nothing else depends on them.
const ON_HOST: Watch<Host> = Watch {
    labels: "podsyncer.dev/component=tenant",
    optional: true,
    ..Watch::all(QUOTA)
};
const SHOWN: Watch<Virtual> = Watch {
    namespace: "kube-system",
    optional: true,
    ..Watch::all(QUOTA)
};

pub struct Quota {
    limits: BTreeMap<String, usize>,
    /// The host's record of the pairing.
    record: HostName,
    config_maps: Arc<Cache<Host>>,
    counted: [Arc<Cache<Host>>; 5],
    on_host: Arc<Cache<Host>>,
    shown: Arc<Cache<Virtual>>,
    not_before: Mutex<Instant>,
}

impl Quota {
    pub fn add(builder: &mut Builder, options: &Options) {
        let limits = &options.host_limits;
        // A chart whose quota was switched off may have shown one before.
        if limits.is_empty() && options.control_plane.is_none() {
            return;
        }
        builder.cluster(Side::Host).limit_objects(ObjectLimits {
            counts: limits.clone(),
            reserve: quota::reserve,
        });
        let counted = [
            watches::HOST_PODS,
            watches::HOST_SECRETS,
            watches::HOST_CONFIG_MAPS,
            watches::HOST_SERVICES,
            watches::HOST_SLICES,
        ];
        let this = builder.add(QUOTA, |builder, _| Self {
            limits: limits.clone(),
            record: pairing::HostRecord::name(&options.config),
            config_maps: builder.watch(watches::HOST_CONFIG_MAPS),
            counted: counted.map(|watch| builder.watch(watch)),
            on_host: builder.watch(ON_HOST),
            shown: builder.watch(SHOWN),
            not_before: Mutex::new(Instant::now()),
        });
        this.on(&this.shown, |_, queue, _| queue.add(&(), Priority::Bulk));
        for cache in this.counted.iter().chain([&this.on_host]) {
            this.on(cache, |_, queue, _| queue.add(&(), Priority::Bulk));
        }
    }

    fn status(&self) -> Value {
        let held = |cache: &Arc<Cache<Host>>| {
            let (resource, limit) = self.limits.get_key_value(cache.resource.plural)?;
            let hard = (*limit).into();
            let used = cache.in_use().into();
            Some((resource.clone(), Allowance { hard, used }))
        };
        let quotas = self.on_host.select(|_, _| true);
        let quotas: Vec<_> = quotas.iter().map(|(_, quota)| quota.open()).collect();
        quota::shown_status(&quotas, self.counted.iter().filter_map(held).collect())
    }

    /// Tells `podsyncer list` which limits are reached, since no ResourceQuota shows that. Returns
    /// whether that has changed.
    async fn publish(&self) -> Result<bool, Error> {
        let Some(record) = self.config_maps.get(&self.record) else {
            return Ok(false);
        };
        let reached = |cache: &Arc<Cache<Host>>| {
            let (resource, limit) = self.limits.get_key_value(cache.resource.plural)?;
            (*limit > 0 && cache.in_use() >= *limit).then(|| format!("{resource}={limit}"))
        };
        let reached: Vec<_> = self.counted.iter().filter_map(reached).collect();
        let reached = (!reached.is_empty()).then(|| reached.join(","));
        if record.metadata.annotation(marks::LIMITS_REACHED) == reached.as_deref() {
            return Ok(false);
        }
        let annotations = json!({marks::LIMITS_REACHED: reached});
        let patch = json!({"metadata": {"uid": record.metadata.uid, "annotations": annotations}});
        self.config_maps.merge(&self.record, "", &patch).await?;
        Ok(true)
    }

    /// Returns whether anything had to be written.
    async fn show(&self, status: &Value) -> Result<bool, Error> {
        let key = quota::shown_key();
        let found = self.shown.get(&key);
        let metadata = found.as_ref().map(|it| it.metadata.clone());
        let found = found.unwrap_or_default();
        let limits = quota::patch(&found.spec["hard"], &status["hard"]);
        if let Some(hard) = &limits {
            let object = json!({"metadata": {"name": key.name()}, "spec": {"hard": hard}});
            self.shown.upsert(&key, &object, metadata.as_ref()).await?;
        }
        let changes = ["hard", "used"].into_iter().filter_map(|part| {
            quota::patch(&found.status[part], &status[part]).map(|patch| (part, patch))
        });
        let changes: BTreeMap<_, _> = changes.collect();
        if !changes.is_empty() {
            let patch = json!({"status": changes});
            self.shown.merge(&key, "status", &patch).await?;
        }
        Ok(limits.is_some() || !changes.is_empty())
    }
}

impl Controller for Quota {
    type Key = ();

    async fn reconcile(&self, (): &(), run: &Reconcile) -> Result<(), Error> {
        let left = self.not_before.lock().duration_since(Instant::now());
        if !left.is_zero() {
            run.requeue_after(left);
        } else if self.shown.state() != State::Loaded {
            // No change reports that an empty list has become readable.
            run.requeue_after(PAUSE);
        } else {
            let was_published = self.publish().await?;
            if self.show(&self.status()).await? || was_published {
                *self.not_before.lock() = Instant::now() + PAUSE;
            }
        }
        Ok(())
    }
}
