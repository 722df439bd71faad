//! Today's syncer takes over what each release stored. `chart/upgrade.rs` does the same for a chart
//! release.

use std::collections::BTreeMap;

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::{DISTROLESS, IMAGE};
use podsyncer_lab::objects::{Fields, IDLE, app, claim, container, named, pod, server, service};
use podsyncer_lab::stage::checkout;
use podsyncer_lab::{Case, Setup, node, syncer, wait};
use serde_json::{Value, json};

use crate::backups::store::Store;
use crate::backups::{notes, stop};
use crate::chart::CALL_API;
use crate::checkpoints::{lose, until_saved, vital};
use crate::claims::{bind, consumer, offer_storage};
use crate::daemon::until_unready;
use crate::services::reach;

tests! {
    Setup::NODE.unstarted() => [
        oldest_release_is_taken_over_with_nothing_restarted_or_lost,
        latest_release_is_taken_over_with_nothing_restarted_or_lost,
    ],
    Setup::PLAYED.unstarted() => [what_the_oldest_releases_cluster_role_lacks_is_named_until_it_is_granted],
}

fn oldest_release_is_taken_over_with_nothing_restarted_or_lost(case: &Case) -> Result<()> {
    take_over(case, syncer::FIRST_RELEASE)
}

fn latest_release_is_taken_over_with_nothing_restarted_or_lost(case: &Case) -> Result<()> {
    take_over(case, syncer::LATEST_RELEASE)
}

fn take_over(case: &Case, release: &str) -> Result<()> {
    let tenant = case.tenant()?;
    let helper = format!("lab.test/podsyncer-helper:{release}");
    node::import_helper(
        case.sandbox,
        &syncer::released(release)?.join("bin/podsyncer-helper"),
        &helper,
    )?;
    let config = configure_patch(case)?;
    let start_released = || {
        tenant
            .syncer
            .start_released(release, &[&config, &format!("--helper-image={helper}")])
    };
    start_released()?;
    let store = Store::start(case)?;
    let long = "long".repeat(50);
    populate(case, &store, &long)?;
    let before = inventory(case)?;
    let address = case.get("services/front")?;

    tenant.syncer.stop()?;
    tenant.syncer.start(&[&config])?;
    tenant.syncer.tool(&["doctor", &config])?.read()?;
    // Each is a change that reaches the host only if today's syncer knows the pod for its own.
    for name in ["web", &long, "db", "vital", "saving", "patched"] {
        case.patch(
            &format!("pods/{name}"),
            &json!({}).labelled(json!({"taken": "over"})),
        )?;
    }
    let relabelled = format!(
        "{}?labelSelector=taken%3Dover",
        tenant.host_collection("pods")
    );
    wait::until_eq("every pod to be relabelled", &6, || {
        Ok(case.host.list(&relabelled)?.len())
    })?;
    wait::stays("nothing is replaced", || {
        let now = inventory(case)?;
        let changed: Vec<_> = before
            .iter()
            .filter(|(name, life)| now.get(*name) != Some(life))
            .collect();
        anyhow::ensure!(changed.is_empty(), "these changed: {changed:?}");
        Ok(true)
    })?;

    let patched = case.host.get(&case.host_path("pods/patched"))?;
    assert_eq!(patched["spec"]["containers"][0]["image"], IMAGE);
    assert_eq!(patched["metadata"]["labels"]["team"], "operators");
    assert_eq!(reach(&case.get("services/front")?), reach(&address));
    case.until_answer(&long, address["spec"]["clusterIP"].text(), "web")?;
    assert!(case.shell("web", CALL_API)?.contains("APIVersions"));
    assert_eq!(case.shell(&long, "echo $KEY")?, "kept");
    case.debug("web", &[container("later", "echo debugged")])?;
    wait::until_eq("the new debug container", &"debugged\n", || {
        case.logs("web", "later")
    })?;

    claim_keeps_its_data_and_still_goes_with_its_original(case)?;
    backups_are_restored(case)?;
    // Today's syncer has written the checkpoint anew, for the new label and helper. So the old
    // release writes it last.
    start_released()?;
    checkpoint_starts_a_stand_in(case)
}

/// Writes a configuration whose patch overrides the image and a label of the pod `patched`, and
/// returns its flag. The oldest release kept no record of what a patch had set.
fn configure_patch(case: &Case) -> Result<String> {
    let patch = json!({
        "selector": {"matchLabels": {"app": "patched"}},
        "merge": {"metadata": {"labels": {"team": "operators"}}},
        "jsonPatch": [{"op": "replace", "path": "/spec/containers/0/image", "value": IMAGE}],
    });
    let file = case.sandbox.state(&case.namespace)?.join("podsyncer.yaml");
    std::fs::write(&file, json!({"patches": [patch]}).to_string())?;
    Ok(format!("--config={}", file.display()))
}

