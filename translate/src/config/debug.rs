//! The operator's policy for debug containers: the key `debug` of the configuration file.

use jiff::SignedDuration;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::or_empty;
use crate::{Strings, duration, quantity};

/// Linux's capabilities, as a container names them.
const CAPABILITIES: &str = "AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN DAC_OVERRIDE \
    DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE MKNOD NET_ADMIN \
    NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID SYSLOG SYS_ADMIN SYS_BOOT SYS_CHROOT \
    SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM";

configuration! {
    /// The policy for debugging.
    #[expect(clippy::struct_excessive_bools, reason = "they are independent switches")]
    #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
    pub struct DebugPolicy {
        /// The images that a debug container may use, where `*` stands for any text. If empty, any image
        #[serde(deserialize_with = "or_empty")]
        pub allow_images: Vec<String>,
        /// Capabilities that a debug container may add, whatever the pod security level
        #[serde(deserialize_with = "or_empty")]
        pub allow_capabilities: Vec<String>,
        /// Short names for images, to use with `--image`. These images are always allowed
        #[serde(deserialize_with = "or_empty")]
        pub images: Strings,
        /// Whether a debug container may use `PODSYNCER_INHERIT`. The default is true
        pub inherit: bool,
        /// Whether exec and `kubectl cp` get a shell and tools in an image that has none. The default is true
        pub lend_shell: bool,
        /// Whether a copy may use `PODSYNCER_HOLD`. The default is true
        pub hold: bool,
        /// Whether the first attach gets what the container wrote before. The default is true
        pub replay: bool,
        /// Whether a session is told of its time limit, and why it ends. The default is true
        pub notices: bool,
        /// Whether the annotations of a pod or a namespace supply a debug container's options. The default is true
        pub annotations: bool,
        /// `PODSYNCER_INHERIT` for a debug container that nothing else gives one
        pub default_inherit: Option<String>,
        /// `PODSYNCER_TTL` for a debug container that nothing else gives one
        #[serde(deserialize_with = "optional_duration")]
        #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
        pub default_ttl: Option<SignedDuration>,
        /// How long an interactive debug container may run with nobody attached, or `none`. The default is `1h`
        #[serde(deserialize_with = "optional_duration")]
        #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
        pub max_unattended: Option<SignedDuration>,
        /// Records what each session showed. By default none is recorded
        pub recording: Option<Recording>,
        /// How long a debug container or a copy may run, such as `8h`. By default there is no limit
        #[serde(deserialize_with = "optional_duration")]
        #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
        pub max_duration: Option<SignedDuration>,
        /// What to do about a debug container with a time limit that podsyncer may be unable to end: `warn` (the default), `refuse` or `evict`
        pub unstoppable: Unstoppable,
    }

    /// Where sessions are recorded, and within which limits.
    #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
    pub struct Recording {
        /// A folder that is mounted in the syncer
        pub directory: String,
        /// Whether a session that can't be recorded is refused, or ended. The default is false
        pub required: bool,
        /// The most that the folder may hold. Nothing is deleted to make room. The default is `1Gi`
        pub max_size: String,
        /// The most that one session may take. The default is `128Mi`
        pub max_session_size: String,
        /// How long a recording is kept, or `none` to delete none. The default is `30d`
        #[serde(deserialize_with = "optional_duration")]
        #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
        pub max_age: Option<SignedDuration>,
    }

    /// What to do about a debug container that may outlive its time limit.
    #[derive(Copy, PartialEq, Eq)]
    #[serde(rename_all = "lowercase")]
    pub enum Unstoppable {
        /// Accept it with a warning, and leave it running if it does not end.
        Warn,
        /// Refuse it.
        Refuse,
        /// Accept it with a warning, and evict its pod if it does not end.
        Evict,
    }
}

impl Default for DebugPolicy {
    fn default() -> Self {
        Self {
            allow_images: Vec::new(),
            allow_capabilities: Vec::new(),
            images: Strings::new(),
            inherit: true,
            lend_shell: true,
            hold: true,
            replay: true,
            notices: true,
            annotations: true,
            default_inherit: None,
            default_ttl: None,
            max_unattended: Some(SignedDuration::from_hours(1)),
            recording: None,
            max_duration: None,
            unstoppable: Unstoppable::Warn,
        }
    }
}

impl Default for Recording {
    fn default() -> Self {
        Self {
            directory: String::new(),
            required: false,
            max_size: "1Gi".into(),
            max_session_size: "128Mi".into(),
            max_age: Some(SignedDuration::from_hours(30 * 24)),
        }
    }
}

impl Recording {
    /// The limits in bytes, for the folder and for one session.
    pub fn limits(&self) -> [u64; 2] {
        [&self.max_size, &self.max_session_size].map(|it| quantity::count(&it.as_str().into(), 1.0))
    }

    fn fault(&self) -> Option<String> {
        let mut sizes = [&self.max_size, &self.max_session_size].into_iter();
        let size = sizes.find(|it| !quantity::is_positive(it));
        let fault = size.map(|it| format!("recording: {it:?} is not a size, such as 500Mi"));
        fault.or_else(|| {
            let fault = "recording: give a directory";
            self.directory.is_empty().then(|| fault.into())
        })
    }
}

impl DebugPolicy {
    /// What is wrong with the first value that could never take effect.
    pub(super) fn fault(&self) -> Option<String> {
        let is_image = |text: &&String| {
            !text.is_empty() && !text.contains(char::is_whitespace) && !text.contains("//")
        };
        let mut images = self
            .allow_images
            .iter()
            .chain(self.images.keys())
            .chain(self.images.values());
        if let Some(image) = images.find(|image| !is_image(image)) {
            return Some(format!("{image:?} is not the name of an image"));
        }
        if let Some(Err(cause)) = self.default_inherit.as_deref().map(parts) {
            return Some(format!("defaultInherit: {cause}"));
        } else if self.default_inherit.is_some() && !self.inherit {
            return Some("defaultInherit has no effect with inherit: false".into());
        } else if let Some(fault) = self.recording.as_ref().and_then(Recording::fault) {
            return Some(fault);
        }
        let unknown = self
            .allow_capabilities
            .iter()
            .find(|name| !CAPABILITIES.split(' ').any(|known| known == *name))?;
        Some(format!(
            "allowCapabilities: {unknown:?} is not a capability; write it like NET_ADMIN, without CAP_"
        ))
    }
}

/// Reads what a debug container is to inherit. The result may include `all`.
pub(crate) fn parts(value: &str) -> Result<Vec<String>, String> {
    let parts = value.split(',').map(|part| part.trim().to_lowercase());
    let parts: Vec<String> = parts.collect();
    let is_part = |it: &String| ["all", "env", "mounts", "user"].contains(&it.as_str());
    if parts == ["none"] {
        Ok(Vec::new())
    } else if parts.iter().all(is_part) {
        Ok(parts)
    } else {
        Err(format!(
            "{value:?} is not valid; use none, all, or any of env, mounts and user with commas between"
        ))
    }
}

/// Reads a time limit, which may be `none`. The error says what is valid.
pub(crate) fn limit(text: &str) -> Result<Option<SignedDuration>, String> {
    if text.trim().eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    duration::parse(text)
        .map(Some)
        .ok_or_else(|| format!("{text:?} is not {}", duration::VALID))
}

fn optional_duration<'a, D: Deserializer<'a>>(from: D) -> Result<Option<SignedDuration>, D::Error> {
    let text = Option::<String>::deserialize(from)?;
    text.map_or(Ok(None), |text| limit(&text).map_err(D::Error::custom))
}
