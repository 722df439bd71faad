//! What podsyncer will refuse is refused in the tenant's own request, and what has no effect gets a
//! warning.

use anyhow::{Result, ensure};
use podsyncer_lab::command::{Finished, Run};
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::objects::{Fields, IDLE, app, claim, container, named, pod, service, workload};
use podsyncer_lab::{Case, Flavor, Setup, wait};
use serde_json::{Value, json};

use crate::ephemeral::debuggers;
use crate::pairing::is_same;

const LEGACY: Flavor = Flavor::new("1.21.2", &["--feature-gates=EphemeralContainers=true"]);

tests! {
    Setup::PLAYED.synced() => [
        refused_kubectl_debug_fails_at_once_and_changes_nothing,
        refused_pods_changes_and_claims_are_never_stored,
        what_has_no_effect_gets_a_warning,
    ],
    Setup::PLAYED.own_tenant() => [webhook_fails_open_and_holds_up_no_deletion],
    Setup::PLAYED.tenant(LEGACY) => [debug_container_is_refused_through_the_legacy_api_too],
}

/// The API server takes a moment to pick a new webhook up.
fn until_enforced(case: &Case) -> Result<()> {
    let probe = pod("probe", app()).with_spec(json!({"hostPID": true}));
    wait::until_contains("spec.hostPID", || {
        Ok(format!(
            "{:?}",
            case.create("pods?dryRun=All", &probe).err()
        ))
    })
    .map(drop)
}

fn refused(outcome: Result<Value>, cause: &str) -> Result<()> {
    let said = format!("{:?}", outcome.err());
    ensure!(
        said.contains("403") && said.contains(cause),
        "wanted {cause:?} in {said}"
    );
    Ok(())
}

fn refused_kubectl_debug_fails_at_once_and_changes_nothing(case: &Case) -> Result<()> {
    let web = case.run(&pod("web", app()))?;
    until_enforced(case)?;
    let debug = |flags: &[&str]| {
        case.kubectl(&["debug", "--image", IMAGE])
            .args(flags)
            .args(["--", "true"])
            .finish("")
    };
    for (flags, cause) in [
        (
            &["web", "--copy-to=copy", "--replace", "--profile=netadmin"][..],
            "use --profile=general",
        ),
        (
            &["web", "-i", "--copy-to=copy", "--profile=sysadmin"],
            "privileged must not be true",
        ),
        (
            &["web", "-i", "--container=net", "--profile=netadmin"],
            "use --profile=general",
        ),
        (&["node/node-1", "-i", "--profile=general"], "spec.hostPID"),
    ] {
        let Finished { code, stderr, .. } = debug(flags)?;
        assert!(
            code == Some(1) && stderr.contains(cause),
            "{flags:?}: {code:?} {stderr}"
        );
    }
    assert_eq!(case.api.list(&case.path("pods"))?.len(), 1);
    assert!(is_same(case.api.find(&case.path("pods/web"))?, &web));

    assert_eq!(
        debug(&["web", "--container=net", "--profile=general"])?.code,
        Some(0)
    );
    case.until_on_host("pods/web", |pod| debuggers(pod) == ["net"])
        .map(drop)
}

fn refused_pods_changes_and_claims_are_never_stored(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    until_enforced(case)?;
    let nfs = json!({"volumes": [{"name": "share", "nfs": {"server": "files.test", "path": "/"}}]});
    refused(
        case.create("pods", &pod("nfs", app()).with_spec(nfs)),
        "spec.volumes[share].nfs",
    )?;
    let unconfined =
        json!({}).annotated(json!({"seccomp.security.alpha.kubernetes.io/pod": "unconfined"}));
    refused(case.patch("pods/web", &unconfined), "unconfined")?;
    let chosen = claim("data", "any").with_spec(json!({"volumeName": "a-host-volume"}));
    refused(
        case.create("persistentvolumeclaims", &chosen),
        "spec.volumeName",
    )?;

    case.create("pods?dryRun=All", &pod("dry", app()))?;
    case.create("persistentvolumeclaims?dryRun=All", &claim("dry", "any"))?;
    assert!(
        !case
            .tenant()?
            .writes()?
            .iter()
            .any(|write| write.name.starts_with(&format!("dry-x-{}", case.namespace)))
    );
    Ok(())
}

