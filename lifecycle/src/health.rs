//! What is wrong with a tenant, as far as the host's objects show it. `list` and `doctor` share this
//! judgement, which makes no call and reads no clock.

mod backups;
pub(crate) mod pod;
mod quota;
pub(crate) mod reader;
pub(crate) mod survey;
#[cfg(test)]
pub(crate) mod tests;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use syncer::inspect::{Finding, Verdict};
use translate::json::Json;
use translate::marks::{self, COMPONENT};
use translate::setup::Progress;
use translate::sleep::{self, State};

use self::survey::Release;
use crate::objects::{Metadata, parsed};
use crate::trouble::{self, Trouble};

pub(crate) const STORE_FIX: &str = "raise the control plane's memory limits, from which etcd's quota follows, or have \
    the tenant delete objects; a running syncer then lets writes through again";
pub(crate) const NO_DNS_FIX: &str = "set dns.enabled, or have the tenant install a server";

/// How bad a problem is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// Something does not work.
    Failure,
    /// All works, but the operator should know.
    Warning,
}

/// One thing that is wrong.
#[derive(Debug, Serialize)]
pub struct Problem {
    /// The name of `doctor`'s check.
    pub check: &'static str,
    /// How bad it is.
    pub severity: Severity,
    /// A few words, for a table.
    pub summary: String,
    /// What was seen.
    pub message: String,
    /// What to do. A step that destroys something never comes first.
    pub fix: String,
}

impl From<Problem> for Finding {
    fn from(problem: Problem) -> Self {
        Self {
            check: problem.check.into(),
            seen: problem.message,
            verdict: match problem.severity {
                Severity::Failure => Verdict::Failure(problem.fix),
                Severity::Warning => Verdict::Warning(problem.fix),
            },
        }
    }
}

/// The failures, and then the warnings. What the caller may not read is taken to be well.
pub(crate) fn judge(release: &Release, now: Timestamp) -> Vec<Problem> {
    let mut problems = Vec::new();
    if release.syncer.is_some() {
        problems.extend(restore(release));
        problems.extend(permissions(release));
        problems.extend(control_plane(release));
        problems.extend(syncer(release));
        problems.extend(store(release));
        problems.extend(setup(release));
        problems.extend(dns(release));
        problems.extend(backups::judge(release, now));
        problems.extend(quota::judge(release));
        problems.extend(memory_kills(release));
        problems.extend(expiry(release, now));
    } else {
        problems.extend(unfinished(release));
        problems.extend(abandoned(release));
    }
    problems.sort_by_key(|problem| problem.severity);
    problems
}

impl Release {
    pub(crate) fn sleep_state(&self) -> State {
        self.control_plane
            .as_ref()
            .map_or(State::Awake, |set| State::of(&parsed(set)))
    }

    pub(crate) fn is_restoring(&self) -> bool {
        let is_marked = |syncer: &Value| !syncer.annotation(marks::RESTORING).is_empty();
        self.syncer.as_ref().is_some_and(is_marked)
    }

    /// The worst that keeps a pod from being ready, among the components that are `chosen`.
    pub(crate) fn trouble(&self, is_chosen: impl Fn(&str) -> bool) -> Option<Trouble> {
        self.own_pods
            .iter()
            .filter(|pod| is_chosen(pod.label(COMPONENT)))
            .filter_map(trouble::of)
            .max_by_key(|it| it.is_lasting)
    }

    /// The arguments that name it in a command.
    fn arguments(&self) -> String {
        if self.namespace == self.name {
            self.name.clone()
        } else {
            format!("{} -n {}", self.name, self.namespace)
        }
    }

    fn upgrade(&self) -> String {
        format!("`podsyncer upgrade {}`", self.arguments())
    }

    fn logs(&self, kind: &str, workload: &Value) -> String {
        format!(
            "read `kubectl -n {} logs {kind}/{} --all-containers`",
            self.namespace,
            workload.object_name()
        )
    }
}

/// How many of a Deployment's or StatefulSet's pods are ready.
pub(crate) fn ready(workload: &Value) -> u64 {
    workload["status"]["readyReplicas"].as_u64().unwrap_or(0)
}

/// The same in words.
pub(crate) fn readiness(workload: &Value) -> String {
    let all = workload["status"]["replicas"].as_u64().unwrap_or(0);
    format!("{} of {all} pods are ready", ready(workload))
}

fn restore(release: &Release) -> Option<Problem> {
    release.is_restoring().then(|| Problem {
        check: "restore",
        severity: Severity::Failure,
        summary: "restore unfinished".into(),
        message: "a restore is under way or was cut off".into(),
        fix: format!(
            "wait if somebody is running it; otherwise `podsyncer restore {} --from FILE` finishes it",
            release.arguments()
        ),
    })
}

/// A syncer that has lost its rights stays ready for as long as its watches last.
fn permissions(release: &Release) -> Option<Problem> {
    let missing = release.missing_grants.join(" and ");
    (!missing.is_empty()).then(|| Problem {
        check: "host permissions",
        severity: Severity::Failure,
        summary: format!("no {missing}"),
        message: format!("the syncer has lost its {missing}, so it can sync nothing"),
        fix: format!("{} puts that back", release.upgrade()),
    })
}

fn control_plane(release: &Release) -> Option<Problem> {
    let set = release.control_plane.as_ref()?;
    let trouble = release.trouble(|component| component == "control-plane");
    let message = match (release.sleep_state(), trouble) {
        (State::Asleep, _) => return None,
        (State::Waking, Some(trouble)) if !trouble.is_lasting => return None,
        (_, Some(trouble)) => trouble.text,
        (state, None) if state == State::Waking || ready(set) > 0 => return None,
        (_, None) => readiness(set),
    };
    Some(Problem {
        check: "control plane",
        severity: Severity::Failure,
        summary: "control plane not ready".into(),
        message,
        fix: format!(
            "{}; {} changes the values",
            release.logs("statefulset", set),
            release.upgrade()
        ),
    })
}

