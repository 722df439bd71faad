//! A tenant's data, from a backup to a copy and back into the tenant itself.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, IDLE, claim, container, named, pod, restricted};
use podsyncer_lab::stage::{Stage, both};
use podsyncer_lab::{Case, wait};
use serde_json::{Value, json};

use crate::chart::keys::disk;
use crate::chart::operator::Operator;
use crate::chart::user::User;

const NAME: &str = "vault";
/// The pod `web` mounts the first two, and the second allows no other pod.
const CLAIMS: [&str; 3] = ["shared", "single", "idle"];

/// All belongs to the application's user but `second-owner`.
const FILES: &str = r#"mkdir -p private/empty; head -c 3000000 /dev/urandom > private/data; ln private/data hard
    ln -s /etc/passwd out; ln -s ../.. private/up; mkfifo pipe; echo odd > "$(printf -- '-\377\n x')"; truncate -s 1G sparse
    chown -hR 1234:1234 ./*; chmod 700 private; chmod 4750 hard
    touch second-owner; chown 77:88 second-owner; chmod 600 second-owner"#;
const LISTING: &str =
    r"find . -mindepth 1 ! -name starts -printf '%p %y %U:%G %m %n %l %T@\n' | sort; cksum hard";

pub fn backup_brings_the_volumes_back_and_a_copy_shares_nothing(case: &Case) -> Result<()> {
    Stage::play(case, NAME, 9, |stage| {
        let original = Operator::new(stage, NAME, NAME)?;
        create(stage, &original)?;
        let files = listings(&original)?;
        let life = original.life_of_web()?;
        original.run(&["backup", "--output=whole.backup"])?;
        original.run(&["backup", "--output=objects.backup", "--no-volumes"])?;
        ensure!(original.life_of_web()? == life && original.own_pods("maintenance")?.is_empty());
        let token = stored_token(&original.user())?;
        let kubeconfig = original.printed(&["--role=view"])?;

        let copy = Operator::new(stage, NAME, "vault-copy")?;
        let on_the_copy = || {
            format_1_restores_and_holds_the_pods(&original, &copy)?;
            half_filled_claim_is_filled_again(&original, &copy)?;
            ensure!(
                listings(&copy)? == files,
                "{files:?} became {:?}",
                listings(&copy)?
            );
            copy.user().until_says("wc -l < /shared/starts", "2")
        };
        both(on_the_copy, || {
            sleeping_tenant_is_saved_and_overwritten_without_root(stage, &original)
        })?;
        copy_shares_nothing(&original, &copy, &kubeconfig, &token)?;
        another_clusters_data_is_not_restored_over(stage, &original)
    })
}

fn create(stage: &Stage, operator: &Operator) -> Result<()> {
    for number in 0..3 {
        let modes = json!({"spec": {"accessModes": ["ReadWriteOncePod"]}});
        stage.case.host.patch(
            &format!("/api/v1/persistentvolumes/{NAME}-{number}"),
            &modes,
        )?;
    }
    let exposed = json!({"controlPlane": {"service": {"type": "NodePort"}}});
    operator.run(&["create", &operator.values(&stage.values().with(exposed))?])?;
    let user = operator.user();
    for name in CLAIMS {
        let mode = if name == "single" {
            "ReadWriteOncePod"
        } else {
            "ReadWriteOnce"
        };
        user.apply(
            "PersistentVolumeClaim",
            claim(name, stage.name).with_spec(json!({"accessModes": [mode]})),
        )?;
    }
    let mounted = &CLAIMS[..2];
    let mounts: Value = mounted
        .iter()
        .map(|name| json!({"name": name, "mountPath": format!("/{name}")}))
        .collect();
    let volumes: Value = mounted
        .iter()
        .map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}))
        .collect();
    let app =
        container("app", &format!("echo start >> /shared/starts; {IDLE}")).with(restricted(1234));
    user.run(
        pod("web", app.with(json!({"volumeMounts": mounts})))
            .with_spec(json!({"volumes": volumes})),
    )?;
    for name in CLAIMS {
        wait::retry("the claim's volume", || in_volume(operator, name, "true"))?;
        in_volume(operator, name, FILES)?;
    }

    let token = named(
        "token",
        json!({"type": "kubernetes.io/service-account-token"}),
    );
    user.apply(
        "Secret",
        token.annotated(json!({"kubernetes.io/service-account.name": "default"})),
    )?;
    // It refuses the very update that gives the namespace a new CA.
    let webhook = json!({
        "name": "absent.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": "https://127.0.0.1:1"},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
    });
    let configuration =
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "webhooks": [webhook]});
    user.apply(
        "ValidatingWebhookConfiguration",
        named("strict", configuration),
    )
}

fn host_claim(name: &str) -> String {
    format!("{name}-x-default-x-{NAME}")
}

/// Runs a script on the node, as root.
fn in_volume(operator: &Operator, claim: &str, script: &str) -> Result<String> {
    Command::new("sh")
        .args(["-ec", script])
        .env("LC_ALL", "C")
        .current_dir(disk(operator, &host_claim(claim))?)
        .read()
}

fn listings(operator: &Operator) -> Result<Vec<String>> {
    CLAIMS
        .iter()
        .map(|claim| in_volume(operator, claim, LISTING))
        .collect()
}

fn stored_token(user: &User) -> Result<String> {
    let template = "--output=go-template={{.data.token | base64decode}}";
    wait::until_contains("ey", || {
        user.kubectl(&["get", "secret/token", template]).read()
    })
}

/// Standard error of a command that must succeed.
fn says(operator: &Operator, words: &[&str]) -> Result<String> {
    let output = operator.command(words)?.output()?;
    let said = String::from_utf8(output.stderr)?;
    ensure!(output.status.success(), "{words:?} failed: {said}");
    Ok(said)
}

fn format_1_restores_and_holds_the_pods(original: &Operator, copy: &Operator) -> Result<()> {
    let convert = r#"gzip -dc "$0"/objects.backup | sed '1s/"podsyncerBackup":2/"podsyncerBackup":1/' | gzip > old.backup"#;
    Command::new("sh")
        .args(["-c", convert])
        .arg(&original.home)
        .current_dir(&copy.home)
        .complete()?;
    let said = says(copy, &["restore", "--from=old.backup", "--yes"])?;
    ensure!(
        CLAIMS
            .iter()
            .all(|name| said.contains(&format!("default/{name}")))
            && !said.contains("ready"),
        "{said}"
    );
    wait::until_contains("start-empty", || {
        copy.user().kubectl(&["get", "events"]).read()
    })?;
    let made = copy
        .on_host(&[
            "get",
            "pods,pvc",
            "--selector=podsyncer.dev/namespace=default",
            "-o=name",
        ])
        .read()?;
    ensure!(made.is_empty(), "{made}");
    Ok(())
}

fn half_filled_claim_is_filled_again(original: &Operator, copy: &Operator) -> Result<()> {
    let from = format!("--from={}", original.home.join("whole.backup").display());
    let restore = ["restore", &from, "--yes"];
    let first_try = copy
        .case
        .sandbox
        .spawn("restore-copy", &mut copy.command(&restore)?)?;
    wait::until_contains("-volume-", || {
        copy.on_host(&["get", "pods", "-o=name"]).read()
    })?;
    first_try.kill();
    let claim = copy.case.host.get(&namespaced(
        copy.namespace,
        &format!("persistentvolumeclaims/{}", host_claim("idle")),
    ))?;
    ensure!(
        claim["metadata"]["labels"]["podsyncer.dev/cluster"].is_null(),
        "{claim}"
    );
    wait::retry("the claim's volume", || {
        in_volume(copy, "idle", "echo half > hard")
    })?;
    let said = says(copy, &restore)?;
    ensure!(
        said.contains("is restored and ready") && !said.contains("lack their owner"),
        "{said}"
    );
    Ok(())
}

fn sleeping_tenant_is_saved_and_overwritten_without_root(
    stage: &Stage,
    operator: &Operator,
) -> Result<()> {
    stage.enforce("restricted")?;
    let backup = ["backup", "--output=clean.backup"];
    operator.fails(&backup, "only root may read all of it")?;
    ensure!(!fs::exists(operator.home.join("clean.backup"))?);
    for claim in CLAIMS {
        in_volume(operator, claim, "rm second-owner")?;
    }
    let files = listings(operator)?;
    operator.run(&[&backup[..], &["--sleep", "--force"]].concat())?;
    operator.user().until_says("wc -l < /shared/starts", "2")?;

    in_volume(operator, "shared", "rm -r private; touch later")?;
    operator
        .on_host(&["delete", "pvc", &host_claim("single"), "--wait=false"])
        .read()?;
    operator.fails(
        &["restore", "--from=clean.backup", "--yes"],
        "a pod still uses its data",
    )?;
    operator.run(&["backup", "--output=last.backup"])?;
    operator.fails(&["restore", "--from=last.backup"], "holds 3 volumes")?;
    operator.run(&[
        "restore",
        "--from=clean.backup",
        "--yes",
        "--overwrite-volumes",
    ])?;
    ensure!(
        listings(operator)? == files,
        "{files:?} became {:?}",
        listings(operator)?
    );
    operator.user().until_says("wc -l < /shared/starts", "2")
}

fn copy_shares_nothing(
    original: &Operator,
    copy: &Operator,
    holder: &User,
    token: &str,
) -> Result<()> {
    let is_known = |tenant: &Operator, user: &User, flags: &[&str]| {
        let address = tenant
            .on_host(&["get", "service/vault-api", "-o=jsonpath={.spec.clusterIP}"])
            .read()?;
        let server = format!(
            "--server=https://{}",
            podsyncer_lab::network::in_url(&address)
        );
        let mut ask = user.kubectl(&["get", "--raw=/api", "--insecure-skip-tls-verify", &server]);
        let said = ask.args(flags).finish("")?;
        ensure!(
            said.code == Some(0) || said.stderr.contains("logged in"),
            "{said:?}"
        );
        Ok(said.code == Some(0))
    };
    let nobody = User {
        kubeconfig: "/dev/null".into(),
        ..copy.user()
    };
    let copys_holder = copy.printed(&["--role=view"])?;
    let tokens = [token, &stored_token(&copy.user())?].map(|token| format!("--token={token}"));
    for (tenant, wanted) in [
        (original, [true, false, true, false]),
        (copy, [false, true, false, true]),
    ] {
        let found = [
            is_known(tenant, holder, &[])?,
            is_known(tenant, &copys_holder, &[])?,
            is_known(tenant, &nobody, &[&tokens[0]])?,
            is_known(tenant, &nobody, &[&tokens[1]])?,
        ];
        ensure!(found == wanted, "{} takes {found:?}", tenant.namespace);
    }
    let user = copy.user();
    user.until_says(crate::chart::CALL_API, "APIVersions")?;
    user.kubectl(&["get", "validatingwebhookconfiguration/strict"])
        .read()?;
    let services = copy.on_host(&["get", "services"]).read()?;
    ensure!(!services.contains("NodePort"), "{services}");
    Ok(())
}

fn another_clusters_data_is_not_restored_over(stage: &Stage, original: &Operator) -> Result<()> {
    let other = Operator::new(stage, NAME, "vault-other")?;
    stage.case.host.create_namespace(other.namespace)?;
    let record = "--from-literal=virtual-cluster-uid=another-teams";
    other
        .on_host(&["create", "configmap", "podsyncer-vault.identity", record])
        .read()?;
    let from = format!("--from={}", original.home.join("whole.backup").display());
    other.fails(
        &["restore", &from, "--yes"],
        "another cluster than the backup's",
    )?;
    // With the backup's own UID, it gets as far as the question.
    let uid = original
        .user()
        .kubectl(&[
            "get",
            "namespace/kube-system",
            "-o=jsonpath={.metadata.uid}",
        ])
        .read()?;
    let record = namespaced(other.namespace, "configmaps/podsyncer-vault.identity");
    stage
        .case
        .host
        .patch(&record, &json!({"data": {"virtual-cluster-uid": uid}}))?;
    other.fails(&["restore", &from], "nothing was changed")
}
