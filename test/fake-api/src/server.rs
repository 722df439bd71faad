//! The handle on a server, and what a test can do to the server as a whole.

use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::call::Call;
use crate::state::State;
use crate::write::{self, Outcome};
use crate::{Api, Attempt, Backup, Config, Denial, Faults, Resource, Verb, WebhookClient, Write};

/// An API server. Clones share it.
#[derive(Clone)]
pub struct Server {
    state: Arc<Mutex<State>>,
    user: Arc<str>,
}

impl Server {
    /// A server with the namespaces that every cluster has, and the Service `default/kubernetes`.
    pub fn new(config: Config) -> Self {
        let address = config.cluster_ips.start().to_string();
        let server = Self {
            state: Arc::new(Mutex::new(State::new(config))),
            user: "admin".into(),
        };
        for name in ["default", "kube-system", "kube-node-lease"] {
            server.add_namespace(name);
        }
        let spec = json!({"clusterIP": address, "ports": [{"name": "https", "port": 443, "targetPort": 6443}]});
        let _ = server
            .api("services", "default")
            .create(json!({"metadata": {"name": "kubernetes"}, "spec": spec}));
        server
    }

    /// The same server, for a caller whom the write log knows by this name.
    #[must_use]
    pub fn as_user(&self, user: &str) -> Self {
        Self {
            state: self.state.clone(),
            user: user.into(),
        }
    }

    /// Direct access to one resource. The namespace is ignored for a resource that has none.
    pub fn api<'a>(&'a self, plural: &'a str, namespace: &'a str) -> Api<'a> {
        Api::new(self, plural, namespace)
    }

    /// Creates a namespace, unless it exists, with what a controller manager would put in it.
    pub fn add_namespace(&self, name: &str) {
        let named = |name: &str| json!({"metadata": {"name": name}});
        let namespace =
            json!({"metadata": {"name": name, "labels": {"kubernetes.io/metadata.name": name}}});
        let _ = self.api("namespaces", "").create(namespace);
        let _ = self.api("serviceaccounts", name).create(named("default"));
        let _ = self
            .api("configmaps", name)
            .create(named("kube-root-ca.crt"));
    }

    /// Starts to serve a resource. If it was served before, its objects are back.
    pub fn add_resource(&self, resource: Resource) {
        self.lock().resources.insert(resource.plural, resource);
    }

    /// Stops serving a resource, and returns it. Its watches end, and its paths get a 404 that
    /// names no object.
    pub fn remove_resource(&self, plural: &str) -> Option<Resource> {
        let mut state = self.lock();
        state.store.wake_watches();
        state.resources.remove(plural)
    }

    /// Says whether clients may use a verb on a resource, such as `patch` on `pods/status`. At
    /// first they may use all.
    pub fn set_allowed(&self, verb: Verb, resource: &str, is_allowed: bool) {
        let rule = (verb.as_str().into(), resource.into());
        let mut state = self.lock();
        if is_allowed {
            state.denied.remove(&rule);
        } else {
            state.denied.insert(rule);
        }
    }

    /// Sets the faults of calls and watches that begin from now on.
    pub fn set_faults(&self, faults: Faults) {
        self.lock().faults = faults;
    }

    /// Has the watches of a resource that are open now deliver nothing more, and never end. Later
    /// ones work.
    pub fn silence_watches(&self, plural: &str) {
        *self.lock().silencings.entry(plural.into()).or_default() += 1;
    }

    /// Whether a watch is open that earlier faults have silenced, or have yet to break.
    pub fn has_broken_watch(&self) -> bool {
        Arc::strong_count(&self.lock().broken_watches) > 1
    }

    /// Has `policy` judge each create and update, in place of an earlier one. It must not call the
    /// server.
    pub fn set_policy(
        &self,
        policy: impl Fn(Attempt<'_>) -> Result<(), Denial> + Send + Sync + 'static,
    ) {
        self.lock().policy = Some(Arc::new(policy));
    }

    /// Sets how the registered webhooks are reached. At first, and with none, they are not.
    pub fn set_webhook_client(&self, client: Option<WebhookClient>) {
        self.lock().webhook_client = client;
    }

    /// Begins an outage: watches are cut, calls on their way are lost, and new ones are turned
    /// away.
    pub fn stop(&self) {
        let mut state = self.lock();
        state.is_down = true;
        state.stop();
    }

    /// Ends an outage.
    pub fn start(&self) {
        self.lock().is_down = false;
    }

    /// Whether it is in an outage.
    pub fn is_down(&self) -> bool {
        self.lock().is_down
    }

    /// Forgets the changes so far, so that a watch or a list that resumes from before now gets a
    /// 410.
    pub fn compact(&self) {
        self.lock().store.compact();
    }

    /// Takes a snapshot of all objects.
    pub fn back_up(&self) -> Backup {
        self.lock().store.back_up()
    }

    /// Takes the objects and the resource version back to a snapshot. Watches are cut, and hear of
    /// no change.
    pub fn restore(&self, backup: &Backup) {
        let mut state = self.lock();
        state.store.restore(backup);
        state.stop();
    }

    /// The write log, oldest first.
    pub fn writes(&self) -> Vec<Arc<Write>> {
        self.lock().log.clone()
    }

    /// Shows `observer` each write before anything else can happen, in place of an earlier
    /// observer. It may call the server.
    pub fn observe(&self, observer: impl Fn(&Arc<Write>) + Send + Sync + 'static) {
        self.lock().observer = Some(Arc::new(observer));
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(crate) fn user(&self) -> &str {
        &self.user
    }

    /// Fails if the server is down, or has been since it had stopped `stops` times.
    pub(crate) fn check_running(&self, stops: u64) -> io::Result<()> {
        let state = self.lock();
        match (state.is_down, state.stops == stops) {
            (false, true) => Ok(()),
            (true, true) => Err(io::ErrorKind::ConnectionRefused.into()),
            (_, false) => Err(io::ErrorKind::ConnectionReset.into()),
        }
    }

    /// Carries a write out, and logs it.
    pub(crate) fn write(&self, mut call: Call) -> Outcome {
        let mut state = self.lock();
        call.user = self.user.clone();
        write::choose_name(&mut state, &mut call);
        let before: Option<Arc<Value>> = state.find(&call).ok();
        let outcome = write::apply(&mut state, &call);
        if call.is_dry_run() {
            return outcome;
        }
        let write = Arc::new(Write {
            at: state.started.elapsed(),
            user: self.user.clone(),
            verb: call.verb,
            resource: call.resource.plural,
            refusal: outcome.as_ref().err().cloned(),
            before,
            after: state.find(&call).ok(),
            subresource: call.subresource,
            name: call.name,
            body: call.body,
        });
        state.log.push(write.clone());
        let observer = state.observer.clone();
        drop(state);
        if let Some(observer) = observer {
            observer(&write);
        }
        outcome
    }
}
