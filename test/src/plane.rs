//! A control plane: etcd, kube-apiserver and kube-controller-manager.

mod audit;
mod etcd;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
pub use audit::{AUDITED_GROUP, AUDITED_USER, Write};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use self::etcd::Etcd;
use crate::http::Client;
use crate::pki::{Authority, Identity};
use crate::process::Process;
use crate::tools::catalog;
use crate::{Api, Sandbox, lock};

/// The Kubernetes release of the real node, and of every control plane that names no other.
pub const CURRENT: &str = "1.34.3";

/// The group that may do anything.
pub const MASTERS: &str = "system:masters";

/// A Kubernetes release and extra flags for its API server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Flavor {
    /// The release, such as `1.21.2`.
    pub version: &'static str,
    /// The flags, which override the lab's.
    pub flags: &'static [&'static str],
}

impl Flavor {
    /// The current release as it comes.
    pub const CURRENT: Self = Self::new(CURRENT, &[]);

    /// A release with flags.
    pub const fn new(version: &'static str, flags: &'static [&'static str]) -> Self {
        Self { version, flags }
    }
}

/// What a control plane is for, which decides the controllers it runs.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// A host cluster. No controller evicts pods from a node that a test plays, or from one slowed
    /// by a busy machine.
    Host,
    /// A virtual cluster, which has no machines or disks to manage.
    Virtual,
}

impl Purpose {
    /// `minor` is the version of Kubernetes.
    fn controllers(self, minor: u32) -> String {
        let of_virtual = "*,-nodelifecycle,-nodeipam,-ttl,-attachdetach,-persistentvolume-binder,-persistentvolume-expander";
        match self {
            Self::Host => "*,-nodelifecycle".into(),
            // Before 1.29, it is a part of nodelifecycle.
            Self::Virtual if minor >= 29 => format!("{of_virtual},-taint-eviction-controller"),
            Self::Virtual => of_virtual.into(),
        }
    }
}

/// A running control plane. Dropping it stops it.
pub struct ControlPlane {
    /// An administrator's client.
    pub api: Api,
    /// The authority behind its serving and client certificates.
    pub authority: Authority,
    name: String,
    sandbox: &'static Sandbox,
    directory: PathBuf,
    url: String,
    command: Mutex<Command>,
    server: Mutex<Option<Process>>,
    etcd: Etcd,
    controllers: Mutex<Option<(Command, Process)>>,
    /// Whether the controllers have lost their API server since they started.
    was_down: AtomicBool,
}

impl ControlPlane {
    /// Starts a control plane and waits until its API server is ready. `name` must be unique in the
    /// sandbox.
    pub fn start(
        sandbox: &'static Sandbox,
        name: &str,
        flavor: Flavor,
        purpose: Purpose,
    ) -> Result<Self> {
        let programs = sandbox.tool(&catalog::kubernetes(flavor.version))?;
        let directory = sandbox.state(name)?;
        let authority = Authority::new(name)?;
        write_credentials(sandbox, &directory, &authority)?;
        let etcd = Etcd::start(sandbox, name, &directory)?;

        let socket = sandbox.socket()?;
        let url = format!("https://{socket}");
        let port = socket.port();
        let mut command = Command::new(programs.join("kube-apiserver"));
        command.current_dir(&directory).args([
            format!("--etcd-servers={}", etcd.url),
            format!("--secure-port={port}"),
        ]);
        command
            .args(server_flags(sandbox))
            .args(audit::configure(&directory)?)
            .args(flavor.flags);

        let api = connect(
            sandbox,
            &directory,
            &url,
            &authority,
            "admin",
            Some(MASTERS),
        )?;
        let command = Mutex::new(command);
        let server = Mutex::new(None);
        let controllers = Mutex::new(None);
        let plane = Self {
            was_down: AtomicBool::new(false),
            api,
            authority,
            name: name.into(),
            sandbox,
            directory,
            url,
            command,
            server,
            etcd,
            controllers,
        };
        plane.restart()?;
        plane.start_controllers(plane.controllers_command(&programs, flavor, purpose)?)?;
        Ok(plane)
    }

    /// Kills the API server. Its data stays.
    pub fn kill(&self) {
        let was_up = lock(&self.server).take().is_some();
        self.was_down.fetch_or(was_up, Ordering::Relaxed);
    }

