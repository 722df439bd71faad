//! The kinds that a host namespace can hold, and what it holds of them.

use std::time::Duration;

use kube::Client;
use kube::api::ApiResource;
use kube::discovery::{Scope, pinned_group, verbs};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use translate::config::sync::{CustomResource, Definition};
use translate::json::Json;
use translate::{Config, marks};

use crate::error::{During, Result, require};
use crate::host::{Host, Place};
use crate::objects::{Metadata, Objects};
use crate::tenant;

/// How long discovery is tried again. An API may be restarting, or its definition coming or going.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_secs(1);
/// The kinds of a tenant's objects that have dependents. All are namespaced, so an owner that is
/// still there keeps the namespace by itself.
const OWNERS: [&str; 5] = ["Deployment", "StatefulSet", "Service", "Endpoints", "Pod"];

#[derive(Default)]
struct Kinds {
    /// Each in the version that the host prefers.
    served: Vec<ApiResource>,
    /// The API versions that the host lists and does not serve.
    down: Vec<String>,
}

impl Kinds {
    async fn discover(host: &Host) -> Result<Self> {
        // kube would try an API that is down for minutes.
        let client = host.client_without_retries()?;
        let start = Instant::now();
        loop {
            let found = Self::discover_once(&client).await;
            if found.as_ref().is_ok_and(|it| it.down.is_empty()) || start.elapsed() > PATIENCE {
                return found;
            }
            sleep(PAUSE).await;
        }
    }

    async fn discover_once(client: &Client) -> Result<Self> {
        let groups = client.list_api_groups().await;
        let groups = groups.during("list the host's API groups")?.groups;
        let versions = groups.into_iter().flat_map(|group| group.versions);
        let mut kinds = Self::default();
        for version in std::iter::once("v1".into()).chain(versions.map(|it| it.group_version)) {
            let step = format!("discover the kinds of {version}");
            let group = pinned_group(client, &version.parse().during(&step)?).await;
            match group.during(&step) {
                Err(error) if matches!(error.code(), Some(404 | 503)) => kinds.down.push(version),
                group => {
                    for (resource, can) in group?.recommended_resources() {
                        if can.scope == Scope::Namespaced && can.supports_operation(verbs::DELETE) {
                            kinds.add(resource);
                        }
                    }
                }
            }
        }
        Ok(kinds)
    }

    fn add(&mut self, new: ApiResource) {
        let is_same = |it: &ApiResource| it.group == new.group && it.plural == new.plural;
        if !self.served.iter().any(is_same) {
            self.served.push(new);
        }
    }
}

/// The configuration of a virtual cluster that syncs every custom resource of which the host has a
/// copy. It is for when no release is left to name them.
pub async fn with_custom_resources(place: &Place, cluster: &str) -> Result<Config> {
    let selector = format!("{}={cluster}", marks::CLUSTER);
    let mut config = tenant::config(place, cluster)?;
    let Kinds { served, down } = Kinds::discover(&place.host).await?;
    // What stays down is an aggregated API as a rule, and no definition is behind one.
    for version in down {
        place.say(format!("Not looking in {version}, which does not answer"));
    }
    for resource in served {
        let name = format!("{}.{}", resource.plural, resource.group);
        let Ok(definition) = Definition::try_from(name) else {
            continue;
        };
        let objects = Objects::new(&place.host.client, &resource, &place.namespace);
        let copies = match objects.list_metadata(&selector).await {
            // RBAC lets nobody grant a syncer what they don't have.
            Err(error) if error.code() == Some(403) => continue,
            listed => listed?,
        };
        if !copies.is_empty() {
            let custom = serde_json::json!({"resource": definition});
            let custom: CustomResource =
                serde_json::from_value(custom).during("name a custom resource")?;
            config.sync.custom_resources.push(custom);
        }
    }
    Ok(config)
}

/// An object in the namespace that somebody put there. `cluster` is the virtual cluster of the tenant
/// that has just been deleted.
pub async fn occupant(place: &Place, cluster: &str) -> Result<Option<String>> {
    let Kinds { served, down } = Kinds::discover(&place.host).await?;
    require!(down.is_empty(), "no answer from {}", down.join(", "));
    for resource in served.iter().filter(|it| it.kind != "Event") {
        let is_automatic = |object: &Value| {
            matches!(
                (&*resource.kind, object.object_name()),
                ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt")
            ) || object.annotation("kubernetes.io/service-account.name") == "default"
                || is_garbage(&resource.kind, object, &place.name, cluster)
        };
        let objects = Objects::new(&place.host.client, resource, &place.namespace)
            .list_metadata("")
            .await?;
        if let Some(object) = objects
            .iter()
            .find(|object| !object.is_deleting() && !is_automatic(object))
        {
            return Ok(Some(format!("{} {}", resource.kind, object.object_name())));
        }
    }
    Ok(None)
}

/// Whether a controller of the host made the object for one of the tenant's, and has yet to remove
/// it. Such an object inherits its labels, and only Endpoints name no owner.
fn is_garbage(kind: &str, object: &Value, release: &str, cluster: &str) -> bool {
    let owners = object["metadata"]["ownerReferences"].items();
    let is_dependent = match owners {
        [] => kind == "Endpoints",
        _ => owners.iter().all(|it| OWNERS.contains(&it["kind"].text())),
    };
    is_dependent
        && (object.label(marks::RELEASE) == release || object.label(marks::CLUSTER) == cluster)
}

#[test]
fn only_what_depends_on_the_tenants_objects_is_garbage() {
    use serde_json::json;
    let release = (marks::RELEASE, "demo");
    for (kind, owners, (label, value), wanted) in [
        ("ReplicaSet", &["Deployment"][..], release, true),
        (
            "EndpointSlice",
            &["Service"],
            (marks::CLUSTER, "shop"),
            true,
        ),
        ("Endpoints", &[], release, true),
        ("ConfigMap", &[], release, false),
        ("Secret", &["Pod", "ClusterIssuer"], release, false),
        (
            "ReplicaSet",
            &["Deployment"],
            (marks::RELEASE, "other"),
            false,
        ),
        ("Endpoints", &[], ("app", "demo"), false),
    ] {
        let owners: Value = owners.iter().map(|kind| json!({"kind": kind})).collect();
        let object = json!({"metadata": {"ownerReferences": owners, "labels": {label: value}}});
        let found = is_garbage(kind, &object, "demo", "shop");
        assert_eq!(found, wanted, "{object}");
    }
}
