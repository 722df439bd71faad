//! The target's user and group.

use serde_json::Value;

use super::Inputs;
use crate::debug::{security, stated_user};
use crate::fields::{Container, Json, Security};
use crate::pod::facts::status_of;
use crate::pod::helper::NOBODY;

/// The target's user and group, as far as its spec, its node or a lender tells.
pub fn known(inputs: &Inputs, target: &Value) -> [Option<u32>; 2] {
    let status = inputs.host.map(|host| status_of(host, target.name()));
    let [uid, gid] = stated_user(inputs.pod, target, status.unwrap_or(&Value::Null));
    [
        uid.or(inputs.seen.map(|it| it.uid)),
        gid.or(inputs.seen.map(|it| it.gid)),
    ]
}

/// The container's own user or group wins. Returns a note if it gets less than both.
pub fn inherit(
    inputs: &Inputs,
    target: &Value,
    container: &mut Value,
) -> Result<Option<String>, String> {
    let pod = inputs.pod;
    let name = target.name();
    let [uid, gid] = known(inputs, target);
    let own = container[Container::securityContext].clone();
    let must_not_be_root = security(pod, container, Security::runAsNonRoot) == true;
    let is_unknown = uid.is_none() && own[Security::runAsUser].is_null();
    if is_unknown && !must_not_be_root {
        return Err(format!(
            "the user is not inherited: only the image of {name:?} names it, and podsyncer can't see it run; leave user \
             out, or set runAsUser with --custom"
        ));
    }

    let ids = [
        (Security::runAsUser, uid.or(Some(NOBODY))),
        (Security::runAsGroup, gid),
    ];
    for (field, id) in ids {
        let Some(id) =
            id.filter(|id| own[field].is_null() && security(pod, container, field) != id)
        else {
            continue;
        };
        if inputs.is_legacy {
            return Err("the user is not inherited: before Kubernetes 1.22, a debug container can't set one".into());
        }
        container[Container::securityContext][field] = id.into();
    }
    if uid == Some(0) && must_not_be_root && own[Security::runAsNonRoot].is_null() {
        // The target is an exception to its pod's rule.
        container[Container::securityContext][Security::runAsNonRoot] = false.into();
    }

    Ok(if is_unknown {
        Some(format!(
            "only the image of {name:?} names its user, and podsyncer can't see it run; the pod forbids root, so this \
             container runs as {NOBODY}"
        ))
    } else {
        (gid.is_none() && own[Security::runAsGroup].is_null())
            .then(|| format!("the group of {name:?} is not known, so only its user is inherited"))
    })
}
