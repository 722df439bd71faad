//! `podsyncer extend` and `delete --expired`.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use lifecycle::Host;
use lifecycle::delete::Deletion;
use lifecycle::expiry::{self, Expired};

use super::destroy::{self, DeleteFlags};
use super::{Target, progress};
use crate::flags::duration;
use crate::output::agrees;

#[derive(Args)]
pub struct ExtendFlags {
    #[command(flatten)]
    target: Target,

    /// How long from now it expires, such as 8h or 30d
    #[arg(long, value_name = "DURATION", value_parser = duration, required_unless_present = "forever")]
    ttl: Option<Duration>,

    /// Take its expiry away
    #[arg(long, conflicts_with = "ttl")]
    forever: bool,
}

pub fn extend(flags: &ExtendFlags) -> Result<()> {
    crate::block_on(async {
        let tenant = flags.target.tenant().await?;
        let name = &tenant.place.name;
        // A mistyped name must not hand a lasting tenant to `delete --expired`.
        ensure!(
            flags.forever || expiry::of(&tenant).is_some(),
            "{name} does not expire; only `podsyncer create --ttl` makes a tenant that does"
        );
        progress(&match expiry::set(&tenant, flags.ttl).await? {
            Some(time) => format!("{name} now expires at {time}"),
            None => format!("{name} no longer expires"),
        });
        Ok(())
    })
}

/// One tenant that can't be deleted does not keep the others.
pub async fn delete(host: &Host, namespace: Option<&str>, flags: &DeleteFlags) -> Result<()> {
    let mut failures = Vec::new();
    let mut listed = Vec::new();
    for tenant in Expired::find(host, namespace, progress).await? {
        progress(&format!("{} expired at {}", tenant.place, tenant.since));
        match Deletion::plan(&tenant.place, flags.delete_claims).await {
            Ok(deletion) => {
                destroy::show(&deletion)?;
                listed.push(tenant);
            }
            Err(error) => failures.push(format!("{}: {error}", tenant.place)),
        }
    }
    if !listed.is_empty() {
        let names: Vec<_> = listed.iter().map(|it| it.place.to_string()).collect();
        ensure!(
            flags.yes || agrees(&format!("Delete {}?", names.join(", ")))?,
            "nothing was deleted; answer y, or pass --yes"
        );
    } else if failures.is_empty() {
        progress("No tenant has expired");
    }
    for tenant in &listed {
        if let Err(error) = Box::pin(delete_one(tenant, flags)).await {
            failures.push(format!("{}: {error}", tenant.place));
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}

/// The question, and the tenants before this one, may have taken long.
async fn delete_one(tenant: &Expired, flags: &DeleteFlags) -> Result<()> {
    let place = &tenant.place;
    let deletion = Deletion::plan(place, flags.delete_claims).await;
    if tenant.is_still().await? {
        return destroy::carry_out(place, &deletion?, flags).await;
    }
    progress(&format!(
        "{place} is left alone: it was extended, deleted or replaced meanwhile"
    ));
    Ok(())
}
