//! Pod security levels.

use serde_json::{Value, json};
use translate::config::Level;

use super::fixture::{Case, Fields, IMAGE, NAMESPACE, container, debuggers, pod, pod_of};

fn secured(name: &str, context: &Value) -> Value {
    container(name).with(json!({"securityContext": context}))
}

/// Checks that policy refuses a pod for the sake of `field`: at admission, and on the way to the
/// host if that is skipped.
#[track_caller]
fn assert_refused(case: &Case, pod: &Value, field: &str) {
    let name = pod["metadata"]["name"].text();
    let refusal = case.tenant.try_create("pods", pod).unwrap_err().message;
    assert!(refusal.contains(field), "{refusal}");
    case.tenant.unreviewed().create("pods", pod);
    case.until_told(name, "PolicyRefused", field);
    case.copies.stays_absent(&format!("pods/{name}"));
}

#[track_caller]
fn until_debugger_refused(case: &Case, name: &str, field: &str) {
    let field = format!("spec.ephemeralContainers[{name}].securityContext.{field}");
    let says_why = |pod: &Value| {
        pod.container_status(name)["state"]["terminated"]["message"]
            .text()
            .contains(&field)
    };
    case.tenant.until("pods/web", says_why);
    case.until_warned("web", "PolicyRefused", &field);
}

#[test]
fn baseline_level_refuses_by_field_whatever_the_namespace_says() {
    let case = Case::new();
    let lenient = json!({"pod-security.kubernetes.io/enforce": "privileged"});
    let marks = json!({"metadata": {"labels": lenient, "annotations": lenient}});
    case.tenant
        .patch(&format!("namespaces/{NAMESPACE}"), &marks);
    case.clock.pass(1);

    let privileged = |name| secured(name, &json!({"privileged": true}));
    let capable =
        |name, capability: &str| secured(name, &json!({"capabilities": {"add": [capability]}}));
    for (name, spec, field) in [
        ("network", json!({"hostNetwork": true}), "spec.hostNetwork"),
        (
            "path",
            json!({"volumes": [{"name": "disk", "hostPath": {"path": "/tmp"}}]}),
            "spec.volumes[disk].hostPath",
        ),
        (
            "main",
            json!({"containers": [capable("app", "SYS_ADMIN")]}),
            "containers[app].securityContext.capabilities",
        ),
        (
            "init",
            json!({"initContainers": [privileged("init")]}),
            "initContainers[init].securityContext.privileged",
        ),
    ] {
        assert_refused(&case, &pod(name).with_spec(spec), field);
    }

    case.run(&pod_of("web", capable("app", "SYS_PTRACE")));
    case.tenant
        .unreviewed()
        .debug("web", privileged("sysadmin"));
    case.tenant
        .unreviewed()
        .debug("web", capable("general", "SYS_PTRACE"));
    until_debugger_refused(&case, "sysadmin", "privileged");
    case.copies
        .until("pods/web", |pod| debuggers(pod) == ["general"]);
}

#[test]
fn restricted_level_applies_to_new_code_outside_exempt_namespaces() {
    const NON_ROOT: &str = "spec.containers[app].securityContext.runAsNonRoot";
    let mut case = Case::new();
    case.run(&pod("web"));
    let before = case.copies.get("pods/web");
    case.start_with(|options| {
        options.config.pod_security = Level::Restricted;
        options.config.exempt_namespaces = vec!["exempt".into()];
    });

    assert_refused(&case, &pod("plain"), NON_ROOT);
    let confined = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    case.run(&pod_of("confined", secured("app", &confined)));
    case.tenant.debug("confined", secured("shell", &confined));
    case.copies
        .until("pods/confined", |pod| debuggers(pod) == ["shell"]);
    case.run_in(
        "exempt",
        &pod_of("agent", secured("app", &json!({"privileged": true}))),
    );

    // The pod from before keeps running and can be relabelled, but gets no new image or debug
    // container.
    let image = json!({"spec": {"containers": [{"name": "app", "image": "other:1"}]}});
    case.tenant
        .unreviewed()
        .patch("pods/web", &image.labelled(json!({"tier": "front"})));
    case.until_told("web", "PolicyRefused", NON_ROOT);
    case.tenant.unreviewed().debug("web", container("plain"));
    until_debugger_refused(&case, "plain", "runAsNonRoot");
    case.copies.until("pods/web", |pod| {
        pod["metadata"]["labels"]["tier"] == "front"
    });
    case.clock.stays("the host pod runs no new code", || {
        let now = case.copies.get("pods/web");
        now["metadata"]["uid"] == before["metadata"]["uid"]
            && now["spec"]["containers"][0]["image"] == IMAGE
            && debuggers(&now).is_empty()
    });
}
