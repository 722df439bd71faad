//! Cluster DNS as a tenant would install it: `CoreDNS` behind the Service `kube-system/kube-dns`.

use anyhow::Result;
use serde_json::json;

use crate::api::namespaced;
use crate::objects::{Fields, named, pod, workload};
use crate::{Api, Sandbox, wait};

/// The image that holds `CoreDNS`.
pub const IMAGE: &str = "lab.test/coredns:1";

/// No cache and no upstream: an answer is never stale, and no query leaves the lab.
const COREFILE: &str = ".:1053 {\n  errors\n  ready\n  kubernetes cluster.local\n}\n";

/// Installs it in the cluster of `api`, and waits until it is ready.
pub fn install(sandbox: &Sandbox, api: &Api) -> Result<()> {
    let path = |object: &str| namespaced("kube-system", object);
    api.post(&path("serviceaccounts"), &named("coredns", json!({})))?;
    let account = json!({"kind": "ServiceAccount", "namespace": "kube-system", "name": "coredns"});
    let rules = json!([
        {"apiGroups": [""], "resources": ["namespaces", "services", "pods"], "verbs": ["list", "watch"]},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
    ]);
    api.grant_everywhere("coredns", &account, &rules)?;
    api.post(
        &path("configmaps"),
        &named("coredns", json!({"data": {"Corefile": COREFILE}})),
    )?;

    let labels = json!({"k8s-app": "kube-dns"});
    let port = |name: &str, protocol: &str| json!({"name": name, "protocol": protocol, "port": 53, "targetPort": 1053});
    let spec = json!({"clusterIP": sandbox.families[0].dns, "selector": labels, "ports": [port("dns", "UDP"), port("dns-tcp", "TCP")]});
    api.post(&path("services"), &named("kube-dns", json!({"spec": spec})))?;

    let container = json!({
        "name": "coredns",
        "image": IMAGE,
        "command": ["coredns", "-conf", "/etc/coredns/Corefile"],
        // With no request, it would starve on a busy node, and names would fail to resolve.
        "resources": {"requests": {"cpu": "200m"}},
        "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns"}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1, "failureThreshold": 30},
    });
    let server = pod("coredns", container).labelled(labels).with_spec(json!({
        "serviceAccountName": "coredns",
        "dnsPolicy": "Default",
        "volumes": [{"name": "config", "configMap": {"name": "coredns"}}],
    }));
    api.post(&path("deployments"), &workload("coredns", &server))?;
    wait::until("CoreDNS to be ready", || {
        Ok(api.get(&path("deployments/coredns"))?["status"]["readyReplicas"] == 1)
    })
}
