//! Starts the helper on a volume, in whichever way the volume and the host's admission allow.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use translate::json::Json;
use translate::marks::TRANSFER;
use translate::{Object, marks};

use super::pod::{CONTAINER, Request, User, beside, volume_of};
use super::{Denied, Survey, copies};
use crate::error::{During, Error, Result, require, unmet};
use crate::host::Place;
use crate::objects::Metadata;
use crate::tenant::Tenant;
use crate::wait::Wait;

/// How many users try to read a volume, where the host allows no root.
const USERS: usize = 6;

/// One command's way to the volumes.
pub struct Mounter<'a> {
    tenant: &'a Tenant,
    limit: Duration,
    run: String,
}

/// A running container that has a volume.
pub struct Mount<'a> {
    pub(super) place: &'a Place,
    pub(super) pod: Value,
    pub(super) container: String,
}

/// How a start went.
enum Start<'a> {
    Running(Mount<'a>),
    /// Another placement may work.
    NoRoom(Error),
    ClaimGone,
}

/// What to do about a pod for which the scheduler has no node.
#[derive(Clone, Copy, PartialEq)]
enum Unscheduled {
    Wait,
    GiveUp,
}

impl<'a> Mounter<'a> {
    /// `limit` is for each start.
    pub fn new(tenant: &'a Tenant, limit: Duration) -> Self {
        Self {
            tenant,
            limit,
            run: format!("{:08x}", fastrand::u32(..)),
        }
    }

    /// Mounts a claim read-only, as a user who may read all of it. None if the claim has been
    /// deleted meanwhile.
    pub async fn to_read(&self, claim: &Object) -> Result<Option<(Mount<'a>, Survey)>> {
        let mut user = User::Root;
        let mut tried = Vec::new();
        loop {
            let request = Request {
                syncer: &self.tenant.syncer,
                claim,
                user: &user,
                writes: false,
            };
            let mount = match self.start_reader(&request).await {
                Err(error) if user == User::Root && is_refusal(&error) => {
                    user = User::RELEASE;
                    continue;
                }
                Ok(Start::Running(mount)) => mount,
                Ok(Start::ClaimGone) => return Ok(None),
                Ok(Start::NoRoom(error)) | Err(error) => return Err(error),
            };
            let survey = mount.survey().await?;
            let Some(Denied { path, owner }) = &survey.denied else {
                return Ok(Some((mount, survey)));
            };
            self.unmount().await?;
            let next = user.like(*owner);
            tried.push(std::mem::replace(&mut user, next));
            require!(
                tried.len() < USERS && !tried.contains(&user),
                "only root may read all of it, which the host does not allow: {path} belongs to {}:{}",
                owner.0,
                owner.1
            );
        }
    }

