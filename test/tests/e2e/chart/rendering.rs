//! What the chart renders, including the options that the lab has nothing to run against.

mod settings;

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::Fields;
use podsyncer_lab::stage::checkout;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, Sandbox, Setup};
use serde_json::{Value, json};

use self::settings::every_command_takes_every_setting_that_the_chart_makes;
use super::AWKWARD_NAME;
use super::release::{chart, helm, lone_helm};
use super::store::MIB;
use crate::runner::NoCluster;

tests! {
    Setup::PLAYED.synced() => [
        every_option_renders_objects_that_the_host_accepts,
        role_may_withdraw_a_kind_that_it_had,
        every_command_takes_every_setting_that_the_chart_makes,
    ],
    NoCluster => [
        renderings_are_identical_and_hold_no_key,
        role_and_confinement_follow_what_is_synced,
        openshift_assigns_the_users_and_has_dns_on_5353,
        store_quota_follows_the_tightest_limit,
        release_workflow_passes_actionlint,
        bad_values_are_refused,
        all_backups_can_be_kept,
        public_issuer_signs_and_the_clusters_own_stays_valid,
    ],
}

/// The key `sync`, with everything switched on.
pub fn every_kind() -> Value {
    let hosts = json!(["*.demo.example"]);
    let classes = json!({"enabled": true, "classes": ["a"]});
    json!({
        "ingresses": classes.clone().with(json!({"hosts": hosts})), "volumeSnapshots": classes, "resourceClaims": classes,
        "httpRoutes": {"enabled": true, "gateways": ["default/public"], "hosts": hosts},
        "networkPolicies": {"enabled": true}, "customResources": [{"resource": "caches.example.com", "fields": []}],
        "fromHost": {"configMaps": [{"from": "kube-public/kube-root-ca.crt", "to": "default/host-ca"}]},
    })
}

fn every_option() -> Value {
    let placement = json!({
        "podAnnotations": {"example.com/team": "a"}, "priorityClassName": "high", "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}], "affinity": {"nodeAffinity": {}},
        "service": {"type": "LoadBalancer", "annotations": {"example.com/internal": "true"}},
    });
    let container = json!({
        "extraArgs": ["--v=2"], "env": [{"name": "A", "value": "b"}], "volumeMounts": [{"name": "more", "mountPath": "/more"}],
    });
    json!({
        "backup": {"schedule": "17 3 * * *", "secretName": "restic"},
        "image": {"digest": format!("sha256:{}", "0".repeat(64))},
        "imagePullSecrets": [{"name": "registry"}],
        "config": {"sync": every_kind(), "syncDisruptionBudgets": true, "kubeletPort": 10350, "metricsAddress": "[::]:9090"},
        "syncer": placement.clone().with(json!({
            "replicas": 2, "readNodes": true,
            "volumes": [{"name": "tls", "secret": {"secretName": "tls"}}],
            "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
        })),
        "controlPlane": placement.with(json!({
            "serviceCIDR": "10.96.0.0/16,fd00::/108", "url": "https://[2001:db8::1]:6443",
            "certificates": {"days": 30, "extraNames": ["api.example", "192.0.2.1"]},
            "service": {"nodePort": 32767, "loadBalancerSourceRanges": ["192.0.2.0/24"]},
            "volumes": [{"name": "more", "emptyDir": {}}], "etcd": container, "controllerManager": container,
            "storage": {"className": "fast"}, "apiServer": container,
        })),
        "podSecurityContext": {"runAsUser": null, "runAsGroup": null, "fsGroup": null},
        "serviceMonitor": {"enabled": true, "labels": {"release": "prometheus"}},
        "prometheusRule": {"enabled": true},
        "networkPolicy": {"enabled": true, "ingress": [{"from": [{"namespaceSelector": {}}]}]},
        "resourceQuota": {"enabled": true, "hard": {"secrets": "1k"}, "defaultLimits": {"memory": "1Gi"}},
    })
}

