//! The one way by which `podsyncer-helper` gets into a pod.
//!
//! Its containers have reserved names, state their resources, and pass the restricted security
//! level. They are not in the virtual spec, so the tenant sees neither their statuses nor their
//! logs; only their failure shows.
//!
//! The helper has no API rights. It reports through its log and its termination message.

use serde_json::{Value, json};

use super::budget;
use super::facts::has_container;
use crate::fields::{Container, ContainerStatus, Ended, Json, Mount, PodSpec, PodStatus, Security};
use crate::{Config, Object, Refusal};

/// The volume that the helper shares with the virtual pod's containers.
pub(crate) const VOLUME: &str = "podsyncer-helper";
/// Where every container mounts [`VOLUME`].
pub(crate) const DIRECTORY: &str = "/.podsyncer";
/// The helper, as the virtual pod's containers find it.
pub(crate) const INSTALLED: &str = "/.podsyncer/helper";
const PREFIX: &str = "podsyncer-";
pub(crate) const PROGRAM: &str = "/podsyncer-helper";
pub(crate) const NOBODY: u32 = 65532;

/// The helper's image, or a refusal of the `feature` that needs it.
pub(crate) fn image<'a>(config: &'a Config, feature: &str) -> Result<&'a str, Refusal> {
    let message = || {
        format!("{feature} needs podsyncer's helper, and the operator has set no --helper-image")
    };
    config
        .helper_image
        .as_deref()
        .ok_or_else(|| Refusal::new(Refusal::UNSUPPORTED, message()))
}

/// The name of the container or volume that has this role.
pub(crate) fn name(role: &str) -> String {
    format!("{PREFIX}{role}")
}

/// The words of a command, kept from the kubelet's expansion of `$(NAME)`.
pub(crate) fn literal<'a>(words: &'a [&str]) -> impl Iterator<Item = Value> + 'a {
    words.iter().map(|word| word.replace('$', "$$").into())
}

/// A container for the pod `spec` that runs the helper.
pub(crate) fn container(spec: &Value, image: &str, role: &str, arguments: &[&str]) -> Value {
    // Requests equal to limits keep a Guaranteed pod so.
    let size = json!({"cpu": "50m", "memory": "32Mi"});
    let user = spec[PodSpec::runAsUser]
        .as_u64()
        .filter(|user| *user != 0)
        .unwrap_or(NOBODY.into());
    json!({
        "name": name(role),
        "image": image,
        "command": literal(&[PROGRAM]).chain(literal(arguments)).collect::<Value>(),
        "volumeMounts": [{"name": VOLUME, "mountPath": DIRECTORY}],
        "resources": budget::fit(spec, json!({"requests": size, "limits": size})),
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

fn is_helper(container: &Value) -> bool {
    container.name().starts_with(PREFIX) && container[Container::command][0] == PROGRAM
}

/// The same host pod with no user of podsyncer's choosing, if the host's `refusal` shows that it
/// assigns users itself, as OpenShift does. None if the pod has no such user.
pub(crate) fn without_own_user(host: &Object, refusal: &str) -> Option<Object> {
    let mut changed = refusal
        .contains("security context constraint")
        .then(|| host.clone())?;
    for container in changed
        .spec
        .items_mut(PodSpec::initContainers)
        .iter_mut()
        .filter(|it| is_helper(it))
    {
        let context = &mut container[Container::securityContext];
        if [0, NOBODY]
            .iter()
            .any(|user| context[Security::runAsUser] == *user)
        {
            context[Security::runAsNonRoot] = true.into();
            context.remove(Security::runAsUser);
            context["capabilities"].remove("add");
        }
    }
    (changed != *host).then_some(changed)
}

/// Puts one of the helper's containers at a position among the init containers.
pub(crate) fn insert(spec: &mut Value, at: usize, container: Value) -> Result<(), Refusal> {
    let name = container.name();
    if has_container(spec, name) {
        return Err(reserved("container", name));
    }
    add_volume(spec, json!({"name": VOLUME, "emptyDir": {}}))?;
    spec[PodSpec::initContainers].list().insert(at, container);
    Ok(())
}

/// Adds a volume for the helper, unless the pod has this very one.
pub(crate) fn add_volume(spec: &mut Value, volume: Value) -> Result<(), Refusal> {
    match spec[PodSpec::volumes].named(volume.name()) {
        Some(found) if *found != volume => return Err(reserved("volume", volume.name())),
        Some(_) => {}
        None => spec[PodSpec::volumes].list().push(volume),
    }
    Ok(())
}

fn reserved(what: &str, name: &str) -> Refusal {
    Refusal::new(
        Refusal::NAME_TAKEN,
        format!("the {what} name {name:?} is reserved; choose another"),
    )
}

/// Mounts a volume, read-only, unless another feature has.
pub(crate) fn mount(container: &mut Value, volume: &str, at: &str) {
    let mount = json!({"name": volume, "mountPath": at, "readOnly": true});
    let mounts = container[Container::volumeMounts].list();
    if !mounts.contains(&mount) {
        mounts.push(mount);
    }
}

/// Mounts a file that the helper wrote, unless the tenant mounts its own there.
pub(crate) fn mount_file(container: &mut Value, file: &str, at: &str) {
    if container[Container::volumeMounts]
        .find(Mount::mountPath, at)
        .is_none()
    {
        container[Container::volumeMounts]
            .list()
            .push(json!({"name": VOLUME, "subPath": file, "mountPath": at}));
    }
}

/// One of the helper's containers that has failed, or that runs and may have failed before.
pub(crate) struct Unfinished<'a> {
    pub role: &'a str,
    /// How its last run ended.
    pub last_end: &'a Value,
    /// The reason for its state, unless it is running.
    failure: Option<&'a str>,
}

/// Those of a host pod.
pub(crate) fn unfinished<'a>(
    pod: &'a Object,
    host: &'a Object,
) -> impl Iterator<Item = Unfinished<'a>> {
    let entries = host.status[PodStatus::initContainerStatuses].elements();
    entries
        .filter(|_| !host.metadata.is_deleting())
        .filter_map(|entry| {
            let name = entry.name();
            let role = name
                .strip_prefix(PREFIX)
                .filter(|_| pod.spec[PodSpec::initContainers].named(name).is_none())?;
            let (state, detail) = entry[ContainerStatus::state].entries().next()?;
            let reason = detail[Ended::reason].text();
            if matches!(
                reason,
                "PodInitializing" | "ContainerCreating" | "Completed"
            ) {
                return None;
            }
            let last_end = if state == "terminated" {
                detail
            } else {
                &entry[ContainerStatus::lastEnded]
            };
            Some(Unfinished {
                role,
                last_end,
                failure: (state != "running").then_some(reason),
            })
        })
}

/// Why one of the helper's containers is holding the pod up, if it is.
pub(crate) fn failure_cause(pod: &Object, host: &Object) -> Option<Refusal> {
    let reason = unfinished(pod, host).find_map(|container| container.failure)?;
    Some(Refusal::new(
        Refusal::HOST,
        format!("podsyncer's helper did not run ({reason}); tell the operator"),
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::pod;

    #[test]
    fn own_user_is_given_up_only_to_a_host_that_assigns_one() {
        let helper = super::container(&json!({}), "helper", "wait", &[]);
        let host = pod(&json!({"spec": {"initContainers": [helper]}}));
        assert!(super::without_own_user(&host, "violates PodSecurity").is_none());
        let second = super::without_own_user(
            &host,
            "unable to validate against any security context constraint",
        );
        assert!(
            second.unwrap().spec["initContainers"][0]["securityContext"]["runAsUser"].is_null()
        );
    }
}
