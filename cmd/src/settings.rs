//! The settings with which a tenant's syncer runs, for the commands that inspect it.

use anyhow::{Error, Result};
use clap::{Args, Command, FromArgMatches};
use lifecycle::Tenant;
use serde_json::Value;
use syncer::Options;
use translate::json::Json;

use crate::config_file::ConfigFile;
use crate::run;

/// Enough to find a tenant's objects. The chart sets or checks each of them.
const ESSENTIAL: [&str; 5] = [
    "name",
    "hostNamespace",
    "virtualKubeconfig",
    "advertiseAddress",
    "kubeletPort",
];

/// The syncer's file and environment. A mistake in them may be why it crashes, and that is when the
/// commands are needed. So it is returned, beside the few settings that they can't do without.
pub fn of(tenant: &Tenant) -> Result<(ConfigFile, Option<Error>)> {
    let keys = run::keys();
    let whole = || {
        let file = ConfigFile::of_chart(tenant.config_file(), &keys)?;
        let file = file.with_environment(tenant.environment(), &keys);
        options(&file).map(|_| file)
    };
    match whole() {
        Ok(file) => Ok((file, None)),
        Err(mistake) => {
            let essential = serde_saphyr::from_str::<Value>(tenant.config_file())?.pick(&ESSENTIAL);
            let file = ConfigFile::of_chart(&essential.to_string(), &keys)?;
            Ok((file, Some(mistake)))
        }
    }
}

/// What `run` would make of a file, with no flags.
pub fn options(file: &ConfigFile) -> Result<Options> {
    // This process's variables are not the syncer's.
    let matches = run::Flags::augment_args(Command::new("run"))
        .mut_args(|flag| file.default_for(run::negatable(flag)).env(None))
        .try_get_matches_from(["run"])?;
    run::Flags::from_arg_matches(&matches)?.options(file.config.clone())
}
