//! `podsyncer upgrade`, for one tenant or for many.

use std::cell::Cell;
use std::io::{self, Write};
use std::num::NonZeroUsize;

use anyhow::{Result, bail, ensure};
use clap::Args;
use futures_util::{StreamExt, stream};
use lifecycle::install::Upgrade;
use lifecycle::{Place, Values};

use super::fleet::{Fleet, about};
use super::install::syncer_options;
use super::{Cluster, Patience, ValueFlags, name, progress};
use crate::output::printable;

#[derive(Args)]
pub struct Flags {
    /// The tenant, which is the Helm release's name
    #[arg(
        value_parser = name,
        required_unless_present_any = ["all", "selector"],
        conflicts_with_all = ["all", "selector", "parallel"]
    )]
    name: Option<String>,

    /// Its host namespace [default: its name]
    #[arg(short, long, value_parser = translate::name::label)]
    namespace: Option<String>,

    #[command(flatten)]
    fleet: Fleet,

    /// How many tenants are upgraded at a time, after the first alone
    #[arg(long, value_name = "COUNT", default_value = "3")]
    parallel: NonZeroUsize,

    #[command(flatten)]
    cluster: Cluster,

    #[command(flatten)]
    values: ValueFlags,

    /// Drop the values that are not given now. A tenant keeps its image, its labels and what was
    /// found on the host
    #[arg(long)]
    reset_values: bool,

    /// Only check the values, and show what would change and what the tenant would lose
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    patience: Patience,
}

pub fn run(flags: &Flags) -> Result<()> {
    crate::block_on(async {
        let values = flags.values.read()?;
        let namespace = flags.namespace.as_deref();
        if let Some(name) = &flags.name {
            let place = flags.cluster.place(name, namespace).await?;
            let upgrade = plan(&place, &values, flags).await?;
            if !flags.dry_run {
                carry_out(&upgrade, true, flags).await?;
            }
        } else {
            let places = flags.fleet.places(&flags.cluster, namespace).await?;
            ensure!(
                !places.is_empty(),
                "no tenant matches; `podsyncer list` shows them all"
            );
            let upgrades = plan_all(&places, &values, flags).await?;
            if !flags.dry_run {
                carry_out_all(upgrades, flags).await?;
            }
        }
        if flags.dry_run {
            progress("Nothing was changed");
        }
        Ok(())
    })
}

async fn plan(place: &Place, values: &Values, flags: &Flags) -> Result<Upgrade> {
    let upgrade = Upgrade::plan(place, values, flags.reset_values, flags.patience.timeout).await?;
    let options = syncer_options(&upgrade.install)?;
    if !upgrade.changes.is_empty() {
        upgrade.install.announce(&options).await?;
    }
    if flags.dry_run {
        let mut out = io::stdout().lock();
        if upgrade.changes.is_empty() {
            writeln!(out, "{place}: nothing to change")?;
        }
        for line in &upgrade.changes {
            writeln!(out, "{place}: {}", printable(line))?;
        }
    }
    Ok(upgrade)
}

async fn carry_out(upgrade: &Upgrade, is_first: bool, flags: &Flags) -> Result<()> {
    Box::pin(upgrade.run(is_first, flags.patience.timeout)).await?;
    let name = &upgrade.place().name;
    progress(&if upgrade.changes.is_empty() {
        format!("{name} has nothing to change")
    } else {
        format!("{name} is upgraded")
    });
    Ok(())
}

/// Every tenant is checked before any is changed.
async fn plan_all(places: &[Place], values: &Values, flags: &Flags) -> Result<Vec<Upgrade>> {
    let plan_one = async |place: &Place| {
        if !Upgrade::is_possible(place).await? {
            progress("Skipped, since Helm did not install it");
            return Ok(None);
        }
        Box::pin(plan(place, values, flags)).await.map(Some)
    };
    let plans: Vec<_> = stream::iter(places)
        .map(|place| about(place, plan_one(place)))
        .buffered(flags.parallel.get())
        .collect()
        .await;
    let mut upgrades = Vec::new();
    let mut refusals = Vec::new();
    for (place, plan) in places.iter().zip(plans) {
        match plan {
            Ok(upgrade) => upgrades.extend(upgrade),
            Err(error) => refusals.push(format!("{place}: {error}")),
        }
    }
    let Some((first, others)) = refusals.split_first() else {
        return Ok(upgrades);
    };
    for refusal in others {
        progress(refusal);
    }
    bail!(
        "{first}. Nothing was changed, since {} of {} tenants can't be upgraded",
        refusals.len(),
        places.len()
    )
}

/// The first goes alone, so that values which can't work reach only one tenant.
async fn carry_out_all(mut upgrades: Vec<Upgrade>, flags: &Flags) -> Result<()> {
    upgrades.sort_by_key(Upgrade::rank);
    let has_failed = Cell::new(false);
    let attempt = async |upgrade: &Upgrade, is_first: bool| {
        if has_failed.get() {
            return None;
        }
        let place = upgrade.place();
        let outcome = about(place, carry_out(upgrade, is_first, flags)).await;
        has_failed.set(has_failed.get() || outcome.is_err());
        Some(outcome.map_err(|error| format!("{place}: {error}")))
    };
    let mut outcomes = Vec::new();
    let (first, others) = upgrades.split_at(upgrades.len().min(1));
    for (batch, is_first) in [(first, true), (others, false)] {
        let attempts = stream::iter(batch).map(|upgrade| attempt(upgrade, is_first));
        let ended: Vec<_> = attempts
            .buffer_unordered(flags.parallel.get())
            .collect()
            .await;
        outcomes.extend(ended.into_iter().flatten());
    }
    let untried = upgrades.len() - outcomes.len();
    let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    ensure!(
        failures.is_empty(),
        "{}. Stopped with {untried} of {} tenants not tried",
        failures.join("; "),
        upgrades.len()
    );
    let changed = upgrades.iter().filter(|it| !it.changes.is_empty()).count();
    progress(&format!(
        "{changed} upgraded, {} unchanged",
        upgrades.len() - changed
    ));
    Ok(())
}
