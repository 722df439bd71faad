//! Backs up a tenant: etcd's content, the keys, the release's values and the claims' data. It may
//! keep running.

mod restic;
mod volumes;

use std::ffi::OsString;
use std::fmt;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use indicatif::HumanBytes;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use tempfile::NamedTempFile;
use translate::json::Json;
use translate::sleep::State;

use crate::archive::{Header, Reader, Writer};
use crate::error::{During, Result, require};
use crate::etcd::{self, Entry, Etcd};
use crate::helm::Record;
use crate::interrupt::interruptible;
use crate::tenant::{Tenant, api_server_flag, container};
use crate::tunnel::API_SERVER;
use crate::wait::Wait;
use crate::{etcd_pod, sleep};

/// A sleeping tenant can't wake while its etcd runs alone, so the host ends that if the backup is
/// cut off.
const LONGEST_READ: Duration = Duration::from_secs(300);
const BUFFER: usize = 1 << 18;

/// How a backup is made.
pub struct Options {
    /// Whether the claims' data is included.
    pub volumes: bool,
    /// Whether the tenant runs meanwhile.
    pub consistency: Consistency,
    /// restic compresses, and finds more in common between two backups if we don't.
    pub compresses: bool,
    /// How long each step may take, apart from copying.
    pub limit: Duration,
}

/// Whether a volume may change while it is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consistency {
    /// It may. The tenant stays as it is, awake or asleep.
    Live,
    /// It may not. A tenant that is awake sleeps for the backup.
    Asleep {
        /// As for [`sleep::sleep`].
        force: bool,
    },
}

/// What a backup holds, besides the keys and the values.
pub struct Contents {
    pub(crate) objects: usize,
    /// The size of each.
    pub(crate) volumes: Vec<u64>,
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = HumanBytes(self.volumes.iter().sum());
        match self.volumes.len() {
            0 => f.write_str("no volume")?,
            1 => write!(f, "1 volume ({size})")?,
            count => write!(f, "{count} volumes ({size})")?,
        }
        write!(f, " and {} objects", self.objects)
    }
}

/// Writes a backup to a file of mode 0600. An earlier backup there is replaced only by a whole one.
pub async fn to_file(tenant: &Tenant, path: &Path, options: &Options) -> Result<Contents> {
    let step = format!("write {}", path.display());
    let is_replaceable = path.metadata().map_or(true, |found| {
        found.is_file() && (found.len() == 0 || Reader::open(path).is_ok())
    });
    require!(
        is_replaceable,
        "{} exists and is not a podsyncer backup, so it was left as it is",
        path.display()
    );
    let absolute = path
        .canonicalize()
        .or_else(|_| std::path::absolute(path))
        .during(&step)?;
    let file = NamedTempFile::new_in(absolute.parent().unwrap_or(&absolute)).during(&step)?;
    let contents = to_stream(tenant, file.as_file(), options).await?;
    file.as_file().sync_all().during(&step)?;
    file.persist(&absolute).during(&step).map(|_| contents)
}

/// Has restic run `command`, which writes a backup with these options, and keep this tenant's
/// `keep` latest.
pub async fn to_restic(
    tenant: &Tenant,
    command: &[OsString],
    keep: u32,
    options: &Options,
) -> Result<()> {
    let saved = interruptible(restic::save(&tenant.place, command, keep)).await;
    // restic kills the command when it is stopped, so that one may not get to wake the tenant.
    if saved.is_err()
        && options.consistency != Consistency::Live
        && tenant.sleep_state() != State::Asleep
    {
        sleep::begin_waking(tenant).await?;
    }
    saved
}

