//! Someone has decided what becomes of each field of a Pod, a Service and a claim. Fields cross as
//! JSON, so one that a new Kubernetes release adds would otherwise reach the host unseen, whatever
//! it names there.

use std::collections::BTreeSet;

use serde_json::Value;

use super::schema::{DEFINITIONS, of_type};
use crate::fields::Json;

/// Each line is `Type class field...`. The file's head explains the classes.
const CLASSIFIED: &str = include_str!("classified.txt");
const CLASSES: [&str; 4] = ["copied", "translated", "refused", "stays"];

/// The definitions that a field's schema refers to.
fn referred(schema: &Value) -> Vec<&str> {
    let inner = schema
        .entries()
        .map(|(_, inner)| inner)
        .chain(schema.elements())
        .flat_map(referred);
    schema["$ref"]
        .as_str()
        .map(|it| it.trim_start_matches("#/$defs/"))
        .into_iter()
        .chain(inner)
        .collect()
}

#[test]
fn every_field_of_the_newest_pod_service_and_claim_is_classified() {
    let lines = CLASSIFIED
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    let mut known = BTreeSet::new();
    let mut closed = BTreeSet::new();
    for words in lines.map(|line| line.split_whitespace().collect::<Vec<_>>()) {
        assert!(CLASSES.contains(&words[1]), "{words:?}");
        for field in words[2..]
            .iter()
            .map(|field| format!("{}.{field}", words[0]))
        {
            assert!(known.insert(field.clone()), "{field} is classified twice");
            closed.extend(matches!(words[1], "refused" | "stays").then_some(field));
        }
    }

    let mut next = Vec::from(["Pod", "Service", "PersistentVolumeClaim"]);
    let mut found = BTreeSet::new();
    while let Some(kind) = next.pop() {
        let schema = DEFINITIONS.get(kind).or_else(|| of_type(kind)).unwrap();
        for (name, inner) in schema["properties"].entries() {
            let field = format!("{}.{name}", kind.rsplit('.').next().unwrap());
            // What never crosses needs no closer look.
            if found.insert(field.clone()) && !closed.contains(&field) {
                next.extend(referred(inner));
            }
        }
    }
    assert_eq!(
        found.difference(&known).collect::<Vec<_>>(),
        [""; 0],
        "decide on these, and add them to classified.txt"
    );
    assert_eq!(
        known.difference(&found).collect::<Vec<_>>(),
        [""; 0],
        "the schema no longer has these"
    );
}
