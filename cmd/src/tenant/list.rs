//! `podsyncer list`.

use anyhow::Result;
use clap::Args;
use lifecycle::list::{self, KeptData, Line};

use super::{Cluster, progress};
use crate::output::{self, Format};

#[derive(Args)]
pub struct Flags {
    /// Only this host namespace
    #[arg(short, long, value_parser = translate::name::label)]
    namespace: Option<String>,

    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    #[command(flatten)]
    cluster: Cluster,
}

pub fn run(flags: &Flags) -> Result<()> {
    let lines = crate::block_on(async {
        Ok(list::tenants(
            &flags.cluster.host().await?,
            flags.namespace.as_deref(),
            progress,
        )
        .await?)
    })?;
    output::print(
        flags.output,
        [
            "NAMESPACE",
            "NAME",
            "STATE",
            "VERSION",
            "PODS",
            "CERTIFICATES EXPIRE",
            "IMAGE",
            "KEPT",
        ],
        lines,
        row,
    )
}

fn row(line: Line) -> [String; 8] {
    let state = format!("{:?}", line.state);
    let expiry = line
        .certificates_expire
        .map(|time| time.to_string())
        .unwrap_or_default();
    let kept = KeptData::summary(&line.kept);
    let cells = [
        line.namespace,
        line.name,
        state,
        line.version,
        line.pods.to_string(),
        expiry,
        line.image,
        kept,
    ];
    cells.map(|cell| if cell.is_empty() { "-".into() } else { cell })
}
