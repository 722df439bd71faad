//! A debug container's standard input: it ends with the user's pipe, and is not left open for ever.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fields::{Container, Json, PodSpec};
use crate::{Config, Object, marks};

/// Has the end of piped input reach the container. Without this a runtime keeps the input open, and
/// cuts off the output instead.
/// <https://github.com/containerd/containerd/blob/v1.7.27/pkg/cri/io/container_io.go>
pub(super) fn close_with_pipe(container: &mut Value) {
    if container[Container::stdin] == true && container[Container::tty] != true {
        container[Container::stdinOnce] = true.into();
    }
}

fn is_interactive(host: &Object, name: &str) -> bool {
    let container = host.spec[PodSpec::ephemeralContainers].named(name);
    container.is_some_and(|it| it[Container::stdin] == true)
}

/// When an interactive debug container that started at this time will have been left alone for too
/// long.
pub(super) fn abandoned_at(
    config: &Config,
    host: &Object,
    name: &str,
    started: Timestamp,
) -> Option<Timestamp> {
    let limit = config.debug.max_unattended?;
    let seen = ["attach", "exec"].into_iter().filter_map(|action| {
        let mark = host.metadata.annotation(&marks::session(action, name))?;
        mark.parse::<Timestamp>().ok()
    });
    let last = seen.fold(started, Timestamp::max);
    last.checked_add(limit)
        .ok()
        .filter(|_| is_interactive(host, name))
}

/// How often an open session must say that it is there, if its container would be ended otherwise.
pub fn heartbeat(config: &Config, host: &Object, name: &str) -> Option<Duration> {
    let limit = config.debug.max_unattended?;
    is_interactive(host, name).then(|| limit.unsigned_abs() / 4)
}

/// The merge patch by which it says so. The mark is on the host, where every replica reads it and no
/// tenant can write it.
pub fn presence(host: &Object, action: &str, name: &str, now: Timestamp) -> Value {
    let annotations = json!({marks::session(action, name): now.to_string()});
    json!({"metadata": {"uid": host.metadata.uid, "annotations": annotations}})
}
