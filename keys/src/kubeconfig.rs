//! A kubeconfig with one context, which embeds its credentials.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::certificate::KeyPair;
use crate::error::Error;

/// How its holder signs in.
#[derive(Clone, PartialEq)]
pub enum User {
    /// With a client certificate.
    Certificate(KeyPair),
    /// With a bearer token.
    Token(String),
}

/// What such a file says.
#[derive(Clone, PartialEq)]
pub struct Kubeconfig {
    /// The name of its cluster, user and context.
    pub name: String,
    /// The API server's URL.
    pub server: String,
    /// The CAs of the API server's certificate, in PEM.
    pub authority: String,
    /// The credentials.
    pub user: User,
}

impl Kubeconfig {
    /// Reads one that has a single context and embeds its credentials.
    pub fn read(text: &str) -> Option<Self> {
        let file: Value = serde_saphyr::from_str(text).ok()?;
        let cluster = &file["clusters"][0]["cluster"];
        let user = &file["users"][0]["user"];
        let decode = |value: &Value| String::from_utf8(STANDARD.decode(value.as_str()?).ok()?).ok();
        let pair = || {
            Some(KeyPair {
                certificate: decode(&user["client-certificate-data"])?,
                key: decode(&user["client-key-data"])?,
            })
        };
        Some(Self {
            name: file["current-context"].as_str()?.into(),
            server: cluster["server"].as_str()?.into(),
            authority: decode(&cluster["certificate-authority-data"])?,
            user: user["token"]
                .as_str()
                .map(|token| User::Token(token.into()))
                .or_else(|| pair().map(User::Certificate))?,
        })
    }

    /// The file, in YAML.
    pub fn write(&self) -> Result<String, Error> {
        let user = match &self.user {
            User::Token(token) => json!({"token": token}),
            User::Certificate(KeyPair { certificate, key }) => {
                json!({"client-certificate-data": STANDARD.encode(certificate), "client-key-data": STANDARD.encode(key)})
            }
        };
        let name = &self.name;
        let authority = STANDARD.encode(&self.authority);
        Ok(serde_saphyr::to_string(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": {"server": self.server, "certificate-authority-data": authority}}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }))?)
    }

    /// Its certificate, if it has one.
    pub fn pair(self) -> Option<KeyPair> {
        match self.user {
            User::Certificate(pair) => Some(pair),
            User::Token(_) => None,
        }
    }
}
