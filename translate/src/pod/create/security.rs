//! Kubernetes' Pod Security Standards, as of 1.34, with `SYS_PTRACE` added to the baseline for
//! `kubectl debug`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::config::Level;
use crate::fields::{Container, Field, Json, PodSpec, Security, Volume, each, names};
use crate::pod::facts::ALL_CONTAINER_LISTS;
use crate::{Refusal, Strings};

/// The values that a field may have if it is set.
#[derive(Clone, Copy)]
enum Allowed {
    /// None but false, zero or empty.
    Off,
    OneOf(&'static [&'static str]),
    /// Anything but false or zero.
    On,
}

use Allowed::{Off, On, OneOf};

type Rule = (Level, &'static [&'static str], Allowed);

const CAPABILITIES: &[&str] = &[
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
    "SYS_PTRACE",
];
const SYSCTLS: &[&str] = &[
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
const SELINUX_TYPES: &[&str] = &[
    "",
    "container_t",
    "container_init_t",
    "container_kvm_t",
    "container_engine_t",
];
const CONFINED: Allowed = OneOf(&["RuntimeDefault", "Localhost"]);
const RESTRICTED_VOLUMES: [&str; 10] = names! { Volume:
    name, configMap, csi, downwardAPI, emptyDir, ephemeral, image, persistentVolumeClaim, projected, secret,
};

const POD: &[Rule] = &[
    (Level::Baseline, &["hostNetwork"], Off),
    (Level::Baseline, &["hostPID"], Off),
    (Level::Baseline, &["hostIPC"], Off),
    (
        Level::Baseline,
        &["securityContext", "sysctls", "*", "name"],
        OneOf(SYSCTLS),
    ),
];

const POD_AND_CONTAINER: &[Rule] = &[
    (
        Level::Baseline,
        &["securityContext", "windowsOptions", "hostProcess"],
        Off,
    ),
    (
        Level::Baseline,
        &["securityContext", "seLinuxOptions", "type"],
        OneOf(SELINUX_TYPES),
    ),
    (
        Level::Baseline,
        &["securityContext", "seLinuxOptions", "user"],
        Off,
    ),
    (
        Level::Baseline,
        &["securityContext", "seLinuxOptions", "role"],
        Off,
    ),
    (
        Level::Baseline,
        &["securityContext", "seccompProfile", "type"],
        CONFINED,
    ),
    (
        Level::Baseline,
        &["securityContext", "appArmorProfile", "type"],
        CONFINED,
    ),
    (Level::Restricted, &["securityContext", "runAsUser"], On),
    (Level::Restricted, &["securityContext", "runAsNonRoot"], On),
];

const CONTAINER: &[Rule] = &[
    (Level::Baseline, &["securityContext", "privileged"], Off),
    (
        Level::Baseline,
        &["securityContext", "capabilities", "add", "*"],
        OneOf(CAPABILITIES),
    ),
    (
        Level::Baseline,
        &["securityContext", "procMount"],
        OneOf(&["Default"]),
    ),
    (Level::Baseline, &["ports", "*", "hostPort"], Off),
    // The kubelet would make these calls from the node's network.
    (Level::Baseline, &["livenessProbe", "httpGet", "host"], Off),
    (
        Level::Baseline,
        &["livenessProbe", "tcpSocket", "host"],
        Off,
    ),
    (Level::Baseline, &["readinessProbe", "httpGet", "host"], Off),
    (
        Level::Baseline,
        &["readinessProbe", "tcpSocket", "host"],
        Off,
    ),
    (Level::Baseline, &["startupProbe", "httpGet", "host"], Off),
    (Level::Baseline, &["startupProbe", "tcpSocket", "host"], Off),
    (
        Level::Baseline,
        &["lifecycle", "postStart", "httpGet", "host"],
        Off,
    ),
    (
        Level::Baseline,
        &["lifecycle", "postStart", "tcpSocket", "host"],
        Off,
    ),
    (
        Level::Baseline,
        &["lifecycle", "preStop", "httpGet", "host"],
        Off,
    ),
    (
        Level::Baseline,
        &["lifecycle", "preStop", "tcpSocket", "host"],
        Off,
    ),
    (
        Level::Restricted,
        &["securityContext", "capabilities", "add", "*"],
        OneOf(&["NET_BIND_SERVICE"]),
    ),
];

/// How many violations one message lists.
const MOST_LISTED: usize = 8;

/// Refuses a pod that is beyond `level`, naming each field that makes it so.
pub(crate) fn check(level: Level, annotations: &Strings, spec: &Value) -> Result<(), Refusal> {
    if level == Level::Privileged {
        return Ok(());
    }
    let mut found = Findings {
        level,
        violations: Vec::new(),
    };
    found.annotations(annotations);
    found.rules(POD.iter().chain(POD_AND_CONTAINER), &|| "spec".into(), spec);
    for volume in spec[PodSpec::volumes].items() {
        for (source, _) in volume.entries() {
            if source == Volume::hostPath.0
                || (level == Level::Restricted && !RESTRICTED_VOLUMES.contains(&&**source))
            {
                found.violations.push(format!(
                    "spec.volumes[{}].{source} is not allowed",
                    volume.name()
                ));
            }
        }
    }
    for list in ALL_CONTAINER_LISTS {
        for container in spec[list].items() {
            let place = || format!("spec.{list}[{}]", container.name());
            found.rules(CONTAINER.iter().chain(POD_AND_CONTAINER), &place, container);
            if level == Level::Restricted {
                found.required(
                    &place(),
                    &spec[PodSpec::securityContext],
                    &container[Container::securityContext],
                );
            }
        }
    }

    // Two levels may forbid the same value.
    let mut seen = BTreeSet::new();
    found
        .violations
        .retain(|violation| seen.insert(violation.clone()));
    found.violations.truncate(MOST_LISTED);
    if found.violations.is_empty() {
        return Ok(());
    }
    Err(Refusal::policy(format!(
        "the pod security level is {level}: {}",
        found.violations.join("; ")
    )))
}

struct Findings {
    level: Level,
    violations: Vec<String>,
}

impl Findings {
    fn rules<'a>(
        &mut self,
        rules: impl Iterator<Item = &'a Rule>,
        place: &dyn Fn() -> String,
        root: &Value,
    ) {
        for (_, path, allowed) in rules.filter(|(level, ..)| *level <= self.level) {
            each(root, path, &mut |value| {
                let is_allowed = match allowed {
                    Off => value.is_blank() || *value == false || *value == 0,
                    OneOf(values) => values.contains(&value.text()),
                    On => *value != false && *value != 0,
                };
                if !is_allowed && !value.is_null() {
                    let field = path.join(".").replace(".*", "");
                    self.violations
                        .push(format!("{}.{field} must not be {value}", place()));
                }
            });
        }
    }

    /// What the restricted level wants said outright, by the container or else by its pod.
    fn required(&mut self, place: &str, pod: &Value, own: &Value) {
        let is_set = |field: Field| !own[field].is_null() || !pod[field].is_null();
        let demands = [
            (
                own[Security::allowPrivilegeEscalation] == false,
                "allowPrivilegeEscalation must be false",
            ),
            (
                own[Security::drop].items().contains(&"ALL".into()),
                "capabilities.drop must include ALL",
            ),
            (is_set(Security::runAsNonRoot), "runAsNonRoot must be true"),
            (
                is_set(Security::seccompProfile),
                "seccompProfile.type must be RuntimeDefault or Localhost",
            ),
        ];
        let unmet = demands.into_iter().filter(|(is_met, _)| !is_met);
        self.violations
            .extend(unmet.map(|(_, demand)| format!("{place}.securityContext.{demand}")));
    }

    /// Older kubelets take these profiles from annotations.
    fn annotations(&mut self, annotations: &Strings) {
        let is_profile = |key: &str| {
            key.starts_with("container.apparmor.security.beta.kubernetes.io/")
                || key.contains("seccomp.security.alpha.kubernetes.io/")
        };
        let is_confined = |value: &str| {
            matches!(value, "" | "runtime/default" | "docker/default")
                || value.starts_with("localhost/")
        };
        let unconfined = annotations
            .iter()
            .filter(|(key, value)| is_profile(key) && !is_confined(value));
        self.violations.extend(
            unconfined
                .map(|(key, value)| format!("metadata.annotations[{key}] must not be {value:?}")),
        );
    }
}

#[cfg(test)]
mod tests;
