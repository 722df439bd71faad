//! Brings a tenant to new values, or rolls it back.

mod one_way;
mod rollback;
mod turn;

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use serde_json::Value;
use translate::json::Json;
use translate::marks;
use translate::sleep::State;

use super::note::Note;
use super::{Install, KnownKeys, Purpose, changes, drift, fixed, known_keys};
use crate::error::{Error, Result, require};
use crate::helm::{self, Record, Values, of_kind};
use crate::host::Place;
use crate::objects::{Metadata, Objects};
use crate::tenant::{self, Tenant};
use crate::wait::Wait;
use crate::{expiry, revoke, setup, sleep};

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
    /// Whether the chart gives the control plane replicas even while it sleeps.
    helm_wakes: bool,
    /// Whether Helm must take back fields that somebody has edited.
    forces_conflicts: bool,
    /// As it was when this was planned.
    wakefulness: Wakefulness,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wakefulness {
    Awake,
    Asleep,
    Expired,
}

/// How far a run has come.
struct Attempt {
    /// The keys from before Helm ran.
    keys: KnownKeys,
    /// Whether it was the upgrade that woke the tenant, and not a user.
    woke: bool,
    /// Whether the new control plane has been ready.
    was_ready: bool,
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
        if let Some(tenant) = &tenant {
            turn::require_free(tenant).await?;
        }
        // Before the values are read, so that whatever is newer than they are shows as a revision.
        let records = Record::all(place).await?;
        if records.last().is_some_and(Record::is_upgrading) {
            return Err(busy(place, &records));
        }
        let is_server_side = records.last().is_some_and(Record::is_server_side);
        let latest = records.last().map(Record::revision);
        let purpose = Purpose::Upgrade { resets };
        let install = Install::prepare(place, values, &Value::Null, purpose).await?;
        for key in helm::kept_off(&install.values).filter(|_| resets) {
            place.say(format!(
                "Keeping {key}=false; set it to null for the default"
            ));
        }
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
        let mut helm_wakes = false;
        let mut has_drifted = false;
        if let Some((deployed, old)) = deployed.as_ref().zip(old) {
            let new = without_revision(helm::preview(place, &values).await?);
            lines.extend(changes::of_values(deployed.values(), &values));
            lines.extend(changes::of_objects(&old, &new));
            let unchanged = new.iter().filter(|it| old.contains(it));
            let drifted = drift::of_objects(place, unchanged).await?;
            has_drifted = !drifted.is_empty();
            lines.extend(drifted);
            let [before, after] = [&old, &new].map(|objects| of_kind(objects, "StatefulSet"));
            restarts_control_plane = changes::restarts(before, after);
            helm_wakes = after["spec"]["replicas"].as_u64() > Some(0);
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
            helm_wakes,
            forces_conflicts: has_drifted && is_server_side && helm::can_force_conflicts().await,
            wakefulness: match &tenant {
                Some(tenant) if expiry::has_come(tenant) => Wakefulness::Expired,
                Some(tenant) if is_asleep(tenant) => Wakefulness::Asleep,
                _ => Wakefulness::Awake,
            },
        })
    }

    /// Where the tenant is.
    pub fn place(&self) -> &Place {
        &self.install.place
    }

    /// Sorts first the upgrade that would show the most faults. A tenant that is awake shows more
    /// than one that sleeps, and one that has expired can't be woken.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.changes.is_empty(), self.wakefulness)
    }

    /// Carries it out, and rolls back if that fails. `is_first` says that no other tenant has
    /// shown these values to work. `limit` is for each step.
    pub async fn run(&self, is_first: bool, limit: Duration) -> Result<()> {
        let before = Tenant::find(self.place()).await?;
        let change = Box::pin(self.change(before.as_ref(), is_first, limit));
        match &before {
            Some(tenant) if self.changes.is_empty() => {
                self.require_latest(self.latest).await?;
                require_working(tenant, limit).await
            }
            Some(tenant) => turn::during(tenant, change).await,
            None => change.await,
        }
    }

    async fn change(&self, before: Option<&Tenant>, is_first: bool, limit: Duration) -> Result<()> {
        let place = self.place();
        self.require_latest(self.latest).await?;
        if self.deployed.is_none() {
            return self.install.run(limit).await.map(drop);
        }
        let slept = before.is_some_and(is_asleep);
        let mut attempt = Attempt {
            keys: known_keys(before).await,
            woke: slept && self.helm_wakes,
            was_ready: false,
        };
        // Only a control plane that starts shows that its new settings work.
        let must_start = !slept
            || self.restarts_control_plane
            || (is_first && changes_contents(self.earlier_values(), &self.values));
        let outcome = match self.apply(&mut attempt, must_start, limit).await {
            Ok(()) => self.require_latest(self.latest + 1).await,
            Err(refusal @ Error::Taken(_)) => return Err(refusal),
            Err(cause) => Err(self.roll_back(cause, &mut attempt, limit).await),
        };
        if attempt.woke
            && let Err(error) = put_back_to_sleep(place, limit).await
        {
            place.say(format!(
                "Warning: {} is not asleep again: {error}",
                place.name
            ));
        }
        outcome
    }

    async fn apply(&self, attempt: &mut Attempt, must_start: bool, limit: Duration) -> Result<()> {
        let place = self.place();
        let mut wait = Wait::new(place, limit);
        place.say("Upgrading the Helm release");
        helm::apply(place, &self.values, self.forces_conflicts, &mut wait).await?;
        let tenant = Tenant::get(place).await?;
        let has_new_keys = attempt.keys != known_keys(Some(&tenant)).await;
        if expiry::has_come(&tenant) || !(must_start || has_new_keys) {
            return leave_asleep(&tenant, has_new_keys, &mut wait).await;
        }
        attempt.woke |= is_asleep(&tenant);
        self.install.start(&tenant, &mut wait).await?;
        attempt.was_ready = true;
        self.install
            .finish(&tenant, &attempt.keys, &mut wait)
            .await?;
        let dns = &self.values["dns"];
        if self.earlier_values()["dns"] != *dns && dns["enabled"] != false {
            until_dns_is_replaced(&tenant, &mut wait).await?;
        }
        Ok(())
    }

    fn earlier_values(&self) -> &Value {
        self.deployed.as_ref().map_or(&Value::Null, Record::values)
    }

    /// An upgrade that was planned before another ran would undo it.
    async fn require_latest(&self, revision: u64) -> Result<()> {
        let place = self.place();
        match Record::all(place).await?.last() {
            Some(record) if record.revision() > revision => Err(helm::lost(place)),
            Some(_) => Ok(()),
            None => Err(tenant::missing(place)),
        }
    }
}

