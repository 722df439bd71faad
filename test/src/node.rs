//! A real node for a host cluster: containerd, the kubelet, kube-proxy and the scheduler.

mod config;

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, bail, ensure};
use serde_json::json;

use crate::command::Run;
use crate::image::{DISTROLESS, IMAGE, Image, NONROOT};
use crate::objects::{Fields, IDLE};
use crate::plane::CURRENT;
use crate::process::Process;
use crate::sandbox::Machine;
use crate::tools::catalog;
use crate::{ControlPlane, Sandbox, dns, syncer};

/// The name of the real node, and of a played one.
pub const NODE_NAME: &str = "node-1";

const PAUSE_IMAGE: &str = "lab.test/pause:1";

/// The image that holds `/podsyncer-helper`, busybox's `/tools`, and `restic` with its loader, but no
/// C library.
pub const HELPER_IMAGE: &str = "lab.test/podsyncer-helper:1";

/// A running node.
pub struct Node {
    /// The image that holds `/podsyncer-helper`, if the node has it.
    pub helper_image: Option<&'static str>,
    processes: Vec<Process>,
    machine: Machine<'static>,
}

impl Node {
    /// Joins the sandbox itself to `host`, with a scheduler and every image, and waits until it
    /// takes pods. There is room for one such node, and its containers end with the sandbox.
    pub fn start(sandbox: &'static Sandbox, host: &ControlPlane) -> Result<Self> {
        if let Some(reason) = sandbox.unisolated() {
            bail!("cannot run a real node: {reason}");
        }
        let mut node = Self::with_runtime(Machine::of(sandbox))?;
        node.import_more_images(sandbox)?;
        node.processes.push(host.start_scheduler()?);
        node.join(host, NODE_NAME)?;
        Ok(node)
    }

    /// Joins a machine of its own to `host`, with only [`IMAGE`], and waits until it takes pods.
    /// Its containers end when it is dropped.
    pub(crate) fn boot(sandbox: &'static Sandbox, host: &ControlPlane, name: &str) -> Result<Self> {
        let mut node = Self::with_runtime(Machine::boot(sandbox)?)?;
        node.join(host, name)?;
        Ok(node)
    }

    fn with_runtime(machine: Machine<'static>) -> Result<Self> {
        let sandbox = machine.sandbox;
        shield(&machine)?;
        let programs = sandbox.tool(&catalog::containerd())?;
        let mut command = machine.command(programs.join("containerd"));
        command
            .env("PATH", search_path(sandbox)?)
            .arg("--config")
            .arg(config::containerd(&machine)?);
        // Its shims would put their files there, and the lab's own /run hides that directory.
        command.env_remove("XDG_RUNTIME_DIR");
        let containerd = sandbox.spawn(&format!("{}-containerd", machine.id), &mut command)?;
        containerd.until_up("containerd", || {
            machine
                .command(programs.join("ctr"))
                .arg("version")
                .complete()
        })?;

        let pause = Image::busybox(sandbox)?;
        import_on(&machine, pause, PAUSE_IMAGE, &["sh", "-c", IDLE])?;
        let curl = sandbox.tool(&catalog::curl())?.join("curl");
        let toolbox = Image::busybox(sandbox)?.program(&curl, "/bin/curl")?;
        import_on(&machine, toolbox, IMAGE, &["sh"])?;
        Ok(Self {
            helper_image: None,
            processes: vec![containerd],
            machine,
        })
    }

    fn import_more_images(&mut self, sandbox: &Sandbox) -> Result<()> {
        let serve = ["httpd", "-f", "-p", "8080", "-h", "/www"];
        import(sandbox, Image::distroless(sandbox)?, DISTROLESS, &serve)?;
        import(sandbox, Image::nonroot(sandbox)?, NONROOT, &serve)?;
        let coredns = sandbox.tool(&catalog::coredns())?.join("coredns");
        import(
            sandbox,
            Image::empty(sandbox)?.program(&coredns, "/bin/coredns")?,
            dns::IMAGE,
            &["coredns"],
        )?;
        let helper = syncer::program().map(|program| program.with_file_name("podsyncer-helper"));
        if let Some(helper) = helper.ok().filter(|helper| helper.exists()) {
            import_helper(sandbox, &helper, HELPER_IMAGE)?;
            self.helper_image = Some(HELPER_IMAGE);
        }
        Ok(())
    }