    /// Restarts the controllers if they have been through an outage. Their watches would back off
    /// for up to a minute, and a pod that came and went unseen stalls its ReplicaSet for five.
    pub fn refresh_controllers(&self) -> Result<()> {
        let running = lock(&self.controllers).take_if(|_| self.was_down.load(Ordering::Relaxed));
        let command = running.map(|(command, _)| command);
        command.map_or(Ok(()), |command| self.start_controllers(command))
    }

    /// Starts the API server again, at the same address, and waits until it is ready.
    pub fn restart(&self) -> Result<()> {
        self.kill();
        let server = self.sandbox.spawn(
            &format!("{}-apiserver", self.name),
            &mut lock(&self.command),
        )?;
        server.until_up(&format!("the API server of {}", self.name), || {
            self.api.text("/readyz").map(drop)
        })?;
        *lock(&self.server) = Some(server);
        Ok(())
    }

    /// Kills the controllers, the API server and etcd. The data stays.
    pub fn kill_all(&self) {
        lock(&self.controllers).take();
        self.kill();
        self.etcd.kill();
    }

    /// Starts etcd and the API server together, and does not wait for them.
    pub fn launch_bare(&self) -> Result<()> {
        self.etcd.launch()?;
        let name = format!("{}-apiserver", self.name);
        *lock(&self.server) = Some(self.sandbox.spawn(&name, &mut lock(&self.command))?);
        Ok(())
    }

    /// Saves a copy of etcd's data.
    pub fn back_up(&self) -> Result<()> {
        self.etcd.back_up()
    }

    /// Goes back to that copy, as Kubernetes' manual says to: with the API server stopped, and the
    /// controllers restarted.
    pub fn restore(&self) -> Result<()> {
        let command = lock(&self.controllers)
            .take()
            .map(|(command, _)| command)
            .context("no controllers")?;
        self.kill();
        self.etcd.restore()?;
        self.restart()?;
        self.start_controllers(command)
    }

    /// A client and kubeconfig for another user.
    pub fn user(&self, name: &str, group: Option<&str>) -> Result<Api> {
        connect(
            self.sandbox,
            &self.directory,
            &self.url,
            &self.authority,
            name,
            group,
        )
    }

    /// Every write that a syncer has asked of this API server, oldest first, whether or not it
    /// succeeded.
    pub fn writes(&self) -> Result<Vec<Write>> {
        audit::read(&self.directory)
    }

    /// The file with the certificate of [`Self::authority`].
    pub fn authority_file(&self) -> PathBuf {
        self.directory.join("ca.crt")
    }

    /// Starts a scheduler of the current release, which runs until the result is dropped.
    pub fn start_scheduler(&self) -> Result<Process> {
        let mut command = Command::new(
            self.sandbox
                .tool(&catalog::kubernetes(CURRENT))?
                .join("kube-scheduler"),
        );
        command
            .arg("--kubeconfig")
            .arg(self.api.kubeconfig())
            .args(["--leader-elect=false", "--secure-port=0"]);
        self.sandbox
            .spawn(&format!("{}-scheduler", self.name), &mut command)
    }

    fn start_controllers(&self, mut command: Command) -> Result<()> {
        let process = self
            .sandbox
            .spawn(&format!("{}-controllers", self.name), &mut command)?;
        *lock(&self.controllers) = Some((command, process));
        self.was_down.store(false, Ordering::Relaxed);
        Ok(())
    }

