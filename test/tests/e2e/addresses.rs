//! The address that a tenant sees is the one that works, whoever allocated it first.

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, app, named, pod, service};
use podsyncer_lab::plane::CURRENT;
use podsyncer_lab::{Case, Flavor, Setup, wait};
use serde_json::{Value, json};

use crate::services::{reach, until_agreed};

const OTHER_RANGE: Flavor = Flavor::new(CURRENT, &["--service-cluster-ip-range=10.97.0.0/16"]);

tests! {
    Setup::PLAYED => [dry_run_and_rejected_create_leak_nothing],
    Setup::PLAYED.tenant(OTHER_RANGE) => [differing_service_ranges_are_explained],
    Setup::PLAYED.own_tenant() => [
        services_catch_up_with_what_happened_while_the_syncer_was_down,
        webhook_on_everything_does_not_block_its_own_service_and_pod,
    ],
    Setup::PLAYED.synced() => [taken_node_port_is_reported, service_from_before_the_first_start_is_repaired],
}

/// A node-port Service of the host's own, which holds an address and a port.
fn occupy(case: &Case) -> Result<Value> {
    case.host.post(
        "/api/v1/namespaces/default/services",
        &service(&case.namespace, json!({"type": "NodePort"})),
    )
}

fn dry_run_and_rejected_create_leak_nothing(case: &Case) -> Result<()> {
    let wanted = |name| service(name, json!({"type": "NodePort"}));
    case.create("services?dryRun=All", &wanted("dry"))?;
    assert_eq!(case.on_host("services/dry")?, None);

    let kept = case.create("services", &wanted("kept"))?;
    until_agreed(case, "kept")?;
    let refusal = format!("{:?}", case.create("services", &wanted("kept")).err());
    assert!(refusal.contains("already exists"), "{refusal}");

    // A quota is checked after every webhook has had its say.
    case.create(
        "resourcequotas",
        &named("one", json!({"spec": {"hard": {"services": "1"}}})),
    )?;
    case.until("resourcequotas/one", |quota| {
        quota["status"]["used"]["services"] == "1"
    })?;
    let refusal = |path| format!("{:?}", case.create(path, &wanted("extra")).err());
    wait::until_contains("exceeded quota", || Ok(refusal("services?dryRun=All")))?;
    assert!(refusal("services").contains("exceeded quota"));
    case.until_gone_from_host("services/extra")?;
    assert_eq!(reach(&until_agreed(case, "kept")?), reach(&kept));
    Ok(())
}

fn differing_service_ranges_are_explained(case: &Case) -> Result<()> {
    let flag = "--service-cluster-ip-range";
    let syncer = &case.tenant()?.syncer;
    wait::until_contains(flag, || syncer.log())?;
    let created = case.create("services", &service("web", json!({})))?;
    let said = wait::until_contains(flag, || case.events("web"))?;
    let on_host = case.host.get(&case.host_path("services/web"))?;
    assert!(said.contains(on_host["spec"]["clusterIP"].text()), "{said}");
    assert_eq!(reach(&case.get("services/web")?), reach(&created));
    Ok(())
}

fn services_catch_up_with_what_happened_while_the_syncer_was_down(case: &Case) -> Result<()> {
    let syncer = &case.tenant()?.syncer;
    case.create("services", &service("dropped", json!({})))?;
    until_agreed(case, "dropped")?;
    let taken = occupy(case)?["spec"]["clusterIP"].take();

    syncer.kill();
    case.delete("services/dropped")?;
    let clashing = case.create(
        "services",
        &service("clashing", json!({"clusterIP": taken})),
    )?;
    case.create("services", &service("added", json!({"type": "NodePort"})))?;
    syncer.start(&[])?;

    assert_eq!(until_agreed(case, "added")?["spec"]["type"], "NodePort");
    let repaired = until_agreed(case, "clashing")?;
    assert_ne!(repaired["spec"]["clusterIP"], taken);
    assert_eq!(repaired["spec"]["ports"], clashing["spec"]["ports"]);
    assert_eq!(repaired["metadata"]["uid"], clashing["metadata"]["uid"]);
    let said = wait::until_contains("Warning AddressChanged", || case.events("clashing"))?;
    assert!(said.contains(taken.text()), "{said}");
    case.until_gone_from_host("services/dropped")
}

