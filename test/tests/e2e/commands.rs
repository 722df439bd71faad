//! `podsyncer pods`, `cleanup`, and `delete` where there is no release.

use std::collections::BTreeSet;

use anyhow::Result;
use podsyncer_lab::command::{Finished, Run};
use podsyncer_lab::objects::{Fields, app, claim, named, pod, service};
use podsyncer_lab::{Case, Flavor, Setup, wait};
use serde_json::{Value, json};

use crate::config::secret;
use crate::security::refused;

tests! {
    Setup::PLAYED.own_tenant() => [
        pods_shows_both_sides_and_finds_either_from_the_other,
        cleanup_lists_asks_keeps_claims_and_takes_only_its_own,
        cleanup_and_delete_find_a_syncer_that_holds_no_lease,
    ],
    Setup::private_host(Flavor::CURRENT) => [delete_goes_on_while_an_api_of_the_host_is_down],
}

fn pods_shows_both_sides_and_finds_either_from_the_other(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let namespace = case.namespace.as_str();
    let pods = |arguments: &[&str]| tenant.syncer.tool(&["pods"])?.args(arguments).read();
    let listed = |arguments: &[&str]| -> Result<Value> {
        Ok(serde_json::from_str(&pods(
            &[arguments, &["-o", "json"]].concat(),
        )?)?)
    };
    for name in ["shop", "lost", "orphan", "leaving"] {
        case.run(&pod(name, app()))?;
    }
    refused(
        case,
        &pod("bold", app()).with_spec(json!({"hostNetwork": true})),
        "hostNetwork",
    )?;
    // With the syncer stopped, the two sides stay as they are put.
    tenant.syncer.stop()?;
    case.node().remove(&case.host_path("pods/lost"))?;
    case.api.delete_within(&case.path("pods/orphan"), 0)?;
    case.delete("pods/leaving")?;
    case.create("pods", &pod("new", app()))?;
    case.host
        .post(&tenant.host_collection("pods"), &pod("foreign", app()))?;

    let all = listed(&["-n", namespace])?;
    let states: Vec<_> = all
        .items()
        .iter()
        .map(|pod| [pod["name"].text(), pod["state"].text()].join(" "))
        .collect();
    assert_eq!(
        states,
        [
            "bold Refused",
            "leaving Deleting",
            "lost Lost",
            "new Syncing",
            "orphan Orphan",
            "shop Synced"
        ]
    );
    assert_eq!(listed(&["-n", "kube-public"])?, json!([]));

    let host_name = tenant.host_name(namespace, "shop");
    let shop = json!([{
        "namespace": namespace, "name": "shop", "phase": "Running",
        "hostName": host_name, "hostPhase": "Running", "node": "node-1", "state": "Synced", "message": null,
    }]);
    for name in [
        "shop",
        &format!("{namespace}/shop"),
        &host_name,
        &format!("{}/{host_name}", tenant.host_namespace),
    ] {
        assert_eq!(listed(&[name])?, shop, "{name}");
    }
    let absent = tenant.syncer.tool(&["pods", "foreign"])?.finish("")?;
    assert!(
        absent.code == Some(1) && absent.stderr.contains("\"foreign\""),
        "{absent:?}"
    );

    let table = pods(&[])?;
    let row = |word: &str| {
        table
            .lines()
            .find(|line| line.contains(word))
            .unwrap_or_default()
    };
    let cells: Vec<_> = row(" shop ").split_whitespace().collect();
    assert_eq!(
        cells,
        [
            namespace, "shop", "Running", &host_name, "Running", "node-1", "Synced"
        ]
    );
    assert_eq!(
        row(" shop ").find("Synced"),
        row("NAMESPACE").find("STATE"),
        "{table}"
    );
    assert!(
        row(" bold ").contains("spec.hostNetwork") && !table.contains("foreign"),
        "{table}"
    );
    Ok(())
}

/// Everything in the host namespace of the kinds that a syncer makes, as `kind/name`.
fn inventory(case: &Case) -> Result<BTreeSet<String>> {
    let kinds =
        "pods services endpointslices persistentvolumeclaims secrets configmaps leases poddisruptionbudgets".split(' ');
    let mut found = BTreeSet::new();
    for kind in kinds {
        let objects = case.host.list(&case.tenant()?.host_collection(kind))?;
        found.extend(
            objects
                .iter()
                .map(|object| format!("{kind}/{}", object["metadata"]["name"].text())),
        );
    }
    Ok(found)
}

