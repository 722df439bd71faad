//! The pods that `kubectl debug --copy-to` makes.
//!
//! kubectl marks none as such. A copy is taken to be a pod that no controller owns, with a container
//! that has one of the options or a name that kubectl made up.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::options::{self, HOLD, invalid, time_limit};
use super::{check_image, hold, inherit, input};
use crate::fields::{Container, Json, PodSpec, PodStatus};
use crate::pod::facts::{containers, is_debugger_of_copy};
use crate::pod::{PodStep, PodView, StopAttempt, StopMethod};
use crate::{Config, Deletion, Object, Refusal, marks};

/// kubectl adds five characters of the alphabet below, which spells no word.
/// <https://github.com/kubernetes/apimachinery/blob/v0.34.3/pkg/util/rand/rand.go>
const GENERATED: &str = "debugger-";
const ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";
const NEW_CONTAINER: &str = "leave out --container, and give --image";
const LONGEST_GRACE_SECONDS: i64 = 30;

/// The CEL condition under which a new pod may be a copy. Other pods then cost the webhook no call.
pub(crate) fn condition() -> String {
    let prefix = options::PREFIX;
    format!(
        "!has(object.metadata.ownerReferences) && object.spec.containers.exists(c, \
         c.name.startsWith('{GENERATED}') || has(c.env) && c.env.exists(e, e.name.startsWith('{prefix}')))"
    )
}

/// The container that `kubectl debug` added or changed, if the pod is a copy.
pub fn debugger(pod: &Object) -> Option<&Value> {
    let is_generated = |name: &str| {
        name.strip_prefix(GENERATED)
            .is_some_and(|it| it.len() == 5 && it.chars().all(|c| ALPHABET.contains(c)))
    };
    pod.spec[PodSpec::containers]
        .elements()
        .rfind(|it| is_generated(it.name()) || options::first(it).is_some())
        // With `--keep-labels`, a ReplicaSet may adopt the copy at once.
        .filter(|it| pod.metadata.owner_references.is_empty() || holds(it))
}

fn holds(container: &Value) -> bool {
    container[Container::env].named(HOLD).is_some()
}

/// Refuses to hold a new copy if `--container` has named one of the application's own that looks
/// [added](is_added), and so would run. Only the pod that was copied, among `others`, shows that.
pub fn check_source(
    pod: &Object,
    mut others: impl Iterator<Item = Arc<Object>>,
) -> Result<(), Refusal> {
    let Some(carrier) = debugger(pod).filter(|it| holds(it) && is_added(pod, it)) else {
        return Ok(());
    };
    let names = |pod: &Object| {
        containers(&pod.spec)
            .map(|it| it.name().to_owned())
            .collect::<Vec<_>>()
    };
    let is_source = |other: Arc<Object>| debugger(&other).is_none() && names(&other) == names(pod);
    if others.any(is_source) {
        let name = carrier.name();
        return Err(invalid(
            HOLD,
            &format!("{name:?} is the application's own container; {NEW_CONTAINER}"),
        ));
    }
    Ok(())
}

/// Whether the [`debugger`] is a new container. With `--container`, it may be the application's.
pub(super) fn is_added(pod: &Object, debugger: &Value) -> bool {
    let is_last = matches!(
        pod.spec[PodSpec::containers].items(),
        [_, .., last] if last.name() == debugger.name()
    );
    // Its one mount is then the service account's token.
    let is_bare = debugger[Container::ports].is_blank()
        && debugger[Container::envFrom].is_blank()
        && debugger[Container::volumeMounts].items().len() <= 1;
    is_last && (is_debugger_of_copy(debugger) || inherit::source(debugger).is_some() || is_bare)
}

/// Checks a copy's options, and gives them their effect on the host pod.
pub(super) fn translate(config: &Config, pod: &Object, host: &mut Object) -> Result<(), Refusal> {
    if pod.spec[PodSpec::initContainers].elements().any(holds) {
        return Err(invalid(
            HOLD,
            &format!("it has no effect in an init container; {NEW_CONTAINER}"),
        ));
    }
    let Some(debugger) = debugger(pod) else {
        return Ok(());
    };
    options::ttl(debugger)?;
    inherit::asked(config, debugger)?;
    if is_added(pod, debugger) {
        check_image(config, debugger[Container::image].text())?;
    }
    host.metadata.annotate(marks::DEBUGGER, debugger.name());
    let all = host.spec.items_mut(PodSpec::containers);
    if let Some(container) = all.iter_mut().find(|it| it.name() == debugger.name()) {
        input::close_with_pipe(container);
    }
    hold::apply(config, pod, debugger, &mut host.spec)
}

/// What the author of a new pod should know about the options in it.
pub(super) fn warnings(config: &Config, pod: &Object) -> Vec<Refusal> {
    let Some(debugger) = debugger(pod) else {
        let misplaced = containers(&pod.spec).find_map(options::first);
        let cause = "it has an effect only in a debug container, or in a copy that --copy-to makes";
        return Vec::from_iter(misplaced.map(|name| invalid(name, cause)));
    };
    let has_options = options::first(debugger).is_some();
    let replaced = (has_options && !is_added(pod, debugger)).then(|| {
        let message = format!(
            "if {:?} is the application's container, --env has replaced all its variables; {NEW_CONTAINER}",
            debugger.name()
        );
        Refusal::new(Refusal::INVALID_VARIABLE, message)
    });
    options::unknown(debugger)
        .chain(options::capped(config, debugger))
        .chain(inherit::check(config, debugger).err())
        .chain(replaced)
        .chain(hold::warning(config, pod, debugger))
        .collect()
}

/// The name of the debugger, if a host pod was made as a copy.
pub fn marked(host: &Object) -> Option<&str> {
    host.metadata.annotation(marks::DEBUGGER)
}

/// When a copy is due to be deleted.
pub(crate) fn deadline(config: &Config, pod: &Object, host: &Object) -> Option<Timestamp> {
    let debugger = pod.spec[PodSpec::containers].named(marked(host)?)?;
    let started: Timestamp = host.status[PodStatus::startTime].text().parse().ok()?;
    // A kubelet rounds the start down to a second.
    let limit = time_limit(config, debugger)? + SignedDuration::from_secs(1);
    started.checked_add(limit).ok()
}

/// The step that deletes a copy, now or later.
pub(super) fn step(view: &PodView, pod: &Object, host: &Object) -> Option<PodStep> {
    let deadline = deadline(view.config, pod, host).filter(|_| !pod.metadata.is_deleting())?;
    if view.now < deadline {
        return Some(PodStep::RequeueAt(deadline));
    }
    let own = pod.spec[PodSpec::terminationGracePeriodSeconds].as_i64();
    let grace = own.unwrap_or(i64::MAX).clamp(1, LONGEST_GRACE_SECONDS);
    let deletion = Deletion::of(
        &pod.metadata,
        "it is a debug copy, and its time limit has passed",
    );
    let message = "this copy's time limit has passed; podsyncer is deleting it";
    Some(PodStep::Stop(StopAttempt {
        container: marked(host)?.into(),
        method: StopMethod::DeleteCopy(deletion.within(Some(grace))),
        event: Some(Refusal::new("DebugCopyExpired", message)),
        patience: SignedDuration::ZERO,
    }))
}

#[cfg(test)]
mod tests;
