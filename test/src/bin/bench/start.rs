//! How long a tenant takes to come up, new or from sleep, beside a bare etcd and API server.

use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use podsyncer_lab::ControlPlane;
use podsyncer_lab::command::Run;
use podsyncer_lab::plane::Purpose;

use crate::clock::{median, pause_at_random, timed, until};
use crate::operator::{NAME, Operator};
use crate::report::{self, number};
use crate::rig::UNAUDITED;

const CREATES: usize = 3;
const WAKES: usize = 5;

pub fn measure(operator: &Operator, clients: usize) -> Result<()> {
    report::heading("A tenant's start, over that of a bare etcd and API server");
    let bare = bare_start(operator)?;
    let created = median(CREATES, |round| {
        if round > 0 {
            operator.delete()?;
        }
        operator.create()
    })?;
    report::ratio("create", created, bare);

    let woken = median(WAKES, |_| {
        operator.run(&["sleep"])?;
        pause_at_random();
        let took = timed(|| get_pods(operator.kubectl()))?;
        operator.run(&["wake"]).map(|_| took)
    })?;
    report::ratio("kubectl get pods on a sleeping tenant", woken, bare);

    let service = operator.at_service(&format!("{NAME}-api"))?;
    crowd(operator, "tunnel", clients, || operator.kubectl())?;
    crowd(operator, "Service", clients, || service.kubectl())?;
    operator.delete().map(drop)
}

/// From the start of both programs, with a cluster's first objects in etcd, until `/readyz` passes.
fn bare_start(operator: &Operator) -> Result<Duration> {
    let plane = ControlPlane::start(operator.sandbox, "bare", UNAUDITED, Purpose::Virtual)?;
    median(WAKES, |_| {
        plane.kill_all();
        timed(|| {
            plane.launch_bare()?;
            until("the API server", || Ok(plane.api.text("/readyz").is_ok()))
        })
    })
}

fn get_pods(mut kubectl: Command) -> Result<String> {
    kubectl.args(["get", "pods"]).read()
}

/// Many clients wake the tenant together.
fn crowd(
    operator: &Operator,
    route: &str,
    clients: usize,
    kubectl: impl Fn() -> Command,
) -> Result<()> {
    operator.run(&["sleep"])?;
    let times: Vec<Duration> = thread::scope(|scope| {
        let start = |_| {
            let kubectl = kubectl();
            scope.spawn(|| timed(|| get_pods(kubectl)).inspect_err(|error| eprintln!("{error}")))
        };
        let threads: Vec<_> = (0..clients).map(start).collect();
        let answered = threads.into_iter().filter_map(|it| it.join().ok()?.ok());
        answered.collect()
    });
    let name = format!("of {clients} clients through the {route}, answered");
    report::figure(&name, number(times.len()), "");
    let slowest = times.into_iter().max().unwrap_or_default();
    report::figure("the slowest of those", slowest.as_secs_f64(), "s");
    operator.run(&["wake"]).map(drop)
}
