//! The host's names that a message about a pod may hold, and what the tenant calls each.

use super::{needs, references, token};
use crate::message::NameMap;
use crate::{Config, Meta, Object, resources};

/// The names that the host's messages about this pod may hold.
pub fn name_map<'a>(config: &'a Config, pod: &'a Object, host: Option<&Meta>) -> NameMap<'a> {
    let mut name_map = NameMap::new(config, resources::POD, &pod.metadata, host);
    let key = pod.metadata.key();
    for (kind, name) in references::in_spec(&pod.spec)
        .into_iter()
        .chain(host.into_iter().flat_map(needs::listed))
    {
        name_map.add(config.host_name(kind, &key.sibling(name)), name.to_owned());
    }
    for claim in references::ephemeral_claims(&pod.metadata, &pod.spec) {
        name_map.add(
            config.host_name(resources::CLAIM, &key.sibling(&claim)),
            claim,
        );
    }
    name_map.add(
        token::secret_name(config, &pod.metadata),
        "service-account-token",
    );
    name_map
}
