//! A whole tenant from the chart, on the real node: what it costs awake and asleep, and how long it
//! takes to come up.

use std::collections::BTreeMap;
use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::http::Client;
use podsyncer_lab::node::NODE_NAME;
use podsyncer_lab::objects::Fields;
use podsyncer_lab::stage::{self, Stage};
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Api, Lab, Sandbox, Setup, wait};

use crate::report::{self, number, percentile};
use crate::rig::calls;

const NAME: &str = "bench";
const ROUNDS: usize = 3;
const MIB: f64 = 1024.0 * 1024.0;
const MINUTE: Duration = Duration::from_secs(60);

pub fn measure(sandbox: &'static Sandbox, minutes: usize) -> Result<()> {
    report::heading(&format!("A whole tenant, idle for {minutes} minutes"));
    // A native lab starts no tenant of its own.
    Lab::new(sandbox, true).run(Setup::NODE, |case| {
        Stage::play(case, NAME, 1, |stage| on_stage(stage, minutes))
    })
}

fn on_stage(stage: &Stage, minutes: usize) -> Result<()> {
    let host = &stage.case.host;
    let home = stage.home(NAME)?;
    let run = |words: &[&str]| {
        timed(|| {
            stage::podsyncer(stage.case.sandbox, &catalog::helm(), &home)?
                .arg(words[0])
                .arg(NAME)
                .args(&words[1..])
                .read()
        })
    };
    fs::write(home.join("values.yaml"), stage.default_values().to_string())?;
    let created = run(&["create", "--values=values.yaml"])?;
    report::ratio(
        "create, over the control plane's own start",
        created,
        start_of_api_server(host)?,
    );

    // The syncer is the only client with a service account outside kube-system.
    sleep(MINUTE);
    let calls_before = calls(host, "service-accounts")?;
    let before = usage(host)?;
    let began = Instant::now();
    sleep(MINUTE * u32::try_from(minutes)?);
    let after = usage(host)?;
    let seconds = began.elapsed().as_secs_f64();
    for (container, [memory, cpu]) in &after {
        report::figure(&format!("awake: memory of {container}"), *memory, "MiB");
        report::figure(
            &format!("awake: CPU of {container}"),
            (cpu - before[container][1]) / seconds * 1000.0,
            "m",
        );
    }
    report::figure(
        "awake: memory in all",
        after.values().map(|[memory, _]| memory).sum(),
        "MiB",
    );
    report::figure(
        "awake: calls to the host",
        (calls(host, "service-accounts")? - calls_before) / number(minutes),
        "a minute",
    );

    run(&["sleep"])?;
    sleep(MINUTE / 2);
    report::figure(
        "asleep: memory in all",
        usage(host)?.values().map(|[memory, _]| memory).sum(),
        "MiB",
    );
    report::figure(
        "asleep: the same with the program's code",
        resident_memory(host)?,
        "MiB",
    );
    let wake = |_| {
        run(&["sleep"])?;
        let took = timed(|| {
            host.kubectl()
                .env("KUBECONFIG", home.join("kubeconfig"))
                .args(["get", "pods"])
                .read()
        })?;
        run(&["wake"])?;
        Ok([took, start_of_api_server(host)?])
    };
    let rounds = (0..ROUNDS).map(wake).collect::<Result<Vec<_>>>()?;
    let [woken, started] =
        [0, 1].map(|column| percentile(rounds.iter().map(|round| round[column]), 50));
    report::ratio("wake, over the control plane's own start", woken, started);
    run(&["delete", "--yes", "--delete-claims"]).map(drop)
}

fn timed(work: impl FnOnce() -> Result<String>) -> Result<Duration> {
    let began = Instant::now();
    work().map(|_| began.elapsed())
}

/// From the creation of the control plane's pod until its API server was ready, in whole seconds.
fn start_of_api_server(host: &Api) -> Result<Duration> {
    let pod = host.get(&namespaced(NAME, &format!("pods/{NAME}-control-plane-0")))?;
    let created: Timestamp = pod["metadata"]["creationTimestamp"].text().parse()?;
    let ready: Timestamp = pod.condition("Initialized")["lastTransitionTime"]
        .text()
        .parse()?;
    Ok(ready.duration_since(created).unsigned_abs())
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
