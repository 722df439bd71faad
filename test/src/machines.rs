//! A host with two real nodes, each on a machine of its own.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result};

use crate::lab::NODE_HOST;
use crate::plane::Purpose;
use crate::played::TWO_NODES;
use crate::process::Process;
use crate::{ControlPlane, Node, Sandbox, lock};

/// The host, whose nodes are called [`TWO_NODES`]. Dropping it ends them and their containers.
pub struct Machines {
    nodes: Mutex<BTreeMap<&'static str, Node>>,
    _scheduler: Process,
    pub(crate) plane: Arc<ControlPlane>,
}

impl Machines {
    /// Starts the host, and waits until both nodes take pods. `name` must be unique in the sandbox.
    pub(crate) fn start(sandbox: &'static Sandbox, name: &str) -> Result<Self> {
        let plane = ControlPlane::start(sandbox, name, NODE_HOST, Purpose::Host)?;
        let scheduler = plane.start_scheduler()?;
        let boot = |name| anyhow::Ok((name, Node::boot(sandbox, &plane, name)?));
        let nodes = thread::scope(|scope| {
            TWO_NODES
                .map(|name| scope.spawn(move || boot(name)))
                .into_iter()
                .map(|booting| booting.join().unwrap_or_else(|panic| resume_unwind(panic)))
                .collect::<Result<_>>()
        })?;
        Ok(Self {
            nodes: Mutex::new(nodes),
            _scheduler: scheduler,
            plane: Arc::new(plane),
        })
    }

    /// Switches a machine off and deletes its Node, as an autoscaler does.
    pub fn remove(&self, name: &str) -> Result<()> {
        let node = lock(&self.nodes).remove(name);
        drop(node.with_context(|| format!("no machine is called {name}"))?);
        let path = format!("/api/v1/nodes/{name}");
        self.plane.api.delete(&path).map(drop)
    }

    /// Whether both machines still run.
    pub(crate) fn is_whole(&self) -> bool {
        lock(&self.nodes).len() == TWO_NODES.len()
    }
}
