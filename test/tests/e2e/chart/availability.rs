//! Several API servers on an etcd outside the release.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::http::Client;
use podsyncer_lab::objects::{Fields, named, server, workload};
use podsyncer_lab::pki::Authority;
use podsyncer_lab::process::Process;
use podsyncer_lab::stage::Stage;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use super::CALL_API;
use super::operator::Operator;

const NAME: &str = "twins";

tests! {
    Setup::NODE.synced() => [api_servers_on_an_outside_etcd_outlive_one_of_them],
}

fn api_servers_on_an_outside_etcd_outlive_one_of_them(case: &Case) -> Result<()> {
    Stage::play(case, NAME, 0, |stage| {
        let operator = Operator::new(stage, NAME, NAME)?;
        case.host.create_namespace(NAME)?;
        let (url, etcd, _process) = start_etcd(stage)?;
        let plane =
            json!({"replicas": 2, "externalEtcd": {"endpoints": [url], "secretName": "etcd"}});
        operator.run(&[
            "create",
            &operator.values(&stage.values().with(json!({"controlPlane": plane})))?,
        ])?;
        let user = operator.user();
        user.run(server("web"))?;
        operator.run(&["backup", "--output=twins.backup"])?;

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

        operator.run(&["restore", "--from=twins.backup", "--yes"])?;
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

        // The keys are "/neighbour" and all that exist.
        let call = |method: &str, body: Value| {
            etcd.send(
                "POST",
                &format!("/v3/kv/{method}"),
                &[],
                Some(body.to_string()),
            )
        };
        call("put", json!({"key": "L25laWdoYm91cg=="}))?;
        super::access::outside_data_is_guarded_and_deleted_later(stage, &operator, &plane)?;
        let left = call(
            "range",
            json!({"key": "Lw==", "range_end": "MA==", "count_only": true}),
        )?
        .body;
        ensure!(left.contains(r#""count":"1""#), "{left}");
        Ok(())
    })
}

/// Returns its URL and a client.
fn start_etcd(stage: &Stage) -> Result<(String, Client, Process)> {
    let sandbox = stage.case.sandbox;
    let authority = Authority::new("etcd")?;
    let directory = stage.state()?;
    let address = sandbox.address().to_string();
    let client = authority.client("tenant", None)?;
    let (certificate, key) = authority.server(&[&address])?.save(&directory, "etcd")?;
    let data = json!({"ca.crt": authority.certificate(), "tls.crt": client.certificate, "tls.key": client.key});
    stage.case.host.post(
        &namespaced(NAME, "secrets"),
        &named("etcd", json!({"stringData": data})),
    )?;

    let url = format!("https://{}", sandbox.socket()?);
    let mut command = Command::new(sandbox.tool(&catalog::etcd())?.join("etcd"));
    fs::create_dir(directory.join("data"))?;
    command
        .arg("--data-dir")
        .arg(directory.join("data"))
        .arg("--cert-file")
        .arg(certificate)
        .arg("--key-file")
        .arg(key);
    command.arg(format!(
        "--listen-peer-urls=http://127.0.0.1:{}",
        sandbox.port()?
    ));
    command.args([
        "--listen-client-urls",
        &url,
        "--advertise-client-urls",
        &url,
    ]);
    let process = sandbox.spawn("outside-etcd", &mut command)?;
    let client = Client::new(url.clone(), Some(&authority.certificate()), None)?;
    process.until_up("the outside etcd", || client.get("/health").map(drop))?;
    Ok((url, client, process))
}
