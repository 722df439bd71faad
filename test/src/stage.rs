//! What a real host would have and the lab's lacks: the chart's images, cluster DNS and a disk.

use std::fmt::Write;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::namespaced;
use crate::command::Run;
use crate::image::Image;
use crate::objects::{Fields, named};
use crate::plane::CURRENT;
use crate::tools::{Tool, catalog};
use crate::{Case, Sandbox, dns, node, syncer, wait};

/// Where the images are.
pub const REPOSITORY: &str = "lab.test/chart";

/// How many tests are on the stage. The first sets it up, and the last clears it.
static PLAYERS: Mutex<usize> = Mutex::new(0);

/// The repository's root.
pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The program as an operator runs it from a [`Stage::home`], with only Helm and kubectl besides.
pub fn podsyncer(sandbox: &Sandbox, helm: &Tool, home: &Path) -> Result<Command> {
    let tools = [sandbox.tool(helm)?, sandbox.tool(&catalog::kubectl())?];
    let mut command = Command::new(syncer::program()?);
    command
        .env_clear()
        .env("PATH", std::env::join_paths(tools)?)
        .env("HOME", home);
    command
        .env("KUBECONFIG", home.join("kubeconfig"))
        .current_dir(home);
    Ok(command)
}

/// Runs two steps at once. Most of a step is waiting for a kubelet.
pub fn both(
    one: impl FnOnce() -> Result<()> + Send,
    other: impl FnOnce() -> Result<()>,
) -> Result<()> {
    thread::scope(|scope| {
        let one = scope.spawn(one);
        other().and(one.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

/// The shared node with those additions.
pub struct Stage<'a> {
    /// The case that has the node.
    pub case: &'a Case,
    /// The storage class of this test's volumes, and what the names of its host namespaces begin
    /// with.
    pub name: &'static str,
}

impl<'a> Stage<'a> {
    /// Runs `test` with this many volumes, and then leaves the node as it was. A failure comes with
    /// the state of the test's pods.
    pub fn play(
        case: &'a Case,
        name: &'static str,
        volumes: usize,
        test: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        let stage = Self { case, name };
        stage.enter()?;
        let volumes: Vec<_> = (0..volumes)
            .map(|number| format!("{name}-{number}"))
            .collect();
        volumes.iter().try_for_each(|name| stage.add_volume(name))?;
        let outcome =
            test(&stage).map_err(|error| anyhow::anyhow!("{error:#}{}", stage.describe()));
        outcome.and(stage.leave(&volumes))
    }

    fn enter(&self) -> Result<()> {
        let mut players = PLAYERS.lock().unwrap_or_else(PoisonError::into_inner);
        if *players == 0 {
            let own = || {
                self.import_podsyncer(&checkout(), &syncer::program()?, "1")
                    .and_then(|()| dns::install(self.case.sandbox, &self.case.host))
            };
            both(|| self.import_upstream(), own)?;
        }
        *players += 1;
        Ok(())
    }

    /// [`Self::default_values`], with a control plane that spends memory to save the lab's CPU.
    pub fn values(&self) -> Value {
        let roomy = json!({"env": [{"name": "GOGC", "value": "400"}]});
        let plane = json!({"etcd": roomy, "apiServer": roomy, "controllerManager": roomy});
        self.default_values().with(json!({"controlPlane": plane}))
    }

    /// The values that point a release at all that, and change nothing else.
    pub fn default_values(&self) -> Value {
        let image = |program: &str| json!({"image": format!("{REPOSITORY}/{program}:1")});
        json!({
            "image": {"repository": format!("{REPOSITORY}/podsyncer"), "tag": "1"},
            "dns": image("coredns"),
            "controlPlane": {
                "storage": {"className": self.name},
                "etcd": image("etcd"),
                "apiServer": image("kube-apiserver"),
                "controllerManager": image("kube-controller-manager"),
                "setup": image("kubectl"),
            },
        })
    }

    /// Has the host refuse any new pod that is below a Pod Security Standard, in the namespace of
    /// this name.
    pub fn enforce(&self, level: &str) -> Result<()> {
        let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
        self.case
            .host
            .patch(&format!("/api/v1/namespaces/{}", self.name), &labels)
            .map(drop)
    }

    /// A directory that holds nothing but `kubeconfig`, which is the host's.
    pub fn home(&self, name: &str) -> Result<PathBuf> {
        let home = self
            .case
            .sandbox
            .state(&format!("{}/home-{name}", self.name))?;
        fs::write(
            home.join("kubeconfig"),
            self.case
                .host
                .kubectl()
                .args(["config", "view", "--flatten"])
                .read()?,
        )?;
        Ok(home)
    }

    fn images(&self) -> Result<Command> {
        node::images(self.case.sandbox)
    }

    fn import(&self, archive: &Path) -> Result<()> {
        self.images()?.arg("import").arg(archive).complete()
    }

    /// Builds the image of `program` with the script in `source`, and imports it with this tag.
    pub fn import_podsyncer(&self, source: &Path, program: &Path, tag: &str) -> Result<()> {
        let sandbox = self.case.sandbox;
        let archive = self.state()?.join(format!("podsyncer-{tag}.tar"));
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = [
            sandbox.tool(&catalog::restic())?,
            sandbox.tool(&catalog::busybox())?,
        ]
        .into_iter()
        .chain(std::env::split_paths(&inherited));
        let mut script = Command::new(source.join("hack/image"));
        script
            .env("PODSYNCER", program)
            .env("PATH", std::env::join_paths(path)?);
        script
            .arg(format!("{REPOSITORY}/podsyncer:{tag}"))
            .arg(&archive)
            .complete()?;
        self.import(&archive)?;
        Ok(fs::remove_file(archive)?)
    }

    /// Stand-ins for upstream's images. Each holds one program and no shell.
    fn import_upstream(&self) -> Result<()> {
        let sandbox = self.case.sandbox;
        for (tool, program, directory) in [
            (catalog::etcd(), "etcd", "/bin"),
            (catalog::kubernetes(CURRENT), "kube-apiserver", "/bin"),
            (
                catalog::kubernetes(CURRENT),
                "kube-controller-manager",
                "/bin",
            ),
            (catalog::kubectl(), "kubectl", "/bin"),
            (catalog::coredns(), "coredns", ""),
        ] {
            let local = sandbox.tool(&tool)?.join(program);
            let inside = format!("{directory}/{program}");
            let image = Image::empty(sandbox)?.program(&local, &inside)?.loader()?;
            image.export(
                &format!("{REPOSITORY}/{program}:1"),
                &[&inside],
                |archive| self.import(archive),
            )?;
        }
        Ok(())
    }

    /// A directory for the test's files.
    pub fn state(&self) -> Result<PathBuf> {
        self.case.sandbox.state(self.name)
    }

    fn add_volume(&self, name: &str) -> Result<()> {
        let disk = self.case.sandbox.state(&format!("{}/{name}", self.name))?;
        // A kubelet does not apply fsGroup to a host path.
        fs::set_permissions(&disk, Permissions::from_mode(0o777))?;
        let spec = json!({
            "storageClassName": self.name, "capacity": {"storage": "5Gi"}, "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": disk},
        });
        self.case
            .host
            .post(
                "/api/v1/persistentvolumes",
                &named(name, json!({"spec": spec})),
            )
            .map(drop)
    }

    fn namespaces(&self) -> Result<Vec<String>> {
        let all = self.case.host.list("/api/v1/namespaces")?;
        Ok(all
            .iter()
            .map(|it| it["metadata"]["name"].text().to_owned())
            .filter(|it| it.starts_with(self.name))
            .collect())
    }

    fn describe(&self) -> String {
        self.namespaces()
            .unwrap_or_default()
            .iter()
            .map(|namespace| self.describe_namespace(namespace))
            .collect()
    }

    fn describe_namespace(&self, namespace: &str) -> String {
        let host = &self.case.host;
        let mut report = String::new();
        for pod in host
            .list(&namespaced(namespace, "pods"))
            .unwrap_or_default()
        {
            let name = pod["metadata"]["name"].text();
            let _ = write!(report, "\nhost pod {name}: {}", pod.condition("Ready"));
            for container in ["initContainers", "containers"]
                .iter()
                .flat_map(|list| pod["spec"][list].names())
            {
                let log = host.text(&namespaced(
                    namespace,
                    &format!("pods/{name}/log?container={container}&tailLines=8"),
                ));
                let state = &pod.container_status(container)["state"];
                let _ = write!(
                    report,
                    "\n{container}: {state}\n{}",
                    log.unwrap_or_default()
                );
            }
        }
        for event in host
            .list(&namespaced(
                namespace,
                "events?fieldSelector=type%3DWarning",
            ))
            .unwrap_or_default()
        {
            let _ = write!(
                report,
                "\n{}: {}",
                event["involvedObject"]["name"].text(),
                event["message"].text()
            );
        }
        report
    }

    fn leave(&self, volumes: &[String]) -> Result<()> {
        let host = &self.case.host;
        let namespaces = self
            .namespaces()?
            .into_iter()
            .map(|name| format!("/api/v1/namespaces/{name}"));
        for path in namespaces.chain(
            volumes
                .iter()
                .map(|name| format!("/api/v1/persistentvolumes/{name}")),
        ) {
            host.delete(&path)?;
            wait::until(&format!("{path} to go"), || Ok(host.find(&path)?.is_none()))?;
        }
        // The lab's state is in memory.
        fs::remove_dir_all(self.state()?)?;
        let mut players = PLAYERS.lock().unwrap_or_else(PoisonError::into_inner);
        *players -= 1;
        if *players == 0 { self.clear() } else { Ok(()) }
    }

    fn clear(&self) -> Result<()> {
        let host = &self.case.host;
        for object in [
            "deployments/coredns",
            "services/kube-dns",
            "configmaps/coredns",
            "serviceaccounts/coredns",
        ] {
            host.delete(&namespaced("kube-system", object))?;
        }
        for kind in ["clusterroles", "clusterrolebindings"] {
            host.delete(&format!(
                "/apis/rbac.authorization.k8s.io/v1/{kind}/coredns"
            ))?;
        }
        let ours = self
            .images()?
            .args(["list", "--quiet", &format!("name~={REPOSITORY:?}")])
            .read()?;
        self.images()?.arg("remove").args(ours.lines()).complete()
    }
}
