//! `podsyncer list`.

use anyhow::Result;
use clap::Args;
use lifecycle::list::{self, Line};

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
        Ok(list::tenants(&flags.cluster.host().await?, flags.namespace.as_deref(), progress).await?)
    })?;
    output::print(
        flags.output,
        ["NAMESPACE", "NAME", "STATE", "VERSION", "PODS", "CERTIFICATES EXPIRE", "IMAGE"],
        lines,
        row,
    )
}

fn row(line: Line) -> [String; 7] {
    let expiry = line.certificates_expire.map_or_else(|| "-".into(), |time| time.to_string());
    [line.namespace, line.name, format!("{:?}", line.state), line.version, line.pods.to_string(), expiry, line.image]
}
