//! Lays what the operator gives over a release's values.
//!
//! To Helm, `null` also deletes the chart's default, or stays a value that the schema refuses:
//! <https://helm.sh/docs/chart_template_guide/values_files/#deleting-a-default-key>. Here it drops
//! only the release's own value, so that the default returns.

use serde_json::{Value, json};
use translate::json::Json;

/// The maps in which the manual gives `null` the meaning "none", rather than "the default".
const NULLABLE: [&str; 2] = ["/podSecurityContext", "/resourceQuota/hard"];

/// What was found on the host, or belongs to one tenant, so that a fleet's file does not have it.
const OWN: [&str; 7] = [
    "/config/name",
    "/controlPlane/externalEtcd/prefix",
    "/controlPlane/nodePortRange",
    "/controlPlane/serviceCIDR",
    "/controlPlane/storage/className",
    "/existingCluster",
    "/image/repository",
];

/// What podsyncer switches off for an operator who lacks the rights.
const SWITCHES: [&str; 3] = [
    "/resourceQuota/createPriorityClass",
    "/resourceQuota/enabled",
    "/syncer/readNodes",
];
/// Lists those that the operator switched off, which a reset therefore drops. Every release of the
/// chart accepts any key under `global`.
const CHOSEN: &str = "/global/switchedOffByOperator";

/// What a release keeps of its `stored` values when they are reset to the `given` ones.
pub fn kept_on_reset(stored: &Value, given: &Value) -> Value {
    let lacks = |path: &&str| given.pointer(path).is_none();
    let version = ["/image/tag", "/image/digest"];
    let keeps_image = version.iter().all(lacks) && lacks(&"/image/repository");
    let paths = OWN
        .into_iter()
        .chain(version.into_iter().filter(|_| keeps_image))
        .chain(SWITCHES.into_iter().filter(|path| was_found(stored, path)));
    let mut kept = json!({});
    for path in paths.filter(lacks) {
        if let Some(value) = stored.pointer(path) {
            *slot(&mut kept, path) = value.clone();
        }
    }
    // Helm merges the given labels into these, key by key.
    if let Some(labels) = stored.get("labels") {
        kept["labels"] = labels.clone();
    }
    kept
}

/// The keys of the switches that are off, and that a reset leaves so.
pub fn kept_off(values: &Value) -> impl Iterator<Item = String> {
    let paths = SWITCHES.into_iter().filter(|path| was_found(values, path));
    paths.map(|path| path[1..].replace('/', "."))
}

/// Finishes what Helm has `merged` from `base` and `given`.
pub fn settle(mut merged: Value, base: &Value, given: &Value) -> Value {
    let is_chosen =
        |path: &&str| is_off(&merged, path) && (is_off(given, path) || was_chosen(base, path));
    let chosen: Vec<_> = SWITCHES.into_iter().filter(is_chosen).collect();
    if !chosen.is_empty() {
        *slot(&mut merged, CHOSEN) = chosen.into();
    } else if let Some(stale) = merged.pointer_mut(CHOSEN) {
        *stale = Value::Null;
    }
    drop_nulls(&mut merged, base, "");
    merged
}

/// A `null` that the release has stored stays, since its objects were rendered with it. Lists are
/// the operator's data, and stay whole.
fn drop_nulls(values: &mut Value, base: &Value, path: &str) {
    let Some(map) = values.as_object_mut().filter(|_| !NULLABLE.contains(&path)) else {
        return;
    };
    map.retain(|key, value| {
        if value.is_null() {
            return base.get(key) == Some(&Value::Null);
        }
        let was_blank = value.is_blank();
        drop_nulls(value, &base[key], &format!("{path}/{key}"));
        was_blank || !value.is_blank()
    });
}

