//! Ends a debug container, for which Kubernetes has no API.
//!
//! A script that runs in the container signals the processes of its own cgroup, and no others. If
//! the image has no shell, the helper does the same from another ephemeral container. Neither can
//! kill process 1 of a container that has its own PID namespace: the kernel ignores even SIGKILL
//! from inside. So there a shell is made process 1, where the command is known, and it exits when
//! its child does.
//! <https://github.com/kubernetes/kubernetes/issues/84764>
//!
//! A time limit needs no stored state: it is in the container's immutable spec, and the start is in
//! the host pod's status.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::options::time_limit;
use super::{deadline, ephemeral, input, outsider, running, stated_user};
use crate::config::debug::Unstoppable;
use crate::fields::{Container, ContainerStatus, DebugContainer, Json, PodSpec, Security};
use crate::marks::STOP_DEBUG;
use crate::pod::facts::status_of;
use crate::pod::{PodStep, PodView, StopAttempt, StopMethod, helper, is_finished};
use crate::{Config, Deletion, Object, Refusal, digest};

const EVICTION_GRACE_SECONDS: i64 = 30;
/// In the annotation: every debug container.
const ALL: &str = "*";

pub(super) const SHELL: &str = "sh";
const SCRIPT: &str = include_str!("stop.sh");
/// On a terminal the child must be in the foreground, or Ctrl-C would not reach it.
const PARENT_ON_TERMINAL: &str = r#"trap : INT; "$@"; exit $?"#;
/// Elsewhere the parent passes SIGTERM on, so that a pod that is deleted does not wait out its
/// grace period. A signal cuts `wait` short, so the parent waits again after each. That gives 127
/// if the wait before it did collect the child.
const PARENT: &str = concat!(
    r#"exec 3<&0; "$@" <&3 3<&- & trap 't=1; kill $! 2>&-' TERM; "#,
    r#"while t=; wait $!; w=$?; [ $w = 127 ] || c=$w; [ "$t" ]; do :; done; exit ${c:-127}"#,
);

/// The attempts so far to end the debug containers of one host pod.
#[derive(Clone, Default)]
pub struct Attempts(BTreeMap<String, Tried>);

#[derive(Clone, Copy, Default)]
struct Tried {
    count: u32,
    /// Until when the last has to take effect.
    until: Timestamp,
}

impl Attempts {
    /// No attempt.
    pub const NONE: &Self = &Self(BTreeMap::new());

    /// Notes one, which has until this time to take effect.
    pub fn note(&mut self, container: &str, until: Timestamp) {
        let tried = self.0.entry(container.into()).or_default();
        *tried = Tried {
            count: tried.count + 1,
            until,
        };
    }
}

/// Whether a container's process 1 is another container's.
fn shares_processes(pod: &Object, container: &Value) -> bool {
    !container[DebugContainer::targetContainerName].is_blank()
        || [PodSpec::shareProcessNamespace, PodSpec::hostPID]
            .iter()
            .any(|&field| pod.spec[field] == true)
}

/// The shell that becomes process 1 of a container, if it needs one and can have one. Without a
/// time limit it gets one only if its own command proves that the image has a shell.
fn parent<'a>(config: &Config, pod: &Object, container: &'a Value) -> Option<&'a str> {
    let program = container[Container::command][0]
        .as_str()
        .filter(|_| !shares_processes(pod, container))?;
    if is_shell(program) {
        Some(program)
    } else {
        time_limit(config, container).map(|_| SHELL)
    }
}

fn is_shell(program: &str) -> bool {
    matches!(
        program.rsplit('/').next(),
        Some("sh" | "ash" | "bash" | "dash")
    )
}

fn is_stoppable(config: &Config, pod: &Object, container: &Value) -> bool {
    shares_processes(pod, container) || parent(config, pod, container).is_some()
}

/// Gives a target to a container that has a time limit, and whose image may have no shell. Only
/// from a process namespace that it shares can the helper end such a container. Returns a warning.
pub fn aim(config: &Config, pod: &Object, container: &mut Value) -> Option<Refusal> {
    time_limit(config, container)?;
    if shares_processes(pod, container) || is_shell(container[Container::command][0].text()) {
        return None;
    }
    // One that is not ready may be in a crash loop, and would take the debug container with it.
    let names = pod.spec[PodSpec::containers].elements().map(Json::name);
    let ready = names.filter(|name| status_of(pod, name)[ContainerStatus::ready] == true);
    let target = ready.min_by_key(|name| Some(*name) != super::inherit::source(container))?;
    container[DebugContainer::targetContainerName] = target.into();
    let message = format!(
        "so that its time limit can end it, this container shares the processes of {target:?}, and ends if that restarts; \
         to keep them apart, run a shell, as in -- sh"
    );
    Some(Refusal::new("DebugContainerTarget", message))
}

