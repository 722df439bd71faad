//! `podsyncer backup` and `restore`.

mod volumes;

use std::fs;

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{claim, named};
use podsyncer_lab::stage::Stage;
use podsyncer_lab::{Setup, wait};
use serde_json::{Value, json};

use self::volumes::backup_brings_the_volumes_back_and_a_copy_shares_nothing;
use super::CALL_API;
use super::operator::Operator;
use super::user::User;

const NAME: &str = "team";

tests! {
    Setup::NODE.synced() => [backup_brings_the_volumes_back_and_a_copy_shares_nothing],
}

pub fn note(user: &User) -> Result<Value> {
    Ok(user.get("configmaps/note")?["data"]["text"].take())
}

pub fn restore_is_checked_cut_off_and_repeated(stage: &Stage, operator: &Operator) -> Result<()> {
    let user = operator.user();
    user.apply(
        "ConfigMap",
        named("note", json!({"data": {"text": "before"}})),
    )?;
    operator.run(&["backup", "--output=team.backup"])?;
    operator.fails(
        &["backup", "--output=kubeconfig"],
        "is not a podsyncer backup",
    )?;
    user.apply(
        "ConfigMap",
        named("note", json!({"data": {"text": "after"}})),
    )?;
    user.apply("PersistentVolumeClaim", claim("data", stage.name))?;
    user.kubectl(&["delete", "pod", "bare", "--now"]).read()?;
    wait::until_eq("the claim", &"Bound", || {
        Ok(user.get("persistentvolumeclaims/data")?["status"]["phase"].take())
    })?;

    let whole = fs::read(operator.home.join("team.backup"))?;
    fs::write(operator.home.join("cut.backup"), &whole[..whole.len() - 1])?;
    operator.fails(
        &["restore", "--from=cut.backup", "--yes"],
        "damaged or incomplete",
    )?;
    operator.fails(&["restore", "--from=team.backup"], "nothing was changed")?;
    let restore = ["restore", "--from=team.backup", "--yes"];
    let first_try = operator
        .case
        .sandbox
        .spawn("restore", &mut operator.command(&restore)?)?;
    wait::until("etcd to run alone", || {
        Ok(!operator.own_pods("maintenance")?.is_empty())
    })?;
    first_try.kill();
    ensure!(operator.listed()?["state"] == "Restoring");
    operator.fails(&["upgrade"], "was cut off")?;
    operator.run(&[&restore[..], &["--set=backup.keep=3"]].concat())?;

    // Through the context from before, though the control plane has a new pod.
    ensure!(note(&user)? == "before");
    user.kubectl(&[
        "wait",
        "--for=condition=Ready",
        "--timeout=3m",
        "pod/bare",
        "pod/web",
    ])
    .read()?;
    ensure!(user.lacks("persistentvolumeclaims/data")?);
    wait::until_contains("data-x-default-x-team (it was default/data", || {
        operator.run(&["doctor"])
    })
    .map(drop)
}

pub fn restore_makes_a_copy_in_a_new_namespace(stage: &Stage, original: &Operator) -> Result<()> {
    let copy = Operator::new(stage, NAME, "team-copy")?;
    let from = format!("--from={}", original.home.join("team.backup").display());
    copy.run(&["restore", "--yes", "--keep-keys", &from])?;
    ensure!(note(&copy.user())? == "before");
    copy.user().until_says(CALL_API, "APIVersions")?;
    let [old, new] = [original, &copy].map(|it| {
        it.on_host(&[
            "get",
            "secret/team-authority",
            r"-o=jsonpath={.data.client-ca\.key}",
        ])
        .read()
    });
    ensure!(
        old? == new?,
        "the copy does not accept the original's users"
    );

    copy.on_host(&["create", "configmap", "someone-elses"])
        .read()?;
    copy.run(&["delete", "--yes", "--delete-claims"])?;
    let kept = "configmap/kube-root-ca.crt\nconfigmap/someone-elses\n";
    wait::until_eq("only what is not the tenant's to be left", &kept, || {
        let kinds = "all,configmaps,secrets,pvc,leases,roles";
        copy.on_host(&["get", kinds, "--output=name"]).read()
    })
}
