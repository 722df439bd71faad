//! Times what users wait for, each beside a floor from the same run. Start it with `hack/bench`.

mod backup;
mod clock;
mod commands;
mod debug;
mod delete;
mod failover;
mod idle;
mod list;
mod observer;
mod operator;
mod pods;
mod policies;
mod priority;
mod process;
mod report;
mod rig;
mod sleep;
mod spread;
mod start;
mod tenant;

use anyhow::{Context, Result, ensure};
use podsyncer_lab::Sandbox;
use podsyncer_lab::plane::CURRENT;
use podsyncer_lab::sandbox::NodeNeed;
use podsyncer_lab::tools::catalog;

use self::operator::Operator;
use self::rig::Rig;

/// What a scenario is given, besides its size.
#[derive(Clone, Copy)]
enum Measure {
    /// Two API servers and a syncer.
    OnRig(fn(&Rig, usize) -> Result<()>),
    /// A host with a real node, on which to run the commands.
    AsOperator(fn(&Operator, usize) -> Result<()>),
    /// It starts what it needs.
    Alone(fn(&'static Sandbox, usize) -> Result<()>, NodeNeed),
}

use Measure::{Alone, AsOperator, OnRig};

/// Each one's name, what its size counts, and its usual size.
const SCENARIOS: [(&str, &str, usize, Measure); 14] = [
    ("start", "CLIENTS", 50, AsOperator(start::measure)),
    ("tenant", "MINUTES", 10, AsOperator(tenant::measure)),
    ("commands", "MIB", 20, AsOperator(commands::measure)),
    ("backup", "MIB", 100, AsOperator(backup::measure)),
    ("delete", "SERVICES", 400, AsOperator(delete::measure)),
    ("sleep", "PODS", 200, AsOperator(sleep::measure)),
    ("pods", "PODS", 2000, OnRig(pods::measure)),
    ("priority", "PODS", 5000, OnRig(priority::measure)),
    ("spread", "PODS", 2000, OnRig(spread::measure)),
    ("policies", "POLICIES", 1000, OnRig(policies::measure)),
    ("failover", "PODS", 500, OnRig(failover::measure)),
    (
        "debug",
        "MIB",
        256,
        Alone(debug::measure, NodeNeed::Required),
    ),
    (
        "idle",
        "SYNCERS",
        50,
        Alone(idle::measure, NodeNeed::Unused),
    ),
    (
        "list",
        "TENANTS",
        200,
        Alone(list::measure, NodeNeed::Unused),
    ),
];

fn main() -> Result<()> {
    let forms = SCENARIOS.map(|(name, unit, ..)| format!("{name} [{unit}]"));
    let usage = format!("usage: hack/bench [{}]", forms.join(" | "));
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let size = arguments.get(1).map(|size| size.parse::<usize>());
    let size = size.transpose().context(usage.clone())?;
    let mut chosen = SCENARIOS.to_vec();
    chosen.retain(|(name, ..)| arguments.first().is_none_or(|asked| asked == name));
    ensure!(
        arguments.len() <= 2 && size != Some(0) && !chosen.is_empty(),
        usage
    );

    let needs_node = chosen
        .iter()
        .any(|(.., it)| matches!(it, AsOperator(_) | Alone(_, NodeNeed::Required)));
    let node = if needs_node {
        NodeNeed::Required
    } else {
        NodeNeed::Unused
    };
    let tools = vec![catalog::helm(), catalog::etcdctl()];
    let sandbox = Sandbox::enter_with(&[CURRENT], node, tools)?;
    for (name, _, usual, measure) in chosen {
        let size = size.unwrap_or(usual);
        match measure {
            OnRig(measure) => measure(&Rig::start(sandbox, name)?, size),
            AsOperator(measure) => Operator::play(sandbox, |it| measure(it, size)),
            Alone(measure, _) => measure(sandbox, size),
        }?;
    }
    Ok(())
}
