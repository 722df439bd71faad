//! Keeps the chart's etcd within what its control plane can start with; see [`translate::store`].
//!
//! Every replica does, since a full store may keep all of them from leading. While nothing grows,
//! it only reads etcd's metrics, which takes no call to either API server.

mod member;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use engine::cache::Cache;
use engine::cluster::Cluster;
use engine::{Builder, Host, Metrics};
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use model::Side;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tower::BoxError;
use tracing::{debug, info, warn};
use translate::store::{Check, Reading, policy};
use translate::{HostName, marks};

use self::member::Member;
use crate::watches;

const PAUSE: Duration = Duration::from_secs(5);
/// The pause instead, once [`BURST_BYTES`] were written between two readings.
const SHORT_PAUSE: Duration = Duration::from_millis(500);
const BURST_BYTES: u64 = 256 << 10;
/// A full store is checked for at most one part of the time in this many, since etcd answers nobody
/// while it defragments.
const REST: u32 = 8;
const TIME_LIMIT: Duration = Duration::from_secs(300);
/// A control plane that starts or stops fails a few rounds, which is no news.
const QUIET_FAILURES: u32 = 16;
const MANAGER: &str = "podsyncer";

pub struct Keeper {
    namespace: String,
    /// What the names of the release's objects begin with.
    prefix: String,
    pods: Arc<Cache<Host>>,
    virtual_cluster: Arc<Cluster>,
    metrics: Arc<Metrics>,
    known: Option<Known>,
}

/// What is known of one run of etcd.
struct Known {
    container: String,
    check: Check,
    checked: Instant,
    /// The next check comes no sooner after that.
    rest: Duration,
    /// Likewise, unless etcd raises its alarm.
    backoff: Duration,
    /// As of the latest reading.
    written: u64,
    /// Whether the virtual cluster may have the policy.
    may_refuse: bool,
}

impl Known {
    fn is_due(&self, reading: &Reading) -> bool {
        let pause = if reading.is_alarmed {
            self.rest
        } else {
            self.rest.max(self.backoff)
        };
        self.check.is_outdated(reading) && self.checked.elapsed() >= pause
    }
}

impl Keeper {
    pub fn new(builder: &mut Builder, prefix: &str) -> Self {
        Self {
            namespace: builder.tenancy.host_namespace.clone(),
            prefix: prefix.into(),
            pods: builder.watch(watches::CHART_PODS),
            virtual_cluster: builder.cluster(Side::Virtual).clone(),
            metrics: builder.metrics.clone(),
            known: None,
        }
    }

    pub async fn run(mut self) -> Infallible {
        let mut failures = 0_u32;
        loop {
            let round = timeout(TIME_LIMIT, self.round())
                .await
                .unwrap_or_else(|elapsed| Err(elapsed.into()));
            failures = if round.is_ok() {
                0
            } else {
                failures.saturating_add(1)
            };
            match &round {
                Err(error) if failures >= QUIET_FAILURES && failures.is_power_of_two() => {
                    self.metrics.error("store");
                    warn!(%error, "could not look after etcd's space");
                }
                Err(error) => debug!(%error, "could not look after etcd's space"),
                Ok(_) => {}
            }
            sleep(round.unwrap_or(PAUSE)).await;
        }
    }

    /// Returns how long it is until the next.
    async fn round(&mut self) -> Result<Duration, BoxError> {
        let Some(etcd) = Member::find(&self.pods, &self.namespace, &self.prefix) else {
            return Ok(PAUSE);
        };
        let reading = etcd.read().await?;
        self.known
            .take_if(|known| known.container != etcd.container);
        let is_burst = self
            .known
            .as_ref()
            .is_none_or(|known| reading.written > known.written + BURST_BYTES);
        let mut known = match self.known.take() {
            Some(known) if !known.is_due(&reading) => known,
            before => {
                let started = Instant::now();
                let check = etcd.check(reading).await?;
                report(before.as_ref().map(|known| &known.check), &check);
                Known {
                    container: etcd.container.clone(),
                    check,
                    checked: started,
                    rest: if check.exceeded().is_some() {
                        started.elapsed() * REST
                    } else {
                        Duration::ZERO
                    },
                    backoff: check
                        .backoff(before.as_ref().map(|known| (&known.check, known.backoff))),
                    written: 0,
                    may_refuse: before.is_none_or(|known| known.may_refuse),
                }
            }
        };
        known.written = reading.written;
        // The policy comes first if it can, or a burst of writes would use the extension up.
        let admission = self.set_admission(&etcd, &mut known).await;
        let check = self.known.insert(known).check;
        let published = self.publish(&etcd, &check).await;
        let extended = self.extend(&etcd, &check).await;
        extended.and(admission).and(published)?;
        Ok(
            if is_burst || (check.exceeded().is_some() && !etcd.has_api_server) {
                SHORT_PAUSE
            } else {
                PAUSE
            },
        )
    }

