//! The Secret `<name>-credentials`: what the CAs have issued to the components and to the tenant.
//!
//! Each component reads its certificate again when the file changes, so a renewal restarts nothing.
//! The controller manager would keep an open connection past its certificate's expiry, so it has a
//! token instead.

use jiff::Timestamp;

use crate::Files;
use crate::authority::{
    self, Authority, CLIENT_CA, ETCD_CA, FRONT_PROXY_CA, KUBELET_CA, SERVER_CA,
};
use crate::certificate::{self, BACKDATE, KeyPair, Subject};
use crate::error::Error;
use crate::kubeconfig::{Kubeconfig, User};
use crate::spec::Spec;

pub const ADMIN_KUBECONFIG: &str = "admin.kubeconfig";
const SYNCER_KUBECONFIG: &str = "syncer.kubeconfig";
/// The file of a member of `system:masters`, which nothing in the virtual cluster can lock out.
pub const SETUP_KUBECONFIG: &str = "setup-token.kubeconfig";
/// What a client of the API server trusts.
const TRUST: &str = "ca.crt";
const TOKENS: &str = "static-tokens.csv";
/// What an earlier chart mounts in place of `kubelet-caller`. The commands also change the keys of
/// a tenant that is not upgraded yet, and its control plane can't start without these files.
const EARLIER_KUBELET_CLIENT: &str = "kubelet-client";

/// The files that change only with the keys that clients know.
pub const READ_AT_START: [&str; 2] = [TOKENS, TRUST];

const ADMIN: &str = "admin";
/// The syncer's user in the virtual cluster.
pub const SYNCER: &str = "podsyncer";
const SETUP: &str = "podsyncer-setup";
const SCRAPER: &str = "podsyncer-metrics";
const KUBELET_CLIENT: &str = "kube-apiserver-kubelet-client";
const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
/// Users that have rights by their name alone.
pub const RESERVED_USERS: [&str; 5] = [ADMIN, SYNCER, SETUP, SCRAPER, KUBELET_CLIENT];

/// The operator's CA for the API server's certificate.
pub struct OwnAuthority {
    pub pair: KeyPair,
    /// The CAs above it, if it is an intermediate one.
    pub roots: String,
}

/// The Secret's data after a renewal.
pub struct Credentials {
    pub files: Files,
    /// When the first certificate expires.
    pub expires: Timestamp,
}

/// Keeps each certificate in `files` that is right and in the first half of its life, and issues
/// the others.
pub fn renew(
    files: Files,
    spec: &Spec,
    authority: &Authority,
    own: Option<&OwnAuthority>,
    now: Timestamp,
) -> Result<Credentials, Error> {
    let server_ca = own.map_or_else(|| authority.pair(SERVER_CA), |own| Ok(own.pair.clone()))?;
    let trust = own.map_or_else(
        || server_ca.certificate.clone(),
        |own| chain(&own.pair.certificate, &own.roots),
    );
    let expires = certificate::expiry(&server_ca.certificate)?;
    let mut it = Renewer {
        spec,
        now,
        trust: &trust,
        result: Credentials { files, expires },
    };

    let server = |name: &str, hosts: Vec<String>| Subject {
        hosts,
        ..Subject::named(name)
    };
    let client_ca = authority.pair(CLIENT_CA)?;
    let etcd_ca = authority.pair(ETCD_CA)?;
    it.files(
        "serving",
        &server("kube-apiserver", spec.server_names.clone()),
        &server_ca,
    )?;
    it.files(
        "syncer-serving",
        &server(SYNCER, spec.syncer_names.clone()),
        &authority.pair(KUBELET_CA)?,
    )?;
    it.files("etcd", &server("etcd", vec!["127.0.0.1".into()]), &etcd_ca)?;
    it.files(
        "etcd-client",
        &Subject::named("kube-apiserver-etcd-client"),
        &etcd_ca,
    )?;
    it.lasting_files(
        "kubelet-caller",
        &Subject::named(KUBELET_CLIENT),
        &client_ca,
    )?;
    if it.stored(EARLIER_KUBELET_CLIENT).is_some() {
        let subject = Subject::named(KUBELET_CLIENT);
        it.files(EARLIER_KUBELET_CLIENT, &subject, &client_ca)?;
    }
    it.files(
        "front-proxy-client",
        &Subject::named("front-proxy-client"),
        &authority.pair(FRONT_PROXY_CA)?,
    )?;
    it.certificate_kubeconfig(ADMIN_KUBECONFIG, ADMIN, &spec.url, &client_ca)?;
    it.certificate_kubeconfig(SYNCER_KUBECONFIG, SYNCER, &spec.internal_url, &client_ca)?;

    let token = |user| authority.token(user);
    it.kubeconfig(
        SETUP_KUBECONFIG,
        &spec.internal_url,
        User::Token(token(SETUP)?),
    )?;
    it.kubeconfig(
        "controller-manager-token.kubeconfig",
        "https://127.0.0.1:6443",
        User::Token(token(CONTROLLER_MANAGER)?),
    )?;
    let line = |(user, group)| Ok(format!("{},{user},{user}{group}\n", token(user)?));
    let users = [
        (SETUP, ",system:masters"),
        (SCRAPER, ",system:monitoring"),
        (CONTROLLER_MANAGER, ""),
    ];
    let tokens = users
        .into_iter()
        .map(line)
        .collect::<Result<String, Error>>()?;

    let mut result = it.result;
    result.files.extend([
        (TOKENS.into(), tokens),
        ("metrics.token".into(), token(SCRAPER)?),
        (TRUST.into(), trust),
    ]);
    result.files.extend(
        authority
            .0
            .get_key_value(authority::ID)
            .map(|(file, id)| (file.clone(), id.clone())),
    );
    Ok(result)
}

