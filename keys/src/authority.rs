//! The Secret `<name>-authority`: the CAs, the key that signs service-account tokens, and the list
//! of people.

use jiff::Timestamp;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::certificate::{self, AUTHORITY_LIFETIME, KeyPair};
use crate::error::Error;
use crate::people::{Grant, People};
use crate::{Files, migrate};

/// Signs the API server's certificate, unless the operator brings a CA.
pub const SERVER_CA: &str = "ca";
/// Signs the administrator's and the components' certificates. It is the only CA whose key the
/// controller manager has, and so the only one from which a tenant can get a certificate.
pub const CLIENT_CA: &str = "client-ca";
pub const ETCD_CA: &str = "etcd-ca";
pub const FRONT_PROXY_CA: &str = "front-proxy-ca";
/// Signs the syncer's serving certificate.
pub const KUBELET_CA: &str = "kubelet-ca";
pub const ALL: [&str; 5] = [SERVER_CA, CLIENT_CA, ETCD_CA, FRONT_PROXY_CA, KUBELET_CA];

/// Tells this cluster's backups from another's. The credentials repeat it, so that it outlasts a
/// deleted authority.
pub const ID: &str = "id";
const PEOPLE: &str = "people.json";
/// What the API server trusts: the client CA, and each person's.
const CLIENT_CAS: &str = "client-cas.crt";
const TOKEN_KEY: &str = "service-accounts.key";
const TOKEN_PUBLIC_KEY: &str = "service-accounts.pub";

/// The Secret's data.
#[derive(Clone, Default, PartialEq)]
pub struct Authority(pub Files);

impl Authority {
    /// Adds what is missing, and extends each CA that is half-way through its life. It replaces no
    /// key.
    pub(crate) fn complete(&mut self, cluster: &str, now: Timestamp) -> Result<(), Error> {
        migrate::authority(&mut self.0);
        for name in ALL {
            match self.pair(name) {
                Err(_) => self.set(
                    name,
                    KeyPair::authority(&format!("{cluster:.48}-{name}"), now)?,
                ),
                Ok(ca)
                    if certificate::expiry(&ca.certificate)?.duration_since(now)
                        < AUTHORITY_LIFETIME / 2 =>
                {
                    self.set(name, ca.extended(now)?);
                }
                Ok(_) => {}
            }
        }
        self.0.extend(self.id().map(|id| (ID.into(), id)));
        if !self.0.contains_key(TOKEN_KEY) {
            self.0
                .insert(TOKEN_KEY.into(), certificate::generate_key()?);
        }
        self.0.insert(
            TOKEN_PUBLIC_KEY.into(),
            certificate::public_key(self.file(TOKEN_KEY)?)?,
        );
        self.change_people(now, |_| Ok(()))
    }

    /// Those who hold a certificate at this time.
    pub fn people(&self, now: Timestamp) -> Result<People, Error> {
        let client_ca = format!("{:x}", Sha256::digest(self.pair(CLIENT_CA)?.key));
        // The parser's error could quote a key.
        let read = |text: &String| serde_json::from_str(text).map_err(|_| Error::DamagedPeople);
        let stored: Option<People> = self.0.get(PEOPLE).map(read).transpose()?;
        let mut people = stored
            .filter(|people| people.client_ca == client_ca)
            .unwrap_or_default();
        people.client_ca = client_ca;
        people.drop_expired(now);
        Ok(people)
    }

    /// Changes the list of people, and with it what the API server trusts.
    pub(crate) fn change_people<T>(
        &mut self,
        now: Timestamp,
        change: impl FnOnce(&mut People) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut people = self.people(now)?;
        let outcome = change(&mut people)?;
        let mut bundle = self.pair(CLIENT_CA)?.certificate;
        if !bundle.ends_with('\n') {
            bundle.push('\n');
        }
        bundle.extend(people.authorities());
        self.0.insert(CLIENT_CAS.into(), bundle);
        if people.users.is_empty() {
            self.0.remove(PEOPLE);
        } else {
            self.0.insert(PEOPLE.into(), json!(people).to_string());
        }
        Ok(outcome)
    }

