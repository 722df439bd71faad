//! The people who hold a certificate from `podsyncer connect`.
//!
//! Kubernetes can't revoke a certificate, but an API server reloads its client CAs while it runs.
//! So each person has a CA of their own, and removing that ends their access and nobody else's.
//! <https://github.com/kubernetes/kubernetes/issues/18982>

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::certificate::{self, KeyPair, Subject};
use crate::error::Error;

/// Every TLS handshake names each CA, and they all must fit in one Secret.
pub const MAX_PEOPLE: usize = 250;
/// What the name of a person's CA begins with. The rest is random, since a handshake shows it to
/// anyone.
const CA_PREFIX: &str = "podsyncer-person-";
const PROBE_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

/// What a certificate lets its holder do. It is part of the stored format.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Grant {
    /// The chart binds a group to each role.
    pub role: String,
    /// The virtual namespaces in which the role holds. If there are none, it holds in all.
    pub namespaces: BTreeSet<String>,
    /// When the last certificate with these rights expires.
    pub expires: Timestamp,
}

impl Grant {
    /// The group that has the role in one namespace.
    pub fn group_in(&self, namespace: &str) -> String {
        format!("podsyncer:{}:{namespace}", self.role)
    }

    /// Whom a certificate with these rights names.
    pub(crate) fn subject(&self, user: &str) -> Subject {
        let groups = if self.namespaces.is_empty() {
            vec![format!("podsyncer:{}", self.role)]
        } else {
            self.namespaces.iter().map(|it| self.group_in(it)).collect()
        };
        Subject {
            groups,
            ..Subject::named(user)
        }
    }
}

/// Somebody with at least one certificate.
#[derive(Clone, Deserialize, Serialize)]
pub struct Person {
    ca: KeyPair,
    /// What was issued to them.
    pub grants: Vec<Grant>,
}

impl Person {
    /// A certificate with no rights, which a server accepts exactly as long as it does theirs.
    pub fn probe(&self, now: Timestamp) -> Result<KeyPair, Error> {
        self.ca
            .issue(&Subject::named("podsyncer:probe"), now, PROBE_LIFETIME)
    }
}

/// The list, as the Secret `<name>-authority` stores it.
#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct People {
    /// A digest of the shared client CA's key. The list ends with that key, whichever release
    /// replaces it.
    pub(crate) client_ca: String,
    /// By the name on their certificates.
    pub users: BTreeMap<String, Person>,
}

impl People {
    /// Makes a certificate, and records it.
    pub fn issue(&mut self, user: &str, grant: &Grant, now: Timestamp) -> Result<KeyPair, Error> {
        let mut person = match self.users.get(user) {
            Some(person) => person.clone(),
            None if self.users.len() >= MAX_PEOPLE => return Err(Error::TooManyPeople(MAX_PEOPLE)),
            None => Person {
                ca: KeyPair::authority(&certificate::random_name(CA_PREFIX)?, now)?,
                grants: Vec::new(),
            },
        };
        let lifetime = now.duration_until(grant.expires);
        if certificate::expiry(&person.ca.certificate)? < grant.expires {
            person.ca = person.ca.extended(now)?;
        }
        let pair = person.ca.issue(&grant.subject(user), now, lifetime)?;
        let is_same = |it: &&mut Grant| it.role == grant.role && it.namespaces == grant.namespaces;
        match person.grants.iter_mut().find(is_same) {
            Some(earlier) => earlier.expires = earlier.expires.max(grant.expires),
            None => person.grants.push(grant.clone()),
        }
        self.users.insert(user.into(), person);
        Ok(pair)
    }

    pub(crate) fn drop_expired(&mut self, now: Timestamp) {
        self.users.retain(|_, person| {
            person.grants.retain(|grant| grant.expires > now);
            !person.grants.is_empty()
        });
    }

    /// Their CAs, in PEM.
    pub(crate) fn authorities(&self) -> impl Iterator<Item = &str> {
        self.users.values().map(|person| &*person.ca.certificate)
    }
}

/// The CAs in `published` without those of people whom `trusted` no longer has, or nothing if there
/// is none to take out. A CA that is no person's stays.
pub fn without_former_people(published: &str, trusted: &str) -> Result<Option<String>, Error> {
    let trusted = certificate::certificates(trusted);
    let is_former = |ca: &Vec<u8>| {
        !trusted.contains(ca) && certificate::name(ca).is_some_and(|it| it.starts_with(CA_PREFIX))
    };
    let all = certificate::certificates(published);
    if !all.iter().any(is_former) {
        return Ok(None);
    }
    let kept = all.iter().filter(|ca| !is_former(ca));
    kept.map(|ca| certificate::to_pem(ca))
        .collect::<Result<_, _>>()
        .map(Some)
}
