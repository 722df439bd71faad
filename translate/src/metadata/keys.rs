//! Which of a tenant's labels and annotations reach the host, and under which key. In the lists,
//! `*` stands for any text.

use crate::pattern::matches;
use crate::{Config, marks};

/// Labels that Kubernetes recommends, or puts on objects itself.
/// <https://kubernetes.io/docs/reference/labels-annotations-taints/>
const LABELS: &[&str] = &[
    "app.kubernetes.io/*",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-completion-index",
    "batch.kubernetes.io/job-name",
    "service.kubernetes.io/headless",
    "statefulset.kubernetes.io/pod-name",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// Annotations that Kubernetes itself reads, and that affect nothing but their own object.
const ANNOTATIONS: &[&str] = &[
    "container.apparmor.security.beta.kubernetes.io/*",
    "container.seccomp.security.alpha.kubernetes.io/*",
    "controller.kubernetes.io/pod-deletion-cost",
    "kubectl.kubernetes.io/default-container",
    "kubernetes.io/description",
    "kubernetes.io/egress-bandwidth",
    "kubernetes.io/ingress-bandwidth",
    "seccomp.security.alpha.kubernetes.io/pod",
    "service.kubernetes.io/topology-aware-hints",
    "service.kubernetes.io/topology-mode",
];

/// Container runtimes write an annotation's prefix backwards and with no slash, as in
/// `dev.gvisor.spec.mount`.
const REVERSED_PREFIXES: &[&str] = &["com.*", "dev.*", "io.*", "net.*", "org.*", "run.*"];

/// It would repeat a Secret's data in the open, and describes an object that the host never saw.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Argo CD takes any object with this label for a part of the Application of that name.
/// <https://argo-cd.readthedocs.io/en/stable/user-guide/resource_tracking/>
pub(super) const INSTANCE: &str = "app.kubernetes.io/instance";
/// The recommended labels by which a deployment tool knows its own objects.
const OWNERSHIP: [&str; 2] = [INSTANCE, "app.kubernetes.io/managed-by"];

pub(crate) const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// Keys that configure a cloud's load balancer.
const OF_BALANCERS: &[&str] = &[
    "*/*load-balancer*",
    "*/*loadbalancer*",
    "*load-balancer*/*",
    "*loadbalancer*/*",
    "cloud.google.com/*",
    "kubernetes.io/elb.*",
    "networking.gke.io/*",
    "oci.oraclecloud.com/*",
    "service.beta.kubernetes.io/*",
];

/// Other keys that ask a well-known controller for something. This list only decides who is told
/// that a key stays behind, so a gap in it lets nothing through.
const REQUESTS: &[&str] = &[
    "*haproxy*/*",
    "*ingress.kubernetes.io/*",
    "azure.workload.identity/*",
    "consul.hashicorp.com/connect-inject",
    "dapr.io/enabled",
    "getambassador.io/*",
    "instrumentation.opentelemetry.io/inject-*",
    "istio.io/dataplane-mode",
    "karpenter.sh/do-not-*",
    "konghq.com/*",
    "kueue.x-k8s.io/queue-name",
    "kuma.io/sidecar-injection",
    "linkerd.io/inject",
    "projectcontour.io/*",
    "service.kubernetes.io/service-proxy-name",
    "sidecar.istio.io/inject",
    "sidecar.istio.io/userVolume*",
    "tailscale.com/*",
];

fn is_among(patterns: &[impl AsRef<str>], key: &str) -> bool {
    patterns.iter().any(|it| matches(it.as_ref(), key))
}

fn is_plain_label(key: &str) -> bool {
    !key.contains('/') || is_among(LABELS, key)
}

/// Whether an annotation needs no allowance.
pub(crate) fn is_plain_annotation(key: &str) -> bool {
    if key.contains('/') {
        is_among(ANNOTATIONS, key)
    } else {
        !is_among(REVERSED_PREFIXES, key)
    }
}

/// The key under which a host pod has one of the tenant's labels, and so the one to select it by.
/// It does not depend on what the operator allows, so a change to that changes no selector. A key
/// that it has returned is returned as it is.
pub fn selector_key(key: &str) -> String {
    if is_plain_label(key) || marks::is_reserved(key) || marks::is_tenant_label(key) {
        key.into()
    } else {
        marks::tenant_label(key)
    }
}

/// Whether a copy of any kind has a label under its own key. A pod also has each
/// [`selector_key`].
pub(super) fn passes_label(config: &Config, key: &str) -> bool {
    let is_harmless = is_plain_label(key) && !OWNERSHIP.contains(&key);
    (is_harmless || is_among(&config.allow_labels, key))
        && !marks::is_reserved(key)
        && !config.denies_label(key)
}

/// Whether a copy has an annotation.
pub(crate) fn passes_annotation(config: &Config, key: &str) -> bool {
    (is_plain_annotation(key) || is_among(&config.allow_annotations, key))
        && key != LAST_APPLIED
        && !marks::is_reserved(key)
        && !config.denies_annotation(key)
}

/// Whether a key configures a cloud's load balancer.
pub(crate) fn is_of_balancer(key: &str) -> bool {
    is_among(OF_BALANCERS, key)
}

/// Whether a label or annotation asks a well-known controller for something. One that only declines
/// a sidecar, as many charts do, is no request.
pub(super) fn is_request(key: &str, value: &str) -> bool {
    if key == SAFE_TO_EVICT {
        return value == "false";
    }
    is_of_balancer(key) || (is_among(REQUESTS, key) && !matches!(value, "false" | "disabled"))
}
