//! The one table of fields by which a pod names other objects. It drives both renaming and copying.

use std::collections::BTreeSet;

use serde_json::Value;

use super::facts::ALL_CONTAINER_LISTS;
use crate::fields::{
    Container, EnvFrom, EnvVar, Json, PodSpec, Projection, ValueFrom, Volume, each, each_mut, names,
};
use crate::{Config, Key, Meta, Object, Refusal, Resource, resources};

type Table = [(Resource, &'static [&'static str])];

const IN_SPEC: &Table = &[
    (resources::SECRET, &["imagePullSecrets", "*", "name"]),
    (resources::SECRET, &["volumes", "*", "secret", "secretName"]),
    (
        resources::SECRET,
        &[
            "volumes",
            "*",
            "projected",
            "sources",
            "*",
            "secret",
            "name",
        ],
    ),
    (
        resources::CONFIG_MAP,
        &["volumes", "*", "configMap", "name"],
    ),
    (
        resources::CONFIG_MAP,
        &[
            "volumes",
            "*",
            "projected",
            "sources",
            "*",
            "configMap",
            "name",
        ],
    ),
    (
        resources::CLAIM,
        &["volumes", "*", "persistentVolumeClaim", "claimName"],
    ),
    // Volume drivers' credentials.
    (
        resources::SECRET,
        &["volumes", "*", "azureFile", "secretName"],
    ),
    (
        resources::SECRET,
        &["volumes", "*", "cephfs", "secretRef", "name"],
    ),
    (
        resources::SECRET,
        &["volumes", "*", "cinder", "secretRef", "name"],
    ),
    (
        resources::SECRET,
        &["volumes", "*", "csi", "nodePublishSecretRef", "name"],
    ),
    (
        resources::SECRET,
        &["volumes", "*", "flexVolume", "secretRef", "name"],
    ),
    (
        resources::SECRET,
        &["volumes", "*", "iscsi", "secretRef", "name"],
    ),
    (
        resources::SECRET,
        &["volumes", "*", "rbd", "secretRef", "name"],
    ),
    (
        resources::SECRET,
        &["volumes", "*", "scaleIO", "secretRef", "name"],
    ),
    (
        resources::SECRET,
        &["volumes", "*", "storageos", "secretRef", "name"],
    ),
];

const IN_CONTAINER: &Table = &[
    (
        resources::SECRET,
        &["env", "*", "valueFrom", "secretKeyRef", "name"],
    ),
    (resources::SECRET, &["envFrom", "*", "secretRef", "name"]),
    (
        resources::CONFIG_MAP,
        &["env", "*", "valueFrom", "configMapKeyRef", "name"],
    ),
    (
        resources::CONFIG_MAP,
        &["envFrom", "*", "configMapRef", "name"],
    ),
];

// The sources whose references are all in the tables. Any other may name a host object, and is
// refused.
const VOLUME_SOURCES: &[&str] = &names! { Volume:
    configMap, downwardAPI, emptyDir, ephemeral, hostPath, image, persistentVolumeClaim, projected, secret,
};
const PROJECTION_SOURCES: &[&str] =
    &names!(Projection: clusterTrustBundle, configMap, downwardAPI, secret, serviceAccountToken);
const ENV_SOURCES: &[&str] =
    &names!(ValueFrom: configMapKeyRef, fieldRef, fileKeyRef, resourceFieldRef, secretKeyRef);
const ENV_FROM_SOURCES: &[&str] = &names!(EnvFrom: configMapRef, secretRef);

/// The objects that a pod's spec names, in any type of container.
pub fn in_spec(spec: &Value) -> BTreeSet<(Resource, &str)> {
    let mut found = collect(IN_SPEC, spec);
    found.extend(
        ALL_CONTAINER_LISTS
            .iter()
            .flat_map(|list| spec[list].items())
            .flat_map(in_container),
    );
    found
}

/// The objects that one container names.
pub fn in_container(container: &Value) -> BTreeSet<(Resource, &str)> {
    collect(IN_CONTAINER, container)
}

fn collect<'a>(table: &Table, root: &'a Value) -> BTreeSet<(Resource, &'a str)> {
    let mut found = BTreeSet::new();
    for (kind, path) in table {
        each(root, path, &mut |name| {
            found.extend((!name.is_blank()).then(|| (*kind, name.text())));
        });
    }
    found
}

/// The claims that the virtual cluster's controller makes for a pod's generic ephemeral volumes.
pub fn ephemeral_claims<'a>(pod: &'a Meta, spec: &'a Value) -> impl Iterator<Item = String> + 'a {
    spec[PodSpec::volumes]
        .elements()
        .filter_map(|volume| ephemeral_claim(pod, volume))
}

/// Each volume that is a claim, generic ephemeral ones included: the volume's name, and the
/// claim's.
pub fn claim_volumes(pod: &Object) -> impl Iterator<Item = (&str, String)> {
    pod.spec[PodSpec::volumes].elements().filter_map(|volume| {
        let named = volume[Volume::claimName].as_str().map(str::to_owned);
        Some((
            volume.name(),
            named.or_else(|| ephemeral_claim(&pod.metadata, volume))?,
        ))
    })
}

/// The claim that a host pod mounts as this volume.
pub fn mounted_claim<'a>(host: &'a Object, volume: &str) -> Option<&'a str> {
    host.spec[PodSpec::volumes].named(volume)?[Volume::claimName].as_str()
}

