//! Runs `helm` with the chart that is compiled in.

mod record;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use include_dir::{Dir, include_dir};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

pub use self::record::Record;
use crate::error::{During, Result, require, unmet};
use crate::host::Place;
use crate::wait::Wait;

pub static CHART: Dir = include_dir!("$CARGO_MANIFEST_DIR/../chart");

/// Stands for the host's range where no host is asked. It is set aside for documentation.
pub const UNKNOWN_RANGE: &str = "192.0.2.0/24";

/// Values for the chart. A later one beats an earlier one.
#[derive(Clone, Default)]
pub struct Values {
    /// The texts of values files.
    pub files: Vec<String>,
    /// podsyncer's image, as `REPOSITORY[:TAG][@DIGEST]`.
    pub image: Option<String>,
    /// Arguments of Helm's `--set`.
    pub set: Vec<String>,
}

impl Values {
    /// These on top of others.
    #[must_use]
    pub(crate) fn over(&self, base: &Value) -> Self {
        let base = base.is_object().then(|| base.to_string());
        Self {
            files: base.into_iter().chain(self.files.clone()).collect(),
            ..self.clone()
        }
    }

    /// The syncer's configuration file in a release with these values. It needs no cluster.
    pub async fn config_file(&self, name: &str, namespace: &str) -> Result<String> {
        let objects = self.render(name, namespace).await?;
        let syncer = objects
            .iter()
            .find(|object| object["kind"] == "Deployment")
            .unwrap_or(&Value::Null);
        Ok(crate::tenant::config_file_of(syncer).into())
    }

    /// The objects of such a release, hooks included.
    pub(crate) async fn render(&self, name: &str, namespace: &str) -> Result<Vec<Value>> {
        let mut helm = Helm::new(&[
            "template",
            name,
            "--namespace",
            namespace,
            "--kube-version=1.34.0",
        ])?;
        helm.add_chart(&self.over(&json!({"controlPlane": {"serviceCIDR": UNKNOWN_RANGE}})))?;
        serde_saphyr::from_multiple(&helm.run().await?).during("read what the chart rendered")
    }
}

fn image_values(image: &str) -> Value {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    // A colon before the last slash is that of a registry's port.
    let (repository, tag) = name
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((name, ""));
    json!({"image": {"repository": repository, "tag": tag, "digest": digest}})
}

/// Installs or upgrades the release. This waits for the chart's hook, and for nothing else.
pub async fn apply(place: &Place, values: &Values, wait: &mut Wait<'_>) -> Result<()> {
    let limit = format!("--timeout={}s", wait.limit.as_secs() + 60);
    let mut helm = Helm::at(
        place,
        &[
            "upgrade",
            "--install",
            "--reset-values",
            &place.name,
            &limit,
        ],
    )?;
    helm.add_chart(values)?;
    wait.disregard("keys").await?;
    let mut child = helm.spawn()?;
    let probe = async || {
        child
            .try_wait()
            .during("wait for helm")?
            .ok_or_else(|| unmet!("helm is still running"))
    };
    match wait.on(&["keys"]).until("the keys", probe).await {
        Ok(status) => match (helm.outcome(status), wait.troubles().await.first()) {
            (Err(error), Some((_, trouble))) => Err(unmet!("{error}: {}", trouble.text)),
            (outcome, _) => outcome.map(drop),
        },
        Err(error) => {
            // On this signal Helm records the failure, so that the next try may go ahead.
            // https://github.com/helm/helm/blob/v4.2.0/pkg/cmd/upgrade.go
            if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
                kill_process(pid, Signal::TERM).during("stop helm")?;
            }
            child.wait().await.during("wait for helm").and(Err(error))
        }
    }
}

pub async fn uninstall(place: &Place) -> Result<()> {
    Helm::at(place, &["uninstall", &place.name])?
        .run()
        .await
        .map(drop)
}

/// One run of the program.
struct Helm {
    command: Command,
    /// Holds the chart, the values and the output. Only its owner can read it.
    directory: TempDir,
}

impl Helm {
    fn new(arguments: &[&str]) -> Result<Self> {
        use std::os::unix::fs::PermissionsExt;
        let mut command = Command::new("helm");
        command.args(arguments).stdin(Stdio::null());
        let directory = tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir();
        Ok(Self {
            command,
            directory: directory.during("create a temporary directory")?,
        })
    }

    fn at(place: &Place, arguments: &[&str]) -> Result<Self> {
        let mut helm = Self::new(arguments)?;
        let kubeconfig =
            std::env::join_paths(&place.host.kubeconfig).during("pass the kubeconfig to helm")?;
        helm.command
            .args(["--namespace", &place.namespace])
            .env("KUBECONFIG", kubeconfig);
        helm.command.args(
            place
                .host
                .context
                .iter()
                .map(|context| format!("--kube-context={context}")),
        );
        // Helm must act on the cluster that was checked, and keep its record where that is read.
        helm.command
            .env_remove("HELM_KUBEAPISERVER")
            .env("HELM_DRIVER", "secret");
        Ok(helm)
    }

    fn add_chart(&mut self, values: &Values) -> Result<()> {
        let chart = self.path("chart");
        fs::create_dir(&chart)
            .and_then(|()| CHART.extract(&chart))
            .during("unpack the chart")?;
        self.command.arg(chart);
        let image = values
            .image
            .as_deref()
            .map(|image| image_values(image).to_string());
        for (number, text) in values.files.iter().chain(&image).enumerate() {
            let path = self.path(&format!("values-{number}.yaml"));
            fs::write(&path, text).during("write the values")?;
            self.command.arg("--values").arg(path);
        }
        self.command.args(
            values
                .set
                .iter()
                .map(|assignment| format!("--set={assignment}")),
        );
        Ok(())
    }

    async fn run(&mut self) -> Result<String> {
        let status = self.spawn()?.wait().await.during("wait for helm")?;
        self.outcome(status)
    }

    fn spawn(&mut self) -> Result<Child> {
        let [out, err] = ["out", "err"]
            .map(|name| File::create(self.path(name)).during("create a file for helm's output"));
        self.command
            .stdout(out?)
            .stderr(err?)
            .spawn()
            .during("run helm, which must be on your PATH")
    }

    fn outcome(&self, status: ExitStatus) -> Result<String> {
        let read = |name| fs::read_to_string(self.path(name)).during("read helm's output");
        let said = read("err")?;
        let cause = said
            .split_once("Error: ")
            .map_or(&*said, |(_warnings, cause)| cause);
        let lines: Vec<_> = cause
            .lines()
            .map(str::trim)
            .filter(|it| !it.is_empty() && !it.starts_with("Use --debug"))
            .collect();
        require!(status.success(), "helm: {}", lines.join(" "));
        read("out")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

#[test]
fn image_is_split_at_its_tag_and_not_at_a_port() {
    let parts = |image| {
        ["repository", "tag", "digest"].map(|part| image_values(image)["image"][part].take())
    };
    assert_eq!(
        parts("example:5000/a:1.0@sha256:00"),
        ["example:5000/a", "1.0", "sha256:00"]
    );
    assert_eq!(parts("example:5000/a"), ["example:5000/a", "", ""]);
}