    /// Tells `podsyncer list`, which reads only the host. The mark is on etcd's pod, so that it does
    /// not outlive a restore.
    async fn publish(&self, etcd: &Member, check: &Check) -> Result<(), BoxError> {
        let refusal = check.refusal();
        if etcd.pod.annotation(marks::STORE_FULL) != refusal.as_deref() {
            let annotations = json!({marks::STORE_FULL: refusal});
            let patch = json!({"metadata": {"uid": etcd.pod.uid, "annotations": annotations}});
            let name = HostName::reported(&etcd.pod.name);
            self.pods.merge(&name, "", &patch).await?;
        }
        Ok(())
    }

    /// Has the virtual cluster refuse writes while the store is full, and no longer.
    async fn set_admission(&self, etcd: &Member, known: &mut Known) -> Result<(), BoxError> {
        if !etcd.has_api_server {
            return Ok(());
        }
        let policies = Api::<ValidatingAdmissionPolicy>::all(self.virtual_cluster.kube_client());
        let bindings =
            Api::<ValidatingAdmissionPolicyBinding>::all(self.virtual_cluster.kube_client());
        if let Some(limit) = known.check.exceeded() {
            known.may_refuse = true;
            let apply = PatchParams::apply(MANAGER).force();
            policies
                .patch(
                    policy::NAME,
                    &apply,
                    &Patch::Apply(policy::policy(etcd.quota, limit)),
                )
                .await?;
            bindings
                .patch(policy::NAME, &apply, &Patch::Apply(policy::binding()))
                .await?;
        } else if known.may_refuse {
            unless_gone(
                bindings
                    .delete(policy::NAME, &DeleteParams::default())
                    .await,
            )?;
            unless_gone(
                policies
                    .delete(policy::NAME, &DeleteParams::default())
                    .await,
            )?;
            if !etcd.quota.is_in_force(&known.check.reading) {
                let name = etcd.quota.extension_name(&etcd.set);
                unless_gone(
                    etcd.on_host::<ConfigMap>()
                        .delete(&name, &DeleteParams::default())
                        .await,
                )?;
            }
            known.may_refuse = false;
        }
        Ok(())
    }

    /// Restarts etcd with room to delete objects, if it has none. An extension is never extended,
    /// or it would be no limit.
    async fn extend(&self, etcd: &Member, check: &Check) -> Result<(), BoxError> {
        let extension = etcd.quota.extension(&etcd.set, check.reading.size);
        let Some(extension) = extension.filter(|_| etcd.quota.is_in_force(&check.reading)) else {
            return Ok(());
        };
        let name = etcd.quota.extension_name(&etcd.set);
        etcd.on_host::<ConfigMap>()
            .patch(
                &name,
                &PatchParams::apply(MANAGER).force(),
                &Patch::Apply(extension),
            )
            .await?;
        warn!(
            bytes = check.reading.size,
            "etcd has no room to delete objects; restarting the control plane with some"
        );
        let preconditions = Some(Preconditions {
            uid: Some(etcd.pod.uid.clone()),
            resource_version: None,
        });
        let this_pod = DeleteParams {
            preconditions,
            ..DeleteParams::default()
        };
        Ok(unless_gone(
            etcd.on_host::<Pod>()
                .delete(&etcd.pod.name, &this_pod)
                .await,
        )?)
    }
}

fn report(before: Option<&Check>, now: &Check) {
    let Check {
        reading, decoded, ..
    } = now;
    match (before.and_then(Check::exceeded), now.exceeded()) {
        (None, Some(limit)) => {
            warn!(
                ?limit,
                bytes = reading.size,
                objects = reading.objects,
                decoded,
                "the store is full"
            );
        }
        (Some(_), None) => info!(
            bytes = reading.size,
            objects = reading.objects,
            "the store has room again"
        ),
        _ => {}
    }
}

fn unless_gone<T>(deletion: kube::Result<T>) -> kube::Result<()> {
    match deletion {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => other.map(drop),
    }
}
