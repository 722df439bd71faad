//! The one way by which `podsyncer-helper` gets into a pod.
//!
//! Its containers have reserved names, state their resources, and pass the restricted security level. They are
//! not in the virtual spec, so the tenant sees neither their statuses nor their logs; only their failure shows.

use serde_json::{Value, json};

use super::has_container;
use crate::fields::{Container, ContainerStatus, Ended, Json, Mount, PodSpec, PodStatus};
use crate::{Object, Refusal, Settings};

/// The volume that the helper shares with the virtual pod's containers.
pub(super) const VOLUME: &str = "podsyncer-helper";
/// Where every container mounts [`VOLUME`].
pub(super) const DIRECTORY: &str = "/.podsyncer";
const PREFIX: &str = "podsyncer-";
const NOBODY: u32 = 65532;

/// The helper's image, or a refusal of the `feature` that needs it.
pub(super) fn image<'a>(settings: &'a Settings, feature: &str) -> Result<&'a str, Refusal> {
    let message = || format!("{feature} needs podsyncer's helper, and the operator has set no --helper-image");
    settings.helper_image.as_deref().ok_or_else(|| Refusal::new(Refusal::UNSUPPORTED, message()))
}

/// The name of the container or volume that has this role.
pub(super) fn name(role: &str) -> String {
    format!("{PREFIX}{role}")
}

/// The words of a command, kept from the kubelet's expansion of `$(NAME)`.
pub(super) fn literal<'a>(words: &'a [&str]) -> impl Iterator<Item = Value> + 'a {
    words.iter().map(|word| word.replace('$', "$$").into())
}

/// A container for the pod `spec` that runs the helper.
pub(super) fn container(spec: &Value, image: &str, role: &str, arguments: &[&str]) -> Value {
    // Requests equal to limits keep a Guaranteed pod so.
    let size = json!({"cpu": "50m", "memory": "32Mi"});
    let user = spec[PodSpec::runAsUser].as_u64().filter(|user| *user != 0).unwrap_or(NOBODY.into());
    json!({
        "name": name(role),
        "image": image,
        "command": literal(&["/podsyncer-helper"]).chain(literal(arguments)).collect::<Value>(),
        "volumeMounts": [{"name": VOLUME, "mountPath": DIRECTORY}],
        "resources": {"requests": size, "limits": size},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": user,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    })
}

/// Puts one of the helper's containers at a position among the init containers.
pub(super) fn insert(spec: &mut Value, at: usize, container: Value) -> Result<(), Refusal> {
    let name = container.name();
    if has_container(spec, name) {
        return Err(reserved("container", name));
    }
    add_volume(spec, json!({"name": VOLUME, "emptyDir": {}}))?;
    spec[PodSpec::initContainers].list().insert(at, container);
    Ok(())
}

/// Adds a volume for the helper, unless the pod has this very one.
pub(super) fn add_volume(spec: &mut Value, volume: Value) -> Result<(), Refusal> {
    match spec[PodSpec::volumes].named(volume.name()) {
        Some(found) if *found != volume => return Err(reserved("volume", volume.name())),
        Some(_) => {}
        None => spec[PodSpec::volumes].list().push(volume),
    }
    Ok(())
}

fn reserved(what: &str, name: &str) -> Refusal {
    Refusal::new(Refusal::NAME_TAKEN, format!("the {what} name {name:?} is reserved; choose another"))
}

/// Mounts a volume, read-only.
pub(super) fn mount(container: &mut Value, volume: &str, at: &str) {
    container[Container::volumeMounts].list().push(json!({"name": volume, "mountPath": at, "readOnly": true}));
}

/// Mounts a file that the helper wrote, unless the tenant mounts its own there.
pub(super) fn mount_file(container: &mut Value, file: &str, at: &str) {
    if container[Container::volumeMounts].find(Mount::mountPath, at).is_none() {
        container[Container::volumeMounts].list().push(json!({"name": VOLUME, "subPath": file, "mountPath": at}));
    }
}

/// Why one of the helper's containers is holding the pod up, if it is.
pub(super) fn failure_cause(pod: &Object, host: &Object) -> Option<Refusal> {
    if host.metadata.is_deleting() {
        return None;
    }
    host.status[PodStatus::initContainerStatuses].elements().find_map(|entry| {
        let name = entry.name();
        let role = name.strip_prefix(PREFIX).filter(|_| pod.spec[PodSpec::initContainers].named(name).is_none())?;
        let (state, detail) = entry[ContainerStatus::state].entries().next()?;
        let reason = detail[Ended::reason].text();
        if matches!(reason, "PodInitializing" | "ContainerCreating" | "Completed") {
            return None;
        }
        let last = if state == "terminated" { detail } else { &entry[ContainerStatus::lastEnded] };
        if role == super::wait::ROLE && last[Ended::exitCode] == 1 {
            return Some(Refusal::new(Refusal::WAIT, last[Ended::message].text().trim()));
        }
        let message = format!("podsyncer's helper did not run ({reason}); tell the operator");
        (state != "running").then(|| Refusal::new(Refusal::HOST, message))
    })
}
