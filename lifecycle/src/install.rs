//! Creates a tenant, or upgrades one, and waits until it works.

mod changes;
mod creation;
mod drift;
mod fixed;
mod grants;
mod hook;
mod needs;
pub(crate) mod note;
mod notice;
pub(crate) mod outside_etcd;
mod pending;
mod preflight;
pub(crate) mod residents;
mod storage;
mod upgrade;

use std::time::Duration;

pub(crate) use marks::CREATED_FOR;
use serde_json::{Value, json};
use translate::marks;

use self::creation::Creation;
pub use self::creation::{note_use, until_namespace_is_gone};
pub use self::hook::configure_keys;
use self::note::Note;
use self::outside_etcd::OutsideEtcd;
pub use self::residents::admit;
pub use self::upgrade::Upgrade;
use crate::error::{Error, Result, require};
use crate::helm::{self, Record, Values, overlay};
use crate::host::Place;
use crate::revoke::hand_out_new_keys;
use crate::sleep::begin_waking;
use crate::tenant::{self, Tenant};
use crate::wait::Wait;
use crate::{enforcement, expiry, ready, setup};

/// About how many times `create` waits after Helm has run.
const STEPS: u32 = 5;

/// The files that the control plane reads only when it starts.
type KnownKeys = [Option<String>; keys::READ_AT_START.len()];

/// The command that an install is for.
enum Purpose {
    Create(Creation),
    Upgrade {
        /// Whether the release drops the values that are not given.
        resets: bool,
    },
    Restore {
        /// Whether it makes a new release elsewhere than the backup's.
        is_new_copy: bool,
    },
}

/// Values that the chart has accepted. Nothing has been changed yet.
pub struct Install {
    place: Place,
    purpose: Purpose,
    /// The operator's, over those that the release has.
    values: Value,
    rendered: Vec<Value>,
    /// Whether the release already grants a ClusterRole.
    reads_nodes: bool,
    /// Whether the release exists, in whatever state.
    exists: bool,
}

impl Install {
    /// Prepares a new tenant, or the rest of a `create` that did not finish. Only with
    /// `reuses_data` may it take over what an earlier tenant has left. With a `ttl`, it expires
    /// that long after it is ready.
    pub async fn prepare_to_create(
        place: &Place,
        values: &Values,
        reuses_data: bool,
        ttl: Option<Duration>,
    ) -> Result<Self> {
        let creation = Creation::begin(place, reuses_data, ttl).await?;
        let install = Self::prepare(place, values, &Value::Null, Purpose::Create(creation)).await?;
        require!(
            ttl.is_none() || !install.rendered("StatefulSet").is_null(),
            "--ttl needs the chart's own control plane, since a tenant with existingCluster can't sleep"
        );
        Ok(install)
    }

    /// Prepares an install or an upgrade for a backup, which will replace whatever etcd holds.
    /// `saved` are the values that come from the backup.
    pub(crate) async fn prepare_for_restore(
        place: &Place,
        values: &Values,
        saved: &Value,
        is_new_copy: bool,
    ) -> Result<Self> {
        Self::prepare(place, values, saved, Purpose::Restore { is_new_copy }).await
    }

    /// Lays the values over the `saved` ones and those that the release already has, and renders
    /// the chart.
    async fn prepare(
        place: &Place,
        values: &Values,
        saved: &Value,
        purpose: Purpose,
    ) -> Result<Self> {
        let tenant = Tenant::find(place).await?;
        let records = pending::records_at_rest(place).await?;
        require!(
            tenant.is_none() || !records.is_empty(),
            "{} was not installed by Helm; change it with the tool that installed it",
            place.name
        );
        // What a failed upgrade tried is forgotten. What a failed install tried need not be typed
        // again.
        let previous = records
            .iter()
            .rfind(|it| it.status() == "deployed")
            .or(records.last());
        let mut stored = previous.map_or(Value::Null, |it| it.values().clone());
        if saved.is_object() {
            stored = overlay(&stored, saved);
        }
        let resets = matches!(purpose, Purpose::Upgrade { resets: true });
        let values = values.over(&stored, resets).await?;
        let rendered = helm::render(&values, &place.name, &place.namespace).await?;
        let reads_nodes =
            previous.is_some_and(|it| it.status() == "deployed" && it.has("ClusterRole"));
        Ok(Self {
            place: place.clone(),
            purpose,
            values,
            rendered,
            reads_nodes,
            exists: !records.is_empty(),
        })
    }

    /// The configuration file that the syncer would get.
    pub fn config_file(&self) -> &str {
        tenant::config_file_of(self.rendered("Deployment"))
    }

    /// The virtual cluster's name.
    pub(crate) fn cluster(&self) -> String {
        tenant::setting(self.rendered("Deployment"), "name").unwrap_or_default()
    }

    pub(crate) fn rendered(&self, kind: &str) -> &Value {
        helm::of_kind(&self.rendered, kind)
    }

    /// Whether the release has a quota already, or the operator has asked for one.
    async fn needs_quota(&self) -> Result<bool> {
        let records = Record::all(&self.place).await?;
        if records
            .iter()
            .any(|it| it.status() == "deployed" && it.has("ResourceQuota"))
        {
            return Ok(true);
        }
        // What the operator gave beats this.
        let values = overlay(&json!({"resourceQuota": {"enabled": false}}), &self.values);
        let rendered = helm::render(&values, &self.place.name, &self.place.namespace).await?;
        Ok(rendered.iter().any(|it| it["kind"] == "ResourceQuota"))
    }