/// What to give [`renew`] so that it issues everything again. That is no key, only the names of
/// the files that it would otherwise leave out.
pub fn emptied(files: &Files) -> Files {
    let names = files
        .keys()
        .filter(|name| name.starts_with(EARLIER_KUBELET_CLIENT));
    names.map(|name| (name.clone(), String::new())).collect()
}

/// Whether the control plane must restart, because something has changed that it reads only at
/// start. The first release had no such files, and the upgrade from it restarts the control plane
/// anyway.
pub fn needs_restart(old: (&Authority, &Files), new: (&Authority, &Files)) -> bool {
    let differs = |old: &Files, new: &Files, file: &str| {
        old.get(file).is_some_and(|old| Some(old) != new.get(file))
    };
    READ_AT_START.iter().any(|file| differs(old.1, new.1, file))
        || authority::ALL
            .iter()
            .any(|name| differs(&old.0.0, &new.0.0, &format!("{name}.crt")))
}

/// The API server's certificate among the Secret's files.
pub fn serving(files: &Files) -> KeyPair {
    let [certificate, key] =
        ["serving.crt", "serving.key"].map(|name| files.get(name).cloned().unwrap_or_default());
    KeyPair { certificate, key }
}

fn chain(first: &str, rest: &str) -> String {
    format!("{}\n{rest}", first.trim_end())
}

struct Renewer<'a> {
    spec: &'a Spec,
    now: Timestamp,
    trust: &'a str,
    result: Credentials,
}

impl Renewer<'_> {
    fn files(&mut self, name: &str, subject: &Subject, ca: &KeyPair) -> Result<(), Error> {
        let pair = self.keep_or_issue(self.stored(name), subject, ca)?;
        self.store(name, pair);
        Ok(())
    }

    /// A certificate that expires with its CA, and so changes only when the control plane restarts.
    /// An API server notices a new certificate for kubelets in a handshake, and then closes every
    /// connection to them, even that one.
    /// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/client-go/transport/cert_rotation.go>
    fn lasting_files(&mut self, name: &str, subject: &Subject, ca: &KeyPair) -> Result<(), Error> {
        let end = certificate::expiry(&ca.certificate)?;
        let is_current = |pair: KeyPair| {
            pair.check_key().is_ok()
                && ca.has_signed(&pair.certificate).unwrap_or(false)
                && certificate::expiry(&pair.certificate).is_ok_and(|expiry| expiry == end)
        };
        if !self.stored(name).is_some_and(is_current) {
            self.store(
                name,
                ca.issue(subject, self.now, self.now.duration_until(end))?,
            );
        }
        Ok(())
    }

    fn stored(&self, name: &str) -> Option<KeyPair> {
        let file = |suffix| self.result.files.get(&format!("{name}.{suffix}")).cloned();
        Some(KeyPair {
            certificate: file("crt")?,
            key: file("key")?,
        })
    }

    fn store(&mut self, name: &str, KeyPair { certificate, key }: KeyPair) {
        self.result.files.extend([
            (format!("{name}.crt"), certificate),
            (format!("{name}.key"), key),
        ]);
    }

    fn certificate_kubeconfig(
        &mut self,
        file: &str,
        user: &str,
        server: &str,
        ca: &KeyPair,
    ) -> Result<(), Error> {
        let found = self
            .result
            .files
            .get(file)
            .and_then(|text| Kubeconfig::read(text)?.pair());
        let pair = self.keep_or_issue(found, &Subject::named(user), ca)?;
        self.kubeconfig(file, server, User::Certificate(pair))
    }

    fn kubeconfig(&mut self, file: &str, server: &str, user: User) -> Result<(), Error> {
        let wanted = Kubeconfig {
            name: self.spec.cluster.clone(),
            server: server.into(),
            authority: self.trust.into(),
            user,
        };
        if self
            .result
            .files
            .get(file)
            .and_then(|text| Kubeconfig::read(text))
            .as_ref()
            != Some(&wanted)
        {
            self.result.files.insert(file.into(), wanted.write()?);
        }
        Ok(())
    }

    fn keep_or_issue(
        &mut self,
        found: Option<KeyPair>,
        subject: &Subject,
        ca: &KeyPair,
    ) -> Result<KeyPair, Error> {
        let lifetime = self.spec.lifetime;
        let is_current = |pair: &KeyPair| {
            pair.check_key()?;
            // The upper bound lets a shorter lifetime take effect at once.
            let left = certificate::expiry(&pair.certificate)?.duration_since(self.now);
            let is_fresh = left > lifetime / 2 && left <= lifetime + BACKDATE;
            Ok::<_, Error>(
                is_fresh
                    && ca.has_signed(&pair.certificate)?
                    && certificate::covers(&pair.certificate, &subject.hosts)?,
            )
        };
        let pair = match found.filter(|pair| is_current(pair).unwrap_or(false)) {
            Some(pair) => pair,
            None if subject.hosts.is_empty() => ca.issue(subject, self.now, lifetime)?,
            // The CA may be an intermediate one. And the syncer has its webhooks trust its whole
            // chain, which thus outlasts a renewal.
            None => ca.issue(subject, self.now, lifetime).map(|pair| KeyPair {
                certificate: chain(&pair.certificate, &ca.certificate),
                ..pair
            })?,
        };
        self.result.expires = self
            .result
            .expires
            .min(certificate::expiry(&pair.certificate)?);
        Ok(pair)
    }
}
