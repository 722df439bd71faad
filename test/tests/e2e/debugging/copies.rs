//! `kubectl debug --copy-to`: holding, inheriting and the time limit.

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::{DISTROLESS, IMAGE};
use podsyncer_lab::objects::{Fields, IDLE, app, container, named, pod, service};
use podsyncer_lab::terminal::Terminal;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::json;

use super::{assert_says, debug, kubectl_debug, refusal, until_state};

tests! {
    Setup::NODE.synced() => [
        finished_job_is_held_until_its_command_is_asked_for,
        crash_loop_gets_advice_that_works,
        copy_takes_its_namespaces_options_and_is_deleted_at_its_limit,
    ],
}

const HOLD: &str = "--copy-to=held --env PODSYNCER_HOLD=all";

fn exec(case: &Case, container: &str, command: &[&str]) -> std::process::Command {
    let mut exec = case.kubectl(&["exec", "held", "-c", container, "--"]);
    exec.args(command);
    exec
}

fn finished_job_is_held_until_its_command_is_asked_for(case: &Case) -> Result<()> {
    let variables = json!({"env": [{"name": "TABLE", "value": "orders"}]});
    let job = container("app", "echo dropped $(TABLE) $0").with(variables);
    let job = job.with(json!({"args": ["now"], "livenessProbe": {"exec": {"command": ["false"]}, "periodSeconds": 1}}));
    let spec = json!({"restartPolicy": "Never", "initContainers": [container("migrate", "echo migrated")]});
    case.create(
        "pods",
        &pod("job", job)
            .labelled(json!({"app": "job"}))
            .with_spec(spec),
    )?;
    case.create(
        "services",
        &service("job", json!({"selector": {"app": "job"}})),
    )?;
    case.until("pods/job", |pod| pod["status"]["phase"] == "Succeeded")?;
    assert_says(
        &refusal(case, "job", "")?,
        &[
            "--copy-to=NAME --env PODSYNCER_HOLD=all",
            "runs the pod's commands again",
        ],
    );
    let unknown = kubectl_debug(
        case,
        "job",
        "debugger",
        "--copy-to=held --env PODSYNCER_HOLD=ap",
    )
    .finish("")?;
    assert_says(&unknown.stderr, &["no container \"ap\"", "migrate, app"]);

    let keeping = format!("{HOLD} --keep-labels --keep-liveness");
    let told = debug(case, "job", "debugger", &keeping, IDLE)?;
    assert_says(
        &told,
        &[
            "holding migrate, app",
            "kubectl exec -it held -c migrate -- /.podsyncer/run",
        ],
    );
    for name in ["app", "debugger"] {
        until_state(case, "held", name, "running")?;
    }
    assert_eq!(
        exec(case, "migrate", &["/.podsyncer/run"]).read()?,
        "migrated\n"
    );
    assert_eq!(
        exec(case, "app", &["/.podsyncer/run"]).read()?,
        "dropped orders now\n"
    );
    let traced = Terminal::open(&exec(case, "app", &["/.podsyncer/run", "--traced"]))?;
    traced.shows("strace -f -p ")?;

    wait::stays("it waits, and takes no traffic", || {
        let held = case.get("pods/held")?;
        let app = held.container_status("app");
        Ok(held.condition("Ready")["status"] == "False"
            && app["restartCount"] == 0
            && app["state"]["running"].is_object())
    })?;
    let slices = case.api.list(&case.path("endpointslices"))?;
    assert_eq!(slices[0]["endpoints"][0]["conditions"]["ready"], false);
    assert!(!(case.logs("held", "app")? + &traced.screen()).contains("dropped"));
    Ok(())
}

