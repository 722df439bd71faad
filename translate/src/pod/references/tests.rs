use serde_json::json;

use super::*;
use crate::testing::{config, pod};

/// Name-like fields that are not in the tables, and why each may stay out.
const ACCOUNTED_FOR: [(&str, &str); 25] = [
    ("serviceAccountName", "dropped"),
    ("priorityClassName", "dropped"),
    ("evictionResponders.", "dropped"),
    ("runtimeClassName", "refused"),
    ("schedulingGroup.", "refused"),
    ("resourceClaims.", "refused"),
    (
        "volumes.*.projected.sources.*.clusterTrustBundle.",
        "read in the virtual cluster",
    ),
    ("volumes.*.projected.sources.*.podCertificate.", "refused"),
    (
        "volumes.*.ephemeral.",
        "becomes a claim in the virtual cluster",
    ),
    ("volumes.*.name", "local to the pod"),
    ("nodeName", "the same on both sides"),
    ("schedulerName", "not an object"),
    ("schedulingGates.", "not an object"),
    ("os.name", "not an object"),
    ("dnsConfig.options.", "not an object"),
    ("securityContext.", "node settings"),
    ("*.name", "the container's own"),
    ("*.targetContainerName", "local to the pod"),
    ("*.env.*.name", "not an object"),
    ("*.ports.", "not an object"),
    ("*.volumeMounts.", "local to the pod"),
    ("*.volumeDevices.", "local to the pod"),
    ("*.resizePolicy.", "not an object"),
    ("*.securityContext.", "node settings"),
    ("*.env.*.valueFrom.fileKeyRef.", "local to the pod"),
];

/// Every string field of the schema whose name says that it names something.
fn name_fields(root: &Value, schema: &Value, path: &mut Vec<String>, found: &mut Vec<String>) {
    if let Some(reference) = schema["$ref"].as_str() {
        return name_fields(root, root.pointer(&reference[1..]).unwrap(), path, found);
    }
    for part in schema["allOf"].items() {
        name_fields(root, part, path, found);
    }
    let children = schema["properties"]
        .entries()
        .map(|(name, child)| (name.as_str(), child));
    for (name, child) in children.chain(schema.get("items").map(|items| ("*", items))) {
        path.push(name.to_owned());
        if child["type"] == "string" && (name == "name" || name.ends_with("Name")) {
            found.push(path.join("."));
        }
        name_fields(root, child, path, found);
        path.pop();
    }
}

#[test]
fn every_reference_field_of_the_pod_schema_is_in_the_table() {
    let schema = json!(schemars::schema_for!(k8s_openapi::api::core::v1::PodSpec));
    let mut fields = Vec::new();
    name_fields(&schema, &schema, &mut Vec::new(), &mut fields);
    assert!(fields.contains(&"containers.*.envFrom.*.secretRef.name".to_owned()));

    let tabled = IN_SPEC.iter().map(|(_, path)| path.join("."));
    let tabled: Vec<_> = tabled
        .chain(
            IN_CONTAINER
                .iter()
                .map(|(_, path)| format!("*.{}", path.join("."))),
        )
        .collect();
    fields.retain(|field| {
        let in_container = ALL_CONTAINER_LISTS
            .iter()
            .find_map(|list| field.strip_prefix(&format!("{list}.")));
        let field = in_container.unwrap_or(field);
        let source = field
            .strip_prefix("volumes.*.")
            .and_then(|rest| rest.split_once('.'));
        let is_driver_setting = source.is_some_and(|(source, rest)| {
            !VOLUME_SOURCES.contains(&source) && !rest.to_lowercase().contains("secret")
        });
        let is_local = [
            "httpHeaders.*.name",
            "resourceFieldRef.containerName",
            "resources.claims.*.name",
        ];
        !(tabled.iter().any(|known| known == field)
            || ACCOUNTED_FOR
                .iter()
                .any(|(known, _)| field.starts_with(known))
            || is_local.iter().any(|end| field.ends_with(end))
            || is_driver_setting)
    });
    assert_eq!(
        fields,
        Vec::<String>::new(),
        "add each to the table, or say why it needs no entry"
    );
}

#[test]
fn every_field_in_the_table_is_both_found_and_renamed() {
    let nest = |path: &[&str], leaf: Value| {
        path.iter().rev().fold(leaf, |inner, step| {
            if *step == "*" {
                json!([inner])
            } else {
                json!({*step: inner})
            }
        })
    };
    let in_containers = ALL_CONTAINER_LISTS.iter().flat_map(|list| {
        IN_CONTAINER
            .iter()
            .map(move |(kind, path)| (*kind, [&[*list, "*"], *path].concat()))
    });
    for (kind, path) in IN_SPEC
        .iter()
        .map(|(kind, path)| (*kind, path.to_vec()))
        .chain(in_containers)
    {
        let mut spec = nest(&path, json!("thing"));
        assert_eq!(
            in_spec(&spec),
            BTreeSet::from([(kind, "thing")]),
            "{path:?}"
        );
        rename_in_spec(&config(), &pod(&json!({})).metadata, &mut spec);
        assert_eq!(spec, nest(&path, json!("thing-x-shop-x-demo")));
    }
}

#[test]
fn unknown_source_is_refused_by_name() {
    for (spec, field) in [
        (
            json!({"volumes": [{"name": "v", "novel": {}}]}),
            "spec.volumes[v].novel",
        ),
        (
            json!({"volumes": [{"name": "v", "projected": {"sources": [{"podCertificate": {}}]}}]}),
            "spec.volumes[v].projected.sources.podCertificate",
        ),
        (
            json!({"containers": [{"name": "c", "env": [{"name": "A", "valueFrom": {"vaultRef": {}}}]}]}),
            "spec.containers[c].env.valueFrom.vaultRef",
        ),
        (
            json!({"resourceClaims": [{"resourceClaimName": "gpu"}]}),
            "spec.resourceClaims",
        ),
        (
            json!({"resourceClaims": [{"source": {"resourceClaimName": "gpu"}}]}),
            "spec.resourceClaims",
        ),
        (json!({"runtimeClassName": "runc"}), "spec.runtimeClassName"),
        (json!({"workloadRef": {"name": "gang"}}), "spec.workloadRef"),
        (
            json!({"schedulingGroup": {"podGroupName": "gang"}}),
            "spec.schedulingGroup",
        ),
        (
            json!({"volumes": [{"name": "v", "nfs": {}}]}),
            "spec.volumes[v].nfs",
        ),
    ] {
        let message = check_spec(&crate::testing::config(), &spec)
            .unwrap_err()
            .message;
        assert!(message.starts_with(field), "{message}");
    }
}

#[test]
fn operator_can_allow_what_is_refused() {
    let one = |name: &str| vec![name.to_owned()];
    let config = Config {
        allow_volume_types: one("nfs"),
        allow_runtime_classes: one("gvisor"),
        allow_resource_claims: one("gpu"),
        ..config()
    };
    let spec = json!({"runtimeClassName": "gvisor", "resourceClaims": [{"resourceClaimTemplateName": "gpu"}], "volumes": [{"nfs": {}}]});
    assert_eq!(check_spec(&config, &spec), Ok(()));
    assert!(check_spec(&config, &json!({"runtimeClassName": "runc"})).is_err());
}

#[test]
fn every_path_is_in_the_schema() {
    use crate::tests::schema::assert_exist;
    assert_exist("PodSpec", IN_SPEC.iter().map(|(_, path)| *path));
    assert_exist("Container", IN_CONTAINER.iter().map(|(_, path)| *path));
}
