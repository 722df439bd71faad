//! Recordings of what sessions showed, as asciicast files in one folder. Input is never recorded.
//! <https://docs.asciinema.org/manual/asciicast/v2/>
//!
//! The folder may be on a network, so no call to it runs on the syncer's own thread. Nothing is
//! deleted to make room: a tenant could otherwise flood the record of a session out.

mod cast;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use engine::{Metrics, clock};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::warn;
use translate::config::debug::Recording;

pub(crate) use self::cast::Cast;

const EXTENSION: &str = "cast";
/// A file's name begins with the time in this form.
const TIME: &str = "%Y%m%d-%H%M%S";
/// What even an empty file takes.
const BLOCK: u64 = 4096;
/// How often the folder is measured. Another replica may write to it too.
const SURVEY: Duration = Duration::from_secs(60);

/// Whose session it was, and where.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Subject {
    /// `exec`, `attach`, or `log` for a debug container's.
    pub action: String,
    /// As `namespace/name`.
    pub pod: String,
    /// The container's name.
    pub container: String,
    /// The command of the exec, or else of the container.
    pub command: Vec<String>,
    /// The tenant's user, if known.
    pub user: Option<String>,
}

/// A file's first line.
#[derive(Deserialize, Serialize)]
struct Header {
    version: u8,
    width: u16,
    height: u16,
    timestamp: i64,
    podsyncer: Subject,
}

/// One recording in a folder.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    /// Its file's name, without the extension.
    pub id: String,
    /// When it began.
    pub started_at: Timestamp,
    /// The size of its file.
    pub bytes: u64,
    /// What it is of.
    #[serde(flatten)]
    pub subject: Subject,
}

/// The recording's ID, if a file is named as podsyncer names one.
fn id_of(path: &Path) -> Option<&str> {
    let id = path.file_stem()?.to_str()?;
    let (time, _) = id.rsplit_once('-')?;
    let is_ours = path.extension()? == EXTENSION && jiff::fmt::strtime::parse(TIME, time).is_ok();
    is_ours.then_some(id)
}

/// The file of the recording with this ID.
pub fn file(directory: &Path, id: &str) -> PathBuf {
    directory.join(format!("{id}.{EXTENSION}"))
}

/// The recordings in a folder, oldest first.
pub fn list(directory: &Path) -> io::Result<Vec<Listed>> {
    let read = |path: PathBuf| {
        let id = id_of(&path)?.to_owned();
        let file = File::open(&path).ok()?;
        let line = BufReader::new(&file).lines().next()?.ok()?;
        let header: Header = serde_json::from_str(&line).ok()?;
        Some(Listed {
            id,
            started_at: Timestamp::from_second(header.timestamp).ok()?,
            bytes: file.metadata().ok()?.len(),
            subject: header.podsyncer,
        })
    };
    let entries = fs::read_dir(directory)?.flatten();
    let mut all: Vec<Listed> = entries.filter_map(|entry| read(entry.path())).collect();
    all.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(all)
}

/// The folder, as the syncer writes to it.
pub(crate) struct Recordings {
    policy: Recording,
    /// The limits in bytes, for the folder and for one file.
    limits: [u64; 2],
    used: AtomicU64,
    metrics: Arc<Metrics>,
}

impl Recordings {
    /// Fails if the folder takes no files, so that a mistake stops the start.
    pub fn open(policy: &Recording, metrics: Arc<Metrics>) -> io::Result<Arc<Self>> {
        let trial = Path::new(&policy.directory).join(format!(".trial-{:08x}", fastrand::u32(..)));
        File::create_new(&trial).and_then(|_| fs::remove_file(&trial))?;
        let this = Arc::new(Self {
            policy: policy.clone(),
            limits: policy.limits(),
            used: AtomicU64::default(),
            metrics,
        });
        this.survey()?;
        Ok(this)
    }

    /// Deletes what is too old and measures the rest, for ever.
    pub async fn keep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SURVEY).await;
            let this = self.clone();
            if let Err(error) = blocking(move || this.survey()).await {
                warn!(%error, "could not look at the recordings");
            }
        }
    }

    fn survey(&self) -> io::Result<()> {
        let mut used = 0;
        for entry in fs::read_dir(&self.policy.directory)?.flatten() {
            let path = entry.path();
            let Some(found) = id_of(&path).and(entry.metadata().ok()) else {
                continue;
            };
            let age = found.modified()?.elapsed().unwrap_or_default();
            let is_old = self
                .policy
                .max_age
                .is_some_and(|most| age > most.unsigned_abs());
            if !is_old || fs::remove_file(&path).is_err() {
                used += found.len().max(BLOCK);
            }
        }
        self.used.store(used, Ordering::Relaxed);
        Ok(())
    }

    fn reserve(&self, bytes: u64) -> io::Result<()> {
        let add = |used: u64| Some(used + bytes).filter(|it| *it <= self.limits[0]);
        let reserved = self
            .used
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        reserved
            .map(drop)
            .map_err(|_| io::Error::other("the folder has reached its maxSize"))
    }

    /// Begins a recording; none if that fails and none is required. The error is for the user.
    pub async fn start(self: &Arc<Self>, subject: Subject) -> Result<Option<Cast>, String> {
        let this = self.clone();
        let now = clock::now();
        let id = format!("{}-{:08x}", now.strftime(TIME), fastrand::u32(..));
        let header = Header {
            version: 2,
            width: 80,
            height: 24,
            timestamp: now.as_second(),
            podsyncer: subject,
        };
        match blocking(move || Cast::create(this, id, header)).await {
            Ok(cast) => Ok(Some(cast)),
            Err(error) => self.failed(&error).map(|()| None),
        }
    }

    /// Tells the operator. Fails if the session may not go on unrecorded.
    fn failed(&self, error: &io::Error) -> Result<(), String> {
        warn!(%error, "could not record a session");
        self.metrics.error("recording");
        if self.policy.required {
            return Err(format!(
                "the operator requires a recording of each session, and it failed: {error}"
            ));
        }
        Ok(())
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
