//! `metrics.k8s.io`: its objects, and its registration in the virtual cluster. k8s-openapi has no
//! types for the former.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Amounts, NodeUsage, PodUsage};
use crate::fields::Json;
use crate::metadata::LAST_APPLIED;
use crate::node::Endpoint;
use crate::{Key, Meta, Object, resources};

/// The API group.
pub const GROUP: &str = "metrics.k8s.io";
/// The group and version.
pub const API_VERSION: &str = resources::POD_METRICS.api_version;

/// The APIService's key.
pub fn registration_key() -> Key {
    Key::new("", "v1beta1.metrics.k8s.io")
}

/// The virtual Service that leads the API server to podsyncer. It has no copy on the host.
pub fn service_key() -> Key {
    Key::new("kube-system", "podsyncer-metrics")
}

/// That Service's spec.
pub fn service_spec(endpoint: &Endpoint) -> Value {
    json!({"type": "ExternalName", "externalName": endpoint.address})
}

/// The name that the API server looks for on podsyncer's certificate.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/kube-aggregator/pkg/apiserver/handler_proxy.go>
pub fn server_name() -> String {
    format!("{}.{}.svc", service_key().name(), service_key().namespace())
}

/// The APIService's spec. `ca_bundle` is none if podsyncer's certificate lacks [`server_name`], and
/// so can't be checked.
pub fn registration_spec(endpoint: &Endpoint, ca_bundle: Option<&str>) -> Value {
    let key = service_key();
    json!({
        "group": GROUP, "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "caBundle": ca_bundle, "insecureSkipTLSVerify": ca_bundle.is_none().then_some(true),
        "service": {"namespace": key.namespace(), "name": key.name(), "port": endpoint.port},
    })
}

/// Whether an APIService leads to podsyncer, and not to a metrics server of the tenant's own.
pub fn is_ours(registration: &Object) -> bool {
    target(registration) == service_key()
}

fn target(registration: &Object) -> Key {
    let service = &registration.spec["service"];
    Key::new(service["namespace"].text(), service.name())
}

/// The patch after which podsyncer manages no field that a server-side apply of the tenant's own
/// APIService would conflict with. With no entry at all, an API server would invent a manager.
/// <https://kubernetes.io/docs/reference/using-api/server-side-apply/#clearing-managedfields>
pub fn disowning_patch() -> Value {
    json!({"metadata": {"managedFields": [{
        "manager": "podsyncer", "operation": "Update", "apiVersion": resources::API_SERVICE.api_version,
        "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {"f:group": {}}},
    }]}})
}

/// The Service of the tenant's own server, if an update leads podsyncer's APIService to one.
pub fn successor(old: &Object, new: &Object) -> Option<Key> {
    (is_ours(old) && !is_ours(new)).then(|| target(new))
}

/// The JSON Patch for such an update. An apply leaves the fields that its manifest lacks, and these
/// would break that server. `managers` are the new `managedFields`, and `service` is the
/// [`successor`], if it exists yet.
pub fn handover(
    old: &Object,
    new: &Object,
    managers: &Value,
    service: Option<&Object>,
) -> Vec<Value> {
    let is_left = |path: &&str| {
        old.spec
            .pointer(path)
            .is_some_and(|it| new.spec.pointer(path) == Some(it))
    };
    let conflicting = (!new.spec["caBundle"].is_blank()).then_some("/insecureSkipTLSVerify");
    let port = (!is_port_meant(new, managers, service)).then_some("/service/port");
    [Some("/caBundle"), port, conflicting]
        .into_iter()
        .flatten()
        .filter(is_left)
        .map(|path| json!({"op": "remove", "path": format!("/spec{path}")}))
        .collect()
}

