//! Steps of the other stories: a tenant, its namespace and what it leaves go to nobody else.

use anyhow::{Context, Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, app, named, pod, workload};
use podsyncer_lab::process::Process;
use podsyncer_lab::stage::{Stage, checkout};
use podsyncer_lab::wait;
use serde_json::{Value, json};

use super::operator::Operator;
use super::release::chart;

/// Whoever wants another tenant in the same namespace.
fn rival<'a>(owner: &Operator<'a>) -> Operator<'a> {
    Operator {
        name: "rival",
        home: owner.home.clone(),
        ..*owner
    }
}

pub fn complete_tenant_is_neither_created_nor_cleaned_up(owner: &Operator) -> Result<()> {
    owner.fails(&["create"], "podsyncer upgrade")?;
    owner.fails(&["create", "--reuse-data"], "podsyncer upgrade")?;
    let mut cleanup = owner.podsyncer()?;
    let said = cleanup
        .args([
            "cleanup",
            "--yes",
            "--name",
            owner.name,
            "--host-namespace",
            owner.namespace,
        ])
        .finish("")?;
    ensure!(
        said.code == Some(1) && said.stderr.contains("runs a syncer"),
        "{said:?}"
    );
    Ok(())
}

/// With a release that has no keys of its own, and so needs its hook for nothing else.
pub fn helm_refuses_a_second_release(stage: &Stage, owner: &Operator) -> Result<()> {
    let rival = rival(owner);
    let values = stage
        .values()
        .with(json!({"existingCluster": {"secretName": "existing"}}));
    let cause = format!("already holds the tenant {}", owner.name);
    rival.fails(&["create", &rival.values(&values)?], &cause)?;

    let said = rival
        .helm(&["install", rival.name])?
        .args(chart(stage.case.sandbox, &values)?)
        .finish("")?;
    let log = rival.on_host(&["logs", "job/rival-keys"]).read()?;
    ensure!(
        said.code == Some(1) && log.contains(&cause),
        "{said:?}: {log}"
    );
    ensure!(rival.own_pods("syncer")?.is_empty());
    rival.run(&["delete", "--yes"]).map(drop)
}

/// With releases that have no keys, by which one might see the other.
pub fn of_two_creates_at_once_one_gets_the_namespace(stage: &Stage) -> Result<()> {
    let first = Operator::new(stage, "first", "contested")?;
    let host = &stage.case.host;
    host.create_namespace(first.namespace)?;
    let secret = named("existing", json!({"stringData": {"kubeconfig": "{}"}}));
    host.post(&namespaced(first.namespace, "secrets"), &secret)?;
    let values = json!({"existingCluster": {"secretName": "existing"}});
    let values = first.values(&stage.values().with(values))?;

    let operators = [rival(&first), first];
    let mut creates = Vec::new();
    for operator in &operators {
        let mut create = operator.command(&["create", &values])?;
        creates.push(stage.case.sandbox.spawn(operator.name, &mut create)?);
    }
    let loser = wait::retry("one to be refused", || {
        let has_ended = |create: &Process| matches!(create.status(), Ok(Some(_)));
        creates.iter().position(has_ended).context("both run")
    })?;
    let winner = &operators[1 - loser];
    let said = creates[loser].output()?;
    let cause = format!("already holds the tenant {}", winner.name);
    ensure!(said.contains(&cause), "{said}");
    wait::until("the other to be installed", || {
        let status = winner.helm(&["status", winner.name])?.finish("")?;
        Ok(status.stdout.contains("deployed"))
    })?;
    drop(creates);
    winner.run(&["delete", "--yes"])?;
    let left = ["get", "deployments,configmaps", "--output=name"];
    let left = winner.on_host(&left).read()?;
    ensure!(left.trim() == "configmap/kube-root-ca.crt", "{left}");
    Ok(())
}

/// Runs `step` while the namespace is shared, as earlier releases allowed.
pub fn beside_an_earlier_neighbour(
    owner: &Operator,
    step: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let labels = json!({"podsyncer.dev/release": "neighbour", "podsyncer.dev/component": "syncer"});
    let mut syncer = workload(
        "neighbour",
        &pod("neighbour", app()).labelled(labels.clone()),
    )
    .labelled(labels);
    syncer["spec"]["replicas"] = 0.into();
    let deployments = namespaced(owner.namespace, "deployments");
    owner.case.host.post(&deployments, &syncer)?;
    step()?;
    owner
        .case
        .host
        .delete(&format!("{deployments}/neighbour"))
        .map(drop)
}

