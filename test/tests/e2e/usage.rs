//! `kubectl top`, autoscaling and a Node's pages, from the real kubelet's figures. The lab plays
//! the host's metrics-server.

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::metrics_server::{API, HANG};
use podsyncer_lab::node::NODE_NAME;
use podsyncer_lab::objects::{Fields, IDLE, container, named, pod, server, workload};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

tests! {
    Setup::NODE.synced() => [autoscaler_scales_up_and_down, metrics_are_for_those_whom_the_virtual_cluster_allows],
    Setup::NODE.own_tenant() => [
        top_and_the_nodes_pages_show_only_the_tenants_pods,
        discovery_and_namespace_deletion_outlast_the_metrics,
    ],
}

/// The names in a list of metrics, in order.
fn listed(case: &Case, path: &str) -> Result<Vec<String>> {
    let items = wait::retry(path, || case.api.list(&format!("{API}/{path}")))?;
    let mut names: Vec<String> = items
        .iter()
        .map(|it| it["metadata"]["name"].text().into())
        .collect();
    names.sort();
    Ok(names)
}

fn autoscaler_scales_up_and_down(case: &Case) -> Result<()> {
    // Only the first pod is ever busy, and its limit keeps it from starving the other tests.
    let script = "trap 'exit 0' TERM; while :; do [ -e /tmp/busy ] || sleep 1; done";
    let resources = json!({"resources": {"requests": {"cpu": "40m"}, "limits": {"cpu": "100m"}}});
    let web = pod("web", container("app", script).with(resources)).labelled(json!({"app": "web"}));
    case.create("statefulsets", &workload("web", &web))?;
    case.until_ready("web-0")?;
    case.shell("web-0", "touch /tmp/busy")?;
    let target = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "web"});
    let spec =
        json!({"scaleTargetRef": target, "maxReplicas": 2, "targetCPUUtilizationPercentage": 60});
    case.create(
        "horizontalpodautoscalers",
        &named("web", json!({"spec": spec})),
    )?;
    case.until_ready("web-1")?;

    case.shell("web-0", "rm /tmp/busy")?;
    case.until("statefulsets/web", |set| set["spec"]["replicas"] == 1)?;
    case.delete("horizontalpodautoscalers").map(drop)
}

fn metrics_are_for_those_whom_the_virtual_cluster_allows(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let own = format!("{API}/namespaces/{}/pods", case.namespace);
    let rules =
        json!([{"apiGroups": ["metrics.k8s.io"], "resources": ["pods"], "verbs": ["list"]}]);
    case.create("roles", &named("top", json!({"rules": rules})))?;
    let binding = json!({"roleRef": {"kind": "Role", "name": "top"}, "subjects": [{"kind": "User", "name": "reader"}]});
    case.create("rolebindings", &named("top", binding))?;
    let reader = tenant.plane.user("reader", None)?;
    wait::retry("the reader to be served", || reader.list(&own))?;

    // Only the aggregation layer's certificate may speak for another user.
    let claim = [
        ("X-Remote-User", "admin"),
        ("X-Remote-Group", "system:masters"),
    ];
    let direct = tenant.kubelet(Some(&tenant.plane.authority.client("reader", None)?))?;
    assert_eq!(
        direct
            .send("GET", &format!("{API}/pods"), &claim, None)?
            .status,
        403
    );
    assert_eq!(
        tenant
            .kubelet(None)?
            .send("GET", &own, &claim, None)?
            .status,
        401
    );
    assert_eq!(direct.get("/stats/summary")?.status, 403);
    Ok(())
}

