//! What a user waits for with kubectl, on a real node: a lent shell, many debug containers, and
//! `kubectl cp`. Each floor is the nearest thing that a plain cluster has, done on the host.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::image::{IMAGE, NONROOT};
use podsyncer_lab::lab::NODE_HOST;
use podsyncer_lab::objects::{Fields, IDLE, app, container, pod};
use podsyncer_lab::plane::Purpose;
use podsyncer_lab::{Api, ControlPlane, Flavor, Node, Sandbox, Tenant, wait};
use serde_json::{Value, json};

use crate::clock::{median, pause_at_random, timed, until};
use crate::report::{self, number, percentile};
use crate::rig::in_parallel;

const ROUNDS: usize = 9;
const EXECS: usize = 41;
const DEBUGGERS: usize = 20;
/// In the virtual cluster and on the host.
const NAMESPACE: &str = "shop";

pub fn measure(sandbox: &'static Sandbox, mebibytes: usize) -> Result<()> {
    let start =
        |name, flavor, purpose| ControlPlane::start(sandbox, name, flavor, purpose).map(Arc::new);
    let host = start("debug-host", NODE_HOST, Purpose::Host)?;
    let node = Node::start(sandbox, &host)?;
    let plane = start("debug-virtual", Flavor::CURRENT, Purpose::Virtual)?;
    let tenant = Tenant::start(sandbox, "debug", plane, host, Some(&node))?;
    let clusters = [&tenant.plane.api, &tenant.host.api];
    clusters
        .iter()
        .try_for_each(|api| api.create_namespace(NAMESPACE))?;
    shells(clusters)?;
    debuggers(clusters)?;

    report::heading(&format!(
        "kubectl cp of {mebibytes} MiB, median of {ROUNDS}"
    ));
    let script = format!("head -c {mebibytes}m /dev/urandom > /tmp/file; echo written; {IDLE}");
    for api in clusters {
        run(api, &pod("source", container("app", &script)))?;
        wait::until_contains("written", || {
            api.text(&format!("/api/v1/namespaces/{NAMESPACE}/pods/source/log"))
        })?;
    }
    let directory = sandbox.state("copied")?;
    let local = directory.join("file").display().to_string();
    let copy = |name: &str, paths: [&str; 2]| {
        let copied = compare(name, ROUNDS, |_| {
            Ok(clusters.map(|api| kubectl(api, &["cp", paths[0], paths[1]])))
        })?;
        ensure!(
            std::fs::metadata(&local)?.len() == u64::try_from(mebibytes << 20)?,
            "the copy is incomplete"
        );
        Ok(copied)
    };
    let took = copy("out of a pod", ["source:/tmp/file", &local])?;
    report::figure(
        "its throughput",
        number(mebibytes) / took.as_secs_f64(),
        "MiB/s",
    );
    copy("into a pod", [&local, "source:/tmp/other"])?;

    let recording = json!({"directory": directory, "required": true, "maxSize": "1Ti", "maxSessionSize": "1Ti"});
    let config = directory.join("podsyncer.yaml");
    std::fs::write(
        &config,
        json!({"debug": {"recording": recording}}).to_string(),
    )?;
    tenant
        .syncer
        .start(&[&format!("--config={}", config.display())])?;
    copy("out of a pod, recorded", ["source:/tmp/file", &local]).map(drop)
}

fn shells([tenant, host]: [&Api; 2]) -> Result<()> {
    report::heading("A shell in an image that has none, and names its own user");
    let shell = |api, pod: &str| kubectl(api, &["exec", pod, "--", "sh", "-c", "true"]);
    let image = format!("--image={IMAGE}");
    compare("the first, over a kubectl debug", ROUNDS, |round| {
        let name = format!("web-{round}");
        for api in [tenant, host] {
            run(api, &pod(&name, json!({"name": "app", "image": NONROOT})))?;
        }
        let debug = [
            "debug",
            &name,
            &image,
            "--target=app",
            "--profile=baseline",
            "--attach",
            "--",
            "true",
        ];
        Ok([shell(tenant, &name), kubectl(host, &debug)])
    })?;
    for api in [tenant, host] {
        run(api, &pod("plain", app()))?;
    }
    for (name, floor) in [
        ("later ones, over an exec in the tenant", tenant),
        ("later ones, over an exec on the host", host),
    ] {
        compare(name, EXECS, |_| {
            Ok([shell(tenant, "web-0"), shell(floor, "plain")])
        })?;
    }
    Ok(())
}

/// Each is added by a kubectl of its own, all at once.
fn debuggers(clusters: [&Api; 2]) -> Result<()> {
    report::heading(&format!(
        "{DEBUGGERS} debug containers on one pod, median of 3"
    ));
    let image = format!("--image={IMAGE}");
    let crowd = |api: &Api, round| {
        let name = format!("crowded-{round}");
        run(api, &pod(&name, app()))?;
        let debug = [
            "debug",
            &name,
            &image,
            "--profile=baseline",
            "--",
            "sh",
            "-c",
            IDLE,
        ];
        timed(|| {
            in_parallel(DEBUGGERS, |_| kubectl(api, &debug).complete())?;
            until("all to run", || {
                let pod = api.get(&format!("/api/v1/namespaces/{NAMESPACE}/pods/{name}"))?;
                let statuses = pod["status"]["ephemeralContainerStatuses"].items().iter();
                Ok(statuses
                    .filter(|it| it["state"]["running"].is_object())
                    .count()
                    == DEBUGGERS)
            })
        })
    };
    let [synced, floor] = clusters.map(|api| median(3, |round| crowd(api, round)));
    report::ratio("until all are shown as running", synced?, floor?);
    Ok(())
}

fn run(api: &Api, pod: &Value) -> Result<()> {
    let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods");
    api.post(&pods, pod)?;
    let path = format!("{pods}/{}", pod["metadata"]["name"].text());
    wait::until("the pod to run", || {
        Ok(api.get(&path)?["status"]["phase"] == "Running")
    })
}

fn kubectl(api: &Api, arguments: &[&str]) -> Command {
    let mut command = api.kubectl();
    command.args(["--namespace", NAMESPACE]).args(arguments);
    command
}

/// Times a command and its floor in turn. Prints their medians, and returns the first.
fn compare(
    name: &str,
    rounds: usize,
    commands: impl Fn(usize) -> Result<[Command; 2]>,
) -> Result<Duration> {
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..rounds {
        for (mut command, times) in commands(round)?.into_iter().zip(&mut times) {
            if rounds != EXECS {
                pause_at_random();
            }
            times.push(timed(|| command.read())?);
        }
    }
    let [time, floor] = times.map(|times| percentile(times, 50));
    report::ratio(name, time, floor);
    Ok(time)
}
