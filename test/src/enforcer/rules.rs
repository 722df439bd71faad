//! Turns NetworkPolicies into iptables rules. It shares no code with podsyncer, whose policies it
//! judges.
//! <https://kubernetes.io/docs/concepts/services-networking/network-policies/>

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use crate::objects::Fields;

/// The chain that drops what its sender may not send.
pub const EGRESS: &str = "LAB-EGRESS";
/// The chain that drops what its receiver may not receive.
pub const INGRESS: &str = "LAB-INGRESS";

/// How policies and iptables speak of one direction.
struct Direction {
    chain: &'static str,
    policy_type: &'static str,
    rules: &'static str,
    peers: &'static str,
    /// The options that match the selected pod's address and its peer's.
    own_option: &'static str,
    peer_option: &'static str,
}

const DIRECTIONS: [Direction; 2] = [
    Direction {
        chain: EGRESS,
        policy_type: "Egress",
        rules: "egress",
        peers: "to",
        own_option: "-s",
        peer_option: "-d",
    },
    Direction {
        chain: INGRESS,
        policy_type: "Ingress",
        rules: "ingress",
        peers: "from",
        own_option: "-d",
        peer_option: "-s",
    },
];

struct Pod<'a> {
    address: IpNet,
    object: &'a Value,
}

/// The host, in one address family.
pub struct Cluster<'a> {
    policies: Vec<&'a Value>,
    pods: Vec<Pod<'a>>,
    namespaces: Vec<&'a Value>,
    everywhere: IpNet,
}

impl<'a> Cluster<'a> {
    pub fn new(
        policies: impl Iterator<Item = &'a Value>,
        pods: impl Iterator<Item = &'a Value>,
        namespaces: impl Iterator<Item = &'a Value>,
        is_ipv6: bool,
    ) -> Self {
        let everywhere = if is_ipv6 {
            IpNet::V6(ipnet::Ipv6Net::default())
        } else {
            IpNet::V4(ipnet::Ipv4Net::default())
        };
        // The address of a pod that has ended may be another's by now.
        let has_own_address = |pod: &&Value| {
            pod["spec"]["hostNetwork"] != true
                && !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
        };
        let addressed = |object: &'a Value| {
            let address = (object["status"]["podIPs"].items().iter())
                .filter_map(|it| it["ip"].text().parse::<IpAddr>().ok())
                .find(|it| everywhere.contains(it))?;
            Some(Pod {
                address: address.into(),
                object,
            })
        };
        Self {
            policies: policies.collect(),
            pods: pods.filter(has_own_address).filter_map(addressed).collect(),
            namespaces: namespaces.collect(),
            everywhere,
        }
    }

    /// The lines of both chains, for `iptables-restore`.
    pub fn rules(&self) -> String {
        let of_each_pod = |direction| self.pods.iter().map(move |pod| self.lines(pod, direction));
        DIRECTIONS.iter().flat_map(of_each_pod).flatten().collect()
    }

    fn lines(&self, pod: &Pod, direction: &Direction) -> Vec<String> {
        let isolates = |policy: &&&Value| {
            let types = policy["spec"]["policyTypes"].items();
            namespace(policy) == namespace(pod.object)
                && selects(&policy["spec"]["podSelector"], pod.object)
                && types.iter().any(|it| it == direction.policy_type)
        };
        let policies: Vec<_> = self.policies.iter().filter(isolates).collect();
        if policies.is_empty() {
            return Vec::new();
        }
        // No policy keeps a pod from itself.
        let mut allowed = BTreeSet::from([(pod.address, String::new())]);
        for policy in policies {
            for rule in policy["spec"][direction.rules].items() {
                for range in self.ranges(policy, rule[direction.peers].items()) {
                    allowed.extend(self.with_ports(pod, direction, range, rule["ports"].items()));
                }
            }
        }
        let start = format!(
            "-A {} {} {}",
            direction.chain, direction.own_option, pod.address
        );
        let option = direction.peer_option;
        allowed
            .iter()
            .map(|(peer, ports)| format!("{start} {option} {peer}{ports} -j RETURN\n"))
            .chain([format!("{start} -j DROP\n")])
            .collect()
    }

    fn ranges(&self, policy: &Value, peers: &[Value]) -> Vec<IpNet> {
        if peers.is_empty() {
            return vec![self.everywhere];
        }
        let mut ranges = Vec::new();
        for peer in peers {
            let block = &peer["ipBlock"];
            if let Some(whole) = range(&block["cidr"]) {
                let holes: Vec<_> = block["except"].items().iter().filter_map(range).collect();
                ranges.extend(without(whole, &holes));
            } else {
                let pods = self.pods.iter();
                let chosen = pods.filter(|pod| self.is_peer(policy, peer, pod.object));
                ranges.extend(chosen.map(|pod| pod.address));
            }
        }
        ranges.retain(|it| self.everywhere.contains(it));
        ranges
    }

    fn is_peer(&self, policy: &Value, peer: &Value, pod: &Value) -> bool {
        let is_in_namespace = match &peer["namespaceSelector"] {
            Value::Null => namespace(policy) == namespace(pod),
            selector => (self.namespaces.iter())
                .any(|it| it["metadata"]["name"] == namespace(pod) && selects(selector, it)),
        };
        is_in_namespace && selects(&peer["podSelector"], pod)
    }

    /// Each part of `peers` with the options that match a port there.
    fn with_ports(
        &self,
        pod: &Pod,
        direction: &Direction,
        peers: IpNet,
        ports: &[Value],
    ) -> Vec<(IpNet, String)> {
        if ports.is_empty() {
            return vec![(peers, String::new())];
        }
        let mut allowed = Vec::new();
        for port in ports {
            let protocol = port["protocol"].text().to_lowercase();
            let between = |first: u64, last: u64| format!(" -p {protocol} --dport {first}:{last}");
            // A name means whatever number the receiver gives it.
            let named = |receiver: &Pod| number(receiver.object, port).map(|it| between(it, it));
            if !port["port"].is_string() {
                let first = port["port"].as_u64();
                let last = port["endPort"].as_u64().or(first);
                allowed.push((peers, between(first.unwrap_or(0), last.unwrap_or(65535))));
            } else if direction.chain == INGRESS {
                allowed.extend(named(pod).map(|options| (peers, options)));
            } else {
                let receivers = self.pods.iter().filter(|it| peers.contains(&it.address));
                allowed.extend(receivers.filter_map(|it| Some((it.address, named(it)?))));
            }
        }
        allowed
    }
}

