//! The container from which a debug container inherits.

use serde_json::Value;

use super::Inputs;
use crate::debug::copy;
use crate::debug::options::{HOLD, INHERIT, invalid, option};
use crate::fields::{ContainerStatus, DebugContainer, Ended, Json, PodSpec, State, Waiting};
use crate::pod::facts::{containers, containers_by_list, status_of};
use crate::{Object, Refusal};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

/// The `--target`, or else the container that is held or stuck, or else kubectl's default one.
pub fn of<'a>(inputs: &Inputs<'a>, container: &Value) -> Result<&'a Value, Refusal> {
    let pod = inputs.pod;
    let is_other = |it: &&Value| it.name() != container.name();
    let named = |name: &str| {
        containers(&pod.spec)
            .filter(is_other)
            .find(|it| it.name() == name)
    };
    let regular = pod.spec[PodSpec::containers].elements().filter(is_other);
    let regular: Vec<&Value> = regular.collect();
    // A copy takes no --target, and whoever asked for nothing is not asked to choose.
    let may_guess = regular.len() == 1 || inputs.is_unasked || inputs.is_copy(container);
    let found = match container[DebugContainer::targetContainerName].text() {
        "" => option(container, HOLD)?
            .and_then(named)
            .or_else(|| stuck(inputs.host.unwrap_or(pod), pod))
            .or_else(|| named(pod.metadata.annotation(DEFAULT_CONTAINER)?))
            .or(regular.first().copied().filter(|_| may_guess)),
        name => named(name),
    };
    let is_own = !inputs.is_copy(container) || copy::is_added(pod, container);
    found.filter(|_| is_own).ok_or_else(|| {
        let choice: Vec<&str> = containers(&pod.spec).map(Json::name).collect();
        let cause = if inputs.is_copy(container) {
            "only a new container can inherit; leave out --container, and give --image".into()
        } else {
            format!(
                "choose the container to inherit from with --target: {}",
                choice.join(", ")
            )
        };
        invalid(INHERIT, &cause)
    })
}

/// The first container that fails, or that the others wait for. `latest` has the statuses.
fn stuck<'a>(latest: &Object, pod: &'a Object) -> Option<&'a Value> {
    let is_stuck = |(list, container): &(&str, &Value)| {
        let status = status_of(latest, container.name());
        let state = &status[ContainerStatus::state];
        let has_failed = |end: &Value| end[Ended::exitCode].as_i64().is_some_and(|it| it != 0);
        let is_ready = status[ContainerStatus::ready] == true;
        let is_running_init =
            *list == PodSpec::initContainers.0 && state[State::running].is_object();
        let waits = !matches!(
            state[State::waiting][Waiting::reason].text(),
            "" | "PodInitializing" | "ContainerCreating"
        );
        !is_ready
            && (is_running_init
                || waits
                || has_failed(&state[State::terminated])
                || has_failed(&status[ContainerStatus::lastEnded]))
    };
    let (_, container) = containers_by_list(&pod.spec).find(is_stuck)?;
    Some(container)
}
