//! The metrics as a real Prometheus sees them, and the alerts, dashboard and manual page that are
//! built on them.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use podsyncer_lab::command::Run;
use podsyncer_lab::http::Client;
use podsyncer_lab::objects::{Fields, app, pod};
use podsyncer_lab::process::Process;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{Case, Setup, wait};
use serde_json::{Value, json};

const MONITORING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../chart/monitoring");
const ALERTS: &str = include_str!("../../../chart/monitoring/alerts.yaml");
const ALERT_TESTS: &str = include_str!("../../../chart/monitoring/alerts.test.yaml");
const DASHBOARD: &str = include_str!("../../../chart/monitoring/dashboard.json");
const MANUAL: &str = include_str!("../../../docs/reference/metrics.md");

/// The chart's tests check that these are served.
pub const ONLY_WITH_THE_CHART: [&str; 3] = [
    "podsyncer_backup_timestamp_seconds",
    "podsyncer_certificate_timestamp_seconds",
    "podsyncer_sleep_state",
];

tests! {
    Setup::NODE.synced() => [
        every_dashboard_query_returns_data_from_a_real_prometheus,
        served_metrics_pass_promtool_and_match_the_manual,
        every_alert_is_tested_and_documented,
    ],
    Setup::NODE.own_tenant() => [alerts_follow_a_syncer_that_lacks_a_permission_and_then_stops],
}

fn program(case: &Case, name: &str) -> Result<Command> {
    Ok(Command::new(
        case.sandbox.tool(&catalog::prometheus())?.join(name),
    ))
}

/// A Prometheus that scrapes the tenant's syncer and evaluates the alert rules.
struct Prometheus {
    client: Client,
    _process: Process,
}

impl Prometheus {
    fn start(case: &Case) -> Result<Self> {
        let tenant = case.tenant()?;
        let directory = case.sandbox.state(&case.namespace)?;
        let port = case.sandbox.port()?;
        let target = json!({"targets": [tenant.syncer.metrics_address()], "labels": {"namespace": "tenant"}});
        let configuration = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [format!("{MONITORING}/alerts.yaml")],
            "scrape_configs": [{"job_name": "podsyncer", "static_configs": [target]}],
        });
        fs::write(directory.join("prometheus.yaml"), configuration.to_string())?;
        let mut command = program(case, "prometheus")?;
        command
            .current_dir(directory)
            .args(["--config.file=prometheus.yaml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        let process = case.sandbox.spawn("prometheus", &mut command)?;
        let client = Client::local(port)?;
        process.until_up("Prometheus", || {
            ensure!(client.get("/-/ready")?.status == 200, "it is not ready");
            Ok(())
        })?;
        Ok(Self {
            client,
            _process: process,
        })
    }

    fn get(&self, path: &str) -> Result<Value> {
        let reply = self.client.get(&format!("/api/v1/{path}"))?;
        ensure!(reply.status == 200, "{reply:?}");
        Ok(serde_json::from_str::<Value>(&reply.body)?["data"].take())
    }

    /// The names and states of the alerts that are pending or firing.
    fn alerts(&self) -> Result<String> {
        let line = |it: &Value| {
            format!(
                "{} {}\n",
                it["labels"]["alertname"].text(),
                it["state"].text()
            )
        };
        Ok(self.get("alerts")?["alerts"]
            .items()
            .iter()
            .map(line)
            .collect())
    }

    /// The series of a dashboard's query that have a number, for the tenant in `namespace`.
    fn series(&self, query: &str, namespace: &str) -> Result<Vec<Value>> {
        let query = query
            .replace("$__rate_interval", "1m")
            .replace("$job", ".*")
            .replace("$namespace", namespace);
        let mut path = String::from("query?query=");
        query
            .bytes()
            .try_for_each(|byte| write!(path, "%{byte:02X}"))?;
        Ok(self.get(&path)?["result"]
            .items()
            .iter()
            .filter(|series| series["value"][1] != "NaN")
            .cloned()
            .collect())
    }
}

