//! `PODSYNCER_TTL`, `podsyncer.dev/stop-debug` and `debug.maxDuration`.

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::DISTROLESS;
use podsyncer_lab::objects::{Fields, IDLE, app, container, pod, restricted};
use podsyncer_lab::terminal::Terminal;
use podsyncer_lab::{Case, Flavor, Setup, wait};
use serde_json::{Value, json};

use super::{assert_says, configure, debug, kubectl_debug, refusal, until_state};
use crate::ephemeral::enforce_on_host;

tests! {
    Setup::NODE.own_tenant() => [
        operators_limit_outlasts_a_restart_and_a_longer_ttl,
        operator_chooses_what_becomes_of_a_container_that_cannot_be_ended,
        helper_ends_a_debug_container_that_has_no_shell,
    ],
    Setup::NODE.synced() => [
        ttl_ends_a_stubborn_container_and_its_children_and_nothing_else,
        annotation_ends_only_the_containers_that_it_names,
        ttl_ends_a_container_that_has_no_target,
        idle_shell_that_is_process_1_is_hung_up_on,
        long_grace_period_does_not_put_off_a_deadline,
    ],
    Setup::NODE.tenant(Flavor::new("1.21.2", &["--feature-gates=EphemeralContainers=true"])) => [
        tenant_of_1_21_gets_time_limits_early_answers_and_audit_records,
    ],
}

/// It ignores every signal that it can, and has a child in a session of its own.
const STUBBORN: &str = "trap '' TERM HUP INT; setsid sleep 4242 & while :; do sleep 1; done";
/// It leaves a file behind if it gets a signal.
const WITNESS: &str = "trap 'touch /tmp/signalled' TERM HUP INT; while :; do sleep 1 & wait; done";

/// A pod in which a debug container with a time limit finds no container to share processes with.
fn run_unready(case: &Case, name: &str) -> Result<()> {
    let failing = json!({"readinessProbe": {"exec": {"command": ["false"]}}});
    case.create("pods", &pod(name, app().with(failing)))?;
    until_state(case, name, "app", "running").map(drop)
}

fn assert_untouched(case: &Case, containers: &[&str]) -> Result<()> {
    let web = case.get("pods/web")?;
    for name in containers {
        let status = web.container_status(name);
        assert!(
            status["state"]["running"].is_object() && status["restartCount"] == 0,
            "{status}"
        );
        case.kubectl(&[
            "exec",
            "web",
            "-c",
            name,
            "--",
            "test",
            "!",
            "-e",
            "/tmp/signalled",
        ])
        .read()?;
    }
    Ok(())
}

fn ttl_ends_a_stubborn_container_and_its_children_and_nothing_else(case: &Case) -> Result<()> {
    case.run(&pod("web", container("app", WITNESS)))?;
    debug(case, "web", "other", "--target=app", WITNESS)?;
    let warnings = debug(
        case,
        "web",
        "brief",
        "--target=app --env PODSYNCER_TTL=3s",
        STUBBORN,
    )?;
    assert!(!warnings.contains("Warning"), "{warnings}");
    assert_eq!(
        until_state(case, "web", "brief", "terminated")?["exitCode"],
        137
    );
    assert_eq!(
        case.shell("web", "ps | grep -c 'sleep 424[2]' || true")?,
        "0"
    );
    wait::until_contains("brief: its time limit has passed", || case.events("web"))?;
    assert_eq!(
        case.host.get(&case.host_path("pods/web"))?["spec"]["ephemeralContainers"].names(),
        ["other", "brief"]
    );
    assert_untouched(case, &["app", "other"])
}

fn annotation_ends_only_the_containers_that_it_names(case: &Case) -> Result<()> {
    case.run(
        &pod("web", container("app", WITNESS)).with_spec(json!({"shareProcessNamespace": true})),
    )?;
    for (name, script) in [("one", STUBBORN), ("two", STUBBORN), ("other", WITNESS)] {
        debug(case, "web", name, "", script)?;
        until_state(case, "web", name, "running")?;
    }
    let stop = |names: &str| {
        case.kubectl(&[
            "annotate",
            "pod",
            "web",
            &format!("podsyncer.dev/stop-debug={names}"),
        ])
        .finish("")
    };
    assert_says(
        &stop("app")?.stderr,
        &[
            "podsyncer.dev/stop-debug",
            "not a debug container",
            "one, two, other",
        ],
    );
    assert_eq!(stop("one, two")?.code, Some(0));
    for name in ["one", "two"] {
        until_state(case, "web", name, "terminated")?;
    }
    assert_untouched(case, &["app", "other"])
}

