//! `podsyncer sleep` and `wake`.

use anyhow::Result;
use clap::Args;

use super::{Patience, Target, progress};

#[derive(Args)]
pub struct SleepFlags {
    #[command(flatten)]
    target: Target,

    /// Also stop bare pods, Jobs and debug containers, and overrule podsyncer.dev/keep-awake
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    patience: Patience,
}

#[derive(Args)]
pub struct WakeFlags {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    patience: Patience,
}

pub fn sleep(flags: &SleepFlags) -> Result<()> {
    crate::block_on(async {
        let tenant = flags.target.tenant().await?;
        lifecycle::sleep::sleep(&tenant, flags.force, flags.patience.timeout).await?;
        progress(&format!(
            "{} is asleep. The next request to its API wakes it",
            tenant.place.name
        ));
        Ok(())
    })
}

pub fn wake(flags: &WakeFlags) -> Result<()> {
    crate::block_on(async {
        let tenant = flags.target.tenant().await?;
        lifecycle::sleep::wake(&tenant, flags.patience.timeout).await?;
        progress(&format!("{} is awake", tenant.place.name));
        Ok(())
    })
}