    /// Mounts a claim that no pod uses, as root or else as the owner of its files.
    pub async fn to_write(
        &self,
        claim: &Object,
        survey: &Survey,
        placement: &Value,
    ) -> Result<Mount<'a>> {
        let owner = User::Plain {
            ids: survey.owner,
            groups: survey.groups.clone(),
        };
        let mut others = [owner, User::RELEASE].into_iter();
        let mut user = User::Root;
        loop {
            let request = Request {
                syncer: &self.tenant.syncer,
                claim,
                user: &user,
                writes: true,
            };
            match self.start_pod(&request, placement, Unscheduled::Wait).await {
                Err(error) if is_refusal(&error) => user = others.next().ok_or(error)?,
                Ok(Start::Running(mount)) => return Ok(mount),
                Ok(Start::ClaimGone) => return Err(unmet!("its host claim was deleted")),
                Ok(Start::NoRoom(error)) | Err(error) => return Err(error),
            }
        }
    }

    /// Fails if the tenant's image is from before volumes were backed up. Its syncer would give a
    /// claim whose data is nowhere an empty volume. Only running the image tells, since a tag need
    /// not name a version.
    pub async fn require_current_image(&self) -> Result<()> {
        let place = &self.tenant.place;
        let syncer = &self.tenant.syncer;
        let request = Request {
            syncer,
            claim: &Object::default(),
            user: &User::RELEASE,
            writes: false,
        };
        let placement = syncer["spec"]["template"]["spec"].pick(&["nodeSelector", "tolerations"]);
        let pod = self
            .create_pod(&request, |with_limits| {
                request.trial_spec(&placement, with_limits)
            })
            .await?;
        let ended = async || {
            let pod = place.objects::<Pod>().get(pod.object_name()).await?;
            let code =
                pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_i64();
            code.ok_or_else(|| unmet!("the pod {} has not run", pod.object_name()))
        };
        let code = Wait::new(place, self.limit)
            .until("a trial of the image", ended)
            .await;
        self.unmount().await?;
        if code? == 0 {
            Ok(())
        } else {
            Err(too_old(place, true))
        }
    }

    /// Deletes this command's pods, and those of earlier ones that have ended. The volume is free
    /// when it returns.
    pub async fn unmount(&self) -> Result<()> {
        let place = &self.tenant.place;
        let pods = place.objects::<Pod>();
        for pod in pods
            .list(&format!("{},{TRANSFER}", place.selector("")))
            .await?
        {
            if pod.label(TRANSFER) == self.run || has_ended(&pod) {
                pods.delete(&pod, None).await?;
            }
        }
        Wait::new(place, self.limit)
            .for_no_pods(&self.selector())
            .await
    }

    async fn start_reader(&self, request: &Request<'_>) -> Result<Start<'a>> {
        let pods = copies::<Pod>(self.tenant).await?;
        let is_placed = |pod: &&Value| !pod["spec"]["nodeName"].is_blank() && !has_ended(pod);
        let users = pods
            .iter()
            .filter(|pod| volume_of(pod, &request.claim.metadata.name).is_some());
        let Some(user) = users
            .filter(is_placed)
            .max_by_key(|pod| pod["status"]["phase"] == "Running")
        else {
            let start = self
                .start_pod(request, &usual_placement(self.tenant)?, Unscheduled::GiveUp)
                .await?;
            let Start::NoRoom(_) = start else {
                return Ok(start);
            };
            // The volume may be on a node whose taints only the tenant's own pod tolerates.
            self.unmount().await?;
            return self
                .start_pod(
                    request,
                    &json!({"tolerations": [{"operator": "Exists"}]}),
                    Unscheduled::Wait,
                )
                .await;
        };
        let is_exclusive = request.claim.spec["accessModes"]
            .elements()
            .any(|mode| mode == "ReadWriteOncePod");
        if !is_exclusive && !request.claim.metadata.is_deleting() {
            let start = self
                .start_pod(request, &beside(user), Unscheduled::Wait)
                .await?;
            let Start::NoRoom(_) = start else {
                return Ok(start);
            };
            self.unmount().await?;
        }
        self.join(request, user).await
    }

    async fn start_pod(
        &self,
        request: &Request<'_>,
        placement: &Value,
        unscheduled: Unscheduled,
    ) -> Result<Start<'a>> {
        match self
            .create_pod(request, |with_limits| {
                request.pod_spec(placement, with_limits)
            })
            .await
        {
            Err(error) if error.to_string().contains("exceeded quota") => Ok(Start::NoRoom(error)),
            created => {
                self.until_running(request, created?.object_name(), CONTAINER, unscheduled)
                    .await
            }
        }
    }

    async fn create_pod(
        &self,
        request: &Request<'_>,
        spec: impl Fn(bool) -> Value,
    ) -> Result<Value> {
        let place = &self.tenant.place;
        // With this component, `restore` and `delete` remove a pod that was left behind.
        let labels = json!({marks::RELEASE: place.name, marks::COMPONENT: "maintenance", TRANSFER: self.run});
        let name = format!("{}-volume-{:08x}", self.tenant.prefix, fastrand::u32(..));
        let metadata =
            json!({"name": name, "labels": labels, "annotations": request.annotations()});
        let create = async |with_limits| {
            let pod = json!({"metadata": metadata, "spec": spec(with_limits)});
            place.objects::<Pod>().create(&pod).await
        };
        // A quota's refusals differ only in their words.
        match create(false).await {
            Err(error) if error.to_string().contains("must specify limits") => create(true).await,
            created => created,
        }
    }

    /// Adds the helper to a pod that has the claim. That needs neither a second mount, nor room for
    /// another pod.
    async fn join(&self, request: &Request<'_>, pod: &Value) -> Result<Start<'a>> {
        let place = &self.tenant.place;
        let name = pod.object_name();
        let container = request.ephemeral_container(pod);
        if pod["spec"]["ephemeralContainers"]
            .named(container.name())
            .is_none()
        {
            let pods = Api::<Pod>::namespaced(place.host.client.clone(), &place.namespace);
            let metadata = pod["metadata"].pick(&["uid"]);
            let patch = Patch::Strategic(
                json!({"metadata": metadata, "spec": {"ephemeralContainers": [container]}}),
            );
            let patched = pods
                .patch_subresource("ephemeralcontainers", name, &PatchParams::default(), &patch)
                .await;
            patched.during(format!("add an ephemeral container to the pod {name}"))?;
        }
        self.until_running(request, name, container.name(), Unscheduled::Wait)
            .await
    }

    async fn until_running(
        &self,
        request: &Request<'_>,
        name: &str,
        container: &str,
        unscheduled: Unscheduled,
    ) -> Result<Start<'a>> {
        let place = &self.tenant.place;
        // The outer error is a reason to wait, and the inner one a reason to stop.
        let probe = async || {
            let pod = place.objects::<Pod>().get(name).await?;
            let lists = ["containerStatuses", "ephemeralContainerStatuses"];
            let status = lists
                .into_iter()
                .find_map(|list| pod["status"][list].named(container));
            let state = status.map_or(&Value::Null, |status| &status["state"]);
            if state["running"].is_object() {
                return Ok(Ok(Start::Running(Mount {
                    place,
                    pod,
                    container: container.into(),
                })));
            }
            if state["terminated"]["message"]
                .text()
                .contains("usage: podsyncer-helper")
            {
                return Ok(Err(too_old(place, request.writes)));
            }
            if has_ended(&pod) || state["terminated"].is_object() {
                let causes =
                    [&pod["status"]["message"], &state["terminated"]["message"]].map(Json::text);
                return Ok(Ok(Start::NoRoom(unmet!(
                    "the helper in the pod {name} ended: {}",
                    causes.concat()
                ))));
            }
            let claim = place
                .objects::<PersistentVolumeClaim>()
                .find(&request.claim.metadata.name)
                .await?;
            // A pod that has the claim keeps it, but no other can get it.
            if claim.is_none_or(|claim| claim.is_deleting() && container == CONTAINER) {
                return Ok(Ok(Start::ClaimGone));
            }
            let waiting = unmet!(
                "it has not started in the pod {name}: {}",
                state["waiting"]["reason"].text()
            );
            let has_no_node = pod["status"]
                .condition("PodScheduled")
                .is_some_and(|it| it["status"] == "False");
            if has_no_node && unscheduled == Unscheduled::GiveUp {
                Ok(Ok(Start::NoRoom(waiting)))
            } else {
                Err(waiting)
            }
        };
        let mut wait = Wait::new(place, self.limit);
        wait.pods = vec![self.selector()];
        wait.until("the helper", probe).await?
    }

    fn selector(&self) -> String {
        format!("{},{TRANSFER}={}", self.tenant.place.selector(""), self.run)
    }
}

/// The placement that the operator gives each of the tenant's pods.
pub fn usual_placement(tenant: &Tenant) -> Result<Value> {
    let config = tenant.config()?;
    Ok(json!({"nodeSelector": config.node_selector, "tolerations": config.tolerations}))
}

fn too_old(place: &Place, is_restoring: bool) -> Error {
    if is_restoring {
        unmet!(
            "the tenant's image is too old to restore its volumes; pass --image with this release's"
        )
    } else {
        unmet!(
            "the tenant's image is too old; run `podsyncer upgrade {place} --image IMAGE`, or pass --no-volumes"
        )
    }
}

fn has_ended(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].text(), "Failed" | "Succeeded")
}

/// Whether the host's admission refused a pod. Each policy engine has its own code for that.
fn is_refusal(error: &Error) -> bool {
    matches!(error.code(), Some(400 | 403 | 422))
}
