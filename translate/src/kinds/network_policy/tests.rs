//! Evaluates policies as the API reference describes them, on both sides, and compares every
//! connection under seeded random policies and bounds.

use std::net::IpAddr;

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::Strings;
use crate::config::IpNet;
use crate::pod::{Inputs, host_pod};
use crate::testing::{config, object};

const NAME: &str = "kubernetes.io/metadata.name";
const PORTS: [(&str, u64); 6] = [
    ("TCP", 53),
    ("UDP", 53),
    ("TCP", 80),
    ("TCP", 443),
    ("TCP", 8080),
    ("UDP", 8080),
];

/// One end of a connection. An `ipBlock` is for addresses outside the cluster, so only those have
/// one here.
#[derive(Clone, Debug, Default)]
struct End {
    /// A pod's labels, and its namespace's.
    pod: Option<(Strings, Strings)>,
    address: Option<IpAddr>,
    /// Its named ports.
    ports: Value,
}

fn labels(value: Value) -> Strings {
    serde_json::from_value(value).unwrap()
}

fn pod(own: Value, namespace: Value) -> End {
    End {
        pod: Some((labels(own), labels(namespace))),
        ..End::default()
    }
}

fn outside(address: &str) -> End {
    End {
        address: address.parse().ok(),
        ..End::default()
    }
}

fn is_peer(peer: &Value, namespace: &str, end: &End) -> bool {
    if let Some(block) = peer.get("ipBlock") {
        let has = |range: &Value| {
            end.address
                .is_some_and(|it| range.text().parse::<IpNet>().unwrap().contains(&it))
        };
        return has(&block["cidr"]) && !block["except"].elements().any(has);
    }
    end.pod.as_ref().is_some_and(|(own, of_namespace)| {
        peer.get("podSelector")
            .is_none_or(|it| selector::matches(it, own))
            && peer
                .get("namespaceSelector")
                .map_or(of_namespace[NAME] == namespace, |it| {
                    selector::matches(it, of_namespace)
                })
    })
}

fn rule_allows(
    rule: &Value,
    way: &Way,
    namespace: &str,
    other: &End,
    (server, protocol, number): (&End, &str, u64),
) -> bool {
    let is_port = |port: &Value| {
        port["protocol"].as_str().unwrap_or("TCP") == protocol
            && match &port["port"] {
                Value::Null => true,
                Value::String(name) => server.ports[name] == json!([protocol, number]),
                first => (first.as_u64().unwrap()
                    ..=port
                        .get("endPort")
                        .and_then(Value::as_u64)
                        .or(first.as_u64())
                        .unwrap())
                    .contains(&number),
            }
    };
    (rule["ports"].is_blank() || rule["ports"].elements().any(is_port))
        && (rule[way.peers].is_blank()
            || rule[way.peers]
                .elements()
                .any(|peer| is_peer(peer, namespace, other)))
}

/// Whether the policies let `subject` have a connection with `other`, in one direction.
fn allows(
    policies: &[Object],
    way: &Way,
    subject: &End,
    other: &End,
    (protocol, number): (&str, u64),
) -> bool {
    let (own, namespace) = subject.pod.as_ref().unwrap();
    let server = if way.kind == "Ingress" {
        subject
    } else {
        other
    };
    let applies = |it: &&Object| {
        it.metadata.namespace == namespace[NAME]
            && selector::matches(&it.spec["podSelector"], own)
            && it.spec["policyTypes"]
                .elements()
                .any(|kind| kind == way.kind)
    };
    let applying: Vec<_> = policies.iter().filter(applies).collect();
    let mut rules = applying
        .iter()
        .flat_map(|policy| policy.spec[way.rules].elements());
    applying.is_empty()
        || rules.any(|rule| {
            rule_allows(
                rule,
                way,
                &namespace[NAME],
                other,
                (server, protocol, number),
            )
        })
}

/// The same pod, with the labels that podsyncer gives its copy.
fn on_host(config: &Config, end: &End) -> End {
    let (own, namespace) = end.pod.as_ref().unwrap();
    let original = object(
        json!({"metadata": {"name": "p", "namespace": namespace[NAME], "labels": own}, "spec": {}}),
    );
    let copy = host_pod(
        config,
        &Inputs {
            namespace_labels: namespace,
            ..Inputs::example(crate::Features::PLAIN)
        },
        &original,
    )
    .unwrap();
    End {
        pod: Some((
            copy.metadata.labels,
            labels(json!({NAME: config.host_namespace})),
        )),
        ..end.clone()
    }
}

fn host_policies(config: &Config, network: &Network, policies: &[Object]) -> Vec<Object> {
    with_exposures(config, network, policies, &[])
}

