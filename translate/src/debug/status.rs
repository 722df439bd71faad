//! The statuses of debug containers on which no kubelet will report. Without one, `kubectl debug`
//! waits for ever.

use serde_json::{Value, json};

use super::{ephemeral, start};
use crate::Object;
use crate::fields::{ContainerStatus, Field, Json, PodSpec, PodStatus};
use crate::pod::status::containers;
use crate::pod::{Observed, Task, has_debug_container};

const EPHEMERAL: Field = PodStatus::ephemeralContainerStatuses;

/// Adds a status for each ephemeral container that was refused, can never start, or was lost with
/// an earlier host pod.
pub(crate) fn add_refused(observed: &Observed, pod: &Object, host: &Object, status: &mut Value) {
    for container in pod.spec[PodSpec::ephemeralContainers].items() {
        let name = container.name();
        let shown = pod.status[EPHEMERAL].named(name).cloned();
        let entry = if ephemeral::refusal(pod, name).is_some() {
            shown
        } else if has_debug_container(host, name) {
            let reported = status[EPHEMERAL].named(name).unwrap_or(&Value::Null);
            let failure = start::failure(pod, host, container, reported);
            failure.map(|failure| ephemeral::refused_status(container, &failure, true))
        } else if ephemeral::ran_before(host, name) {
            // A restore may have taken the pod back to before the container had a status.
            let mut entry = shown.unwrap_or_else(|| ephemeral::status(container, &json!({})));
            containers::end(&mut entry);
            Some(entry)
        } else {
            let problem = observed.problem(&Task::Debug(name.to_owned()));
            problem
                .map(|problem| {
                    ephemeral::refused_status(container, &problem.refusal, problem.for_good)
                })
                .or(shown)
        };
        if let Some(entry) = entry {
            let list = status[EPHEMERAL].list();
            list.retain(|other| other[ContainerStatus::name] != name);
            list.push(entry);
        }
    }
}

/// Ends each debug container that came after its pod had finished and left the host.
pub(super) fn add_too_late(pod: &Object, status: &mut Value) {
    let containers = pod.spec[PodSpec::ephemeralContainers].elements();
    for container in
        containers.filter(|container| pod.status[EPHEMERAL].named(container.name()).is_none())
    {
        if let Err(refusal) = start::check(pod, pod, container) {
            status[EPHEMERAL]
                .list()
                .push(ephemeral::refused_status(container, &refusal, true));
        }
    }
}

#[test]
fn debug_container_of_an_earlier_host_pod_ends_even_if_it_shows_no_status() {
    use crate::testing::{host_pod, pod};

    let original =
        pod(&json!({"spec": {"ephemeralContainers": [{"name": "debug", "image": "busybox"}]}}));
    let adopted = json!({"podsyncer.dev/adopted": r#"{"debugged":["debug"]}"#});
    let host = host_pod(
        &pod(&json!({})),
        &json!({"metadata": {"annotations": adopted}}),
    );
    let mut status = json!({});
    add_refused(&Observed::default(), &original, &host, &mut status);
    assert_eq!(
        status["ephemeralContainerStatuses"][0]["state"]["terminated"]["reason"],
        "ContainerStatusUnknown"
    );
}
