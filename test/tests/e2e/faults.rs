//! The rules of syncing hold through a faulty network and `kill -9`.

use std::collections::{HashMap, HashSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use podsyncer_lab::node::NODE_NAME;
use podsyncer_lab::objects::{Fields, app, named, pod};
use podsyncer_lab::proxy::{Fault, Proxies};
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

use crate::daemon::settles;

tests! {
    Setup::PLAYED.own_tenant() => [
        churn_through_faults_and_crashes_loses_nothing_and_repeats_nothing,
        lost_replies_leave_one_pod_running,
        missing_permission_is_named_although_the_first_look_fails,
    ],
}

/// The names that the churn uses again and again. A foreign pod has the last one on the host.
const NAMES: [&str; 9] = ["a", "b", "c", "d", "e", "f", "g", "h", TAKEN];
const TAKEN: &str = "taken";

fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].text()
}

fn origin(copy: &Value) -> &str {
    copy["metadata"]["annotations"]["podsyncer.dev/uid"].text()
}

fn is_live(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
}

fn is_running(pod: &Value) -> bool {
    is_live(pod) && pod["status"]["phase"] == "Running"
}

/// Plays the tenant, the node and the host's operator, and remembers enough to judge what the
/// syncer does.
#[derive(Default)]
struct Churn {
    pods: Vec<Value>,
    copies: Vec<Value>,
    /// The UIDs of all virtual pods so far.
    created: HashSet<String>,
    /// The virtual UID of each host pod so far.
    origins: HashMap<String, String>,
    /// By virtual UID, the host pod that the node started last.
    started: HashMap<String, String>,
    /// By virtual UID, the host pod that the tenant saw start.
    seen_running: HashMap<String, String>,
    /// The UIDs of the pods that the test itself deleted, on either side.
    deleted: HashSet<String>,
    /// How many pods were evicted after the tenant saw them start.
    disruptions: usize,
}

impl Churn {
    /// Reads both sides and checks the invariants.
    fn observe(&mut self, case: &Case) -> Result<()> {
        let tenant = case.tenant()?;
        let ours = format!("pods?labelSelector=podsyncer.dev/cluster%3D{}", tenant.name);
        self.copies = case.host.list(&tenant.host_collection(&ours))?;
        self.pods = case.api.list(&case.path("pods"))?;

        for pod in self
            .pods
            .iter()
            .filter(|pod| pod["status"]["phase"] == "Running")
        {
            let started = self
                .started
                .get(uid(pod))
                .with_context(|| format!("no node started {pod}"))?;
            self.seen_running
                .entry(uid(pod).into())
                .or_insert_with(|| started.clone());
        }
        for copy in &self.copies {
            let first = self.seen_running.get(origin(copy));
            ensure!(
                first.is_none_or(|first| first == uid(copy)),
                "a started pod has a second host pod: {copy}"
            );
            self.origins.insert(uid(copy).into(), origin(copy).into());
        }
        let lives = |pods: &[Value], wanted: &str| {
            pods.iter().any(|pod| uid(pod) == wanted && is_live(pod))
        };
        for (copy, pod) in &self.origins {
            let may_go = self.deleted.contains(copy) || self.deleted.contains(pod);
            ensure!(
                may_go || lives(&self.copies, copy),
                "the host copy {copy} of the live pod {pod} was deleted"
            );
        }
        for pod in self
            .created
            .iter()
            .filter(|pod| !self.deleted.contains(*pod) && !lives(&self.pods, pod))
        {
            let evicted = self
                .origins
                .iter()
                .any(|(copy, origin)| origin == pod && self.deleted.contains(copy));
            ensure!(evicted, "the virtual pod {pod} was deleted for no reason");
        }
        Ok(())
    }

