//! Learns who asks for a debug container or a stream: from the virtual API server's audit events if
//! the operator has set those up, and otherwise from admission requests, which a tenant's
//! administrator can stop or forge. Audit events also show whether the tenant is in use.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::{Method, StatusCode, Uri};
use hyper::body::Incoming;
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use translate::Key;
use translate::admission::Request;
use translate::fields::{Admission, Container, Json};

use super::listener::{self, Response};
use super::{Denial, MAX_BODY_BYTES, Route, auth};
use crate::audit::{Activity, Audit, User};
use crate::error::Fault;
use crate::sleep::Sleep;

/// Where the virtual API server's audit webhook posts.
pub const PATH: &str = "/audit";
const STREAMS: [&str; 3] = ["attach", "exec", "portforward"];

/// Each event is parsed apart, so that one which a tenant has made unreadable does not take the
/// others with it.
#[derive(Deserialize)]
struct EventList {
    items: Vec<Box<RawValue>>,
}

/// The part of an `audit.k8s.io/v1` Event that is used. k8s-openapi has no type for it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    stage: String,
    verb: String,
    #[serde(rename = "requestURI")]
    request_uri: String,
    user: Named,
    user_agent: String,
    impersonated_user: Option<Named>,
    object_ref: Reference,
    response_status: Status,
    request_object: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    username: String,
    extra: BTreeMap<String, Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
    message: String,
}

pub struct Requests {
    audit: Arc<Audit>,
    sleep: Arc<Sleep>,
    /// `--audit-client-ca-file`.
    authority: Option<PathBuf>,
}

impl Requests {
    /// Reads the CA once, so that a mistake in it stops the start.
    pub fn new(
        audit: Arc<Audit>,
        sleep: Arc<Sleep>,
        authority: Option<&Path>,
    ) -> Result<Self, Fault> {
        if let Some(path) = authority {
            let fault = |cause: String| Fault::AuditAuthority {
                path: path.display().to_string(),
                cause,
            };
            let pem = std::fs::read_to_string(path).map_err(|error| fault(error.to_string()))?;
            if auth::roots(&pem).is_empty() {
                return Err(fault("it holds no certificate in PEM form".into()));
            }
        }
        Ok(Self {
            audit,
            sleep,
            authority: authority.map(Path::to_owned),
        })
    }

    /// Notes an admission request, and why podsyncer refused it if it did.
    pub fn reviewed(&self, review: &Value, request: Option<&Request>, refusal: Option<&str>) {
        let pod = Key::new(
            review[Admission::namespace].text(),
            review[Admission::name].text(),
        );
        let options = &review[Admission::object];
        let subresource = review[Admission::subResource].text();
        let stream = STREAMS
            .into_iter()
            .find(|it| *it == subresource)
            .map(|action| {
                let command = options[Container::command].elements();
                let command = command.map(|word| word.text().into()).collect();
                Activity::of_stream(
                    action,
                    pod.clone(),
                    options["container"].text().into(),
                    command,
                )
            });
        let action = if subresource.is_empty() {
            "copy"
        } else {
            "debug"
        };
        let containers = request.into_iter().flat_map(Request::debuggers);
        let containers = containers.map(|it| Activity::of_container(action, pod.clone(), it));
        // No audit event tells a copy from another pod.
        let is_news = |it: &Activity| self.authority.is_none() || it.action == "copy";
        let user = User {
            name: review[Admission::username].text().into(),
            impersonator: None,
            was_allowed: false,
        };
        if review[Admission::dryRun] != true {
            self.note(containers.chain(stream).filter(is_news), &user, refusal);
        }
    }

    fn note(&self, activities: impl Iterator<Item = Activity>, user: &User, refusal: Option<&str>) {
        for activity in activities {
            match refusal {
                Some(reason) => self.audit.refused(activity, user.clone(), reason),
                None => self.audit.requested(activity, user.clone()),
            }
        }
    }

