use serde::Deserialize;
use serde_json::json;

use super::Severity::{Failure, Warning};
use super::pod::Pod;
use super::survey::Survey;
use super::*;
use crate::install::residents::{Resident, Standing};

pub fn now() -> Timestamp {
    "2027-01-02T12:00:00Z".parse().unwrap()
}

fn object(labels: &Value, mut rest: Value) -> Value {
    rest["metadata"]["namespace"] = "team".into();
    rest["metadata"]["labels"] = labels.clone();
    rest
}

fn own(component: &str, rest: Value) -> Value {
    object(&json!({marks::RELEASE: "demo", COMPONENT: component}), rest)
}

/// The virtual cluster's name is not the release's.
fn copy(rest: Value) -> Value {
    object(&json!({marks::CLUSTER: "vc", "k8s-app": "kube-dns"}), rest)
}

fn pod(cpu: &str, ready: &str) -> Value {
    json!({
        "spec": {"containers": [{"resources": {"requests": {"cpu": cpu, "memory": "32Mi"}}}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]},
    })
}

fn dns_pod(ready: &str) -> Pod {
    Pod::deserialize(copy(pod("10m", ready))).unwrap()
}

pub fn healthy() -> Survey {
    let config = json!({marks::CONFIG: "name: vc\nmaxHostObjects: [pods=3]"});
    let template = json!({"metadata": {"annotations": config}});
    let workload =
        json!({"spec": {"replicas": 1, "template": template}, "status": {"readyReplicas": 1}});
    let claim = |size: &str| json!({"spec": {"resources": {"requests": {"storage": size}}}});
    let service = json!({
        "metadata": {"annotations": {marks::NAME: "kube-dns", marks::UID: "1"}},
        "spec": {"selector": {"k8s-app": "kube-dns"}},
    });
    let backups = json!({"lastScheduleTime": "2027-01-02T03:00:00Z", "lastSuccessfulTime": "2027-01-02T03:01:00Z"});
    let quota = json!({"hard": {"requests.cpu": "2", "services.nodeports": "0"}, "used": {"requests.cpu": "110m"}});
    Survey {
        syncers: vec![own("syncer", workload.clone())],
        roles: Some(vec![own("syncer", json!({}))]),
        bindings: Some(vec![own("syncer", json!({}))]),
        hooks: Some(Vec::new()),
        control_planes: Some(vec![own("control-plane", workload)]),
        cron_jobs: Some(vec![own("backup", json!({"status": backups}))]),
        kubeconfigs: Some(Vec::new()),
        own_pods: Some(vec![own("control-plane", pod("100m", "True"))]),
        pods: Some(vec![dns_pod("True")]),
        own_claims: Some(vec![own("control-plane", claim("5Gi"))]),
        claims: Some(vec![copy(claim("1Gi"))]),
        services: Some(vec![copy(service)]),
        config_maps: Some(vec![copy(
            json!({"metadata": {"name": "podsyncer-vc.identity"}}),
        )]),
        quotas: Some(vec![object(&json!({}), json!({"status": quota}))]),
    }
}

fn first(list: &mut Option<Vec<Value>>) -> &mut Value {
    &mut list.as_mut().unwrap()[0]
}

fn annotate(list: &mut Option<Vec<Value>>, key: &str, value: &str) {
    first(list)["metadata"]["annotations"][key] = value.into();
}

fn add_backup(survey: &mut Survey, hour: u8, status: &Value) {
    let metadata = json!({"creationTimestamp": format!("2027-01-02T{hour:02}:00:00Z")});
    let pod = own("backup", json!({"metadata": metadata, "status": status}));
    survey.own_pods.as_mut().unwrap().push(pod);
}

fn schedule(survey: &mut Survey, time: &str) {
    first(&mut survey.cron_jobs)["status"]["lastScheduleTime"] =
        format!("2027-01-02T{time}:00Z").into();
}

fn use_cpu(survey: &mut Survey, amount: &str) {
    first(&mut survey.quotas)["status"]["used"]["requests.cpu"] = amount.into();
}

fn stop(survey: &mut Survey, replicas: u8) {
    annotate(
        &mut survey.control_planes,
        marks::SLEEP,
        r#"{"stopped":true}"#,
    );
    first(&mut survey.control_planes)["spec"]["replicas"] = replicas.into();
    first(&mut survey.control_planes)["status"] = json!({});
    survey.pods = Some(Vec::new());
}

type Change = fn(&mut Survey);

