//! Client certificates of X.509 version 1, which Go takes and rustls does not.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::pki::{Authority, Identity};
use podsyncer_lab::plane::MASTERS;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, Setup};
use rcgen::{KeyPair, SigningKey};
use x509_cert::der::asn1::BitString;
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{DecodePem, Encode, EncodePem};
use x509_cert::{Certificate, Version};

tests! {
    Setup::NODE.synced() => [version_1_certificate_is_named_on_both_ports],
}

/// The files of an administrator's certificate and key.
fn version_1(case: &Case, authority: &Authority) -> Result<(PathBuf, PathBuf)> {
    let identity = authority.client("administrator", Some(MASTERS))?;
    let mut old = Certificate::from_pem(&identity.certificate)?;
    old.tbs_certificate.version = Version::V1;
    old.tbs_certificate.extensions = None;
    old.signature = BitString::from_bytes(
        &KeyPair::from_pem(&authority.key())?.sign(&old.tbs_certificate.to_der()?)?,
    )?;
    Identity {
        certificate: old.to_pem(LineEnding::LF)?,
        ..identity
    }
    .save(&case.sandbox.state(&case.namespace)?, "old")
}

fn version_1_certificate_is_named_on_both_ports(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let advice = "is of X.509 version 1, and podsyncer needs version 3";
    let (certificate, key) = version_1(case, &tenant.plane.authority)?;
    let kubeconfig = certificate.with_file_name("kubeconfig");
    std::fs::copy(case.api.kubeconfig(), &kubeconfig)?;
    let kubectl = || {
        let mut command = case.api.kubectl();
        command.arg("--kubeconfig").arg(&kubeconfig);
        command
    };
    let files = [
        format!("--client-certificate={}", certificate.display()),
        format!("--client-key={}", key.display()),
    ];
    kubectl()
        .args(["config", "set-credentials", "lab", "--embed-certs"])
        .args(files)
        .read()?;
    kubectl().args(["get", "--raw=/api/v1/nodes"]).read()?;

    let flag = format!("--virtual-kubeconfig={}", kubeconfig.display());
    let said = tenant.syncer.replica()?.command(&[&flag])?.finish("")?;
    assert!(
        said.code != Some(0) && said.stderr.contains(advice),
        "{said:?}"
    );

    let mut curl = Command::new(case.sandbox.tool(&catalog::curl())?.join("curl"));
    curl.args([
        "--silent",
        "--insecure",
        "--write-out",
        "%{http_code}",
        "--cert",
    ])
    .arg(certificate)
    .arg("--key")
    .arg(key);
    let answer = curl
        .arg(tenant.syncer.kubelet_url() + "/metrics/resource")
        .read()?;
    assert!(
        answer.contains(advice) && answer.ends_with("401"),
        "{answer}"
    );
    Ok(())
}
