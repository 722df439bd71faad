//! Runs restic against one repository, with the tenant's credentials and no others.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use translate::json::Json;
use translate::volume_sync::PASSWORD;
use translate::volume_sync::protocol::{CREDENTIALS_DIRECTORY, Orders};

use super::Stop;

// restic's exit codes.
// https://restic.readthedocs.io/en/stable/075_scripting.html#exit-codes
pub const UNREADABLE_FILES: i32 = 3;
const NO_REPOSITORY: i32 = 10;
const LOCKED: i32 = 11;
pub const WRONG_PASSWORD: i32 = 12;

/// Pods' names differ, and restic groups snapshots by this.
pub const HOST: &str = "--host=podsyncer";
/// The tag of a snapshot until restic has said that it holds every file.
pub const INCOMPLETE: &str = "incomplete";

/// restic retries for a quarter of an hour. A store that can't even be opened is reported sooner.
/// <https://github.com/restic/restic/blob/v0.18.1/cmd/restic/global.go>
const FAILED_OPENS: usize = 3;
const OPEN_DEADLINE: Duration = Duration::from_secs(120);
const SKIPPED: [&str; 2] = ["failed to load snapshot", "could not load snapshots"];
/// How long restic gets to release its lock.
const TIDY_UP: Duration = Duration::from_secs(5);

/// The variables of the credentials Secret that are passed on.
const VARIABLES: [&str; 9] = [
    "AWS_",
    "AZURE_",
    "B2_",
    "GOOGLE_",
    "OS_",
    "ST_",
    "RESTIC_REST_",
    "HTTPS_PROXY",
    "HTTP_PROXY",
];
/// Without one of its variables, a back end would ask the node for the node's identity.
/// <https://github.com/restic/restic/blob/v0.18.1/internal/backend/s3/s3.go>
const IDENTITIES: [(&str, &[&str]); 3] = [
    (
        "s3:",
        &[
            "AWS_ACCESS_KEY_ID",
            "AWS_WEB_IDENTITY_TOKEN_FILE",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        ],
    ),
    (
        "gs:",
        &["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_ACCESS_TOKEN"],
    ),
    (
        "azure:",
        &[
            "AZURE_ACCOUNT_KEY",
            "AZURE_ACCOUNT_SAS",
            "AZURE_FEDERATED_TOKEN_FILE",
        ],
    ),
];

/// How a run of restic failed.
pub struct Failure {
    pub code: Option<i32>,
    pub cause: String,
}

impl From<Failure> for String {
    fn from(failure: Failure) -> Self {
        failure.cause
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self { code: None, cause }
    }
}

pub struct Snapshot {
    pub id: String,
    /// The id that it was made with, which outlasts a change of its tags.
    pub original: String,
    pub is_complete: bool,
    pub has_files: bool,
}

#[derive(Clone)]
pub struct Restic<'a> {
    pub orders: &'a Orders,
    /// Interrupts a run.
    pub stop: &'a Stop,
    /// The file that holds the password.
    pub password: PathBuf,
    /// When it last removed the repository's locks.
    pub broke_locks: Option<Instant>,
}

impl<'a> Restic<'a> {
    /// It has no password until [`super::keys::open`] has chosen one.
    pub fn new(orders: &'a Orders, stop: &'a Stop) -> Self {
        Self {
            orders,
            stop,
            password: PathBuf::new(),
            broke_locks: None,
        }
    }

    pub fn scratch(&self, name: &str) -> Result<PathBuf, String> {
        let directory = Path::new(&self.orders.scratch).join(name);
        fs::create_dir_all(&directory)
            .map_err(|error| format!("make {}: {error}", directory.display()))?;
        Ok(directory)
    }

