//! `PODSYNCER_INHERIT`: gives a debug container its target's environment, mounts and user.
//!
//! The mutating webhook writes them into the tenant's own request, so the virtual cluster's
//! admission and the operator's policy judge them as if the user had typed them. Nothing is ever
//! inherited later, behind those checks.

mod environment;
mod target;
mod user;

use serde_json::{Value, json};

pub use self::environment::{Source, sources};
use super::lend::Ids;
use super::options::{self, HOLD, INHERIT, invalid, option};
use crate::config::debug::parts;
use crate::fields::{
    Container, ContainerStatus, DebugContainer, Device, Json, Mount, PodSpec, State,
};
use crate::pod::facts::status_of;
use crate::{Config, Object, Refusal};

/// Variable that the webhook adds: the target's name. Whoever forges it gets a container that has
/// inherited nothing.
const INHERITED_FROM: &str = "PODSYNCER_INHERITED_FROM";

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
    /// Whether the option came from an annotation or the operator. What can't be inherited then
    /// refuses nothing.
    pub is_unasked: bool,
    /// The user that a lender saw the target run as; see [`unknown_user`].
    pub seen: Option<Ids>,
}

impl<'a> Inputs<'a> {
    /// For a pod about which nothing else is known yet.
    pub fn of(pod: &'a Object, host: Option<&'a Object>) -> Self {
        Self {
            pod,
            host,
            sources: &[],
            is_legacy: false,
            is_unasked: false,
            seen: None,
        }
    }

    /// Whether the debug container is one of a copy's own, and not an ephemeral one.
    fn is_copy(&self, container: &Value) -> bool {
        let own = self.pod.spec[PodSpec::containers].named(container.name());
        own.is_some()
    }
}

/// Whether a variable is one that inheriting adds.
pub(super) fn wrote(variable: &str) -> bool {
    variable == INHERITED_FROM || variable.starts_with(environment::ALIAS_PREFIX)
}

/// The parts that a container asks for.
pub(super) fn asked(config: &Config, container: &Value) -> Result<Vec<String>, Refusal> {
    let parts = option(container, INHERIT)?.map_or(Ok(Vec::new()), parts);
    let parts = parts.map_err(|cause| invalid(INHERIT, &cause))?;
    if config.debug.inherit || parts.is_empty() {
        Ok(parts)
    } else {
        Err(Refusal::policy(format!(
            "the variable {INHERIT}: the operator has switched inheriting off"
        )))
    }
}

fn includes(parts: &[String], part: &str) -> bool {
    parts.iter().any(|it| it == part || it == "all")
}

/// The name of the container from which this one has inherited.
pub fn source(container: &Value) -> Option<&str> {
    option(container, INHERITED_FROM).unwrap_or_default()
}

/// What it has inherited, as it asked for it.
pub fn inherited(container: &Value) -> Option<&str> {
    source(container).and(option(container, INHERIT).unwrap_or_default())
}

/// The target's name, if the container wants its user and only a lender can tell that.
pub fn unknown_user<'a>(
    config: &Config,
    inputs: &Inputs<'a>,
    container: &Value,
) -> Option<&'a str> {
    let is_wanted = includes(&asked(config, container).ok()?, "user") && !inputs.is_legacy;
    let target = target::of(inputs, container).ok().filter(|_| is_wanted)?;
    let is_unknown = user::known(inputs, target).contains(&None);
    is_unknown.then(|| target.name())
}

/// Tells the user of a container that has no options what it could have.
pub(super) fn offer(config: &Config, inputs: &Inputs, container: &Value) -> Option<Refusal> {
    let has_none = config.debug.inherit && options::first(container).is_none();
    let name = target::of(inputs, container)
        .ok()
        .filter(|_| has_none)?
        .name();
    let message = format!(
        "--env {INHERIT}=all would give this container the variables, mounts and user of {name:?}"
    );
    Some(Refusal::new("NotInherited", message))
}

/// Refuses a container that asks to inherit, but that the webhook did not see.
pub(super) fn check(config: &Config, container: &Value) -> Result<(), Refusal> {
    if asked(config, container)?.is_empty() || source(container).is_some() {
        return Ok(());
    }
    let cause =
        "podsyncer's mutating webhook missed this request, so nothing was inherited; try again";
    Err(Refusal::new(
        Refusal::UNSUPPORTED,
        format!("the variable {INHERIT}: {cause}"),
    ))
}

/// Gives a container what it asks to inherit. Returns warnings of what it does not get.
pub fn apply(
    config: &Config,
    inputs: &Inputs,
    container: &mut Value,
) -> Result<Vec<Refusal>, Refusal> {
    let parts = asked(config, container)?;
    if parts.is_empty() {
        return Ok(Vec::new());
    }
    let target = match target::of(inputs, container) {
        Err(_) if inputs.is_unasked => {
            container[Container::env]
                .list()
                .retain(|it| it.name() != INHERIT);
            return Ok(Vec::new());
        }
        found => found?,
    };
    let mut notes = Vec::new();
    if includes(&parts, "env") {
        notes.extend(environment::inherit(inputs.sources, target, container));
    }
    if includes(&parts, "mounts") {
        notes.extend(mounts(inputs, target, container));
    }
    if includes(&parts, "user") {
        match user::inherit(inputs, target, container) {
            Ok(note) => notes.extend(note),
            Err(cause) if includes(&parts, "all") || inputs.is_unasked => notes.push(cause),
            Err(cause) => {
                let message = format!("the variable {INHERIT}: {cause}");
                return Err(Refusal::new(Refusal::UNSUPPORTED, message));
            }
        }
    }
    let variables = container[Container::env].list();
    variables.retain(|variable| variable.name() != INHERITED_FROM);
    variables.push(json!({"name": INHERITED_FROM, "value": target.name()}));
    let warning = |note| Refusal::new("NotInherited", note);
    Ok(notes.into_iter().map(warning).collect())
}

/// The container's own mount at a path wins.
fn mounts(inputs: &Inputs, target: &Value, container: &mut Value) -> Vec<String> {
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
            let is_forbidden = !mount[Mount::subPath].is_blank() && !inputs.is_copy(container);
            if is_forbidden || !mount[Mount::subPathExpr].is_blank() {
                // Mounting the whole volume instead would show more than the target has.
                notes.push(sub_path_note(inputs, target, container, path));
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

fn sub_path_note(inputs: &Inputs, target: &Value, container: &Value, path: &str) -> String {
    let pod = inputs.pod;
    let name = target.name();
    let path = format!("/{}", path.trim_start_matches('/'));
    if inputs.is_copy(container) {
        return format!("{path} is not mounted, because it has a subPathExpr; read it in {name}");
    }
    let state = &status_of(inputs.host.unwrap_or(pod), name)[ContainerStatus::state];
    let is_shared =
        pod.spec[PodSpec::shareProcessNamespace] == true || pod.spec[PodSpec::hostPID] == true;
    let place = if state[State::running].is_null() {
        format!("a copy has it: use --copy-to=NAME --env {HOLD}=all, and no --target")
    } else if is_shared {
        format!("read it at /proc/PID/root{path} where PID is a process of {name}")
    } else if container[DebugContainer::targetContainerName].is_blank() {
        format!(
            "read it with kubectl exec {} -c {name} -- cat {path}",
            pod.metadata.name
        )
    } else {
        format!("read it at /proc/1/root{path}")
    };
    format!(
        "{path} is not mounted, because Kubernetes forbids subPath in a debug container; {place}"
    )
}
