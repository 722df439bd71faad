//! The commands that act on a tenant which the chart installs, and the flags that they share.

pub mod backup;
pub mod connect;
mod context;
pub mod destroy;
pub mod expiry;
pub mod fleet;
pub mod install;
pub mod list;
pub mod sleep;
pub mod upgrade;
pub mod users;
#[cfg(test)]
mod values_reference;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use lifecycle::{Host, Place, Tenant, Values};
use serde_json::Value;

use self::context::ContextFlags;
use crate::flags::duration;
use crate::output::message;
use crate::yaml;

/// Helm's limit.
const LONGEST_NAME: usize = 53;

/// The way to the host.
#[derive(Args)]
pub struct Cluster {
    /// The kubeconfig [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The host's context in it. A tenant's context stands for its host's [default: the current
    /// one]
    #[arg(long, value_name = "CONTEXT")]
    context: Option<String>,
}

impl Cluster {
    async fn host(&self) -> Result<Host> {
        Ok(Host::new(self.kubeconfig.as_deref(), self.context.as_deref()).await?)
    }

    pub async fn place(&self, tenant: &str, namespace: Option<&str>) -> Result<Place> {
        let name = name(tenant).map_err(|cause| anyhow!("the tenant's name {tenant:?} {cause}"))?;
        let namespace = translate::name::label(namespace.unwrap_or(tenant)).map_err(|cause| {
            anyhow!(
                "the namespace {:?} {cause}; pass another with -n",
                namespace.unwrap_or(tenant)
            )
        })?;
        Ok(Place {
            host: self.host().await?,
            namespace,
            name,
            progress,
        })
    }

    /// For a command that was given no tenant's name.
    pub fn refuse(&self) -> Result<()> {
        let is_unused = self.kubeconfig.is_none() && self.context.is_none();
        ensure!(
            is_unused,
            "--kubeconfig and --context need a tenant's name; without one, pass --host-kubeconfig"
        );
        Ok(())
    }
}

/// One tenant.
#[derive(Args)]
pub struct Target {
    /// The tenant, which is the Helm release's name
    #[arg(value_parser = name)]
    name: String,

    /// Its host namespace [default: its name]
    #[arg(short, long)]
    namespace: Option<String>,

    #[command(flatten)]
    cluster: Cluster,
}

impl Target {
    async fn place(&self) -> Result<Place> {
        self.cluster
            .place(&self.name, self.namespace.as_deref())
            .await
    }

    async fn tenant(&self) -> Result<Tenant> {
        Ok(Tenant::get(&self.place().await?).await?)
    }
}

#[derive(Args)]
pub struct Patience {
    /// How long each step may take
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,
}

/// The chart's values. A later file beats an earlier one, --image beats those, and --set beats all.
#[derive(Args)]
pub struct ValueFlags {
    /// podsyncer's image, with its tag or digest [default tag: the chart's version]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    image: Option<String>,

    /// A file of the chart's values, or - for standard input. May be repeated
    #[arg(short = 'f', long, value_name = "FILE")]
    values: Vec<PathBuf>,

    /// One value, as Helm takes it. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl ValueFlags {
    fn read(&self) -> Result<Values> {
        let files = self
            .values
            .iter()
            .map(|path| values_file(path))
            .collect::<Result<_>>()?;
        Ok(Values {
            files,
            image: self.image.clone(),
            set: self.set.clone(),
        })
    }

    fn is_empty(&self) -> bool {
        self.image.is_none() && self.values.is_empty() && self.set.is_empty()
    }
}

/// The file's text. It is parsed here too, because Helm's error would name a temporary file.
pub fn values_file(path: &Path) -> Result<String> {
    let read = || {
        let text = if path.as_os_str() == "-" {
            yaml::text(io::stdin())
        } else {
            yaml::text(File::open(path)?)
        }?;
        let documents: Vec<Value> =
            serde_saphyr::from_multiple_with_options(&text, yaml::options())
                .map_err(|it| yaml::explain(&it))?;
        ensure!(
            documents
                .iter()
                .all(|values| values.is_object() || values.is_null()),
            "it must hold keys with values"
        );
        Ok(text)
    };
    read().map_err(|error| anyhow!("{}: {error}", path.display()))
}

/// Tells of a step, on standard error. A reader that has left is no reason to stop half-way.
pub fn progress(text: &str) {
    let _ = writeln!(io::stderr(), "{}{}", fleet::prefix(), message(text));
}

pub fn name(text: &str) -> Result<String, &'static str> {
    (text.len() <= LONGEST_NAME && translate::name::is_dotted(text))
        .then(|| text.to_owned())
        .ok_or("must be at most 53 lower-case letters, digits, '-' and '.', and begin and end with a letter or digit")
}
