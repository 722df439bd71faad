//! Lists, watches and discovery.

use podsyncer_fake_api::Verb;
use serde_json::{Value, json};

use crate::{PODS, add_pods, events, from_now, get, send, send_as, server, watch};

fn names(list: &Value) -> Vec<&str> {
    list["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["metadata"]["name"].as_str().unwrap())
        .collect()
}

fn types(events: &[Value]) -> Vec<&str> {
    events
        .iter()
        .map(|event| event["type"].as_str().unwrap())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn selectors_choose_by_label_and_field() {
    let server = server();
    add_pods(&server, &["a", "b", "c"]);
    server.api("pods", "default").bind("b", "node").unwrap();
    for (query, expected) in [
        ("", &["a", "b", "c"][..]),
        ("&labelSelector=app%3Da", &["a"]),
        ("labelSelector=app!%3Da,app", &["b", "c"]),
        ("labelSelector=app+in+(a,c),!other", &["a", "c"]),
        (
            "fieldSelector=spec.nodeName!%3D,status.phase%3DPending&continue=",
            &["b"],
        ),
    ] {
        assert_eq!(
            names(&get(&server, &format!("{PODS}?{query}")).await.1),
            expected,
            "{query}"
        );
    }
    assert_eq!(
        get(&server, &format!("{PODS}?fieldSelector=spec.typo%3Dx"))
            .await
            .0,
        400
    );
}

#[tokio::test(start_paused = true)]
async fn later_pages_show_the_moment_of_the_first() {
    let server = server();
    add_pods(&server, &["a", "b"]);
    let (_, first) = get(&server, &format!("{PODS}?limit=1")).await;
    server.api("pods", "default").delete("b", None).unwrap();
    add_pods(&server, &["c"]);

    let token: String =
        form_urlencoded::byte_serialize(first["metadata"]["continue"].as_str().unwrap().as_bytes())
            .collect();
    let next = format!("{PODS}?limit=1&continue={token}");
    let (_, second) = get(&server, &next).await;
    assert_eq!([names(&first), names(&second)], [["a"], ["b"]]);
    assert_eq!(
        second["metadata"],
        json!({"resourceVersion": first["metadata"]["resourceVersion"]})
    );

    server.compact();
    assert_eq!(get(&server, &next).await.0, 410);
}

#[tokio::test(start_paused = true)]
async fn metadata_list_has_no_specs() {
    let server = server();
    add_pods(&server, &["a"]);
    let accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
    let (_, list) = send_as(&server, "GET", PODS, accept, &Value::Null).await;
    assert_eq!(
        (names(&list), &list["items"][0]["spec"]),
        (vec!["a"], &Value::Null)
    );
}

#[tokio::test(start_paused = true)]
async fn watch_follows_its_selector_and_ends_with_a_bookmark() {
    let server = server();
    let watch = watch(
        &server,
        &format!("labelSelector=app%3Da&{}", from_now(&server).await),
    )
    .await;
    add_pods(&server, &["a", "b"]);
    for labels in [json!({"x": "1"}), json!({"app": "other"})] {
        server
            .api("pods", "default")
            .patch("a", json!({"metadata": {"labels": labels}}))
            .unwrap();
    }
    assert_eq!(
        types(&events(watch).await.unwrap()),
        ["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]
    );
}

#[tokio::test(start_paused = true)]
async fn watch_from_before_a_compaction_gets_a_410() {
    let server = server();
    let earlier = from_now(&server).await;
    add_pods(&server, &["a"]);
    server.compact();
    let events = events(watch(&server, &earlier).await).await.unwrap();
    assert_eq!(
        (types(&events), &events[0]["object"]["code"]),
        (vec!["ERROR"], &json!(410))
    );
}

#[tokio::test(start_paused = true)]
async fn restore_cuts_watches_and_one_from_the_future_is_silent() {
    let server = server();
    let backup = server.back_up();
    add_pods(&server, &["a", "b"]);
    let future = from_now(&server).await;
    let open = watch(&server, &future).await;
    server.restore(&backup);
    assert!(events(open).await.is_err());

    let resumed = watch(&server, &future).await;
    add_pods(&server, &["c"]);
    assert!(events(resumed).await.unwrap().is_empty());
    assert_eq!(names(&get(&server, PODS).await.1), ["c"]);
}

#[tokio::test(start_paused = true)]
async fn missing_api_differs_from_a_missing_object() {
    let server = server();
    let path = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/web";
    let budgets = server.remove_resource("poddisruptionbudgets").unwrap();
    let (code, status) = get(&server, path).await;
    assert_eq!(
        (
            code,
            &status["details"],
            get(&server, "/apis/policy/v1").await.0
        ),
        (404, &json!({}), 404)
    );

    server.add_resource(budgets);
    let (code, status) = get(&server, path).await;
    assert_eq!(
        (code, &status["details"]),
        (
            404,
            &json!({"name": "web", "group": "policy", "kind": "poddisruptionbudgets"})
        )
    );
    assert_eq!(
        get(&server, "/apis/policy/v1").await.1["resources"][1]["name"],
        "poddisruptionbudgets/status"
    );
}

#[tokio::test(start_paused = true)]
async fn access_review_agrees_with_what_is_refused() {
    let server = server();
    let reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    let review = json!({"spec": {"resourceAttributes": {"verb": "list", "resource": "pods"}}});
    for (is_allowed, code) in [(false, 403), (true, 200)] {
        server.set_allowed(Verb::List, "pods", is_allowed);
        assert_eq!(
            send(&server, "POST", reviews, &review).await.1["status"]["allowed"],
            is_allowed
        );
        assert_eq!(get(&server, PODS).await.0, code);
    }
}

#[tokio::test(start_paused = true)]
async fn long_watch_gets_a_bookmark_each_minute_once_the_server_has_moved_on() {
    for (has_moved_on, bookmarks) in [(false, 0), (true, 3)] {
        let server = server();
        let uri = format!(
            "{PODS}?watch=true&allowWatchBookmarks=true&timeoutSeconds=150&{}",
            from_now(&server).await
        );
        let (_, watch) = super::open(&server, "GET", &uri, "application/json", &Value::Null)
            .await
            .unwrap();
        if has_moved_on {
            server.add_namespace("other");
        }
        assert_eq!(
            types(&events(watch).await.unwrap()),
            vec!["BOOKMARK"; bookmarks]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn silenced_watch_never_ends_and_a_later_one_works() {
    let server = server();
    let earlier = from_now(&server).await;
    let silenced = watch(&server, &earlier).await;
    server.silence_watches("pods");
    add_pods(&server, &["a"]);
    assert!(
        tokio::time::timeout(std::time::Duration::from_secs(3600), events(silenced))
            .await
            .is_err()
    );
    assert_eq!(
        types(&events(watch(&server, &earlier).await).await.unwrap()),
        ["ADDED", "BOOKMARK"]
    );
}
