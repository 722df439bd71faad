//! Parks a virtual Service as ExternalName for a moment, so that it can take another address.
//!
//! A cluster IP is immutable, but a Service that becomes ExternalName and turns back may take
//! another, and keeps its UID. Between the two writes its spec waits in an annotation, so a crash
//! there loses nothing. The tenant can write that annotation too, and neither validation nor a
//! quota has seen it. So the host's copy must confirm it.
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/registry/core/service/storage/alloc.go>

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::{DESCRIPTOR, Reserved, addresses, has_address, host_service, keep_selecting};
use crate::descriptor::CopyStep;
use crate::fields::{Json, Port, ServiceSpec, names};
use crate::marks::RESTORE_SPEC;
use crate::{Config, Object, Refusal, digest, marks};

/// Begins a record that was [lost](lost_record), and so does not prove who parked the Service.
const RECOVERED: &str = "recovered-";

/// Whether the Service looks parked. It may be forged.
pub fn is_parked(service: &Object) -> bool {
    service.spec[ServiceSpec::type_] == "ExternalName"
        && service.metadata.annotations.contains_key(RESTORE_SPEC)
}

/// Whether the tenant gave a parked Service another type, and so left the annotation behind. It
/// must go, or it could turn a later ExternalName back.
pub fn has_leftover(service: &Object) -> bool {
    !is_parked(service) && service.metadata.annotations.contains_key(RESTORE_SPEC)
}

/// The Service as the tenant wrote it, even halfway through a repair. `host` is its copy.
pub fn as_written(mut service: Object, host: Option<&Object>) -> Object {
    if let Some(spec) =
        saved_spec(&service).filter(|_| host.is_some_and(|host| is_on_record(&service, host)))
    {
        service.spec = spec;
    }
    service
}

/// The spec that a Service which looks parked says it had.
fn saved_spec(service: &Object) -> Option<Value> {
    serde_json::from_str(
        service
            .metadata
            .annotation(RESTORE_SPEC)
            .filter(|_| is_parked(service))?,
    )
    .ok()
}

/// Whether the host has it on record that we parked this Service, with the spec that it now holds.
pub fn is_on_record(service: &Object, host: &Object) -> bool {
    let recorded = host
        .metadata
        .annotation(marks::PARKED)
        .map(|record| record.trim_start_matches(RECOVERED));
    let saved = service
        .metadata
        .annotation(RESTORE_SPEC)
        .filter(|_| is_parked(service));
    saved.is_some_and(|saved| recorded == Some(&digest_of(service, saved)))
}

/// Whether a Service looks parked, and the tenant may have made it so.
pub fn may_be_forged(service: &Object, host: &Object) -> bool {
    let is_recovered = host
        .metadata
        .annotation(marks::PARKED)
        .is_some_and(|record| record.starts_with(RECOVERED));
    is_parked(service) && (is_recovered || !is_on_record(service, host))
}

fn digest_of(service: &Object, saved: &str) -> String {
    digest::stable(&[&service.metadata.uid, saved], 16)
}

/// The merge patch that puts it on the host's record that this Service is about to be parked.
pub fn record(service: &Object, host: &Object) -> Value {
    record_patch(host, &digest_of(service, &service.spec.to_string()))
}

fn record_patch(host: &Object, record: &str) -> Value {
    json!({"metadata": {"uid": host.metadata.uid, "annotations": {marks::PARKED: record}}})
}

/// The same for a Service that a restore has taken back to the middle of a repair, after its record
/// was dropped. That looks just like a forgery, so the saved spec must ask the host for nothing
/// new.
pub fn lost_record(config: &Config, service: &Object, host: &Object) -> Option<Value> {
    let spec = saved_spec(service).filter(|_| !is_on_record(service, host))?;
    let saved = service.metadata.annotation(RESTORE_SPEC)?;
    let is_harmless = is_plausible(&spec) && is_what_host_runs(config, service, &spec, host);
    is_harmless.then(|| record_patch(host, &format!("{RECOVERED}{}", digest_of(service, saved))))
}

fn is_plausible(spec: &Value) -> bool {
    let selector = &spec[ServiceSpec::selector];
    let mut ports = spec[ServiceSpec::ports].elements();
    spec.is_object()
        && (selector.is_null() || selector.is_object())
        && ports.all(Value::is_object)
        && has_address(spec)
}

fn is_what_host_runs(config: &Config, service: &Object, spec: &Value, host: &Object) -> bool {
    if Reserved::of(&service.metadata.key()) == Some(Reserved::Api) {
        return spec[ServiceSpec::type_] == "ClusterIP";
    }
    let saved = Object {
        spec: addresses::aligned(spec, &host.spec),
        ..service.clone()
    };
    let wanted = keep_selecting(host_service(config, &saved), Some(host));
    marks::is_copy_of(config, &host.metadata, &service.metadata.uid)
        && match DESCRIPTOR.plan(config, Some(&wanted), Some(host)) {
            CopyStep::Patch(diff) => diff
                .pointers()
                .all(|pointer| pointer.starts_with("/metadata/")),
            step => step == CopyStep::Settled,
        }
}

/// Whether the host has a record that is neither about this parked Service, nor about the spec that
/// it has now. A write that parks that spec may have lost its reply, or still be on its way.
pub fn has_spent_record(service: &Object, host: &Object) -> bool {
    let is_about_spec = |recorded| recorded == digest_of(service, &service.spec.to_string());
    host.metadata
        .annotation(marks::PARKED)
        .is_some_and(|it| !is_about_spec(it) && !is_on_record(service, host))
}

