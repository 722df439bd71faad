//! `podsyncer sessions`.

mod replay;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use syncer::recording::{self, Listed};
use translate::Config;

use crate::output::{self, Format};
use crate::tenant::Cluster;

#[derive(Args)]
pub struct Flags {
    /// A tenant that the chart installed. Leave it out with --config or --directory
    #[arg(value_name = "NAME")]
    tenant: Option<String>,

    /// Replay this session
    id: Option<String>,

    /// The tenant's host namespace [default: its name]
    #[arg(short, long)]
    namespace: Option<String>,

    /// A folder of recordings on this machine [default: debug.recording.directory]
    #[arg(long, value_name = "DIR")]
    directory: Option<PathBuf>,

    /// How to print the list. With an ID, json prints the asciicast file
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    #[command(flatten)]
    cluster: Cluster,
}

pub fn run(flags: &Flags, config: Config, names_tenant: bool) -> Result<()> {
    let configured = config.debug.recording.map(|it| it.directory.into());
    let directory = flags
        .directory
        .clone()
        .or(configured)
        .context(if names_tenant {
            "this tenant records no sessions; set config.debug.recording"
        } else {
            "give a tenant's name, --directory, or a --config that has debug.recording"
        })?;
    if names_tenant {
        let answer = Cursor::new(crate::block_on(ask_syncer(flags, &directory))?);
        return match flags.id {
            Some(_) => show(flags.output, answer),
            None => list(flags.output, serde_json::from_reader(answer)?),
        };
    }

    flags.cluster.refuse()?;
    ensure!(
        flags.id.is_none(),
        "with --config or --directory, the only argument is an ID"
    );
    let unreadable =
        |path: &Path, error| anyhow::anyhow!("cannot read {}: {error}", path.display());
    let Some(id) = &flags.tenant else {
        let all = recording::list(&directory).map_err(|error| unreadable(&directory, error))?;
        return list(flags.output, all);
    };
    let path = recording::file(&directory, id);
    let file = File::open(&path).map_err(|error| unreadable(&path, error))?;
    show(flags.output, BufReader::new(file))
}

/// Runs this same command in the tenant's syncer, where the folder is mounted.
async fn ask_syncer(flags: &Flags, directory: &Path) -> Result<Vec<u8>> {
    let name = flags.tenant.as_deref().unwrap_or_default();
    let place = flags
        .cluster
        .place(name, flags.namespace.as_deref())
        .await?;
    let directory = format!("--directory={}", directory.display());
    let mut command = vec!["podsyncer", "sessions", "--output=json", &directory, "--"];
    command.extend(flags.id.as_deref());
    Ok(lifecycle::in_syncer(&place, &command).await?)
}

fn show(format: Format, mut cast: impl BufRead) -> Result<()> {
    match format {
        Format::Json => Ok(io::copy(&mut cast, &mut io::stdout()).map(drop)?),
        Format::Table => replay::play(cast),
    }
}

fn list(format: Format, all: Vec<Listed>) -> Result<()> {
    let header = [
        "ID",
        "USER",
        "ACTION",
        "POD",
        "CONTAINER",
        "BYTES",
        "COMMAND",
    ];
    output::print(
        format,
        header,
        all,
        |Listed {
             id, bytes, subject, ..
         }| {
            [
                id,
                subject.user.unwrap_or_else(|| "unknown".into()),
                subject.action,
                subject.pod,
                subject.container,
                bytes.to_string(),
                subject.command.join(" "),
            ]
        },
    )
}
