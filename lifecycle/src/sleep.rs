//! Puts a tenant to sleep, and wakes it. A command takes the first step, and the syncer the others.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use serde_json::Value;
use translate::sleep::{self, Hold, State};
use translate::{Object, marks};

use crate::error::{Result, require, unmet};
use crate::objects::{Metadata, Objects, parsed};
use crate::ready::until_usable;
use crate::setup;
use crate::tenant::Tenant;
use crate::wait::Wait;

/// How often a write starts over because the StatefulSet has changed.
const ATTEMPTS: usize = 10;

/// Puts a tenant to sleep, and waits until only its syncer runs. `limit` is for each step.
pub async fn sleep(tenant: &Tenant, force: bool, limit: Duration) -> Result<()> {
    tenant
        .require_own_keys()
        .and_then(|()| tenant.require_no_restore())?;
    let place = &tenant.place;
    let mut wait = Wait::new(&tenant.place, limit);
    require!(
        tenant.syncer["spec"]["replicas"] != 0,
        "{}'s syncer is stopped, so nothing would wake it",
        place.name
    );
    if tenant.sleep_state() == State::Waking {
        until_state(tenant, State::Awake, &mut wait).await?;
    }
    if !force && matches!(tenant.sleep_state(), State::Awake | State::Waking) {
        let holds = Vec::from_iter(holds(tenant).await?).join("; ");
        require!(
            holds.is_empty(),
            "{} stays awake: {holds}. Pass --force to stop it all the same",
            place.name
        );
    }
    if change(tenant, sleep::ask_to_sleep).await? {
        place.say("Stopping the tenant's pods");
    }
    until_state(tenant, State::Asleep, &mut wait).await
}

/// Wakes a tenant, and waits until it works. `limit` is for each step.
pub async fn wake(tenant: &Tenant, limit: Duration) -> Result<()> {
    tenant
        .require_own_keys()
        .and_then(|()| tenant.require_no_restore())?;
    let mut wait = Wait::new(&tenant.place, limit);
    begin_waking(tenant).await?;
    wait.for_control_plane(tenant).await?;
    if tenant.syncer["spec"]["replicas"] != 0 {
        until_state(tenant, State::Awake, &mut wait).await?;
    }
    setup::catch_up(tenant, limit).await;
    until_usable(tenant, &mut wait).await
}

/// Starts the control plane if it is stopped, and calls off a sleep that has begun.
pub(crate) async fn begin_waking(tenant: &Tenant) -> Result<()> {
    require_not_expired(tenant).await?;
    if change(tenant, sleep::ask_to_wake).await? {
        tenant.place.say(format!("Waking {}", tenant.place.name));
    }
    Ok(())
}

/// The syncer would put it back to sleep.
pub(crate) async fn require_not_expired(tenant: &Tenant) -> Result<()> {
    let place = &tenant.place;
    let name = tenant.control_plane()?.object_name();
    let set = place.objects::<StatefulSet>().get(name).await?;
    match sleep::expired(&parsed(&set), Timestamp::now()) {
        Some(time) => Err(unmet!(
            "{} expired at {time}; `podsyncer extend {place} --ttl 8h` gives it more time",
            place.name
        )),
        None => Ok(()),
    }
}

/// Sends the patch that `decide` has for the StatefulSet as it is now. Returns whether there was
/// one.
async fn change(tenant: &Tenant, decide: fn(&Object, Timestamp) -> Option<Value>) -> Result<bool> {
    let sets = tenant.place.objects::<StatefulSet>();
    let name = tenant.control_plane()?.object_name();
    let mut attempts = 1..ATTEMPTS;
    loop {
        let Some(patch) = decide(&parsed(&sets.get(name).await?), Timestamp::now()) else {
            return Ok(false);
        };
        match sets.merge_unowned(name, &patch).await {
            Err(error) if error.code() == Some(409) && attempts.next().is_some() => {}
            result => return result.map(|()| true),
        }
    }
}

/// Every look begins with the state, since a request may turn the tenant round at any moment.
async fn until_state(tenant: &Tenant, wanted: State, wait: &mut Wait<'_>) -> Result<()> {
    let place = &tenant.place;
    let name = tenant.control_plane()?.object_name();
    let tenants_pods = format!("{}={}", marks::CLUSTER, tenant.config()?.cluster);
    let require_no_pods = async |selector: &str| {
        let pods = place.objects::<Pod>().list_metadata(selector).await?;
        require!(
            pods.is_empty(),
            "the pod {} is still there",
            pods[0].object_name()
        );
        Ok(())
    };
    let arrived = async || {
        let state = State::of(&parsed(&place.objects::<StatefulSet>().get(name).await?));
        let is_on_the_way = match (wanted, state) {
            (State::Asleep, State::FallingAsleep) => {
                require_no_pods(&tenants_pods).await.map(|()| true)?
            }
            (State::Asleep, State::Asleep) => require_no_pods(&place.selector("control-plane"))
                .await
                .map(|()| false)?,
            _ => (wanted, state) == (State::Awake, State::Waking),
        };
        require!(!is_on_the_way, "the syncer has yet to take the next step");
        Ok(state)
    };
    let reached = wait
        .on(&["syncer"])
        .until("the syncer", arrived)
        .await
        .map_err(|error| match wanted {
            State::Asleep => unmet!("{error}. `podsyncer wake {place}` calls the sleep off"),
            _ => error,
        })?;
    let cause = if wanted == State::Asleep {
        "has woken it"
    } else {
        "has put it to sleep"
    };
    require!(
        reached == wanted,
        "{} is not {}: a request or another command {cause}",
        place.name,
        wanted.as_label()
    );
    Ok(())
}

/// Those for which work would be lost. Traffic holds off only automatic sleep: whoever asks means
/// to stop serving.
async fn holds(tenant: &Tenant) -> Result<BTreeSet<String>> {
    let session = tenant.as_administrator().await?;
    let pods = Objects::of::<Pod>(&session.client, "").list("").await?;
    let namespaces = Objects::of::<Namespace>(&session.client, "")
        .list_metadata("")
        .await?;
    let of_namespaces = namespaces
        .iter()
        .filter_map(|namespace| Hold::of_namespace(&parsed(namespace).metadata));
    Ok(pods
        .iter()
        .filter_map(|pod| Hold::of_pod(&parsed(pod)))
        .chain(of_namespaces)
        .map(|it| it.to_string())
        .collect())
}
