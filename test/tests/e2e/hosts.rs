//! What real hosts do and a plain API server does not, played by admission policies.

pub mod certificates;
pub mod families;
pub mod newer;

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, app, named, pod, service};
use podsyncer_lab::plane::CURRENT;
use podsyncer_lab::{Case, Flavor, Setup, wait};
use serde_json::{Value, json};

use crate::meddling::MUTATING_HOST;
use crate::pairing::is_same;
use crate::services::{reach, until_agreed};

/// No later test gets a virtual cluster of this flavor, so one may be given more ranges.
const UNSHARED: Flavor = Flavor::new(CURRENT, &["--profiling=false"]);

tests! {
    Setup::private_host(MUTATING_HOST) => [class_that_a_load_balancer_gets_on_create_is_kept],
    Setup::private_host(Flavor::CURRENT).tenant(UNSHARED) => [services_follow_the_host_into_a_second_range],
    Setup::NODE.own_tenant() => [helper_runs_where_the_host_assigns_users, small_pod_level_budget_has_room_for_the_helper],
}

fn on_create(resource: &str) -> Value {
    json!({"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}]})
}

/// As the AWS Load Balancer Controller's webhook does.
fn class_that_a_load_balancer_gets_on_create_is_kept(case: &Case) -> Result<()> {
    let class = "example.test/internal";
    let admission = "/apis/admissionregistration.k8s.io/v1beta1";
    let patch =
        format!("[JSONPatch{{op: 'add', path: '/spec/loadBalancerClass', value: '{class}'}}]");
    let policy = json!({"spec": {
        "matchConstraints": on_create("services"),
        "matchConditions": [{"name": "balanced", "expression": "object.spec.type == 'LoadBalancer'"}],
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    }});
    case.host.post(
        &format!("{admission}/mutatingadmissionpolicies"),
        &named("class", policy),
    )?;
    let binding = named("class", json!({"spec": {"policyName": "class"}}));
    case.host.post(
        &format!("{admission}/mutatingadmissionpolicybindings"),
        &binding,
    )?;
    let wanted = service("web", json!({"type": "LoadBalancer"}));
    let trial = case.tenant()?.host_collection("services?dryRun=All");
    wait::until_contains(class, || Ok(case.host.post(&trial, &wanted)?.to_string()))?;

    let created = case.create("services", &wanted)?;
    let copy = case.until_on_host("services/web", |it| it["spec"]["type"] == "LoadBalancer")?;
    assert_eq!(copy["spec"]["loadBalancerClass"], class);
    assert_eq!(reach(&copy), reach(&created));

    case.patch(
        "services/web",
        &json!({"spec": {"sessionAffinity": "ClientIP"}}),
    )?;
    let changed = case.until_on_host("services/web", |it| {
        it["spec"]["sessionAffinity"] == "ClientIP"
    })?;
    assert!(changed["spec"]["loadBalancerClass"] == class && is_same(Some(changed), &copy));
    Ok(())
}

fn services_follow_the_host_into_a_second_range(case: &Case) -> Result<()> {
    let range = named("more", json!({"spec": {"cidrs": ["10.97.0.0/20"]}}));
    case.host
        .post("/apis/networking.k8s.io/v1/servicecidrs", &range)?;
    // The host picks a range at random for each.
    let mut in_second = 0;
    for number in 0..500 {
        let name = format!("s{number}");
        let created = case.create("services", &service(&name, json!({})))?;
        assert_eq!(reach(&until_agreed(case, &name)?), reach(&created));
        in_second += usize::from(created["spec"]["clusterIP"].text().starts_with("10.97."));
        if in_second == 10 {
            let report = case.tenant()?.syncer.tool(&["doctor"])?.finish("")?.stdout;
            assert!(
                report.contains("ok    service range: 10.96.0.0/16 on both sides"),
                "{report}"
            );
            return Ok(());
        }
    }
    anyhow::bail!("the host used its second range {in_second} times")
}

/// OpenShift refuses a user outside the namespace's range. It also fills one in, which the pod here
/// does itself.
fn helper_runs_where_the_host_assigns_users(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let admission = "/apis/admissionregistration.k8s.io/v1";
    let selector = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant.host_namespace}}});
    let in_range = "object.spec.?initContainers.orValue([]).all(c, c.?securityContext.?runAsUser.orValue(1000650000) >= 1000650000)";
    let refusal = "unable to validate against any security context constraint";
    let policy = json!({"spec": {
        "matchConstraints": on_create("pods").with(selector),
        "validations": [{"expression": in_range, "reason": "Forbidden", "message": refusal}],
    }});
    case.host.post(
        &format!("{admission}/validatingadmissionpolicies"),
        &named(&case.namespace, policy),
    )?;
    let binding = json!({"spec": {"policyName": case.namespace, "validationActions": ["Deny"]}});
    case.host.post(
        &format!("{admission}/validatingadmissionpolicybindings"),
        &named(&case.namespace, binding),
    )?;
    let first = app().with(json!({"name": "first", "securityContext": {"runAsUser": 65534}}));
    let outside = pod("trial", app()).with_spec(json!({"initContainers": [first]}));
    let trial = tenant.host_collection("pods?dryRun=All");
    wait::until_contains(refusal, || {
        Ok(format!("{:?}", case.host.post(&trial, &outside)))
    })?;

    case.run(
        &pod("web", app())
            .with_spec(json!({"subdomain": "db", "securityContext": {"runAsUser": 1_000_650_000}})),
    )?;
    assert_eq!(
        case.shell("web", "hostname -f")?,
        format!("web.db.{}.svc.cluster.local", case.namespace)
    );
    Ok(())
}

fn small_pod_level_budget_has_room_for_the_helper(case: &Case) -> Result<()> {
    let defaults =
        json!([{"type": "Container", "defaultRequest": {"cpu": "10m", "memory": "32Mi"}}]);
    let range = named("defaults", json!({"spec": {"limits": defaults}}));
    case.host
        .post(&case.tenant()?.host_collection("limitranges"), &range)?;
    let budget = json!({"requests": {"cpu": "5m", "memory": "8Mi"}, "limits": {"memory": "64Mi"}});
    case.run(&pod("web", app()).with_spec(json!({"subdomain": "db", "resources": budget})))?;
    assert_eq!(
        case.shell("web", "hostname -f")?,
        format!("web.db.{}.svc.cluster.local", case.namespace)
    );

    // A pod that has room for the defaults takes them, since a request of zero would be under this
    // minimum.
    let minimum = named(
        "minimum",
        json!({"spec": {"limits": [{"type": "Container", "min": {"cpu": "10m"}}]}}),
    );
    case.host
        .post(&case.tenant()?.host_collection("limitranges"), &minimum)?;
    case.run(&pod("roomy", app()).with_spec(json!({"resources": {"requests": {"cpu": "20m"}}})))?;
    let copy = case.host.get(&case.host_path("pods/roomy"))?;
    assert_eq!(
        copy["spec"]["containers"][0]["resources"]["requests"]["cpu"],
        "10m"
    );
    Ok(())
}
