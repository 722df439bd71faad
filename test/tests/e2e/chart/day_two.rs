//! A tenant's whole life, with podsyncer's own commands alone.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::objects::{Fields, app, named, pod, server, service};
use podsyncer_lab::stage::{REPOSITORY, Stage, both, checkout};
use podsyncer_lab::{Case, wait};
use serde_json::{Value, json};

use super::operator::Operator;
use super::restores::{
    note, restore_is_checked_cut_off_and_repeated, restore_makes_a_copy_in_a_new_namespace,
};
use super::user::User;
use super::{CALL_API, access};

const NAME: &str = "team";

pub fn commands_go_from_nothing_to_debug_backup_restore_and_delete(case: &Case) -> Result<()> {
    Stage::play(case, NAME, 3, |stage| {
        let operator = Operator::new(stage, NAME, NAME)?;
        let host_context = operator
            .user()
            .kubectl(&["config", "current-context"])
            .read()?;
        create_fails_clearly_and_is_retried(stage, &operator)?;
        operator.fails(&["create"], "podsyncer upgrade team")?;
        first_use(&operator)?;
        both(|| lesser_credentials(&operator), || inspection(&operator))?;

        let life = operator.life_of_web()?;
        restore_is_checked_cut_off_and_repeated(stage, &operator)?;
        both(
            || restore_makes_a_copy_in_a_new_namespace(stage, &operator),
            || full_quota_blocks_no_upgrade(&operator),
        )?;
        ensure!(operator.life_of_web()? == life, "the pod web was restarted");

        delete_keeps_claims_unless_told(stage, &operator)?;
        ensure!(
            operator
                .user()
                .kubectl(&["config", "current-context"])
                .read()?
                == host_context
        );
        Ok(())
    })
}

fn create_fails_clearly_and_is_retried(stage: &Stage, operator: &Operator) -> Result<()> {
    let quota = json!({"enabled": true, "hard": {"pods": 4, "services": 4}});
    let values = &operator.values(&stage.values().with(json!({"resourceQuota": quota})))?;
    for (set, cause) in [
        ("--set=syncer.replica=2", "replica"),
        (
            "--set=config.podSecurty=baseline",
            r#"the nearest valid one is "podSecurity""#,
        ),
        (
            "--set=controlPlane.storage.className=none",
            "no StorageClass none",
        ),
    ] {
        operator.fails(&["create", values, set], cause)?;
    }
    ensure!(
        operator
            .case
            .host
            .find(&format!("/api/v1/namespaces/{NAME}"))?
            .is_none(),
        "a refusal left a namespace"
    );
    operator.fails(
        &[
            "create",
            values,
            "--set=controlPlane.serviceCIDR=10.1.0.0/16",
        ],
        "the host's Service range is",
    )?;
    operator.fails(
        &[
            "create",
            values,
            "--image=lab.test/absent:1",
            "--set=image.pullPolicy=Never",
        ],
        "lab.test/absent:1",
    )?;
    ensure!(operator.listed()?["state"] == "Failing");
    let image = format!("{REPOSITORY}/podsyncer:1");
    let mut mended = operator.command(&["create", "--image", &image])?;
    let cut_off = operator.case.sandbox.spawn("create", &mut mended)?;
    wait::until("the release to be installed", || {
        let is_mended = |pod: &Value| pod["spec"]["containers"][0]["image"] == image;
        Ok(operator.own_pods("syncer")?.iter().any(is_mended))
    })?;
    cut_off.kill();
    operator.run(&["create"]).map(drop)
}

fn first_use(operator: &Operator) -> Result<()> {
    let user = operator.user();
    // No retry: `create` has promised that this works.
    user.kubectl(&["run", "bare", "--image", IMAGE, "--", "sleep", "3600"])
        .read()?;
    user.run(server("web"))?;
    user.debug()?;
    let by_address = "KUBERNETES_SERVICE_HOST=${KUBERNETES_PORT#tcp://}";
    user.until_says(&format!("{by_address}; {CALL_API}"), "APIVersions")?;
    let log = operator
        .on_host(&["logs", "deployment/team-syncer"])
        .read()?;
    ensure!(log.contains("syncing") && !log.contains("WARN"), "{log}");
    ensure!(mode(&user) == 0o600);
    Ok(())
}

fn mode(user: &User) -> u32 {
    fs::metadata(&user.kubeconfig).map_or(0, |found| found.permissions().mode() & 0o777)
}

fn lesser_credentials(operator: &Operator) -> Result<()> {
    let may = |user: &User, words: &[&str]| {
        anyhow::Ok(
            user.kubectl(&["auth", "can-i"])
                .args(words)
                .finish("")?
                .stdout,
        )
    };
    let viewer = operator.printed(&["--role=view"])?;
    let editor = operator.printed(&["--role=edit", "--user=alice"])?;
    ensure!(mode(&viewer) == 0o600);
    ensure!(
        [
            may(&viewer, &["list", "pods"])?,
            may(&viewer, &["get", "secrets"])?
        ] == ["yes\n", "no\n"]
    );
    ensure!(may(&editor, &["create", "clusterrolebindings"])? == "no\n");
    editor.debug()?;
    ensure!(
        editor
            .kubectl(&["auth", "whoami"])
            .read()?
            .contains("alice")
    );
    operator.fails(
        &["connect", "--role=view", "--user=admin"],
        "rights of its own",
    )?;
    let brief = operator.printed(&["--ttl=2s"])?;
    wait::until_contains("expired", || {
        Ok(brief.kubectl(&["get", "pods"]).finish("")?.stderr)
    })?;

    ensure!(
        operator
            .run(&["connect", "--", "kubectl", "get", "pods"])?
            .contains("web")
    );
    let exit = operator
        .command(&[
            "connect", "--", "kubectl", "exec", "web", "--", "sh", "-c", "exit 7",
        ])?
        .finish("")?;
    ensure!(exit.code == Some(7), "{exit:?}");
    Ok(())
}

