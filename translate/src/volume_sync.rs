//! `VolumeSync`: a pod's volume is restored from a restic repository, and backed up to it.
//!
//! This is the resource that tenants write. `containers` turns it into containers, which
//! [`protocol`] talks to, and [`status`] records what they did.

mod containers;
mod feature;
pub mod late;
pub mod progress;
pub mod protocol;
pub mod schedule;
pub mod sharing;
pub mod status;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

pub use self::feature::VolumeSyncing;
use crate::descriptor::{self, Descriptor, Rule};
use crate::fields::{Json, PodSpec, SyncSpec};
use crate::{Meta, Object, Refusal, digest, marks, resources, selector};

/// VolumeSyncs. The rest of what their CustomResourceDefinition needs may be granted by its name,
/// so is not checked.
pub const DESCRIPTOR: Descriptor = Descriptor {
    extra_rules: &[
        Rule::in_virtual(resources::DEFINITION, "", "create"),
        Rule::in_virtual(resources::VOLUME_SYNC, "", descriptor::READ),
        Rule::in_virtual(resources::VOLUME_SYNC, "status", "patch"),
        Rule::in_virtual(resources::SECRET, "", "create"),
    ],
    ..Descriptor::new::<Object>(resources::VOLUME_SYNC, descriptor::Direction::Read, WHEN)
};

/// The name of the CustomResourceDefinition.
pub const RESOURCE: &str = "volumesyncs.podsyncer.dev";
/// The key of the password in its Secret.
pub const PASSWORD: &str = "password";

const WHEN: &str = "It becomes part of the pods that it selects";
const PLACEHOLDERS: &str = "{namespace}, {pod}, {label:KEY} and {annotation:KEY}";
const RESOURCE_SPEC: &str = include_str!("volume_sync/resource.json");
/// restic's other back ends read the pod's own disk or run a program.
const SCHEMES: [&str; 7] = [
    "s3:",
    "rest:http://",
    "rest:https://",
    "b2:",
    "azure:",
    "gs:",
    "swift:",
];

/// The CustomResourceDefinition. Its annotation tells whether a stored one is current, whatever a
/// server defaults.
pub fn resource() -> Object {
    let mut metadata = Meta {
        name: RESOURCE.into(),
        ..Meta::default()
    };
    metadata.annotate(marks::SOURCE, digest::stable(&[RESOURCE_SPEC], 16));
    Object::new(
        metadata,
        serde_json::from_str(RESOURCE_SPEC).unwrap_or_default(),
    )
}

/// The Secret for a generated password. Nothing owns it: an old repository may have no other key.
pub fn password_secret(name: &str, password: &str) -> Value {
    json!({"metadata": {"name": name}, "stringData": {PASSWORD: password}})
}

/// A definition's spec. `resource.json` describes the fields.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub volume: String,
    pub sub_path: String,
    repository: String,
    pub credentials_secret: Option<String>,
    pub password_secret: Option<String>,
    pub schedule: Option<String>,
    directions: Option<Vec<Direction>>,
    pub restore_on_first_run: Option<bool>,
    pub overwrite: bool,
    pub restore_incomplete: bool,
    pub back_up_empty: bool,
    pub retention: BTreeMap<String, u32>,
    pub run_as_user: Option<u64>,
    pub run_as_group: Option<u64>,
    pub after_init_container: Option<String>,
    pub last_backup_seconds: Option<u16>,
    pub resources: Value,
}

/// Which way data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// Into the volume.
    Restore,
    /// Into the repository.
    Backup,
}

impl Spec {
    pub fn has(&self, direction: Direction) -> bool {
        self.directions
            .as_ref()
            .is_none_or(|chosen| chosen.contains(&direction))
    }

    /// Whether it names a secret that can protect the backups, if it makes any.
    pub fn has_secret(&self) -> bool {
        let is_named = self.password_secret.is_some() || self.credentials_secret.is_some();
        is_named || self.repository.contains('@') || !self.has(Direction::Backup)
    }

