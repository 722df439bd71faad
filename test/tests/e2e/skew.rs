//! Old API servers on either side.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, IDLE, app, claim, container, named, pod, server, service};
use podsyncer_lab::{Case, Flavor, Setup, wait};
use serde_json::json;

use crate::changes::{resize, size};
use crate::daemon::settles;
use crate::ephemeral::debuggers;

const EPHEMERAL: &[&str] = &["--feature-gates=EphemeralContainers=true"];
const RESIZE: &[&str] = &["--feature-gates=InPlacePodVerticalScaling=true"];

tests! {
    Setup::private_host(Flavor::new("1.21.2", EPHEMERAL)) => [host_of_1_21_gets_debug_containers_by_the_legacy_api],
    Setup::private_host(Flavor::new("1.21.2", &[])) => [host_with_ephemeral_containers_disabled_says_so],
    Setup::private_host(Flavor::new("1.22.4", EPHEMERAL)) => [host_of_1_22_gets_debug_containers_by_the_current_api],
    Setup::private_host(Flavor::new("1.25.3", &[])) => [
        host_that_cannot_resize_says_so_and_status_still_comes_up,
        sidecar_is_refused_by_a_host_that_would_drop_its_restart_policy,
    ],
    Setup::private_host(Flavor::new("1.31.4", RESIZE)) => [host_of_1_31_is_resized_through_the_pod_itself],
    Setup::PLAYED.tenant(Flavor::new("1.21.2", EPHEMERAL)) => [tenant_of_1_21_debugs_by_the_legacy_api],
    pair("1.21.2", "1.34.3") => [host_of_1_21_and_tenant_of_1_34_settle],
    pair("1.25.3", "1.31.4") => [host_of_1_25_and_tenant_of_1_31_settle],
    pair("1.31.4", "1.25.3") => [host_of_1_31_and_tenant_of_1_25_settle],
    Setup::PLAYED.tenant(Flavor::new("1.21.2", &[])) => [host_of_1_34_and_tenant_of_1_21_settle],
}

const fn pair(host: &'static str, tenant: &'static str) -> Setup {
    Setup::private_host(Flavor::new(host, &[])).tenant(Flavor::new(tenant, &[]))
}