fn top_and_the_nodes_pages_show_only_the_tenants_pods(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let other = case.neighbour(&format!("{}-other", case.namespace))?;
    case.host
        .post(&tenant.host_collection("pods"), &server("operators"))?;
    case.create("pods", &server("db"))?;
    other.create("pods", &server("cache"))?;
    case.run(&server("web").labelled(json!({"tier": "front"})))?;
    let sidecar = json!({"spec": {"ephemeralContainers": [container("sidecar", IDLE)]}});
    case.host.patch(
        &(case.host_path("pods/web") + "/ephemeralcontainers"),
        &sidecar,
    )?;
    let on_host = format!("{API}/namespaces/{}/pods", tenant.host_namespace);
    wait::until_contains("sidecar", || case.host.text(&on_host))?;
    wait::until_contains("operators", || case.host.text(&on_host))?;
    wait::until_eq("every pod's metrics", &["cache", "db", "web"], || {
        listed(case, "pods")
    })?;

    // The syncer answers 503 while the host is slow, so each call may have to be repeated.
    let top = ["top", "pod", "--containers", "--no-headers"];
    let top = wait::retry("kubectl top", || case.kubectl(&top).read())?;
    let rows: Vec<Vec<_>> = top
        .lines()
        .map(|line| line.split_whitespace().take(2).collect())
        .collect();
    assert_eq!(rows, [["db", "app"], ["web", "app"]]);
    for (query, wanted) in [
        ("labelSelector=app%3Dweb", &["web"][..]),
        ("labelSelector=app%20in%20(db,cache)", &["cache", "db"]),
        ("labelSelector=!tier,app!%3Ddb", &["cache"]),
        ("labelSelector=podsyncer.dev/cluster", &[]),
        ("fieldSelector=metadata.name%3Ddb", &["db"]),
    ] {
        assert_eq!(listed(case, &format!("pods?{query}"))?, wanted, "{query}");
    }

    let memory = |usage: &Value| {
        usage["usage"]["memory"]
            .text()
            .trim_end_matches("Ki")
            .parse::<u64>()
            .unwrap_or(0)
    };
    wait::until("the Node's use to be its pods'", || {
        let pods = case.api.list(&format!("{API}/pods"))?;
        let sum: u64 = pods
            .iter()
            .flat_map(|pod| pod["containers"].items())
            .map(memory)
            .sum();
        Ok(sum > 0 && sum == memory(&case.api.get(&format!("{API}/nodes/{NODE_NAME}"))?))
    })?;
    wait::until_contains(NODE_NAME, || case.kubectl(&["top", "node"]).read())?;

    let page = |path: &str| {
        case.api
            .text(&format!("/api/v1/nodes/{NODE_NAME}/proxy/{path}"))
    };
    assert_eq!(page("healthz")?, "ok");
    for path in [
        "metrics/resource",
        "metrics/cadvisor",
        "stats/summary",
        "pods",
    ] {
        let text = wait::retry(path, || page(path))?;
        assert!(
            ["\"web\"", "\"cache\""]
                .iter()
                .all(|own| text.contains(own)),
            "{text}"
        );
        assert!(
            !["-x-", "operators", "sidecar"]
                .iter()
                .any(|hidden| text.contains(hidden)),
            "{text}"
        );
    }
    other.clear()
}

fn discovery_and_namespace_deletion_outlast_the_metrics(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let cluster_is_usable = |namespace: &str| {
        case.api.create_namespace(namespace)?;
        case.api
            .delete(&format!("/api/v1/namespaces/{namespace}"))?;
        wait::until("the namespace to go", || {
            Ok(case
                .api
                .find(&format!("/api/v1/namespaces/{namespace}"))?
                .is_none())
        })?;
        case.kubectl(&["api-resources"]).read()
    };
    wait::retry("the metrics API", || listed(case, "pods"))?;
    case.host.patch(
        &format!("/api/v1/namespaces/{}", tenant.host_namespace),
        &json!({}).labelled(json!({HANG: ""})),
    )?;
    wait::until_contains("host's metrics API is unavailable", || {
        Ok(case.kubectl(&["top", "pod"]).finish("")?.stderr)
    })?;
    assert!(cluster_is_usable("while-hanging")?.contains("PodMetrics"));

    tenant.syncer.stop()?;
    assert!(!cluster_is_usable("while-stopped")?.contains("PodMetrics"));
    Ok(())
}
