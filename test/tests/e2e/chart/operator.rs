//! An operator with `podsyncer`, `helm` and a kubeconfig of the host, in a directory that holds
//! nothing else.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::http::Client;
use podsyncer_lab::objects::Fields;
use podsyncer_lab::stage::{self, Stage};
use podsyncer_lab::tools::{Tool, catalog};
use podsyncer_lab::{Case, wait};
use serde_json::Value;

use super::release;
use super::user::User;

pub struct Operator<'a> {
    pub case: &'a Case,
    pub name: &'static str,
    pub namespace: &'static str,
    pub home: PathBuf,
    /// The Helm that podsyncer's commands find.
    pub helm: fn() -> Tool,
}

impl<'a> Operator<'a> {
    pub fn new(stage: &Stage<'a>, name: &'static str, namespace: &'static str) -> Result<Self> {
        let home = stage.home(namespace)?;
        Ok(Self {
            case: stage.case,
            name,
            namespace,
            home,
            helm: catalog::helm,
        })
    }

    /// The program alone.
    pub fn podsyncer(&self) -> Result<Command> {
        stage::podsyncer(self.case.sandbox, &(self.helm)(), &self.home)
    }

    /// A command and its arguments, for this tenant.
    pub fn command(&self, words: &[&str]) -> Result<Command> {
        let mut command = self.podsyncer()?;
        command
            .args([words[0], self.name])
            .args((self.name != self.namespace).then(|| format!("-n={}", self.namespace)));
        command.args(&words[1..]).stdin(Stdio::null());
        Ok(command)
    }

    /// Returns standard output.
    pub fn run(&self, words: &[&str]) -> Result<String> {
        let output = self.command(words)?.output()?;
        let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8);
        ensure!(
            output.status.success(),
            "{words:?} failed: {}{}",
            stdout?,
            stderr?
        );
        Ok(stdout?)
    }

    pub fn fails(&self, words: &[&str], cause: &str) -> Result<()> {
        let outcome = self.run(words).map_err(|error| error.to_string());
        ensure!(
            outcome.as_ref().is_err_and(|said| said.contains(cause)),
            "wanted {cause:?}, got {outcome:?}"
        );
        Ok(())
    }

    /// Writes values to a file, and returns the flag that names it.
    pub fn values(&self, values: &Value) -> Result<String> {
        let name = format!("values-{:08x}.yaml", fastrand::u32(..));
        fs::write(self.home.join(&name), values.to_string())?;
        Ok(format!("--values={name}"))
    }

    /// The tenant's line of `podsyncer list`, or null.
    pub fn listed(&self) -> Result<Value> {
        let lines: Value =
            serde_json::from_str(&self.podsyncer()?.args(["list", "-o", "json"]).read()?)?;
        let is_ours =
            |line: &&Value| line["name"] == self.name && line["namespace"] == self.namespace;
        Ok(lines
            .items()
            .iter()
            .find(is_ours)
            .cloned()
            .unwrap_or_default())
    }

    /// Whoever uses the operator's current context.
    pub fn user(&self) -> User<'a> {
        User {
            case: self.case,
            kubeconfig: self.home.join("kubeconfig"),
            route: Vec::new(),
        }
    }

    /// Whoever holds a kubeconfig from `connect --print`.
    pub fn printed(&self, flags: &[&str]) -> Result<User<'a>> {
        let kubeconfig = self
            .home
            .join(format!("{:08x}.kubeconfig", fastrand::u32(..)));
        self.command(&["connect", "--print"])?
            .args(flags)
            .stdout(fs::File::create(&kubeconfig)?)
            .complete()?;
        Ok(User {
            kubeconfig,
            ..self.user()
        })
    }

    pub fn helm(&self, words: &[&str]) -> Result<Command> {
        let mut command = release::helm(self.case)?;
        command.args(words).args(["--namespace", self.namespace]);
        Ok(command)
    }

    /// The host's kubectl in the tenant's namespace.
    pub fn on_host(&self, words: &[&str]) -> Command {
        let mut command = self.case.host.kubectl();
        command
            .args(["--namespace", self.namespace])
            .args(words)
            .current_dir(&self.home);
        command
    }

    /// Without one that has been replaced and has ended. Commands don't wait for the kubelet to remove
    /// it.
    pub fn own_pods(&self, component: &str) -> Result<Vec<Value>> {
        let selector = format!(
            "podsyncer.dev/release%3D{},podsyncer.dev/component%3D{component}",
            self.name
        );
        let path = namespaced(self.namespace, &format!("pods?labelSelector={selector}"));
        let mut pods = self.case.host.list(&path)?;
        pods.retain(|pod| {
            pod["metadata"]["deletionTimestamp"].is_null()
                || !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
        });
        Ok(pods)
    }

    pub fn metrics(&self, component: &str, port: u16) -> Result<String> {
        let pod = self.own_pods(component)?.pop().unwrap_or_default();
        Ok(Client::new(
            format!("http://{}:{port}", pod["status"]["podIP"].text()),
            None,
            None,
        )?
        .get("/metrics")?
        .body)
    }

    /// What would differ in the host pod of the tenant's pod `web` if it were replaced or
    /// restarted.
    pub fn life_of_web(&self) -> Result<[Value; 2]> {
        let mut pod = self.case.host.get(&namespaced(
            self.namespace,
            &format!("pods/web-x-default-x-{}", self.name),
        ))?;
        Ok([
            pod["metadata"]["uid"].take(),
            pod["status"]["containerStatuses"][0]["containerID"].take(),
        ])
    }

    #[track_caller]
    pub fn until_healthy(&self) -> Result<()> {
        wait::retry("the doctor to find no fault", || {
            let said = self.run(&["doctor"])?;
            let is_ok = |check: &&str| {
                said.lines()
                    .any(|line| line.starts_with("ok") && line.contains(check))
            };
            let checks = [
                "certificates",
                "DNS",
                "network policies",
                "pods reach the API",
                "host permissions",
                "kubelet endpoint",
            ];
            ensure!(checks.iter().all(is_ok), "{said}");
            Ok(())
        })
    }
}
