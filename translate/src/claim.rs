//! Claims: made on the host, and shown bound to a virtual volume that tells nothing of the real
//! one.
//!
//! A Role can't touch the host's volumes, so the host claim is all that holds a tenant's data. It
//! outlives its original unless that was seen to be deleted ([`reclaim`]), and may later pass to
//! another claim ([`assign`]).

mod assignment;
mod reclaim;
#[cfg(test)]
mod tests;
pub mod volume;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::{Value, json};

pub use self::assignment::{Assignment, KeptClaim, assign};
pub use self::reclaim::{Reclaim, reclaim};
use crate::descriptor::{Descriptor, Direction, Rule};
use crate::fields::{ClaimSpec, ClaimStatus, Condition, DataSource, Field, Json, names};
use crate::message::NameMap;
pub use crate::orphan::Kept;
use crate::orphan::Orphans;
use crate::{Config, HostName, Meta, Object, Refusal, marks, metadata, quantity, resources};

/// Claims. Only the size can change, and a copy is never replaced.
pub const DESCRIPTOR: Descriptor = Descriptor {
    fields: &["spec/resources"],
    // Those that every server stores.
    status_fields: &["phase", "accessModes", "capacity", "conditions"],
    orphans: Orphans::Keep,
    extra_rules: &[
        Rule::in_virtual(resources::CLAIM, "", "patch"),
        Rule::in_virtual(resources::STORAGE_CLASS, "", "get create"),
    ],
    ..Descriptor::new::<PersistentVolumeClaim>(resources::CLAIM, Direction::Down, "Always")
};

// Annotations on a host claim. They are part of the stored format.

const OLD_CLASS_KEY: &str = "volume.beta.kubernetes.io/storage-class";

/// Whether a host claim was made for this virtual cluster. If not, its original was not deleted
/// here.
pub fn is_of_cluster(host: &Meta, cluster_uid: &str) -> bool {
    host.annotation(marks::CLUSTER_UID) == Some(cluster_uid)
}

/// Whether a claim has a volume.
pub fn is_bound(claim: &Object) -> bool {
    claim.status[ClaimStatus::phase] == "Bound"
}

/// Whether a claim has had a volume, and so may have had data.
fn has_had_volume(claim: &Object) -> bool {
    is_bound(claim) || claim.spec[ClaimSpec::volumeName] == volume::own_name(&claim.metadata.uid)
}

/// A claim as a new host claim is made from it. One that starts again gets nothing from its first
/// source.
pub fn to_provision(mut claim: Object) -> Object {
    if has_had_volume(&claim) {
        claim.spec.remove(ClaimSpec::dataSource);
        claim.spec.remove(ClaimSpec::dataSourceRef);
    }
    claim
}

/// Whether a host claim may be shown as it is. Once it is bound, its volume must be on record
/// first.
pub fn is_showable(host: &Object) -> bool {
    !is_bound(host) || host.metadata.annotation(marks::VOLUME).is_some()
}

/// The name for a claim's copy when kept data has the usual one. After a restore, data that the
/// claim once had and that has passed to another may have that name too.
pub fn spare_name(config: &Config, claim: &Meta, is_taken: impl Fn(&HostName) -> bool) -> HostName {
    let mut role = format!("claim-{}", claim.uid);
    while is_taken(&HostName::own(&config.cluster, &role)) {
        role.push('x');
    }
    HostName::own(&config.cluster, &role)
}

/// What a host claim depends on besides its original.
#[derive(Clone, Copy, Default)]
pub struct Inputs<'a> {
    /// The UID of the virtual cluster.
    pub cluster_uid: &'a str,
    /// The host claim's name, if it may not be the usual one.
    pub name: Option<&'a HostName>,
    /// The host claim, if it exists. That settles what it is bound to.
    pub found: Option<&'a Object>,
    /// The virtual volume, if it exists.
    pub volume: Option<&'a Object>,
    /// The name for a new host claim's virtual volume, if it is not the usual one.
    pub volume_name: Option<&'a str>,
    /// The host's name for the [`clone_source`], if it may not be the usual one.
    pub source: Option<&'a HostName>,
}

