//! What the chart's default policies do to real packets.

use anyhow::{Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::network::in_url;
use podsyncer_lab::objects::{Fields, IDLE, app, container, named, pod, service};
use podsyncer_lab::{Case, wait};
use serde_json::{Value, json};

use super::user::User;
use super::{NAMESPACE, SECOND_NAMESPACE};

/// curl's exit codes. A port on which nothing listens would give a third.
const ANSWERED: &str = "0";
const DROPPED: &str = "28";

/// Prints curl's exit code for each place, in order. They are tried at once.
fn script(places: &[String]) -> String {
    let tries = (places.iter().enumerate())
        .map(|(n, place)| format!("curl -s -o /dev/null --connect-timeout 2 {place} & p{n}=$!; "));
    let codes = (0..places.len()).map(|n| format!("wait $p{n}; echo $?; "));
    tries.chain(codes).collect()
}

fn codes(mut exec: std::process::Command, places: &[String]) -> Result<Vec<String>> {
    let said = exec.args(["--", "sh", "-c", &script(places)]).read()?;
    Ok(said.lines().map(Into::into).collect())
}

fn from_web(user: &User, places: &[String]) -> Result<Vec<String>> {
    codes(user.kubectl(&["exec", "web"]), places)
}

fn at(pod: &Value, port: u16) -> String {
    format!("{}:{port}", in_url(pod["status"]["podIP"].text()))
}

fn syncer(case: &Case, namespace: &str) -> Result<Value> {
    let path = "pods?labelSelector=podsyncer.dev/component%3Dsyncer";
    let mut pods = case.host.list(&namespaced(namespace, path))?;
    pods.retain(|pod| pod.condition("Ready")["status"] == "True");
    Ok(pods.pop().unwrap_or_default())
}

/// Each tenant has a pod `web` that serves on port 8080.
pub fn tenants_are_apart_but_for_what_they_expose(first: &User, second: &User) -> Result<()> {
    let case = first.case;
    for (user, other, namespace) in [
        (first, second, SECOND_NAMESPACE),
        (second, first, NAMESPACE),
    ] {
        wait::until_eq("no way to the other tenant", &[DROPPED; 2], || {
            let metrics = at(&syncer(case, namespace)?, 8080);
            from_web(user, &[at(&other.get("pods/web")?, 8080), metrics])
        })?;
    }

    let serve = format!("httpd -p 8080; httpd -p 9090; {IDLE}");
    second.run(pod("shop", container("app", &serve)).labelled(json!({"app": "shop"})))?;
    let shop = second.get("pods/shop")?;
    let ports = [at(&shop, 8080), at(&shop, 9090)];
    wait::until_eq("a way to its own pod", &[ANSWERED; 2], || {
        from_web(second, &ports)
    })?;

    let exposed = json!({"type": "NodePort", "selector": {"app": "shop"}});
    second.apply("Service", service("shop", exposed))?;
    // What the node itself sends passes any policy.
    case.host.create_namespace(&case.namespace)?;
    case.host.post(
        &namespaced(&case.namespace, "pods"),
        &pod("outsider", app()),
    )?;
    let from_outside = |places: &[String]| {
        let mut exec = case.host.kubectl();
        exec.args(["exec", "outsider", "--namespace", &case.namespace]);
        codes(exec, places)
    };
    let outside = || {
        let copy = case.host.get(&namespaced(
            SECOND_NAMESPACE,
            "services/shop-x-default-x-other",
        ))?;
        let node = in_url(&case.sandbox.address().to_string());
        let node_port = format!("{node}:{}", copy["spec"]["ports"][0]["nodePort"]);
        let metrics = at(&syncer(case, SECOND_NAMESPACE)?, 8080);
        from_outside(&[node_port, at(&shop, 9090), metrics])
    };
    wait::until_eq(
        "the exposed port and the metrics alone",
        &[ANSWERED, DROPPED, ANSWERED],
        outside,
    )?;

    let spec = json!({"podSelector": {"matchLabels": {"app": "shop"}}, "ingress": [{"ports": [{"port": 8080}]}]});
    let policy = named(
        "shop",
        json!({"apiVersion": "networking.k8s.io/v1", "spec": spec}),
    );
    second.apply("NetworkPolicy", policy)?;
    wait::until_eq("the tenant's policy to count", &[ANSWERED, DROPPED], || {
        from_web(second, &ports)
    })?;
    // Only the exec is tried again: its syncer may be replaced meanwhile.
    let others = [at(&shop, 9090), at(&second.get("pods/web")?, 8080)];
    let seen = wait::retry("an exec", || from_web(first, &others))?;
    ensure!(seen == [DROPPED; 2], "{seen:?}");
    case.host
        .delete_within(&namespaced(&case.namespace, "pods/outsider"), 0)
        .map(drop)
}