    /// Takes each host pod one step further. A write fails if the syncer has just deleted its pod,
    /// which is harmless.
    fn play_node(&mut self, case: &Case) -> Result<()> {
        for copy in &self.copies {
            let name = copy["metadata"]["name"].text();
            let path = case.tenant()?.host_collection(&format!("pods/{name}"));
            let this = json!({"metadata": {"name": name, "uid": uid(copy)}});
            let report = |status| {
                case.host.patch(
                    &format!("{path}/status"),
                    &this.clone().with(json!({"status": status})),
                )
            };
            if !is_live(copy) && copy["status"]["phase"] == "Running" {
                let _ = report(json!({"phase": "Succeeded"}));
            } else if !is_live(copy) {
                let _ = case.host.delete_exactly(&path, uid(copy), 0);
            } else if copy["spec"]["nodeName"].is_null() {
                let binding = this.with(json!({"target": {"kind": "Node", "name": NODE_NAME}}));
                let _ = case.host.post(&format!("{path}/binding"), &binding);
            } else if !is_running(copy)
                && report(
                    json!({"phase": "Running", "startTime": format!("{:.0}", Timestamp::now())}),
                )
                .is_ok()
            {
                self.started.insert(origin(copy).into(), uid(copy).into());
            }
        }
        Ok(())
    }

    /// Creates, deletes, evicts or spares the pod of a random name.
    fn disturb(&mut self, case: &Case, rng: &mut fastrand::Rng) -> Result<()> {
        let name = NAMES[rng.usize(..NAMES.len())];
        let object = format!("pods/{name}");
        let Some(current) = self.pods.iter().find(|pod| pod["metadata"]["name"] == name) else {
            self.created
                .insert(uid(&case.create("pods", &pod(name, app()))?).into());
            return Ok(());
        };
        // Most pods get to run before anything happens to them.
        if !is_running(current) && rng.u8(..8) > 0 {
            return Ok(());
        }
        let grace = if rng.u8(..4) == 0 { 0 } else { 30 };
        match (
            rng.u8(..3),
            self.copies.iter().find(|copy| origin(copy) == uid(current)),
        ) {
            (0, _)
                if case
                    .api
                    .delete_exactly(&case.path(&object), uid(current), grace)
                    .is_ok() =>
            {
                self.deleted.insert(uid(current).into());
            }
            (1, Some(copy))
                if case
                    .host
                    .delete_exactly(&case.host_path(&object), uid(copy), grace)
                    .is_ok() =>
            {
                self.deleted.insert(uid(copy).into());
                self.disruptions += usize::from(is_running(current));
            }
            _ => {}
        }
        Ok(())
    }

    /// The pods of either side that are not yet one of a running pair.
    fn unsettled(&self) -> Vec<&Value> {
        let paired = |pod: &Value, copy: &Value| {
            origin(copy) == uid(pod) && is_running(pod) && is_running(copy)
        };
        let is_held = |pod: &Value| pod["metadata"]["name"] == TAKEN && is_live(pod);
        let pods = self
            .pods
            .iter()
            .filter(|pod| !is_held(pod) && !self.copies.iter().any(|copy| paired(pod, copy)));
        pods.chain(
            self.copies
                .iter()
                .filter(|copy| !self.pods.iter().any(|pod| paired(pod, copy))),
        )
        .collect()
    }
}

fn number(variable: &str) -> Result<Option<u64>> {
    std::env::var(variable)
        .ok()
        .map(|text| text.parse().with_context(|| format!("read ${variable}")))
        .transpose()
}

fn churn_through_faults_and_crashes_loses_nothing_and_repeats_nothing(case: &Case) -> Result<()> {
    let seed = number("LAB_SEED")?.unwrap_or_else(|| fastrand::u64(..));
    let length = Duration::from_secs(number("LAB_FAULT_SECONDS")?.unwrap_or(20));
    churn(case, seed, length).with_context(|| format!("with LAB_SEED={seed}"))
}

/// Makes host objects that are not the syncer's: under a name that it wants, of another cluster,
/// and unmarked.
fn create_foreign(case: &Case) -> Result<Vec<(String, Value)>> {
    let tenant = case.tenant()?;
    let name = |name| tenant.host_name(&case.namespace, name);
    let marks =
        json!({"podsyncer.dev/cluster": "another", "podsyncer.dev/namespace": case.namespace});
    let objects = [
        ("pods", pod(&name(TAKEN), app())),
        ("pods", pod(&name("neighbour"), app()).labelled(marks)),
        ("configmaps", named(&name("unmarked"), json!({}))),
        ("secrets", named(&name("unmarked"), json!({}))),
    ];
    let create = |(kind, object): (&str, Value)| {
        let collection = tenant.host_collection(kind);
        let name = object["metadata"]["name"].text();
        Ok((
            format!("{collection}/{name}"),
            case.host.post(&collection, &object)?,
        ))
    };
    objects.into_iter().map(create).collect()
}

