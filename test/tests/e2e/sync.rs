//! The kinds that the key `sync` switches on. Traefik is real. The tests play cert-manager, the
//! snapshot controller, a device driver and a custom resource's operator.

mod custom;
mod devices;
mod from_host;
mod ingress;
mod policies;
mod routes;
mod snapshots;
pub mod traefik;

use anyhow::Result;
use custom::custom_resource_is_synced_by_configuration_alone;
use devices::each_pod_gets_one_claim_of_an_allowed_class;
use from_host::shared_objects_follow_the_host_and_are_read_only;
use ingress::traefik_serves_an_ingress_that_keeps_to_its_tenant;
use podsyncer_lab::objects::{Fields, named};
use podsyncer_lab::{Api, Case, Flavor, Setup, wait};
use policies::policies_precede_pods_and_stay_within_the_bounds;
use routes::traefik_serves_a_route_that_keeps_to_its_grants;
use serde_json::{Value, json};
use snapshots::snapshot_is_taken_restored_and_deleted_only_on_evidence;

tests! {
    Setup::NODE.own_tenant() => [traefik_serves_an_ingress_that_keeps_to_its_tenant, traefik_serves_a_route_that_keeps_to_its_grants],
    Setup::PLAYED.own_tenant() => [
        custom_resource_is_synced_by_configuration_alone,
        policies_precede_pods_and_stay_within_the_bounds,
        shared_objects_follow_the_host_and_are_read_only,
        snapshot_is_taken_restored_and_deleted_only_on_evidence,
    ],
    Setup::private_host(Flavor::CURRENT) => [each_pod_gets_one_claim_of_an_allowed_class],
}

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Installs a definition that takes any object.
pub fn define(api: &Api, api_version: &str, kind: &str, plural: &str, scope: &str) -> Result<()> {
    define_with(api, api_version, [kind, plural, scope], &json!({}))
}

fn define_with(
    api: &Api,
    api_version: &str,
    [kind, plural, reach]: [&str; 3],
    properties: &Value,
) -> Result<()> {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
    let version = json!({"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}});
    let spec = json!({"group": group, "scope": reach, "names": {"kind": kind, "plural": plural}, "versions": [version]});
    let approval = json!({"api-approved.kubernetes.io": "unapproved, made for a test"});
    api.post(
        DEFINITIONS,
        &named(&format!("{plural}.{group}"), json!({"spec": spec})).annotated(approval),
    )?;
    wait::retry("the definition to be served", || {
        api.list(&format!("/apis/{api_version}/{plural}"))
    })
    .map(drop)
}

/// A custom resource's object must say what it is.
fn typed(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    named(name, json!({"apiVersion": api_version, "kind": kind})).with_spec(spec)
}

/// Waits until admission refuses an object, in these words.
#[track_caller]
fn until_refused(case: &Case, kind: &str, object: &Value, words: &str) -> Result<()> {
    wait::until_contains(words, || {
        Ok(format!(
            "{:?}",
            case.create(&format!("{kind}?dryRun=All"), object).err()
        ))
    })
    .map(drop)
}

fn host_name(case: &Case, name: &str) -> Result<String> {
    Ok(case.tenant()?.host_name(&case.namespace, name))
}

/// Records an event about a host object, as its controller would.
fn record_event(case: &Case, copy: &Value, message: &str) -> Result<()> {
    let about = json!({
        "apiVersion": copy["apiVersion"], "kind": copy["kind"], "name": copy["metadata"]["name"],
        "namespace": copy["metadata"]["namespace"], "uid": copy["metadata"]["uid"],
    });
    let event = named(
        "played",
        json!({"involvedObject": about, "type": "Normal", "reason": "Played", "message": message}),
    );
    case.host
        .post(&case.tenant()?.host_collection("events"), &event)
        .map(drop)
}
