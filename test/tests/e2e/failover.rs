//! Two replicas with `--leader-elect`. `hack/bench failover` measures how long a takeover takes.

use anyhow::Result;
use podsyncer_lab::http::Client;
use podsyncer_lab::objects::{Fields, app, pod};
use podsyncer_lab::plane::MASTERS;
use podsyncer_lab::syncer::Syncer;
use podsyncer_lab::{Case, Setup, wait};
use rustix::process::Signal;

tests! {
    Setup::PLAYED.own_tenant() => [
        standby_writes_nothing_and_is_handed_the_lease,
        frozen_leader_stands_by_when_it_wakes,
        lease_is_long_until_a_standby_appears,
        restarted_leader_need_not_wait_for_its_own_lease,
    ],
    Setup::NODE.own_tenant() => [standby_serves_the_kubelet_endpoint],
}

/// Makes the tenant's syncer the leader, and returns it with a standby.
fn pair(case: &Case, lease_seconds: u32) -> Result<(&Syncer, Syncer)> {
    let leader = &case.tenant()?.syncer;
    let flags = [
        "--leader-elect",
        &format!("--lease-seconds={lease_seconds}"),
    ];
    leader.start(&flags)?;
    wait::until("a leader", || leader.leads())?;
    let standby = leader.replica()?;
    standby.start(&flags)?;
    Ok((leader, standby))
}

/// Creates don't count: the reviews of its own permissions are creates too.
fn changes_by(syncer: &Syncer) -> Result<f64> {
    let count = |verb| syncer.metric("podsyncer_api_requests_total", &[verb]);
    Ok(count(r#"verb="patch""#)?
        + count(r#"verb="delete""#)?
        + syncer.metric("podsyncer_sync_duration_seconds_count", &[])?)
}

fn host_uid(case: &Case, name: &str) -> Result<String> {
    Ok(
        case.host.get(&case.host_path(&format!("pods/{name}")))?["metadata"]["uid"]
            .text()
            .to_owned(),
    )
}

fn standby_writes_nothing_and_is_handed_the_lease(case: &Case) -> Result<()> {
    // This Lease would not lapse while the test lasts.
    let (leader, standby) = pair(case, 3600)?;
    case.run(&pod("before", app()))?;
    let uid = host_uid(case, "before")?;
    assert!(!standby.leads()? && changes_by(&standby)? < 1.0);

    assert_eq!(leader.stop()?.code(), Some(0));
    wait::until("the standby to lead", || standby.leads())?;
    case.run(&pod("after", app()))?;
    assert_eq!(host_uid(case, "before")?, uid);
    Ok(())
}

fn frozen_leader_stands_by_when_it_wakes(case: &Case) -> Result<()> {
    let (leader, standby) = pair(case, 9)?;
    leader.process()?.signal(Signal::STOP)?;
    case.run(&pod("brief", app()))?;
    case.node().finish(&case.host_path("pods/brief"), 0)?;
    case.until("pods/brief", |pod| pod["status"]["phase"] == "Succeeded")?;
    case.node().remove(&case.host_path("pods/brief"))?;

    // The first that it hears on waking is of a new pod with no copy.
    leader.process()?.signal(Signal::CONT)?;
    wait::until("the old leader to stand by", || Ok(!leader.leads()?))?;
    wait::stays("the finished pod is not run again", || {
        Ok(case.on_host("pods/brief")?.is_none())
    })?;

    assert_eq!(standby.stop()?.code(), Some(0));
    case.run(&pod("later", app())).map(drop)
}

fn standby_serves_the_kubelet_endpoint(case: &Case) -> Result<()> {
    let (_, standby) = pair(case, 3600)?;
    case.run(&pod(
        "web",
        podsyncer_lab::objects::container("app", "echo hello; sleep 86400"),
    ))?;
    let administrator = case
        .tenant()?
        .plane
        .authority
        .client("reader", Some(MASTERS))?;
    let client = Client::new(standby.kubelet_url(), None, Some(&administrator))?;
    wait::until_contains("hello", || {
        Ok(client
            .get(&format!("/containerLogs/{}/web/app", case.namespace))?
            .body)
    })?;
    assert!(!standby.leads()?);
    Ok(())
}

fn lease_is_long_until_a_standby_appears(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let leader = &case.tenant()?.syncer;
    let lease = format!(
        "{}/podsyncer-{}.leader",
        tenant.host_collection("leases"),
        tenant.name
    );
    let duration = || Ok(case.host.get(&lease)?["spec"]["leaseDurationSeconds"].take());
    leader.start(&["--leader-elect"])?;
    wait::until_eq("a long Lease", &60, duration)?;
    let standby = leader.replica()?;
    standby.start(&["--leader-elect"])?;
    wait::until_eq("a short Lease", &15, duration)
}

fn restarted_leader_need_not_wait_for_its_own_lease(case: &Case) -> Result<()> {
    let (leader, standby) = pair(case, 3600)?;
    leader.start(&["--leader-elect", "--lease-seconds=3600"])?;
    wait::until("it to lead again", || leader.leads())?;
    assert!(!standby.leads()?);
    Ok(())
}
