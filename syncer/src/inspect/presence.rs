//! Finds out from the host alone whether a syncer runs.

use std::time::Duration;

use engine::{Api, Host, clock, lease};
use model::Side;
use tokio::time::{Instant, sleep};
use translate::pairing::{HostRecord, RollCall};
use translate::resources::{CONFIG_MAP, LEASE};
use translate::{Config, HostName};

use super::{Access, connect};
use crate::error::Error;

/// A syncer needs one watch event and one write to answer.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(200);

/// The signs of life of one virtual cluster's syncers.
pub struct Presence<'a> {
    config: &'a Config,
    leases: Api<Host>,
    config_maps: Api<Host>,
}

impl<'a> Presence<'a> {
    /// Reads nothing yet.
    pub async fn new(config: &'a Config, host: &Access<'_>) -> Result<Self, Error> {
        let host = connect(Side::Host, host).await?;
        let api = |resource| Api::new(&host, resource, &config.host_namespace);
        Ok(Self {
            config,
            leases: api(LEASE),
            config_maps: api(CONFIG_MAP),
        })
    }

    /// Whether the Lease is held, by this machine's clock. Its holder may be cut off from the host
    /// just now.
    pub async fn has_leader(&self) -> Result<bool, Error> {
        let found = match self
            .leases
            .fetch(&HostName::own(&self.config.cluster, "leader"))
            .await
        {
            // The Role of a syncer that holds no election need not cover Leases.
            Err(error) if error.code() == Some(403) => None,
            found => found?,
        };
        let Some(lease) = found.as_ref().map(lease::spec) else {
            return Ok(false);
        };
        let age = lease
            .renew_time
            .map(|time| time.0.duration_until(clock::now()).as_secs());
        let is_current = age
            .zip(lease.lease_duration_seconds)
            .is_some_and(|(age, duration)| age < duration.into());
        Ok(is_current
            && lease
                .holder_identity
                .is_some_and(|holder| !holder.is_empty()))
    }

    /// Whether any replica answers a [`RollCall`]. This takes seconds if none does, and leaves the
    /// record as it was.
    pub async fn answers(&self) -> Result<bool, Error> {
        let name = HostRecord::name(self.config);
        // A syncer writes the record before anything else, and puts a deleted one back.
        let Some(record) = self.config_maps.fetch(&name).await? else {
            return Ok(false);
        };
        let call = RollCall::new(&record);
        self.config_maps.merge(&name, "", &call.question()).await?;
        let is_answered = self.await_answer(&name).await;
        self.config_maps.merge(&name, "", &call.answer()).await?;
        is_answered
    }

    async fn await_answer(&self, name: &HostName) -> Result<bool, Error> {
        let deadline = Instant::now() + ANSWER_LIMIT;
        while Instant::now() < deadline {
            sleep(POLL).await;
            if self
                .config_maps
                .fetch(name)
                .await?
                .as_ref()
                .is_some_and(RollCall::is_answered)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
