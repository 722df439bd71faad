//! Certificates that last five minutes, from the operator's own CA, in a control plane with the
//! chart's examples and scheduled backups.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::http::Client;
use podsyncer_lab::objects::{Fields, claim, named, server, service};
use podsyncer_lab::pki::Authority;
use podsyncer_lab::stage::{Stage, both, checkout};
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, wait};
use serde_json::{Value, json};

use super::CALL_API;
use super::operator::Operator;
use crate::monitoring::ONLY_WITH_THE_CHART;

const NAME: &str = "brief";
const PASSWORD: &str = "correct horse";

pub fn certificates_renew_under_load_and_stay_revoked(case: &Case) -> Result<()> {
    Stage::play(case, NAME, 3, |stage| {
        let operator = Operator::new(stage, NAME, NAME)?;
        let company = Authority::new("company")?;
        create(stage, &operator, &company)?;
        let user = operator.user();
        user.apply("PersistentVolumeClaim", claim("data", stage.name))?;
        user.run(server("web"))?;
        let lives = || anyhow::Ok((operator.life_of_web()?, restarts(&operator)?));
        let before = lives()?;
        let first_expiry = operator.listed()?["certificatesExpire"]
            .text()
            .parse::<Timestamp>()?;

        both(
            || keep_busy(&operator, first_expiry + SignedDuration::from_secs(20)),
            || {
                examples_take_effect(&operator)?;
                control_plane_can_be_scraped(&operator, &company)?;
                backup_is_scheduled(stage, &operator)
            },
        )?;
        ensure!(lives()? == before, "the renewal restarted something");
        operator.until_healthy()?;

        revocation_outlasts_a_rollback(&operator)?;
        ensure!(
            operator.life_of_web()? == before.0,
            "the pod web was restarted"
        );
        operator.run(&["delete", "--yes"]).map(drop)
    })
}

fn create(stage: &Stage, operator: &Operator, company: &Authority) -> Result<()> {
    let host = &stage.case.host;
    let examples = checkout().join("chart/examples");
    host.create_namespace(NAME)?;
    let secret = |name, data: Value| {
        host.post(
            &namespaced(NAME, "secrets"),
            &named(name, json!({"stringData": data})),
        )
    };
    secret(
        "company",
        json!({"tls.crt": company.certificate(), "tls.key": company.key()}),
    )?;
    secret(
        "restic",
        json!({"RESTIC_REPOSITORY": "/backups/repository", "RESTIC_PASSWORD": PASSWORD}),
    )?;
    let encryption = fs::read_to_string(examples.join("encryption-config.yaml"))?
        .replace("KEY", &format!("{}=", "A".repeat(43)));
    secret("encryption", json!({"config.yaml": encryption}))?;
    let policy =
        json!({"data": {"policy.yaml": fs::read_to_string(examples.join("audit-policy.yaml"))?}});
    host.post(
        &namespaced(NAME, "configmaps"),
        &named("audit-policy", policy),
    )?;
    host.post(
        &namespaced(NAME, "persistentvolumeclaims"),
        &claim("backups", stage.name),
    )?;

    // Helm replaces a list, so the two examples' lists are joined, as the manual says.
    let mut plane = json!({"certificates": {"lifetime": "5m", "caSecret": "company"}});
    for file in ["audit.values.yaml", "encryption.values.yaml"] {
        let example: Value = serde_saphyr::from_str(&fs::read_to_string(examples.join(file))?)?;
        let join =
            |list: &mut Value, more: &Value| *list = [list.items(), more.items()].concat().into();
        join(&mut plane["volumes"], &example["controlPlane"]["volumes"]);
        for list in ["extraArgs", "volumeMounts"] {
            join(
                &mut plane["apiServer"][list],
                &example["controlPlane"]["apiServer"][list],
            );
        }
    }
    let backup = json!({
        "schedule": "* * * * *", "secretName": "restic",
        "volumes": [{"name": "backups", "persistentVolumeClaim": {"claimName": "backups"}}],
        "volumeMounts": [{"name": "backups", "mountPath": "/backups"}],
    });
    let values = operator.values(
        &stage
            .values()
            .with(json!({"controlPlane": plane, "backup": backup})),
    )?;
    operator.fails(
        &[
            "create",
            &values,
            "--set=controlPlane.certificates.caSecret=restic",
        ],
        "it has no tls.crt",
    )?;
    operator.run(&["create", &values]).map(drop)
}

