//! Applies objects of any kind, as `kubectl apply --server-side --force-conflicts` does.

use std::collections::HashMap;
use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, TypeMeta};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;
use translate::json::Json;
use translate::setup::Problem;

const MANAGER: &str = "podsyncer-setup";
/// An API server ends a request after a minute.
const TIME_LIMIT: Duration = Duration::from_secs(70);
/// A tenant's webhook may write part of a message.
const LONGEST_MESSAGE: usize = 600;

/// An object that was not applied.
pub struct Failure {
    pub(super) object: Value,
    problem: Problem,
}

impl Failure {
    /// One problem that stands for all. It is a rejection only if they all are, since an object
    /// may be rejected for lack of one that is merely late.
    pub fn summary(failures: &[Self]) -> Option<Problem> {
        let mut problems = failures.iter().map(|it| &it.problem);
        let late = problems.clone().find(|it| !it.is_rejection);
        let mut problem = late.or(problems.next())?.clone();
        if failures.len() > 1 {
            problem.message = format!("{} (and {} more)", problem.message, failures.len() - 1);
        }
        Some(problem)
    }

    fn new(object: Value, problem: &Problem) -> Self {
        let name = object["metadata"].name();
        let message = format!("{} {name}: {}", object["kind"].text(), problem.message);
        let problem = Problem {
            message: message.chars().take(LONGEST_MESSAGE).collect(),
            ..*problem
        };
        Self { object, problem }
    }
}

/// Applies each object in turn. One that fails does not stop the others.
pub async fn apply(client: &Client, objects: Vec<Value>) -> Vec<Failure> {
    let mut kinds = Kinds::new();
    let mut failures = Vec::new();
    for object in objects {
        let outcome = timeout(TIME_LIMIT, apply_one(client, &mut kinds, &object)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(problem("no answer in time", false)));
        if let Err(problem) = outcome {
            failures.push(Failure::new(object, &problem));
        }
    }
    failures
}

type Kinds = HashMap<GroupVersionKind, (ApiResource, Scope)>;

async fn apply_one(client: &Client, kinds: &mut Kinds, object: &Value) -> Result<(), Problem> {
    let types = TypeMeta::deserialize(object).map_err(|error| problem(&error, true))?;
    let kind = GroupVersionKind::try_from(&types).map_err(|error| problem(&error, true))?;
    if !kinds.contains_key(&kind) {
        let unknown = || {
            let message = format!("the cluster has no such kind in {}", types.api_version);
            problem(&message, true)
        };
        let (resource, abilities) = pinned_kind(client, &kind).await.map_err(|it| match it {
            kube::Error::Discovery(_) => unknown(),
            kube::Error::Api(status) if status.code == 404 => unknown(),
            error => explain(&error),
        })?;
        kinds.insert(kind.clone(), (resource, abilities.scope));
    }
    let metadata = &object["metadata"];
    let api: Api<DynamicObject> = match &kinds[&kind] {
        (resource, Scope::Cluster) => Api::all_with(client.clone(), resource),
        (resource, Scope::Namespaced) => {
            let namespace = metadata["namespace"].as_str().filter(|it| !it.is_empty());
            Api::namespaced_with(client.clone(), namespace.unwrap_or("default"), resource)
        }
    };
    let parameters = PatchParams::apply(MANAGER).force().validation_strict();
    let patch = Patch::Apply(object);
    let applied = api.patch_metadata(metadata.name(), &parameters, &patch);
    applied.await.map(drop).map_err(|error| explain(&error))
}

fn explain(error: &kube::Error) -> Problem {
    let kube::Error::Api(status) = error else {
        return problem(error, false);
    };
    // An unknown field is a 500, and so is a webhook whose pod has yet to start.
    // https://github.com/kubernetes/kubernetes/blob/v1.34.3/staging/src/k8s.io/apimachinery/pkg/util/managedfields/internal/structuredmerge.go
    let is_rejection = matches!(status.code, 400 | 403 | 404 | 405 | 413 | 422)
        || status.message.contains("failed to create typed patch");
    // The rest quotes the value, which may be a Secret's.
    let message = status.message.split(", got ").next().unwrap_or_default();
    problem(message, is_rejection)
}

fn problem(cause: &(impl ToString + ?Sized), is_rejection: bool) -> Problem {
    Problem {
        message: cause.to_string(),
        is_rejection,
    }
}

#[test]
fn rejection_counts_only_once_nothing_else_is_late() {
    let failure = |name: &str, is_rejection| {
        let object = serde_json::json!({"kind": "Widget", "metadata": {"name": name}});
        Failure::new(object, &problem("no", is_rejection))
    };
    assert_eq!(Failure::summary(&[]), None);
    assert_eq!(
        Failure::summary(&[failure("a", true)]),
        Some(problem("Widget a: no", true))
    );
    assert_eq!(
        Failure::summary(&[failure("a", true), failure("b", false)]),
        Some(problem("Widget b: no (and 1 more)", false))
    );
}
