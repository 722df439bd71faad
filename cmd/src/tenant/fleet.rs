//! The flags that choose many tenants.

use anyhow::Result;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use lifecycle::list::{self, Line};
use lifecycle::{Place, fleet};

use super::{Cluster, progress};

/// Many tenants, in place of one by its name.
#[derive(Args)]
pub struct Fleet {
    /// Every tenant, or with -n every one in that namespace
    #[arg(long)]
    all: bool,

    /// The tenants whose value `labels` matches, such as team=shop,tier!=ci
    #[arg(short = 'l', long, value_parser = NonEmptyStringValueParser::new())]
    selector: Option<String>,
}

impl Fleet {
    /// Whether one of these flags was given.
    pub fn is_chosen(&self) -> bool {
        self.all || self.selector.is_some()
    }

    /// Those that are deleted, or not yet installed. They have no labels for a selector to match.
    pub async fn uninstalled(
        &self,
        cluster: &Cluster,
        namespace: Option<&str>,
    ) -> Result<Vec<Line>> {
        if self.selector.is_some() {
            return Ok(Vec::new());
        }
        let mut lines = list::tenants(&cluster.host().await?, namespace, |_| {}).await?;
        lines.retain(|line| !line.is_installed);
        Ok(lines)
    }

    pub async fn places(&self, cluster: &Cluster, namespace: Option<&str>) -> Result<Vec<Place>> {
        let host = cluster.host().await?;
        Ok(fleet::places(&host, namespace, self.selector.as_deref(), progress).await?)
    }
}

tokio::task_local! {
    static PREFIX: String;
}

/// Has each step that `work` tells of begin with the tenant's name, since several run at once.
pub async fn about<T>(place: &Place, work: impl Future<Output = T>) -> T {
    PREFIX.scope(format!("{place}: "), work).await
}

/// That beginning, or nothing.
pub fn prefix() -> String {
    PREFIX.try_with(String::clone).unwrap_or_default()
}
