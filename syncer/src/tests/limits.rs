//! What happens when there are too many events, or too many pods for the host's quota.

use std::sync::atomic::{AtomicUsize, Ordering};

use fake_api::Denial;
use serde_json::json;
use translate::json::Json;
use translate::marks::LIMITS_REACHED;

use super::fixture::{Case, job_pod, named, pod};

#[test]
fn flood_of_events_is_cut_short() {
    const FLOOD: usize = 100;
    let case = Case::new();
    case.run(&pod("noisy"));
    case.run(&pod("quiet"));
    let announce = |pod: &str, number: usize, message: &str| {
        let meta = &case.copies.get(pod)["metadata"];
        let subject = json!({"kind": "Pod", "namespace": meta["namespace"], "name": meta["name"], "uid": meta["uid"]});
        let event = json!({"involvedObject": subject, "type": "Normal", "reason": "Announced", "message": message});
        case.host
            .create("events", &named(&format!("announced-{number}"), event));
    };
    for number in 0..FLOOD {
        announce("pods/noisy", number, &format!("number {number}"));
    }
    announce("pods/quiet", FLOOD, "still heard");
    case.until_event("quiet", "still heard");
    case.clock.stays("only a part is relayed", || {
        (25..FLOOD).contains(&case.events("noisy").len())
    });
}

#[test]
fn what_ran_before_sleep_gets_the_quota_first() {
    const QUOTA: usize = 3;
    let mut case = Case::new();
    // The queue would take these names last.
    let ran = ["web-1", "web-2"];
    for name in ran {
        case.run(&pod(name));
    }
    // The state in which a syncer starts if it was replaced while the tenant woke.
    case.crash();
    for name in ran {
        let asleep = json!({"type": "podsyncer.dev/Asleep", "status": "True"});
        case.tenant.append(
            &format!("pods/{name}/status"),
            ["status", "conditions"],
            asleep,
        );
        case.node.remove(name);
    }
    for index in 0..6 {
        case.tenant.create("pods", &pod(&format!("more-{index}")));
    }
    let asked = AtomicUsize::new(0);
    case.host.server.set_policy(move |attempt| {
        let is_new_pod = attempt.resource == "pods" && attempt.is_create;
        let is_over = is_new_pod && asked.fetch_add(1, Ordering::Relaxed) >= QUOTA;
        if is_over {
            Err(Denial::Forbidden("exceeded quota: pods"))
        } else {
            Ok(())
        }
    });

    case.start();
    case.clock
        .until(|| case.host.list("pods").len(), |count| *count == QUOTA);
    for name in ran {
        assert!(
            case.copies.find(&format!("pods/{name}")).is_some(),
            "{name} has lost its room"
        );
    }
}

fn limited_to_one_pod() -> Case {
    Case::with(|options| {
        options.host_limits = [("pods".into(), 1)].into();
    })
}

#[test]
fn finished_pod_frees_its_place_and_the_tenant_sees_the_use() {
    let case = limited_to_one_pod();
    let system = case.tenant.namespace("kube-system");
    let until_shown = |used: &str| {
        system.until("resourcequotas/podsyncer-host", |quota| {
            quota["spec"]["hard"]["host/pods"] == "1"
                && quota["status"]["used"]["host/pods"] == used
        })
    };
    until_shown("0");
    case.run(&job_pod("first"));
    case.tenant.create("pods", &pod("second"));
    case.until_event("second", "limited: pods=1");
    until_shown("1");

    case.node.finish("first");
    case.copies.until_exists("pods/second");
    system.delete("resourcequotas/podsyncer-host");
    let shown = until_shown("1");
    case.clock.stays("nothing more is written", || {
        system.get("resourcequotas/podsyncer-host") == shown
    });
}

#[test]
fn host_shows_a_reached_limit_until_there_is_room() {
    let case = limited_to_one_pod();
    let reached = || {
        let config_maps = case.host.list("configmaps");
        let mark = |it: &serde_json::Value| {
            it["metadata"]["annotations"][LIMITS_REACHED]
                .text()
                .to_owned()
        };
        config_maps.iter().map(mark).collect::<String>()
    };
    case.run(&job_pod("only"));
    case.clock.until(reached, |limits| limits == "pods=1");
    case.node.finish("only");
    case.clock.until(reached, String::is_empty);
}

#[test]
fn dns_starts_on_a_full_quota_but_is_no_way_round_it() {
    let case = limited_to_one_pod();
    case.run(&pod("web"));
    let system = case.tenant.namespace("kube-system");
    system.create("pods", &pod("other"));
    for index in 0..8 {
        let mut dns = pod(&format!("dns-{index}"));
        dns["metadata"]["labels"] = json!({"k8s-app": "kube-dns"});
        system.create("pods", &dns);
    }
    let count = || case.host.list("pods").len();
    case.clock.until(count, |count| *count == 6);
    case.clock.stays("the reserve is bounded", || count() == 6);
    assert!(
        case.host
            .copies_from("kube-system")
            .find("pods/other")
            .is_none()
    );
}
