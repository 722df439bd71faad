//! The kubeconfig for those who sign in through OIDC.

use serde_json::{Value, json};
use translate::marks;

use crate::error::{Result, unmet};
use crate::objects::Metadata;
use crate::tenant::{Tenant, api_server_flag};

/// The chart puts this before the names of such users and their groups.
pub const PREFIX: &str = "oidc:";

/// A kubeconfig's `user` that holds no secret, and has kubelogin get a token.
/// <https://github.com/int128/kubelogin>
pub fn user(tenant: &Tenant) -> Result<Value> {
    let control_plane = tenant.control_plane()?;
    let mut arguments = vec!["oidc-login".to_owned(), "get-token".to_owned()];
    for flag in ["--oidc-issuer-url", "--oidc-client-id"] {
        let value = api_server_flag(control_plane, flag).ok_or_else(|| {
            unmet!(
                "{} has no OIDC issuer; set oidc.issuerURL and oidc.clientID",
                tenant.place.name
            )
        })?;
        arguments.push(format!("{flag}={value}"));
    }
    let scopes = control_plane
        .annotation(marks::OIDC_SCOPES)
        .split_whitespace();
    arguments.extend(scopes.map(|scope| format!("--oidc-extra-scope={scope}")));
    Ok(json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": "kubectl",
        "args": arguments,
    }}))
}