fn every_option_renders_objects_that_the_host_accepts(case: &Case) -> Result<()> {
    lone_helm(case.sandbox)?
        .args(["lint", "--strict"])
        .args(chart(case.sandbox, &every_option())?)
        .read()?;
    let attached = every_option().with(json!({"existingCluster": {"secretName": "existing"}}));
    let routed = every_option().with(json!({"sleep": {"afterIdle": "1h30m"}, "controlPlane": {
        "url": "https://api.example", "ingress": {"enabled": true, "className": "nginx"},
        "tlsRoute": {"enabled": true, "parentRefs": [{"name": "public"}]},
        "replicas": 3, "externalEtcd": {"peers": [{"ipBlock": {"cidr": "192.0.2.0/24"}}], "endpoints": ["https://a:2379", "https://b:2379"], "secretName": "etcd"},
    }}));
    // Before 1.29 the control plane has no sidecars. YAML would read the name `123` as a number.
    for (name, version, values) in [
        (AWKWARD_NAME, "1.34.0", every_option()),
        ("123", "1.21.0", every_option()),
        ("a", "1.34.0", attached),
        ("b", "1.34.0", routed),
    ] {
        let (custom, built_in): (Vec<_>, Vec<_>) = render(case.sandbox, name, version, &values)?
            .into_iter()
            .inspect(check_labels)
            .partition(|object| {
                object["apiVersion"] == "monitoring.coreos.com/v1" || object["kind"] == "TLSRoute"
            });
        let kinds: BTreeSet<_> = custom.iter().map(|object| object["kind"].text()).collect();
        let is_routed = values["controlPlane"]["tlsRoute"].is_object();
        assert_eq!(
            kinds,
            ["PrometheusRule", "ServiceMonitor"]
                .into_iter()
                .chain(is_routed.then_some("TLSRoute"))
                .collect()
        );
        assert_eq!(
            built_in
                .iter()
                .any(|object| object["spec"]["rules"][0]["host"] == "api.example"),
            is_routed
        );
        let has_alerts = custom
            .iter()
            .any(|object| !object["spec"]["groups"].items().is_empty());
        assert_eq!(
            has_alerts,
            checkout().join("chart/monitoring/alerts.yaml").exists()
        );
        let has_plane = built_in
            .iter()
            .any(|object| object["kind"] == "StatefulSet");
        assert_eq!(has_plane, values["existingCluster"].is_null());

        let list = json!({"apiVersion": "v1", "kind": "List", "items": built_in}).to_string();
        let flags = [
            "create",
            "--dry-run=server",
            "--validate=strict",
            "--filename=-",
        ];
        let said = case.host.kubectl().args(flags).finish(&list)?;
        ensure!(said.code == Some(0), "{name} on {version}: {}", said.stderr);
    }
    Ok(())
}

fn bad_values_are_refused(sandbox: &Sandbox) -> Result<()> {
    for (bad, named) in [
        (json!({"syncer": {"replica": 2}}), "replica"),
        (json!({"syncer": {"replicas": "two"}}), "replicas"),
        (
            json!({"config": {"hostNamespace": "elsewhere"}}),
            "hostNamespace",
        ),
        (
            json!({"controlPlane": {"serviceCIDR": "10.96.0.1"}}),
            "serviceCIDR",
        ),
        (
            json!({"controlPlane": {"storage": {"size": "5GB"}}}),
            "size",
        ),
        (json!({"controlPlane": {"replicas": 2}}), "externalEtcd"),
        (
            json!({"controlPlane": {"certificates": {"lifetime": "1m"}}}),
            "lifetime",
        ),
        (
            json!({"controlPlane": {"service": {"type": "ClusterIP"}}}),
            "nodePort needs the type",
        ),
        (
            json!({"controlPlane": {"ingress": {"enabled": true}}}),
            "need a DNS name",
        ),
        (json!({"sleep": {"afterIdle": "1 day"}}), "afterIdle"),
        (
            json!({"sleep": {"afterIdle": "1h"}, "existingCluster": {"secretName": "a"}}),
            "sleep.afterIdle needs",
        ),
        (
            json!({"oidc": {"issuerURL": "http://a.example", "clientID": "a"}}),
            "issuerURL",
        ),
        (
            json!({"oidc": {"issuerURL": "https://a.example"}}),
            "needs oidc.clientID",
        ),
        (
            json!({"oidc": {"roles": {"edit": ["a"]}}}),
            "need oidc.issuerURL",
        ),
        (json!({"oidc": {"roles": {"owner": ["a"]}}}), "owner"),
        (json!({"backup": {"secretName": ""}}), "backup.secretName"),
        // With no host to ask, the range is not guessed.
        (
            json!({"controlPlane": {"serviceCIDR": ""}}),
            "set controlPlane.serviceCIDR",
        ),
    ] {
        let said = lone_helm(sandbox)?
            .arg("template")
            .args(chart(sandbox, &every_option().with(bad))?)
            .finish("")?;
        assert!(
            said.code == Some(1) && said.stderr.contains(named),
            "{named}: {}",
            said.stderr
        );
    }
    Ok(())
}