/// Keeps the record on the `wanted` copy until it is spent.
pub fn keep_record(wanted: &mut Object, service: &Object, host: &Object) {
    if let Some(recorded) = host
        .metadata
        .annotation(marks::PARKED)
        .filter(|_| !has_spent_record(service, host))
    {
        wanted.metadata.annotate(marks::PARKED, recorded);
    }
}

/// Tells a tenant who writes the annotation that it is not theirs.
pub(crate) fn warning(service: &Object) -> Option<Refusal> {
    let message = || {
        format!(
            "the annotation {RESTORE_SPEC} is podsyncer's own, and has no effect when anyone else writes it"
        )
    };
    service
        .metadata
        .annotation(RESTORE_SPEC)
        .map(|_| Refusal::new(Refusal::INVALID, message()))
}

/// Whether going from one spec to the other changes an immutable field.
pub fn is_needed(from: &Value, to: &Value) -> bool {
    addresses::IMMUTABLE
        .iter()
        .any(|field| from[field] != to[field])
}

/// The JSON Patch that parks a Service, whose copy is `host`.
pub fn park(service: &Object, host: &Object) -> Value {
    let mut annotations = service.metadata.annotations.clone();
    annotations.insert(RESTORE_SPEC.into(), service.spec.to_string());
    // The API server dials this name, so a webhook behind the Service can admit the way back. An
    // IPv6 address is no valid name.
    // https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/apiserver/pkg/util/proxy/proxy.go
    let address = host.spec[ServiceSpec::clusterIP].text();
    let name = if address.parse::<Ipv4Addr>().is_ok() {
        address
    } else {
        "changing-address.invalid"
    };
    let mut spec = json!({"type": "ExternalName", "externalName": name});
    spec.set(
        ServiceSpec::selector,
        service.spec[ServiceSpec::selector].clone(),
    );
    let unallocated = |port: &Value| port.pick(&names!(Port: name, port, protocol, targetPort));
    spec[ServiceSpec::ports] = service.spec[ServiceSpec::ports]
        .elements()
        .map(unallocated)
        .collect();
    rewrite(service, &json!(annotations), &spec)
}

/// The JSON Patch that gives a Service this spec, and ends a repair.
pub fn settle(service: &Object, spec: &Value) -> Value {
    let mut annotations = service.metadata.annotations.clone();
    annotations.remove(RESTORE_SPEC);
    rewrite(service, &json!(annotations), spec)
}

fn rewrite(service: &Object, annotations: &Value, spec: &Value) -> Value {
    json!([
        {"op": "add", "path": "/metadata/resourceVersion", "value": service.metadata.resource_version},
        {"op": "add", "path": "/metadata/annotations", "value": annotations},
        {"op": "add", "path": "/spec", "value": spec},
    ])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{config, merged, patched, service};

    fn node_port(address: &str, port: u16) -> Value {
        json!({"type": "NodePort", "clusterIP": address, "ports": [{"port": 80, "protocol": "TCP", "nodePort": port}]})
    }

    #[test]
    fn repair_that_stops_halfway_loses_nothing() {
        let original = service(node_port("10.96.0.7", 30007));
        let host = host_service(&config(), &service(node_port("10.96.0.8", 30008)));
        let parked = patched(&original, park(&original, &host));
        assert_eq!(parked.spec["externalName"], "10.96.0.8");
        let edited_since = merged(&host, &json!({"spec": {"sessionAffinity": "ClientIP"}}));
        let on_record = merged(&edited_since, &record(&original, &edited_since));
        assert_eq!(
            as_written(parked.clone(), Some(&on_record)).spec,
            original.spec
        );
        let repaired = patched(&parked, settle(&parked, &on_record.spec));
        assert_eq!(
            (&repaired.spec, &repaired.metadata),
            (&on_record.spec, &original.metadata)
        );
    }

    /// What a tenant might write as the spec to restore.
    fn forgeries(original: &Object) -> [String; 5] {
        let balancer = merged(original, &json!({"spec": {"type": "LoadBalancer"}}));
        let balancer = balancer.spec.to_string();
        [
            &balancer,
            "[1]",
            "{\"selector\": 1}",
            "{\"ports\": [1]}",
            "{",
        ]
        .map(str::to_owned)
    }

    #[test]
    fn forged_annotation_is_ignored() {
        let original = service(node_port("10.96.0.7", 30007));
        let host = host_service(&config(), &original);
        let host = merged(&host, &record(&original, &host));
        for forged in forgeries(&original) {
            let mut parked = service(json!({"type": "ExternalName"}));
            parked.metadata.annotate(RESTORE_SPEC, forged);
            for host in [None, Some(&host)] {
                assert_eq!(
                    as_written(parked.clone(), host).spec,
                    json!({"type": "ExternalName"})
                );
            }
        }
    }

    #[test]
    fn lost_record_is_made_again_only_for_what_the_host_runs() {
        let spec = json!({"type": "ClusterIP", "clusterIP": "10.96.0.7", "ports": [{"port": 80}]});
        let original = service(spec);
        let host = host_service(&config(), &original);
        let parked = patched(&original, park(&original, &host));

        let recovered = merged(&host, &lost_record(&config(), &parked, &host).unwrap());
        assert_eq!(
            as_written(parked.clone(), Some(&recovered)).spec,
            original.spec
        );
        assert_eq!(lost_record(&config(), &parked, &recovered), None);
        assert!(may_be_forged(&parked, &recovered));
        assert!(!may_be_forged(
            &parked,
            &merged(&host, &record(&original, &host))
        ));

        for forged in forgeries(&original) {
            let mut parked = parked.clone();
            parked.metadata.annotate(marks::RESTORE_SPEC, &forged);
            assert_eq!(lost_record(&config(), &parked, &host), None, "{forged}");
        }
    }
}
