//! Calls the admission webhooks that are registered in the server. Only their rules, URLs and
//! timeouts count, and each fails open.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::call::Call;
use crate::{Server, Status, Verb, items, patch, text, write};

/// What a webhook says.
pub enum Answer {
    /// The request passes, perhaps with this JSON Patch.
    Allow(Option<Value>),
    /// It is refused, with this message.
    Deny(String),
}

/// A webhook's answer; none if it can't be reached.
pub type Reply = Pin<Box<dyn Future<Output = Option<Answer>> + Send>>;

/// Sends an `AdmissionRequest` to a URL.
pub type WebhookClient = Arc<dyn Fn(String, Value) -> Reply + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Mutating,
    Validating,
}

struct Webhook {
    url: String,
    timeout: Duration,
}

impl Server {
    /// Has the webhooks change or refuse a write.
    pub(crate) async fn call_webhooks(&self, call: &mut Call) -> Result<(), Status> {
        let client = self.lock().webhook_client.clone();
        let Some(client) = client.filter(|_| call.verb != Verb::Delete) else {
            return Ok(());
        };
        for phase in [Phase::Mutating, Phase::Validating] {
            for Webhook { url, timeout } in self.webhooks_for(phase, call) {
                // A write that is bound to fail is left to fail, and be logged, in the usual way.
                let Ok(request) = self.admission_request(phase, call) else {
                    return Ok(());
                };
                let mut object = request["object"].clone();
                match tokio::time::timeout(timeout, client(url, request)).await {
                    Ok(Some(Answer::Deny(why))) => {
                        return Err(Status::forbidden(&call.resource, &call.name, &why));
                    }
                    Ok(Some(Answer::Allow(Some(changes)))) => {
                        patch::Type::Json.apply(&mut object, &changes)?;
                        call.body = object;
                        call.verb = if call.verb == Verb::Create {
                            Verb::Create
                        } else {
                            Verb::Update
                        };
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn webhooks_for(&self, phase: Phase, call: &Call) -> Vec<Webhook> {
        let plural = match phase {
            Phase::Mutating => "mutatingwebhookconfigurations",
            Phase::Validating => "validatingwebhookconfigurations",
        };
        let resource = call.rbac_resource();
        let asked = [
            ("apiGroups", call.resource.group()),
            ("resources", &resource),
            ("operations", operation(call)),
        ];
        let covers = |rule: &Value| {
            asked
                .iter()
                .all(|(list, value)| items(&rule[list]).iter().any(|it| it == value))
        };
        let state = self.lock();
        let registered = state
            .store
            .all(plural)
            .flat_map(|configuration| items(&configuration["webhooks"]));
        registered
            .filter(|webhook| items(&webhook["rules"]).iter().any(covers))
            .map(|webhook| Webhook {
                url: text(&webhook["clientConfig"]["url"]).into(),
                timeout: Duration::from_secs(webhook["timeoutSeconds"].as_u64().unwrap_or(10)),
            })
            .collect()
    }

    fn admission_request(&self, phase: Phase, call: &Call) -> Result<Value, Status> {
        let mut state = self.lock();
        let mut rehearsal = call.clone();
        rehearsal.query.insert("dryRun".into(), "All".into());
        write::choose_name(&mut state, &mut rehearsal);
        // A new object is mutated before it has a UID or an address.
        let object = if phase == Phase::Mutating && call.verb == Verb::Create {
            Arc::new(write::decode(call, rehearsal.body)?)
        } else {
            write::apply(&mut state, &rehearsal)?
        };
        let old = state.find(call).ok().filter(|_| call.verb != Verb::Create);
        Ok(json!({
            "operation": operation(call),
            "resource": {"group": call.resource.group(), "resource": call.resource.plural},
            "subResource": call.subresource,
            "namespace": call.namespace,
            "name": rehearsal.name,
            "userInfo": {"username": self.user()},
            "dryRun": call.is_dry_run(),
            "object": *object,
            "oldObject": old.as_deref(),
        }))
    }
}

fn operation(call: &Call) -> &'static str {
    if call.verb == Verb::Create {
        "CREATE"
    } else {
        "UPDATE"
    }
}
