//! The place where a lab runs, which nothing outlives.
//!
//! Entering it runs the calling program again, in three stages. The first, as the user, installs
//! tools. The second, as root if that is to be had, supervises the third and cleans up after it.
//! Only the third returns to the caller.

mod cgroups;
mod machine;
mod namespaces;
mod supervisor;

use std::collections::BTreeMap;
use std::env;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result};
pub(crate) use machine::Machine;

use crate::command::Run;
use crate::network::{self, Family};
use crate::process::Process;
use crate::root;
use crate::tools::{Installer, Tool, catalog};

/// Set by the first stage: the directory of each tool, as JSON.
const TOOLS: &str = "LAB_TOOLS";
/// Set by the first stage when there will be no namespaces: the reason.
const UNISOLATED: &str = "LAB_UNISOLATED";
/// Set by the second stage: the directory for logs and state.
const DIRECTORY: &str = "LAB_DIRECTORY";

/// How much a program needs a real node, and so root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeNeed {
    /// It starts none.
    Unused,
    /// It does less without one, as the tests do.
    Wanted,
    /// It cannot run without one.
    Required,
}

/// The inside of the sandbox.
pub struct Sandbox {
    /// Its address families, the primary one first.
    pub families: &'static [Family],
    directory: PathBuf,
    tools: BTreeMap<String, PathBuf>,
    unisolated: Option<String>,
    ports_tried: AtomicU16,
}

impl Sandbox {
    /// Installs the given Kubernetes releases and continues inside the sandbox. Call it first:
    /// whatever the program does before, it does three times.
    pub fn enter(versions: &[&str], node: NodeNeed) -> Result<&'static Self> {
        Self::enter_with(versions, node, Vec::new())
    }

    /// Like [`Self::enter`], with `more` tools.
    pub fn enter_with(versions: &[&str], node: NodeNeed, more: Vec<Tool>) -> Result<&'static Self> {
        let families = network::chosen()?;
        let Ok(tools) = env::var(TOOLS) else {
            return Err(prepare(versions, node, more)?.exec())
                .context("start the sandbox's supervisor");
        };
        let unisolated = env::var(UNISOLATED).ok();
        let Some(directory) = env::var_os(DIRECTORY) else {
            std::process::exit(supervisor::run(unisolated.is_none())?);
        };
        // Labs on loopback share their ports, so each starts somewhere else.
        let ports_tried = AtomicU16::new(fastrand::u16(..10_000));
        let sandbox = Self {
            families,
            directory: directory.into(),
            tools: serde_json::from_str(&tools)?,
            unisolated,
            ports_tried,
        };
        if sandbox.unisolated.is_none() {
            namespaces::furnish(&sandbox)?;
        }
        Ok(Box::leak(Box::new(sandbox)))
    }

    /// Why there are no namespaces, and so no real node, if there are none.
    pub fn unisolated(&self) -> Option<&str> {
        self.unisolated.as_deref()
    }

    /// The address that servers listen on. Pods can reach it too.
    pub fn address(&self) -> IpAddr {
        if self.unisolated.is_some() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            self.families[0].node
        }
    }

    /// That address with a free port.
    pub fn socket(&self) -> Result<SocketAddr> {
        Ok((self.address(), self.port()?).into())
    }

    /// A setting with a value for each family, as Kubernetes' flags take it.
    pub fn for_each_family(&self, value: impl Fn(&Family) -> String) -> String {
        self.families
            .iter()
            .map(value)
            .collect::<Vec<_>>()
            .join(",")
    }

    /// The address at which syncers are reached. It is not the node's, unless there are no
    /// namespaces.
    pub fn syncer_address(&self) -> IpAddr {
        if self.unisolated.is_some() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            self.families[0].syncer
        }
    }

    /// A port that is free and has not been handed out. It lies below the ranges of node ports,
    /// outgoing connections and `podsyncer connect`, so nothing takes it before it is used or while
    /// its server restarts.
    pub fn port(&self) -> Result<u16> {
        self.port_in(&(11_000..namespaces::SYNCER_PORTS.start))
    }

    /// A port like that, which answers only at [`Self::syncer_address`].
    pub fn syncer_port(&self) -> Result<u16> {
        self.port_in(&namespaces::SYNCER_PORTS)
    }

    fn port_in(&self, range: &Range<u16>) -> Result<u16> {
        let next = || {
            range.start
                + self.ports_tried.fetch_add(1, Ordering::Relaxed) % (range.end - range.start)
        };
        std::iter::repeat_with(next)
            .take(range.len())
            .find(|&port| TcpListener::bind((self.address(), port)).is_ok())
            .context("no free port")
    }

    /// The directory with the programs of `tool`.
    pub fn tool(&self, tool: &Tool) -> Result<PathBuf> {
        self.tools
            .get(&tool.id)
            .cloned()
            .with_context(|| format!("{} was not asked for on entering the sandbox", tool.id))
    }

    /// A directory for the state of `name`, made if need be.
    pub fn state(&self, name: &str) -> Result<PathBuf> {
        let directory = self.directory.join("state").join(name);
        std::fs::create_dir_all(&directory)?;
        Ok(directory)
    }

    /// The directory of the logs.
    pub fn logs(&self) -> PathBuf {
        self.directory.join("logs")
    }

    /// Starts a program in the background, with `name` as the name of its log.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        Process::spawn(command, self.logs().join(format!("{name}.log")))
    }

    /// A `resolv.conf` with no name server to wait for, so that a lookup fails at once.
    pub(crate) fn resolver(&self) -> Result<PathBuf> {
        Ok(self.state("network")?.join("resolv.conf"))
    }

    /// The name of the cgroup that the supervisor will remove.
    fn cgroup(&self) -> String {
        cgroups::name(&self.directory)
    }
}

