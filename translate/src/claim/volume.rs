//! The virtual PersistentVolume that stands for a host claim, from its binding until it is
//! reclaimed.

use serde_json::{Value, json};

use super::{Kept, is_bound, shown_class};
use crate::descriptor::{Descriptor, Direction, Rule};
use crate::fields::{
    ClaimSpec, ClaimStatus, Field, Json, Reference, StorageClass, VolumeSpec, VolumeStatus, names,
};
use crate::{Config, Deletion, HostName, Key, Meta, Object, marks, resources};

/// Virtual volumes. The reclaim policy is the tenant's to change.
pub const DESCRIPTOR: Descriptor = Descriptor {
    fields: &["spec/capacity", "spec/claimRef"],
    extra_rules: &[Rule::in_virtual(resources::VOLUME, "status", "patch")],
    ..Descriptor::new::<Object>(resources::VOLUME, Direction::Up, WHEN)
};

const WHEN: &str = "For each bound claim, with only its size, modes and class";
/// The provisioner and CSI driver of what podsyncer shows. Nothing runs under that name.
pub(crate) const DRIVER: &str = "host.podsyncer.dev";
const POLICY: Field = VolumeSpec::persistentVolumeReclaimPolicy;

pub(super) fn own_name(claim_uid: &str) -> String {
    format!("pvc-{claim_uid}")
}

/// Another name for a claim's volume, if its own is taken. After a restore, data that the claim
/// once had may have passed to another claim, along with that name.
pub fn spare_name(claim: &Meta, is_taken: impl Fn(&str) -> bool) -> Option<String> {
    let usual = own_name(&claim.uid);
    let mut name = usual.clone();
    while is_taken(&name) {
        name.push('x');
    }
    (name != usual).then_some(name)
}

/// The name of the virtual volume that a host claim has had so far. It stays with the data.
pub fn name_on_record(host: &Meta) -> Option<String> {
    host.annotation(marks::VOLUME)
        .map(str::to_owned)
        .or_else(|| marks::original_uid(host).map(own_name))
}

/// The name of the volume of a claim whose copy is `host`.
pub fn name(claim: &Object, host: &Object) -> String {
    let named = claim.spec[ClaimSpec::volumeName]
        .as_str()
        .filter(|name| !name.is_empty())
        .map(str::to_owned);
    named
        .or_else(|| name_on_record(&host.metadata))
        .unwrap_or_else(|| own_name(&claim.metadata.uid))
}

/// Whether podsyncer made this volume. The tenant can put our label on any.
pub fn is_ours(volume: &Object) -> bool {
    volume.spec[VolumeSpec::driver] == DRIVER
}

/// The claim that a volume is, or was, bound to or reserved for.
pub fn claim_key(volume: &Object) -> Option<Key> {
    let claim = volume.spec.lookup(VolumeSpec::claimRef)?;
    Some(Key::new(claim[Reference::namespace].text(), claim.name()))
}

/// The UID of the claim that a volume is or was bound to. A volume without one is available.
pub fn claim_uid(volume: &Object) -> Option<&str> {
    volume.spec[VolumeSpec::claimUid]
        .as_str()
        .filter(|uid| !uid.is_empty())
}

/// Whether the data must outlive its claim. The host claim remembers that, for when the volume is
/// gone.
pub(super) fn retains(volume: Option<&Object>, host: &Meta) -> bool {
    volume.map_or(host.annotation(marks::RETAIN).is_some(), |volume| {
        volume.spec[POLICY] != "Delete"
    })
}

