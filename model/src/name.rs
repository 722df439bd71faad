//! Names on the host. They are part of the stored format.
//!
//! The three forms can't collide. After its last dot, a plain name has `-x-` twice; a hashed name
//! has no dot and no `-x-`; one of the syncer's own has a dot, and no `-x-` after the last.

use std::str::FromStr;
use std::sync::Arc;

use crate::{Key, Naming, Resource, digest};

const SEPARATOR: &str = "-x-";
const LABEL_LIMIT: usize = 63;
/// 128 bits, since a tenant chooses the input and gains from a collision.
const HASH_BYTES: usize = 16;

/// The name of a virtual cluster: a DNS label, or empty until the flags have been read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterName(Arc<str>);

/// The text is not a DNS label.
#[derive(Debug, thiserror::Error)]
#[error(
    "must be at most 63 lower-case letters, digits and '-', and begin and end with a letter or digit"
)]
pub struct NotALabel;

/// Checks that `text` is an RFC 1123 label, as the name of a namespace is.
pub fn label(text: &str) -> Result<String, NotALabel> {
    (text.len() <= LABEL_LIMIT && is_word(text))
        .then(|| text.to_owned())
        .ok_or(NotALabel)
}

/// Whether each part between dots is a word, as in a DNS subdomain. Length is the caller's to
/// check.
pub fn is_dotted(text: &str) -> bool {
    text.split('.').all(is_word)
}

fn is_word(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.chars().all(allowed) && text.trim_matches('-') == text
}

impl FromStr for ClusterName {
    type Err = NotALabel;

    fn from_str(text: &str) -> Result<Self, NotALabel> {
        label(text).map(|name| Self(name.into()))
    }
}

impl ClusterName {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

crate::display!(ClusterName, |name| &name.0);
crate::display!(HostName, |name| &name.0);

/// A virtual cluster's place on the host.
#[derive(Clone, Debug, Default)]
pub struct Tenancy {
    /// The virtual cluster's name.
    pub cluster: ClusterName,
    /// The host namespace that holds every copy.
    pub host_namespace: String,
}

impl Tenancy {
    /// The name of a virtual object's copy on the host.
    pub fn host_name(&self, resource: Resource, key: &Key) -> HostName {
        HostName::of(&self.cluster, resource.naming, key)
    }
}

/// The name of an object on the host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostName(Arc<str>);

impl HostName {
    /// The name of a virtual object's copy: valid for its kind, and distinct for distinct inputs.
    pub fn of(cluster: &ClusterName, naming: Naming, key: &Key) -> Self {
        let parts = [key.name(), key.namespace(), cluster.as_str()];
        let plain = parts.join(SEPARATOR);
        let fits = match naming {
            Naming::Subdomain(limit) => plain.len() <= limit,
            Naming::Label => {
                plain.len() <= LABEL_LIMIT && plain.starts_with(|c: char| c.is_ascii_lowercase())
            }
        };
        // A pod may refer to a name that no object can have.
        let is_valid = is_dotted(&plain);
        if is_valid && fits && separators(&plain) == 2 {
            return Self(plain.into());
        }
        // Without a word "x", the prefix can't hold the separator.
        let words = parts[..2]
            .iter()
            .flat_map(|part| part.split(|c: char| !c.is_ascii_alphanumeric()));
        let words: Vec<&str> = words
            .filter(|word| !matches!(*word, "" | "x" | "X"))
            .collect();
        let mut prefix = words.join("-").to_ascii_lowercase();
        if !prefix.starts_with(|c: char| c.is_ascii_lowercase()) {
            prefix.insert(0, 'v');
        }
        prefix.truncate(LABEL_LIMIT - 2 * HASH_BYTES - 1);
        let prefix = prefix.trim_end_matches('-');
        let prefix = prefix.strip_suffix("-x").unwrap_or(prefix);
        Self(format!("{prefix}-{}", digest::stable(&parts, HASH_BYTES)).into())
    }

    /// The name of one of the syncer's own objects. What follows the last dot of `role` must hold
    /// no `-x-`.
    pub fn own(cluster: &ClusterName, role: &str) -> Self {
        Self(format!("podsyncer-{cluster}.{role}").into())
    }

