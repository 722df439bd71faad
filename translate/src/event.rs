//! The host's events, in the virtual cluster's names.

use jiff::Timestamp;
use model::event::about;
use serde_json::{Value, json};

use crate::fields::{Event, EventSource, Json, Reference, Series, names};
use crate::message::NameMap;
use crate::{Config, Object, Resource, claim, placement, pod, resources};

/// The virtual version of a host `event` about `copy`; none if it concerns only what the host
/// added. `claims` are those that a pod mounts, each with its copy.
pub fn from_host(
    config: &Config,
    kind: Resource,
    event: &Object,
    (original, copy): &(Object, Object),
    claims: &[(Object, Object)],
) -> Option<Value> {
    let message = event.field(Event::message).text();
    let part = event.field(Event::involvedObject)[Reference::fieldPath].text();
    let container = part
        .split_once('{')
        .map(|(_, rest)| rest.trim_end_matches('}'));
    // The kubelet may look for a token Secret a moment before it is there. A real failure has its
    // own event.
    let is_token_race =
        message.contains(pod::token::secret_name(config, &original.metadata).as_str());
    if is_token_race
        || container.is_some_and(|name| !pod::is_virtual_container(original, copy, name))
    {
        return None;
    }
    let mut name_map = match kind {
        resources::POD => pod::name_map(config, original, Some(&copy.metadata)),
        resources::CLAIM => claim::name_map(config, original, copy),
        _ => NameMap::new(config, kind, &original.metadata, Some(&copy.metadata)),
    };

    for (claim, copy) in claims {
        claim::add_volume(&mut name_map, claim, copy);
    }

    let is_unschedulable = event.field(Event::reason) == "FailedScheduling";
    let message = if is_unschedulable {
        &placement::explain(&copy.metadata, message)
    } else {
        message
    };
    // Newer components count in a series and give times in microseconds.
    let first = |values: &[&Value]| {
        values
            .iter()
            .find(|value| !value.is_blank())
            .map_or(Value::Null, |value| (*value).clone())
    };
    let time = |values: &[&Value]| {
        first(values)
            .text()
            .parse::<Timestamp>()
            .ok()
            .map(|time| format!("{time:.0}"))
    };
    let series = event.field(Event::series);
    let began = event.field(Event::eventTime);
    let mut source = event.field(Event::source).pick(&names!(EventSource: host));
    source[EventSource::component] = first(&[
        &event.field(Event::source)[EventSource::component],
        event.field(Event::reportingComponent),
    ]);
    let mirrored = json!({
        "type": event.field(Event::type_), "reason": event.field(Event::reason),
        "message": name_map.translate(message), "source": source,
        "count": first(&[&series[Series::count], event.field(Event::count), &json!(1)]),
        "firstTimestamp": time(&[event.field(Event::firstTimestamp), began]),
        "lastTimestamp": time(&[&series[Series::lastObservedTime], event.field(Event::lastTimestamp), began]),
    });
    let mut mirrored = about(kind, &original.metadata, &[&event.metadata.uid], mirrored);
    mirrored[Event::involvedObject].set(Reference::fieldPath, part);
    Some(mirrored)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{config, host_pod, object, pod};

    fn mirrored(event: Value) -> Option<Value> {
        let original = pod(&json!({}));
        from_host(
            &config(),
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
            event.unwrap().pick(&[
                "message",
                "source",
                "count",
                "firstTimestamp",
                "lastTimestamp"
            ]),
            json!({
                "message": "assigned shop/web to n1", "source": {"component": "default-scheduler"}, "count": 3,
                "firstTimestamp": "2026-01-01T00:00:00Z", "lastTimestamp": "2026-01-01T00:01:00Z",
            })
        );
    }

    #[test]
    fn events_of_the_hosts_own_containers_stay_there() {
        assert!(
            mirrored(json!({"involvedObject": {"fieldPath": "spec.containers{app}"}})).is_some()
        );
        assert!(
            mirrored(json!({"involvedObject": {"fieldPath": "spec.containers{proxy}"}})).is_none()
        );
    }
}
