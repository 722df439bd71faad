//! `podsyncer create`, and the chart's hook.

use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use lifecycle::Tenant;
use lifecycle::connect::Connection;
use lifecycle::install::{self, Install};

use super::{ContextFlags, Patience, Target, ValueFlags, progress};
use crate::config_file::ConfigFile;
use crate::flags::duration;
use crate::{run, settings};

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
pub struct CreateFlags {
    #[command(flatten)]
    install: Flags,

    /// Bring back the deleted tenant of this name, with its objects, Secrets and volumes
    #[arg(long)]
    reuse_data: bool,

    #[command(flatten)]
    context: ContextFlags,

    /// Put it to sleep after this time, such as 8h, and let `delete --expired` remove it
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    ttl: Option<Duration>,
}

#[derive(Args)]
pub struct KeysFlags {
    #[command(flatten)]
    target: Target,

    /// What the names of the release's objects begin with
    #[arg(required_unless_present = "attached", requires = "spec")]
    prefix: Option<String>,

    /// What the values ask of the certificates, as JSON
    spec: Option<String>,

    /// The name of the existing cluster to which the release attaches. It has no keys, so only the
    /// namespace is checked
    #[arg(long, value_name = "CLUSTER", conflicts_with = "prefix")]
    attached: Option<String>,
}

pub fn create(flags: &CreateFlags) -> Result<()> {
    let Flags {
        target,
        values,
        patience,
    } = &flags.install;
    crate::block_on(async {
        let values = values.read()?;
        let place = target.place().await?;
        install::until_namespace_is_gone(&place, patience.timeout).await?;
        let install = checked(
            Install::prepare_to_create(&place, &values, flags.reuse_data, flags.ttl).await?,
        )?;
        let tenant = install
            .run(patience.timeout)
            .await
            .map_err(can_be_repeated)?;
        add_context(&tenant, &flags.context).await
    })
}

/// Checks the syncer's configuration as the syncer will.
pub fn checked(install: Install) -> Result<Install> {
    ConfigFile::of_chart(install.config_file(), &run::keys()).map(|_| install)
}

/// What the syncer will make of that configuration.
pub fn syncer_options(install: &Install) -> Result<syncer::Options> {
    settings::options(&ConfigFile::of_chart(install.config_file(), &run::keys())?)
}

pub fn can_be_repeated(error: lifecycle::Error) -> anyhow::Error {
    match error {
        lifecycle::Error::Taken(refusal) => anyhow!(refusal),
        error => anyhow!("{error}. Fix that, and run this command again"),
    }
}

async fn add_context(tenant: &Tenant, context: &ContextFlags) -> Result<()> {
    let name = &tenant.place.name;
    if tenant.has_control_plane() {
        let connection = Connection::new(tenant).await?;
        let outcome = context.add_quietly(&connection).await?;
        progress(&format!("{name} is ready, and your {outcome}"));
    } else {
        progress(&format!(
            "{name} is ready. Use it with the existing cluster's own kubeconfig"
        ));
    }
    Ok(())
}

pub fn configure_keys(flags: &KeysFlags) -> Result<()> {
    crate::block_on(async {
        let place = flags.target.place().await?;
        let (Some(prefix), Some(spec)) = (&flags.prefix, &flags.spec) else {
            return Ok(
                install::admit(&place, flags.attached.as_deref().unwrap_or_default()).await?,
            );
        };
        let expires = install::configure_keys(&place, prefix, spec).await?;
        progress(&format!("The certificates are valid until {expires}"));
        Ok(())
    })
}