/// Installs the tools, and returns the command that starts the second stage.
fn prepare(versions: &[&str], node: NodeNeed, more: Vec<Tool>) -> Result<Command> {
    let isolated = may_isolate(node);
    if let (Err(reason), NodeNeed::Required) = (&isolated, node) {
        anyhow::bail!("cannot run a real node: {reason:#}");
    }

    let mut tools = vec![catalog::etcd(), catalog::kubectl()];
    tools.extend(versions.iter().map(|version| catalog::kubernetes(version)));
    tools.extend(more);
    if isolated.is_ok() {
        tools.push(catalog::ip());
        if node != NodeNeed::Unused {
            tools.extend(catalog::node());
        }
        if node == NodeNeed::Wanted {
            tools.extend(catalog::node_tests());
        }
    }
    let installer = Installer::from_env()?;
    let mut directories = BTreeMap::new();
    for tool in tools {
        directories.insert(tool.id.clone(), installer.provide(&tool)?);
    }

    let mut command = isolated.unwrap_or_else(|reason| {
        let mut plain = Command::new("env");
        plain.arg(format!("{UNISOLATED}={reason:#}"));
        plain
    });
    // sudo clears the environment.
    let passed = |name: &str| {
        ["LAB_", "PODSYNCER", "RUST_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    };
    for (name, value) in
        env::vars().filter(|(name, _)| passed(name) || ["CI", "PATH", "TMPDIR"].contains(&&**name))
    {
        command.arg(format!("{name}={value}"));
    }
    command.arg(format!("{TOOLS}={}", serde_json::to_string(&directories)?));
    command
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1));
    Ok(command)
}

/// A command with the right to make namespaces, which root lacks in most containers.
fn may_isolate(node: NodeNeed) -> Result<Command> {
    anyhow::ensure!(
        node != NodeNeed::Unused || root::is_root(),
        "no node was asked for"
    );
    let command =
        root::command("to run a real node (kubelet and containerd) in private namespaces")?;
    Command::new(command.get_program())
        .args(command.get_args())
        .args(namespaces::UNSHARE)
        .arg("true")
        .complete()?;
    Ok(command)
}
