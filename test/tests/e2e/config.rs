//! The ConfigMaps and Secrets that pods refer to.

mod pull_secrets;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use podsyncer_lab::objects::{Fields, app, container, named, pod};
use podsyncer_lab::{Case, Setup, wait};
use pull_secrets::operators_pull_secret_serves_only_the_helper_unless_it_is_lent;
use serde_json::{Value, json};

tests! {
    Setup::NODE => [
        variables_and_files_come_from_every_kind_of_reference,
        mounted_files_follow_changes_and_late_optional_sources,
        missing_secret_is_named_as_the_tenant_knows_it_and_may_come_late,
    ],
    Setup::NODE.own_tenant() => [operators_pull_secret_serves_only_the_helper_unless_it_is_lent],
    Setup::PLAYED => [immutable_objects_can_be_recreated_with_other_data, secret_can_be_recreated_with_another_type],
    Setup::PLAYED.synced() => [service_account_token_secret_goes_as_opaque],
}

fn config_map(name: &str, data: &Value) -> Value {
    named(name, json!({"data": data}))
}

pub fn secret(name: &str, data: &Value) -> Value {
    named(name, json!({"stringData": data}))
}

/// A pod that takes its variables from the ConfigMap and the Secret called `source`.
fn user_of(source: &str, name: &str) -> Value {
    pod(name, app().with(json!({"envFrom": [{"configMapRef": {"name": source}}, {"secretRef": {"name": source}}]})))
}

/// A pod whose `app` has each of `volumes` mounted under its name.
pub fn mounting(name: &str, app: Value, volumes: &Value) -> Value {
    let mounts: Vec<_> = volumes
        .names()
        .iter()
        .map(|name| json!({"name": name, "mountPath": format!("/{name}")}))
        .collect();
    pod(name, app.with(json!({"volumeMounts": mounts}))).with_spec(json!({"volumes": volumes}))
}

fn variables_and_files_come_from_every_kind_of_reference(case: &Case) -> Result<()> {
    // One object for each field, so that none is copied for the sake of another.
    for place in ["key", "all", "volume", "projected", "init"] {
        case.create(
            "configmaps",
            &config_map(place, &json!({"C": format!("c-{place}")})),
        )?;
        case.create(
            "secrets",
            &secret(place, &json!({"S": format!("s-{place}")})),
        )?;
    }
    case.patch(
        "configmaps/volume",
        &json!({"binaryData": {"bytes": BASE64_STANDARD.encode([0xff, 0])}}),
    )?;
    let all_of = |name: &str| json!({"envFrom": [{"configMapRef": {"name": name}}, {"secretRef": {"name": name}}]});
    let keys = json!({"env": [
        {"name": "ONE", "valueFrom": {"configMapKeyRef": {"name": "key", "key": "C"}}},
        {"name": "TWO", "valueFrom": {"secretKeyRef": {"name": "key", "key": "S"}}},
    ]});
    let volumes = json!([
        {"name": "c", "configMap": {"name": "volume"}},
        {"name": "s", "secret": {"secretName": "volume"}},
        {"name": "p", "projected": {"sources": [
            {"configMap": {"name": "projected"}},
            {"secret": {"name": "projected"}},
        ]}},
    ]);
    let init = json!({"initContainers": [container("prepare", "echo $C $S").with(all_of("init"))]});
    case.run(&mounting("web", app().with(keys).with(all_of("all")), &volumes).with_spec(init))?;

    assert_eq!(case.logs("web", "prepare")?, "c-init s-init\n");
    assert_eq!(
        case.shell("web", "echo $ONE $TWO $C $S")?,
        "c-key s-key c-all s-all"
    );
    let files = case.shell(
        "web",
        "for file in /c/C /s/S /p/C /p/S; do cat $file; echo; done; xxd -p /c/bytes",
    )?;
    assert_eq!(files, "c-volume\ns-volume\nc-projected\ns-projected\nff00");
    Ok(())
}