/// Has the syncer make one object of each kind. The pod gets no node, so no kubelet has to confirm
/// its deletion.
fn fill(case: &Case) -> Result<()> {
    case.create("secrets", &secret("key", &json!({"WORD": "sesame"})))?;
    case.create("persistentvolumeclaims", &claim("data", "standard"))?;
    let web = pod(
        "web",
        app().with(json!({"envFrom": [{"secretRef": {"name": "key"}}]})),
    );
    case.create("pods", &web.labelled(json!({"app": "web"})))?;
    case.create(
        "services",
        &service("web", json!({"selector": {"app": "web"}})),
    )?;
    let budget = json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}});
    case.create("poddisruptionbudgets", &named("web", budget))?;
    for object in [
        "secrets/key",
        "persistentvolumeclaims/data",
        "pods/web",
        "services/web",
        "poddisruptionbudgets/web",
    ] {
        case.until_on_host(object, |copy| {
            copy["metadata"]["annotations"]["podsyncer.dev/uid"].is_string()
        })?;
    }
    Ok(())
}

/// Puts objects that are not this tenant's in its host namespace, and returns them as [`inventory`]
/// would.
fn plant_bystanders(case: &Case) -> Result<BTreeSet<String>> {
    let tenant = case.tenant()?;
    let ours = case.host.get(&case.host_path("pods/web"))?;
    let marks = json!({"metadata": {"labels": ours["metadata"]["labels"], "annotations": ours["metadata"]["annotations"]}});
    let other_tenants = json!({"podsyncer.dev/cluster": "other"});
    let mut planted = BTreeSet::from(["configmaps/kube-root-ca.crt".to_owned()]);
    for (kind, object) in [
        (
            "secrets",
            secret(&tenant.host_name(&case.namespace, "namesake"), &json!({})),
        ),
        ("pods", pod("operators-clone", app()).with(marks.clone())),
        (
            "pods",
            pod(&format!("web-x-{}-x-other", case.namespace), app())
                .with(marks)
                .labelled(other_tenants.clone()),
        ),
        (
            "configmaps",
            named("podsyncer-other.identity", json!({})).labelled(other_tenants),
        ),
    ] {
        case.host.post(&tenant.host_collection(kind), &object)?;
        planted.insert(format!("{kind}/{}", object["metadata"]["name"].text()));
    }
    Ok(planted)
}

