//! Creates a tenant, or upgrades one, and waits until it works.

mod creation;
mod grants;
pub(crate) mod note;
mod notice;
pub(crate) mod outside_etcd;
mod preflight;
pub(crate) mod residents;
mod storage;

use std::time::Duration;

use jiff::Timestamp;
use keys::{Change, Spec, Store};
pub(crate) use marks::CREATED_FOR;
use serde_json::{Value, json};
use translate::marks;

use self::creation::Creation;
pub use self::creation::note_use;
use self::note::Note;
use self::outside_etcd::OutsideEtcd;
pub use self::residents::admit;
use crate::error::{During, Error, Result, require, unmet};
use crate::helm::{self, Record, Values};
use crate::host::Place;
use crate::ready::until_usable;
use crate::revoke::hand_out_new_keys;
use crate::setup;
use crate::sleep::begin_waking;
use crate::tenant::{self, Tenant};
use crate::wait::Wait;

/// How long an install that Helm has begun may take to end, before it counts as cut off.
const PENDING_LIMIT: Duration = Duration::from_secs(20);

/// The command that an install is for.
enum Purpose {
    Create(Creation),
    Upgrade,
    Restore {
        /// Whether it makes a new release elsewhere than the backup's.
        is_new_copy: bool,
    },
}

/// Values that the chart has accepted. Nothing has been changed yet.
pub struct Install {
    place: Place,
    purpose: Purpose,
    values: Values,
    rendered: Vec<Value>,
    /// Whether the release already grants a ClusterRole.
    reads_nodes: bool,
    /// Whether the release exists, in whatever state.
    exists: bool,
}

impl Install {
    /// Prepares a new tenant, or the rest of a `create` that did not finish. Only with
    /// `reuses_data` may it take over what an earlier tenant has left.
    pub async fn prepare_to_create(
        place: &Place,
        values: &Values,
        reuses_data: bool,
    ) -> Result<Self> {
        let creation = Creation::begin(place, reuses_data).await?;
        Self::prepare(place, values, Purpose::Create(creation)).await
    }

    /// Prepares a change to a release.
    pub async fn prepare_to_upgrade(place: &Place, values: &Values) -> Result<Self> {
        Tenant::find(place)
            .await?
            .iter()
            .try_for_each(Tenant::require_no_restore)?;
        let install = Self::prepare(place, values, Purpose::Upgrade).await?;
        if install.exists {
            Ok(install)
        } else {
            Err(tenant::missing(place))
        }
    }

    /// Prepares either for a backup, which will replace whatever etcd holds.
    pub(crate) async fn prepare_for_restore(
        place: &Place,
        values: &Values,
        is_new_copy: bool,
    ) -> Result<Self> {
        Self::prepare(place, values, Purpose::Restore { is_new_copy }).await
    }

    /// Lays the values over those that the release already has, and renders the chart.
    async fn prepare(place: &Place, values: &Values, purpose: Purpose) -> Result<Self> {
        let tenant = Tenant::find(place).await?;
        let records = Record::all(place).await?;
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
        let values = values.over(previous.map_or(&Value::Null, Record::values));
        let rendered = values.render(&place.name, &place.namespace).await?;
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
        self.rendered
            .iter()
            .find(|object| object["kind"] == kind)
            .unwrap_or(&Value::Null)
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
        let values = self
            .values
            .over(&json!({"resourceQuota": {"enabled": false}}));
        let rendered = values
            .render(&self.place.name, &self.place.namespace)
            .await?;
        Ok(rendered.iter().any(|it| it["kind"] == "ResourceQuota"))
    }