/// The host's claim.
pub fn host_claim(config: &Config, inputs: &Inputs, original: &Object) -> Result<Object, Refusal> {
    let meta = &original.metadata;
    let found = inputs.found;
    let spec = match found {
        Some(found) => resized(original, found)?,
        None => new_spec(config, inputs, original)?,
    };
    let mut metadata = metadata::copy(config, resources::CLAIM, meta);
    metadata.annotate(marks::CLUSTER_UID, inputs.cluster_uid);
    if let Some(name) = inputs.name.filter(|name| name.as_str() != metadata.name) {
        metadata.name = name.to_string();
        metadata.annotate(marks::HOST_NAME, name.as_str());
    }
    let volume_name = found
        .map(|found| volume::name(original, found))
        .or(inputs.volume_name.map(String::from));
    // A claim that is being deleted gets no volume, if it has none yet.
    let has_volume = |host: &Object| {
        host.metadata.annotation(marks::VOLUME).is_some() || (is_bound(host) && !meta.is_deleting())
    };
    if let Some(name) = volume_name
        .filter(|name| found.is_some_and(has_volume) || *name != volume::own_name(&meta.uid))
    {
        metadata.annotate(marks::VOLUME, name);
    }
    if found.is_some_and(|found| volume::retains(inputs.volume, &found.metadata)) {
        metadata.annotate(marks::RETAIN, "true");
    }
    if meta.is_deleting() {
        metadata.annotate(marks::DELETED, "true");
    }
    Ok(Object::new(metadata, spec))
}

fn new_spec(config: &Config, inputs: &Inputs, original: &Object) -> Result<Value, Refusal> {
    let meta = &original.metadata;
    let from = &original.spec;
    let source = clone_source(original);
    let snapshot = source_snapshot(config, original);
    let choices = [
        // The copy of a bound claim is lost. These two chose the volume that it had, and never
        // reach the host.
        (
            ClaimSpec::volumeName,
            is_bound(original) || from[ClaimSpec::volumeName] == volume::own_name(&meta.uid),
        ),
        (ClaimSpec::selector, is_bound(original)),
        (ClaimSpec::dataSource, source.or(snapshot).is_some()),
        (ClaimSpec::dataSourceRef, source.or(snapshot).is_some()),
    ];
    if let Some((field, _)) = choices
        .into_iter()
        .find(|&(field, is_allowed)| !is_allowed && !from[field].is_blank())
    {
        return Err(chooses_on_host(field));
    }
    check_change(original)?;
    let mut spec =
        from.pick(&names!(ClaimSpec: accessModes, resources, storageClassName, volumeMode));
    if let Some(class) = host_class(config, class(original))? {
        spec[ClaimSpec::storageClassName] = class.into();
    }
    if let Some(source) = source {
        let usual = config.host_name(resources::CLAIM, &meta.key().sibling(source));
        spec[ClaimSpec::dataSource] = json!({"kind": "PersistentVolumeClaim", "name": inputs.source.unwrap_or(&usual).as_str()});
    }
    if let Some(snapshot) = snapshot {
        let kind = resources::SNAPSHOT;
        let name = config.host_name(resources::SNAPSHOT, &meta.key().sibling(snapshot));
        spec[ClaimSpec::dataSource] =
            json!({"apiGroup": kind.group(), "kind": kind.kind, "name": name.as_str()});
    }
    Ok(spec)
}

/// A claim that took over a larger one's volume leaves it its size: no host shrinks a claim.
fn resized(original: &Object, found: &Object) -> Result<Value, Refusal> {
    check_change(original)?;
    let asked = requested(original);
    let has_more = asked < requested(found) && asked <= capacity(found);
    Ok(if has_more { found } else { original }
        .spec
        .pick(&names!(ClaimSpec: resources)))
}

/// Checks the fields that can change once a claim exists.
pub fn check_change(claim: &Object) -> Result<(), Refusal> {
    let field = ClaimSpec::volumeAttributesClassName;
    if claim.spec[field].is_blank() {
        Ok(())
    } else {
        Err(chooses_on_host(field))
    }
}

/// Refuses a claim that names the volume of another host claim than its `copy`. It would show that
/// volume, and mount its own.
pub fn check_volume(claim: &Object, copy: &Meta, names_our_volume: bool) -> Result<(), Refusal> {
    if names_our_volume
        && volume::name_on_record(copy).is_some_and(|own| claim.spec[ClaimSpec::volumeName] != own)
    {
        let message = "spec.volumeName can't be set on a claim that is already on the host; create the claim anew with it";
        return Err(Refusal::new(Refusal::UNSUPPORTED, message));
    }
    Ok(())
}

fn chooses_on_host(Field(field): Field) -> Refusal {
    Refusal::policy(format!(
        "spec.{field} is not allowed: it would choose among the host's volumes or their sources"
    ))
}

fn requested(claim: &Object) -> f64 {
    quantity::value(&claim.spec[ClaimSpec::storage])
}

