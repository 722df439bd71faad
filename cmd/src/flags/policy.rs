//! The flags that limit what a tenant may do on the host.

use clap::Args;
use translate::name;
use translate::pod::Level;
use translate::policy::{IpNet, Policy};

use super::object_name;

#[derive(Args)]
#[group(id = "policy")]
#[command(next_help_heading = "Isolation (lists are separated by commas)")]
pub struct Flags {
    /// The Pod Security Standard to enforce: privileged, baseline (which here allows SYS_PTRACE) or restricted
    #[arg(long, env = "PODSYNCER_POD_SECURITY", value_name = "LEVEL", default_value_t)]
    pod_security: Level,

    /// Virtual namespaces whose pods may be privileged
    #[arg(long, env = "PODSYNCER_EXEMPT_NAMESPACES", value_name = "NAMES", value_delimiter = ',', value_parser = name::label)]
    exempt_namespaces: Vec<String>,

    /// Volume types that reach past the pod and are allowed, such as nfs or csi
    #[arg(long, env = "PODSYNCER_ALLOW_VOLUME_TYPES", value_name = "TYPES", value_delimiter = ',')]
    allow_volume_types: Vec<String>,

    /// Host priority classes that a pod may name. Any other name has no effect
    #[arg(long, env = "PODSYNCER_ALLOW_PRIORITY_CLASSES", value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    allow_priority_classes: Vec<String>,

    /// The host priority class of every pod that names no allowed or mapped one
    #[arg(long, env = "PODSYNCER_PRIORITY_CLASS", value_name = "NAME", value_parser = object_name)]
    priority_class: Option<String>,

    /// The host runtime class of every pod that names no allowed one
    #[arg(long, env = "PODSYNCER_RUNTIME_CLASS", value_name = "NAME", value_parser = object_name)]
    runtime_class: Option<String>,

    /// Host storage classes that a claim may name. One that names none gets the first [default: any]
    #[arg(long, env = "PODSYNCER_ALLOW_STORAGE_CLASSES", value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    allow_storage_classes: Vec<String>,

    /// Host ingress classes to list in the virtual cluster, if their controller watches it. To copy Ingresses, use sync.ingresses
    #[arg(long, env = "PODSYNCER_ALLOW_INGRESS_CLASSES", value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    allow_ingress_classes: Vec<String>,

    /// Host runtime classes that a pod may name, directly or through a class of the tenant's that has the same handler
    #[arg(long, env = "PODSYNCER_ALLOW_RUNTIME_CLASSES", value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    allow_runtime_classes: Vec<String>,

    /// Resource claims and claim templates of the host namespace that a pod may name
    #[arg(long, env = "PODSYNCER_ALLOW_RESOURCE_CLAIMS", value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    allow_resource_claims: Vec<String>,

    /// Let Services set externalIPs and loadBalancerIP
    #[arg(long, env = "PODSYNCER_ALLOW_EXTERNAL_IPS")]
    allow_external_ips: bool,

    /// Labels to keep off the host, where no selector can then match them; * stands for any text
    #[arg(long, env = "PODSYNCER_DENY_LABELS", value_name = "PATTERNS", value_delimiter = ',')]
    deny_labels: Vec<String>,

    /// Annotations to keep off the host, besides the built-in list; * stands for any text
    #[arg(long, env = "PODSYNCER_DENY_ANNOTATIONS", value_name = "PATTERNS", value_delimiter = ',')]
    deny_annotations: Vec<String>,

    /// Annotations that reach the host even though a list denies them
    #[arg(long, env = "PODSYNCER_ALLOW_ANNOTATIONS", value_name = "PATTERNS", value_delimiter = ',')]
    allow_annotations: Vec<String>,

    /// Address ranges that hand-written endpoints may not name, apart from the tenant's own pods
    #[arg(long, env = "PODSYNCER_DENY_ENDPOINT_RANGES", value_name = "CIDRS", value_delimiter = ',')]
    deny_endpoint_ranges: Vec<IpNet>,
}

impl From<Flags> for Policy {
    fn from(flags: Flags) -> Self {
        Self {
            level: flags.pod_security,
            exempt_namespaces: flags.exempt_namespaces,
            volume_types: flags.allow_volume_types,
            priority_classes: flags.allow_priority_classes,
            priority_class: flags.priority_class,
            runtime_class: flags.runtime_class,
            storage_classes: flags.allow_storage_classes,
            ingress_classes: flags.allow_ingress_classes,
            denied_labels: flags.deny_labels,
            runtime_classes: flags.allow_runtime_classes,
            resource_claims: flags.allow_resource_claims,
            allow_external_ips: flags.allow_external_ips,
            denied_annotations: flags.deny_annotations,
            allowed_annotations: flags.allow_annotations,
            denied_endpoint_ranges: flags.deny_endpoint_ranges,
        }
    }
}
