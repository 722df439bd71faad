//! What the syncer must be allowed on each side. `chart/rbac` grants the same.

use serde_json::json;
use tracing::{debug, error};

use crate::Options;
use crate::cluster::{Cluster, Error};
use crate::context::Context;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

/// An API group, a resource and verbs.
type Rule = (&'static str, &'static str, &'static str);

const READ: &str = "get list watch";
const MANAGE: &str = "get list watch create patch delete";

const HOST: &[Rule] = &[
    ("", "pods", MANAGE),
    ("", "configmaps", MANAGE),
    ("", "secrets", MANAGE),
    ("", "services", MANAGE),
    ("", "persistentvolumeclaims", MANAGE),
    ("discovery.k8s.io", "endpointslices", MANAGE),
    ("", "events", "list watch"),
    ("", "pods/status", "patch"),
    ("", "pods/ephemeralcontainers", "patch"),
    ("", "pods/resize", "patch"),
    ("", "pods/log", "get"),
    ("", "pods/exec", "get create"),
    ("", "pods/attach", "get create"),
    ("", "pods/portforward", "get create"),
];

const VIRTUAL: &[Rule] = &[
    ("", "pods", "get list watch delete"),
    ("", "pods/binding", "create"),
    ("", "pods/status", "patch"),
    ("", "serviceaccounts/token", "create"),
    ("", "configmaps", READ),
    ("", "secrets", READ),
    ("", "namespaces", READ),
    ("", "services", "get list watch create patch"),
    ("", "services/status", "patch"),
    ("", "persistentvolumeclaims", "get list watch patch"),
    ("", "persistentvolumeclaims/status", "patch"),
    ("", "persistentvolumes", MANAGE),
    ("", "persistentvolumes/status", "patch"),
    ("", "nodes", MANAGE),
    ("", "nodes/status", "patch"),
    ("", "nodes/proxy", "get"),
    ("", "events", "get create patch"),
    ("discovery.k8s.io", "endpointslices", READ),
    ("storage.k8s.io", "storageclasses", "get create"),
    ("coordination.k8s.io", "leases", "get create patch"),
    ("admissionregistration.k8s.io", "mutatingwebhookconfigurations", "get list watch create patch"),
    ("admissionregistration.k8s.io", "validatingwebhookconfigurations", "get list watch create patch"),
    ("authentication.k8s.io", "tokenreviews", "create"),
    ("authorization.k8s.io", "subjectaccessreviews", "create"),
];

/// What VolumeSyncs need besides. The one CustomResourceDefinition may be granted by name, which is not checked.
const VOLUME_SYNCS: &[Rule] = &[
    ("apiextensions.k8s.io", "customresourcedefinitions", "create"),
    ("podsyncer.dev", "volumesyncs", "get list"),
    ("podsyncer.dev", "volumesyncs/status", "patch"),
    ("", "secrets", "create"),
];

fn rules(options: &Options, on_host: bool) -> Vec<Rule> {
    let mut rules = if on_host { HOST } else { VIRTUAL }.to_vec();
    if options.disruption_budgets {
        rules.push(("policy", "poddisruptionbudgets", if on_host { MANAGE } else { READ }));
    }
    if !on_host && options.settings.helper_image.is_some() {
        rules.extend(VOLUME_SYNCS);
    }
    if on_host && options.lease_duration.is_some() {
        rules.push(("coordination.k8s.io", "leases", "get list watch create patch"));
    }
    rules
}

/// What is not allowed on one side, each as a verb and a resource.
pub async fn missing(options: &Options, cluster: &Cluster) -> Result<Vec<String>, Error> {
    let on_host = cluster.side == "host";
    let (namespace, mut missing) = (if on_host { &options.settings.host_namespace } else { "" }, Vec::new());
    for (group, path, verbs) in rules(options, on_host) {
        for verb in verbs.split(' ') {
            if !is_allowed(cluster, namespace, (group, path, verb)).await? {
                missing.push(format!("{verb} {path}"));
            }
        }
    }
    Ok(missing)
}

/// Asks a server whether it allows us a rule's one verb.
pub async fn is_allowed(cluster: &Cluster, namespace: &str, (group, path, verb): Rule) -> Result<bool, Error> {
    let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
    let asked =
        json!({"namespace": namespace, "group": group, "resource": resource, "subresource": subresource, "verb": verb});
    Ok(cluster.ask(REVIEWS, &json!({"spec": {"resourceAttributes": asked}})).await?["status"]["allowed"] == true)
}

/// Names each missing host permission at start-up, rather than when a tenant first needs it.
pub async fn report_missing(cx: &Context) {
    let namespace = &cx.settings.host_namespace;
    match missing(&cx.options, &cx.host.cluster).await {
        Ok(missing) => {
            for permission in missing {
                cx.metrics.error("missing_permission");
                error!(permission, namespace, "a host permission is missing; add it to the syncer's Role");
            }
        }
        Err(error) => debug!(%error, "could not check the host permissions"),
    }
}
