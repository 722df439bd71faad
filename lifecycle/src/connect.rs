//! Gives kubectl a way into a tenant.

pub mod plugin;

use std::ffi::OsString;
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::process::ExitStatus;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keys::{Grant, Kubeconfig, User};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use crate::contexts;
use crate::error::{During, Result, require, unmet};
use crate::people::{self, oidc};
use crate::route::Route;
use crate::tenant::{Tenant, administrator};
use crate::tunnel::{self, API, Tunnel};

/// The chart's default for `controlPlane.url`, which stands for an API server that is not exposed.
const UNEXPOSED: &str = "https://localhost:8443";
/// Below the node ports, and below the ports that Linux and macOS give to outgoing connections.
const PORTS: Range<u16> = 20000..30000;

/// A tenant, and the credentials to use there.
pub struct Connection<'a> {
    tenant: &'a Tenant,
    kubeconfig: Kubeconfig,
    /// What tells the context from the administrator's, if it is not theirs.
    suffix: Option<String>,
}

impl<'a> Connection<'a> {
    /// With the administrator's credentials.
    pub async fn new(tenant: &'a Tenant) -> Result<Self> {
        tenant.control_plane()?;
        Ok(Self {
            tenant,
            kubeconfig: administrator(&tenant.keys()).await?,
            suffix: None,
        })
    }

    /// With a new certificate instead, which works when this returns. `limit` is for each step.
    pub async fn with_grant(
        mut self,
        user: Option<&str>,
        grant: &Grant,
        limit: Duration,
    ) -> Result<Self> {
        let role = &grant.role;
        let name = user.map_or_else(|| format!("podsyncer:{role}"), str::to_owned);
        let pair = people::admit(self.tenant, &name, grant, limit).await?;
        self.kubeconfig.user = User::Certificate(pair);
        self.suffix = Some(user.map_or_else(|| role.clone(), |user| format!("{user}-{role}")));
        Ok(self)
    }

    /// Adds a context to the operator's kubeconfig. Returns its name.
    pub async fn add_context(&self, current: contexts::Current) -> Result<String> {
        self.check().await?;
        let (route, cluster, user) = self.tunnelled()?;
        contexts::add(
            &self.tenant.place.host.own_kubeconfig,
            &self.context_name(),
            &route,
            &cluster,
            &user,
            current,
        )
    }

    /// Whether the API server has an address of its own, so that [`Self::print`] needs neither
    /// podsyncer nor the host.
    pub fn is_exposed(&self) -> bool {
        self.kubeconfig.server != UNEXPOSED
    }

    /// A whole kubeconfig. It holds its credentials, so it does not outlast a revocation.
    pub fn print(&self) -> Result<String> {
        if self.is_exposed() {
            return Ok(self.kubeconfig.write()?);
        }
        let (route, cluster, _) = self.tunnelled()?;
        let user = Route {
            user: self.pair(),
            ..route
        }
        .to_user(&program()?);
        self.file(&cluster, &user)
    }

    /// A kubeconfig for all who sign in through OIDC. It holds no credentials.
    pub fn print_for_oidc(&self) -> Result<String> {
        let user = oidc::user(self.tenant)?;
        require!(
            self.is_exposed(),
            "people who sign in through OIDC need the API server's own address; expose it, and set controlPlane.url"
        );
        self.file(&self.cluster(&self.kubeconfig.server), &user)
    }

    fn file(&self, cluster: &Value, user: &Value) -> Result<String> {
        let name = self.context_name();
        let file = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        });
        serde_saphyr::to_string(&file).during("write the kubeconfig")
    }

    fn cluster(&self, server: &str) -> Value {
        let authority = STANDARD.encode(&self.kubeconfig.authority);
        json!({"server": server, "certificate-authority-data": authority})
    }

    /// Runs a program with `KUBECONFIG` set to the tenant, through a tunnel that ends with it.
    pub async fn run(&self, program: &OsString, arguments: &[OsString]) -> Result<ExitStatus> {
        self.check().await?;
        let tunnel = Tunnel::open(&self.tenant.place, API).await?;
        let step = "write a temporary kubeconfig";
        let mut file = tempfile::NamedTempFile::new().during(step)?;
        file.write_all(
            Kubeconfig {
                server: tunnel.url(),
                ..self.kubeconfig.clone()
            }
            .write()?
            .as_bytes(),
        )
        .during(step)?;

        let step = format!("run {}", program.display());
        // The terminal sends Ctrl-C to the program too, which may well go on and still needs the
        // tunnel.
        let _interrupt = signal(SignalKind::interrupt()).during(&step)?;
        let mut terminate = signal(SignalKind::terminate()).during(&step)?;
        let mut hang_up = signal(SignalKind::hangup()).during(&step)?;
        let mut child = tokio::process::Command::new(program)
            .args(arguments)
            .env("KUBECONFIG", file.path())
            .spawn()
            .during(&step)?;
        loop {
            let passed_on = tokio::select! {
                status = child.wait() => return status.during(&step),
                _ = terminate.recv() => Signal::TERM,
                _ = hang_up.recv() => Signal::HUP,
            };
            if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
                kill_process(pid, passed_on).during(&step)?;
            }
        }
    }

    /// A tunnel could only show this as a closed connection.
    async fn check(&self) -> Result<()> {
        plugin::await_api_server(&self.tenant.place).await?;
        API.dial(&self.tenant.place).await.map(drop)
    }

    fn context_name(&self) -> String {
        let suffix = self.suffix.as_ref().map(|suffix| format!("-{suffix}"));
        format!(
            "podsyncer-{}{}",
            self.tenant.place.name,
            suffix.unwrap_or_default()
        )
    }

    fn pair(&self) -> Option<(String, String)> {
        self.kubeconfig
            .clone()
            .pair()
            .map(|pair| (pair.certificate, pair.key))
    }

    /// A new route, with a kubeconfig's `cluster` and `user` for it.
    fn tunnelled(&self) -> Result<(Route, Value, Value)> {
        let taken = contexts::ports(&self.tenant.place.host.own_kubeconfig)?;
        let is_free = |port: &u16| {
            !taken.contains(port) && TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()
        };
        let port = PORTS
            .map(|_| fastrand::u16(PORTS))
            .find(is_free)
            .ok_or_else(|| unmet!("no local port is free"))?;
        let route = Route {
            port,
            user: self.suffix.as_ref().and_then(|_| self.pair()),
            ..self.tenant.place.route()
        };
        let user = route.to_user(&program()?);
        Ok((route, self.cluster(&tunnel::url(port)), user))
    }
}

fn program() -> Result<String> {
    Ok(std::env::current_exe()
        .during("find this program's path")?
        .display()
        .to_string())
}
