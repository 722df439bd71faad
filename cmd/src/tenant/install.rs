//! `podsyncer create` and `upgrade`, and the chart's hook.

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use lifecycle::Tenant;
use lifecycle::connect::Connection;
use lifecycle::install::{self, Install};

use super::{Patience, Target, ValueFlags, progress};
use crate::config::Config;
use crate::run;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    values: ValueFlags,

    #[command(flatten)]
    patience: Patience,
}

#[derive(Args)]
pub struct KeysFlags {
    #[command(flatten)]
    target: Target,

    /// What the names of the release's objects begin with
    prefix: String,

    /// What the values ask of the certificates, as JSON
    spec: String,
}

pub fn create(flags: &Flags) -> Result<()> {
    crate::block_on(async {
        let install = prepare(flags).await?;
        if install.exists {
            progress(&format!(
                "The release {} exists. It keeps its data, and the values that you don't change",
                flags.target.name
            ));
        }
        add_context(&install.run(flags.patience.timeout).await.map_err(can_be_repeated)?).await
    })
}

pub fn upgrade(flags: &Flags) -> Result<()> {
    crate::block_on(async {
        let install = prepare(flags).await?;
        ensure!(install.exists, "there is no tenant {} there; `podsyncer list` shows them all", flags.target.name);
        install.run(flags.patience.timeout).await.map_err(can_be_repeated)?;
        progress(&format!("{} is upgraded", flags.target.name));
        Ok(())
    })
}

async fn prepare(flags: &Flags) -> Result<Install> {
    let values = flags.values.read()?;
    checked(Install::prepare(&flags.target.place().await?, &values).await?)
}

/// Checks the syncer's configuration as the syncer will.
pub fn checked(install: Install) -> Result<Install> {
    Config::of_chart(install.config(), &run::settings()).map(|_| install)
}

#[expect(clippy::needless_pass_by_value, reason = "it is passed to map_err")]
pub fn can_be_repeated(error: lifecycle::Error) -> anyhow::Error {
    anyhow!("{error}. Mend that, and run this command again")
}

pub async fn add_context(tenant: &Tenant) -> Result<()> {
    let name = &tenant.place.name;
    if tenant.has_control_plane() {
        let context = Connection::new(tenant, None).await?.add_context().await?;
        progress(&format!("{name} is ready, and your current context is now {context}"));
    } else {
        progress(&format!("{name} is ready. Use it with the existing cluster's own kubeconfig"));
    }
    Ok(())
}

pub fn configure_keys(flags: &KeysFlags) -> Result<()> {
    crate::block_on(async {
        let expires = install::configure_keys(&flags.target.place().await?, &flags.prefix, &flags.spec).await?;
        progress(&format!("The certificates are valid until {expires}"));
        Ok(())
    })
}
