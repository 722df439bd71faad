//! The CPU and memory that the tenant's pods use, from the host's metrics API, and the forms in
//! which they are served.

pub mod kubelet;
pub mod metrics_api;

use jiff::{SignedDuration, Timestamp};

use crate::fields::{Container, Json, PodSpec};
use crate::pod::facts::ALL_CONTAINER_LISTS;
use crate::{Meta, Object, Strings, pod, quantity};

/// What one container, or a sum of them, uses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amounts {
    /// CPU, on average over the window.
    pub nano_cores: u64,
    /// The working set.
    pub bytes: u64,
    /// CPU time so far. The host gives only a rate, so whoever keeps the samples adds this up.
    pub cpu_time: SignedDuration,
}

impl std::iter::Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            nano_cores: sum.nano_cores.saturating_add(part.nano_cores),
            bytes: sum.bytes.saturating_add(part.bytes),
            cpu_time: sum.cpu_time.saturating_add(part.cpu_time),
        })
    }
}

/// The latest sample of one virtual pod.
#[derive(Clone, Debug)]
pub struct PodUsage {
    /// The virtual pod's name, namespace, UID and labels.
    pub pod: Meta,
    /// Its node.
    pub node: String,
    /// When the sample was taken.
    pub time: Timestamp,
    window: SignedDuration,
    containers: Vec<(String, Amounts)>,
    /// Each container's image, as the tenant wrote it.
    images: Strings,
    /// The CPU time of all the containers that it has had.
    cpu_time: SignedDuration,
}

impl PodUsage {
    /// Reads the host's `PodMetrics` for `host`, the copy of `pod`. The containers that the host
    /// added are left out.
    pub fn read(pod: &Object, host: &Object, metrics: &Object) -> Option<Self> {
        let own = metrics
            .field("containers")
            .elements()
            .filter(|it| pod::is_virtual_container(pod, host, it.name()));
        let containers = own.map(|container| {
            let [nano_cores, bytes] = [("cpu", 1e-9), ("memory", 1.0)]
                .map(|(it, unit)| quantity::count(&container["usage"][it], unit));
            (
                container.name().into(),
                Amounts {
                    nano_cores,
                    bytes,
                    ..Amounts::default()
                },
            )
        });
        let Meta {
            name,
            namespace,
            uid,
            labels,
            ..
        } = pod.metadata.clone();
        Some(Self {
            pod: Meta {
                name,
                namespace,
                uid,
                labels,
                ..Meta::default()
            },
            node: host.spec[PodSpec::nodeName].text().into(),
            time: metrics.field("timestamp").text().parse().ok()?,
            window: metrics.field("window").text().parse().unwrap_or_default(),
            containers: containers.collect(),
            images: ALL_CONTAINER_LISTS
                .iter()
                .flat_map(|list| pod.spec[list].elements())
                .map(|it| (it.name().into(), it[Container::image].text().into()))
                .collect(),
            cpu_time: SignedDuration::ZERO,
        })
    }

    /// Carries the CPU time on from the sample before, as if this one's rate had held since.
    /// Returns the increase.
    pub fn follow(&mut self, before: Option<&Self>) -> SignedDuration {
        let elapsed = before
            .map_or(self.window, |before| before.time.duration_until(self.time))
            .max(SignedDuration::ZERO);
        let mut increase = SignedDuration::ZERO;
        for (name, amounts) in &mut self.containers {
            let nanos =
                elapsed.as_nanos().saturating_mul(amounts.nano_cores.into()) / 1_000_000_000;
            let used = SignedDuration::from_nanos(nanos.try_into().unwrap_or(i64::MAX));
            let earlier =
                before.and_then(|before| before.containers.iter().find(|(its, _)| its == name));
            amounts.cpu_time =
                earlier.map_or(used, |(_, earlier)| earlier.cpu_time.saturating_add(used));
            increase = increase.saturating_add(used);
        }
        self.cpu_time = before.map_or(increase, |before| before.cpu_time.saturating_add(increase));
        increase
    }

    /// The sum of its containers.
    pub fn total(&self) -> Amounts {
        Amounts {
            cpu_time: self.cpu_time,
            ..self.containers.iter().map(|(_, amounts)| *amounts).sum()
        }
    }
}

/// The tenant's pods on one Node.
pub struct NodeUsage<'a> {
    /// The virtual Node.
    pub node: Meta,
    /// The pods that have a sample.
    pub pods: Vec<&'a PodUsage>,
    /// The CPU time of all the pods that it has had.
    pub cpu_time: SignedDuration,
    /// When the samples were read.
    pub time: Timestamp,
}

impl NodeUsage<'_> {
    fn total(&self) -> Amounts {
        Amounts {
            cpu_time: self.cpu_time,
            ..self.pods.iter().map(|pod| pod.total()).sum()
        }
    }
}

#[test]
fn cpu_time_grows_by_the_rate_and_only_for_the_tenants_containers() {
    use serde_json::json;
    let pod = crate::testing::pod(&json!({}));
    let sample = |time: &str, cpu: &str| {
        let containers = ["app", "hosts-sidecar"]
            .map(|name| json!({"name": name, "usage": {"cpu": cpu, "memory": "1Ki"}}));
        let metrics = crate::testing::object(
            json!({"timestamp": time, "window": "10.5s", "containers": containers}),
        );
        PodUsage::read(&pod, &pod, &metrics).unwrap()
    };
    let mut first = sample("2030-01-01T00:00:00Z", "2");
    let mut second = sample("2030-01-01T00:01:00Z", "500000000n");
    assert_eq!(
        [first.follow(None), second.follow(Some(&first))].map(|it| it.as_secs()),
        [21, 30]
    );
    assert_eq!(second.clone().follow(Some(&second)), SignedDuration::ZERO);
    assert_eq!(
        second.total(),
        Amounts {
            nano_cores: 500_000_000,
            bytes: 1024,
            cpu_time: SignedDuration::from_secs(51)
        }
    );
}
