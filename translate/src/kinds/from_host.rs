//! Host objects that the tenant is given: what the operator shares, the Gateways, and Secrets that
//! the host makes.

use serde_json::{Value, json};

use super::{SyncedKind, route};
use crate::config::sync::{self, Share};
use crate::descriptor::{Descriptor, Direction, Rule};
use crate::json::Json;
use crate::service::endpoints;
use crate::{Config, HostName, Key, Meta, Object, Owner, config_data, manifest, marks, resources};

/// The operator shares it. It goes when they stop.
pub const SHARED: &str = "shared";
/// The host made it for one of the tenant's objects. It outlasts that object, as it would on a
/// plain cluster.
pub const MADE: &str = "made";

/// A kind whose objects can be shown.
pub struct SharedKind {
    /// The virtual objects.
    pub descriptor: &'static Descriptor,
    /// The objects that the configuration names.
    pub shares: fn(&Config) -> Vec<Share>,
    /// All but the metadata of what is shown for a host object; none if it can't be shown.
    content: fn(&Object) -> Option<Object>,
}

/// Secrets.
pub const SECRETS: SharedKind = SharedKind {
    descriptor: &Descriptor {
        direction: Direction::Up,
        ..config_data::SECRET
    },
    shares: |config| config.sync.from_host.secrets.clone(),
    content: |host| {
        let mut shown = data(host);
        // The virtual token controller would delete it.
        // https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/controller/serviceaccount/tokens_controller.go
        shown.rest.retain(|field, value| {
            field != "type" || value != "kubernetes.io/service-account-token"
        });
        shown.rest.entry("type").or_insert("Opaque".into());
        Some(shown)
    },
};
const CONFIG_MAPS: SharedKind = SharedKind {
    descriptor: &Descriptor {
        direction: Direction::Up,
        ..config_data::CONFIG_MAP
    },
    shares: |config| config.sync.from_host.config_maps.clone(),
    content: |host| Some(data(host)),
};
const SERVICES: SharedKind = SharedKind {
    descriptor: &Descriptor {
        fields: &["spec/ports", "spec/externalName", "spec/selector"],
        needs_replacing: |update| update.wanted.spec["type"] != update.found.spec["type"],
        ..Descriptor::new::<Value>(resources::SERVICE, Direction::Up, "")
    },
    shares: |config| config.sync.from_host.services.clone(),
    content: service,
};
/// The slices of shared Services.
pub const SLICES: Descriptor = Descriptor {
    direction: Direction::Up,
    ..endpoints::DESCRIPTOR
};
const GATEWAY: Descriptor = Descriptor {
    fields: &["spec"],
    status_fields: &["addresses", "conditions"],
    extra_rules: &[Rule::in_virtual(resources::NAMESPACE, "", "create")],
    ..Descriptor::new::<Value>(
        resources::GATEWAY,
        Direction::Up,
        "If the tenant may use it",
    )
};
const SHOWN_GATEWAYS: SharedKind = SharedKind {
    descriptor: &GATEWAY,
    shares: |config| {
        let named = config
            .sync
            .http_routes
            .gateways
            .iter()
            .filter(|_| route::is_on(config));
        named
            .map(|name| Share {
                from: name.clone(),
                to: name.clone(),
            })
            .collect()
    },
    content: |host| Some(gateway(host)),
};
pub(super) const GATEWAYS: SyncedKind =
    SyncedKind::new(&GATEWAY, manifest::not_copied).behind(route::KEY, route::is_on);

/// Every such kind.
pub const ALL: [&SharedKind; 4] = [&SECRETS, &CONFIG_MAPS, &SERVICES, &SHOWN_GATEWAYS];

impl SharedKind {
    /// Whether the host may make objects of this kind for the tenant's.
    pub fn is_made(&self, config: &Config) -> bool {
        let synced = &config.sync;
        let is_declared = synced
            .custom_resources
            .iter()
            .flat_map(|it| &it.references)
            .any(|it| it.from_host);
        let may_issue = synced.ingresses.enabled && !synced.ingresses.allow_annotations.is_empty();
        self.descriptor.resource == resources::SECRET && (is_declared || may_issue)
    }

    /// Whether this configuration shows any.
    pub fn is_used(&self, config: &Config) -> bool {
        self.is_made(config) || !(self.shares)(config).is_empty()
    }

    /// What showing them takes in the virtual cluster.
    pub fn rules(&self) -> impl Iterator<Item = Rule> + use<> {
        let slices = (self.descriptor.resource == resources::SERVICE).then(|| SLICES.rules());
        self.descriptor.rules().chain(slices.into_iter().flatten())
    }

    /// The virtual object for a host object.
    pub fn shown(&self, config: &Config, key: &Key, origin: &str, host: &Object) -> Option<Object> {
        Some(Object {
            metadata: metadata(config, key, origin),
            ..(self.content)(host)?
        })
    }
}

