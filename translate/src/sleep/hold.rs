//! What keeps a tenant from falling asleep by itself: work that would be lost, traffic, and the
//! tenant's own wish.

use std::fmt;

use k8s_openapi::api::networking::v1::Ingress;

use crate::fields::{ContainerStatus, Json, PodStatus, State};
use crate::marks::KEEP_AWAKE;
use crate::pod::{is_finished, is_placed};
use crate::resources::{GRPC_ROUTE, HTTP_ROUTE, SERVICE};
use crate::service::endpoints::is_exposed;
use crate::{Meta, Object, Resource};

/// The kinds by which traffic from outside can reach a tenant.
pub const ENTRANCES: [Resource; 4] = [SERVICE, Resource::of::<Ingress>(), HTTP_ROUTE, GRPC_ROUTE];

/// One reason to stay awake.
#[derive(Debug)]
pub struct Hold(String);

/// Any value but `false` counts, so that a mistyped one does no harm.
fn asks(object: &Meta) -> bool {
    object
        .annotation(KEEP_AWAKE)
        .is_some_and(|value| !value.trim().eq_ignore_ascii_case("false"))
}

impl Hold {
    /// The hold of a virtual pod, if it is one.
    pub fn of_pod(pod: &Object) -> Option<Self> {
        let meta = &pod.metadata;
        let name = pod.metadata.key();
        if is_finished(pod) || meta.is_deleting() {
            return None;
        }
        let mut debuggers = pod.status[PodStatus::ephemeralContainerStatuses].elements();
        let debugger =
            debuggers.find(|it| it[ContainerStatus::state].lookup(State::running).is_some());
        Some(Self(match (debugger, meta.controller()) {
            _ if asks(meta) => format!("the pod {name} has the annotation {KEEP_AWAKE}"),
            (Some(debugger), _) => format!(
                "the debug container {} runs in the pod {name}",
                debugger.name()
            ),
            (_, None) if is_placed(pod) => format!("the pod {name} runs, and has no controller"),
            (_, Some(owner)) if owner.kind == "Job" => {
                format!("the Job {} runs", name.sibling(&owner.name))
            }
            _ => return None,
        }))
    }

    /// The hold of one of the [`ENTRANCES`] that has a copy on the host, if it is one. The syncer
    /// sees none of its traffic, so it counts as in use unless it says otherwise.
    pub fn of_entrance(resource: Resource, object: &Object) -> Option<Self> {
        let meta = &object.metadata;
        let is_open = resource != SERVICE || is_exposed(&object.spec);
        let holds = if meta.annotation(KEEP_AWAKE).is_some() {
            asks(meta)
        } else {
            is_open
        };
        (holds && !meta.is_deleting()).then(|| {
            Self(format!(
                "the {} {} takes traffic",
                resource.kind,
                meta.key()
            ))
        })
    }

    /// The hold of a virtual namespace, if it is one.
    pub fn of_namespace(namespace: &Meta) -> Option<Self> {
        asks(namespace).then(|| {
            Self(format!(
                "the namespace {} has the annotation {KEEP_AWAKE}",
                namespace.name
            ))
        })
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
