//! Watches that go silent, reads that fail, a leader that crashes, and a host that meddles.

use std::time::Duration;

use engine::lease::Durations;
use fake_api::Verb;
use serde_json::{Value, json};

use super::fixture::{Case, Fields, is_deleting, is_same, job_pod, pod};
use crate::Options;
use crate::simulation::world::{IDENTITY, LEADER};

/// Takes the cluster's label off one of podsyncer's own host objects, and waits for it to return.
#[track_caller]
fn until_label_is_repaired(case: &Case, object: &str) {
    let label = "podsyncer.dev/cluster";
    case.host
        .patch(object, &json!({}).labelled(json!({label: null})));
    case.host
        .until(object, |it| it["metadata"]["labels"][label].is_string());
}

#[test]
fn silent_watches_are_replaced() {
    let case = Case::new();
    case.run(&job_pod("job"));
    case.tenant.server.silence_watches("pods");
    case.host.server.silence_watches("pods");
    case.tenant.create("pods", &pod("unheard"));
    case.node.finish("job");
    case.clock.pass(1);
    assert_eq!(
        case.copies.find("pods/unheard"),
        None,
        "the tenant's watch is not silent"
    );
    assert_eq!(
        case.tenant.get("pods/job")["status"]["phase"],
        "Running",
        "the host's watch is not silent"
    );

    case.copies.until_exists("pods/unheard");
    case.tenant
        .until("pods/job", |pod| pod["status"]["phase"] == "Succeeded");
}

#[test]
fn orphan_goes_only_after_a_live_read_succeeds() {
    let mut case = Case::new();
    case.run(&pod("orphan"));
    case.crash();
    case.tenant.force_delete("pods/orphan");

    // Lists and watches work, so the cache rightly says that the pod is gone.
    case.tenant.server.set_allowed(Verb::Get, "pods", false);
    case.start();
    case.clock.stays("the orphan lives", || {
        !is_deleting(&case.copies.get("pods/orphan"))
    });
    let failed_reads = [
        r#"cluster="virtual""#,
        r#"verb="get""#,
        r#"result="forbidden""#,
    ];
    assert!(
        case.metric("podsyncer_api_requests_total", &failed_reads) >= 3,
        "no live read was tried"
    );

    case.tenant.server.set_allowed(Verb::Get, "pods", true);
    case.copies.until("pods/orphan", is_deleting);
}

#[test]
fn standby_takes_over_from_a_crash_and_catches_up() {
    let elect = |options: &mut Options| {
        let length = Duration::from_secs(6);
        options.lease_duration = Some(Durations {
            shared: length,
            alone: length,
        });
    };
    let mut case = Case::with(elect);
    case.clock
        .until(|| case.metric("podsyncer_leader", &[]), |leads| *leads == 1);
    let _standby = case.replica(elect);
    for name in ["kept", "lost", "unwanted"] {
        case.run(&pod(name));
    }
    let kept = case.copies.get("pods/kept");
    case.crash();
    case.node.remove("lost");
    case.tenant.force_delete("pods/unwanted");

    case.run(&pod("meanwhile"));
    case.until_gone("pods/lost");
    case.clock.until(
        || case.copies.find("pods/unwanted"),
        |orphan| orphan.as_ref().is_none_or(is_deleting),
    );
    case.clock.stays("the other pod runs on", || {
        is_same(case.copies.find("pods/kept"), &kept)
    });
    until_label_is_repaired(&case, &format!("leases/{LEADER}"));
}

#[test]
fn record_is_repaired() {
    let case = Case::new();
    let record = format!("configmaps/{IDENTITY}");
    until_label_is_repaired(&case, &record);
    case.host.delete(&record);
    case.host.until_exists(&record);
    case.run(&pod("web"));
}

#[test]
fn fight_over_a_label_is_slowed_and_won() {
    const SECONDS: usize = 8;
    let case = Case::new();
    case.run(&pod("web").labelled(json!({"tier": "tenant"})));
    let is_repaired = |pod: &Value| pod["metadata"]["labels"]["tier"] == "tenant";
    let written = || case.writes("pods").len() + case.writes("events").len();
    let before = written();
    for _ in 0..SECONDS * 50 {
        if is_repaired(&case.copies.get("pods/web")) {
            case.copies
                .patch("pods/web", &json!({}).labelled(json!({"tier": "host"})));
        }
        case.clock.sleep(Duration::from_millis(20));
    }
    // Unchecked, there would be fifty writes a second.
    let writes = written() - before;
    assert!(writes <= 15 + SECONDS, "{writes} writes");

    case.copies.until("pods/web", is_repaired);
    assert!(is_repaired(&case.tenant.get("pods/web")));
}
