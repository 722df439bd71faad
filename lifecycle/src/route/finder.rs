//! Finds a route's host again after its kubeconfig was moved or merged, or its context renamed.
//!
//! A context's name proves nothing outside its own file: every k3s calls itself `default`. So a
//! route records where its context led and as whom, and any other context must agree.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::{Cluster, Kubeconfig};
use serde::{Deserialize, Serialize};

use super::Route;
use crate::error::{Result, unmet};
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

    /// No part is enough alone: clusters share `127.0.0.1:6443`, minikube's share a CA, and those
    /// behind one proxy share both and differ only in the user. `is_in_place` says that both are
    /// of one context in the same files, which makes up for a missing CA or for a new user.
    pub fn is_same_host(&self, other: &Self, is_in_place: bool) -> bool {
        if self.server != other.server || self.authority != other.authority {
            return false;
        }
        let is_same_user = self.user == other.user;
        if self.authority.is_empty() {
            is_same_user && is_in_place
        } else {
            is_same_user || is_in_place
        }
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

/// The route as it would be through each context that may be a host's.
fn candidates(route: &Route, files: &[PathBuf], file: &Kubeconfig) -> Vec<Route> {
    let names = file.contexts.iter().map(|it| &it.name);
    names
        .filter(|name| Route::of_context(file, name).is_none())
        .map(|name| Route {
            kubeconfig: files.to_vec(),
            context: Some(name.clone()),
            host: Some(Identity::of(file, name).unwrap_or_default()),
            ..route.clone()
        })
        .collect()
}

/// Looks in the operator's files, and then in those that a route names.
pub struct Finder<'a> {
    files: &'a [PathBuf],
    own: Kubeconfig,
}

impl<'a> Finder<'a> {
    pub fn new(files: &'a [PathBuf]) -> Result<Self> {
        let own = kubeconfig::read(files)?;
        Ok(Self { files, own })
    }

    /// The route, with the files and the context that lead to its host today.
    pub fn mend(&self, route: &Route) -> Result<Route> {
        let Some(name) = &route.context else {
            return Ok(route.clone());
        };
        let mut all = candidates(route, self.files, &self.own);
        let recorded = kubeconfig::read(&route.kubeconfig);
        if let Ok(file) = &recorded {
            all.extend(candidates(route, &route.kubeconfig, file));
        }
        let has_moved = !route.kubeconfig.iter().any(|path| path.exists());
        if let Some(found) = choose(route, all, has_moved) {
            return Ok(found);
        }
        // A file that can't be read matters only now, since it may hold the context.
        recorded?;
        let place = route.host.as_ref().map_or_else(
            || format!("in {}", kubeconfig::listed(&route.kubeconfig)),
            |host| format!("at {}", host.server),
        );
        Err(unmet!(
            "found no context for the host of {0}, which was {name:?} {place}. \
             Run `podsyncer connect {0} -n {1} --context CONTEXT` with the host's context",
            route.name,
            route.namespace
        ))
    }
}

fn choose(route: &Route, all: Vec<Route>, has_moved: bool) -> Option<Route> {
    let mut all = all.into_iter();
    let Some(host) = &route.host else {
        // The name is all that an earlier release recorded.
        return all.find(|it| it.is_in_place(route) || (has_moved && it.context == route.context));
    };
    all.filter(|it| it.has_same_tenant(route)).min_by_key(|it| {
        let has_other_user = it.host.as_ref().is_none_or(|it| it.user != host.user);
        (has_other_user, it.context != route.context)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAS: &str = "old c host ca me";

    /// From `FILE CONTEXT SERVER CA USER`, in which the CA may be `-` for none.
    fn route(line: &str) -> Route {
        let words: Vec<_> = line.split(' ').collect();
        Route {
            name: "demo".into(),
            namespace: "demo".into(),
            kubeconfig: vec![words[0].into()],
            context: Some(words[1].into()),
            host: Some(Identity {
                server: words[2].into(),
                authority: words[3].replace('-', ""),
                user: words[4].into(),
            }),
            port: 1,
            user: None,
        }
    }

    /// The position of the line that is chosen.
    fn chosen(was: &Route, lines: &[&str], has_moved: bool) -> Option<usize> {
        let all: Vec<_> = lines.iter().copied().map(route).collect();
        let found = choose(was, all.clone(), has_moved)?;
        all.iter().position(|it| it.is_in_place(&found))
    }

    #[test]
    fn host_is_found_under_any_name_in_any_file() {
        for (lines, wanted) in [
            (&["new c host ca me"][..], 0),
            (&["old d host ca me"], 0),
            (&["new c host ca me", "old c host ca me"], 0),
            (&["old d host ca me", "old c host ca me"], 1),
            (&["old c other x me", "old d host ca me"], 1),
            (&["old c other ca me", "old d host ca me"], 1),
            (&["old c host ca root", "old d host ca me"], 1),
            (&["old a host ca root", "old c host ca sso"], 1),
        ] {
            assert_eq!(chosen(&route(WAS), lines, false), Some(wanted), "{lines:?}");
        }
    }

    #[test]
    fn part_of_an_identity_is_not_enough() {
        for line in [
            "old c other x me",
            "old c other ca me",
            "old c host x me",
            "old c host - me",
            "old d host ca staging",
            "new c host ca staging",
        ] {
            assert_eq!(chosen(&route(WAS), &[line], true), None, "{line}");
        }
    }

    #[test]
    fn host_with_no_ca_is_found_only_where_it_was() {
        let was = route("old c host - me");
        assert_eq!(chosen(&was, &["old c host - me"], false), Some(0));
        for line in ["new c host - me", "old d host - me", "old c host - you"] {
            assert_eq!(chosen(&was, &[line], true), None, "{line}");
        }
    }

    #[test]
    fn route_with_no_identity_follows_its_name_only_once_its_files_are_gone() {
        let was = Route {
            host: None,
            ..route(WAS)
        };
        assert_eq!(chosen(&was, &["new c a b me", WAS], false), Some(1));
        assert_eq!(chosen(&was, &["new c a b me"], false), None);
        assert_eq!(
            chosen(&was, &["new d a b me", "new c a b me"], true),
            Some(1)
        );
    }
}
