//! Backs up a tenant's control plane: etcd's content, the keys and the release's values. It may keep running.

use std::io::{BufWriter, Seek, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use flate2::Compression;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::process::Command;
use translate::json::Json;
use translate::sleep::State;

use crate::archive::{Header, Reader, Writer};
use crate::error::{During, Result, require};
use crate::etcd::{self, Entry, Etcd};
use crate::etcd_pod;
use crate::helm::Record;
use crate::tenant::{Tenant, api_server_flag, container};
use crate::tunnel::API_SERVER;
use crate::wait::Wait;

/// A sleeping tenant can't wake while its etcd runs alone, so the host ends that if the backup is cut off.
const LONGEST_READ: Duration = Duration::from_secs(300);
/// restic's exit code for a repository that does not exist.
const NO_REPOSITORY: i32 = 10;

/// Writes a backup to a stream. Returns how many objects it holds.
pub async fn to_stream(tenant: &Tenant, out: impl Write) -> Result<usize> {
    write(tenant, out, Compression::default()).await
}

/// Writes a backup to a file of mode 0600. An earlier backup there is replaced only by a whole one.
pub async fn to_file(tenant: &Tenant, path: &Path) -> Result<usize> {
    let step = format!("write {}", path.display());
    let is_replaceable =
        path.metadata().map_or(true, |found| found.is_file() && (found.len() == 0 || Reader::open(path).is_ok()));
    require!(is_replaceable, "{} exists and is not a podsyncer backup, so it was left as it is", path.display());
    let absolute = path.canonicalize().or_else(|_| std::path::absolute(path)).during(&step)?;
    let file = NamedTempFile::new_in(absolute.parent().unwrap_or(&absolute)).during(&step)?;
    let count = to_stream(tenant, file.as_file()).await?;
    file.as_file().sync_all().during(&step)?;
    file.persist(&absolute).during(&step).map(|_| count)
}

/// Adds a backup to the restic repository that the environment names, which is created if need be. Then it forgets
/// all but the `keep` latest backups of this tenant.
pub async fn to_restic(tenant: &Tenant, keep: u32) -> Result<usize> {
    let (place, mut file) = (&tenant.place, tempfile::tempfile().during("create a temporary file")?);
    // restic compresses, and finds more in common between two backups if we don't.
    let count = write(tenant, &file, Compression::none()).await?;
    file.rewind().during("read the temporary file")?;

    let probe = Command::new("restic").args(["cat", "config", "--no-lock"]).stdin(Stdio::null()).output().await;
    if probe.during("run restic, which must be on your PATH")?.status.code() == Some(NO_REPOSITORY) {
        restic(&["init"], Stdio::null()).await?;
    }
    // A Job that was killed leaves its lock behind. This removes only stale ones.
    restic(&["unlock"], Stdio::null()).await?;
    let (host, name) =
        (format!("--host={}.{}", place.name, place.namespace), format!("--stdin-filename={}.backup", place.name));
    restic(&["backup", &host, "--tag=podsyncer", "--stdin", &name], file.into()).await?;
    restic(&["forget", &host, "--tag=podsyncer", &format!("--keep-last={keep}"), "--prune"], Stdio::null()).await?;
    Ok(count)
}

async fn restic(arguments: &[&str], input: Stdio) -> Result<()> {
    let mut command = Command::new("restic");
    let status = command.args(["--no-cache", "--retry-lock=10m"]).args(arguments).stdin(input).status().await;
    let status = status.during("run restic")?;
    require!(status.success(), "restic {} failed with {status}", arguments[0]);
    Ok(())
}

async fn write(tenant: &Tenant, out: impl Write, compression: Compression) -> Result<usize> {
    tenant.require_no_restore()?;
    let (place, control_plane) = (&tenant.place, tenant.control_plane()?);
    let records = Record::all(place).await?;
    let header = Header {
        taken: Timestamp::now(),
        name: place.name.clone(),
        namespace: place.namespace.clone(),
        host: place.host_id().await,
        service_range: api_server_flag(control_plane, "--service-cluster-ip-range").unwrap_or_default().into(),
        api_server_image: container(control_plane, API_SERVER.container)["image"].text().into(),
        values: records.iter().rfind(|it| it.status() == "deployed").map_or(Value::Null, |it| it.values().clone()),
        authority: tenant.keys().authority().await?.0,
    };
    let (mut writer, mut count) = (Writer::new(BufWriter::new(out), &header, compression)?, 0);
    visit(tenant, |entry| writer.line(&entry).map(|()| count += 1)).await?;
    require!(count > 0, "{}'s etcd is empty", place.name);
    writer.finish().map(|()| count)
}

/// Visits etcd's content. A sleeping tenant stays asleep.
async fn visit(tenant: &Tenant, each: impl FnMut(Entry) -> Result<()>) -> Result<()> {
    if !tenant.sleep_state().lacks_api() {
        return Etcd::open(tenant, etcd::LIVE).await?.visit(each).await;
    }
    let (place, mut wait) = (&tenant.place, Wait::new(&tenant.place, LONGEST_READ));
    let pods = place.objects::<Pod>();
    // It may be woken at any moment.
    let own_pod = async || {
        let now = Tenant::get(place).await?;
        now.require_no_restore()?;
        if now.sleep_state() != State::Asleep {
            return Etcd::open(tenant, etcd::LIVE).await.map(|_| None);
        }
        require!(pods.list_metadata(&place.selector("control-plane")).await?.is_empty(), "it is still stopping");
        etcd_pod::create(tenant, Some(LONGEST_READ)).await.map(Some)
    };
    let Some(pod) = wait.until("the control plane", own_pod).await? else {
        return Etcd::open(tenant, etcd::LIVE).await?.visit(each).await;
    };
    let read = async { etcd_pod::open(tenant, &mut wait).await?.visit(each).await }.await;
    read.and(pods.delete(&pod, None).await)
}
