//! Names inside a pod: its resolver, Services, peers, its own name and the API server.

use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use podsyncer_lab::node::HELPER_IMAGE;
use podsyncer_lab::objects::{Fields, app, container, named, pod, server, service, workload};
use podsyncer_lab::{Case, Setup, dns, wait};
use serde_json::{Value, json};

tests! {
    Setup::NODE => [
        services_resolve_in_the_virtual_namespace,
        stateful_pods_know_their_full_names_and_each_other,
        dns_policy_and_config_shape_the_resolver,
        api_server_is_reached_with_the_mounted_token,
    ],
    Setup::NODE.synced() => [helper_runs_in_an_image_with_no_c_library],
}

/// Runs `CoreDNS` in the real node's shared tenant, once, and returns its Service's address.
pub fn name_server(case: &Case) -> Result<String> {
    static INSTALLED: OnceLock<Result<(), String>> = OnceLock::new();
    let installed = INSTALLED.get_or_init(|| {
        dns::install(case.sandbox, &case.api).map_err(|error| format!("{error:#}"))
    });
    installed.as_ref().map_err(|error| anyhow!("{error}"))?;
    Ok(case
        .api
        .get("/api/v1/namespaces/kube-system/services/kube-dns")?["spec"]["clusterIP"]
        .text()
        .into())
}

fn services_resolve_in_the_virtual_namespace(case: &Case) -> Result<()> {
    name_server(case)?;
    let full = format!("web.{}.svc.cluster.local", case.namespace);
    case.create(
        "services",
        &service("web", json!({"selector": {"app": "backend"}})),
    )?;
    case.create(
        "services",
        &service(
            "alias",
            json!({"type": "ExternalName", "externalName": full}),
        ),
    )?;
    // A pod finds its own name in `/etc/hosts`, so it must differ from the Service's.
    case.run(&server("backend"))?;
    for name in ["web", &format!("web.{}", case.namespace), &full, "alias"] {
        case.until_answer("backend", name, "backend")?;
    }
    Ok(())
}

fn stateful_pods_know_their_full_names_and_each_other(case: &Case) -> Result<()> {
    name_server(case)?;
    case.create(
        "services",
        &service(
            "peers",
            json!({"clusterIP": "None", "selector": {"app": "db"}}),
        ),
    )?;
    let template =
        server("db").with_spec(json!({"initContainers": [container("prepare", "hostname -f")]}));
    let spec = json!({"serviceName": "peers", "replicas": 2, "podManagementPolicy": "Parallel"});
    case.create("statefulsets", &workload("db", &template).with_spec(spec))?;
    let first = case.until_ready("db-0")?;

    let full = format!("db-0.peers.{}.svc.cluster.local", case.namespace);
    assert_eq!(
        case.shell("db-0", "echo $(hostname) $(hostname -f)")?,
        format!("db-0 {full}")
    );
    assert_eq!(case.logs("db-0", "prepare")?.trim(), full);
    assert_eq!(
        first["status"]["initContainerStatuses"].names(),
        ["prepare"]
    );
    case.until_answer("db-0", "db-1.peers:8080", "db")
}

fn dns_policy_and_config_shape_the_resolver(case: &Case) -> Result<()> {
    let cluster = name_server(case)?;
    let searches = format!(
        "search {}.svc.cluster.local svc.cluster.local cluster.local",
        case.namespace
    );
    let own = json!({
        "nameservers": ["127.0.0.2"], "searches": ["corp.example"], "options": [{"name": "ndots", "value": "2"}],
    });
    let cases = [
        (
            "plain",
            json!({}),
            format!("nameserver {cluster}; options ndots:5; {searches}"),
        ),
        (
            "merged",
            json!({"dnsConfig": own}),
            format!(
                "nameserver {cluster}; nameserver 127.0.0.2; options ndots:2; {searches} corp.example"
            ),
        ),
        (
            "none",
            json!({"dnsPolicy": "None", "dnsConfig": own}),
            "nameserver 127.0.0.2; options ndots:2; search corp.example".into(),
        ),
        (
            "node",
            json!({"dnsPolicy": "Default"}),
            "nameserver 127.0.0.1".into(),
        ),
    ];
    for (name, spec, _) in &cases {
        let reader = pod(name, container("app", "cat /etc/resolv.conf"))
            .with_spec(json!({"restartPolicy": "Never"}));
        case.create("pods", &reader.with_spec(spec.clone()))?;
    }
    for (name, _, wanted) in cases {
        case.until(&format!("pods/{name}"), |pod| {
            pod["status"]["phase"] == "Succeeded"
        })?;
        let file = case.logs(name, "app")?;
        let mut lines: Vec<_> = file.lines().collect();
        lines.sort_by_key(|line| line.split(' ').next());
        assert_eq!(lines.join("; "), wanted, "{name}");
    }
    Ok(())
}

fn api_server_is_reached_with_the_mounted_token(case: &Case) -> Result<()> {
    name_server(case)?;
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    case.create("roles", &named("reader", json!({"rules": rules})))?;
    let subjects = json!([{"kind": "ServiceAccount", "name": "default"}]);
    let binding = json!({"roleRef": {"kind": "Role", "name": "reader"}, "subjects": subjects});
    case.create("rolebindings", &named("reader", binding))?;
    let web = case.run(&pod("web", app()))?;

    let curl = r#"cd /var/run/secrets/kubernetes.io/serviceaccount
        curl -sSf --max-time 3 --cacert ca.crt --oauth2-bearer "$(cat token)""#;
    // The last name is not in `/etc/hosts`, so it takes DNS.
    for server in [
        "$KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT",
        "kubernetes.default.svc",
        "kubernetes.default",
    ] {
        wait::until_eq(server, &web["metadata"]["uid"], || {
            let reply = case.shell(
                "web",
                &format!("{curl} https://{server}{}", case.path("pods/web")),
            )?;
            Ok(serde_json::from_str::<Value>(&reply)?["metadata"]["uid"].take())
        })?;
    }
    Ok(())
}

fn helper_runs_in_an_image_with_no_c_library(case: &Case) -> Result<()> {
    let helper = json!({"name": "app", "image": HELPER_IMAGE});
    case.create(
        "pods",
        &pod("bare", helper).with_spec(json!({"restartPolicy": "Never"})),
    )?;
    case.until("pods/bare", |pod| pod["status"]["phase"] == "Failed")?;
    let log = case.logs("bare", "app")?;
    assert!(log.contains("usage: podsyncer-helper"), "{log}");
    Ok(())
}
