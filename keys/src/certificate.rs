//! Issues and reads X.509 certificates.
//!
//! The certificate is assembled here, and not by `rcgen`, for the sake of CAs that others made.
//! `rcgen` can't repeat every issuer's name byte for byte, and can't load the PKCS #1 keys that
//! Helm generates.
//! <https://github.com/rustls/rcgen/issues/300>

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use rustls::SignatureScheme;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::asn1::{
    Any, BitString, Ia5String, OctetString, SetOfVec, UtcTime, Utf8StringRef,
};
use x509_cert::der::oid::db::{rfc4519, rfc5280, rfc5912};
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{self, DateTime, Decode, Encode, EncodePem};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages,
    SubjectAltName, SubjectKeyIdentifier,
};
use x509_cert::name::{Name, RdnSequence, RelativeDistinguishedName};
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};
use x509_cert::time::{Time, Validity};
use x509_cert::{Certificate, TbsCertificate, Version};

use crate::error::Error;

/// A certificate is valid from this long ago, for clocks that are behind ours.
pub const BACKDATE: SignedDuration = SignedDuration::from_mins(5);
pub const AUTHORITY_LIFETIME: SignedDuration = SignedDuration::from_hours(24 * 3650);

/// A certificate and its key, in PEM.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
pub struct KeyPair {
    /// The certificate, and after it any chain.
    pub certificate: String,
    /// The private key.
    pub key: String,
}

/// Whom a certificate is for.
#[derive(Clone, Default)]
pub struct Subject {
    /// The common name, which Kubernetes takes for the user's.
    pub name: String,
    /// The organizations, which Kubernetes takes for the user's groups.
    pub groups: Vec<String>,
    /// The DNS names and IP addresses of a server. A certificate without any is only a client's.
    pub hosts: Vec<String>,
}

impl Subject {
    pub(crate) fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    fn distinguished_name(&self) -> der::Result<Name> {
        let part = |(oid, value): (ObjectIdentifier, &String)| {
            let attribute = AttributeTypeAndValue {
                oid,
                value: Any::encode_from(&Utf8StringRef::new(value)?)?,
            };
            SetOfVec::try_from([attribute]).map(RelativeDistinguishedName)
        };
        let groups = self
            .groups
            .iter()
            .map(|group| (rfc4519::ORGANIZATION_NAME, group));
        groups
            .chain([(rfc4519::COMMON_NAME, &self.name)])
            .map(part)
            .collect::<der::Result<_>>()
            .map(RdnSequence)
    }
}

impl KeyPair {
    /// A new self-signed CA.
    pub(crate) fn authority(name: &str, now: Timestamp) -> Result<Self, Error> {
        let (key, mut draft) = draft(&Subject::named(name), now, AUTHORITY_LIFETIME)?;
        let id = OctetString::new(
            &Sha256::digest(draft.subject_public_key_info.subject_public_key.raw_bytes())[..20],
        )?;
        draft.extensions = Some(vec![
            extension(
                &BasicConstraints {
                    ca: true,
                    path_len_constraint: None,
                },
                true,
            )?,
            extension(
                &KeyUsage(KeyUsages::KeyCertSign | KeyUsages::DigitalSignature),
                true,
            )?,
            extension(&SubjectKeyIdentifier(id), false)?,
        ]);
        Ok(Self {
            certificate: sign(draft, &key)?,
            key,
        })
    }

    /// This self-signed CA with a new expiry. Whatever it has signed, and whoever trusts it, goes
    /// on working.
    pub(crate) fn extended(&self, now: Timestamp) -> Result<Self, Error> {
        let validity = validity(now, AUTHORITY_LIFETIME)?;
        let old = parse(&self.certificate)?.tbs_certificate;
        let certificate = sign(
            TbsCertificate {
                validity,
                serial_number: serial_number()?,
                ..old
            },
            &self.key,
        )?;
        Ok(Self {
            certificate,
            key: self.key.clone(),
        })
    }

