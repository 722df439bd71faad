//! What a whole tenant costs while it is idle, and while it sleeps.

use std::collections::BTreeMap;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::http::Client;
use podsyncer_lab::node::NODE_NAME;
use podsyncer_lab::objects::Fields;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Api, wait};

use crate::operator::{NAME, Operator};
use crate::report::{self, number};
use crate::rig::calls;

const MIB: f64 = 1024.0 * 1024.0;
const MINUTE: Duration = Duration::from_secs(60);

pub fn measure(operator: &Operator, minutes: usize) -> Result<()> {
    report::heading(&format!("A whole tenant, idle for {minutes} minutes"));
    let host = operator.host;
    operator.create()?;

    // The syncer is the only client with a service account outside kube-system.
    sleep(MINUTE);
    let calls_before = calls(host, "service-accounts")?;
    let before = usage(host)?;
    let began = Instant::now();
    sleep(MINUTE * u32::try_from(minutes)?);
    let after = usage(host)?;
    let seconds = began.elapsed().as_secs_f64();
    let mut cpu_in_all = 0.0;
    for (container, [memory, cpu]) in &after {
        let cpu = (cpu - before[container][1]) / seconds * 1000.0;
        cpu_in_all += cpu;
        report::figure(&format!("awake: memory of {container}"), *memory, "MiB");
        report::figure(&format!("awake: CPU of {container}"), cpu, "m");
    }
    report::figure("awake: memory in all", memory_in_all(host)?, "MiB");
    report::figure("awake: CPU in all", cpu_in_all, "m");
    let calls = (calls(host, "service-accounts")? - calls_before) / number(minutes);
    report::figure("awake: calls to the host", calls, "a minute");

    install_a_chart(operator)?;
    sleep(MINUTE * 2);
    let name = "two minutes after a helm install: memory";
    report::figure(name, memory_in_all(host)?, "MiB");

    operator.run(&["sleep"])?;
    sleep(MINUTE / 2);
    report::figure("asleep: memory in all", memory_in_all(host)?, "MiB");
    let name = "asleep: the same with the program's code";
    report::figure(name, resident_memory(host)?, "MiB");
    operator.delete().map(drop)
}

/// Helm's own example, with no pod. Helm reads the API server's OpenAPI documents to check it.
fn install_a_chart(operator: &Operator) -> Result<()> {
    let tenant = operator.tenant()?;
    let helm = |words: &[&str]| {
        Command::new(operator.sandbox.tool(&catalog::helm())?.join("helm"))
            .env_clear()
            .env("HOME", &operator.home)
            .env("KUBECONFIG", tenant.kubeconfig())
            .current_dir(&operator.home)
            .args(words)
            .complete()
    };
    helm(&["create", "example"])?;
    helm(&["install", "example", "./example", "--set=replicaCount=0"])
}

fn memory_in_all(host: &Api) -> Result<f64> {
    Ok(usage(host)?.values().map(|[memory, _]| memory).sum())
}

/// Each running container's own memory in MiB, and its CPU time in seconds. Files are left out:
/// tenants share the programs' code, and the lab keeps etcd's disk in memory.
fn usage(host: &Api) -> Result<BTreeMap<String, [f64; 2]>> {
    wait::retry("the kubelet's figures", || {
        let summary = host.get(&format!(
            "/api/v1/nodes/{NODE_NAME}/proxy/stats/summary?only_cpu_and_memory=true"
        ))?;
        let pods = summary["pods"]
            .items()
            .iter()
            .filter(|pod| pod["podRef"]["namespace"] == NAME);
        let containers = pods.flat_map(|pod| pod["containers"].items());
        let figures = containers.filter_map(|container| {
            let memory = container["memory"]["rssBytes"]
                .as_f64()
                .filter(|bytes| *bytes > 0.0)?;
            let cpu = container["cpu"]["usageCoreNanoSeconds"].as_f64()?;
            Some((
                container["name"].text().to_owned(),
                [memory / MIB, cpu / 1e9],
            ))
        });
        Some(figures.collect::<BTreeMap<_, _>>())
            .filter(|it| it.contains_key("syncer"))
            .context("it has none yet")
    })
}

fn resident_memory(host: &Api) -> Result<f64> {
    let pods = host.list(&namespaced(
        NAME,
        "pods?labelSelector=podsyncer.dev/component%3Dsyncer",
    ))?;
    let address = pods.first().context("no syncer")?["status"]["podIP"].text();
    let page = Client::new(format!("http://{address}:8080"), None, None)?
        .get("/metrics")?
        .body;
    let bytes = page
        .lines()
        .find_map(|line| line.strip_prefix("process_resident_memory_bytes "))
        .context("no figure")?;
    Ok(bytes.parse::<f64>()? / MIB)
}
