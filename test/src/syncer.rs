//! The `podsyncer` process of one tenant.

use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};

use crate::http::{Client, Reply};
use crate::process::Process;
use crate::{Sandbox, lock};

/// How many of a syncer's flags, the last ones, differ between replicas.
const OWN_FLAGS: usize = 3;

/// The program under test: `$PODSYNCER`, or else the one that Cargo built along with the calling
/// program.
pub fn program() -> Result<PathBuf> {
    if let Some(path) = env::var_os("PODSYNCER") {
        return std::fs::canonicalize(&path)
            .with_context(|| format!("find $PODSYNCER, {}", path.display()));
    }
    let caller = env::current_exe()?;
    let mut candidates = caller
        .ancestors()
        .skip(1)
        .take(2)
        .map(|directory| directory.join("podsyncer"));
    candidates
        .find(|path| path.is_file())
        .context("podsyncer is not built: use hack/test, or set $PODSYNCER")
}

/// The commit of the first release.
pub const FIRST_RELEASE: &str = "c8be94f";
/// The commit of the latest release.
pub const LATEST_RELEASE: &str = "9c42255";

/// The source of a release, with its programs in `bin`.
pub fn released(commit: &str) -> Result<PathBuf> {
    let home = env::var_os("LAB_RELEASED")
        .context("use hack/test, or set LAB_RELEASED=$(hack/released)")?;
    Ok(PathBuf::from(home).join(commit))
}

/// A syncer that can be stopped and started again.
pub struct Syncer {
    /// The port of its kubelet endpoint, on [`Sandbox::syncer_address`].
    pub kubelet_port: u16,
    sandbox: &'static Sandbox,
    name: String,
    flags: Vec<(&'static str, String)>,
    admin: Client,
    process: Mutex<Option<Arc<Process>>>,
}

impl Syncer {
    /// Prepares a syncer with `flags` and ports of its own. `name` names its log.
    pub fn new(
        sandbox: &'static Sandbox,
        name: &str,
        mut flags: Vec<(&'static str, String)>,
    ) -> Result<Self> {
        let kubelet_port = sandbox.syncer_port()?;
        let admin_port = sandbox.port()?;
        let own: [_; OWN_FLAGS] = [
            ("--advertise-address", sandbox.syncer_address().to_string()),
            ("--kubelet-port", kubelet_port.to_string()),
            ("--metrics-address", format!("127.0.0.1:{admin_port}")),
        ];
        flags.extend(own);
        let admin = Client::local(admin_port)?;
        Ok(Self {
            kubelet_port,
            sandbox,
            name: name.into(),
            flags,
            admin,
            process: Mutex::new(None),
        })
    }

    /// Prepares another syncer for the same tenant.
    pub fn replica(&self) -> Result<Self> {
        let shared = self.flags[..self.flags.len() - OWN_FLAGS].to_vec();
        Self::new(self.sandbox, &format!("{}-replica", self.name), shared)
    }

    /// Whether it is the one that syncs.
    pub fn leads(&self) -> Result<bool> {
        Ok(self.metric("podsyncer_leader", &[])? > 0.0)
    }

    /// The command line with `extra` arguments, which replace the lab's flags of the same name.
    pub fn command(&self, extra: &[&str]) -> Result<Command> {
        let mut command = Command::new(program()?);
        command.arg("run");
        for (flag, value) in &self.flags {
            if !extra
                .iter()
                .any(|argument| argument.split('=').next() == Some(flag))
            {
                command.args([flag, value.as_str()]);
            }
        }
        command.args(extra);
        Ok(command)
    }

    /// Another command of the program, such as `doctor`, with this syncer's settings in its
    /// environment.
    pub fn tool(&self, arguments: &[&str]) -> Result<Command> {
        let variable =
            |flag: &str| format!("PODSYNCER_{}", flag[2..].replace('-', "_").to_uppercase());
        let mut command = Command::new(program()?);
        command.args(arguments).envs(
            self.flags
                .iter()
                .map(|(flag, value)| (variable(flag), value)),
        );
        Ok(command)
    }

    /// Its kubelet endpoint.
    pub fn kubelet_url(&self) -> String {
        format!(
            "https://{}",
            SocketAddr::new(self.sandbox.syncer_address(), self.kubelet_port)
        )
    }

    /// Its metrics address.
    pub fn metrics_address(&self) -> &str {
        self.flags.last().map_or("", |(_, address)| address)
    }

    /// Starts the syncer, killing the last one if it still runs, and does not wait for it.
    pub fn launch(&self, extra: &[&str]) -> Result<()> {
        self.spawn(&mut self.command(extra)?)
    }

    /// Starts a release in its place, and waits until that is ready.
    #[track_caller]
    pub fn start_released(&self, commit: &str, extra: &[&str]) -> Result<()> {
        self.spawn(
            Command::new(released(commit)?.join("bin/podsyncer"))
                .args(self.command(extra)?.get_args()),
        )?;
        self.until_ready()
    }

    fn spawn(&self, command: &mut Command) -> Result<()> {
        self.kill();
        let process = self
            .sandbox
            .spawn(&format!("podsyncer-{}", self.name), command)?;
        *lock(&self.process) = Some(Arc::new(process));
        Ok(())
    }

    /// Starts the syncer and waits until it is ready.
    #[track_caller]
    pub fn start(&self, extra: &[&str]) -> Result<()> {
        self.launch(extra)?;
        self.until_ready()
    }

    /// Waits until `/readyz` answers 200.
    #[track_caller]
    pub fn until_ready(&self) -> Result<()> {
        self.process()?.until_up("podsyncer to be ready", || {
            let reply = self.get("/readyz")?;
            ensure!(reply.status == 200, "{reply:?}");
            Ok(())
        })
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn stop(&self) -> Result<ExitStatus> {
        self.process()?.terminate()
    }

    /// Sends SIGKILL.
    pub fn kill(&self) {
        if let Ok(process) = self.process() {
            process.kill();
        }
    }

    /// The process that was started last.
    pub fn process(&self) -> Result<Arc<Process>> {
        lock(&self.process)
            .clone()
            .context("podsyncer was never started")
    }

    /// What that process has logged.
    pub fn log(&self) -> Result<String> {
        self.process()?.output()
    }

    /// Reads a path on the metrics address.
    pub fn get(&self, path: &str) -> Result<Reply> {
        self.admin.get(path)
    }

    /// The sum of the samples of the metric `name` that have all of `labels`, each written as
    /// `key="value"`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> Result<f64> {
        let page = self.get("/metrics")?.body;
        let samples = page
            .lines()
            .filter_map(|line| line.rsplit_once(' '))
            .filter(|(series, _)| {
                series.split('{').next() == Some(name)
                    && labels.iter().all(|label| series.contains(label))
            });
        samples.map(|(_, value)| Ok(value.parse::<f64>()?)).sum()
    }
}
