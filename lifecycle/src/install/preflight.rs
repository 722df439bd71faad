//! Checks the host before Helm changes it, and finds the values that only the host knows.

use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::networking::v1::ServiceCIDR;
use serde_json::{Value, json};
use syncer::inspect::Ranges;
use translate::config::IpNet;
use translate::json::Json;
use translate::marks;

use super::Install;
use crate::error::{During, Result, require, unmet};
use crate::helm::{CHART, UNKNOWN_RANGE};
use crate::host::Place;
use crate::objects::{Metadata, Objects};
use crate::tenant::api_server_flag;

const OLDEST_MINOR: u32 = 21;
pub(super) const RBAC: &str = "rbac.authorization.k8s.io";

/// Returns values to lay under the operator's.
pub async fn check(install: &Install) -> Result<Value> {
    let place = &install.place;
    let mut found = json!({});
    let minor = place.host.reach().await?;
    require!(
        minor >= OLDEST_MINOR,
        "the host runs Kubernetes 1.{minor}, and podsyncer needs 1.{OLDEST_MINOR} or later"
    );
    super::storage::check(place, minor, install.rendered("PersistentVolumeClaim")).await?;
    ensure_namespace(place).await?;
    for (group, resource) in [
        ("", "secrets"),
        ("", "services"),
        ("apps", "deployments"),
        ("batch", "jobs"),
        (RBAC, "roles"),
    ] {
        let is_allowed = may(place, &place.namespace, "create", group, resource).await?;
        require!(
            is_allowed,
            "you may not create {resource} in the namespace {}; that takes the role admin there",
            place.namespace
        );
    }
    // Whoever upgrades a release needs them only if its Roles change.
    if !install.exists {
        super::grants::check(install).await?;
    }

    // What somebody with more rights has granted is not taken away.
    if !install.reads_nodes && !may_grant_nodes(place).await? {
        place.say(
            "You may not grant a ClusterRole to read Nodes, so syncer.readNodes is false until someone who may sets it",
        );
        found["syncer"]["readNodes"] = false.into();
    } else if !install.reads_nodes
        && !may(place, "", "create", "scheduling.k8s.io", "priorityclasses").await?
    {
        found["resourceQuota"]["createPriorityClass"] = false.into();
    }
    if !install.rendered("ResourceQuota").is_null()
        && !may(place, &place.namespace, "create", "", "resourcequotas").await?
    {
        require!(
            !install.needs_quota().await?,
            "you may not create resourcequotas in the namespace {}, which the tenant's quota needs; the role admin only \
             reads them",
            place.namespace
        );
        place.say(
            "You may not create a ResourceQuota, so the tenant has no quota until someone who may sets \
             resourceQuota.enabled=null",
        );
        found["resourceQuota"]["enabled"] = false.into();
    }
    if let Some(given) = api_server_flag(
        install.rendered("StatefulSet"),
        "--service-cluster-ip-range",
    ) {
        let Ranges {
            addresses,
            node_ports,
        } = Ranges::of_host(place.host.client.clone(), &place.namespace).await;
        let addresses = declared_range(place).await.or(addresses);
        found["controlPlane"]["serviceCIDR"] = choose_range(given, addresses)?.into();
        if let Some(range) = node_ports {
            found["controlPlane"]["nodePortRange"] = range.into();
        }
    }
    Ok(found)
}

fn choose_range(given: &str, hosts: Option<String>) -> Result<String> {
    let first = |ranges: &str| {
        ranges
            .split(',')
            .next()?
            .parse::<IpNet>()
            .ok()
            .map(|range| range.trunc())
    };
    match hosts {
        Some(hosts) if given == UNKNOWN_RANGE || first(given) == first(&hosts) => Ok(hosts),
        Some(hosts) => Err(unmet!(
            "controlPlane.serviceCIDR is {given}, but the host's Service range is {hosts}"
        )),
        None if given == UNKNOWN_RANGE => Err(unmet!(
            "the host does not tell its --service-cluster-ip-range; pass --set controlPlane.serviceCIDR=RANGE"
        )),
        None => Ok(given.into()),
    }
}

/// From 1.33 on, and for those who may read it. Unlike a probe, it shows both ranges of a
/// dual-stack host.
async fn declared_range(place: &Place) -> Option<String> {
    let declared = Objects::of::<ServiceCIDR>(&place.host.client, "")
        .get("kubernetes")
        .await
        .ok()?;
    Some(
        declared["spec"]["cidrs"]
            .items()
            .iter()
            .map(Json::text)
            .collect::<Vec<_>>()
            .join(","),
    )
}

async fn ensure_namespace(place: &Place) -> Result<()> {
    let namespaces = Objects::of::<Namespace>(&place.host.client, "");
    let found = match namespaces.find(&place.namespace).await {
        // The permissions in it are checked next.
        Err(error) if error.code() == Some(403) => return Ok(()),
        found => found?,
    };
    if let Some(found) = found {
        require!(
            !found.is_deleting(),
            "the namespace {} is being deleted; try again when it is gone",
            place.namespace
        );
        return Ok(());
    }
    namespaces
        .create(&json!({"metadata": {"name": place.namespace, "labels": {marks::CREATED_FOR: place.name}}}))
        .await
        .map(drop)
}

/// RBAC lets nobody grant what they don't have.
async fn may_grant_nodes(place: &Place) -> Result<bool> {
    let file = CHART
        .get_file("rbac/host-nodes.yaml")
        .map(include_dir::File::contents)
        .unwrap_or_default();
    let role: Value = serde_saphyr::from_slice(file).during("read the chart's ClusterRole")?;
    let create = json!({"apiGroups": [RBAC], "resources": ["clusterroles", "clusterrolebindings"], "verbs": ["create"]});
    for rule in [&create].into_iter().chain(role["rules"].items()) {
        for resource in rule["resources"].items() {
            for verb in rule["verbs"].items() {
                if !may(
                    place,
                    "",
                    verb.text(),
                    rule["apiGroups"][0].text(),
                    resource.text(),
                )
                .await?
                {
                    return Ok(false);
                }
            }
        }
    }
    Ok(true)
}

pub(super) async fn may(
    place: &Place,
    namespace: &str,
    verb: &str,
    group: &str,
    resource: &str,
) -> Result<bool> {
    let attributes =
        json!({"namespace": namespace, "verb": verb, "group": group, "resource": resource});
    let review = json!({"metadata": {}, "spec": {"resourceAttributes": attributes}});
    Ok(
        Objects::of::<SelfSubjectAccessReview>(&place.host.client, "")
            .create(&review)
            .await?["status"]["allowed"]
            == true,
    )
}

#[test]
fn given_range_must_be_the_hosts() {
    let choose = |given, hosts: Option<&str>| {
        choose_range(given, hosts.map(Into::into)).map_err(|it| it.to_string())
    };
    assert_eq!(
        choose(UNKNOWN_RANGE, Some("10.96.0.0/16")).unwrap(),
        "10.96.0.0/16"
    );
    assert_eq!(choose("10.96.0.0/16", None).unwrap(), "10.96.0.0/16");
    assert!(choose("10.96.0.0/16,fd00::/108", Some("10.96.0.0/16")).is_ok());
    assert!(
        choose("10.96.0.0/12", Some("10.96.0.0/16"))
            .unwrap_err()
            .contains("host's Service range is 10.96.0.0/16")
    );
    assert!(
        choose(UNKNOWN_RANGE, None)
            .unwrap_err()
            .contains("--set controlPlane.serviceCIDR")
    );
}
