//! The host's classes that a tenant may use are listed in its cluster.

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, named};
use podsyncer_lab::{Case, Flavor, Setup, wait};
use serde_json::{Value, json};

use crate::daemon::settles;
use crate::shaping::restart_with;

tests! {
    Setup::private_host(Flavor::CURRENT) => [classes_come_from_the_configuration_and_then_from_the_host],
}

const STORAGE: &str = "/apis/storage.k8s.io/v1/storageclasses";
const INGRESS: &str = "/apis/networking.k8s.io/v1/ingressclasses";
const RUNTIME: &str = "/apis/node.k8s.io/v1/runtimeclasses";
const PRIORITY: &str = "/apis/scheduling.k8s.io/v1/priorityclasses";

const OTHERS: &str = "
allowIngressClasses: [public]
allowRuntimeClasses: [sandboxed]
allowPriorityClasses: [high]
priorityClass: low
";

fn until_listed(case: &Case, wanted: &[&str]) -> Result<()> {
    let kinds = "storageclasses,ingressclasses,runtimeclasses,priorityclasses";
    wait::until_eq("the classes", &wanted, || {
        // An earlier test on this API server may have left a class of its own.
        let flags = [
            "--selector=podsyncer.dev/cluster",
            "--output=jsonpath={..metadata.name}",
        ];
        let names = case.kubectl(&["get", kinds]).args(flags).read()?;
        Ok(names
            .split_whitespace()
            .map(String::from)
            .collect::<Vec<_>>())
    })
}

fn classes_come_from_the_configuration_and_then_from_the_host(case: &Case) -> Result<()> {
    let shown = |kind: &str, name: &str| case.api.get(&format!("{kind}/{name}"));
    let default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    let is_default = |class: Value| {
        class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true"
    };
    restart_with(case, &format!("allowStorageClasses: [hdd, ssd]{OTHERS}"))?;
    until_listed(case, &["hdd", "ssd", "public", "sandboxed", "high", "low"])?;
    assert!(is_default(shown(STORAGE, "hdd")?) && !is_default(shown(STORAGE, "ssd")?));
    assert_eq!(shown(PRIORITY, "low")?["globalDefault"], true);

    // The tenant's choice of a default replaces the operator's, for as long as it stands.
    case.kubectl(&[
        "annotate",
        "storageclass",
        "ssd",
        "storageclass.kubernetes.io/is-default-class=true",
    ])
    .read()?;
    wait::until_eq("hdd's mark", &false, || {
        Ok(is_default(shown(STORAGE, "hdd")?))
    })?;
    assert!(is_default(shown(STORAGE, "ssd")?));
    case.kubectl(&[
        "annotate",
        "storageclass",
        "ssd",
        "storageclass.kubernetes.io/is-default-class-",
    ])
    .read()?;
    wait::until_eq("hdd's mark", &true, || {
        Ok(is_default(shown(STORAGE, "hdd")?))
    })?;

    let disks =
        json!({"provisioner": "disks.example.com", "parameters": {"key": "operators-secret"}});
    for (kind, class) in [
        (STORAGE, named("nvme", disks.clone()).annotated(default)),
        (STORAGE, named("ssd", disks)),
        (
            INGRESS,
            named(
                "public",
                json!({"spec": {"controller": "example.com/ingress"}}),
            ),
        ),
        (
            INGRESS,
            named(
                "internal",
                json!({"spec": {"controller": "example.com/ingress"}}),
            ),
        ),
        (RUNTIME, named("sandboxed", json!({"handler": "runsc"}))),
        (PRIORITY, named("high", json!({"value": 1000}))),
        (PRIORITY, named("low", json!({"value": 10}))),
        (PRIORITY, named("operators", json!({"value": 9000}))),
    ] {
        case.host.post(kind, &class)?;
    }
    case.tenant()?.grant_nodes()?;
    restart_with(case, OTHERS)?;
    until_listed(case, &["nvme", "ssd", "public", "sandboxed", "high", "low"])?;
    for (kind, name, field, value) in [
        (PRIORITY, "high", "/value", json!(1000)),
        (PRIORITY, "low", "/value", json!(10)),
        (RUNTIME, "sandboxed", "/handler", json!("runsc")),
        (
            INGRESS,
            "public",
            "/spec/controller",
            json!("example.com/ingress"),
        ),
    ] {
        wait::until_eq(name, &Some(value), || {
            Ok(shown(kind, name)?.pointer(field).cloned())
        })?;
    }
    assert!(is_default(shown(STORAGE, "nvme")?));
    assert!(!case.api.text(STORAGE)?.contains("operators-secret"));
    settles(case)?;

    case.host.delete(&format!("{STORAGE}/ssd"))?;
    until_listed(case, &["nvme", "public", "sandboxed", "high", "low"])
}
