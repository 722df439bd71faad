//! What goes first while many pods wait. These check order and counts; `hack/bench` measures times.

use std::time::Instant;

use anyhow::{Result, ensure};
use podsyncer_lab::objects::{Fields, app, container, named, pod, service};
use podsyncer_lab::{Case, Flavor, Setup, plane, wait};
use serde_json::json;

tests! {
    Setup::PLAYED.own_tenant() => [
        interactive_work_overtakes_a_backlog_within_the_rate_cap,
        large_pods_are_listed_in_smaller_pages,
        objects_past_the_memory_limit_are_refused_until_some_go,
    ],
    Setup::PLAYED.tenant(Flavor::new(plane::CURRENT, &["--feature-gates=HostnameOverride=true"])) => [
        pods_that_wait_for_a_quota_take_turns_and_then_all_start,
    ],
}

const CALLS_PER_SECOND: f64 = 5.0;
/// At two calls to the host for each, they take a minute.
const BACKLOG: usize = 150;

fn interactive_work_overtakes_a_backlog_within_the_rate_cap(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let quiet = case.neighbour("quiet")?;
    case.run(&pod("debugged", app()))?;
    case.run(&pod("finishing", app()))?;
    case.run(&pod("doomed", app()))?;
    quiet.run(&pod("first", app()))?;
    tenant.syncer.stop()?;
    // The backlog is made first, so that a slow machine can't work it off as it grows.
    for n in 0..BACKLOG {
        case.create(
            "pods",
            &pod(&format!("waiting-{n}"), app())
                .with(json!({"metadata": {"labels": {"waits": ""}}})),
        )?;
    }
    let began = Instant::now();
    tenant
        .syncer
        .start(&["--host-qps", &CALLS_PER_SECOND.to_string()])?;
    let waiting = format!("{}?labelSelector=waits", tenant.host_collection("pods"));
    let arrived = || case.host.list(&waiting).map(|pods| pods.len());
    wait::until("the backlog to begin", || Ok(arrived()? > 0))?;

    case.debug("debugged", &[container("shell", "true")])?;
    case.node().finish(&case.host_path("pods/finishing"), 0)?;
    case.delete("pods/doomed")?;
    quiet.create("pods", &pod("second", app()))?;
    case.until_on_host("pods/debugged", |pod| {
        pod["spec"]["ephemeralContainers"].names() == ["shell"]
    })?;
    case.until("pods/finishing", |pod| {
        pod["status"]["phase"] == "Succeeded"
    })?;
    case.until_on_host("pods/doomed", |pod| {
        pod["metadata"]["deletionTimestamp"].is_string()
    })?;
    quiet.until_on_host("pods/second", |_| true)?;
    ensure!(arrived()? < BACKLOG, "the backlog went first");

    let calls = |labels: &[&str]| tenant.syncer.metric("podsyncer_api_requests_total", labels);
    let all = calls(&[r#"cluster="host""#])?;
    let capped = all - calls(&[r#"cluster="host""#, r#"verb="watch""#])?;
    // A second's worth may go at once, and the debug container is made up for later.
    let allowed = CALLS_PER_SECOND * (began.elapsed().as_secs_f64() + 1.0) + 1.0;
    ensure!(
        capped <= allowed,
        "{capped} calls, where the cap allows {allowed}"
    );
    Ok(())
}

fn large_pods_are_listed_in_smaller_pages(case: &Case) -> Result<()> {
    let syncer = &case.tenant()?.syncer;
    syncer.stop()?;
    let large = app().with(json!({"env": [{"name": "FILLER", "value": "x".repeat(1_000_000)}]}));
    for n in 0..6 {
        case.create(
            "pods",
            &pod(&format!("large-{n}"), large.clone()).with_spec(json!({"hostNetwork": true})),
        )?;
    }
    case.create("pods", &pod("small", app()))?;
    syncer.start(&[])?;
    case.until_on_host("pods/small", |_| true)?;
    ensure!(
        syncer.metric("podsyncer_api_requests_total", &[r#"result="too_large""#])? > 0.0,
        "no page was too large"
    );
    Ok(())
}

fn objects_past_the_memory_limit_are_refused_until_some_go(case: &Case) -> Result<()> {
    let syncer = &case.tenant()?.syncer;
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(250_000)
        .collect();
    let large = |name: &str| service(name, json!({})).annotated(json!({"noise": noise}));
    let names: Vec<_> = (10..22).map(|n| format!("large-{n}")).collect();
    // No webhook stops these, and seven of them fit.
    syncer.stop()?;
    for name in &names {
        case.create("services", &large(name))?;
    }
    syncer.start(&["--memory-limit=16777216"])?;
    wait::until_contains("Warning MemoryLimit", || case.events("large-21"))?;
    let try_one = || {
        case.create("services?dryRun=All", &large("more"))
            .map_err(|error| format!("{error:#}"))
    };
    wait::until_contains("no room for more large objects", || {
        Ok(try_one().err().unwrap_or_default())
    })?;
    case.run(&pod("small", app()))?;

    for name in &names[..8] {
        case.delete(&format!("services/{name}"))?;
    }
    case.until_on_host("services/large-21", |_| true)?;
    wait::until("there to be room", || Ok(try_one().is_ok()))
}

fn pods_that_wait_for_a_quota_take_turns_and_then_all_start(case: &Case) -> Result<()> {
    const WAITING: u8 = 30;
    let tenant = case.tenant()?;
    let quota = format!("{}/full", tenant.host_collection("resourcequotas"));
    case.host.post(
        &tenant.host_collection("resourcequotas"),
        &named("full", json!({"spec": {"hard": {"pods": "0"}}})),
    )?;
    wait::until("the quota to count", || {
        Ok(case.host.get(&quota)?["status"]["used"]["pods"] == "0")
    })?;
    for n in 0..WAITING {
        case.create("pods", &pod(&format!("waiting-{n}"), app()))?;
        // The host may lack this field, so a dry run comes first.
        let doubtful =
            pod(&format!("doubtful-{n}"), app()).with_spec(json!({"hostnameOverride": "web"}));
        ensure!(case.create("pods", &doubtful)?["spec"]["hostnameOverride"] == "web");
    }
    for n in 0..WAITING {
        case.until(&format!("pods/waiting-{n}"), |pod| {
            pod["status"]["message"].text().contains("exceeded quota")
        })?;
    }

    let metric = |name, labels: &[&str]| tenant.syncer.metric(name, labels);
    let calls = || metric("podsyncer_api_requests_total", &[r#"cluster="host""#]);
    let retries = || metric("podsyncer_errors_total", &[r#"reason="refused""#]);
    let calls_before = calls()?;
    let retries_before = retries()?;
    wait::until("each pod to be retried twice", || {
        Ok(retries()? - retries_before >= f64::from(WAITING) * 2.0)
    })?;
    let made = calls()? - calls_before;
    ensure!(made < f64::from(WAITING), "{made} calls");

    case.host.delete(&quota)?;
    (0..WAITING).try_for_each(|n| {
        case.until_on_host(&format!("pods/waiting-{n}"), |_| true)
            .map(drop)
    })
}
