//! Whether the chart's objects and the operator's `manifests` are in the virtual cluster.
//!
//! Two annotations of the control plane's StatefulSet tell. The chart writes a request for each
//! revision of the release, and the syncer answers it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Meta, marks};

/// What the syncer last made of a request.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Outcome {
    /// The value of [`marks::SETUP`] that this answers.
    pub request: String,
    /// None once every object is applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
}

/// Why an object is not applied.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    /// The object, and what the API server said.
    pub message: String,
    /// Whether the object itself is at fault, so that waiting is unlikely to help.
    pub is_rejection: bool,
}

/// How far the present request has got.
#[derive(Debug, PartialEq)]
pub enum Progress {
    /// Everything is applied, or nothing was asked.
    Done,
    /// The syncer has not answered yet.
    Pending,
    /// It has failed, and keeps trying.
    Failing(Problem),
}

impl Progress {
    /// Reads the StatefulSet's annotations.
    pub fn of(set: &Meta) -> Self {
        let Some(request) = set.annotation(marks::SETUP) else {
            return Self::Done;
        };
        let outcome = set
            .annotation(marks::SETUP_OUTCOME)
            .and_then(|text| serde_json::from_str::<Outcome>(text).ok());
        match outcome.filter(|it| it.request == request) {
            Some(outcome) => outcome.problem.map_or(Self::Done, Self::Failing),
            None => Self::Pending,
        }
    }
}

/// The StatefulSet's merge patch that records an outcome. With none, the syncer applies everything
/// again.
pub fn record(outcome: Option<&Outcome>) -> Value {
    let text = outcome.map(|it| json!(it).to_string());
    json!({"metadata": {"annotations": {marks::SETUP_OUTCOME: text}}})
}

/// Puts namespaces and definitions before the objects that may need them.
pub fn sort(objects: &mut [Value]) {
    objects.sort_by_key(|object| {
        object["kind"] != "Namespace" && object["kind"] != "CustomResourceDefinition"
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_to_the_present_request_counts() {
        let problem = Problem {
            message: "ConfigMap default/a: no".into(),
            is_rejection: true,
        };
        let progress = |asked: Option<&str>, answered: Option<(&str, Option<&Problem>)>| {
            let outcome = answered.map(|(request, problem)| Outcome {
                request: request.into(),
                problem: problem.cloned(),
            });
            let mut set = Meta::default();
            let patch = record(outcome.as_ref());
            let written = patch["metadata"]["annotations"][marks::SETUP_OUTCOME].as_str();
            for (mark, text) in [(marks::SETUP, asked), (marks::SETUP_OUTCOME, written)] {
                if let Some(text) = text {
                    set.annotate(mark, text);
                }
            }
            Progress::of(&set)
        };
        assert_eq!(progress(None, None), Progress::Done);
        assert_eq!(progress(Some("2-a"), None), Progress::Pending);
        assert_eq!(
            progress(Some("2-a"), Some(("1-a", None))),
            Progress::Pending
        );
        assert_eq!(progress(Some("2-a"), Some(("2-a", None))), Progress::Done);
        assert_eq!(
            progress(Some("2-a"), Some(("1-a", Some(&problem)))),
            Progress::Pending
        );
        assert_eq!(
            progress(Some("2-a"), Some(("2-a", Some(&problem)))),
            Progress::Failing(problem)
        );
    }

    #[test]
    fn namespaces_and_definitions_go_first_and_the_rest_keep_their_order() {
        let kinds = ["Widget", "Namespace", "Secret", "CustomResourceDefinition"];
        let mut objects = kinds.map(|kind| json!({"kind": kind}));
        sort(&mut objects);
        assert_eq!(
            objects.map(|mut it| it["kind"].take()),
            ["Namespace", "CustomResourceDefinition", "Widget", "Secret"]
        );
    }
}
