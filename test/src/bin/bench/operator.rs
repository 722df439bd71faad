//! The commands, for a tenant from the chart on a host with a real node.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::network::in_url;
use podsyncer_lab::objects::Fields;
use podsyncer_lab::stage::{self, Stage};
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Api, Lab, Sandbox, Setup, wait};

use crate::clock::{timed, until};

/// The tenant, its host namespace, and the storage class.
pub const NAME: &str = "bench";
/// The host namespace in which a floor is measured.
pub const FLOOR: &str = "bench-floor";
const VOLUMES: usize = 6;

pub struct Operator<'a> {
    pub sandbox: &'static Sandbox,
    pub host: &'a Api,
    pub home: PathBuf,
}

impl Operator<'_> {
    pub fn play(
        sandbox: &'static Sandbox,
        work: impl FnOnce(&Operator) -> Result<()>,
    ) -> Result<()> {
        // A native lab starts no tenant of its own.
        Lab::new(sandbox, true).run(Setup::NODE, |case| {
            Stage::play(case, NAME, VOLUMES, |stage| {
                let home = stage.home(NAME)?;
                fs::write(home.join("values.yaml"), stage.default_values().to_string())?;
                work(&Operator {
                    sandbox,
                    host: &case.host,
                    home,
                })
            })
        })
    }

    /// Runs a command for the tenant, and returns how long that took.
    pub fn run(&self, words: &[&str]) -> Result<Duration> {
        let mut command = stage::podsyncer(self.sandbox, &catalog::helm(), &self.home)?;
        command.args([words[0], NAME]).args(&words[1..]);
        timed(|| command.complete())
    }

    pub fn create(&self) -> Result<Duration> {
        self.run(&["create", "--values=values.yaml"])
    }

    /// Until its namespace has gone too.
    pub fn delete(&self) -> Result<Duration> {
        let namespace = format!("/api/v1/namespaces/{NAME}");
        timed(|| {
            self.run(&["delete", "--yes", "--delete-claims"])?;
            until("the namespace to go", || {
                Ok(self.host.find(&namespace)?.is_none())
            })
        })
    }

    /// kubectl in the context that `create` has added, which goes through the tunnel.
    pub fn kubectl(&self) -> Command {
        let mut kubectl = self.host.kubectl();
        kubectl.env("KUBECONFIG", self.home.join("kubeconfig"));
        kubectl
    }

    /// The tenant's administrator, at the cluster IP of a Service on the host.
    pub fn at_service(&self, service: &str) -> Result<Api> {
        let service = self
            .host
            .get(&namespaced(NAME, &format!("services/{service}")))?;
        let server = format!(
            "--server=https://{}",
            in_url(service["spec"]["clusterIP"].text())
        );
        let kubeconfig = self.save("kubeconfig", "kubeconfig")?;
        let mut kubectl = self.host.kubectl();
        kubectl.env("KUBECONFIG", &kubeconfig);
        let words = [
            "config",
            "set-cluster",
            NAME,
            "--tls-server-name=kubernetes",
        ];
        kubectl.args(words).arg(server).complete()?;
        self.host.of_kubeconfig(kubeconfig)
    }

    /// The same at the address that its pods use, which its certificate covers.
    pub fn tenant(&self) -> Result<Api> {
        let tenant = self.at_service(&format!("kubernetes-x-default-x-{NAME}"))?;
        wait::retry("the certificate to cover its address", || {
            tenant.text("/readyz")
        })?;
        Ok(tenant)
    }

    /// Writes a key of one of the release's Secrets to a new file.
    pub fn save(&self, secret: &str, key: &str) -> Result<PathBuf> {
        let template = format!("--output=go-template={{{{index .data {key:?} | base64decode}}}}");
        let secret = format!("secret/{NAME}-{secret}");
        let mut get = self.host.kubectl();
        let text = get.args(["get", "-n", NAME, &secret, &template]).read()?;
        let path = self.home.join(format!("{:08x}-{key}", fastrand::u32(..)));
        fs::write(&path, text)?;
        Ok(path)
    }
}
