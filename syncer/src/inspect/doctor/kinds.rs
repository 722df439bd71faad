//! Checks what the key `sync` switches on.

use std::sync::Arc;

use engine::cluster::Cluster;
use engine::{Api, Host};
use translate::json::Json;
use translate::kinds::custom;
use translate::kinds::from_host::SharedKind;
use translate::resources::{DEFINITION, GATEWAY};
use translate::{Config, HostName, Resource};

use super::{Checked, failure, ok, warning};
use crate::discovery;

/// Whether the host serves a resource, and for a custom one, which of its fields may name a host
/// object.
pub async fn check(config: &Config, host: &Arc<Cluster>, resource: Resource) -> Checked {
    let Some(served) = discovery::discover(host, None, resource).await? else {
        return Ok(warning(
            "the host does not serve it as a namespaced resource",
            "install it there; podsyncer syncs it once it appears",
        ));
    };
    let seen = format!("served as {}", served.api_version);
    let Some(custom) = config
        .sync
        .custom_resources
        .iter()
        .find(|it| it.resource.resource() == resource)
    else {
        return Ok(ok(seen));
    };
    let advice =
        "declare each that names another object under `references`, or take it out of `fields`";
    let definition = Api::<Host>::new(host, DEFINITION, "")
        .fetch(&HostName::reported(&resource.qualified_name()))
        .await;
    let Ok(Some(definition)) = definition else {
        return Ok(ok(seen));
    };
    let version = definition.spec["versions"]
        .named(served.api_version.rsplit('/').next().unwrap_or_default());
    let likely = version
        .map(|it| custom::likely_references(custom, &it["schema"]["openAPIV3Schema"]))
        .unwrap_or_default();
    Ok(if likely.is_empty() {
        ok(seen)
    } else {
        warning(
            format!(
                "these fields may name objects of the host: {}",
                likely.join(", ")
            ),
            advice,
        )
    })
}

/// Whether each shared object of a kind can be read.
pub async fn shares(config: &Config, host: &Arc<Cluster>, kind: &SharedKind) -> Checked {
    let resource = kind.descriptor.resource;
    for share in (kind.shares)(config) {
        let source = share.source();
        let from = &share.from;
        let namespace = if source.namespace().is_empty() {
            &config.host_namespace
        } else {
            source.namespace()
        };
        let grant = format!("give podsyncer a Role in {namespace} to get, list and watch it");
        match Api::<Host>::new(host, resource, namespace)
            .fetch(&HostName::reported(source.name()))
            .await
        {
            Ok(Some(found)) if kind.shown(config, &source, "", &found).is_some() => {}
            Ok(Some(_)) => {
                return Ok(failure(
                    format!("{from} is headless"),
                    "share a Service that has a cluster IP",
                ));
            }
            Ok(None) => {
                return Ok(warning(
                    format!("{from} does not exist"),
                    "create it, or correct its name",
                ));
            }
            Err(error) if error.code() != Some(403) => return Err(error),
            Err(_) if resource == GATEWAY => {
                return Ok(warning(
                    format!("{from} can't be read, so the tenant sees none of its listeners"),
                    grant,
                ));
            }
            Err(_) => return Ok(failure(format!("{from} can't be read"), grant)),
        }
    }
    Ok(ok("all can be read"))
}