    /// Takes a batch of audit events.
    pub async fn receive(
        &self,
        chain: &[CertificateDer<'_>],
        body: Incoming,
    ) -> Result<Response, Denial> {
        let pem = self
            .authority
            .as_ref()
            .and_then(|path| std::fs::read_to_string(path).ok())
            .unwrap_or_default();
        if auth::certified_user(&pem, chain).is_none() {
            let text = "audit events need a client certificate from --audit-client-ca-file";
            return Err(Denial::new(StatusCode::UNAUTHORIZED, text));
        }
        let items = listener::json::<EventList>(body, MAX_BODY_BYTES)
            .await?
            .items;
        for event in items
            .iter()
            .filter_map(|item| serde_json::from_str::<Event>(item.get()).ok())
        {
            if event.is_from_outside() {
                self.sleep.note_use();
            }
            let name = event
                .impersonated_user
                .as_ref()
                .unwrap_or(&event.user)
                .username
                .clone();
            let impersonator = event
                .impersonated_user
                .as_ref()
                .map(|_| event.user.username.clone());
            let user = User {
                name,
                impersonator,
                was_allowed: true,
            };
            let status = &event.response_status;
            let refusal = (status.code >= 400).then_some(status.message.as_str());
            self.note(event.activities().into_iter(), &user, refusal);
        }
        Ok(listener::text(StatusCode::OK, "ok"))
    }
}

impl Event {
    /// Whether a person or a client outside the virtual cluster made the request. The chart's audit
    /// policy leaves out the control plane's own users. A watch counts when it opens, and not when
    /// it ends.
    fn is_from_outside(&self) -> bool {
        let Named { username, extra } = &self.user;
        let is_controller = username.starts_with("system:serviceaccount:")
            && self.user_agent.starts_with("kube-controller-manager/");
        let is_pod = extra.contains_key("authentication.kubernetes.io/pod-name");
        let is_unknown = matches!(username.as_str(), "" | "system:anonymous");
        !(is_controller
            || is_pod
            || is_unknown
            || self.user_agent == crate::sleep::DOCTOR_AGENT
            || (self.verb == "watch" && self.stage == "ResponseComplete"))
    }

    /// What the API server allowed or refused in this event.
    fn activities(&self) -> Vec<Activity> {
        let Reference {
            resource,
            subresource,
            namespace,
            name,
        } = &self.object_ref;
        let pod = Key::new(namespace, name);
        let uri = self.request_uri.parse::<Uri>().unwrap_or_default();
        let query = |wanted: &'static str| {
            let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
            pairs
                .filter(move |(name, _)| name == wanted)
                .map(|(_, value)| value.into_owned())
        };
        match (
            self.stage.as_str(),
            self.response_status.code,
            resource.as_str(),
            subresource.as_str(),
        ) {
            ("ResponseStarted", 101, "nodes", "proxy") => {
                let path = percent_encoding::percent_decode_str(uri.path()).decode_utf8_lossy();
                let path = path.split_once("/proxy/").map_or("", |(_, rest)| rest);
                let kubelet_uri = format!("/{path}?{}", uri.query().unwrap_or_default())
                    .parse()
                    .ok();
                let route = kubelet_uri.and_then(|uri| Route::parse(&Method::GET, &uri).ok());
                Vec::from_iter(route.map(|route| super::streams::activity(&route, None)))
            }
            ("ResponseStarted", 101, "pods", stream)
            | ("ResponseComplete", 403, "pods", stream)
                if STREAMS.contains(&stream) =>
            {
                let container = query("container").next().unwrap_or_default();
                let command = query("command").collect();
                let action = STREAMS.into_iter().find(|it| *it == stream);
                Vec::from_iter(action.map(|it| Activity::of_stream(it, pod, container, command)))
            }
            ("ResponseComplete", 200 | 403, "pods", "ephemeralcontainers")
                if self.verb != "get" =>
            {
                let body = self
                    .request_object
                    .as_ref()
                    .and_then(|body| serde_json::from_str(body.get()).ok());
                let body = body.unwrap_or_default();
                let mut containers = Vec::new();
                find_containers(&body, &mut containers);
                if self.verb == "update" || containers.is_empty() {
                    // An update repeats the earlier containers. A body that shows none still tells
                    // of the user.
                    containers = vec![containers.pop().unwrap_or(&Value::Null)];
                }
                let stored = containers
                    .into_iter()
                    .filter(|_| query("dryRun").next().is_none());
                stored
                    .map(|container| Activity::of_container("debug", pod.clone(), container))
                    .collect()
            }
            _ => Vec::new(),
        }
    }
}