fn syncer(release: &Release) -> Option<Problem> {
    let deployment = release.syncer.as_ref()?;
    let message = match release.trouble(|component| component == "syncer") {
        Some(trouble) => trouble.text,
        None if ready(deployment) > 0 => return None,
        None => readiness(deployment),
    };
    Some(Problem {
        check: "syncer",
        severity: Severity::Failure,
        summary: "syncer not ready".into(),
        message,
        fix: format!(
            "{}; {} changes the values",
            release.logs("deployment", deployment),
            release.upgrade()
        ),
    })
}

fn store(release: &Release) -> Option<Problem> {
    let cause = release
        .own_pods
        .iter()
        .map(|pod| pod.annotation(marks::STORE_FULL))
        .find(|cause| !cause.is_empty())?;
    Some(Problem {
        check: "store",
        severity: Severity::Failure,
        summary: "etcd full".into(),
        message: format!("this cluster's store is full: {cause}"),
        fix: STORE_FIX.into(),
    })
}

fn setup(release: &Release) -> Option<Problem> {
    let set = parsed(release.control_plane.as_ref()?);
    let Progress::Failing(problem) = Progress::of(&set.metadata) else {
        return None;
    };
    Some(Problem {
        check: "manifests",
        severity: Severity::Failure,
        summary: "manifests not applied".into(),
        message: problem.message,
        fix: format!(
            "correct the value manifests with {}, or mend what refuses the object; the syncer keeps trying",
            release.upgrade()
        ),
    })
}

/// The copy of the Service `kube-dns` says which pods serve it, whoever installed them.
fn dns(release: &Release) -> Option<Problem> {
    let service = release
        .dns
        .as_ref()
        .filter(|_| release.sleep_state() == State::Awake)?;
    // The syncer keeps the address reserved, with a Service that is nobody's copy.
    if service.annotation(marks::UID).is_empty() {
        return Some(Problem {
            check: "DNS",
            severity: Severity::Warning,
            summary: "no DNS".into(),
            message: "the virtual cluster has no Service kube-dns".into(),
            fix: NO_DNS_FIX.into(),
        });
    }
    let selector = &service["spec"]["selector"];
    let mut pods = release.pods.as_ref()?.iter();
    let is_down = !selector.is_blank() && !pods.any(|pod| pod.is_ready() && pod.matches(selector));
    is_down.then(|| Problem {
        check: "DNS",
        severity: Severity::Failure,
        summary: "DNS down".into(),
        message: "the Service kube-system/kube-dns has no ready pod".into(),
        fix: format!(
            "look at the pods in the virtual kube-system; {} applies CoreDNS again",
            release.upgrade()
        ),
    })
}

/// A container may run for a while between two kills, and look well.
fn memory_kills(release: &Release) -> impl Iterator<Item = Problem> {
    let is_server = |pod: &&Value| matches!(pod.label(COMPONENT), "control-plane" | "syncer");
    release.own_pods.iter().filter(is_server).flat_map(|pod| {
        trouble::memory_kills(pod).map(|message| Problem {
            check: "memory",
            severity: if pod.is_ready() {
                Severity::Warning
            } else {
                Severity::Failure
            },
            summary: "OOMKilled".into(),
            message,
            fix: format!(
                "raise that container's resources.limits.memory with {}",
                release.upgrade()
            ),
        })
    })
}

fn expiry(release: &Release, now: Timestamp) -> Option<Problem> {
    let time = sleep::expired(&parsed(release.control_plane.as_ref()?), now)?;
    Some(Problem {
        check: "expiry",
        severity: Severity::Warning,
        summary: "expired".into(),
        message: format!("it expired at {time}, and does not wake"),
        fix: format!(
            "`podsyncer extend {} --ttl 8h` keeps it; otherwise `podsyncer delete --expired` removes it",
            release.arguments()
        ),
    })
}

/// An install that failed at its hook has nothing else.
fn unfinished(release: &Release) -> Option<Problem> {
    let hook = release.hook.as_ref()?;
    let message = match release.trouble(|component| component == "keys") {
        Some(trouble) => trouble.text,
        None if hook["status"].is_true("Failed") => {
            format!("the Job {} failed", hook.object_name())
        }
        None => return None,
    };
    Some(Problem {
        check: "install",
        severity: Severity::Failure,
        summary: "install unfinished".into(),
        message,
        fix: format!(
            "{}, and run `podsyncer create {}` again",
            release.logs("job", hook),
            release.arguments()
        ),
    })
}

/// `helm uninstall` leaves the tenant's pods running.
fn abandoned(release: &Release) -> Option<Problem> {
    let pods = release.pods.iter().flatten();
    let count = pods.filter(|pod| !pod.is_finished()).count();
    let arguments = release.arguments();
    let mend = format!(
        "`podsyncer create {arguments} --reuse-data` brings the tenant back; if it is retired, `podsyncer delete \
         {arguments}` ends them"
    );
    (count > 0).then(|| Problem {
        check: "release",
        severity: Severity::Warning,
        summary: "pods without a release".into(),
        message: format!("it has no release, and {count} of its pods still run"),
        fix: if release.is_unmanaged {
            format!("nothing, if its syncer runs without the chart. Otherwise {mend}")
        } else {
            mend
        },
    })
}
