//! Says why a pod fits nowhere, in the words of a scheduler that knew the tenant's Nodes.
//!
//! The host's scheduler sees a tenant's cordon or taint as a node affinity. Its message is
//! `0/3 nodes are available: 1 Insufficient cpu, 2 node(s) didn't match …. preemption: …`.
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/scheduler/framework/types.go>

use std::collections::BTreeMap;

use super::PlacementMark;
use crate::Meta;

const OPENING: &str = " nodes are available: ";
const AFFINITY: &str = "node(s) didn't match Pod's node affinity/selector";

/// The host scheduler's message, with the reasons that it can't know.
pub(crate) fn explain(host: &Meta, message: &str) -> String {
    let note = PlacementMark::of(host).unwrap_or_default().note;
    if note.is_empty() {
        return message.into();
    }
    reword(message, &note).unwrap_or_else(|| {
        format!("{message} Of those that didn't match the node affinity, {note}.")
    })
}

/// None if the message has another form, as one from another scheduler may.
fn reword(message: &str, note: &str) -> Option<String> {
    let (nodes, rest) = message.split_once(OPENING)?;
    let (reasons, end) = rest.split_at(rest.find(". ").or(rest.rfind('.'))?);
    let mut counts = counted(reasons)?;
    for (obstacle, count) in counted(note)? {
        // The others have a reason of the host's, which comes first.
        let by_affinity = counts.entry(AFFINITY).or_default();
        let moved = count.min(*by_affinity);
        *by_affinity -= moved;
        *counts.entry(obstacle).or_default() += moved;
    }
    counts.retain(|_, count| *count > 0);
    let mut reasons: Vec<String> = counts
        .iter()
        .map(|(reason, count)| format!("{count} {reason}"))
        .collect();
    reasons.sort();
    Some(format!("{nodes}{OPENING}{}{end}", reasons.join(", ")))
}

fn counted(reasons: &str) -> Option<BTreeMap<&str, usize>> {
    let pairs = reasons.split(", ").map(|reason| reason.split_once(' '));
    pairs
        .map(|pair| pair.and_then(|(count, text)| Some((text, count.parse().ok()?))))
        .collect()
}

#[test]
fn tenants_obstacles_take_the_place_of_the_affinity() {
    let said = |reasons: &str| format!("0/3{OPENING}{reasons}. preemption: 0/3{OPENING}3 No.");
    let cordon = "node(s) were unschedulable";
    let taint = "node(s) had untolerated taint {a.example/b: c}";
    for (hosts, note, wanted) in [
        (
            format!("3 {AFFINITY}"),
            format!("3 {cordon}"),
            format!("3 {cordon}"),
        ),
        (
            format!("3 {AFFINITY}"),
            format!("1 {taint}, 1 {cordon}"),
            format!("1 {AFFINITY}, 1 {taint}, 1 {cordon}"),
        ),
        (
            format!("1 Insufficient cpu, 1 {AFFINITY}, 1 {cordon}"),
            format!("2 {cordon}"),
            format!("1 Insufficient cpu, 2 {cordon}"),
        ),
    ] {
        assert_eq!(reword(&said(&hosts), &note), Some(said(&wanted)));
    }
    assert_eq!(reword("pod group is not ready.", "1 node(s) were"), None);
}
