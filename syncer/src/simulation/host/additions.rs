//! What the host's controllers and webhooks add to copies, and podsyncer must leave there.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::simulation::json::{is_deleting, items, name, original_uid};
use crate::simulation::scenario::pick;
use crate::simulation::world::Clusters;

/// The key of the label and of the annotation, and the finalizer.
pub const KEY: &str = "host.example/added";
/// The spec's field that a controller adds.
const FIELD: &str = "addedByController";
/// The one that a webhook adds to each new copy.
const DEFAULTED_FIELD: &str = "addedByWebhook";
/// The resources whose spec can't gain a field once it is stored.
const FIXED: [&str; 3] = ["pods", "persistentvolumeclaims", "resourceclaims"];

/// A controller adds one thing to one copy.
pub fn add(clusters: &Clusters, plurals: &[&'static str], rng: &mut Rng) {
    let Some(plural) = rng.choice(plurals) else {
        return;
    };
    let objects = clusters.on_host(plural);
    let mut copies = objects.list();
    copies.retain(|copy| !original_uid(copy).is_empty() && !is_deleting(copy));
    let Some(copy) = rng.choice(copies) else {
        return;
    };
    let patch = match pick(rng, &["labels", "annotations", "finalizers", "spec"]) {
        "spec" if copy["spec"].is_null() || FIXED.contains(plural) => return,
        "spec" => json!({"spec": {FIELD: "yes"}}),
        "finalizers" if has_finalizer(&copy) => return,
        "finalizers" => {
            let finalizers = [items(&copy["metadata"]["finalizers"]), &[KEY.into()]].concat();
            json!({"metadata": {"finalizers": finalizers}})
        }
        part => json!({"metadata": {part: {KEY: "yes"}}}),
    };
    objects.patch(name(&copy), patch).unwrap();
}

/// What a mutating webhook does to a new copy.
pub fn mutate(copy: &mut Value) {
    if copy["spec"].is_object() {
        copy["spec"][DEFAULTED_FIELD] = "yes".into();
    }
}

pub fn has_finalizer(copy: &Value) -> bool {
    items(&copy["metadata"]["finalizers"])
        .iter()
        .any(|it| it == KEY)
}

/// For each thing that the host may add, whether this copy has it.
pub fn found_in(copy: &Value) -> [bool; 5] {
    [
        copy["metadata"]["labels"][KEY].is_string(),
        copy["metadata"]["annotations"][KEY].is_string(),
        has_finalizer(copy),
        copy["spec"][FIELD].is_string(),
        copy["spec"][DEFAULTED_FIELD].is_string(),
    ]
}