/// Points a host pod's volume at another claim.
pub fn mount_claim(host: &mut Object, volume: &str, claim: &str) {
    for found in host
        .spec
        .items_mut(PodSpec::volumes)
        .iter_mut()
        .filter(|found| found[Volume::name] == volume)
    {
        each_mut(found, Volume::claimName.0, &mut |name| *name = claim.into());
    }
}

fn ephemeral_claim(pod: &Meta, volume: &Value) -> Option<String> {
    volume
        .lookup(Volume::ephemeral)
        .map(|_| format!("{}-{}", pod.name, volume.name()))
}

pub(crate) fn rename_in_spec(config: &Config, pod: &Meta, spec: &mut Value) {
    for volume in spec.items_mut(PodSpec::volumes) {
        if let Some(claim) = ephemeral_claim(pod, volume) {
            volume.remove(Volume::ephemeral);
            volume[Volume::claimName] = claim.into();
        }
    }
    rename(IN_SPEC, config, pod, spec);
    for list in ALL_CONTAINER_LISTS {
        spec.items_mut(list)
            .iter_mut()
            .for_each(|container| rename_in_container(config, pod, container));
    }
}

pub(crate) fn rename_in_container(config: &Config, pod: &Meta, container: &mut Value) {
    rename(IN_CONTAINER, config, pod, container);
}

fn rename(table: &Table, config: &Config, pod: &Meta, root: &mut Value) {
    for (kind, path) in table {
        each_mut(root, path, &mut |name| {
            if !name.is_blank() {
                *name = config
                    .host_name(*kind, &Key::new(&pod.namespace, name.text()))
                    .as_str()
                    .into();
            }
        });
    }
}

/// Refuses a spec that could name a host object in a way that the tables don't cover.
pub(crate) fn check_spec(config: &Config, spec: &Value) -> Result<(), Refusal> {
    // These name a host object for which the virtual cluster has no counterpart to copy.
    let runtime_classes = config
        .allow_runtime_classes
        .iter()
        .chain(&config.runtime_class)
        .cloned()
        .collect();
    let by_name = [
        (&[PodSpec::runtimeClassName.0][..], &runtime_classes),
        (PodSpec::claimNames.0, &config.allow_resource_claims),
        (PodSpec::claimTemplateNames.0, &config.allow_resource_claims),
    ];
    // If claims are synced, each name but a listed one has become that of a copy.
    for (path, allowed) in by_name
        .into_iter()
        .filter(|(path, _)| *path != PodSpec::claimNames.0 || !config.sync.resource_claims.enabled)
    {
        let mut refused = None;
        each(spec, path, &mut |name| {
            refused = refused.or((!allowed.iter().any(|one| name == one)).then_some(name));
        });
        if let Some(name) = refused {
            return Err(Refusal::policy(format!(
                "spec.{}: the operator does not allow {name}",
                path[0]
            )));
        }
    }
    // 1.35 has the first of these, and later releases the second.
    if let Some(field) = ["workloadRef", PodSpec::schedulingGroup.0]
        .into_iter()
        .find(|field| !spec[field].is_null())
    {
        let message = format!(
            "spec.{field}: groups of pods are not copied to the host, whose scheduler would need them"
        );
        return Err(Refusal::new(Refusal::UNSUPPORTED, message));
    }
    // Before 1.31 a claim was named in another field, which the paths above don't see.
    for claim in spec[PodSpec::resourceClaims].items() {
        check_source(claim, &[], &|| "spec.resourceClaims".into())?;
    }

    let volume_sources: Vec<&str> = VOLUME_SOURCES
        .iter()
        .copied()
        .chain(config.allow_volume_types.iter().map(String::as_str))
        .collect();
    for volume in spec[PodSpec::volumes].items() {
        let place = || format!("spec.volumes[{}]", volume.name());
        check_source(volume, &volume_sources, &place)?;
        for source in volume[Volume::sources].items() {
            check_source(source, PROJECTION_SOURCES, &|| {
                format!("{}.projected.sources", place())
            })?;
        }
    }
    ALL_CONTAINER_LISTS.iter().try_for_each(|list| {
        spec[list]
            .elements()
            .try_for_each(|c| check_container(list, c))
    })
}

pub(crate) fn check_container(list: &str, container: &Value) -> Result<(), Refusal> {
    let place = |field: &str| format!("spec.{list}[{}].{field}", container.name());
    for variable in container[Container::env].items() {
        check_source(&variable[EnvVar::valueFrom], ENV_SOURCES, &|| {
            place("env.valueFrom")
        })?;
    }
    let mut sources = container[Container::envFrom].elements();
    sources.try_for_each(|from| check_source(from, ENV_FROM_SOURCES, &|| place("envFrom")))
}

fn check_source(
    source: &Value,
    allowed: &[&str],
    place: &dyn Fn() -> String,
) -> Result<(), Refusal> {
    let found = source
        .entries()
        .find(|(name, value)| value.is_object() && !allowed.contains(&name.as_str()));
    let Some((name, _)) = found else {
        return Ok(());
    };
    Err(Refusal::policy(format!(
        "{}.{name}: this source is not allowed on the host",
        place()
    )))
}

#[cfg(test)]
mod tests;
