//! Refuses a change to what a tenant is bound to for life.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::{Value, json};
use translate::json::Json;

use super::outside_etcd::OutsideEtcd;
use crate::error::{Result, require, unmet};
use crate::helm::of_kind;
use crate::host::Place;
use crate::objects::Metadata;
use crate::tenant::setting;

const CLAIM: &str = "PersistentVolumeClaim";

/// Takes the release's objects, before and after.
pub async fn check(place: &Place, old: &[Value], new: &[Value]) -> Result<()> {
    require_same_cluster(old, new)?;
    let claim = of_kind(new, CLAIM);
    let spec = &claim["spec"];
    let before = &of_kind(old, CLAIM)["spec"];
    if claim.is_null() || spec == before {
        return Ok(());
    }
    let claims = place.objects::<PersistentVolumeClaim>();
    let Some(live) = claims.find(claim.object_name()).await? else {
        return Ok(());
    };
    let class = &live["spec"]["storageClassName"];
    require!(
        [class, &before["storageClassName"]].contains(&&spec["storageClassName"]),
        "controlPlane.storage.className can't change: etcd's claim has the class {class}"
    );
    // Only the host knows whether this class lets a claim grow.
    let mut resized = claim.pick(&["apiVersion", "kind"]);
    resized["metadata"] = json!({"name": claim.object_name()});
    resized["spec"] = spec.pick(&["resources"]);
    match claims.try_apply(&resized).await {
        // The same upgrade may raise the quota.
        Err(error) if !error.to_string().contains("exceeded quota") => Err(unmet!(
            "controlPlane.storage.size can't become {}: {error}",
            spec["resources"]["requests"]["storage"].text()
        )),
        _ => Ok(()),
    }
}

fn require_same_cluster(old: &[Value], new: &[Value]) -> Result<()> {
    let [before, after] = [old, new].map(|it| setting(of_kind(it, "Deployment"), "name"));
    if let Some((before, after)) = before.zip(after) {
        require!(
            before == after,
            "config.name can't change from {before} to {after}, since it ends each name on the host"
        );
    }
    let [before, after] = [old, new].map(|it| of_kind(it, "StatefulSet"));
    require!(
        before.is_null() == after.is_null(),
        "existingCluster.secretName can't be set or dropped later, since the tenant would become another cluster"
    );
    let prefix = |set| OutsideEtcd::of(set).map(|etcd| etcd.prefix().to_owned());
    require!(
        prefix(before) == prefix(after),
        "the data would not follow this change to controlPlane.externalEtcd; back the tenant up, and pass these values \
         to `podsyncer restore`"
    );
    Ok(())
}

#[test]
fn name_and_kind_of_control_plane_are_for_life() {
    let syncer = |name: &str| {
        let annotations = json!({translate::marks::CONFIG: format!("name: {name}")});
        json!({"kind": "Deployment", "spec": {"template": {"metadata": {"annotations": annotations}}}})
    };
    let old = [syncer("demo"), json!({"kind": "StatefulSet"})];
    let refusal = |new: &[Value]| require_same_cluster(&old, new).unwrap_err().to_string();
    assert!(require_same_cluster(&old, &old).is_ok());
    assert!(refusal(&[syncer("other")]).starts_with("config.name can't change from demo to other"));
    assert!(refusal(&[syncer("demo")]).starts_with("existingCluster.secretName"));
}