/// The ephemeral containers in a request's body, which is an object or any kind of patch.
fn find_containers<'a>(value: &'a Value, found: &mut Vec<&'a Value>) {
    if value[Container::image].is_string() {
        return found.push(value);
    }
    let on_the_way = ["spec", "ephemeralContainers", "value"]
        .into_iter()
        .filter_map(|field| value.get(field));
    value
        .elements()
        .chain(on_the_way)
        .for_each(|inner| find_containers(inner, found));
}

#[test]
fn odd_requests_still_tell_of_their_user() {
    let summary = |stage, code, reference: &str, rest: &str| {
        let event = format!(
            r#"{{"stage": "{stage}", "responseStatus": {{"code": {code}}}, "objectRef": {{{reference}}}, {rest}}}"#
        );
        let activities = serde_json::from_str::<Event>(&event).unwrap().activities();
        activities
            .iter()
            .map(|it| format!("{} {} {}", it.action, it.pod, it.container))
            .collect::<Vec<_>>()
    };
    let pod = r#""resource": "pods", "subresource": "ephemeralcontainers", "namespace": "a", "name": "b""#;
    let deep = format!(r#""requestObject": {}{}"#, "[".repeat(200), "]".repeat(200));
    let both = r#""requestObject": {"spec": {"ephemeralContainers": [{"name": "c", "image": "i"}, {"name": "d", "image": "i"}]}}"#;
    for (rest, wanted) in [
        (both, &["debug a/b c", "debug a/b d"][..]),
        (&format!(r#""verb": "update", {both}"#), &["debug a/b d"]),
        (&format!(r#""requestURI": "/?dryRun=All", {both}"#), &[]),
        (
            r#""requestObject": [{"op": "copy"}, "\ud800"]"#,
            &["debug a/b "],
        ),
        (&deep, &["debug a/b "]),
    ] {
        assert_eq!(
            summary("ResponseComplete", 200, pod, rest),
            wanted,
            "{rest}"
        );
    }
    let node = r#""resource": "nodes", "subresource": "proxy""#;
    let uri = r#""requestURI": "/api/v1/nodes/n/proxy/%65xec/a/b/c""#;
    assert_eq!(summary("ResponseStarted", 101, node, uri), ["exec a/b c"]);
}

#[test]
fn only_people_and_outside_clients_count_as_use() {
    use serde_json::json;
    let account = json!({"username": "system:serviceaccount:kube-system:deployer"});
    let in_pod = json!({"username": "system:serviceaccount:a:b", "extra": {"authentication.kubernetes.io/pod-name": ["p"]}});
    for (event, wanted) in [
        (json!({"user": {"username": "admin"}}), true),
        (json!({"user": account, "userAgent": "argocd"}), true),
        (
            json!({"user": account, "userAgent": "kube-controller-manager/v1.34.3"}),
            false,
        ),
        (json!({"user": in_pod}), false),
        (json!({"user": {}}), false),
        (
            json!({"user": account, "verb": "watch", "stage": "ResponseStarted"}),
            true,
        ),
        (
            json!({"user": account, "verb": "watch", "stage": "ResponseComplete"}),
            false,
        ),
    ] {
        assert_eq!(
            serde_json::from_str::<Event>(&event.to_string())
                .unwrap()
                .is_from_outside(),
            wanted,
            "{event}"
        );
    }
}
