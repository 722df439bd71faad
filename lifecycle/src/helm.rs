//! Runs `helm` with the chart that is compiled in.

mod layers;
mod record;

use std::fmt::Write;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use include_dir::{Dir, include_dir};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use translate::json::Json;

pub use self::layers::{kept_off, overlay};
pub use self::record::Record;
use crate::error::{During, Error, Result, require, unmet};
use crate::host::Place;
use crate::wait::Wait;

pub static CHART: Dir = include_dir!("$CARGO_MANIFEST_DIR/../chart");

/// Stands for the host's range where no host is asked. It is set aside for documentation.
pub const UNKNOWN_RANGE: &str = "192.0.2.0/24";

const FORCE_CONFLICTS: &str = "--force-conflicts";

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
    /// These over a release's `stored` values, or with `resets` over the few that are its own.
    pub(crate) async fn over(&self, stored: &Value, resets: bool) -> Result<Value> {
        let given = self.merged(&json!({})).await?;
        let base = if resets {
            layers::kept_on_reset(stored, &given)
        } else {
            stored.clone()
        };
        // `--set` can change one item of a stored list.
        let merged = if base.is_blank() {
            given.clone()
        } else {
            self.merged(&base).await?
        };
        Ok(layers::settle(merged, &base, &given))
    }

    /// Has Helm read and merge them, with a chart that has no defaults and only prints its values.
    async fn merged(&self, base: &Value) -> Result<Value> {
        let mut helm = Helm::new(&["template"])?;
        let chart = helm.path("chart");
        let template = "values: {{ toJson .Values | b64enc | quote }}";
        fs::create_dir_all(chart.join("templates"))
            .and_then(|()| fs::write(chart.join("templates/values.yaml"), template))
            .and_then(|()| {
                fs::write(
                    chart.join("Chart.yaml"),
                    "{apiVersion: v2, name: values, version: 1.0.0}",
                )
            })
            .during("write a chart")?;
        helm.command.arg(chart);
        helm.add_values(&as_yaml(base))?;
        for text in &self.files {
            helm.add_values(text)?;
        }
        if let Some(image) = &self.image {
            helm.add_values(&as_yaml(&image_values(image)))?;
        }
        helm.command
            .args(self.set.iter().map(|it| format!("--set={it}")));
        let printed = helm.run().await?;
        let step = "read the values from helm";
        let encoded = printed.split('"').nth(1).unwrap_or_default();
        serde_json::from_slice(&STANDARD.decode(encoded).during(step)?).during(step)
    }

    /// The syncer's configuration file in a release with these values. It needs no cluster.
    pub async fn config_file(&self, name: &str, namespace: &str) -> Result<String> {
        let objects = render(&self.over(&Value::Null, false).await?, name, namespace).await?;
        Ok(crate::tenant::config_file_of(of_kind(&objects, "Deployment")).into())
    }
}

/// The objects of a release, hooks included. It needs no cluster.
pub async fn render(values: &Value, name: &str, namespace: &str) -> Result<Vec<Value>> {
    let mut helm = Helm::new(&[
        "template",
        name,
        "--namespace",
        namespace,
        "--kube-version=1.34.0",
    ])?;
    helm.add_chart(&overlay(
        &json!({"controlPlane": {"serviceCIDR": UNKNOWN_RANGE}}),
        values,
    ))?;
    objects(&helm.run().await?)
}

/// The objects that an upgrade would give the release on this host, without its hooks.
pub async fn preview(place: &Place, values: &Value) -> Result<Vec<Value>> {
    let arguments = [
        "upgrade",
        "--reset-values",
        "--dry-run=server",
        "--output=json",
        &place.name,
    ];
    let mut helm = Helm::at(place, &arguments)?;
    helm.add_chart(values)?;
    let printed = helm.run().await.map_err(|error| or_lost(place, error))?;
    let release: Value = serde_json::from_str(&printed).during("read helm's dry run")?;
    objects(release["manifest"].text())
}

