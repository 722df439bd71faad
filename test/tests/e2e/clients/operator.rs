//! An operator written with kopf, in a pod, with its service account's token.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::objects::{Fields, claim, named, pod, server};
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use crate::dns::name_server;

tests! {
    Setup::NODE => [kopf_operator_runs_a_pod_for_its_resource_and_sees_it_go],
}

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

fn kopf_operator_runs_a_pod_for_its_resource_and_sees_it_go(case: &Case) -> Result<()> {
    name_server(case)?;
    let sites = format!("/apis/example.com/v1/namespaces/{}/sites", case.namespace);
    define_sites(case)?;
    wait::retry("the definition", || case.api.list(&sites))?;
    start_operator(case)?;

    let spec = json!({"pod": server("blog")["spec"]});
    let site = json!({"apiVersion": "example.com/v1", "kind": "Site", "spec": spec});
    case.api.post(&sites, &named("blog", site))?;
    let site = format!("{sites}/blog");
    wait::until_contains("Started made its pod", || case.events("blog"))?;
    let address = case.until_ready("blog")?["status"]["podIP"].take();
    wait::until_eq("the pod's address", &address, || {
        Ok(case.api.get(&site)?["status"]["address"].take())
    })?;

    // The pod can then go only once the operator has let it.
    case.until("pods/blog", |pod| pod["metadata"]["finalizers"].is_array())?;
    case.api.delete(&site)?;
    case.until_gone("pods/blog")?;
    let released = format!("released {}/blog", case.namespace);
    wait::until_contains(&released, || case.logs("operator", "kopf"))?;
    case.api
        .delete(&format!("{DEFINITIONS}/sites.example.com"))
        .map(drop)
}

fn define_sites(case: &Case) -> Result<()> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "example.com", "scope": "Namespaced", "names": {"kind": "Site", "plural": "sites"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    case.api
        .post(
            DEFINITIONS,
            &named("sites.example.com", json!({"spec": spec})),
        )
        .map(drop)
}

fn start_operator(case: &Case) -> Result<()> {
    let account = json!({"kind": "ServiceAccount", "namespace": case.namespace, "name": "default"});
    let rules = json!([
        {"apiGroups": ["apiextensions.k8s.io", ""], "resources": ["customresourcedefinitions", "namespaces"], "verbs": ["list", "watch"]},
        {"apiGroups": ["example.com", ""], "resources": ["sites", "pods", "events"], "verbs": ["list", "watch", "create", "patch"]},
    ]);
    case.api.grant_everywhere("sites", &account, &rules)?;
    let files = json!({"sites.py": include_str!("sites.py")});
    case.create("configmaps", &named("operator", json!({"data": files})))?;

    let python = case.sandbox.tool(&catalog::kopf())?.join("python3");
    let homes = Command::new(&python)
        .args([
            "-c",
            "import sys; print(sys.prefix); print(sys.base_prefix)",
        ])
        .read()?;
    let homes = homes
        .lines()
        .filter(|it| !Path::new(it).starts_with("/usr"));
    let system = ["/usr", "/lib", "/lib64"]
        .into_iter()
        .filter(|it| Path::new(it).exists());
    let mut volumes = vec![json!({"name": "code", "configMap": {"name": "operator"}})];
    let mut mounts = vec![json!({"name": "code", "mountPath": "/code"})];
    for (number, directory) in system.chain(homes).enumerate() {
        let name = format!("{}-python-{number}", case.namespace);
        volumes.push(lend(case, &name, directory)?);
        mounts.push(json!({"name": name, "mountPath": directory, "readOnly": true}));
    }

    let arguments = [
        "-m",
        "kopf",
        "run",
        "/code/sites.py",
        "--standalone",
        "--namespace",
        &case.namespace,
    ];
    let container = json!({
        "name": "kopf", "image": IMAGE, "command": [python], "args": arguments, "volumeMounts": mounts,
        "resources": {"requests": {"cpu": "20m"}},
        // kopf asks for its user's name, and the image has no /etc/passwd.
        "env": [{"name": "USER", "value": "operator"}],
    });
    case.run(&pod("operator", container).with_spec(json!({"volumes": volumes})))?;
    wait::until_contains("authentication has finished", || {
        case.logs("operator", "kopf")
    })
    .map(drop)
}

/// A volume with a directory of the machine, which costs far less than an image of Python.
fn lend(case: &Case, name: &str, directory: &str) -> Result<Value> {
    let class = json!({"provisioner": "kubernetes.io/no-provisioner"});
    case.host.post(
        "/apis/storage.k8s.io/v1/storageclasses",
        &named(name, class),
    )?;
    let spec = json!({
        "storageClassName": name, "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
        "persistentVolumeReclaimPolicy": "Retain", "hostPath": {"path": directory},
    });
    case.host.post(
        "/api/v1/persistentvolumes",
        &named(name, json!({"spec": spec})),
    )?;
    case.create("persistentvolumeclaims", &claim(name, name))?;
    Ok(json!({"name": name, "persistentVolumeClaim": {"claimName": name, "readOnly": true}}))
}
