//! Many idle syncers on one real host. So many real virtual clusters would not fit, so those are in
//! memory.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::thread::{sleep, spawn};
use std::time::Duration;

use anyhow::Result;
use fake_api::{Config, Server};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use podsyncer_lab::plane::Purpose;
use podsyncer_lab::syncer::Syncer;
use podsyncer_lab::tenant::everything;
use podsyncer_lab::{ControlPlane, Flavor, Sandbox, wait};
use serde_json::json;

use crate::process;
use crate::report::{self, number};
use crate::rig::calls;

/// As long as the longest watch.
const MINUTES: u32 = 10;

pub fn measure(sandbox: &'static Sandbox, count: usize) -> Result<()> {
    report::heading(&format!(
        "{count} idle syncers on one host, for {MINUTES} minutes"
    ));
    let host = ControlPlane::start(sandbox, "idle-host", Flavor::CURRENT, Purpose::Host)?;
    host.api.grant_everywhere(
        "syncers",
        &json!({"kind": "Group", "name": "syncers"}),
        &everything(),
    )?;
    let host_cpu = || {
        let page = host.api.text("/metrics")?;
        let seconds = page
            .lines()
            .find_map(|line| line.strip_prefix("process_cpu_seconds_total "));
        anyhow::Ok(Duration::from_secs_f64(
            seconds.unwrap_or_default().parse()?,
        ))
    };
    sleep(Duration::from_secs(20));
    let before = host_cpu()?;
    sleep(Duration::from_secs(60));
    let floor = host_cpu()?.saturating_sub(before);

    let syncers = (0..count)
        .map(|n| start(sandbox, &host, n))
        .collect::<Result<Vec<_>>>()?;
    let ids = syncers
        .iter()
        .map(|syncer| Ok(syncer.process()?.id()))
        .collect::<Result<Vec<_>>>()?;
    let own_cpu = || {
        ids.iter()
            .map(|id| process::cpu(*id))
            .sum::<Result<Duration>>()
    };
    sleep(Duration::from_secs(20));
    let before = (calls(&host.api, "global-default")?, own_cpu()?, host_cpu()?);
    sleep(Duration::from_secs(60) * MINUTES);

    let tenant_minutes = number(count) * f64::from(MINUTES);
    report::figure(
        "calls to the host, each",
        (calls(&host.api, "global-default")? - before.0) / tenant_minutes,
        "a minute",
    );
    report::figure(
        "CPU, each",
        own_cpu()?.saturating_sub(before.1).as_secs_f64() / tenant_minutes / 60.0 * 1000.0,
        "m",
    );
    for (name, field) in [
        ("memory, each", "RssAnon"),
        ("the same with the program's code", "VmRSS"),
    ] {
        let total = ids
            .iter()
            .map(|id| process::memory(*id, field))
            .sum::<Result<f64>>()?;
        report::figure(name, total / number(count), "MiB");
    }
    report::ratio(
        "host's CPU in a minute, over that with none",
        host_cpu()?.saturating_sub(before.2) / MINUTES,
        floor,
    );
    Ok(())
}

fn start(sandbox: &'static Sandbox, host: &ControlPlane, number: usize) -> Result<Syncer> {
    let name = format!("idle-{number}");
    let port = sandbox.port()?;
    let server = Server::new(Config {
        seed: number.try_into()?,
        now: jiff::Timestamp::now(),
        ..Config::default()
    });
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    spawn(move || serve(&server, listener));
    let kubeconfig = sandbox.state(&name)?.join("kubeconfig");
    fs::write(
        &kubeconfig,
        podsyncer_lab::proxy::kubeconfig((Ipv4Addr::LOCALHOST, port).into()),
    )?;

    host.api.create_namespace(&name)?;
    let flags = vec![
        ("--name", name.clone()),
        ("--virtual-kubeconfig", kubeconfig.display().to_string()),
        (
            "--host-kubeconfig",
            host.user(&name, Some("syncers"))?
                .kubeconfig()
                .display()
                .to_string(),
        ),
        ("--host-namespace", name.clone()),
        ("--api-endpoint", "192.0.2.1:6443".into()),
    ];
    let syncer = Syncer::new(sandbox, &name, flags)?;
    syncer.start(&["--leader-elect"])?;
    wait::until("it to lead", || syncer.leads()).map(|()| syncer)
}

fn serve(server: &Server, listener: TcpListener) -> Result<()> {
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            loop {
                let stream = TokioIo::new(listener.accept().await?.0);
                let service = TowerToHyperService::new(server.clone());
                tokio::spawn(http1::Builder::new().serve_connection(stream, service));
            }
        })
}
