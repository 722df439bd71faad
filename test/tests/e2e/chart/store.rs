//! The control plane's store, when a tenant fills it.

use anyhow::{Result, bail, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, named, service};
use podsyncer_lab::stage::{Stage, both};
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use super::operator::Operator;
use super::user::User;

tests! {
    Setup::NODE.synced() => [full_store_refuses_writes_and_recovers],
}

const NAME: &str = "hoard";
pub const MIB: usize = 1 << 20;
const THINGS: &str = "/apis/example.com/v1/things";

fn full_store_refuses_writes_and_recovers(case: &Case) -> Result<()> {
    Stage::play(case, NAME, 1, |stage| {
        // The other stories have Helm 4.
        let operator = Operator {
            helm: catalog::helm_3,
            ..Operator::new(stage, NAME, NAME)?
        };
        let values = stage
            .default_values()
            .with(json!({"dns": {"enabled": false}}));
        operator.run(&["create", &operator.values(&values)?, &quota(32)])?;
        let user = operator.user();
        user.apply("Service", service("front", json!({"type": "NodePort"})))?;
        operator.run(&["backup", "--output=empty.backup"])?;

        custom_resources_count_by_their_decoded_size(&user)?;

        user.kubectl(&["create", "namespace", "big"]).read()?;
        fill(&user, "/api/v1/namespaces/big/configmaps", large_config_map)?;
        until_refused(&user, "its objects take more than 24 MiB")?;
        operator.fails(&["doctor"], "this cluster's store is full")?;
        wait::until_contains("etcd full", || {
            Ok(operator.listed()?["problems"].to_string())
        })?;
        wake_at_the_last_moment_ends_the_command(&operator)?;

        // As when an upgrade brings a quota to a tenant that had none.
        operator.run(&["upgrade", &quota(16)])?;
        until_refused(&user, "its objects take more than 12 MiB")?;
        wait::retry("a deletion", || {
            user.kubectl(&["delete", "namespace", "big", "--wait=false"])
                .read()
        })?;
        wait::retry("writes to pass", || probe(&user))?;

        restore_works_on_an_etcd_that_has_raised_its_alarm(&operator, &user)?;
        operator
            .run(&["delete", "--yes", "--delete-claims"])
            .map(drop)
    })
}

fn quota(mebibytes: usize) -> String {
    format!(
        "--set=controlPlane.etcd.extraArgs={{--quota-backend-bytes={}}}",
        mebibytes * MIB
    )
}

fn create(user: &User, path: &str, object: Value) -> Result<()> {
    let object = object.with(json!({"metadata": {"generateName": "filler-"}}));
    let said = user
        .kubectl(&["create", "--raw", path, "--filename=-"])
        .finish(&object.to_string())?;
    ensure!(said.code == Some(0), "{}", said.stderr);
    Ok(())
}

/// Tries a small write.
fn probe(user: &User) -> Result<()> {
    create(user, "/api/v1/namespaces/default/configmaps", json!({}))
}

fn until_refused(user: &User, cause: &str) -> Result<()> {
    wait::until_contains(cause, || {
        Ok(probe(user)
            .err()
            .map(|it| it.to_string())
            .unwrap_or_default())
    })
    .map(drop)
}

fn large_config_map() -> Value {
    json!({"data": {"text": "x".repeat(MIB / 4)}})
}

/// Creates objects until one is refused, and returns the refusal.
fn fill(user: &User, path: &str, object: fn() -> Value) -> Result<String> {
    for _ in 0..200 {
        if let Err(refusal) = create(user, path, object()) {
            return Ok(refusal.to_string());
        }
    }
    bail!("{path} took them all")
}

fn custom_resources_count_by_their_decoded_size(user: &User) -> Result<()> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "example.com", "scope": "Cluster", "names": {"plural": "things", "kind": "Thing"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
    });
    let definition = named(
        "things.example.com",
        json!({"apiVersion": "apiextensions.k8s.io/v1", "spec": spec}),
    );
    user.apply("CustomResourceDefinition", definition)?;
    // 400 kB, and 20 MB when it is decoded.
    let thing = json!({"apiVersion": "example.com/v1", "kind": "Thing", "list": vec![json!({"a": 1}); 50_000]});
    wait::retry("a refusal", || match create(user, THINGS, thing.clone()) {
        Err(refusal)
            if refusal
                .to_string()
                .contains("need more than 128 MiB of memory") =>
        {
            Ok(())
        }
        other => bail!("{other:?}"),
    })?;
    status_and_operators_in_kube_system_are_refused_too(user)?;
    user.kubectl(&["delete", "customresourcedefinition", "things.example.com"])
        .read()?;
    wait::retry("writes to pass", || probe(user))
}

fn status_and_operators_in_kube_system_are_refused_too(user: &User) -> Result<()> {
    let things = user.kubectl(&["get", "things", "--output=name"]).read()?;
    let thing = things.lines().next().unwrap_or_default();
    let status = [
        "patch",
        thing,
        "--subresource=status",
        "--type=merge",
        r#"--patch={"status":{"a":1}}"#,
    ];
    for (account, is_refused) in [("operator", true), ("replicaset-controller", false)] {
        let name = format!("--as=system:serviceaccount:kube-system:{account}");
        let said = user
            .kubectl(&status)
            .args([&name, "--as-group=system:masters"])
            .finish("")?;
        let outcome = (said.stderr.contains("store is full"), said.code == Some(0));
        ensure!(outcome == (is_refused, !is_refused), "{account}: {said:?}");
    }
    Ok(())
}

/// The NodePort does not hold off a sleep that is asked for.
fn wake_at_the_last_moment_ends_the_command(operator: &Operator) -> Result<()> {
    let pod = namespaced(NAME, "pods/hoard-control-plane-0");
    let set_finalizers = |list: Value| {
        operator
            .case
            .host
            .patch(&pod, &json!({"metadata": {"finalizers": list}}))
    };
    // It keeps the pod from going before the wake.
    set_finalizers(json!(["example.com/slow"]))?;
    let wake = || {
        wait::until("the scale to zero", || {
            Ok(operator.listed()?["state"] == "Asleep")
        })?;
        operator.run(&["wake"]).map(drop)
    };
    both(wake, || {
        let outcome = operator.fails(&["sleep"], "a request or another command has woken it");
        set_finalizers(Value::Null).and(outcome)
    })
}

fn restore_works_on_an_etcd_that_has_raised_its_alarm(
    operator: &Operator,
    user: &User,
) -> Result<()> {
    operator
        .on_host(&["scale", "deployment/hoard-syncer", "--replicas=0"])
        .read()?;
    wait::until("the syncer to stop", || {
        Ok(operator.own_pods("syncer")?.is_empty())
    })?;
    let refusal = fill(
        user,
        "/api/v1/namespaces/default/configmaps",
        large_config_map,
    )?;
    ensure!(refusal.contains("database space exceeded"), "{refusal}");
    operator.fails(&["doctor"], "etcd has raised its NOSPACE alarm")?;

    operator.run(&["restore", "--from=empty.backup", "--yes"])?;
    wait::retry("writes to pass", || probe(user))?;
    let left = user.get("configmaps")?;
    ensure!(
        left["items"]
            .items()
            .iter()
            .all(|it| it["data"]["text"].is_null()),
        "the restore left a large ConfigMap"
    );
    Ok(())
}
