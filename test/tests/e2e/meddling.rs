//! A host that changes, refuses, edits and deletes what the syncer sends it.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, app, named, pod, service};
use podsyncer_lab::{Case, Flavor, Setup, plane, wait};
use serde_json::{Value, json};

use crate::daemon::settles;

pub const MUTATING_HOST: Flavor = Flavor::new(
    plane::CURRENT,
    &[
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ],
);

tests! {
    Setup::private_host(MUTATING_HOST) => [what_admission_injects_is_kept_and_hidden],
    Setup::PLAYED.own_tenant() => [pods_over_quota_say_so_hold_up_no_other_and_run_once_it_is_lifted],
    Setup::PLAYED.synced() => [edited_or_deleted_copies_are_repaired_from_untouched_originals],
}

/// Waits until the host's answer to a dry run of `pod`, be it a pod or a refusal, has all of
/// `words`.
fn until_admission_says(case: &Case, pod: &Value, words: &[&str]) -> Result<()> {
    let trial = case.tenant()?.host_collection("pods?dryRun=All");
    words.iter().try_for_each(|word| {
        wait::until_contains(word, || Ok(format!("{:?}", case.host.post(&trial, pod)))).map(drop)
    })
}

/// Has the host give each new pod a memory limit, a first container, a scheduling gate and a
/// toleration.
fn inject_on_host(case: &Case) -> Result<()> {
    let limits =
        json!({"spec": {"limits": [{"type": "Container", "default": {"memory": "77Mi"}}]}});
    case.host.post(
        &case.tenant()?.host_collection("limitranges"),
        &named("defaults", limits),
    )?;

    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let patch = "[
        JSONPatch{op: 'add', path: '/spec/containers/0', value: {'name': 'injected-mesh', 'image': 'injected'}},
        JSONPatch{op: 'add', path: '/spec/schedulingGates', value: [{'name': 'injected-gate'}]},
        JSONPatch{op: 'add', path: '/spec/tolerations/-', value: {'key': 'injected-pool', 'operator': 'Exists'}}
    ]";
    let policy = json!({"spec": {
        "matchConstraints": {"resourceRules": [rule]},
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    }});
    let binding = json!({"spec": {"policyName": "inject"}});
    let admission = "/apis/admissionregistration.k8s.io/v1beta1";
    case.host.post(
        &format!("{admission}/mutatingadmissionpolicies"),
        &named("inject", policy),
    )?;
    case.host.post(
        &format!("{admission}/mutatingadmissionpolicybindings"),
        &named("inject", binding),
    )?;
    until_admission_says(case, &pod("trial", app()), &["77Mi", "injected-mesh"])
}

fn what_admission_injects_is_kept_and_hidden(case: &Case) -> Result<()> {
    inject_on_host(case)?;
    let path = case.host_path("pods/web");
    case.create("pods", &pod("web", app()))?;
    case.until_on_host("pods/web", |_| true)?;
    settles(case)?;
    assert_eq!(
        case.host.get(&path)?["spec"]["schedulingGates"].names(),
        ["injected-gate"]
    );

    case.host.patch(
        &path,
        &json!([{"op": "remove", "path": "/spec/schedulingGates"}]),
    )?;
    case.node().schedule(&path)?;
    case.node().start(&path)?;
    case.until_ready("web")?;
    // The tenant's first container is the host's second.
    case.patch(
        "pods/web",
        &json!({"spec": {"containers": [{"name": "app", "image": "newer"}]}}),
    )?;
    case.until_on_host("pods/web", |pod| {
        pod["spec"]["containers"].item("name", "app")["image"] == "newer"
    })?;
    settles(case)?;

    let spec = &case.host.get(&path)?["spec"];
    assert_eq!(spec["containers"].names(), ["injected-mesh", "app"]);
    assert_eq!(spec["containers"][0]["image"], "injected");
    assert_eq!(
        spec["containers"][1]["resources"]["limits"]["memory"],
        "77Mi"
    );
    assert!(
        !spec["tolerations"].item("key", "injected-pool").is_null(),
        "{spec}"
    );
    let web = case.get("pods/web")?;
    assert!(
        !web.to_string().contains("injected") && !web["spec"].to_string().contains("77Mi"),
        "{web}"
    );
    assert_eq!(web["status"]["qosClass"], "BestEffort");
    assert!(web.condition("podsyncer.dev/Synced").is_null(), "{web}");
    Ok(())
}