fn with_exposures(
    config: &Config,
    network: &Network,
    policies: &[Object],
    exposures: &[Exposure],
) -> Vec<Object> {
    let copy = |original| translate(config, network, original);
    let enforced: Vec<_> = policies
        .iter()
        .map(|original| Enforced {
            original,
            copy: copy(original).object,
            is_current: true,
        })
        .collect();
    let openings = openings(config, &enforced, exposures).into_iter();
    let all = policies
        .iter()
        .map(copy)
        .chain(defaults(config, network, &enforced))
        .chain(openings.flat_map(|(_, policies)| policies.unwrap()));
    let place = |mut policy: Object| {
        policy.metadata.namespace.clone_from(&config.host_namespace);
        policy
    };
    all.map(|policy| place(policy.object)).collect()
}

fn configured(network_policies: &Value) -> Config {
    let mut config = config();
    config.sync.network_policies = serde_json::from_value(network_policies.clone()).unwrap();
    config
}

fn some(random: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng) -> Value) -> Value {
    (0..random.usize(..=most)).map(|_| make(random)).collect()
}

fn one(random: &mut Rng, choices: &Value) -> Value {
    random.choice(choices.items()).unwrap().clone()
}

fn random_selector(random: &mut Rng, keys: &Value, values: &Value) -> Value {
    let expression = |random: &mut Rng| {
        let key = one(random, keys);
        let operator = one(
            random,
            &json!(["In", "In", "NotIn", "Exists", "DoesNotExist"]),
        );
        let count = if operator.text().ends_with("In") {
            2
        } else {
            0
        };
        json!({"key": key, "operator": operator, "values": (0..count).map(|_| one(random, values)).collect::<Value>()})
    };
    json!({"matchExpressions": some(random, 2, expression)})
}

fn random_rule(random: &mut Rng, way: &Way, has_names: bool) -> Value {
    let blocks = json!([
        {"cidr": "0.0.0.0/0"}, {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8"]}, {"cidr": "10.0.0.0/8", "except": ["10.1.0.0/16"]},
        {"cidr": "10.1.0.0/16", "except": ["10.1.1.0/24"]}, {"cidr": "10.1.1.0/24"}, {"cidr": "::/0"},
    ]);
    let peer = |random: &mut Rng| {
        let pods = random_selector(
            random,
            &json!(["app", "example.com/tier"]),
            &json!(["a", "b"]),
        );
        let namespaces = random_selector(
            random,
            &json!([NAME, "team"]),
            &json!(["shop", "bank", "edge", "a"]),
        );
        let block = one(random, &blocks);
        let forms = json!([
            {"podSelector": pods}, {"namespaceSelector": namespaces}, {"podSelector": pods, "namespaceSelector": namespaces},
            {"ipBlock": block}, {"ipBlock": block},
        ]);
        one(random, &forms)
    };
    let mut ports = json!([{"port": 80}, {"port": 53, "protocol": "UDP"}, {"port": 80, "endPort": 443}, {"port": 443, "endPort": 9000}, {"protocol": "UDP"}]);
    ports
        .list()
        .extend(has_names.then(|| json!({"port": "http"})));
    json!({way.peers: some(random, 2, peer), "ports": some(random, 2, |random| one(random, &ports))})
}

fn random_policy(random: &mut Rng, number: usize) -> Object {
    let metadata = json!({"name": format!("p{number}"), "namespace": one(random, &json!(["shop", "shop", "bank"]))});
    let mut spec = json!({
        "podSelector": random_selector(random, &json!(["app", "example.com/tier"]), &json!(["a", "b"])),
        "policyTypes": one(random, &json!([["Ingress"], ["Egress"], ["Ingress", "Egress"]])),
    });
    for way in &Way::BOTH {
        spec[way.rules] = some(random, 2, |random| random_rule(random, way, true));
    }
    object(json!({"metadata": metadata, "spec": spec}))
}

#[test]
fn host_allows_exactly_what_the_tenant_does_within_the_bounds() {
    let mut compared = 0;
    let mut allowed = 0;
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        let bounds: Value = Way::BOTH
            .iter()
            .map(|way| {
                (
                    way.rules,
                    some(random, 2, |random| random_rule(random, way, false)),
                )
            })
            .collect();
        let bounds = if seed % 4 == 0 { Value::Null } else { bounds };
        let edge = json!({"namespace": "edge", "labels": {"app": "a"}});
        let config = configured(&json!({"bounds": bounds, "ingressControllers": [edge]}));
        let policies: Vec<_> = (0..random.usize(..5))
            .map(|number| random_policy(random, number))
            .collect();
        let copies = host_policies(&config, &Network::default(), &policies);
        let is_exact = policies.iter().all(|it| {
            translate(&config, &Network::default(), it)
                .warnings
                .iter()
                .all(|it| !it.message.contains("named"))
        });

        let namespaces = [
            json!({NAME: "shop", "team": "a"}),
            json!({NAME: "bank"}),
            json!({NAME: "idle", "team": "b"}),
        ];
        let own = [
            json!({}),
            json!({"app": "a"}),
            json!({"app": "b", "example.com/tier": "a"}),
            json!({"app": "a", "example.com/tier": "b"}),
        ];
        let tenants = namespaces
            .iter()
            .flat_map(|namespace| own.iter().map(|own| pod(own.clone(), namespace.clone())));
        let tenants: Vec<_> = tenants
            .map(|end| End {
                ports: json!({"http": ["TCP", if random.bool() { 80 } else { 8080 }]}),
                ..end
            })
            .collect();
        let tenants: Vec<_> = tenants
            .into_iter()
            .map(|end| (on_host(&config, &end), end))
            .collect();
        let controller = pod(json!({"app": "a"}), json!({NAME: "edge"}));
        let neighbour = json!({"app": "a", marks::CLUSTER: "other", marks::NAMESPACE: "shop"});
        let mut strangers = vec![
            pod(neighbour, json!({NAME: config.host_namespace})),
            pod(json!({"app": "a"}), json!({NAME: "shop"})),
        ];
        strangers.extend(
            [
                "192.0.2.1",
                "10.0.0.1",
                "10.1.0.1",
                "10.1.1.1",
                "2001:db8::1",
            ]
            .map(outside),
        );

        for _ in 0..400 {
            let (copy, subject) = random.choice(&tenants).unwrap();
            let way = &Way::BOTH[random.usize(..2)];
            let port = PORTS[random.usize(..PORTS.len())];
            let (seen, other, is_bounded) = match random.usize(..5) {
                0 if way.kind == "Ingress" => (controller.clone(), &controller, false),
                0..=2 => random
                    .choice(&tenants)
                    .map(|(copy, end)| (end.clone(), copy, false))
                    .unwrap(),
                // To the tenant, a pod of the host is no pod at all.
                _ => random
                    .choice(&strangers)
                    .map(|end| {
                        (
                            End {
                                pod: None,
                                ..end.clone()
                            },
                            end,
                            true,
                        )
                    })
                    .unwrap(),
            };
            let server = (
                if way.kind == "Ingress" {
                    subject
                } else {
                    other
                },
                port.0,
                port.1,
            );
            let is_within = !is_bounded
                || bounds.is_null()
                || bounds[way.rules]
                    .elements()
                    .any(|it| rule_allows(it, way, &config.host_namespace, other, server));
            let wanted = is_within && allows(&policies, way, subject, &seen, port);
            let got = allows(&copies, way, copy, other, port);
            assert!(
                got == wanted || (wanted && is_bounded && !is_exact),
                "seed {seed}: {} of {subject:?} with {other:?} on {port:?}: {got}",
                way.kind
            );
            compared += 1;
            allowed += usize::from(got);
        }
    }
    assert!(
        (compared / 4..compared * 9 / 10).contains(&allowed),
        "{allowed} of {compared} were allowed, which tests little"
    );
}