fn ttl_ends_a_container_that_has_no_target(case: &Case) -> Result<()> {
    case.run(&pod("web", container("app", WITNESS)))?;
    debug(case, "web", "shell", "--env PODSYNCER_TTL=2s", STUBBORN)?;
    kubectl_debug(case, "web", "sleeper", "--env PODSYNCER_TTL=2s -- sleep 1d").read()?;
    for name in ["shell", "sleeper"] {
        until_state(case, "web", name, "terminated")?;
    }
    assert_untouched(case, &["app"])?;

    // The shell that is process 1 passes on input, the exit code, Ctrl-C and SIGTERM.
    let mut piped = kubectl_debug(case, "web", "piped", "-qi -- sh");
    piped.finish("exit 7\n")?;
    assert_eq!(
        until_state(case, "web", "piped", "terminated")?["exitCode"],
        7
    );
    let terminal = Terminal::open(&kubectl_debug(case, "web", "typed", "-it -- sh"))?;
    terminal.ask("echo $((6 * 7))nd", "42nd")?;
    terminal.enter("echo $((6 * 8))th; sleep 1d")?;
    terminal.shows("48th")?;
    terminal.ask("\x03echo $((6 * 9))th", "54th")?;
    debug(
        case,
        "web",
        "polite",
        "",
        "trap 'exit 5' TERM; echo ready; sleep 1d & wait",
    )?;
    wait::until_contains("ready", || case.logs("web", "polite"))?;
    case.kubectl(&["exec", "web", "-c", "polite", "--", "kill", "1"])
        .finish("")?;
    assert_eq!(
        until_state(case, "web", "polite", "terminated")?["exitCode"],
        5
    );
    Ok(())
}

fn idle_shell_that_is_process_1_is_hung_up_on(case: &Case) -> Result<()> {
    run_unready(case, "web")?;
    let mut terminal = Terminal::open(&kubectl_debug(
        case,
        "web",
        "shell",
        "-it --env PODSYNCER_TTL=3s",
    ))?;
    terminal.shows("may be unable to end this container")?;
    terminal.wait()?;
    until_state(case, "web", "shell", "terminated").map(drop)
}

fn operators_limit_outlasts_a_restart_and_a_longer_ttl(case: &Case) -> Result<()> {
    let syncer = &case.tenant()?.syncer;
    let config = configure(case, "", &[])?;
    case.run(&pod("web", app()))?;
    debug(case, "web", "earlier", "--target=app", STUBBORN)?;
    debug(
        case,
        "web",
        "brief",
        "--target=app --env PODSYNCER_TTL=1h",
        STUBBORN,
    )?;
    for name in ["earlier", "brief"] {
        until_state(case, "web", name, "running")?;
    }
    wait::until_eq("two to be counted", &2.0, || {
        syncer.metric("podsyncer_debug_containers", &[])
    })?;
    wait::until("them to age", || {
        Ok(syncer.metric("podsyncer_oldest_debug_container_age_seconds", &[])? >= 2.0)
    })?;
    let listed: Value = serde_json::from_str(
        &syncer
            .tool(&["pods", "--debugging", "-o", "json", &config])?
            .read()?,
    )?;
    let ends = |name| listed.item("container", name)["endsAt"].is_string();
    assert_eq!(
        (listed.items().len(), ends("earlier"), ends("brief")),
        (2, false, true),
        "{listed}"
    );
    assert_says(
        &syncer.tool(&["pods", "--debugging"])?.read()?,
        &["ENDS IN", "earlier", "lab.test/toolbox:1"],
    );

    configure(case, "debug: {maxDuration: 5s}", &[])?;
    assert_says(
        &debug(
            case,
            "web",
            "long",
            "--target=app --env PODSYNCER_TTL=1h",
            STUBBORN,
        )?,
        &["after 5s"],
    );
    until_started(case, "web", "long")?;
    configure(case, "debug: {maxDuration: 5s}", &[])?;
    for name in ["earlier", "brief", "long"] {
        until_state(case, "web", name, "terminated")?;
    }
    for metric in [
        "podsyncer_debug_containers",
        "podsyncer_oldest_debug_container_age_seconds",
    ] {
        wait::until_eq(metric, &0.0, || syncer.metric(metric, &[]))?;
    }
    Ok(())
}

/// On a busy machine, a short life may be over by the time that this looks.
#[track_caller]
fn until_started(case: &Case, pod: &str, container: &str) -> Result<()> {
    let has_started = |pod: &Value| pod.container_status(container)["containerID"].is_string();
    case.until(&format!("pods/{pod}"), has_started).map(drop)
}

fn helper_ends_a_debug_container_that_has_no_shell(case: &Case) -> Result<()> {
    case.run(&pod("web", container("app", WITNESS)))?;
    let flags = format!("--image={DISTROLESS} --env PODSYNCER_TTL=2s");
    let told = kubectl_debug(case, "web", "bare", &flags)
        .finish("")?
        .stderr;
    assert_says(&told, &["shares the processes of \"app\""]);
    until_state(case, "web", "bare", "terminated")?;
    assert_eq!(
        case.get("pods/web")?["status"]["ephemeralContainerStatuses"].names(),
        ["bare"]
    );
    assert_untouched(case, &["app"])?;
    privileged_one_gets_a_helper_that_apparmor_lets_signal_it(case, &flags)?;

    enforce_on_host(case, "restricted")?;
    case.run(&pod("strict", app().with(restricted(1000))))?;
    kubectl_debug(
        case,
        "strict",
        "bare",
        &format!("{flags} --profile=restricted --env PODSYNCER_INHERIT=user"),
    )
    .read()?;
    until_started(case, "strict", "bare")?;
    until_state(case, "strict", "bare", "terminated")?;
    assert!(
        !stop_helpers(case, "strict")?.is_empty(),
        "it ended by itself"
    );
    Ok(())
}

