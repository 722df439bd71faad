//! Keeps `create` from handing out a tenant that exists, or the data of one that did.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Namespace;
use serde_json::Value;
use syncer::inspect::Leftovers;
use translate::json::Json;

use super::Install;
use super::note::{Attempt, KeptData, Note};
use super::outside_etcd::OutsideEtcd;
use super::residents::{Resident, Standing};
use crate::error::{Error, Result, require, unmet};
use crate::helm::Record;
use crate::host::Place;
use crate::objects::{Metadata, Objects};
use crate::tenant::{self, Tenant};
use crate::wait::Wait;

/// A tenant whose `create` was cut off may come up by itself. After this long, somebody may be
/// using it.
const UNATTENDED: SignedDuration = SignedDuration::from_hours(1);

/// One run of `create`.
pub struct Creation {
    /// How long the tenant lives.
    pub ttl: Option<Duration>,
    reuses_data: bool,
    note: Option<Note>,
    /// Whether it finishes an earlier run that began with nothing, so that whatever is there is
    /// that run's.
    is_resumed: bool,
}

impl Creation {
    /// Fails if the tenant is complete.
    pub async fn begin(place: &Place, reuses_data: bool, ttl: Option<Duration>) -> Result<Self> {
        let tenant = Tenant::find(place).await?;
        tenant.iter().try_for_each(Tenant::require_no_restore)?;
        let records = Record::all(place).await?;
        let note = match Note::find(place).await {
            // The check of the host says better what is lacking.
            Err(error) if error.code() == Some(403) => None,
            found => found?,
        };
        let has_release = records
            .last()
            .is_some_and(|record| record.status() != "uninstalled");
        let attempt = note
            .as_ref()
            .and_then(|note| note.attempt)
            .filter(|_| has_release);
        let is_installed =
            tenant.is_some() || records.iter().any(|record| record.status() == "deployed");
        let syncer = tenant
            .as_ref()
            .map_or(&Value::Null, |tenant| &tenant.syncer);
        if is_installed
            && !attempt.is_some_and(|attempt| is_open(attempt, syncer, Timestamp::now()))
        {
            return Err(Error::Taken(format!(
                "the tenant {} already exists in the namespace {}; `podsyncer upgrade {place}` changes or repairs it",
                place.name, place.namespace
            )));
        }
        Ok(Self {
            ttl,
            reuses_data,
            note,
            is_resumed: attempt.is_some_and(|attempt| !attempt.reuses_data),
        })
    }

    /// Checks that the tenant would get nothing that it was not meant to, and notes that it is
    /// being created. `own` is what the namespace already holds of it.
    pub async fn claim(
        &self,
        install: &Install,
        own: &[Resident],
        wait: &mut Wait<'_>,
    ) -> Result<()> {
        let place = &install.place;
        let cluster = install.cluster();
        let outside_etcd = OutsideEtcd::of(install.rendered("StatefulSet"));
        if self.reuses_data {
            self.require_same_cluster(own, &cluster, outside_etcd.as_ref())?;
        } else {
            if !self.is_resumed && !self.has_only_made_keys(own) {
                require_no_data(install, own).await?;
            }
            if let Some(etcd) = outside_etcd.as_ref().filter(|etcd| !self.has_checked(etcd)) {
                require_empty(place, etcd, "pass --reuse-data to bring it back", wait).await?;
            }
        }
        let attempt = Attempt {
            began: Timestamp::now(),
            reuses_data: self.reuses_data,
        };
        let kept = self
            .note
            .as_ref()
            .map(|note| note.kept.clone())
            .unwrap_or_default();
        Note {
            cluster,
            is_deleted: false,
            kept,
            outside_etcd,
            attempt: Some(attempt),
        }
        .save(place)
        .await
    }

    /// Whether an earlier run, which began with nothing, ended before Helm had made a release.
    fn has_only_made_keys(&self, own: &[Resident]) -> bool {
        let attempt = self.note.as_ref().and_then(|note| note.attempt);
        let kept: Vec<_> = own.iter().flat_map(|it| &it.kept).collect();
        attempt.is_some_and(|attempt| !attempt.reuses_data)
            && !kept.is_empty()
            && kept.iter().all(|it| it.kind == "Secret")
    }

    fn noted_etcd(&self) -> Option<&OutsideEtcd> {
        self.note.as_ref()?.outside_etcd.as_ref()
    }

    /// Whether the earlier run found this etcd empty.
    fn has_checked(&self, etcd: &OutsideEtcd) -> bool {
        self.is_resumed
            && self
                .noted_etcd()
                .is_some_and(|noted| noted.location() == etcd.location())
    }

    /// With other values the tenant would start empty, and nothing would lead to its data any more.
    fn require_same_cluster(
        &self,
        own: &[Resident],
        cluster: &str,
        etcd: Option<&OutsideEtcd>,
    ) -> Result<()> {
        let Some(left) = own
            .iter()
            .find(|it| it.standing >= Standing::Left && !self.is_resumed)
        else {
            return Ok(());
        };
        let earlier = left.cluster.as_deref().unwrap_or(cluster);
        require!(
            earlier == cluster,
            "the data is that of the virtual cluster {earlier}; pass --set config.name={earlier}"
        );
        if let Some(noted) = self.noted_etcd() {
            require!(
                etcd.is_some_and(|etcd| etcd.prefix() == noted.prefix()),
                "the data is at {}; pass the same controlPlane.externalEtcd as before",
                noted.location()
            );
        }
        Ok(())
    }
}