    fn join(&mut self, host: &ControlPlane, name: &str) -> Result<()> {
        let machine = &self.machine;
        let sandbox = machine.sandbox;
        let programs = sandbox.tool(&catalog::kubernetes(CURRENT))?;
        let spawn = |program: &str, flags: &[&str]| {
            let mut command = machine.command(programs.join(program));
            command
                .env("PATH", search_path(sandbox)?)
                .arg("--kubeconfig")
                .arg(host.api.kubeconfig())
                .args(flags);
            sandbox.spawn(&format!("{}-{program}", machine.id), &mut command)
        };
        let each_address = |write: fn(&IpAddr) -> String| {
            let all: Vec<_> = machine.addresses.iter().map(write).collect();
            all.join(",")
        };
        let hostname = format!("--hostname-override={name}");
        let config = format!("--config={}", config::kubelet(machine, host)?.display());
        let addresses = format!("--node-ip={}", each_address(IpAddr::to_string));
        // The garbage collector counts a container that is about to start as dead. With room for
        // only one, it would then remove the run before it, and its log.
        // https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kuberuntime/kuberuntime_gc.go
        let dead = "--maximum-dead-containers-per-container=2";
        let kubelet = spawn("kubelet", &[&hostname, &config, &addresses, dead])?;
        // Zeroes leave the machine's connection tracking as it is.
        let conntrack = [
            "max-per-core",
            "tcp-timeout-established",
            "tcp-timeout-close-wait",
        ];
        let [size, open, closing] = conntrack.map(|setting| format!("--conntrack-{setting}=0"));
        let own = each_address(|it| format!("{it}/{}", if it.is_ipv6() { 128 } else { 32 }));
        let own = format!("--nodeport-addresses={own}");
        let flags = [
            &hostname,
            "--proxy-mode=iptables",
            "--masquerade-all",
            &own,
            &size,
            &open,
            &closing,
        ];
        let proxy = spawn("kube-proxy", &flags)?;

        let path = format!("/api/v1/nodes/{name}");
        kubelet.until_up("the node to be Ready", || {
            let node = host.api.get(&path)?;
            ensure!(
                node.condition("Ready")["status"] == "True",
                "{}",
                node.condition("Ready")
            );
            Ok(())
        })?;
        // The controller that would lift the taint of a new node is off.
        host.api.patch(&path, &json!({"spec": {"taints": null}}))?;
        self.processes.extend([kubelet, proxy]);
        Ok(())
    }
}

/// `ctr images`, for the images of the sandbox's own node.
pub fn images(sandbox: &Sandbox) -> Result<Command> {
    images_on(&Machine::of(sandbox))
}

fn images_on(machine: &Machine) -> Result<Command> {
    let mut command = machine.command(machine.sandbox.tool(&catalog::containerd())?.join("ctr"));
    command.args(["--namespace=k8s.io", "images"]);
    Ok(command)
}

/// Makes `image` available to pods as `tag`, with `command` as its default.
pub fn import(sandbox: &Sandbox, image: Image, tag: &str, command: &[&str]) -> Result<()> {
    import_on(&Machine::of(sandbox), image, tag, command)
}

fn import_on(machine: &Machine, image: Image, tag: &str, command: &[&str]) -> Result<()> {
    image.export(tag, command, |archive| {
        images_on(machine)?.arg("import").arg(archive).complete()
    })
}

/// Makes an image like [`HELPER_IMAGE`] of the program `helper`, and imports it as `tag`.
pub fn import_helper(sandbox: &Sandbox, helper: &Path, tag: &str) -> Result<()> {
    let image = Image::empty(sandbox)?.with_busybox(sandbox, "tools")?;
    image.copy(helper, "/podsyncer-helper")?;
    image.copy(
        &sandbox.tool(&catalog::restic())?.join("restic"),
        "/bin/restic",
    )?;
    // conda-forge's restic starts through the dynamic loader, though ldd calls it static.
    import(sandbox, image.loader()?, tag, &["/podsyncer-helper"])
}

/// Covers the paths that the node's programs insist on, so that the computer keeps its own files
/// and settings.
fn shield(machine: &Machine) -> Result<()> {
    let directory = machine.sandbox.state(&machine.id)?;
    for fixed in ["/var/lib/kubelet", "/var/lib/cni"] {
        fs::create_dir_all(fixed)?;
        machine.mount(&["-t", "tmpfs", "--make-shared", "tmpfs"], fixed)?;
    }
    for (setting, value) in [
        ("kernel/panic", "10"),
        ("kernel/panic_on_oops", "1"),
        ("vm/overcommit_memory", "1"),
    ] {
        let stand_in = directory.join(setting.replace('/', "-"));
        fs::write(&stand_in, value)?;
        machine.mount(
            &["--bind", &stand_in.to_string_lossy()],
            Path::new("/proc/sys").join(setting),
        )?;
    }
    Ok(())
}

/// containerd finds its shim and runc on PATH, and Kubernetes finds iptables there.
fn search_path(sandbox: &Sandbox) -> Result<OsString> {
    let tools = [catalog::containerd(), catalog::runc(), catalog::iptables()];
    let mut directories = tools
        .iter()
        .map(|tool| sandbox.tool(tool))
        .collect::<Result<Vec<_>>>()?;
    directories.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    Ok(env::join_paths(directories)?)
}
