//! One pod at a time, then a burst, then a restart and a relist with all of them in place.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use podsyncer_lab::Api;

use crate::observer::Fact;
use crate::report::{self, number, percentile};
use crate::rig::{Rig, Route, application, rest};

const SAMPLES: usize = 100;
const SYNCED: Route = Route::Synced("shop");

pub fn measure(rig: &Rig, count: usize) -> Result<()> {
    report::heading(&format!("{count} pods"));
    rig.tenant.plane.api.create_namespace("shop")?;
    rig.add_nodes(count.div_ceil(50))?;
    rest();
    report::figure("memory, idle", rig.memory("VmRSS")?, "MiB");

    let pair = |n| {
        Ok([
            one_life(rig, SYNCED, &format!("one-{n}"), n)?,
            one_life(rig, Route::Direct, &format!("twin-{n}"), n)?,
        ])
    };
    let samples = (0..SAMPLES).map(pair).collect::<Result<Vec<_>>>()?;
    let median = |route: usize, step: usize| {
        percentile(samples.iter().map(|sample| sample[route][step]), 50)
    };
    for (step, name) in [
        "create, to the host",
        "status, to the tenant",
        "debug container, to the host",
    ]
    .iter()
    .enumerate()
    {
        report::ratio(name, median(0, step), median(1, step));
    }

    let cpu = rig.cpu()?;
    let writes = rig.writes()?;
    let burst = rig.burst(count, |n| (SYNCED, application(&format!("many-{n}"))))?;
    rest();
    report::ratio(
        "CPU per pod, over a direct create",
        rig.cpu()?.saturating_sub(cpu).div_f64(number(count)),
        median(1, 0),
    );
    // The benchmark itself creates, binds and starts each pod.
    report::figure(
        "writes per pod",
        (rig.writes()? - writes) / number(count) - 3.0,
        "",
    );
    report::figure("memory, loaded", rig.memory("VmRSS")?, "MiB");

    restart(rig)?;
    report::ratio(
        "burst, to Running",
        burst,
        rig.burst(count, |n| {
            (Route::Direct, application(&format!("flat-{n}")))
        })?,
    );

    // A restarted API server has forgotten the versions that the watches would resume from.
    let lists = || {
        rig.tenant.syncer.metric(
            "podsyncer_api_requests_total",
            &["verb=\"list\"", "result=\"ok\""],
        )
    };
    let before = lists()?;
    for plane in [&rig.tenant.host, &rig.tenant.plane] {
        plane.restart()?;
        rest();
        rig.tenant.syncer.until_ready()?;
    }
    report::figure(
        "pages listed after both servers restart",
        lists()? - before,
        "",
    );
    report::figure("memory, peak through that", rig.memory("VmHWM")?, "MiB");
    Ok(())
}

/// The times to create a pod, to report it running, and to debug it.
fn one_life(rig: &Rig, route: Route, name: &str, number: usize) -> Result<[Duration; 3]> {
    let pause = || sleep(Duration::from_millis(50));
    pause();
    let create = rig
        .on_host
        .time(Fact::Exists, name, || rig.create(route, &application(name)))?;
    rig.schedule(route, name, number)?;
    rig.view(route).when(Fact::Bound, name)?;
    pause();
    let status = rig
        .view(route)
        .time(Fact::Running, name, || rig.run(route, name, number))?;
    pause();
    Ok([
        create,
        status,
        rig.on_host
            .time(Fact::Debugged, name, || rig.debug(route, name))?,
    ])
}

fn restart(rig: &Rig) -> Result<()> {
    let tenant = &rig.tenant;
    let writes = rig.all_writes()?;
    tenant.syncer.kill();
    let list = |api: &Api, path: &str| {
        let began = Instant::now();
        api.text(path).map(|_| began.elapsed())
    };
    let listing = list(&tenant.plane.api, "/api/v1/pods")?
        + list(&tenant.host.api, &tenant.host_collection("pods"))?;

    let began = Instant::now();
    tenant.syncer.launch(&[])?;
    while !tenant
        .syncer
        .get("/readyz")
        .is_ok_and(|reply| reply.status == 200)
    {
        anyhow::ensure!(
            began.elapsed() < Duration::from_secs(300),
            "podsyncer did not become ready"
        );
        sleep(Duration::from_millis(10));
    }
    report::ratio(
        "restart, over listing both sides' pods",
        began.elapsed(),
        listing,
    );
    rest();
    report::figure("writes on restart", rig.all_writes()? - writes, "");
    Ok(())
}
