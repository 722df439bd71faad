//! Gives one person access to a tenant, lists those who have it, and takes it from one.

mod bindings;
pub(crate) mod oidc;
mod uptake;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
pub use keys::Grant;
use keys::KeyPair;
use serde::Serialize;
use translate::sleep::State;
use uptake::Verdict;

use crate::error::{Result, require, unmet};
use crate::tenant::{Tenant, api_server_flag};
use crate::wait::Wait;

/// The chart's bundle of client CAs, in the API server's container.
const BUNDLE: &str = "/pki/client-cas.crt";

/// One line of `podsyncer users`.
#[derive(Serialize)]
pub struct Line {
    /// The name on the certificate.
    pub user: String,
    /// Its role.
    pub role: String,
    /// Where the role holds. If there are none, it holds everywhere.
    pub namespaces: BTreeSet<String>,
    /// When the last such certificate expires.
    pub expires: Timestamp,
}

/// What was issued and has not expired, by name.
pub async fn list(tenant: &Tenant) -> Result<Vec<Line>> {
    tenant.require_own_keys()?;
    if let Some(caveat) = lacks_bundle(tenant)? {
        tenant
            .place
            .say(format!("This list is not in force: {caveat}"));
    }
    let people = tenant.keys().authority().await?.people(Timestamp::now())?;
    let lines = people.users.into_iter().flat_map(|(user, person)| {
        person.grants.into_iter().map(move |grant| Line {
            user: user.clone(),
            role: grant.role,
            namespaces: grant.namespaces,
            expires: grant.expires,
        })
    });
    Ok(lines.collect())
}

/// Issues a certificate, and waits until it works. `limit` is for each step.
pub(crate) async fn admit(
    tenant: &Tenant,
    user: &str,
    grant: &Grant,
    limit: Duration,
) -> Result<KeyPair> {
    tenant.require_own_keys()?;
    require!(
        !keys::RESERVED_USERS.contains(&user) && !user.starts_with("system:"),
        "the user {user} has rights of its own in the virtual cluster; choose another name"
    );
    let caveat = lacks_bundle(tenant)?;
    if let Some(caveat) = &caveat {
        require!(grant.role != "ci", "there may be no role ci: {caveat}");
    }
    let mut wait = Wait::new(&tenant.place, limit);
    bindings::create(tenant, grant, &mut wait).await?;
    let keys = tenant.keys();
    let now = Timestamp::now();
    if let Some(caveat) = caveat {
        tenant.place.say(format!(
            "This certificate is not listed, and only a full revoke ends it: {caveat}"
        ));
        return Ok(keys.authority().await?.issue_unlisted(user, grant, now)?);
    }
    let pair = keys
        .change_people(now, |people| people.issue(user, grant, now))
        .await?;
    uptake::until(tenant, &pair, Verdict::Accepted, &mut wait).await?;
    Ok(pair)
}

/// Checks that [`remove`] can end somebody's access, and says why not.
pub async fn check_removal(tenant: &Tenant, user: &str) -> Result<()> {
    let place = &tenant.place;
    tenant.require_own_keys()?;
    let people = tenant.keys().authority().await?.people(Timestamp::now())?;
    if people.users.contains_key(user) {
        return Ok(());
    }
    require!(
        !user.starts_with(oidc::PREFIX),
        "{user} signs in through OIDC, which podsyncer can't end; remove them at the issuer, or their group from oidc.roles"
    );
    require!(
        !keys::RESERVED_USERS.contains(&user),
        "{user} is one of the tenant's own users; only `podsyncer revoke {place}`, without --user, replaces its credentials"
    );
    Err(unmet!(
        "no certificate of {user} is on record, so nothing was revoked; `podsyncer users {place}` lists those that are. \
         One from an earlier release ends only with `podsyncer revoke {place}`, and an OIDC user's access only at the issuer"
    ))
}

/// Ends all of a person's certificates, and waits until they are refused. A sleeping tenant stays
/// asleep.
pub async fn remove(tenant: &Tenant, user: &str, limit: Duration) -> Result<()> {
    let keys = tenant.keys();
    let now = Timestamp::now();
    let removed = keys
        .change_people(now, |people| Ok(people.users.remove(user)))
        .await?;
    let Some(person) = removed else {
        return Ok(());
    };
    let mut wait = Wait::new(&tenant.place, limit);
    let confirm = async {
        // Even if the probe is refused at once: it tries only the servers that are ready.
        keys.announce(now).await?;
        uptake::until(tenant, &person.probe(now)?, Verdict::Refused, &mut wait).await
    };
    // Another run would only say that there is no such person.
    confirm.await.map_err(|error| {
        unmet!(
            "{user} is off the list, and an API server refuses them within 90 s, but that could not be confirmed: {error}"
        )
    })?;
    if tenant.sleep_state() == State::Awake {
        let unpublish = async {
            let session = tenant.as_administrator().await?;
            Result::Ok(keys.unpublish_former_people(session.client.clone()).await?)
        };
        // The syncer does the same, and a conflict with it is no fault.
        match unpublish.await {
            Err(crate::Error::Keys(error)) if error.is_conflict() => {}
            Err(error) => tenant.place.say(format!(
                "Extension API servers trust {user} until the syncer has withdrawn their CA: {error}"
            )),
            Ok(()) => {}
        }
    }
    Ok(())
}

/// Why the API server does not read the people's CAs, if it doesn't.
fn lacks_bundle(tenant: &Tenant) -> Result<Option<String>> {
    let place = &tenant.place;
    let file = api_server_flag(tenant.control_plane()?, "--client-ca-file");
    Ok((file != Some(BUNDLE)).then(|| {
        format!(
            "{}'s chart is too old (`podsyncer upgrade {place}` mends that), or its API server has a --client-ca-file of yours",
            place.name
        )
    }))
}
