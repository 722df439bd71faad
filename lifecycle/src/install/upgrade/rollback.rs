//! Undoes an upgrade that failed.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use translate::json::Json;

use super::{Attempt, Upgrade, is_asleep, leave_asleep, one_way};
use crate::error::{Error, Result, unmet};
use crate::expiry;
use crate::helm::{self, Record};
use crate::host::Place;
use crate::install::{KnownKeys, known_keys};
use crate::tenant::Tenant;
use crate::wait::Wait;

/// A short `--timeout` may be why the upgrade failed, and must not fail its rollback too.
const SHORTEST_LIMIT: Duration = Duration::from_secs(300);

/// What became of an upgrade that failed.
enum Ending {
    /// Helm had changed none of the release's objects.
    NotBegun,
    RolledBack,
    /// It can't be undone, for this reason.
    Stays(String),
}

impl Upgrade {
    /// Returns what to tell the operator.
    pub(super) async fn roll_back(
        &self,
        cause: Error,
        attempt: &mut Attempt,
        limit: Duration,
    ) -> Error {
        let has_new_manifests = self.earlier_values()["manifests"] != self.values["manifests"];
        match self.undo(&cause, attempt, limit.max(SHORTEST_LIMIT)).await {
            Ok(Ending::RolledBack) if has_new_manifests => unmet!(
                "{cause}. The upgrade is rolled back, but what its manifests added to the virtual cluster stays"
            ),
            Ok(Ending::NotBegun | Ending::RolledBack) => {
                unmet!("{cause}. The upgrade is rolled back")
            }
            Ok(Ending::Stays(reason)) => unmet!(
                "{cause}. The upgrade is not rolled back: {reason}. Mend the cause, and upgrade again"
            ),
            Err(Error::Taken(lost)) => {
                Error::Taken(format!("{cause}. The upgrade is not rolled back: {lost}"))
            }
            Err(error) => unmet!("{cause}. The rollback failed too: {error}"),
        }
    }

    async fn undo(&self, cause: &Error, attempt: &mut Attempt, limit: Duration) -> Result<Ending> {
        let place = self.place();
        self.require_latest(self.latest + 1).await?;
        let failed = Record::all(place).await?.pop();
        let failed = failed.filter(|it| it.revision() > self.latest);
        let Some((failed, deployed)) = failed.zip(self.deployed.as_ref()) else {
            return Ok(Ending::NotBegun);
        };
        let tenant = Tenant::find(place).await?;
        let keys = known_keys(tenant.as_ref()).await;
        let mut wait = Wait::new(place, limit);
        // Helm has then changed nothing, but its rollback would assume that it had, and fail on an
        // object that the upgrade was to remove.
        if failed.failed_in_hook()
            || (failed.status() != "deployed" && hook_is_unfinished(place).await?)
        {
            remove_hook(place).await?;
            failed.delete(place).await?;
            if keys != attempt.keys {
                self.recover(attempt, &keys, &mut wait).await?;
            }
            return Ok(Ending::NotBegun);
        }
        if deployed.holds_keys() {
            let reason = "the earlier chart held the keys itself, so only `helm rollback` goes back to it; see the changelog";
            return Ok(Ending::Stays(reason.into()));
        }
        let old = deployed.objects()?;
        let new = failed.objects()?;
        if let Some(reason) = one_way::reason(place, &old, &new, attempt.was_ready).await? {
            return Ok(Ending::Stays(reason));
        }
        place.say(format!("Rolling back: {cause}"));
        for component in ["control-plane", "syncer"] {
            wait.disregard(component).await?;
        }
        // The earlier revision may have been rendered while the tenant was awake.
        let replicas = &helm::of_kind(&old, "StatefulSet")["spec"]["replicas"];
        attempt.woke |= tenant.as_ref().is_some_and(is_asleep) && replicas.as_u64() > Some(0);
        match helm::roll_back(place, deployed.revision(), &mut wait).await {
            Ok(()) => self.recover(attempt, &keys, &mut wait).await?,
            Err(lost @ Error::Taken(_)) => return Err(lost),
            Err(error) => return forget_pending_rollback(place).await.and(Err(error)),
        }
        Ok(Ending::RolledBack)
    }

    /// Waits until the tenant works again. `failed_keys` are those that the failed upgrade left.
    async fn recover(
        &self,
        attempt: &mut Attempt,
        failed_keys: &KnownKeys,
        wait: &mut Wait<'_>,
    ) -> Result<()> {
        let tenant = Tenant::get(self.place()).await?;
        let now = known_keys(Some(&tenant)).await;
        // The tenant may hold either, depending on how far the upgrade came.
        let keys = if attempt.keys == now {
            failed_keys
        } else {
            &attempt.keys
        };
        let has_new_keys = *keys != now;
        if expiry::has_come(&tenant) || (is_asleep(&tenant) && !has_new_keys) {
            return leave_asleep(&tenant, has_new_keys, wait).await;
        }
        attempt.woke |= is_asleep(&tenant);
        self.install.start(&tenant, wait).await?;
        self.install.finish(&tenant, keys, wait).await
    }
}

/// A rollback whose hook fails stays pending, and Helm would refuse every later upgrade.
/// <https://github.com/helm/helm/blob/v4.2.0/pkg/action/rollback.go>
async fn forget_pending_rollback(place: &Place) -> Result<()> {
    match Record::all(place).await?.pop() {
        Some(record) if record.status() == "pending-rollback" => record.delete(place).await,
        _ => Ok(()),
    }
}

/// Helm deletes a hook that has succeeded.
async fn hook_is_unfinished(place: &Place) -> Result<bool> {
    let jobs = place.objects::<Job>().list(&place.selector("keys")).await?;
    Ok(jobs.iter().any(|job| !job["status"].is_true("Complete")))
}

async fn remove_hook(place: &Place) -> Result<()> {
    for objects in [
        place.objects::<Job>(),
        place.objects::<RoleBinding>(),
        place.objects::<Role>(),
        place.objects::<ServiceAccount>(),
    ] {
        for object in objects.list_metadata(&place.selector("keys")).await? {
            objects.delete(&object, None).await?;
        }
    }
    Ok(())
}
