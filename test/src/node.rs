//! A real node for a host cluster: containerd, the kubelet, kube-proxy and the scheduler.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, bail, ensure};
use serde_json::json;

use crate::command::Run;
use crate::image::{DISTROLESS, IMAGE, Image, NONROOT};
use crate::objects::{Fields, IDLE};
use crate::plane::CURRENT;
use crate::process::Process;
use crate::sandbox::{cgroups, mount};
use crate::tools::catalog;
use crate::{ControlPlane, Sandbox, dns, syncer};

/// The name of the real node, and of a played one.
pub const NODE_NAME: &str = "node-1";

const PAUSE_IMAGE: &str = "lab.test/pause:1";

/// The image that holds `/podsyncer-helper`, busybox's `/tools`, and `restic` with its loader, but no
/// C library.
pub const HELPER_IMAGE: &str = "lab.test/podsyncer-helper:1";

/// The running node. A sandbox has room for one, and its containers end with the sandbox.
pub struct Node {
    /// The image that holds `/podsyncer-helper`, if that program lies beside `podsyncer`.
    pub helper_image: Option<&'static str>,
    processes: Vec<Process>,
}

impl Node {
    /// Joins a node to `host` and waits until it takes pods.
    pub fn start(sandbox: &Sandbox, host: &ControlPlane) -> Result<Self> {
        if let Some(reason) = sandbox.unisolated() {
            bail!("cannot run a real node: {reason}");
        }
        let directory = sandbox.state("node")?;
        shield_machine(&directory)?;
        cgroups::create(&sandbox.cgroup())?;

        let programs = sandbox.tool(&catalog::containerd())?;
        let mut node = Self {
            helper_image: None,
            processes: Vec::new(),
        };
        let mut command = Command::new(programs.join("containerd"));
        command
            .env("PATH", search_path(sandbox)?)
            .arg("--config")
            .arg(configure_containerd(sandbox, &directory)?);
        // Its shims would put their files there, and the lab's own /run hides that directory.
        command.env_remove("XDG_RUNTIME_DIR");
        let containerd = sandbox.spawn("containerd", &mut command)?;
        containerd.until_up("containerd", || {
            Command::new(programs.join("ctr")).arg("version").complete()
        })?;
        node.processes.push(containerd);
        node.import_images(sandbox)?;
        node.join(sandbox, host, &directory)?;
        Ok(node)
    }