    /// The snapshots, newest first; none if there is no repository yet. No lock can hold this up.
    pub fn snapshots(&self) -> Result<Option<Vec<Snapshot>>, Failure> {
        let listed = match self.supervise(
            self.command(&["snapshots", "--no-lock"])?,
            Some(OPEN_DEADLINE),
        ) {
            Err(Failure {
                code: Some(NO_REPOSITORY),
                ..
            }) => return Ok(None),
            listed => serde_json::from_str::<Value>(&listed?)
                .map_err(|error| format!("read restic's list: {error}"))?,
        };
        let mut entries: Vec<&Value> = listed.items().iter().collect();
        entries
            .sort_by_key(|entry| std::cmp::Reverse(entry["time"].text().parse::<Timestamp>().ok()));
        let snapshot = |entry: &Value| Snapshot {
            id: entry["id"].text().into(),
            original: entry["original"]
                .as_str()
                .unwrap_or(entry["id"].text())
                .into(),
            is_complete: !entry["tags"].items().contains(&INCOMPLETE.into()),
            has_files: entry["summary"]["total_files_processed"] != 0,
        };
        Ok(Some(entries.into_iter().map(snapshot).collect()))
    }

    /// What restic prints.
    pub fn run(&self, arguments: &[&str]) -> Result<String, Failure> {
        self.run_in(Path::new("/"), arguments)
    }

    fn run_in(&self, directory: &Path, arguments: &[&str]) -> Result<String, Failure> {
        let mut command = self.command(arguments)?;
        command.current_dir(directory);
        self.supervise(command, None)
    }

    /// A location has one writer, so a lock that stays is one that a killed pod left behind.
    pub fn run_past_locks(
        &mut self,
        directory: &Path,
        arguments: &[&str],
    ) -> Result<String, Failure> {
        let patiently = [arguments, &["--retry-lock=8s"]].concat();
        match self.run_in(directory, &patiently) {
            Err(Failure {
                code: Some(LOCKED), ..
            }) => {
                self.broke_locks = Some(Instant::now());
                self.run(&["unlock", "--remove-all"])?;
                self.run_in(directory, &patiently)
            }
            result => result,
        }
    }

