//! `podsyncer users`.

use anyhow::Result;
use clap::Args;
use lifecycle::people::{self, Line};

use super::Target;
use crate::output::{self, Format};

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    target: Target,

    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

pub fn run(flags: &Flags) -> Result<()> {
    let lines = crate::block_on(async { Ok(people::list(&flags.target.tenant().await?).await?) })?;
    let header = ["USER", "ROLE", "NAMESPACES", "EXPIRES"];
    output::print(flags.output, header, lines, row)
}

fn row(line: Line) -> [String; 4] {
    let namespaces = if line.namespaces.is_empty() {
        "*".into()
    } else {
        Vec::from_iter(line.namespaces).join(",")
    };
    let expires = format!("{:.0}", line.expires);
    [line.user, line.role, namespaces, expires]
}
