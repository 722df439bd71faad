//! The flags that several commands share.

mod isolation;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgAction, Args};
use jiff::SignedDuration;
use translate::{ClusterName, Config, Tenancy, kinds, name};

/// A tenant's place on the host.
#[derive(Args)]
#[expect(clippy::struct_field_names, reason = "they are the flags' names")]
pub struct Host {
    /// The virtual cluster's name. It ends each name on the host, so it can't change later
    #[arg(long, env = "PODSYNCER_NAME")]
    name: ClusterName,

    /// The host namespace in which the pods run
    #[arg(long, env = "PODSYNCER_HOST_NAMESPACE", value_name = "NAMESPACE", value_parser = name::label)]
    host_namespace: String,

    /// The kubeconfig of the host [default: the usual search, then the pod's service account]
    #[arg(long, env = "PODSYNCER_HOST_KUBECONFIG", value_name = "FILE")]
    pub host_kubeconfig: Option<PathBuf>,
}

impl Host {
    /// Completes what the file gave.
    pub fn apply(&self, config: Config) -> Config {
        Config {
            tenancy: Tenancy {
                cluster: self.name.clone(),
                host_namespace: self.host_namespace.clone(),
            },
            ..config
        }
    }
}

/// What decides the host's objects.
#[derive(Args)]
pub struct Translation {
    /// An image that holds /podsyncer-helper and restic, for what must run inside a tenant's pod
    #[arg(long, env = "PODSYNCER_HELPER_IMAGE", value_name = "IMAGE", value_parser = NonEmptyStringValueParser::new())]
    helper_image: Option<String>,

    /// Secrets in the host namespace that can pull that image. Pods get their credentials for that
    /// image's repository only
    #[arg(long, env = "PODSYNCER_HELPER_PULL_SECRETS", value_name = "NAME", value_delimiter = ',', value_parser = object_name)]
    helper_pull_secrets: Vec<String>,

    /// The DNS domain of the virtual cluster
    #[arg(long, env = "PODSYNCER_CLUSTER_DOMAIN", value_name = "DOMAIN", default_value = "cluster.local", value_parser = address)]
    cluster_domain: String,

    /// Copy disruption budgets to the host, so that a drain honours them. If false, the copies are
    /// removed
    #[arg(long, env = "PODSYNCER_SYNC_DISRUPTION_BUDGETS", value_name = "BOOL", action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true", hide_possible_values = true)]
    sync_disruption_budgets: bool,

    #[command(flatten)]
    isolation: isolation::Flags,
}

impl Translation {
    /// Completes what the file gave.
    pub fn apply(self, config: Config) -> Config {
        Config {
            enabled: Vec::from_iter(
                self.sync_disruption_budgets
                    .then_some(kinds::budget::RESOURCE),
            ),
            helper_image: self.helper_image,
            helper_pull_secrets: self.helper_pull_secrets,
            cluster_domain: self.cluster_domain,
            ..self.isolation.apply(config)
        }
    }
}

pub fn address(text: &str) -> Result<String, &'static str> {
    match text.parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() => Err("must be an address that others can reach"),
        Ok(ip) => Ok(ip.to_string()),
        Err(_) if text.split('.').all(|label| name::label(label).is_ok()) => Ok(text.to_owned()),
        Err(_) => Err("must be an IP address or a DNS name, without a port"),
    }
}

/// Checks that `text` is a DNS subdomain, as the name of a pod or a class is.
pub fn object_name(text: &str) -> Result<String, &'static str> {
    (text.len() <= 253 && name::is_dotted(text))
        .then(|| text.to_owned())
        .ok_or("must be at most 253 lower-case letters, digits, '-' and '.', and begin and end with a letter or digit")
}

pub fn duration(text: &str) -> Result<Duration, String> {
    translate::duration::parse(text)
        .map(SignedDuration::unsigned_abs)
        .ok_or_else(|| format!("must be {}", translate::duration::VALID))
}