fn crash_loop_gets_advice_that_works(case: &Case) -> Result<()> {
    case.create(
        "configmaps",
        &named("settings", json!({"data": {"app.conf": "port=eighty"}})),
    )?;
    let mount = json!({"name": "settings", "mountPath": "/etc/app.conf", "subPath": "app.conf"});
    let setup = json!({
        "name": "setup", "image": DISTROLESS, "args": ["httpd", "-p", "eighty"], "volumeMounts": [mount],
        "env": [{"name": "STEP", "value": "setup"}],
    });
    let spec = json!({"initContainers": [setup], "volumes": [{"name": "settings", "configMap": {"name": "settings"}}]});
    case.create("pods", &pod("web", app()).with_spec(spec))?;
    case.until("pods/web", |pod| {
        pod["status"]["initContainerStatuses"][0]["state"]["waiting"]["reason"]
            == "CrashLoopBackOff"
    })?;

    let told = debug(
        case,
        "web",
        "look",
        "--env PODSYNCER_INHERIT=all",
        "echo $STEP",
    )?;
    assert_says(
        &told,
        &[
            "/etc/app.conf is not mounted",
            "--copy-to=NAME --env PODSYNCER_HOLD=all",
        ],
    );
    let advice = told.replace("no --target", "");
    assert!(!advice.contains("--target"), "{told}");
    wait::until_eq("the stuck container's variable", &"setup\n", || {
        case.logs("web", "look")
    })?;
    assert_says(
        &refusal(case, "web", "--env PODSYNCER_HOLD=all")?,
        &["add --copy-to=NAME"],
    );

    let flags = "--copy-to=held --env PODSYNCER_HOLD=setup --env PODSYNCER_INHERIT=env,mounts";
    let script = format!("echo $STEP; cat /etc/app.conf; echo; {IDLE}");
    assert_says(
        &debug(case, "web", "debugger", flags, &script)?,
        &["holding setup, app"],
    );
    wait::until_eq(
        "what the debugger inherits",
        &"setup\nport=eighty\n",
        || case.logs("held", "debugger"),
    )?;
    assert_eq!(
        exec(case, "setup", &["sh", "-c", "cat /etc/app.conf"]).read()?,
        "port=eighty"
    );
    // The lab has no registry.
    let said = exec(case, "setup", &["/.podsyncer/run"]).finish("")?.stderr;
    assert_says(
        &said,
        &["only the image knows", "run: /.podsyncer/run PROGRAM"],
    );
    let said = exec(case, "setup", &["/.podsyncer/run", "httpd", "-p", "eighty"]).finish("")?;
    assert_says(&said.stderr, &["eighty"]);
    Ok(())
}

fn copy_takes_its_namespaces_options_and_is_deleted_at_its_limit(case: &Case) -> Result<()> {
    case.run(&pod(
        "web",
        app().with(json!({"env": [{"name": "MODE", "value": "live"}]})),
    ))?;
    let annotate = |pair: &str| {
        case.kubectl(&[
            "annotate",
            "--overwrite",
            "namespace",
            &case.namespace,
            pair,
        ])
        .finish("")
    };
    assert_says(
        &annotate("podsyncer.dev/debug-ttl=soon")?.stderr,
        &["Warning", "debug-ttl", "soon"],
    );
    assert_says(
        &refusal(case, "web", "")?,
        &["podsyncer.dev/debug-ttl", "\"soon\""],
    );
    annotate("podsyncer.dev/debug-ttl=2d")?;
    annotate("podsyncer.dev/debug-inherit=env")?;

    // With kubectl's own name for the container, and no option.
    let mut copy = case.kubectl(&[
        "debug",
        "web",
        "--copy-to=copy",
        "--profile=baseline",
        "--image",
        IMAGE,
    ]);
    let answer = copy
        .args(["-qi", "--", "sh"])
        .finish("echo $MODE $PODSYNCER_TTL\n")?;
    assert_eq!(answer.stdout, "live 2d\n", "{answer:?}");
    let bare = super::output(
        case,
        "web",
        "bare",
        "--env PODSYNCER_INHERIT=none",
        "echo [$MODE]",
    )?;
    assert_eq!(bare.1, "[]");

    debug(
        case,
        "web",
        "debugger",
        "--copy-to=brief --env PODSYNCER_TTL=3s",
        IDLE,
    )?;
    case.until_gone("pods/brief")?;
    wait::until_contains("DebugCopyExpired", || case.events("brief"))?;
    for name in ["web", "copy"] {
        assert!(case.get(&format!("pods/{name}"))?["metadata"]["deletionTimestamp"].is_null());
    }
    Ok(())
}