fn cleanup_lists_asks_keeps_claims_and_takes_only_its_own(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let cleanup =
        |flags: &[&str], answer: &str| tenant.syncer.tool(&["cleanup"])?.args(flags).finish(answer);
    tenant.syncer.start(&[
        "--leader-elect",
        "--lease-seconds=45",
        "--sync-disruption-budgets",
    ])?;
    fill(case)?;
    let bystanders = plant_bystanders(case)?;

    let early = cleanup(&["--yes"], "")?;
    assert!(
        early.code == Some(1) && early.stderr.contains("stop it first"),
        "{early:?}"
    );
    tenant.syncer.stop()?;
    wait::until_contains("[y/N]", || Ok(cleanup(&[], "")?.stderr))?;

    let before = inventory(case)?;
    let copy = |name| tenant.host_name(&case.namespace, name);
    for (flags, answer, code) in [
        (&["--dry-run"][..], "y\n", 0),
        (&[], "n\n", 1),
        (&[], "", 1),
    ] {
        let ran = cleanup(flags, answer)?;
        let rows: Vec<_> = ran
            .stdout
            .lines()
            .map(|row| row.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        for row in [
            format!("delete Pod {}", copy("web")),
            format!("keep PersistentVolumeClaim {}", copy("data")),
        ] {
            assert!(rows.contains(&row), "{row}: {ran:?}");
        }
        assert_eq!(
            (ran.code, ran.stderr.contains("[y/N]")),
            (Some(code), flags.is_empty()),
            "{ran:?}"
        );
        assert!(
            inventory(case)?.is_superset(&before),
            "{flags:?} {answer:?} deleted something"
        );
    }

    let agreed = cleanup(&[], "y\n")?;
    assert_eq!(agreed.code, Some(0), "{agreed:?}");
    // The control plane may come from an earlier test, with claims of its own.
    let claims = before
        .iter()
        .filter(|object| object.starts_with("persistentvolumeclaims/"));
    let kept: BTreeSet<_> = claims.chain(&bystanders).cloned().collect();
    wait::until_eq("the tenant's objects to go", &kept, || inventory(case))?;

    assert_eq!(cleanup(&["--delete-claims", "--yes"], "")?.code, Some(0));
    wait::until_eq("the claim to go", &bystanders, || inventory(case))?;
    assert!(cleanup(&[], "")?.stdout.starts_with("Nothing of "));
    assert_eq!(
        case.get("pods/web")?["metadata"]["deletionTimestamp"],
        Value::Null
    );
    Ok(())
}

fn cleanup_and_delete_find_a_syncer_that_holds_no_lease(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let record = format!(
        "{}/podsyncer-{}.identity",
        tenant.host_collection("configmaps"),
        tenant.name
    );
    let recorded = case.host.get(&record)?;
    let cleanup = || tenant.syncer.tool(&["cleanup", "--yes"])?.finish("");
    for ran in [cleanup()?, delete(case)?] {
        assert!(
            ran.code == Some(1) && ran.stderr.contains("is running; stop it first"),
            "{ran:?}"
        );
    }

    // Like a standby, or the syncer of a sleeping tenant, this one syncs nothing.
    tenant.plane.kill();
    tenant.syncer.launch(&[])?;
    wait::retry("it to listen", || tenant.syncer.get("/healthz"))?;
    let ran = cleanup()?;
    assert!(
        ran.code == Some(1) && ran.stderr.contains("is running; stop it first"),
        "{ran:?}"
    );
    let now = case.host.get(&record)?;
    assert_eq!(now["data"], recorded["data"]);
    assert_eq!(
        now["metadata"]["annotations"],
        recorded["metadata"]["annotations"]
    );
    tenant.syncer.stop()?;
    tenant.plane.restart()?;

    let ledger = plant_custom_resource(case)?;
    let ran = delete(case)?;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    assert!(case.host.find(&ledger)?.is_none() && case.host.find(&record)?.is_none());
    Ok(())
}

fn delete_goes_on_while_an_api_of_the_host_is_down(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    tenant.syncer.stop()?;
    let ledger = plant_custom_resource(case)?;
    let namespace = format!("/api/v1/namespaces/{}", tenant.host_namespace);
    let ours = json!({}).labelled(json!({"podsyncer.dev/created-for": tenant.name}));
    case.host.patch(&namespace, &ours)?;
    let missing = json!({"namespace": "default", "name": "missing"});
    for (group, service, code) in [
        // A version that is listed and not found, as is that of a definition that comes or goes.
        ("retired.example.com", Value::Null, 404),
        ("down.example.com", missing, 503),
    ] {
        let spec = json!({
            "group": group, "version": "v2", "service": service,
            "groupPriorityMinimum": 100, "versionPriority": 200,
        });
        let registration = named(&format!("v2.{group}"), json!({"spec": spec}));
        case.host
            .post("/apis/apiregistration.k8s.io/v1/apiservices", &registration)?;
        let version = format!("{group}/v2");
        wait::until_contains(&version, || case.host.text("/apis"))?;
        let path = format!("/apis/{version}");
        let answer = || Ok(format!("{:?}", case.host.text(&path)));
        wait::until_contains(&format!("{path}: {code}"), answer)?;
    }

    let ran = delete(case)?;
    let skipped = "Not looking in down.example.com/v2";
    assert!(
        ran.code == Some(0)
            && ran.stderr.contains(skipped)
            && ran.stderr.contains("empty: no answer from"),
        "{ran:?}"
    );
    assert!(case.host.find(&ledger)?.is_none());
    assert_eq!(case.host.get(&namespace)?["status"]["phase"], "Active");
    Ok(())
}

fn delete(case: &Case) -> Result<Finished> {
    let tenant = case.tenant()?;
    tenant
        .syncer
        .tool(&["delete", &tenant.name, "-n", &tenant.host_namespace])?
        .args(["--delete-claims", "--yes"])
        .env("KUBECONFIG", case.host.kubeconfig())
        .finish("")
}

/// Makes a copy of a kind that no configuration names any more, and returns its path.
fn plant_custom_resource(case: &Case) -> Result<String> {
    let tenant = case.tenant()?;
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"kind": "Ledger", "plural": "ledgers"});
    let spec = json!({"group": "retired.example.com", "scope": "Namespaced", "names": names, "versions": [version]});
    let definition = named("ledgers.retired.example.com", json!({"spec": spec}));
    case.host.post(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        &definition,
    )?;

    let name = tenant.host_name("shop", "books");
    let labels = json!({"podsyncer.dev/cluster": tenant.name, "podsyncer.dev/namespace": "shop"});
    let metadata =
        json!({"name": name, "labels": labels, "annotations": {"podsyncer.dev/name": "books"}});
    let ledger =
        json!({"apiVersion": "retired.example.com/v1", "kind": "Ledger", "metadata": metadata});
    let ledgers = format!(
        "/apis/retired.example.com/v1/namespaces/{}/ledgers",
        tenant.host_namespace
    );
    wait::retry("the definition to be served", || {
        case.host.post(&ledgers, &ledger)
    })?;
    Ok(format!("{ledgers}/{name}"))
}
