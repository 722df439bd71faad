//! How a context leads to its tenant: through a tunnel on a local port, which a credential plugin
//! starts.

mod finder;

use std::path::PathBuf;

use kube::config::Kubeconfig;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use translate::json::Json;

pub use self::finder::{Finder, Identity};
use crate::kubeconfig;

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
    /// Where that context led. A route from an earlier release does not say.
    pub host: Option<Identity>,
    pub port: u16,
    /// A certificate and its key. Without them, the plugin fetches the administrator's.
    pub user: Option<(String, String)>,
}

impl Route {
    /// The route of a kubeconfig's `user`, if podsyncer wrote that.
    pub fn of(user: &Value) -> Option<Self> {
        serde_json::from_str(user["exec"]["env"].named(VARIABLE)?["value"].text()).ok()
    }

    /// The route of a context, if that is a tenant's.
    pub fn of_context(file: &Kubeconfig, name: &str) -> Option<Self> {
        let user = kubeconfig::context(file, name)?.user.as_ref()?;
        let user = file.auth_infos.iter().find(|it| it.name == *user)?;
        Self::of(&json!({"exec": user.auth_info.as_ref()?.exec}))
    }

    /// The `user` that has kubectl run `program` as the plugin.
    pub fn to_user(&self, program: &str) -> Value {
        let env = json!([{"name": VARIABLE, "value": json!(self).to_string()}]);
        json!({"exec": {"apiVersion": PLUGIN_API, "command": program, "args": ["credential"], "env": env}})
    }

    /// Writes this over the route of a `user`, and leaves the rest of that as it is.
    pub fn replace_in(&self, user: &mut Value) {
        for variable in user["exec"].items_mut("env") {
            if variable.name() == VARIABLE {
                variable["value"] = json!(self).to_string().into();
            }
        }
    }

    /// Whether both name the same release in the same namespace, on whichever host.
    pub fn is_namesake(&self, other: &Self) -> bool {
        self.name == other.name && self.namespace == other.namespace
    }

    /// Whether both name the same context in the same files.
    fn is_in_place(&self, other: &Self) -> bool {
        self.kubeconfig == other.kubeconfig && self.context == other.context
    }

    /// A route from an earlier release must be [mended](Finder::mend) first.
    pub fn has_same_tenant(&self, other: &Self) -> bool {
        let is_same_host = match (&self.host, &other.host) {
            (Some(one), Some(another)) => one.is_same_host(another, self.is_in_place(other)),
            _ => self.context == other.context,
        };
        self.is_namesake(other) && is_same_host
    }
}
