//! `podsyncer cleanup`.

use std::io::{self, IsTerminal};

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use syncer::inspect::Leftovers;
use translate::{Kind, Object};

use crate::flags::Host;
use crate::output;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    host: Host,

    /// Delete the claims too, and with them the tenant's data
    #[arg(long)]
    delete_claims: bool,

    /// Only list
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,

    /// Don't ask
    #[arg(short, long)]
    yes: bool,
}

pub fn run(flags: &Flags) -> Result<()> {
    let settings = flags.host.settings();
    let (cluster, namespace) = (&settings.cluster, &settings.host_namespace);
    crate::block_on(async {
        let mut leftovers = Leftovers::find(&settings, flags.host.host_kubeconfig.as_deref()).await?;
        let goes = |(kind, _): &(Kind, Object)| *kind != Kind::PersistentVolumeClaim || flags.delete_claims;
        let row = |it: &(Kind, Object)| {
            [if goes(it) { "delete" } else { "keep" }.into(), it.0.to_string(), it.1.metadata.name.clone()]
        };
        if !leftovers.objects.is_empty() {
            // Not an `io::Error`: a reader that left early must not pass for a cleanup that was done.
            output::table(["ACTION", "KIND", "NAME"], leftovers.objects.iter().map(row))
                .map_err(|error| anyhow!("nothing was deleted, since the list could not be printed: {error}"))?;
        }
        if !leftovers.objects.iter().all(goes) {
            println!("Claims are kept unless you pass --delete-claims.");
        }
        leftovers.objects.retain(goes);

        let count = leftovers.objects.len();
        if count == 0 {
            println!("Nothing of {cluster} to delete in {namespace}.");
        } else if !flags.dry_run {
            ensure!(!leftovers.has_leader(), "a syncer for {cluster} holds its Lease; stop it first");
            ensure!(
                flags.yes || agrees(&format!("Delete these {count} objects of {cluster} in {namespace}?"))?,
                "nothing was deleted; answer y, or pass --yes"
            );
            leftovers.delete().await?;
            println!("Deleted {count} objects.");
        }
        Ok(())
    })
}

fn agrees(question: &str) -> io::Result<bool> {
    eprint!("{question} [y/N] ");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    if !io::stdin().is_terminal() {
        // Nothing echoed the answer's line break.
        eprintln!();
    }
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
