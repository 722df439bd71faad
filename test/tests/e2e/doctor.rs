//! `podsyncer doctor`: each check passes on healthy clusters, and fails with its fix on broken
//! ones.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use anyhow::{Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, app, pod};
use podsyncer_lab::plane::CURRENT;
use podsyncer_lab::tenant::everything;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, Flavor, Setup, wait};
use serde_json::{Value, json};

const MISCONFIGURED: Flavor = Flavor::new(
    CURRENT,
    &[
        "--service-cluster-ip-range=10.97.0.0/20",
        "--service-node-port-range=31000-31999",
        // Not a client's certificate.
        "--kubelet-client-certificate=serving.crt",
        "--kubelet-client-key=serving.key",
    ],
);

tests! {
    // An API server does not proxy to loopback, and only a lab with a node is sure to have another
    // address.
    Setup::NODE.own_tenant() => [doctor_passes_healthy_clusters_and_names_each_fault_with_its_fix],
    Setup::private_host(Flavor::new("1.21.2", &[])).tenant(MISCONFIGURED) => [doctor_names_the_api_server_flags_to_change],
}

/// What the doctor printed. Its exit code must agree with that.
fn doctor(case: &Case, flags: &[&str]) -> Result<String> {
    let ran = case
        .tenant()?
        .syncer
        .tool(&["doctor"])?
        .args(flags)
        .finish("")?;
    ensure!(
        ran.code == Some(ran.stdout.contains("FAIL ").into()),
        "{ran:?}"
    );
    Ok(ran.stdout)
}

/// Checks that `check` failed, and what the report says was seen and should be done.
fn failed(report: &str, check: &str, seen: &str, fix: &str) -> Result<()> {
    let mut lines = report
        .lines()
        .skip_while(|line| !line.starts_with(&format!("FAIL  {check}: ")));
    let says = [seen, fix]
        .iter()
        .all(|words| lines.next().is_some_and(|line| line.contains(words)));
    ensure!(
        says,
        "{check} did not fail with {seen:?} and {fix:?}:\n{report}"
    );
    Ok(())
}

fn doctor_passes_healthy_clusters_and_names_each_fault_with_its_fix(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let report = doctor(case, &[])?;
    assert!(
        report.lines().count() == 15 && report.lines().all(|line| line.starts_with("ok ")),
        "{report}"
    );
    for seen in [
        "10.96.0.0/16 on both sides",
        "30000-32767 on both sides",
        "matches the host's",
        "is served at",
    ] {
        assert!(report.contains(seen), "{seen}: {report}");
    }
    let on_host = case.host.text(&tenant.host_collection("services"))?;
    for list in [
        on_host,
        case.api.text("/api/v1/services")?,
        case.api.text("/api/v1/nodes")?,
    ] {
        assert!(
            !list.contains("doctor"),
            "the doctor left something: {list}"
        );
    }

    tenant.syncer.stop()?;
    let report = doctor(case, &[])?;
    assert!(
        report.contains("podsyncer does not run there yet") && !report.contains("fix:"),
        "{report}"
    );

    wrong_addresses_are_named(case)?;
    missing_permissions_are_named(case)?;
    another_cluster_is_named(case)?;
    scheduler_is_named(case)
}

fn wrong_addresses_are_named(case: &Case) -> Result<()> {
    // The port is taken on loopback alone, so the doctor can't listen on it and the API server's
    // call is refused.
    let port = case.sandbox.port()?;
    let taken = TcpListener::bind(("127.0.0.1", port))?;
    let report = doctor(case, &[&format!("--kubelet-port={port}")])?;
    failed(
        &report,
        "kubelet endpoint",
        "connection refused",
        "--advertise-address",
    )?;
    drop(taken);

    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(case.api.kubeconfig())?)?;
    kubeconfig["clusters"][0]["cluster"]["server"] = format!("https://127.0.0.1:{port}").into();
    let file = case
        .sandbox
        .state(&case.namespace)?
        .join("nowhere.kubeconfig");
    fs::write(&file, kubeconfig.to_string())?;
    let report = doctor(
        case,
        &[
            &format!("--host-kubeconfig={}", file.display()),
            "--virtual-kubeconfig=absent",
        ],
    )?;
    failed(
        &report,
        "host connection",
        "unreachable",
        "--host-kubeconfig",
    )?;
    failed(
        &report,
        "virtual connection",
        "absent",
        "--virtual-kubeconfig",
    )
}

