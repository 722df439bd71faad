//! A tenant with nothing but a kubeconfig and kubectl.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::network::in_url;
use podsyncer_lab::objects::Fields;
use podsyncer_lab::terminal::Terminal;
use podsyncer_lab::{Case, wait};
use serde_json::{Value, json};

use super::NAMESPACE;
use super::release::Release;

pub struct User<'a> {
    pub case: &'a Case,
    pub kubeconfig: PathBuf,
    /// Flags that lead kubectl elsewhere than its kubeconfig does.
    pub route: Vec<String>,
}

impl<'a> User<'a> {
    /// The holder of the kubeconfig of the release `name`, fetched as the manual does it.
    pub fn of(case: &'a Case, release: &Release, name: &str) -> Result<Self> {
        let kubeconfig = case
            .sandbox
            .state("chart")?
            .join(format!("{:08x}.kubeconfig", fastrand::u32(..)));
        let template = "--output=go-template={{.data.kubeconfig | base64decode}}";
        fs::write(
            &kubeconfig,
            release
                .kubectl(&["get", "secret", &format!("{name}-kubeconfig"), template])
                .read()?,
        )?;
        Ok(Self {
            case,
            kubeconfig,
            route: Vec::new(),
        })
    }

    /// The same user at the release's cluster IP, which unlike a forwarded port outlives the API
    /// server's pod.
    pub fn direct(self, name: &str, server_name: &str) -> Result<Self> {
        let service = self
            .case
            .host
            .get(&namespaced(NAMESPACE, &format!("services/{name}-api")))?;
        let server = format!(
            "--server=https://{}",
            in_url(service["spec"]["clusterIP"].text())
        );
        Ok(Self {
            route: vec![server, format!("--tls-server-name={server_name}")],
            ..self
        })
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Command {
        let mut command = self.case.host.kubectl();
        command
            .env("KUBECONFIG", &self.kubeconfig)
            .args(&self.route)
            .args(arguments);
        command
    }

    pub fn get(&self, object: &str) -> Result<Value> {
        Ok(serde_json::from_str(
            &self
                .kubectl(&["get", "--raw", &namespaced("default", object)])
                .read()?,
        )?)
    }

    /// Whether the API server says that it has no such object. Any other failure is an error.
    pub fn lacks(&self, object: &str) -> Result<bool> {
        match self.get(object) {
            Err(error) if error.to_string().contains("(NotFound)") => Ok(true),
            found => found.map(|_| false),
        }
    }

    /// Repeated because a new cluster has no default service account at first.
    #[track_caller]
    pub fn apply(&self, kind: &str, object: Value) -> Result<()> {
        let object = json!({"apiVersion": "v1", "kind": kind})
            .with(object)
            .to_string();
        wait::retry(&object, || {
            let said = self
                .kubectl(&["apply", "--validate=false", "--filename=-"])
                .finish(&object)?;
            ensure!(said.code == Some(0), "{}", said.stderr);
            Ok(())
        })
    }

    #[track_caller]
    pub fn run(&self, pod: Value) -> Result<()> {
        let path = format!("pods/{}", pod["metadata"]["name"].text());
        self.apply("Pod", pod)?;
        wait::retry(&path, || {
            let pod = self.get(&path)?;
            ensure!(
                pod.condition("Ready")["status"] == "True",
                "{}",
                pod["status"]
            );
            Ok(())
        })
    }

    /// Waits until a script in the pod `web` prints `wanted`.
    #[track_caller]
    pub fn until_says(&self, script: &str, wanted: &str) -> Result<()> {
        wait::until_contains(wanted, || {
            self.kubectl(&["exec", "web", "--", "sh", "-c", script])
                .read()
        })
        .map(drop)
    }

    /// Opens a shell beside the pod `web`, and reads a file that only its container has.
    pub fn debug(&self) -> Result<()> {
        let command = self.kubectl(&[
            "debug",
            "web",
            "-it",
            "--profile=baseline",
            "--target=app",
            "--image",
            IMAGE,
        ]);
        let mut terminal = Terminal::open(&command)?;
        terminal.ask(
            "echo served-$(cat /proc/1/root/tmp/index.html)",
            "served-web",
        )?;
        terminal.enter("exit")?;
        terminal.wait().map(drop)
    }
}
