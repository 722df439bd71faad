//! The host names and the texts that an Ingress or a route may give a proxy which other tenants
//! share.

use crate::{Refusal, name};

/// Refuses a name that is none of the tenant's. A wildcard must lie within one of the operator's.
pub fn check_host(place: &str, allowed: &[String], host: &str) -> Result<(), Refusal> {
    let covers = |pattern: &String| {
        pattern
            .strip_prefix('*')
            .map_or(pattern == host, |suffix| host.ends_with(suffix))
    };
    if name::is_dotted(host.strip_prefix("*.").unwrap_or(host)) && allowed.iter().any(covers) {
        return Ok(());
    }
    let problem = if host.is_empty() {
        "a host name is required".into()
    } else {
        format!("the operator does not allow {host:?}")
    };
    Err(Refusal::policy(format!(
        "{place}: {problem}; it must match {}",
        allowed.join(", ")
    )))
}

/// Proxies paste such texts into their configuration. These characters have ended the quotation
/// there, and let the rest claim another tenant's host or read a file.
pub fn check_text(place: &str, text: &str, forbidden: &str) -> Result<(), Refusal> {
    let found = text
        .chars()
        .find(|c| c.is_control() || forbidden.contains(*c));
    found.map_or(Ok(()), |c| {
        Err(Refusal::policy(format!(
            "{place}: the character {c:?} is not allowed"
        )))
    })
}
