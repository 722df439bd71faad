//! Who may use the kubelet endpoint, and for what.

use anyhow::Result;
use podsyncer_lab::http::Client;
use podsyncer_lab::objects::{Fields, IDLE, app, container, named, pod};
use podsyncer_lab::pki::Authority;
use podsyncer_lab::plane::MASTERS;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::json;

tests! {
    Setup::NODE.synced() => [
        certificate_must_be_trusted_and_its_user_authorized,
        bearer_token_must_be_valid_and_its_user_authorized,
        container_that_the_host_added_is_out_of_reach,
        impersonation_headers_do_not_reach_the_host,
    ],
    Setup::PLAYED.synced() => [other_kubelet_paths_are_refused, unknown_pod_is_reported_by_its_virtual_name],
}

fn administrator(case: &Case) -> Result<Client> {
    let tenant = case.tenant()?;
    tenant.kubelet(Some(
        &tenant
            .plane
            .authority
            .client("administrator", Some(MASTERS))?,
    ))
}

/// Runs a pod that logs the word "private", and returns the kubelet's path of that log.
fn private_log(case: &Case) -> Result<String> {
    case.run(&pod(
        "web",
        container("app", &format!("echo private; {IDLE}")),
    ))?;
    wait::until_contains("private", || case.logs("web", "app"))?;
    Ok(format!("/containerLogs/{}/web/app", case.namespace))
}

fn certificate_must_be_trusted_and_its_user_authorized(case: &Case) -> Result<()> {
    let log = private_log(case)?;
    let tenant = case.tenant()?;
    assert_eq!(administrator(case)?.get(&log)?.body, "private\n");
    assert_eq!(tenant.kubelet(None)?.get(&log)?.status, 401);
    assert_eq!(
        tenant
            .kubelet(Some(&tenant.plane.authority.client("nobody", None)?))?
            .get(&log)?
            .status,
        403
    );

    let namesake = Authority::new("virtual")?;
    for authority in [&tenant.host.authority, &namesake] {
        // Ending the handshake is as good a refusal as a 401.
        let reply = tenant
            .kubelet(Some(&authority.client("administrator", Some(MASTERS))?))?
            .get(&log);
        assert!(
            reply.as_ref().map_or(true, |reply| reply.status == 401),
            "{reply:?}"
        );
    }
    Ok(())
}

fn bearer_token_must_be_valid_and_its_user_authorized(case: &Case) -> Result<()> {
    let log = private_log(case)?;
    let kubelet = case.tenant()?.kubelet(None)?;
    let get = |token: &str| {
        kubelet.send(
            "GET",
            &log,
            &[("Authorization", &format!("Bearer {token}"))],
            None,
        )
    };
    let token_of = |account: &str| {
        case.create("serviceaccounts", &named(account, json!({})))?;
        anyhow::Ok(case.create(&format!("serviceaccounts/{account}/token"), &json!({}))?["status"]["token"].take())
    };
    let binding = json!({
        "roleRef": {"kind": "ClusterRole", "name": "system:kubelet-api-admin"},
        "subjects": [{"kind": "ServiceAccount", "namespace": case.namespace, "name": "monitor"}],
    });
    case.api.post(
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
        &named(&case.namespace, binding),
    )?;

    let monitor = token_of("monitor")?;
    let nobody = token_of("nobody")?;
    wait::until_eq("the log", &"private\n", || Ok(get(monitor.text())?.body))?;
    assert_eq!(get(nobody.text())?.status, 403);
    assert_eq!(get("not-a-token")?.status, 401);
    Ok(())
}

fn container_that_the_host_added_is_out_of_reach(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let path = case.host_path("pods/web");
    let sidecar = container("sidecar", &format!("echo for the operator; {IDLE}"));
    case.host.patch(
        &format!("{path}/ephemeralcontainers"),
        &json!({"spec": {"ephemeralContainers": [sidecar]}}),
    )?;
    wait::until_contains("for the operator", || {
        case.host.text(&format!("{path}/log?container=sidecar"))
    })?;

    let kubelet = administrator(case)?;
    let upgrade = [
        ("Connection", "Upgrade"),
        ("Upgrade", "SPDY/3.1"),
        ("X-Stream-Protocol-Version", "v4.channel.k8s.io"),
    ];
    let web = format!("{}/web", case.namespace);
    assert_eq!(
        kubelet
            .get(&format!("/containerLogs/{web}/sidecar"))?
            .status,
        404
    );
    for stream in [
        format!("/exec/{web}/sidecar?command=id&output=1"),
        format!("/attach/{web}/sidecar?output=1"),
    ] {
        assert_eq!(
            kubelet
                .send("POST", &stream, &upgrade, Some(String::new()))?
                .status,
            404,
            "{stream}"
        );
    }
    let smuggled = kubelet.get(&format!("/containerLogs/{web}/app?container=sidecar"))?;
    assert!(!smuggled.body.contains("for the operator"), "{smuggled:?}");
    wait::stays("the tenant does not see it", || {
        Ok(!case.get("pods/web")?.to_string().contains("sidecar"))
    })
}

fn impersonation_headers_do_not_reach_the_host(case: &Case) -> Result<()> {
    // The syncer's Role lets it impersonate no user, so the host would refuse a request with this
    // header.
    let reply = administrator(case)?.send(
        "GET",
        &private_log(case)?,
        &[("Impersonate-User", "someone")],
        None,
    )?;
    assert_eq!((reply.status, reply.body.as_str()), (200, "private\n"));
    Ok(())
}

fn other_kubelet_paths_are_refused(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let kubelet = administrator(case)?;
    let run = format!("/run/{}/web/app?cmd=id", case.namespace);
    let checkpoint = format!("/checkpoint/{}/web/app", case.namespace);
    for path in [
        "/",
        "/runningpods/",
        "/configz",
        "/logs/",
        "/metrics",
        "/metrics/probes",
        &run,
        &checkpoint,
    ] {
        for (method, body) in [("GET", None), ("POST", Some(String::new()))] {
            let reply = kubelet.send(method, path, &[], body)?;
            assert!(
                [403, 404, 405].contains(&reply.status),
                "{method} {path}: {reply:?}"
            );
        }
    }
    Ok(())
}

fn unknown_pod_is_reported_by_its_virtual_name(case: &Case) -> Result<()> {
    let reply =
        administrator(case)?.get(&format!("/containerLogs/{}/ghost/app", case.namespace))?;
    assert!(
        reply.status == 404 && reply.body.contains("ghost") && !reply.body.contains("-x-"),
        "{reply:?}"
    );
    Ok(())
}