fn restarts(operator: &Operator) -> Result<Vec<Value>> {
    let pods = [
        operator.own_pods("control-plane")?,
        operator.own_pods("syncer")?,
    ]
    .concat();
    let statuses = pods.iter().flat_map(|pod| {
        ["initContainerStatuses", "containerStatuses"].map(|list| &pod["status"][list])
    });
    Ok(statuses
        .flat_map(Value::items)
        .map(|status| status["containerID"].clone())
        .collect())
}

/// Uses every certificate until the first ones have expired. Every call must work at once.
fn keep_busy(operator: &Operator, end: Timestamp) -> Result<()> {
    let user = operator.user();
    for round in (0..).take_while(|_| Timestamp::now() < end) {
        let name = format!("round-{round}");
        // The syncer's webhook gives it the host's address, and the controller manager gives it
        // endpoints.
        let manifest = service(&name, json!({"selector": {"app": "web"}}))
            .with(json!({"apiVersion": "v1", "kind": "Service"}));
        let created = user
            .kubectl(&["create", "--validate=false", "--filename=-"])
            .finish(&manifest.to_string())?;
        ensure!(created.code == Some(0), "{created:?}");
        user.kubectl(&["logs", "web"]).read()?;
        let call = CALL_API.replace("--max-time 3", "");
        user.kubectl(&["exec", "web", "--", "sh", "-c", &call])
            .read()?;
        user.until_says(
            &format!("sleep 2; curl -sS --max-time 2 http://{name}"),
            "web",
        )?;
        user.kubectl(&["delete", "service", &name, "--wait=false"])
            .read()?;
    }
    Ok(())
}

fn examples_take_effect(operator: &Operator) -> Result<()> {
    operator
        .user()
        .kubectl(&[
            "create",
            "secret",
            "generic",
            "plans",
            "--from-literal=text=attack-at-dawn",
        ])
        .read()?;
    operator
        .user()
        .kubectl(&[
            "create",
            "configmap",
            "news",
            "--from-literal=text=all-is-quiet",
        ])
        .read()?;
    let log = || {
        operator
            .on_host(&[
                "logs",
                "statefulset/brief-control-plane",
                "--container=kube-apiserver",
            ])
            .read()
    };
    wait::until_contains(
        r#""resource":"secrets","namespace":"default","name":"plans""#,
        log,
    )?;

    let disk = disk(operator, "brief-etcd")?;
    let is_on_disk = |text: &str| {
        anyhow::Ok(
            Command::new("grep")
                .args(["-rqa", text, &disk])
                .status()?
                .success(),
        )
    };
    ensure!(
        is_on_disk("all-is-quiet")? && !is_on_disk("attack-at-dawn")?,
        "the Secret is not encrypted at rest"
    );
    Ok(())
}

/// The directory behind a claim.
pub fn disk(operator: &Operator, claim: &str) -> Result<String> {
    let claim = operator.case.host.get(&namespaced(
        operator.namespace,
        &format!("persistentvolumeclaims/{claim}"),
    ))?;
    let volume = operator.case.host.get(&format!(
        "/api/v1/persistentvolumes/{}",
        claim["spec"]["volumeName"].text()
    ))?;
    Ok(volume["spec"]["hostPath"]["path"].text().into())
}

