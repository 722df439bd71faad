//! `podsyncer.dev/wait-for-api`: containers that start their program only once the virtual API
//! server is ready.

mod probes;

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::fields::{Container, Ended, Json, Mount, PodSpec};
use crate::pod::facts::{CONTAINER_LISTS, containers};
use crate::pod::helper::INSTALLED;
use crate::pod::{Feature, Inputs, PodView, helper};
use crate::{Config, Object, Refusal, marks, name};

const DEFAULT_SECONDS: i64 = 5 * 60;
const MOST_SECONDS: i64 = 7 * 24 * 60 * 60;

/// The role of the init container that waits for containers which have no `command`.
const ROLE: &str = "wait";
const AUTHORITY: &str = "/.podsyncer-ca";
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Puts the helper in front of the containers that wait.
pub struct Waiting;

impl Feature for Waiting {
    fn translate(
        &self,
        config: &Config,
        inputs: &Inputs,
        pod: &Object,
        copy: &mut Object,
    ) -> Result<(), Refusal> {
        inject(config, inputs.api_address, pod, &mut copy.spec)
    }

    fn warnings(&self, _: &Config, pod: &Object) -> Vec<Refusal> {
        let Ok(Some(request)) = Request::of(pod) else {
            return Vec::new();
        };
        first_start_only(&request)
            .into_iter()
            .chain(unguarded_probes(&request))
            .collect()
    }

    fn problem(&self, _: &PodView, pod: &Object, host: &Object) -> Option<Refusal> {
        let waiter = helper::unfinished(pod, host)
            .find(|it| it.role == ROLE && it.last_end[Ended::exitCode] == 1)?;
        Some(Refusal::new(
            Refusal::WAIT,
            waiter.last_end[Ended::message].text().trim(),
        ))
    }
}

/// What a pod's annotations ask for.
struct Request<'a> {
    containers: Vec<&'a Value>,
    resources: Vec<&'a str>,
    seconds: i64,
}

impl<'a> Request<'a> {
    fn of(pod: &'a Object) -> Result<Option<Self>, Refusal> {
        let listed = |key| {
            pod.metadata
                .annotation(key)
                .unwrap_or_default()
                .split(',')
                .map(str::trim)
        };
        let listed = |key| {
            listed(key)
                .filter(|item| !item.is_empty())
                .collect::<Vec<_>>()
        };
        let names = listed(marks::WAIT_FOR_API);
        let resources = listed(marks::WAIT_FOR_RESOURCES);
        if names.is_empty() {
            let is_meant =
                !resources.is_empty() || pod.metadata.annotation(marks::WAIT_TIMEOUT).is_some();
            let unnamed = || {
                invalid(
                    marks::WAIT_FOR_API,
                    "name the containers that wait, or \"*\"",
                )
            };
            return if is_meant { Err(unnamed()) } else { Ok(None) };
        }
        let mut containers: Vec<&Value> = containers(&pod.spec).collect();
        let is_known =
            |name: &str| name == "*" || containers.iter().any(|it| it[Container::name] == name);
        if let Some(unknown) = names.iter().find(|name| !is_known(name)) {
            return Err(invalid(
                marks::WAIT_FOR_API,
                &format!("the pod has no container {unknown:?}"),
            ));
        }
        containers.retain(|container| names.contains(&"*") || names.contains(&container.name()));

        if let Some(bad) = resources
            .iter()
            .find(|resource| resource.split('.').any(|part| name::label(part).is_err()))
        {
            return Err(invalid(
                marks::WAIT_FOR_RESOURCES,
                &format!("{bad:?} is not a resource, such as widgets.example.com"),
            ));
        }
        if let Some(blind) = containers
            .iter()
            .find(|container| !resources.is_empty() && account(container).is_none())
        {
            let name = &blind[Container::name];
            let cause = format!(
                "the container {name} mounts no service-account token, which discovery needs"
            );
            return Err(invalid(marks::WAIT_FOR_RESOURCES, &cause));
        }
        let seconds =
            pod.metadata
                .annotation(marks::WAIT_TIMEOUT)
                .map_or(Ok(DEFAULT_SECONDS), |text| {
                    let cause =
                        || format!("{text:?} is not a duration from 1s to 7d, such as 90s or 5m");
                    crate::duration::up_to(SignedDuration::from_secs(MOST_SECONDS), text)
                        .map(|duration| duration.as_secs())
                        .ok_or_else(|| invalid(marks::WAIT_TIMEOUT, &cause()))
                })?;
        Ok(Some(Self {
            containers,
            resources,
            seconds,
        }))
    }

