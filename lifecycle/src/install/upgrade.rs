//! Brings a tenant to new values, or leaves it as it was.

mod rollback;

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use serde_json::Value;
use translate::json::Json;
use translate::marks;
use translate::sleep::State;

use super::note::Note;
use super::{Install, Purpose, changes, drift, fixed, known_keys};
use crate::error::{Error, Result, require};
use crate::helm::{self, Record, Values, of_kind};
use crate::host::Place;
use crate::objects::{Metadata, Objects};
use crate::tenant::{self, Tenant};
use crate::wait::Wait;
use crate::{expiry, setup, sleep};

/// An upgrade that has passed every check. Nothing has been changed yet.
pub struct Upgrade {
    /// The operator's values over the release's.
    pub install: Install,
    /// Each value and each object that would change, as a line for the operator.
    pub changes: Vec<String>,
    /// The operator's values, with those that were found on the host.
    values: Value,
    /// The revision that the plan rests on.
    latest: u64,
    /// The revision to go back to. None if no install has ever succeeded.
    deployed: Option<Record>,
    restarts_control_plane: bool,
    was_asleep: bool,
}

impl Upgrade {
    /// Whether Helm installed the tenant, as opposed to a tool that only renders the chart.
    pub async fn is_possible(place: &Place) -> Result<bool> {
        Ok(!Record::all(place).await?.is_empty())
    }

    /// Finds what would change, and refuses what can't work. With `resets`, the release keeps only
    /// those of its values that are its own. `limit` is for each step.
    pub async fn plan(
        place: &Place,
        values: &Values,
        resets: bool,
        limit: Duration,
    ) -> Result<Self> {
        let tenant = Tenant::find(place).await?;
        tenant.iter().try_for_each(Tenant::require_no_restore)?;
        // Before the values are read, so that whatever is newer than they are shows as a revision.
        let records = Record::all(place).await?;
        if records.last().is_some_and(is_upgrading) {
            return Err(busy(place));
        }
        let latest = records.last().map(Record::revision);
        let purpose = Purpose::Upgrade { resets };
        let install = Install::prepare(place, values, &Value::Null, purpose).await?;
        let latest = latest.ok_or_else(|| tenant::missing(place))?;
        let deployed = records.into_iter().rfind(|it| it.status() == "deployed");
        let old = deployed
            .as_ref()
            .map(Record::objects)
            .transpose()?
            .map(without_revision);
        if let Some(old) = &old {
            fixed::check(place, old, &install.rendered).await?;
        }
        let values = install.check(&mut Wait::new(place, limit)).await?;

        let mut lines = Vec::new();
        let mut restarts_control_plane = true;
        if let Some((deployed, old)) = deployed.as_ref().zip(old) {
            let new = without_revision(helm::preview(place, &values).await?);
            lines.extend(changes::of_values(deployed.values(), &values));
            lines.extend(changes::of_objects(&old, &new));
            let unchanged = new.iter().filter(|it| old.contains(it));
            lines.extend(drift::of_objects(place, unchanged).await?);
            let [before, after] = [&old, &new].map(|objects| of_kind(objects, "StatefulSet"));
            restarts_control_plane = changes::restarts(before, after);
        }
        if let Some(tenant) = &tenant {
            lines.extend(drift::of_keys(tenant).await?);
        }
        if deployed.as_ref().map(Record::revision) != Some(latest) {
            lines.push(format!("replace revision {latest}, which did not succeed"));
        }
        Ok(Self {
            install,
            changes: lines,
            values,
            latest,
            deployed,
            restarts_control_plane,
            was_asleep: tenant.as_ref().is_some_and(is_asleep),
        })
    }

    /// Where the tenant is.
    pub fn place(&self) -> &Place {
        &self.install.place
    }

    /// Whether the tenant was asleep when this was planned.
    pub fn was_asleep(&self) -> bool {
        self.was_asleep
    }

    /// Carries it out, and rolls back if that fails. `limit` is for each step.
    pub async fn run(&self, limit: Duration) -> Result<()> {
        let place = self.place();
        self.require_latest(self.latest).await?;
        let before = Tenant::find(place).await?;
        if let Some(tenant) = before.as_ref().filter(|_| self.changes.is_empty()) {
            return require_working(tenant, limit).await;
        }
        if self.deployed.is_none() {
            return self.install.run(limit).await.map(drop);
        }
        let outcome = match self.apply(before.as_ref(), limit).await {
            Ok(()) => self.require_latest(self.latest + 1).await,
            Err(refusal @ Error::Taken(_)) => return Err(refusal),
            Err(cause) => Err(self.roll_back(cause, limit).await),
        };
        if before.as_ref().is_some_and(is_asleep)
            && let Err(error) = put_back_to_sleep(place, limit).await
        {
            place.say(format!(
                "Warning: {} is not asleep again: {error}",
                place.name
            ));
        }
        outcome
    }

