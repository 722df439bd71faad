//! The flags that limit what a tenant may do on the host.

use clap::Args;
use translate::config::{IpNet, Level};
use translate::{Config, name};

use super::object_name;

#[derive(Args)]
#[group(id = "isolation")]
#[command(next_help_heading = "Isolation (lists are separated by commas)")]
pub struct Flags {
    /// The Pod Security Standard to enforce: privileged, baseline (which here allows SYS_PTRACE) or
    /// restricted
    #[arg(
        long,
        env = "PODSYNCER_POD_SECURITY",
        value_name = "LEVEL",
        default_value_t
    )]
    pod_security: Level,

    /// Virtual namespaces whose pods may be privileged
    #[arg(long, env = "PODSYNCER_EXEMPT_NAMESPACES", value_name = "NAMES", value_delimiter = ',', value_parser = name::label)]
    exempt_namespaces: Vec<String>,

    /// Volume types that reach past the pod and are allowed, such as nfs or csi
    #[arg(
        long,
        env = "PODSYNCER_ALLOW_VOLUME_TYPES",
        value_name = "TYPES",
        value_delimiter = ','
    )]
    allow_volume_types: Vec<String>,

    /// Host priority classes that a pod may name. Any other name has no effect on the host
    #[arg(long, env = "PODSYNCER_ALLOW_PRIORITY_CLASSES", value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    allow_priority_classes: Vec<String>,

    /// The host priority class of every pod that names no allowed or mapped one
    #[arg(long, env = "PODSYNCER_PRIORITY_CLASS", value_name = "NAME", value_parser = object_name)]
    priority_class: Option<String>,

    /// The host runtime class of every pod that names no allowed one
    #[arg(long, env = "PODSYNCER_RUNTIME_CLASS", value_name = "NAME", value_parser = object_name)]
    runtime_class: Option<String>,

    /// Host storage classes that a claim may name. One that names none gets the first [default:
    /// any]
    #[arg(long, env = "PODSYNCER_ALLOW_STORAGE_CLASSES", value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    allow_storage_classes: Vec<String>,

    /// Host ingress classes to list in the virtual cluster, if their controller watches it. To copy
    /// Ingresses, use sync.ingresses
    #[arg(long, env = "PODSYNCER_ALLOW_INGRESS_CLASSES", value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    allow_ingress_classes: Vec<String>,

    /// Host runtime classes that a pod may name, directly or through a class of the tenant's that
    /// has the same handler
    #[arg(long, env = "PODSYNCER_ALLOW_RUNTIME_CLASSES", value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    allow_runtime_classes: Vec<String>,

    /// Resource claims and claim templates of the host namespace that a pod may name
    #[arg(long, env = "PODSYNCER_ALLOW_RESOURCE_CLAIMS", value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    allow_resource_claims: Vec<String>,

    /// Let Services set externalIPs and loadBalancerIP
    #[arg(long, env = "PODSYNCER_ALLOW_EXTERNAL_IPS")]
    allow_external_ips: bool,

    /// Keys of host taints that a pod may tolerate, besides node conditions and the keys in
    /// `tolerations`; * stands for any text
    #[arg(
        long,
        env = "PODSYNCER_ALLOW_TAINTS",
        value_name = "PATTERNS",
        value_delimiter = ','
    )]
    allow_taints: Vec<String>,

    /// Pull Secrets of the host namespace that every pod gets, for any image
    #[arg(long, env = "PODSYNCER_LEND_PULL_SECRETS", value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    lend_pull_secrets: Vec<String>,

    /// Labels that controllers on the host may see, besides those with no prefix and Kubernetes'
    /// own. The tenant's selectors work without this; * stands for any text
    #[arg(
        long,
        env = "PODSYNCER_ALLOW_LABELS",
        value_name = "PATTERNS",
        value_delimiter = ','
    )]
    allow_labels: Vec<String>,

    /// Labels to keep off the host even if they are allowed. No selector can then match them
    #[arg(
        long,
        env = "PODSYNCER_DENY_LABELS",
        value_name = "PATTERNS",
        value_delimiter = ','
    )]
    deny_labels: Vec<String>,

    /// Annotations to keep off the host, although they have no prefix or a load balancer runs with
    /// them
    #[arg(
        long,
        env = "PODSYNCER_DENY_ANNOTATIONS",
        value_name = "PATTERNS",
        value_delimiter = ','
    )]
    deny_annotations: Vec<String>,

    /// Annotations that reach the host, even if denied, besides those with no prefix and Kubernetes'
    /// own. Ingresses have their own list; * stands for any text
    #[arg(
        long,
        env = "PODSYNCER_ALLOW_ANNOTATIONS",
        value_name = "PATTERNS",
        value_delimiter = ','
    )]
    allow_annotations: Vec<String>,

    /// More address ranges that hand-written endpoints may not name, apart from the tenant's own
    /// pods. Private, link-local and the host's own addresses are denied already
    #[arg(
        long,
        env = "PODSYNCER_DENY_ENDPOINT_RANGES",
        value_name = "CIDRS",
        value_delimiter = ','
    )]
    deny_endpoint_ranges: Vec<IpNet>,

    /// Address ranges that hand-written endpoints may name although they are private or the host's,
    /// such as a database's. If a denied range covers an address too, the narrower one decides
    #[arg(
        long,
        env = "PODSYNCER_ALLOW_ENDPOINT_RANGES",
        value_name = "CIDRS",
        value_delimiter = ','
    )]
    allow_endpoint_ranges: Vec<IpNet>,
}

impl Flags {
    pub fn apply(mut self, config: Config) -> Config {
        if config.sync.ingresses.enabled {
            self.allow_ingress_classes
                .extend(config.sync.ingresses.classes.iter().cloned());
        }
        Config {
            pod_security: self.pod_security,
            exempt_namespaces: self.exempt_namespaces,
            allow_volume_types: self.allow_volume_types,
            allow_priority_classes: self.allow_priority_classes,
            priority_class: self.priority_class,
            runtime_class: self.runtime_class,
            allow_storage_classes: self.allow_storage_classes,
            allow_ingress_classes: self.allow_ingress_classes,
            allow_runtime_classes: self.allow_runtime_classes,
            allow_resource_claims: self.allow_resource_claims,
            allow_external_ips: self.allow_external_ips,
            allow_taints: self.allow_taints,
            lend_pull_secrets: self.lend_pull_secrets,
            allow_labels: self.allow_labels,
            deny_labels: self.deny_labels,
            deny_annotations: self.deny_annotations,
            allow_annotations: self.allow_annotations,
            deny_endpoint_ranges: self.deny_endpoint_ranges,
            allow_endpoint_ranges: self.allow_endpoint_ranges,
            ..config
        }
    }
}
