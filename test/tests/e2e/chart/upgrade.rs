//! A release that the oldest chart installed, upgraded to today's.

use anyhow::{Result, ensure};
use podsyncer_lab::objects::{Fields, app, pod, server, service};
use podsyncer_lab::{syncer, wait};
use serde_json::json;

use super::release::{Release, checkout};
use super::stage::Stage;
use super::user::User;
use super::{CALL_API, tenant_pods};

const NAME: &str = "old";

pub fn oldest_release_is_upgraded_with_no_pod_restarted(stage: &Stage) -> Result<()> {
    let (case, source) = (stage.0, syncer::released()?);
    stage.import_podsyncer(&source, &source.join("bin/podsyncer"), "released")?;
    let values = Stage::values().with(json!({"image": {"tag": "released"}}));
    let mut release = Release::install_from(source, case, NAME, values)?;
    let user = User::of(case, &release, NAME)?.direct(NAME, "localhost")?;
    user.apply("Service", service("front", json!({"selector": {"app": "web"}})))?;
    user.run(server("web").with_spec(json!({"subdomain": "peers"})))?;
    user.until_says("curl -sS --max-time 2 http://front", "web")?;
    let keys = |release: &Release| {
        anyhow::Ok(release.list("secrets", "")?.iter().map(|secret| secret["data"].clone()).collect::<Vec<_>>())
    };
    let (pods, old_keys) = (tenant_pods(case, NAME)?, keys(&release)?);

    release.source = checkout();
    release.upgrade(json!({"image": {"tag": "1"}}))?;
    release.until_healthy()?;
    ensure!(keys(&release)? == old_keys, "the upgrade changed the release's keys");
    // Still with the kubeconfig from before.
    user.run(pod("later", app()))?;
    user.until_says("curl -sS --max-time 2 http://front", "web")?;
    user.until_says(CALL_API, "APIVersions")?;
    other_name_is_refused(&mut release)?;
    wait::stays("no pod is restarted", || tenant_pods(case, NAME).map(|now| pods.iter().all(|pod| now.contains(pod))))?;

    release.uninstall()?;
    release.clean_up(NAME)
}

fn other_name_is_refused(release: &mut Release) -> Result<()> {
    release.try_upgrade(json!({"config": {"name": "typo"}}))?;
    let statuses = || Ok(release.list("pods", "syncer")?.iter().map(|pod| pod["status"].to_string()).collect());
    wait::until_contains("--new-pairing=", statuses)?;
    release.upgrade(json!({}))
}
