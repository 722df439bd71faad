//! A Node's usage as a kubelet serves it.

use std::fmt::Write;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Amounts, NodeUsage};

/// The end of a metric's name, its type, its help and its value.
type Metric = (
    &'static str,
    &'static str,
    &'static str,
    fn(&Amounts) -> String,
);

const METRICS: [Metric; 2] = [
    (
        "cpu_usage_seconds_total",
        "counter",
        "CPU time, added up from the host's rates",
        |it| it.cpu_time.as_secs_f64().to_string(),
    ),
    (
        "memory_working_set_bytes",
        "gauge",
        "Memory in the working set",
        |it| it.bytes.to_string(),
    ),
];

/// `/stats/summary`, with only CPU and memory.
pub fn summary(node: &NodeUsage) -> Value {
    let with_stats = |mut holder: Value, amounts: Amounts, time: Timestamp| {
        let time = format!("{time:.0}");
        let total = u64::try_from(amounts.cpu_time.as_nanos()).unwrap_or(u64::MAX);
        let stats = json!({
            "cpu": {"time": time, "usageNanoCores": amounts.nano_cores, "usageCoreNanoSeconds": total},
            "memory": {"time": time, "workingSetBytes": amounts.bytes},
        });
        json_patch::merge(&mut holder, &stats);
        holder
    };
    let pods = node.pods.iter().map(|pod| {
        let containers = pod
            .containers
            .iter()
            .map(|(name, it)| with_stats(json!({"name": name}), *it, pod.time));
        let reference =
            json!({"name": pod.pod.name, "namespace": pod.pod.namespace, "uid": pod.pod.uid});
        with_stats(
            json!({"podRef": reference, "containers": containers.collect::<Value>()}),
            pod.total(),
            pod.time,
        )
    });
    json!({"node": with_stats(json!({"nodeName": node.node.name}), node.total(), node.time), "pods": pods.collect::<Value>()})
}

/// `/metrics/resource`, in Prometheus' text format. An API server allows no character in these
/// names that needs escaping.
pub fn resource_metrics(node: &NodeUsage) -> String {
    let mut containers = Vec::new();
    let mut pods = Vec::new();
    for pod in &node.pods {
        let labels = format!("namespace={:?},pod={:?}", pod.pod.namespace, pod.pod.name);
        containers.extend(
            pod.containers
                .iter()
                .map(|(name, it)| (format!("{{container={name:?},{labels}}}"), *it, pod.time)),
        );
        pods.push((format!("{{{labels}}}"), pod.total(), pod.time));
    }
    let mut page = String::new();
    for (level, samples) in [
        ("container", containers),
        ("node", vec![(String::new(), node.total(), node.time)]),
        ("pod", pods),
    ] {
        for (name, kind, help, value) in METRICS {
            let _ = writeln!(
                page,
                "# HELP {level}_{name} {help}.\n# TYPE {level}_{name} {kind}"
            );
            for (labels, amounts, time) in &samples {
                let _ = writeln!(
                    page,
                    "{level}_{name}{labels} {} {}",
                    value(amounts),
                    time.as_millisecond()
                );
            }
        }
    }
    page
}
