//! The operator's policy for debug containers: the key `debug` of the configuration file.

use jiff::SignedDuration;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::or_empty;
use crate::Strings;

/// Linux's capabilities, as a container names them.
const CAPABILITIES: &str = "AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN DAC_OVERRIDE \
    DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE MKNOD NET_ADMIN \
    NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID SYSLOG SYS_ADMIN SYS_BOOT SYS_CHROOT \
    SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG WAKE_ALARM";

configuration! {
    /// The policy for ephemeral containers.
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
        /// How long a debug container may run, such as `8h`. By default there is no limit
        #[serde(deserialize_with = "optional_duration")]
        #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
        pub max_duration: Option<SignedDuration>,
        /// What to do about a debug container with a time limit that podsyncer may be unable to end: `warn` (the default), `refuse` or `evict`
        pub unstoppable: Unstoppable,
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
            max_duration: None,
            unstoppable: Unstoppable::Warn,
        }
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
        let unknown = self
            .allow_capabilities
            .iter()
            .find(|name| !CAPABILITIES.split(' ').any(|known| known == *name))?;
        Some(format!(
            "allowCapabilities: {unknown:?} is not a capability; write it like NET_ADMIN, without CAP_"
        ))
    }
}

/// Reads a debug container's time limit. The error says what is valid.
pub(crate) fn duration(text: &str) -> Result<SignedDuration, String> {
    let range = SignedDuration::from_secs(1)..=SignedDuration::from_hours(720);
    let duration = text
        .trim()
        .parse()
        .ok()
        .filter(|duration| range.contains(duration));
    duration.ok_or_else(|| {
        format!("{text:?} is not a duration from 1s to 720h, such as 90s, 30m or 1h30m")
    })
}

fn optional_duration<'a, D: Deserializer<'a>>(from: D) -> Result<Option<SignedDuration>, D::Error> {
    Option::<String>::deserialize(from)?
        .map(|text| duration(&text).map_err(D::Error::custom))
        .transpose()
}