    fn import_images(&mut self, sandbox: &Sandbox) -> Result<()> {
        import(
            sandbox,
            Image::busybox(sandbox)?,
            PAUSE_IMAGE,
            &["sh", "-c", IDLE],
        )?;
        let curl = sandbox.tool(&catalog::curl())?.join("curl");
        import(
            sandbox,
            Image::busybox(sandbox)?.program(&curl, "/bin/curl")?,
            IMAGE,
            &["sh"],
        )?;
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

    fn join(&mut self, sandbox: &Sandbox, host: &ControlPlane, directory: &Path) -> Result<()> {
        let programs = sandbox.tool(&catalog::kubernetes(CURRENT))?;
        let spawn = |program: &str, flags: &[&str]| {
            let mut command = Command::new(programs.join(program));
            command
                .env("PATH", search_path(sandbox)?)
                .arg("--kubeconfig")
                .arg(host.api.kubeconfig())
                .args(flags);
            sandbox.spawn(program, &mut command)
        };
        let name = format!("--hostname-override={NODE_NAME}");
        let config = format!(
            "--config={}",
            configure_kubelet(sandbox, host, directory)?.display()
        );
        let addresses = format!(
            "--node-ip={}",
            sandbox.for_each_family(|family| family.node.to_string())
        );
        // The garbage collector counts a container that is about to start as dead. With room for
        // only one, it would then remove the run before it, and its log.
        // https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kuberuntime/kuberuntime_gc.go
        let dead = "--maximum-dead-containers-per-container=2";
        let kubelet = spawn("kubelet", &[&name, &config, &addresses, dead])?;
        let scheduler = host.start_scheduler()?;
        // Zeroes leave the machine's connection tracking as it is.
        let conntrack = [
            "max-per-core",
            "tcp-timeout-established",
            "tcp-timeout-close-wait",
        ];
        let [size, open, closing] = conntrack.map(|setting| format!("--conntrack-{setting}=0"));
        let own = sandbox.for_each_family(|family| {
            format!(
                "{}/{}",
                family.node,
                if family.node.is_ipv6() { 128 } else { 32 }
            )
        });
        let own = format!("--nodeport-addresses={own}");
        let flags = [
            &name,
            "--proxy-mode=iptables",
            "--masquerade-all",
            &own,
            &size,
            &open,
            &closing,
        ];
        let proxy = spawn("kube-proxy", &flags)?;

        let path = format!("/api/v1/nodes/{NODE_NAME}");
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
        self.processes.extend([kubelet, scheduler, proxy]);
        Ok(())
    }
}

/// `ctr images`, for the images of the running node.
pub fn images(sandbox: &Sandbox) -> Result<Command> {
    let mut command = Command::new(sandbox.tool(&catalog::containerd())?.join("ctr"));
    command.args(["--namespace=k8s.io", "images"]);
    Ok(command)
}

/// Makes `image` available to pods as `tag`, with `command` as its default.
pub fn import(sandbox: &Sandbox, image: Image, tag: &str, command: &[&str]) -> Result<()> {
    image.export(tag, command, |archive| {
        images(sandbox)?.arg("import").arg(archive).complete()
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

/// Covers the paths that the node's programs insist on, so that the machine keeps its own files and
/// settings.
fn shield_machine(directory: &Path) -> Result<()> {
    for fixed in ["/var/lib/kubelet", "/var/lib/cni"] {
        fs::create_dir_all(fixed)?;
        mount(&["-t", "tmpfs", "--make-shared", "tmpfs"], fixed)?;
    }
    for (setting, value) in [
        ("kernel/panic", "10"),
        ("kernel/panic_on_oops", "1"),
        ("vm/overcommit_memory", "1"),
    ] {
        let stand_in = directory.join(setting.replace('/', "-"));
        fs::write(&stand_in, value)?;
        mount(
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

fn configure_containerd(sandbox: &Sandbox, directory: &Path) -> Result<PathBuf> {
    let networks = sandbox.state("node/networks")?;
    let ranges: Vec<_> = sandbox
        .families
        .iter()
        .map(|family| json!([{"subnet": family.pods}]))
        .collect();
    let ipam = json!({"type": "host-local", "ranges": ranges});
    let bridge = json!({"type": "bridge", "bridge": "pods0", "isDefaultGateway": true, "hairpinMode": true, "ipam": ipam});
    let host_ports = json!({"type": "portmap", "capabilities": {"portMappings": true}});
    let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge, host_ports]});
    fs::write(networks.join("pods.conflist"), network.to_string())?;

    // A JSON string is a TOML string too.
    let [root, plugins, networks] = [
        directory.join("containerd"),
        sandbox.tool(&catalog::cni())?,
        networks,
    ]
    .map(|path| json!(path));
    let config = format!(
        r#"version = 2
root = {root}
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
disable_apparmor = true
# Lowering a score takes CAP_SYS_RESOURCE, which root may lack.
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = {plugins}
conf_dir = {networks}
"#
    );
    let file = directory.join("containerd.toml");
    fs::write(&file, config)?;
    Ok(file)
}

fn configure_kubelet(sandbox: &Sandbox, host: &ControlPlane, directory: &Path) -> Result<PathBuf> {
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": host.authority_file()}},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": format!("/{}", sandbox.cgroup()),
        "clusterDNS": [sandbox.families[0].dns],
        "clusterDomain": "cluster.local",
        "volumePluginDir": directory.join("volume-plugins"),
        // Mounted files follow their sources within seconds, not a minute.
        "syncFrequency": "3s",
        // The node is a guest: the machine's swap, disks and limits are not its business.
        "failSwapOn": false,
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
        "oomScoreAdj": 0,
        "featureGates": {"KubeletInUserNamespace": true},
    });
    let file = directory.join("kubelet.json");
    fs::write(&file, config.to_string())?;
    Ok(file)
}