/// `top` over `base`, as Helm merges two files.
pub fn overlay(base: &Value, top: &Value) -> Value {
    if !base.is_object() || !top.is_object() {
        return top.clone();
    }
    let mut merged = base.clone();
    for (key, value) in top.entries() {
        merged[key] = overlay(&base[key], value);
    }
    merged
}

fn is_off(values: &Value, path: &str) -> bool {
    values.pointer(path) == Some(&Value::Bool(false))
}

fn was_found(values: &Value, path: &str) -> bool {
    is_off(values, path) && !was_chosen(values, path)
}

fn was_chosen(values: &Value, path: &str) -> bool {
    let chosen = values.pointer(CHOSEN);
    chosen.is_some_and(|chosen| chosen.elements().any(|it| it == path))
}

fn slot<'a>(values: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('/').skip(1).fold(values, |parent, key| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[key]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upgraded(stored: &Value, given: &Value) -> Value {
        settle(overlay(stored, given), stored, given)
    }

    fn reset(stored: &Value, given: &Value) -> Value {
        upgraded(&kept_on_reset(stored, given), given)
    }

    #[test]
    fn null_drops_a_value_at_any_depth_and_again_changes_nothing() {
        let stored = json!({
            "config": {"podSecurity": "restricted"},
            "syncer": {"replicas": 2, "resources": {"limits": {"memory": "1Gi", "cpu": 1}}},
        });
        let given = json!({
            "config": null,
            "controlPlane": {"url": null},
            "syncer": {"replicas": null, "resources": {"limits": {"memory": null}}},
        });
        let left = json!({"syncer": {"resources": {"limits": {"cpu": 1}}}});
        assert_eq!(upgraded(&stored, &given), left);
        assert_eq!(upgraded(&left, &given), left);
    }

    #[test]
    fn null_stays_where_it_means_none_in_a_list_and_where_it_was_stored() {
        let given = json!({
            "manifests": [{"spec": null}],
            "podSecurityContext": {"runAsUser": null},
            "resourceQuota": {"hard": {"pods": null}},
        });
        assert_eq!(upgraded(&json!({}), &given), given);
        let stored = json!({"syncer": {"resources": {"limits": null}}});
        assert_eq!(upgraded(&stored, &json!({})), stored);
        let whole = json!({"podSecurityContext": null, "resourceQuota": null, "manifests": null});
        assert_eq!(upgraded(&given, &whole), json!({}));
    }

    #[test]
    fn reset_keeps_what_is_the_tenants_own_unless_the_file_has_it() {
        let own = json!({
            "controlPlane": {"serviceCIDR": "10.96.0.0/16"},
            "image": {"repository": "a", "tag": "1", "digest": "sha256:00"},
            "labels": {"team": "shop"},
            "resourceQuota": {"enabled": false},
        });
        let stored = overlay(&own, &json!({"syncer": {"replicas": 2}}));
        assert_eq!(reset(&stored, &json!({})), own);
        let given = json!({"image": {"tag": "2"}, "labels": {"tier": "ci"}});
        let values = reset(&stored, &given);
        assert_eq!(values["image"], json!({"repository": "a", "tag": "2"}));
        assert_eq!(values["labels"], json!({"team": "shop", "tier": "ci"}));
        assert!(kept_off(&values).eq(["resourceQuota.enabled"]));
        for labels in [json!(null), json!({"team": null})] {
            assert!(reset(&stored, &json!({"labels": labels}))["labels"].is_null());
        }
    }

    #[test]
    fn reset_drops_a_switch_that_the_operator_turned_off() {
        let off = json!({"resourceQuota": {"enabled": false}});
        let stored = upgraded(&upgraded(&json!({}), &off), &json!({}));
        assert_eq!(reset(&stored, &off), stored);
        assert_eq!(kept_off(&stored).count(), 0);
        assert_eq!(reset(&stored, &json!({})), json!({}));
        let dropped = json!({"resourceQuota": {"enabled": null}});
        assert_eq!(upgraded(&stored, &dropped), json!({}));
    }
}
