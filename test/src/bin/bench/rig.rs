//! Two real API servers with podsyncer between them. The benchmark plays the host's scheduler and
//! kubelets.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use podsyncer_lab::objects::{Fields, app, field_variable, named, pod};
use podsyncer_lab::plane::{CURRENT, MASTERS, Purpose};
use podsyncer_lab::{Api, ControlPlane, Flavor, Sandbox, Tenant};
use serde_json::{Value, json};

use crate::observer::{Fact, Observer};
use crate::process;

/// The lab audits only podsyncer's writes, which would make them dearer than the floor's.
pub const UNAUDITED: Flavor = Flavor::new(CURRENT, &["--audit-log-path="]);
const THREADS: usize = 8;
/// The host namespace for direct writes.
pub const FLOOR: &str = "floor";

/// The way by which a pod gets to the host.
#[derive(Clone, Copy)]
pub enum Route<'a> {
    /// From this virtual namespace.
    Synced(&'a str),
    Direct,
}

pub struct Rig {
    pub tenant: Tenant,
    pub on_host: Arc<Observer>,
    pub on_tenant: Arc<Observer>,
    /// A client with connections of its own.
    kubelet: Api,
    nodes: AtomicUsize,
}

/// An ordinary application's pod. Admission adds its token.
pub fn application(name: &str) -> Value {
    let container = app().with(json!({
        "ports": [{"containerPort": 8080}],
        "env": [{"name": "STAGE", "value": "live"}, field_variable("OWN_NAME", "metadata.name")],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
    }));
    pod(name, container)
        .with(json!({"metadata": {"labels": {"app": "store", "pod-template-hash": "7c6b9f4d58"}}}))
}

/// Runs `work` for each number below `count`, several at a time.
pub fn in_parallel(count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let numbers = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|number| *number < count)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS)
            .map(|_| scope.spawn(|| numbers().try_for_each(&work)))
            .collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?)
    })
}

impl Rig {
    pub fn start(sandbox: &'static Sandbox, name: &str) -> Result<Self> {
        let host = Arc::new(ControlPlane::start(
            sandbox,
            &format!("{name}-host"),
            UNAUDITED,
            Purpose::Host,
        )?);
        let plane = Arc::new(ControlPlane::start(
            sandbox,
            &format!("{name}-virtual"),
            UNAUDITED,
            Purpose::Virtual,
        )?);
        host.api.create_namespace(FLOOR)?;
        let on_host = Observer::start(&host.api)?;
        let on_tenant = Observer::start(&plane.api)?;
        let kubelet = host.user("kubelet", Some(MASTERS))?;
        Ok(Self {
            tenant: Tenant::start(sandbox, name, plane, host, None)?,
            on_host,
            on_tenant,
            kubelet,
            nodes: 0.into(),
        })
    }

    pub fn add_nodes(&self, count: usize) -> Result<()> {
        let first = self.nodes.fetch_add(count, Ordering::Relaxed);
        in_parallel(count, |n| {
            self.kubelet
                .post(
                    "/api/v1/nodes",
                    &named(&format!("node-{}", first + n), json!({})),
                )
                .map(drop)
        })
    }

    /// Where a user of this route sends a pod.
    fn entrance(&self, route: Route) -> (&Api, String) {
        match route {
            Route::Synced(namespace) => (
                &self.tenant.plane.api,
                format!("/api/v1/namespaces/{namespace}/pods"),
            ),
            Route::Direct => (
                &self.tenant.host.api,
                format!("/api/v1/namespaces/{FLOOR}/pods"),
            ),
        }
    }

    /// What that user sees.
    pub fn view(&self, route: Route) -> &Observer {
        if matches!(route, Route::Direct) {
            &self.on_host
        } else {
            &self.on_tenant
        }
    }

    pub fn create(&self, route: Route, pod: &Value) -> Result<Value> {
        let (api, pods) = self.entrance(route);
        api.post(&pods, pod)
    }

    pub fn debug(&self, route: Route, name: &str) -> Result<Value> {
        let (api, pods) = self.entrance(route);
        let patch =
            json!({"spec": {"ephemeralContainers": [{"name": "debugger", "image": "busybox"}]}});
        api.patch(&format!("{pods}/{name}/ephemeralcontainers"), &patch)
    }

    pub fn delete(&self, route: Route, name: &str) -> Result<Value> {
        let (api, pods) = self.entrance(route);
        api.delete(&format!("{pods}/{name}"))
    }

    fn host_path(&self, route: Route, name: &str) -> String {
        match route {
            Route::Synced(namespace) => {
                format!(
                    "{}/{}",
                    self.tenant.host_collection("pods"),
                    self.tenant.host_name(namespace, name)
                )
            }
            Route::Direct => format!("{}/{name}", self.entrance(route).1),
        }
    }