    /// Checks the host, runs Helm and waits until the tenant works. `limit` is for each step.
    pub async fn run(&self, limit: Duration) -> Result<Tenant> {
        let known_keys = async |tenant: &Tenant| {
            let mut files = tenant.keys().credentials().await.unwrap_or_default();
            keys::READ_AT_START.map(|file| files.remove(file))
        };
        let before = match Tenant::find(&self.place).await? {
            Some(tenant) => known_keys(&tenant).await,
            None => [None, None],
        };
        let tenant = self.run_to_control_plane(limit).await?;
        let mut wait = Wait::new(&self.place, limit);
        if before.iter().all(Option::is_some) && before != known_keys(&tenant).await {
            self.place
                .say("The keys have changed. Connect again, and restart the tenant's pods that call its API server");
            hand_out_new_keys(&tenant, &mut wait).await?;
        }
        setup::until_applied(&tenant, &mut wait).await?;
        until_usable(&tenant, &mut wait).await?;
        Note::remove(&self.place).await.map(|()| tenant)
    }

    /// The same, but it does not wait for the syncer, which refuses an empty cluster in place of
    /// one that it knew.
    pub async fn run_to_control_plane(&self, limit: Duration) -> Result<Tenant> {
        let place = &self.place;
        place.say("Checking the host");
        let own = match residents::require_room(place, &self.cluster()).await {
            Err(refusal @ Error::Taken(_)) => return Err(refusal),
            // The checks that follow say better why the namespace could not be read.
            own => own,
        };
        let found = preflight::check(self).await?;
        let own = own?;
        let mut wait = Wait::new(place, limit);
        match &self.purpose {
            Purpose::Create(creation) => creation.claim(self, &own, &mut wait).await?,
            Purpose::Upgrade => residents::require_not_deleted(place, &own)?,
            Purpose::Restore { is_new_copy } => {
                // The operator's values may name the very prefix under which the original runs.
                if let Some(etcd) =
                    OutsideEtcd::of(self.rendered("StatefulSet")).filter(|_| *is_new_copy)
                {
                    let advice =
                        format!("delete its data with `podsyncer delete {place} --delete-claims`");
                    creation::require_empty(place, &etcd, &advice, &mut wait).await?;
                }
                Note::release_data(place).await?;
            }
        }
        self.clear_pending().await?;

        place.say(if self.exists {
            "Upgrading the Helm release"
        } else {
            "Installing the Helm release"
        });
        helm::apply(place, &self.values.over(&found), &mut wait).await?;
        if matches!(self.purpose, Purpose::Restore { .. }) {
            Note::remove(place).await?;
        }
        let tenant = Tenant::get(place).await?;
        if tenant.control_plane.is_some() {
            if matches!(self.purpose, Purpose::Restore { .. }) {
                setup::postpone(&tenant).await?;
            }
            begin_waking(&tenant).await?;
            place.say("Waiting for the control plane");
            wait.for_control_plane(&tenant).await?;
        }
        Ok(tenant)
    }

    /// Helm refuses to touch a release that an earlier run left pending.
    /// <https://github.com/helm/helm/blob/v4.2.0/pkg/action/upgrade.go>
    async fn clear_pending(&self) -> Result<()> {
        let place = &self.place;
        let pending = async || {
            Result::Ok(
                Record::all(place)
                    .await?
                    .pop()
                    .filter(|it| it.status().starts_with("pending")),
            )
        };
        let has_ended = async || {
            pending()
                .await?
                .map_or(Ok(()), |_| Err(unmet!("Helm has not finished")))
        };
        if Wait::new(place, PENDING_LIMIT)
            .until("Helm", has_ended)
            .await
            .is_ok()
        {
            return Ok(());
        }
        let Some(record) = pending().await? else {
            return Ok(());
        };
        require!(
            record.status() == "pending-install",
            "Helm is changing {0}, or was cut off; if it was, run `helm rollback {0} --namespace {1}` first",
            place.name,
            place.namespace
        );
        place.say("Taking over an install that was cut off");
        record.delete(place).await
    }
}

/// What the chart's hook does: checks the namespace, and creates the keys or has them follow new
/// values. `spec` is the chart's JSON.
pub async fn configure_keys(place: &Place, prefix: &str, spec: &str) -> Result<Timestamp> {
    let spec: Spec = serde_json::from_str(spec).during("read the chart's values")?;
    admit(place, &spec.cluster).await?;
    let store = Store::new(place.host.client.clone(), &place.namespace, prefix);
    Ok(store
        .renew(Change::Configure(&spec), Timestamp::now())
        .await?
        .expires)
}
