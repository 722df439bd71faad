//! How long interactive work waits while one namespace floods the queue.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use crate::observer::Fact;
use crate::report::{self, number, percentile};
use crate::rig::{Rig, Route, application, in_parallel};

const MOST_SAMPLES: usize = 100;
const STEPS: [&str; 4] = [
    "status, to the tenant",
    "debug container, to the host",
    "deletion, to the host",
    "another namespace's pod, to the host",
];
const BUSY: Route = Route::Synced("busy");

pub fn measure(rig: &Rig, count: usize) -> Result<()> {
    report::heading(&format!("During a burst of {count} pods, 95th percentile"));
    ["busy", "quiet"]
        .into_iter()
        .try_for_each(|namespace| rig.tenant.plane.api.create_namespace(namespace))?;
    rig.add_nodes(count.div_ceil(50))?;
    // Each sample has a pod of its own to start, debug and delete. They are in the flooded
    // namespace.
    for (route, prefix) in [(BUSY, "target"), (Route::Direct, "twin")] {
        in_parallel(MOST_SAMPLES, |n| {
            let name = format!("{prefix}-{n}");
            rig.create(route, &application(&name))?;
            rig.schedule(route, &name, n)?;
            rig.view(route).when(Fact::Bound, &name).map(drop)
        })?;
    }

    let mut samples = Vec::new();
    let mut backlog = 0.0_f64;
    std::thread::scope(|scope| {
        let burst = scope.spawn(|| rig.burst(count, |n| (BUSY, application(&format!("many-{n}")))));
        sleep(Duration::from_secs(1));
        for n in (0..MOST_SAMPLES).take_while(|_| !burst.is_finished()) {
            samples.push([
                sample(rig, BUSY, Route::Synced("quiet"), "target", n)?,
                sample(rig, Route::Direct, Route::Direct, "twin", n)?,
            ]);
            backlog = backlog.max(rig.tenant.syncer.metric("podsyncer_queue_depth", &[])?);
        }
        burst.join().map_err(|_| anyhow!("the burst panicked"))?
    })?;
    ensure!(
        !samples.is_empty(),
        "the burst was over before the first sample; ask for more pods"
    );

    let slow = |route: usize, step: usize| {
        percentile(samples.iter().map(|sample| sample[route][step]), 95)
    };
    for (step, name) in STEPS.iter().enumerate() {
        report::ratio(name, slow(0, step), slow(1, step));
    }
    report::figure("samples", number(samples.len()), "");
    report::figure("longest queue", backlog, "");
    Ok(())
}

/// The time of each of [`STEPS`].
fn sample(rig: &Rig, busy: Route, quiet: Route, prefix: &str, n: usize) -> Result<[Duration; 4]> {
    let name = &format!("{prefix}-{n}");
    let single = &format!("{prefix}-single-{n}");
    Ok([
        rig.view(busy)
            .time(Fact::Running, name, || rig.run(busy, name, n))?,
        rig.on_host
            .time(Fact::Debugged, name, || rig.debug(busy, name))?,
        rig.on_host
            .time(Fact::Deleted, name, || rig.delete(busy, name))?,
        rig.on_host.time(Fact::Exists, single, || {
            rig.create(quiet, &application(single))
        })?,
    ])
}
