//! Undoes an upgrade that failed.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use translate::json::Json;

use super::{Upgrade, is_asleep};
use crate::error::{Error, Result, require, unmet};
use crate::helm::{self, Record};
use crate::host::Place;
use crate::install::known_keys;
use crate::tenant::Tenant;
use crate::wait::Wait;

/// A short `--timeout` may be why the upgrade failed, and must not fail its rollback too.
const SHORTEST_LIMIT: Duration = Duration::from_secs(300);

impl Upgrade {
    /// Returns what to tell the operator.
    pub(super) async fn roll_back(&self, cause: Error, limit: Duration) -> Error {
        let name = &self.place().name;
        match self.undo(&cause, limit.max(SHORTEST_LIMIT)).await {
            Ok(()) => unmet!("{cause}. The upgrade is rolled back, and {name} is as it was"),
            Err(lost @ Error::Taken(_)) => lost,
            Err(error) => unmet!("{cause}. The rollback failed too: {error}"),
        }
    }

    async fn undo(&self, cause: &Error, limit: Duration) -> Result<()> {
        let place = self.place();
        self.require_latest(self.latest + 1).await?;
        let failed = Record::all(place).await?.pop();
        let failed = failed.filter(|it| it.revision() > self.latest);
        let Some((failed, deployed)) = failed.zip(self.deployed.as_ref()) else {
            return Ok(());
        };
        place.say(format!("Rolling back: {cause}"));
        // Helm has then changed nothing, but its rollback would assume that it had, and fail on an
        // object that the upgrade was to remove.
        if failed.status() != "deployed" && hook_is_unfinished(place).await? {
            remove_hook(place).await?;
            return failed.delete(place).await;
        }
        require!(
            !deployed.holds_keys(),
            "the earlier chart held the keys itself, so only `helm rollback` goes back to it; see the changelog"
        );
        let keys = known_keys(Tenant::find(place).await?.as_ref()).await;
        let mut wait = Wait::new(place, limit);
        for component in ["control-plane", "syncer"] {
            wait.disregard(component).await?;
        }
        helm::roll_back(place, deployed.revision(), &mut wait).await?;
        let tenant = Tenant::get(place).await?;
        if is_asleep(&tenant) {
            return wait.for_syncer(&tenant).await;
        }
        self.install.start(&tenant, &mut wait).await?;
        self.install.finish(&tenant, &keys, &mut wait).await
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