/// Whether the tenant asked for the APIService's port, which may happen to be podsyncer's too. An
/// apply records what its manifest says. Helm 3 does not, but it creates the Service first.
fn is_port_meant(registration: &Object, managers: &Value, service: Option<&Object>) -> bool {
    let port = &registration.spec["service"]["port"];
    let applied = registration.metadata.annotations.get(LAST_APPLIED);
    let applied = applied.and_then(|text| serde_json::from_str::<Value>(text).ok());
    let is_applied = |path: &str| {
        let mut entries = managers.elements().filter(|it| it["operation"] == "Apply");
        entries.any(|entry| entry.pointer(path).is_some())
    };
    let serves = |port: &Value| {
        service.is_some_and(|it| it.spec["ports"].elements().any(|it| it["port"] == *port))
    };
    match applied {
        Some(manifest) => manifest["spec"]["service"]["port"] == *port,
        None if is_applied("/fieldsV1/f:spec/f:service/f:port") => true,
        // 443 is what a manifest without a port means.
        None => serves(port) && !serves(&443.into()),
    }
}

/// The discovery document. It names no `delete`, so the namespace controller leaves these resources
/// alone.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/controller/namespace/deletion/namespaced_resources_deleter.go>
pub fn discovery() -> Value {
    let resources = [("nodes", "NodeMetrics"), ("pods", "PodMetrics")].map(|(name, kind)| {
        json!({"name": name, "singularName": "", "namespaced": name == "pods", "kind": kind, "verbs": ["get", "list"]})
    });
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API_VERSION, "resources": resources})
}

fn usage(amounts: Amounts) -> Value {
    json!({"cpu": format!("{}n", amounts.nano_cores), "memory": format!("{}Ki", amounts.bytes / 1024)})
}

fn object(kind: &str, meta: &Meta, time: Timestamp, window: jiff::SignedDuration) -> Value {
    let time = format!("{time:.0}");
    let mut metadata = json!({"name": meta.name, "labels": meta.labels, "creationTimestamp": time});
    metadata.set("namespace", meta.namespace.as_str());
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "timestamp": time, "window": format!("{}s", window.as_secs_f64())})
}

/// A `PodMetrics`.
pub fn pod(pod: &PodUsage) -> Value {
    let mut metrics = object("PodMetrics", &pod.pod, pod.time, pod.window);
    *metrics.entry("containers") = pod
        .containers
        .iter()
        .map(|(name, it)| json!({"name": name, "usage": usage(*it)}))
        .collect();
    metrics
}

/// A `NodeMetrics`: the sum of the tenant's pods there.
pub fn node(node: &NodeUsage) -> Value {
    let window = node
        .pods
        .iter()
        .map(|pod| pod.window)
        .max()
        .unwrap_or_default();
    let mut metrics = object("NodeMetrics", &node.node, node.time, window);
    *metrics.entry("usage") = usage(node.total());
    metrics
}

#[test]
fn port_is_removed_unless_the_tenant_asked_for_it() {
    use crate::testing::object;
    let endpoint = Endpoint {
        address: "10.0.0.1".into(),
        port: 10250,
    };
    let old = object(json!({"spec": registration_spec(&endpoint, None)}));
    let keeps_port = |manifest: Option<Value>, operation: &str, served: &[u16]| {
        let mut new = old.clone();
        new.spec["service"]["name"] = "own".into();
        if let Some(manifest) = manifest {
            new.metadata.annotate(LAST_APPLIED, manifest.to_string());
        }
        let managers = json!([{"operation": operation, "fieldsV1": {"f:spec": {"f:service": {"f:port": {}}}}}]);
        let ports: Vec<_> = served.iter().map(|port| json!({"port": port})).collect();
        let service = object(json!({"spec": {"ports": ports}}));
        let patch = handover(&old, &new, &managers, Some(&service));
        patch.iter().all(|it| it["path"] != "/spec/service/port")
    };
    let with_port = json!({"spec": {"service": {"port": 10250}}});
    assert!(keeps_port(Some(with_port), "Update", &[443]));
    assert!(!keeps_port(Some(json!({})), "Update", &[10250]));
    assert!(keeps_port(None, "Apply", &[443]));
    assert!(keeps_port(None, "Update", &[10250]));
    assert!(!keeps_port(None, "Update", &[443]));
    assert!(!keeps_port(None, "Update", &[443, 10250]));
}