/// After the release has gone, and has left `kept` among other things.
pub fn data_is_listed_and_not_handed_out(
    stage: &Stage,
    owner: &Operator,
    kept: &str,
) -> Result<()> {
    let line = owner.listed()?;
    ensure!(
        line["state"] == "Deleted" && line["kept"].items().iter().any(|it| it["name"] == kept),
        "{line}"
    );
    let values = &owner.values(&stage.values())?;
    owner.fails(&["create", values], "pass --reuse-data")?;
    let same_cluster = format!("--set=config.name={}", owner.name);
    let cause = format!("holds data of the tenant {}", owner.name);
    rival(owner).fails(&["create", values, "--reuse-data", &same_cluster], &cause)
}

/// Deletes a tenant in two steps. `plane` is its value of `controlPlane`, which names an outside
/// etcd.
pub fn outside_data_is_guarded_and_deleted_later(
    stage: &Stage,
    owner: &Operator,
    plane: &Value,
) -> Result<()> {
    owner.run(&["delete", "--yes"])?;
    let line = owner.listed()?;
    ensure!(
        line["kept"]
            .items()
            .iter()
            .any(|it| it["kind"] == "Data in etcd"),
        "{line}"
    );

    // Nothing in this namespace tells of the data.
    let host = &stage.case.host;
    let other = Operator::new(stage, "rival", format!("{}-rival", owner.namespace).leak())?;
    host.create_namespace(other.namespace)?;
    let secret = host.get(&namespaced(owner.namespace, "secrets/etcd"))?;
    host.post(
        &namespaced(other.namespace, "secrets"),
        &named("etcd", json!({"data": secret["data"]})),
    )?;
    let values = other.values(&stage.values().with(json!({"controlPlane": plane})))?;
    let prefix = format!(
        "--set=controlPlane.externalEtcd.prefix=/podsyncer/{}/{}",
        owner.namespace, owner.name
    );
    // The gateway has these resources, so it listens only seconds after its pod is ready.
    let starved = "--set=syncer.resources.limits.cpu=40m";
    other.fails(
        &["create", &values, &prefix, starved],
        "there already is a tenant's data",
    )?;

    owner.run(&["delete", "--yes", "--delete-claims"])?;
    ensure!(owner.listed()?.is_null());
    Ok(())
}

/// With only the rights that the manual names, and behind a proxy that is not for this host.
pub fn administrator_of_one_namespace_installs(stage: &Stage) -> Result<()> {
    const NAME: &str = "modest";
    let host = &stage.case.host;
    let operator = Operator::new(stage, NAME, NAME)?;
    host.create_namespace(NAME)?;
    let mut flattened = stage.case.tenant()?.host.user(NAME, None)?.kubectl();
    let kubeconfig = flattened.args(["config", "view", "--flatten"]).read()?;
    std::fs::write(operator.home.join("kubeconfig"), kubeconfig)?;
    let bind = |role: &str| {
        let flags = [format!("--clusterrole={role}"), format!("--user={NAME}")];
        operator
            .on_host(&["create", "rolebinding", role])
            .args(flags)
            .read()
    };
    let create = ["create", &operator.values(&stage.values())?];

    bind("admin")?;
    wait::retry("the refusal", || {
        operator.fails(&create, "patch on pods/ephemeralcontainers")
    })?;
    let installer = checkout().join("chart/rbac/installer.yaml");
    operator
        .on_host(&["apply", "--filename"])
        .arg(installer)
        .read()?;
    bind("podsyncer-installer")?;
    let may = [
        "auth",
        "can-i",
        "patch",
        "pods",
        "--subresource=status",
        "--as",
        NAME,
    ];
    wait::retry("the role to count", || operator.on_host(&may).read())?;

    let proxy = format!("127.0.0.1:{}", stage.case.sandbox.port()?);
    let exempt = format!("{},", stage.case.sandbox.address());
    operator
        .command(&create)?
        .envs([("HTTPS_PROXY", proxy), ("NO_PROXY", exempt)])
        .read()?;
    operator
        .run(&["delete", "--yes", "--delete-claims"])
        .map(drop)
}
