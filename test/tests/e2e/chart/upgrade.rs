//! Tenants that earlier releases installed, upgraded to today's.

use std::process::Command;

use anyhow::{Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, app, claim, named, pod, server, service};
use podsyncer_lab::stage::{REPOSITORY, Stage, checkout};
use podsyncer_lab::{Case, Setup, syncer, wait};
use serde_json::{Value, json};

use super::operator::Operator;
use super::release::Release;
use super::user::User;
use super::{CALL_API, NAMESPACE, tenant_pods};
use crate::claims::consumer;

const NAME: &str = "old";

tests! {
    Setup::NODE.synced() => [latest_release_is_upgraded_with_no_pod_restarted_and_its_backup_restores],
}

fn latest_release_is_upgraded_with_no_pod_restarted_and_its_backup_restores(
    case: &Case,
) -> Result<()> {
    Stage::play(case, "latest", 2, |stage| {
        let source = syncer::released(syncer::LATEST_RELEASE)?;
        let program = source.join("bin/podsyncer");
        stage.import_podsyncer(&source, &program, "latest")?;
        let operator = Operator::new(stage, stage.name, stage.name)?;
        let run_released = |words: &[&str]| {
            let today = operator.command(words)?;
            let variables = today
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?)));
            Command::new(&program)
                .env_clear()
                .envs(variables)
                .args(today.get_args())
                .current_dir(&operator.home)
                .read()
        };
        run_released(&[
            "create",
            &operator.values(&stage.values().with(json!({"image": {"tag": "latest"}})))?,
        ])?;
        let user = operator.user();
        user.apply("PersistentVolumeClaim", claim("data", stage.name))?;
        user.apply(
            "Service",
            service("front", json!({"selector": {"app": "web"}})),
        )?;
        user.run(consumer(
            "db",
            json!({"persistentVolumeClaim": {"claimName": "data"}}),
        ))?;
        let tolerations = json!([{"key": "example.com/gpu", "operator": "Exists"}]);
        user.run(server("web").with_spec(json!({"tolerations": tolerations})))?;
        user.kubectl(&["exec", "db", "--", "sh", "-c", "echo kept > /data/note"])
            .read()?;
        run_released(&["backup", "--output=old.backup"])?;
        let lives = || {
            let pods = case.host.list(&namespaced(
                stage.name,
                "pods?labelSelector=podsyncer.dev/namespace",
            ))?;
            let life = |pod: &Value| {
                json!([
                    pod["metadata"]["uid"],
                    pod["status"]["containerStatuses"][0]["containerID"]
                ])
            };
            anyhow::Ok(pods.iter().map(life).collect::<Vec<_>>())
        };
        let before = lives()?;

        let notice = || {
            let said = operator.command(&["upgrade", "--dry-run"])?.finish("")?;
            ensure!(said.code == Some(0), "{said:?}");
            Ok(said.stderr)
        };
        let said = notice()?;
        ensure!(
            said.contains("no longer reach private addresses")
                && said.contains("tolerate example.com/gpu (Pod default/web)"),
            "{said}"
        );
        operator.run(&["upgrade", "--image", &format!("{REPOSITORY}/podsyncer:1")])?;
        // The release has kept its values, and has the new defaults all the same.
        for object in [
            "resourcequotas/latest-tenant",
            "networkpolicies/podsyncer-latest.isolate",
        ] {
            wait::retry(object, || case.host.get(&namespaced(stage.name, object)))?;
        }
        let said = notice()?;
        ensure!(!said.contains("private addresses"), "{said}");
        user.until_says("curl -sS --max-time 2 http://front", "web")?;
        user.apply("ConfigMap", named("later", json!({})))?;
        operator.run(&["restore", "--from=old.backup", "--yes"])?;
        ensure!(
            user.lacks("configmaps/later")?,
            "the restore left an object that the backup lacks"
        );
        wait::until_eq("the claim's data", &"kept\n", || {
            user.kubectl(&["exec", "db", "--", "cat", "/data/note"])
                .read()
        })?;
        ensure!(
            before.len() == 3 && lives()? == before,
            "a pod was restarted: {before:?} became {:?}",
            lives()?
        );
        operator
            .run(&["delete", "--yes", "--delete-claims"])
            .map(drop)
    })
}

pub fn oldest_release_is_upgraded_with_no_pod_restarted(stage: &Stage) -> Result<()> {
    let case = stage.case;
    let source = syncer::released(syncer::FIRST_RELEASE)?;
    stage.import_podsyncer(&source, &source.join("bin/podsyncer"), "released")?;
    let values = stage
        .default_values()
        .with(json!({"image": {"tag": "released"}}));
    let mut release = Release::install_from(source, case, NAME, values)?;
    let user = User::of(case, &release, NAME)?.direct(NAME, "localhost")?;
    user.apply(
        "Service",
        service("front", json!({"selector": {"app": "web"}})),
    )?;
    user.run(server("web").with_spec(json!({"subdomain": "peers"})))?;
    user.until_says("curl -sS --max-time 2 http://front", "web")?;
    let pods = tenant_pods(case, NAME)?;
    let old_keys = release.keys()?;

    let operator = Operator::new(stage, NAME, NAMESPACE)?;
    operator.run(&["backup", "--output=before-the-upgrade"])?;
    operator.fails(&["revoke", "--yes"], "podsyncer upgrade")?;
    operator.run(&["upgrade", "--image", &format!("{REPOSITORY}/podsyncer:1")])?;
    release.source = checkout();
    release.until_healthy()?;
    let keys = release.keys()?;
    let changed: Vec<_> = old_keys
        .iter()
        .filter(|(file, data)| keys.get(*file) != Some(data))
        .map(|it| it.0)
        .collect();
    ensure!(changed.is_empty(), "the upgrade changed {changed:?}");
    // Still with the kubeconfig from before.
    user.run(pod("later", app()))?;
    user.until_says("curl -sS --max-time 2 http://front", "web")?;
    user.until_says(CALL_API, "APIVersions")?;
    other_name_is_refused(&mut release)?;

    // The first revision holds the old keys.
    operator.run(&["revoke", "--yes"])?;
    let said = operator.helm(&["rollback", NAME, "1"])?.finish("")?;
    ensure!(
        said.code == Some(1) && said.stderr.contains("no 1 version"),
        "Helm still has the revoked keys: {said:?}"
    );
    wait::until_contains("logged in", || {
        Ok(user.kubectl(&["get", "--raw=/api"]).finish("")?.stderr)
    })?;
    let pods: Vec<_> = pods
        .into_iter()
        .filter(|pod| !pod[0].text().starts_with("coredns"))
        .collect();
    ensure!(pods.len() == 1, "{pods:?}");
    wait::stays("no pod is restarted", || {
        tenant_pods(case, NAME).map(|now| pods.iter().all(|pod| now.contains(pod)))
    })?;

    release.uninstall()?;
    release.clean_up(NAME)
}

fn other_name_is_refused(release: &mut Release) -> Result<()> {
    release.try_upgrade(json!({"config": {"name": "typo"}, "image": {"tag": "1"}}))?;
    let statuses = || {
        Ok(release
            .list("pods", "syncer")?
            .iter()
            .map(|pod| pod["status"].to_string())
            .collect())
    };
    wait::until_contains("--new-pairing=", statuses)?;
    release.upgrade(json!({"image": {"tag": "1"}}))
}