/// Puts the parent shell in front of a container's command.
pub(crate) fn wrap(config: &Config, pod: &Object, container: &mut Value) {
    if let Some(shell) = parent(config, pod, container).map(str::to_owned) {
        let script = if container[Container::tty] == true {
            PARENT_ON_TERMINAL
        } else {
            PARENT
        };
        container[Container::command]
            .list()
            .splice(..0, helper::literal(&[&shell, "-c", script, "podsyncer"]));
    }
}

const UNSTOPPABLE: &str = "podsyncer may be unable to end this container: with no --target and no command, its image's \
    own program is process 1, which can't be killed";
const ADVICE: &str = "name a command such as -- sh";

/// Refuses a new container that would be ended at once, or that might outlive its limit.
pub(super) fn check(config: &Config, pod: &Object, container: &Value) -> Result<(), Refusal> {
    if is_requested(pod, container.name()) {
        return Err(Refusal::new(
            Refusal::CANNOT_START,
            format!("the pod's annotation {STOP_DEBUG} includes this container"),
        ));
    }
    let is_refused = config.debug.unstoppable == Unstoppable::Refuse;
    unstoppable(config, pod, container)
        .filter(|_| is_refused)
        .map_or(Ok(()), Err)
}

/// What a time limit may fail to do for a new container, or may cost it.
pub(super) fn warning(config: &Config, pod: &Object, container: &Value) -> Option<Refusal> {
    let program = container[Container::command][0].text();
    let evicts = config.debug.unstoppable == Unstoppable::Evict;
    time_limit(config, container).filter(|_| !is_shell(program))?;
    let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let odd_name = container[Container::env]
        .elements()
        .map(Json::name)
        .find(|name| !is_plain(name));
    let message = match (shares_processes(pod, container), odd_name) {
        (true, _) if config.helper_image.is_none() && (evicts || !program.is_empty()) => {
            let otherwise = if evicts {
                "the whole pod is evicted"
            } else {
                "it outlives its time limit"
            };
            format!(
                "with no --helper-image, podsyncer can end this container only if its image has sh; otherwise {otherwise}"
            )
        }
        (false, Some(name)) if !program.is_empty() => {
            format!(
                "for its time limit the command runs under sh, which may drop a variable such as {name}; run a shell of your own"
            )
        }
        _ => return unstoppable(config, pod, container),
    };
    Some(Refusal::new(Refusal::UNSUPPORTED, message))
}

/// Says that a new container is of the one kind that might outlive its limit whatever its image.
fn unstoppable(config: &Config, pod: &Object, container: &Value) -> Option<Refusal> {
    let limit = time_limit(config, container).filter(|_| !is_stoppable(config, pod, container))?;
    let consequence = match config.debug.unstoppable {
        Unstoppable::Warn => format!("it may run for longer than {limit:#}"),
        Unstoppable::Refuse => {
            format!("the operator requires that it can be ended after {limit:#}")
        }
        Unstoppable::Evict => {
            format!("if it does not end after {limit:#}, the whole pod is evicted")
        }
    };
    Some(Refusal::policy(format!(
        "{UNSTOPPABLE}; {consequence}; {ADVICE}"
    )))
}

fn requested(pod: &Object) -> impl Iterator<Item = &str> {
    pod.metadata
        .annotation(STOP_DEBUG)
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty())
}

/// Whether the annotation asks to end a container.
pub(super) fn is_requested(pod: &Object, name: &str) -> bool {
    requested(pod).any(|it| it == name || it == ALL)
}

/// Turns [`ALL`] into the names that it means now, so that the pod can be debugged again.
pub(super) fn spell_out(pod: &Object) -> Option<PodStep> {
    requested(pod).find(|name| *name == ALL)?;
    let names = pod.spec[PodSpec::ephemeralContainers].elements();
    let names: Vec<&str> = names.map(Json::name).collect();
    let annotations = json!({STOP_DEBUG: (!names.is_empty()).then(|| names.join(","))});
    let version = &pod.metadata.resource_version;
    let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
    Some(PodStep::Annotate(patch))
}

/// Reviews the names that a change adds to the annotation.
pub(crate) fn review(config: &Config, pod: &Object, old: &Object) -> Result<Vec<Refusal>, Refusal> {
    let containers = &pod.spec[PodSpec::ephemeralContainers];
    let mut warnings = Vec::new();
    for name in requested(pod).filter(|name| *name != ALL && !is_requested(old, name)) {
        let container = containers.named(name).ok_or_else(|| {
            let valid: Vec<&str> = containers.elements().map(Json::name).collect();
            let valid = if valid.is_empty() { "none".into() } else { valid.join(", ") };
            let message =
                format!("the annotation {STOP_DEBUG}: {name:?} is not a debug container; this pod has {valid}");
            Refusal::new(Refusal::INVALID, message)
        })?;
        if !is_stoppable(config, pod, container) {
            let message = format!(
                "podsyncer may be unable to end {name:?}: it has no --target, so its program is process 1, which can't \
                 be killed; an event on the pod will say so if it goes on"
            );
            warnings.push(Refusal::new(Refusal::UNSUPPORTED, message));
        }
    }
    Ok(warnings)
}

