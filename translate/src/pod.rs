//! Pods: what goes to the host, what comes back, and what happens next.
//!
//! Debugging, placement, volume sync, waiting, sleep and checkpoints are folders beside this one.
//! Each takes part through [`Feature`], and nothing here uses any of them.

pub(crate) mod budget;
pub(crate) mod create;
mod eviction;
pub(crate) mod facts;
mod feature;
pub(crate) mod helper;
pub(crate) mod history;
mod host_spec;
pub mod images;
mod names;
pub mod needs;
mod observed;
pub mod owners;
pub(crate) mod plan;
pub mod pull_secrets;
pub mod references;
pub mod skew;
pub(crate) mod status;
mod status_patch;
mod step;
pub mod token;
pub mod trust;
pub(crate) mod update;

use k8s_openapi::api::core::v1::{Namespace, Pod};

pub use self::create::patched::overridden;
pub use self::create::{amended, devices, host_pod, warnings};
pub(crate) use self::eviction::disruption;
pub use self::eviction::eviction_notice;
pub use self::facts::{
    account, awaits_copy, container, has_debug_container, image_names, is_asleep, is_finished,
    is_gated, is_placed, is_stand_in, is_virtual_container, shows_placement, status_of,
};
pub use self::feature::{Feature, Inputs, PodView};
pub use self::host_spec::HostSpec;
pub use self::names::name_map;
pub use self::observed::{Observed, Task};
pub use self::plan::plan;
pub use self::status::disruption_patch;
pub use self::status_patch::StatusPatch;
pub use self::step::{PodStep, StopAttempt, StopMethod};
pub use self::update::{check_change, host_overrides};
use crate::descriptor::{Descriptor, Direction, Rule};
use crate::resources;

/// Pods. What changes in them has [a plan of its own](plan).
pub const DESCRIPTOR: Descriptor = Descriptor {
    extra_rules: &[
        Rule::on_host(resources::POD, "status", "patch"),
        Rule::on_host(resources::POD, "ephemeralcontainers", "patch"),
        Rule::on_host(resources::POD, "resize", "patch"),
        Rule::on_host(resources::POD, "log", "get"),
        Rule::on_host(resources::POD, "exec", "get create"),
        Rule::on_host(resources::POD, "attach", "get create"),
        Rule::on_host(resources::POD, "portforward", "get create"),
        Rule::in_virtual(resources::POD, "", "delete"),
        Rule::in_virtual(resources::POD, "binding", "create"),
        Rule::in_virtual(resources::POD, "status", "patch"),
        Rule::in_virtual(resources::SERVICE_ACCOUNT, "token", "create"),
        Rule::in_virtual(resources::TRUST_BUNDLE, "", "list"),
    ],
    ..Descriptor::new::<Pod>(resources::POD, Direction::Down, "Always")
};

/// Namespaces, whose labels go on their pods' copies.
pub const NAMESPACES: Descriptor = Descriptor {
    extra_rules: &[Rule::in_virtual(
        resources::NAMESPACE,
        "",
        crate::descriptor::READ,
    )],
    ..Descriptor::new::<Namespace>(
        resources::NAMESPACE,
        Direction::Read,
        "Its labels go on its pods",
    )
};
