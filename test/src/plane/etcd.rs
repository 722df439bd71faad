//! The etcd of one control plane, with a backup to go back to.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result};
use rustix::process::Signal;

use crate::command::Run;
use crate::http::Client;
use crate::process::Process;
use crate::tools::catalog;
use crate::{Sandbox, lock};

pub struct Etcd {
    pub url: String,
    sandbox: &'static Sandbox,
    name: String,
    data: PathBuf,
    ports: [u16; 2],
    process: Mutex<Option<Process>>,
}

impl Etcd {
    pub fn start(sandbox: &'static Sandbox, name: &str, directory: &Path) -> Result<Self> {
        let ports = [sandbox.port()?, sandbox.port()?];
        let url = format!("http://127.0.0.1:{}", ports[0]);
        let name = format!("{name}-etcd");
        let etcd = Self {
            url,
            sandbox,
            name,
            data: directory.join("etcd"),
            ports,
            process: Mutex::new(None),
        };
        etcd.run().map(|()| etcd)
    }

    fn run(&self) -> Result<()> {
        let process = self.spawn()?;
        let client = Client::local(self.ports[0])?;
        process.until_up(&self.name, || client.get("/health").map(drop))?;
        *lock(&self.process) = Some(process);
        Ok(())
    }

    /// Starts it again, and does not wait for it.
    pub fn launch(&self) -> Result<()> {
        *lock(&self.process) = Some(self.spawn()?);
        Ok(())
    }

    fn spawn(&self) -> Result<Process> {
        let mut command = Command::new(self.sandbox.tool(&catalog::etcd())?.join("etcd"));
        command.arg("--data-dir").arg(&self.data).arg(format!(
            "--listen-peer-urls=http://127.0.0.1:{}",
            self.ports[1]
        ));
        command.args([
            "--listen-client-urls",
            &self.url,
            "--advertise-client-urls",
            &self.url,
            // As in the chart. Each start waits for an election.
            "--election-timeout=500",
        ]);
        self.sandbox.spawn(&self.name, &mut command)
    }

    pub fn kill(&self) {
        lock(&self.process).take();
    }

    /// Copies the files while the process is frozen, which leaves them as a crash would.
    pub fn back_up(&self) -> Result<()> {
        let process = lock(&self.process);
        let process = process.as_ref().context("etcd is not running")?;
        process.signal(Signal::STOP)?;
        let copied = Command::new("cp")
            .arg("--archive")
            .arg(&self.data)
            .arg(self.data.with_extension("backup"))
            .complete();
        process.signal(Signal::CONT).and(copied)
    }

    pub fn restore(&self) -> Result<()> {
        self.kill();
        fs::remove_dir_all(&self.data)?;
        fs::rename(self.data.with_extension("backup"), &self.data)?;
        self.run()
    }
}
