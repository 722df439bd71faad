//! A tenant goes to sleep by command and by itself, and comes back by each way there is.

use std::net::TcpStream;

use anyhow::{Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::http::Client;
use podsyncer_lab::objects::{Fields, IDLE, app, container, named, server, service, workload};
use podsyncer_lab::stage::{Stage, checkout};
use podsyncer_lab::{Case, wait};
use serde_json::{Value, json};

use super::CALL_API;
use super::operator::Operator;
use super::user::User;
use crate::backups::notes;
use crate::backups::store::{PASSWORD, Store};

const NAME: &str = "nap";

pub fn tenant_sleeps_and_wakes_with_nothing_lost(case: &Case) -> Result<()> {
    Stage::play(case, NAME, 1, |stage| {
        let operator = Operator::new(stage, NAME, NAME)?;
        let store = Store::start(case)?;
        // The store has a private address, which a tenant's pods reach only if it is allowed.
        let address = case.sandbox.address();
        let range = format!("{address}/{}", if address.is_ipv6() { 128 } else { 32 });
        let policy = json!({"egress": [{"to": [{"ipBlock": {"cidr": range}}]}]});
        let values = stage.values().with(json!({"networkPolicy": policy}));
        operator.run(&["create", &operator.values(&values)?])?;
        let user = operator.user();
        start_workloads(&user, &store)?;
        let before = identities(&user)?;

        sleep_needs_force_and_outlasts_a_crash(&operator)?;
        ensure!(
            store.files("web")? == "/note",
            "the volume was not backed up on the way down"
        );
        let address = api_address(&operator)?;
        only_a_client_wakes_it(&operator, &address)?;

        let direct = User {
            route: vec![
                format!("--server=https://{address}"),
                "--tls-server-name=localhost".into(),
            ],
            ..operator.user()
        };
        let said = direct
            .kubectl(&["get", "pods", "--output=name"])
            .finish("")?;
        ensure!(
            said.code == Some(0) && said.stdout.contains("pod/web"),
            "{said:?}"
        );
        no_pod_is_shown_as_lost(&operator)?;
        workloads_come_back(&user)?;
        ensure!(
            identities(&user)? == before,
            "{before:?} became {:?}",
            identities(&user)?
        );

        restore_of_a_sleeping_tenant_loses_no_pod(&operator)?;
        ensure!(
            identities(&user)? == before,
            "a restore made {before:?} into {:?}",
            identities(&user)?
        );

        idle_tenant_sleeps_once_nothing_holds_it(&operator)?;
        // Through the context's tunnel.
        ensure!(
            user.kubectl(&["get", "deployments", "--output=name"])
                .read()?
                == "deployment.apps/front\n"
        );
        operator
            .run(&["delete", "--yes", "--delete-claims"])
            .map(drop)
    })
}

fn start_workloads(user: &User, store: &Store) -> Result<()> {
    let kind = |version: &str, object: Value| object.with(json!({"apiVersion": version}));
    user.apply("Secret", Store::credentials())?;
    user.apply(
        "Secret",
        named("password", json!({"stringData": {"password": PASSWORD}})),
    )?;
    user.apply("VolumeSync", store.definition(&json!({})))?;
    user.apply(
        "Service",
        service("front", json!({"selector": {"app": "front"}})),
    )?;
    user.apply(
        "Deployment",
        kind("apps/v1", workload("front", &server("front"))),
    )?;
    // Its container fails when it is stopped, and it has no retry to spare.
    let work = container("app", "trap 'exit 1' TERM; sleep 86400 & wait");
    let first = container("first", "true");
    let template = json!({"spec": {"restartPolicy": "Never", "initContainers": [first], "containers": [work]}});
    user.apply(
        "Job",
        kind(
            "batch/v1",
            named(
                "work",
                json!({"spec": {"backoffLimit": 0, "template": template}}),
            ),
        ),
    )?;
    user.run(notes("web", IDLE))?;
    user.until_says("echo kept > /data/note; cat /data/note", "kept")?;
    user.kubectl(&[
        "debug",
        "web",
        "--profile=baseline",
        "-c=idler",
        "--image",
        app()["image"].text(),
        "--",
        "sh",
        "-c",
        IDLE,
    ])
    .read()?;
    wait::until("the debug container", || {
        Ok(user.get("pods/web")?.container_status("idler")["state"]["running"].is_object())
    })?;
    until_all_ready(user)
}

fn until_all_ready(user: &User) -> Result<()> {
    wait::retry("three pods to be ready", || {
        let pods = user.get("pods")?;
        let ready = pods["items"]
            .items()
            .iter()
            .filter(|pod| pod.condition("Ready")["status"] == "True");
        ensure!(ready.count() == 3, "{pods}");
        Ok(())
    })
}

/// What would differ if a pod had been replaced or restarted, or the Service had lost its address.
fn identities(user: &User) -> Result<Vec<Value>> {
    let pods = user.get("pods")?;
    let life = |pod: &Value| {
        json!([
            pod["metadata"]["uid"],
            pod.container_status("app")["restartCount"]
        ])
    };
    Ok(pods["items"]
        .items()
        .iter()
        .map(life)
        .chain([user.get("services/front")?["spec"]["clusterIP"].take()])
        .collect())
}

fn api_address(operator: &Operator) -> Result<String> {
    Ok(operator
        .case
        .host
        .get(&namespaced(NAME, "services/nap-api"))?["spec"]["clusterIP"]
        .text()
        .into())
}

fn sleep_needs_force_and_outlasts_a_crash(operator: &Operator) -> Result<()> {
    operator.fails(
        &["sleep"],
        "the Job default/work runs; the debug container idler runs in the pod default/web",
    )?;
    let command = operator
        .case
        .sandbox
        .spawn("sleep", &mut operator.command(&["sleep", "--force"])?)?;
    wait::until("it to begin", || {
        let state = operator.listed()?["state"].take();
        Ok(state == "FallingAsleep" || state == "Asleep")
    })?;
    command.kill();
    replace_syncer(operator)?;
    operator.run(&["sleep"])?;
    until_only_the_syncer_runs(operator)?;
    ensure!(
        operator
            .metrics("syncer", 8080)?
            .contains(r#"podsyncer_sleep_state{state="asleep"} 1"#)
    );
    Ok(())
}

fn replace_syncer(operator: &Operator) -> Result<()> {
    operator
        .on_host(&[
            "delete",
            "pods",
            "--selector=podsyncer.dev/component=syncer",
            "--now",
        ])
        .read()
        .map(drop)
}

fn until_only_the_syncer_runs(operator: &Operator) -> Result<()> {
    wait::retry("only the syncer to run", || {
        let running = operator
            .on_host(&[
                "get",
                "pods",
                "--field-selector=status.phase!=Succeeded",
                "-o=name",
            ])
            .read()?;
        let state = operator.listed()?["state"].take();
        ensure!(
            state == "Asleep"
                && running
                    .lines()
                    .all(|pod| pod.starts_with("pod/nap-syncer-")),
            "{state}: {running}"
        );
        Ok(())
    })
}

fn only_a_client_wakes_it(operator: &Operator, address: &str) -> Result<()> {
    replace_syncer(operator)?;
    let stranger = Client::new(format!("https://{address}"), None, None)?;
    wait::until_eq("the new syncer to answer", &200, || {
        Ok(stranger.get("/readyz")?.status)
    })?;
    drop(TcpStream::connect((address, 443))?);
    ensure!(
        [
            stranger.get("/")?.status,
            stranger.get("/api/v1/pods")?.status
        ] == [401, 401]
    );
    operator.run(&["backup", "--output=nap.backup"])?;
    ensure!(operator.run(&["doctor"])?.contains("asleep"));
    wait::stays("it sleeps on", || {
        Ok(operator.listed()?["state"] == "Asleep")
    })?;
    let log = operator
        .on_host(&["logs", "deployment/nap-syncer"])
        .read()?;
    ensure!(log.contains("INFO") && !log.contains("WARN"), "{log}");
    Ok(())
}

fn workloads_come_back(user: &User) -> Result<()> {
    until_all_ready(user)?;
    user.until_says(
        "cat /data/note; curl -sS --max-time 2 http://front",
        "kept\nfront",
    )?;
    user.until_says(CALL_API, "APIVersions")?;
    let job = user.get("jobs/work")?;
    let web = user.get("pods/web")?;
    ensure!(
        job["status"]["failed"].is_null() && job["status"]["active"] == 1,
        "{job}"
    );
    ensure!(
        web.container_status("idler")["state"]["terminated"].is_object(),
        "{web}"
    );
    Ok(())
}

/// Looks again and again while the pods of a waking tenant get their host pods.
fn no_pod_is_shown_as_lost(operator: &Operator) -> Result<()> {
    wait::until("every pod to have its host pod", || {
        let table = operator.run(&["pods"])?;
        assert!(!table.contains("Lost"), "{table}");
        Ok(!table.contains("Syncing"))
    })
}

fn restore_of_a_sleeping_tenant_loses_no_pod(operator: &Operator) -> Result<()> {
    operator.run(&["backup", "--output=awake.backup"])?;
    operator.run(&["sleep", "--force"])?;
    operator.run(&["restore", "--from=awake.backup", "--yes"])?;
    workloads_come_back(&operator.user())
}

fn idle_tenant_sleeps_once_nothing_holds_it(operator: &Operator) -> Result<()> {
    let user = operator.user();
    user.kubectl(&[
        "annotate",
        "namespace",
        "default",
        "podsyncer.dev/keep-awake=true",
    ])
    .read()?;
    user.kubectl(&["delete", "job/work", "pod/web", "--wait=false"])
        .read()?;
    operator.run(&["sleep", "--force"])?;

    // Helm leaves the replicas alone, so it stays asleep.
    let chart = checkout().join("chart");
    let upgrade = |values: &str| {
        operator
            .helm(&["upgrade", NAME])?
            .arg(&chart)
            .args(["--reuse-values", values])
            .read()
    };
    upgrade("--set=syncer.replicas=2")?;
    upgrade("--set=sleep.afterIdle=10s")?;
    operator.run(&["wake"])?;
    let last_used = || {
        let set = operator
            .case
            .host
            .get(&namespaced(NAME, "statefulsets/nap-control-plane"))?;
        anyhow::Ok(
            set["metadata"]["annotations"]["podsyncer.dev/last-used"]
                .text()
                .parse::<jiff::Timestamp>()?,
        )
    };
    let is_held_by = |hold: &str| {
        let now = jiff::Timestamp::now;
        let since = now();
        wait::until("it to be idle for too long", || {
            Ok(now().duration_since(last_used()?.max(since)).as_secs() > 12)
        })?;
        wait::stays(hold, || Ok(operator.listed()?["state"] == "Running"))
    };
    is_held_by("the annotation holds")?;
    user.apply("Service", service("door", json!({"type": "NodePort"})))?;
    user.kubectl(&[
        "annotate",
        "namespace",
        "default",
        "podsyncer.dev/keep-awake-",
    ])
    .read()?;
    is_held_by("the NodePort holds")?;
    user.kubectl(&[
        "annotate",
        "service",
        "door",
        "podsyncer.dev/keep-awake=false",
    ])
    .read()?;
    until_only_the_syncer_runs(operator)?;

    upgrade("--set=syncer.replicas=1")?;
    operator
        .on_host(&["scale", "statefulset", "--all", "--replicas=1"])
        .read()?;
    // A syncer that crashes on the way up leaves nothing stuck.
    wait::until("it to begin waking", || {
        Ok(operator.listed()?["state"] != "Asleep")
    })?;
    replace_syncer(operator)?;
    wait::until("the upgrade's objects to be applied", || {
        let marks = "-o=jsonpath={.items[0].metadata.annotations}";
        let marks = operator.on_host(&["get", "statefulsets", marks]).read()?;
        let marks: Value = serde_json::from_str(&marks)?;
        let done = json!({"request": marks["podsyncer.dev/setup"]}).to_string();
        Ok(marks["podsyncer.dev/setup-outcome"] == done)
    })?;
    until_only_the_syncer_runs(operator)
}
