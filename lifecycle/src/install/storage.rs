//! Whether the host can bind etcd's claim.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{CSIDriver, StorageClass};
use serde_json::Value;
use translate::json::Json;

use crate::error::{Result, require, unmet};
use crate::host::Place;
use crate::objects::{Metadata, Objects};

/// The provisioner of `gp2`, the only class of a new EKS cluster. From Kubernetes 1.25 on, it
/// always leaves its work to a driver that EKS does not install.
/// <https://kubernetes.io/docs/concepts/storage/volumes/#awselasticblockstore>
const OLD_EBS: &str = "kubernetes.io/aws-ebs";
const EBS_DRIVER: &str = "ebs.csi.aws.com";
const EBS_DRIVER_SINCE: u32 = 25;

/// Fails only if the host, of this minor release, shows that the claim can't be bound.
pub async fn check(place: &Place, minor: u32, claim: &Value) -> Result<()> {
    if claim.is_null() {
        return Ok(());
    }
    let claims = place.objects::<PersistentVolumeClaim>();
    if let Ok(Some(_)) = claims.find(claim.object_name()).await {
        return Ok(());
    }
    let client = &place.host.client;
    let Ok(classes) = Objects::of::<StorageClass>(client, "").list("").await else {
        return Ok(());
    };
    let Ok(volumes) = Objects::of::<PersistentVolume>(client, "").list("").await else {
        return Ok(());
    };
    let driver = Objects::of::<CSIDriver>(client, "").find(EBS_DRIVER).await;
    let lacks_ebs_driver = minor >= EBS_DRIVER_SINCE && matches!(driver, Ok(None));
    let wanted = claim["spec"]["storageClassName"].text();
    judge(wanted, &classes, &volumes, lacks_ebs_driver)
}

fn judge(wanted: &str, classes: &[Value], volumes: &[Value], lacks_ebs_driver: bool) -> Result<()> {
    let is_wanted = |class: &&Value| match wanted {
        "" => is_default(class),
        name => class.object_name() == name,
    };
    let is_idle = |class: &&Value| lacks_ebs_driver && class["provisioner"] == OLD_EBS;
    let chosen: Vec<_> = classes.iter().filter(is_wanted).collect();
    let fits = |volume: &Value| {
        let class = volume["spec"]["storageClassName"].text();
        matches!(volume["status"]["phase"].text(), "Available" | "Pending")
            && (class == wanted || chosen.iter().any(|it| it.object_name() == class))
    };
    if volumes.iter().any(fits) || !chosen.iter().all(is_idle) {
        return Ok(());
    }
    let advice = |class: &Value| {
        format!(
            "the StorageClass {} provisions nothing without the CSI driver {EBS_DRIVER}, which the host lacks; on EKS, \
             install the add-on aws-ebs-csi-driver",
            class.object_name()
        )
    };
    require!(chosen.is_empty(), "{}", advice(chosen[0]));
    let lacking = match wanted {
        "" => "default StorageClass".into(),
        name => format!("StorageClass {name}"),
    };
    let names: Vec<_> = classes.iter().map(Metadata::object_name).collect();
    let caveat = classes.iter().find(is_idle).map(advice);
    let caveat = caveat.map(|it| format!("; but {it}")).unwrap_or_default();
    Err(unmet!(
        "the host has no {lacking} and no free volume for the control plane's data; pass --set \
         controlPlane.storage.className=CLASS (the host's classes: {names:?}){caveat}"
    ))
}

fn is_default(class: &Value) -> bool {
    let marks = [
        "storageclass.kubernetes.io/is-default-class",
        "storageclass.beta.kubernetes.io/is-default-class",
    ];
    marks.iter().any(|mark| class.annotation(mark) == "true")
}

#[test]
fn class_of_a_new_eks_cluster_counts_only_with_its_driver_or_a_free_volume() {
    use serde_json::json;
    let classes = [json!({"metadata": {"name": "gp2"}, "provisioner": OLD_EBS})];
    let free = [json!({"spec": {"storageClassName": "gp2"}, "status": {"phase": "Available"}})];
    let refusal = |wanted, lacks_driver| {
        let outcome = judge(wanted, &classes, &[], lacks_driver);
        outcome.unwrap_err().to_string()
    };
    assert!(refusal("gp2", true).starts_with("the StorageClass gp2 provisions nothing"));
    let first = refusal("", true);
    assert!(first.contains("no default StorageClass") && first.ends_with("aws-ebs-csi-driver"));
    assert!(refusal("", false).ends_with(r#"["gp2"])"#));
    assert!(judge("gp2", &classes, &[], false).is_ok());
    assert!(judge("gp2", &classes, &free, true).is_ok());
}
