//! `backup` and `restore`, beside `etcdctl snapshot save` and `tar` through kubectl.

use std::fs::File;
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use podsyncer_lab::api::namespaced;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, IDLE, claim, container, named, pod};
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Api, wait};
use serde_json::json;

use crate::clock::{median, timed};
use crate::operator::{NAME, Operator};
use crate::report;
use crate::rig::in_parallel;

const ROUNDS: usize = 3;
const OBJECT_BYTES: usize = 16 << 10;
/// The volume is this many times as large as the objects.
const VOLUME_FACTOR: usize = 5;
/// Not `default`, so that a restore has to bring the objects back.
const NAMESPACE: &str = "data";

pub fn measure(operator: &Operator, mebibytes: usize) -> Result<()> {
    let volume = mebibytes * VOLUME_FACTOR;
    report::heading(&format!(
        "{mebibytes} MiB of objects and a volume of {volume} MiB"
    ));
    operator.create()?;
    let tenant = operator.tenant()?;
    operator.run(&["backup", "--output=empty.backup"])?;
    fill(&tenant, mebibytes)?;

    let snapshot = snapshot(operator)?;
    let objects = median(ROUNDS, |_| {
        operator.run(&["backup", "--output=objects.backup"])
    })?;
    report::ratio("backup of the objects, over etcdctl", objects, snapshot);
    let restart = operator.run(&["restore", "--from=empty.backup", "--yes"])?;
    report::figure("restore of an empty tenant", restart.as_secs_f64(), "s");
    let restored = operator.run(&["restore", "--from=objects.backup", "--yes"])?;
    report::ratio("restore of the objects, over etcdctl", restored, snapshot);

    write_volume(&operator.tenant()?, volume)?;
    let packed = median(ROUNDS, |_| tar(operator, "-c"))?;
    let whole = median(ROUNDS, |_| {
        operator.run(&["backup", "--output=whole.backup"])
    })?;
    report::ratio(
        "backup of both, over etcdctl and tar",
        whole,
        snapshot + packed,
    );
    let unpacked = tar(operator, "-x")?;
    let restored = operator.run(&[
        "restore",
        "--from=whole.backup",
        "--yes",
        "--overwrite-volumes",
    ])?;
    report::ratio(
        "restore of both, over etcdctl and tar",
        restored,
        snapshot + unpacked,
    );
    operator.delete().map(drop)
}

/// Adds ConfigMaps of text that compresses about as well as a configuration file.
pub fn fill(tenant: &Api, mebibytes: usize) -> Result<()> {
    tenant.create_namespace(NAMESPACE)?;
    in_parallel((mebibytes << 20) / OBJECT_BYTES, |number| {
        let line = || {
            format!(
                "service.{}.timeout: {}\n",
                fastrand::u16(..),
                fastrand::u32(..)
            )
        };
        let mut text: String = std::iter::repeat_with(line)
            .take(OBJECT_BYTES / 20)
            .collect();
        text.truncate(OBJECT_BYTES);
        let object = named(
            &format!("settings-{number}"),
            json!({"data": {"text": text}}),
        );
        tenant
            .post(&namespaced(NAMESPACE, "configmaps"), &object)
            .map(drop)
    })
}

/// The tenant's etcd listens only in its pod, so etcdctl too needs a forwarded port.
fn snapshot(operator: &Operator) -> Result<Duration> {
    let sandbox = operator.sandbox;
    let port = sandbox.port()?;
    let mut forward = operator.host.kubectl();
    forward.args([
        "port-forward",
        "-n",
        NAME,
        &format!("{NAME}-control-plane-0"),
    ]);
    let _forward = sandbox.spawn("bench-forward", forward.arg(format!("{port}:2379")))?;
    wait::retry("the forwarded port", || {
        Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?)
    })?;

    let mut etcdctl = Command::new(sandbox.tool(&catalog::etcdctl())?.join("etcdctl"));
    for (flag, secret, key) in [
        ("--cacert", "authority", "etcd-ca.crt"),
        ("--cert", "credentials", "etcd-client.crt"),
        ("--key", "credentials", "etcd-client.key"),
    ] {
        etcdctl.arg(flag).arg(operator.save(secret, key)?);
    }
    etcdctl.arg(format!("--endpoints=https://127.0.0.1:{port}"));
    etcdctl
        .args(["snapshot", "save"])
        .arg(operator.home.join("snapshot"));
    median(ROUNDS, |_| timed(|| etcdctl.complete()))
}

/// Half of it is one file of random bytes, and half is text in files of 64 KiB.
fn write_volume(tenant: &Api, mebibytes: usize) -> Result<()> {
    let half = mebibytes << 19;
    let script = format!(
        "cd /data; if [ ! -e random ]; then head -c {half} /dev/urandom > random; \
         seq 1 999999999 | head -c {half} | split -b 65536 -a 4 - text-; fi; echo written; {IDLE}"
    );
    let mount = json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    let volumes =
        json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    let writer = pod("writer", container("app", &script).with(mount)).with_spec(volumes);
    tenant.post(
        &namespaced(NAMESPACE, "persistentvolumeclaims"),
        &claim("data", NAME),
    )?;
    tenant.post(&namespaced(NAMESPACE, "pods"), &writer)?;
    let log = namespaced(NAMESPACE, "pods/writer/log");
    wait::until_contains("written", || tenant.text(&log)).map(drop)
}

/// Packs the volume into a file, or unpacks that into it, through the host.
fn tar(operator: &Operator, action: &str) -> Result<Duration> {
    let path = operator.home.join("volume.tar");
    let mut exec = operator.host.kubectl();
    exec.args([
        "exec",
        "-n",
        NAME,
        &format!("writer-x-{NAMESPACE}-x-{NAME}"),
    ]);
    if action == "-c" {
        exec.args(["--", "tar", "-c", "-C", "/data", "."]);
        exec.stdout(File::create(path)?);
    } else {
        exec.args(["--stdin", "--", "tar", "-x", "-C", "/data"]);
        exec.stdin(File::open(path)?);
    }
    timed(|| {
        ensure!(exec.status()?.success(), "tar {action} failed");
        Ok(())
    })
}
