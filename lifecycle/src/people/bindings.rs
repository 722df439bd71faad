//! Binds a role in single namespaces. The chart binds those that hold everywhere.

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::RoleBinding;
use keys::Grant;
use serde_json::{Value, json};

use crate::error::{Result, require};
use crate::objects::Objects;
use crate::setup;
use crate::sleep::begin_waking;
use crate::tenant::Tenant;
use crate::wait::Wait;

/// Binds the grant's group in each of its namespaces, for which it wakes the tenant. A binding
/// names no person, so it may stay when one leaves.
pub async fn create(tenant: &Tenant, grant: &Grant, wait: &mut Wait<'_>) -> Result<()> {
    if grant.namespaces.is_empty() {
        return Ok(());
    }
    tenant.require_no_restore()?;
    begin_waking(tenant).await?;
    wait.for_control_plane(tenant).await?;
    // A namespace may be among the `manifests`.
    setup::catch_up(tenant, wait.limit).await;
    let session = tenant.as_administrator().await?;
    let namespaces = Objects::of::<Namespace>(&session.client, "");
    for namespace in &grant.namespaces {
        require!(
            namespaces.find(namespace).await?.is_some(),
            "{} has no namespace {namespace}; create it first",
            tenant.place.name
        );
    }
    for namespace in &grant.namespaces {
        Objects::of::<RoleBinding>(&session.client, namespace)
            .upsert(&binding(grant, namespace))
            .await?;
    }
    Ok(())
}

fn binding(grant: &Grant, namespace: &str) -> Value {
    // What `ci` has beyond Kubernetes' `admin` is in no namespace.
    let role = if grant.role == "ci" {
        "admin"
    } else {
        &grant.role
    };
    let api_group = "rbac.authorization.k8s.io";
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": {"name": format!("podsyncer:role:{}", grant.role)},
        "roleRef": {"apiGroup": api_group, "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": api_group, "kind": "Group", "name": grant.group_in(namespace)}],
    })
}
