//! What one test works with: a fresh namespace, and short ways to use it from both sides.

use std::fmt::Write;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::api::namespaced;
use crate::command::Run;
use crate::machines::Machines;
use crate::objects::Fields;
use crate::played::PlayedNode;
use crate::process::tail;
use crate::{Api, ControlPlane, Sandbox, Tenant, wait};

/// The label by which a namespace opts out of podsyncer's validating webhook.
pub const SKIP_ADMISSION: &str = "podsyncer.dev/admission";

/// A namespace in a tenant's cluster. Objects are named as kubectl names them, such as `pods/web`.
pub struct Case {
    /// The sandbox.
    pub sandbox: &'static Sandbox,
    /// The name of the namespace.
    pub namespace: String,
    /// The administrator of the tenant's cluster.
    pub api: Api,
    /// The administrator of the host.
    pub host: Api,
    host_plane: Arc<ControlPlane>,
    tenant: Option<Arc<Tenant>>,
    played: bool,
    pub(crate) machines: Option<Arc<Machines>>,
}

impl Case {
    pub(crate) fn open(
        sandbox: &'static Sandbox,
        namespace: String,
        host_plane: Arc<ControlPlane>,
        tenant: Option<Arc<Tenant>>,
        played: bool,
    ) -> Result<Self> {
        let host = host_plane.api.clone();
        let api = tenant
            .as_ref()
            .map_or(&host, |tenant| &tenant.plane.api)
            .clone();
        api.create_namespace(&namespace)?;
        Ok(Self {
            sandbox,
            namespace,
            api,
            host,
            host_plane,
            tenant,
            played,
            machines: None,
        })
    }

    /// A second namespace of the same tenant. The test clears it.
    pub fn neighbour(&self, namespace: &str) -> Result<Self> {
        Self::open(
            self.sandbox,
            namespace.into(),
            Arc::clone(&self.host_plane),
            self.tenant.clone(),
            self.played,
        )
    }

    /// The tenant, which a native run does not have.
    pub fn tenant(&self) -> Result<&Tenant> {
        self.tenant
            .as_deref()
            .context("this test needs a syncer: mark its setup as synced")
    }