    /// Replaces the keys behind every user's certificate and every token.
    pub(crate) fn revoke(&mut self, cluster: &str, now: Timestamp) -> Result<(), Error> {
        self.set(
            CLIENT_CA,
            KeyPair::authority(&format!("{cluster:.48}-{CLIENT_CA}"), now)?,
        );
        self.0.remove(TOKEN_KEY);
        self.0.remove(PEOPLE);
        Ok(())
    }

    /// Whether these are the keys of the same virtual cluster. Neither a revocation nor new CAs
    /// change that.
    pub fn is_same_cluster(&self, other: &Self) -> bool {
        self.id() == other.id()
    }

    /// It begins as a digest of the oldest key.
    fn id(&self) -> Option<String> {
        let digest = || {
            Some(format!(
                "{:x}",
                Sha256::digest(self.pair(SERVER_CA).ok()?.key)
            ))
        };
        self.0.get(ID).cloned().or_else(digest)
    }

    /// Takes over the keys that another cluster's users know. Those that only the components use
    /// stay.
    pub fn adopt(&mut self, other: &Self) -> Result<(), Error> {
        let mut other = other.clone();
        migrate::authority(&mut other.0);
        for name in [SERVER_CA, CLIENT_CA] {
            self.set(name, other.pair(name)?);
        }
        self.0
            .insert(TOKEN_KEY.into(), other.file(TOKEN_KEY)?.into());
        self.0.remove(PEOPLE);
        self.0.extend(other.0.remove_entry(PEOPLE));
        self.0.extend(other.id().map(|id| (ID.into(), id)));
        Ok(())
    }

    /// A certificate from the client CA itself, for an API server that trusts no other.
    pub fn issue_unlisted(
        &self,
        user: &str,
        grant: &Grant,
        now: Timestamp,
    ) -> Result<KeyPair, Error> {
        let lifetime = now.duration_until(grant.expires);
        self.pair(CLIENT_CA)?
            .issue(&grant.subject(user), now, lifetime)
    }

    /// The CAs of users' certificates.
    pub fn client_cas(&self) -> Result<String, Error> {
        let shared = self.pair(CLIENT_CA)?.certificate;
        // An earlier release writes no bundle, and its revocation leaves the revoked CAs in one.
        let bundle = self.0.get(CLIENT_CAS).filter(|it| it.starts_with(&shared));
        Ok(bundle.cloned().unwrap_or(shared))
    }

    /// The CA by which an extension API server knows the API server.
    pub fn front_proxy_ca(&self) -> Result<String, Error> {
        Ok(self.pair(FRONT_PROXY_CA)?.certificate)
    }

    /// The CA of etcd's certificate.
    pub fn etcd_ca(&self) -> Result<String, Error> {
        Ok(self.pair(ETCD_CA)?.certificate)
    }

    /// A component's static token. The API server reads those only at start, so they are derived
    /// and not random: they change only when the signing key does.
    /// <https://kubernetes.io/docs/reference/access-authn-authz/authentication/#static-token-file>
    pub(crate) fn token(&self, user: &str) -> Result<String, Error> {
        Ok(format!(
            "{:x}",
            Sha256::digest(format!("{}\0{user}\0static token", self.file(TOKEN_KEY)?))
        ))
    }

    pub(crate) fn pair(&self, name: &str) -> Result<KeyPair, Error> {
        let file = |suffix: &str| self.file(&format!("{name}.{suffix}")).map(str::to_owned);
        Ok(KeyPair {
            certificate: file("crt")?,
            key: file("key")?,
        })
    }

    fn file(&self, name: &str) -> Result<&str, Error> {
        self.0
            .get(name)
            .map(String::as_str)
            .ok_or_else(|| Error::NoFile(name.into()))
    }

    fn set(&mut self, name: &str, KeyPair { certificate, key }: KeyPair) {
        self.0.extend([
            (format!("{name}.crt"), certificate),
            (format!("{name}.key"), key),
        ]);
    }
}
