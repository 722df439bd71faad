//! The downward API with virtual values only.
//!
//! A field that can change, or that goes in a file, is redirected to an annotation of the host pod
//! that holds its virtual value. The kubelet then keeps files current, as it would on a plain
//! cluster.

use std::fmt::Write;

use serde_json::Value;

use crate::fields::{Container, EnvVar, Json, each, each_mut};
use crate::pod::facts::{account, containers, each_container};
use crate::{Meta, Object, Strings, marks};

const IN_FILES: [&[&str]; 2] = [
    &[
        "volumes",
        "*",
        "downwardAPI",
        "items",
        "*",
        "fieldRef",
        "fieldPath",
    ],
    &[
        "volumes",
        "*",
        "projected",
        "sources",
        "*",
        "downwardAPI",
        "items",
        "*",
        "fieldRef",
        "fieldPath",
    ],
];
const IN_ENV: &[&str] = &["env", "*", "valueFrom", "fieldRef", "fieldPath"];

/// From 1.35, an API server puts these labels on a pod as it binds it. The virtual pod's would come
/// after it has started.
/// <https://kubernetes.io/docs/reference/access-authn-authz/admission-controllers/#podtopologylabels>
const SET_AT_BINDING: [&str; 2] = [
    "metadata.labels['topology.kubernetes.io/zone']",
    "metadata.labels['topology.kubernetes.io/region']",
];

/// Points the spec's field references at virtual values.
pub(crate) fn redirect(pod: &Object, spec: &mut Value) {
    let mut redirect_path = |path: &mut Value| {
        if path.text().starts_with("metadata.") && !SET_AT_BINDING.contains(&path.text()) {
            *path = host_path(path.text()).into();
        }
    };
    for place in IN_FILES {
        each_mut(spec, place, &mut redirect_path);
    }
    each_container(spec, |container| {
        inline(pod, container, |path| !can_change(path));
        each_mut(container, IN_ENV, &mut redirect_path);
    });
}

/// Adds the annotations that [`redirect`] points at.
pub(crate) fn annotate(pod: &Object, host: &mut Meta) {
    let mut hold = |path: &Value| {
        if let Some(value) = can_change(path.text())
            .then(|| value(pod, path.text()))
            .flatten()
        {
            host.annotate(&marks::field(path.text()), value);
        }
    };
    for place in IN_FILES {
        each(&pod.spec, place, &mut hold);
    }
    containers(&pod.spec).for_each(|container| each(container, IN_ENV, &mut hold));
}

/// Replaces the chosen references in a container's environment with their present values.
pub(crate) fn inline(pod: &Object, container: &mut Value, chosen: impl Fn(&str) -> bool) {
    for variable in container.items_mut(Container::env) {
        let path = &variable[EnvVar::fieldPath];
        if let Some(value) = chosen(path.text())
            .then(|| value(pod, path.text()))
            .flatten()
        {
            variable.remove(EnvVar::valueFrom);
            // The kubelet expands `$(NAME)` in a literal value, but not in a referenced one.
            // https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kubelet_pods.go
            variable[EnvVar::value] = value.replace('$', "$$").into();
        }
    }
}

fn can_change(path: &str) -> bool {
    path.starts_with("metadata.labels") || path.starts_with("metadata.annotations")
}

fn host_path(path: &str) -> String {
    match path {
        "metadata.namespace" => format!("metadata.labels['{}']", marks::NAMESPACE),
        "metadata.name" => format!("metadata.annotations['{}']", marks::NAME),
        "metadata.uid" => format!("metadata.annotations['{}']", marks::UID),
        _ => format!("metadata.annotations['{}']", marks::field(path)),
    }
}

