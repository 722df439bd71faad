//! A virtual cluster, its namespace on the host and the syncer between them.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::namespaced;
use crate::http::Client;
use crate::objects::named;
use crate::pki::Identity;
use crate::plane::{AUDITED_GROUP, AUDITED_USER, MASTERS, Write};
use crate::syncer::Syncer;
use crate::{ControlPlane, Node, Sandbox, wait};

/// One tenant of a host. Its syncer may do anything in its host namespace, and nothing outside it.
pub struct Tenant {
    /// The name of the virtual cluster.
    pub name: String,
    /// The namespace that its objects land in.
    pub host_namespace: String,
    /// The syncer.
    pub syncer: Syncer,
    /// The virtual control plane.
    pub plane: Arc<ControlPlane>,
    /// The host's control plane.
    pub host: Arc<ControlPlane>,
}

impl Tenant {
    /// Makes room for `plane` on `host`, starts the syncer and waits until it is ready.
    pub fn start(
        sandbox: &'static Sandbox,
        name: &str,
        plane: Arc<ControlPlane>,
        host: Arc<ControlPlane>,
        node: Option<&Node>,
    ) -> Result<Self> {
        let tenant = Self::prepare(sandbox, name, plane, host, node)?;
        tenant.syncer.start(&[])?;
        Ok(tenant)
    }

    /// Makes room for `plane` on `host`, and starts no syncer.
    pub fn prepare(
        sandbox: &'static Sandbox,
        name: &str,
        plane: Arc<ControlPlane>,
        host: Arc<ControlPlane>,
        node: Option<&Node>,
    ) -> Result<Self> {
        let host_namespace = format!("tenant-{name}");
        host.api.create_namespace(&host_namespace)?;
        let user = host_user(name);
        let rbac = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{host_namespace}");
        host.api.post(
            &format!("{rbac}/roles"),
            &named("podsyncer", json!({"rules": everything()})),
        )?;
        let binding = json!({"roleRef": {"kind": "Role", "name": "podsyncer"}, "subjects": [{"kind": "User", "name": user}]});
        host.api.post(
            &format!("{rbac}/rolebindings"),
            &named("podsyncer", binding),
        )?;
        let on_host = host.user(&user, Some(AUDITED_GROUP))?;
        wait::retry("the Role to take effect", || {
            on_host.get(&format!("/api/v1/namespaces/{host_namespace}/pods"))
        })?;

        let mut flags = vec![
            ("--name", name.to_owned()),
            (
                "--virtual-kubeconfig",
                plane
                    .user(AUDITED_USER, Some(MASTERS))?
                    .kubeconfig()
                    .display()
                    .to_string(),
            ),
            (
                "--host-kubeconfig",
                on_host.kubeconfig().display().to_string(),
            ),
            ("--host-namespace", host_namespace.clone()),
        ];
        flags.extend(
            node.and_then(|node| node.helper_image)
                .map(|image| ("--helper-image", image.to_owned())),
        );
        let syncer = Syncer::new(sandbox, name, flags)?;
        Ok(Self {
            name: name.into(),
            host_namespace,
            syncer,
            plane,
            host,
        })
    }

    /// The host's name for an object whose own name is short and unambiguous.
    pub fn host_name(&self, namespace: &str, name: &str) -> String {
        format!("{name}-x-{namespace}-x-{}", self.name)
    }

    /// The path of a collection, such as `pods`, in the host namespace.
    pub fn host_collection(&self, kind: &str) -> String {
        namespaced(&self.host_namespace, kind)
    }

    /// Replaces the rules of the syncer's Role on the host.
    pub fn grant(&self, rules: &Value) -> Result<()> {
        let role = format!(
            "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles/podsyncer",
            self.host_namespace
        );
        self.host
            .api
            .patch(&role, &json!({"rules": rules}))
            .map(drop)
    }

    /// Lets the syncer read the host's Nodes and classes, and waits until that applies.
    pub fn grant_nodes(&self) -> Result<()> {
        let user = host_user(&self.name);
        let resources = [
            "nodes",
            "ingressclasses",
            "priorityclasses",
            "runtimeclasses",
            "storageclasses",
        ];
        let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list", "watch"]}]);
        self.host
            .api
            .grant_everywhere(&user, &json!({"kind": "User", "name": user}), &rules)?;
        let reader = self.host.user(&user, Some(AUDITED_GROUP))?;
        wait::retry("the ClusterRole to take effect", || {
            reader.list("/api/v1/nodes")
        })
        .map(drop)
    }

    /// Whether the host now lets the syncer do something to a core resource. A changed Role takes a
    /// moment to apply.
    pub fn may(&self, verb: &str, resource: &str) -> Result<bool> {
        let action = json!({"namespace": self.host_namespace, "verb": verb, "resource": resource});
        let review = json!({"spec": {"user": host_user(&self.name), "resourceAttributes": action}});
        Ok(self.host.api.post(
            "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            &review,
        )?["status"]["allowed"]
            == true)
    }

    /// A client of the syncer's kubelet endpoint.
    pub fn kubelet(&self, identity: Option<&Identity>) -> Result<Client> {
        Client::new(self.syncer.kubelet_url(), None, identity)
    }

    /// The syncer's writes to the virtual cluster and then those to the host, by the API servers'
    /// records. Leases are left out: they are renewed for ever.
    pub fn writes(&self) -> Result<Vec<Write>> {
        let user = host_user(&self.name);
        let mut writes = self.plane.writes()?;
        writes.extend(
            self.host
                .writes()?
                .into_iter()
                .filter(|write| write.user == user),
        );
        writes.retain(|write| !write.action.ends_with(" leases"));
        Ok(writes)
    }
}

/// The rules of a Role that allows everything.
pub fn everything() -> Value {
    json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}])
}

fn host_user(tenant: &str) -> String {
    format!("podsyncer-{tenant}")
}