/// As in a restored copy, the webhook's Service needs another address, and its pod is not on the
/// host yet.
fn webhook_on_everything_does_not_block_its_own_service_and_pod(case: &Case) -> Result<()> {
    const CONFIGURATIONS: &str =
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let syncer = &case.tenant()?.syncer;
    let taken = occupy(case)?["spec"]["clusterIP"].take();
    syncer.kill();
    let labels = json!({"app": "guard"});
    // It has no port 443, so the API server fails each call without dialling anything.
    case.create(
        "services",
        &service("guard", json!({"clusterIP": taken, "selector": labels})),
    )?;
    case.create("pods", &pod("guard", app()).labelled(labels))?;
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["CREATE", "UPDATE"]});
    let webhook = json!({
        "name": "guard.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
        "clientConfig": {"service": {"namespace": case.namespace, "name": "guard"}},
    });
    // Each of two webhooks could refuse the other's pod.
    case.create(
        "services",
        &service("twin", json!({"selector": {"app": "twin"}})),
    )?;
    let twin = json!({"name": "twin.example.com", "clientConfig": {"service": {"name": "twin"}}});
    case.api.post(
        CONFIGURATIONS,
        &named("twin", json!({"webhooks": [webhook.clone().with(twin)]})),
    )?;
    let written = case.api.post(
        CONFIGURATIONS,
        &named("guard", json!({"webhooks": [webhook]})),
    )?;
    let refusal = |user: &str, labels: &str| {
        let flags = [format!("--as={user}"), format!("--labels={labels}")];
        let mut run = case.kubectl(&[
            "run",
            "more",
            "--image=app",
            "--dry-run=server",
            &flags[0],
            &flags[1],
        ]);
        run.read()
            .err()
            .map(|error| format!("{error:#}"))
            .unwrap_or_default()
    };
    let controller = "system:serviceaccount:kube-system:replicaset-controller";
    wait::until_contains("failed calling webhook", || {
        Ok(refusal(controller, "app=guard"))
    })?;

    syncer.start(&[])?;
    assert_ne!(until_agreed(case, "guard")?["spec"]["clusterIP"], taken);
    let host_pod = case.host_path("pods/guard");
    case.node().schedule(&host_pod)?;
    let bound = case.until("pods/guard", |pod| pod["spec"]["nodeName"].is_string())?;
    let secrets = case.tenant()?.host_collection("secrets");
    let is_token = |secret: &Value| {
        secret["metadata"]["name"]
            .text()
            .ends_with(bound["metadata"]["uid"].text())
    };
    wait::until("the pod's token", || {
        Ok(case.host.list(&secrets)?.iter().any(is_token))
    })?;
    assert_eq!(
        [
            refusal(controller, "app=guard"),
            refusal(controller, "app=twin")
        ],
        ["", ""]
    );
    assert!(refusal(controller, "app=other").contains("failed calling webhook"));
    let by_administrator = case.create(
        "pods?dryRun=All",
        &pod("more", app()).labelled(json!({"app": "guard"})),
    );
    assert!(format!("{:?}", by_administrator.err()).contains("failed calling webhook"));

    case.api.delete(&format!("{CONFIGURATIONS}/twin"))?;
    case.node().start(&host_pod)?;
    let webhooks = || Ok(case.api.get(&format!("{CONFIGURATIONS}/guard"))?["webhooks"].take());
    wait::until_eq(
        "the webhook to be as it was written",
        &written["webhooks"],
        webhooks,
    )?;
    case.api
        .delete(&format!("{CONFIGURATIONS}/guard"))
        .map(drop)
}

/// `default/kubernetes` is older than any syncer, and starts with the address of the host's own API
/// server.
fn service_from_before_the_first_start_is_repaired(case: &Case) -> Result<()> {
    let path = "/api/v1/namespaces/default/services/kubernetes";
    let reserved = reserved(case, "default", "kubernetes")?["spec"]["clusterIP"].take();
    assert_ne!(reserved, case.host.get(path)?["spec"]["clusterIP"]);
    wait::until_eq("the reserved address", &reserved, || {
        Ok(case.api.get(path)?["spec"]["clusterIP"].take())
    })
}

fn taken_node_port_is_reported(case: &Case) -> Result<()> {
    let port = occupy(case)?["spec"]["ports"][0]["nodePort"].take();
    case.create(
        "services",
        &service(
            "web",
            json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}),
        ),
    )?;
    let said = wait::until_contains("Warning", || case.events("web"))?;
    assert!(said.contains(&port.to_string()), "{said}");
    assert_ne!(
        until_agreed(case, "web")?["spec"]["ports"][0]["nodePort"],
        port
    );
    Ok(())
}

fn reserved(case: &Case, namespace: &str, name: &str) -> Result<Value> {
    let tenant = case.tenant()?;
    let path = format!(
        "{}/{}",
        tenant.host_collection("services"),
        tenant.host_name(namespace, name)
    );
    wait::retry("the reserved Service", || case.host.get(&path))
}