fn role_may_withdraw_a_kind_that_it_had(case: &Case) -> Result<()> {
    let rule = json!({"apiGroups": ["networking.k8s.io"], "resources": ["ingresses"], "verbs": ["create"]});
    let namespace = &case.tenant()?.host_namespace;
    let earlier = json!({"metadata": {"name": "earlier-syncer"}, "rules": [rule]})
        .labelled(json!({"app.kubernetes.io/managed-by": "Helm"}))
        .annotated(json!({"meta.helm.sh/release-name": "earlier", "meta.helm.sh/release-namespace": namespace}));
    case.host.post(
        &format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/roles"),
        &earlier,
    )?;
    let values = json!({"existingCluster": {"secretName": "kubeconfig"}});
    let rendered = helm(case)?
        .args([
            "template",
            "earlier",
            "--dry-run=server",
            "--namespace",
            namespace,
        ])
        .args(chart(case.sandbox, &values)?)
        .args(["--show-only", "templates/syncer/rbac.yaml"])
        .read()?;
    assert!(
        rendered.contains("- ingresses\n  verbs:\n  - list\n  - delete\n"),
        "{rendered}"
    );
    assert!(!rendered.contains("httproutes"), "{rendered}");
    Ok(())
}

fn renderings_are_identical_and_hold_no_key(sandbox: &Sandbox) -> Result<()> {
    let [first, second] = [(); 2].map(|()| render(sandbox, "demo", "1.34.0", &every_option()));
    let objects = first?;
    assert_eq!(objects, second?);
    let secrets = objects.iter().filter(|object| object["kind"] == "Secret");
    let data: Vec<_> = secrets.map(|secret| &secret["data"]).collect();
    // An empty list, in base64.
    assert_eq!(data, [&json!({"manifests.json": "W10="})]);
    assert!(
        objects
            .iter()
            .any(|object| object["spec"]["hard"]["secrets"] == 1050)
    );
    Ok(())
}

