//! Which of a pod's tolerations reach the host.
//!
//! The taints that a tenant puts on its own Nodes need none there: they are judged from the virtual
//! pod. So nothing that a tenant writes can add to the keys that are allowed here.

use serde_json::{Value, json};

use crate::fields::{Json, PodSpec, Toleration};
use crate::{Config, pattern};

/// The taints that report a node's condition. They reserve it for nobody.
/// <https://kubernetes.io/docs/concepts/scheduling-eviction/taint-and-toleration/#taint-based-evictions>
const CONDITIONS: [&str; 6] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.kubernetes.io/network-unavailable",
];
/// The taint of a cordon. It is the operator's decision and no condition: a pod that tolerated it
/// would come back to the node that a drain has just evicted it from.
pub(crate) const CORDON: &str = "node.kubernetes.io/unschedulable";

fn key(toleration: &Value) -> &str {
    toleration[Toleration::key].text()
}

/// The allowed keys that are known without a look at the host's Nodes.
fn listed_keys(config: &Config) -> impl Iterator<Item = &str> {
    let in_full = config.allow_taints.iter().filter(|it| !it.contains('*'));
    CONDITIONS
        .into_iter()
        .chain(config.tolerations.iter().filter_map(|it| it.key()))
        .chain(in_full.map(String::as_str))
        .filter(|key| !key.is_empty())
}

/// Whether a pod may tolerate the host's taints of this key. The empty key stands for all, and only
/// the pattern `*` allows that.
pub(crate) fn is_allowed(config: &Config, key: &str) -> bool {
    let mut patterns = config.allow_taints.iter().filter(|it| !it.is_empty());
    listed_keys(config).any(|listed| listed == key) || patterns.any(|it| pattern::matches(it, key))
}

fn with_key(toleration: &Value, key: &str) -> Value {
    let mut named = toleration.clone();
    named.set(Toleration::key, json!(key));
    named
}

/// What the host gets for these tolerations. One with no key becomes one for each listed key.
pub fn for_host(config: &Config, tolerations: &[Value]) -> Vec<Value> {
    let mut sent = Vec::new();
    for toleration in tolerations {
        if is_allowed(config, key(toleration)) {
            sent.push(toleration.clone());
        } else if key(toleration).is_empty() {
            sent.extend(listed_keys(config).map(|key| with_key(toleration, key)));
        }
    }
    let mut seen = std::collections::HashSet::new();
    sent.retain(|toleration| seen.insert(toleration.to_string()));
    sent
}

/// A toleration can't hold a pattern. So one with no key is repeated for each of the keys on the
/// host's Nodes that a pattern allows.
pub(crate) fn spell_out(config: &Config, spec: &mut Value, host_keys: &dyn Fn() -> Vec<String>) {
    let tolerations = spec[PodSpec::tolerations].elements();
    let keyless: Vec<&Value> = tolerations.filter(|it| key(it).is_empty()).collect();
    let has_patterns = config.allow_taints.iter().any(|it| it.contains('*'));
    if keyless.is_empty() || !has_patterns || is_allowed(config, "") {
        return;
    }
    let mut named = Vec::new();
    for key in host_keys().iter().filter(|key| is_allowed(config, key)) {
        named.extend(keyless.iter().map(|it| with_key(it, key)));
    }
    spec[PodSpec::tolerations].list().extend(named);
}

/// The keys of a pod's tolerations that don't reach the host as they are, with `""` for one that
/// has none. The cordon's is left out, since Kubernetes gives it to every DaemonSet's pod.
pub fn withheld<'a>(config: &Config, spec: &'a Value) -> Vec<&'a str> {
    let is_operators = |it: &Value| config.tolerations.iter().any(|own| json!(own) == *it);
    let mut keys: Vec<&str> = spec[PodSpec::tolerations]
        .elements()
        .filter(|toleration| !is_operators(toleration))
        .map(key)
        .filter(|key| *key != CORDON && !is_allowed(config, key))
        .collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::configured;

    fn allowing(patterns: &[&str]) -> Config {
        Config {
            allow_taints: patterns.iter().map(|&it| it.into()).collect(),
            ..configured(json!({"tolerations": [{"key": "pool", "value": "a"}]}))
        }
    }

    #[test]
    fn named_taint_is_tolerated_only_if_it_is_a_condition_or_allowed() {
        let config = allowing(&["gpu", "spot.example/*"]);
        for (key, is_sent) in [
            ("node.kubernetes.io/not-ready", true),
            ("pool", true),
            ("gpu", true),
            ("spot.example/cheap", true),
            ("node-role.kubernetes.io/control-plane", false),
            ("node.kubernetes.io/out-of-service", false),
            (CORDON, false),
        ] {
            let sent = for_host(&config, &[json!({"key": key, "operator": "Exists"})]);
            assert_eq!(sent.len(), usize::from(is_sent), "{key}");
        }
    }

    #[test]
    fn toleration_with_no_key_becomes_those_of_the_allowed_keys() {
        let all = json!({"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 9});
        let config = allowing(&["gpu", "spot.example/*", ""]);
        let mut spec = json!({"tolerations": [all]});
        assert_eq!(withheld(&config, &spec), [""]);
        spell_out(&config, &mut spec, &|| {
            ["gpu", "private", "spot.example/cheap"]
                .map(String::from)
                .into()
        });
        let keys = CONDITIONS
            .into_iter()
            .chain(["pool", "gpu", "spot.example/cheap"]);
        let wanted: Vec<Value> = keys.map(|key| with_key(&all, key)).collect();
        assert_eq!(for_host(&config, spec["tolerations"].items()), wanted);
        assert_eq!(for_host(&config, &wanted), wanted);

        let unchanged = [all];
        assert_eq!(for_host(&allowing(&["*"]), &unchanged), unchanged);
    }
}
