//! Whether the operator may create the release's Roles. RBAC lets nobody grant what they don't have.
//! <https://kubernetes.io/docs/reference/access-authn-authz/rbac/#privilege-escalation-prevention-and-bootstrapping>

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::authorization::v1::SelfSubjectRulesReview;
use serde_json::{Value, json};
use translate::json::Json;
use translate::usage::metrics_api;

use super::Install;
use super::preflight::{RBAC, may};
use crate::error::{Result, require};
use crate::objects::Objects;

pub async fn check(install: &Install) -> Result<()> {
    let place = &install.place;
    let namespace = &place.namespace;
    if may(place, namespace, "escalate", RBAC, "roles").await? {
        return Ok(());
    }
    let review = Objects::of::<SelfSubjectRulesReview>(&place.host.client, "")
        .create(&json!({"metadata": {}, "spec": {"namespace": namespace}}))
        .await?;
    let is_here = |it: &&Value| ["", namespace].contains(&it["metadata"]["namespace"].text());
    let roles = install
        .rendered
        .iter()
        .filter(is_here)
        .filter(|it| it["kind"] == "Role");
    let wanted = roles.flat_map(|role| role["rules"].items());
    // The chart may leave that out, depending on what the host serves.
    let wanted = wanted.filter(|rule| rule["apiGroups"][0] != metrics_api::GROUP);
    let lacking = lacking(review["status"]["resourceRules"].items(), wanted);
    require!(
        lacking.is_empty(),
        "the tenant's Roles need rights that you don't have in the namespace {namespace}: {}; the role admin and the \
         chart's rbac/installer.yaml cover the default values",
        lacking.join("; ")
    );
    Ok(())
}

/// What no `held` rule covers, as verbs on each resource.
fn lacking<'a>(held: &[Value], wanted: impl Iterator<Item = &'a Value>) -> Vec<String> {
    let lists = |rule: &Value, list: &str, it: &Value| {
        rule[list].elements().any(|own| own == it || own == "*")
    };
    let mut lacking = BTreeMap::<String, BTreeSet<&str>>::new();
    for rule in wanted {
        let names = rule["resourceNames"].items();
        let has_names = |own: &&Value| {
            let own = own["resourceNames"].items();
            own.is_empty() || (!names.is_empty() && names.iter().all(|it| own.contains(it)))
        };
        for group in rule["apiGroups"].items() {
            for resource in rule["resources"].items() {
                let is_lacking = |verb: &&Value| {
                    !held.iter().filter(has_names).any(|own| {
                        lists(own, "apiGroups", group)
                            && lists(own, "resources", resource)
                            && lists(own, "verbs", verb)
                    })
                };
                for verb in rule["verbs"].elements().filter(is_lacking) {
                    lacking
                        .entry(resource.text().into())
                        .or_default()
                        .insert(verb.text());
                }
            }
        }
    }
    let line = |(resource, verbs)| {
        format!(
            "{} on {resource}",
            Vec::from_iter::<BTreeSet<_>>(verbs).join(", ")
        )
    };
    lacking.into_iter().map(line).collect()
}