impl Share {
    /// The host's namespace, which is empty for the host namespace, and name.
    pub fn source(&self) -> Key {
        sync::key(&self.from).unwrap_or_else(|| Key::new("", &self.from))
    }

    /// Its key in a virtual namespace, if it is shown there.
    pub fn key_in(&self, namespace: &str) -> Option<Key> {
        let (wanted, name) = self.to.split_once('/')?;
        (wanted == "*" || wanted == namespace).then(|| Key::new(namespace, name))
    }
}

fn metadata(config: &Config, key: &Key, origin: &str) -> Meta {
    let mut metadata = marks::own(config, &HostName::reported(key.name()));
    metadata
        .labels
        .insert(marks::FROM_HOST.into(), origin.into());
    metadata.annotate(marks::SHOWN_AS, key.to_string());
    metadata
}

/// [`SHARED`] or [`MADE`], if podsyncer put this object in the virtual cluster.
pub fn origin(found: &Meta) -> Option<&str> {
    found
        .label(marks::FROM_HOST)
        .filter(|_| found.annotation(marks::SHOWN_AS) == Some(&found.key().to_string()))
}

fn data(host: &Object) -> Object {
    let mut shown = Object::default();
    shown.copy_fields(host, &["data", "binaryData", "type"]);
    shown
}

/// A headless Service whose one endpoint is the host Service's address. Its name resolves to that,
/// and pods go straight there.
fn service(host: &Object) -> Option<Object> {
    let port = |port: &Value| {
        let mut shown = port.pick(&["appProtocol", "name", "port", "protocol"]);
        shown.set("targetPort", port["port"].clone());
        shown
    };
    let mut spec = match host.spec["clusterIP"].text() {
        "None" => return None,
        "" => host.spec.pick(&["type", "externalName"]),
        _ => json!({"type": "ClusterIP", "clusterIP": "None"}),
    };
    spec.set(
        "ports",
        host.spec["ports"].elements().map(port).collect::<Value>(),
    );
    Some(Object::new(Meta::default(), spec))
}

/// That endpoint, if the `shown` Service has one. The slice has the Service's name.
pub fn slice(config: &Config, shown: &Meta, host: &Object) -> Option<Object> {
    let address = host.spec["clusterIP"]
        .text()
        .parse::<std::net::IpAddr>()
        .ok()?;
    let mut slice = Object {
        metadata: metadata(config, &shown.key(), SHARED),
        ..Object::default()
    };
    endpoints::mark_shared(&mut slice.metadata, &shown.name);
    slice.metadata.owner_references = vec![Owner::controller("Service", &shown.name, &shown.uid)];
    let port =
        |it: &Value| json!({"name": it.name(), "port": it["port"], "protocol": it["protocol"]});
    slice.rest.extend([
        (
            "addressType".into(),
            if address.is_ipv6() { "IPv6" } else { "IPv4" }.into(),
        ),
        (
            "endpoints".into(),
            json!([{"addresses": [address], "conditions": {"ready": true}}]),
        ),
        (
            "ports".into(),
            host.spec["ports"].elements().map(port).collect(),
        ),
    ]);
    Some(slice)
}

/// What is shown of a Gateway that podsyncer may not read. A Gateway can't be without a listener.
pub fn assumed_gateway() -> Object {
    let listener = json!({"name": "assumed", "port": 80, "protocol": "HTTP"});
    Object::new(
        Meta::default(),
        json!({"gatewayClassName": "unknown", "listeners": [listener]}),
    )
}

/// Its listeners without their certificates, under a class that no controller of the tenant's
/// serves.
fn gateway(host: &Object) -> Object {
    let listener = |listener: &Value| {
        let mut shown = listener.pick(&["hostname", "name", "port", "protocol"]);
        shown.set("allowedRoutes", json!({"namespaces": {"from": "All"}}));
        let tls = |tls: &Value| json!({"mode": tls["mode"].as_str().unwrap_or("Terminate"), "options": {marks::CERTIFICATE: "host"}});
        shown.set("tls", listener.lookup("tls").map(tls));
        shown
    };
    let listeners: Value = host.spec["listeners"].elements().map(listener).collect();
    let spec = json!({"gatewayClassName": format!("{}.host", host.spec["gatewayClassName"].text()), "listeners": listeners});
    let mut shown = Object {
        status: host.status.pick(&["addresses", "conditions"]),
        ..Object::new(Meta::default(), spec)
    };
    shown
        .status
        .items_mut("conditions")
        .iter_mut()
        .for_each(|it| drop(it.remove("observedGeneration")));
    shown.rest.extend([
        ("apiVersion".into(), resources::GATEWAY.api_version.into()),
        ("kind".into(), resources::GATEWAY.kind.into()),
    ]);
    shown
}