#[test]
fn exposed_port_widens_the_bounds_of_its_own_pods_and_no_further_than_the_tenant_allows() {
    let config = configured(&json!({"bounds": {"exposed": [{}]}}));
    let mut allowed = 0;
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let policies: Vec<_> = (0..random.usize(..5))
            .map(|number| random_policy(random, number))
            .collect();
        let number = if random.bool() { 80 } else { 8080 };
        let target = one(random, &json!(["http", number]));
        let service = object(json!({
            "metadata": {"name": "web", "namespace": "shop", "uid": "1"},
            "spec": {"type": "NodePort", "selector": {"app": "a"}, "ports": [{"port": 443, "targetPort": target}]},
        }));
        let host = crate::service::host_service(&config, &service);
        let mut exposure = Exposure::of(&config, &host, &Backends::default()).unwrap();
        exposure.learn(&object(json!({
            "metadata": {"namespace": "shop", "labels": {"app": "a"}},
            "spec": {"containers": [{"ports": [{"name": "http", "containerPort": number}]}]},
        })));
        let copies = with_exposures(&config, &Network::default(), &policies, &[exposure]);

        for (namespace, own, is_behind) in [
            ("shop", json!({"app": "a"}), true),
            ("shop", json!({"app": "a", "example.com/tier": "b"}), true),
            ("shop", json!({"app": "b"}), false),
            ("bank", json!({"app": "a"}), false),
        ] {
            let subject = End {
                ports: json!({"http": ["TCP", number]}),
                ..pod(own, json!({NAME: namespace}))
            };
            let copy = on_host(&config, &subject);
            for client in ["192.0.2.1", "10.1.1.1", "2001:db8::1"].map(outside) {
                for port in PORTS {
                    let wanted = is_behind
                        && port == ("TCP", number)
                        && allows(&policies, &Way::INGRESS, &subject, &client, port);
                    let got = allows(&copies, &Way::INGRESS, &copy, &client, port);
                    assert_eq!(
                        got, wanted,
                        "seed {seed}: {client:?} to {subject:?} on {port:?}"
                    );
                    allowed += usize::from(got);
                }
            }
        }
    }
    assert!((500..1700).contains(&allowed), "{allowed} tests little");
}

