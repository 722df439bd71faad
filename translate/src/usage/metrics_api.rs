//! `metrics.k8s.io`: its objects, and its registration in the virtual cluster. k8s-openapi has no
//! types for the former.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Amounts, NodeUsage, PodUsage};
use crate::fields::Json;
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
    let service = &registration.spec["service"];
    Key::new(service["namespace"].text(), service.name()) == service_key()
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

/// The JSON Patch for an update that leads podsyncer's APIService to a server of the tenant's own.
/// An apply leaves the fields that its manifest lacks, and these would break that server.
pub fn handover(old: &Object, new: &Object) -> Vec<Value> {
    if !is_ours(old) || is_ours(new) {
        return Vec::new();
    }
    let is_left = |path: &&str| {
        old.spec
            .pointer(path)
            .is_some_and(|it| new.spec.pointer(path) == Some(it))
    };
    let conflicting = (!new.spec["caBundle"].is_blank()).then_some("/insecureSkipTLSVerify");
    let paths = ["/caBundle", "/service/port"]
        .into_iter()
        .chain(conflicting);
    paths
        .filter(is_left)
        .map(|path| json!({"op": "remove", "path": format!("/spec{path}")}))
        .collect()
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
