//! A tenant's own Prometheus, in a pod, with the job and the permissions that the manual gives.

use anyhow::{Result, ensure};
use podsyncer_lab::http::Client;
use podsyncer_lab::image::{IMAGE, Image};
use podsyncer_lab::network::in_url;
use podsyncer_lab::node::{self, NODE_NAME};
use podsyncer_lab::objects::{Fields, named, server};
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use crate::config::mounting;
use crate::dns::name_server;
use crate::manual;

tests! {
    Setup::NODE.synced() => [prometheus_scrapes_containers_with_the_manuals_job],
}

fn prometheus_scrapes_containers_with_the_manuals_job(case: &Case) -> Result<()> {
    name_server(case)?;
    case.run(&server("web"))?;
    let prometheus = start(case)?;
    let selector = format!("%7Bnamespace%3D%22{}%22,pod%3D%22web%22%7D", case.namespace);

    // The usual dashboards ask for these two.
    let memory = series(
        &prometheus,
        &format!("container_memory_working_set_bytes{selector}"),
    )?;
    assert!(memory["value"][1].text().parse::<f64>()? > 0.0, "{memory}");
    let cpu = series(
        &prometheus,
        &format!("rate(container_cpu_usage_seconds_total{selector}%5B5m%5D)"),
    )?;
    let labels = json!({
        "job": "cadvisor", "instance": NODE_NAME,
        "namespace": case.namespace, "pod": "web", "container": "app", "image": IMAGE,
    });
    assert_eq!(cpu["metric"], labels);
    Ok(())
}

fn start(case: &Case) -> Result<Client> {
    let account = json!({"kind": "ServiceAccount", "namespace": case.namespace, "name": "default"});
    let rules = json!([
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["nodes/proxy"], "verbs": ["get"]},
    ]);
    case.api.grant_everywhere("prometheus", &account, &rules)?;

    let jobs = manual::yaml("compatibility.md", "scrape_configs:")?;
    case.create("configmaps", &config(&jobs))?;
    let pod = case.run(&pod(case, &case.namespace, &[])?)?;
    let address = in_url(pod["status"]["podIP"].text());
    Client::new(format!("http://{address}:9090"), None, None)
}

/// The ConfigMap for [`pod`].
pub fn config(jobs: &str) -> Value {
    let files = json!({"prometheus.yml": format!("global: {{scrape_interval: 2s}}\n{jobs}")});
    named("prometheus", json!({"data": files}))
}

/// Imports the image with this tag, and returns a pod that runs it. Each volume is at `/NAME`.
pub fn pod(case: &Case, tag: &str, volumes: &[Value]) -> Result<Value> {
    let program = case
        .sandbox
        .tool(&catalog::tenant_prometheus())?
        .join("prometheus");
    let name = format!("lab.test/prometheus:{tag}");
    let image = Image::empty(case.sandbox)?.program(&program, "/bin/prometheus")?;
    node::import(case.sandbox, image, &name, &["prometheus"])?;

    let arguments = [
        "--config.file=/config/prometheus.yml",
        "--storage.tsdb.path=/tmp/data",
    ];
    let container = json!({
        "name": "prometheus", "image": name, "command": ["prometheus"], "args": arguments,
        "resources": {"requests": {"cpu": "20m"}},
    });
    let mut volumes = volumes.to_vec();
    volumes.push(json!({"name": "config", "configMap": {"name": "prometheus"}}));
    Ok(mounting("prometheus", container, &volumes.into()))
}

/// Waits until a query, encoded for a URL, finds something. Returns the first series.
#[track_caller]
pub fn series(prometheus: &Client, query: &str) -> Result<Value> {
    wait::retry(query, || {
        let reply = prometheus.get(&format!("/api/v1/query?query={query}"))?;
        let found = serde_json::from_str::<Value>(&reply.body)?["data"]["result"][0].clone();
        ensure!(
            found.is_object(),
            "{}",
            prometheus.get("/api/v1/targets")?.body
        );
        Ok(found)
    })
}
