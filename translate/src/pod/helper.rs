//! The one way by which `podsyncer-helper` gets into a pod.
//!
//! Its containers have reserved names, state their resources, and pass the restricted security level. They are
//! not in the virtual spec, so the tenant sees neither their statuses nor their logs; only their failure shows.

use serde_json::{Value, json};

use super::CONTAINER_LISTS;
use crate::json::Json;
use crate::{Object, Refusal};

/// Where the helper's containers have the volume that they share with the tenant's.
pub(super) const DIRECTORY: &str = "/.podsyncer";
const PREFIX: &str = "podsyncer-";
const VOLUME: &str = "podsyncer-helper";
const NOBODY: u32 = 65532;

/// Adds an init container that runs the helper before any of the tenant's.
pub(super) fn prepend_init(spec: &mut Value, image: &str, role: &str, arguments: &[&str]) -> Result<(), Refusal> {
    let name = format!("{PREFIX}{role}");
    let volume = json!({"name": VOLUME, "emptyDir": {}});
    let has_volume = spec["volumes"].find("name", VOLUME).map(|found| *found == volume);
    if has_volume == Some(false) || CONTAINER_LISTS.iter().any(|list| spec[list].find("name", &name).is_some()) {
        let message = format!("the container name {name:?} and the volume name {VOLUME:?} are reserved");
        return Err(Refusal::new(Refusal::NAME_TAKEN, message));
    }
    if has_volume.is_none() {
        spec["volumes"].list().push(volume);
    }

    // Requests equal to limits keep a Guaranteed pod so.
    let size = json!({"cpu": "50m", "memory": "32Mi"});
    let user = spec["securityContext"]["runAsUser"].as_u64().filter(|user| *user != 0).unwrap_or(NOBODY.into());
    let command = [&["/podsyncer-helper"], arguments].concat();
    let container = json!({
        "name": name,
        "image": image,
        "command": command,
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
    });
    spec["initContainers"].list().insert(0, container);
    Ok(())
}

/// Mounts a file that the helper wrote, unless the tenant mounts its own there.
pub(super) fn mount_file(container: &mut Value, file: &str, at: &str) {
    if container["volumeMounts"].find("mountPath", at).is_none() {
        container["volumeMounts"].list().push(json!({"name": VOLUME, "subPath": file, "mountPath": at}));
    }
}

/// Why one of the helper's containers is holding the pod up, if it is.
pub(super) fn trouble(pod: &Object, host: &Object) -> Option<Refusal> {
    let is_ours = |name: &str| name.starts_with(PREFIX) && pod.spec["initContainers"].find("name", name).is_none();
    host.status["initContainerStatuses"].items().iter().filter(|entry| is_ours(entry["name"].text())).find_map(
        |entry| {
            let (state, detail) = entry["state"].entries().next()?;
            let is_fine = state == "running"
                || matches!(detail["reason"].text(), "PodInitializing" | "ContainerCreating" | "Completed");
            let message = format!("podsyncer's helper did not run ({}); tell the operator", detail["reason"].text());
            (!is_fine).then(|| Refusal::new(Refusal::HOST, message))
        },
    )
}
