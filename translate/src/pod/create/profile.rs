//! Tells the user of `kubectl debug` which `--profile` the pod security level allows.

use serde_json::{Value, json};

use super::security;
use crate::config::Level;
use crate::fields::{Container, Field, Json};
use crate::{Object, Refusal};

/// Adds to a `refusal` of this pod the most capable profile with which its container at `list[at]`
/// would pass. It may have the `allowed` capabilities at any level.
pub(crate) fn suggest(
    mut refusal: Refusal,
    level: Level,
    pod: &Object,
    list: Field,
    at: usize,
    allowed: &[String],
) -> Refusal {
    let adding = |wanted: &[&str]| {
        let judged: Vec<_> = wanted
            .iter()
            .filter(|name| !allowed.iter().any(|it| it == *name))
            .collect();
        json!({"capabilities": {"add": judged}})
    };
    let restricted = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let passes = |context: &Value| {
        let mut spec = pod.spec.clone();
        if let Some(container) = spec.items_mut(list).get_mut(at) {
            container.set(Container::securityContext, context.clone());
        }
        security::check(level, &pod.metadata.annotations, &spec).is_ok()
    };
    let profiles = [
        (
            "netadmin, --profile=general or --profile=baseline",
            adding(&["NET_ADMIN", "NET_RAW"]),
        ),
        ("general or --profile=baseline", adding(&["SYS_PTRACE"])),
        ("restricted", restricted),
    ];
    if let Some((profile, _)) = profiles.iter().find(|(_, context)| passes(context)) {
        refusal.message = format!(
            "{}; with kubectl debug, use --profile={profile}",
            refusal.message
        );
    }
    refusal
}
