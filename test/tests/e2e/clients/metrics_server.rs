//! A tenant's own metrics server takes the place of podsyncer's. The lab plays it, behind a pod.

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::metrics_server::{self, API};
use podsyncer_lab::objects::{Fields, container, pod};
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use super::{client, helm};

tests! {
    Setup::NODE.own_tenant() => [own_metrics_server_takes_over_by_kubectl_and_by_either_helm],
}

const REGISTRATION: &str = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io";
const CHART: &str = "metrics-server ./metrics-server";

fn own_metrics_server_takes_over_by_kubectl_and_by_either_helm(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let socket = case.sandbox.socket()?;
    metrics_server::listen(&tenant.plane, socket)?;
    let relay = format!(
        "exec nc -ll -p 8443 -e nc {} {}",
        socket.ip(),
        socket.port()
    );
    case.run(&pod("relay", container("app", &relay)).labelled(json!({"app": "metrics-server"})))?;
    let same_port = format!(" --set=port={}", tenant.syncer.kubelet_port);

    until_podsyncer_serves(case)?;
    apply_keeps_only_what_its_manifest_says(case, "")?;
    apply_keeps_only_what_its_manifest_says(case, &same_port)?;

    for (tool, port) in [(catalog::helm_3(), &*same_port), (catalog::helm(), "")] {
        let install = format!("install {CHART}{port}");
        let refusal = helm(case, &tool, &install).map_err(|error| error.to_string());
        ensure!(
            refusal
                .as_ref()
                .is_err_and(|it| it.contains("invalid ownership metadata")),
            "{refusal:?}"
        );
        helm(case, &tool, &format!("{install} --take-ownership"))?;
        until_own_server_serves(case)?;
        helm(case, &tool, "uninstall metrics-server")?;
        until_podsyncer_serves(case)?;
    }

    let manifests = helm(case, &catalog::helm(), &format!("template {CHART}"))?;
    let said = case
        .kubectl(&["apply", "--filename=-"])
        .finish(&manifests)?;
    ensure!(said.code == Some(0), "{said:?}");
    until_own_server_serves(case)?;
    // podsyncer withdraws only its own registration.
    tenant.syncer.stop()?;
    case.api.delete(REGISTRATION).map(drop)
}

/// Without its Service, which kube-prometheus applies later.
fn apply_keeps_only_what_its_manifest_says(case: &Case, port: &str) -> Result<()> {
    let template = format!("template {CHART}{port} --show-only=templates/registration.yaml");
    let manifest = client(case, &catalog::helm())?
        .args(template.split(' '))
        .read()?;
    let apply = |way: &[&str]| {
        let mut kubectl = case.kubectl(way);
        let said = kubectl
            .args(["--filename=-", "--output=json"])
            .finish(&manifest)?;
        ensure!(said.code == Some(0), "{way:?}: {said:?}");
        anyhow::Ok(serde_json::from_str::<Value>(&said.stdout)?["spec"].take())
    };
    let written = apply(&["create", "--dry-run=client"])?;
    let wanted = json!({"service": {"port": 443}}).with(written);
    for way in ["--server-side=false", "--server-side"] {
        wait::until_eq(way, &wanted, || apply(&["apply", "--dry-run=server", way]))?;
    }
    Ok(())
}

/// The two servers differ in their resources: the played one has no Nodes.
fn until_served(case: &Case, resources: &[&str]) -> Result<()> {
    wait::retry("the metrics API", || {
        let found = case.api.get(API)?;
        ensure!(found["resources"].names() == resources, "{found}");
        Ok(())
    })
}

fn until_podsyncer_serves(case: &Case) -> Result<()> {
    until_served(case, &["nodes", "pods"])
}

fn until_own_server_serves(case: &Case) -> Result<()> {
    until_served(case, &["pods"])?;
    wait::until_contains("relay", || case.kubectl(&["top", "pod"]).read()).map(drop)
}
