//! Every declared field exists in Kubernetes' schema, and so does every field of the objects that
//! we author.

use std::sync::LazyLock;

use k8s_openapi::api::admissionregistration::v1 as webhooks;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::{
    apps, authentication, batch, certificates, coordination, discovery, networking, policy,
    scheduling, storage,
};
use serde_json::{Value, json};

use crate::fields::{DECLARED, Json};
use crate::{admission, claim, kinds, node, pod, service, testing, volume_sync};

/// The places and fields that the schema lacks, and why each is right all the same. No field that
/// we use is older or newer than the schema's release.
const NOT_IN_SCHEMA: [(&str, &str); 2] = [
    (
        "AdmissionRequest",
        "API servers send it but don't serve it, so it is not in their OpenAPI document",
    ),
    (
        "ConfigData.binaryData",
        "`ConfigData` serves ConfigMaps too, and only they have it",
    ),
];

/// Groups whose schemas are not Kubernetes' own.
const ADD_ONS: [&str; 2] = ["gateway.networking.k8s.io", "snapshot.storage.k8s.io"];

/// The definition of each type, by its full name.
pub(super) static DEFINITIONS: LazyLock<Value> = LazyLock::new(|| {
    type Core = (
        core::Pod,
        core::Service,
        core::Node,
        core::Event,
        core::Secret,
        core::ConfigMap,
        core::Binding,
    );
    type Storage = (
        core::PersistentVolume,
        core::PersistentVolumeClaim,
        storage::v1::StorageClass,
    );
    type Webhooks = (
        webhooks::MutatingWebhook,
        webhooks::ValidatingWebhook,
        authentication::v1::TokenRequest,
    );
    type Rest = (
        batch::v1::CronJob,
        batch::v1::Job,
        discovery::v1::EndpointSlice,
        policy::v1::PodDisruptionBudget,
    );
    type Others = (
        apps::v1::StatefulSet,
        networking::v1::ServiceCIDR,
        certificates::v1::ClusterTrustBundle,
    );
    type Network = (
        networking::v1::Ingress,
        networking::v1::NetworkPolicy,
        k8s_openapi::api::resource::v1::ResourceClaim,
    );
    type Classes = (
        networking::v1::IngressClass,
        k8s_openapi::api::node::v1::RuntimeClass,
        scheduling::v1::PriorityClass,
    );
    let mut all = json!(schemars::schema_for!((
        Core,
        Storage,
        Webhooks,
        Rest,
        Others,
        Network,
        Classes,
        coordination::v1::Lease
    )))
    .remove("$defs");
    all[".VolumeSync"] =
        volume_sync::resource().spec["versions"][0]["schema"]["openAPIV3Schema"].clone();
    all
});

fn resolved(schema: &'static Value) -> &'static Value {
    let reference = schema["$ref"]
        .as_str()
        .or(schema["allOf"][0]["$ref"].as_str());
    reference.map_or(schema, |it| &DEFINITIONS[it.trim_start_matches("#/$defs/")])
}

fn step(schema: &'static Value, step: &str) -> Option<&'static Value> {
    let schema = resolved(schema);
    let field = || {
        schema["properties"]
            .get(step)
            .or(schema.get("additionalProperties"))
    };
    if step == "*" {
        schema.get("items")
    } else {
        field()
    }
}

pub(super) fn of_type(kind: &str) -> Option<&'static Value> {
    DEFINITIONS
        .entries()
        .find(|(name, _)| name.ends_with(&format!(".{kind}")))
        .map(|(_, schema)| schema)
}

/// The schema at a dotted path that begins with a declared place, or else with a type.
fn at(path: &str) -> Option<&'static Value> {
    let path = path.replace([' ', '\n'], "");
    let mut steps = path.split('.');
    let first = steps.next()?;
    let root = match DECLARED
        .iter()
        .find(|(owner, place, _)| *owner == first && *place != first)
    {
        Some((_, place, _)) => at(place)?,
        None => of_type(first)?,
    };
    steps.try_fold(root, step)
}

/// Asserts that each path exists below a place, such as `PodSpec`.
pub fn assert_exist<'a>(place: &str, paths: impl IntoIterator<Item = &'a [&'a str]>) {
    for path in paths
        .into_iter()
        .map(|path| format!("{place}.{}", path.join(".")))
    {
        assert!(at(&path).is_some(), "{path} is not in the schema");
    }
}