    async fn apply(&self, before: Option<&Tenant>, limit: Duration) -> Result<()> {
        let place = self.place();
        let mut wait = Wait::new(place, limit);
        let keys = known_keys(before).await;
        place.say("Upgrading the Helm release");
        helm::apply(place, &self.values, &mut wait).await?;
        let tenant = Tenant::get(place).await?;
        // Only a control plane that starts shows that its new settings work.
        let must_start = self.restarts_control_plane || keys != known_keys(Some(&tenant)).await;
        if expiry::has_come(&tenant) || (before.is_some_and(is_asleep) && !must_start) {
            place.say("Waiting for the syncer");
            return wait.for_syncer(&tenant).await;
        }
        self.install.start(&tenant, &mut wait).await?;
        self.install.finish(&tenant, &keys, &mut wait).await?;
        let earlier = self.deployed.as_ref().map_or(&Value::Null, Record::values);
        if earlier["dns"] != self.values["dns"] && self.values["dns"]["enabled"] != false {
            until_dns_is_replaced(&tenant, &mut wait).await?;
        }
        Ok(())
    }

    /// Helm keeps two upgrades apart only while it runs. One that was planned before another ran
    /// would undo it.
    async fn require_latest(&self, revision: u64) -> Result<()> {
        let place = self.place();
        match Record::all(place).await?.last() {
            Some(record) if record.revision() > revision => Err(helm::lost(place)),
            Some(_) => Ok(()),
            None => Err(tenant::missing(place)),
        }
    }
}

fn is_upgrading(record: &Record) -> bool {
    matches!(record.status(), "pending-upgrade" | "pending-rollback")
}

fn busy(place: &Place) -> Error {
    Error::Taken(format!(
        "{}. If that upgrade was cut off, run `helm rollback {} --namespace {}` first",
        helm::lost(place),
        place.name,
        place.namespace
    ))
}

fn is_asleep(tenant: &Tenant) -> bool {
    matches!(tenant.sleep_state(), State::Asleep | State::FallingAsleep) || expiry::has_come(tenant)
}

/// The request for the syncer's setup differs with every revision.
fn without_revision(mut objects: Vec<Value>) -> Vec<Value> {
    for set in objects.iter_mut().filter(|it| it["kind"] == "StatefulSet") {
        set["metadata"]["annotations"].remove(marks::SETUP);
    }
    objects
}

/// The same values may be those of an upgrade that was cut off before it could fail. This makes no
/// request to the tenant's API, which would count as use.
async fn require_working(tenant: &Tenant, limit: Duration) -> Result<()> {
    let mut wait = Wait::new(&tenant.place, limit);
    wait.for_syncer(tenant).await?;
    if tenant.has_control_plane() && !is_asleep(tenant) {
        // It may have been scaled to zero by hand.
        sleep::begin_waking(tenant).await?;
        wait.for_control_plane(tenant).await?;
        // Only the syncer can tell whether the tenant has deleted its DNS, or one of the manifests.
        setup::repeat(tenant).await?;
        setup::until_applied(tenant, &mut wait).await?;
    }
    Note::remove(&tenant.place).await
}

async fn put_back_to_sleep(place: &Place, limit: Duration) -> Result<()> {
    let tenant = Tenant::get(place).await?;
    if is_asleep(&tenant) {
        return Ok(());
    }
    sleep::sleep(&tenant, true, limit).await
}

/// The old CoreDNS answers for as long as the new one can't start.
async fn until_dns_is_replaced(tenant: &Tenant, wait: &mut Wait<'_>) -> Result<()> {
    if !tenant.has_control_plane() || tenant.syncer["spec"]["replicas"] == 0 {
        return Ok(());
    }
    let session = tenant.as_administrator().await?;
    let deployments = Objects::of::<Deployment>(&session.client, "kube-system");
    let is_replaced = async || {
        let dns = deployments.get("coredns").await?;
        let status = &dns["status"];
        require!(
            status["observedGeneration"] == dns["metadata"]["generation"]
                && status["updatedReplicas"] == status["replicas"]
                && status["unavailableReplicas"].is_blank(),
            "{} has yet to replace its pods",
            dns.object_name()
        );
        Ok(())
    };
    wait.until("the new DNS", is_replaced).await
}