fn missing_permissions_are_named(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let verbs = ["get", "list", "watch", "create", "delete"];
    tenant.grant(&json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]))?;
    wait::until("the Role to shrink", || Ok(!tenant.may("patch", "pods")?))?;
    let stranger = tenant.plane.user("stranger", None)?;
    let report = doctor(
        case,
        &[
            "--leader-elect",
            &format!("--virtual-kubeconfig={}", stranger.kubeconfig().display()),
        ],
    )?;
    failed(
        &report,
        "host permissions",
        "pods/ephemeralcontainers",
        &tenant.host_namespace,
    )?;
    failed(&report, "host permissions", "patch leases", "Role")?;
    failed(
        &report,
        "virtual permissions",
        "create pods/binding",
        "ClusterRole",
    )?;
    assert_eq!(
        report.matches("FAIL ").count(),
        2,
        "what could not be checked is no failure:\n{report}"
    );
    tenant.grant(&everything())?;
    wait::until("the Role to grow", || tenant.may("patch", "pods"))
}

fn another_cluster_is_named(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let record = format!(
        "{}/podsyncer-{}.identity",
        tenant.host_collection("configmaps"),
        tenant.name
    );
    case.host.patch(
        &record,
        &json!({"data": {"virtual-cluster-uid": "another"}}),
    )?;
    let system = case.api.get("/api/v1/namespaces/kube-system")?;
    let fix = format!("--restored-cluster={}", system["metadata"]["uid"].text());
    failed(
        &doctor(case, &[])?,
        "cluster identity",
        "belong to the virtual cluster another",
        &fix,
    )?;
    let report = doctor(case, &[&fix])?;
    ensure!(!report.contains("FAIL "), "the fix did not help:\n{report}");
    Ok(())
}

fn scheduler_is_named(case: &Case) -> Result<()> {
    let start = |election: &str| {
        let mut command = Command::new(
            case.sandbox
                .tool(&catalog::kubernetes(CURRENT))?
                .join("kube-scheduler"),
        );
        command
            .arg("--kubeconfig")
            .arg(case.api.kubeconfig())
            .args(["--secure-port=0", election]);
        case.sandbox
            .spawn(&format!("{}-scheduler", case.namespace), &mut command)
    };
    let scheduler = start("--leader-elect=false")?;
    case.create("pods", &pod("web", app()))?;
    case.until("pods/web", |pod| {
        pod.condition("PodScheduled")["status"] == "False"
    })?;
    failed(
        &doctor(case, &[])?,
        "virtual scheduler",
        &format!("{}/web", case.namespace),
        "stop kube-scheduler",
    )?;
    drop(scheduler);

    let scheduler = start("--leader-elect=true")?;
    let lease = namespaced("kube-system", "leases/kube-scheduler");
    wait::retry("the scheduler's Lease", || case.api.get(&lease))?;
    failed(
        &doctor(case, &[])?,
        "virtual scheduler",
        "holds the Lease",
        "stop kube-scheduler",
    )?;
    // A later test gets this control plane.
    drop(scheduler);
    case.api.delete(&lease).map(drop)
}

fn doctor_names_the_api_server_flags_to_change(case: &Case) -> Result<()> {
    let report = doctor(case, &[])?;
    assert!(report.contains("ok    host version: v1.21.2"), "{report}");
    failed(
        &report,
        "host ephemeral containers",
        "disabled",
        "--feature-gates=EphemeralContainers=true",
    )?;
    failed(
        &report,
        "service range",
        "10.97.0.0/20",
        "--service-cluster-ip-range=10.96.0.0/16",
    )?;
    failed(
        &report,
        "node port range",
        "31000-31999",
        "--service-node-port-range=30000-32767",
    )?;
    if case.sandbox.address().is_loopback() {
        assert!(report.contains("warn  kubelet endpoint"), "{report}");
        return Ok(());
    }
    failed(
        &report,
        "kubelet endpoint",
        "turned the virtual API server away",
        "--kubelet-client-certificate",
    )
}
