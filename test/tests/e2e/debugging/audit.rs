//! The audit log, with users' names from admission requests. The chart's test has them from audit
//! events.

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::http::Client;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::objects::{Fields, server};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use super::{assert_says, configure, debug, kubectl_debug, until_state};

tests! {
    Setup::NODE.own_tenant() => [
        each_debug_container_and_stream_is_on_record_from_start_to_end,
        tenants_text_forges_no_record_and_a_missing_webhook_hides_only_the_name,
    ],
}

const ALICE: &str = "--as=alice --as-group=system:masters";

/// The records of what podsyncer did in one container.
fn outcomes(case: &Case, action: &str, container: &str) -> Result<Vec<Value>> {
    let log = case.tenant()?.syncer.log()?;
    let mut records: Vec<Value> = log
        .lines()
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?;
    // A debug container that is slow to reach the host is first on record as requested.
    records.retain(|it| {
        it["action"] == action && it["container"] == container && it["outcome"] != "requested"
    });
    Ok(records)
}

#[track_caller]
fn until_outcomes(
    case: &Case,
    action: &str,
    container: &str,
    wanted: &[&str],
) -> Result<Vec<Value>> {
    wait::retry(&format!("the records of {action} {container}"), || {
        let records = outcomes(case, action, container)?;
        let seen: Vec<_> = records.iter().map(|it| it["outcome"].text()).collect();
        ensure!(seen == wanted, "{seen:?}");
        Ok(records)
    })
}

fn each_debug_container_and_stream_is_on_record_from_start_to_end(case: &Case) -> Result<()> {
    configure(case, "", &["--log-format=json", "--log-level=error"])?;
    let tenant = case.tenant()?;
    let alice = || ALICE.split(' ');
    case.run(&server("web"))?;
    let flags = format!(
        "{ALICE} --target=app -i --attach=false --profile=general --env PODSYNCER_INHERIT=env --env WORD=sesame -- head -n 1"
    );
    kubectl_debug(case, "web", "look", &flags).read()?;
    until_state(case, "web", "look", "running")?;
    case.kubectl(&["attach", "web", "-qi", "-c", "look"])
        .args(alice())
        .finish("sesame\n")?;
    case.kubectl(&["exec", "web", "-i"])
        .args(alice())
        .args(["--", "wc", "-c"])
        .finish(&"sesame".repeat(10_000))?;
    let port = case.sandbox.port()?;
    let mut forward = case.kubectl(&["port-forward", "web", &format!("{port}:8080")]);
    let forward = case.sandbox.spawn(
        &format!("{}-forward", case.namespace),
        forward.args(alice()),
    )?;
    wait::retry("the forwarded port", || Client::local(port)?.get("/"))?;
    // While it is still open.
    assert_eq!(
        until_outcomes(case, "portforward", "", &["started", "connected"])?[1]["port"],
        8080
    );
    drop(forward);

    let pod = format!("{}/web", case.namespace);
    let host_pod = tenant.host_name(&case.namespace, "web");
    let head = r#"["head","-n","1"]"#;
    for (action, container, image, command, wanted) in [
        (
            "debug",
            "look",
            IMAGE,
            head,
            &["added", "started", "ended"][..],
        ),
        ("attach", "look", IMAGE, head, &["started", "ended"]),
        (
            "exec",
            "app",
            IMAGE,
            r#"["wc","-c"]"#,
            &["started", "ended"],
        ),
        (
            "portforward",
            "",
            "",
            "[]",
            &["started", "connected", "ended"],
        ),
    ] {
        for record in until_outcomes(case, action, container, wanted)? {
            let fields =
                ["user", "pod", "host_pod", "image", "command"].map(|it| record[it].text());
            assert_eq!(
                fields,
                ["alice", &pod, &host_pod, image, command],
                "{record}"
            );
            let has_traffic = ["seconds", "bytes_in", "bytes_out"]
                .iter()
                .all(|it| record[it].as_f64() > Some(0.0));
            assert_eq!(
                has_traffic,
                action != "debug" && record["outcome"] == "ended",
                "{record}"
            );
        }
    }
    assert_eq!(outcomes(case, "exec", "app")?[1]["bytes_in"], 60_000);
    let ended = &outcomes(case, "debug", "look")?[2];
    let fields =
        ["target_container", "capabilities", "inherited", "exit_code"].map(|it| ended[it].clone());
    assert_eq!(
        json!(fields),
        json!(["app", "SYS_PTRACE", "env from app", 0])
    );
    for words in [
        "added the debug container look",
        "attached to",
        "ran a command",
        "opened a port-forward",
    ] {
        wait::until_contains(&format!("\"alice\" {words}"), || case.events("web"))?;
    }

    let add = |name: &str, flags: &str| {
        kubectl_debug(case, "web", name, &format!("{ALICE} {flags}")).finish("")
    };
    add("typo", "-- bsah")?;
    add("strong", "--profile=sysadmin")?;
    add(
        "debugger",
        "--copy-to=copy --env PODSYNCER_TTL=1h -- sleep 1d",
    )?;
    for (action, container, wanted, reason) in [
        ("debug", "typo", &["added", "failed"][..], "bsah"),
        ("debug", "strong", &["refused"], "privileged"),
        ("copy", "debugger", &["added", "started"], ""),
    ] {
        let last = until_outcomes(case, action, container, wanted)?
            .pop()
            .unwrap_or_default();
        assert!(
            last["user"] == "alice" && last["reason"].text().contains(reason),
            "{last}"
        );
    }
    assert!(!tenant.syncer.log()?.contains("sesame"));
    Ok(())
}

fn tenants_text_forges_no_record_and_a_missing_webhook_hides_only_the_name(
    case: &Case,
) -> Result<()> {
    let syncer = &case.tenant()?.syncer;
    let forged = "x\n2030-01-01T00:00:00Z  INFO audit action=\"exec\" user=\"mallory\"";
    case.run(&server("web"))?;
    case.kubectl(&["exec", "web", "--", "echo", forged])
        .read()?;

    case.skip_admission()?;
    debug(case, "web", "unseen", "", "true")?;
    case.kubectl(&["exec", "web", "--", "hostname"]).read()?;
    let log = wait::retry("three ends", || {
        let log = syncer.log()?;
        ensure!(log.matches(" outcome=\"ended\"").count() == 3, "{log}");
        Ok(log)
    })?;
    assert!(
        !log.contains("\n2030") && !log.contains("user=\"mallory\""),
        "{log}"
    );
    assert_says(
        log.lines()
            .find(|line| line.contains("container=\"unseen\" image"))
            .unwrap_or_default(),
        &["user=\"unknown\"", IMAGE],
    );
    assert_says(
        log.lines()
            .rfind(|line| line.contains("hostname"))
            .unwrap_or_default(),
        &["caller=", "bytes_out="],
    );

    let kubelet = case.tenant()?.kubelet(None)?;
    assert_eq!(
        kubelet
            .send(
                "POST",
                "/audit",
                &[],
                Some(json!({"items": []}).to_string())
            )?
            .status,
        401
    );
    Ok(())
}
