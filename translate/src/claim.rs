//! Claims: made on the host, and shown bound to a virtual volume that tells nothing of the real one.

use serde_json::{Value, json};

use crate::diff::Diff;
use crate::json::{Json, same};
use crate::message::Glossary;
use crate::mirror::Rules;
use crate::{HostName, Kind, Meta, Object, Refusal, Settings, marks};

/// How a claim is kept current. Only its size can change.
pub const RULES: Rules = Rules { kind: Kind::PersistentVolumeClaim, fields: &["spec/resources"], needs_replacing };

/// Annotation: the UID of the virtual cluster in which the original was. Part of the stored format.
const CLUSTER_UID: &str = "podsyncer.dev/cluster-uid";
const OLD_CLASS_KEY: &str = "volume.beta.kubernetes.io/storage-class";
const DRIVER: &str = "host.podsyncer.dev";

/// A claim under an earlier claim's name starts empty. After a restore every UID is new, and the data is kept.
fn needs_replacing(wanted: &Object, found: &Object, _: &Diff) -> bool {
    let differs =
        |key| found.metadata.annotation(key).is_some_and(|found| Some(found) != wanted.metadata.annotation(key));
    differs(marks::UID) && is_of_cluster(&found.metadata, wanted.metadata.annotation(CLUSTER_UID).unwrap_or_default())
}

/// Whether a host claim was made for this virtual cluster. No other's tenant can have deleted its original.
pub fn is_of_cluster(host: &Meta, cluster_uid: &str) -> bool {
    host.annotation(CLUSTER_UID) == Some(cluster_uid)
}

/// The host's claim. `exists` says that the host has one already, which settles what it is bound to.
pub fn host_claim(settings: &Settings, cluster_uid: &str, original: &Object, exists: bool) -> Result<Object, Refusal> {
    let (meta, from) = (&original.metadata, &original.spec);
    let source = clone_source(original);
    let chooses = |field: &&str| match *field {
        "volumeName" => !exists && !from[field].is_blank() && from[field] != own_volume_name(meta),
        "dataSource" | "dataSourceRef" => !from[field].is_blank() && source.is_none(),
        _ => !from[field].is_blank(),
    };
    if let Some(field) =
        ["volumeName", "selector", "dataSource", "dataSourceRef", "volumeAttributesClassName"].into_iter().find(chooses)
    {
        let message = format!("spec.{field} is not allowed: it would choose among the host's volumes or their sources");
        return Err(Refusal::new(Refusal::POLICY, message));
    }

    let mut spec = from.pick(&["accessModes", "resources", "storageClassName", "volumeMode"]);
    if !exists && let Some(class) = host_class(settings, class(original))? {
        spec["storageClassName"] = class.into();
    }
    if let Some(source) = source {
        let name = settings.host_name(Kind::PersistentVolumeClaim, &meta.key().sibling(source));
        spec["dataSource"] = json!({"kind": "PersistentVolumeClaim", "name": name.as_str()});
    }
    let mut metadata = marks::copy(settings, Kind::PersistentVolumeClaim, meta);
    metadata.annotate(CLUSTER_UID, cluster_uid);
    Ok(Object { metadata, spec, ..Object::default() })
}

/// The storage class that a claim names. Empty means none at all, and absent the default.
fn class(claim: &Object) -> Option<&str> {
    claim.metadata.annotation(OLD_CLASS_KEY).or(claim.spec["storageClassName"].as_str())
}

/// The storage class that the tenant is shown for a claim that the host has.
pub fn shown_class<'a>(claim: &'a Object, host: &'a Object) -> &'a str {
    class(claim).unwrap_or(host.spec["storageClassName"].text())
}

fn host_class<'a>(settings: &'a Settings, asked: Option<&'a str>) -> Result<Option<&'a str>, Refusal> {
    let (map, allowed) = (&settings.shaping.storage_class_map, &settings.policy.storage_classes);
    let Some(asked) = asked else { return Ok(allowed.first().map(String::as_str)) };
    match map.get(asked) {
        Some(mapped) => Ok(Some(mapped)),
        None if allowed.is_empty() || allowed.iter().any(|class| class == asked) => Ok(Some(asked)),
        None => {
            let choice = allowed.iter().chain(map.keys()).map(String::as_str).collect::<Vec<_>>().join(", ");
            let message = format!("spec.storageClassName: the operator does not allow {asked:?}; choose from {choice}");
            Err(Refusal::new(Refusal::POLICY, message))
        }
    }
}

/// The claim of the same namespace that this one is a clone of.
pub fn clone_source(claim: &Object) -> Option<&str> {
    let source = claim.spec.get("dataSourceRef").or(claim.spec.get("dataSource"))?;
    let is_own_claim =
        source["kind"] == "PersistentVolumeClaim" && source["apiGroup"].is_blank() && source["namespace"].is_blank();
    is_own_claim.then(|| source["name"].text())
}

fn own_volume_name(claim: &Meta) -> String {
    format!("pvc-{}", claim.uid)
}

/// The name of a claim's virtual volume.
pub fn volume_name(claim: &Object) -> String {
    claim.spec["volumeName"]
        .as_str()
        .filter(|name| !name.is_empty())
        .map_or_else(|| own_volume_name(&claim.metadata), str::to_owned)
}

