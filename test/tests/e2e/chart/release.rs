//! One release of the chart, as its operator sees it: through Helm and the host.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::Fields;
use podsyncer_lab::stage::checkout;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, Sandbox, syncer, wait};
use serde_json::Value;

use super::NAMESPACE;

/// Helm with no cluster, and with none of the developer's settings.
pub fn lone_helm(sandbox: &Sandbox) -> Result<Command> {
    let mut command = Command::new(sandbox.tool(&catalog::helm())?.join("helm"));
    command.env_clear().env("HOME", sandbox.state("helm")?);
    Ok(command)
}

/// Helm on the host. It keeps its files under the name of the case.
pub fn helm(case: &Case) -> Result<Command> {
    let mut command = lone_helm(case.sandbox)?;
    command
        .env("HOME", case.sandbox.state(&case.namespace)?)
        .env("KUBECONFIG", case.host.kubeconfig());
    Ok(command)
}

/// The arguments that give Helm the chart with these values.
pub fn chart(sandbox: &Sandbox, values: &Value) -> Result<[PathBuf; 3]> {
    let file = sandbox
        .state("helm")?
        .join(format!("values-{:08x}.json", fastrand::u32(..)));
    fs::write(&file, values.to_string())?;
    Ok([checkout().join("chart"), "--values".into(), file])
}

pub struct Release<'a> {
    case: &'a Case,
    namespace: &'static str,
    name: &'static str,
    values: Value,
    /// The checkout whose chart is used.
    pub source: PathBuf,
}

impl<'a> Release<'a> {
    pub fn install(case: &'a Case, name: &'static str, values: Value) -> Result<Self> {
        Self::install_from(checkout(), case, name, values)
    }

    pub fn install_from(
        source: PathBuf,
        case: &'a Case,
        name: &'static str,
        values: Value,
    ) -> Result<Self> {
        Self {
            case,
            namespace: NAMESPACE,
            name,
            values,
            source,
        }
        .installed()
    }

    pub fn install_in(
        case: &'a Case,
        namespace: &'static str,
        name: &'static str,
        values: Value,
    ) -> Result<Self> {
        Self {
            case,
            namespace,
            name,
            values,
            source: checkout(),
        }
        .installed()
    }

    fn installed(self) -> Result<Self> {
        self.deploy("install").map(|()| self)
    }

    pub fn upgrade(&mut self, more: Value) -> Result<()> {
        self.values = self.values.take().with(more);
        self.deploy("upgrade")
    }

    /// Begins an upgrade that may never become ready. The next [`Self::upgrade`] goes back to the
    /// values from before.
    pub fn try_upgrade(&self, more: Value) -> Result<()> {
        let values = chart(self.case.sandbox, &self.values.clone().with(more))?;
        helm(self.case)?
            .args(["upgrade", self.name, "--namespace", self.namespace])
            .args(values)
            .complete()
    }

    pub fn reinstall(&self) -> Result<()> {
        self.deploy("install")
    }

    pub fn uninstall(&self) -> Result<()> {
        self.helm("uninstall")?.complete()?;
        wait::until("the release's pods to go", || {
            Ok(self.list("pods", "")?.is_empty())
        })
    }

    fn helm(&self, verb: &str) -> Result<Command> {
        let mut command = helm(self.case)?;
        command.args([
            verb,
            self.name,
            "--namespace",
            self.namespace,
            "--wait",
            "--timeout=5m",
        ]);
        Ok(command)
    }

    fn deploy(&self, verb: &str) -> Result<()> {
        let [_, values @ ..] = chart(self.case.sandbox, &self.values)?;
        self.helm(verb)?
            .arg("--wait-for-jobs")
            .arg(self.source.join("chart"))
            .args(values)
            .complete()?;
        // Helm does not wait for the replicas that it replaced.
        let replicas = self.values["syncer"]["replicas"].as_u64().unwrap_or(1);
        wait::until("the old syncers to go", || {
            Ok(self.list("pods", "syncer")?.len() as u64 == replicas)
        })
    }

    /// Its objects of one kind and component, or of every component.
    pub fn list(&self, kind: &str, component: &str) -> Result<Vec<Value>> {
        let path = format!("{kind}?labelSelector=podsyncer.dev/release%3D{}", self.name);
        let mut found = self.case.host.list(&namespaced(self.namespace, &path))?;
        found.retain(|it| {
            component.is_empty() || it["metadata"]["labels"]["podsyncer.dev/component"] == component
        });
        Ok(found)
    }

    /// The data of its Secrets, but for the API server's certificate, which gains the address of a
    /// new Service.
    pub fn keys(&self) -> Result<BTreeMap<String, Value>> {
        let secrets = self.list("secrets", "")?;
        let files = secrets.iter().flat_map(|secret| {
            let files = secret["data"]
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(file, _)| !file.starts_with("serving."));
            files.map(|(file, data)| {
                (
                    format!("{}/{file}", secret["metadata"]["name"].text()),
                    data.clone(),
                )
            })
        });
        Ok(files.collect())
    }

    /// Its first object of one kind and component.
    pub fn first(&self, kind: &str, component: &str) -> Result<Value> {
        self.list(kind, component)?
            .into_iter()
            .next()
            .with_context(|| format!("{component} has no {kind}"))
    }

    /// The host's kubectl in the release's namespace.
    pub fn kubectl(&self, arguments: &[&str]) -> Command {
        let mut command = self.case.host.kubectl();
        command
            .args(["--namespace", self.namespace])
            .args(arguments);
        command
    }

    /// Runs a program of the image in a syncer's pod.
    pub fn exec(&self, program: &[&str]) -> Result<Command> {
        let mut command = self.kubectl(&[
            "exec",
            self.first("pods", "syncer")?["metadata"]["name"].text(),
            "--",
        ]);
        command.args(program);
        Ok(command)
    }

    /// Waits until `podsyncer doctor` passes. A check that could not run is only a warning, so
    /// these must say `ok`.
    #[track_caller]
    pub fn until_healthy(&self) -> Result<()> {
        wait::retry("the doctor to pass", || {
            let said = self.exec(&["podsyncer", "doctor"])?.finish("")?;
            let is_ok = |check: &&str| {
                said.stdout
                    .lines()
                    .any(|line| line.starts_with("ok") && line.contains(check))
            };
            let checks = [
                "virtual permissions",
                "host permissions",
                "service range",
                "scheduler",
                "kubelet endpoint",
            ];
            ensure!(
                said.code == Some(0) && checks.iter().all(is_ok),
                "{}{}",
                said.stdout,
                said.stderr
            );
            Ok(())
        })
    }

    /// Runs `podsyncer cleanup`, which refuses until a syncer's Lease is free.
    pub fn clean_up(&self, cluster: &str) -> Result<()> {
        let mut command = Command::new(syncer::program()?);
        command.args([
            "cleanup",
            "--yes",
            "--name",
            cluster,
            "--host-namespace",
            self.namespace,
        ]);
        command.env("KUBECONFIG", self.case.host.kubeconfig());
        wait::retry("the cleanup", || command.read())?;
        let pods = namespaced(
            self.namespace,
            &format!("pods?labelSelector=podsyncer.dev/cluster%3D{cluster}"),
        );
        wait::until("the tenant's pods to go", || {
            Ok(self.case.host.list(&pods)?.is_empty())
        })
    }
}
