//! The metrics as a real Prometheus sees them, and the alerts, dashboard and manual page that are
//! built on them.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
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
        served_metrics_pass_promtool_and_match_the_manual_and_the_alerts,
        every_alert_is_tested_and_documented,
    ],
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

fn served_metrics_pass_promtool_and_match_the_manual_and_the_alerts(case: &Case) -> Result<()> {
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
    // promtool's tests bring their own series, so they would not notice a metric that was renamed.
    for name in ALERTS
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|it| it.starts_with("podsyncer_"))
    {
        let is_served = served.contains(&name.trim_end_matches("_bucket"))
            || ONLY_WITH_THE_CHART.contains(&name);
        assert!(is_served, "an alert uses {name}, which is not served");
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
