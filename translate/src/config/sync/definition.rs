//! A custom resource as the configuration names it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::descriptor::{Descriptor, Direction, Rule};
use crate::orphan::Orphans;
use crate::resources::{GATEWAY, GRPC_ROUTE, HTTP_ROUTE, REFERENCE_GRANT, SNAPSHOT, VOLUME_SYNC};
use crate::{Resource, name};

/// Stands for the version that the host prefers, which is not known until it serves the resource.
pub const ANY_VERSION: &str = "any";
/// The custom resources that are in the list of kinds.
const BUILT_IN: [Resource; 6] = [
    GATEWAY,
    GRPC_ROUTE,
    HTTP_ROUTE,
    REFERENCE_GRANT,
    SNAPSHOT,
    VOLUME_SYNC,
];

/// A custom resource by its definition's name. Its descriptor lives as long as the program, like a
/// built-in kind's.
#[derive(Clone, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Definition(&'static Descriptor);

impl TryFrom<String> for Definition {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let Some((plural, group)) = text
            .split_once('.')
            .filter(|(_, group)| group.contains('.') && name::is_dotted(&text))
        else {
            return Err(format!(
                "bad value {text:?}: must be a definition's name, such as certificates.cert-manager.io"
            ));
        };
        if let Some(resource) = BUILT_IN
            .iter()
            .find(|resource| resource.qualified_name() == text)
        {
            return Err(format!(
                "bad value {text:?}: podsyncer has rules of its own for {resource}"
            ));
        } else if group.ends_with(".k8s.io") && !group.ends_with("gateway.networking.k8s.io") {
            return Err(format!(
                "bad value {text:?}: it is part of Kubernetes, and no custom resource"
            ));
        }
        let plural: &str = plural.to_owned().leak();
        let resource = Resource::custom(format!("{group}/{ANY_VERSION}").leak(), plural, plural);
        Ok(Self(Box::leak(Box::new(Descriptor {
            fields: &["spec"],
            // It may be a database.
            orphans: Orphans::Keep,
            extra_rules: vec![
                Rule::in_virtual(resource, "", "patch"),
                Rule::in_virtual(resource, "status", "patch"),
            ]
            .leak(),
            ..Descriptor::new::<Value>(resource, Direction::Down, "Always")
        }))))
    }
}

impl From<Definition> for String {
    fn from(definition: Definition) -> Self {
        definition.resource().qualified_name()
    }
}

impl std::fmt::Debug for Definition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.resource().qualified_name())
    }
}

impl Definition {
    /// Its resource, at [`ANY_VERSION`] and with its plural in place of its kind.
    pub fn resource(&self) -> Resource {
        self.0.resource
    }

    /// What it is.
    pub fn descriptor(&self) -> &'static Descriptor {
        self.0
    }

    /// Whether a kind's name is this one's, as far as English plurals tell with no host to ask.
    pub fn has_kind(&self, kind: &str) -> bool {
        let kind = kind.to_lowercase();
        let forms = [
            format!("{kind}s"),
            format!("{kind}es"),
            format!("{}ies", kind.trim_end_matches('y')),
            kind,
        ];
        forms.iter().any(|plural| plural == self.resource().plural)
    }
}