    /// Checks the host, runs Helm and waits until the tenant works. `limit` is for each step.
    pub async fn run(&self, limit: Duration) -> Result<Tenant> {
        let keys = known_keys(Tenant::find(&self.place).await?.as_ref()).await;
        let tenant = self.run_to_control_plane(limit).await?;
        self.finish(&tenant, &keys, &mut Wait::new(&self.place, limit))
            .await?;
        Ok(tenant)
    }

    /// The same, but it does not wait for the syncer, which refuses an empty cluster in place of
    /// one that it knew.
    pub async fn run_to_control_plane(&self, limit: Duration) -> Result<Tenant> {
        let place = &self.place;
        let mut wait = Wait::new(place, limit);
        let values = self.check(&mut wait).await?;
        pending::clear(place).await?;
        place.say(if self.exists {
            "Upgrading the Helm release"
        } else {
            "Installing the Helm release"
        });
        if self.exists {
            helm::apply(place, &values, false, &mut wait).await?;
        } else {
            self.install(&values).await?;
        }
        if matches!(self.purpose, Purpose::Restore { .. }) {
            Note::remove(place).await?;
        }
        let tenant = Tenant::get(place).await?;
        if let Some(ttl) = self.ttl() {
            // A tenant whose `create` fails must expire too, but not while that still waits.
            expiry::set(&tenant, Some(ttl.max(limit * STEPS))).await?;
        } else if matches!(self.purpose, Purpose::Create(_)) && expiry::of(&tenant).is_some() {
            // It is from an earlier try, which had `--ttl`.
            expiry::set(&tenant, None).await?;
        }
        self.start(&tenant, &mut wait).await?;
        Ok(tenant)
    }

    /// Makes a new release. Doing the hook's work here saves the seconds that its pod would take.
    async fn install(&self, values: &Value) -> Result<()> {
        let place = &self.place;
        // Another command may have begun at the same moment, for this tenant or for another.
        if !Record::all(place).await?.is_empty() {
            return Err(helm::lost(place));
        }
        if let Err(refusal) = admit(place, &self.cluster()).await {
            Note::withdraw(place).await?;
            return Err(refusal);
        }
        hook::make_keys(place, self.rendered("Job")).await?;
        helm::install_without_hook(place, values).await?;
        // Of two commands for this tenant, Helm lets one through. The keys follow that one's values.
        hook::make_keys(place, self.rendered("Job")).await
    }

    fn ttl(&self) -> Option<Duration> {
        match &self.purpose {
            Purpose::Create(creation) => creation.ttl,
            _ => None,
        }
    }

    /// Returns the values for Helm, with those that only the host knows. For an upgrade, it changes
    /// nothing.
    async fn check(&self, wait: &mut Wait<'_>) -> Result<Value> {
        let place = &self.place;
        place.say("Checking the host");
        let own = match residents::require_room(place, &self.cluster()).await {
            Err(refusal @ Error::Taken(_)) => return Err(refusal),
            // The checks that follow say better why the namespace could not be read.
            own => own,
        };
        // A backup's Secret that is missing must not keep the tenant itself from being restored.
        if !matches!(self.purpose, Purpose::Restore { .. }) {
            needs::check(self).await?;
        }
        let found = preflight::check(self).await?;
        let own = own?;
        match &self.purpose {
            Purpose::Create(creation) => creation.claim(self, &own, wait).await?,
            Purpose::Upgrade { .. } => residents::require_not_deleted(place, &own)?,
            Purpose::Restore { is_new_copy } => {
                // The operator's values may name the very prefix under which the original runs.
                if let Some(etcd) =
                    OutsideEtcd::of(self.rendered("StatefulSet")).filter(|_| *is_new_copy)
                {
                    let advice =
                        format!("delete its data with `podsyncer delete {place} --delete-claims`");
                    creation::require_empty(place, &etcd, &advice, wait).await?;
                }
                Note::announce_restore(self).await?;
            }
        }
        Ok(overlay(&found, &self.values))
    }

    /// Waits for the control plane after Helm has run, and wakes it if need be.
    async fn start(&self, tenant: &Tenant, wait: &mut Wait<'_>) -> Result<()> {
        if !tenant.has_control_plane() {
            return Ok(());
        }
        if matches!(self.purpose, Purpose::Restore { .. }) {
            setup::postpone(tenant).await?;
        }
        begin_waking(tenant).await?;
        self.place.say("Waiting for the control plane");
        wait.for_control_plane(tenant).await
    }

    /// Waits for the rest. `keys` are those from before Helm ran.
    async fn finish(&self, tenant: &Tenant, keys: &KnownKeys, wait: &mut Wait<'_>) -> Result<()> {
        if keys.iter().all(Option::is_some) && *keys != known_keys(Some(tenant)).await {
            self.place
                .say("The keys have changed. Connect again, and restart the tenant's pods that call its API server");
            hand_out_new_keys(tenant, wait).await?;
        }
        setup::until_applied(tenant, wait).await?;
        ready::until_pods_start(tenant, wait).await?;
        let check_network = async {
            if matches!(self.purpose, Purpose::Create(_)) {
                enforcement::warn(tenant).await;
            }
            Ok(())
        };
        tokio::try_join!(ready::until_services_are_found(tenant, wait), check_network)?;
        if let Some(ttl) = self.ttl()
            && let Some(time) = expiry::set(tenant, Some(ttl)).await?
        {
            self.place
                .say(format!("{} expires at {time}", self.place.name));
        }
        Note::remove(&self.place).await
    }
}

async fn known_keys(tenant: Option<&Tenant>) -> KnownKeys {
    let Some(tenant) = tenant else {
        return KnownKeys::default();
    };
    let mut files = tenant.keys().credentials().await.unwrap_or_default();
    keys::READ_AT_START.map(|file| files.remove(file))
}
