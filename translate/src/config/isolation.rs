//! What the operator lets a tenant do on the host.

use std::str::FromStr;

use super::Config;
use crate::pattern::matches;

/// How much of the host a pod may touch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Anything.
    Privileged,
    /// No known way out of the container.
    #[default]
    Baseline,
    /// Also no root and no capabilities.
    Restricted,
}

const NAMES: [(Level, &str); 3] = [
    (Level::Privileged, "privileged"),
    (Level::Baseline, "baseline"),
    (Level::Restricted, "restricted"),
];

impl FromStr for Level {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = NAMES.into_iter().find(|(_, name)| *name == text);
        found
            .map(|(level, _)| level)
            .ok_or("must be privileged, baseline or restricted")
    }
}

model::display!(Level, |level| NAMES[*level as usize].1);

/// Annotations that host controllers obey in ways that reach past the tenant. Unlike others that
/// are not allowed, these are taken off a running load balancer too. `*` stands for any text.
const DENIED_ANNOTATIONS: &[&str] = &[
    // Pod addresses and extra networks.
    "*cni.cncf.io/*",
    "*multus-cni.io/*",
    "cni.projectcalico.org/*",
    "*cilium.io/*",
    "io.cilium*",
    "k8s.ovn.org/*",
    "*ovn.kubernetes.io/*",
    "*antrea.io/*",
    "ipam.spidernet.io/*",
    "vpc.amazonaws.com/*",
    "networking.gke.io/*interface*",
    // Outside addresses, names and certificates of Services.
    "external-dns.*/*",
    "metallb.universe.tf/*",
    "metallb.io/*",
    "kube-vip.io/*",
    "networking.gke.io/load-balancer-ip-addresses",
    "service.beta.kubernetes.io/aws-load-balancer-eip-allocations",
    "service.beta.kubernetes.io/aws-load-balancer-private-ipv4-addresses",
    "service.beta.kubernetes.io/aws-load-balancer-ssl-cert",
    "service.beta.kubernetes.io/azure-load-balancer-ipv*",
    "service.beta.kubernetes.io/azure-pip-*",
    "service.*.openshift.io/*",
    // Binding and provisioning of volumes, with the old storage-class key.
    "volume.*kubernetes.io/*",
    "pv.kubernetes.io/*",
    "cdi.kubevirt.io/*",
    // Cloud identity, and tools that copy or inject Secrets.
    "iam.amazonaws.com/*",
    "eks.amazonaws.com/*",
    "iam.gke.io/*",
    "azure.workload.identity/*",
    "vault.hashicorp.com/*",
    "reflector.v1.k8s.emberstack.com/*",
    "replicator.v1.mittwald.de/*",
    "kubed.appscode.com/*",
    // The kubelet, the scheduler and container runtimes.
    "kubernetes.io/config.*",
    "scheduler.alpha.kubernetes.io/*",
    "io.kubernetes.cri*",
    "io.katacontainers.*",
    "cdi.k8s.io/*",
];

impl Config {
    /// The pod security level of a virtual namespace.
    pub fn level_in(&self, namespace: &str) -> Level {
        if self
            .exempt_namespaces
            .iter()
            .any(|exempt| exempt == namespace)
        {
            Level::Privileged
        } else {
            self.pod_security
        }
    }

    /// Whether a label stays off the host under any key.
    pub fn denies_label(&self, key: &str) -> bool {
        self.deny_labels.iter().any(|pattern| matches(pattern, key))
    }

    /// Whether an annotation is denied, and not merely left without an allowance.
    pub fn denies_annotation(&self, key: &str) -> bool {
        let mut denied = DENIED_ANNOTATIONS
            .iter()
            .copied()
            .chain(self.deny_annotations.iter().map(String::as_str));
        denied.any(|pattern| matches(pattern, key))
            && !self
                .allow_annotations
                .iter()
                .any(|pattern| matches(pattern, key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operator_can_deny_more_annotations_or_allow_some() {
        let config = Config {
            deny_annotations: vec!["example.com/*-id".into()],
            allow_annotations: vec!["metallb.io/address-pool".into()],
            ..Config::default()
        };
        for (key, denied) in [
            ("k8s.v1.cni.cncf.io/networks", true),
            ("cni.projectcalico.org/ipAddrs", true),
            ("volume.beta.kubernetes.io/storage-class", true),
            ("volume.kubernetes.io/selected-node", true),
            ("metallb.io/loadBalancerIPs", true),
            ("metallb.io/address-pool", false),
            ("example.com/vlan-id", true),
            ("example.com/note", false),
            (
                "service.beta.kubernetes.io/aws-load-balancer-internal",
                false,
            ),
            ("prometheus.io/scrape", false),
        ] {
            assert_eq!(config.denies_annotation(key), denied, "{key}");
        }
    }
}
