//! Refuses an object that no cache would take, before the request is parsed in full.

use engine::Memory;
use engine::cache::check_room;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use translate::Refusal;

use super::Verdict;
use crate::controllers::Webhook;
use crate::watches;

/// Workloads are reviewed, but not cached.
const UNCACHED_GROUPS: [&str; 2] = ["apps", "batch"];

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    uid: String,
    operation: String,
    resource: Resource,
    #[serde(borrow)]
    object: &'a RawValue,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Resource {
    #[serde(default)]
    group: String,
    #[serde(default, rename = "resource")]
    plural: String,
}

/// The request's UID and the verdict, unless there is the memory to review it.
pub(super) fn screen(memory: &Memory, webhook: Webhook, body: &[u8]) -> Option<(Value, Verdict)> {
    if memory.has_plenty_for(body) {
        return None;
    }
    let Review { request } = serde_json::from_slice(body).ok()?;
    let is_cached = request.operation != "CONNECT"
        && !UNCACHED_GROUPS.contains(&request.resource.group.as_str());
    let policies = watches::NETWORK_POLICIES;
    let parsed_copies = if request.resource.plural == policies.resource.plural {
        policies.parsed_copies
    } else {
        0
    };
    let old = request.old_object.map(RawValue::get);
    let room = is_cached.then(|| check_room(memory, request.object.get(), old, parsed_copies));
    let verdict = match room {
        Some(Err(shortage)) if webhook == Webhook::Validating => {
            Verdict::Deny(Refusal::policy(shortage.to_string()))
        }
        // No address is reserved for it.
        Some(Err(_)) => Verdict::Allow(Vec::new(), None),
        // Each of the two versions comes with its `managedFields`.
        _ if memory.can_parse(body, 4) => return None,
        _ => Verdict::Allow(Vec::new(), None),
    };
    Some((request.uid.into(), verdict))
}
