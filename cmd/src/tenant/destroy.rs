//! `podsyncer revoke` and `delete`. Neither can be undone, so both ask.

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use lifecycle::delete::Deletion;
use lifecycle::revoke;

use super::{Patience, Target, progress};
use crate::output::{self, agrees};

#[derive(Args)]
pub struct RevokeFlags {
    #[command(flatten)]
    target: Target,

    /// Don't ask
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    patience: Patience,
}

#[derive(Args)]
pub struct DeleteFlags {
    #[command(flatten)]
    target: Target,

    /// Delete the claims too: the tenant's volumes, and the control plane's data
    #[arg(long)]
    delete_claims: bool,

    /// Don't ask
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    patience: Patience,
}

pub fn revoke(flags: &RevokeFlags) -> Result<()> {
    crate::block_on(async {
        let tenant = flags.target.tenant().await?;
        let name = &tenant.place.name;
        let place = &tenant.place;
        revoke::check(&tenant)?;
        let question =
            format!("Revoke every kubeconfig and token of {name}, and restart its control plane?");
        ensure!(
            flags.yes || agrees(&question)?,
            "nothing was revoked; answer y, or pass --yes"
        );
        revoke::run(&tenant, flags.patience.timeout).await?;
        progress(&format!(
            "Revoked. Pods get new tokens within two minutes; `podsyncer connect {place} --print` makes a new kubeconfig"
        ));
        Ok(())
    })
}

pub fn delete(flags: &DeleteFlags) -> Result<()> {
    crate::block_on(async {
        let place = flags.target.place().await?;
        let deletion = Deletion::plan(&place, flags.delete_claims).await?;
        output::deletions(
            deletion
                .items
                .iter()
                .map(|item| (item.goes, item.kind.clone(), &*item.name)),
        )?;
        let question = format!(
            "Delete {} in the namespace {}?",
            place.name, place.namespace
        );
        ensure!(
            flags.yes || agrees(&question)?,
            "nothing was deleted; answer y, or pass --yes"
        );
        let outcome = deletion.run(flags.patience.timeout).await;
        outcome.map_err(|error| anyhow!("{error}. The deletion is not complete; run it again"))?;
        progress(&format!("{} is deleted", place.name));
        if deletion.items.iter().any(|item| !item.goes) {
            progress(&format!(
                "Its data is kept: `podsyncer create {place} --reuse-data` with the same image and values brings it back, and `podsyncer delete {place} --delete-claims` deletes it"
            ));
        }
        Ok(())
    })
}