/// The virtual value of a field; none for those that are the same on the host, such as addresses.
fn value(pod: &Object, path: &str) -> Option<String> {
    let meta = &pod.metadata;
    let subscript = path
        .strip_suffix("']")
        .and_then(|path| path.split_once("['"));
    Some(match (path, subscript) {
        ("metadata.name", _) => meta.name.clone(),
        ("metadata.namespace", _) => meta.namespace.clone(),
        ("metadata.uid", _) => meta.uid.clone(),
        ("spec.serviceAccountName", _) => account(pod).to_owned(),
        ("metadata.labels", _) => file(&meta.labels),
        ("metadata.annotations", _) => file(&meta.annotations),
        (_, Some(("metadata.labels", key))) => meta.label(key).unwrap_or_default().to_owned(),
        (_, Some(("metadata.annotations", key))) => {
            meta.annotation(key).unwrap_or_default().to_owned()
        }
        _ => return None,
    })
}

/// A whole map as the kubelet writes it: sorted lines of `key="value"`, quoted as Go does.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/fieldpath/fieldpath.go>
fn file(strings: &Strings) -> String {
    strings
        .iter()
        .map(|(key, value)| format!("{key}=\"{}\"", go_escape(value)))
        .collect::<Vec<_>>()
        .join("\n")
}

fn go_escape(text: &str) -> String {
    let mut out = String::new();
    for c in text.chars() {
        let code = u32::from(c);
        let _ = match c {
            '"' | '\\' => write!(out, "\\{c}"),
            '\x07'..='\r' => write!(out, "\\{}", char::from(b"abtnvfr"[code as usize - 7])),
            _ if c.is_ascii_control() => write!(out, "\\x{code:02x}"),
            _ if c.is_ascii() || is_printable(c) => write!(out, "{c}"),
            ..='\u{ffff}' => write!(out, "\\u{code:04x}"),
            _ => write!(out, "\\U{code:08x}"),
        };
    }
    out
}

/// Rust and Go agree on what is printable, once a combining mark has a letter to sit on.
fn is_printable(c: char) -> bool {
    format!("a{c}").escape_debug().count() == 2
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{host_pod, pod};

    fn variable(path: &str) -> Value {
        json!({"name": "V", "valueFrom": {"fieldRef": {"fieldPath": path}}})
    }

    #[test]
    fn every_field_resolves_on_the_host_to_its_virtual_value() {
        for (path, wanted) in [
            ("metadata.name", "web"),
            ("metadata.namespace", "shop"),
            ("metadata.uid", "u1"),
            ("metadata.labels['tier']", "front"),
            ("metadata.labels['podsyncer.dev/cluster']", ""),
            ("metadata.labels", "a=\"b\"\ntier=\"front\""),
            ("metadata.annotations", "note=\"x\""),
        ] {
            let original = pod(&json!({
                "metadata": {"labels": {"tier": "front", "a": "b"}, "annotations": {"note": "x"}},
                "spec": {"volumes": [{"name": "v", "downwardAPI": {"items": [{"fieldRef": {"fieldPath": path}}]}}]},
            }));
            let host = host_pod(&original, &json!({}));
            let host_path =
                host.spec["volumes"][0]["downwardAPI"]["items"][0]["fieldRef"]["fieldPath"].text();
            assert_eq!(value(&host, host_path).unwrap(), wanted, "{path}");
        }
    }

    #[test]
    fn inlined_value_is_not_expanded_and_addresses_stay_references() {
        let original = pod(&json!({"metadata": {"annotations": {"note": "$(HOME) $$"}}}));
        let mut container =
            json!({"env": [variable("metadata.annotations['note']"), variable("status.podIP")]});
        inline(&original, &mut container, |_| true);
        assert_eq!(
            container["env"],
            json!([{"name": "V", "value": "$$(HOME) $$$$"}, variable("status.podIP")])
        );
    }

    #[test]
    fn values_are_quoted_as_go_quotes_them() {
        assert_eq!(
            go_escape("\"a\\b\"\n\t\x01\x7f'"),
            r#"\"a\\b\"\n\t\x01\x7f'"#
        );
        assert_eq!(
            go_escape("e\u{301}☃\u{a0}\u{200b}\u{e0001}"),
            "e\u{301}☃\\u00a0\\u200b\\U000e0001"
        );
    }

    #[test]
    fn every_path_is_in_the_schema() {
        use crate::tests::schema::assert_exist;
        assert_exist("PodSpec", IN_FILES);
        assert_exist("Container", [IN_ENV]);
    }
}