fn inspection(operator: &Operator) -> Result<()> {
    operator.until_healthy()?;
    doctor_warns_of_a_host_that_lets_everything_through(operator)?;
    let line = operator.listed()?;
    ensure!(
        line["state"] == "Running" && line["pods"] == 3 && line["certificatesExpire"].is_string(),
        "{line}"
    );
    ensure!(
        operator
            .run(&["pods", "default/web"])?
            .contains("web-x-default-x-team")
    );

    let values = operator.values(&json!({"config": {"podSecurity": "restricted"}}))?;
    let manifest = server("web")
        .with(json!({"apiVersion": "v1", "kind": "Pod"}))
        .to_string();
    let said = operator
        .podsyncer()?
        .args(["translate", "-f", "-", &values])
        .finish(&manifest)?;
    ensure!(
        said.code == Some(1) && said.stderr.contains("restricted"),
        "{said:?}"
    );
    Ok(())
}

/// To the connection that it tries, this policy is the same as a host that enforces none.
fn doctor_warns_of_a_host_that_lets_everything_through(operator: &Operator) -> Result<()> {
    let host = &operator.case.host;
    let policies = namespaced(NAME, "networkpolicies");
    let spec = json!({"podSelector": {}, "ingress": [{}]});
    host.post(&policies, &named("open", json!({"spec": spec})))?;
    wait::until_contains("warn  network policies: the host let through", || {
        operator.run(&["doctor"])
    })?;
    host.delete(&format!("{policies}/open")).map(drop)
}

fn full_quota_blocks_no_upgrade(operator: &Operator) -> Result<()> {
    let user = operator.user();
    user.run(pod("fourth", app()))?;
    user.apply("Pod", pod("fifth", app()))?;
    wait::until_contains("exceeded quota", || {
        Ok(user.get("pods/fifth")?["status"].to_string())
    })?;
    for name in ["a", "b", "c"] {
        user.apply("Service", service(name, json!({})))?;
    }
    wait::until_contains("limited: services=4", || {
        user.kubectl(&["get", "events"]).read()
    })?;
    user.kubectl(&["delete", "service", "a", "b", "c"]).read()?;

    // This replaces the syncer's pod with one that crashes, and runs a Job. Helm alone does not
    // roll that back.
    let mistake = "--set=config.tlsCertFile=/absent,config.tlsKeyFile=/absent";
    operator
        .helm(&["upgrade", NAME])?
        .arg(checkout().join("chart"))
        .args(["--reuse-values", mistake])
        .read()?;
    wait::retry("the doctor to name the cause", || {
        operator.fails(&["doctor"], "read /absent")
    })?;
    wait::until_contains("fourth-x-default-x-team", || operator.run(&["pods"]))?;
    operator.run(&[
        "upgrade",
        "--set=config.tlsCertFile=null,config.tlsKeyFile=null,syncer.replicas=2",
    ])?;
    // The pod that crashed may have ended, and still be listed for a moment.
    wait::until("only the two syncers to be left", || {
        Ok(operator.own_pods("syncer")?.len() == 2)
    })?;
    user.kubectl(&["delete", "pod", "fourth", "fifth", "--now"])
        .read()
        .map(drop)
}

fn delete_keeps_claims_unless_told(stage: &Stage, operator: &Operator) -> Result<()> {
    operator.fails(&["delete"], "nothing was deleted")?;
    let listed = operator.run(&["delete", "--yes"])?;
    ensure!(
        listed
            .lines()
            .any(|line| line.starts_with("keep") && line.ends_with("data-x-default-x-team")),
        "{listed}"
    );
    let kept = "persistentvolumeclaim/data-x-default-x-team\npersistentvolumeclaim/team-etcd\n";
    wait::until_eq("only the claims to be left", &kept, || {
        let kinds = "all,secrets,pvc,leases,roles";
        operator.on_host(&["get", kinds, "--output=name"]).read()
    })?;
    access::data_is_listed_and_not_handed_out(stage, operator, "data-x-default-x-team")?;

    // A try that fails does not make the data the next caller's.
    let values = &operator.values(&stage.values())?;
    let absent = [
        "--image=lab.test/absent:1",
        "--set=image.pullPolicy=Never",
        "--timeout=3s",
    ];
    operator.fails(
        &[&["create", values, "--reuse-data"], &absent[..]].concat(),
        "gave up waiting",
    )?;
    operator.fails(&["create", values], "pass --reuse-data")?;
    operator.fails(
        &["create", values, "--reuse-data", "--set=config.name=other"],
        "config.name=team",
    )?;
    operator.run(&["create", values, "--reuse-data"])?;
    ensure!(note(&operator.user())? == "before");
    operator.run(&["delete", "--yes", "--delete-claims"])?;
    ensure!(operator.listed()?.is_null());
    let host = &operator.case.host;
    ensure!(host.list(&namespaced(NAME, "pods"))?.is_empty());
    wait::until("the namespace to go", || {
        Ok(host.find(&format!("/api/v1/namespaces/{NAME}"))?.is_none())
    })
}