    /// The repository of one pod.
    pub fn location(&self, pod: &Meta) -> Result<String, String> {
        if !SCHEMES
            .iter()
            .any(|scheme| self.repository.starts_with(scheme))
        {
            return Err(format!(
                "the repository must be on the network, and begin with one of {}",
                SCHEMES.join(" ")
            ));
        }
        let mut pieces = self.repository.split('{');
        let mut location = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (placeholder, rest) = piece
                .split_once('}')
                .ok_or("the repository has a { without its }")?;
            location.extend([value(placeholder, pod)?, rest]);
        }
        if location.contains("..") || location.contains('}') {
            return Err(format!(
                "the repository {location:?} must hold no \"..\" and no lone }}"
            ));
        }
        Ok(location)
    }
}

fn value<'a>(placeholder: &str, pod: &'a Meta) -> Result<&'a str, String> {
    let value = match placeholder.split_once(':') {
        None if placeholder == "namespace" => &pod.namespace,
        None if placeholder == "pod" => &pod.name,
        Some(("label", key)) => pod.label(key).unwrap_or_default(),
        Some(("annotation", key)) => pod.annotation(key).unwrap_or_default(),
        _ => return Err(format!("{{{placeholder}}} is none of {PLACEHOLDERS}")),
    };
    // One path segment, so that a value can't lead to another pod's backups or another server.
    let is_plain = value
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    match value {
        "" => Err(format!("{{{placeholder}}} is empty for this pod")),
        _ if is_plain && value != "." && !value.contains("..") => Ok(value),
        _ => Err(format!(
            "{{{placeholder}}} is {value:?}, and may hold only letters, digits, '-', '_' and single dots"
        )),
    }
}

/// Whether any definition could apply to a pod. The token volume that admission adds can't be
/// named.
pub fn may_apply(pod: &Object) -> bool {
    pod.spec[PodSpec::volumes]
        .elements()
        .any(|volume| !volume.name().starts_with("kube-api-access-"))
}

/// Whether a definition selects a pod.
pub fn selects(definition: &Object, pod: &Meta) -> bool {
    let meta = &definition.metadata;
    meta.namespace == pod.namespace
        && !meta.is_deleting()
        && selector::matches(&definition.spec[SyncSpec::podSelector], &pod.labels)
}

/// Says what is wrong with a definition, or with its backups.
pub fn refusal(name: &str, cause: &str) -> Refusal {
    Refusal::new(Refusal::VOLUME_SYNC, format!("VolumeSync {name}: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::pod;

    fn location(repository: &str) -> Result<String, String> {
        let annotations = json!({"up": "..", "here": ".", "path": "a/b", "host": "x@evil", "id": "n_1.2", "none": ""});
        let pod = pod(
            &json!({"metadata": {"labels": {"example.com/app": "notes"}, "annotations": annotations}}),
        );
        Spec {
            repository: repository.into(),
            ..Spec::default()
        }
        .location(&pod.metadata)
    }

    #[test]
    fn placeholders_are_filled_in() {
        let filled = location(
            "s3:https://s3.test/b/{namespace}/{pod}-{label:example.com/app}/{annotation:id}",
        );
        assert_eq!(filled.unwrap(), "s3:https://s3.test/b/shop/web-notes/n_1.2");
    }

    #[test]
    fn location_that_could_lead_elsewhere_is_refused() {
        for (repository, cause) in [
            ("/var/backups", "on the network"),
            ("local:/data", "on the network"),
            ("rclone:remote:", "on the network"),
            ("rest:http+unix:///run/socket", "on the network"),
            ("s3:h/b/../{pod}", "no \"..\""),
            ("s3:h/{annotation:up}", "single dots"),
            ("s3:h/{annotation:here}", "single dots"),
            ("s3:h/{annotation:path}", "single dots"),
            ("s3:{annotation:host}/b", "single dots"),
            ("s3:h/{annotation:none}", "is empty"),
            ("s3:h/{label:missing}", "is empty"),
            ("s3:h/{node}", "is none of"),
            ("s3:h/{pod", "without its }"),
        ] {
            assert!(
                location(repository).unwrap_err().contains(cause),
                "{repository}"
            );
        }
    }

    #[test]
    fn resource_is_valid_json() {
        assert_eq!(resource().spec["names"]["kind"], "VolumeSync");
    }
}
