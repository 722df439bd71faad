//! A syncer that is pointed at another virtual cluster than the one on record.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, app, claim, pod};
use podsyncer_lab::plane::Purpose;
use podsyncer_lab::{Case, ControlPlane, Flavor, Setup, wait};

use crate::pairing::is_same;

tests! {
    Setup::PLAYED.own_tenant() => [
        another_cluster_changes_nothing_until_it_is_accepted,
        deleted_record_stops_no_pod_and_holds_up_no_namespace,
    ],
}

fn record(case: &Case) -> Result<String> {
    let tenant = case.tenant()?;
    Ok(format!(
        "{}/podsyncer-{}.identity",
        tenant.host_collection("configmaps"),
        tenant.name
    ))
}

fn deleted_record_stops_no_pod_and_holds_up_no_namespace(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let record = record(case)?;
    let web = case.run(&pod("web", app()).with(crate::budgets::controlled(case)?))?;
    let copy = case.host.get(&case.host_path("pods/web"))?;
    let is_controlled = || {
        let record = case.host.get(&record)?;
        let pod = case.host.get(&case.host_path("pods/web"))?;
        Ok(
            pod["metadata"]["ownerReferences"].item("uid", record["metadata"]["uid"].text())["controller"]
                == true,
        )
    };
    for policy in ["Background", "Foreground"] {
        let old = case.host.get(&record)?;
        case.host
            .delete(&format!("{record}?propagationPolicy={policy}"))?;
        wait::until("a new record", || {
            Ok(case.host.get(&record)?["metadata"]["uid"] != old["metadata"]["uid"])
        })?;
        wait::until("the pod to have a controller again", is_controlled)?;
    }
    tenant.syncer.kill();
    case.host.delete(&record)?;
    case.until_on_host("pods/web", |pod| {
        pod["metadata"]["ownerReferences"].items().len() == 1
    })?;
    tenant.syncer.start(&[])?;
    wait::until("the pod to have a controller again", is_controlled)?;
    assert!(
        is_same(case.on_host("pods/web")?, &copy)
            && is_same(case.api.find(&case.path("pods/web"))?, &web)
    );

    tenant.syncer.kill();
    let namespace = format!("/api/v1/namespaces/{}", tenant.host_namespace);
    case.host.delete(&namespace)?;
    case.until_on_host("pods/web", |pod| {
        pod["metadata"]["deletionTimestamp"].is_string()
    })?;
    case.node().remove(&case.host_path("pods/web"))?;
    wait::until("the namespace to go", || {
        Ok(case.host.find(&namespace)?.is_none())
    })
}

fn another_cluster_changes_nothing_until_it_is_accepted(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    case.run(&pod("web", app()))?;
    case.create("persistentvolumeclaims", &claim("data", "slow"))?;
    let data = case.until_on_host("persistentvolumeclaims/data", |_| true)?;
    tenant.syncer.kill();
    let writes = tenant
        .host
        .writes()?
        .into_iter()
        .filter(|write| write.user.ends_with(&tenant.name))
        .count();

    let name = format!("{}-empty", case.namespace);
    let empty = ControlPlane::start(case.sandbox, &name, Flavor::CURRENT, Purpose::Virtual)?;
    let system = wait::retry("kube-system", || {
        empty.api.get("/api/v1/namespaces/kube-system")
    })?;
    let accept = format!("--restored-cluster={}", system["metadata"]["uid"].text());
    let kubeconfig = format!("--virtual-kubeconfig={}", empty.api.kubeconfig().display());
    for flags in [
        &[&*kubeconfig][..],
        &[&kubeconfig, "--restored-cluster=another"],
    ] {
        tenant.syncer.launch(flags)?;
        assert_eq!(tenant.syncer.process()?.wait()?.code(), Some(1));
        assert!(
            tenant.syncer.log()?.contains(&accept),
            "{}",
            tenant.syncer.log()?
        );
    }
    assert_eq!(
        tenant
            .host
            .writes()?
            .into_iter()
            .filter(|write| write.user.ends_with(&tenant.name))
            .count(),
        writes
    );

    case.host
        .delete(&format!("{}?propagationPolicy=Orphan", record(case)?))?;
    wait::until("the record to go", || {
        Ok(case.host.find(&record(case)?)?.is_none())
    })?;
    tenant.syncer.launch(&[&kubeconfig])?;
    assert_eq!(
        tenant.syncer.process()?.wait()?.code(),
        Some(1),
        "the pods alone must show the mismatch"
    );

    tenant.syncer.start(&[&kubeconfig, &accept])?;
    case.until_on_host("pods/web", |pod| {
        pod["metadata"]["deletionTimestamp"].is_string()
    })?;
    wait::stays("the claim keeps its data", || {
        let now = case
            .on_host("persistentvolumeclaims/data")?
            .unwrap_or_default();
        Ok(now["metadata"]["uid"] == data["metadata"]["uid"]
            && now["metadata"]["deletionTimestamp"].is_null())
    })
}
