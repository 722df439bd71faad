//! Tells the user of `kubectl debug` which `--profile` the pod security level allows.

use serde_json::{Value, json};

use super::security::{self, Level};
use crate::json::Json;
use crate::{Refusal, Strings};

/// Adds to a `refusal` of this spec the most capable profile with which its container at `list[at]` would pass.
pub(super) fn suggest(
    mut refusal: Refusal,
    level: Level,
    annotations: &Strings,
    spec: &Value,
    (list, at): (&str, usize),
) -> Refusal {
    let restricted = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let passes = |context: &Value| {
        let mut spec = spec.clone();
        spec.items_mut(list)
            .get_mut(at)
            .into_iter()
            .for_each(|container| container.set("securityContext", context.clone()));
        security::check(level, annotations, &spec).is_ok()
    };
    let profiles = [
        ("general or --profile=baseline", json!({"capabilities": {"add": ["SYS_PTRACE"]}})),
        ("restricted", restricted),
    ];
    if let Some((profile, _)) = profiles.iter().find(|(_, context)| passes(context)) {
        refusal.message = format!("{}; with kubectl debug, use --profile={profile}", refusal.message);
    }
    refusal
}
