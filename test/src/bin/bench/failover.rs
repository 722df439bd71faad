//! How long the tenant goes without a leader: from the signal until a standby has put a new pod on
//! the host.

use std::time::{Duration, Instant};

use anyhow::Result;
use podsyncer_lab::wait;
use rustix::process::Signal;

use crate::observer::Fact;
use crate::report;
use crate::rig::{Rig, Route, application};

const ROUNDS: usize = 5;
const SHOP: Route = Route::Synced("shop");

pub fn measure(rig: &Rig, count: usize) -> Result<()> {
    report::heading(&format!(
        "Takeover with {count} pods and a Lease of 15 s, slowest of {ROUNDS}"
    ));
    rig.tenant.plane.api.create_namespace("shop")?;
    rig.add_nodes(count.div_ceil(50))?;
    rig.burst(count, |n| (SHOP, application(&format!("many-{n}"))))?;

    let second = rig.tenant.syncer.replica()?;
    let mut leader = &rig.tenant.syncer;
    let mut standby = &second;
    leader.start(&["--leader-elect"])?;
    wait::until("a leader", || leader.leads())?;
    for (name, signal) in [("sigterm", Signal::TERM), ("sigkill", Signal::KILL)] {
        let mut slowest = Duration::ZERO;
        for round in 0..ROUNDS {
            standby.start(&["--leader-elect"])?;
            let began = Instant::now();
            let pod = format!("{name}-{round}");
            leader.process()?.signal(signal)?;
            leader.process()?.wait()?;
            rig.create(SHOP, &application(&pod))?;
            slowest = slowest.max(rig.on_host.when(Fact::Exists, &pod)? - began);
            std::mem::swap(&mut leader, &mut standby);
        }
        report::figure(
            &format!("after {}", name.to_uppercase()),
            slowest.as_secs_f64(),
            "s",
        );
    }
    Ok(())
}
