//! Lends a shell and the usual tools to a container whose image has none.
//!
//! A **lender** is a hidden ephemeral container of the helper's image. It joins the container's
//! process namespace as the same user, and sleeps. An exec in the container can then reach the
//! lender's files under `/proc/<its pid>/root`, and has no rights but those of any exec there.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{outsider, security};
use crate::config::Level;
use crate::fields::{ContainerStatus, DebugContainer, Json, PodSpec, Security, State};
use crate::pod::facts::status_of;
use crate::pod::{self, helper};
use crate::{Config, Object, digest, marks};

/// Where the helper's image has busybox, and a link to it for each of its programs.
pub const TOOLS: &str = "tools";

/// The programs for which an exec gets a lender. Inside the shell, all of busybox's are there.
/// `kubectl cp` runs `test` and `tar`.
const PROGRAMS: &str = "sh ash tar test cat df du env find grep head hostname id ip kill less ls \
    nc netstat nslookup ping ps stat tail top vi wget";
/// A pod keeps each ephemeral container for good, and a user can kill a lender.
const MOST_LENDERS: usize = 8;

/// A user and its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Ids {
    /// The user.
    pub uid: u32,
    /// The group.
    pub gid: u32,
}

/// The one line of a lender's log.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Report {
    /// Its process, unless it could not become the container's user and has left.
    pub pid: Option<u32>,
    /// The container's user.
    pub ids: Ids,
}

/// Whom a lender runs as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    /// The container's user, which is known.
    Known(Ids),
    /// Root, until it has seen the container's user and become that.
    Root,
    /// The likeliest user other than root. If that is wrong, it reports the right one.
    Guess,
}

impl Identity {
    /// For a container that started as root, and has given that up.
    pub const OF_ROOT: Self = Self::Known(Ids { uid: 0, gid: 0 });
}

/// A running container, which may need a lender.
pub struct Borrower<'a> {
    config: &'a Config,
    host: &'a Object,
    container: &'a Value,
    status: &'a Value,
    /// The runtime's name, and its ID for the container. A restart changes the ID.
    runtime: &'a str,
    id: &'a str,
}

impl<'a> Borrower<'a> {
    /// None if the container is not running, or nothing may be lent. `host` must be whole, and not
    /// from a cache.
    pub fn of(config: &'a Config, host: &'a Object, name: &str) -> Option<Self> {
        let status = status_of(host, name);
        let is_possible = config.debug.lend_shell
            && config.helper_image.is_some()
            && status[ContainerStatus::state][State::running].is_object();
        let id = status[ContainerStatus::containerID].text();
        let (runtime, id) = id.split_once("://").filter(|_| is_possible)?;
        Some(Self {
            config,
            host,
            container: pod::container(host, name)?,
            status,
            runtime,
            id,
        })
    }

    /// The host pod.
    pub fn host(&self) -> &'a Object {
        self.host
    }

    /// What tells this run of the container from every other.
    pub fn id(&self) -> &'a str {
        self.id
    }

    /// Whether the runtime reports a failed start as if the program had printed it.
    pub fn fails_in_output(&self) -> bool {
        self.runtime != "containerd"
    }

    /// The names that its lenders may have, in the order of their use.
    pub fn lenders(&self) -> impl Iterator<Item = String> {
        let digest = digest::stable(&[self.id], 5);
        (0..MOST_LENDERS).map(move |n| helper::name(&format!("lend-{digest}-{n}")))
    }

    /// Whether neither the pod nor its security level forbids root.
    pub fn may_be_root(&self) -> bool {
        let namespace = self.host.metadata.label(marks::NAMESPACE);
        self.config.level_in(namespace.unwrap_or_default()) != Level::Restricted
            && security(self.host, self.container, Security::runAsNonRoot) != true
    }

    /// The identity to try first.
    pub fn identity(&self) -> Identity {
        match super::stated_user(self.host, self.container, self.status) {
            [Some(uid), Some(gid)] => Identity::Known(Ids { uid, gid }),
            _ if self.may_be_root() => Identity::Root,
            _ => Identity::Guess,
        }
    }

    /// The ephemeral container to add under this name.
    pub fn lender(&self, name: &str, identity: Identity) -> Value {
        let [stated, _] = super::stated_user(self.host, self.container, self.status);
        let mut lender = match identity {
            Identity::Known(ids) => {
                let mut lender = outsider(self.config, name, &["lend", self.id], ids.uid, &[]);
                lender["securityContext"][Security::runAsGroup] = ids.gid.into();
                lender
            }
            Identity::Root => {
                let arguments = ["lend", self.id, "adopt"];
                outsider(self.config, name, &arguments, 0, &["SETGID", "SETUID"])
            }
            Identity::Guess => {
                let user = stated.filter(|it| *it != 0).unwrap_or(helper::NOBODY);
                outsider(self.config, name, &["lend", self.id, "adopt"], user, &[])
            }
        };
        let own = self.container.name();
        // An ephemeral container can't be a target, but may have one.
        let target = match self.host.spec[PodSpec::ephemeralContainers].named(own) {
            Some(_) => self.container[DebugContainer::targetContainerName].clone(),
            None => json!(own),
        };
        lender.set(DebugContainer::targetContainerName, target);
        lender
    }
}

/// Whether a program is one that is lent if the image lacks it.
pub fn is_offered(program: &str) -> bool {
    let name = ["/bin/", "/usr/bin/"]
        .iter()
        .find_map(|directory| program.strip_prefix(directory));
    PROGRAMS.split(' ').any(|it| it == name.unwrap_or(program))
}

/// The command that runs `command` with the tools of the lender whose process this is.
pub fn command(pid: u32, command: &[String]) -> Vec<String> {
    let launcher = [
        format!("/proc/{pid}/root{}", helper::PROGRAM),
        "with".into(),
    ];
    [&launcher, command].concat()
}

/// Why a runtime did not start a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// There is none.
    Missing,
    /// The container's user may not reach it.
    Denied,
}

/// What a runtime's `message` says about `program`. CRI has no code for this, so these are the words
/// of runc, crun and gVisor.
pub fn obstacle(program: &str, message: &str) -> Option<Obstacle> {
    let message = message.replace('\\', "").to_lowercase();
    let openings = [
        format!("exec: \"{program}\": "),
        format!("executable file `{program}` "),
        format!("error finding executable \"{program}\""),
        format!("failed to load {program}: "),
    ];
    if !openings.iter().any(|it| message.contains(it)) {
        None
    } else if message.contains("permission denied") {
        Some(Obstacle::Denied)
    } else {
        Some(Obstacle::Missing)
    }
}
