//! The key `sync` of the configuration file: the kinds that have settings of their own.

mod definition;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::definition::{ANY_VERSION, Definition};
use super::{Selector, or_empty};
use crate::config::IpNet;
use crate::resources::{CLAIM, CONFIG_MAP, SECRET, SERVICE, SNAPSHOT};
use crate::{Key, Resource, Strings, name};

configuration! {
    /// Each kind's settings.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
    pub struct Synced {
        /// Ingresses, for the host's ingress controller
        #[serde(deserialize_with = "or_empty")]
        pub ingresses: Ingresses,
        /// HTTPRoutes and GRPCRoutes, for the host's Gateways
        #[serde(deserialize_with = "or_empty")]
        pub http_routes: Routes,
        /// NetworkPolicies, within the operator's bounds
        #[serde(deserialize_with = "or_empty")]
        pub network_policies: NetworkPolicies,
        /// VolumeSnapshots of the tenant's claims
        #[serde(deserialize_with = "or_empty")]
        pub volume_snapshots: Classes,
        /// ResourceClaims and their templates, for devices such as GPUs
        #[serde(deserialize_with = "or_empty")]
        pub resource_claims: Classes,
        /// Custom resources that the host's operators serve
        #[serde(deserialize_with = "or_empty")]
        pub custom_resources: Vec<CustomResource>,
        /// Secrets, ConfigMaps and Services of the host that the tenant gets a copy of
        #[serde(deserialize_with = "or_empty")]
        pub from_host: FromHost,
    }

    /// What an Ingress may ask for.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
    pub struct Ingresses {
        /// Whether they are synced
        pub enabled: bool,
        /// The host's ingress classes that may be used. The first is the default
        #[serde(deserialize_with = "or_empty")]
        pub classes: Vec<String>,
        /// The host names that may be used. `*.example.com` stands for every name under example.com
        #[serde(deserialize_with = "or_empty")]
        pub hosts: Vec<String>,
        /// Patterns of annotations that reach the host, besides the built-in safe ones
        #[serde(deserialize_with = "or_empty")]
        pub allow_annotations: Vec<String>,
    }

    /// What a route may ask for.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct Routes {
        /// Whether they are synced
        pub enabled: bool,
        /// The host's Gateways that may be used, each as namespace/name
        #[serde(deserialize_with = "or_empty")]
        pub gateways: Vec<String>,
        /// The host names that may be used
        #[serde(deserialize_with = "or_empty")]
        pub hosts: Vec<String>,
    }

    /// A kind whose objects each name a class.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct Classes {
        /// Whether they are synced
        pub enabled: bool,
        /// The host's classes that may be used
        #[serde(deserialize_with = "or_empty")]
        pub classes: Vec<String>,
    }

    /// How the tenant's policies are fitted into the operator's.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
    pub struct NetworkPolicies {
        /// Whether they are synced. If absent, they are, but they open nothing beyond the tenant that a policy of your own closes
        pub enabled: Option<bool>,
        /// All that the tenant's pods may exchange with anything but each other and shared Services. If absent, there is no limit
        pub bounds: Option<Bounds>,
        /// Host pods that a tenant's policy can select as a source, as if they ran in its cluster
        #[serde(deserialize_with = "or_empty")]
        pub ingress_controllers: Vec<HostPods>,
        /// The labels of the virtual API server's pods, if they run in the host namespace. If empty, those of `apiSelector`
        #[serde(deserialize_with = "or_empty")]
        pub api_server_labels: Strings,
    }

    /// Rules as in a NetworkPolicy of the host namespace.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct Bounds {
        /// Who may reach the tenant's pods
        #[serde(deserialize_with = "or_empty")]
        pub ingress: Vec<Bound>,
        /// What the tenant's pods may reach
        #[serde(deserialize_with = "or_empty")]
        pub egress: Vec<Bound>,
        /// Who else may reach a port that the tenant exposes by a NodePort, a load balancer, an Ingress or a route
        #[serde(deserialize_with = "or_empty", skip_serializing_if = "Vec::is_empty")]
        pub exposed: Vec<Bound>,
    }

    /// One rule. With no peers it stands for all, and likewise with no ports.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct Bound {
        from: Vec<Peer>,
        to: Vec<Peer>,
        ports: Vec<Port>,
    }

    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct Peer {
        #[serde(skip_serializing_if = "Option::is_none")]
        pod_selector: Option<Selector>,
        #[serde(skip_serializing_if = "Option::is_none")]
        namespace_selector: Option<Selector>,
        #[serde(skip_serializing_if = "Option::is_none")]
        ip_block: Option<IpBlock>,
    }

    #[serde(deny_unknown_fields)]
    struct IpBlock {
        cidr: String,
        #[serde(default)]
        except: Vec<String>,
    }

    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct Port {
        protocol: Option<Protocol>,
        #[expect(clippy::struct_field_names, reason = "it is the name in a NetworkPolicy")]
        port: Option<Value>,
        #[expect(clippy::struct_field_names, reason = "it is the name in a NetworkPolicy")]
        end_port: Option<u16>,
    }

    #[serde(rename_all = "UPPERCASE")]
    enum Protocol { Tcp, Udp, Sctp }

    /// Some pods of the host.
    #[serde(deny_unknown_fields)]
    pub struct HostPods {
        /// Their namespace
        pub namespace: String,
        /// Their labels
        #[serde(default)]
        pub labels: Strings,
    }

    /// One custom resource of the host.
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    pub struct CustomResource {
        /// The name of its definition, such as certificates.cert-manager.io
        #[cfg_attr(feature = "schema", schemars(with = "String"))]
        pub resource: Definition,
        /// The fields that name other objects
        #[serde(default, deserialize_with = "or_empty")]
        pub references: Vec<Reference>,
        /// The only other fields that may be set. It is required, and may be empty
        pub fields: Option<Vec<String>>,
        /// For some fields, the patterns that their values must match
        #[serde(default, deserialize_with = "or_empty")]
        #[cfg_attr(feature = "schema", schemars(with = "BTreeMap<String, Vec<String>>"))]
        pub allowed_values: BTreeMap<String, Vec<String>>,
    }

    /// A field that names another object.
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    pub struct Reference {
        /// Such as spec.users.passwordSecret. It passes through lists, and `*` stands for every key of a map
        pub path: String,
        /// Secret, ConfigMap, Service, PersistentVolumeClaim, VolumeSnapshot, or another listed custom resource
        pub kind: String,
        /// Whether it names a Secret that the host's operator makes, which then comes up
        #[serde(default)]
        pub from_host: bool,
    }

    /// What the operator shares.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
    pub struct FromHost {
        /// Secrets
        #[serde(deserialize_with = "or_empty")]
        pub secrets: Vec<Share>,
        /// ConfigMaps
        #[serde(deserialize_with = "or_empty")]
        pub config_maps: Vec<Share>,
        /// Services
        #[serde(deserialize_with = "or_empty")]
        pub services: Vec<Share>,
    }

    /// One shared object.
    #[serde(deny_unknown_fields)]
    pub struct Share {
        /// Its name in the host namespace, or namespace/name
        pub from: String,
        /// Its namespace/name in the virtual cluster. The namespace `*` stands for every one
        pub to: String,
    }
}

