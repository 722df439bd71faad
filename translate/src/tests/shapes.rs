//! No shape of JSON makes an entry point panic: valid objects get arbitrary JSON in place of some
//! of their parts.

use std::panic::catch_unwind;

use fastrand::Rng;
use serde_json::{Value, json};

use super::entry_points::{pointers, restore, review, stored_checkpoint, with_role, world};
use crate::json::Json;

fn arbitrary(rng: &mut Rng, depth: u8) -> Value {
    let words = [
        "",
        "name",
        "app",
        "True",
        "None",
        "*",
        "é{[/",
        "9999-12-30T22:00:00Z",
        "-009999-01-02T01:59:59Z",
    ];
    match rng.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => rng
            .choice([Value::Null, true.into(), false.into()])
            .unwrap(),
        1 => rng
            .choice([
                json!(0),
                json!(-1),
                json!(0.5),
                json!(i64::MAX),
                json!(i64::MIN),
                json!(u64::MAX),
            ])
            .unwrap(),
        2 | 3 => rng.choice(words).into(),
        4 => (0..rng.u8(..3))
            .map(|_| arbitrary(rng, depth - 1))
            .collect(),
        _ => (0..rng.u8(..3))
            .map(|_| (rng.choice(words).unwrap(), arbitrary(rng, depth - 1)))
            .collect(),
    }
}

/// Replaces each part of a `valid` document in turn, at times along with a second one, and runs
/// `check` on the result.
fn for_each_shape(valid: &Value, seeds: u64, check: impl Fn(Value) + std::panic::RefUnwindSafe) {
    let all = pointers(valid);
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        for pointer in &all {
            let mut changed = valid.clone();
            let second = rng.choice(&all).filter(|_| rng.u8(..4) == 0);
            for pointer in second.into_iter().chain([pointer]) {
                changed
                    .pointer_mut(pointer)
                    .into_iter()
                    .for_each(|part| *part = arbitrary(&mut rng, 2));
            }
            let outcome = catch_unwind(|| check(changed.clone()));
            assert!(
                outcome.is_ok(),
                "seed {seed}, at {pointer} and {second:?}: {changed}"
            );
        }
    }
}

fn roles_take_any_shape(roles: &[&str], seeds: u64) {
    let valid = world();
    for role in roles {
        for_each_shape(&valid[role], seeds, |changed| {
            let mut world = valid.clone();
            world[role] = changed;
            with_role(role, &world);
        });
    }
}

#[test]
fn no_virtual_pod_panics() {
    roles_take_any_shape(&["pod"], 1);
}

#[test]
fn no_host_pod_or_volume_sync_panics() {
    roles_take_any_shape(&["hostPod", "volumeSync"], 1);
}

#[test]
fn no_deletion_deadline_panics() {
    let mut world = world();
    world["deletion"] = json!({"deletionTimestamp": "9999-12-30T22:00:00Z", "deletionGracePeriodSeconds": i64::MAX});
    with_role("deletion", &world);
    roles_take_any_shape(&["deletion"], 5);
}

#[test]
fn no_other_object_panics() {
    let world = world();
    let roles = world.entries().map(|(role, _)| role.as_str());
    let others: Vec<_> = roles
        .filter(|role| !["pod", "hostPod", "volumeSync", "deletion"].contains(role))
        .collect();
    roles_take_any_shape(&others, 2);
}

#[test]
fn no_admission_request_panics() {
    let world = world();
    let resource = json!({"resource": "services"});
    let request = json!({
        "operation": "CREATE", "namespace": "shop", "resource": resource, "subResource": "", "dryRun": false,
        "object": world["service"], "oldObject": world["hostService"],
    });
    for_each_shape(&request, 3, |request| review(&request));
}

#[test]
fn no_stored_checkpoint_panics() {
    let (secret, valid) = stored_checkpoint();
    for_each_shape(&valid, 1, |json| {
        restore(secret.clone(), json.to_string().as_bytes());
    });
}
