//! A Node's usage as a kubelet serves it.

use std::fmt::Write;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Amounts, NodeUsage, PodUsage};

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

/// A sample's labels in braces, its amounts and its time.
type Sample = (String, Amounts, Timestamp);

/// `/metrics/resource`.
pub fn resource_metrics(node: &NodeUsage) -> String {
    let pods = node
        .pods
        .iter()
        .map(|pod| (labels(pod, &[]), pod.total(), pod.time));
    [
        families(
            "container",
            &containers(node, |pod, name| labels(pod, &[("container", name)])),
        ),
        families("node", &[(String::new(), node.total(), node.time)]),
        families("pod", &pods.collect::<Vec<_>>()),
    ]
    .concat()
}

/// `/metrics/cadvisor`, with only CPU and memory. The usual dashboards pick out containers by
/// `image!=""`.
pub fn cadvisor_metrics(node: &NodeUsage) -> String {
    let with_image = |pod: &PodUsage, name: &str| {
        let image = pod.images.get(name).map_or("", String::as_str);
        labels(pod, &[("container", name), ("image", image)])
    };
    families("container", &containers(node, with_image))
}

fn containers(node: &NodeUsage, labels: impl Fn(&PodUsage, &str) -> String) -> Vec<Sample> {
    let mut samples = Vec::new();
    for pod in &node.pods {
        let own = pod.containers.iter();
        samples.extend(own.map(|(name, it)| (labels(pod, name), *it, pod.time)));
    }
    samples
}

/// These, and then the pod's own.
fn labels(pod: &PodUsage, first: &[(&str, &str)]) -> String {
    let own = [("namespace", &*pod.pod.namespace), ("pod", &*pod.pod.name)];
    let pairs = first.iter().chain(&own).map(|(name, value)| {
        let value = value
            .replace('\\', r"\\")
            .replace('"', r#"\""#)
            .replace('\n', r"\n");
        format!(r#"{name}="{value}""#)
    });
    format!("{{{}}}", pairs.collect::<Vec<_>>().join(","))
}

/// Each metric of one level, in Prometheus' text format.
fn families(level: &str, samples: &[Sample]) -> String {
    let mut page = String::new();
    for (name, kind, help, value) in METRICS {
        let _ = writeln!(
            page,
            "# HELP {level}_{name} {help}.\n# TYPE {level}_{name} {kind}"
        );
        for (labels, amounts, time) in samples {
            let _ = writeln!(
                page,
                "{level}_{name}{labels} {} {}",
                value(amounts),
                time.as_millisecond()
            );
        }
    }
    page
}

#[test]
fn image_stays_text_on_cadvisors_page() {
    let container = json!({"name": "app", "image": "a\"} 1\nb\\"});
    let pod = crate::testing::pod(&json!({"spec": {"containers": [container]}}));
    let metrics = crate::testing::object(json!({
        "timestamp": "1970-01-01T00:00:01Z", "containers": [{"name": "app", "usage": {"memory": "1Ki"}}],
    }));
    let usage = PodUsage::read(&pod, &pod, &metrics).unwrap();
    let page = cadvisor_metrics(&NodeUsage {
        node: crate::Meta::default(),
        pods: vec![&usage],
        cpu_time: jiff::SignedDuration::ZERO,
        time: usage.time,
    });
    let wanted = r#"container_memory_working_set_bytes{container="app",image="a\"} 1\nb\\",namespace="shop",pod="web"} 1024 1000"#;
    assert_eq!(page.lines().last(), Some(wanted));
}
