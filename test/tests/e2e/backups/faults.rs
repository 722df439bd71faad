//! Nothing is lost, whatever goes wrong with a restore or a backup.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, IDLE, claim, named, restricted};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use super::store::{Store, until_location};
use super::{notes, stop};

tests! {
    Setup::NODE.synced() => [
        unreachable_store_or_wrong_password_holds_the_pod,
        empty_volume_displaces_a_backup_only_if_forced,
        claim_keeps_its_data_unless_told_or_half_restored,
        killed_upload_and_its_lock_harm_nobody,
        snapshot_with_unreadable_files_is_failed_and_passed_over,
        damaged_snapshot_is_not_taken_for_no_backup,
        append_only_store_takes_backups,
    ],
}

#[track_caller]
pub fn until_held(case: &Case, name: &str, why: &str) -> Result<()> {
    let held = case.until(&format!("pods/{name}"), |pod| {
        pod.condition("podsyncer.dev/Synced")["message"]
            .text()
            .contains(why)
    })?;
    assert_eq!(held["status"]["phase"], "Pending");
    wait::until_contains(why, || case.events(name)).map(drop)
}

#[track_caller]
fn until_backup_failed(case: &Case, name: &str, why: &str) -> Result<()> {
    until_location(case, name, |it| {
        it["backupFailure"]["message"].text().contains(why)
    })?;
    wait::until_contains(why, || case.events("notes")).map(drop)
}

fn unreachable_store_or_wrong_password_holds_the_pod(case: &Case) -> Result<()> {
    let mut store = Store::start(case)?;
    store.seed("web", &["old"])?;
    case.create(
        "secrets",
        &named("guess", json!({"stringData": {"password": "guess"}})),
    )?;
    store.define(case, &json!({"passwordSecret": "guess"}))?;
    let web = notes("web", IDLE).with_spec(json!({"restartPolicy": "Never"}));
    case.create("pods", &web)?;
    until_held(case, "web", "the restore failed: wrong password")?;
    stop(case, "web")?;
    assert_eq!(store.snapshots("web")?.len(), 1);

    store.stop();
    store.define(case, &json!({}))?;
    case.create("pods", &web)?;
    until_held(case, "web", "the store is unreachable")?;
    store.serve()?;
    assert!(
        case.until_ready("web")?
            .condition("podsyncer.dev/Synced")
            .is_null()
    );
    assert_eq!(case.shell("web", "cat /data/old")?, "old");
    until_location(case, "web", |it| {
        it["lastRestore"]["outcome"] == "Done" && it["restoreFailure"].is_null()
    })?;

    store.stop();
    stop(case, "web")?;
    until_backup_failed(case, "web", "the last backup failed")
}

fn empty_volume_displaces_a_backup_only_if_forced(case: &Case) -> Result<()> {
    let store = Store::start(case)?;
    store.seed("web", &["old"])?;
    store.define(case, &json!({"restoreOnFirstRun": false}))?;
    case.run(&notes("web", IDLE))?;
    assert_eq!(case.shell("web", "ls -A /data; mkdir /data/hollow")?, "");
    stop(case, "web")?;
    until_backup_failed(
        case,
        "web",
        "the volume is empty and the latest snapshot is not",
    )?;

    store.define(
        case,
        &json!({"restoreOnFirstRun": false, "backUpEmpty": true}),
    )?;
    case.run(&notes("web", IDLE))?;
    assert_eq!(case.shell("web", "ls -A /data; rm /data/old")?, "old");
    stop(case, "web")?;
    case.run(&notes("web", IDLE))?;
    assert_eq!(case.shell("web", "ls -A /data")?, "");
    stop(case, "web")
}

/// Makes the claim `data`. Returns its directory, and the part of a pod's spec that names it.
pub fn claim_on_disk(case: &Case) -> Result<(PathBuf, Value)> {
    let name = format!("disk-{}", case.namespace);
    let disk = case.sandbox.state(&name)?;
    let spec = json!({"storageClassName": name, "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": disk}});
    case.host.post(
        "/api/v1/persistentvolumes",
        &named(&name, json!({"spec": spec})),
    )?;
    case.create("persistentvolumeclaims", &claim("data", &name))?;
    Ok((
        disk,
        json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
    ))
}

