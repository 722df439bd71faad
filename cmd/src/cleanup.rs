//! `podsyncer cleanup`.

use anyhow::{Result, ensure};
use clap::Args;
use lifecycle::delete::stopped;
use syncer::inspect::{Leftover, Leftovers};
use translate::Config;

use crate::flags::Host;
use crate::output;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    host: Host,

    /// Delete the claims, snapshots and custom resources too, and with them the tenant's data
    #[arg(long)]
    delete_claims: bool,

    /// Delete nothing but the claims, snapshots and custom resources that outlived the tenant's, or
    /// those of them that are named. The syncer may run
    #[arg(long, value_name = "HOST_NAME", num_args = 0.., conflicts_with = "delete_claims")]
    kept_claims: Option<Vec<String>>,

    /// Only list
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,

    /// Don't ask
    #[arg(short, long)]
    yes: bool,
}

pub fn run(flags: &Flags, config: Config) -> Result<()> {
    let config = flags.host.apply(config);
    let cluster = &config.cluster;
    let namespace = &config.host_namespace;
    crate::block_on(async {
        let file = flags.host.host_kubeconfig.as_deref();
        // Or the pod's own account would take its place.
        if let Some(file) = file {
            ensure!(
                file.exists(),
                "the host kubeconfig {} does not exist",
                file.display()
            );
        }
        let host = lifecycle::Host::new(file, None).await?;
        let mut leftovers = Leftovers::find(&config, &host.access()).await?;
        if let Some(names) = &flags.kept_claims {
            choose_kept_claims(&mut leftovers.objects, names)?;
        }
        let deletes_claims = flags.delete_claims || flags.kept_claims.is_some();
        let goes = |it: &Leftover| !it.holds_data || deletes_claims;
        if !leftovers.objects.is_empty() {
            output::deletions(
                leftovers
                    .objects
                    .iter()
                    .map(|it| (goes(it), it.resource.to_string(), &*it.object.metadata.name)),
            )?;
        }
        if !leftovers.objects.iter().all(goes) {
            println!(
                "Claims are kept unless you pass --delete-claims, as is all else that holds data."
            );
        }
        leftovers.objects.retain(goes);

        let count = leftovers.objects.len();
        if count == 0 {
            println!("Nothing of {cluster} to delete in {namespace}.");
        } else if !flags.dry_run {
            // A syncer has no use for kept claims.
            let needs_stop = flags.kept_claims.is_none();
            if needs_stop {
                stopped::check(&host, &config).await?;
            }
            ensure!(
                flags.yes
                    || output::agrees(&format!(
                        "Delete these {count} objects of {cluster} in {namespace}?"
                    ))?,
                "nothing was deleted; answer y, or pass --yes"
            );
            // Last, since the question may have been open for long.
            if needs_stop {
                stopped::confirm(&host, &config).await?;
            }
            let spared = leftovers.delete().await?;
            println!("Deleted {} objects.", count - spared.len());
            ensure!(
                spared.is_empty(),
                "these claims changed after they were listed, and stay: {}",
                spared.join(", ")
            );
        }
        Ok(())
    })
}

fn choose_kept_claims(objects: &mut Vec<Leftover>, names: &[String]) -> Result<()> {
    objects.retain(Leftover::is_kept);
    for name in names {
        let is_kept = objects.iter().any(|it| it.object.metadata.name == *name);
        ensure!(
            is_kept,
            "{name} is not the host's name of a kept claim; --kept-claims --dry-run lists them"
        );
    }
    objects.retain(|it| names.is_empty() || names.contains(&it.object.metadata.name));
    Ok(())
}
