//! Several API servers on an etcd outside the release.

use std::fs;

use anyhow::{Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, named, server, workload};
use podsyncer_lab::stage::{Stage, checkout};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use super::CALL_API;
use super::operator::Operator;
use super::outside_etcd::OutsideEtcd;

const NAME: &str = "twins";

tests! {
    Setup::NODE.synced() => [api_servers_on_an_outside_etcd_outlive_one_of_them],
}

fn api_servers_on_an_outside_etcd_outlive_one_of_them(case: &Case) -> Result<()> {
    Stage::play(case, NAME, 0, |stage| {
        let operator = Operator::new(stage, NAME, NAME)?;
        case.host.create_namespace(NAME)?;
        own_etcd_is_refused_a_class_that_lacks_its_driver(stage, &operator)?;
        let etcd = OutsideEtcd::start(stage, NAME)?;
        let plane =
            json!({"replicas": 2, "externalEtcd": {"endpoints": [etcd.url], "secretName": "etcd"}});
        let values = stage.values().with(json!({"controlPlane": plane}));
        operator.run(&["create", &operator.values(&values.with(encryption(case)?))?])?;
        let user = operator.user();
        user.run(server("web"))?;
        let secret = ["create", "secret", "generic", "plans", "--from-literal=a=b"];
        user.kubectl(&secret).read()?;
        operator.run(&["backup", "--output=twins.backup"])?;
        user.kubectl(&["delete", "secret", "plans"]).read()?;
        backup_says_that_it_lacks_the_values(&operator)?;
        super::restic::backup_outlasts_a_lock_that_goes_stale(&operator)?;

        // The one whose controller manager leads. A quota keeps it from coming back.
        let lease = user
            .kubectl(&[
                "get",
                "lease/kube-controller-manager",
                "-n=kube-system",
                "-o=jsonpath={.spec.holderIdentity}",
            ])
            .read()?;
        let victim = lease.split('_').next().unwrap_or_default();
        operator
            .on_host(&["create", "quota", "no-sets", "--hard=limits.memory=1Gi"])
            .read()?;
        wait::until_contains("limits.memory", || {
            operator
                .on_host(&["get", "quota", "-o=jsonpath={..status.used}"])
                .read()
        })?;
        operator
            .on_host(&["delete", "pod", victim, "--now"])
            .read()?;

        let mut idle = workload("idle", &server("idle"));
        idle["apiVersion"] = "apps/v1".into();
        idle["kind"] = "Deployment".into();
        idle["spec"]["replicas"] = 0.into();
        let created = user
            .kubectl(&["create", "--validate=false", "--filename=-"])
            .finish(&idle.to_string())?;
        ensure!(created.code == Some(0), "{created:?}");
        wait::until_contains("idle-", || user.kubectl(&["get", "replicasets"]).read())?;
        user.until_says(
            &format!("for _ in 1 2 3 4 5 6; do ({CALL_API}) || exit; done; echo all-six"),
            "all-six",
        )?;
        ensure!(operator.own_pods("control-plane")?.len() == 1);
        operator.on_host(&["delete", "quota", "no-sets"]).read()?;

        let elsewhere = "--set=controlPlane.externalEtcd.prefix=/elsewhere";
        operator.fails(
            &["restore", "--from=twins.backup", "--yes", elsewhere],
            "only under the etcd prefix /podsyncer/twins/twins,",
        )?;
        operator.run(&["restore", "--from=twins.backup", "--yes"])?;
        let secret = ["get", "secret/plans", "-o=jsonpath={.data.a}"];
        assert_eq!(user.kubectl(&secret).read()?, "Yg==");
        ensure!(
            user.kubectl(&["get", "deployments", "--output=name"])
                .read()?
                .is_empty()
        );
        ensure!(operator.own_pods("control-plane")?.len() == 2);

        // Every key is replaced, and DNS follows.
        operator
            .on_host(&["delete", "secret", "twins-authority"])
            .read()?;
        operator.run(&["upgrade"])?;
        operator.run(&["connect"])?;
        ensure!(user.kubectl(&["get", "pods", "--output=name"]).read()? == "pod/web\n");

        super::access::outside_data_is_guarded_and_deleted_later(stage, &operator, &plane)?;
        assert_eq!(etcd.keys_for("root")?, ["/neighbour"]);
        Ok(())
    })
}

/// As on a new EKS cluster.
fn own_etcd_is_refused_a_class_that_lacks_its_driver(
    stage: &Stage,
    operator: &Operator,
) -> Result<()> {
    let classes = "/apis/storage.k8s.io/v1/storageclasses";
    let class = named("gp2", json!({"provisioner": "kubernetes.io/aws-ebs"}));
    stage.case.host.post(classes, &class)?;
    let values = operator.values(&stage.values())?;
    operator.fails(
        &[
            "create",
            &values,
            "--set=controlPlane.storage.className=gp2",
        ],
        "install the add-on aws-ebs-csi-driver",
    )?;
    stage.case.host.delete(&format!("{classes}/gp2")).map(drop)
}

/// Returns the values that have Secrets encrypted with `aesgcm`.
fn encryption(case: &Case) -> Result<Value> {
    let example = |name| fs::read_to_string(checkout().join("chart/examples").join(name));
    let config = example("encryption-config.yaml")?
        .replace("secretbox", "aesgcm")
        .replace("KEY", &format!("{}=", "A".repeat(43)));
    let secret = named("encryption", json!({"stringData": {"config.yaml": config}}));
    case.host.post(&namespaced(NAME, "secrets"), &secret)?;
    Ok(serde_saphyr::from_str(&example("encryption.values.yaml")?)?)
}

/// As under Flux, which may keep Helm's record in another namespace.
fn backup_says_that_it_lacks_the_values(operator: &Operator) -> Result<()> {
    let label = |owner| {
        let record = format!("secret/sh.helm.release.v1.{NAME}.v1");
        let words = ["label", "--overwrite", &record, owner];
        operator.on_host(&words).read()
    };
    label("owner=nobody")?;
    let mut backup = operator.command(&["backup", "--output=bare.backup"])?;
    let said = backup.finish("")?;
    ensure!(
        said.code == Some(0) && said.stderr.contains("will hold no chart values"),
        "{said:?}"
    );
    label("owner=helm").map(drop)
}
