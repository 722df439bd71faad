//! Many NetworkPolicies: all at once, and then one more beside them.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use podsyncer_lab::Api;
use podsyncer_lab::api::namespaced;
use podsyncer_lab::objects::{Fields, named};
use serde_json::json;

use crate::clock::{median, timed, until};
use crate::observer::Fact;
use crate::report::{self, number};
use crate::rig::{FLOOR, Rig, Route, application, in_parallel, rest};

const NAMESPACES: usize = 20;
const ROUNDS: usize = 21;

pub fn measure(rig: &Rig, count: usize) -> Result<()> {
    report::heading(&format!(
        "{count} NetworkPolicies in {NAMESPACES} namespaces"
    ));
    let tenant = &rig.tenant.plane.api;
    let host = &rig.tenant.host.api;
    let team = |number: usize| format!("team-{}", number % NAMESPACES);
    in_parallel(NAMESPACES, |number| tenant.create_namespace(&team(number)))?;

    let floor = timed(|| in_parallel(count, |number| create(host, FLOOR, number)))?;
    let copies = namespaced(&rig.tenant.host_namespace, "networkpolicies");
    let is_copied = |number| {
        let name = rig.tenant.host_name(&team(number), &name(number));
        Ok(host.find(&format!("{copies}/{name}"))?.is_some())
    };
    let cpu = rig.cpu()?;
    let synced = timed(|| {
        in_parallel(count, |number| create(tenant, &team(number), number))?;
        let added = host.watch(&copies)?.filter_map(Result::ok);
        let mut added = added.filter(|it| {
            it["type"] == "ADDED"
                && it["object"]["metadata"]["name"]
                    .text()
                    .starts_with("allow-")
        });
        added.nth(count - 1).context("the watch has ended")
    })?;
    report::ratio("all of them, to the host", synced, floor);
    rest();
    let cpu = rig.cpu()?.saturating_sub(cpu).as_secs_f64();
    report::figure("CPU for each", cpu * 1000.0 / number(count), "ms");
    report::figure("memory", rig.memory("VmRSS")?, "MiB");

    let pause = || std::thread::sleep(Duration::from_millis(500));
    let one_more = median(ROUNDS, |round| {
        pause();
        let began = Instant::now();
        create(tenant, &team(count + round), count + round)?;
        until("its copy", || is_copied(count + round))?;
        Ok(began.elapsed())
    })?;
    let floor = median(ROUNDS, |round| {
        pause();
        timed(|| create(host, FLOOR, count + round))
    })?;
    report::ratio("one more, to the host", one_more, floor);

    let new_pod = |route, prefix| {
        median(ROUNDS, |round| {
            let name = format!("{prefix}-{round}");
            let create = || rig.create(route, &application(&name));
            rig.on_host.time(Fact::Exists, &name, create)
        })
    };
    let synced = new_pod(Route::Synced("team-0"), "one")?;
    report::ratio(
        "a pod, to the host",
        synced,
        new_pod(Route::Direct, "twin")?,
    );
    Ok(())
}

fn name(number: usize) -> String {
    format!("allow-{number}")
}

fn create(api: &Api, namespace: &str, number: usize) -> Result<()> {
    let pods = |number: usize| json!({"matchLabels": {"app": format!("part-{number}")}});
    let rule = json!({"from": [{"podSelector": pods(number + 1)}], "ports": [{"port": 8080}]});
    let spec = json!({"podSelector": pods(number), "ingress": [rule]});
    let policy = named(&name(number), json!({"spec": spec}));
    api.post(&namespaced(namespace, "networkpolicies"), &policy)
        .map(drop)
}
