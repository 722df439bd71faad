//! Whether the Secrets and ConfigMaps that the values name are there.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::Value;
use translate::json::Json;

use super::Install;
use crate::error::{Result, require};
use crate::objects::Metadata;

const SECRET: &str = "Secret";
const CONFIG_MAP: &str = "ConfigMap";

/// The fields by which a pod's volumes and variables name one.
const REFERENCES: [(&str, &str); 6] = [
    ("configMap", CONFIG_MAP),
    ("configMapKeyRef", CONFIG_MAP),
    ("configMapRef", CONFIG_MAP),
    ("secret", SECRET),
    ("secretKeyRef", SECRET),
    ("secretRef", SECRET),
];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Need<'a> {
    kind: &'static str,
    name: &'a str,
    keys: Vec<&'a str>,
}

pub async fn check(install: &Install) -> Result<()> {
    let place = &install.place;
    let mut lacking = BTreeSet::new();
    for Need { kind, name, keys } in needs(&install.rendered, &install.values) {
        let objects = match kind {
            SECRET => place.objects::<Secret>(),
            _ => place.objects::<ConfigMap>(),
        };
        match objects.find(name).await {
            // The check of the host says better which rights are lacking.
            Err(error) if error.code() == Some(403) => {}
            Err(error) => return Err(error),
            Ok(None) => drop(lacking.insert(format!("the {kind} {name}"))),
            Ok(Some(found)) => {
                let lacks =
                    |key: &&str| found["data"][key].is_null() && found["binaryData"][key].is_null();
                let keys = keys.into_iter().filter(lacks);
                lacking.extend(keys.map(|key| format!("the key {key} of the {kind} {name}")));
            }
        }
    }
    require!(
        lacking.is_empty(),
        "the values need {}, which the namespace {} lacks",
        Vec::from_iter(lacking).join(" and "),
        place.namespace
    );
    // A pod starts without one if its image is public, or already on the node.
    for name in install.values["imagePullSecrets"]
        .elements()
        .map(Json::name)
    {
        if let Ok(None) = place.objects::<Secret>().find(name).await {
            place.say(format!(
                "Warning: the namespace {} lacks the pull Secret {name}",
                place.namespace
            ));
        }
    }
    Ok(())
}

fn needs<'a>(rendered: &'a [Value], values: &'a Value) -> BTreeSet<Need<'a>> {
    let mut needs = BTreeSet::new();
    for object in rendered {
        let spec = &object["spec"];
        for template in [&spec["template"], &spec["jobTemplate"]["spec"]["template"]] {
            collect(&template["spec"], &mut needs);
        }
    }
    // The hook reads this one through the API.
    let authority = values["controlPlane"]["certificates"]["caSecret"].text();
    if !authority.is_empty() && rendered.iter().any(|it| it["kind"] == "StatefulSet") {
        needs.insert(Need {
            kind: SECRET,
            name: authority,
            keys: Vec::new(),
        });
    }
    // A name that no value holds is one of the chart's own, such as those that its hook makes.
    needs.retain(|need| {
        let is_it =
            |object: &Value| object["kind"] == need.kind && object.object_name() == need.name;
        mentions(values, need.name) && !rendered.iter().any(is_it)
    });
    needs
}

fn collect<'a>(value: &'a Value, needs: &mut BTreeSet<Need<'a>>) {
    for (field, kind) in REFERENCES {
        let source = &value[field];
        let name = source["secretName"].as_str().or(source["name"].as_str());
        if let Some(name) = name.filter(|_| source["optional"] != true) {
            let items = source["items"].elements().chain([source]);
            let keys = items.filter_map(|item| item["key"].as_str()).collect();
            needs.insert(Need { kind, name, keys });
        }
    }
    children(value).for_each(|child| collect(child, needs));
}

fn mentions(value: &Value, text: &str) -> bool {
    value == text || children(value).any(|child| mentions(child, text))
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.elements().chain(value.entries().map(|entry| entry.1))
}

#[test]
fn needs_are_what_the_values_name_and_the_release_does_not_make() {
    use serde_json::json;
    let pod = json!({"spec": {
        "containers": [{
            "envFrom": [{"secretRef": {"name": "restic"}}],
            "env": [{"valueFrom": {"configMapKeyRef": {"name": "tuning", "key": "gc"}}}],
        }],
        "volumes": [
            {"secret": {"secretName": "demo-credentials"}},
            {"secret": {"secretName": "spare", "optional": true}},
            {"configMap": {"name": "made"}},
            {"projected": {"sources": [{"secret": {"name": "tls", "items": [{"key": "crt"}]}}]}},
        ],
    }});
    let rendered = [
        json!({"kind": "CronJob", "spec": {"jobTemplate": {"spec": {"template": pod}}}}),
        json!({"kind": "ConfigMap", "metadata": {"name": "made"}}),
    ];
    let values = json!({"names": ["restic", "tuning", "spare", "made", "tls"]});
    let found: Vec<_> = needs(&rendered, &values)
        .into_iter()
        .map(|it| format!("{} {} {:?}", it.kind, it.name, it.keys))
        .collect();
    let wanted = [
        r#"ConfigMap tuning ["gc"]"#,
        "Secret restic []",
        r#"Secret tls ["crt"]"#,
    ];
    assert_eq!(found, wanted);
}