/// The next step for each running container that has a reason to end, now or later.
pub(crate) fn steps(
    view: &PodView,
    attempts: &Attempts,
    pod: &Object,
    host: &Object,
) -> Vec<PodStep> {
    let step = |(status, started): (&Value, Timestamp)| {
        let name = status.name();
        let deadline = deadline(view.config, Some(pod), name, started);
        let is_overdue = deadline.is_some_and(|deadline| deadline <= view.now);
        let abandoned = input::abandoned_at(view.config, host, name, started);
        let cause = match () {
            () if is_overdue => "its time limit has passed",
            () if is_requested(pod, name) => "the pod's annotation asks for that",
            () if ephemeral::refusal(pod, name).is_some() => "it was already shown as ended",
            () if abandoned.is_some_and(|at| at <= view.now) => "nobody is attached to it any more",
            () => {
                return deadline
                    .into_iter()
                    .chain(abandoned)
                    .min()
                    .map(PodStep::RequeueAt);
            }
        };
        let tried = attempts.0.get(name).copied().unwrap_or_default();
        if view.now < tried.until {
            return Some(PodStep::RequeueAt(tried.until));
        }
        let may_evict = is_overdue && view.config.debug.unstoppable == Unstoppable::Evict;
        Some(PodStep::Stop(attempt(
            view,
            host,
            status,
            tried.count,
            may_evict,
            cause,
        )))
    };
    running(host)
        .filter(|_| !is_finished(host))
        .filter_map(step)
        .collect()
}

/// The attempt that follows `tried` others: the script, then the other way that suits the
/// container, then the last resort.
fn attempt(
    view: &PodView,
    host: &Object,
    status: &Value,
    tried: u32,
    may_evict: bool,
    cause: &str,
) -> StopAttempt {
    let name = status.name();
    let container = host.spec[PodSpec::ephemeralContainers]
        .named(name)
        .unwrap_or(&Value::Null);
    let is_shared = shares_processes(host, container);
    let script = || {
        StopMethod::Exec(vec![
            SHELL,
            "-c",
            SCRIPT,
            "podsyncer",
            if is_shared { "shared" } else { "own" },
        ])
    };
    let (method, seconds) = match (
        tried % 3,
        helper_container(view.config, host, container, status),
    ) {
        (0, _) => (script(), 4),
        // Its image may have to be pulled.
        (1, Some(helper)) if is_shared => (StopMethod::Helper(helper), 45),
        (1, _) if container[Container::tty] == true && container[Container::stdin] == true => {
            (StopMethod::HangUp, 15)
        }
        (1, _) => (script(), 15),
        _ if may_evict => {
            let reason = "a debug container outlived its time limit, and could not be ended";
            // Not the pod's own grace period, which is the tenant's to choose.
            let grace = EVICTION_GRACE_SECONDS + view.extra_grace(&host.metadata);
            (
                StopMethod::Evict(
                    Deletion::if_unchanged(&host.metadata, reason).within(Some(grace)),
                ),
                grace,
            )
        }
        _ => (StopMethod::GiveUp, 300),
    };
    let event = match method {
        StopMethod::Evict(_) => Some((
            "DebugContainerEviction",
            "it did not end, so the pod is evicted",
        )),
        StopMethod::GiveUp => Some((
            "DebugContainerNotStopped",
            "it did not end, and runs until it exits or the pod is deleted",
        )),
        _ => (tried == 0).then_some(("DebugContainerStopping", "podsyncer is ending it")),
    };
    let event = event.map(|(reason, news)| {
        Refusal::new(reason, format!("debug container {name}: {cause}; {news}"))
    });
    StopAttempt {
        container: name.into(),
        method,
        event,
        patience: SignedDuration::from_secs(seconds),
    }
}

/// The helper, as an ephemeral container that sees this one's processes and may signal them. It
/// runs only once.
fn helper_container(
    config: &Config,
    host: &Object,
    container: &Value,
    status: &Value,
) -> Option<Value> {
    let (_, id) = status[ContainerStatus::containerID]
        .text()
        .split_once("://")?;
    let name = helper::name(&format!("stop-{}", digest::stable(&[id], 5)));
    config.helper_image.as_ref()?;
    let [user, _] = stated_user(host, container, status);
    let user = user.unwrap_or(0);
    let added: &[&str] = if user == 0 { &["KILL"] } else { &[] };
    let mut helper = outsider(config, &name, &["stop", id], user, added);
    // A runtime's AppArmor profile lets a process signal only those of the same profile, and a
    // privileged container has none.
    // https://github.com/containerd/containerd/blob/main/contrib/apparmor/template.go
    let context = &container[Container::securityContext];
    let profile = match &context[Security::appArmorProfile] {
        _ if context[Security::privileged] == true => json!({"type": "Unconfined"}),
        own => own.clone(),
    };
    helper[Container::securityContext].set(Security::appArmorProfile, profile);
    helper.set(
        DebugContainer::targetContainerName,
        container[DebugContainer::targetContainerName].clone(),
    );
    host.spec[PodSpec::ephemeralContainers]
        .named(&name)
        .is_none()
        .then_some(helper)
}
