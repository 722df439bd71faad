//! `PODSYNCER_INHERIT`: gives a debug container its target's environment, mounts and user.
//!
//! The mutating webhook writes them into the tenant's own request, so the virtual cluster's
//! admission and the operator's policy judge them as if the user had typed them. Nothing is ever
//! inherited later, behind those checks.

mod environment;

use serde_json::{Value, json};

pub use self::environment::{Source, sources};
use super::options::{INHERIT, invalid, option};
use super::{security, status_of};
use crate::fields::{
    Container, ContainerStatus, DebugContainer, Device, Json, Mount, PodSpec, Security,
};
use crate::pod::facts::containers;
use crate::{Config, Object, Refusal};

/// Variable that the webhook adds: the target's name. Whoever forges it gets a container that has
/// inherited nothing.
const INHERITED_FROM: &str = "PODSYNCER_INHERITED_FROM";
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
const PARTS: [&str; 3] = ["env", "mounts", "user"];

/// What inheriting depends on besides the container.
pub struct Inputs<'a> {
    /// The virtual pod.
    pub pod: &'a Object,
    /// Its copy, if it has one.
    pub host: Option<&'a Object>,
    /// Those of the [`sources`] that exist.
    pub sources: &'a [Source],
    /// Whether either cluster has the API from before 1.22, in which a debug container has no
    /// security context.
    pub is_legacy: bool,
}

/// Whether a variable is one that inheriting adds.
pub(super) fn wrote(variable: &str) -> bool {
    variable == INHERITED_FROM || variable.starts_with(environment::ALIAS_PREFIX)
}

/// The parts that a container asks for, which may include `all`.
fn asked(config: &Config, container: &Value) -> Result<Vec<String>, Refusal> {
    let Some(value) = option(container, INHERIT)? else {
        return Ok(Vec::new());
    };
    let parts: Vec<String> = value
        .split(',')
        .map(|part| part.trim().to_lowercase())
        .collect();
    if !parts
        .iter()
        .all(|part| part == "all" || PARTS.contains(&part.as_str()))
    {
        let cause = format!(
            "{value:?} is not valid; use all, or any of env, mounts and user with commas between"
        );
        return Err(invalid(INHERIT, &cause));
    }
    if config.debug.inherit {
        Ok(parts)
    } else {
        Err(Refusal::policy(format!(
            "the variable {INHERIT}: the operator has switched inheriting off"
        )))
    }
}

/// Refuses a container that asks to inherit, but that the webhook did not see.
pub(super) fn check(config: &Config, container: &Value) -> Result<(), Refusal> {
    if asked(config, container)?.is_empty()
        || container[Container::env].named(INHERITED_FROM).is_some()
    {
        return Ok(());
    }
    let cause =
        "podsyncer's mutating webhook missed this request, so nothing was inherited; try again";
    Err(Refusal::new(
        Refusal::UNSUPPORTED,
        format!("the variable {INHERIT}: {cause}"),
    ))
}

fn target<'a>(pod: &'a Object, container: &Value) -> Result<&'a Value, Refusal> {
    let found = match (
        container[DebugContainer::targetContainerName].text(),
        pod.spec[PodSpec::containers].items(),
    ) {
        ("", [only]) => Some(only),
        ("", _) => containers(&pod.spec)
            .find(|it| Some(it.name()) == pod.metadata.annotation(DEFAULT_CONTAINER)),
        (name, _) => containers(&pod.spec).find(|it| it.name() == name),
    };
    found.ok_or_else(|| {
        let names: Vec<&str> = containers(&pod.spec).map(Json::name).collect();
        invalid(
            INHERIT,
            &format!(
                "choose the container to inherit from with --target: {}",
                names.join(", ")
            ),
        )
    })
}

