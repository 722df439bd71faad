//! Takes the settings of `doctor`, `pods`, `sessions` and `translate` from a release, in place of a
//! configuration file.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, FromArgMatches};
use lifecycle::{Tenant, Values};
use serde_json::Value;
use translate::ClusterName;
use translate::json::Json;

use crate::config_file::ConfigFile;
use crate::tenant::{self, Cluster};

/// Enough to find a tenant's objects. The chart sets or checks each of them.
const ESSENTIAL: [&str; 5] = [
    "name",
    "hostNamespace",
    "virtualKubeconfig",
    "advertiseAddress",
    "kubeletPort",
];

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
            of_tenant(flags, keys).await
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

async fn of_tenant(flags: &ArgMatches, keys: &[Arg]) -> Result<ConfigFile> {
    let text = |id| flags.get_one::<String>(id).map(String::as_str);
    let place = Cluster::from_arg_matches(flags)?
        .place(text("tenant").unwrap_or_default(), text("namespace"))
        .await?;
    let tenant = Tenant::get(&place).await?;
    // A mistake in it may be why the syncer crashes, and that is when these commands are needed.
    ConfigFile::of_chart(tenant.config_file(), keys).or_else(|error| {
        tenant::progress(&format!("warning: {error}"));
        let essential = serde_saphyr::from_str::<Value>(tenant.config_file())?.pick(&ESSENTIAL);
        ConfigFile::of_chart(&essential.to_string(), keys)
    })
}
