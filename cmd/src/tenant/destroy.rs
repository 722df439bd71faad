//! `podsyncer revoke` and `delete`. Neither can be undone, so both ask.

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use lifecycle::delete::Deletion;
use lifecycle::{Place, Tenant, people, revoke};

use super::{Cluster, Patience, Target, expiry, name, progress};
use crate::output::{self, agrees};

#[derive(Args)]
pub struct RevokeFlags {
    #[command(flatten)]
    target: Target,

    /// End only the certificates that `connect` issued under this name, and restart nothing
    #[arg(long)]
    user: Option<String>,

    /// Don't ask
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    patience: Patience,
}

#[derive(Args)]
pub struct DeleteFlags {
    /// The tenant, which is the Helm release's name
    #[arg(value_parser = name, required_unless_present = "expired", conflicts_with = "expired")]
    name: Option<String>,

    /// Its host namespace [default: its name]
    #[arg(short, long, value_parser = translate::name::label)]
    namespace: Option<String>,

    /// Every tenant whose --ttl has passed, or with -n every such one in that namespace
    #[arg(long)]
    expired: bool,

    #[command(flatten)]
    cluster: Cluster,

    /// Delete the claims too: the tenant's volumes, and the control plane's data
    #[arg(long)]
    pub delete_claims: bool,

    /// Don't ask
    #[arg(short, long)]
    pub yes: bool,

    #[command(flatten)]
    patience: Patience,
}

pub fn revoke(flags: &RevokeFlags) -> Result<()> {
    crate::block_on(async {
        let tenant = flags.target.tenant().await?;
        match &flags.user {
            Some(user) => revoke_user(flags, &tenant, user).await,
            None => revoke_all(flags, &tenant).await,
        }
    })
}

impl RevokeFlags {
    fn confirm(&self, question: &str) -> Result<()> {
        ensure!(
            self.yes || agrees(question)?,
            "nothing was revoked; answer y, or pass --yes"
        );
        Ok(())
    }
}

async fn revoke_user(flags: &RevokeFlags, tenant: &Tenant, user: &str) -> Result<()> {
    let place = &tenant.place;
    people::check_removal(tenant, user).await?;
    flags.confirm(&format!("End {user}'s access to {}?", place.name))?;
    people::remove(tenant, user, flags.patience.timeout).await?;
    progress(&format!("Revoked the listed certificates of {user}"));
    progress(&format!(
        "Open streams, tokens that they made, and certificates from an earlier release still work; `podsyncer revoke {place}` ends those too"
    ));
    Ok(())
}

async fn revoke_all(flags: &RevokeFlags, tenant: &Tenant) -> Result<()> {
    let place = &tenant.place;
    revoke::check(tenant)?;
    flags.confirm(&format!(
        "Revoke every kubeconfig and token of {}, the metrics token too, and restart its control plane?",
        place.name
    ))?;
    revoke::run(tenant, flags.patience.timeout).await?;
    progress(&format!(
        "Revoked. Pods get new tokens within two minutes; `podsyncer connect {place} --print` makes a new kubeconfig"
    ));
    Ok(())
}

pub fn delete(flags: &DeleteFlags) -> Result<()> {
    crate::block_on(async {
        let namespace = flags.namespace.as_deref();
        let Some(name) = &flags.name else {
            return Box::pin(expiry::delete(
                &flags.cluster.host().await?,
                namespace,
                flags,
            ))
            .await;
        };
        let place = flags.cluster.place(name, namespace).await?;
        let deletion = Deletion::plan(&place, flags.delete_claims).await?;
        show(&deletion)?;
        let question = format!("Delete {name} in the namespace {}?", place.namespace);
        ensure!(
            flags.yes || agrees(&question)?,
            "nothing was deleted; answer y, or pass --yes"
        );
        carry_out(&place, &deletion, flags).await
    })
}

pub fn show(deletion: &Deletion) -> Result<()> {
    let items = deletion.items.iter();
    output::deletions(items.map(|item| (item.goes, item.kind.clone(), &*item.name)))
}

pub async fn carry_out(place: &Place, deletion: &Deletion, flags: &DeleteFlags) -> Result<()> {
    let outcome = deletion.run(flags.patience.timeout).await;
    let claims = if flags.delete_claims {
        " --delete-claims"
    } else {
        ""
    };
    outcome.map_err(|error| {
        anyhow!(
            "{error}. The deletion is not complete; run `podsyncer delete {place}{claims}` again"
        )
    })?;
    progress(&format!("{} is deleted", place.name));
    if deletion.items.iter().any(|item| !item.goes) {
        progress(&format!(
            "Its data is kept: `podsyncer create {place} --reuse-data` with the same image and values brings it back, and `podsyncer delete {place} --delete-claims` deletes it"
        ));
    }
    Ok(())
}
