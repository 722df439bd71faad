//! The chart's API server at its pod's address. It answers there before the kubelet's next probe
//! says so, and seconds before the Service leads to it.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::time::timeout;
use tower::BoxError;
use translate::Object;
use translate::fields::{ContainerStatus, Json, PodStatus, State};
use translate::pod::status_of;

/// Its port.
pub const PORT: u16 = 6443;
const CONTAINER: &str = "kube-apiserver";
const READY: &str = "/readyz";
/// Without two steps that each begin with a second's pause, and make what a cluster that has slept
/// already has. Only the role rules that a newer Kubernetes adds come that second later.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/registry/rbac/rest/storage_rbac.go>
const READY_AGAIN: &str = "/readyz?exclude=poststarthook/rbac/bootstrap-roles\
    &exclude=poststarthook/scheduling/bootstrap-system-priority-classes";
/// The pause between probes grows from this, for a server that takes minutes or never starts.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const PROBES_PER_STEP: u32 = 100;
const PROBE_LIMIT: Duration = Duration::from_secs(1);

/// A client with the credentials in `file`, for the API server at `address`.
pub async fn client(file: Kubeconfig, address: IpAddr) -> Result<Client, BoxError> {
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.tls_server_name = config.cluster_url.host().map(str::to_owned);
    config.cluster_url = format!("https://{}", SocketAddr::new(address, PORT)).parse()?;
    config.proxy_url = None;
    Ok(config.try_into()?)
}

/// What the control plane's pods offer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Found {
    Ready(IpAddr),
    /// One is starting. Look again after this long.
    Starting(Duration),
    Nothing,
}

/// Finds an API server that is ready.
pub struct Finder {
    kubeconfig: PathBuf,
    /// The container that has answered us, until its kubelet calls it ready too.
    answered: Option<String>,
    /// How many probes have failed since one last answered.
    failures: u32,
}

impl Finder {
    pub fn new(kubeconfig: PathBuf) -> Self {
        Self {
            kubeconfig,
            answered: None,
            failures: 0,
        }
    }

    pub async fn find(&mut self, pods: &[Object], is_waking: bool) -> Found {
        let kubeconfig = self.kubeconfig.clone();
        let probe = async move |address| {
            let path = if is_waking { READY_AGAIN } else { READY };
            let answer = timeout(PROBE_LIMIT, readiness(&kubeconfig, address, path)).await;
            matches!(answer, Ok(Ok(_)))
        };
        self.find_by(pods, probe).await
    }

    async fn find_by(&mut self, pods: &[Object], probe: impl AsyncFn(IpAddr) -> bool) -> Found {
        let servers: Vec<_> = pods.iter().filter_map(Server::of).collect();
        if let Some(server) = servers.iter().find(|it| it.is_ready) {
            self.answered = None;
            self.failures = 0;
            return Found::Ready(server.address);
        }
        let mut found = Found::Nothing;
        for server in servers {
            let has_answered = self.answered.as_ref() == Some(&server.container);
            if has_answered || (server.is_starting && probe(server.address).await) {
                self.answered = Some(server.container);
                return Found::Ready(server.address);
            } else if server.is_starting {
                let pause = PROBE_INTERVAL * (1 + self.failures / PROBES_PER_STEP);
                self.failures = self.failures.saturating_add(1);
                found = Found::Starting(pause.min(PROBE_LIMIT));
            }
        }
        found
    }
}

async fn readiness(kubeconfig: &Path, address: IpAddr, path: &str) -> Result<String, BoxError> {
    let client = client(Kubeconfig::read_from(kubeconfig)?, address).await?;
    let request = http::Request::get(path).body(Vec::new())?;
    Ok(client.request_text(request).await?)
}

/// An API server that runs, as its kubelet reports it.
struct Server {
    address: IpAddr,
    container: String,
    is_ready: bool,
    /// It has yet to pass its startup probe.
    is_starting: bool,
}

impl Server {
    fn of(pod: &Object) -> Option<Self> {
        let status = status_of(pod, CONTAINER);
        status[ContainerStatus::state].lookup(State::running)?;
        Some(Self {
            address: pod.status[PodStatus::podIP].text().parse().ok()?,
            container: status[ContainerStatus::containerID].text().into(),
            is_ready: status[ContainerStatus::ready] == true,
            is_starting: status[ContainerStatus::started] != true,
        })
    }
}

#[tokio::test]
async fn server_that_answers_counts_until_its_kubelet_has_had_its_say() {
    let pod = |container: &str, started: bool, ready: bool| {
        let status = serde_json::json!({
            "name": CONTAINER, "containerID": container, "state": {"running": {}},
            "started": started, "ready": ready,
        });
        let status = serde_json::json!({"podIP": "192.0.2.1", "initContainerStatuses": [status]});
        Object {
            status,
            ..Object::default()
        }
    };
    let ready = Found::Ready([192, 0, 2, 1].into());
    let starting = Found::Starting(PROBE_INTERVAL);
    let mut finder = Finder::new(PathBuf::new());
    for (pod, answers, wanted) in [
        (pod("first", false, false), false, starting),
        (pod("first", false, false), true, ready),
        (pod("second", false, false), false, starting),
        (pod("second", false, false), true, ready),
        (pod("second", true, false), false, ready),
        (pod("second", true, true), false, ready),
        (pod("second", true, false), true, Found::Nothing),
    ] {
        assert_eq!(finder.find_by(&[pod], async |_| answers).await, wanted);
    }
}