    /// A name that the host itself reported.
    pub fn reported(name: &str) -> Self {
        Self(name.into())
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The virtual name within a plain host name of this cluster.
pub fn plain_original<'a>(cluster: &ClusterName, name: &'a str) -> Option<&'a str> {
    let rest = name
        .strip_suffix(cluster.as_str())?
        .strip_suffix(SEPARATOR)?;
    rest.split_once(SEPARATOR).map(|(name, _namespace)| name)
}

/// Counts overlapping matches too: `a-x-x-b` can be read two ways.
fn separators(text: &str) -> usize {
    text.as_bytes()
        .windows(SEPARATOR.len())
        .filter(|window| *window == SEPARATOR.as_bytes())
        .count()
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn name(kind: Naming, name: &str, namespace: &str, cluster: &str) -> String {
        HostName::of(&cluster.parse().unwrap(), kind, &Key::new(namespace, name)).to_string()
    }

    /// Few letters, and `x` above all, so that near-collisions are common.
    fn random_label(rng: &mut fastrand::Rng) -> String {
        loop {
            let pieces = if rng.u8(..8) == 0 {
                rng.usize(1..60)
            } else {
                rng.usize(1..4)
            };
            let text: String = (0..pieces)
                .map(|_| ["a", "x", "-", "-x-", "-x", "7"][rng.usize(..6)])
                .collect();
            if let Ok(valid) = label(&text) {
                return valid;
            }
        }
    }

    #[test]
    fn stored_names_never_change() {
        assert_eq!(
            name(Naming::Subdomain(154), "web", "shop", "demo"),
            "web-x-shop-x-demo"
        );
        assert_eq!(
            name(Naming::Subdomain(253), "tls.crt", "shop", "demo"),
            "tls.crt-x-shop-x-demo"
        );
        assert_eq!(
            name(Naming::Subdomain(154), "a-x-b", "c", "demo"),
            "a-b-c-c70dbeb1c10a7409050588237808bb0a"
        );
        assert_eq!(
            name(Naming::Label, "1st", "shop", "demo"),
            "v1st-shop-049dd94e29496effaa400f4ca2490a5c"
        );
        assert_eq!(
            HostName::own(&"demo".parse().unwrap(), "identity").as_str(),
            "podsyncer-demo.identity"
        );
    }

    #[test]
    fn names_are_valid_and_distinct_for_all_valid_inputs() {
        let mut rng = fastrand::Rng::with_seed(2);
        for kind in [
            Naming::Subdomain(154),
            Naming::Subdomain(253),
            Naming::Label,
        ] {
            let mut seen = HashMap::new();
            for _ in 0..20_000 {
                let labels = if kind == Naming::Label {
                    1
                } else {
                    rng.usize(1..4)
                };
                let object = (0..labels)
                    .map(|_| random_label(&mut rng))
                    .collect::<Vec<_>>()
                    .join(".");
                let input = (object, random_label(&mut rng), random_label(&mut rng));
                let host = name(kind, &input.0, &input.1, &input.2);

                assert!(
                    host.len()
                        <= if let Naming::Subdomain(limit) = kind {
                            limit
                        } else {
                            LABEL_LIMIT
                        },
                    "{host} is too long"
                );
                for part in host.split('.') {
                    assert!(
                        !part.is_empty() && part.trim_matches('-') == part,
                        "{host} is no DNS name"
                    );
                }
                if kind == Naming::Label {
                    assert!(
                        label(&host).is_ok() && !host.starts_with('7'),
                        "{host} is no Service name"
                    );
                }
                let last = host.rsplit('.').next().unwrap();
                assert!(
                    separators(last) == 2 || (last == host && separators(last) == 0),
                    "{host} has no one form"
                );
                assert_eq!(*seen.entry(host).or_insert_with(|| input.clone()), input);
            }
        }
    }

    #[test]
    fn reference_that_is_no_name_cannot_reach_another_object() {
        for reference in [
            "podsyncer-demo.identity?",
            "regcred ",
            "../pods/a",
            "A-X-B",
            "a..b",
            "☃",
        ] {
            assert!(
                label(&name(Naming::Subdomain(253), reference, "shop", "demo")).is_ok(),
                "{reference}"
            );
        }
    }

    #[test]
    fn cluster_name_must_be_a_label() {
        for bad in ["", "Demo", "a.b", "-a", "a-", "a_b", &"a".repeat(64)] {
            assert!(bad.parse::<ClusterName>().is_err(), "{bad:?}");
        }
    }
}
