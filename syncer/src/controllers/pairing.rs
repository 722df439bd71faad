//! The pairing of the two clusters: checked before the first write, and kept on record from then
//! on.
//!
//! [`translate::pairing`] decides.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use engine::cache::Cache;
use engine::cluster::CallPriority;
use engine::{Api, Builder, Controller, Error, Handle, Host, Identity, Reconcile, Virtual};
use tracing::{info, warn};
use translate::pairing::{Consent, HostRecord, Mismatch, RollCall, Verdict, VirtualRecord};
use translate::{Config, HostName, Refusal, marks, migrate, resources};

use crate::pairing::gather;
use crate::watches;

/// These take about as long as a command waits for the answer.
const ANSWER_ATTEMPTS: u32 = 5;

pub struct Pairing {
    config: Arc<Config>,
    consent: Consent,
    identity: Arc<Identity>,
    host_config_maps: Arc<Cache<Host>>,
    leases: Api<Virtual>,
    /// The pairing under which this process started.
    established: OnceLock<HostRecord>,
}

impl Pairing {
    pub fn add(builder: &mut Builder, config: &Arc<Config>, consent: &Consent) -> Handle<Self> {
        let this = builder.add(resources::NAMESPACE, |builder, _| Self {
            config: config.clone(),
            consent: consent.clone(),
            identity: builder.identity.clone(),
            host_config_maps: builder.watch(watches::HOST_CONFIG_MAPS),
            leases: builder.api(resources::LEASE),
            established: OnceLock::new(),
        });
        this.on(&this.host_config_maps, |this, queue, change| {
            if change.name == HostRecord::name(&this.config) {
                queue.add(&(), change.priority());
                // Past the queue, which runs only on a leader that reaches the virtual cluster.
                if let Some(call) = change
                    .present()
                    .and_then(|record| RollCall::open_in(&record.shared()))
                {
                    tokio::spawn(answer(
                        this.host_config_maps.clone(),
                        change.name.clone(),
                        call,
                    ));
                }
            }
        });
        this
    }

    /// Checks the pairing, and only then records it. A mismatch is final, and any other failure
    /// worth a retry.
    pub async fn establish(&self) -> Result<Result<(), Mismatch>, Error> {
        let findings = gather(
            &self.config,
            &self.leases.cluster,
            &self.host_config_maps.cluster,
        )
        .await?;
        let (cluster_uid, verdict) = match findings.judge(&self.config, &self.consent) {
            Ok(verdict) => (&findings.cluster_uid, verdict),
            Err(mismatch) => return Ok(Err(mismatch)),
        };
        match verdict {
            Verdict::Same => {}
            Verdict::First => info!(
                cluster_uid,
                "pairing the virtual cluster with the host namespace"
            ),
            Verdict::Restored => warn!(cluster_uid, "accepting a restored virtual cluster"),
            Verdict::New => warn!(cluster_uid, "replacing the virtual cluster's pairing"),
        }
        let id = findings
            .id(verdict)
            .map_or_else(|| format!("{:032x}", fastrand::u128(..)), str::to_owned);
        let wanted = HostRecord {
            cluster_uid: cluster_uid.clone(),
            id: Some(id),
        };
        let replaced = findings
            .host_record
            .as_ref()
            .filter(|_| verdict == Verdict::Restored);
        let stored = self.record_on_host(&wanted, replaced).await?;
        // The tenant's own admission may refuse this. Pods must run all the same, and the leader
        // tries again.
        if let Err(error) = self.record_in_virtual_cluster(&stored).await {
            warn!(%error, "could not record the pairing in the virtual cluster");
        }
        self.identity
            .establish(&self.established.get_or_init(|| stored).cluster_uid);
        Ok(Ok(()))
    }

    /// Returns the record as it is stored: an id that another replica has just written stands. The
    /// only other cluster's record that it overwrites is `replaced`.
    async fn record_on_host(
        &self,
        wanted: &HostRecord,
        replaced: Option<&HostRecord>,
    ) -> Result<HostRecord, Error> {
        let name = HostRecord::name(&self.config);
        let config_maps = &self.host_config_maps;
        let Some(found) = config_maps.fetch(&name).await? else {
            let mut record = wanted.object(&self.config);
            record["metadata"]["annotations"] = migrate::done()["metadata"]["annotations"].take();
            config_maps.create(&name, &record).await?;
            return Ok(wanted.clone());
        };
        let recorded = HostRecord::read(&found);
        let is_labelled = marks::is_ours(&self.config, &found.metadata);
        if recorded.cluster_uid != wanted.cluster_uid {
            if !is_labelled {
                return Err(Error::blocked(
                    Refusal::NAME_TAKEN,
                    format!("the host ConfigMap {name} was not made by podsyncer"),
                ));
            } else if replaced != Some(&recorded) {
                return Err(Error::Identity(
                    Mismatch::other_cluster(&recorded.cluster_uid, &wanted.cluster_uid).into(),
                ));
            }
        }
        let stored = HostRecord {
            id: recorded.id.clone().or_else(|| wanted.id.clone()),
            ..wanted.clone()
        };
        if stored != recorded || !is_labelled {
            config_maps
                .upsert(&name, &stored.object(&self.config), Some(&found.metadata))
                .await?;
        }
        Ok(stored)
    }

    async fn record_in_virtual_cluster(&self, host: &HostRecord) -> Result<(), Error> {
        let key = VirtualRecord::key();
        let wanted = VirtualRecord::new(&self.config, host.id.as_deref().unwrap_or_default());
        let found = self.leases.fetch(&key).await?;
        if found.as_ref().and_then(VirtualRecord::read).as_ref() != Some(&wanted) {
            self.leases
                .upsert(
                    &key,
                    &wanted.object(),
                    found.as_ref().map(|found| &found.metadata),
                )
                .await?;
        }
        Ok(())
    }
}

/// Tells `podsyncer cleanup` that this replica runs.
async fn answer(config_maps: Arc<Cache<Host>>, name: HostName, call: RollCall) {
    for _ in 0..ANSWER_ATTEMPTS {
        match CallPriority::Exempt
            .apply(config_maps.merge(&name, "", &call.answer()))
            .await
        {
            Err(error) if !error.is_gone() => warn!(%error, "could not answer a roll call"),
            _ => return,
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

impl Controller for Pairing {
    type Key = ();

    /// Puts back a record that was deleted or edited, or that a restore took away.
    async fn reconcile(&self, (): &(), _: &Reconcile) -> Result<(), Error> {
        let Some(wanted) = self.established.get() else {
            return Ok(());
        };
        self.identity.confirm().await?;
        let record = async {
            self.record_in_virtual_cluster(&self.record_on_host(wanted, None).await?)
                .await
        };
        record.await.map_err(|error| Error::Identity(error.into()))
    }
}