    fn controllers_command(
        &self,
        programs: &Path,
        flavor: Flavor,
        purpose: Purpose,
    ) -> Result<Command> {
        let minor: u32 = flavor
            .version
            .split('.')
            .nth(1)
            .context("no minor version")?
            .parse()?;
        let mut command = Command::new(programs.join("kube-controller-manager"));
        command
            .current_dir(&self.directory)
            .arg("--kubeconfig")
            .arg(self.api.kubeconfig());
        command.args([
            "--controllers",
            &purpose.controllers(minor),
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        command.args([
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=accounts.key",
        ]);
        command.args([
            "--kube-api-qps=500",
            "--kube-api-burst=500",
            "--flex-volume-plugin-dir=plugins",
        ]);
        // An autoscaler acts within seconds, not minutes.
        let hurry = [
            "sync-period=3s",
            "downscale-stabilization=5s",
            "cpu-initialization-period=1s",
        ];
        command.args(hurry.map(|setting| format!("--horizontal-pod-autoscaler-{setting}")));
        if minor < 24 {
            // Old releases also listen on a fixed plain port.
            command.arg("--port=0");
        }
        Ok(command)
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        self.kill();
        lock(&self.controllers).take();
        self.etcd.kill();
        // The state is in memory, and etcd reserves over 100 MB of it.
        let _ = fs::remove_dir_all(&self.directory);
    }
}

fn server_flags(sandbox: &Sandbox) -> Vec<String> {
    let address = sandbox.address();
    let mut flags = vec![
        format!("--bind-address={address}"),
        format!("--advertise-address={address}"),
    ];
    flags.push(format!(
        "--service-cluster-ip-range={}",
        sandbox.for_each_family(|family| family.services.into())
    ));
    let fixed = [
        "--allow-privileged",
        "--authorization-mode=Node,RBAC",
        "--client-ca-file=ca.crt",
        "--kubelet-client-certificate=kubelet-client.crt",
        "--kubelet-client-key=kubelet-client.key",
        "--proxy-client-cert-file=front-proxy.crt",
        "--proxy-client-key-file=front-proxy.key",
        "--requestheader-allowed-names=front-proxy",
        "--requestheader-client-ca-file=front-proxy-ca.crt",
        "--requestheader-extra-headers-prefix=X-Remote-Extra-",
        "--requestheader-group-headers=X-Remote-Group",
        "--requestheader-username-headers=X-Remote-User",
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
        "--service-account-key-file=accounts.pub",
        "--service-account-signing-key-file=accounts.key",
        "--tls-cert-file=serving.crt",
        "--tls-private-key-file=serving.key",
    ];
    flags.extend(fixed.map(String::from));
    if address.is_loopback() {
        // An Endpoints object may not hold a loopback address.
        flags.push("--endpoint-reconciler-type=none".into());
    }
    flags
}

fn write_credentials(sandbox: &Sandbox, directory: &Path, authority: &Authority) -> Result<()> {
    fs::write(directory.join("ca.crt"), authority.certificate())?;
    let address = sandbox.address().to_string();
    let names = [
        "kubernetes",
        "kubernetes.default",
        "kubernetes.default.svc",
        "kubernetes.default.svc.cluster.local",
    ];
    authority
        .server(&[&names[..], &[&address, sandbox.families[0].api]].concat())?
        .save(directory, "serving")?;
    authority
        .client("kube-apiserver", Some(MASTERS))?
        .save(directory, "kubelet-client")?;
    let front_proxy = Authority::new("front-proxy-ca")?;
    fs::write(
        directory.join("front-proxy-ca.crt"),
        front_proxy.certificate(),
    )?;
    front_proxy
        .client("front-proxy", None)?
        .save(directory, "front-proxy")?;
    let accounts = rcgen::KeyPair::generate()?;
    fs::write(directory.join("accounts.key"), accounts.serialize_pem())?;
    Ok(fs::write(
        directory.join("accounts.pub"),
        accounts.public_key_pem(),
    )?)
}

fn connect(
    sandbox: &Sandbox,
    directory: &Path,
    url: &str,
    authority: &Authority,
    user: &str,
    group: Option<&str>,
) -> Result<Api> {
    let identity = authority.client(user, group)?;
    let kubeconfig = directory.join(format!("{user}.kubeconfig"));
    fs::write(&kubeconfig, render_kubeconfig(url, authority, &identity))?;
    let client = Client::new(
        url.to_owned(),
        Some(&authority.certificate()),
        Some(&identity),
    )?;
    Ok(Api {
        client,
        kubeconfig,
        kubectl: sandbox.tool(&catalog::kubectl())?.join("kubectl"),
    })
}

fn render_kubeconfig(url: &str, authority: &Authority, identity: &Identity) -> String {
    let encode = |pem: &str| BASE64_STANDARD.encode(pem);
    let cluster =
        json!({"server": url, "certificate-authority-data": encode(&authority.certificate())});
    let user = json!({"client-certificate-data": encode(&identity.certificate), "client-key-data": encode(&identity.key)});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "lab",
    });
    format!("{config:#}\n")
}
