//! `PODSYNCER_HOLD`: the containers of a copy wait in place of their commands.

use serde_json::{Value, json};

use super::copy;
use super::options::{HOLD, invalid, option};
use crate::fields::{Container, Json, PodSpec, names};
use crate::pod::facts::{CONTAINER_LISTS, containers, containers_by_list};
use crate::pod::helper;
use crate::{Config, Object, Refusal, marks};

/// The program that runs a held container's own command.
pub const RUN: &str = "/.podsyncer/run";
/// Variable of a held container: its name, by which [`RUN`] finds that command.
pub const HELD: &str = "PODSYNCER_HELD";
/// Where the helper finds the pod's pull Secrets, each in a directory of its own.
pub const PULL_SECRETS: &str = "/.podsyncer-pull";

/// What would kill a container that only waits, or run the application's code in it.
const DROPPED: [&str; 5] =
    names!(Container: livenessProbe, readinessProbe, startupProbe, lifecycle, restartPolicyRules);

/// The names of the containers to hold. What would start only after a held init container is held
/// too.
fn held<'a>(config: &Config, pod: &'a Object, debugger: &Value) -> Result<Vec<&'a str>, Refusal> {
    let Some(value) = option(debugger, HOLD)? else {
        return Ok(Vec::new());
    };
    if !config.debug.hold {
        let message = format!("the variable {HOLD}: the operator has switched holding off");
        return Err(Refusal::policy(message));
    }
    let is_added = copy::is_added(pod, debugger);
    let is_own = |name: &str| !is_added || name != debugger.name();
    let own = containers(&pod.spec).map(Json::name);
    let own: Vec<&str> = own.filter(|name| is_own(name)).collect();
    let asked: Vec<&str> = value.split(',').map(str::trim).collect();
    let is_all = |name: &str| name.eq_ignore_ascii_case("all");
    if let Some(unknown) = asked.iter().find(|it| !is_all(it) && !own.contains(it)) {
        let cause = format!(
            "the pod has no container {unknown:?}; use all, or any of {}",
            own.join(", ")
        );
        return Err(invalid(HOLD, &cause));
    }

    let mut holds_the_rest = asked.iter().any(|name| is_all(name));
    let mut held = Vec::new();
    for (list, container) in containers_by_list(&pod.spec) {
        let name = container.name();
        if is_own(name) && (holds_the_rest || asked.contains(&name)) {
            held.push(name);
            holds_the_rest |= list == PodSpec::initContainers.0 && !is_sidecar(container);
        }
    }
    Ok(held)
}

fn is_sidecar(container: &Value) -> bool {
    container[Container::restartPolicy] == "Always"
}

/// Holds containers in a `spec` that still has virtual names.
pub(super) fn apply(
    config: &Config,
    pod: &Object,
    debugger: &Value,
    spec: &mut Value,
) -> Result<(), Refusal> {
    let held = held(config, pod, debugger)?;
    if held.is_empty() {
        return Ok(());
    }
    let image = helper::image(config, HOLD)?;
    let mut unknown = Vec::new();
    for list in CONTAINER_LISTS {
        let all = spec.items_mut(list).iter_mut();
        for container in all.filter(|it| held.contains(&it.name())) {
            if container[Container::command].is_blank() {
                unknown.push(container.name().to_owned());
                unknown.push(container[Container::image].text().to_owned());
            }
            pause(container);
            if list == PodSpec::initContainers.0 {
                // As a sidecar it lets the others start, the debugger among them.
                container[Container::restartPolicy] = "Always".into();
            }
        }
    }
    // Nothing ever sets this condition, so no Service sends the copy traffic.
    let gate = json!({"conditionType": marks::RELEASED});
    spec[PodSpec::readinessGates].list().push(gate);

    let mut arguments = vec!["prepare"];
    arguments.extend(unknown.iter().map(String::as_str));
    let mut preparer = helper::container(spec, image, "hold", &arguments);
    let secrets = pod.spec[PodSpec::imagePullSecrets].elements();
    for (n, secret) in secrets.filter(|_| !unknown.is_empty()).enumerate() {
        let name = helper::name(&format!("pull-{n}"));
        let source = json!({"secretName": secret.name(), "optional": true});
        helper::add_volume(spec, json!({"name": name, "secret": source}))?;
        helper::mount(&mut preparer, &name, &format!("{PULL_SECRETS}/{n}"));
    }
    helper::insert(spec, 0, preparer)
}

/// The container's own words stay as the helper's arguments, where the kubelet still expands them.
fn pause(container: &mut Value) {
    let name = container.name().to_owned();
    let command = container.remove(Container::command);
    let arguments = container.remove(Container::args);
    let program = if command.is_blank() { "image" } else { "own" };
    let words = [helper::INSTALLED, "pause", &name, program];
    let own = command.elements().chain(arguments.items()).cloned();
    container[Container::command] = helper::literal(&words).chain(own).collect();
    for field in DROPPED {
        container.remove(field);
    }
    let variable = json!({"name": HELD, "value": name});
    container[Container::env].list().push(variable);
    helper::mount(container, helper::VOLUME, helper::DIRECTORY);
}

/// Tells the author of a copy what waits, and how to go on.
pub(super) fn warning(config: &Config, pod: &Object, debugger: &Value) -> Option<Refusal> {
    let held = held(config, pod, debugger).ok()?;
    let message = format!(
        "holding {}, so this copy never gets ready; to run a container's own command: kubectl exec -it {} -c {} -- {RUN}",
        held.join(", "),
        pod.metadata.name,
        held.first()?,
    );
    Some(Refusal::new("Held", message))
}
