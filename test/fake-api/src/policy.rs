//! Admission that runs inside the server, as a `ValidatingAdmissionPolicy` or a quota does. A test
//! supplies the rule.

use std::sync::Arc;

use serde_json::Value;

use crate::call::Call;
use crate::state::State;
use crate::{Status, Verb};

/// A create or an update of an object itself, and not of a subresource.
pub struct Attempt<'a> {
    /// Who sent it.
    pub user: &'a str,
    /// The resource's plural.
    pub resource: &'static str,
    /// Whether the object is new.
    pub is_create: bool,
    /// The object as it would be stored. The policy may change it.
    pub object: &'a mut Value,
}

/// A policy's refusal, with its message.
#[derive(Clone, Copy, Debug)]
pub enum Denial {
    /// A 403, as from a quota or a webhook.
    Forbidden(&'static str),
    /// A 422, as from a `ValidatingAdmissionPolicy`.
    Invalid(&'static str),
}

pub(crate) type Policy = Arc<dyn Fn(Attempt<'_>) -> Result<(), Denial> + Send + Sync>;

pub(crate) fn admit(state: &State, call: &Call, object: &mut Value) -> Result<(), Status> {
    let Some(policy) = state
        .policy
        .as_ref()
        .filter(|_| call.subresource.is_empty())
    else {
        return Ok(());
    };
    let is_create = call.verb == Verb::Create;
    let forbidden = |why| Status::forbidden(&call.resource, &call.name, why);
    match policy(Attempt {
        user: &call.user,
        resource: call.resource.plural,
        is_create,
        object,
    }) {
        Ok(()) => Ok(()),
        Err(Denial::Forbidden(why)) => Err(forbidden(why)),
        Err(Denial::Invalid(why)) => Err(Status {
            code: 422,
            reason: "Invalid",
            ..forbidden(why)
        }),
    }
}
