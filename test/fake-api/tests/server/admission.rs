//! Policies and webhooks.

use std::sync::Arc;

use podsyncer_fake_api::{Answer, Denial};
use serde_json::json;

use super::{PODS, pod, send, server};

#[tokio::test(start_paused = true)]
async fn policy_changes_or_refuses_a_write() {
    let server = server();
    server.set_policy(|attempt| {
        attempt.object["metadata"]["labels"]["seen"] = "yes".into();
        if attempt.is_create {
            Ok(())
        } else {
            Err(Denial::Invalid("no changes"))
        }
    });
    assert_eq!(
        send(&server, "POST", PODS, &pod("a")).await.1["metadata"]["labels"]["seen"],
        "yes"
    );
    assert_eq!(
        send(&server, "PATCH", &format!("{PODS}/a"), &json!({}))
            .await
            .0,
        422
    );
}

#[tokio::test(start_paused = true)]
async fn registered_webhooks_mutate_and_then_validate_and_fail_open() {
    let server = server();
    for phase in ["mutating", "validating"] {
        let rule = json!({"apiGroups": [""], "resources": ["pods"], "operations": ["CREATE"]});
        let webhook = json!({"clientConfig": {"url": phase}, "rules": [rule], "timeoutSeconds": 3});
        let configuration = json!({"metadata": {"name": "test"}, "webhooks": [webhook]});
        server
            .api(&format!("{phase}webhookconfigurations"), "")
            .create(configuration)
            .unwrap();
    }
    server.set_webhook_client(Some(Arc::new(|url, request| {
        let label = json!([{"op": "add", "path": "/metadata/labels/seen", "value": "yes"}]);
        Box::pin(async move {
            match (url.as_str(), request["name"].as_str()) {
                (_, Some("slow")) => std::future::pending().await,
                ("mutating", Some("good")) => Some(Answer::Allow(Some(label))),
                ("validating", _) if request["object"]["metadata"]["labels"]["seen"].is_null() => {
                    Some(Answer::Deny("not seen".into()))
                }
                _ => Some(Answer::Allow(None)),
            }
        })
    })));
    for (name, code) in [("good", 201), ("bad", 403), ("slow", 201)] {
        assert_eq!(
            send(&server, "POST", PODS, &pod(name)).await.0,
            code,
            "{name}"
        );
    }
}
