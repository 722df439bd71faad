//! The changes to a running pod that are sent to the host.

use serde_json::Value;

use super::create::patched::Patched;
use super::create::{host_metadata, security};
use super::facts::{CONTAINER_LISTS, HOST_CONDITIONS, is_gated};
use super::images;
use crate::diff::Diff;
use crate::fields::{
    Affinity, Condition, Container, Gate, Json, PodSpec, PodStatus, ResizeRule, Resources,
    Toleration, names,
};
use crate::tolerations::for_host;
use crate::{Config, Object, Refusal, Strings, marks};

/// Annotations that say how the host pod came to be, and so stay as they were written.
const RECORDS: [&str; 8] = [
    marks::DEBUGGER,
    marks::PATCHED,
    marks::PLACEMENT,
    marks::SENT_GATES,
    marks::VOLUME_SYNCS,
    marks::NEEDS,
    marks::STAND_IN,
    marks::ADOPTED,
];

/// The changes that go in one patch, under the name by which a refusal of them is remembered.
type Part = (&'static str, Diff);

/// Checks a change to this `part` of a pod that is on the host. The level may have been raised
/// since it was created: such a pod keeps running and can be relabelled, but gets no new code.
pub fn check_change(config: &Config, pod: &Object, part: &str) -> Result<(), Refusal> {
    let mut spec = if part == "images" {
        pod.spec.clone()
    } else {
        Value::Null
    };
    spec.remove(PodSpec::ephemeralContainers);
    security::check(
        config.level_in(&pod.metadata.namespace),
        &pod.metadata.annotations,
        &spec,
    )
}

/// Changes to the pod itself, in parts that the host may refuse one by one. Lifting a gate comes
/// last, so that the scheduler sees the rest.
pub(crate) fn general(
    config: &Config,
    namespace_labels: &Strings,
    pod: &Object,
    host: &Object,
) -> [Part; 5] {
    let patched = Patched::of(&host.metadata);
    let mut metadata = host_metadata(config, namespace_labels, pod, Some(host));
    patched.keep_metadata(&mut metadata, &host.metadata);
    let annotations = host.metadata.annotations.iter();
    for (key, value) in annotations {
        if RECORDS.contains(&key.as_str()) || marks::is_session(key) {
            metadata.annotate(key, value);
        }
    }
    let overdue = host.metadata.labels.get_key_value(marks::OVERDUE);
    metadata
        .labels
        .extend(overdue.map(|(key, value)| (key.clone(), value.clone())));
    let [mut images, mut deadline, mut tolerated, mut gates] =
        std::array::from_fn(|_| Diff::default());
    for (list, at, wanted, found) in
        pairs(pod, host).filter(|(_, _, wanted, _)| !patched.has_image(wanted))
    {
        let image = images::wanted(config, wanted, list, Some(host));
        images.compare(
            format_args!("/spec/{list}/{at}/image"),
            &image.into(),
            &found[Container::image],
        );
    }

    // A deadline can only be shortened, so a shorter one that the host set stands.
    let wanted = &pod.spec[PodSpec::activeDeadlineSeconds];
    let found = &host.spec[PodSpec::activeDeadlineSeconds];
    if wanted
        .as_i64()
        .is_some_and(|wanted| found.as_i64().is_none_or(|found| wanted < found))
    {
        deadline.compare("/spec/activeDeadlineSeconds", wanted, found);
    }

    // A toleration can't be taken from a pod, so one that it got under earlier rules stands.
    let found = &host.spec[PodSpec::tolerations];
    let (mut wanted, unsent): (Vec<Value>, Vec<Value>) = pod.spec[PodSpec::tolerations]
        .elements()
        .cloned()
        .partition(|toleration| found.items().contains(toleration));
    wanted.extend(for_host(config, &unsent));
    if !wanted
        .iter()
        .all(|toleration| found.items().contains(toleration))
    {
        tolerated.compare(
            "/spec/tolerations",
            &tolerations(&wanted, found.items()),
            found,
        );
    }

    if is_gated(host) {
        gated(pod, host, &mut gates);
    }
    let metadata = Diff::metadata(&metadata, &host.metadata);
    [
        ("metadata", metadata),
        ("images", images),
        ("deadline", deadline),
        ("tolerations", tolerated),
        ("gates", gates),
    ]
}

fn all(config: &Config, namespace_labels: &Strings, pod: &Object, host: &Object) -> Diff {
    let mut all = Diff::default();
    for (_, part) in general(config, namespace_labels, pod, host) {
        all.extend(part);
    }
    all.extend(resize(pod, host));
    all
}

/// The tenant's changes that the host pod lacks, because they were refused or are yet to be sent.
pub(crate) fn unsent(config: &Config, pod: &Object, host: &Object) -> Diff {
    // The namespace's labels are no change to the pod.
    let is_own = |pointer: &str| !pointer.starts_with("/metadata/labels/podsyncer.dev~1");
    all(config, &Strings::new(), pod, host)
        .without_kept(&host.metadata)
        .only(is_own)
}

/// Changes to the resources of the pod and its containers. What the host defaulted, say from a
/// LimitRange, stays.
pub(crate) fn resize(pod: &Object, host: &Object) -> Diff {
    let mut diff = Diff::default();
    let found = &host.spec[PodSpec::resources];
    let patched = Patched::of(&host.metadata);
    let mut budget = found.clone();
    for bound in names!(Resources: requests, limits) {
        let own = pod.spec[PodSpec::resources][bound].entries();
        let own = own.filter(|(resource, _)| !patched.has_resource(None, bound, resource));
        own.for_each(|(resource, amount)| *budget.entry(bound).entry(resource) = amount.clone());
    }
    diff.compare("/spec/resources", &budget, found);
    for (list, at, wanted, found) in pairs(pod, host) {
        // The default that the host may have filled in is to restart nothing.
        let restarts = |rule: &&Value| rule[ResizeRule::restartPolicy] != "NotRequired";
        let policy = &wanted[Container::resizePolicy];
        let found_policy = &found[Container::resizePolicy];
        if policy
            .elements()
            .filter(restarts)
            .ne(found_policy.elements().filter(restarts))
        {
            diff.compare(
                format_args!("/spec/{list}/{at}/resizePolicy"),
                policy,
                found_policy,
            );
        }
        let container = wanted;
        let wanted = &wanted[Container::resources];
        let found = &found[Container::resources];
        if wanted != found {
            let mut merged = found.clone();
            for bound in names!(Resources: requests, limits) {
                // An extended resource can't be added by a resize. One that the tenant put on a
                // Node stays off the host.
                let is_resizable = |resource: &str| {
                    !resource.contains('/') || found[bound].get(resource).is_some()
                };
                let own = wanted[bound].entries().filter(|(resource, _)| {
                    is_resizable(resource)
                        && !patched.has_resource(Some(container.name()), bound, resource)
                });
                own.for_each(|(resource, amount)| {
                    *merged.entry(bound).entry(resource) = amount.clone();
                });
            }
            diff.compare(format_args!("/spec/{list}/{at}/resources"), &merged, found);
        }
    }
    diff
}

/// Changes to the conditions of the tenant's readiness gates, which go to the host pod's status.
pub(crate) fn readiness(pod: &Object, host: &Object) -> Diff {
    let mut diff = Diff::default();
    let gates = pod.spec[PodSpec::readinessGates]
        .elements()
        .map(|gate| gate[Gate::conditionType].text());
    let gates: Vec<&str> = gates
        .filter(|kind| !HOST_CONDITIONS.contains(kind))
        .collect();
    let own = &pod.status[PodStatus::conditions];
    let found = &host.status[PodStatus::conditions];
    let state = |pod: &Object, kind: &str| {
        pod.status
            .condition(kind)
            .map(|it| it[Condition::status].clone())
    };
    if gates
        .iter()
        .any(|kind| state(pod, kind) != state(host, kind))
    {
        let is_gate = |condition: &&Value| gates.contains(&condition[Condition::type_].text());
        let essentials =
            |one: &Value| one.pick(&names!(Condition: type_, status, reason, lastTransitionTime));
        let sent = own.elements().filter(is_gate).map(essentials);
        let wanted = found
            .elements()
            .filter(|one| !is_gate(one))
            .cloned()
            .chain(sent)
            .collect();
        diff.compare("/status/conditions", &wanted, found);
    }
    diff
}

/// The merge patch that records what the host declined in its `reply` to a write; see
/// [`crate::diff`].
pub fn host_overrides(
    config: &Config,
    namespace_labels: &Strings,
    pod: &Object,
    sent: Option<&Diff>,
    reply: &Object,
) -> Option<Value> {
    all(config, namespace_labels, pod, reply).record_overrides(sent, &reply.metadata)
}

/// Each virtual container with the host's of the same name, and that one's list and position.
fn pairs<'a>(
    pod: &'a Object,
    host: &'a Object,
) -> impl Iterator<Item = (&'static str, usize, &'a Value, &'a Value)> {
    CONTAINER_LISTS.into_iter().flat_map(move |list| {
        let found = host.spec[list].elements().enumerate();
        found.filter_map(move |(at, found)| {
            Some((list, at, pod.spec[list].named(found.name())?, found))
        })
    })
}