fn churn(case: &Case, seed: u64, length: Duration) -> Result<()> {
    let syncer = &case.tenant()?.syncer;
    let foreign = create_foreign(case)?;
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut churn = Churn::default();
    let proxies = Proxies::insert(case, rng.u64(..))?;
    for proxy in proxies.both() {
        for (fault, chance) in Fault::ALL
            .into_iter()
            .zip([0.02, 0.04, 0.03, 0.12, 0.04, 0.02])
        {
            proxy.inject(fault, chance, "");
        }
    }

    // A slow machine churns for longer, until everything has happened at least once.
    let end = Instant::now() + length;
    let mut crashes = 0;
    let mut crash_at = Instant::now() + Duration::from_secs(4);
    loop {
        churn.observe(case)?;
        churn.play_node(case)?;
        churn.disturb(case, &mut rng)?;
        if Instant::now() > crash_at {
            syncer.launch(&proxies.flags())?;
            crashes += 1;
            crash_at = Instant::now() + Duration::from_millis(rng.u64(1000..8000));
        }
        let injected = proxies
            .both()
            .map(|proxy| Fault::ALL.map(|fault| (fault, proxy.injected(fault))));
        let is_thorough =
            injected.as_flattened().iter().all(|(_, count)| *count > 0) && churn.disruptions > 0;
        if Instant::now() > end && is_thorough && crashes > 0 {
            break;
        }
        ensure!(
            Instant::now() < end + wait::PATIENCE,
            "only {injected:?} and {} evictions",
            churn.disruptions
        );
        sleep(Duration::from_millis(50));
    }

    for proxy in proxies.both() {
        proxy.heal();
    }
    // The outer result is retried; a broken invariant is final.
    wait::retry("both sides to converge", || {
        let checked = churn.observe(case).and_then(|()| churn.play_node(case));
        ensure!(
            checked.is_err() || churn.unsettled().is_empty(),
            "these are left: {}",
            json!(churn.unsettled())
        );
        Ok(checked)
    })??;
    syncer.until_ready()?;
    settles(case)?;
    churn.observe(case)?;
    ensure!(
        churn.unsettled().is_empty(),
        "these came apart again: {}",
        json!(churn.unsettled())
    );
    for (path, object) in foreign {
        ensure!(
            case.host.find(&path)? == Some(object),
            "the foreign {path} was changed or deleted"
        );
    }
    Ok(())
}

fn lost_replies_leave_one_pod_running(case: &Case) -> Result<()> {
    let proxies = Proxies::insert(case, 0)?;
    for proxy in proxies.both() {
        proxy.inject(Fault::LoseReply, 1.0, "/pods");
    }
    case.create("pods", &pod("web", app()))?;
    let first = case.node().schedule(&case.host_path("pods/web"))?;
    case.node().start(&case.host_path("pods/web"))?;
    case.until_ready("web")?;
    settles(case)?;

    assert!(
        proxies
            .both()
            .iter()
            .all(|proxy| proxy.injected(Fault::LoseReply) > 0)
    );
    let copies = case.host.list(&case.tenant()?.host_collection("pods"))?;
    assert_eq!(
        copies
            .iter()
            .filter(|copy| is_running(copy))
            .map(uid)
            .collect::<Vec<_>>(),
        [uid(&first)]
    );
    assert_eq!(copies.len(), 1);
    let status = case.get("pods/web")?["status"].to_string();
    assert!(
        !status.contains("False"),
        "a failure is still shown: {status}"
    );
    Ok(())
}

fn missing_permission_is_named_although_the_first_look_fails(case: &Case) -> Result<()> {
    let proxies = Proxies::insert(case, 0)?;
    let tenant = case.tenant()?;
    tenant.syncer.kill();
    tenant.grant(
        &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]),
    )?;
    wait::until("the Role to shrink", || Ok(!tenant.may("delete", "pods")?))?;

    let host = &proxies.host;
    host.inject(Fault::Fail, 1.0, "/selfsubjectaccessreviews");
    tenant.syncer.launch(&proxies.flags())?;
    wait::until("two reviews to fail", || Ok(host.injected(Fault::Fail) > 1))?;
    host.heal();
    wait::until_contains("a host permission is missing", || tenant.syncer.log()).map(drop)
}
