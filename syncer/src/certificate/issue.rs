//! Issues the serving certificate from a CA of our own, which outlives it so that those who trust us go on doing so.

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use x509_cert::der::Decode;

const DAY: SignedDuration = SignedDuration::from_hours(24);
const LIFE_DAYS: i32 = 365;
const CA_LIFE_DAYS: i32 = 3650;
const RENEW_DAYS_AHEAD: i32 = 120;

/// A certificate, its CA, and their keys, in PEM. Any may be empty or damaged.
#[derive(Default)]
pub struct Bundle {
    pub certificate: String,
    pub key: String,
    pub ca: String,
    pub ca_key: String,
}

impl Bundle {
    /// Whether the certificate is for this address and not yet due for renewal.
    pub fn serves(&self, address: &str, now: Timestamp) -> bool {
        let has_name = || {
            let der = CertificateDer::from_pem_slice(self.certificate.as_bytes()).ok()?;
            let name = ServerName::try_from(address).ok()?;
            rustls::client::verify_server_name(&ParsedCertificate::try_from(&der).ok()?, &name).ok()
        };
        has_name().is_some() && lasts_until(&self.certificate, now + DAY * RENEW_DAYS_AHEAD)
    }

    /// A new certificate for `address`, from the same CA if that will outlast it.
    pub fn renew(&self, address: &str, now: Timestamp) -> Result<Self, rcgen::Error> {
        let mut authority = params("podsyncer CA", Vec::new(), now, CA_LIFE_DAYS)?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let (ca, ca_key) = match KeyPair::from_pem(&self.ca_key) {
            Ok(key) if lasts_until(&self.ca, now + DAY * LIFE_DAYS) => (self.ca.clone(), key),
            _ => {
                let key = KeyPair::generate()?;
                (authority.self_signed(&key)?.pem(), key)
            }
        };
        let (mut leaf, key) = (params("podsyncer", vec![address.to_owned()], now, LIFE_DAYS)?, KeyPair::generate()?);
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = leaf.signed_by(&key, &Issuer::from_params(&authority, &ca_key))?.pem();
        Ok(Self { certificate, key: key.serialize_pem(), ca, ca_key: ca_key.serialize_pem() })
    }
}

fn params(name: &str, addresses: Vec<String>, now: Timestamp, days: i32) -> Result<CertificateParams, rcgen::Error> {
    let date = |time: Timestamp| rcgen::date_time_ymd(1970, 1, 1) + time.as_duration().unsigned_abs();
    let mut params = CertificateParams::new(addresses)?;
    params.distinguished_name.push(DnType::CommonName, name);
    // A day early, for clocks that are behind ours.
    (params.not_before, params.not_after) = (date(now - DAY), date(now + DAY * days));
    Ok(params)
}

fn lasts_until(pem: &str, time: Timestamp) -> bool {
    let der = CertificateDer::from_pem_slice(pem.as_bytes());
    let parsed = der.ok().and_then(|der| x509_cert::Certificate::from_der(&der).ok());
    parsed.is_some_and(|parsed| {
        parsed.tbs_certificate.validity.not_after.to_unix_duration() > time.as_duration().unsigned_abs()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn certificate_is_renewed_before_it_expires_and_when_the_address_changes() {
        let now: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
        assert!(!Bundle::default().serves("10.0.0.1", now));
        let first = Bundle::default().renew("10.0.0.1", now).unwrap();
        assert!(first.serves("10.0.0.1", now + DAY * 240));
        assert!(!first.serves("10.0.0.1", now + DAY * 250));
        assert!(!first.serves("syncer.example", now));

        let second = first.renew("syncer.example", now + DAY * 250).unwrap();
        assert!(second.serves("syncer.example", now + DAY * 250));
        assert_eq!(second.ca, first.ca);
        assert_ne!(first.renew("10.0.0.1", now + DAY * 3400).unwrap().ca, first.ca);
    }
}
