//! Every tenant on the host.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use translate::json::Json;
use translate::marks::COMPONENT;
use translate::{marks, quantity, sleep};

use crate::error::Result;
use crate::health::pod::Pod;
use crate::health::reader::unless_refused;
use crate::health::survey::{Release, Survey, created};
use crate::health::{self, ready};
pub use crate::health::{Problem, Severity};
use crate::host::Host;
pub use crate::install::note::KeptData;
use crate::install::residents;
use crate::objects::{Metadata, parsed};
use crate::tenant::container;

/// How a tenant is doing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum State {
    /// The syncer and the control plane are ready.
    Running,
    /// They are, and something else fails.
    Degraded,
    /// One of them is not, and no pod shows a lasting fault.
    NotReady,
    /// A pod of the chart can't start, or keeps crashing.
    Failing,
    /// The syncer has no replicas.
    Stopped,
    /// A restore is under way, or was cut off.
    Restoring,
    /// Its pods are being stopped for sleep.
    FallingAsleep,
    /// Only the syncer runs, and a request wakes the rest.
    Asleep,
    /// The control plane is starting after sleep.
    Waking,
    /// Its release is gone, and has left data or keys.
    Deleted,
    /// It has pods and no trace of a release: its syncer is gone, or runs without the chart.
    Unmanaged,
}

/// One tenant.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    /// The Helm release's name.
    pub name: String,
    /// The host namespace.
    pub namespace: String,
    /// How it is doing.
    pub state: State,
    /// What is wrong with one of the chart's pods, or else the worst of the problems.
    pub message: Option<String>,
    /// All that is wrong, the failures first.
    pub problems: Vec<Problem>,
    /// Whether its syncer's Deployment is there.
    #[serde(skip)]
    pub is_installed: bool,
    /// When it was installed.
    pub created: Option<Timestamp>,
    /// When somebody outside it last called its API, to within five minutes.
    pub last_used: Option<Timestamp>,
    /// When its time is up.
    pub expires: Option<Timestamp>,
    /// What it asks of the host.
    pub requests: Requests,
    /// The chart's version.
    pub version: String,
    /// podsyncer's image.
    pub image: String,
    /// How many of the tenant's pods are on the host.
    pub pods: usize,
    /// When the first of the control plane's certificates expires.
    pub certificates_expire: Option<Timestamp>,
    /// What it has left, if it is deleted.
    pub kept: Vec<KeptData>,
}

/// The sums over a tenant's pods and claims, and the chart's. Each is none if the caller may not
/// list those.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Requests {
    /// Thousandths of a core.
    pub millicpu: Option<u64>,
    /// Memory.
    pub memory_bytes: Option<u64>,
    /// Storage.
    pub storage_bytes: Option<u64>,
}

/// The tenants in a namespace. Without one: all, or those in the context's namespace if that is all
/// one may see.
pub async fn tenants(
    host: &Host,
    namespace: Option<&str>,
    progress: fn(&str),
) -> Result<Vec<Line>> {
    host.reach().await?;
    match in_namespace(host, namespace.unwrap_or_default(), progress).await {
        Err(error) if error.code() == Some(403) && namespace.is_none() => {
            let namespace = &host.config.default_namespace;
            progress(&format!(
                "You may not list all namespaces, so this shows only {namespace}; pass -n for another"
            ));
            in_namespace(host, namespace, progress).await
        }
        listed => listed,
    }
}

async fn in_namespace(host: &Host, namespace: &str, progress: fn(&str)) -> Result<Vec<Line>> {
    let (survey, residents) = tokio::try_join!(Survey::take(host, namespace), async {
        unless_refused(residents::to_list(host, namespace).await)
    })?;
    if let Some(resources) = survey.unreadable() {
        progress(&format!(
            "You may not list {resources}, so this leaves out what they would show"
        ));
    }
    let now = Timestamp::now();
    let releases = survey.releases(residents.unwrap_or_default());
    Ok(releases.into_iter().map(|it| line(it, now)).collect())
}

