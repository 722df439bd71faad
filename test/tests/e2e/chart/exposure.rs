//! The manual's recipe for reaching a tenant's API through Traefik.

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::wait;
use serde_json::Value;

use super::user::User;
use crate::manual;
use crate::sync::define;
use crate::sync::traefik::Traefik;

const PAGE: &str = "day-two.md";
const VERSION: &str = "traefik.io/v1alpha1";
/// Traefik serves none until it can list them all.
const KINDS: [(&str, &str); 10] = [
    ("IngressRoute", "ingressroutes"),
    ("IngressRouteTCP", "ingressroutetcps"),
    ("IngressRouteUDP", "ingressrouteudps"),
    ("Middleware", "middlewares"),
    ("MiddlewareTCP", "middlewaretcps"),
    ("ServersTransport", "serverstransports"),
    ("ServersTransportTCP", "serverstransporttcps"),
    ("TLSOption", "tlsoptions"),
    ("TLSStore", "tlsstores"),
    ("TraefikService", "traefikservices"),
];

/// The name in the recipe.
pub const HOST: &str = "demo.example.com";

/// For the tenant `demo`, whose `controlPlane.url` names [`HOST`] and which runs the pod `web`.
pub fn traefik_passes_tls_through(user: &User, namespace: &str) -> Result<()> {
    let case = user.case;
    for (kind, plural) in KINDS {
        define(&case.host, VERSION, kind, plural, "Namespaced")?;
    }
    let mut route: Value = serde_saphyr::from_str(&manual::yaml(PAGE, "IngressRouteTCP")?)?;
    route["metadata"]["namespace"] = namespace.into();
    let routes = format!("/apis/{VERSION}/namespaces/{namespace}/ingressroutetcps");
    case.host.post(&routes, &route)?;
    let provider = format!("--providers.kubernetesCRD.namespaces={namespace}");
    let traefik = Traefik::start(case, &[provider])?;

    // In place of a DNS record.
    let outsider = User {
        case,
        kubeconfig: user.kubeconfig.clone(),
        route: vec![
            format!("--server=https://127.0.0.1:{}", traefik.https),
            format!("--tls-server-name={HOST}"),
        ],
    };
    // Only a client certificate that has reached the API server gives a user this credential.
    wait::until_contains("X509SHA256", || {
        outsider.kubectl(&["auth", "whoami"]).read()
    })?;
    outsider.until_says("cat /tmp/index.html", "web")?;
    let config = outsider.kubectl(&["config", "view"]).read()?;
    ensure!(config.contains(&format!("server: https://{HOST}\n")));
    Ok(())
}