/// The containers that the syncer has added to a host pod in order to end others.
fn stop_helpers(case: &Case, pod: &str) -> Result<Vec<Value>> {
    let copy = case.host.get(&case.host_path(&format!("pods/{pod}")))?;
    let containers = copy["spec"]["ephemeralContainers"].items().iter();
    let helpers = containers.filter(|it| it["command"][1] == "stop");
    Ok(helpers.cloned().collect())
}

fn privileged_one_gets_a_helper_that_apparmor_lets_signal_it(
    case: &Case,
    flags: &str,
) -> Result<()> {
    configure(case, "podSecurity: privileged", &[])?;
    kubectl_debug(
        case,
        "web",
        "mighty",
        &format!("{flags} --profile=sysadmin"),
    )
    .read()?;
    until_started(case, "web", "mighty")?;
    until_state(case, "web", "mighty", "terminated")?;
    let helpers = stop_helpers(case, "web")?;
    let profiles: Vec<_> = helpers
        .iter()
        .map(|it| it["securityContext"]["appArmorProfile"]["type"].as_str())
        .collect();
    assert_eq!(profiles, [None, Some("Unconfined")]);
    Ok(())
}

fn operator_chooses_what_becomes_of_a_container_that_cannot_be_ended(case: &Case) -> Result<()> {
    // Without a terminal, the image's own shell waits for input for ever, as process 1.
    let flags = "-i --attach=false --env PODSYNCER_TTL=1s";
    run_unready(case, "web")?;
    let warnings = kubectl_debug(case, "web", "stuck", flags)
        .finish("")?
        .stderr;
    assert_says(&warnings, &["may be unable to end", "such as -- sh"]);
    wait::until_contains("DebugContainerNotStopped", || case.events("web"))?;
    until_state(case, "web", "stuck", "running")?;

    configure(case, "debug: {unstoppable: refuse}", &[])?;
    assert_says(
        &refusal(case, "web", flags)?,
        &["the operator requires", "such as -- sh"],
    );

    configure(case, "debug: {unstoppable: evict}", &[])?;
    case.run(&pod("spared", app()))?;
    debug(case, "spared", "brief", "--env PODSYNCER_TTL=1s", IDLE)?;
    run_unready(case, "doomed")?;
    assert_says(
        &kubectl_debug(case, "doomed", "stuck", flags)
            .finish("")?
            .stderr,
        &["the whole pod is evicted"],
    );
    case.until("pods/doomed", |pod| {
        pod["metadata"]["deletionTimestamp"].is_string()
    })?;
    wait::until_contains("DebugContainerEviction", || case.events("doomed"))?;
    until_state(case, "spared", "brief", "terminated")?;
    assert_eq!(
        case.until_ready("spared")?["metadata"]["deletionTimestamp"],
        Value::Null
    );
    Ok(())
}

fn long_grace_period_does_not_put_off_a_deadline(case: &Case) -> Result<()> {
    case.run(&pod(
        "web",
        container("app", STUBBORN.replace("4242", "1d").as_str()),
    ))?;
    debug(
        case,
        "web",
        "brief",
        "--target=app --env PODSYNCER_TTL=8s",
        STUBBORN,
    )?;
    until_state(case, "web", "brief", "running")?;
    case.api.delete_within(&case.path("pods/web"), 100_000)?;
    // A kubelet reports nothing more until the whole pod has stopped.
    wait::until_eq("its processes to go", &"0", || {
        case.shell("web", "ps | grep -c 'sleep 424[2]' || true")
    })
}

fn tenant_of_1_21_gets_time_limits_early_answers_and_audit_records(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    // Today's kubectl no longer speaks this API.
    let add = |container: Value| {
        case.patch(
            "pods/web/ephemeralcontainers",
            &json!([{"op": "add", "path": "/ephemeralContainers/-", "value": container}]),
        )
    };
    let brief = |ttl| {
        container("brief", STUBBORN).with(json!({"env": [{"name": "PODSYNCER_TTL", "value": ttl}]}))
    };
    assert_says(
        &format!("{:?}", add(brief("soon")).err()),
        &["PODSYNCER_TTL", "90m"],
    );
    // On 1.21, this patch conflicts with any status that is written meanwhile.
    for container in [
        brief("2s"),
        container("typo", "").with(json!({"command": ["bsah"]})),
    ] {
        wait::retry("the container to be added", || add(container.clone()))?;
    }
    assert_eq!(
        until_state(case, "web", "brief", "terminated")?["exitCode"],
        137
    );
    assert_says(
        until_state(case, "web", "typo", "terminated")?["message"].text(),
        &["bsah"],
    );
    let record = r#"audit action="debug" outcome="started" user="admin""#;
    wait::until_contains(record, || case.tenant()?.syncer.log()).map(drop)
}
