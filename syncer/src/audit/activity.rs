//! What a user asks for, or podsyncer does.

use serde_json::Value;
use translate::Key;
use translate::debug::inherit;
use translate::fields::{Container, DebugContainer, Json, Security};

use crate::recording::Subject;

#[derive(Clone)]
pub struct Activity {
    /// `debug`, `copy`, `exec`, `attach` or `portforward`, or `log` if that is recorded.
    pub action: &'static str,
    pub pod: Key,
    /// Empty if there is none, or if a request leaves the choice to the API server.
    pub container: String,
    pub image: String,
    pub command: Vec<String>,
    /// The container whose processes it sees.
    pub target: Option<String>,
    /// Those that it adds, with commas between.
    pub capabilities: Option<String>,
    /// What it took over, and from which container.
    pub inherited: Option<String>,
}

impl Activity {
    /// An activity that concerns this container, and whose command is the container's own.
    pub fn of_container(action: &'static str, pod: Key, container: &Value) -> Self {
        let words = container[Container::command]
            .elements()
            .chain(container[Container::args].items());
        let context = &container[Container::securityContext];
        let added = context[Security::add].elements().map(Json::text);
        let privileged = (context[Security::privileged] == true).then_some("privileged");
        let added: Vec<&str> = privileged.into_iter().chain(added).collect();
        let inherited = inherit::inherited(container).zip(inherit::source(container));
        Self {
            action,
            pod,
            container: container.name().into(),
            image: container[Container::image].text().into(),
            command: words.map(|it| it.text().into()).collect(),
            target: container[DebugContainer::targetContainerName]
                .as_str()
                .map(Into::into),
            capabilities: (!added.is_empty()).then(|| added.join(",")),
            inherited: inherited.map(|(parts, source)| format!("{parts} from {source}")),
        }
    }

    /// A request for a stream, which tells no more than this.
    pub fn of_stream(
        action: &'static str,
        pod: Key,
        container: String,
        command: Vec<String>,
    ) -> Self {
        Self {
            container,
            command,
            ..Self::of_container(action, pod, &Value::Null)
        }
    }

    /// Whether it is a debug container, which may wait long for its pod to reach the host.
    pub(super) fn is_container(&self) -> bool {
        matches!(self.action, "debug" | "copy")
    }

    /// How well this action fits a request: 2 with the same command, 1 with another, and 0 if not
    /// at all.
    pub(super) fn fit(&self, request: &Self) -> u8 {
        let is_same_place = (self.action, &self.pod) == (request.action, &request.pod)
            && (request.container.is_empty() || request.container == self.container);
        let is_same_command = self.action != "exec" || self.command == request.command;
        u8::from(is_same_place) * (1 + u8::from(is_same_command))
    }

    /// As a recording names it.
    pub fn subject(&self) -> Subject {
        Subject {
            action: self.action.into(),
            pod: self.pod.to_string(),
            container: self.container.clone(),
            command: self.command.clone(),
            user: None,
        }
    }
}
