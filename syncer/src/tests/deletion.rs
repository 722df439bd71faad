//! Pods end, whichever side ends them.

use serde_json::Value;

use super::fixture::{Case, is_deleting, job_pod, pod};

#[test]
fn lost_pod_fails_and_is_never_started_again() {
    let case = Case::new();
    case.run(&pod("web"));
    case.node.remove("web");
    case.tenant.until_gone("pods/web");
    let writes = case.tenant.server.writes();
    let removal = writes
        .iter()
        .find(|write| write.resource == "pods" && write.after.is_none())
        .unwrap();
    let last: &Value = removal.before.as_ref().unwrap();
    assert_eq!(
        last["status"]["phase"], "Failed",
        "a Job would wait for this pod for ever"
    );
    case.clock
        .stays("it was created once", || case.creations("web") == 1);
}

#[test]
fn finished_pod_keeps_its_result_without_its_host_pod() {
    let case = Case::new();
    case.run(&job_pod("once"));
    case.node.finish("once");
    let finished = case
        .tenant
        .until("pods/once", |pod| pod["status"]["phase"] == "Succeeded");
    case.copies.delete("pods/once");
    case.clock
        .stays("the result is kept, and nothing runs", || {
            case.tenant.get("pods/once")["status"] == finished["status"]
                && case.copies.find("pods/once").is_none()
        });
}

#[test]
fn lost_pod_that_never_started_is_created_again() {
    let case = Case::new();
    let created = case.tenant.create("pods", &pod("web"));
    let first = case.copies.until_exists("pods/web");
    case.copies.delete("pods/web");
    case.copies.until("pods/web", |pod| {
        pod["metadata"]["uid"] != first["metadata"]["uid"]
    });
    assert_eq!(
        case.tenant.get("pods/web")["metadata"]["uid"],
        created["metadata"]["uid"]
    );
}

#[test]
fn restarted_syncer_catches_up_on_what_it_missed() {
    let mut case = Case::new();
    for name in ["kept", "dropped", "lost"] {
        case.run(&pod(name));
    }
    let kept = case.copies.get("pods/kept");
    case.crash();
    case.tenant.force_delete("pods/dropped");
    case.node.remove("lost");
    case.tenant.create("pods", &pod("added"));

    case.start();
    case.copies.until_exists("pods/added");
    case.until_gone("pods/lost");
    case.clock.until(
        || case.copies.find("pods/dropped"),
        |orphan| orphan.as_ref().is_none_or(is_deleting),
    );
    case.clock.stays("the lost pod was created once", || {
        case.creations("lost") == 1
    });
    assert_eq!(case.copies.get("pods/kept"), kept);
}
