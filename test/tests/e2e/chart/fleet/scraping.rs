//! The host's Prometheus, with no operator, in a pod and with the manual's configuration.

use anyhow::{Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::http::Client;
use podsyncer_lab::network::in_url;
use podsyncer_lab::objects::{Fields, named};
use podsyncer_lab::wait;
use serde_json::json;

use crate::chart::operator::Operator;
use crate::clients::prometheus;
use crate::manual;

pub fn manuals_jobs_find_every_part(operator: &Operator) -> Result<()> {
    let Operator { case, name, .. } = *operator;
    let host = &case.host;
    let namespace = format!("{}-monitoring", operator.namespace);
    let create = |kind, object| host.post(&namespaced(&namespace, kind), &object);
    host.create_namespace(&namespace)?;
    let account = json!({"kind": "ServiceAccount", "namespace": namespace, "name": "default"});
    let rule = json!({"apiGroups": [""], "resources": ["endpoints", "services", "pods"], "verbs": ["list", "watch"]});
    host.grant_everywhere(&namespace, &account, &json!([rule]))?;

    let secret = format!("secrets/{name}-credentials");
    let keys = &host.get(&namespaced(operator.namespace, &secret))?["data"];
    let data = json!({"ca.crt": keys["ca.crt"], "metrics.token": keys["metrics.token"]});
    create("secrets", named(name, json!({"data": data})))?;
    let jobs = manual::yaml("reference/metrics.md", "scrape_configs:")?;
    create(
        "configmaps",
        prometheus::config(&jobs.replace("demo", name)),
    )?;
    let token = json!({"name": name, "secret": {"secretName": name}});
    create("pods", prometheus::pod(case, &namespace, &[token])?)?;

    let path = namespaced(&namespace, "pods/prometheus");
    let address = wait::retry("Prometheus to have an address", || {
        let status = host.get(&path)?["status"].take();
        ensure!(status["podIP"].is_string(), "{status}");
        Ok(in_url(status["podIP"].text()))
    })?;
    let server = Client::new(format!("http://{address}:9090"), None, None)?;
    // The alerts go by these jobs, and by the namespace.
    for (metric, job) in [
        ("podsyncer_sleep_state", "podsyncer"),
        ("etcd_server_quota_backend_bytes", "virtual-store"),
        ("apiserver_request_total", "virtual-apiserver"),
    ] {
        let query = format!("{metric}%7Bjob%3D%22{job}-{name}%22%7D");
        let series = prometheus::series(&server, &query)?;
        assert_eq!(series["metric"]["namespace"], operator.namespace);
    }
    // No other port was taken for a target.
    let up = format!("count(up%7Bnamespace%3D%22{}%22%7D)", operator.namespace);
    assert_eq!(prometheus::series(&server, &up)?["value"][1], "3");
    host.delete_within(&path, 0).map(drop)
}