fn line(release: Release, now: Timestamp) -> Line {
    let problems = health::judge(&release, now);
    let trouble = release.trouble(|component| component != "backup");
    let workload = release.syncer.as_ref().or(release.hook.as_ref());
    let workload = workload.unwrap_or(&Value::Null);
    let is_failing =
        trouble.as_ref().is_some_and(|it| it.is_lasting) || workload["status"].is_true("Failed");
    let worst = || problems.first().map(|it| it.message.clone());
    let noted = |object: &Option<Value>, key| object.as_ref()?.annotation(key).parse().ok();
    let control_plane = release.control_plane.as_ref();
    Line {
        state: state(&release, is_failing, &problems),
        message: trouble.map(|it| it.text).or_else(worst),
        problems,
        is_installed: release.syncer.is_some(),
        created: created(workload),
        last_used: noted(&release.control_plane, marks::LAST_USED),
        expires: control_plane.and_then(|set| sleep::expiry(&parsed(set))),
        requests: requests(&release),
        version: workload
            .label("helm.sh/chart")
            .trim_start_matches("podsyncer-")
            .into(),
        image: container(workload, workload.label(COMPONENT))["image"]
            .text()
            .into(),
        pods: release.pods.as_ref().map_or(0, Vec::len),
        certificates_expire: noted(&release.kubeconfig, marks::EXPIRES),
        name: release.name,
        namespace: release.namespace,
        kept: release.kept,
    }
}

fn state(release: &Release, is_failing: bool, problems: &[Problem]) -> State {
    let Some(syncer) = &release.syncer else {
        return match release.hook {
            Some(_) if is_failing => State::Failing,
            Some(_) => State::NotReady,
            None if release.is_unmanaged => State::Unmanaged,
            None => State::Deleted,
        };
    };
    let is_serving = release.control_plane.iter().all(|set| ready(set) > 0);
    let has_failure = problems.iter().any(|it| it.severity == Severity::Failure);
    match release.sleep_state() {
        _ if release.is_restoring() => State::Restoring,
        _ if is_failing => State::Failing,
        _ if syncer["spec"]["replicas"] == 0 => State::Stopped,
        _ if ready(syncer) == 0 => State::NotReady,
        sleep::State::FallingAsleep => State::FallingAsleep,
        sleep::State::Asleep => State::Asleep,
        sleep::State::Waking => State::Waking,
        sleep::State::Awake if !is_serving => State::NotReady,
        sleep::State::Awake if has_failure => State::Degraded,
        sleep::State::Awake => State::Running,
    }
}

fn requests(release: &Release) -> Requests {
    let own = release.own_pods.iter();
    let own: Vec<_> = own.filter_map(|pod| Pod::deserialize(pod).ok()).collect();
    // A tenant may ask for any amount.
    let of_pods = |resource, unit| {
        let pods = release.pods.as_ref()?.iter().chain(&own);
        let amounts = pods.map(|pod| pod.request(resource, unit));
        Some(amounts.fold(0, u64::saturating_add))
    };
    let size =
        |claim: &Value| quantity::count(&claim["spec"]["resources"]["requests"]["storage"], 1.0);
    let of_claims = |claims: &Vec<Value>| claims.iter().map(size).fold(0, u64::saturating_add);
    Requests {
        millicpu: of_pods("cpu", 0.001),
        memory_bytes: of_pods("memory", 1.0),
        storage_bytes: release.claims.as_ref().map(of_claims),
    }
}

#[test]
fn line_sums_the_requests_and_is_not_running_while_anything_fails() {
    use crate::health::tests::{healthy, now};
    let line_of = |survey: Survey| line(survey.releases(Vec::new()).remove(0), now());
    let well = line_of(healthy());
    assert_eq!(well.state, State::Running);
    assert_eq!(
        serde_json::json!(well.requests),
        serde_json::json!({"millicpu": 110, "memoryBytes": 64 << 20, "storageBytes": 6_u64 << 30})
    );

    let unbound = line_of(Survey {
        bindings: Some(Vec::new()),
        ..healthy()
    });
    assert_eq!(unbound.state, State::Degraded);
    assert!(unbound.message.unwrap().contains("RoleBinding"));

    let gone = line_of(Survey {
        syncers: Vec::new(),
        ..healthy()
    });
    assert_eq!((gone.state, gone.pods), (State::Unmanaged, 1));
}
