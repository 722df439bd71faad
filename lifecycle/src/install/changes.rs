//! What an upgrade would change, in words that never hold a Secret's data.

use std::collections::BTreeSet;

use serde_json::Value;
use translate::json::Json;

use crate::objects::Metadata;

/// How many of an object's fields a line names.
const MOST_FIELDS: usize = 4;

/// A field whose value differs. Lists are compared whole.
pub struct Difference<'a> {
    pub path: String,
    old: Option<&'a Value>,
    new: Option<&'a Value>,
}

pub fn differences<'a>(old: &'a Value, new: &'a Value) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    compare("", old, new, &mut found);
    found
}

fn compare<'a>(prefix: &str, old: &'a Value, new: &'a Value, found: &mut Vec<Difference<'a>>) {
    let keys: BTreeSet<_> = old.entries().chain(new.entries()).map(|it| it.0).collect();
    for key in keys {
        let path = format!("{prefix}{key}");
        let [before, after] = [old.get(key), new.get(key)];
        if before.is_none_or(Value::is_object) && after.is_none_or(Value::is_object) {
            compare(&format!("{path}."), &old[key], &new[key], found);
        } else if before != after {
            found.push(Difference {
                path,
                old: before,
                new: after,
            });
        }
    }
}

/// One line for each value that differs.
pub fn of_values(old: &Value, new: &Value) -> Vec<String> {
    let shown = |value: Option<&Value>| value.map_or("(default)".into(), Value::to_string);
    let lines = |it: Difference| {
        if matches!(it.path.rsplit('.').next(), Some("env" | "extraArgs")) {
            let [old, new] = [it.old, it.new].map(|list| list.map_or("(default)".into(), names));
            return vec![format!("{}: {old} -> {new} (values not shown)", it.path)];
        }
        if it.path != "manifests" {
            return vec![format!(
                "{}: {} -> {}",
                it.path,
                shown(it.old),
                shown(it.new)
            )];
        }
        // These may be Secrets.
        let [old, new] = [it.old, it.new].map(|list| list.map_or(&[][..], Json::items));
        let mut lines = of_objects(old, new);
        if lines.is_empty() {
            lines.push("reorder".into());
        }
        let prefixed = lines.iter().map(|line| format!("manifests: {line}"));
        prefixed.collect()
    };
    differences(old, new).into_iter().flat_map(lines).collect()
}

/// The names in a list of variables or of flags, whose values may be credentials.
fn names(list: &Value) -> String {
    let names = list.elements().map(|item| match item.as_str() {
        Some(flag) if flag.starts_with('-') => flag.split(['=', ' ']).next().unwrap_or_default(),
        Some(_) => "...",
        None => item.name(),
    });
    format!("[{}]", names.collect::<Vec<_>>().join(", "))
}

/// One line for each object that differs. It names the fields, and shows none of them.
pub fn of_objects(old: &[Value], new: &[Value]) -> Vec<String> {
    let mut lines = Vec::new();
    for object in new {
        match counterpart(old, object) {
            None => lines.push(format!("add {}", title(object))),
            Some(before) => lines.extend(of_object("change", before, object)),
        }
    }
    let removed = old.iter().filter(|it| counterpart(new, it).is_none());
    lines.extend(removed.map(|object| format!("remove {}", title(object))));
    lines
}

pub fn of_object(verb: &str, old: &Value, new: &Value) -> Option<String> {
    let all = differences(old, new);
    let mut fields: Vec<_> = all.iter().take(MOST_FIELDS).map(|it| &*it.path).collect();
    if all.len() > MOST_FIELDS {
        fields.push("...");
    }
    let effect = if restarts(old, new) {
        ", which replaces its pods"
    } else {
        ""
    };
    (!all.is_empty()).then(|| format!("{verb} {} ({}){effect}", title(new), fields.join(", ")))
}

/// Whether a workload's pod template differs.
pub fn restarts(old: &Value, new: &Value) -> bool {
    !differences(&old["spec"]["template"], &new["spec"]["template"]).is_empty()
}

pub fn counterpart<'a>(among: &'a [Value], object: &Value) -> Option<&'a Value> {
    among.iter().find(|it| {
        it["kind"] == object["kind"]
            && it.object_name() == object.object_name()
            && it["metadata"]["namespace"] == object["metadata"]["namespace"]
    })
}

pub fn title(object: &Value) -> String {
    format!("{} {}", object["kind"].text(), object.object_name())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_shown_but_not_a_secrets_data() {
        let secret = |name: &str, text: &str| json!({"kind": "Secret", "metadata": {"name": name}, "stringData": {"key": text}});
        let old = json!({
            "config": {"podSecurity": "restricted"},
            "dns": {},
            "manifests": [secret("a", "first"), secret("b", "second")],
        });
        let new = json!({
            "manifests": [secret("a", "third"), secret("c", "fourth")],
            "syncer": {"replicas": 2},
        });
        let lines = [
            r#"config.podSecurity: "restricted" -> (default)"#,
            "manifests: change Secret a (stringData.key)",
            "manifests: add Secret c",
            "manifests: remove Secret b",
            "syncer.replicas: (default) -> 2",
        ];
        assert_eq!(of_values(&old, &new), lines);
        assert!(of_values(&new, &new).is_empty());
    }

    #[test]
    fn variables_and_flags_are_only_named() {
        let new = json!({"etcd": {
            "env": [{"name": "TOKEN", "value": "hush"}],
            "extraArgs": ["--password=hush", "--key", "hush"],
        }});
        let lines = [
            "etcd.env: (default) -> [TOKEN] (values not shown)",
            "etcd.extraArgs: (default) -> [--password, --key, ...] (values not shown)",
        ];
        assert_eq!(of_values(&json!({}), &new), lines);
    }

    #[test]
    fn only_a_new_template_replaces_pods() {
        let syncer = |replicas: u32, user: &str| {
            let spec = json!({"replicas": replicas, "template": {"spec": {"user": user}}});
            [json!({"kind": "Deployment", "metadata": {"name": "s"}, "spec": spec})]
        };
        assert_eq!(
            of_objects(&syncer(1, "a"), &syncer(2, "a")),
            ["change Deployment s (spec.replicas)"]
        );
        assert_eq!(
            of_objects(&syncer(1, "a"), &syncer(1, "b")),
            ["change Deployment s (spec.template.spec.user), which replaces its pods"]
        );
    }
}
