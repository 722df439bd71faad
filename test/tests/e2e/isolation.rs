//! What a tenant can't reach on the host unless the operator allows it, and host objects that are
//! not the syncer's.

use anyhow::Result;
use podsyncer_lab::objects::{Fields, app, claim, named, pod, service};
use podsyncer_lab::plane::MASTERS;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use crate::checkpoints::{until_saved, vital};
use crate::config::{mounting, secret};
use crate::security::{refused, until_told, until_warned};

tests! {
    Setup::PLAYED.own_tenant() => [
        what_reaches_past_the_pod_needs_the_operators_flag,
        flags_for_exemptions_ranges_and_checkpoints_take_effect,
    ],
    Setup::PLAYED.synced() => [
        foreign_pod_is_not_streamed_from,
        host_objects_and_the_syncers_marks_are_out_of_reach,
    ],
}

/// The volumes that name a Secret, a ConfigMap and a claim, each under its collection's name.
fn volumes(name: &str) -> Value {
    json!([
        {"name": "secrets", "secret": {"secretName": name}},
        {"name": "configmaps", "configMap": {"name": name}},
        {"name": "persistentvolumeclaims", "persistentVolumeClaim": {"claimName": name}},
    ])
}

/// An object for each of [`volumes`].
fn mountable(name: &str, owner: &str) -> [(&'static str, Value); 3] {
    [
        ("secrets", secret(name, &json!({"owner": owner}))),
        ("configmaps", named(name, json!({"data": {"owner": owner}}))),
        ("persistentvolumeclaims", claim(name, owner)),
    ]
}

fn host_objects_and_the_syncers_marks_are_out_of_reach(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let name = case.namespace.as_str();
    for (kind, object) in mountable(name, "host")
        .into_iter()
        .chain([("serviceaccounts", named(name, json!({})))])
    {
        case.host.post(&tenant.host_collection(kind), &object)?;
    }
    case.create("serviceaccounts", &named(name, json!({})))?;

    let labels = json!({"podsyncer.dev/cluster": "another", "podsyncer.dev/namespace": "another", "podsyncer.dev/x": "y"});
    let annotations = json!({"podsyncer.dev/name": "another", "podsyncer.dev/uid": "another"});
    let web = mounting(
        "web",
        app().with(json!({"envFrom": [{"secretRef": {"name": name}}]})),
        &volumes(name),
    )
    .with(json!({"metadata": {"labels": labels, "annotations": annotations}}))
    .with_spec(json!({"serviceAccountName": name, "imagePullSecrets": [{"name": name}]}));
    let web = wait::retry("the account to be known", || case.create("pods", &web))?;

    let on_host = case.until_on_host("pods/web", |_| true)?;
    let meta = &on_host["metadata"];
    let spec = &on_host["spec"];
    let renamed = tenant.host_name(name, name);
    for volume in volumes(&renamed).items() {
        let found = spec["volumes"].item("name", volume["name"].text());
        assert_eq!(&found.clone().with(volume.clone()), found);
    }
    assert!(
        spec["containers"][0]["envFrom"]
            .items()
            .contains(&json!({"secretRef": {"name": renamed}})),
        "{spec}"
    );
    assert_eq!(spec["imagePullSecrets"].names(), [&renamed]);
    assert_eq!(spec["serviceAccountName"], "default");
    assert!(
        !spec["volumes"].to_string().contains("serviceAccountToken"),
        "{spec}"
    );

    assert_eq!(meta["labels"]["podsyncer.dev/cluster"], tenant.name);
    assert_eq!(meta["labels"]["podsyncer.dev/namespace"], name);
    assert_eq!(meta["labels"]["podsyncer.dev/x"], Value::Null);
    assert_eq!(meta["annotations"]["podsyncer.dev/name"], "web");
    assert_eq!(
        meta["annotations"]["podsyncer.dev/uid"],
        web["metadata"]["uid"]
    );
    Ok(())
}

fn what_reaches_past_the_pod_needs_the_operators_flag(case: &Case) -> Result<()> {
    let class = case.namespace.as_str();
    let networks = "k8s.v1.cni.cncf.io/networks";
    let own = "pool";
    for api in [&case.api, &case.host] {
        api.post(
            "/apis/scheduling.k8s.io/v1/priorityclasses",
            &named(class, json!({"value": 1000})),
        )?;
    }
    let volume = |source: Value| json!({"volumes": [source.with(json!({"name": "disk"}))]});
    let gated = [
        (
            "nfs",
            volume(json!({"nfs": {"server": "192.0.2.1", "path": "/"}})),
            "spec.volumes[disk].nfs",
        ),
        (
            "csi",
            volume(json!({"csi": {"driver": "disk.example.com"}})),
            "spec.volumes[disk].csi",
        ),
        (
            "gpu",
            json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}),
            "spec.resourceClaims",
        ),
    ];
    for (name, spec, field) in &gated {
        refused(case, &pod(name, app()).with_spec(spec.clone()), field)?;
    }
    let copy_of_eager_pod = |name: &str| {
        let eager = pod(name, app())
            .with(json!({"metadata": {"annotations": {networks: "storage", own: "gold"}}}));
        let eager = eager.with_spec(json!({"priorityClassName": class}));
        wait::retry("the class to be known", || case.create("pods", &eager))?;
        let copy = case.until_on_host(&format!("pods/{name}"), |_| true)?;
        let annotations = &copy["metadata"]["annotations"];
        anyhow::Ok(json!([
            copy["spec"]["priority"],
            annotations[networks],
            annotations[own]
        ]))
    };
    assert_eq!(copy_of_eager_pod("before")?, json!([0, null, "gold"]));
    until_warned(case, "before", "PolicyRefused", networks)?;
    case.create(
        "services",
        &service("outer", json!({"externalIPs": ["192.0.2.2"]})),
    )?;
    until_warned(case, "outer", "PolicyRefused", "spec.externalIPs")?;
    assert_eq!(
        case.until_on_host("services/outer", |_| true)?["spec"]["externalIPs"],
        Value::Null
    );

    case.tenant()?.syncer.start(&[
        "--allow-volume-types=nfs,csi",
        "--allow-resource-claims=gpu",
        "--allow-external-ips",
        &format!("--allow-priority-classes={class}"),
        &format!("--allow-annotations={networks}"),
        "--deny-annotations=po*",
    ])?;
    for (name, ..) in gated {
        case.until_on_host(&format!("pods/{name}"), |_| true)?;
    }
    assert_eq!(copy_of_eager_pod("after")?, json!([1000, "storage", null]));
    case.until_on_host("services/outer", |it| {
        it["spec"]["externalIPs"] == json!(["192.0.2.2"])
    })
    .map(drop)
}

