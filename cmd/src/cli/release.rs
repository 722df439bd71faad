//! Takes the settings of `doctor`, `pods`, `sessions` and `translate` from a release, in place of a
//! configuration file.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, FromArgMatches};
use lifecycle::{Tenant, Values};
use translate::ClusterName;

use crate::config_file::ConfigFile;
use crate::settings;
use crate::tenant::{self, Cluster};

/// None unless the arguments name a release or its values. `file` is the one from `--config`.
pub fn config_file(
    arguments: &ArgMatches,
    file: Option<&ConfigFile>,
    keys: &[Arg],
) -> Result<Option<ConfigFile>> {
    let (command, flags) = match arguments.subcommand() {
        Some(("translate", flags)) if flags.contains_id("values") => ("translate", flags),
        Some(("doctor", flags)) if flags.contains_id("tenant") => ("doctor", flags),
        // With the virtual cluster named in the older way, the argument is a pod.
        Some(("pods", flags))
            if flags.contains_id("tenant")
                && !flags.contains_id("virtual_kubeconfig")
                && file.is_none() =>
        {
            ("pods", flags)
        }
        Some(("sessions", flags))
            if flags.contains_id("tenant") && !flags.contains_id("directory") && file.is_none() =>
        {
            ("sessions", flags)
        }
        _ => return Ok(None),
    };
    let has_file = arguments.value_source("config") == Some(ValueSource::CommandLine);
    ensure!(
        !has_file,
        "--config can't be used with a release's settings"
    );
    crate::block_on(async {
        if command == "translate" {
            of_values(flags, keys).await
        } else {
            of_tenant(flags).await
        }
    })
    .map(Some)
}

async fn of_values(flags: &ArgMatches, keys: &[Arg]) -> Result<ConfigFile> {
    let files = flags.get_many::<PathBuf>("values").into_iter().flatten();
    let values = Values {
        files: files
            .map(|path| tenant::values_file(path))
            .collect::<Result<_>>()?,
        ..Values::default()
    };
    let name = flags
        .get_one::<ClusterName>("name")
        .map(ToString::to_string)
        .unwrap_or_default();
    let namespace = flags
        .get_one::<String>("host_namespace")
        .cloned()
        .unwrap_or_default();
    ConfigFile::of_chart(&values.config_file(&name, &namespace).await?, keys)
}

async fn of_tenant(flags: &ArgMatches) -> Result<ConfigFile> {
    let text = |id| flags.get_one::<String>(id).map(String::as_str);
    let place = Cluster::from_arg_matches(flags)?
        .place(text("tenant").unwrap_or_default(), text("namespace"))
        .await?;
    let (file, mistake) = settings::of(&Tenant::get(&place).await?)?;
    if let Some(mistake) = mistake {
        tenant::progress(&format!("warning: {mistake}"));
    }
    Ok(file)
}
