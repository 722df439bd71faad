//! The flag of the commands that add a tenant's context.

use anyhow::Result;
use clap::Args;
use lifecycle::Current;
use lifecycle::connect::Connection;

use super::progress;

#[derive(Args)]
pub struct ContextFlags {
    /// Add the tenant's context to the kubeconfig, but don't switch to it
    #[arg(long)]
    keep_context: bool,
}

impl ContextFlags {
    /// Adds the context, and says so.
    pub async fn add(&self, connection: &Connection<'_>) -> Result<()> {
        progress(&format!("Your {}", self.add_quietly(connection).await?));
        Ok(())
    }

    /// Adds the context, and returns the words that follow "your" in saying so.
    pub async fn add_quietly(&self, connection: &Connection<'_>) -> Result<String> {
        Ok(if self.keep_context {
            let name = connection.add_context(Current::Keep).await?;
            format!("kubeconfig has the context {name}")
        } else {
            let name = connection.add_context(Current::Switch).await?;
            format!("current context is now {name}")
        })
    }
}