const FAULTS: &[(&str, Severity, Change)] = &[
    ("DNS down", Failure, |it| it.pods = Some(Vec::new())),
    ("DNS down", Failure, |it| {
        it.pods = Some(vec![dns_pod("False")]);
    }),
    ("DNS down", Failure, |it| {
        first(&mut it.services)["spec"]["selector"]["k8s-app"] = "other".into();
    }),
    ("no DNS", Warning, |it| {
        annotate(&mut it.services, marks::UID, "");
    }),
    ("no RoleBinding", Failure, |it| {
        it.bindings = Some(Vec::new());
    }),
    ("no Role", Failure, |it| {
        first(&mut it.roles)["metadata"]["namespace"] = "other".into();
    }),
    ("no RoleBinding", Failure, |it| {
        first(&mut it.bindings)["metadata"]["name"] = "podsyncer:other:demo".into();
    }),
    ("quota full (requests.cpu)", Warning, |it| use_cpu(it, "2")),
    ("quota nearly full (requests.cpu)", Warning, |it| {
        use_cpu(it, "1900m");
    }),
    ("quota full (pods)", Warning, |it| {
        annotate(&mut it.config_maps, marks::LIMITS_REACHED, "pods=3");
    }),
    ("etcd full", Failure, |it| {
        annotate(
            &mut it.own_pods,
            marks::STORE_FULL,
            "it has more than 9 objects",
        );
    }),
    ("backups failing", Failure, |it| {
        add_backup(it, 11, &json!({"phase": "Failed"}));
    }),
    ("backups failing", Failure, |it| schedule(it, "11:00")),
    ("backups failing", Failure, |it| {
        let state = json!({"waiting": {"reason": "CreateContainerConfigError"}});
        add_backup(it, 12, &json!({"containerStatuses": [{"state": state}]}));
    }),
    ("manifests not applied", Failure, |it| {
        let outcome = json!({"request": "2", "problem": {"message": "no", "isRejection": true}});
        annotate(&mut it.control_planes, marks::SETUP, "2");
        annotate(
            &mut it.control_planes,
            marks::SETUP_OUTCOME,
            &outcome.to_string(),
        );
    }),
    ("backups suspended", Warning, |it| {
        first(&mut it.cron_jobs)["spec"]["suspend"] = true.into();
    }),
    ("control plane not ready", Failure, |it| {
        first(&mut it.control_planes)["status"] = json!({});
    }),
    ("syncer not ready", Failure, |it| {
        it.syncers[0]["status"] = json!({});
    }),
    ("restore unfinished", Failure, |it| {
        it.syncers[0]["metadata"]["annotations"][marks::RESTORING] = "1".into();
    }),
    ("OOMKilled", Warning, |it| {
        let status = json!({"lastState": {"terminated": {"reason": "OOMKilled"}}});
        first(&mut it.own_pods)["status"]["containerStatuses"] = json!([status]);
    }),
    ("expired", Warning, |it| {
        annotate(
            &mut it.control_planes,
            marks::TENANT_EXPIRES,
            "2027-01-02T11:00:00Z",
        );
    }),
    ("pods without a release", Warning, |it| it.syncers.clear()),
];

fn problems(change: Change) -> Vec<Problem> {
    let mut survey = healthy();
    change(&mut survey);
    let releases = survey.releases(Vec::new());
    assert_eq!(releases.len(), 1);
    judge(&releases[0], now())
}

#[test]
fn each_fault_is_one_problem() {
    for (summary, severity, change) in FAULTS {
        let found = problems(*change);
        let found: Vec<_> = found.iter().map(|it| (&*it.summary, it.severity)).collect();
        assert_eq!(found, [(*summary, *severity)]);
    }
}

#[test]
fn no_fix_begins_by_destroying_something() {
    for Problem { fix, .. } in FAULTS.iter().flat_map(|(_, _, change)| problems(*change)) {
        let first_step = fix.split([';', ',']).next().unwrap();
        let destructive = ["delete", "cleanup", "restore", "revoke", "uninstall"];
        assert!(
            !destructive.iter().any(|it| first_step.contains(it)),
            "{fix}"
        );
    }
}

#[test]
fn what_only_looks_like_a_fault_is_none() {
    let cases: &[(&str, Change)] = &[
        ("all is well", |_| {}),
        ("it sleeps", |it| {
            annotate(&mut it.config_maps, marks::LIMITS_REACHED, "pods=3");
            stop(it, 0);
        }),
        ("it wakes", |it| stop(it, 1)),
        ("a backup is about to start", |it| schedule(it, "11:59")),
        ("a backup takes hours", |it| {
            schedule(it, "08:00");
            add_backup(it, 8, &json!({"phase": "Running"}));
        }),
        ("a backup failed before the last success", |it| {
            add_backup(it, 2, &json!({"phase": "Failed"}));
        }),
        ("a second try succeeded", |it| {
            add_backup(it, 10, &json!({"phase": "Failed"}));
            add_backup(it, 11, &json!({"phase": "Succeeded"}));
        }),
        ("the limit was raised since", |it| {
            annotate(&mut it.config_maps, marks::LIMITS_REACHED, "pods=2");
        }),
        ("another namespace's quota is full", |it| {
            use_cpu(it, "2");
            first(&mut it.quotas)["metadata"]["namespace"] = "other".into();
        }),
        ("the API has the only node port", |it| {
            let one = json!({"services.nodeports": "1"});
            first(&mut it.quotas)["status"] = json!({"hard": one, "used": one});
            annotate(&mut it.quotas, marks::FORBIDDEN, "pods,services.nodeports");
        }),
        ("an evicted syncer was replaced", |it| {
            let container = json!({"state": {"terminated": {"exitCode": 137}}});
            let status = json!({"phase": "Failed", "containerStatuses": [container]});
            let evicted = own("syncer", json!({"status": status}));
            it.own_pods.as_mut().unwrap().push(evicted);
        }),
        ("pods may not be listed", |it| it.pods = None),
        ("only Deployments may be listed", |it| {
            *it = Survey {
                syncers: healthy().syncers,
                ..Survey::default()
            };
        }),
    ];
    for (case, change) in cases {
        let found = problems(*change);
        assert!(found.is_empty(), "{case}: {found:?}");
    }
}

#[test]
fn pods_of_an_uninstalled_release_are_listed_under_its_name() {
    let resident = Resident {
        namespace: "team".into(),
        name: "demo".into(),
        is_release: true,
        cluster: Some("vc".into()),
        standing: Standing::Left,
        ..Resident::default()
    };
    let survey = Survey {
        syncers: Vec::new(),
        ..healthy()
    };
    let releases = survey.releases(vec![resident]);
    assert_eq!(releases.len(), 1);
    let fix = &judge(&releases[0], now())[0].fix;
    assert!(
        fix.starts_with("`podsyncer create demo -n team --reuse-data`"),
        "{fix}"
    );
}
