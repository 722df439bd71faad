//! Creates, patches and deletes, and the errors that tell their refusals apart.

use serde_json::{Value, json};

use crate::{PODS, add_pods, get, pod, send, send_as, server};

const SERVICES: &str = "/api/v1/namespaces/default/services";

fn cause(status: &Value) -> [&str; 2] {
    ["reason", "field"].map(|part| status["details"]["causes"][0][part].as_str().unwrap())
}

#[tokio::test(start_paused = true)]
async fn create_generates_names_and_a_dry_run_stores_nothing() {
    let server = server();
    let mut unnamed = pod("");
    unnamed["metadata"]["generateName"] = "web-".into();
    let writes = server.writes().len();
    let (code, created) = send(&server, "POST", &format!("{PODS}?dryRun=All"), &unnamed).await;
    assert_eq!(
        (code, created["metadata"]["name"].as_str().unwrap().len()),
        (201, 9)
    );
    assert_eq!(
        (server.api("pods", "").list().len(), server.writes().len()),
        (0, writes)
    );

    add_pods(&server, &["a"]);
    assert_eq!(
        send(&server, "POST", PODS, &pod("a")).await.1["reason"],
        "AlreadyExists"
    );
    assert_eq!(
        send(&server, "POST", "/api/v1/namespaces/typo/pods", &pod("a"))
            .await
            .1["details"]["kind"],
        "namespaces"
    );
    assert_eq!(
        send(&server, "POST", PODS, &json!({"metadata": 1})).await.0,
        400
    );
}