    /// The host's node, for a test that plays it.
    pub fn node(&self) -> PlayedNode<'_> {
        PlayedNode(&self.host)
    }

    /// The host's two machines.
    pub fn machines(&self) -> Result<&Machines> {
        self.machines
            .as_deref()
            .context("this test needs Setup::TWO_MACHINES")
    }

    /// The tenant's path of an object or collection.
    pub fn path(&self, object: &str) -> String {
        namespaced(&self.namespace, object)
    }

    /// The host's path of an object.
    pub fn host_path(&self, object: &str) -> String {
        match (&self.tenant, object.split_once('/')) {
            (Some(tenant), Some((kind, name))) => {
                format!(
                    "{}/{}",
                    tenant.host_collection(kind),
                    tenant.host_name(&self.namespace, name)
                )
            }
            _ => self.path(object),
        }
    }

    /// Merges labels into the namespace's.
    pub fn label_namespace(&self, labels: Value) -> Result<()> {
        self.api
            .patch(
                &format!("/api/v1/namespaces/{}", self.namespace),
                &json!({}).labelled(labels),
            )
            .map(drop)
    }

    /// Opts the namespace out of podsyncer's validating webhook, to reach the checks behind it.
    pub fn skip_admission(&self) -> Result<()> {
        self.label_namespace(json!({SKIP_ADMISSION: "skip"}))?;
        let refused =
            crate::objects::claim("probe", "none").with_spec(json!({"volumeName": "chosen"}));
        wait::retry("admission to be skipped", || {
            self.create("persistentvolumeclaims?dryRun=All", &refused)
        })
        .map(drop)
    }

    /// Creates an object in a collection such as `secrets`.
    pub fn create(&self, kind: &str, object: &Value) -> Result<Value> {
        self.api.post(&self.path(kind), object)
    }

    /// Reads the tenant's object.
    pub fn get(&self, object: &str) -> Result<Value> {
        self.api.get(&self.path(object))
    }

    /// Patches the tenant's object or one of its subresources, as [`Api::patch`] does.
    pub fn patch(&self, object: &str, patch: &Value) -> Result<Value> {
        self.api.patch(&self.path(object), patch)
    }

    /// Deletes the tenant's object.
    pub fn delete(&self, object: &str) -> Result<Value> {
        self.api.delete(&self.path(object))
    }

    /// The host's copy of an object, if it has one.
    pub fn on_host(&self, object: &str) -> Result<Option<Value>> {
        self.host.find(&self.host_path(object))
    }

    /// Waits until the tenant's object passes `check`, and returns it.
    #[track_caller]
    pub fn until(&self, object: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
        until_object(&self.api, &self.path(object), check)
    }

    /// Waits until the host's copy of an object passes `check`, and returns it.
    #[track_caller]
    pub fn until_on_host(&self, object: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
        until_object(&self.host, &self.host_path(object), check)
    }

    /// Waits until neither cluster has the object.
    #[track_caller]
    pub fn until_gone(&self, object: &str) -> Result<()> {
        wait::until(&format!("the tenant's {object} to go"), || {
            Ok(self.api.find(&self.path(object))?.is_none())
        })?;
        self.until_gone_from_host(object)
    }

    /// Waits until the host has no copy of the object.
    #[track_caller]
    pub fn until_gone_from_host(&self, object: &str) -> Result<()> {
        wait::until(&format!("the host's {object} to go"), || {
            Ok(self.on_host(object)?.is_none())
        })
    }

    /// Waits until the tenant sees the pod `name` Ready, and returns it.
    #[track_caller]
    pub fn until_ready(&self, name: &str) -> Result<Value> {
        self.until(&format!("pods/{name}"), |pod| {
            pod.condition("Ready")["status"] == "True"
        })
    }

    /// Creates a pod, plays the node if there is no real one, and returns the pod once it is Ready.
    #[track_caller]
    pub fn run(&self, pod: &Value) -> Result<Value> {
        self.create("pods", pod)?;
        let name = pod["metadata"]["name"].text();
        if self.played {
            let path = self.host_path(&format!("pods/{name}"));
            self.node().schedule(&path)?;
            self.node().start(&path)?;
        }
        self.until_ready(name)
    }

    /// Adds ephemeral containers to a pod, in one write.
    pub fn debug(&self, pod: &str, containers: &[Value]) -> Result<()> {
        let mut all = self.get(&format!("pods/{pod}"))?["spec"]["ephemeralContainers"]
            .items()
            .to_vec();
        all.extend_from_slice(containers);
        // A strategic merge would put new containers first.
        let patch = json!([{"op": "add", "path": "/spec/ephemeralContainers", "value": all}]);
        self.patch(&format!("pods/{pod}/ephemeralcontainers"), &patch)
            .map(drop)
    }

    /// The tenant's kubectl in this namespace.
    pub fn kubectl(&self, arguments: &[&str]) -> Command {
        let mut command = self.api.kubectl();
        command
            .args(["--namespace", &self.namespace])
            .args(arguments);
        command
    }

    /// What a script prints in a pod's default container, without surrounding space.
    pub fn shell(&self, pod: &str, script: &str) -> Result<String> {
        Ok(self
            .kubectl(&["exec", pod, "--", "sh", "-c", script])
            .read()?
            .trim()
            .into())
    }

    /// The log of a container.
    pub fn logs(&self, pod: &str, container: &str) -> Result<String> {
        self.api
            .text(&self.path(&format!("pods/{pod}/log?container={container}")))
    }

    /// The tenant's events about the object called `name`, one to a line.
    pub fn events(&self, name: &str) -> Result<String> {
        let events = self.api.list(&self.path(&format!(
            "events?fieldSelector=involvedObject.name%3D{name}"
        )))?;
        let line = |event: &Value| {
            ["type", "reason", "message"]
                .map(|field| event[field].text())
                .join(" ")
        };
        Ok(events.iter().map(line).collect::<Vec<_>>().join("\n"))
    }

    /// Waits until an HTTP request from `pod` to `target` is answered with `wanted`.
    #[track_caller]
    pub fn until_answer(&self, pod: &str, target: &str, wanted: &str) -> Result<()> {
        let request = format!("curl -sS --max-time 2 http://{target}");
        wait::until_eq(&request, &wanted, || self.shell(pod, &request))
    }

    /// Removes the namespace's workloads, Services and claims, to keep the node light and the
    /// cluster fit for reuse.
    pub fn clear(&self) -> Result<()> {
        for kind in [
            "daemonsets",
            "deployments",
            "replicasets",
            "statefulsets",
            "persistentvolumeclaims",
        ] {
            self.api.delete(&self.path(kind))?;
        }
        self.api.delete_each(&self.path("services"))?;
        self.api.delete_within(&self.path("pods"), 0).map(drop)
    }

    /// The namespace's pods and the syncer's last words about it, to explain a failure.
    pub(crate) fn describe(&self) -> String {
        let mut report = format!("namespace {}", self.namespace);
        for pod in self.api.list(&self.path("pods")).unwrap_or_default() {
            let _ = write!(
                report,
                "\npod {}: {}",
                pod["metadata"]["name"].text(),
                pod["status"]
            );
        }
        if let Some(tenant) = &self.tenant {
            let log = tenant.syncer.log().unwrap_or_default();
            let is_about_case = |line: &&str| {
                line.split(|c: char| !c.is_alphanumeric())
                    .any(|word| word == self.namespace)
            };
            let lines = log
                .lines()
                .filter(is_about_case)
                .collect::<Vec<_>>()
                .join("\n");
            let _ = write!(
                report,
                "\nfrom podsyncer-{}.log:\n{}",
                tenant.name,
                tail(&lines, 10)
            );
        }
        report
    }
}

#[track_caller]
fn until_object(api: &Api, path: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
    wait::retry(path, || {
        let mut object = api.get(path)?;
        object["metadata"]["managedFields"].take();
        ensure!(check(&object), "it is still {object}");
        Ok(object)
    })
}