fn objects(manifest: &str) -> Result<Vec<Value>> {
    let mut objects: Vec<Value> =
        serde_saphyr::from_multiple(manifest).during("read what the chart rendered")?;
    objects.retain(Value::is_object);
    Ok(objects)
}

/// The first object of a kind, or null.
pub fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects
        .iter()
        .find(|object| object["kind"] == kind)
        .unwrap_or(&Value::Null)
}

/// JSON leaves some characters as they are that YAML refuses, or takes for line breaks.
/// <https://yaml.org/spec/1.1/#id868518>
fn as_yaml(values: &Value) -> String {
    let mut text = String::new();
    for character in values.to_string().chars() {
        if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            let _ = write!(text, "\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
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

/// Helm 4 leaves a field that somebody has edited to them, and fails, unless it is forced. Helm 3
/// overwrites it, and lacks the flag.
/// <https://github.com/helm/helm/blob/v4.2.0/pkg/cmd/upgrade.go>
pub async fn can_force_conflicts() -> bool {
    let help = async { Helm::new(&["upgrade", "--help"])?.run().await };
    help.await.is_ok_and(|it| it.contains(FORCE_CONFLICTS))
}

/// Installs or upgrades the release. This waits for the chart's hook, and for nothing else.
pub async fn apply(
    place: &Place,
    values: &Value,
    forces_conflicts: bool,
    wait: &mut Wait<'_>,
) -> Result<()> {
    let mut helm = Helm::at(
        place,
        &["upgrade", "--install", "--reset-values", &place.name],
    )?;
    helm.command
        .args(forces_conflicts.then_some(FORCE_CONFLICTS));
    helm.add_chart(values)?;
    run_with_hook(helm, wait)
        .await
        .map_err(|error| or_lost(place, error))
}

/// Installs a release for which the hook's work is done.
pub async fn install_without_hook(place: &Place, values: &Value) -> Result<()> {
    let mut helm = Helm::at(place, &["install", "--no-hooks", &place.name])?;
    helm.add_chart(values)?;
    let outcome = helm.run().await;
    outcome.map(drop).map_err(|error| or_lost(place, error))
}

/// Goes back to a revision, and waits for its hook.
pub async fn roll_back(place: &Place, revision: u64, wait: &mut Wait<'_>) -> Result<()> {
    let helm = Helm::at(place, &["rollback", &place.name, &revision.to_string()])?;
    run_with_hook(helm, wait)
        .await
        .map_err(|error| or_lost(place, error))
}

/// For the loser of two upgrades at once.
pub fn lost(place: &Place) -> Error {
    Error::Taken(format!(
        "someone else is upgrading {}, or just did. Wait, and run this command again",
        place.name
    ))
}

/// Helm says the first if it sees the other's revision, and the second if both write one at once.
/// <https://github.com/helm/helm/blob/v4.2.0/pkg/action/upgrade.go>
fn or_lost(place: &Place, error: Error) -> Error {
    let said = error.to_string();
    let signs = [
        "another operation (install/upgrade/rollback)",
        "release: already exists",
        "name that is still in use",
    ];
    if signs.iter().any(|sign| said.contains(sign)) {
        lost(place)
    } else {
        error
    }
}

async fn run_with_hook(mut helm: Helm, wait: &mut Wait<'_>) -> Result<()> {
    helm.command
        .arg(format!("--timeout={}s", wait.limit.as_secs() + 60));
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

    fn add_chart(&mut self, values: &Value) -> Result<()> {
        let chart = self.path("chart");
        fs::create_dir(&chart)
            .and_then(|()| CHART.extract(&chart))
            .during("unpack the chart")?;
        self.command.arg(chart);
        self.add_values(&as_yaml(values))
    }

    fn add_values(&mut self, text: &str) -> Result<()> {
        let path = self.path(&format!(
            "values-{}.yaml",
            self.command.as_std().get_args().len()
        ));
        fs::write(&path, text).during("write the values")?;
        self.command.arg("--values").arg(path);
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