#[tokio::test(start_paused = true)]
async fn stale_uid_or_version_is_refused() {
    let server = server();
    let path = format!("{PODS}/a");
    add_pods(&server, &["a"]);
    let (code, status) = send(
        &server,
        "PATCH",
        &path,
        &json!({"metadata": {"uid": "old"}}),
    )
    .await;
    assert_eq!(
        (code, cause(&status)),
        (422, ["FieldValueInvalid", "metadata.uid"])
    );
    for (method, subresource, body) in [
        ("PATCH", "", json!({"metadata": {"resourceVersion": "1"}})),
        ("DELETE", "", json!({"preconditions": {"uid": "old"}})),
        (
            "DELETE",
            "",
            json!({"preconditions": {"resourceVersion": "1"}}),
        ),
        (
            "POST",
            "/binding",
            json!({"metadata": {"uid": "old"}, "target": {"name": "node"}}),
        ),
    ] {
        assert_eq!(
            send(&server, method, &format!("{path}{subresource}"), &body)
                .await
                .1["reason"],
            "Conflict",
            "{body}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn each_subresource_changes_only_its_part() {
    let server = server();
    add_pods(&server, &["a"]);
    let patch = json!({"spec": {"ephemeralContainers": [{"name": "debug"}]}, "status": {"phase": "Running"}});
    assert_eq!(
        cause(&send(&server, "PATCH", &format!("{PODS}/a"), &patch).await.1),
        ["FieldValueForbidden", "spec"]
    );
    let (_, pod) = send(
        &server,
        "PATCH",
        &format!("{PODS}/a/ephemeralcontainers"),
        &patch,
    )
    .await;
    assert_eq!(
        json!([
            pod["spec"]["ephemeralContainers"][0]["name"],
            pod["status"]["phase"]
        ]),
        json!(["debug", "Pending"])
    );

    let (_, running) = send(&server, "PATCH", &format!("{PODS}/a/status"), &patch).await;
    assert_eq!(running["status"]["phase"], "Running");
    assert_eq!(
        send(&server, "PATCH", &format!("{PODS}/a/status"), &patch)
            .await
            .1,
        running,
        "no change, no version"
    );
}

#[tokio::test(start_paused = true)]
async fn strategic_patch_merges_lists_by_their_keys() {
    let server = server();
    add_pods(&server, &["a"]);
    let patch = async |status: Value| {
        let path = format!("{PODS}/a/status");
        let media_type = "application/strategic-merge-patch+json";
        send_as(
            &server,
            "PATCH",
            &path,
            media_type,
            &json!({"status": status}),
        )
        .await
        .1["status"]
            .take()
    };
    patch(json!({"conditions": [{"type": "A", "reason": "r"}, {"type": "B"}], "podIPs": [{"ip": "1"}]})).await;
    let status = patch(json!({
        "$setElementOrder/conditions": [{"type": "A"}, {"type": "C"}],
        "conditions": [{"type": "A", "reason": null}, {"type": "B", "$patch": "delete"}, {"type": "C"}],
        "podIPs": [{"ip": "2"}, {"$patch": "replace"}],
    }))
    .await;
    let condition = |kind| json!({"type": kind, "lastProbeTime": null, "lastTransitionTime": null});
    assert_eq!(
        status["conditions"],
        json!([condition("A"), condition("C")])
    );
    assert_eq!(status["podIPs"], json!([{"ip": "2"}]));
}

#[tokio::test(start_paused = true)]
async fn deletion_waits_for_the_grace_period_and_for_finalizers() {
    let server = server();
    add_pods(&server, &["a"]);
    let pods = server.api("pods", "default");
    pods.bind("a", "node").unwrap();
    pods.patch(
        "a",
        json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    )
    .unwrap();
    for (asked, granted) in [(None, 30), (Some(60), 30), (Some(0), 0)] {
        assert_eq!(
            pods.delete("a", asked).unwrap()["metadata"]["deletionGracePeriodSeconds"],
            granted
        );
    }
    pods.patch("a", json!({"metadata": {"finalizers": null}}))
        .unwrap();
    assert_eq!(
        get(&server, &format!("{PODS}/a")).await.1["details"],
        json!({"name": "a", "kind": "pods"})
    );
}

#[tokio::test(start_paused = true)]
async fn token_needs_its_account_and_its_pod() {
    let server = server();
    add_pods(&server, &["a"]);
    let request = async |account: &str, pod: &str| {
        let body = json!({"spec": {"expirationSeconds": 60, "boundObjectRef": {"kind": "Pod", "name": pod}}});
        send(
            &server,
            "POST",
            &format!("/api/v1/namespaces/default/serviceaccounts/{account}/token"),
            &body,
        )
        .await
        .1
    };
    assert_eq!(
        request("default", "a").await["status"]["expirationTimestamp"],
        "1970-01-01T00:01:00Z"
    );
    assert_eq!(
        request("typo", "a").await["details"]["kind"],
        "serviceaccounts"
    );
    assert_eq!(request("default", "typo").await["details"]["kind"], "pods");
}

#[tokio::test(start_paused = true)]
async fn address_or_node_port_goes_to_one_service_only() {
    let server = server();
    let create = async |name: &str, address: &Value, port: &Value| {
        let spec = json!({"type": "NodePort", "clusterIP": address, "ports": [{"port": 80, "nodePort": port}]});
        send(
            &server,
            "POST",
            SERVICES,
            &json!({"metadata": {"name": name}, "spec": spec}),
        )
        .await
        .1
    };
    let first = create("first", &Value::Null, &Value::Null).await;
    let address = &first["spec"]["clusterIP"];
    let port = &first["spec"]["ports"][0]["nodePort"];
    assert_eq!(
        cause(&create("second", address, &Value::Null).await)[1],
        "spec.clusterIPs"
    );
    assert_eq!(
        cause(&create("second", &Value::Null, port).await)[1],
        "spec.ports[0].nodePort"
    );
    assert!(
        create("second", &json!("192.0.2.1"), &Value::Null).await["message"]
            .as_str()
            .unwrap()
            .contains("valid range")
    );

    let change = async |spec: Value| {
        send(
            &server,
            "PATCH",
            &format!("{SERVICES}/first"),
            &json!({"spec": spec}),
        )
        .await
    };
    assert_eq!(
        cause(&change(json!({"clusterIP": "10.96.0.1"})).await.1)[1],
        "spec.clusterIPs[0]"
    );
    assert_eq!(
        change(json!({"type": "ExternalName", "externalName": "example.com"}))
            .await
            .0,
        200
    );
    assert_eq!(create("second", address, port).await["kind"], "Service");
}
