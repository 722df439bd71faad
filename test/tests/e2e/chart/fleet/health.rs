//! What `list` and `doctor` say of a tenant while something of it is broken.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::Fields;
use podsyncer_lab::wait;
use serde_json::{Value, json};

use crate::chart::operator::Operator;

pub fn faults_show_and_pass(operator: &Operator) -> Result<()> {
    until_well(operator)?;
    let line = operator.listed()?;
    let requests = ["millicpu", "memoryBytes", "storageBytes"];
    ensure!(
        requests.map(|it| line["requests"][it].as_u64() > Some(0)) == [true; 3]
            && line["created"].is_string(),
        "{line}"
    );
    doctor_is_no_use_of_the_tenant(operator)?;

    let name = operator.name;
    let on_host = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        operator.on_host(&words).read()
    };
    let create = |object: &str| {
        let ran = operator.on_host(&["create", "-f-"]).finish(object)?;
        ensure!(ran.code == Some(0), "{ran:?}");
        Ok(())
    };
    let scale_dns = |replicas| {
        let words = ["-n=kube-system", "scale", "deployment/coredns", replicas];
        operator.user().kubectl(&words).read()
    };
    scale_dns("--replicas=0")?;
    until_listed(operator, "DNS down")?;
    on_host("create quota tight --hard=persistentvolumeclaims=1")?;
    create(&failing_backup(name, &line["image"]).to_string())?;
    on_host("create job failing --from=cronjob/failing")?;
    until_listed(operator, "backups failing")?;
    until_listed(operator, "quota full")?;
    // Last, since the tenant is `NotReady` once the syncer's Lease has lapsed.
    let binding = on_host(&format!(
        "get rolebinding {name}-syncer -ojson --show-managed-fields"
    ))?;
    on_host(&format!("delete rolebinding {name}-syncer"))?;
    until_listed(operator, "no RoleBinding")?;
    ensure!(operator.listed()?["state"] == "Degraded");
    let all = ["doctor", "--all", "--namespace", operator.namespace];
    let ran = operator.podsyncer()?.args(all).finish("")?;
    let wanted = [
        "FAIL  DNS",
        "FAIL  host permissions: the syncer has lost its RoleBinding",
        "FAIL  backups: the Secret absent does not exist",
        "warn  quota: it is full: persistentvolumeclaims",
    ];
    ensure!(
        ran.code == Some(1)
            && wanted.iter().all(|it| ran.stdout.contains(it))
            && !ran.stdout.contains("ok  "),
        "{ran:?}"
    );

    create(&binding)?;
    on_host("delete quota/tight job/failing cronjob/failing")?;
    scale_dns("--replicas=1")?;
    until_well(operator)
}

/// As the chart's would be without its Secret, and at no cost of an upgrade.
fn failing_backup(release: &str, image: &Value) -> Value {
    let labels = json!({"podsyncer.dev/release": release, "podsyncer.dev/component": "backup"});
    let container =
        json!({"name": "backup", "image": image, "envFrom": [{"secretRef": {"name": "absent"}}]});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"restartPolicy": "Never", "containers": [container]}});
    json!({
        "apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "failing", "labels": labels},
        "spec": {"schedule": "0 0 29 2 *", "jobTemplate": {"spec": {"template": pod}}},
    })
}

/// Without its record, the syncer writes down the very last use that it has seen.
fn doctor_is_no_use_of_the_tenant(operator: &Operator) -> Result<()> {
    let set = format!("statefulset/{}-control-plane", operator.name);
    let last_used = || {
        let forget = ["annotate", &set, "podsyncer.dev/last-used-"];
        operator.on_host(&forget).read()?;
        wait::retry("the last use", || {
            Ok(operator.listed()?["lastUsed"].text().parse::<Timestamp>()?)
        })
    };
    // The audit events of the steps before this one may still be on their way.
    wait::retry("a doctor's run that leaves the last use as it is", || {
        let before = last_used()?;
        operator.until_healthy()?;
        let after = last_used()?;
        ensure!(after == before, "used at {before}, and then at {after}");
        Ok(())
    })
}

fn until_listed(operator: &Operator, summary: &str) -> Result<()> {
    let list = ["list", "--namespace", operator.namespace];
    wait::until_contains(summary, || operator.podsyncer()?.args(list).read()).map(drop)
}

fn until_well(operator: &Operator) -> Result<()> {
    wait::retry("list to show no problem", || {
        let line = operator.listed()?;
        ensure!(
            line["state"] == "Running" && line["problems"].items().is_empty(),
            "{line}"
        );
        Ok(())
    })
}
