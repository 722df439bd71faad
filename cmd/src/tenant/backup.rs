//! `podsyncer backup` and `restore`.

use std::env;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use lifecycle::Tenant;
use lifecycle::backup::{self, Consistency};
use lifecycle::connect::Connection;
use lifecycle::restore::{self, Backup, Restored};
use translate::marks::START_EMPTY;

use super::connect::restrict_output;
use super::{ContextFlags, Patience, Target, ValueFlags, install, progress};
use crate::output::agrees;

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Flags {
    #[command(flatten)]
    target: Target,

    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE", required_unless_present = "restic")]
    output: Option<PathBuf>,

    /// Write to the restic repository that RESTIC_REPOSITORY names, as the chart's CronJob does
    #[arg(long, conflicts_with = "output")]
    restic: bool,

    /// How many of this tenant's latest backups that repository keeps; 0 keeps all, as an
    /// append-only store must
    #[arg(
        long,
        value_name = "COUNT",
        default_value_t = 14,
        conflicts_with = "output"
    )]
    keep: u32,

    /// Leave out the data in the tenant's claims
    #[arg(long)]
    no_volumes: bool,

    /// Put the tenant to sleep for the backup, so that no volume changes while it is read
    #[arg(long)]
    sleep: bool,

    /// As for `podsyncer sleep`: also stop bare pods, Jobs and debug containers
    #[arg(long, requires = "sleep")]
    force: bool,

    /// This is the process that restic runs
    #[arg(long, hide = true, requires = "restic")]
    under_restic: bool,

    #[command(flatten)]
    patience: Patience,
}

#[derive(Args)]
pub struct RestoreFlags {
    #[command(flatten)]
    target: Target,

    /// The backup
    #[arg(long, value_name = "FILE")]
    from: PathBuf,

    /// Also replace the data of the claims that exist. Their pods are restarted
    #[arg(long)]
    overwrite_volumes: bool,

    /// Give a new release the backup's keys. Every credential from then works on it, even one that
    /// was revoked since
    #[arg(long)]
    keep_keys: bool,

    #[command(flatten)]
    context: ContextFlags,

    /// Don't ask
    #[arg(short, long)]
    yes: bool,

    #[command(flatten)]
    patience: Patience,

    #[command(flatten, next_help_heading = "Values")]
    values: ValueFlags,
}

pub fn run(flags: &Flags) -> Result<()> {
    let options = backup::Options {
        volumes: !flags.no_volumes,
        consistency: if flags.sleep {
            Consistency::Asleep { force: flags.force }
        } else {
            Consistency::Live
        },
        compresses: !flags.restic,
        limit: flags.patience.timeout,
    };
    crate::block_on(async {
        let tenant = flags.target.tenant().await?;
        if flags.restic && !flags.under_restic {
            let mut command = vec![env::current_exe()?.into()];
            command.extend(env::args_os().skip(1).chain(["--under-restic".into()]));
            return Ok(backup::to_restic(&tenant, &command, flags.keep, &options).await?);
        }
        let contents =
            if let Some(path) = flags.output.as_ref().filter(|path| path.as_os_str() != "-") {
                backup::to_file(&tenant, path, &options).await?
            } else {
                ensure!(
                    !io::stdout().is_terminal(),
                    "a backup is not text; send it to a file or a program"
                );
                restrict_output()?;
                // Rust's own handle would flush at each line break.
                // https://github.com/rust-lang/rust/issues/60673
                backup::to_stream(
                    &tenant,
                    File::from(io::stdout().as_fd().try_clone_to_owned()?),
                    &options,
                )
                .await?
            };
        progress(&format!(
            "Saved {contents} of {}, and its keys",
            tenant.place.name
        ));
        Ok(())
    })
}

pub fn restore(flags: &RestoreFlags) -> Result<()> {
    let backup = Backup::check(&flags.from)?;
    progress(&format!("The backup holds {backup}"));
    let volumes = if flags.overwrite_volumes {
        "The data in its volumes is replaced too."
    } else {
        "Volumes that exist keep their data."
    };
    let confirm = |question: String| {
        let question = format!("{question} {volumes}");
        ensure!(
            flags.yes || agrees(&question)?,
            "nothing was changed; answer y, or pass --yes"
        );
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
                let whose = if is_same_cluster {
                    ""
                } else {
                    ", which is another cluster than the backup's,"
                };
                confirm(format!(
                    "Replace the objects of {target}{whose} and end the pods that the backup lacks?"
                ))?;
                tenant
            }
            found => {
                let install = install::checked(
                    backup
                        .prepare_release(&place, &flags.values.read()?, found.is_none())
                        .await?,
                )?;
                let action = if found.is_some() { "Upgrade" } else { "Create" };
                confirm(format!(
                    "{action} {target}, and replace its objects with the backup's?"
                ))?;
                if let Some(tenant) = &found {
                    backup.make_whole(tenant, flags.patience.timeout).await?;
                }
                install
                    .run_to_control_plane(flags.patience.timeout)
                    .await
                    .map_err(install::can_be_repeated)?
            }
        };
        let options = restore::Options {
            keep_keys: flags.keep_keys,
            overwrite_volumes: flags.overwrite_volumes,
            limit: flags.patience.timeout,
        };
        let restored = backup.restore(&tenant, &options).await;
        let restored = restored
            .map_err(|error| anyhow!("{error}. The restore is not complete; run it again"))?;
        if !is_same_cluster {
            progress(&if flags.keep_keys {
                format!(
                    "It has the backup's keys, so credentials work across the two. `podsyncer revoke {place}` ends that"
                )
            } else {
                "It has keys of its own, so no kubeconfig or token of the backup's cluster works on it".into()
            });
        }
        // A context from before may trust another CA.
        if !is_same_cluster || flags.keep_keys {
            let connection = Connection::new(&restored.tenant).await?;
            flags.context.add(&connection).await?;
        }
        report(&restored);
        Ok(())
    })
}

fn report(
    Restored {
        tenant,
        lost_claims,
        webhooks_down,
    }: &Restored,
) {
    let name = &tenant.place.name;
    for webhook in webhooks_down {
        progress(&format!(
            "The webhook {webhook} is still down, and the requests that it covers are refused"
        ));
    }
    if lost_claims.is_empty() {
        progress(&format!(
            "{name} is restored{}",
            if webhooks_down.is_empty() {
                " and ready"
            } else {
                ""
            }
        ));
        return;
    }
    progress(&format!(
        "{name}'s objects are restored, but these claims' data is neither on the host nor in the backup:"
    ));
    for claim in lost_claims {
        progress(&format!("  {claim}"));
    }
    progress(
        "Their pods wait. Restore a backup that has the data, or choose an empty volume for each:",
    );
    progress(&format!(
        "  kubectl annotate pvc --namespace NAMESPACE NAME {START_EMPTY}=true"
    ));
}
