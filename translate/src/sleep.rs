//! Whether a tenant is awake, and what comes next on its way to sleep or back.
//!
//! The state is on the control plane's StatefulSet, so that it changes in one write with the
//! replicas. Every patch carries the version that it was decided on. Any replica and any command
//! may therefore take any step, and whoever scales the StatefulSet up has woken the tenant.
//!
//! | State | Shown by | Ends when |
//! |---|---|---|
//! | Awake | No annotation | A command, the idle timer or the [`expiry`] writes one |
//! | Falling asleep | The annotation | No host pod is left |
//! | Asleep | The annotation, and no replicas | Anyone scales it up |
//! | Waking | The annotation says `stopped`, and there are replicas | A pod is ready |
//!
//! The API's Service selects a label, which the syncer gives its own pods before it stops the
//! control plane. So no object that Helm renders changes, except for the replicas.

mod expiry;
mod hold;
pub(crate) mod mark;
pub mod pods;
#[cfg(test)]
mod tests;
pub mod wake_order;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::expiry::{expired, expiry};
pub use self::hold::{ENTRANCES, Hold};
use crate::fields::{Json, SetSpec, SetStatus};
use crate::{Object, marks};

/// How long a pod may keep a tenant from falling asleep, besides its grace period.
const GIVE_UP: SignedDuration = SignedDuration::from_mins(5);

/// How often the time of an expiry is compared with the clock, which may be set meanwhile.
const CLOCK_CHECK: SignedDuration = SignedDuration::from_mins(1);

/// Where a tenant is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Everything runs.
    Awake,
    /// The control plane runs, and the tenant's pods are being stopped.
    FallingAsleep,
    /// Only the syncer runs.
    Asleep,
    /// The control plane is starting.
    Waking,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SleepMark {
    /// When the tenant began to fall asleep.
    since: Timestamp,
    /// Nobody asked for it, so a request calls it off.
    automatic: bool,
    /// The control plane was scaled to zero.
    stopped: bool,
}

fn record(set: &Object) -> Option<SleepMark> {
    set.metadata
        .annotation(marks::SLEEP)
        .map(|json| serde_json::from_str(json).unwrap_or_default())
}

impl State {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::Awake, Self::FallingAsleep, Self::Asleep, Self::Waking];

    /// The state that the control plane's StatefulSet shows.
    pub fn of(set: &Object) -> Self {
        match record(set) {
            None => Self::Awake,
            Some(_) if set.spec[SetSpec::replicas] == 0 => Self::Asleep,
            Some(SleepMark { stopped: true, .. }) => Self::Waking,
            Some(_) => Self::FallingAsleep,
        }
    }

    /// Whether there is no API server to talk to.
    pub fn lacks_api(self) -> bool {
        matches!(self, Self::Asleep | Self::Waking)
    }

    /// Its name in metrics and logs.
    pub fn as_label(self) -> &'static str {
        ["awake", "falling_asleep", "asleep", "waking"][self as usize]
    }
}

/// The control plane's replicas while it is awake.
pub fn replicas(set: &Object) -> u64 {
    let running = set.spec[SetSpec::replicas]
        .as_u64()
        .filter(|count| *count > 0);
    running
        .or_else(|| set.metadata.annotation(marks::REPLICAS)?.parse().ok())
        .unwrap_or(1)
}

/// Whether the StatefulSet's controller has acted on its spec. Until then, a ready pod may be about
/// to be deleted.
pub fn is_observed(set: &Object) -> bool {
    set.status[SetStatus::observedGeneration].as_i64() >= set.metadata.generation
}

/// How finely use is recorded: a tenant in use costs the host one write in this time.
pub fn resolution(after_idle: SignedDuration) -> SignedDuration {
    (after_idle / 10).clamp(SignedDuration::from_secs(1), SignedDuration::from_mins(5))
}

fn patch(set: &Object, annotations: &Value) -> Value {
    json!({"metadata": {"resourceVersion": set.metadata.resource_version, "annotations": annotations}})
}

fn recording(set: &Object, record: &SleepMark) -> Value {
    patch(set, &json!({marks::SLEEP: json!(record).to_string()}))
}

/// The merge patch with which an operator puts a tenant to sleep; none if it is on its way already.
pub fn ask_to_sleep(set: &Object, now: Timestamp) -> Option<Value> {
    let is_asked = record(set).is_some_and(|record| !record.automatic && !record.stopped);
    (State::of(set) != State::Asleep && !is_asked).then(|| {
        recording(
            set,
            &SleepMark {
                since: now,
                ..SleepMark::default()
            },
        )
    })
}

/// The merge patch that wakes a tenant; none if it is awake or on its way.
pub fn ask_to_wake(set: &Object, now: Timestamp) -> Option<Value> {
    if set.spec[SetSpec::replicas] == 0 {
        let mut patch = recording(
            set,
            &SleepMark {
                stopped: true,
                ..record(set).unwrap_or_default()
            },
        );
        patch["spec"] = json!({"replicas": replicas(set)});
        return Some(patch);
    }
    (State::of(set) == State::FallingAsleep).then(|| awake(set, now))
}

fn awake(set: &Object, now: Timestamp) -> Value {
    patch(set, &json!({marks::SLEEP: null, marks::LAST_USED: now}))
}

/// The merge patch by which a field `manager` gives up what it wrote in an object, if it wrote
/// anything. Otherwise Helm's next server-side apply of the replicas would be a conflict.
pub fn disowning(object: &Value, manager: &str) -> Option<Value> {
    let metadata = &object["metadata"];
    let is_ours = |entry: &&Value| entry["manager"] == manager;
    let (ours, others): (Vec<_>, Vec<_>) = metadata["managedFields"].elements().partition(is_ours);
    let owns_spec = ours
        .iter()
        .any(|entry| entry["fieldsV1"].get("f:spec").is_some());
    owns_spec.then(|| json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "managedFields": others}}))
}