    /// The Secrets are read each time, since they may have been corrected.
    fn command(&self, arguments: &[&str]) -> Result<Command, String> {
        let repository = &self.orders.repository;
        let password = &self.password;
        if fs::read(password)
            .unwrap_or_default()
            .trim_ascii()
            .is_empty()
        {
            return Err(format!(
                "the password Secret has nothing under the key {PASSWORD:?}"
            ));
        }
        let mut command = Command::new("restic");
        command
            .args(arguments)
            .args(["--json", "--quiet", "--repo", repository, "--password-file"])
            .arg(password);
        // The host may inject a cloud identity into every container, whether or not it is this
        // tenant's.
        let is_inherited =
            |name: &str| name == "PATH" || (self.orders.host_identity && is_passed(name));
        command
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)));
        command
            .env("RESTIC_CACHE_DIR", self.scratch("cache")?)
            .env("TMPDIR", self.scratch("tmp")?)
            .env("GOMAXPROCS", "2");
        for entry in fs::read_dir(CREDENTIALS_DIRECTORY)
            .into_iter()
            .flatten()
            .flatten()
        {
            match entry.file_name().to_string_lossy().as_ref() {
                "ca.crt" => command.arg("--cacert").arg(entry.path()),
                name @ "GOOGLE_APPLICATION_CREDENTIALS" => command.env(name, entry.path()),
                name if is_passed(name) => command.env(
                    name,
                    fs::read_to_string(entry.path())
                        .unwrap_or_default()
                        .trim_end(),
                ),
                _ => continue,
            };
        }
        let is_set = |wanted: &&str| {
            command
                .get_envs()
                .any(|(name, value)| name == *wanted && value.is_some_and(|it| !it.is_empty()))
        };
        match IDENTITIES
            .iter()
            .find(|(scheme, any)| repository.starts_with(scheme) && !any.iter().any(is_set))
        {
            Some(("s3:", _)) => drop(command.args(["--option", "s3.unsafe-anonymous-auth=true"])),
            Some((_, any)) => return Err(format!("the credentials Secret has no {}", any[0])),
            None => {}
        }
        Ok(command)
    }

    fn supervise(
        &self,
        mut command: Command,
        deadline: Option<Duration>,
    ) -> Result<String, Failure> {
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command
            .spawn()
            .map_err(|error| format!("run restic, which the helper image must hold: {error}"))?;
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        let (send, complaints) = mpsc::channel();
        let printed = thread::spawn(move || {
            let mut bytes = Vec::new();
            stdout.map(|mut stdout| stdout.read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).into_owned()
        });
        thread::spawn(move || {
            let lines = stderr
                .into_iter()
                .flat_map(|stderr| BufReader::new(stderr).split(b'\n'))
                .map_while(Result::ok);
            lines
                .map(|line| String::from_utf8_lossy(&line).into_owned())
                .try_for_each(|line| send.send(line))
        });

        let began = Instant::now();
        let mut said = VecDeque::new();
        let mut failed_opens = 0;
        loop {
            match complaints.recv_timeout(Duration::from_millis(100)) {
                Ok(line) => {
                    failed_opens += usize::from(line.starts_with("Stat(<config/>) returned error"));
                    said.truncate(20);
                    said.push_front(line);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            let cause = if self.stop.has_come() {
                "interrupted".into()
            } else if failed_opens >= FAILED_OPENS
                || deadline.is_some_and(|deadline| began.elapsed() > deadline)
            {
                format!(
                    "the store is unreachable: {}",
                    said.front().map_or("no answer".into(), |line| plain(line))
                )
            } else {
                continue;
            };
            interrupt(&mut child);
            return Err(cause.into());
        }
        let status = child
            .wait()
            .map_err(|error| format!("wait for restic: {error}"))?;
        match status.code() {
            // restic only warns of a snapshot that it can't read, and an older one would then pass
            // for the latest.
            // https://github.com/restic/restic/blob/v0.18.1/cmd/restic/find.go
            Some(0) => match said
                .iter()
                .find(|line| SKIPPED.iter().any(|warning| line.contains(warning)))
            {
                Some(line) => {
                    Err(format!("the repository can't be read whole: {}", plain(line)).into())
                }
                None => Ok(printed.join().unwrap_or_default()),
            },
            None => Err(format!("restic was killed ({status}); it may need more memory").into()),
            code => Err(Failure {
                code,
                cause: explain(code, said.make_contiguous()),
            }),
        }
    }
}

fn is_passed(variable: &str) -> bool {
    VARIABLES.iter().any(|prefix| variable.starts_with(prefix))
}

fn interrupt(child: &mut Child) {
    let _ = kill_process(Pid::from_child(child), Signal::INT);
    let began = Instant::now();
    while began.elapsed() < TIDY_UP && matches!(child.try_wait(), Ok(None)) {
        thread::sleep(Duration::from_millis(50));
    }
    let _ = child.kill().and_then(|()| child.wait());
}

/// The cause of a failure, from what restic `said`, last line first.
fn explain(code: Option<i32>, said: &[String]) -> String {
    let about_a_file = said
        .iter()
        .find(|line| line.contains(r#""message_type":"error""#))
        .map(|line| plain(line));
    match code {
        Some(WRONG_PASSWORD) => {
            "wrong password: the repository was made with another one; name it in passwordSecret"
                .into()
        }
        Some(UNREADABLE_FILES) => {
            format!(
                "some files could not be read, so the snapshot is incomplete: {}",
                about_a_file.unwrap_or_default()
            )
        }
        _ => about_a_file
            .or(said.first().map(|line| plain(line)))
            .unwrap_or("restic gave no cause".into()),
    }
}

/// One of restic's lines, without what differs each time that the same thing fails.
fn plain(line: &str) -> String {
    let json: Value = serde_json::from_str(line).unwrap_or_default();
    let message = json["error"]["message"]
        .as_str()
        .or(json["message"].as_str())
        .unwrap_or(line);
    let message = message
        .lines()
        .next()
        .unwrap_or_default()
        .trim_start_matches("Fatal: ");
    let retried = message
        .split_once(", retrying after ")
        .and_then(|(_, rest)| rest.split_once(": "));
    retried.map_or(message, |(_, cause)| cause).to_owned()
}
