//! What a pod learns about itself is what the tenant sees.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, app, container, field_variable, named, pod};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use crate::config::mounting;

tests! {
    Setup::NODE => [
        variables_hold_the_pods_own_values,
        files_hold_the_pods_own_values_and_follow_changes,
        hostname_is_the_pods_name_unless_it_sets_one,
    ],
}

fn variables_hold_the_pods_own_values(case: &Case) -> Result<()> {
    let fields = [
        ("metadata.name", "/metadata/name"),
        ("metadata.namespace", "/metadata/namespace"),
        ("metadata.uid", "/metadata/uid"),
        ("metadata.labels['tier']", "/metadata/labels/tier"),
        ("metadata.annotations['note']", "/metadata/annotations/note"),
        ("metadata.annotations['podsyncer.dev/uid']", "/absent"),
        ("metadata.labels['podsyncer.dev/cluster']", "/absent"),
        ("spec.serviceAccountName", "/spec/serviceAccountName"),
        ("spec.nodeName", "/spec/nodeName"),
        ("status.podIP", "/status/podIP"),
    ];
    let mut env: Vec<_> = fields
        .iter()
        .enumerate()
        .map(|(i, (path, _))| field_variable(&format!("V{i}"), path))
        .collect();
    env.push(json!({"name": "JOINED", "value": "$(V0).$(V1)"}));
    case.create("serviceaccounts", &named("robot", json!({})))?;
    let more = json!({
        "metadata": {"labels": {"tier": "front"}, "annotations": {"note": "costs $(V0) $$5"}},
        "spec": {
            "serviceAccountName": "robot",
            "initContainers": [container("prepare", "echo $JOINED").with(json!({"env": env}))],
        },
    });
    let web = case.run(&pod("web", app().with(json!({"env": env}))).with(more))?;

    let variables = case.shell("web", "env")?;
    for (i, (path, pointer)) in fields.iter().enumerate() {
        let wanted = format!(
            "V{i}={}",
            web.pointer(pointer).unwrap_or(&Value::Null).text()
        );
        assert!(
            variables.lines().any(|line| line == wanted),
            "{path} should give {wanted}:\n{variables}"
        );
    }
    assert_eq!(
        case.logs("web", "prepare")?,
        format!("web.{}\n", case.namespace)
    );
    Ok(())
}

fn files_hold_the_pods_own_values_and_follow_changes(case: &Case) -> Result<()> {
    let items = |fields: &[&str]| {
        let item =
            |field| json!({"path": field, "fieldRef": {"fieldPath": format!("metadata.{field}")}});
        json!({"items": fields.iter().map(item).collect::<Vec<_>>()})
    };
    let volumes = json!([
        {"name": "plain", "downwardAPI": items(&["name", "labels"])},
        {"name": "projected", "projected": {"sources": [{"downwardAPI": items(&["namespace", "uid", "annotations"])}]}},
    ]);
    let metadata =
        json!({"labels": {"tier": "front"}, "annotations": {"note": "say \"hi\"\ntwice"}});
    let web = case.run(&mounting("web", app(), &volumes).with(json!({"metadata": metadata})))?;
    let read = |file: &str| case.shell("web", &format!("cat {file}"));
    // A kubelet adds annotations of its own to the file.
    let annotations = || {
        case.shell(
            "web",
            "grep -v ^kubernetes.io/config. /projected/annotations",
        )
    };

    assert_eq!(read("/plain/name")?, "web");
    assert_eq!(read("/projected/namespace")?, case.namespace);
    assert_eq!(read("/projected/uid")?, web["metadata"]["uid"].text());
    assert_eq!(read("/plain/labels")?, r#"tier="front""#);
    assert_eq!(annotations()?, r#"note="say \"hi\"\ntwice""#);

    let change = json!({"labels": {"area": "north"}, "annotations": {"note": null, "owner": "me"}});
    case.patch("pods/web", &json!({"metadata": change}))?;
    wait::until_eq(
        "the labels to follow",
        &"area=\"north\"\ntier=\"front\"",
        || read("/plain/labels"),
    )?;
    wait::until_eq("the annotations to follow", &r#"owner="me""#, annotations)
}

fn hostname_is_the_pods_name_unless_it_sets_one(case: &Case) -> Result<()> {
    case.create(
        "pods",
        &pod("named", app()).with_spec(json!({"hostname": "chosen"})),
    )?;
    case.run(&pod("web", app()))?;
    case.until_ready("named")?;
    assert_eq!(case.shell("web", "hostname; echo $HOSTNAME")?, "web\nweb");
    assert_eq!(case.shell("named", "hostname")?, "chosen");
    let hosts = case.shell("web", "cat /etc/hosts")?;
    assert!(hosts.contains("\tweb") && !hosts.contains("-x-"), "{hosts}");
    Ok(())
}
