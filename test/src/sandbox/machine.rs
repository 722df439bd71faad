//! Where a node's programs run: the sandbox itself, or namespaces of their own inside it.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Result, ensure};

use super::{Sandbox, cgroups, namespaces};
use crate::command::Run;
use crate::network::Link;
use crate::process::Process;
use crate::tools::catalog;

/// No number is used twice, since the kernel removes an ended machine's link in its own time.
static NEXT_NUMBER: AtomicU8 = AtomicU8::new(1);

/// A machine's first process. It reaps the orphans that container shims leave.
const INIT: &str = "echo booted; while :; do sleep 86400 & wait; done";

/// A network, mounts and processes. Dropping a booted one ends all that runs on it, as a power cut
/// would.
pub struct Machine<'a> {
    /// The sandbox that it is in.
    pub sandbox: &'a Sandbox,
    /// What its state and its logs are named after.
    pub id: String,
    /// Its address of each family.
    pub addresses: Vec<IpAddr>,
    /// Its pods' range of each family.
    pub pods: Vec<String>,
    /// The `unshare` that holds its namespaces, unless they are the sandbox's.
    holder: Option<Process>,
}

impl<'a> Machine<'a> {
    /// The sandbox itself, where the servers and syncers run too.
    pub fn of(sandbox: &'a Sandbox) -> Self {
        let families = sandbox.families.iter();
        Self {
            sandbox,
            id: "node".into(),
            addresses: families.clone().map(|family| family.node).collect(),
            pods: families.map(|family| family.pods.into()).collect(),
            holder: None,
        }
    }

    /// Starts a further machine. It has one link, to the sandbox, which routes to it and its pods.
    pub fn boot(sandbox: &'a Sandbox) -> Result<Self> {
        ensure!(
            sandbox.unisolated().is_none(),
            "a machine is linked only to the lab's own network namespace"
        );
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        let id = format!("machine{number}");
        let [unshare, flags @ ..] = namespaces::UNSHARE;
        let holder = sandbox.spawn(
            &id,
            Command::new(unshare).args(flags).args(["sh", "-c", INIT]),
        )?;
        holder.until_up(&id, || {
            ensure!(holder.output()?.contains("booted"), "it has not booted");
            Ok(())
        })?;
        let pid = holder.id();
        let links: Vec<_> = sandbox.families.iter().map(|it| it.link(number)).collect();
        let machine = Self {
            sandbox,
            id,
            addresses: links.iter().map(|link| link.node).collect(),
            pods: links.iter().map(|link| link.pods.clone()).collect(),
            holder: Some(holder),
        };
        namespaces::prepare(&machine)?;
        machine.connect(pid, &links)?;
        Ok(machine)
    }

    fn connect(&self, pid: u32, links: &[Link]) -> Result<()> {
        let lab = Self::of(self.sandbox);
        let id = &self.id;
        lab.ip(&format!(
            "link add {id} up type veth peer name eth0 netns {pid}"
        ))?;
        self.ip("link set eth0 up")?;
        for Link { router, node, pods } in links {
            let (prefix, forwarding) = if node.is_ipv6() {
                (64, "net/ipv6/conf/all/forwarding")
            } else {
                (24, "net/ipv4/ip_forward")
            };
            lab.set(forwarding, "1")?;
            lab.ip(&format!("address add {router}/{prefix} dev {id}"))?;
            lab.ip(&format!("route add {pods} via {node}"))?;
            self.ip(&format!("address add {node}/{prefix} dev eth0"))?;
            self.ip(&format!("route add default via {router}"))?;
        }
        Ok(())
    }

    /// A program on this machine.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let Some(holder) = &self.holder else {
            return Command::new(program);
        };
        let namespaces = format!("/proc/{}/ns", holder.id());
        let mut command = Command::new("nsenter");
        command
            .arg(format!("--net={namespaces}/net"))
            .arg(format!("--mount={namespaces}/mnt"))
            .arg(format!("--pid={namespaces}/pid_for_children"))
            .arg(program);
        command
    }

    /// Runs `mount` with `options` on `target`.
    pub fn mount(&self, options: &[&str], target: impl AsRef<Path>) -> Result<()> {
        self.command("mount")
            .args(options)
            .arg(target.as_ref())
            .complete()
    }

    /// Runs `ip` with these words.
    pub(super) fn ip(&self, step: &str) -> Result<()> {
        self.command(self.sandbox.tool(&catalog::ip())?.join("ip"))
            .args(step.split(' '))
            .complete()
    }

    /// Changes a setting of its network, given as a path below `/proc/sys`.
    pub(super) fn set(&self, setting: &str, value: &str) -> Result<()> {
        self.command("sh")
            .args(["-c", &format!("echo {value} > /proc/sys/{setting}")])
            .complete()
    }

    /// Creates the cgroup for its pods, inside the one that the supervisor will remove, and returns
    /// its path.
    pub fn create_cgroup(&self) -> Result<String> {
        let path = format!("{}/{}", self.sandbox.cgroup(), self.id);
        cgroups::create(&path)?;
        Ok(format!("/{path}"))
    }
}
