//! A virtual pod as the host should run it.

mod autoscaler;
pub mod devices;
pub(crate) mod downward;
pub(crate) mod network;
pub(crate) mod operator;
pub(crate) mod patched;
pub(crate) mod profile;
pub(crate) mod scheduling;
pub(crate) mod security;

use super::facts::{CONTAINER_LISTS, is_debugger_of_copy, is_gated};
use super::feature::{Feature, Inputs};
use super::{budget, helper, images, needs, pull_secrets, references, token};
use crate::fields::{Json, PodSpec, names};
use crate::{Config, Meta, Object, Refusal, Strings, marks, metadata, resources, tolerations};

/// Fields that name an object of the virtual cluster, or that its admission derived from one.
const VIRTUAL_ONLY: [&str; 8] = names! { PodSpec:
    serviceAccountName, serviceAccount, priorityClassName, priority, preemptionPolicy, overhead, evictionResponders,
    // A pod can't be created with them; they follow through their subresource.
    ephemeralContainers,
};

/// The pod to create on the host.
pub fn host_pod(config: &Config, inputs: &Inputs, pod: &Object) -> Result<Object, Refusal> {
    let mut host = admit(config, pod, translate(config, inputs, pod)?)?;
    for feature in inputs.features {
        feature.finish(pod, &mut host);
    }
    Ok(host)
}

/// The pod in the host's terms, before the operator's policy and patches apply.
pub(crate) fn translate(config: &Config, inputs: &Inputs, pod: &Object) -> Result<Object, Refusal> {
    let mut copy = Object::new(
        host_metadata(config, inputs.namespace_labels, pod, None),
        pod.spec.clone(),
    );
    for field in VIRTUAL_ONLY {
        copy.spec.remove(field);
    }
    autoscaler::limit_grace(&mut copy.spec);
    if let Some(class) = inputs.runtime_class {
        copy.spec.set(PodSpec::runtimeClassName, class);
    }
    for list in CONTAINER_LISTS {
        copy.spec
            .items_mut(list)
            .iter_mut()
            .for_each(|container| images::rewrite(config, list, container));
    }
    images::rewrite_volumes(config, &mut copy.spec);
    for feature in inputs.features {
        feature.translate(config, inputs, pod, &mut copy)?;
    }
    let Object {
        mut metadata,
        mut spec,
        ..
    } = copy;
    if spec[PodSpec::volumes].items().len() > pod.spec[PodSpec::volumes].items().len() {
        needs::record(
            &mut metadata,
            references::in_spec(&spec)
                .difference(&references::in_spec(&pod.spec))
                .copied(),
        );
    }
    references::rename_in_spec(config, &pod.metadata, &mut spec);
    token::mount(config, pod, &mut spec);
    devices::rename(config, pod, &mut spec);
    downward::redirect(pod, &mut spec);
    spec[PodSpec::automountServiceAccountToken] = false.into();
    tolerations::spell_out(config, &mut spec, inputs.host_taints);
    scheduling::translate(config, inputs, &pod.metadata, &mut spec);
    network::translate(config, inputs, pod, &mut spec)?;
    Ok(Object::new(metadata, spec))
}

/// Applies the operator's rules to a pod's `copy`: what it may use, what it gets, and the result's
/// security level.
pub(crate) fn admit(config: &Config, pod: &Object, mut copy: Object) -> Result<Object, Refusal> {
    references::check_spec(config, &copy.spec)?;
    operator::enforce(config, pod, &mut copy.spec)?;
    let mut host = operator::patch(config, &pod.metadata, copy)?;
    pull_secrets::add(config, &mut host.spec);
    let level = config.level_in(&pod.metadata.namespace);
    let annotations = &host.metadata.annotations;
    security::check(level, annotations, &host.spec).map_err(|refusal| {
        match host.spec[PodSpec::containers]
            .elements()
            .position(is_debugger_of_copy)
        {
            Some(at) => profile::suggest(refusal, level, &host, PodSpec::containers, at, &[]),
            None => refusal,
        }
    })?;
    Ok(host)
}

/// A host pod without what the host's `refusal` objects to, if that is none of the tenant's
/// choosing. Each amendment applies once, so a pod that is refused again and again runs out of
/// them.
pub fn amended(host: &Object, refusal: &str) -> Option<Object> {
    helper::without_own_user(host, refusal)
        .or_else(|| budget::without_default_requests(host, refusal))
}

/// How the host pod will differ from what the tenant asked for, in ways that don't keep it from
/// running.
pub fn warnings(config: &Config, features: &[&dyn Feature], pod: &Object) -> Vec<Refusal> {
    let mut warnings = Vec::from_iter(network::warning(config, pod));
    warnings.extend(operator::warning(config, pod));
    warnings.extend(operator::toleration_warning(config, pod));
    warnings.extend(
        features
            .iter()
            .flat_map(|feature| feature.warnings(config, pod)),
    );
    warnings.extend(autoscaler::warning(pod));
    warnings.extend(metadata::omission(config, &pod.metadata));
    warnings
}

/// The labels and annotations of a pod's copy. `host` is the copy that it has.
pub(crate) fn host_metadata(
    config: &Config,
    namespace_labels: &Strings,
    pod: &Object,
    host: Option<&Object>,
) -> Meta {
    let mut meta = metadata::copy(config, resources::POD, &pod.metadata);
    autoscaler::allow(config, pod, &mut meta);
    scheduling::label_with_namespace(namespace_labels, &mut meta);
    downward::annotate(pod, &mut meta);
    images::record(config, pod, host, &mut meta);
    if is_gated(pod) {
        meta.annotate(
            marks::SENT_GATES,
            marks::join(
                pod.spec[PodSpec::schedulingGates]
                    .elements()
                    .map(Json::name),
            ),
        );
    }
    meta
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{config, pod, surroundings};

    #[test]
    fn host_pod_names_no_host_account_and_keeps_unknown_fields() {
        let spec = json!({"serviceAccountName": "admin", "priorityClassName": "high", "priority": 9, "novel": 1});
        let host = host_pod(&config(), &surroundings(), &pod(&json!({"spec": spec}))).unwrap();
        assert_eq!(host.spec.pick(&VIRTUAL_ONLY), json!({}));
        assert_eq!(
            (
                &host.spec["automountServiceAccountToken"],
                &host.spec["novel"]
            ),
            (&json!(false), &json!(1))
        );
    }
}