fn what_has_no_effect_gets_a_warning(case: &Case) -> Result<()> {
    until_enforced(case)?;
    let create = |version: &str, kind: &str, object: Value| {
        let manifest = object
            .with(json!({"apiVersion": version, "kind": kind}))
            .to_string();
        let said = case
            .kubectl(&["create", "--dry-run=server", "--filename=-"])
            .finish(&manifest)?;
        ensure!(said.code == Some(0), "{said:?}");
        Ok(said.stderr)
    };
    let with = |spec: Value| pod("web", app()).with_spec(spec);
    let denied = json!({"external-dns.alpha.kubernetes.io/hostname": "example.com"});
    let strong = workload(
        "web",
        &with(json!({"hostPID": true})).labelled(json!({"app": "web"})),
    );
    for (version, kind, object, warning) in [
        (
            "v1",
            "Pod",
            with(json!({"priorityClassName": "system-node-critical"})),
            "counts only for extended resources",
        ),
        (
            "v1",
            "Pod",
            with(json!({"subdomain": "peers", "setHostnameAsFQDN": true})),
            "setHostnameAsFQDN has no effect",
        ),
        (
            "v1",
            "Pod",
            with(json!({})).annotated(denied.clone()),
            "external-dns",
        ),
        (
            "v1",
            "PersistentVolumeClaim",
            claim("data", "any").annotated(denied.clone()),
            "external-dns",
        ),
        (
            "v1",
            "Service",
            service("web", json!({"externalIPs": ["192.0.2.7"]})).annotated(denied),
            "externalIPs has no effect",
        ),
        (
            "networking.k8s.io/v1",
            "Ingress",
            named(
                "web",
                json!({"spec": {"ingressClassName": "absent", "rules": [{"host": "a.example"}]}}),
            ),
            "nothing will serve this Ingress",
        ),
        (
            "storage.k8s.io/v1",
            "CSIDriver",
            named("own", json!({"spec": {}})),
            "all volumes come from the host",
        ),
        ("apps/v1", "Deployment", strong, "its pods will be refused"),
    ] {
        let said = create(version, kind, object)?;
        assert!(
            said.starts_with("Warning: ") && said.contains(warning),
            "{kind}: {said}"
        );
    }
    assert_eq!(create("v1", "Pod", with(json!({})))?, "");
    Ok(())
}

fn webhook_fails_open_and_holds_up_no_deletion(case: &Case) -> Result<()> {
    let syncer = &case.tenant()?.syncer;
    syncer.kill();
    let held = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    case.create(
        "pods",
        &pod("strong", app())
            .with_spec(json!({"hostPID": true}))
            .with(held),
    )?;
    syncer.start(&[])?;
    case.until("pods/strong", |pod| {
        pod["status"]["reason"] == "PolicyRefused"
    })?;

    let configuration =
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/podsyncer";
    case.api.delete(configuration)?;
    wait::retry("the webhook to return", || case.api.get(configuration))?;
    until_enforced(case)?;
    case.patch(
        "pods/strong",
        &json!({}).labelled(json!({"still": "editable"})),
    )?;
    case.delete("pods/strong")?;
    case.patch("pods/strong", &json!({"metadata": {"finalizers": null}}))?;
    case.until_gone("pods/strong")
}

fn debug_container_is_refused_through_the_legacy_api_too(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    until_enforced(case)?;
    let add = |name: &str| {
        let patch = json!([{"op": "add", "path": "/ephemeralContainers/-", "value": container(name, IDLE)}]);
        case.patch("pods/web/ephemeralcontainers", &patch)
    };
    let theirs = json!([{"op": "add", "path": "/spec/ephemeralContainers", "value": [container("theirs", IDLE)]}]);
    case.host.patch(
        &format!("{}/ephemeralcontainers", case.host_path("pods/web")),
        &theirs,
    )?;
    case.node()
        .report(&case.host_path("pods/web"), &json!({"message": "seen"}))?;
    case.until("pods/web", |pod| pod["status"]["message"] == "seen")?;
    refused(add("theirs"), "is reserved on the host")?;
    add("mine")?;
    case.until_on_host("pods/web", |pod| debuggers(pod) == ["theirs", "mine"])
        .map(drop)
}