fn busy(place: &Place, records: &[Record]) -> Error {
    // By default Helm takes the revision before the last, which a rollback was there to undo.
    let deployed = records.iter().rfind(|it| it.status() == "deployed");
    let revision = records
        .last()
        .and_then(Record::rolls_back_to)
        .or(deployed.map(Record::revision));
    Error::Taken(format!(
        "{}. If that upgrade was cut off, run `helm rollback {}{} --namespace {}` first",
        helm::lost(place),
        place.name,
        revision.map(|it| format!(" {it}")).unwrap_or_default(),
        place.namespace
    ))
}

/// Whether the values differ in what only the tenant's own API server can judge.
fn changes_contents(old: &Value, new: &Value) -> bool {
    ["dns", "manifests"].iter().any(|key| old[key] != new[key])
}

/// New keys are a reason to wake a tenant, so one that has them here has expired.
async fn leave_asleep(tenant: &Tenant, has_new_keys: bool, wait: &mut Wait<'_>) -> Result<()> {
    let place = &tenant.place;
    if has_new_keys {
        revoke::renew_tokens(tenant).await?;
        place.say(format!(
            "Warning: the keys have changed, but {} has expired, so it still publishes its old client CAs. If you extend it, run `podsyncer revoke {place}`",
            place.name
        ));
    }
    place.say("Waiting for the syncer");
    wait.for_syncer(tenant).await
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
    sleep::sleep(&tenant, false, limit).await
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

#[test]
fn only_dns_and_manifests_need_the_tenants_api_server() {
    use serde_json::json;
    let old = json!({"manifests": [{"kind": "Secret"}]});
    let changes = |new| changes_contents(&old, &helm::overlay(&old, &new));
    assert!(changes(json!({"manifests": []})));
    assert!(changes(json!({"dns": {"replicas": 2}})));
    assert!(!changes(json!({"syncer": {"replicas": 2}})));
}
