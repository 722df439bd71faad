//! Why something that the tenant asked for was not done.

/// A cause that is shown to the tenant, so it holds virtual names only.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// The reason of the event and of the condition; one of the constants below if a pod's status
    /// is to show it.
    pub reason: &'static str,
    /// What was refused, and why.
    pub message: String,
}

impl Refusal {
    /// The operator's policy forbids it.
    pub const POLICY: &str = "PolicyRefused";
    /// It can't be expressed on this host.
    pub const UNSUPPORTED: &str = "Unsupported";
    /// The host's API server said no.
    pub const HOST: &str = "HostRefused";
    /// The host's API server gave no usable answer.
    pub const UNAVAILABLE: &str = "HostUnavailable";
    /// Another object holds the name on the host.
    pub const NAME_TAKEN: &str = "NameTaken";
    /// The virtual API server would not issue a service-account token.
    pub const TOKEN: &str = "TokenUnavailable";

    /// The virtual API server would not take the pod's Node or Binding.
    pub const BINDING: &str = "BindingRejected";
    /// One of podsyncer's own annotations has a bad value.
    pub const INVALID: &str = "InvalidAnnotation";
    /// The wait for the virtual API server ran out of time.
    pub const WAIT: &str = "WaitTimedOut";
    /// A VolumeSync does not fit the pod, or its restore or backup failed.
    pub const VOLUME_SYNC: &str = "VolumeSyncFailed";

    /// A claim is being deleted, or waits for a volume or for a decision on kept data.
    pub const CLAIM: &str = "ClaimUnavailable";

    /// One of podsyncer's own environment variables has a bad value.
    pub const INVALID_VARIABLE: &str = "InvalidVariable";
    /// A debug container will never run.
    pub const CANNOT_START: &str = "CannotStart";

    /// Every reason that a status can show.
    pub const REASONS: [&str; 13] = [
        Self::POLICY,
        Self::UNSUPPORTED,
        Self::HOST,
        Self::UNAVAILABLE,
        Self::NAME_TAKEN,
        Self::TOKEN,
        Self::BINDING,
        Self::INVALID,
        Self::WAIT,
        Self::VOLUME_SYNC,
        Self::CLAIM,
        Self::INVALID_VARIABLE,
        Self::CANNOT_START,
    ];

    /// A refusal by the operator's policy.
    pub fn policy(message: impl Into<String>) -> Self {
        Self::new(Self::POLICY, message)
    }

    /// A refusal.
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }
}
