//! An S3 server for one test, and plain restic to look into it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use podsyncer_lab::command::Run;
use podsyncer_lab::objects::{Fields, named};
use podsyncer_lab::process::Process;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, Sandbox, wait};
use serde_json::{Value, json};

pub const DEFINITION: &str = "volumesyncs/notes";
pub const PASSWORD: &str = "correct horse";

pub struct Store {
    /// The files of the one bucket.
    pub bucket: PathBuf,
    sandbox: &'static Sandbox,
    address: String,
    is_append_only: bool,
    server: Option<Process>,
}

impl Store {
    /// Starts the server, and gives the namespace the Secrets `store` and `password`.
    pub fn start(case: &Case) -> Result<Self> {
        let sandbox = case.sandbox;
        let bucket = case
            .sandbox
            .state(&format!("store-{}/backups", case.namespace))?;
        let mut store = Self {
            bucket,
            sandbox,
            address: sandbox.socket()?.to_string(),
            is_append_only: false,
            server: None,
        };
        store.serve()?;
        case.create("secrets", &Self::credentials())?;
        case.create(
            "secrets",
            &named("password", json!({"stringData": {"password": PASSWORD}})),
        )?;
        Ok(store)
    }

    pub fn credentials() -> Value {
        named(
            "store",
            json!({"stringData": {"AWS_ACCESS_KEY_ID": "tenant", "AWS_SECRET_ACCESS_KEY": "tenants-key\n"}}),
        )
    }

    /// Other keys that the store takes, as a patch of that Secret.
    pub fn earlier_credentials() -> Value {
        json!({"stringData": {"AWS_ACCESS_KEY_ID": "retired", "AWS_SECRET_ACCESS_KEY": "retired-key"}})
    }

    pub fn serve(&mut self) -> Result<()> {
        let mut command = Command::new(self.sandbox.tool(&catalog::rclone())?.join("rclone"));
        let protocol = if self.is_append_only {
            ["restic", "--append-only"]
        } else {
            ["s3", "--auth-key=tenant,tenants-key"]
        };
        let rotated = (!self.is_append_only).then_some("--auth-key=retired,retired-key");
        command.arg("serve").args(protocol).args(rotated).args([
            "--config=",
            "--addr",
            &self.address,
        ]);
        let server = self
            .sandbox
            .spawn("store", command.arg(self.bucket.join("..")))?;
        server.until_up("the store", || {
            Ok(std::net::TcpStream::connect(&self.address).map(drop)?)
        })?;
        self.server = Some(server);
        Ok(())
    }

    /// Serves the same files by restic's own protocol, and lets no client delete one.
    pub fn make_append_only(&mut self) -> Result<()> {
        self.stop();
        self.is_append_only = true;
        self.serve()
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    pub fn repository(&self, name: &str) -> String {
        format!(
            "{}:http://{}/backups/{name}",
            if self.is_append_only { "rest" } else { "s3" },
            self.address
        )
    }

    /// The definition `notes`, with `more` merged into its spec.
    pub fn definition(&self, more: &Value) -> Value {
        let spec = json!({
            "podSelector": {"matchLabels": {"app": "notes"}}, "volume": "data", "repository": self.repository("{pod}"),
            "credentialsSecret": "store", "passwordSecret": "password",
        });
        definition(spec.with(more.clone()))
    }

    /// Makes or replaces that definition.
    pub fn define(&self, case: &Case, more: &Value) -> Result<Value> {
        if case.api.find(&case.path(DEFINITION))?.is_none() {
            return case.create("volumesyncs", &self.definition(more));
        }
        case.patch(
            DEFINITION,
            &json!([{"op": "add", "path": "/spec", "value": self.definition(more)["spec"]}]),
        )
    }

    pub fn restic(&self, name: &str, arguments: &[&str]) -> Result<Command> {
        let mut command = Command::new(self.sandbox.tool(&catalog::restic())?.join("restic"));
        command
            .args(["--no-cache", "--repo", &self.repository(name)])
            .args(arguments)
            .env("RESTIC_PASSWORD", PASSWORD);
        command.envs([
            ("AWS_ACCESS_KEY_ID", "tenant"),
            ("AWS_SECRET_ACCESS_KEY", "tenants-key"),
        ]);
        Ok(command)
    }

    /// Backs up files, each holding its own name, as a user would by hand.
    pub fn seed(&self, name: &str, files: &[&str]) -> Result<()> {
        let directory = self.bucket.with_file_name(format!(".seed-{name}"));
        std::fs::create_dir(&directory)?;
        files
            .iter()
            .try_for_each(|file| std::fs::write(directory.join(file), file))?;
        self.restic(name, &["init"])?.read()?;
        self.restic(name, &["backup", "."])?
            .current_dir(directory)
            .read()
            .map(drop)
    }

    /// Oldest first.
    pub fn snapshots(&self, name: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_str(
            &self
                .restic(name, &["snapshots", "--json", "--no-lock"])?
                .read()?,
        )?)
    }

    /// The paths in the latest whole snapshot.
    pub fn files(&self, name: &str) -> Result<String> {
        let listing = self
            .restic(name, &["ls", "latest", "--tag=", "--no-lock"])?
            .read()?;
        Ok(listing
            .lines()
            .filter(|line| line.starts_with('/'))
            .collect::<Vec<_>>()
            .join(" "))
    }
}

pub fn definition(spec: Value) -> Value {
    named(
        "notes",
        json!({"apiVersion": "podsyncer.dev/v1alpha1", "kind": "VolumeSync"}),
    )
    .with_spec(spec)
}

pub fn decode(value: &Value) -> Result<String> {
    Ok(String::from_utf8(STANDARD.decode(value.text())?)?)
}

/// The definition's status for the repository with this name.
pub fn location(case: &Case, name: &str) -> Result<Value> {
    let definition = case.get(DEFINITION)?;
    let mut all = definition["status"]["locations"].items().iter();
    Ok(all
        .find(|it| it["repository"].text().ends_with(&format!("/{name}")))
        .cloned()
        .unwrap_or_default())
}

#[track_caller]
pub fn until_location(case: &Case, name: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
    wait::retry(&format!("the status of {name}"), || {
        let found = location(case, name)?;
        ensure!(check(&found), "it is still {found}");
        Ok(found)
    })
}
