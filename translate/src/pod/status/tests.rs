use super::*;
use crate::pod::observed::Observed;
use crate::testing::{config, host_pod, pod};

fn patch(
    observed: &Observed,
    pod: &Object,
    host_status: &Value,
    pending: &[Task],
) -> Option<StatusPatch> {
    let host = host_pod(pod, &json!({"status": host_status}));
    let now = Timestamp::UNIX_EPOCH;
    let view = PodView {
        config: &config(),
        pod: None,
        host: None,
        token: None,
        namespace_labels: &crate::Strings::new(),
        observed,
        live: false,
        recent: true,
        node: crate::node::NodeOwner::Podsyncer,
        withdrawal: None,
        features: crate::Features::PLAIN,
        asleep: false,
        now,
    };
    current(&view, pod, &host, pending)
}

#[test]
fn what_the_host_added_is_hidden_and_messages_use_virtual_names() {
    let waiting =
        |secret: &str| json!({"waiting": {"message": format!("secret \"{secret}\" not found")}});
    let unready = |names: &str| json!({"type": "Ready", "message": format!("containers with unready status: [{names}]")});
    let host_status = json!({
        "qosClass": "Burstable",
        "conditions": [unready("proxy app"), {"type": "mesh.example.com/ready"}],
        "initContainerStatuses": [{"name": "mesh-init"}],
        "containerStatuses": [
            {"name": "proxy"},
            {"name": "app", "state": waiting("key-x-shop-x-demo"), "allocatedResources": {"cpu": "1"}},
        ],
    });
    let original = pod(
        &json!({"status": {"qosClass": "BestEffort", "conditions": [{"type": "example.com/own"}]}}),
    );
    assert_eq!(
        patch(&Observed::default(), &original, &host_status, &[])
            .unwrap()
            .body,
        json!({"metadata": {"uid": "u1"}, "status": {
            "conditions": [unready("app")],
            "containerStatuses": [{"name": "app", "state": waiting("key")}],
        }})
    );
}

#[test]
fn binding_alone_needs_no_status_write() {
    let scheduled = |time: &str| json!({"conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": time}]});
    assert_eq!(
        patch(
            &Observed::default(),
            &pod(&json!({"status": scheduled("2")})),
            &scheduled("1"),
            &[]
        ),
        None
    );
}

#[test]
fn fields_and_conditions_that_the_host_cleared_are_cleared() {
    let conditions = json!([{"type": "Ready", "status": "False", "reason": "Slow"}, {"type": "PodResizePending"}]);
    let original = pod(&json!({"status": {"reason": "HostRefused", "conditions": conditions}}));
    let host_status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    assert_eq!(
        patch(&Observed::default(), &original, &host_status, &[])
            .unwrap()
            .body["status"],
        json!({"reason": null, "conditions": [
            {"type": "Ready", "status": "True", "reason": null},
            {"type": "PodResizePending", "$patch": "delete"},
        ]})
    );
}

#[test]
fn field_that_the_server_drops_is_sent_once_and_not_after_a_restart() {
    let original = pod(&json!({}));
    let host_status = json!({"hostIPs": [{"ip": "10.0.0.1"}]});
    let mut observed = Observed::default();
    assert_eq!(patch(&observed, &original, &host_status, &[]), None);

    observed.host_changed();
    patch(&observed, &original, &host_status, &[])
        .unwrap()
        .written(&mut observed, &original);
    assert_eq!(patch(&observed, &original, &host_status, &[]), None);
    assert!(
        patch(
            &observed,
            &original,
            &json!({"hostIPs": [{"ip": "10.0.0.2"}]}),
            &[]
        )
        .is_some()
    );
}

#[test]
fn refused_change_shows_for_as_long_as_it_is_pending() {
    let refusal = Refusal::new(Refusal::HOST, "no");
    let mut observed = Observed::default();
    let mut original = pod(&json!({}));
    observed.refused(Task::Resize, refusal.clone(), false);
    let shown = patch(&observed, &original, &json!({}), &[Task::Resize]).unwrap();
    assert_eq!(shown.new_refusals(&original), [refusal]);

    original.status["conditions"] = shown.body["status"]["conditions"].clone();
    assert_eq!(
        patch(&Observed::default(), &original, &json!({}), &[Task::Resize]),
        None
    );
    let cleared = patch(&observed, &original, &json!({}), &[]).unwrap();
    assert_eq!(
        cleared.body["status"]["conditions"],
        json!([{"type": SYNCED, "$patch": "delete"}])
    );
}

#[test]
fn condition_that_a_stale_cache_showed_is_sent_when_the_reply_lacks_it() {
    let scheduled = json!({"type": "PodScheduled", "status": "True"});
    let ready = json!({"type": "Ready", "status": "True"});
    let host_status = json!({"conditions": [scheduled, ready]});
    let stale = pod(&json!({"status": {"conditions": [scheduled]}}));
    let reply = pod(&json!({"status": {"conditions": [ready]}}));
    let mut observed = Observed::default();
    patch(&observed, &stale, &host_status, &[])
        .unwrap()
        .written(&mut observed, &reply);

    let next = patch(&observed, &reply, &host_status, &[]).unwrap();
    assert_eq!(next.body["status"], json!({"conditions": [scheduled]}));
}
