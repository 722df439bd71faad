//! A tenant's own Prometheus, in a pod, with the job and the permissions that the manual gives.

use anyhow::{Context, Result, ensure};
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

tests! {
    Setup::NODE.synced() => [prometheus_scrapes_containers_with_the_manuals_job],
}

const MANUAL: &str = include_str!("../../../../docs/compatibility.md");
const PROMETHEUS: &str = "lab.test/prometheus:1";

fn prometheus_scrapes_containers_with_the_manuals_job(case: &Case) -> Result<()> {
    name_server(case)?;
    case.run(&server("web"))?;
    let prometheus = start(case)?;
    let selector = format!("%7Bnamespace%3D%22{}%22,pod%3D%22web%22%7D", case.namespace);
    let series = |query: &str| {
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
    };

    // The usual dashboards ask for these two.
    let memory = series(&format!("container_memory_working_set_bytes{selector}"))?;
    assert!(memory["value"][1].text().parse::<f64>()? > 0.0, "{memory}");
    let cpu = series(&format!(
        "rate(container_cpu_usage_seconds_total{selector}%5B5m%5D)"
    ))?;
    let labels = json!({
        "job": "cadvisor", "instance": NODE_NAME,
        "namespace": case.namespace, "pod": "web", "container": "app", "image": IMAGE,
    });
    assert_eq!(cpu["metric"], labels);
    Ok(())
}

fn start(case: &Case) -> Result<Client> {
    let program = case
        .sandbox
        .tool(&catalog::tenant_prometheus())?
        .join("prometheus");
    let image = Image::empty(case.sandbox)?.program(&program, "/bin/prometheus")?;
    node::import(case.sandbox, image, PROMETHEUS, &["prometheus"])?;

    let account = json!({"kind": "ServiceAccount", "namespace": case.namespace, "name": "default"});
    let rules = json!([
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"]},
        {"apiGroups": [""], "resources": ["nodes/proxy"], "verbs": ["get"]},
    ]);
    case.api.grant_everywhere("prometheus", &account, &rules)?;

    let job = MANUAL.split("```").find_map(|block| {
        block
            .strip_prefix("yaml\n")
            .filter(|it| it.starts_with("scrape_configs:"))
    });
    let job = job.context("the manual has no scrape_configs")?;
    let files = json!({"prometheus.yml": format!("global: {{scrape_interval: 2s}}\n{job}")});
    case.create("configmaps", &named("prometheus", json!({"data": files})))?;

    let arguments = [
        "--config.file=/config/prometheus.yml",
        "--storage.tsdb.path=/tmp/data",
    ];
    let container = json!({"name": "prometheus", "image": PROMETHEUS, "command": ["prometheus"], "args": arguments});
    let volumes = json!([{"name": "config", "configMap": {"name": "prometheus"}}]);
    let pod = case.run(&mounting("prometheus", container, &volumes))?;
    let address = in_url(pod["status"]["podIP"].text());
    Client::new(format!("http://{address}:9090"), None, None)
}