    /// Waits for the pod to reach the host, and binds it to a node chosen by its `number`.
    pub fn schedule(&self, route: Route, name: &str, number: usize) -> Result<Value> {
        self.on_host.when(Fact::Exists, name)?;
        let path = self.host_path(route, name);
        let node = format!("node-{}", number % self.nodes.load(Ordering::Relaxed));
        let binding = named(
            path.rsplit('/').next().unwrap_or_default(),
            json!({"target": {"kind": "Node", "name": node}}),
        );
        self.kubelet.post(&format!("{path}/binding"), &binding)
    }

    /// Reports the pod as running, in one write.
    pub fn run(&self, route: Route, name: &str, number: usize) -> Result<Value> {
        let time = "2030-01-01T00:00:00Z";
        let conditions = ["Initialized", "ContainersReady", "Ready"];
        let status = json!({
            "phase": "Running", "startTime": time, "hostIP": "192.0.2.1", "podIP": format!("198.18.{}.{}", number / 200 % 256, number % 200 + 1),
            "conditions": conditions.map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": time})),
            "containerStatuses": [{
                "name": "app", "image": app()["image"], "imageID": "played", "containerID": format!("played://{number:064}"),
                "ready": true, "started": true, "restartCount": 0, "state": {"running": {"startedAt": time}},
            }],
        });
        self.kubelet.patch(
            &format!("{}/status", self.host_path(route, name)),
            &json!({"status": status}),
        )
    }

    /// Creates pods as fast as they are taken and starts each as it arrives. Returns the time until
    /// all are seen running.
    pub fn burst<'a>(
        &self,
        count: usize,
        nth: impl Fn(usize) -> (Route<'a>, Value) + Sync,
    ) -> Result<Duration> {
        let name = |number| {
            let (route, pod) = nth(number);
            (route, pod["metadata"]["name"].text().to_owned())
        };
        let start = |number| {
            let (route, name) = name(number);
            self.schedule(route, &name, number)?;
            self.run(route, &name, number).map(drop)
        };
        let began = Instant::now();
        std::thread::scope(|scope| {
            let kubelets = scope.spawn(|| in_parallel(count, start));
            in_parallel(count, |number| {
                let (route, pod) = nth(number);
                self.create(route, &pod).map(drop)
            })?;
            kubelets.join().map_err(|_| anyhow!("a thread panicked"))?
        })?;
        let running = |(route, name): (Route, String)| self.view(route).when(Fact::Running, &name);
        (0..count)
            .map(name)
            .map(running)
            .try_fold(Duration::ZERO, |longest, at| Ok(longest.max(at? - began)))
    }

    /// The CPU time that podsyncer has used.
    pub fn cpu(&self) -> Result<Duration> {
        process::cpu(self.tenant.syncer.process()?.id())
    }

    /// podsyncer's `VmRSS` or `VmHWM`, in MiB.
    pub fn memory(&self, field: &str) -> Result<f64> {
        process::memory(self.tenant.syncer.process()?.id(), field)
    }

    /// The writes to pods and what they need, by anyone, as the two API servers count them.
    pub fn writes(&self) -> Result<f64> {
        let resources = [
            "pods",
            "secrets",
            "configmaps",
            "serviceaccounts",
            "services",
        ];
        Ok(
            writes(&self.tenant.plane.api, &resources)?
                + writes(&self.tenant.host.api, &resources)?,
        )
    }

    /// Those, and the writes to what podsyncer keeps for the cluster as a whole. Only Leases and
    /// events are left out.
    pub fn all_writes(&self) -> Result<f64> {
        let own = writes(
            &self.tenant.plane.api,
            &["nodes", "mutatingwebhookconfigurations"],
        )?;
        Ok(self.writes()? + own + writes(&self.tenant.host.api, &["endpointslices"])?)
    }
}

fn writes(api: &Api, resources: &[&str]) -> Result<f64> {
    let is_counted = |line: &&str| {
        let has = |label: &str, values: &[&str]| {
            values
                .iter()
                .any(|value| line.contains(&format!(",{label}=\"{value}\"")))
        };
        line.starts_with("apiserver_request_total{")
            && has("verb", &["POST", "PUT", "PATCH", "DELETE"])
            && has("resource", resources)
    };
    let count = |line: &str| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?);
    api.text("/metrics")?
        .lines()
        .filter(is_counted)
        .map(count)
        .sum()
}

/// The calls that an API server has taken from the clients of one flow schema.
pub fn calls(api: &Api, flow_schema: &str) -> Result<f64> {
    let series =
        format!("apiserver_flowcontrol_dispatched_requests_total{{flow_schema=\"{flow_schema}\"");
    let count = |line: &str| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?);
    api.text("/metrics")?
        .lines()
        .filter(|line| line.starts_with(&series))
        .map(count)
        .sum()
}

/// Lets whatever is still on its way arrive.
pub fn rest() {
    std::thread::sleep(Duration::from_secs(3));
}
