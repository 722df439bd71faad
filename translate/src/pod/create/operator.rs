//! What the operator sets on a new host pod: where it runs, as what, and their own patches.

use serde_json::{Value, json};

use super::patched::Patched;
use crate::config::Patch;
use crate::fields::{Json, PodSpec, Toleration};
use crate::pod::facts::account;
use crate::{Config, Meta, Object, Refusal, Strings, marks, node, selector, tolerations};

pub(crate) fn enforce(config: &Config, pod: &Object, spec: &mut Value) -> Result<(), Refusal> {
    for (label, value) in &config.node_selector {
        if spec[PodSpec::nodeSelector]
            .get(label)
            .is_some_and(|own| own != value)
        {
            let message = format!(
                "spec.nodeSelector: the operator runs every pod where {label} is {value:?}"
            );
            return Err(Refusal::policy(message));
        }
        *spec[PodSpec::nodeSelector].entry(label) = value.as_str().into();
    }
    let tolerated = tolerations::for_host(config, spec[PodSpec::tolerations].items());
    spec.set(PodSpec::tolerations, tolerated);
    for toleration in config
        .tolerations
        .iter()
        .map(|toleration| json!(toleration))
    {
        if !spec[PodSpec::tolerations].items().contains(&toleration) {
            spec[PodSpec::tolerations].list().push(toleration);
        }
    }
    if spec[PodSpec::runtimeClassName].is_blank() {
        spec.set(PodSpec::runtimeClassName, config.runtime_class.clone());
    }

    let class = priority_class(config, pod.spec[PodSpec::priorityClassName].text())
        .or(config.priority_class.as_ref());
    spec.set(PodSpec::priorityClassName, class.cloned());

    let own = (pod.metadata.namespace.as_str(), account(pod));
    let account = config
        .service_accounts
        .iter()
        .find(|account| (&*account.namespace, &*account.name) == own);
    spec.set(
        PodSpec::serviceAccountName,
        account.map(|account| account.host.clone()),
    );
    Ok(())
}

/// The patches for a pod that has these labels, each with its position.
pub(crate) fn selecting<'a>(
    config: &'a Config,
    namespace: &'a str,
    labels: &'a Strings,
) -> impl Iterator<Item = (usize, &'a Patch)> {
    config.patches.iter().enumerate().filter(move |(_, patch)| {
        (patch.namespaces.is_empty() || patch.namespaces.iter().any(|listed| listed == namespace))
            && selector::matches(&json!(patch.selector), labels)
    })
}

/// Applies the patches that select `pod` to its copy. What they set is the operator's from then on.
pub(crate) fn patch(config: &Config, pod: &Meta, mut host: Object) -> Result<Object, Refusal> {
    let patched = Patched::by(selecting(config, &pod.namespace, &pod.labels), &host);
    for (at, patch) in selecting(config, &pod.namespace, &pod.labels) {
        host = apply(patch, &host).map_err(|cause| {
            Refusal::policy(format!(
                "the operator's patches[{at}] does not fit this pod: {cause}"
            ))
        })?;
    }
    patched.record(&mut host.metadata);
    Ok(host)
}

/// Says that the pod's priority class means nothing on the host.
pub(crate) fn warning(config: &Config, pod: &Object) -> Option<Refusal> {
    let asked = pod.spec[PodSpec::priorityClassName].text();
    let is_lost = !asked.is_empty()
        && priority_class(config, asked).is_none()
        && config.priority_class.as_deref() != Some(asked);
    let message = || {
        format!(
            "spec.priorityClassName: the operator neither allows nor maps the class {asked:?} on the host, so it \
             counts only for extended resources that you put on a Node yourself"
        )
    };
    is_lost.then(|| Refusal::new("PriorityClassNotOnHost", message()))
}

/// Names the taints that the pod tolerates in vain on the host.
pub(crate) fn toleration_warning(config: &Config, pod: &Object) -> Option<Refusal> {
    let mut keys = tolerations::withheld(config, &pod.spec);
    keys.retain(|key| !key.is_empty());
    let cordon = tolerations::CORDON;
    // A DaemonSet's pod has this one without asking.
    if pod.spec[PodSpec::tolerations]
        .find(Toleration::key, cordon)
        .is_some()
        && !tolerations::is_allowed(config, cordon)
        && !node::is_of_daemon_set(&pod.metadata)
    {
        keys.push(cordon);
    }
    (!keys.is_empty()).then(|| {
        Refusal::policy(format!(
            "spec.tolerations: the operator does not allow these on the host, so they count only for taints \
             that you put on a Node yourself: {}",
            keys.join(", ")
        ))
    })
}

fn priority_class<'a>(config: &'a Config, asked: &str) -> Option<&'a String> {
    let allowed = || {
        config
            .allow_priority_classes
            .iter()
            .find(|class| *class == asked)
    };
    config.priority_class_map.get(asked).or_else(allowed)
}

