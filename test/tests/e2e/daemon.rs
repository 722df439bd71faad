//! The syncer as its operator sees it: writes, metrics, logs, readiness, start and stop.

use std::fs;

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, app, pod};
use podsyncer_lab::tenant::everything;
use podsyncer_lab::{Case, ControlPlane, Flavor, Setup, wait};
use serde_json::{Value, json};

tests! {
    Setup::private_host(Flavor::CURRENT) => [unreachable_host_is_named_until_it_is_back],
    Setup::PLAYED.own_tenant() => [
        unreachable_virtual_server_is_named_until_it_is_back,
        missing_host_permission_is_named_until_it_is_granted,
        pod_takes_five_writes_and_a_settled_cluster_none,
        logs_are_json_on_request_and_obey_the_level,
        settings_can_come_from_the_environment,
    ],
    Setup::PLAYED.synced() => [metrics_cover_the_work_without_naming_pods, bad_flag_or_kubeconfig_gets_one_line],
}

/// Waits until the syncer of the test's own tenant has written nothing for as long as
/// [`wait::stays`] looks.
#[track_caller]
pub fn settles(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    wait::retry("the writes to stop", || {
        let before = tenant.writes()?;
        wait::stays(&format!("no write follows {:?}", before.last()), || {
            Ok(tenant.writes()? == before)
        })
    })
}

/// Waits until `/readyz` answers 503 with all of `words`, while `/healthz` answers 200.
#[track_caller]
pub fn until_unready(case: &Case, words: &[&str]) -> Result<()> {
    let syncer = &case.tenant()?.syncer;
    syncer
        .process()?
        .until_up(&format!("/readyz to name {words:?}"), || {
            let reply = syncer.get("/readyz")?;
            ensure!(
                reply.status == 503 && words.iter().all(|word| reply.body.contains(word)),
                "{reply:?}"
            );
            Ok(())
        })?;
    assert_eq!(syncer.get("/healthz")?.status, 200);
    Ok(())
}

fn rides_out_an_outage(case: &Case, plane: &ControlPlane, side: &str) -> Result<()> {
    let syncer = &case.tenant()?.syncer;
    case.run(&pod("before", app()))?;
    let before = case.host.get(&case.host_path("pods/before"))?;

    plane.kill();
    until_unready(case, &[side, "refused"])?;
    assert_eq!(syncer.stop()?.code(), Some(0));
    syncer.launch(&[])?;
    until_unready(case, &[side, "refused"])?;

    plane.restart()?;
    syncer.until_ready()?;
    case.run(&pod("after", app()))?;
    assert_eq!(case.on_host("pods/before")?, Some(before));
    Ok(())
}

fn unreachable_host_is_named_until_it_is_back(case: &Case) -> Result<()> {
    rides_out_an_outage(case, &case.tenant()?.host, "host")
}

fn unreachable_virtual_server_is_named_until_it_is_back(case: &Case) -> Result<()> {
    rides_out_an_outage(case, &case.tenant()?.plane, "virtual")
}

fn missing_host_permission_is_named_until_it_is_granted(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    tenant.syncer.kill();
    tenant.grant(&json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "create", "update", "patch", "delete"]},
        {"apiGroups": ["*"], "resources": ["configmaps", "secrets"], "verbs": ["list", "watch"]},
    ]))?;
    wait::until("the Role to shrink", || Ok(!tenant.may("list", "pods")?))?;
    tenant.syncer.launch(&[])?;
    until_unready(case, &["host", "list", "pods"])?;

    tenant.grant(&everything())?;
    tenant.syncer.until_ready()?;
    case.run(&pod("web", app())).map(drop)
}

fn pod_takes_five_writes_and_a_settled_cluster_none(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    // The first pod also pays for the Node and for its namespace's CA bundle.
    case.run(&pod("first", app()))?;
    settles(case)?;
    let before = tenant.writes()?;

    case.run(&pod("second", app()))?;
    settles(case)?;
    let after = tenant.writes()?;
    let mut actions: Vec<_> = after.iter().map(|write| write.action.as_str()).collect();
    for write in &before {
        actions
            .iter()
            .position(|action| *action == write.action)
            .map(|index| actions.remove(index));
    }
    actions.sort_unstable();
    let five = [
        "create pods",
        "create pods/binding",
        "create secrets",
        "create serviceaccounts/token",
        "patch pods/status",
    ];
    assert_eq!(actions, five);

    assert_eq!(tenant.syncer.stop()?.code(), Some(0));
    tenant.syncer.start(&[])?;
    settles(case)?;
    assert_eq!(tenant.writes()?, after, "a restart wrote something");
    Ok(())
}

