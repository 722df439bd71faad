//! A syncer that is started with the wrong name, namespace, host or virtual cluster.

use anyhow::{Context, Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, app, named, pod};
use podsyncer_lab::plane::{AUDITED_GROUP, MASTERS, Purpose};
use podsyncer_lab::played::PlayedNode;
use podsyncer_lab::{Case, ControlPlane, Flavor, Setup, wait};
use serde_json::{Value, json};

use crate::claims::bind;

tests! {
    Setup::PLAYED.own_tenant() => [other_name_namespace_or_host_is_refused_before_any_write],
    Setup::PLAYED.unstarted() => [real_cluster_is_refused_and_keeps_its_pods_even_if_paired],
}

/// Starts the syncer and the doctor with these flags, and returns the refusal that both give.
fn refusal(case: &Case, flags: &[&str]) -> Result<String> {
    let tenant = case.tenant()?;
    tenant.syncer.kill();
    let writes = || {
        let ours = tenant
            .host
            .writes()?
            .into_iter()
            .filter(|write| write.user.ends_with(&tenant.name));
        anyhow::Ok(ours.count() + tenant.plane.writes()?.len())
    };
    let before = writes()?;
    tenant.syncer.launch(flags)?;
    ensure!(
        tenant.syncer.process()?.wait()?.code() == Some(1) && writes()? == before,
        "{}",
        tenant.syncer.log()?
    );
    let said = tenant
        .syncer
        .log()?
        .lines()
        .last()
        .unwrap_or_default()
        .to_owned();
    let difference = said
        .trim_start_matches("error: ")
        .split(", so nothing was changed")
        .next()
        .unwrap_or_default();
    let report = tenant
        .syncer
        .tool(&["doctor"])?
        .args(flags)
        .finish("")?
        .stdout;
    ensure!(
        report.contains(&format!("FAIL  cluster identity: {difference}")),
        "{said}\n{report}"
    );
    Ok(said)
}

fn offered_flag(refusal: &str) -> Result<&str> {
    refusal
        .split([' ', ':'])
        .find(|word| word.starts_with("--new-pairing="))
        .context("no way to go on is offered")
}

pub fn is_same(now: Option<Value>, before: &Value) -> bool {
    now.is_some_and(|now| {
        now["metadata"]["uid"] == before["metadata"]["uid"]
            && now["metadata"]["deletionTimestamp"].is_null()
    })
}

fn other_name_namespace_or_host_is_refused_before_any_write(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let web = case.run(&pod("web", app()))?;
    bind(case, json!({}))?;
    let admin = |plane: &ControlPlane| {
        let user = plane.user(&format!("admin-{}", tenant.name), Some(MASTERS))?;
        anyhow::Ok(format!("--host-kubeconfig={}", user.kubeconfig().display()))
    };
    let elsewhere = ControlPlane::start(
        case.sandbox,
        &format!("{}-elsewhere", case.namespace),
        Flavor::CURRENT,
        Purpose::Host,
    )?;
    elsewhere.api.create_namespace(&tenant.host_namespace)?;
    let mistakes = [
        (
            vec!["--name=typo".to_owned()],
            format!("under the name {:?}", tenant.name),
        ),
        (
            vec!["--host-namespace=default".into(), admin(&tenant.host)?],
            format!("namespace {:?}", tenant.host_namespace),
        ),
        (vec![admin(&elsewhere)?], "of another host".into()),
    ];
    for (flags, difference) in &mistakes {
        let said = refusal(case, &flags.iter().map(String::as_str).collect::<Vec<_>>())?;
        assert!(said.contains(difference), "{said}");
    }
    running_syncer_does_not_follow_its_kubeconfig_to(case, &elsewhere)?;
    assert!(
        elsewhere
            .api
            .list(&tenant.host_collection("services"))?
            .is_empty()
    );
    drop(elsewhere);

    // The tenant can delete its side's record. Its pods and claims then speak for it.
    let record = namespaced("kube-system", "leases/podsyncer-pairing");
    case.api.delete(&record)?;
    let said = refusal(case, &["--name=typo"])?;
    assert!(
        said.contains(&format!("pod {0}/web, claim {0}/data", case.namespace)),
        "{said}"
    );
    tenant.syncer.start(&[])?;
    assert_eq!(
        case.api.get(&record)?["metadata"]["annotations"]["podsyncer.dev/cluster"],
        *tenant.name
    );
    assert!(is_same(case.api.find(&case.path("pods/web"))?, &web));

    tenant.syncer.start(&[
        "--name=renamed",
        offered_flag(&refusal(case, &["--name=renamed"])?)?,
    ])?;
    wait::until("the pod of the old pairing to go", || {
        Ok(case.api.find(&case.path("pods/web"))?.is_none())
    })?;
    tenant.syncer.start(&["--name=renamed"])?;
    assert!(refusal(case, &[])?.contains("under the name \"renamed\""));
    assert!(case.on_host("persistentvolumeclaims/data")?.is_some());
    Ok(())
}