/// One object of each kind goes down, and neither that nor a restart leaves anything to write.
fn every_kind_settles(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    case.create(
        "configmaps",
        &named("settings", json!({"data": {"mode": "fast"}})),
    )?;
    case.create(
        "secrets",
        &named("key", json!({"stringData": {"key": "value"}})),
    )?;
    case.create("persistentvolumeclaims", &claim("data", "slow"))?;
    let front = case.create(
        "services",
        &service(
            "front",
            json!({"selector": {"app": "web"}, "type": "NodePort"}),
        ),
    )?;
    let volumes = json!([
        {"name": "settings", "configMap": {"name": "settings"}},
        {"name": "key", "secret": {"secretName": "key"}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
    ]);
    case.run(&server("web").with_spec(json!({"volumes": volumes})))?;
    case.until_on_host("services/front", |copy| {
        copy["spec"]["clusterIP"] == front["spec"]["clusterIP"]
    })?;
    for object in [
        "configmaps/settings",
        "secrets/key",
        "persistentvolumeclaims/data",
    ] {
        case.until_on_host(object, |_| true)?;
    }
    settles(case)?;

    // The host repeats its complaint about the claim, and each repeat is passed on.
    let writes = || {
        tenant.writes().map(|all| {
            all.into_iter()
                .filter(|it| !it.action.ends_with(" events"))
                .collect::<Vec<_>>()
        })
    };
    let before = writes()?;
    tenant.syncer.start(&[])?;
    settles(case)?;
    assert_eq!(writes()?, before, "a restart wrote something");

    case.delete("pods/web")?;
    case.until_on_host("pods/web", |pod| {
        pod["metadata"]["deletionTimestamp"].is_string()
    })?;
    case.node().remove(&case.host_path("pods/web"))?;
    case.until_gone("pods/web")
}

fn host_of_1_21_and_tenant_of_1_34_settle(case: &Case) -> Result<()> {
    every_kind_settles(case)
}

fn host_of_1_25_and_tenant_of_1_31_settle(case: &Case) -> Result<()> {
    every_kind_settles(case)
}

fn host_of_1_31_and_tenant_of_1_25_settle(case: &Case) -> Result<()> {
    every_kind_settles(case)
}

fn host_of_1_34_and_tenant_of_1_21_settle(case: &Case) -> Result<()> {
    every_kind_settles(case)
}

fn debug_containers_arrive(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    case.debug(
        "web",
        &[
            container("one", IDLE),
            container("two", IDLE).with(json!({"targetContainerName": "app"})),
        ],
    )?;
    case.until_on_host("pods/web", |pod| debuggers(pod) == ["one", "two"])?;
    case.debug("web", &[container("three", IDLE)])?;
    let on_host =
        case.until_on_host("pods/web", |pod| debuggers(pod) == ["one", "two", "three"])?;
    assert_eq!(
        on_host["spec"]["ephemeralContainers"][1]["targetContainerName"],
        "app"
    );
    debug_status_comes_up(case)
}

fn debug_status_comes_up(case: &Case) -> Result<()> {
    let status = json!({"name": "one", "image": "x", "state": {"running": {}}});
    case.node().report(
        &case.host_path("pods/web"),
        &json!({"ephemeralContainerStatuses": [status]}),
    )?;
    case.until("pods/web", |pod| {
        pod.container_status("one")["state"]["running"].is_object()
    })?;
    settles(case)
}

fn host_of_1_21_gets_debug_containers_by_the_legacy_api(case: &Case) -> Result<()> {
    debug_containers_arrive(case)
}

fn host_of_1_22_gets_debug_containers_by_the_current_api(case: &Case) -> Result<()> {
    debug_containers_arrive(case)
}

fn host_with_ephemeral_containers_disabled_says_so(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    let refusal = format!("{:?}", case.debug("web", &[container("one", IDLE)]).err());
    assert!(refusal.contains("disabled on the host"), "{refusal}");
    case.skip_admission()?;
    case.debug("web", &[container("one", IDLE)])?;
    let web = case.until("pods/web", |pod| {
        pod.container_status("one")["state"]["terminated"].is_object()
    })?;
    assert!(
        web.container_status("one")["state"]["terminated"]["message"]
            .text()
            .contains("disabled"),
        "{web}"
    );
    // kubectl debug prints the log of a container that has ended.
    let log = case.logs("web", "one")?;
    assert!(log.contains("disabled"), "{log}");
    settles(case)
}

fn host_that_cannot_resize_says_so_and_status_still_comes_up(case: &Case) -> Result<()> {
    // Once the pod runs, the tenant's own API server sees that the node cannot resize, and refuses.
    case.create("pods", &pod("web", app().with(size("100m"))))?;
    let path = case.host_path("pods/web");
    case.node().schedule(&path)?;
    case.patch("pods/web/resize", &resize("200m"))?;
    wait::until_contains("Warning", || case.events("web"))?;

    case.patch(
        "pods/web",
        &json!({"metadata": {"labels": {"after": "yes"}}}),
    )?;
    case.until_on_host("pods/web", |pod| {
        pod["metadata"]["labels"]["after"] == "yes"
    })?;
    case.node().start(&path)?;
    case.until_ready("web").map(drop)
}

fn sidecar_is_refused_by_a_host_that_would_drop_its_restart_policy(case: &Case) -> Result<()> {
    let sidecar = container("proxy", IDLE).with(json!({"restartPolicy": "Always"}));
    let web = pod("web", app()).with_spec(json!({"initContainers": [sidecar]}));
    let field = "initContainers[].restartPolicy";
    wait::until_contains(field, || {
        Ok(format!("{:?}", case.create("pods?dryRun=All", &web).err()))
    })?;
    case.skip_admission()?;
    case.create("pods", &web)?;
    wait::until_contains(field, || case.events("web"))?;
    case.until("pods/web", |pod| {
        pod.condition("PodScheduled")["message"]
            .text()
            .contains(field)
    })?;
    assert_eq!(case.on_host("pods/web")?, None);

    case.run(
        &pod("plain", app()).with_spec(json!({"initContainers": [container("prepare", "true")]})),
    )
    .map(drop)
}

fn host_of_1_31_is_resized_through_the_pod_itself(case: &Case) -> Result<()> {
    case.run(&pod("web", app().with(size("100m"))))?;
    case.patch("pods/web/resize", &resize("200m"))?;
    case.until_on_host("pods/web", |pod| {
        pod["spec"]["containers"][0]["resources"] == size("200m")["resources"]
    })?;
    settles(case)
}

fn tenant_of_1_21_debugs_by_the_legacy_api(case: &Case) -> Result<()> {
    case.run(&pod("web", app()))?;
    // The tenant's API server will drop these fields, which must not be written again and again.
    let newer = json!({"observedGeneration": 1, "hostIPs": [{"ip": "10.213.0.1"}]});
    case.node().report(&case.host_path("pods/web"), &newer)?;

    let add =
        json!([{"op": "add", "path": "/ephemeralContainers/-", "value": container("one", IDLE)}]);
    case.patch("pods/web/ephemeralcontainers", &add)?;
    case.until_on_host("pods/web", |pod| debuggers(pod) == ["one"])?;
    debug_status_comes_up(case)
}
