//! The limits of the HTTPS listener, and certificates and credentials that rotate under a running
//! syncer.

use std::io::Read;
use std::net::{SocketAddr, TcpStream};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use podsyncer_lab::http::{Client, exchange};
use podsyncer_lab::objects::{Fields, app, pod};
use podsyncer_lab::pki::Authority;
use podsyncer_lab::plane::MASTERS;
use podsyncer_lab::tenant::everything;
use podsyncer_lab::terminal::Terminal;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::json;

tests! {
    Setup::NODE.own_tenant() => [listener_refuses_past_its_limits_while_a_stream_goes_on],
    Setup::PLAYED.own_tenant() => [
        serving_certificate_and_kubeconfigs_rotate_without_a_restart,
        client_authority_rotates_without_a_restart,
    ],
}

const MAX_CONNECTIONS: usize = 576;

fn listener(case: &Case) -> Result<SocketAddr> {
    Ok((
        case.sandbox.syncer_address(),
        case.tenant()?.syncer.kubelet_port,
    )
        .into())
}

fn listener_refuses_past_its_limits_while_a_stream_goes_on(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let shell = Terminal::open(&case.kubectl(&["exec", "-it", "web", "--", "sh"]))?;
    shell.ask("echo $((6 * 7))nd", "42nd")?;

    requests_past_the_limits_are_refused(case)?;
    shell.ask("echo $((7 * 9))rd", "63rd")?;

    let server = listener(case)?;
    let syncer = &case.tenant()?.syncer;
    let errors =
        |reason: &str| syncer.metric("podsyncer_errors_total", &[&format!("reason=\"{reason}\"")]);
    // With the shell's, these are too many. On a slow machine the first may time out before the
    // last is made.
    let silent = wait::retry("a connection to be one too many", || {
        let sockets = (0..MAX_CONNECTIONS + 8)
            .map(|_| TcpStream::connect(server))
            .collect::<Result<Vec<_>, _>>()?;
        let mut last = sockets.last().context("no connections")?;
        last.set_read_timeout(Some(wait::PATIENCE))?;
        ensure!(
            last.read(&mut [0])? == 0 && errors("too_many_connections")? > 0.0,
            "none was refused"
        );
        Ok(sockets)
    })?;
    shell.ask("echo $((9 * 9))st", "81st")?;

    // None of the rest begins a handshake, so they lose their places.
    for mut socket in &silent {
        socket.set_read_timeout(Some(wait::PATIENCE))?;
        socket.read_to_end(&mut Vec::new())?;
    }
    wait::until("the handshakes to be counted", || {
        Ok(errors("handshake")? > 0.0)
    })?;
    wait::until_eq("a new stream", &"again", || case.shell("web", "echo again"))?;
    shell.ask("echo $((8 * 8))th", "64th")
}

fn requests_past_the_limits_are_refused(case: &Case) -> Result<()> {
    let server = listener(case)?;
    let webhooks = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/podsyncer";
    let webhook =
        wait::retry("the webhook", || case.api.get(webhooks))?["webhooks"][0]["clientConfig"]
            .take();
    let authority = BASE64_STANDARD.decode(webhook["caBundle"].text())?;
    let (_, path) = webhook["url"]
        .text()
        .split_once(&server.to_string())
        .context("the webhook is elsewhere")?;

    let padded = |size: usize| {
        format!(
            "GET / HTTP/1.1\r\nConnection: close\r\nPadding: {}\r\n\r\n",
            "x".repeat(size)
        )
    };
    let promising = |size: usize| format!("POST {path} HTTP/1.1\r\nContent-Length: {size}\r\n\r\n");
    let table = [
        ("large headers", padded(79 << 10), Some("401")),
        ("headers that are too large", padded(96 << 10), Some("431")),
        ("headers that never end", "GET / HTTP/1.1\r\n".into(), None),
        (
            "a body that is too large",
            promising((3 << 20) + 1),
            Some("413"),
        ),
        ("a body that never comes", promising(3 << 20), Some("408")),
    ];
    thread::scope(|scope| {
        let answers = table
            .each_ref()
            .map(|(_, request, _)| scope.spawn(|| exchange(server, &authority, request)));
        for ((what, _, status), answer) in table.iter().zip(answers) {
            let answer = answer
                .join()
                .map_err(|_| anyhow!("the client panicked"))?
                .context(*what)?;
            assert_eq!(answer.split(' ').nth(1), *status, "{what}: {answer}");
        }
        Ok(())
    })
}

fn client_authority_rotates_without_a_restart(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let next = Authority::new("next")?;
    let kubelet = tenant.kubelet(Some(&next.client("administrator", Some(MASTERS))?))?;
    // Only a caller who is let in learns that a path does not exist.
    let status = || Ok(kubelet.get("/pods")?.status);
    assert_eq!(status()?, 401);

    let file = tenant.plane.authority_file();
    let first = tenant.plane.authority.certificate();
    fs::write(&file, format!("{first}{}", next.certificate()))?;
    wait::until_eq("the new authority to be trusted", &404, status)?;

    // The API server adds to what it publishes, and leaves it to an administrator to take an
    // authority out.
    fs::write(&file, &first)?;
    let published = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
    wait::until_eq("it to be distrusted, on the same connection", &401, || {
        case.api
            .patch(published, &json!({"data": {"client-ca-file": first}}))?;
        status()
    })
}

fn serving_certificate_and_kubeconfigs_rotate_without_a_restart(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let server = listener(case)?;
    let directory = case
        .sandbox
        .state(&format!("{}-rotation", case.namespace))?;
    let bindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings";
    let user = |generation: &str| format!("{}-{generation}", case.namespace);
    // Writes a generation's certificate and kubeconfigs over the last, and returns a client that
    // trusts only it.
    let issue = |generation: &str| {
        let user = user(generation);
        let authority = Authority::new(generation)?;
        authority
            .server(&[&server.ip().to_string()])?
            .save(&directory, "serving")?;
        for (file, plane) in [("virtual", &tenant.plane), ("host", &tenant.host)] {
            plane.api.grant_everywhere(
                &user,
                &json!({"kind": "User", "name": user}),
                &everything(),
            )?;
            let api = plane.user(&user, None)?;
            wait::retry("the grant to take effect", || {
                api.list("/api/v1/namespaces")
            })?;
            fs::copy(api.kubeconfig(), directory.join(file))?;
        }
        Client::new(
            format!("https://{server}"),
            Some(&authority.certificate()),
            None,
        )
    };

    let old = issue("old")?;
    let files = [
        ("tls-cert-file", "serving.crt"),
        ("tls-key-file", "serving.key"),
        ("virtual-kubeconfig", "virtual"),
        ("host-kubeconfig", "host"),
    ];
    let flags = files.map(|(flag, file)| format!("--{flag}={}", directory.join(file).display()));
    tenant.syncer.start(&flags.each_ref().map(String::as_str))?;
    assert_eq!(old.get("/")?.status, 401);

    let new = issue("new")?;
    for plane in [&tenant.plane, &tenant.host] {
        plane.api.delete(&format!("{bindings}/{}", user("old")))?;
        let revoked = plane.user(&user("old"), None)?;
        wait::until("the old user to lose its rights", || {
            Ok(revoked.list("/api/v1/namespaces").is_err())
        })?;
    }
    wait::until_eq("the new certificate to be served", &401, || {
        Ok(new.get("/")?.status)
    })?;
    // A pod becomes Ready only by writes to both clusters.
    case.run(&pod("web", app()))?;
    tenant.syncer.until_ready()
}
