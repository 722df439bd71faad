//! ResourceClaims, for devices such as GPUs.
//!
//! A template never reaches the host. The virtual controller manager makes each pod's claim from
//! it, and the host pod names that claim's copy. So the host's controller manager has nothing to
//! make a second claim from.

use serde_json::Value;

use super::draft::{check_class, only_fields};
use super::{Draft, Drafted, Input, SyncedKind, Translator};
use crate::descriptor::{Descriptor, Direction, Rule};
use crate::json::Json;
use crate::manifest::Outcome;
use crate::resources::RESOURCE_CLAIM;
use crate::{Config, Object, Refusal, Resource, marks};

/// Its objects are checked at admission, and go no further.
pub const TEMPLATE: Resource = Resource::custom(
    "resource.k8s.io/v1",
    "ResourceClaimTemplate",
    "resourceclaimtemplates",
);
const KEY: &str = "sync.resourceClaims";

const DESCRIPTOR: Descriptor = Descriptor {
    // The spec can't change, so a claim of the same name that was made anew needs a new copy.
    needs_replacing: |update| update.relation == marks::Relation::Predecessor,
    // From 1.36, writing a claim's allocation and its devices needs the last two as well.
    // https://github.com/kubernetes/kubernetes/pull/134947
    extra_rules: &[
        Rule::in_virtual(RESOURCE_CLAIM, "status", "patch"),
        Rule::in_virtual(RESOURCE_CLAIM, "binding", "patch"),
        Rule::in_virtual(RESOURCE_CLAIM, "driver", "arbitrary-node:patch"),
    ],
    ..Descriptor::new::<Value>(RESOURCE_CLAIM, Direction::Down, "Always")
};
const TEMPLATE_DESCRIPTOR: Descriptor = Descriptor::new::<Value>(
    TEMPLATE,
    Direction::Read,
    "The claims that are made from it are copied",
);
const TRANSLATOR: Translator = Translator {
    status,
    ..Translator::new(copy)
};

pub(super) const CLAIMS: SyncedKind =
    SyncedKind::translated(&DESCRIPTOR, &TRANSLATOR).behind(KEY, is_on);
pub(super) const TEMPLATES: SyncedKind =
    SyncedKind::new(&TEMPLATE_DESCRIPTOR, |manifest, template| {
        match check(manifest.config, &template.spec["spec"]) {
            Err(refusal) if is_on(manifest.config) => Outcome::Refused(refusal),
            _ => Outcome::Stays("only the claims that are made from it are copied".into()),
        }
    })
    .behind(KEY, is_on);

fn is_on(config: &Config) -> bool {
    config.sync.resource_claims.enabled
}

/// Checks a claim's spec.
pub fn check(config: &Config, spec: &Value) -> Result<(), Refusal> {
    let place = "spec.devices.requests";
    let classes = &config.sync.resource_claims.classes;
    for request in spec["devices"]["requests"].elements() {
        only_fields(place, request, &["exactly", "firstAvailable", "name"])?;
        for choice in request
            .lookup("exactly")
            .into_iter()
            .chain(request["firstAvailable"].elements())
        {
            check_class(
                &format!("{place}.deviceClassName"),
                classes,
                choice["deviceClassName"].text(),
            )?;
            if choice["adminAccess"] == true {
                return Err(Refusal::policy(format!(
                    "{place}.adminAccess is not allowed: it reaches devices that others use"
                )));
            }
        }
    }
    Ok(())
}

fn copy(input: &Input) -> Result<Draft, Refusal> {
    let is_own = |found: &Object| {
        marks::is_copy_of(input.config, &found.metadata, &input.original.metadata.uid)
    };
    // A pod may be running on it, under an earlier list of classes.
    if !input.existing.is_some_and(is_own) {
        check(input.config, &input.original.spec)?;
    }
    Ok(Draft::default().finish(input, input.original.spec.clone()))
}

/// The virtual controller manager notes which pods use an allocated claim.
fn status(pair: &Drafted) -> Option<Value> {
    let Some(copy) = pair.input.existing else {
        return pair.followed_status();
    };
    let host = &copy.status;
    let shown = &pair.input.original.status;
    let allocation = &host["allocation"];
    // An allocation can be cleared, but not changed.
    if allocation.is_null()
        || (!shown["allocation"].is_null() && shown["allocation"] != *allocation)
    {
        return Some(Value::Null);
    }
    let mut status = host.pick(&["allocation", "devices"]);
    status.set("reservedFor", shown["reservedFor"].clone());
    Some(status)
}