fn apply(patch: &Patch, before: &Object) -> Result<Object, String> {
    let mut json = json!(before);
    json_patch::merge(&mut json, &patch.merge.clone().into());
    json_patch::patch(&mut json, &patch.json_patch).map_err(|error| error.to_string())?;
    let after: Object = serde_json::from_value(json).map_err(|error| error.to_string())?;
    if identity(&after.metadata) == identity(&before.metadata) && after.spec.is_object() {
        Ok(after)
    } else {
        Err(
            "it changes the name, the namespace or a key under podsyncer.dev/, or leaves no spec"
                .into(),
        )
    }
}

fn identity(meta: &Meta) -> (&str, &str, Vec<(&String, &String)>) {
    let marks = meta
        .labels
        .iter()
        .chain(&meta.annotations)
        .filter(|(key, _)| marks::is_reserved(key));
    (&meta.name, &meta.namespace, marks.collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::create::host_pod;
    use crate::testing::{configured, pod, surroundings};

    fn translate(keys: Value, patch: &Value) -> Result<Object, Refusal> {
        let mut config = configured(keys);
        config.allow_priority_classes = vec!["allowed".into()];
        config.priority_class = Some("low".into());
        config.runtime_class = Some("gvisor".into());
        host_pod(&config, &surroundings(), &pod(patch))
    }

    #[test]
    fn placement_is_added_to_the_tenants_and_cannot_be_overridden() {
        let config = json!({"nodeSelector": {"pool": "shared"}, "tolerations": [{"key": "pool", "operator": "Exists"}]});
        let own = json!({"spec": {"nodeSelector": {"disk": "ssd"}, "tolerations": [{"key": "own"}, {"key": "pool"}]}});
        let wanted = json!({
            "nodeSelector": {"disk": "ssd", "pool": "shared"},
            "tolerations": [{"key": "pool"}, {"key": "pool", "operator": "Exists"}],
            "runtimeClassName": "gvisor",
        });
        let spec = translate(config.clone(), &own).unwrap().spec;
        assert_eq!(
            spec.pick(&["nodeSelector", "tolerations", "runtimeClassName"]),
            wanted
        );

        assert!(
            translate(
                config.clone(),
                &json!({"spec": {"runtimeClassName": "gvisor"}})
            )
            .is_ok()
        );
        for escape in [
            json!({"nodeSelector": {"pool": "private"}}),
            json!({"runtimeClassName": "runc"}),
        ] {
            assert_eq!(
                translate(config.clone(), &json!({"spec": escape}))
                    .unwrap_err()
                    .reason,
                Refusal::POLICY
            );
        }
    }

    #[test]
    fn priority_class_is_mapped_else_allowed_else_the_operators() {
        for (asked, given) in [
            ("urgent", "mid"),
            ("allowed", "allowed"),
            ("system-node-critical", "low"),
            ("", "low"),
        ] {
            let host = translate(
                json!({"priorityClassMap": {"urgent": "mid"}}),
                &json!({"spec": {"priorityClassName": asked}}),
            );
            assert_eq!(host.unwrap().spec["priorityClassName"], given);
        }
    }

    #[test]
    fn only_the_named_account_gets_the_hosts() {
        let config = json!({"serviceAccounts": [{"namespace": "shop", "name": "uploader", "host": "s3-writer"}]});
        for (namespace, name, given) in [
            ("shop", "uploader", "s3-writer"),
            ("shop", "s3-writer", ""),
            ("other", "uploader", ""),
        ] {
            let own =
                json!({"metadata": {"namespace": namespace}, "spec": {"serviceAccountName": name}});
            let spec = translate(config.clone(), &own).unwrap().spec;
            assert_eq!(
                (
                    spec["serviceAccountName"].text(),
                    &spec["automountServiceAccountToken"]
                ),
                (given, &json!(false))
            );
        }
    }

    #[test]
    fn patches_apply_in_order_to_the_pods_that_they_select() {
        let config = json!({"patches": [
            {"namespaces": ["shop"], "merge": {"spec": {"schedulerName": "first"}}},
            {"selector": {"matchLabels": {"gpu": "yes"}}, "jsonPatch": [{"op": "add", "path": "/spec/schedulerName", "value": "second"}]},
        ]});
        for (metadata, scheduler) in [
            (json!({}), "first"),
            (json!({"labels": {"gpu": "yes"}}), "second"),
            (json!({"namespace": "other"}), ""),
        ] {
            let host = translate(config.clone(), &json!({"metadata": metadata})).unwrap();
            assert_eq!(host.spec["schedulerName"].text(), scheduler);
        }
    }

    #[test]
    fn patch_that_fails_or_breaks_a_rule_holds_the_pod() {
        for (patch, cause) in [
            (
                json!({"jsonPatch": [{"op": "remove", "path": "/spec/absent"}]}),
                "/spec/absent",
            ),
            (
                json!({"merge": {"metadata": {"labels": {marks::CLUSTER: null}}}}),
                "podsyncer.dev/",
            ),
            (json!({"merge": {"spec": {"hostPID": true}}}), "hostPID"),
        ] {
            let refusal = translate(json!({"patches": [patch]}), &json!({})).unwrap_err();
            assert!(refusal.message.contains(cause), "{refusal}");
        }
    }
}
