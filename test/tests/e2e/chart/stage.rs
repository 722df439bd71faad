//! What a real host would have and the lab's lacks: the chart's images, cluster DNS and a disk.

use std::fmt::Write;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::Result;
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::Image;
use podsyncer_lab::objects::{Fields, named};
use podsyncer_lab::plane::CURRENT;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, dns, node, syncer, wait};
use serde_json::{Value, json};

use super::release::checkout;

pub const NAMESPACE: &str = "chart";

const REPOSITORY: &str = "lab.test/chart";
/// One for each release that has a control plane.
const VOLUMES: [&str; 2] = ["chart-1", "chart-2"];

/// Runs two steps at once. Most of a step is waiting for a kubelet.
pub fn both(one: impl FnOnce() -> Result<()> + Send, other: impl FnOnce() -> Result<()>) -> Result<()> {
    thread::scope(|scope| {
        let one = scope.spawn(one);
        other().and(one.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

/// The shared node with those additions.
pub struct Stage<'a>(pub &'a Case);

impl Stage<'_> {
    /// Runs `test`, and then leaves the node as it was. A failure comes with the state of the host's pods.
    pub fn play(&self, test: impl FnOnce() -> Result<()>) -> Result<()> {
        both(
            || self.import_upstream(),
            || {
                self.import_podsyncer(&checkout(), &syncer::program()?, "1")?;
                dns::install(&self.0.host)
            },
        )?;
        self.0.host.create_namespace(NAMESPACE)?;
        VOLUMES.iter().try_for_each(|name| self.add_volume(name))?;
        let outcome = test().map_err(|error| anyhow::anyhow!("{error:#}{}", self.describe()));
        outcome.and(self.clear())
    }

    /// The values that point a release at all that.
    pub fn values() -> Value {
        let image = |program: &str| json!({"image": format!("{REPOSITORY}/{program}:1")});
        json!({
            "image": {"repository": format!("{REPOSITORY}/podsyncer"), "tag": "1"},
            "dns": image("coredns"),
            "controlPlane": {
                "storage": {"className": "chart"},
                "etcd": image("etcd"),
                "apiServer": image("kube-apiserver"),
                "controllerManager": image("kube-controller-manager"),
                "setup": image("kubectl"),
            },
        })
    }

    /// Has the host refuse any new pod that is below a Pod Security Standard.
    pub fn enforce(&self, level: &str) -> Result<()> {
        let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
        self.0.host.patch(&format!("/api/v1/namespaces/{NAMESPACE}"), &labels).map(drop)
    }

    fn images(&self) -> Result<Command> {
        node::images(self.0.sandbox)
    }

    fn import(&self, archive: &Path) -> Result<()> {
        self.images()?.arg("import").arg(archive).complete()
    }

    /// Builds the image of `program` with the script in `source`, and imports it with this tag.
    pub fn import_podsyncer(&self, source: &Path, program: &Path, tag: &str) -> Result<()> {
        let (sandbox, archive) = (self.0.sandbox, self.state()?.join("podsyncer.tar"));
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = std::iter::once(sandbox.tool(&catalog::restic())?).chain(std::env::split_paths(&inherited));
        let mut script = Command::new(source.join("hack/image"));
        script.env("PODSYNCER", program).env("PATH", std::env::join_paths(path)?);
        script.arg(format!("{REPOSITORY}/podsyncer:{tag}")).arg(&archive).complete()?;
        self.import(&archive)?;
        Ok(fs::remove_file(archive)?)
    }

    /// Stand-ins for upstream's images. Each holds one program and no shell.
    fn import_upstream(&self) -> Result<()> {
        let sandbox = self.0.sandbox;
        for (tool, program, directory) in [
            (catalog::etcd(), "etcd", "/bin"),
            (catalog::kubernetes(CURRENT), "kube-apiserver", "/bin"),
            (catalog::kubernetes(CURRENT), "kube-controller-manager", "/bin"),
            (catalog::kubectl(), "kubectl", "/bin"),
            (catalog::coredns(), "coredns", ""),
        ] {
            let (local, inside) = (sandbox.tool(&tool)?.join(program), format!("{directory}/{program}"));
            let image = Image::empty(sandbox)?.program(&local, &inside)?.loader()?;
            image.export(&format!("{REPOSITORY}/{program}:1"), &[&inside], |archive| self.import(archive))?;
        }
        Ok(())
    }

    fn state(&self) -> Result<PathBuf> {
        self.0.sandbox.state("chart")
    }

    fn add_volume(&self, name: &str) -> Result<()> {
        let disk = self.0.sandbox.state(&format!("chart/{name}"))?;
        // A kubelet does not apply fsGroup to a host path.
        fs::set_permissions(&disk, Permissions::from_mode(0o777))?;
        let spec = json!({
            "storageClassName": "chart", "capacity": {"storage": "5Gi"}, "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": disk},
        });
        self.0.host.post("/api/v1/persistentvolumes", &named(name, json!({"spec": spec}))).map(drop)
    }

    fn describe(&self) -> String {
        let (host, mut report) = (&self.0.host, String::new());
        for pod in host.list(&namespaced(NAMESPACE, "pods")).unwrap_or_default() {
            let name = pod["metadata"]["name"].text();
            let _ = write!(report, "\nhost pod {name}: {}", pod.condition("Ready"));
            for container in ["initContainers", "containers"].iter().flat_map(|list| pod["spec"][list].names()) {
                let log =
                    host.text(&namespaced(NAMESPACE, &format!("pods/{name}/log?container={container}&tailLines=8")));
                let state = &pod.container_status(container)["state"];
                let _ = write!(report, "\n{container}: {state}\n{}", log.unwrap_or_default());
            }
        }
        for event in host.list(&namespaced(NAMESPACE, "events?fieldSelector=type%3DWarning")).unwrap_or_default() {
            let _ = write!(report, "\n{}: {}", event["involvedObject"]["name"].text(), event["message"].text());
        }
        report
    }

    fn clear(&self) -> Result<()> {
        let (host, namespace) = (&self.0.host, format!("/api/v1/namespaces/{NAMESPACE}"));
        host.delete(&namespace)?;
        for object in ["deployments/coredns", "services/kube-dns", "configmaps/coredns", "serviceaccounts/coredns"] {
            host.delete(&namespaced("kube-system", object))?;
        }
        for kind in ["clusterroles", "clusterrolebindings"] {
            host.delete(&format!("/apis/rbac.authorization.k8s.io/v1/{kind}/coredns"))?;
        }
        let volumes = VOLUMES.map(|name| format!("/api/v1/persistentvolumes/{name}"));
        volumes.iter().try_for_each(|path| host.delete(path).map(drop))?;
        for path in volumes.iter().chain([&namespace]) {
            wait::until(&format!("{path} to go"), || Ok(host.find(path)?.is_none()))?;
        }
        // The lab's state is in memory.
        let ours = self.images()?.args(["list", "--quiet", &format!("name~={REPOSITORY:?}")]).read()?;
        self.images()?.arg("remove").args(ours.lines()).complete()?;
        Ok(fs::remove_dir_all(self.state()?)?)
    }
}
