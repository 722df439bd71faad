//! `podsyncer backup` and `restore`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use lifecycle::restore::Backup;
use lifecycle::{Tenant, backup};

use super::connect::restrict_output;
use super::{Patience, Target, ValueFlags, install, progress};
use crate::output::agrees;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    target: Target,

    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", required_unless_present = "restic")]
    output: Option<PathBuf>,

    /// Write to the restic repository that RESTIC_REPOSITORY names, as the chart's CronJob does
    #[arg(long, conflicts_with = "output")]
    restic: bool,

    /// How many of this tenant's latest backups that repository keeps
    #[arg(long, value_name = "COUNT", default_value_t = 14, conflicts_with = "output")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    keep: u32,
}

#[derive(Args)]
pub struct RestoreFlags {
    #[command(flatten)]
    target: Target,

    /// The backup
    #[arg(long, value_name = "FILE")]
    from: PathBuf,

    /// Don't ask
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    patience: Patience,

    #[command(flatten, next_help_heading = "Values")]
    values: ValueFlags,
}

pub fn run(flags: &Flags) -> Result<()> {
    crate::block_on(async {
        let tenant = flags.target.tenant().await?;
        let count = match &flags.output {
            Some(path) if path.as_os_str() == "-" => {
                ensure!(!io::stdout().is_terminal(), "a backup is not text; send it to a file or a program");
                restrict_output()?;
                backup::to_stream(&tenant, io::stdout()).await?
            }
            Some(path) => backup::to_file(&tenant, path).await?,
            None => backup::to_restic(&tenant, flags.keep).await?,
        };
        progress(&format!(
            "Saved {count} objects of {} and its keys, but not the data in its volumes",
            tenant.place.name
        ));
        Ok(())
    })
}

pub fn restore(flags: &RestoreFlags) -> Result<()> {
    let backup = Backup::check(&flags.from)?;
    progress(&format!("The backup holds {backup}"));
    let confirm = |question: String| {
        ensure!(flags.yes || agrees(&question)?, "nothing was changed; answer y, or pass --yes");
        Ok(())
    };
    crate::block_on(async {
        let place = flags.target.place().await?;
        let target = format!("{} in the namespace {}", place.name, place.namespace);
        let found = Tenant::find(&place).await?;
        let is_same_cluster = match &found {
            Some(tenant) => backup.check_tenant(tenant).await?,
            None => false,
        };
        let tenant = match found {
            Some(tenant) if flags.values.is_empty() && !tenant.lacks_claim().await? => {
                let whose = if is_same_cluster { "" } else { ", which is another cluster than the backup's," };
                confirm(format!(
                    "Replace the objects of {target}{whose} and end the pods that the backup lacks? Volumes stay."
                ))?;
                tenant
            }
            found => {
                let install =
                    install::checked(backup.prepare_release(&place, &flags.values.read()?, found.is_none()).await?)?;
                let action = if found.is_some() { "Upgrade" } else { "Create" };
                confirm(format!("{action} {target}, and replace its objects with the backup's?"))?;
                if let Some(tenant) = &found {
                    backup.make_whole(tenant, flags.patience.timeout).await?;
                }
                install.run_to_control_plane(flags.patience.timeout).await.map_err(install::can_be_repeated)?
            }
        };
        let restored = backup.restore(&tenant, flags.patience.timeout).await;
        let tenant = restored.map_err(|error| anyhow!("{error}. The restore is not complete; run it again"))?;
        if is_same_cluster {
            progress(&format!("{} is restored", place.name));
            return Ok(());
        }
        progress(&format!(
            "It has the backup's keys, so its users' credentials also work on the original. `podsyncer revoke {place}` ends that"
        ));
        // A context from before trusts the CA that was replaced.
        install::add_context(&tenant).await
    })
}
