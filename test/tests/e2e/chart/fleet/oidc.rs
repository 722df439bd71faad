//! Sign-in with the tokens of an issuer that the test runs.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use jiff::Timestamp;
use podsyncer_lab::command::Run;
use podsyncer_lab::network::in_url;
use podsyncer_lab::objects::Fields;
use podsyncer_lab::pki::Authority;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, http, wait};
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};
use x509_cert::der::Decode;
use x509_cert::der::asn1::UintRef;

use super::people::may;
use crate::chart::operator::Operator;
use crate::chart::user::User;

const CLIENT: &str = "tenants";
/// Neither Helm nor YAML may read anything into it.
const DEVELOPERS: &str = "dev: {{ team }}";

pub struct Issuer {
    socket: SocketAddr,
    authority: String,
    key: KeyPair,
}

impl Issuer {
    pub fn start(case: &Case) -> Result<Self> {
        let socket = case.sandbox.socket()?;
        let authority = Authority::new("issuer")?;
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let (x, y) = key.public_key_raw()[1..].split_at(32);
        let keys = json!({"keys": [{"kty": "EC", "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y)}]});
        let url = format!("https://{socket}");
        let discovery = json!({"issuer": url, "jwks_uri": format!("{url}/keys")});
        http::serve_json(socket, &authority, move |path| {
            Ok(match path {
                "/.well-known/openid-configuration" => Some(discovery.clone()),
                "/keys" => Some(keys.clone()),
                _ => None,
            })
        })?;
        Ok(Self {
            socket,
            authority: authority.certificate(),
            key,
        })
    }

    /// The chart's value `oidc`.
    pub fn values(&self) -> Value {
        let address = self.socket.ip();
        let bits = if address.is_ipv4() { 32 } else { 128 };
        let peer = json!({"ipBlock": {"cidr": format!("{address}/{bits}")}});
        json!({
            "issuerURL": format!("https://{}", self.socket), "clientID": CLIENT, "ca": self.authority,
            "scopes": ["groups"], "roles": {"edit": [DEVELOPERS], "view": ["staff"]},
            "egress": [{"to": [peer], "ports": [{"port": self.socket.port()}]}],
        })
    }

    fn token(&self, claims: Value) -> Result<String> {
        let usual = json!({
            "iss": format!("https://{}", self.socket), "aud": CLIENT, "exp": Timestamp::now().as_second() + 3600,
        });
        let parts = [json!({"alg": "ES256"}), usual.with(claims)];
        let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
        // A JWT has the signature's two numbers side by side, where X.509 has a sequence.
        // https://www.rfc-editor.org/rfc/rfc7518#section-3.4
        let sequence = self.key.sign(signed.as_bytes())?;
        let mut signature = Vec::new();
        for number in Vec::<UintRef>::from_der(&sequence)? {
            signature.resize(signature.len() + 32 - number.as_bytes().len(), 0);
            signature.extend(number.as_bytes());
        }
        Ok(format!("{signed}.{}", BASE64.encode(signature)))
    }
}

/// It leaves the tenant with a `controlPlane.url`, and with nobody in the role `edit`.
pub fn groups_have_their_roles_until_dropped(operator: &Operator, issuer: &Issuer) -> Result<()> {
    let service = format!("service/{}-api", operator.name);
    let address = operator
        .on_host(&["get", &service, "-o=jsonpath={.spec.clusterIP}"])
        .read()?;
    let url = format!("https://{}", in_url(&address));
    let holder = |claims| {
        anyhow::Ok(User {
            kubeconfig: "/dev/null".into(),
            route: vec![
                format!("--server={url}"),
                "--insecure-skip-tls-verify".into(),
                format!("--token={}", issuer.token(claims)?),
            ],
            ..operator.user()
        })
    };
    let claims = json!({"sub": "dana", "groups": [DEVELOPERS, "staff"]});
    let dana = holder(claims.clone())?;
    wait::until_eq("the issuer's keys", &"yes", || may(&dana, "create pods"))?;
    let namesake =
        holder(json!({"sub": "admin", "groups": ["system:masters", "podsyncer:admin"]}))?;
    ensure!(may(&namesake, "list pods")? == "no");
    let stranger = holder(claims.clone().with(json!({"aud": "another"})))?;
    ensure!(may(&stranger, "list pods")? == "unknown");

    operator.fails(&["connect", "--oidc"], "controlPlane.url")?;
    let values = json!({"oidc": {"roles": {"edit": []}}, "controlPlane": {"url": url}});
    operator.run(&["upgrade", &operator.values(&values)?])?;
    ensure!([may(&dana, "create pods")?, may(&dana, "list pods")?] == ["no", "yes"]);
    kubeconfig_asks_kubelogin(operator, issuer, &issuer.token(claims)?)
}

/// A script takes the place of kubelogin, which would open a browser.
fn kubeconfig_asks_kubelogin(operator: &Operator, issuer: &Issuer, token: &str) -> Result<()> {
    let credential = json!({
        "apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": {"token": token},
    });
    let arguments = format!(
        "get-token --oidc-issuer-url=https://{} --oidc-client-id={CLIENT} --oidc-extra-scope=groups",
        issuer.socket
    );
    let plugin = operator.home.join("kubectl-oidc_login");
    let script = format!("#!/bin/sh\n[ \"$*\" = '{arguments}' ] && echo '{credential}'\n");
    fs::write(&plugin, script)?;
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755))?;
    let kubectl = operator.case.sandbox.tool(&catalog::kubectl())?;
    let path = std::env::join_paths([&kubectl, &operator.home])?;
    let user = operator.printed(&["--oidc"])?;
    wait::until_contains("oidc:dana", || {
        user.kubectl(&["auth", "whoami"]).env("PATH", &path).read()
    })
    .map(drop)
}