fn namespace(object: &Value) -> &str {
    object["metadata"]["namespace"].text()
}

fn range(text: &Value) -> Option<IpNet> {
    text.text().parse().ok()
}

/// The number that a pod gives to a policy's named port.
fn number(pod: &Value, named: &Value) -> Option<u64> {
    let containers = ["containers", "initContainers"].map(|list| pod["spec"][list].items());
    let mut ports = (containers.into_iter().flatten()).flat_map(|it| it["ports"].items());
    ports.find(|it| it["name"] == named["port"] && it["protocol"] == named["protocol"])?
        ["containerPort"]
        .as_u64()
}

fn selects(selector: &Value, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    let holds = |expression: &Value| {
        let value = &labels[expression["key"].text()];
        match expression["operator"].text() {
            "In" => expression["values"].items().contains(value),
            "NotIn" => !expression["values"].items().contains(value),
            "Exists" => !value.is_null(),
            _ => value.is_null(),
        }
    };
    let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
    wanted.all(|(key, value)| labels[key] == *value)
        && selector["matchExpressions"].items().iter().all(holds)
}

/// What is left of a range. One rule of iptables can't match a range and leave out several others.
fn without(whole: IpNet, holes: &[IpNet]) -> Vec<IpNet> {
    if holes.iter().any(|hole| hole.contains(&whole)) {
        return Vec::new();
    }
    if !holes.iter().any(|hole| whole.contains(hole)) {
        return vec![whole];
    }
    let halves = whole.subnets(whole.prefix_len() + 1).into_iter().flatten();
    halves.flat_map(|half| without(half, holes)).collect()
}

#[test]
fn named_ports_and_exceptions_become_rules_of_each_family() {
    use serde_json::json;

    let pod = |name: &str, number: u8| {
        let port = json!({"name": "http", "protocol": "TCP", "containerPort": 80 + number});
        let addresses = [format!("10.0.0.{number}"), format!("fd00::{number}")];
        json!({
            "metadata": {"namespace": "a", "labels": {"app": name}},
            "spec": {"containers": [{"ports": [port]}]},
            "status": {"podIPs": addresses.map(|ip| json!({"ip": ip}))},
        })
    };
    let pods = [pod("web", 1), pod("db", 2)];
    let http = json!([{"port": "http", "protocol": "TCP"}]);
    let policy = json!({"metadata": {"namespace": "a"}, "spec": {
        "podSelector": {"matchLabels": {"app": "web"}},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"ports": http}],
        "egress": [
            {"to": [{"podSelector": {"matchLabels": {"app": "db"}}}], "ports": http},
            {"to": [{"ipBlock": {"cidr": "192.0.2.0/24", "except": ["192.0.2.64/26"]}}]},
        ],
    }});
    let rules =
        |is_ipv6| Cluster::new([&policy].into_iter(), pods.iter(), [].into_iter(), is_ipv6).rules();
    assert_eq!(
        rules(false),
        "-A LAB-EGRESS -s 10.0.0.1/32 -d 10.0.0.1/32 -j RETURN\n\
         -A LAB-EGRESS -s 10.0.0.1/32 -d 10.0.0.2/32 -p tcp --dport 82:82 -j RETURN\n\
         -A LAB-EGRESS -s 10.0.0.1/32 -d 192.0.2.0/26 -j RETURN\n\
         -A LAB-EGRESS -s 10.0.0.1/32 -d 192.0.2.128/25 -j RETURN\n\
         -A LAB-EGRESS -s 10.0.0.1/32 -j DROP\n\
         -A LAB-INGRESS -d 10.0.0.1/32 -s 0.0.0.0/0 -p tcp --dport 81:81 -j RETURN\n\
         -A LAB-INGRESS -d 10.0.0.1/32 -s 10.0.0.1/32 -j RETURN\n\
         -A LAB-INGRESS -d 10.0.0.1/32 -j DROP\n"
    );
    let ipv6 = rules(true);
    assert!(ipv6.contains("-s fd00::1/128 -d fd00::2/128 -p tcp --dport 82:82 -j RETURN"));
    assert!(!ipv6.contains("192.0.2."), "{ipv6}");
}
