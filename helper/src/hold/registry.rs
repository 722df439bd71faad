//! Reads an image's entrypoint from its registry, since no Kubernetes API shows it. The crates that
//! speak to registries all need an async runtime, which this static program does without.
//! <https://github.com/opencontainers/distribution-spec/blob/v1.1.0/spec.md#pulling-manifests>

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use translate::json::Json;
use translate::pod::{images, pull_secrets};
use ureq::Agent;

use crate::api;

/// The pod waits for these calls, and a firewall may drop them.
const DEADLINE: Duration = Duration::from_secs(5);
const ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";
const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") {
    "arm64"
} else {
    "amd64"
};

/// The two fields of an image's configuration that make its command.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Entrypoint {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
}

impl Entrypoint {
    /// A container's own `args` take the place of the image's.
    pub fn command(self, arguments: Vec<OsString>) -> Vec<OsString> {
        let defaults = self.cmd.filter(|_| arguments.is_empty());
        let words = self.entrypoint.into_iter().chain(defaults).flatten();
        words.map(Into::into).chain(arguments).collect()
    }
}

/// `secrets` has a directory for each of the pod's pull Secrets.
pub fn entrypoint(scheme: &str, image: &str, secrets: &Path) -> Result<Entrypoint, String> {
    let (repository, reference) = images::parts(image);
    let (registry, path) = repository.split_once('/').unwrap_or_default();
    let host = if registry == "docker.io" {
        "registry-1.docker.io"
    } else {
        registry
    };
    let config = Agent::config_builder()
        .tls_config(api::trusting(&fs::read(ROOTS).unwrap_or_default()))
        .timeout_global(Some(DEADLINE))
        .http_status_as_error(false)
        .proxy(None);
    let mut client = Client {
        agent: config.build().into(),
        base: format!("{scheme}://{host}/v2/{path}"),
        password: password(secrets, &repository),
        authorization: None,
    };

    let mut manifest = client.get(&format!("manifests/{reference}"))?;
    let is_for_this_node = |it: &&Value| {
        it["platform"]["os"] == "linux" && it["platform"]["architecture"] == ARCHITECTURE
    };
    if let Some(chosen) = manifest["manifests"].elements().find(is_for_this_node) {
        manifest = client.get(&format!("manifests/{}", chosen["digest"].text()))?;
    }
    let digest = manifest["config"]["digest"]
        .as_str()
        .ok_or("it has no image for this node")?;
    let config = client.get(&format!("blobs/{digest}"))?.remove("config");
    serde_json::from_value(config).map_err(|error| error.to_string())
}

/// As the value of an `Authorization` header.
fn password(secrets: &Path, repository: &str) -> Option<String> {
    let mut secrets = fs::read_dir(secrets).ok()?.flatten();
    let credential = secrets.find_map(|it| {
        pull_secrets::credential_in(|key| fs::read(it.path().join(key)).ok(), repository)
    })?;
    let pair = || {
        STANDARD.encode(format!(
            "{}:{}",
            credential["username"].text(),
            credential["password"].text()
        ))
    };
    let encoded = credential["auth"].as_str().filter(|it| !it.is_empty());
    Some(format!("Basic {}", encoded.map_or_else(pair, Into::into)))
}

struct Client {
    agent: Agent,
    base: String,
    password: Option<String>,
    authorization: Option<String>,
}

impl Client {
    fn get(&mut self, path: &str) -> Result<Value, String> {
        let url = format!("{}/{path}", self.base);
        let mut reply = send(self.agent.get(&url), self.authorization.as_deref())?;
        if reply.status() == 401 {
            let challenge = reply
                .headers()
                .get("www-authenticate")
                .and_then(|it| it.to_str().ok());
            self.authorization = self.answer(challenge.unwrap_or_default())?;
            reply = send(self.agent.get(&url), self.authorization.as_deref())?;
        }
        json(reply)
    }