fn logs_are_json_on_request_and_obey_the_level(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let syncer = &tenant.syncer;
    let entries = || {
        syncer
            .log()?
            .lines()
            .map(|line| Ok(serde_json::from_str(line)?))
            .collect::<Result<Vec<Value>>>()
    };
    let level = |entry: &Value| entry["level"].text().to_lowercase();

    syncer.start(&["--log-format=json", "--log-level=debug"])?;
    case.run(&pod("logged", app()))?;
    assert_eq!(syncer.stop()?.code(), Some(0));
    let all = entries()?;
    assert!(all.iter().all(|entry| !level(entry).is_empty()), "{all:?}");
    assert!(
        all.iter().any(|entry| entry.to_string().contains("logged")),
        "{all:?}"
    );
    assert!(
        ["debug", "info"]
            .iter()
            .all(|wanted| all.iter().any(|entry| level(entry) == *wanted)),
        "{all:?}"
    );

    // A missing permission gives it an error to log.
    tenant.grant(
        &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch", "create", "patch"]}]),
    )?;
    wait::until("the Role to shrink", || Ok(!tenant.may("delete", "pods")?))?;
    syncer.launch(&["--log-format=json", "--log-level=error"])?;
    wait::until_contains("a host permission is missing", || syncer.log())?;
    tenant.grant(&everything())?;
    syncer.until_ready()?;
    case.run(&pod("unlogged", app()))?;
    assert_eq!(syncer.stop()?.code(), Some(0));
    let errors = entries()?;
    assert!(
        errors.iter().all(|entry| level(entry) == "error"),
        "{errors:?}"
    );
    Ok(())
}

fn settings_can_come_from_the_environment(case: &Case) -> Result<()> {
    let syncer = &case.tenant()?.syncer;
    syncer.kill();
    let with_flags = syncer.command(&[])?;
    let words: Vec<_> = with_flags
        .get_args()
        .skip(1)
        .map(|word| word.to_string_lossy())
        .collect();
    let mut command = std::process::Command::new(with_flags.get_program());
    for pair in words.chunks(2) {
        command.env(
            format!("PODSYNCER{}", pair[0][1..].replace('-', "_").to_uppercase()),
            &*pair[1],
        );
    }
    let process = case.sandbox.spawn(
        &format!("{}-environment", case.namespace),
        command.arg("run"),
    )?;
    process.until_up("podsyncer", || syncer.get("/healthz").map(drop))?;
    case.run(&pod("web", app()))?;
    assert_eq!(process.terminate()?.code(), Some(0));
    Ok(())
}

fn metrics_cover_the_work_without_naming_pods(case: &Case) -> Result<()> {
    case.run(&pod("measured", app()))?;
    let syncer = &case.tenant()?.syncer;
    for (name, labels) in [
        (
            "podsyncer_sync_duration_seconds_count",
            &["kind=", r#"direction="down""#][..],
        ),
        (
            "podsyncer_sync_duration_seconds_count",
            &["kind=", r#"direction="up""#],
        ),
        (
            "podsyncer_api_requests_total",
            &[r#"cluster="host""#, "verb=", "result="],
        ),
        (
            "podsyncer_api_requests_total",
            &[r#"cluster="virtual""#, "verb=", "result="],
        ),
        ("process_resident_memory_bytes", &[]),
    ] {
        wait::until(&format!("{name}{labels:?} to be counted"), || {
            Ok(syncer.metric(name, labels)? > 0.0)
        })?;
    }
    let page = syncer.get("/metrics")?.body;
    for series in [
        "podsyncer_sync_duration_seconds_bucket{",
        "podsyncer_queue_depth{priority=",
        "process_cpu_seconds_total ",
    ] {
        assert!(
            page.lines().any(|line| line.starts_with(series)),
            "no {series} in:\n{page}"
        );
    }
    assert!(
        !page.contains("measured") && !page.contains(&case.namespace),
        "{page}"
    );
    Ok(())
}

fn bad_flag_or_kubeconfig_gets_one_line(case: &Case) -> Result<()> {
    let directory = case.sandbox.state(&case.namespace)?;
    fs::write(directory.join("garbled"), "clusters: [\n  {name: }}\n")?;
    fs::write(
        directory.join("contextless"),
        "apiVersion: v1\nkind: Config\n",
    )?;
    for (argument, named) in [
        ("--no-such-flag", "--no-such-flag"),
        ("--name=Not_A_Label", "--name"),
        ("--kubelet-port=70000", "--kubelet-port"),
        ("--metrics-address=nowhere", "--metrics-address"),
        ("--log-format=xml", "--log-format"),
        ("--virtual-kubeconfig=absent", "absent"),
        ("--virtual-kubeconfig=contextless", "contextless"),
        ("--host-kubeconfig=garbled", "garbled"),
    ] {
        let failure = case
            .tenant()?
            .syncer
            .command(&[argument])?
            .current_dir(&directory)
            .finish("")?;
        assert!(matches!(failure.code, Some(1..)), "{argument}: {failure:?}");
        assert!(
            failure.stderr.lines().count() == 1 && failure.stderr.contains(named),
            "{argument}: {failure:?}"
        );
    }
    Ok(())
}
