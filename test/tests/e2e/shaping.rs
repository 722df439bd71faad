//! What the configuration file changes in the host's objects.

use std::fs;

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::objects::{Fields, IDLE, app, claim, container, named, pod};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use crate::daemon::settles;
use crate::security::{refused, until_warned};

tests! {
    Setup::PLAYED.own_tenant() => [configuration_file_shapes_pods_and_claims_unseen_and_settles],
    Setup::NODE.own_tenant() => [images_are_rewritten_in_debug_containers_too_and_new_rules_restart_nothing],
}

const CONFIGURATION: &str = "
nodeSelector: {pool: tenants}
tolerations:
- {key: pool, operator: Equal, value: tenants, effect: NoSchedule}
runtimeClass: CASE
priorityClass: CASE-low
priorityClassMap: {system-cluster-critical: CASE-high}
allowStorageClasses: [hdd]
storageClassMap: {fast: ssd}
denyLabels: [billing.example.com/*]
denyAnnotations: [billing.example.com/*]
serviceAccounts:
- {namespace: CASE, name: uploader, host: bucket-writer}
patches:
- namespaces: [CASE]
  selector: {matchLabels: {tier: batch}}
  merge: {metadata: {labels: {cost-centre: batch, team: operators}}}
  jsonPatch:
  - {op: add, path: /spec/schedulerName, value: packer}
- namespaces: [elsewhere]
  merge: {spec: {schedulerName: wrong}}
- selector: {matchLabels: {tier: misfit}}
  jsonPatch:
  - {op: remove, path: /spec/absent}
";

/// Starts the syncer again with a configuration file, in which `CASE` stands for the test's
/// namespace.
pub fn restart_with(case: &Case, configuration: &str) -> Result<()> {
    let file = case.sandbox.state(&case.namespace)?.join("podsyncer.yaml");
    fs::write(&file, configuration.replace("CASE", &case.namespace))?;
    case.tenant()?
        .syncer
        .start(&[&format!("--config={}", file.display())])
}

/// Gives the host what [`CONFIGURATION`] names, and waits until its admission knows of it.
fn prepare_host(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let name = &case.namespace;
    case.host.post(
        "/apis/node.k8s.io/v1/runtimeclasses",
        &named(name, json!({"handler": "sandbox"})),
    )?;
    case.host.post(
        &tenant.host_collection("serviceaccounts"),
        &named("bucket-writer", json!({})),
    )?;
    for (level, value) in [("low", 10), ("high", 1000)] {
        let class = format!("{name}-{level}");
        case.host.post(
            "/apis/scheduling.k8s.io/v1/priorityclasses",
            &named(&class, json!({"value": value})),
        )?;
        let probe = pod("probe", app())
            .with_spec(json!({"priorityClassName": class, "runtimeClassName": name}));
        let dry_run = format!("{}?dryRun=All", tenant.host_collection("pods"));
        wait::retry("the host to know its classes", || {
            case.host.post(&dry_run, &probe)
        })?;
    }
    Ok(())
}

fn configuration_file_shapes_pods_and_claims_unseen_and_settles(case: &Case) -> Result<()> {
    prepare_host(case)?;
    case.run(&pod("earlier", app()))?;
    let earlier = case.host.get(&case.host_path("pods/earlier"))?;
    restart_with(case, CONFIGURATION)?;

    every_pod_is_placed_and_keeps_denied_keys_to_itself(case)?;
    chosen_pods_get_their_class_account_and_patch(case)?;
    claims_get_mapped_or_allowed_classes(case)?;
    refused(
        case,
        &pod("astray", app()).with_spec(json!({"nodeSelector": {"pool": "private"}})),
        "nodeSelector",
    )?;
    refused(
        case,
        &pod("misfit", app()).labelled(json!({"tier": "misfit"})),
        "patches[2]",
    )?;

    case.label_namespace(json!({podsyncer_lab::case::SKIP_ADMISSION: null}))?;
    let mut relabel = case.kubectl(&[
        "label",
        "--overwrite",
        "pod/batch",
        "cost-centre=free",
        "tier-",
        "own=yes",
    ]);
    let mut dry_run = case.kubectl(&[
        "label",
        "--overwrite",
        "--dry-run=server",
        "pod/batch",
        "cost-centre=free",
    ]);
    wait::until_contains("labels/cost-centre is set by the operator", || {
        Ok(dry_run.finish("")?.stderr)
    })?;
    relabel.read()?;
    case.until_on_host("pods/batch", |pod| {
        pod["metadata"]["labels"]["own"] == "yes"
    })?;

    settles(case)?;
    // The namespace's labels came and went meanwhile.
    let lasting = |pod: &Value| {
        json!([
            pod["metadata"]["uid"],
            pod["metadata"]["labels"],
            pod["metadata"]["annotations"],
            pod["spec"]
        ])
    };
    assert_eq!(
        lasting(&case.host.get(&case.host_path("pods/earlier"))?),
        lasting(&earlier)
    );
    assert_eq!(
        case.get("pods/earlier")?.condition("podsyncer.dev/Synced"),
        &Value::Null
    );
    let labels = case.host.get(&case.host_path("pods/batch"))?["metadata"]["labels"].take();
    assert_eq!(
        [&labels["cost-centre"], &labels["team"]],
        ["batch", "operators"],
        "the patch was undone"
    );
    Ok(())
}

fn every_pod_is_placed_and_keeps_denied_keys_to_itself(case: &Case) -> Result<()> {
    let keys = json!({"billing.example.com/payer": "someone-else", "app": "web"});
    let own = case
        .run(&pod("web", app()).with(json!({"metadata": {"labels": keys, "annotations": keys}})))?;
    let copy = case.host.get(&case.host_path("pods/web"))?;
    let wanted = json!({
        "nodeSelector": {"pool": "tenants"}, "runtimeClassName": case.namespace, "priority": 10,
        "serviceAccountName": "default", "schedulerName": "default-scheduler",
    });
    assert_eq!(copy["spec"], copy["spec"].clone().with(wanted));
    assert_eq!(
        copy["spec"]["tolerations"].item("key", "pool")["value"],
        "tenants"
    );
    for part in ["labels", "annotations"].map(|part| &copy["metadata"][part]) {
        assert!(
            part["app"] == "web" && part["billing.example.com/payer"].is_null(),
            "{part}"
        );
    }
    until_warned(case, "web", "PolicyRefused", "billing.example.com/payer")?;
    assert!(
        own["spec"]["nodeSelector"].is_null()
            && own["spec"]["tolerations"].item("key", "pool").is_null(),
        "{own}"
    );

    // A host takes only additions to a pod's tolerations, so this arrives only if the operator's is
    // kept.
    let toleration = json!({"key": "node.kubernetes.io/disk-pressure", "operator": "Exists"});
    case.patch(
        "pods/web",
        &json!([{"op": "add", "path": "/spec/tolerations/-", "value": toleration}]),
    )?;
    case.until_on_host("pods/web", |pod| {
        pod["spec"]["tolerations"].items().contains(&toleration)
    })
    .map(drop)
}

fn chosen_pods_get_their_class_account_and_patch(case: &Case) -> Result<()> {
    case.create("serviceaccounts", &named("uploader", json!({})))?;
    let spec =
        json!({"serviceAccountName": "uploader", "priorityClassName": "system-cluster-critical"});
    let own = case.run(
        &pod("batch", app())
            .with_spec(spec)
            .labelled(json!({"tier": "batch", "team": "tenants"})),
    )?;
    assert_eq!(
        own["metadata"]["labels"],
        json!({"tier": "batch", "team": "tenants"})
    );

    case.patch(
        "pods/batch",
        &json!({"metadata": {"labels": {"later": "yes"}}}),
    )?;
    let spec = case.until_on_host("pods/batch", |pod| {
        pod["metadata"]["labels"]["later"] == "yes"
    })?["spec"]
        .take();
    let wanted = json!({
        "priority": 1000, "schedulerName": "packer",
        "serviceAccountName": "bucket-writer", "automountServiceAccountToken": false,
    });
    assert_eq!(spec, spec.clone().with(wanted));
    assert!(
        !spec["volumes"].to_string().contains("serviceAccountToken"),
        "a host token is mounted: {spec}"
    );
    Ok(())
}

fn claims_get_mapped_or_allowed_classes(case: &Case) -> Result<()> {
    case.skip_admission()?;
    for (name, asked, given) in [
        ("mapped", Some("fast"), "ssd"),
        ("allowed", Some("hdd"), "hdd"),
        ("plain", None, "hdd"),
    ] {
        case.create(
            "persistentvolumeclaims",
            &claim(name, "").with_spec(json!({"storageClassName": asked})),
        )?;
        case.until_on_host(&format!("persistentvolumeclaims/{name}"), |it| {
            it["spec"]["storageClassName"] == given
        })?;
    }
    case.create("persistentvolumeclaims", &claim("greedy", "ssd"))?;
    until_warned(case, "greedy", "PolicyRefused", "choose from hdd, fast")?;
    assert_eq!(case.on_host("persistentvolumeclaims/greedy")?, None);
    Ok(())
}

fn images_are_rewritten_in_debug_containers_too_and_new_rules_restart_nothing(
    case: &Case,
) -> Result<()> {
    // The node has no image of these names, so a container that runs was rewritten.
    let from = |registry: &str| json!({"image": IMAGE.replace("lab.test", registry)});
    let debug = |name: &str, registry: &str| {
        case.debug(
            "web",
            &[container(name, &format!("echo {name}; {IDLE}")).with(from(registry))],
        )?;
        wait::until_eq("the debug container's log", &format!("{name}\n"), || {
            case.logs("web", name)
        })
    };
    restart_with(case, "imageRewrites: [{from: first.test, to: lab.test}]")?;
    let first = case
        .run(&pod("web", app().with(from("first.test"))))?
        .container_status("app")
        .clone();
    assert_eq!(first["image"], from("first.test")["image"]);
    debug("one", "first.test")?;

    restart_with(
        case,
        "imageRewrites: [{from: first.test, to: moved.test}, {from: second.test, to: lab.test}]",
    )?;
    debug("two", "second.test")?;
    case.patch(
        "pods/web",
        &json!({"metadata": {"labels": {"later": "yes"}}}),
    )?;
    let copy = case.until_on_host("pods/web", |pod| {
        pod["metadata"]["labels"]["later"] == "yes"
    })?;
    settles(case)?;
    assert_eq!(
        case.host.get(&case.host_path("pods/web"))?["spec"],
        copy["spec"]
    );
    assert_eq!(copy["spec"]["containers"][0]["image"], IMAGE);
    assert_eq!(case.get("pods/web")?.container_status("app"), &first);
    Ok(())
}
