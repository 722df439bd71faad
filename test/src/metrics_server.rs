//! Plays metrics-server, which can't be installed here: serves the host's `metrics.k8s.io` from the
//! real kubelet's figures.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use serde_json::{Value, json};

use crate::node::NODE_NAME;
use crate::objects::{Fields, named};
use crate::{Api, ControlPlane, Sandbox, http, wait};

/// The path of the API.
pub const API: &str = "/apis/metrics.k8s.io/v1beta1";

/// While a host namespace has this label, requests for its metrics get no answer.
pub const HANG: &str = "lab.test/metrics-hang";

/// Serves the API for the pods of `cluster`, until the program ends.
pub fn listen(cluster: &ControlPlane, socket: SocketAddr) -> Result<()> {
    let api = cluster.api.clone();
    http::serve_json(socket, &cluster.authority, move |path| answer(&api, path))
}

/// Serves the API, and registers it in `host`.
pub fn start(sandbox: &Sandbox, host: &ControlPlane) -> Result<()> {
    let address = Ipv4Addr::LOCALHOST;
    let port = sandbox.port()?;
    listen(host, (address, port).into())?;

    let service = named(
        "metrics-server",
        json!({"spec": {"type": "ExternalName", "externalName": address}}),
    );
    host.api
        .post("/api/v1/namespaces/kube-system/services", &service)?;
    let spec = json!({
        "group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "insecureSkipTLSVerify": true, "service": {"namespace": "kube-system", "name": "metrics-server", "port": port},
    });
    let registration = named("v1beta1.metrics.k8s.io", json!({"spec": spec}));
    host.api
        .post("/apis/apiregistration.k8s.io/v1/apiservices", &registration)?;
    wait::retry("the host's metrics API", || host.api.get(API)).map(drop)
}

fn answer(host: &Api, path: &str) -> Result<Option<Value>> {
    let (path, query) = path.split_once('?').unwrap_or((path, ""));
    let Some(path) = path.strip_prefix(API) else {
        return Ok(None);
    };
    let Some(namespace) = path.strip_suffix("/pods") else {
        let pods =
            json!({"name": "pods", "namespaced": true, "kind": "PodMetrics", "verbs": ["list"]});
        let list = json!({"kind": "APIResourceList", "groupVersion": "metrics.k8s.io/v1beta1", "resources": [pods]});
        return Ok(path.is_empty().then_some(list));
    };
    wait::until("the hang to end", || {
        Ok(host.get(&format!("/api/v1{namespace}"))?["metadata"]["labels"][HANG].is_null())
    })?;

    let pods = host.list(&format!("/api/v1{path}?{query}"))?;
    let mut items = Vec::new();
    if !pods.is_empty() {
        let summary = host.get(&format!(
            "/api/v1/nodes/{NODE_NAME}/proxy/stats/summary?only_cpu_and_memory=true"
        ))?;
        for stats in summary["pods"].items() {
            let pod = pods
                .iter()
                .find(|pod| pod["metadata"]["uid"] == stats["podRef"]["uid"]);
            items.extend(pod.and_then(|pod| pod_metrics(&pod["metadata"], stats)));
        }
    }
    Ok(Some(
        json!({"apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetricsList", "metadata": {}, "items": items}),
    ))
}

/// None until the kubelet has a rate for each container.
fn pod_metrics(pod: &Value, stats: &Value) -> Option<Value> {
    let container = |stats: &Value| {
        let cpu = stats["cpu"]["usageNanoCores"].as_u64()?;
        let bytes = stats["memory"]["workingSetBytes"].as_u64()?;
        Some(
            json!({"name": stats["name"], "usage": {"cpu": format!("{cpu}n"), "memory": format!("{}Ki", bytes / 1024)}}),
        )
    };
    Some(json!({
        "metadata": {"name": pod["name"], "namespace": pod["namespace"], "labels": pod["labels"]},
        "timestamp": stats["containers"][0]["cpu"]["time"].as_str()?,
        "window": "10s",
        "containers": stats["containers"].items().iter().map(container).collect::<Option<Value>>()?,
    }))
}
