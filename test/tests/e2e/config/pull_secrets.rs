//! Which of the operator's credentials a real kubelet offers to a registry.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use anyhow::Result;
use podsyncer_lab::objects::{Fields, app, named, pod};
use podsyncer_lab::{Case, wait};
use serde_json::json;

/// A registry on loopback that asks for a password and has no image. Returns its address, and the
/// first line of each request that came with a password.
fn registry() -> Result<(String, Receiver<String>)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    let (sender, signed_in) = channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = [0; 4096];
            stream.set_read_timeout(Some(Duration::from_secs(2))).ok();
            let length = stream.read(&mut request).unwrap_or_default();
            let request = String::from_utf8_lossy(&request[..length]);
            let status = if request.contains("Authorization: Basic") {
                sender.send(request.lines().take(1).collect()).ok();
                "404 Not Found"
            } else {
                "401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"lab\""
            };
            write!(
                stream,
                "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
            )
            .ok();
        }
    });
    Ok((address, signed_in))
}

pub fn operators_pull_secret_serves_only_the_helper_unless_it_is_lent(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let (address, signed_in) = registry()?;
    let file = json!({"auths": {&address: {"username": "operator", "password": "made-up"}}});
    let secret = json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": file.to_string()}});
    case.host.post(
        &tenant.host_collection("secrets"),
        &named("registry", secret),
    )?;
    let account = format!("{}/default", tenant.host_collection("serviceaccounts"));
    wait::retry("the account", || {
        case.host.patch(
            &account,
            &json!({"imagePullSecrets": [{"name": "registry"}]}),
        )
    })?;
    let is_pulled_with_password = |name: &str| {
        case.create(
            "pods",
            &pod(
                name,
                app().with(
                    json!({"image": format!("{address}/{name}:1"), "imagePullPolicy": "Always"}),
                ),
            ),
        )?;
        wait::until_contains("Failed to pull", || case.events(name))?;
        anyhow::Ok(
            signed_in
                .try_iter()
                .any(|line| line.contains(&format!("/v2/{name}/"))),
        )
    };

    assert!(!is_pulled_with_password("first")?);
    let events = case.events("first")?;
    assert!(
        !events.contains("FailedToRetrieveImagePullSecret"),
        "{events}"
    );

    let helper = format!("--helper-image={address}/helper:1");
    tenant
        .syncer
        .start(&[&helper, "--helper-pull-secrets=registry"])?;
    assert!(is_pulled_with_password("helper")?);
    assert!(!is_pulled_with_password("private")?);

    tenant.syncer.start(&["--lend-pull-secrets=registry"])?;
    assert!(is_pulled_with_password("lent")?);
    Ok(())
}