/// The virtual volume for a claim that the host has bound.
pub fn wanted(config: &Config, claim: &Object, host: &Object) -> Option<Object> {
    let meta = &claim.metadata;
    let name = name(claim, host);
    is_bound(host).then_some(())?;
    let mut spec = host.spec.pick(&names!(ClaimSpec: volumeMode, accessModes));
    spec.set(VolumeSpec::storageClassName, shown_class(claim, host));
    spec[VolumeSpec::capacity] = host
        .status
        .lookup(ClaimStatus::capacity)
        .unwrap_or(&host.spec[ClaimSpec::requests])
        .clone();
    spec[POLICY] = if retains(None, &host.metadata) {
        "Retain"
    } else {
        "Delete"
    }
    .into();
    spec[VolumeSpec::csi] = json!({"driver": DRIVER, "volumeHandle": name});
    spec[VolumeSpec::claimRef] = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": meta.namespace, "name": meta.name, "uid": meta.uid});
    Some(Object::new(
        marks::own(config, &HostName::reported(&name)),
        spec,
    ))
}

/// Gives a new volume the `Retain` policy of its storage class, as a provisioner would.
pub fn inherit_policy(volume: &mut Object, class: &Object) {
    if class.field(StorageClass::reclaimPolicy) == "Retain" {
        volume.spec[POLICY] = "Retain".into();
    }
}

/// The merge patch that puts a volume in a phase, if it is in another.
pub fn phase_patch(volume: &Object, phase: &str) -> Option<Value> {
    let patch = json!({"metadata": {"resourceVersion": volume.metadata.resource_version}, "status": {"phase": phase}});
    (volume.status[VolumeStatus::phase] != phase).then_some(patch)
}

/// Whether a retained claim's volume says `Delete`, and has not been released. Only a restore sets
/// it back to that, so it is no request to delete the data.
pub(super) fn is_set_back(volume: &Object, host: &Meta) -> bool {
    Kept::of(host) == Some(Kept::Retained)
        && volume.spec[POLICY] == "Delete"
        && claim_uid(volume).is_some()
        && volume.status[VolumeStatus::phase] != "Released"
}

/// The merge patch that gives such a volume its policy again, before it is released.
pub fn policy_patch(volume: &Object, host: &Meta) -> Option<Value> {
    let patch = json!({"metadata": {"resourceVersion": volume.metadata.resource_version}, "spec": {POLICY.0: "Retain"}});
    is_set_back(volume, host).then_some(patch)
}

/// The phase of a volume that no claim uses.
pub fn idle_phase(volume: &Object) -> &'static str {
    if claim_uid(volume).is_some() {
        "Released"
    } else {
        "Available"
    }
}

/// The deletion of a volume that no claim uses, if it is due. It waits until its `host` claim is
/// either kept or deleted, since that decision reads the volume.
pub fn deletion(volume: &Object, host: Option<&Meta>) -> Option<Deletion> {
    let is_decided =
        host.is_none_or(|host| host.is_deleting() || Kept::of(host) == Some(Kept::DeletionNotSeen));
    let is_due = volume.spec[POLICY] == "Delete"
        && claim_uid(volume).is_some()
        && !volume.metadata.is_deleting();
    (is_due && is_decided).then(|| {
        Deletion::if_unchanged(
            &volume.metadata,
            "its claim is gone, and its reclaim policy is Delete",
        )
    })
}

/// A storage class to show for one of the host's. Without one, the virtual cluster's admission
/// forbids expansion.
/// <https://kubernetes.io/docs/reference/access-authn-authz/admission-controllers/#persistentvolumeclaimresize>
pub fn storage_class(name: &str) -> Value {
    json!({"metadata": {"name": name}, "provisioner": DRIVER, "allowVolumeExpansion": true, "volumeBindingMode": "WaitForFirstConsumer"})
}

/// The merge patch that binds a virtual claim to the volume of this name, if it is not bound yet.
pub fn binding(claim: &Object, name: &str) -> Option<Value> {
    const COMPLETED: &str = "pv.kubernetes.io/bind-completed";
    let mut annotations = json!({COMPLETED: "yes"});
    let is_unnamed = claim.spec[ClaimSpec::volumeName].is_blank();
    annotations.set(
        "pv.kubernetes.io/bound-by-controller",
        is_unnamed.then_some("yes"),
    );
    let patch = json!({"metadata": {"uid": claim.metadata.uid, "annotations": annotations}, "spec": {"volumeName": name}});
    (is_unnamed || claim.metadata.annotation(COMPLETED).is_none()).then_some(patch)
}
