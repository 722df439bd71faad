//! Names each host permission that is missing, at start-up rather than when a tenant first needs it.

use serde_json::json;
use tracing::{debug, error};

use crate::context::Context;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const MANAGE: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

/// What the Role in the host namespace must allow: API group, resource and verbs.
const NEEDED: &[(&str, &str, &[&str])] = &[
    ("", "pods", MANAGE),
    ("", "configmaps", MANAGE),
    ("", "secrets", MANAGE),
    ("", "services", MANAGE),
    ("", "persistentvolumeclaims", MANAGE),
    ("discovery.k8s.io", "endpointslices", MANAGE),
    ("", "events", &["list", "watch"]),
    ("", "pods/status", &["patch"]),
    ("", "pods/ephemeralcontainers", &["patch"]),
    ("", "pods/resize", &["patch"]),
    ("", "pods/log", &["get"]),
    ("", "pods/exec", &["get", "create"]),
    ("", "pods/attach", &["get", "create"]),
    ("", "pods/portforward", &["get", "create"]),
];

/// Logs an error for each. What does not depend on it goes on working.
pub async fn report_missing(cx: &Context) {
    let namespace = &cx.settings.host_namespace;
    let budgets = cx.options.disruption_budgets.then_some(("policy", "poddisruptionbudgets", MANAGE));
    let leases = cx.options.lease_duration.map(|_| ("coordination.k8s.io", "leases", &MANAGE[..5]));
    for (group, path, verbs) in NEEDED.iter().chain(&budgets).chain(&leases) {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        for verb in *verbs {
            let asked = json!({
                "namespace": namespace, "group": group, "resource": resource, "subresource": subresource, "verb": verb,
            });
            match cx.host.cluster.ask(REVIEWS, &json!({"spec": {"resourceAttributes": asked}})).await {
                Ok(review) if review["status"]["allowed"] == true => {}
                Ok(_) => {
                    cx.metrics.error("missing_permission");
                    let permission = format!("{verb} {path}");
                    error!(permission, namespace, "a host permission is missing; add it to the syncer's Role");
                }
                Err(error) => return debug!(%error, "could not check the host permissions"),
            }
        }
    }
}