/// With the token and the ports that the ServiceMonitor names.
fn control_plane_can_be_scraped(operator: &Operator, company: &Authority) -> Result<()> {
    let template = r#"--output=go-template={{index .data "metrics.token" | base64decode}}"#;
    let token = format!(
        "Bearer {}",
        operator
            .on_host(&["get", "secret/brief-credentials", template])
            .read()?
    );
    let address = operator.user().get("services/kubernetes")?["spec"]["clusterIP"].take();
    let client = Client::new(
        format!("https://{}", address.text()),
        Some(&company.certificate()),
        None,
    )?;
    let get = |path| client.send("GET", path, &[("Authorization", &token)], None);
    wait::until_contains("apiserver_request_total", || Ok(get("/metrics")?.body))?;
    ensure!(get("/api/v1/secrets")?.status == 403);
    let page = operator.metrics("control-plane", 2381)?;
    ensure!(
        page.contains("etcd_mvcc_db_total_size_in_bytes")
            && page.contains("etcd_server_quota_backend_bytes")
    );
    Ok(())
}

fn backup_is_scheduled(stage: &Stage, operator: &Operator) -> Result<()> {
    wait::until_contains("Z", || {
        operator
            .on_host(&[
                "get",
                "cronjob/brief-backup",
                "-o=jsonpath={.status.lastSuccessfulTime}",
            ])
            .read()
    })?;
    let page = wait::until_contains(r#"{event="succeeded"} 1"#, || {
        operator.metrics("syncer", 8080)
    })?;
    ensure!(
        ONLY_WITH_THE_CHART.iter().all(|name| page.contains(name)),
        "{page}"
    );

    let mut dump = Command::new(stage.case.sandbox.tool(&catalog::restic())?.join("restic"));
    dump.env("RESTIC_PASSWORD", PASSWORD)
        .arg(format!("--repo={}/repository", disk(operator, "backups")?));
    dump.args(["--no-cache", "--no-lock", "dump", "latest", "brief.backup"]);
    // The first may be from before the claim.
    wait::retry("a backup with the volume", || {
        dump.stdout(fs::File::create(operator.home.join("dumped"))?)
            .complete()?;
        operator.fails(&["restore", "--from=dumped"], "The backup holds 1 volume")
    })?;
    operator
        .on_host(&[
            "patch",
            "cronjob/brief-backup",
            r#"--patch={"spec": {"suspend": true}}"#,
        ])
        .read()
        .map(drop)
}

fn revocation_outlasts_a_rollback(operator: &Operator) -> Result<()> {
    let user = operator.user();
    let dismissed = operator.printed(&["--user=dismissed", "--role=admin"])?;
    let token = format!(
        "--token={}",
        user.kubectl(&["create", "token", "default"]).read()?.trim()
    );
    let who = |flags: &[&str]| {
        anyhow::Ok(
            dismissed
                .kubectl(&["get", "--raw=/api"])
                .args(flags)
                .finish("")?
                .code,
        )
    };
    ensure!([who(&[])?, who(&[&token])?] == [Some(0); 2]);

    operator.run(&["revoke", "--yes"])?;
    operator
        .helm(&["rollback", NAME, "1", "--wait"])?
        .complete()?;
    // The operator's own context follows, and so do DNS and the pods' tokens.
    user.apply(
        "Service",
        service("afterwards", json!({"selector": {"app": "web"}})),
    )?;
    user.until_says("curl -sS --max-time 2 http://afterwards", "web")?;
    user.until_says(CALL_API, "APIVersions")?;
    let published = "--output=jsonpath={.data.client-ca-file}";
    let published = user
        .kubectl(&[
            "get",
            "-n=kube-system",
            "configmap/extension-apiserver-authentication",
            published,
        ])
        .read()?;
    ensure!(
        published.matches("BEGIN CERTIFICATE").count() == 1,
        "the syncer still trusts the revoked CA"
    );
    for flags in [&[][..], &[&*token]] {
        let said = dismissed
            .kubectl(&["get", "--raw=/api"])
            .args(flags)
            .finish("")?;
        ensure!(
            said.stderr.contains("Unauthorized") || said.stderr.contains("logged in"),
            "{said:?}"
        );
    }
    Ok(())
}