/// Reads `namespace/name`.
pub fn key(text: &str) -> Option<Key> {
    let (namespace, name) = text.split_once('/')?;
    (name::label(namespace).is_ok() && name::is_dotted(name)).then(|| Key::new(namespace, name))
}

impl Synced {
    /// What a reference's `kind` stands for.
    pub(crate) fn referable(&self, kind: &str) -> Option<Resource> {
        let built_in = [SECRET, CONFIG_MAP, SERVICE, CLAIM, SNAPSHOT]
            .into_iter()
            .find(|it| it.kind == kind);
        let is_named =
            |it: &&Definition| it.has_kind(kind) || it.resource().qualified_name() == kind;
        built_in.or_else(|| {
            self.custom_resources
                .iter()
                .map(|it| &it.resource)
                .find(is_named)
                .map(Definition::resource)
        })
    }

    /// What is wrong with it, if anything.
    pub(super) fn fault(&self) -> Option<String> {
        let ingresses = &self.ingresses;
        let routes = &self.http_routes;
        let needed = [
            (ingresses.enabled, &ingresses.classes, "ingresses.classes"),
            (ingresses.enabled, &ingresses.hosts, "ingresses.hosts"),
            (routes.enabled, &routes.gateways, "httpRoutes.gateways"),
            (routes.enabled, &routes.hosts, "httpRoutes.hosts"),
            (
                self.volume_snapshots.enabled,
                &self.volume_snapshots.classes,
                "volumeSnapshots.classes",
            ),
            (
                self.resource_claims.enabled,
                &self.resource_claims.classes,
                "resourceClaims.classes",
            ),
        ];
        if let Some((.., key)) = needed
            .iter()
            .find(|(is_enabled, list, _)| *is_enabled && list.is_empty())
        {
            return Some(format!("{key} is empty, so everything would be refused"));
        }
        let is_host = |host: &&String| name::is_dotted(host.strip_prefix("*.").unwrap_or(host));
        if let Some(host) = ingresses
            .hosts
            .iter()
            .chain(&routes.hosts)
            .find(|host| !is_host(host))
        {
            return Some(format!(
                "{host:?} is not a host name in lower case, with at most `*.` in front"
            ));
        }
        if let Some(gateway) = routes
            .gateways
            .iter()
            .find(|gateway| key(gateway).is_none())
        {
            return Some(format!(
                "the Gateway {gateway:?} must be written as namespace/name"
            ));
        }
        let FromHost {
            secrets,
            config_maps,
            services,
        } = &self.from_host;
        let mut customs = self.custom_resources.iter().enumerate();
        (self
            .network_policies
            .bounds
            .as_ref()
            .and_then(Bounds::fault))
        .or_else(|| {
            [secrets, config_maps, services]
                .into_iter()
                .flatten()
                .find_map(Share::fault)
        })
        .or_else(|| customs.find_map(|(at, custom)| custom.fault(self, at)))
    }
}

