//! Whether a tenant has used up a limit: one of the host's quotas, or the syncer's own.

use std::collections::BTreeMap;

use translate::json::Json;
use translate::sleep::State;
use translate::{marks, quantity};

use super::survey::Release;
use super::{Problem, Severity};
use crate::objects::Metadata;

/// The last of the CPU, memory or storage is rarely taken, since what is left fits no pod or claim.
const NEARLY: f64 = 0.9;

pub fn judge(release: &Release) -> Option<Problem> {
    let mut full = BTreeMap::new();
    let mut nearly = BTreeMap::new();
    for quota in &release.quotas {
        let forbidden = quota.annotation(marks::FORBIDDEN).split(',');
        for (resource, hard) in quota["status"]["hard"].entries() {
            // A limit of zero forbids something, and is not used up.
            let limit = quantity::value(hard);
            if limit <= 0.0 || forbidden.clone().any(|it| it == resource) {
                continue;
            }
            let used = &quota["status"]["used"][resource];
            let amounts = format!("{} of {}", used.text(), hard.text());
            if quantity::value(used) >= limit {
                full.insert(resource.as_str(), amounts);
            } else if quantity::value(used) >= limit * NEARLY {
                nearly.insert(resource.as_str(), amounts);
            }
        }
    }
    for (resource, limit) in reached(release) {
        full.insert(resource, format!("{limit} of {limit}"));
    }

    let (state, limits) = match (full.is_empty(), nearly.is_empty()) {
        (false, _) => ("full", full),
        (true, false) => ("nearly full", nearly),
        (true, true) => return None,
    };
    let resources: Vec<_> = limits.keys().copied().collect();
    let amounts: Vec<_> = limits
        .iter()
        .map(|(resource, amounts)| format!("{resource}, {amounts}"))
        .collect();
    Some(Problem {
        check: "quota",
        severity: Severity::Warning,
        summary: format!("quota {state} ({})", resources.join(" ")),
        message: format!("it is {state}: {}", amounts.join("; ")),
        fix: format!(
            "raise resourceQuota.hard with {}, or have the tenant use less",
            release.upgrade()
        ),
    })
}

/// The syncer's own limits that it has reported as reached. Its last report is out of date once
/// the limit has changed or, for pods, once sleep has stopped them.
fn reached(release: &Release) -> impl Iterator<Item = (&str, &str)> {
    let is_awake = release.sleep_state() == State::Awake;
    release
        .pairing
        .iter()
        .flat_map(|record| record.annotation(marks::LIMITS_REACHED).split(','))
        .filter(|limit| release.limits.iter().any(|it| it == limit))
        .filter_map(|limit| limit.split_once('='))
        .filter(move |(resource, _)| is_awake || *resource != "pods")
}
