//! `kubectl cp` out of a pod on a real node: through the tunnel, and directly from the same pod on
//! the host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::lab::NODE_HOST;
use podsyncer_lab::objects::{IDLE, container, pod};
use podsyncer_lab::plane::Purpose;
use podsyncer_lab::{Api, ControlPlane, Flavor, Node, Sandbox, Tenant, wait};

use crate::report::{self, number, percentile};

const ROUNDS: usize = 5;

pub fn measure(sandbox: &'static Sandbox, mebibytes: usize) -> Result<()> {
    report::heading(&format!(
        "kubectl cp of {mebibytes} MiB, median of {ROUNDS}"
    ));
    let host = Arc::new(ControlPlane::start(
        sandbox,
        "copy-host",
        NODE_HOST,
        Purpose::Host,
    )?);
    let node = Node::start(sandbox, &host)?;
    let plane = Arc::new(ControlPlane::start(
        sandbox,
        "copy-virtual",
        Flavor::CURRENT,
        Purpose::Virtual,
    )?);
    let tenant = Tenant::start(sandbox, "copy", plane, host, Some(&node))?;
    let api = &tenant.plane.api;
    api.create_namespace("shop")?;
    let script = format!("head -c {mebibytes}m /dev/urandom > /tmp/file; echo written; {IDLE}");
    api.post(
        "/api/v1/namespaces/shop/pods",
        &pod("source", container("app", &script)),
    )?;
    wait::until_contains("written", || {
        api.text("/api/v1/namespaces/shop/pods/source/log")
    })?;

    let file = sandbox.state("copied")?.join("file");
    let copy = |api: &Api, pod: &str| -> Result<Duration> {
        let began = Instant::now();
        api.kubectl()
            .args(["cp", &format!("{pod}:/tmp/file")])
            .arg(&file)
            .read()?;
        let took = began.elapsed();
        ensure!(
            file.metadata()?.len() == u64::try_from(mebibytes << 20)?,
            "the copy is incomplete"
        );
        Ok(took)
    };
    let on_host = format!(
        "{}/{}",
        tenant.host_namespace,
        tenant.host_name("shop", "source")
    );
    let rounds =
        (0..ROUNDS).map(|_| Ok([copy(api, "shop/source")?, copy(&tenant.host.api, &on_host)?]));
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    let [tunnel, direct] =
        [0, 1].map(|column| percentile(rounds.iter().map(|round| round[column]), 50));
    report::ratio("time", tunnel, direct);
    report::figure(
        "throughput through the tunnel",
        number(mebibytes) / tunnel.as_secs_f64(),
        "MiB/s",
    );
    Ok(())
}