/// The virtual volume for a claim that the host has bound.
pub fn volume(settings: &Settings, claim: &Object, host: &Object) -> Option<Object> {
    let (meta, name) = (&claim.metadata, volume_name(claim));
    (host.status["phase"] == "Bound").then_some(())?;
    let mut spec = host.spec.pick(&["volumeMode", "accessModes"]);
    spec.set("storageClassName", shown_class(claim, host));
    spec["capacity"] = host.status.get("capacity").unwrap_or(&host.spec["resources"]["requests"]).clone();
    spec["persistentVolumeReclaimPolicy"] = "Delete".into();
    spec["csi"] = json!({"driver": DRIVER, "volumeHandle": name});
    spec["claimRef"] = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": meta.namespace, "name": meta.name, "uid": meta.uid});
    Some(Object { metadata: marks::own(settings, &HostName::reported(&name)), spec, ..Object::default() })
}

/// The changes that a virtual volume needs.
pub fn volume_diff(wanted: &Object, found: &Object) -> Diff {
    let mut diff = Diff::default();
    diff.fields(&["spec/capacity", "spec/claimRef"], wanted, found);
    diff
}

/// A storage class to show for one of the host's. Without one, the virtual cluster's admission forbids expansion.
pub fn storage_class(name: &str) -> Value {
    json!({"metadata": {"name": name}, "provisioner": DRIVER, "allowVolumeExpansion": true, "volumeBindingMode": "WaitForFirstConsumer"})
}

/// The merge patch that binds a virtual claim to its volume, if it is not bound yet.
pub fn binding(claim: &Object) -> Option<Value> {
    let annotations = json!({"pv.kubernetes.io/bind-completed": "yes", "pv.kubernetes.io/bound-by-controller": "yes"});
    let patch = json!({"metadata": {"uid": claim.metadata.uid, "annotations": annotations}, "spec": {"volumeName": volume_name(claim)}});
    claim.spec["volumeName"].is_blank().then_some(patch)
}

/// The merge patch that brings a claim's status up. It holds only fields that every server stores.
pub fn status_patch(settings: &Settings, claim: &Object, host: &Object) -> Option<Value> {
    let mut wanted = host.status.clone();
    let glossary = glossary(settings, claim, host);
    for condition in wanted.items_mut("conditions") {
        condition.set("message", glossary.translate(condition["message"].text()));
    }
    let fields = ["phase", "accessModes", "capacity", "conditions"].into_iter();
    let status: Value =
        fields.filter(|field| !same(&wanted[field], &claim.status[field])).map(|f| (f, wanted[f].clone())).collect();
    (!status.is_blank()).then(|| json!({"metadata": {"uid": claim.metadata.uid}, "status": status}))
}

/// The names that the host's messages about this claim may hold.
pub(crate) fn glossary<'a>(settings: &'a Settings, claim: &'a Object, host: &Object) -> Glossary<'a> {
    let mut glossary = Glossary::new(settings, Kind::PersistentVolumeClaim, &claim.metadata, Some(&host.metadata));
    add_volume(&mut glossary, claim, host);
    glossary
}

/// Adds the host's volume for a claim, under the name that it has or is about to get.
pub(crate) fn add_volume(glossary: &mut Glossary, claim: &Object, host: &Object) {
    for name in [&own_volume_name(&host.metadata), host.spec["volumeName"].text()] {
        glossary.add(HostName::reported(name), volume_name(claim));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mirror::Step;
    use crate::testing::{object, settings};

    fn copy(uid: &str, cluster_uid: &str, spec: &Value) -> Result<Object, Refusal> {
        let claim = object(json!({"metadata": {"name": "data", "namespace": "shop", "uid": uid}, "spec": spec}));
        host_claim(&settings(), cluster_uid, &claim, false)
    }

    #[test]
    fn tenant_cannot_choose_a_host_volume_or_source() {
        for (field, value) in [
            ("volumeName", json!("disk")),
            ("selector", json!({"matchLabels": {"a": "b"}})),
            ("dataSource", json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "s"})),
            ("dataSourceRef", json!({"kind": "PersistentVolumeClaim", "name": "s", "namespace": "other"})),
        ] {
            assert!(copy("u", "c", &json!({field: value})).unwrap_err().message.contains(field));
        }
        let own = json!({"volumeName": "pvc-u", "dataSource": {"kind": "PersistentVolumeClaim", "name": "old"}});
        let wanted = json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "old-x-shop-x-demo"}});
        assert_eq!(copy("u", "c", &own).unwrap().spec, wanted);
    }

    #[test]
    fn recreated_claim_starts_empty_but_a_restored_one_keeps_its_data() {
        let found = copy("u1", "c1", &json!({})).unwrap();
        let plan =
            |cluster_uid| RULES.plan(&settings(), Some(&copy("u2", cluster_uid, &json!({})).unwrap()), Some(&found));
        assert_eq!(plan("c1"), Step::Delete);
        assert!(matches!(plan("c2"), Step::Patch(_)));
    }

    #[test]
    fn storage_class_is_mapped_or_must_be_allowed() {
        let mut settings = crate::testing::settings();
        settings.policy.storage_classes = vec!["small".into(), "large".into()];
        settings.shaping.storage_class_map.insert("standard".into(), "ssd".into());
        let given = [None, Some("large"), Some("standard"), Some("ssd"), Some("")]
            .map(|asked| host_class(&settings, asked).ok());
        assert_eq!(given, [Some(Some("small")), Some(Some("large")), Some(Some("ssd")), None, None]);
    }
}
