//! Sets the time at which a tenant [expires](translate::sleep::expiry), and finds those that have.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::StatefulSet;
use serde_json::{Value, json};
use translate::{marks, sleep};

use crate::error::{During, Result};
use crate::fleet;
use crate::host::{Host, Place};
use crate::objects::{Metadata, parsed};
use crate::tenant::Tenant;

/// When the tenant expires, if it does.
pub fn of(tenant: &Tenant) -> Option<Timestamp> {
    sleep::expiry(&parsed(tenant.control_plane.as_ref()?))
}

pub(crate) fn has_come(tenant: &Tenant) -> bool {
    of(tenant).is_some_and(|time| time <= Timestamp::now())
}

/// Has the tenant expire this long from now, or never. It restarts nothing. Returns the time.
pub async fn set(tenant: &Tenant, ttl: Option<Duration>) -> Result<Option<Timestamp>> {
    let after = |ttl| {
        let time = Timestamp::now().checked_add(ttl)?;
        Timestamp::from_second(time.as_second())
    };
    let time = ttl.map(after).transpose().during("compute the expiry")?;
    let patch = json!({"metadata": {"annotations": {marks::TENANT_EXPIRES: time}}});
    let name = tenant.control_plane()?.object_name();
    let sets = tenant.place.objects::<StatefulSet>();
    sets.merge(name, &patch).await.map(|_| time)
}

/// A tenant whose time had come when it was found.
pub struct Expired {
    /// Where it is.
    pub place: Place,
    /// When it expired.
    pub since: Timestamp,
    control_plane: Value,
}

impl Expired {
    /// All of them in a namespace, or on the host.
    pub async fn find(
        host: &Host,
        namespace: Option<&str>,
        progress: fn(&str),
    ) -> Result<Vec<Self>> {
        let labels = format!("{}=control-plane", marks::COMPONENT);
        let sets = fleet::with::<StatefulSet>(host, namespace, &labels, progress).await?;
        let expired = sets.into_iter().filter_map(|(place, control_plane)| {
            Some(Self {
                since: sleep::expired(&parsed(&control_plane), Timestamp::now())?,
                place,
                control_plane,
            })
        });
        Ok(expired.collect())
    }

    /// False if its time was extended meanwhile, or another tenant now has its name.
    pub async fn is_still(&self) -> Result<bool> {
        let sets = self.place.objects::<StatefulSet>();
        let found = sets.find(self.control_plane.object_name()).await?;
        Ok(found.is_some_and(|set| {
            set["metadata"]["uid"] == self.control_plane["metadata"]["uid"]
                && sleep::expired(&parsed(&set), Timestamp::now()).is_some()
        }))
    }
}