fn capacity(host: &Object) -> f64 {
    host.status[ClaimStatus::capacity]
        .get("storage")
        .map_or_else(|| requested(host), quantity::value)
}

/// The storage class that a claim names. Empty means none at all, and absent the default.
fn class(claim: &Object) -> Option<&str> {
    claim
        .metadata
        .annotation(OLD_CLASS_KEY)
        .or(claim.spec[ClaimSpec::storageClassName].as_str())
}

/// The storage class that the tenant is shown for a claim that the host has.
pub fn shown_class<'a>(claim: &'a Object, host: &'a Object) -> &'a str {
    class(claim).unwrap_or(host.spec[ClaimSpec::storageClassName].text())
}

fn host_class<'a>(config: &'a Config, asked: Option<&'a str>) -> Result<Option<&'a str>, Refusal> {
    let map = &config.storage_class_map;
    let allowed = &config.allow_storage_classes;
    let Some(asked) = asked else {
        return Ok(allowed.first().map(String::as_str));
    };
    match map.get(asked) {
        Some(mapped) => Ok(Some(mapped)),
        None if allowed.is_empty() || allowed.iter().any(|class| class == asked) => Ok(Some(asked)),
        None => {
            let choice = allowed
                .iter()
                .chain(map.keys())
                .map(String::as_str)
                .collect::<Vec<_>>()
                .join(", ");
            let message = format!(
                "spec.storageClassName: the operator does not allow {asked:?}; choose from {choice}"
            );
            Err(Refusal::policy(message))
        }
    }
}

/// The claim of the same namespace that this one is a clone of.
pub fn clone_source(claim: &Object) -> Option<&str> {
    let source = claim
        .spec
        .lookup(ClaimSpec::dataSourceRef)
        .or(claim.spec.lookup(ClaimSpec::dataSource))?;
    let is_local =
        source[DataSource::apiGroup].is_blank() && source[DataSource::namespace].is_blank();
    (is_local && source[DataSource::kind] == "PersistentVolumeClaim").then(|| source.name())
}

/// The merge patch that copies the host claim's status to the virtual claim.
pub fn status_patch(config: &Config, claim: &Object, host: &Object) -> Option<Value> {
    let mut wanted = host.status.clone();
    let name_map = name_map(config, claim, host);
    for condition in wanted.items_mut(ClaimStatus::conditions) {
        condition.set(
            Condition::message,
            name_map.translate(condition[Condition::message].text()),
        );
    }
    // From 1.37, each cluster's own controller keeps this condition, and writes it again if it is
    // removed.
    let is_own = |condition: &Value| condition[Condition::type_] == "Unused";
    let shown = &claim.status[ClaimStatus::conditions];
    let mut conditions = wanted.remove(ClaimStatus::conditions);
    conditions.list().retain(|condition| !is_own(condition));
    if let Some((at, own)) = shown
        .elements()
        .enumerate()
        .find(|(_, condition)| is_own(condition))
    {
        let at = at.min(conditions.items().len());
        conditions.list().insert(at, own.clone());
    }
    wanted.set(ClaimStatus::conditions, conditions);
    DESCRIPTOR.status_patch(claim, &wanted)
}

/// The names that the host's messages about this claim may hold.
pub(crate) fn name_map<'a>(config: &'a Config, claim: &'a Object, host: &Object) -> NameMap<'a> {
    let mut name_map = NameMap::new(
        config,
        resources::CLAIM,
        &claim.metadata,
        Some(&host.metadata),
    );
    add_volume(&mut name_map, claim, host);
    name_map
}

/// Adds a claim's copy, and the host's volume under the name that it has or is about to get.
pub(crate) fn add_volume(name_map: &mut NameMap, claim: &Object, host: &Object) {
    name_map.add(
        HostName::reported(&host.metadata.name),
        claim.metadata.name.clone(),
    );
    for name in [
        &volume::own_name(&host.metadata.uid),
        host.spec[ClaimSpec::volumeName].text(),
    ] {
        name_map.add(HostName::reported(name), volume::name(claim, host));
    }
}

/// The snapshot of the same namespace that a claim is made from, if snapshots are synced.
pub fn source_snapshot<'a>(config: &Config, claim: &'a Object) -> Option<&'a str> {
    let source = claim
        .spec
        .lookup("dataSourceRef")
        .or(claim.spec.lookup("dataSource"))?;
    let is_snapshot = source["apiGroup"] == resources::SNAPSHOT.group()
        && source["kind"] == resources::SNAPSHOT.kind
        && source["namespace"].is_blank();
    (is_snapshot && config.sync.volume_snapshots.enabled).then(|| source.name())
}
