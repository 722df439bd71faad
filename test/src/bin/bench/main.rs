//! Measures podsyncer against the same writes made directly on the host. Start it with
//! `hack/bench`.

mod debug;
mod failover;
mod idle;
mod list;
mod observer;
mod pods;
mod priority;
mod process;
mod report;
mod rig;
mod spread;
mod tenant;

use anyhow::{Context, Result, bail};
use podsyncer_lab::Sandbox;
use podsyncer_lab::plane::CURRENT;
use podsyncer_lab::sandbox::NodeNeed;
use podsyncer_lab::tools::catalog;

use self::rig::Rig;

const USAGE: &str = "usage: hack/bench [tenant [MINUTES] | idle [COUNT] | pods [COUNT] | priority [COUNT] | spread [COUNT] | failover [COUNT] | debug [MIB] | list [COUNT]]";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let size = arguments
        .get(1)
        .map(|size| size.parse::<usize>())
        .transpose()
        .context(USAGE)?;
    let all = [
        "tenant", "idle", "pods", "priority", "spread", "failover", "debug", "list",
    ];
    let chosen: Vec<&str> = arguments.first().map_or(all.into(), |one| vec![one]);
    if arguments.len() > 2 || size == Some(0) || !all.contains(&chosen[0]) {
        bail!(USAGE);
    }

    let needs_node = chosen.contains(&"tenant") || chosen.contains(&"debug");
    let sandbox = Sandbox::enter_with(
        &[CURRENT],
        if needs_node {
            NodeNeed::Required
        } else {
            NodeNeed::Unused
        },
        vec![catalog::helm()],
    )?;
    for scenario in chosen {
        match scenario {
            "tenant" => tenant::measure(sandbox, size.unwrap_or(10)),
            "idle" => idle::measure(sandbox, size.unwrap_or(50)),
            "pods" => pods::measure(&Rig::start(sandbox, scenario)?, size.unwrap_or(2000)),
            "priority" => priority::measure(&Rig::start(sandbox, scenario)?, size.unwrap_or(5000)),
            "spread" => spread::measure(&Rig::start(sandbox, scenario)?, size.unwrap_or(2000)),
            "failover" => failover::measure(&Rig::start(sandbox, scenario)?, size.unwrap_or(500)),
            "list" => list::measure(sandbox, size.unwrap_or(200)),
            _ => debug::measure(sandbox, size.unwrap_or(256)),
        }?;
    }
    Ok(())
}