#[test]
fn api_server_in_the_host_namespace_is_selected_by_its_labels_as_well_as_its_address() {
    let mut config = configured(&json!({"bounds": {}}));
    let selector = [(crate::marks::COMPONENT.into(), "api".into())].into();
    config.api_pods = Some(crate::config::ApiPods {
        selector,
        port: 6443,
    });
    let mut network = Network::default();
    network.api.endpoints = vec!["10.0.0.9".parse().unwrap()];
    network.api.port = Some(6443);
    let spec = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]});
    let policy = object(json!({"metadata": {"name": "p", "namespace": "shop"}, "spec": spec}));
    let copies = json!(host_policies(&config, &network, &[policy])).to_string();
    let peers = json!([
        {"ipBlock": {"cidr": "10.0.0.9/32"}},
        {"podSelector": {"matchLabels": {crate::marks::COMPONENT: "api"}}},
    ]);
    assert!(copies.contains(&peers.to_string()), "{copies}");
}

#[test]
fn dns_and_the_api_server_are_reached_by_the_rules_that_people_write() {
    let config = configured(&json!({"bounds": {}, "apiServerLabels": {"role": "api"}}));
    let api = ApiServer {
        service: "10.96.3.4".parse().ok(),
        endpoints: vec!["10.0.0.9".parse().unwrap()],
        port: Some(6443),
    };
    let network = Network {
        api,
        dns_ports: vec![json!({"port": 53, "protocol": "UDP", "targetPort": 1053})],
        ..Network::default()
    };
    let client = on_host(&config, &pod(json!({}), json!({NAME: "shop"})));
    let dns = on_host(
        &config,
        &pod(json!({"k8s-app": "kube-dns"}), json!({NAME: "kube-system"})),
    );
    let api_pod = pod(json!({"role": "api"}), json!({NAME: config.host_namespace}));
    for (rules, wanted) in [
        (json!([]), [false, false]),
        (json!([{}]), [true, true]),
        (
            json!([{"to": [{"namespaceSelector": {"matchLabels": {NAME: "kube-system"}}}], "ports": [{"port": 53, "protocol": "UDP"}]}]),
            [true, false],
        ),
        (
            json!([{"to": [{"podSelector": {}}], "ports": [{"port": 53, "protocol": "UDP"}]}]),
            [false, false],
        ),
        (
            json!([{"to": [{"ipBlock": {"cidr": "10.96.3.4/32"}}], "ports": [{"port": 443}]}]),
            [false, true],
        ),
        (
            json!([{"to": [{"ipBlock": {"cidr": "10.0.0.9/32"}}], "ports": [{"port": 80}]}]),
            [false, false],
        ),
        (json!([{"ports": [{"port": 6443}]}]), [false, true]),
    ] {
        let spec = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": rules});
        let copies = host_policies(
            &config,
            &network,
            &[object(
                json!({"metadata": {"name": "p", "namespace": "shop"}, "spec": spec}),
            )],
        );
        let reaches = |(other, port)| allows(&copies, &Way::BOTH[1], &client, other, port);
        assert_eq!(
            [(&dns, ("UDP", 1053)), (&api_pod, ("TCP", 6443))].map(reaches),
            wanted,
            "{rules}"
        );
    }
}

#[test]
fn refused_or_tangled_policies_fail_closed() {
    let mut config = configured(&json!({"bounds": {"ingress": [{}]}}));
    config.deny_labels = vec!["hidden".into()];
    let policy = |name: String, labels: Value| {
        let spec = json!({"podSelector": {"matchLabels": labels}, "policyTypes": ["Ingress"], "ingress": [{}]});
        object(json!({"metadata": {"name": name, "namespace": "shop"}, "spec": spec}))
    };
    let is_open = |policies: &[Object]| {
        let subject = on_host(&config, &pod(json!({}), json!({NAME: "shop"})));
        allows(
            &host_policies(&config, &Network::default(), policies),
            &Way::BOTH[0],
            &subject,
            &outside("192.0.2.1"),
            PORTS[0],
        )
    };
    let tangle = |count: usize| {
        (0..count)
            .map(|at| {
                policy(
                    format!("p{at}"),
                    json!({format!("a{at}"): "1", format!("b{at}"): "1"}),
                )
            })
            .collect::<Vec<_>>()
    };
    assert_eq!([is_open(&tangle(7)), is_open(&tangle(8))], [true, false]);
    assert!(!is_open(&[policy("p".into(), json!({"hidden": "1"}))]));
}