/// The container with what it inherits, and warnings of what it does not. None if it asks for
/// nothing.
pub fn apply(
    config: &Config,
    inputs: &Inputs,
    container: &Value,
) -> Result<Option<(Value, Vec<Refusal>)>, Refusal> {
    let parts = asked(config, container)?;
    if parts.is_empty() {
        return Ok(None);
    }
    let names = |part: &str| parts.iter().any(|it| it == part);
    let target = target(inputs.pod, container)?;
    let mut container = container.clone();
    let mut notes = Vec::new();
    if names("all") || names("env") {
        notes.extend(environment::inherit(inputs.sources, target, &mut container));
    }
    if names("all") || names("mounts") {
        notes.extend(mounts(inputs.pod, target, &mut container));
    }
    if names("all") || names("user") {
        match user(inputs, target, &mut container) {
            Ok(note) => notes.extend(note),
            Err(cause) if names("all") => notes.push(cause),
            Err(cause) => {
                return Err(Refusal::new(
                    Refusal::UNSUPPORTED,
                    format!("the variable {INHERIT}: {cause}"),
                ));
            }
        }
    }
    let variables = container[Container::env].list();
    variables.retain(|variable| variable.name() != INHERITED_FROM);
    variables.push(json!({"name": INHERITED_FROM, "value": target.name()}));
    Ok(Some((
        container,
        notes
            .into_iter()
            .map(|note| Refusal::new("NotInherited", note))
            .collect(),
    )))
}

/// The container's own mount at a path wins.
fn mounts(pod: &Object, target: &Value, container: &mut Value) -> Vec<String> {
    let mut notes = Vec::new();
    for (list, place) in [
        (Container::volumeMounts, Mount::mountPath),
        (Container::volumeDevices, Device::devicePath),
    ] {
        for mut mount in target[list].elements().cloned() {
            let path = mount[place].text().trim_end_matches('/');
            if container[list]
                .elements()
                .any(|own| own[place].text().trim_end_matches('/') == path)
            {
                continue;
            }
            if !mount[Mount::subPath].is_blank() || !mount[Mount::subPathExpr].is_blank() {
                // Mounting the whole volume instead would show more than the target has.
                notes.push(sub_path_note(pod, target, container, path));
                continue;
            }
            if mount[Mount::mountPropagation] == "Bidirectional" {
                // That is only for a privileged container.
                mount[Mount::mountPropagation] = "HostToContainer".into();
            }
            container[list].list().push(mount);
        }
    }
    notes
}

fn sub_path_note(pod: &Object, target: &Value, container: &Value, path: &str) -> String {
    let name = target.name();
    let path = format!("/{}", path.trim_start_matches('/'));
    let place =
        if pod.spec[PodSpec::shareProcessNamespace] == true || pod.spec[PodSpec::hostPID] == true {
            format!("read it at /proc/PID/root{path} where PID is a process of {name}")
        } else if container[DebugContainer::targetContainerName].is_blank() {
            format!("with --target={name} you can read it at /proc/1/root{path}")
        } else {
            format!("read it at /proc/1/root{path}")
        };
    format!(
        "{path} is not mounted, because Kubernetes forbids subPath in a debug container; {place}"
    )
}

/// The container's own user or group wins. Returns a note if only the user is known.
fn user(inputs: &Inputs, target: &Value, container: &mut Value) -> Result<Option<String>, String> {
    let pod = inputs.pod;
    let name = target.name();
    let status = inputs
        .host
        .map_or(&Value::Null, |host| status_of(host, name));
    let ids = [
        (Security::runAsUser, ContainerStatus::uid),
        (Security::runAsGroup, ContainerStatus::gid),
    ];
    for (field, reported) in ids {
        let id = status[reported]
            .as_u64()
            .or(security(pod, target, field).as_u64());
        let is_own = !container[Container::securityContext][field].is_null();
        match id {
            _ if is_own || (id.is_some() && id == security(pod, container, field).as_u64()) => {}
            Some(_) if inputs.is_legacy => {
                return Err("the user is not inherited: before Kubernetes 1.22, a debug container can't set one".into());
            }
            Some(id) => container[Container::securityContext][field] = id.into(),
            None if field.0 == Security::runAsGroup.0 => {
                return Ok(Some(format!(
                    "the group of {name:?} is not known; if /proc/1/root can't be read, set runAsGroup with --custom to the \
                     Gid in /proc/1/status"
                )));
            }
            None => {
                return Err(format!(
                    "the user is not inherited: only the image of {name:?} names it, and the node has not reported it; set \
                     runAsUser in the pod or with --custom, or stay root and use --profile=general"
                ));
            }
        }
    }
    Ok(None)
}
