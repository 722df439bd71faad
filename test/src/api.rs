//! One user's access to one API server, by JSON calls and by kubectl.

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::command::Run;
use crate::http::{Client, Reply};
use crate::objects::{Fields, named};
use crate::pki::Identity;
use crate::wait;

/// A Kubernetes client. Any status but success is an error, unless a method says otherwise.
#[derive(Clone)]
pub struct Api {
    pub(crate) client: Client,
    pub(crate) kubeconfig: PathBuf,
    pub(crate) kubectl: PathBuf,
}

impl Api {
    /// The client of the first cluster and user of another kubeconfig, which embeds its certificates.
    pub fn of_kubeconfig(&self, kubeconfig: PathBuf) -> Result<Self> {
        let mut view = self.kubectl();
        view.env("KUBECONFIG", &kubeconfig);
        let file = view.args(["config", "view", "--raw", "-o=json"]).read()?;
        let file: Value = serde_json::from_str(&file)?;
        let decode =
            |pem: &Value| anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(pem.text())?)?);
        let cluster = &file["clusters"][0]["cluster"];
        let user = &file["users"][0]["user"];
        let identity = Identity {
            certificate: decode(&user["client-certificate-data"])?,
            key: decode(&user["client-key-data"])?,
        };
        let authority = decode(&cluster["certificate-authority-data"])?;
        let server = cluster["server"].text().into();
        Ok(Self {
            client: Client::new(server, Some(&authority), Some(&identity))?,
            kubeconfig,
            kubectl: self.kubectl.clone(),
        })
    }

    /// The user's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// kubectl as this user, ready for more arguments.
    pub fn kubectl(&self) -> Command {
        let mut command = Command::new(&self.kubectl);
        command.env("KUBECONFIG", &self.kubeconfig).env(
            "KUBECACHEDIR",
            self.kubeconfig.with_file_name("kubectl-cache"),
        );
        // A developer's own kubectl preferences must not change what a test sees.
        command.env("KUBERC", "off");
        command
    }

    /// Reads something that is not JSON.
    pub fn text(&self, path: &str) -> Result<String> {
        accept("GET", path, self.client.get(path)?)
    }

    /// Reads an object.
    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.text(path)?)?)
    }

    /// Reads an object that may not exist.
    pub fn find(&self, path: &str) -> Result<Option<Value>> {
        match self.client.get(path)? {
            Reply { status: 404, .. } => Ok(None),
            reply => Ok(Some(serde_json::from_str(&accept("GET", path, reply)?)?)),
        }
    }

    /// Reads a collection.
    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(self.get(path)?["items"].items().to_vec())
    }

    /// The events of a watch on a collection, which begins with the objects that exist.
    pub fn watch(&self, path: &str) -> Result<impl Iterator<Item = Result<Value>> + use<>> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let response =
            self.client
                .open("GET", &format!("{path}{separator}watch=true"), &[], None)?;
        ensure!(
            response.status().is_success(),
            "watch {path}: {}",
            response.status()
        );
        let events = serde_json::Deserializer::from_reader(BufReader::new(
            response.into_body().into_reader(),
        ));
        Ok(events
            .into_iter()
            .map(|event| event.context("read a watch event")))
    }

    /// Creates an object.
    pub fn post(&self, path: &str, object: &Value) -> Result<Value> {
        self.write("POST", path, "application/json", object)
    }

    /// Applies a strategic merge patch or, if `change` is an array, a JSON Patch. A custom resource
    /// takes a merge patch.
    pub fn patch(&self, path: &str, change: &Value) -> Result<Value> {
        let is_custom = ["example.com", "gateway.", "snapshot."]
            .iter()
            .any(|it| path.starts_with(&format!("/apis/{it}")));
        let kind = match change {
            Value::Array(_) => "json-patch",
            _ if is_custom => "merge-patch",
            _ => "strategic-merge-patch",
        };
        self.write("PATCH", path, &format!("application/{kind}+json"), change)
    }

    /// Deletes an object or a collection, with the default grace period.
    pub fn delete(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&accept(
            "DELETE",
            path,
            self.client.send("DELETE", path, &[], None)?,
        )?)?)
    }

    /// Deletes a collection one object at a time, the only way for Services before Kubernetes 1.23.
    pub fn delete_each(&self, path: &str) -> Result<()> {
        for object in self.list(path)? {
            let path = format!("{path}/{}", object["metadata"]["name"].text());
            match self.client.send("DELETE", &path, &[], None)? {
                // Someone else was quicker.
                Reply { status: 404, .. } => {}
                reply => drop(accept("DELETE", &path, reply)?),
            }
        }
        Ok(())
    }

    /// Deletes a pod or a collection of pods within `seconds`. Zero forces the deletion.
    pub fn delete_within(&self, path: &str, seconds: u32) -> Result<Value> {
        // Not in the body, which Kubernetes 1.25 cannot read when deleting a collection.
        self.delete(&format!("{path}?gracePeriodSeconds={seconds}"))
    }

    /// Deletes a pod within `seconds`, unless its name has passed to one with another UID.
    pub fn delete_exactly(&self, path: &str, uid: &str, seconds: u32) -> Result<Value> {
        let options = json!({"gracePeriodSeconds": seconds, "preconditions": {"uid": uid}});
        self.write("DELETE", path, "application/json", &options)
    }

    /// Gives `subject` the `rules` in the whole cluster, by a role and a binding called `name`.
    pub fn grant_everywhere(&self, name: &str, subject: &Value, rules: &Value) -> Result<()> {
        let rbac = "/apis/rbac.authorization.k8s.io/v1";
        self.post(
            &format!("{rbac}/clusterroles"),
            &named(name, json!({"rules": rules})),
        )?;
        let binding =
            json!({"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [subject]});
        self.post(
            &format!("{rbac}/clusterrolebindings"),
            &named(name, binding),
        )
        .map(drop)
    }

    /// Creates a namespace and waits for what its pods will need.
    pub fn create_namespace(&self, name: &str) -> Result<()> {
        self.post("/api/v1/namespaces", &named(name, json!({})))?;
        for needed in ["serviceaccounts/default", "configmaps/kube-root-ca.crt"] {
            wait::retry(needed, || {
                self.get(&format!("/api/v1/namespaces/{name}/{needed}"))
            })?;
        }
        Ok(())
    }

    fn write(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<Value> {
        let reply = self.client.send(
            method,
            path,
            &[("Content-Type", content_type)],
            Some(body.to_string()),
        )?;
        Ok(serde_json::from_str(&accept(method, path, reply)?)?)
    }
}

/// The path of a collection or object in a namespace, such as `deployments` or `pods/web`.
pub fn namespaced(namespace: &str, object: &str) -> String {
    let group = match object.split(['/', '?']).next().unwrap_or_default() {
        "daemonsets" | "deployments" | "replicasets" | "statefulsets" => "apis/apps",
        "endpointslices" => "apis/discovery.k8s.io",
        "leases" => "apis/coordination.k8s.io",
        "poddisruptionbudgets" => "apis/policy",
        "roles" | "rolebindings" => "apis/rbac.authorization.k8s.io",
        "horizontalpodautoscalers" => "apis/autoscaling",
        "jobs" => "apis/batch",
        "ingresses" | "networkpolicies" => "apis/networking.k8s.io",
        "gateways" | "grpcroutes" | "httproutes" => "apis/gateway.networking.k8s.io",
        "resourceclaims" | "resourceclaimtemplates" => "apis/resource.k8s.io",
        "volumesnapshots" => "apis/snapshot.storage.k8s.io",
        "referencegrants" => {
            return format!(
                "/apis/gateway.networking.k8s.io/v1beta1/namespaces/{namespace}/{object}"
            );
        }
        "caches" => return format!("/apis/example.com/v1alpha1/namespaces/{namespace}/{object}"),
        "volumesyncs" => {
            return format!("/apis/podsyncer.dev/v1alpha1/namespaces/{namespace}/{object}");
        }
        _ => "api",
    };
    format!("/{group}/v1/namespaces/{namespace}/{object}")
}

fn accept(method: &str, path: &str, reply: Reply) -> Result<String> {
    ensure!(
        (200..300).contains(&reply.status),
        "{method} {path}: {} {}",
        reply.status,
        reply.body.trim()
    );
    Ok(reply.body)
}
