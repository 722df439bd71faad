//! Traefik on the host, for one tenant's namespace.

use std::process::Command;

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::process::Process;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, wait};

pub struct Traefik {
    pub http: u16,
    pub https: u16,
    _process: Process,
}

impl Traefik {
    pub fn start(case: &Case, flags: &[String]) -> Result<Self> {
        let http = case.sandbox.port()?;
        let https = case.sandbox.port()?;
        let mut command = Command::new(case.sandbox.tool(&catalog::traefik())?.join("traefik"));
        command
            .env("KUBECONFIG", case.host.kubeconfig())
            .args(flags);
        command.args([
            "--global.checkNewVersion=false",
            "--log.level=INFO",
            "--providers.providersThrottleDuration=100ms",
        ]);
        command.arg(format!("--entryPoints.web.address=127.0.0.1:{http}"));
        command.args([
            format!("--entryPoints.websecure.address=127.0.0.1:{https}"),
            "--entryPoints.websecure.http.tls=true".into(),
        ]);
        Ok(Self {
            http,
            https,
            _process: case
                .sandbox
                .spawn(&format!("traefik-{}", case.namespace), &mut command)?,
        })
    }

    /// Waits for an answer, which is the body and then the status. With the file of a CA, it asks
    /// over TLS.
    #[track_caller]
    pub fn until_answer(
        &self,
        host: &str,
        authority: Option<&std::path::Path>,
        wanted: &str,
    ) -> Result<()> {
        let (scheme, port) = if authority.is_some() {
            ("https", self.https)
        } else {
            ("http", self.http)
        };
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "--max-time",
            "3",
            "--write-out",
            "%{http_code}",
            "--resolve",
        ]);
        curl.args([
            format!("{host}:{port}:127.0.0.1"),
            format!("{scheme}://{host}:{port}/"),
        ]);
        curl.args(
            authority
                .iter()
                .flat_map(|file| ["--cacert".as_ref(), file.as_os_str()]),
        );
        wait::until_contains(wanted, || curl.read()).map(drop)
    }
}
