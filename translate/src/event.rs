//! The host's events, in the virtual cluster's names.

use jiff::Timestamp;
use model::event::about;
use serde_json::{Value, json};

use crate::json::Json;
use crate::message::Glossary;
use crate::{Object, Resource, Settings, claim, pod, resources};

/// The tenant's version of a host `event` about `copy`; none if it concerns only what the host added.
/// `claims` are those that a pod mounts, each with its copy.
pub fn from_host(
    settings: &Settings,
    kind: Resource,
    event: &Object,
    (original, copy): &(Object, Object),
    claims: &[(Object, Object)],
) -> Option<Value> {
    let (message, part) = (event.field("message").text(), event.field("involvedObject")["fieldPath"].text());
    let container = part.split_once('{').map(|(_, rest)| rest.trim_end_matches('}'));
    // The kubelet may look for a token Secret a moment before it is there. A real failure has its own event.
    let is_token_race = message.contains(pod::token::secret_name(settings, &original.metadata).as_str());
    if is_token_race || container.is_some_and(|name| !pod::is_tenants_container(original, copy, name)) {
        return None;
    }
    let mut glossary = match kind {
        resources::POD => pod::glossary(settings, original, Some(&copy.metadata)),
        resources::CLAIM => claim::glossary(settings, original, copy),
        _ => Glossary::new(settings, kind, &original.metadata, Some(&copy.metadata)),
    };

    for (claim, copy) in claims {
        claim::add_volume(&mut glossary, claim, copy);
    }

    // Newer components count in a series and give times in microseconds.
    let first =
        |values: &[&Value]| values.iter().find(|value| !value.is_blank()).map_or(Value::Null, |value| (*value).clone());
    let time = |values: &[&Value]| first(values).text().parse::<Timestamp>().ok().map(|time| format!("{time:.0}"));
    let (series, began) = (event.field("series"), event.field("eventTime"));
    let mut source = event.field("source").pick(&["host"]);
    source["component"] = first(&[&event.field("source")["component"], event.field("reportingComponent")]);
    let mirrored = json!({
        "type": event.field("type"), "reason": event.field("reason"), "message": glossary.translate(message), "source": source,
        "count": first(&[&series["count"], event.field("count"), &json!(1)]),
        "firstTimestamp": time(&[event.field("firstTimestamp"), began]),
        "lastTimestamp": time(&[&series["lastObservedTime"], event.field("lastTimestamp"), began]),
    });
    let mut mirrored = about(kind, &original.metadata, &[&event.metadata.uid], mirrored);
    mirrored["involvedObject"].set("fieldPath", part);
    Some(mirrored)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{host_pod, object, pod, settings};

    fn mirrored(event: Value) -> Option<Value> {
        let original = pod(&json!({}));
        from_host(
            &settings(),
            resources::POD,
            &object(event),
            &(original.clone(), host_pod(&original, &json!({}))),
            &[],
        )
    }

    #[test]
    fn series_becomes_a_count_and_the_text_uses_virtual_names() {
        let event = mirrored(json!({
            "message": "assigned tenant/web-x-shop-x-demo to n1", "reportingComponent": "default-scheduler",
            "eventTime": "2026-01-01T00:00:00.500000Z", "series": {"count": 3, "lastObservedTime": "2026-01-01T00:01:00.000001Z"},
        }));
        assert_eq!(
            event.unwrap().pick(&["message", "source", "count", "firstTimestamp", "lastTimestamp"]),
            json!({
                "message": "assigned shop/web to n1", "source": {"component": "default-scheduler"}, "count": 3,
                "firstTimestamp": "2026-01-01T00:00:00Z", "lastTimestamp": "2026-01-01T00:01:00Z",
            })
        );
    }

    #[test]
    fn events_of_the_hosts_own_containers_stay_there() {
        assert!(mirrored(json!({"involvedObject": {"fieldPath": "spec.containers{app}"}})).is_some());
        assert!(mirrored(json!({"involvedObject": {"fieldPath": "spec.containers{proxy}"}})).is_none());
    }
}