/// What one replica knows.
#[derive(Clone, Copy)]
pub struct SleepView<'a> {
    /// The control plane's StatefulSet.
    pub set: &'a Object,
    /// How long an idle tenant stays awake; none for ever.
    pub after_idle: Option<SignedDuration>,
    /// When this replica last saw the tenant in use.
    pub last_used: Option<Timestamp>,
    /// When this replica started. It can't know of the use that an earlier one saw and had yet to
    /// record.
    pub started: Timestamp,
    /// Whether a request waits here for the API server.
    pub has_caller: bool,
    /// Whether a pod of the control plane is ready.
    pub is_serving: bool,
    /// Whether the tenant has pods on the host.
    pub has_pods: &'a dyn Fn() -> bool,
    /// Whether one of them is within its grace period.
    pub has_stopping_pods: &'a dyn Fn() -> bool,
    /// Whether a [`Hold`] applies; none until the virtual cluster's objects are known.
    pub is_held: &'a dyn Fn() -> Option<bool>,
    /// The time.
    pub now: Timestamp,
}

/// What to do next. Each patch is a merge patch for the StatefulSet.
#[derive(Debug, PartialEq)]
pub enum SleepStep {
    /// Nothing, until something changes or this much time has passed.
    Wait(Option<SignedDuration>),
    /// Send this patch.
    Patch(Value),
    /// Have the syncer take the API's requests, and then send this patch, which stops the control
    /// plane.
    Stop(Value),
    /// Send this patch, which calls the sleep off, since a pod can't be stopped.
    GiveUp(Value),
}

/// Decides the next step.
pub fn decide(view: &SleepView) -> SleepStep {
    let Some(time) = expiry(view.set) else {
        return while_unexpired(view);
    };
    let left = time.duration_since(view.now);
    if !left.is_positive() {
        return once_expired(view);
    }
    match while_unexpired(view) {
        SleepStep::Wait(pause) => SleepStep::Wait(Some(pause.unwrap_or(CLOCK_CHECK).min(left))),
        step => step,
    }
}

/// No hold, request or pod that won't stop keeps the control plane up.
fn once_expired(view: &SleepView) -> SleepStep {
    if let Some(patch) = ask_to_sleep(view.set, view.now) {
        return SleepStep::Patch(patch);
    }
    if State::of(view.set) == State::Asleep {
        return SleepStep::Wait(None);
    }
    match while_unexpired(view) {
        SleepStep::GiveUp(_) => stop(view.set),
        step => step,
    }
}

fn stop(set: &Object) -> SleepStep {
    let stopped = SleepMark {
        stopped: true,
        ..record(set).unwrap_or_default()
    };
    let mut patch = recording(set, &stopped);
    patch["spec"] = json!({"replicas": 0});
    SleepStep::Stop(patch)
}

fn while_unexpired(view: &SleepView) -> SleepStep {
    let set = view.set;
    let record = record(view.set).unwrap_or_default();
    let was_in_use =
        |(used, idle): (Timestamp, _)| record.automatic && record.since.duration_since(used) < idle;
    match State::of(set) {
        State::Awake => while_awake(view),
        State::FallingAsleep if view.last_used.zip(view.after_idle).is_some_and(was_in_use) => {
            SleepStep::Patch(awake(set, view.now))
        }
        // A CronJob may have begun a Job meanwhile.
        State::FallingAsleep if record.automatic && (view.is_held)() == Some(true) => {
            SleepStep::Patch(awake(set, view.now))
        }
        State::FallingAsleep if (view.has_pods)() => {
            let is_stuck =
                view.now.duration_since(record.since) > GIVE_UP && !(view.has_stopping_pods)();
            if is_stuck {
                SleepStep::GiveUp(awake(set, view.now))
            } else {
                SleepStep::Wait(Some(SignedDuration::from_millis(500)))
            }
        }
        State::FallingAsleep => stop(set),
        State::Asleep => ask_to_wake(set, view.now)
            .filter(|_| view.has_caller)
            .map_or(SleepStep::Wait(None), SleepStep::Patch),
        State::Waking if view.is_serving => SleepStep::Patch(awake(set, view.now)),
        State::Waking => SleepStep::Wait(None),
    }
}

/// Use is recorded even for a tenant that never sleeps by itself, since `list` shows it.
fn while_awake(view: &SleepView) -> SleepStep {
    let set = view.set;
    let resolution = resolution(view.after_idle.unwrap_or(SignedDuration::MAX));
    let recorded = set
        .metadata
        .annotation(marks::LAST_USED)
        .and_then(|time| time.parse().ok())
        .unwrap_or(Timestamp::UNIX_EPOCH);
    if let Some(used) = view
        .last_used
        .filter(|used| used.duration_since(recorded) > resolution)
    {
        return SleepStep::Patch(patch(set, &json!({marks::LAST_USED: used})));
    }
    // Another replica may have seen a use up to the resolution after the recorded one.
    let idle =
        (view.now.duration_since(recorded) - resolution).min(view.now.duration_since(view.started));
    let is_idle = view.after_idle.is_some_and(|after_idle| idle >= after_idle);
    if is_idle && view.is_serving && (view.is_held)() == Some(false) {
        return SleepStep::Patch(recording(
            set,
            &SleepMark {
                since: view.now,
                automatic: true,
                stopped: false,
            },
        ));
    }
    SleepStep::Wait(Some(resolution.min(SignedDuration::from_secs(10))))
}
