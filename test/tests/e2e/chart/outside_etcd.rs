//! An etcd outside the release, with authentication on. The tenant's certificate names a user that
//! has rights to nothing but the tenant's prefix.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use podsyncer_lab::api::namespaced;
use podsyncer_lab::http::Client;
use podsyncer_lab::objects::{Fields, named};
use podsyncer_lab::pki::Authority;
use podsyncer_lab::process::Process;
use podsyncer_lab::stage::Stage;
use podsyncer_lab::tools::catalog;
use serde_json::{Value, json};

pub struct OutsideEtcd {
    pub url: String,
    /// For the test's own calls, on a second port that has no TLS.
    gateway: Client,
    _process: Process,
}

impl OutsideEtcd {
    /// Also creates the Secret `etcd` in the tenant's namespace, which has the tenant's name.
    pub fn start(stage: &Stage, tenant: &str) -> Result<Self> {
        let sandbox = stage.case.sandbox;
        let directory = stage.state()?;
        let authority = Authority::new("etcd")?;
        let client = authority.client(tenant, None)?;
        let data = json!({"ca.crt": authority.certificate(), "tls.crt": client.certificate, "tls.key": client.key});
        stage.case.host.post(
            &namespaced(tenant, "secrets"),
            &named("etcd", json!({"stringData": data})),
        )?;

        let server = authority.server(&[&sandbox.address().to_string()])?;
        let (certificate, key) = server.save(&directory, "etcd")?;
        let trusted = directory.join("etcd-ca.crt");
        fs::write(&trusted, authority.certificate())?;
        let url = format!("https://{}", sandbox.socket()?);
        let port = sandbox.port()?;
        let mut command = Command::new(sandbox.tool(&catalog::etcd())?.join("etcd"));
        command.args([
            format!("--data-dir={}", directory.join("data").display()),
            format!("--cert-file={}", certificate.display()),
            format!("--key-file={}", key.display()),
            format!("--trusted-ca-file={}", trusted.display()),
            format!("--listen-peer-urls=http://127.0.0.1:{}", sandbox.port()?),
            format!("--listen-client-urls={url},http://127.0.0.1:{port}"),
            format!("--advertise-client-urls={url}"),
        ]);
        command.args(["--client-cert-auth", "--bcrypt-cost=4"]);
        let process = sandbox.spawn("outside-etcd", &mut command)?;
        let gateway = Client::local(port)?;
        process.until_up("the outside etcd", || gateway.get("/health").map(drop))?;
        let etcd = Self {
            url,
            gateway,
            _process: process,
        };
        etcd.call("kv/put", &json!({"key": STANDARD.encode("/neighbour")}))?;
        etcd.confine(tenant).map(|()| etcd)
    }

    fn confine(&self, tenant: &str) -> Result<()> {
        for name in ["root", tenant] {
            self.call("auth/role/add", &json!({"name": name}))?;
            self.call("auth/user/add", &json!({"name": name, "password": name}))?;
            self.call("auth/user/grant", &json!({"user": name, "role": name}))?;
        }
        let own = below(&format!("/podsyncer/{tenant}/{tenant}"));
        let permission = own.with(json!({"permType": "READWRITE"}));
        let grant = json!({"name": tenant, "perm": permission});
        self.call("auth/role/grant", &grant)?;
        self.call("auth/enable", &json!({}))?;
        let refused = self.keys_for(tenant);
        ensure!(
            matches!(&refused, Err(error) if error.to_string().contains("permission denied")),
            "{refused:?}"
        );
        Ok(())
    }

    /// All keys, if this user may list them.
    pub fn keys_for(&self, user: &str) -> Result<Vec<String>> {
        let login = json!({"name": user, "password": user});
        let session = self.call("auth/authenticate", &login)?;
        let token = [("Authorization", session["token"].text())];
        let request = below("").with(json!({"keys_only": true}));
        let reply = self.send("kv/range", &token, &request)?;
        let key = |found: &Value| Ok(String::from_utf8(STANDARD.decode(found["key"].text())?)?);
        reply["kvs"].items().iter().map(key).collect()
    }

    fn call(&self, method: &str, request: &Value) -> Result<Value> {
        self.send(method, &[], request)
    }

    fn send(&self, method: &str, headers: &[(&str, &str)], request: &Value) -> Result<Value> {
        let path = format!("/v3/{method}");
        let body = Some(request.to_string());
        let reply = self.gateway.send("POST", &path, headers, body)?;
        ensure!(reply.status == 200, "{method}: {reply:?}");
        Ok(serde_json::from_str(&reply.body)?)
    }
}

fn below(directory: &str) -> Value {
    json!({"key": STANDARD.encode(format!("{directory}/")), "range_end": STANDARD.encode(format!("{directory}0"))})
}
