//! The API server's own record of what syncers write, so that tests need not take a syncer's word
//! for it.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::objects::Fields;

/// The user whose writes are recorded.
pub const AUDITED_USER: &str = "podsyncer";

/// The group whose writes are recorded.
pub const AUDITED_GROUP: &str = "podsyncers";

/// One request to change something.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    /// Who sent it.
    pub user: String,
    /// Its verb and resource, such as `patch pods/status`.
    pub action: String,
    /// The namespace of its object.
    pub namespace: String,
    /// The name of its object.
    pub name: String,
}

/// Writes the policy, and returns the flags for an API server that runs in `directory`.
pub fn configure(directory: &Path) -> Result<[&'static str; 2]> {
    let verbs = ["create", "update", "patch", "delete", "deletecollection"];
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [
            // Reviews are questions, although they are sent as creations.
            {"level": "None", "resources": [{"group": "authentication.k8s.io"}, {"group": "authorization.k8s.io"}]},
            {"level": "Metadata", "verbs": verbs, "users": [AUDITED_USER]},
            {"level": "Metadata", "verbs": verbs, "userGroups": [AUDITED_GROUP]},
        ],
    });
    fs::write(directory.join("audit.json"), policy.to_string())?;
    Ok([
        "--audit-policy-file=audit.json",
        "--audit-log-path=audit.log",
    ])
}

pub fn read(directory: &Path) -> Result<Vec<Write>> {
    let file = directory.join("audit.log");
    let log = if file.exists() {
        fs::read_to_string(file)?
    } else {
        String::new()
    };
    // The last line may be half written.
    log.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(parse)
        .collect()
}

fn parse(line: &str) -> Result<Write> {
    let event: Value = serde_json::from_str(line)?;
    let object = &event["objectRef"];
    let action = format!(
        "{} {}/{}",
        event["verb"].text(),
        object["resource"].text(),
        object["subresource"].text()
    );
    Ok(Write {
        user: event["user"]["username"].text().into(),
        action: action.trim_end_matches('/').into(),
        namespace: object["namespace"].text().into(),
        name: object["name"].text().into(),
    })
}