/// One of everything that a release stores.
fn populate(case: &Case, store: &Store, long: &str) -> Result<()> {
    offer_storage(case, "Immediate")?;
    store.define(case, &json!({}))?;
    case.create("persistentvolumeclaims", &claim("data", &case.namespace))?;
    case.create(
        "services",
        &service(
            "front",
            json!({"type": "NodePort", "selector": {"app": "web"}}),
        ),
    )?;
    case.create(
        "services",
        &service(&long[..63], json!({"selector": {"app": "web"}})),
    )?;
    case.create(
        "secrets",
        &named(&"key".repeat(84), json!({"stringData": {"KEY": "kept"}})),
    )?;
    let reader = app().with(json!({"envFrom": [{"secretRef": {"name": "key".repeat(84)}}]}));
    let database = consumer(
        "db",
        json!({"persistentVolumeClaim": {"claimName": "data"}}),
    );
    // With its own image, which has no shell, it would not run.
    let patched = pod("patched", app().with(json!({"image": DISTROLESS})));
    let patched = patched.labelled(json!({"app": "patched", "team": "tenants"}));
    let pods = [
        server("web"),
        pod(long, reader),
        database,
        patched,
        vital("vital"),
        notes("saved", IDLE),
        notes("saving", IDLE),
    ];
    pods.iter()
        .try_for_each(|pod| case.create("pods", pod).map(drop))?;
    pods.iter()
        .try_for_each(|pod| case.until_ready(pod["metadata"]["name"].text()).map(drop))?;

    for name in ["db", "saved", "saving"] {
        case.shell(name, &format!("echo {name} > /data/note"))?;
    }
    case.debug("web", &[container("earlier", IDLE)])?;
    case.until("pods/web", |pod| {
        pod.container_status("earlier")["state"]["running"].is_object()
    })?;
    until_saved(case, ["vital"])?;
    stop(case, "saved")
}

/// For each object on the host and each virtual pod, what would differ if it were replaced or
/// restarted.
fn inventory(case: &Case) -> Result<BTreeMap<String, Value>> {
    let tenant = case.tenant()?;
    let mut lists = vec![("virtual pods", case.api.list(&case.path("pods"))?)];
    for kind in [
        "pods",
        "services",
        "persistentvolumeclaims",
        "secrets",
        "configmaps",
    ] {
        lists.push((kind, case.host.list(&tenant.host_collection(kind))?));
    }
    let mut all = BTreeMap::new();
    for (kind, object) in lists
        .iter()
        .flat_map(|(kind, list)| list.iter().map(move |object| (kind, object)))
    {
        let meta = &object["metadata"];
        let name = object["metadata"]["name"].text();
        let statuses = [
            "initContainerStatuses",
            "containerStatuses",
            "ephemeralContainerStatuses",
        ];
        let runs = statuses
            .iter()
            .flat_map(|list| object["status"][list].items());
        let runs: Vec<_> = runs
            .map(|status| json!([status["containerID"], status["restartCount"]]))
            .collect();
        // The host is still collecting the token of the pod that was stopped.
        let is_leaving =
            name.contains(".token-") && meta["annotations"]["podsyncer.dev/name"] == "saved";
        if !is_leaving {
            all.insert(
                format!("{kind}/{name}"),
                json!([meta["uid"], meta["deletionTimestamp"], runs]),
            );
        }
    }
    Ok(all)
}

fn claim_keeps_its_data_and_still_goes_with_its_original(case: &Case) -> Result<()> {
    stop(case, "db")?;
    case.run(&consumer(
        "reader",
        json!({"persistentVolumeClaim": {"claimName": "data"}}),
    ))?;
    assert_eq!(case.shell("reader", "cat /data/note")?, "db");
    stop(case, "reader")?;
    case.delete("persistentvolumeclaims/data")?;
    case.until_gone("persistentvolumeclaims/data")
}

/// One backup was made before the upgrade. The other is made after it, by the old helper that its
/// pod still has.
fn backups_are_restored(case: &Case) -> Result<()> {
    stop(case, "saving")?;
    for name in ["saved", "saving"] {
        case.run(&notes(name, IDLE))?;
        assert_eq!(case.shell(name, "cat /data/note")?, name);
    }
    ["saved", "saving"]
        .iter()
        .try_for_each(|name| stop(case, name))
}

fn checkpoint_starts_a_stand_in(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    case.run(&vital("second"))?;
    until_saved(case, ["second", "vital"])?;
    let uid = case.get("pods/second")?["metadata"]["uid"].take();

    tenant.syncer.kill();
    tenant.plane.kill();
    tenant.syncer.launch(&[])?;
    lose(case, "second")?;
    tenant.plane.restart()?;
    let adopted = case.until("pods/second", |pod| {
        pod.container_status("app")["restartCount"] == 1
    })?;
    assert_eq!(adopted["metadata"]["uid"], uid);
    Ok(())
}

fn what_the_oldest_releases_cluster_role_lacks_is_named_until_it_is_granted(
    case: &Case,
) -> Result<()> {
    let tenant = case.tenant()?;
    let grant = |source: std::path::PathBuf| {
        case.kubectl(&["apply", "--filename"])
            .arg(source.join("chart/rbac/virtual.yaml"))
            .read()
    };
    grant(syncer::released(syncer::FIRST_RELEASE)?)?;
    let flag = format!(
        "--virtual-kubeconfig={}",
        tenant.plane.user("podsyncer", None)?.kubeconfig().display()
    );
    tenant.syncer.launch(&[&flag])?;
    until_unready(
        case,
        &[
            "virtual",
            "list",
            "storageclasses",
            "validatingwebhookconfigurations",
        ],
    )?;
    let doctor = || tenant.syncer.tool(&["doctor", &flag])?.finish("");
    let said = doctor()?;
    assert_eq!(said.code, Some(1), "{said:?}");
    for permission in [
        "list storageclasses",
        "create validatingwebhookconfigurations",
    ] {
        assert!(said.stdout.contains(permission), "{permission}: {said:?}");
    }

    grant(checkout())?;
    tenant.syncer.until_ready()?;
    let report = doctor()?.stdout;
    assert!(
        report
            .lines()
            .any(|line| line.starts_with("ok") && line.contains("virtual permissions")),
        "{report}"
    );
    case.run(&pod("web", app()))?;
    bind(case, json!({}))?;
    let strong = pod("strong", app()).with_spec(json!({"hostPID": true}));
    wait::until_contains("spec.hostPID", || {
        Ok(format!(
            "{:?}",
            case.create("pods?dryRun=All", &strong).err()
        ))
    })
    .map(drop)
}
