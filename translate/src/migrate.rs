//! Brings the host objects of earlier releases up to today's format. Nothing else knows theirs.
//!
//! It runs once for each tenant, which [`marks::MIGRATED`] then records. Each function returns a
//! merge patch, or none if the object is up to date, so a run that was cut off can be repeated.

pub mod labels;

use serde_json::{Value, json};

use crate::pod::create::operator;
use crate::pod::create::patched::Patched;
use crate::{Config, Meta, Object, marks};

/// The version of the host objects that this module produces.
const FORMAT: &str = "3";

/// Whether the host's record of the pairing says that nothing is left to do.
pub fn is_done(record: &Meta) -> bool {
    record.annotation(marks::MIGRATED) == Some(FORMAT)
}

/// The merge patch that has it say so. A new tenant's record starts with it.
pub fn done() -> Value {
    json!({"metadata": {"annotations": {marks::MIGRATED: FORMAT}}})
}

/// Whether that record is from the release at c8be94f, whose pods need [`pod`].
pub fn is_first_format(record: &Meta) -> bool {
    record.annotation(marks::MIGRATED).is_none()
}

/// That release did not record which fields the operator's patches had set. Without the record, the
/// tenant's values would take their place, and a changed image restarts its container.
pub fn pod(config: &Config, pod: &Object, host: &Object) -> Option<Value> {
    if host.metadata.annotation(marks::PATCHED).is_some() {
        return None;
    }
    // The pod may have been relabelled since, and a patch may have removed a key.
    let mut both = host.clone();
    both.metadata.labels.extend(pod.metadata.labels.clone());
    both.metadata
        .annotations
        .extend(pod.metadata.annotations.clone());
    let sides = [&host.metadata.labels, &pod.metadata.labels].into_iter();
    let patches =
        sides.flat_map(|labels| operator::selecting(config, &pod.metadata.namespace, labels));

    let mut record = Meta::default();
    Patched::by(patches, &both).record(&mut record);
    let fields = record.annotation(marks::PATCHED)?;
    Some(json!({"metadata": {"uid": host.metadata.uid, "annotations": {marks::PATCHED: fields}}}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pod::{host_pod, update};
    use crate::testing::{self, configured, merged, surroundings};

    #[test]
    fn pod_keeps_what_a_patch_set_when_that_was_not_on_record() {
        let image =
            json!([{"op": "replace", "path": "/spec/containers/0/image", "value": "vetted:1"}]);
        let label = json!({"metadata": {"labels": {"team": "a"}}});
        let config = configured(json!({"patches": [{"merge": label, "jsonPatch": image}]}));
        let original = testing::pod(&json!({"metadata": {"labels": {"team": "b"}}}));
        let today = host_pod(&config, &surroundings(), &original).unwrap();
        let old = merged(
            &today,
            &json!({"metadata": {"annotations": {marks::PATCHED: null}}}),
        );
        assert!(!update::unsent(&config, &original, &old).is_empty());

        let migrated = merged(&old, &pod(&config, &original, &old).unwrap());
        assert_eq!(migrated, today);
        assert!(update::unsent(&config, &original, &migrated).is_empty());
        assert_eq!(pod(&config, &original, &migrated), None);
        assert_eq!(pod(&testing::config(), &original, &old), None);
    }
}
