//! Rewrites the host's messages so that they name the virtual objects.

use std::borrow::Cow;

use crate::{HostName, Meta, Resource, Tenancy, name};

/// The host names that messages about one virtual object may hold, and the virtual name of each.
pub struct NameMap<'a> {
    tenancy: &'a Tenancy,
    namespace: &'a str,
    names: Vec<(HostName, Cow<'a, str>)>,
}

impl<'a> NameMap<'a> {
    /// A map that knows the object itself and, given its copy, its UID.
    pub fn new(
        tenancy: &'a Tenancy,
        resource: Resource,
        original: &'a Meta,
        copy: Option<&Meta>,
    ) -> Self {
        let mut names = vec![(
            tenancy.host_name(resource, &original.key()),
            Cow::from(&original.name),
        )];
        let known = copy
            .into_iter()
            .flat_map(|copy| [(&copy.uid, &original.uid), (&copy.name, &original.name)]);
        names.extend(known.map(|(host, original)| (HostName::reported(host), Cow::from(original))));
        Self {
            tenancy,
            namespace: &original.namespace,
            names,
        }
    }

    /// Adds a host name, and its virtual name.
    pub fn add(&mut self, host: HostName, original: impl Into<Cow<'a, str>>) {
        self.names.push((host, original.into()));
    }

    /// The message in virtual names. Only whole names are replaced.
    pub fn translate(&self, message: &str) -> String {
        let pieces = split(message);
        let mut out = String::with_capacity(message.len());
        for (at, &(gap, word)) in pieces.iter().enumerate() {
            out.push_str(gap);
            let is_namespace =
                word == self.tenancy.host_namespace && self.reads_as_namespace(&pieces, at);
            out.push_str(if is_namespace {
                self.namespace
            } else {
                self.original(word).unwrap_or(word)
            });
        }
        out
    }

    fn original<'b>(&'b self, word: &'b str) -> Option<&'b str> {
        let known = self
            .names
            .iter()
            .find(|(host, _)| !word.is_empty() && host.as_str() == word);
        known
            .map(|(_, original)| original.as_ref())
            .or_else(|| name::plain_original(&self.tenancy.cluster, word))
    }

    /// The host namespace may be an ordinary word, so it counts only as `ns/name`, `name_ns` or
    /// after a word that announces one.
    fn reads_as_namespace(&self, pieces: &[(&str, &str)], at: usize) -> bool {
        let before = at.checked_sub(1).map_or("", |before| pieces[before].1);
        let is_slash = |gap: &str| gap.trim_matches(['"', '\\']) == "/";
        pieces
            .get(at + 1)
            .is_some_and(|(gap, next)| is_slash(gap) && self.original(next).is_some())
            || ["namespace", "serviceaccount", "account"]
                .iter()
                .any(|lead| before.eq_ignore_ascii_case(lead))
            || (pieces[at].0 == "_" && self.original(before).is_some())
    }
}

/// Cuts text into pairs of a gap and the name-like word after it.
fn split(mut text: &str) -> Vec<(&str, &str)> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let (gap, rest) = text.split_at(
            text.find(|c: char| c.is_ascii_alphanumeric())
                .unwrap_or(text.len()),
        );
        let end = rest
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '.')
            .unwrap_or(rest.len());
        let word = rest[..end].trim_end_matches(['-', '.']);
        pieces.push((gap, word));
        text = &rest[word.len()..];
    }
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Key;

    #[test]
    fn host_names_become_virtual_and_other_words_stay() {
        let tenancy = Tenancy {
            cluster: "demo".parse().unwrap(),
            host_namespace: "tenant".into(),
        };
        let original = Meta {
            name: "web".into(),
            namespace: "shop".into(),
            uid: "u-1".into(),
            ..Meta::default()
        };
        let copy = Meta {
            uid: "h-1".into(),
            ..Meta::default()
        };
        let mut name_map = NameMap::new(
            &tenancy,
            Resource::of::<k8s_openapi::api::core::v1::Pod>(),
            &original,
            Some(&copy),
        );
        let hashed = tenancy.host_name(
            Resource::of::<k8s_openapi::api::core::v1::Secret>(),
            &Key::new("shop", "a-x-b"),
        );
        name_map.add(hashed.clone(), "a-x-b");

        for (host, tenant) in [
            (
                "assigned tenant/web-x-shop-x-demo to node-1",
                "assigned shop/web to node-1",
            ),
            ("pod=web-x-shop-x-demo_tenant(h-1)", "pod=web_shop(u-1)"),
            (
                &format!("secret \"{hashed}\" not found"),
                "secret \"a-x-b\" not found",
            ),
            (
                "object \"tenant\"/\"tls.crt-x-shop-x-demo\" not registered",
                "object \"shop\"/\"tls.crt\" not registered",
            ),
            ("in the namespace \"tenant\"", "in the namespace \"shop\""),
            ("gave up on web-x-shop-x-demo.", "gave up on web."),
            (
                "pull tenant/image for the tenant — ünïcode",
                "pull tenant/image for the tenant — ünïcode",
            ),
            ("web-x-shop-x-demo2", "web-x-shop-x-demo2"),
        ] {
            assert_eq!(name_map.translate(host), tenant);
        }
    }
}