/// `delete` returns while the host is still removing the namespace.
pub async fn until_namespace_is_gone(place: &Place, limit: Duration) -> Result<()> {
    place.host.reach().await?;
    let namespaces = Objects::of::<Namespace>(&place.host.client, "");
    let is_gone = async || {
        let found = match namespaces.find(&place.namespace).await {
            Err(error) if error.code() == Some(403) => None,
            found => found?,
        };
        let Some(namespace) = found.filter(Metadata::is_deleting) else {
            return Ok(());
        };
        let conditions = namespace["status"]["conditions"].elements();
        let holding = conditions.filter(|it| it["status"] == "True");
        let causes: Vec<_> = holding.map(|it| it["message"].text()).collect();
        require!(causes.is_empty(), "{}", causes.join("; "));
        Err(unmet!("it is still being deleted"))
    };
    // The checks that follow say better why the host does not answer.
    if !matches!(is_gone().await, Err(Error::Unmet(_))) {
        return Ok(());
    }
    let what = format!("the old namespace {} to go", place.namespace);
    place.say(format!("Waiting for {what}"));
    Wait::new(place, limit).until(&what, is_gone).await
}

/// Whether `create` may still finish this attempt.
fn is_open(attempt: Attempt, syncer: &Value, now: Timestamp) -> bool {
    !has_been_up(syncer) || now.duration_since(attempt.began) < UNATTENDED
}

/// A Deployment keeps this reason once a rollout is complete, whatever becomes of its pods.
fn has_been_up(syncer: &Value) -> bool {
    let progressing = syncer["status"].condition("Progressing");
    is_up(syncer) || progressing.is_some_and(|it| it["reason"] == "NewReplicaSetAvailable")
}

fn is_up(syncer: &Value) -> bool {
    syncer["status"]["readyReplicas"].as_u64() > Some(0)
}

/// A tenant that works, and whose credentials have been handed out, is complete however its
/// `create` ended.
pub async fn note_use(tenant: &Tenant) {
    if is_up(&tenant.syncer) {
        // Whoever may connect need not be allowed this. The attempt then lapses by itself.
        let _ = Note::remove(&tenant.place).await;
    }
}

async fn require_no_data(install: &Install, own: &[Resident]) -> Result<()> {
    let place = &install.place;
    let mut kept: Vec<_> = own.iter().flat_map(|it| it.kept.clone()).collect();
    if kept.is_empty() {
        // Whatever else the new syncer would take for its own, such as snapshots and custom
        // resources.
        let config = tenant::config_of(place, install.rendered("Deployment"))?;
        let leftovers = Leftovers::find(&config, &place.host.access())
            .await?
            .objects;
        let data = leftovers.iter().filter(|it| it.holds_data);
        kept.extend(data.map(|it| KeptData::new(it.resource.kind, &it.object.metadata.name)));
    }
    if kept.is_empty() {
        return Ok(());
    }
    let name = own
        .first()
        .map_or_else(|| install.cluster(), |it| it.name.clone());
    Err(Error::Taken(format!(
        "an earlier tenant {name} has left its data in the namespace {0} ({1}); pass --reuse-data to bring that tenant \
         back, or delete its data with `podsyncer delete {name} -n {0} --delete-claims`",
        place.namespace,
        KeptData::summary(&kept)
    )))
}

/// Such data outlives the namespace, and may be that of another host's tenant.
pub async fn require_empty(
    place: &Place,
    etcd: &OutsideEtcd,
    advice: &str,
    wait: &mut Wait<'_>,
) -> Result<()> {
    place.say("Checking the external etcd");
    if etcd.is_empty(place, wait).await? {
        return Ok(());
    }
    Err(Error::Taken(format!(
        "there already is a tenant's data at {}; choose another controlPlane.externalEtcd.prefix, or if that tenant \
         is deleted, {advice}",
        etcd.location()
    )))
}

#[test]
fn attempt_lapses_only_on_a_tenant_that_came_up() {
    let began = Timestamp::UNIX_EPOCH;
    let is_open_after = |minutes, ready: u32| {
        let syncer = serde_json::json!({"status": {"readyReplicas": ready}});
        is_open(
            Attempt {
                began,
                reuses_data: false,
            },
            &syncer,
            began + SignedDuration::from_mins(minutes),
        )
    };
    assert!(is_open_after(59, 1));
    assert!(is_open_after(10_000, 0));
    assert!(!is_open_after(61, 1));
    let condition = serde_json::json!({"type": "Progressing", "reason": "NewReplicaSetAvailable"});
    let down_again = serde_json::json!({"status": {"conditions": [condition]}});
    assert!(!is_open(
        Attempt {
            began,
            reuses_data: false
        },
        &down_again,
        began + SignedDuration::from_hours(2)
    ));
}