    /// A new key, with a certificate from this CA.
    pub(crate) fn issue(
        &self,
        subject: &Subject,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<Self, Error> {
        let issuer = parse(&self.certificate)?.tbs_certificate;
        let (key, draft) = draft(subject, now, lifetime)?;
        let mut extensions = Vec::new();
        let mut uses = vec![rfc5280::ID_KP_CLIENT_AUTH];
        if !subject.hosts.is_empty() {
            let hosts = subject
                .hosts
                .iter()
                .map(|host| general_name(host))
                .collect::<der::Result<_>>()?;
            extensions.push(extension(&SubjectAltName(hosts), false)?);
            uses.push(rfc5280::ID_KP_SERVER_AUTH);
        }
        if let Some((_, SubjectKeyIdentifier(id))) = issuer.get()? {
            let id = AuthorityKeyIdentifier {
                key_identifier: Some(id),
                ..AuthorityKeyIdentifier::default()
            };
            extensions.push(extension(&id, false)?);
        }
        extensions.push(extension(
            &KeyUsage(KeyUsages::DigitalSignature.into()),
            true,
        )?);
        extensions.push(extension(&ExtendedKeyUsage(uses), false)?);
        let draft = TbsCertificate {
            issuer: issuer.subject,
            extensions: Some(extensions),
            ..draft
        };
        Ok(Self {
            certificate: sign(draft, &self.key)?,
            key,
        })
    }

    /// Checks that the key is the certificate's.
    pub(crate) fn check_key(&self) -> Result<(), Error> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes())?;
        CertifiedKey::from_der(
            vec![certificate],
            PrivateKeyDer::from_pem_slice(self.key.as_bytes())?,
            &provider(),
        )?;
        Ok(())
    }

    /// Checks that this is a CA which can sign at this time.
    pub(crate) fn check_authority(&self, now: Timestamp) -> Result<(), Error> {
        self.check_key()?;
        match parse(&self.certificate)?.tbs_certificate.get()? {
            _ if expiry(&self.certificate)? < now => Err(Error::Unusable("it has expired")),
            Some((_, BasicConstraints { ca: true, .. })) => Ok(()),
            _ => Err(Error::Unusable("its certificate is not a CA's")),
        }
    }

    /// Whether this CA signed a certificate.
    pub(crate) fn has_signed(&self, certificate: &str) -> Result<bool, Error> {
        let issuer = parse(&self.certificate)?.tbs_certificate;
        let leaf = parse(certificate)?;
        let key = issuer.subject_public_key_info.subject_public_key;
        let signed = leaf.tbs_certificate.to_der()?;
        let mut algorithms = provider().signature_verification_algorithms.all.iter();
        Ok(leaf.tbs_certificate.issuer == issuer.subject
            && algorithms.any(|it| {
                it.verify_signature(key.raw_bytes(), &signed, leaf.signature.raw_bytes())
                    .is_ok()
            }))
    }
}

/// When the first certificate in a PEM text expires.
pub fn expiry(certificate: &str) -> Result<Timestamp, Error> {
    let since_epoch = parse(certificate)?
        .tbs_certificate
        .validity
        .not_after
        .to_unix_duration();
    Ok(Timestamp::UNIX_EPOCH
        .checked_add(since_epoch)
        .unwrap_or(Timestamp::MAX))
}

/// Whether a certificate lists each of these DNS names and IP addresses.
pub fn covers(certificate: &str, hosts: &[String]) -> Result<bool, Error> {
    let listed = parse(certificate)?
        .tbs_certificate
        .get()?
        .map(|(_, SubjectAltName(names))| names)
        .unwrap_or_default();
    Ok(hosts
        .iter()
        .all(|host| general_name(host).is_ok_and(|host| listed.contains(&host))))
}

/// Each certificate in a PEM text, in DER.
pub fn certificates(pem: &str) -> Vec<Vec<u8>> {
    CertificateDer::pem_slice_iter(pem.as_bytes())
        .flatten()
        .map(|certificate| certificate.to_vec())
        .collect()
}

/// A certificate in DER, as PEM.
pub fn to_pem(certificate: &[u8]) -> Result<String, Error> {
    Ok(
        der::pem::encode_string("CERTIFICATE", LineEnding::LF, certificate)
            .map_err(der::Error::from)?,
    )
}

/// The common name of a certificate in DER, if its subject begins with one.
pub fn name(certificate: &[u8]) -> Option<String> {
    let subject = Certificate::from_der(certificate)
        .ok()?
        .tbs_certificate
        .subject;
    subject.to_string().strip_prefix("CN=").map(str::to_owned)
}

/// A name that no other certificate has.
pub fn random_name(prefix: &str) -> Result<String, Error> {
    Ok(format!("{prefix}{:016x}", u64::from_be_bytes(random()?)))
}

/// The public half of a private key, in PEM.
pub fn public_key(key: &str) -> Result<String, Error> {
    Ok(public_key_info(key)?.to_pem(LineEnding::LF)?)
}

/// P-256, which Go computes many times faster than P-384. An API server that starts makes over a
/// hundred connections to etcd.
pub fn generate_key() -> Result<String, Error> {
    Ok(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_pem())
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, and none is done here"
)]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn parse(certificate: &str) -> Result<Certificate, Error> {
    Ok(Certificate::from_der(&CertificateDer::from_pem_slice(
        certificate.as_bytes(),
    )?)?)
}