fn role_and_confinement_follow_what_is_synced(sandbox: &Sandbox) -> Result<()> {
    let rendered = |values: Value| {
        let values = values.with(json!({"controlPlane": {"serviceCIDR": "10.96.0.0/16"}}));
        let objects = render(sandbox, "demo", "1.34.0", &values)?;
        let find = |kind: &str, name: &str| {
            objects
                .iter()
                .find(|it| it["kind"] == kind && it["metadata"]["name"] == name)
                .map(Value::to_string)
        };
        anyhow::Ok(
            [
                ("Role", "demo-syncer"),
                ("NetworkPolicy", "demo-tenant"),
                ("NetworkPolicy", "demo-control-plane"),
                ("Deployment", "demo-syncer"),
            ]
            .map(|(kind, name)| find(kind, name).unwrap_or_default()),
        )
    };
    let policies = |it: Value| json!({"config": {"sync": {"networkPolicies": it}}});

    let [role, tenant, plane, syncer] = rendered(json!({}))?;
    assert!(
        role.contains("networkpolicies") && !role.contains("ingresses"),
        "{role}"
    );
    assert_eq!(tenant, "", "its rules would cancel the tenant's");
    for bounded in [&plane, &syncer] {
        assert!(
            bounded.contains("169.254.0.0/16") && bounded.contains("2000::/3"),
            "{bounded}"
        );
    }

    let [_, tenant, _, syncer] = rendered(policies(json!({"enabled": false})))?;
    assert!(
        tenant.contains("169.254.0.0/16") && !syncer.contains("bounds"),
        "{tenant}"
    );

    let [.., syncer] = rendered(policies(json!({"bounds": {"ingress": []}})))?;
    assert!(
        syncer.contains("bounds") && !syncer.contains("2000::/3"),
        "{syncer}"
    );

    let [_, tenant, plane, syncer] = rendered(json!({"networkPolicy": {"enabled": false}}))?;
    assert!(tenant.is_empty() && plane.is_empty() && !syncer.contains("bounds"));

    let etcd = json!({"endpoints": ["https://etcd.example:2479"], "secretName": "etcd"});
    let [_, _, plane, _] = rendered(json!({"controlPlane": {"externalEtcd": etcd}}))?;
    assert!(plane.contains(r#"{"port":2479}"#), "{plane}");
    Ok(())
}

fn openshift_assigns_the_users_and_has_dns_on_5353(sandbox: &Sandbox) -> Result<()> {
    let rendered = |apis: &str, user: u32| {
        let values = json!({"podSecurityContext": {"runAsUser": user}});
        let mut helm = lone_helm(sandbox)?;
        helm.args([
            "template",
            "demo",
            "--kube-version=1.34.0",
            "--api-versions",
            apis,
        ]);
        helm.args(chart(sandbox, &every_option().with(values))?)
            .read()
    };
    let plain = rendered("example.com/v1", 65532)?;
    let openshift = rendered("security.openshift.io/v1", 65532)?;
    assert!(
        plain.contains(": 65532") && !plain.contains(r#""port":5353"#),
        "{plain}"
    );
    assert!(
        !openshift.contains(": 65532") && openshift.contains(r#""port":5353"#),
        "{openshift}"
    );
    assert!(rendered("security.openshift.io/v1", 1234)?.contains("runAsUser: 1234"));
    Ok(())
}

fn all_backups_can_be_kept(sandbox: &Sandbox) -> Result<()> {
    let values = every_option().with(json!({"backup": {"keep": 0}}));
    let rendered = lone_helm(sandbox)?
        .args(["template", "demo", "--kube-version=1.34.0", "--is-upgrade"])
        .args(chart(sandbox, &values)?)
        .read()?;
    assert!(rendered.contains("- --keep=0\n"), "{rendered}");
    Ok(())
}

fn store_quota_follows_the_tightest_limit(sandbox: &Sandbox) -> Result<()> {
    let limit = |memory: Value| json!({"resources": {"limits": {"memory": memory}}});
    let variable = json!({"name": "ETCD_QUOTA_BACKEND_BYTES", "value": "1234"});
    for (values, wanted) in [
        (json!({}), 256 * MIB),
        (json!({"etcd": limit(json!("8Gi"))}), 256 * MIB),
        (json!({"etcd": limit(json!("0.5Gi"))}), 64 * MIB),
        (json!({"apiServer": limit(json!("1200M"))}), 100_000_000),
        (
            json!({"controllerManager": limit(json!(400_000_000))}),
            100_000_000,
        ),
        (json!({"storage": {"size": "512Mi"}}), 128 * MIB),
        (json!({"etcd": {"env": [variable]}}), 1234),
    ] {
        let values = json!({"controlPlane": values.with(json!({"serviceCIDR": "10.96.0.0/16"}))});
        let rendered = lone_helm(sandbox)?
            .arg("template")
            .args(chart(sandbox, &values)?)
            .read()?;
        let settings: Vec<_> = rendered
            .lines()
            .filter(|line| line.contains("ETCD_QUOTA_BACKEND_BYTES"))
            .collect();
        ensure!(
            settings == [format!("  ETCD_QUOTA_BACKEND_BYTES: \"{wanted}\"")],
            "{values} gave {settings:?}"
        );
    }
    Ok(())
}

fn release_workflow_passes_actionlint(sandbox: &Sandbox) -> Result<()> {
    let mut command = Command::new(sandbox.tool(&catalog::actionlint())?.join("actionlint"));
    let said = command
        .arg(checkout().join(".github/workflows/release.yaml"))
        .finish("")?;
    ensure!(said.code == Some(0), "{}{}", said.stdout, said.stderr);
    Ok(())
}

fn render(sandbox: &Sandbox, name: &str, version: &str, values: &Value) -> Result<Vec<Value>> {
    let yaml = lone_helm(sandbox)?
        .args(["template", name, "--kube-version", version])
        .args(chart(sandbox, values)?)
        .read()?;
    // Only to turn YAML into JSON.
    let mut kubectl = Command::new(sandbox.tool(&catalog::kubectl())?.join("kubectl"));
    let said = kubectl
        .env_clear()
        .env("HOME", sandbox.state("helm")?)
        .args([
            "annotate",
            "--local",
            "--filename=-",
            "--output=json",
            "a=b",
        ])
        .finish(&yaml)?;
    ensure!(said.code == Some(0), "{}", said.stderr);
    Ok(serde_json::Deserializer::from_str(&said.stdout)
        .into_iter()
        .collect::<Result<_, _>>()?)
}

/// No selector can match a tenant's object by the tenant's choice, and the syncer takes nothing for
/// its own.
fn check_labels(value: &Value) {
    assert!(
        value["labels"]["podsyncer.dev/cluster"].is_null(),
        "{value}"
    );
    for (key, child) in value.as_object().into_iter().flatten() {
        if ["selector", "podSelector", "labelSelector"].contains(&key.as_str()) {
            assert!(child.to_string().contains("\"podsyncer.dev/"), "{value}");
        }
        check_labels(child);
    }
    value.items().iter().for_each(check_labels);
}

fn public_issuer_signs_and_the_clusters_own_stays_valid(sandbox: &Sandbox) -> Result<()> {
    let values = json!({"controlPlane": {"issuers": ["https://id.example/team/"]}});
    let rendered = lone_helm(sandbox)?
        .args(["template", "demo", "--kube-version=1.34.0"])
        .args(chart(sandbox, &every_option().with(values))?)
        .read()?;
    let flags: Vec<_> = rendered
        .lines()
        .filter_map(|line| {
            line.split_once(r#""--service-account-"#)?
                .1
                .strip_suffix('"')
        })
        .collect();
    let wanted = [
        "issuer=https://id.example/team/",
        "issuer=https://kubernetes.default.svc.cluster.local",
        "jwks-uri=https://id.example/team/openid/v1/jwks",
    ];
    assert_eq!(flags, wanted);
    Ok(())
}