/// The in-memory tests cover each of these settings. This shows that the flags reach them.
fn flags_for_exemptions_ranges_and_checkpoints_take_effect(case: &Case) -> Result<()> {
    case.tenant()?.syncer.start(&[
        "--pod-security=restricted",
        &format!("--exempt-namespaces={}", case.namespace),
        "--deny-endpoint-ranges=198.51.100.0/24",
        "--max-checkpoints=1",
        "--max-checkpoint-bytes=10000",
    ])?;
    let other = case.neighbour(&format!("{}-other", case.namespace))?;
    let refusal = || {
        Ok(format!(
            "{:?}",
            other.create("pods?dryRun=All", &pod("plain", app())).err()
        ))
    };
    wait::until_contains("runAsNonRoot", refusal)?;

    case.create("services", &service("db", json!({})))?;
    let slice = json!({"addressType": "IPv4", "endpoints": [{"addresses": ["198.51.100.10"]}]});
    case.create(
        "endpointslices",
        &named("manual", slice).labelled(json!({"kubernetes.io/service-name": "db"})),
    )?;
    until_warned(case, "db", "PolicyRefused", "198.51.100.10")?;

    case.run(&vital("large").annotated(json!({"ballast": "x".repeat(10_000)})))?;
    wait::until_contains("the operator allows 10000", || case.events("large"))?;
    case.run(&vital("first"))?;
    until_saved(case, ["first"])?;
    case.run(&vital("second"))?;
    wait::until_contains("the operator allows only 1 checkpoints", || {
        case.events("second")
    })
    .map(drop)
}

/// Creates `object` on the host, under the name that the tenant's object of its name would get.
fn squat(case: &Case, kind: &str, object: Value) -> Result<Value> {
    let tenant = case.tenant()?;
    let name = tenant.host_name(&case.namespace, object["metadata"]["name"].text());
    case.host
        .post(&tenant.host_collection(kind), &named(&name, object))
}

fn foreign_pod_is_not_streamed_from(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let path = case.host_path("pods/web");
    squat(case, "pods", pod("web", app()))?;
    case.node().schedule(&path)?;
    case.node().start(&path)?;

    case.create("pods", &pod("web", app()))?;
    until_told(case, "web", "NameTaken", "name")?;
    let kubelet = tenant.kubelet(Some(
        &tenant
            .plane
            .authority
            .client("administrator", Some(MASTERS))?,
    ))?;
    for (route, rest) in [
        ("containerLogs", "/app"),
        ("exec", "/app?command=id"),
        ("attach", "/app"),
        ("portForward", ""),
    ] {
        let reply = kubelet.get(&format!("/{route}/{}/web{rest}", case.namespace))?;
        assert!(
            reply.status == 404 && reply.body.contains("is not on its node"),
            "{route}: {reply:?}"
        );
    }
    case.node().remove(&path)
}
