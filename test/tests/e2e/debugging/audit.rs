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
        each_debug_container_and_stream_gives_one_audit_record,
        tenants_text_forges_no_record_and_a_missing_webhook_hides_only_the_name,
    ],
}

const ALICE: &str = "--as=alice --as-group=system:masters";

fn each_debug_container_and_stream_gives_one_audit_record(case: &Case) -> Result<()> {
    configure(case, "", &["--log-format=json", "--log-level=error"])?;
    let tenant = case.tenant()?;
    let alice = || ALICE.split(' ');
    case.run(&server("web"))?;
    let flags = format!("{ALICE} --target=app -i --attach=false --env WORD=sesame -- head -n 1");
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
    drop(forward);

    let records = wait::retry("four records", || {
        let lines = tenant
            .syncer
            .log()?
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<Vec<Value>, _>>()?;
        let records: Value = lines
            .into_iter()
            .filter(|line| line["message"] == "audit")
            .collect();
        ensure!(records.items().len() == 4, "{records}");
        Ok(records)
    })?;
    for (action, container, image, command) in [
        ("debug", "look", IMAGE, r#"["head","-n","1"]"#),
        ("attach", "look", IMAGE, r#"["head","-n","1"]"#),
        ("exec", "app", IMAGE, r#"["wc","-c"]"#),
        ("portforward", "", "", "[]"),
    ] {
        let record = records.item("action", action);
        let fields = [
            "user",
            "outcome",
            "pod",
            "host_pod",
            "container",
            "image",
            "command",
        ]
        .map(|it| record[it].text());
        let pod = format!("{}/web", case.namespace);
        let host_pod = tenant.host_name(&case.namespace, "web");
        assert_eq!(
            fields,
            [
                "alice", "started", &pod, &host_pod, container, image, command
            ],
            "{record}"
        );
        let has_traffic = ["seconds", "bytes_in", "bytes_out"]
            .iter()
            .all(|it| record[it].as_f64() > Some(0.0));
        assert_eq!(has_traffic, action != "debug", "{record}");
    }
    assert!(
        records.item("action", "exec")["bytes_in"].as_u64() > Some(60_000),
        "{records}"
    );
    wait::stays("there is no fifth", || {
        Ok(tenant.syncer.log()?.matches("\"audit\"").count() == 4)
    })?;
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
    let log = wait::retry("three records", || {
        let log = syncer.log()?;
        ensure!(
            log.lines()
                .filter(|line| line.contains(" audit action="))
                .count()
                == 3,
            "{log}"
        );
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
            .find(|line| line.contains("hostname"))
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
