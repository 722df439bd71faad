//! Fields that an older host drops without a word, and without which a pod is a different pod.

use serde_json::Value;

use super::facts::containers_by_list;
use crate::Refusal;
use crate::fields::{Container, Json, PodSpec, each};

/// For a field that no known release keeps by default.
const NOT_YET: u32 = u32::MAX;

/// The first release with native sidecars, and the first with any other restart policy for a
/// container.
const SIDECARS_SINCE: u32 = 29;
const OWN_RESTARTS_SINCE: u32 = 35;

/// Each field of a pod's spec, and the first minor release that keeps it by default.
const IN_SPEC: &[(&[&str], u32)] = &[
    (&["securityContext", "appArmorProfile"], 30),
    (&["securityContext", "supplementalGroupsPolicy"], 33),
    (&["hostUsers"], 33),
    (&["resources"], 34),
    (&["volumes", "*", "image"], 35),
    (&["hostnameOverride"], 35),
    (&["volumes", "*", "emptyDir", "mode"], NOT_YET),
    (&["volumes", "*", "projected", "defaultUser"], NOT_YET),
    (
        &[
            "volumes",
            "*",
            "projected",
            "sources",
            "*",
            "secret",
            "items",
            "*",
            "user",
        ],
        NOT_YET,
    ),
    (
        &[
            "volumes",
            "*",
            "projected",
            "sources",
            "*",
            "configMap",
            "items",
            "*",
            "user",
        ],
        NOT_YET,
    ),
    (
        &[
            "volumes",
            "*",
            "projected",
            "sources",
            "*",
            "downwardAPI",
            "items",
            "*",
            "user",
        ],
        NOT_YET,
    ),
    (&["volumes", "*", "secret", "defaultUser"], NOT_YET),
    (&["volumes", "*", "secret", "items", "*", "user"], NOT_YET),
    (&["volumes", "*", "configMap", "defaultUser"], NOT_YET),
    (
        &["volumes", "*", "configMap", "items", "*", "user"],
        NOT_YET,
    ),
    (&["volumes", "*", "downwardAPI", "defaultUser"], NOT_YET),
    (
        &["volumes", "*", "downwardAPI", "items", "*", "user"],
        NOT_YET,
    ),
];

/// The same for a container or an init container.
const IN_CONTAINER: &[(&[&str], u32)] = &[
    (&["securityContext", "appArmorProfile"], 30),
    (&["volumeMounts", "*", "recursiveReadOnly"], 31),
    (&["securityContext", "procMount"], 33),
    (&["restartPolicy"], OWN_RESTARTS_SINCE),
    (&["restartPolicyRules"], OWN_RESTARTS_SINCE),
    (&["env", "*", "valueFrom", "fileKeyRef"], 35),
    (&["lifecycle", "stopSignal"], NOT_YET),
    (&["lifecycle", "postStart", "httpGet", "protocol"], NOT_YET),
    (&["lifecycle", "preStop", "httpGet", "protocol"], NOT_YET),
    (&["livenessProbe", "grpc", "mode"], NOT_YET),
    (&["livenessProbe", "httpGet", "protocol"], NOT_YET),
    (&["readinessProbe", "grpc", "mode"], NOT_YET),
    (&["readinessProbe", "httpGet", "protocol"], NOT_YET),
    (&["startupProbe", "grpc", "mode"], NOT_YET),
    (&["startupProbe", "httpGet", "protocol"], NOT_YET),
    (&["volumeMounts", "*", "bindMountOptions"], NOT_YET),
];

/// How many of the values at a path ask for something that a host without the field would not do
/// anyway.
fn uses(root: &Value, path: &[&str]) -> usize {
    let mut count = 0;
    // Those are `hostUsers: true` and `procMount: Default`.
    each(root, path, &mut |value| {
        count += usize::from(*value != true && *value != "Default" && !value.is_blank());
    });
    count
}