fn every_dashboard_query_returns_data_from_a_real_prometheus(case: &Case) -> Result<()> {
    let prometheus = Prometheus::start(case)?;
    let dashboard = serde_json::from_str::<Value>(DASHBOARD)?;
    case.run(&pod("web", app()))?;
    let targets: Vec<_> = dashboard["panels"]
        .items()
        .iter()
        .flat_map(|panel| panel["targets"].items())
        .collect();
    assert_eq!(
        targets.len(),
        DASHBOARD.matches("\"expr\"").count(),
        "a query is out of this test's sight"
    );

    let mut round = 0;
    for target in targets {
        let query = target["expr"].text();
        let series = wait::retry(query, || {
            // A rate needs work between two scrapes.
            round += 1;
            case.patch(
                "pods/web",
                &json!({"metadata": {"labels": {"round": round.to_string()}}}),
            )?;
            let series = prometheus.series(query, "tenant")?;
            ensure!(!series.is_empty(), "no data");
            Ok(series)
        })?;
        for label in target["legendFormat"]
            .text()
            .split("{{")
            .filter_map(|rest| Some(rest.split_once("}}")?.0))
        {
            assert!(
                series.iter().all(|one| one["metric"][label].is_string()),
                "{query} has no {label}: {series:?}"
            );
        }
        assert_eq!(
            prometheus.series(query, "another")?,
            Vec::<Value>::new(),
            "{query} mixes tenants"
        );
    }

    wait::retry(
        "every alert rule to be evaluated, and none to be active",
        || {
            let groups = prometheus.get("rules")?;
            let rules = groups["groups"][0]["rules"].items();
            // The syncer is shared, and other tests give it errors and bursts. So only these can be
            // judged.
            let is_quiet =
                |name| groups["groups"][0]["rules"].item("name", name)["state"] == "inactive";
            let quiet = [
                "PodsyncerDown",
                "PodsyncerNotSyncing",
                "PodsyncerSeveralLeaders",
                "PodsyncerPermissionMissing",
            ];
            ensure!(
                rules.iter().all(|rule| rule["health"] == "ok") && quiet.into_iter().all(is_quiet),
                "{groups}"
            );
            Ok(())
        },
    )
}

fn alerts_follow_a_syncer_that_lacks_a_permission_and_then_stops(case: &Case) -> Result<()> {
    let tenant = case.tenant()?;
    let prometheus = Prometheus::start(case)?;
    case.run(&pod("web", app()))?;
    // promtool's tests bring their own series, so they would not notice a metric that was renamed.
    for (name, labels) in selectors(ALERTS).filter(|(name, _)| !ONLY_WITH_THE_CHART.contains(name))
    {
        wait::retry(name, || {
            let series = prometheus.series(name, "")?;
            let first = series.first().context("it has no series")?;
            let has_labels = labels
                .iter()
                .all(|label| first["metric"][label].is_string());
            ensure!(has_labels, "{first} lacks one of {labels:?}");
            Ok(())
        })?;
    }
    let missing = "PodsyncerPermissionMissing";
    let down = "PodsyncerDown";
    wait::until("neither alert to be active", || {
        let alerts = prometheus.alerts()?;
        Ok(!alerts.contains(missing) && !alerts.contains(down))
    })?;

    let verbs = ["get", "list", "watch", "create", "update", "patch"];
    tenant.grant(&json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]))?;
    wait::until("the Role to shrink", || Ok(!tenant.may("delete", "pods")?))?;
    tenant.syncer.start(&[])?;
    wait::until_contains(&format!("{missing} firing"), || prometheus.alerts())?;

    tenant.syncer.stop()?;
    wait::until_contains(&format!("{down} pending"), || prometheus.alerts()).map(drop)
}

/// Each of podsyncer's metrics in the rules, with the labels by which it is selected.
fn selectors(rules: &str) -> impl Iterator<Item = (&str, Vec<&str>)> {
    let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
    rules.match_indices("podsyncer_").map(move |(start, _)| {
        let text = &rules[start..];
        let (name, rest) = text.split_at(text.find(|c| !is_in_name(c)).unwrap_or(text.len()));
        let matchers = rest.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let matchers = matchers
            .into_iter()
            .flat_map(|(inside, _)| inside.split(", "));
        (
            name,
            matchers
                .filter_map(|it| it.split(['=', '!']).next())
                .collect(),
        )
    })
}

fn served_metrics_pass_promtool_and_match_the_manual(case: &Case) -> Result<()> {
    // The histogram is served only once something has crossed.
    case.run(&pod("web", app()))?;
    let page = case.tenant()?.syncer.get("/metrics")?.body;
    let checked = program(case, "promtool")?
        .args(["check", "metrics"])
        .finish(&page)?;
    assert_eq!(checked.code, Some(0), "{checked:?}");

    let served: Vec<_> = page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
        .collect();
    for name in &served {
        assert!(
            MANUAL.contains(&format!("`{name}`")),
            "docs/reference/metrics.md lacks {name}"
        );
    }
    Ok(())
}

fn every_alert_is_tested_and_documented(case: &Case) -> Result<()> {
    let tested = program(case, "promtool")?
        .args(["test", "rules", "alerts.test.yaml"])
        .current_dir(MONITORING)
        .finish("")?;
    assert_eq!(tested.code, Some(0), "{}{}", tested.stdout, tested.stderr);
    for alert in ALERTS
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(
            ALERT_TESTS.contains(&format!("- alertname: {alert}\n")),
            "no test fires {alert}"
        );
        assert!(
            MANUAL.contains(&format!("`{alert}`")),
            "docs/reference/metrics.md lacks {alert}"
        );
    }
    Ok(())
}
