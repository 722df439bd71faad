//! What happens when there are too many events, or too many pods for the host's quota.

use std::sync::atomic::{AtomicUsize, Ordering};

use fake_api::Denial;
use serde_json::json;

use super::fixture::{Case, named, pod};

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