fn running_syncer_does_not_follow_its_kubeconfig_to(
    case: &Case,
    elsewhere: &ControlPlane,
) -> Result<()> {
    let syncer = &case.tenant()?.syncer;
    let file = case.sandbox.state(&case.namespace)?.join("host.kubeconfig");
    std::fs::copy(case.host.kubeconfig(), &file)?;
    syncer.start(&[&format!("--host-kubeconfig={}", file.display())])?;
    std::fs::copy(elsewhere.api.kubeconfig(), &file)?;
    wait::until_contains("names another server", || syncer.log())?;
    case.run(&pod("zeta", app()))?;
    case.api.delete_within(&case.path("pods/zeta"), 0)?;
    case.until_gone("pods/zeta")?;
    syncer.stop().map(drop)
}

/// Gives the tenant's cluster a Node that podsyncer did not make, and a pod that runs on it.
fn run_on_own_node(case: &Case, node: &str, status: &Value) -> Result<Value> {
    case.api
        .post("/api/v1/nodes", &named(node, json!({"status": status})))?;
    let created = case.create(
        "pods",
        &pod(node, app()).with_spec(json!({"nodeName": node})),
    )?;
    PlayedNode(&case.api).start(&case.path(&format!("pods/{node}")))?;
    Ok(created)
}

fn with_kubelet() -> Value {
    json!({"daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}}, "addresses": [{"type": "Hostname", "address": "machine"}]})
}

fn real_cluster_is_refused_and_keeps_its_pods_even_if_paired(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    // The first has the name of the host's node.
    let pods = [
        run_on_own_node(case, "node-1", &with_kubelet())?,
        run_on_own_node(case, "bare", &json!({}))?,
    ];
    let said = refusal(case, &[])?;
    assert!(said.contains("that podsyncer did not make"), "{said}");

    tenant.syncer.start(&[offered_flag(&said)?])?;
    case.create("pods", &pod("new", app()))?;
    case.node().schedule(&case.host_path("pods/new"))?;
    case.until("pods/new", |pod| {
        pod["status"]["message"]
            .text()
            .contains("a Node that is not podsyncer's")
    })?;
    wait::stays("its own pods and Nodes are untouched", || {
        let now = |pod: &Value| {
            case.api
                .find(&case.path(&format!("pods/{}", pod["metadata"]["name"].text())))
        };
        let node = case.api.get("/api/v1/nodes/node-1")?;
        Ok(is_same(now(&pods[0])?, &pods[0])
            && is_same(now(&pods[1])?, &pods[1])
            && node["status"]["addresses"] == with_kubelet()["addresses"])
    })?;

    let itself = tenant
        .host
        .user(&format!("podsyncer-{}", tenant.name), Some(AUDITED_GROUP))?;
    let host = format!("--host-kubeconfig={}", itself.kubeconfig().display());
    tenant.syncer.launch(&[
        &host,
        &format!("--virtual-kubeconfig={}", case.host.kubeconfig().display()),
    ])?;
    tenant.syncer.process()?.wait()?;
    assert!(
        tenant.syncer.log()?.contains("the host cluster itself"),
        "{}",
        tenant.syncer.log()?
    );
    Ok(())
}