fn mounted_files_follow_changes_and_late_optional_sources(case: &Case) -> Result<()> {
    case.create(
        "configmaps",
        &config_map("settings", &json!({"mode": "one", "old": "here"})),
    )?;
    let volumes = json!([
        {"name": "settings", "configMap": {"name": "settings"}},
        {"name": "late", "secret": {"secretName": "late", "optional": true}},
    ]);
    case.run(&mounting("web", app(), &volumes))?;
    let files = || case.shell("web", "grep -s . /settings/* /late/* || true");
    assert_eq!(files()?, "/settings/mode:one\n/settings/old:here");

    case.patch(
        "configmaps/settings",
        &json!({"data": {"mode": "two", "old": null}}),
    )?;
    case.create("secrets", &secret("late", &json!({"key": "first"})))?;
    wait::until_eq(
        "the files to follow",
        &"/settings/mode:two\n/late/key:first",
        files,
    )?;

    case.patch("secrets/late", &json!({"stringData": {"key": "second"}}))?;
    wait::until_contains("/late/key:second", files).map(drop)
}

fn missing_secret_is_named_as_the_tenant_knows_it_and_may_come_late(case: &Case) -> Result<()> {
    case.create(
        "pods",
        &pod(
            "web",
            app().with(json!({"envFrom": [{"secretRef": {"name": "password"}}]})),
        ),
    )?;
    let waiting = |pod: &Value| pod.container_status("app")["state"]["waiting"].clone();
    let web = case.until("pods/web", |pod| {
        waiting(pod)["reason"] == "CreateContainerConfigError"
    })?;
    assert_eq!(waiting(&web)["message"], r#"secret "password" not found"#);

    case.create("secrets", &secret("password", &json!({"WORD": "sesame"})))?;
    case.until_ready("web")?;
    assert_eq!(case.shell("web", "echo $WORD")?, "sesame");
    Ok(())
}

fn immutable_objects_can_be_recreated_with_other_data(case: &Case) -> Result<()> {
    case.run(&user_of("frozen", "web"))?;
    for value in ["one", "two"] {
        let data = json!({"KEY": value});
        for (kind, object) in [
            ("configmaps", config_map("frozen", &data)),
            ("secrets", secret("frozen", &data)),
        ] {
            let path = format!("{kind}/frozen");
            if value == "two" {
                case.delete(&path)?;
            }
            let original = case.create(kind, &object.with(json!({"immutable": true})))?;
            case.until_on_host(&path, |copy| copy["data"] == original["data"])?;
        }
    }
    Ok(())
}

fn secret_can_be_recreated_with_another_type(case: &Case) -> Result<()> {
    case.create("secrets", &secret("login", &json!({"password": "one"})))?;
    case.run(&user_of("login", "web"))?;
    case.until_on_host("secrets/login", |copy| copy["type"] == "Opaque")?;

    case.delete("secrets/login")?;
    let typed = secret("login", &json!({"password": "two"}))
        .with(json!({"type": "kubernetes.io/basic-auth"}));
    let original = case.create("secrets", &typed)?;
    case.until_on_host("secrets/login", |copy| {
        copy["type"] == original["type"] && copy["data"] == original["data"]
    })?;
    Ok(())
}

fn service_account_token_secret_goes_as_opaque(case: &Case) -> Result<()> {
    let metadata = json!({"annotations": {"kubernetes.io/service-account.name": "default"}});
    case.create(
        "secrets",
        &named(
            "old",
            json!({"type": "kubernetes.io/service-account-token", "metadata": metadata}),
        ),
    )?;
    let original = case.until("secrets/old", |secret| secret["data"]["token"].is_string())?;
    case.run(&mounting(
        "web",
        app(),
        &json!([{"name": "token", "secret": {"secretName": "old"}}]),
    ))?;
    let copy = case.until_on_host("secrets/old", |copy| copy["data"] == original["data"])?;
    assert_eq!(copy["type"], "Opaque");
    Ok(())
}
