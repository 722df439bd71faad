//! A start on what earlier releases stored.

mod labels;

use serde_json::json;

use super::fixture::{Case, Fields, host_name, is_same, pod, service};
use crate::Options;
use crate::simulation::world::IDENTITY;

#[test]
fn pod_keeps_what_a_patch_set_although_that_is_not_on_record() {
    const RECORD: &str = "podsyncer.dev/patched";
    let patch = |options: &mut Options| {
        let image =
            json!({"op": "replace", "path": "/spec/containers/0/image", "value": "vetted:1"});
        let patches = json!([{"merge": {"metadata": {"labels": {"team": "operators"}}}, "jsonPatch": [image]}]);
        options.config.patches = serde_json::from_value(patches).unwrap();
    };
    let mut case = Case::with(patch);
    case.run(&pod("web").labelled(json!({"team": "tenants"})));
    let before = case.copies.get("pods/web");
    assert!(before["metadata"]["annotations"][RECORD].is_string());
    case.crash();
    case.copies
        .patch("pods/web", &json!({}).annotated(json!({RECORD: null})));
    case.host.patch(
        &format!("configmaps/{IDENTITY}"),
        &json!({}).annotated(json!({"podsyncer.dev/migrated": null})),
    );
    let earlier_writes = case.host.server.writes().len();

    case.start_with(patch);
    case.clock.stays("the operator's image and label", || {
        let now = case.copies.get("pods/web");
        now["spec"]["containers"][0]["image"] == "vetted:1"
            && now["metadata"]["labels"]["team"] == "operators"
    });
    assert!(is_same(case.copies.find("pods/web"), &before));
    assert_eq!(
        case.copies.get("pods/web")["metadata"]["annotations"],
        before["metadata"]["annotations"]
    );
    let writes = case.host.server.writes().split_off(earlier_writes);
    let to_pod: Vec<_> = writes
        .iter()
        .filter(|write| write.name == host_name("web"))
        .map(|it| &it.body)
        .collect();
    let record = json!({RECORD: before["metadata"]["annotations"][RECORD]});
    assert_eq!(
        to_pod,
        [&json!({"metadata": {"uid": before["metadata"]["uid"], "annotations": record}})]
    );
}

#[test]
fn service_that_was_parked_with_no_record_on_the_host_is_turned_back() {
    const RESTORE: &str = "podsyncer.dev/restore-spec";
    let mut case = Case::new();
    case.tenant.create(
        "services",
        &service(
            "web",
            json!({"type": "LoadBalancer", "selector": {"app": "web"}}),
        ),
    );
    let copy = case
        .copies
        .until("services/web", |it| it["spec"]["type"] == "LoadBalancer");
    let spec = case.tenant.get("services/web")["spec"].take();
    case.crash();
    let parked = json!({"spec": {"type": "ExternalName", "externalName": "example.test"}});
    case.tenant.patch(
        "services/web",
        &parked.annotated(json!({RESTORE: spec.to_string()})),
    );

    case.start();
    let restored = case
        .tenant
        .until("services/web", |it| it["spec"]["type"] == "LoadBalancer");
    assert_eq!(restored["spec"], spec);
    assert!(restored["metadata"]["annotations"][RESTORE].is_null());
    case.clock.stays("the load balancer is the same", || {
        is_same(case.copies.find("services/web"), &copy)
    });
    let writes = case.host.server.writes();
    let mut states = writes.iter().filter_map(|write| write.after.as_deref());
    assert!(
        !states.any(|it| it["spec"]["type"] == "ExternalName"),
        "the load balancer was given up meanwhile"
    );
}
