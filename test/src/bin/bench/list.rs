//! How long `podsyncer list` takes on a host with many tenants, beside kubectl's reading the same
//! kinds. The objects are the chart's own, and nothing runs.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, named};
use podsyncer_lab::plane::{CURRENT, Purpose};
use podsyncer_lab::stage::checkout;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Api, ControlPlane, Flavor, Sandbox, syncer};
use serde_json::{Value, json};

use crate::rig::{application, in_parallel};
use crate::{clock, report};

const ROUNDS: usize = 5;
/// For each tenant, besides the chart's two.
const PODS: usize = 5;
/// Stands for each tenant's name and namespace.
const NAME: &str = "placeholder";
/// The kinds that the chart makes and `list` reads.
const KINDS: [&str; 7] = [
    "CronJob",
    "Deployment",
    "PersistentVolumeClaim",
    "ResourceQuota",
    "Role",
    "RoleBinding",
    "StatefulSet",
];
/// So that a pod need not wait for its quota's status, or for its account.
const UNGUARDED: Flavor = Flavor::new(
    CURRENT,
    &["--disable-admission-plugins=ResourceQuota,ServiceAccount"],
);

pub fn measure(sandbox: &'static Sandbox, count: usize) -> Result<()> {
    report::heading(&format!(
        "{count} tenants with {PODS} pods each, median of {ROUNDS}"
    ));
    let host = ControlPlane::start(sandbox, "list-host", UNGUARDED, Purpose::Host)?;
    let tenant = json!(objects(sandbox, &host.api)?).to_string();
    in_parallel(count, |number| {
        let name = format!("tenant-{number}");
        host.api
            .post("/api/v1/namespaces", &named(&name, json!({})))?;
        for object in serde_json::from_str::<Vec<Value>>(&tenant.replace(NAME, &name))? {
            let version = object["apiVersion"].text();
            let root = if version == "v1" { "api" } else { "apis" };
            let kind = object["kind"].text().to_lowercase();
            host.api.post(
                &format!("/{root}/{version}/namespaces/{name}/{kind}s"),
                &object,
            )?;
        }
        Ok(())
    })?;

    let list = median(count, || {
        let mut list = Command::new(syncer::program()?);
        list.arg("list").env("KUBECONFIG", host.api.kubeconfig());
        list.read()
    })?;
    let kinds = KINDS.join(",") + ",ConfigMap,Job,Pod,Secret,Service";
    let kubectl = median(count, || {
        host.api.kubectl().args(["get", "-A", &kinds]).read()
    })?;
    report::ratio("list, over kubectl's tables of those kinds", list, kubectl);
    Ok(())
}

fn median(count: usize, run: impl Fn() -> Result<String>) -> Result<Duration> {
    clock::median(ROUNDS, |_| {
        clock::timed(|| {
            let said = run()?;
            ensure!(said.lines().count() > count, "{said}");
            Ok(())
        })
    })
}

/// One tenant's.
fn objects(sandbox: &Sandbox, host: &Api) -> Result<Vec<Value>> {
    let yaml = Command::new(sandbox.tool(&catalog::helm())?.join("helm"))
        .env_clear()
        .env("HOME", sandbox.state("helm")?)
        .args(["template", NAME, "--namespace", NAME, "--no-hooks", "--kube-version=1.34.0"])
        .arg("--set=controlPlane.serviceCIDR=10.96.0.0/16,backup.schedule=@yearly,backup.secretName=restic")
        .arg(checkout().join("chart"))
        .read()?;
    // Only to turn YAML into JSON.
    let convert = [
        "annotate",
        "--local",
        "--filename=-",
        "--output=json",
        "a=b",
    ];
    let converted = host.kubectl().args(convert).finish(&yaml)?.stdout;
    let mut objects = serde_json::Deserializer::from_str(&converted)
        .into_iter()
        .collect::<Result<Vec<Value>, _>>()?;
    objects.retain(|object| KINDS.contains(&object["kind"].text()));

    let core = |kind: &str| json!({"apiVersion": "v1", "kind": kind});
    for kind in ["Deployment", "StatefulSet"] {
        let workload = objects.iter_mut().find(|object| object["kind"] == kind);
        let workload = workload.context(kind)?;
        // The pod is made here, and no controller is to adopt or replace it.
        workload["spec"]["replicas"] = 0.into();
        workload["spec"]["selector"]["matchLabels"]["bench"] = "none".into();
        let name = json!({"metadata": {"name": workload["metadata"]["name"]}});
        let pod = workload["spec"]["template"].clone().with(name);
        workload["spec"]["template"]["metadata"]["labels"]["bench"] = "none".into();
        objects.push(pod.with(core("Pod")));
    }
    let labels = json!({"podsyncer.dev/cluster": NAME, "podsyncer.dev/namespace": "shop"});
    let copy = core("Pod").with(json!({"metadata": {"labels": labels}}));
    objects.extend((0..PODS).map(|n| application(&format!("web-{n}")).with(copy.clone())));
    Ok(objects)
}