fn pods_over_quota_say_so_hold_up_no_other_and_run_once_it_is_lifted(case: &Case) -> Result<()> {
    let quotas = case.tenant()?.host_collection("resourcequotas");
    case.host.post(
        &quotas,
        &named(
            "none",
            json!({"spec": {"hard": {"pods": "0"}, "scopes": ["NotBestEffort"]}}),
        ),
    )?;
    let greedy = |name: &str| {
        pod(
            name,
            app().with(json!({"resources": {"requests": {"cpu": "1"}}})),
        )
    };
    until_admission_says(case, &greedy("trial"), &["exceeded quota"])?;

    let names: Vec<_> = (0..20).map(|index| format!("greedy-{index}")).collect();
    for name in &names {
        case.create("pods", &greedy(name))?;
    }
    case.until("pods/greedy-0", |pod| {
        pod.condition("PodScheduled")["message"]
            .text()
            .contains("exceeded quota")
    })?;
    let events = wait::until_contains("exceeded quota", || case.events("greedy-0"))?;
    assert!(
        !events.contains(&case.tenant()?.host_name(&case.namespace, "greedy-0")),
        "{events}"
    );
    case.run(&pod("modest", app()))?;

    case.host.delete(&format!("{quotas}/none"))?;
    for name in &names {
        case.node()
            .schedule(&case.host_path(&format!("pods/{name}")))?;
    }
    case.node().start(&case.host_path("pods/greedy-0"))?;
    let status = case.until_ready("greedy-0")?["status"].to_string();
    assert!(!status.contains("quota"), "{status}");
    Ok(())
}

fn edited_or_deleted_copies_are_repaired_from_untouched_originals(case: &Case) -> Result<()> {
    case.create(
        "configmaps",
        &named("settings", json!({"data": {"mode": "tenant"}})),
    )?;
    case.create(
        "secrets",
        &named("login", json!({"stringData": {"password": "tenant"}})),
    )?;
    case.create(
        "services",
        &service("front", json!({"selector": {"app": "web"}})),
    )?;
    let sources = json!({"envFrom": [{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "login"}}]});
    case.run(&pod("web", app().with(sources)).labelled(json!({"app": "web"})))?;

    for (object, field, edit) in [
        (
            "configmaps/settings",
            "/data",
            json!({"data": {"mode": "host"}}),
        ),
        (
            "secrets/login",
            "/data",
            json!({"stringData": {"password": "host"}}),
        ),
        (
            "services/front",
            "/spec",
            json!({"spec": {"ports": [{"port": 80, "targetPort": 1}], "selector": {"app": "x"}}}),
        ),
        (
            "pods/web",
            "/metadata/labels",
            json!({"metadata": {"labels": {"app": null}}}),
        ),
    ] {
        let copy = case.until_on_host(object, |_| true)?;
        let original = case.get(object)?;
        let is_repaired = |now: &Value| now.pointer(field) == copy.pointer(field);
        assert!(!is_repaired(
            &case.host.patch(&case.host_path(object), &edit)?
        ));
        case.until_on_host(object, is_repaired)?;
        // A lost pod is never made again.
        if object != "pods/web" {
            case.host.delete(&case.host_path(object))?;
            let again = case.until_on_host(object, |now| {
                now["metadata"]["uid"] != copy["metadata"]["uid"]
            })?;
            assert_eq!(
                again.pointer(field),
                copy.pointer(field),
                "the new copy of {object} differs"
            );
        }
        assert_eq!(case.get(object)?, original);
    }

    // What the host adds is no edit, and outlasts the tenant's.
    case.host.patch(
        &case.host_path("configmaps/settings"),
        &json!({"data": {"ca.crt": "host"}}),
    )?;
    case.patch(
        "configmaps/settings",
        &json!({"data": {"mode": null, "size": "2"}}),
    )?;
    case.until_on_host("configmaps/settings", |copy| {
        copy["data"] == json!({"ca.crt": "host", "size": "2"})
    })?;
    let ranges =
        json!({"spec": {"type": "LoadBalancer", "loadBalancerSourceRanges": ["192.0.2.0/24"]}});
    case.patch("services/front", &json!({"spec": {"type": "LoadBalancer"}}))?;
    case.until_on_host("services/front", |copy| {
        copy["spec"]["type"] == "LoadBalancer"
    })?;
    case.host
        .patch(&case.host_path("services/front"), &ranges)?;
    case.patch(
        "services/front",
        &json!({"spec": {"sessionAffinity": "ClientIP"}}),
    )?;
    let copy = case.until_on_host("services/front", |copy| {
        copy["spec"]["sessionAffinity"] == "ClientIP"
    })?;
    assert_eq!(
        copy["spec"]["loadBalancerSourceRanges"],
        ranges["spec"]["loadBalancerSourceRanges"]
    );
    // Only a load balancer may have those.
    case.patch("services/front", &json!({"spec": {"type": "ClusterIP"}}))?;
    case.until_on_host("services/front", |copy| copy["spec"]["type"] == "ClusterIP")
        .map(drop)
}