/// The host's list with the tenant's added. Of an existing toleration, only the seconds may change.
fn tolerations(wanted: &[Value], found: &[Value]) -> Value {
    let subject =
        |toleration: &Value| toleration.pick(&names!(Toleration: key, operator, value, effect));
    let mut merged = found.to_vec();
    for new in wanted
        .iter()
        .filter(|toleration| !found.contains(toleration))
    {
        match merged
            .iter_mut()
            .find(|old| subject(old) == subject(new) && !wanted.contains(old))
        {
            Some(old) => old.clone_from(new),
            None => merged.push(new.clone()),
        }
    }
    merged.into()
}

/// While gated, a pod may narrow its choice of nodes. That goes in the same patch as the gate's
/// removal.
fn gated(pod: &Object, host: &Object, diff: &mut Diff) {
    let found = &host.spec[PodSpec::schedulingGates];
    let is_lifted = |name: &str| {
        marks::listed(&host.metadata, marks::SENT_GATES).any(|sent| sent == name)
            && pod.spec[PodSpec::schedulingGates].named(name).is_none()
    };
    let left = found
        .elements()
        .filter(|gate| !is_lifted(gate.name()))
        .cloned()
        .collect();
    diff.compare("/spec/schedulingGates", &left, found);

    if host.metadata.annotation(marks::PLACEMENT).is_some() {
        // Such a pod is made again when its choice of nodes changes.
        return;
    }
    let mut selector = host.spec[PodSpec::nodeSelector].clone();
    pod.spec[PodSpec::nodeSelector]
        .entries()
        .for_each(|(key, value)| *selector.entry(key) = value.clone());
    diff.compare(
        "/spec/nodeSelector",
        &selector,
        &host.spec[PodSpec::nodeSelector],
    );

    if let Some(wanted) = pod.spec[PodSpec::affinity].lookup(Affinity::nodeAffinity) {
        let mut affinity = host.spec[PodSpec::affinity].clone();
        affinity[Affinity::nodeAffinity] = wanted.clone();
        diff.compare("/spec/affinity", &affinity, &host.spec[PodSpec::affinity]);
    }
}

#[cfg(test)]
mod tests;