fn public_key_info(key: &str) -> Result<SubjectPublicKeyInfoOwned, Error> {
    let key = provider()
        .key_provider
        .load_private_key(PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
    Ok(SubjectPublicKeyInfoOwned::from_der(
        &key.public_key()
            .ok_or(Error::Unusable("the key has no public half"))?,
    )?)
}

/// A new key, and its certificate as if it were self-signed, with no extension.
fn draft(
    subject: &Subject,
    now: Timestamp,
    lifetime: SignedDuration,
) -> Result<(String, TbsCertificate), Error> {
    let key = generate_key()?;
    let draft = TbsCertificate {
        version: Version::V3,
        serial_number: serial_number()?,
        signature: AlgorithmIdentifierOwned {
            oid: rfc5912::ECDSA_WITH_SHA_256,
            parameters: None,
        },
        issuer: subject.distinguished_name()?,
        validity: validity(now, lifetime)?,
        subject: subject.distinguished_name()?,
        subject_public_key_info: public_key_info(&key)?,
        issuer_unique_id: None,
        subject_unique_id: None,
        extensions: None,
    };
    Ok((key, draft))
}

fn sign(draft: TbsCertificate, key: &str) -> Result<String, Error> {
    let key = provider()
        .key_provider
        .load_private_key(PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
    let schemes = [
        (
            SignatureScheme::ECDSA_NISTP256_SHA256,
            rfc5912::ECDSA_WITH_SHA_256,
            None,
        ),
        (
            SignatureScheme::ECDSA_NISTP384_SHA384,
            rfc5912::ECDSA_WITH_SHA_384,
            None,
        ),
        (
            SignatureScheme::RSA_PKCS1_SHA256,
            rfc5912::SHA_256_WITH_RSA_ENCRYPTION,
            Some(Any::null()),
        ),
    ];
    let choose = |(scheme, oid, parameters)| Some((key.choose_scheme(&[scheme])?, oid, parameters));
    let (signer, oid, parameters) = schemes
        .into_iter()
        .find_map(choose)
        .ok_or(Error::Unusable("the CA's key must be RSA, P-256 or P-384"))?;
    let signature_algorithm = AlgorithmIdentifierOwned { oid, parameters };
    let tbs_certificate = TbsCertificate {
        signature: signature_algorithm.clone(),
        ..draft
    };
    let signature = BitString::from_bytes(&signer.sign(&tbs_certificate.to_der()?)?)?;
    Ok(Certificate {
        tbs_certificate,
        signature_algorithm,
        signature,
    }
    .to_pem(LineEnding::LF)?)
}

fn serial_number() -> Result<SerialNumber, Error> {
    Ok(SerialNumber::new(&random::<16>()?)?)
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    provider()
        .secure_random
        .fill(&mut bytes)
        .map_err(rustls::Error::from)?;
    Ok(bytes)
}

fn validity(now: Timestamp, lifetime: SignedDuration) -> der::Result<Validity> {
    // RFC 5280 wants the short form for as long as it can hold the year.
    let time = |since_epoch: SignedDuration| {
        let date = DateTime::from_unix_duration(since_epoch.unsigned_abs())?;
        der::Result::Ok(
            UtcTime::from_date_time(date)
                .map_or_else(|_| Time::GeneralTime(date.into()), Time::UtcTime),
        )
    };
    let now = now.as_duration();
    Ok(Validity {
        not_before: time(now - BACKDATE)?,
        not_after: time(now.saturating_add(lifetime))?,
    })
}

fn general_name(host: &str) -> der::Result<GeneralName> {
    host.parse::<IpAddr>().map_or_else(
        |_| Ia5String::new(host).map(GeneralName::DnsName),
        |address| {
            let octets = match address {
                IpAddr::V4(address) => address.octets().to_vec(),
                IpAddr::V6(address) => address.octets().to_vec(),
            };
            OctetString::new(octets).map(GeneralName::IpAddress)
        },
    )
}

fn extension<T: AssociatedOid + Encode>(value: &T, critical: bool) -> der::Result<Extension> {
    Ok(Extension {
        extn_id: T::OID,
        critical,
        extn_value: OctetString::new(value.to_der()?)?,
    })
}

#[test]
fn new_keys_are_p256() {
    let info = public_key_info(&generate_key().unwrap()).unwrap();
    let curve: ObjectIdentifier = info.algorithm.parameters.unwrap().decode_as().unwrap();
    assert_eq!(curve, rfc5912::SECP_256_R_1);
}
