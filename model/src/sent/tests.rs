//! Three-way merges, each given what was sent, what the host made of it, and what is wanted now.

use serde_json::json;

use super::*;

fn sent(spec: Value) -> (Sent, Meta) {
    let mut meta = Meta::default();
    record(&["spec"], &Object::new(Meta::default(), spec), &mut meta);
    (Sent::of(&meta), meta)
}

fn assert_merges(cases: &Value) {
    for case in cases.elements() {
        assert_eq!(
            sent(case[0].clone()).0.merge("spec", &case[2], &case[1]),
            case[3],
            "{case}"
        );
    }
}

#[test]
fn hosts_keys_stay_and_the_tenants_follow_the_original() {
    assert_merges(&json!([
        [{"a": 1}, {"a": 1, "host": 2}, {"a": 1}, {"a": 1, "host": 2}],
        [{"a": 1, "b": 1}, {"a": 9, "b": 1, "host": 2}, {"a": 3}, {"a": 3, "host": 2}],
        [{"a": 1}, {"a": 1, "host": 2}, null, {"host": 2}],
        [{"a": 1}, {"a": 1}, null, null],
        [{"a": 1}, {"a": 1}, {}, {}],
        [{"a": 1}, {"a": 1, "host": 2}, {"a": 1, "host": 3}, {"a": 1, "host": 3}],
        // A section that the tenant removes takes its defaults along.
        [{"a": 1, "backup": {"to": 1}}, {"a": 1, "backup": {"to": 1, "keep": 7}}, {"a": 1}, {"a": 1}],
    ]));
}

#[test]
fn hosts_elements_stay_in_their_place_and_with_their_element() {
    assert_merges(&json!([
        [["a"], ["host", "a"], ["a"], ["host", "a"]],
        [["a", "b"], ["a", "b", "host"], ["c"], ["c", "host"]],
        [["a"], ["a", "host"], null, ["host"]],
        [["a"], ["a", "host"], ["a", "host"], ["a", "host"]],
        [[{"paths": ["/"]}], [{"paths": ["/acme", "/"]}], [{"paths": ["/new"]}], [{"paths": ["/acme", "/new"]}]],
        [[{"name": "a"}, {"name": "b"}], [{"name": "a", "id": 1}, {"name": "b", "id": 2}],
         [{"name": "c"}, {"name": "b", "size": 5}], [{"name": "c"}, {"name": "b", "size": 5, "id": 2}]],
    ]));
}

#[test]
fn nothing_of_the_tenants_passes_for_an_addition() {
    assert_merges(&json!([
        // The host rewrote the element.
        [["a"], ["mirror/a"], ["b"], ["b"]],
        // A rule that allows everything is within any other.
        [[{}], [{"from": "host"}, {}], [], [{"from": "host"}]],
        // A default gives way.
        [{"a": 1}, {"a": 1, "matches": ["/"]}, {"a": 1, "matches": ["/api"]}, {"a": 1, "matches": ["/api"]}],
    ]));
}

#[test]
fn record_holds_no_value_outside_a_list_and_gives_back_what_was_sent() {
    let spec = json!({"password": "sesame", "hosts": ["a"]});
    let (sent, meta) = sent(spec.clone());
    assert_eq!(
        meta.annotation(marks::SENT_FIELDS),
        Some(r#"{"spec":{"hosts":["a"],"password":0}}"#)
    );
    assert_eq!(
        sent.part(
            "spec",
            &json!({"password": "sesame", "hosts": ["a", "host"], "id": 1})
        ),
        spec
    );
}

#[test]
fn copy_without_a_record_is_updated_whole() {
    let (sent, meta) = sent(json!({"list": ["x".repeat(LONGEST)]}));
    assert!(meta.annotations.is_empty());
    assert_eq!(
        sent.merge("spec", &json!({"a": 1}), &json!({"b": 1})),
        json!({"a": 1})
    );
}

#[test]
fn only_the_addition_that_a_server_finds_invalid_gives_way() {
    use crate::descriptor::{Descriptor, Direction};

    let kind = Descriptor::new::<Value>(
        crate::Resource::custom("example.com/v1", "Cache", "caches"),
        Direction::Down,
        "",
    );
    let kind = Descriptor {
        fields: &["spec"],
        ..kind
    };
    let mut wanted = Object::new(Meta::default(), json!({"users": ["a"]}));
    wanted.metadata.annotate(crate::marks::UID, "u1");
    let found = Object {
        spec: json!({"users": ["a", "host"], "id": 7, "mode": 1}),
        ..kind.to_create(&wanted)
    };
    let patch = kind
        .without_additions(&wanted, &found, &["spec.users[1].name", "spec.mode", ""])
        .patch(&found.metadata);
    assert_eq!(
        patch.items().last().unwrap()["value"],
        json!({"users": ["a"], "id": 7})
    );
}