#[test]
fn every_declared_field_is_in_the_schema() {
    let all = DECLARED
        .iter()
        .flat_map(|(owner, place, fields)| fields.iter().map(move |field| (owner, place, field)));
    let all = all.map(|(owner, place, field)| {
        (
            place,
            format!("{owner}.{}", field.rsplit('=').next().unwrap().trim()),
        )
    });
    let is_excused = |name: &str| NOT_IN_SCHEMA.iter().any(|(excused, _)| *excused == name);
    let missing =
        all.filter(|(place, path)| at(path).is_none() && !is_excused(place) && !is_excused(path));
    assert_eq!(missing.map(|(_, path)| path).collect::<Vec<_>>(), [""; 0]);
    assert!(
        NOT_IN_SCHEMA.iter().all(|(path, _)| at(path).is_none())
            && at("PodSpec.nodename").is_none()
    );
}

#[test]
fn every_field_of_a_descriptor_is_in_the_schema() {
    for descriptor in kinds::KINDS
        .iter()
        .map(|kind| kind.descriptor)
        .filter(|it| !ADD_ONS.contains(&it.resource.group()))
    {
        let fields = descriptor
            .fields
            .iter()
            .map(|field| field.split('/').collect::<Vec<_>>());
        let fields: Vec<_> = fields
            .chain(
                descriptor
                    .status_fields
                    .iter()
                    .map(|field| vec!["status", field]),
            )
            .collect();
        let kind = descriptor.resource.kind;
        for path in fields {
            let found = of_type(kind).and_then(|root| path.iter().copied().try_fold(root, step));
            assert!(
                found.is_some(),
                "{kind}.{} is not in the schema",
                path.join(".")
            );
        }
    }
}

/// Asserts that a value has only fields that its schema knows.
fn assert_known(schema: &'static Value, value: &Value, path: &str) {
    let fields = value.entries().map(|(name, inner)| (name.as_str(), inner));
    for (name, inner) in fields.chain(value.elements().map(|inner| ("*", inner))) {
        let path = format!("{path}.{name}");
        assert_known(
            step(schema, name).unwrap_or_else(|| panic!("{path} is not in the schema")),
            inner,
            &path,
        );
    }
}

#[test]
fn objects_that_we_author_have_only_fields_of_the_schema() {
    let world = super::entry_points::world();
    let config = super::entry_points::config();
    let [pod, sync, claim, host_claim] =
        ["pod", "volumeSync", "claim", "hostClaim"].map(|it| testing::object(world[it].clone()));
    let meta = &pod.metadata;
    let now = jiff::Timestamp::UNIX_EPOCH;
    let syncs = [sync];
    let features = crate::Features::for_translation(&syncs, None);
    let list = features.list();
    let inputs = pod::Inputs::example(&list);
    let endpoint = node::Endpoint {
        address: "192.0.2.1".into(),
        port: 10250,
    };
    for (kind, authored) in [
        ("Pod", json!(pod::host_pod(&config, &inputs, &pod).unwrap())),
        (
            "ValidatingWebhook",
            admission::webhooks(&config, "", "")[0].clone(),
        ),
        ("MutatingWebhook", service::webhook::webhook("", "")),
        (
            "MutatingWebhook",
            admission::completing_webhooks("", "", 34)[1].clone(),
        ),
        ("Lease", node::lease(meta, now)),
        (
            "Node",
            json!(node::virtual_node(
                &config,
                &endpoint,
                &node::assumed(&config, "n1", "v1.34.0", &[]),
                true,
                now
            )),
        ),
        ("StorageClass", claim::volume::storage_class("fast")),
        (
            "PersistentVolume",
            json!(claim::volume::wanted(&config, &claim, &host_claim).unwrap()),
        ),
        (
            "Service",
            json!(service::Reserved::Dns.host_service(&config, None)),
        ),
        (
            "EndpointSlice",
            json!(service::endpoints::api_slice(
                &config,
                &[([192, 0, 2, 1], 443).into()],
                false
            )),
        ),
        (
            "TokenRequest",
            pod::token::requests(&pod).into_values().next().unwrap(),
        ),
        (
            "Event",
            model::event::warning(
                crate::resources::POD,
                meta,
                &crate::Refusal::policy("no"),
                now,
            ),
        ),
    ] {
        assert_known(at(kind).unwrap(), &authored, kind);
    }
}