fn claim_keeps_its_data_unless_told_or_half_restored(case: &Case) -> Result<()> {
    let store = Store::start(case)?;
    let (disk, volumes) = claim_on_disk(case)?;
    store.seed("web", &["saved"])?;
    fs::create_dir(disk.join("lost+found"))?;

    for (overwrite, files, wanted) in [
        (false, &["own"][..], "lost+found own"),
        (
            false,
            &[".podsyncer-restoring", "saved"],
            "lost+found saved saved",
        ),
        (true, &["own", "saved"], "lost+found saved saved"),
    ] {
        files
            .iter()
            .try_for_each(|file| fs::write(disk.join(file), "other"))?;
        store.define(
            case,
            &json!({"directions": ["restore"], "overwrite": overwrite}),
        )?;
        case.run(&notes("web", IDLE).with_spec(volumes.clone()))?;
        assert_eq!(
            case.shell("web", "echo $(ls -A /data) $(cat /data/saved 2>/dev/null)")?,
            wanted,
            "{files:?}"
        );
        stop(case, "web")?;
    }
    Ok(())
}

fn killed_upload_and_its_lock_harm_nobody(case: &Case) -> Result<()> {
    let store = Store::start(case)?;
    store.seed("web", &["old"])?;
    store.define(case, &json!({"lastBackupSeconds": 5}))?;
    case.run(&notes("web", IDLE).with_spec(json!({"terminationGracePeriodSeconds": 1})))?;
    // A hole takes no disk, and far longer to read than the pod has left.
    case.shell("web", "truncate -s 1000G /data/huge")?;
    stop(case, "web")?;
    until_backup_failed(case, "web", "the last backup failed")?;

    // A busy machine may have killed that upload before it took its lock, so leave one for certain.
    let endless = ["backup", "--stdin-from-command", "--", "sleep", "60"];
    let locks = || {
        Ok::<_, anyhow::Error>(
            fs::read_dir(store.bucket.join("web/locks")).map_or(0, Iterator::count),
        )
    };
    let before = locks()?;
    let upload = case
        .sandbox
        .spawn("upload", &mut store.restic("web", &endless)?)?;
    wait::until("a lock", || {
        Ok(locks()? > before && store.restic("web", &["check"])?.finish("")?.code == Some(11))
    })?;
    upload.kill();

    store.define(case, &json!({}))?;
    case.run(&notes("web", IDLE))?;
    assert_eq!(case.shell("web", "ls -A /data; touch /data/new")?, "old");
    stop(case, "web")?;
    until_location(case, "web", |it| {
        it["lastBackup"]["outcome"] == "Done" && it["backupFailure"].is_null()
    })?;
    assert_eq!(store.files("web")?, "/new /old");
    store.restic("web", &["check"])?.read().map(drop)
}

fn snapshot_with_unreadable_files_is_failed_and_passed_over(case: &Case) -> Result<()> {
    let store = Store::start(case)?;
    store.seed("web", &["old"])?;
    store.define(case, &json!({}))?;
    let mut web = notes("web", IDLE);
    web["spec"]["containers"][0] = web["spec"]["containers"][0].take().with(restricted(1000));
    case.run(&web)?;
    case.shell("web", "cd /data; touch new locked; chmod 0 locked")?;
    stop(case, "web")?;
    until_backup_failed(case, "web", "some files could not be read")?;

    for (incomplete, wanted) in [(false, "old"), (true, "new old")] {
        store.define(
            case,
            &json!({"directions": ["restore"], "restoreIncomplete": incomplete}),
        )?;
        case.run(&web)?;
        assert_eq!(case.shell("web", "echo $(ls -A /data)")?, wanted);
        stop(case, "web")?;
    }
    Ok(())
}

fn damaged_snapshot_is_not_taken_for_no_backup(case: &Case) -> Result<()> {
    let mut store = Store::start(case)?;
    store.seed("web", &["old"])?;
    store.stop();
    for snapshot in fs::read_dir(store.bucket.join("web/snapshots"))? {
        fs::write(snapshot?.path(), [0; 200])?;
    }
    store.serve()?;
    store.define(case, &json!({}))?;
    case.create("pods", &notes("web", IDLE))?;
    until_held(case, "web", "the repository can't be read whole")?;
    stop(case, "web")
}

fn append_only_store_takes_backups(case: &Case) -> Result<()> {
    let mut store = Store::start(case)?;
    store.make_append_only()?;
    store.define(case, &json!({}))?;
    case.run(&notes("web", IDLE))?;
    case.shell("web", "echo kept > /data/note")?;
    stop(case, "web")?;
    until_location(case, "web", |it| {
        it["lastBackup"]["outcome"] == "Done" && it["backupFailure"].is_null()
    })?;
    case.run(&notes("web", IDLE))?;
    assert_eq!(case.shell("web", "cat /data/note")?, "kept");
    Ok(())
}