/// Whether a host of this minor release may drop part of the spec. A feature gate decides, so only
/// a dry run tells.
pub fn is_in_doubt(spec: &Value, minor: u32) -> bool {
    let in_container = |(list, container): (&str, &Value)| {
        let is_sidecar =
            list == PodSpec::initContainers.0 && container[Container::restartPolicy] == "Always";
        IN_CONTAINER.iter().any(|&(path, since)| {
            let since = if is_sidecar && path == [Container::restartPolicy.0] {
                SIDECARS_SINCE
            } else {
                since
            };
            minor < since && uses(container, path) > 0
        })
    };
    IN_SPEC
        .iter()
        .any(|(path, since)| minor < *since && uses(spec, path) > 0)
        || containers_by_list(spec).any(in_container)
}

/// Refuses a spec of which a dry run `kept` too little.
pub fn check(spec: &Value, kept: &Value) -> Result<(), Refusal> {
    let unsupported = |message: String| Err(Refusal::new(Refusal::UNSUPPORTED, message));
    let mut dropped = first_dropped(IN_SPEC, spec, kept);
    for (list, container) in containers_by_list(spec) {
        let field = first_dropped(
            IN_CONTAINER,
            container,
            kept[list].named(container.name()).unwrap_or(&Value::Null),
        );
        if container.name().starts_with("podsyncer-backup-")
            && field.as_deref() == Some(Container::restartPolicy.0)
        {
            return unsupported("a VolumeSync backs up from a native sidecar, and the host cluster has none before Kubernetes 1.29; only directions: [restore] works here".into());
        }
        dropped = dropped.or(field.map(|field| format!("{list}[].{field}")));
    }
    dropped.map_or(Ok(()), |field| {
        unsupported(format!(
            "spec.{field}: the host cluster does not support this field"
        ))
    })
}

fn first_dropped(fields: &[(&[&str], u32)], sent: &Value, kept: &Value) -> Option<String> {
    let (path, _) = fields
        .iter()
        .find(|(path, _)| uses(kept, path) < uses(sent, path))?;
    Some(path.join(".").replace(".*", "[]"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sidecar_that_an_old_host_would_run_as_an_init_container_is_refused() {
        let spec = json!({"initContainers": [{"name": "log", "restartPolicy": "Always"}], "hostUsers": true});
        assert!(is_in_doubt(&spec, 28) && !is_in_doubt(&spec, 29));
        assert_eq!(check(&spec, &spec), Ok(()));
        let refusal = check(&spec, &json!({"initContainers": [{"name": "log"}]})).unwrap_err();
        assert!(
            refusal
                .message
                .starts_with("spec.initContainers[].restartPolicy:")
        );
    }

    #[test]
    fn field_that_one_container_keeps_does_not_hide_its_loss_in_another() {
        let with = |second: Value| json!({"initContainers": [{"name": "log", "restartPolicy": "Always"}, second]});
        let spec = with(json!({"name": "migrate", "restartPolicy": "Never"}));
        assert!(is_in_doubt(&spec, 34) && !is_in_doubt(&spec, 35));
        assert!(check(&spec, &with(json!({"name": "migrate"}))).is_err());

        let mounting =
            |kind: &str| with(json!({"name": "build", "securityContext": {"procMount": kind}}));
        assert!(is_in_doubt(&mounting("Unmasked"), 32) && !is_in_doubt(&mounting("Default"), 32));
        let refusal = check(&mounting("Unmasked"), &mounting("Default")).unwrap_err();
        assert!(
            refusal
                .message
                .starts_with("spec.initContainers[].securityContext.procMount:")
        );
    }

    #[test]
    fn every_path_is_in_the_schema() {
        use crate::tests::schema::assert_exist;
        assert_exist("PodSpec", IN_SPEC.iter().map(|(path, _)| *path));
        assert_exist("Container", IN_CONTAINER.iter().map(|(path, _)| *path));
    }
}
