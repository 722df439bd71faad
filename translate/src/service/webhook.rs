//! The admission webhook by which a new Service gets the host's address from the start.

use serde_json::{Value, json};

use super::{Reserved, addresses, has_address};
use crate::fields::{Admission, AnyObject, Json, Metadata, ServiceSpec, names};
use crate::{Config, Meta, Object, metadata, name, resources};

/// The name of the webhook's configuration in the virtual cluster.
pub const NAME: &str = "podsyncer";

/// The webhook. It fails open: the reconciler repairs what it misses.
pub fn webhook(url: &str, ca_bundle: &str) -> Value {
    json!({
        "name": "services.podsyncer.dev",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": url, "caBundle": ca_bundle},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["services"], "operations": ["CREATE"], "scope": "*"}],
        "failurePolicy": "Ignore",
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": 5,
        "matchPolicy": "Equivalent",
        "reinvocationPolicy": "Never",
        "namespaceSelector": {},
        "objectSelector": {},
    })
}

/// The Service of an admission request, if it needs an address. `suffix` completes a
/// `generateName`.
pub fn candidate(request: &Value, suffix: &str) -> Option<Object> {
    let object = &request[Admission::object];
    let namespace = request[Admission::namespace].text();
    let sent = &object[AnyObject::metadata];
    let name = match (sent.name(), sent[Metadata::generateName].text()) {
        ("", "") => return None,
        ("", prefix) => prefix
            .chars()
            .take(63 - suffix.len())
            .chain(suffix.chars())
            .collect(),
        (name, _) => name.to_owned(),
    };
    // Validation comes after this call, so nothing in the request is known to be valid.
    let name = name::label(&name).ok()?;
    let namespace = name::label(namespace).ok()?;
    let [labels, annotations] = [Metadata::labels, Metadata::annotations]
        .map(|field| serde_json::from_value(sent[field].clone()).unwrap_or_default());
    let metadata = Meta {
        name,
        namespace,
        labels,
        annotations,
        ..Meta::default()
    };
    let spec = &object[AnyObject::spec];
    let is_wanted = request[Admission::operation] == "CREATE"
        && request[Admission::dryRun] != true
        && spec.is_object()
        && has_address(spec);
    (is_wanted && spec[ServiceSpec::ports].elements().all(Value::is_object))
        .then(|| Object::new(metadata, spec.clone()))
}

/// Whether a host Service of ours is a [`reservation`]. That is made before its original has a UID.
pub fn is_reservation(host: &crate::Meta) -> bool {
    crate::marks::original_uid(host).is_none()
}

/// The host Service that holds an address and ports for a create that may yet fail. It carries no
/// traffic. That of a load balancer is later replaced, and any other becomes the copy.
pub fn reservation(config: &Config, service: &Object) -> Object {
    let spec = &service.spec;
    let mut reserved =
        spec.pick(&names!(ServiceSpec: ports, clusterIP, clusterIPs, ipFamilies, ipFamilyPolicy));
    let has_node_ports = spec[ServiceSpec::type_] == "NodePort"
        || (spec[ServiceSpec::type_] == "LoadBalancer"
            && spec[ServiceSpec::allocateLoadBalancerNodePorts] != false);
    reserved[ServiceSpec::type_] = if has_node_ports {
        "NodePort"
    } else {
        "ClusterIP"
    }
    .into();
    let mut metadata = service.metadata.clone();
    if spec[ServiceSpec::type_] == "LoadBalancer" {
        // For the AWS controller, an annotation is enough to order one.
        metadata.annotations.clear();
    }
    Object::new(
        metadata::copy(config, resources::SERVICE, &metadata),
        reserved,
    )
}

/// The JSON Patch that gives the new Service its name and what the host reserved.
pub fn patch(service: &Object, host: &Object) -> Value {
    let mut spec = addresses::aligned(&service.spec, &host.spec);
    if Reserved::of(&service.metadata.key()).is_none() {
        spec.set(
            ServiceSpec::ipFamilyPolicy,
            service.spec[ServiceSpec::ipFamilyPolicy].clone(),
        );
    }
    json!([
        {"op": "add", "path": "/metadata/name", "value": service.metadata.name},
        {"op": "add", "path": "/spec", "value": spec},
    ])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::marks;
    use crate::testing::{config, service};

    #[test]
    fn only_a_real_create_of_a_service_with_an_address_is_a_candidate() {
        let name = |metadata: Value, spec: Value, dry_run: bool| {
            let object = json!({"metadata": metadata, "spec": spec});
            let request = json!({"operation": "CREATE", "namespace": "shop", "dryRun": dry_run, "object": object});
            candidate(&request, "abcde").map(|service| service.metadata.name)
        };
        assert_eq!(
            name(json!({"name": "web"}), json!({}), false).unwrap(),
            "web"
        );
        assert_eq!(
            name(json!({"generateName": "web-"}), json!({}), false).unwrap(),
            "web-abcde"
        );
        assert_eq!(
            name(json!({"generateName": "w".repeat(70)}), json!({}), false)
                .unwrap()
                .len(),
            63
        );
        assert_eq!(name(json!({"name": "web"}), json!({}), true), None);
        assert_eq!(name(json!({"name": "../web"}), json!({}), false), None);
        assert_eq!(
            name(json!({"name": "web"}), json!({"clusterIP": "None"}), false),
            None
        );
    }

    #[test]
    fn reservation_selects_nothing_and_orders_no_load_balancer() {
        let mut wanted = service(
            json!({"type": "LoadBalancer", "selector": {"app": "web"}, "ports": [{"port": 80}]}),
        );
        wanted.metadata.annotate(
            "service.beta.kubernetes.io/aws-load-balancer-type",
            "nlb-ip",
        );
        let Object { metadata, spec, .. } = reservation(&config(), &wanted);
        assert_eq!(spec, json!({"type": "NodePort", "ports": [{"port": 80}]}));
        assert!(
            metadata
                .annotations
                .keys()
                .all(|key| marks::is_reserved(key)),
            "{metadata:?}"
        );
    }
}