impl Bounds {
    fn fault(&self) -> Option<String> {
        let incoming = || self.ingress.iter().chain(&self.exposed);
        if incoming().any(|rule| !rule.to.is_empty())
            || self.egress.iter().any(|rule| !rule.from.is_empty())
        {
            return Some(
                "a rule under ingress or exposed takes `from`, and one under egress `to`".into(),
            );
        }
        let peers = incoming()
            .chain(&self.egress)
            .flat_map(|rule| rule.from.iter().chain(&rule.to));
        let mut ranges = peers
            .flat_map(|peer| &peer.ip_block)
            .flat_map(|it| it.except.iter().chain([&it.cidr]));
        ranges
            .find(|range| range.parse::<IpNet>().is_err())
            .map(|range| format!("{range:?} is not a range of addresses"))
    }
}

impl Share {
    fn fault(&self) -> Option<String> {
        let is_sound = (name::is_dotted(&self.from) || key(&self.from).is_some())
            && key(&self.to.replacen("*/", "any/", 1)).is_some();
        (!is_sound).then(|| {
            format!(
                "to share {:?} as {:?}: `from` must be a name or namespace/name, and `to` namespace/name",
                self.from, self.to
            )
        })
    }
}

impl CustomResource {
    fn fault(&self, all: &Synced, at: usize) -> Option<String> {
        let name = self.resource.resource().qualified_name();
        let mut paths = self
            .references
            .iter()
            .map(|it| &it.path)
            .chain(self.fields.iter().flatten())
            .chain(self.allowed_values.keys());
        let cause = if all.custom_resources[..at]
            .iter()
            .any(|other| other.resource.resource() == self.resource.resource())
        {
            "it is listed twice".into()
        } else if let Some(path) =
            paths.find(|path| !path.starts_with("spec.") || path.split('.').any(str::is_empty))
        {
            format!("the path {path:?} must begin with `spec.` and name a field")
        } else if let Some(it) = self
            .references
            .iter()
            .find(|it| all.referable(&it.kind).is_none())
        {
            format!(
                "{:?} is not a synced kind, such as Secret or PersistentVolumeClaim",
                it.kind
            )
        } else if self.fields.is_none() {
            "list the `fields` that a tenant may set, such as [spec.size], or [] for none: any other could \
             name an object of the host"
                .into()
        } else {
            let it = self
                .references
                .iter()
                .find(|it| it.from_host && it.kind != "Secret")?;
            format!("{} is no Secret, so it can't have fromHost", it.path)
        };
        Some(format!("{name}: {cause}"))
    }
}