    /// <https://distribution.github.io/distribution/spec/auth/token/>
    fn answer(&self, challenge: &str) -> Result<Option<String>, String> {
        let parameter = |name: &str| {
            let (_, rest) = challenge.split_once(&format!("{name}=\""))?;
            rest.split('"').next()
        };
        let Some(realm) = parameter("realm").filter(|_| challenge.starts_with("Bearer")) else {
            return Ok(self.password.clone());
        };
        if realm.split(':').next() != self.base.split(':').next() {
            return Err("its token service does not use HTTPS".into());
        }
        let query = ["service", "scope"]
            .into_iter()
            .filter_map(|name| Some((name, parameter(name)?)));
        let granted = json(send(
            self.agent.get(realm).query_pairs(query),
            self.password.as_deref(),
        )?)?;
        let token = granted.lookup("token").unwrap_or(&granted["access_token"]);
        Ok(Some(format!("Bearer {}", token.text())))
    }
}

/// ureq does not send the authorization on to where a blob is redirected.
fn send(request: Request, authorization: Option<&str>) -> Result<Reply, String> {
    let mut request = request.header("accept", MANIFESTS);
    if let Some(authorization) = authorization {
        request = request.header("authorization", authorization);
    }
    request.call().map_err(|error| error.to_string())
}

type Request = ureq::RequestBuilder<ureq::typestate::WithoutBody>;
type Reply = ureq::http::Response<ureq::Body>;

fn json(reply: Reply) -> Result<Value, String> {
    if !reply.status().is_success() {
        return Err(format!("it answered {}", reply.status()));
    }
    let body = reply
        .into_body()
        .read_to_vec()
        .map_err(|error| error.to_string())?;
    serde_json::from_slice(&body).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use serde_json::json;

    use super::*;

    /// A registry that gives ann a token, and has one image for two architectures.
    fn registry() -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let challenge = format!(
            r#"Bearer realm="http://{address}/token",service="lab",scope="repository:shop/web:pull""#
        );
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|it| !it.is_empty()).collect();
                let platform = |digest, architecture| json!({"digest": digest, "platform": {"os": "linux", "architecture": architecture}});
                let body = match head.split(' ').nth(1).unwrap() {
                    path if path.starts_with("/token?service=lab")
                        && head.contains(&STANDARD.encode("ann:sesame")) =>
                    {
                        json!({"token": "granted"})
                    }
                    _ if !head.contains("Bearer granted") => Value::Null,
                    "/v2/shop/web/manifests/1" => {
                        json!({"manifests": [platform("other", "s390x"), platform("ours", ARCHITECTURE)]})
                    }
                    "/v2/shop/web/manifests/ours" => json!({"config": {"digest": "config"}}),
                    "/v2/shop/web/blobs/config" => {
                        json!({"config": {"Entrypoint": ["/web"], "Cmd": ["serve"]}})
                    }
                    path => panic!("{path}"),
                };
                let status = if body.is_null() { 401 } else { 200 };
                write!(stream, "HTTP/1.1 {status} \r\nwww-authenticate: {challenge}\r\nconnection: close\r\n\r\n{body}").unwrap();
            }
        });
        address
    }

    #[test]
    fn entrypoint_is_read_with_the_pods_own_pull_secret() {
        let registry = registry();
        let secrets = tempfile::tempdir().unwrap();
        let read = || entrypoint("http", &format!("{registry}/shop/web:1"), secrets.path());
        assert_eq!(read().unwrap_err(), "it answered 401 Unauthorized");

        fs::create_dir(secrets.path().join("0")).unwrap();
        let auths = json!({"auths": {&registry: {"username": "ann", "password": "sesame"}}});
        fs::write(
            secrets.path().join("0/.dockerconfigjson"),
            auths.to_string(),
        )
        .unwrap();
        assert_eq!(read().unwrap().command(Vec::new()), ["/web", "serve"]);
        assert_eq!(
            read().unwrap().command(vec!["check".into()]),
            ["/web", "check"]
        );
    }
}
