//! The TLS Secrets of Ingresses.
//!
//! A shared ingress controller picks a certificate by the names in it, whichever Ingress brought
//! it. So an Ingress on the host never names a Secret whose certificate is for anything but the
//! tenant's own hosts. Pods can still mount that Secret.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use super::hosts::check_host;
use super::{Draft, Input};
use crate::fields::{ConfigData, Json};
use crate::resources::SECRET;
use crate::{Config, HostName, Object, Refusal};

/// Where controllers look for a certificate. The second is Istio's.
const KEYS: [&str; 2] = ["tls.crt", "cert"];

/// The TLS Secrets that an Ingress, or its copy, names.
pub fn named(ingress: &Object) -> impl Iterator<Item = &str> {
    let names = ingress.spec["tls"]
        .elements()
        .map(|tls| tls["secretName"].text());
    names.filter(|name| !name.is_empty())
}

/// The host's name for a TLS Secret, or null with a warning if it may not be served.
pub(super) fn refer(input: &Input, draft: &mut Draft, name: &str) -> Value {
    let key = input.original.metadata.key().sibling(name);
    let secret = input.world.get(SECRET, &key);
    let Some(fault) = secret.and_then(|secret| fault(input.config, &secret)) else {
        return draft.refer(input, SECRET, name);
    };
    draft.warnings.push(Refusal::policy(format!(
        "spec.tls.secretName: the Secret {name:?} is not served: {fault}"
    )));
    Value::Null
}

/// Takes a Secret out of an Ingress's copy.
pub fn withhold(copy: &mut Object, secret: &HostName) {
    for tls in copy.spec.items_mut("tls") {
        if tls["secretName"] == secret.as_str() {
            tls.remove("secretName");
        }
    }
}

/// Why a Secret may not be served, if it may not. This quotes none of its data.
pub fn fault(config: &Config, secret: &Object) -> Option<String> {
    let allowed = &config.sync.ingresses.hosts;
    let is_own = |name: &String| check_host("", allowed, &name.to_ascii_lowercase()).is_ok();
    KEYS.into_iter().find_map(|key| {
        let data = secret.field(ConfigData::data)[key].text();
        match leaf(data).as_ref().and_then(names) {
            None if data.is_empty() => None,
            None => Some(format!("{key} does not begin with a certificate in PEM")),
            Some(names) => (!names.iter().all(is_own)).then(|| {
                format!(
                    "every name in its certificate must match {}",
                    allowed.join(", ")
                )
            }),
        }
    })
}

/// The first certificate. Parsers differ in what they skip, so nothing that looks like a block may
/// come before it.
fn leaf(data: &str) -> Option<Certificate> {
    let text = String::from_utf8(STANDARD.decode(data).ok()?).ok()?;
    let mut lines = text.lines().skip_while(|line| !line.contains("-----"));
    lines
        .next()
        .filter(|line| *line == "-----BEGIN CERTIFICATE-----")?;
    let mut body = String::new();
    loop {
        match lines.next()? {
            "-----END CERTIFICATE-----" => break,
            line => body.push_str(line),
        }
    }
    Certificate::from_der(&STANDARD.decode(body).ok()?).ok()
}

/// All that a controller could pick it by. An address is given as `""`, which is nobody's host.
fn names(certificate: &Certificate) -> Option<Vec<String>> {
    let certificate = &certificate.tbs_certificate;
    let mut names = Vec::new();
    for extension in certificate.filter::<SubjectAltName>() {
        let (_, SubjectAltName(alternatives)) = extension.ok()?;
        names.extend(alternatives.iter().filter_map(|name| match name {
            GeneralName::DnsName(name) => Some(name.to_string()),
            GeneralName::IpAddress(_) => Some(String::new()),
            _ => None,
        }));
    }
    let attributes = certificate.subject.0.iter().flat_map(|it| it.0.iter());
    for attribute in attributes.filter(|it| it.oid == COMMON_NAME) {
        // Without the zeros, a name in UTF-16 reads as it does in UTF-8.
        let text = String::from_utf8_lossy(attribute.value.value()).replace('\0', "");
        // A common name is often a title, such as "Acme Inc.", by which nothing is picked.
        let is_host = |name: &&str| name.contains(['.', '*']) && !name.contains(' ');
        let parts = text.split(',').map(str::trim);
        names.extend(parts.filter(is_host).map(str::to_owned));
    }
    Some(names)
}
