//! Keeps a kubelet from restarting a container, or calling it ready, while it waits.

use serde::Deserialize;
use serde_json::{Value, json};

use super::INSTALLED;
use crate::fields::{Container, ContainerPort, EnvVar, Exec, HttpGet, Json, Probe};
use crate::pod::helper;

const PROBE_PERIOD: i64 = 2;
/// The time that a probe is given to start a process in the container.
const EXEC_SECONDS: i64 = 5;

/// A kubelet runs no other probe, and calls no container ready, until the startup probe has passed.
pub(super) fn hold(container: &mut Value, id: &str, seconds: i64) {
    let mut probe = first(container).cloned().unwrap_or_else(
        || json!({"exec": {}, "periodSeconds": PROBE_PERIOD, "timeoutSeconds": EXEC_SECONDS}),
    );
    let is_own = !container[Container::startupProbe].is_null();
    let delay = if is_own {
        0
    } else {
        number(&probe.remove(Probe::initialDelaySeconds), 0)
    };
    // Any probe might pass with no program running: a command by itself, and a connection if a
    // sidecar takes it.
    if let Some(command) = as_command(container, &probe) {
        probe.remove(Probe::httpGet);
        probe.remove(Probe::tcpSocket);
        probe[Probe::exec] = json!({"command": command});
        probe[Probe::timeoutSeconds] = (number(&probe[Probe::timeoutSeconds], 1) + EXEC_SECONDS)
            .min(i32::MAX.into())
            .into();
    }
    if let Some(exec) = probe.lookup_mut(Probe::exec) {
        exec[Exec::command]
            .list()
            .splice(..0, [INSTALLED, "started", id].map(Value::from));
    }
    let period = number(&probe[Probe::periodSeconds], 10).max(1);
    let failures =
        number(&probe[Probe::failureThreshold], 3) + (seconds + delay + period - 1) / period;
    probe[Probe::failureThreshold] = failures.min(i32::MAX.into()).into();
    container[Container::startupProbe] = probe;
}

/// The helper's command that does what an HTTP or TCP probe does. None for a probe that it can't
/// stand in for.
fn as_command(container: &Value, probe: &Value) -> Option<Value> {
    let (action, is_http) = match probe.lookup(Probe::httpGet) {
        Some(action) => (action, true),
        None => (probe.lookup(Probe::tcpSocket)?, false),
    };
    let named = container[Container::ports].named(action[HttpGet::port].text());
    let port = named
        .map_or(&action[HttpGet::port], |port| {
            &port[ContainerPort::containerPort]
        })
        .as_u64()?;
    (action[HttpGet::host].is_blank() && action[HttpGet::protocol].is_blank()).then_some(())?;
    let mut words = vec![INSTALLED.to_owned(), "probe".into(), port.to_string()];
    if is_http {
        let scheme = action[HttpGet::scheme]
            .as_str()
            .unwrap_or("HTTP")
            .to_lowercase();
        words.extend([
            scheme,
            action[HttpGet::path].text().trim_start_matches('/').into(),
        ]);
        let headers = action[HttpGet::httpHeaders].elements();
        words.extend(
            headers
                .flat_map(|header| [header.name(), header[EnvVar::value].text()])
                .map(String::from),
        );
    }
    Some(helper::literal(&words.iter().map(String::as_str).collect::<Vec<_>>()).collect())
}

/// Whether the probe that ends the hold stays the kubelet's, so that something else could answer it
/// during the wait.
pub(super) fn is_unguarded(container: &Value) -> bool {
    first(container).is_some_and(|probe| {
        probe.lookup(Probe::exec).is_none() && as_command(container, probe).is_none()
    })
}

/// The container's own probe that must pass before any other runs. The wait may use up a liveness
/// probe's initial delay, so the program is instead left alone until that probe first passes.
fn first(container: &Value) -> Option<&Value> {
    let is_delayed = |probe: &&Value| number(&probe[Probe::initialDelaySeconds], 0) > 0;
    let own = Some(&container[Container::startupProbe]).filter(|probe| !probe.is_null());
    own.or(container
        .lookup(Container::livenessProbe)
        .filter(is_delayed))
}

/// The API's numbers have 32 bits, so sums of a few can't overflow.
fn number(value: &Value, default: i64) -> i64 {
    i32::deserialize(value).map_or(default, i64::from)
}
