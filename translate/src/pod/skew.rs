//! Fields that an older host drops without a word, and without which a pod is a different pod.

use serde_json::Value;

use crate::Refusal;
use crate::fields::{Json, PodSpec, each};

/// For a field that no known release keeps by default.
const NOT_YET: u32 = u32::MAX;

/// Each field, and the first minor release that keeps it by default.
const FIELDS: [(&[&str], u32); 22] = [
    (&["initContainers", "*", "restartPolicy"], 29),
    (&["securityContext", "appArmorProfile"], 30),
    (&["containers", "*", "securityContext", "appArmorProfile"], 30),
    (&["containers", "*", "volumeMounts", "*", "recursiveReadOnly"], 31),
    (&["securityContext", "supplementalGroupsPolicy"], 33),
    (&["hostUsers"], 33),
    (&["resources"], 34),
    (&["containers", "*", "restartPolicy"], 35),
    (&["volumes", "*", "image"], 35),
    (&["hostnameOverride"], 35),
    (&["containers", "*", "volumeMounts", "*", "bindMountOptions"], NOT_YET),
    (&["volumes", "*", "emptyDir", "mode"], NOT_YET),
    (&["volumes", "*", "projected", "defaultUser"], NOT_YET),
    (&["volumes", "*", "projected", "sources", "*", "secret", "items", "*", "user"], NOT_YET),
    (&["volumes", "*", "projected", "sources", "*", "configMap", "items", "*", "user"], NOT_YET),
    (&["volumes", "*", "projected", "sources", "*", "downwardAPI", "items", "*", "user"], NOT_YET),
    (&["volumes", "*", "secret", "defaultUser"], NOT_YET),
    (&["volumes", "*", "secret", "items", "*", "user"], NOT_YET),
    (&["volumes", "*", "configMap", "defaultUser"], NOT_YET),
    (&["volumes", "*", "configMap", "items", "*", "user"], NOT_YET),
    (&["volumes", "*", "downwardAPI", "defaultUser"], NOT_YET),
    (&["volumes", "*", "downwardAPI", "items", "*", "user"], NOT_YET),
];

fn uses(spec: &Value, path: &[&str]) -> bool {
    let mut used = false;
    // `hostUsers: true` is what a host without the field does anyway.
    each(spec, path, &mut |value| used |= *value != true && value.as_object().is_none_or(|fields| !fields.is_empty()));
    used
}

/// Whether a host of this minor release may drop part of the spec. A feature gate decides, so only a dry run tells.
pub fn is_in_doubt(spec: &Value, minor: u32) -> bool {
    FIELDS.iter().any(|(path, since)| minor < *since && uses(spec, path))
}

/// Refuses a spec of which a dry run `kept` too little.
pub fn check(spec: &Value, kept: &Value) -> Result<(), Refusal> {
    let is_backup = |container: &Value| container.name().starts_with("podsyncer-backup-");
    if spec[PodSpec::initContainers].elements().any(is_backup) && !uses(kept, FIELDS[0].0) {
        let message = "a VolumeSync backs up from a native sidecar, and the host cluster has none before Kubernetes 1.29; only directions: [restore] works here";
        return Err(Refusal::new(Refusal::UNSUPPORTED, message));
    }
    let Some((path, _)) = FIELDS.iter().find(|(path, _)| uses(spec, path) && !uses(kept, path)) else { return Ok(()) };
    let field = path.join(".").replace(".*", "[]");
    Err(Refusal::new(Refusal::UNSUPPORTED, format!("spec.{field}: the host cluster does not support this field")))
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
        assert!(refusal.message.starts_with("spec.initContainers[].restartPolicy:"));
    }

    #[test]
    fn every_path_is_in_the_schema() {
        use crate::tests::schema::assert_exist;
        assert_exist("PodSpec", FIELDS.map(|(path, _)| path));
    }
}
