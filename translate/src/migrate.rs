//! Brings what the release at c8be94f stored up to today's format. Nothing else knows that release's.
//!
//! A leader does this before its first reconcile. Each function returns a merge patch for a host object, or none if that
//! object is up to date, so it is safe after a crash or a rollback.

use serde_json::{Value, json};

use crate::descriptor::CopyStep;
use crate::fields::{Json, ServiceSpec};
use crate::pod::create::operator;
use crate::pod::create::patched::Patched;
use crate::service::{self, Reserved, addresses, parking};
use crate::{Config, Meta, Object, marks};

/// That release did not record which fields the operator's patches had set. Without the record, the tenant's values
/// would take their place, and a changed image restarts its container.
pub fn pod(config: &Config, pod: &Object, host: &Object) -> Option<Value> {
    if host.metadata.annotation(marks::PATCHED).is_some() {
        return None;
    }
    // The pod may have been relabelled since, and a patch may have removed a key.
    let mut both = host.clone();
    both.metadata.labels.extend(pod.metadata.labels.clone());
    both.metadata.annotations.extend(pod.metadata.annotations.clone());
    let sides = [&host.metadata.labels, &pod.metadata.labels].into_iter();
    let patches = sides.flat_map(|labels| operator::selecting(config, &pod.metadata.namespace, labels));

    let mut record = Meta::default();
    Patched::by(patches, &both).record(&mut record);
    Some(annotation(host, marks::PATCHED, record.annotation(marks::PATCHED)?))
}

/// That release parked a Service with no record on the host. The tenant can forge the saved spec, so it gets one only
/// if it asks the host for nothing new.
pub fn service(config: &Config, service: &Object, host: &Object) -> Option<Value> {
    let spec = parking::saved_spec(service).filter(|_| !parking::is_on_record(service, host))?;
    let digest = parking::digest_of(service, service.metadata.annotation(marks::RESTORE_SPEC)?);
    let is_safe = is_plausible(&spec) && is_what_host_runs(config, service, &spec, host);
    is_safe.then(|| annotation(host, marks::PARKED, &digest))
}

fn annotation(host: &Object, key: &str, value: &str) -> Value {
    json!({"metadata": {"uid": host.metadata.uid, "annotations": {key: value}}})
}

fn is_plausible(spec: &Value) -> bool {
    let (selector, mut ports) = (&spec[ServiceSpec::selector], spec[ServiceSpec::ports].elements());
    spec.is_object()
        && (selector.is_null() || selector.is_object())
        && ports.all(Value::is_object)
        && service::has_address(spec)
}

fn is_what_host_runs(config: &Config, service: &Object, spec: &Value, host: &Object) -> bool {
    if Reserved::of(&service.metadata.key()) == Some(Reserved::Api) {
        return spec[ServiceSpec::type_] == "ClusterIP";
    }
    let saved = Object { spec: addresses::aligned(spec, &host.spec), ..service.clone() };
    let wanted = service::keep_selecting(service::host_service(config, &saved), Some(host));
    marks::is_copy_of(config, &host.metadata, &service.metadata.uid)
        && match service::DESCRIPTOR.plan(config, Some(&wanted), Some(host)) {
            CopyStep::Patch(diff) => diff.pointers().all(|pointer| pointer.starts_with("/metadata/")),
            step => step == CopyStep::Settled,
        }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::{host_pod, update};
    use crate::testing::{self, config, configured, merged, patched, surroundings};

    #[test]
    fn pod_keeps_what_a_patch_set_when_that_was_not_on_record() {
        let image = json!([{"op": "replace", "path": "/spec/containers/0/image", "value": "vetted:1"}]);
        let label = json!({"metadata": {"labels": {"team": "a"}}});
        let config = configured(json!({"patches": [{"merge": label, "jsonPatch": image}]}));
        let original = testing::pod(&json!({"metadata": {"labels": {"team": "b"}}}));
        let today = host_pod(&config, &surroundings(), &original).unwrap();
        let old = merged(&today, &json!({"metadata": {"annotations": {marks::PATCHED: null}}}));
        assert!(!update::unsent(&config, &original, &old).is_empty());

        let migrated = merged(&old, &pod(&config, &original, &old).unwrap());
        assert_eq!(migrated, today);
        assert!(update::unsent(&config, &original, &migrated).is_empty());
        assert_eq!(pod(&config, &original, &migrated), None);
        assert_eq!(pod(&testing::config(), &original, &old), None);
    }

    #[test]
    fn parked_service_gets_its_record_only_if_it_asks_for_what_the_host_runs() {
        let spec = json!({"type": "ClusterIP", "clusterIP": "10.96.0.7", "ports": [{"port": 80}]});
        let original = testing::service(spec);
        let host = service::host_service(&config(), &original);
        let parked = patched(&original, parking::park(&original, &host));

        let migrated = merged(&host, &service(&config(), &parked, &host).unwrap());
        assert_eq!(parking::as_written(parked.clone(), Some(&migrated)).spec, original.spec);
        assert_eq!(service(&config(), &parked, &migrated), None);

        let balancer = merged(&original, &json!({"spec": {"type": "LoadBalancer"}})).spec.to_string();
        for forged in [&balancer, "[1]", "{\"selector\": 1}", "{\"ports\": [1]}", "{"] {
            let mut parked = parked.clone();
            parked.metadata.annotate(marks::RESTORE_SPEC, forged);
            assert_eq!(service(&config(), &parked, &host), None, "{forged}");
        }
    }
}
