//! VolumeSnapshots of the tenant's own claims. Their contents are the host's, and are never shown
//! or named.

use serde_json::{Value, json};

use super::draft::{check_class, only_fields};
use super::{Draft, Drafted, Input, SyncedKind, Translator};
use crate::descriptor::{Descriptor, Direction, Rule};
use crate::json::Json;
use crate::orphan::Orphans;
use crate::resources::SNAPSHOT;
use crate::{Object, Refusal, marks};

const DESCRIPTOR: Descriptor = Descriptor {
    orphans: Orphans::Keep,
    extra_rules: &[
        Rule::in_virtual(SNAPSHOT, "", "patch"),
        Rule::in_virtual(SNAPSHOT, "status", "patch"),
    ],
    ..Descriptor::new::<Value>(SNAPSHOT, Direction::Down, "Always")
};
const TRANSLATOR: Translator = Translator {
    status,
    ..Translator::new(copy)
};
pub(super) const KIND: SyncedKind = SyncedKind::translated(&DESCRIPTOR, &TRANSLATOR)
    .behind("sync.volumeSnapshots", |it| {
        it.sync.volume_snapshots.enabled
    });

fn copy(input: &Input) -> Result<Draft, Refusal> {
    let Object {
        metadata,
        spec,
        status,
        ..
    } = input.original;
    let mut draft = Draft::default();
    let unavailable = |message: String| Err(Refusal::new(Refusal::CLAIM, message));
    match input.existing {
        // It is taken once, and whatever changes afterwards, it stays.
        Some(found) if marks::is_copy_of(input.config, &found.metadata, &metadata.uid) => {
            return Ok(draft.finish(input, found.spec.clone()));
        }
        Some(_) => {
            return unavailable(
                "the host still has an earlier snapshot of this name; choose another name".into(),
            );
        }
        None if !status["creationTime"].is_null() => {
            return unavailable("the snapshot is gone from the host".into());
        }
        None => {}
    }
    only_fields("spec", spec, &["source", "volumeSnapshotClassName"])?;
    only_fields(
        "spec.source",
        &spec["source"],
        &["persistentVolumeClaimName"],
    )?;
    let classes = &input.config.sync.volume_snapshots.classes;
    let class = spec["volumeSnapshotClassName"]
        .as_str()
        .or(classes.first().map(String::as_str))
        .unwrap_or_default();
    check_class("spec.volumeSnapshotClassName", classes, class)?;
    let claim = spec["source"]["persistentVolumeClaimName"].text();
    if input
        .world
        .host_claim(&metadata.key().sibling(claim))
        .is_none()
    {
        return unavailable(format!("the claim {claim:?} does not exist"));
    }
    let source =
        json!({"persistentVolumeClaimName": draft.refer(input, crate::resources::CLAIM, claim)});
    Ok(draft.finish(
        input,
        json!({"source": source, "volumeSnapshotClassName": class}),
    ))
}

fn status(pair: &Drafted) -> Option<Value> {
    let Err(refusal) = pair.draft else {
        return Some(pair.translated_status()?.pick(&[
            "creationTime",
            "error",
            "readyToUse",
            "restoreSize",
        ]));
    };
    let mut status = json!({"readyToUse": false, "error": {"message": refusal.message}});
    status.set(
        "creationTime",
        pair.input.original.status["creationTime"].clone(),
    );
    Some(status)
}