/// Writes a backup to a stream.
pub async fn to_stream(tenant: &Tenant, out: impl Write, options: &Options) -> Result<Contents> {
    tenant.require_no_restore()?;
    let force = match options.consistency {
        Consistency::Asleep { force } if tenant.sleep_state() != State::Asleep => force,
        _ => return write(tenant, out, options).await,
    };
    let written = async {
        interruptible(sleep::sleep(tenant, force, options.limit)).await?;
        write(&Tenant::get(&tenant.place).await?, out, options).await
    };
    let written = written.await;
    sleep::begin_waking(tenant).await?;
    let contents = written?;
    // The backup is good, however the waking goes.
    if let Err(error) =
        interruptible(Wait::new(&tenant.place, options.limit).for_control_plane(tenant)).await
    {
        tenant
            .place
            .say(format!("{} is not awake yet: {error}", tenant.place.name));
    }
    Ok(contents)
}

async fn write(tenant: &Tenant, out: impl Write, options: &Options) -> Result<Contents> {
    let place = &tenant.place;
    let mut writer = Writer::new(
        BufWriter::with_capacity(BUFFER, out),
        &header(tenant).await?,
        options.compresses,
    )?;
    let mut objects = 0;
    visit(tenant, |entry| writer.line(&entry).map(|()| objects += 1)).await?;
    require!(objects > 0, "{}'s etcd is empty", place.name);

    let mut writer = writer.volumes()?;
    let volumes = if options.volumes {
        volumes::save(tenant, &mut writer, options.limit).await?
    } else {
        Vec::new()
    };
    let now = Tenant::get(place).await?;
    now.require_no_restore()?;
    if options.consistency != Consistency::Live {
        // Waking changes the replicas, and so the generation.
        let [before, after] =
            [tenant.control_plane()?, now.control_plane()?].map(|it| &it["metadata"]["generation"]);
        require!(
            before == after,
            "a request woke {} during the backup, so its volumes may have changed",
            place.name
        );
    }
    writer.finish().map(|()| Contents { objects, volumes })
}

async fn header(tenant: &Tenant) -> Result<Header> {
    let place = &tenant.place;
    let control_plane = tenant.control_plane()?;
    let records = Record::all(place).await?;
    let deployed = records.iter().rfind(|it| it.status() == "deployed");
    if deployed.is_none() {
        place.say(format!(
            "The backup will hold no chart values, since Helm has no record of a deployed release in the namespace {}. \
             To restore it into a new release, pass them with -f",
            place.namespace
        ));
    }
    Ok(Header {
        taken: Timestamp::now(),
        name: place.name.clone(),
        namespace: place.namespace.clone(),
        host: place.host_id().await,
        service_range: api_server_flag(control_plane, "--service-cluster-ip-range")
            .unwrap_or_default()
            .into(),
        api_server_image: container(control_plane, API_SERVER.container)["image"]
            .text()
            .into(),
        etcd_prefix: Some(etcd::prefix(control_plane).into()),
        values: deployed.map_or(Value::Null, |it| it.values().clone()),
        authority: tenant.keys().authority().await?.0,
    })
}

/// Visits etcd's content. A sleeping tenant stays asleep.
async fn visit(tenant: &Tenant, each: impl FnMut(Entry) -> Result<()>) -> Result<()> {
    if !tenant.sleep_state().lacks_api() {
        return Etcd::live(tenant).await?.visit(each).await;
    }
    let place = &tenant.place;
    let mut wait = Wait::new(&tenant.place, LONGEST_READ);
    let pods = place.objects::<Pod>();
    // It may be woken at any moment.
    let own_pod = async || {
        let now = Tenant::get(place).await?;
        now.require_no_restore()?;
        if now.sleep_state() != State::Asleep {
            return Etcd::open(tenant, etcd::LIVE).await.map(|_| None);
        }
        require!(
            pods.list_metadata(&place.selector("control-plane"))
                .await?
                .is_empty(),
            "it is still stopping"
        );
        etcd_pod::create(tenant, Some(LONGEST_READ)).await.map(Some)
    };
    let Some(pod) = wait.until("the control plane", own_pod).await? else {
        return Etcd::live(tenant).await?.visit(each).await;
    };
    let read =
        interruptible(async { etcd_pod::open(tenant, &mut wait).await?.visit(each).await }).await;
    read.and(pods.delete(&pod, None).await)
}