    /// An image's own entry point is unknown here, so only a container with a `command` can be
    /// wrapped.
    fn unwrappable(&self) -> impl Iterator<Item = &'a Value> {
        self.containers
            .iter()
            .copied()
            .filter(|container| container[Container::command].is_blank())
    }
}

fn invalid(annotation: &str, cause: &str) -> Refusal {
    Refusal::new(
        Refusal::INVALID,
        format!("the annotation {annotation}: {cause}"),
    )
}

fn account(container: &Value) -> Option<&Value> {
    let mut mounts = container[Container::volumeMounts].elements();
    mounts.find(|mount| mount[Mount::mountPath].text().trim_end_matches('/') == ACCOUNT)
}

/// Adds the wait to a spec that still has virtual names.
fn inject(
    config: &Config,
    api_address: &str,
    pod: &Object,
    spec: &mut Value,
) -> Result<(), Refusal> {
    let Some(request) = Request::of(pod)? else {
        return Ok(());
    };
    let image = helper::image(config, marks::WAIT_FOR_API)?;
    let authority = helper::name("ca");
    helper::add_volume(
        spec,
        json!({"name": authority, "configMap": {"name": "kube-root-ca.crt"}}),
    )?;
    let seconds = request.seconds.to_string();
    let resources = request.resources.join(",");
    let files = [format!("{AUTHORITY}/ca.crt"), format!("{ACCOUNT}/token")];
    let terms = [api_address, &files[0], &files[1], &resources, &seconds];

    let mut is_wrapped = false;
    for list in CONTAINER_LISTS {
        let has_command = |own: &Value| !own[Container::command].is_blank();
        let is_named = |own: &Value| {
            request
                .containers
                .iter()
                .any(|named| named.name() == own.name())
        };
        for container in spec
            .items_mut(list)
            .iter_mut()
            .filter(|own| is_named(own) && has_command(own))
        {
            let id = format!("{}/{}", pod.metadata.uid, container.name());
            wrap(container, &id, &terms);
            helper::mount(container, &authority, AUTHORITY);
            if list == PodSpec::containers.0 || container[Container::restartPolicy] == "Always" {
                probes::hold(container, &id, request.seconds);
            }
            is_wrapped = true;
        }
    }
    if let Some(first) = request.unwrappable().next() {
        let arguments = [&["wait", ROLE][..], &terms, &["/dev/termination-log"]].concat();
        let mut waiter = helper::container(spec, image, ROLE, &arguments);
        helper::mount(&mut waiter, &authority, AUTHORITY);
        waiter[Container::volumeMounts]
            .list()
            .extend(account(first).cloned());
        // As late as may be: the pod's network may depend on one of its sidecars.
        let at = spec[PodSpec::initContainers]
            .elements()
            .take_while(|other| other.name() != first.name())
            .count();
        helper::insert(spec, at, waiter)?;
    }
    if is_wrapped {
        let installer = helper::container(spec, image, "install", &["install", INSTALLED]);
        helper::insert(spec, 0, installer)?;
    }
    Ok(())
}

/// Puts the helper in front of the container's command.
fn wrap(container: &mut Value, id: &str, terms: &[&str]) {
    let report = container[Container::terminationMessagePath]
        .as_str()
        .unwrap_or("/dev/termination-log")
        .to_owned();
    let words = [&[INSTALLED, "wait", id], terms, &[&report]].concat();
    container[Container::command]
        .list()
        .splice(..0, helper::literal(&words));
    helper::mount(container, helper::VOLUME, helper::DIRECTORY);
}

fn unguarded_probes(request: &Request) -> Option<Refusal> {
    let is_unguarded = |it: &&Value| !it[Container::command].is_blank() && probes::is_unguarded(it);
    let names: Vec<&str> = request
        .containers
        .iter()
        .copied()
        .filter(is_unguarded)
        .map(Json::name)
        .collect();
    let message = format!(
        "if a sidecar or anything else answers the first probe of {} during the wait, the other probes begin too early; use an exec \
         probe, or an HTTP or TCP one without a host",
        names.join(", ")
    );
    (!names.is_empty()).then(|| Refusal::new("WaitProbeUnguarded", message))
}

fn first_start_only(request: &Request) -> Option<Refusal> {
    let names: Vec<&str> = request.unwrappable().map(Json::name).collect();
    let message = format!(
        "an init container waits up to {}s for {} in place of {}, which set no command; a restart will not wait",
        request.seconds,
        [&["the API server"], &request.resources[..]]
            .concat()
            .join(" and "),
        names.join(", ")
    );
    (!names.is_empty()).then(|| Refusal::new("WaitInInitContainer", message))
}

#[cfg(test)]
mod tests;
