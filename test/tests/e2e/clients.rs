//! The programs that people use on a cluster besides kubectl, and the software that they run in it.

pub mod metrics_server;
pub mod operator;
pub mod prometheus;

use std::process::Command;

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::node::NODE_NAME;
use podsyncer_lab::objects::{Fields, IDLE, container, pod, server};
use podsyncer_lab::tools::{Tool, catalog};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::json;

tests! {
    Setup::NODE => [
        helm_3_takes_a_release_through_its_life,
        helm_4_takes_a_release_through_its_life,
        stern_follows_pods_and_containers_as_they_come,
        python_client_execs_attaches_and_forwards,
        node_client_execs_attaches_and_forwards,
    ],
}

/// Where the charts and programs of these tests are.
const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/clients");

/// The program of `tool`, with the tenant's kubeconfig and none of the developer's settings.
fn client(case: &Case, tool: &Tool) -> Result<Command> {
    let mut command = Command::new(case.sandbox.tool(tool)?.join(tool.programs[0]));
    command
        .env_clear()
        .env("HOME", case.sandbox.state(&case.namespace)?)
        .env("KUBECONFIG", case.api.kubeconfig())
        .current_dir(FILES);
    Ok(command)
}

/// Runs a Helm in the namespace, which must succeed with no warning. `line` is split at its spaces.
fn helm(case: &Case, tool: &Tool, line: &str) -> Result<String> {
    let said = client(case, tool)?
        .args(line.split(' '))
        .args(["--namespace", &case.namespace])
        .finish("")?;
    // client-go may log one of its own when Helm stops an informer.
    // https://github.com/kubernetes/client-go/blob/v0.34.3/tools/cache/reflector.go
    let mut lines = said.stderr.lines();
    let warns = lines.any(|line| line.contains("Warning") && !line.contains("reflector"));
    ensure!(said.code == Some(0) && !warns, "helm {line}: {said:?}");
    Ok(said.stdout)
}

fn helm_3_takes_a_release_through_its_life(case: &Case) -> Result<()> {
    // It replaces whole objects, without what podsyncer wrote to them.
    release_lives(case, &catalog::helm_3(), "rollback shop --force")
}

fn helm_4_takes_a_release_through_its_life(case: &Case) -> Result<()> {
    release_lives(case, &catalog::helm(), "rollback shop")
}

fn release_lives(case: &Case, tool: &Tool, rollback: &str) -> Result<()> {
    let helm = |line: &str| helm(case, tool, line);
    let says = |greeting: &str| {
        let said = helm("test shop --logs")?;
        assert!(said.contains(&format!("answer: {greeting}")), "{said}");
        anyhow::Ok(())
    };
    helm(&format!("install shop ./shop --wait --set=image={IMAGE}"))?;
    says("hello")?;
    let address = case.get("services/shop")?["spec"]["clusterIP"].take();

    helm("upgrade shop ./shop --wait --reuse-values --set=greeting=again,type=NodePort")?;
    says("again")?;
    let service = case.get("services/shop")?;
    assert_eq!(service["spec"]["clusterIP"], address);
    assert!(
        service["spec"]["ports"][0]["nodePort"].is_number(),
        "{service}"
    );

    helm(rollback)?;
    case.until_on_host("services/shop", |it| it["spec"]["type"] == "ClusterIP")?;
    helm("uninstall shop --wait")?;
    case.until_gone("services/shop")?;
    case.until_gone("configmaps/shop")
}

fn stern_follows_pods_and_containers_as_they_come(case: &Case) -> Result<()> {
    let talker = |name: &str, word: &str| container(name, &format!("echo {word}; {IDLE}"));
    case.run(&pod("web-1", talker("app", "early")))?;
    let template =
        r#"--template={{.NodeName}} {{.PodName}} {{.ContainerName}} {{.Message}}{{"\n"}}"#;
    let mut stern = client(case, &catalog::stern())?;
    stern.args(["web-", "--namespace", &case.namespace, template]);
    let stern = case
        .sandbox
        .spawn(&format!("{}-stern", case.namespace), &mut stern)?;
    wait::until_contains("early", || stern.output())?;

    let first = json!({"initContainers": [container("prepare", "echo first")]});
    case.run(&pod("web-2", talker("app", "late")).with_spec(first))?;
    case.debug("web-1", &[talker("debugger", "inside")])?;
    let wanted = [
        "web-1 app early",
        "web-1 debugger inside",
        "web-2 app late",
        "web-2 prepare first",
    ];
    wait::until_eq("each line once", &wanted, || {
        let output = stern.output()?;
        let lines = output
            .lines()
            .filter_map(|line| line.strip_prefix(NODE_NAME));
        let mut lines: Vec<_> = lines.map(|line| line.trim().to_owned()).collect();
        lines.sort();
        Ok(lines)
    })?;

    case.delete("pods/web-2")?;
    wait::until_contains("- web-2", || stern.output()).map(drop)
}

/// What each library's program prints.
const STREAMED: &str = "exec: TYPED [a b&c] 3\n\
    terminal: 43 132\n\
    attach: process 1\n\
    forward: web\n\
    closed port: refused\n";

/// Runs a library's program against the pod `web`.
fn streams_work(case: &Case, program: &mut Command) -> Result<()> {
    let mut web = server("web");
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    let app = web["spec"]["containers"][0]
        .take()
        .with(json!({"readinessProbe": probe}));
    let shell = container("shell", "exec sh").with(json!({"stdin": true}));
    case.run(&web.with_spec(json!({"containers": [app, shell]})))?;
    assert_eq!(program.env("NAMESPACE", &case.namespace).read()?, STREAMED);
    Ok(())
}

fn python_client_execs_attaches_and_forwards(case: &Case) -> Result<()> {
    streams_work(
        case,
        client(case, &catalog::python_client())?.arg("streams.py"),
    )
}

fn node_client_execs_attaches_and_forwards(case: &Case) -> Result<()> {
    let tool = catalog::node_client();
    let mut node = client(case, &tool)?;
    // A program that is not a file finds its packages from the working directory.
    node.current_dir(case.sandbox.tool(&tool)?).args([
        "--input-type=module",
        "--eval",
        include_str!("clients/streams.mjs"),
    ]);
    streams_work(case, &mut node)
}
