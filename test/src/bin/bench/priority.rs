//! How long interactive work waits while one namespace floods the queue.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, anyhow};

use crate::observer::Fact;
use crate::report::{self, number, percentile};
use crate::rig::{Rig, Route, application};

const MOST_SAMPLES: usize = 100;
const BUSY: Route = Route::Synced("busy");

pub fn measure(rig: &Rig, count: usize) -> Result<()> {
    report::heading(&format!("During a burst of {count} pods, 95th percentile"));
    ["busy", "quiet"].into_iter().try_for_each(|namespace| rig.tenant.plane.api.create_namespace(namespace))?;
    rig.add_nodes(count.div_ceil(50))?;
    // A pod's debug containers only ever grow, so each sample has its own. They are in the flooded namespace.
    rig.burst(MOST_SAMPLES, |n| (BUSY, application(&format!("target-{n}"))))?;
    rig.burst(MOST_SAMPLES, |n| (Route::Direct, application(&format!("twin-{n}"))))?;

    let debug = |route, name: String| rig.on_host.time(Fact::Debugged, &name, || rig.debug(route, &name));
    let create = |route, name: String| rig.on_host.time(Fact::Exists, &name, || rig.create(route, &application(&name)));
    let mut samples = Vec::new();
    std::thread::scope(|scope| {
        let burst = scope.spawn(|| rig.burst(count, |n| (BUSY, application(&format!("many-{n}")))));
        sleep(Duration::from_secs(1));
        for n in (0..MOST_SAMPLES).take_while(|_| !burst.is_finished()) {
            samples.push([
                debug(BUSY, format!("target-{n}"))?,
                debug(Route::Direct, format!("twin-{n}"))?,
                create(Route::Synced("quiet"), format!("single-{n}"))?,
                create(Route::Direct, format!("direct-{n}"))?,
            ]);
            sleep(Duration::from_millis(100));
        }
        burst.join().map_err(|_| anyhow!("the burst panicked"))?
    })?;

    let slow = |column: usize| percentile(samples.iter().map(|sample| sample[column]), 95);
    report::ratio("debug container, to the host", slow(0), slow(1));
    report::ratio("another namespace's pod, to the host", slow(2), slow(3));
    report::figure("samples", number(samples.len()), "");
    Ok(())
}
