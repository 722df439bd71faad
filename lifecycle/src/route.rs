//! How a context leads to its tenant: through a tunnel on a local port, which a credential plugin
//! starts.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use translate::json::Json;

/// The plugin's environment variable that holds the [`Route`].
pub const VARIABLE: &str = "PODSYNCER_ROUTE";
/// Every kubectl that podsyncer supports knows this version.
pub const PLUGIN_API: &str = "client.authentication.k8s.io/v1beta1";

/// Kubeconfigs hold this as JSON, so it is part of the stored format.
#[derive(Clone, Deserialize, Serialize)]
pub struct Route {
    /// The release.
    pub name: String,
    pub namespace: String,
    /// The host's kubeconfig files, and its context in them.
    pub kubeconfig: Vec<PathBuf>,
    pub context: Option<String>,
    pub port: u16,
    /// A certificate and its key. Without them, the plugin fetches the administrator's.
    pub user: Option<(String, String)>,
}

impl Route {
    /// The route of a kubeconfig's `user`, if podsyncer wrote that.
    pub fn of(user: &Value) -> Option<Self> {
        serde_json::from_str(user["exec"]["env"].named(VARIABLE)?["value"].text()).ok()
    }

    /// The `user` that has kubectl run `program` as the plugin.
    pub fn to_user(&self, program: &str) -> Value {
        let env = json!([{"name": VARIABLE, "value": json!(self).to_string()}]);
        json!({"exec": {"apiVersion": PLUGIN_API, "command": program, "args": ["credential"], "env": env}})
    }

    pub fn has_same_tenant(&self, other: &Self) -> bool {
        (&self.name, &self.namespace, &self.context)
            == (&other.name, &other.namespace, &other.context)
    }
}
