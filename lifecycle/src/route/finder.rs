//! Finds a route's host again after its kubeconfig was moved or merged, or its context renamed.
//!
//! A context's name proves nothing outside its own file: every k3s calls itself `default`. So a
//! route records which server its context led to, and any other context must lead there too.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::{Cluster, Kubeconfig};
use serde::{Deserialize, Serialize};

use super::Route;
use crate::error::{Result, require, unmet};
use crate::kubeconfig;

/// Where a context leads, and as whom. It is part of a [`Route`], and so of the stored format.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Identity {
    server: String,
    /// A digest of the CA, whether that is in a file or inline. Empty if there is none.
    authority: String,
    /// The name of the kubeconfig's `user`.
    user: String,
}

impl Identity {
    pub fn of(file: &Kubeconfig, context: &str) -> Option<Self> {
        let context = kubeconfig::context(file, context)?;
        let cluster = file.clusters.iter().find(|it| it.name == context.cluster)?;
        let cluster = cluster.cluster.as_ref()?;
        Some(Self {
            server: cluster.server.as_ref()?.trim_end_matches('/').to_owned(),
            authority: authority(cluster).unwrap_or_default(),
            user: context.user.clone().unwrap_or_default(),
        })
    }

    /// Neither half is enough: clusters share `127.0.0.1:6443`, and minikube's share a CA.
    pub fn is_same_host(&self, other: &Self) -> bool {
        self.server == other.server && self.authority == other.authority
    }

    /// Whether this may be `earlier` after a change of its address, or of its CA.
    fn may_follow(&self, earlier: &Self) -> bool {
        self.server == earlier.server
            || (self.authority == earlier.authority && !self.authority.is_empty())
    }
}

fn authority(cluster: &Cluster) -> Option<String> {
    let pem = match &cluster.certificate_authority_data {
        Some(data) => STANDARD.decode(data.trim()).ok()?,
        None => std::fs::read(cluster.certificate_authority.as_ref()?).ok()?,
    };
    let text = String::from_utf8_lossy(&pem);
    Some(translate::digest::stable(&[text.trim()], 16))
}

/// A context that may be a host's.
struct Candidate {
    files: Vec<PathBuf>,
    name: String,
    identity: Identity,
}

fn candidates(files: &[PathBuf]) -> Result<Vec<Candidate>> {
    let file = kubeconfig::read(files)?;
    let names = file.contexts.iter().map(|it| &it.name);
    Ok(names
        .filter(|name| kubeconfig::route(&file, name).is_none())
        .map(|name| Candidate {
            files: files.to_vec(),
            name: name.clone(),
            identity: Identity::of(&file, name).unwrap_or_default(),
        })
        .collect())
}

/// Looks in the operator's files, and then in those that a route names.
pub struct Finder<'a> {
    files: &'a [PathBuf],
    own: Vec<Candidate>,
}

impl<'a> Finder<'a> {
    pub fn new(files: &'a [PathBuf]) -> Result<Self> {
        let own = candidates(files)?;
        Ok(Self { files, own })
    }

    /// The route, with the files and the context that lead to its host today.
    pub fn mend(&self, route: &Route) -> Result<Route> {
        let Some(name) = &route.context else {
            return Ok(route.clone());
        };
        let recorded = if route.kubeconfig == self.files {
            Vec::new()
        } else {
            candidates(&route.kubeconfig)?
        };
        let all: Vec<_> = self.own.iter().chain(&recorded).collect();
        let found = choose(route, name, &all)?;
        Ok(Route {
            kubeconfig: found.files.clone(),
            context: Some(found.name.clone()),
            host: Some(found.identity.clone()),
            ..route.clone()
        })
    }
}

fn choose<'a>(route: &Route, name: &str, all: &[&'a Candidate]) -> Result<&'a Candidate> {
    let advice = format!(
        "Run `podsyncer connect {} -n {} --context CONTEXT` with the host's context",
        route.name, route.namespace
    );
    let mut in_place = all
        .iter()
        .copied()
        .filter(|it| it.name == name && it.files == route.kubeconfig);
    let Some(host) = &route.host else {
        return in_place.next().ok_or_else(|| {
            let files = kubeconfig::listed(&route.kubeconfig);
            unmet!("the host's context {name:?} is no longer in {files}. {advice}")
        });
    };

    let mut same_host = all.to_vec();
    same_host.retain(|it| it.identity.is_same_host(host));
    same_host.sort_by_key(|it| (it.identity.user != host.user, it.name != name));
    let Some(best) = same_host.first().copied() else {
        return in_place
            .find(|it| it.identity.may_follow(host))
            .ok_or_else(|| {
                unmet!(
                    "found no context for the host of {}, which was {name:?} at {}. {advice}",
                    route.name,
                    host.server
                )
            });
    };
    // Which of several users to act as is for the operator to say.
    let rival = same_host
        .iter()
        .find(|it| it.identity.user != best.identity.user);
    if let Some(rival) = rival {
        require!(
            best.identity.user == host.user || best.name == name,
            "the host's context {name:?} is gone, and {:?} and {:?} lead there as different users. {advice}",
            best.name,
            rival.name
        );
    }
    Ok(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `FILE CONTEXT SERVER CA USER`.
    fn candidate(line: &str) -> Candidate {
        let words: Vec<_> = line.split(' ').collect();
        Candidate {
            files: vec![words[0].into()],
            name: words[1].into(),
            identity: Identity {
                server: words[2].into(),
                authority: words[3].into(),
                user: words[4].into(),
            },
        }
    }

    fn chosen(has_identity: bool, lines: &[&str]) -> String {
        let was = candidate("old c host ca me");
        let route = Route {
            name: "demo".into(),
            namespace: "demo".into(),
            kubeconfig: was.files,
            context: Some(was.name),
            host: has_identity.then_some(was.identity),
            port: 1,
            user: None,
        };
        let all: Vec<_> = lines.iter().copied().map(candidate).collect();
        match choose(&route, "c", &Vec::from_iter(&all)) {
            Ok(found) => format!("{} {}", found.files[0].display(), found.name),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn host_is_found_under_any_name_in_any_file() {
        for (lines, wanted) in [
            (&["new c host ca me"][..], "new c"),
            (&["old d host ca me"], "old d"),
            (&["new d host ca renamed"], "new d"),
            (&["new c host ca me", "old c host ca me"], "new c"),
            (&["old c other x me", "old d host ca me"], "old d"),
            (&["old c other ca me", "old d host ca me"], "old d"),
            (&["new a host ca root", "new d host ca me"], "new d"),
            (&["old a host ca root", "old c host ca sso"], "old c"),
            // The operator has given the very same context a new address, or a new CA.
            (&["old c moved ca me"], "old c"),
            (&["old c host renewed me"], "old c"),
        ] {
            assert_eq!(chosen(true, lines), wanted, "{lines:?}");
        }
    }

    #[test]
    fn neither_another_host_nor_one_of_several_users_is_guessed() {
        for (lines, cause) in [
            (&[][..], "found no context"),
            (&["new c other x me"], "found no context"),
            (&["old c other x me"], "found no context"),
            (&["new c host x me"], "found no context"),
            (&["new c other ca me"], "found no context"),
            (&["old a host ca x", "old b host ca y"], "different users"),
        ] {
            let said = chosen(true, lines);
            assert!(said.contains(cause), "{lines:?}: {said}");
        }
    }

    #[test]
    fn route_with_no_identity_leads_only_where_it_says() {
        assert_eq!(chosen(false, &["new c a b me", "old c d e me"]), "old c");
        assert!(chosen(false, &["new c host ca me"]).contains("--context CONTEXT"));
    }
}
