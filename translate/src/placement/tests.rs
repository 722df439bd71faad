use super::resources::{Consumer, Ledger};
use super::*;
use crate::pod::{Inputs, host_pod};
use crate::selector::holds;
use crate::testing::{config, object, pod};
use crate::{Strings, marks};

fn node(name: &str, more: &Value) -> Rules {
    let annotations = json!({marks::CLUSTER: "demo", marks::SENT_LABELS: "zone", "podsyncer.dev/sent-resources": ""});
    let base = object(
        json!({"metadata": {"name": name, "labels": {"zone": "z"}, "annotations": annotations}}),
    );
    Rules::of(&crate::testing::merged(&base, more)).unwrap()
}

fn translate(config: &Config, nodes: Nodes, spec: &Value) -> Result<Object, Refusal> {
    let pod = pod(&json!({"spec": spec}));
    let placement = Placement::of(config, nodes, &pod, None);
    host_pod(
        config,
        &Inputs::example(&crate::Features::for_translation(&[], placement.as_ref()).list()),
        &pod,
    )
}

/// Which of the host's nodes a, b and c its scheduler could choose. Their hostname labels are not
/// their names.
fn allowed(config: &Config, nodes: Nodes, spec: &Value) -> String {
    let copy = translate(config, nodes, spec).unwrap();
    let fits = |name: &&str| {
        let labels = Strings::from([
            ("zone".into(), "z".into()),
            ("kubernetes.io/hostname".into(), format!("host-{name}")),
        ]);
        let fields = Strings::from([("metadata.name".into(), (*name).into())]);
        let terms = &copy.spec["affinity"]["nodeAffinity"][NodeAffinity::terms];
        let fits = |term: &Value| {
            !term.is_blank()
                && term["matchExpressions"]
                    .elements()
                    .all(|it| holds(it, &labels))
                && term["matchFields"].elements().all(|it| holds(it, &fields))
        };
        copy.spec["nodeSelector"]
            .entries()
            .all(|(key, value)| labels.get(key).is_some_and(|found| value == found))
            && (terms.is_null() || terms.elements().any(fits))
    };
    ["a", "b", "c"].into_iter().filter(fits).collect()
}

fn requiring(key: &str, operator: &str, values: &[&str]) -> Value {
    let mut spec = json!({});
    spec["affinity"]["nodeAffinity"][NodeAffinity::terms] =
        json!([{"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]);
    spec
}

#[test]
fn selectors_hold_on_the_host_where_they_hold_on_the_virtual_nodes() {
    let mut config = config();
    config
        .assumed_nodes
        .labels
        .insert("pool".into(), "main".into());
    let labelled = |name, rank| node(name, &json!({"metadata": {"labels": {"rank": rank}}}));
    let nodes = Nodes {
        rules: &[labelled("a", "1"), labelled("b", "5")],
        are_assumed: true,
    };
    for (spec, wanted) in [
        (json!({}), "abc"),
        (json!({"nodeSelector": {"rank": "1", "zone": "z"}}), "a"),
        (json!({"nodeSelector": {"rank": "1", "zone": "other"}}), ""),
        (json!({"nodeSelector": {"rank": "9"}}), ""),
        (json!({"nodeSelector": {"pool": "main"}}), "abc"),
        (
            json!({"nodeSelector": {"kubernetes.io/hostname": "c"}}),
            "c",
        ),
        (
            json!({"nodeSelector": {"kubernetes.io/hostname": "host-c"}}),
            "c",
        ),
        (
            json!({"nodeSelector": {"kubernetes.io/hostname": "a", "rank": "5"}}),
            "",
        ),
        (requiring("kubernetes.io/hostname", "NotIn", &["b"]), "ac"),
        (requiring("rank", "NotIn", &["1"]), "bc"),
        (requiring("rank", "Exists", &[]), "ab"),
        (requiring("rank", "DoesNotExist", &[]), "c"),
        (requiring("rank", "Gt", &["2"]), "b"),
    ] {
        assert_eq!(allowed(&config, nodes, &spec), wanted, "{spec}");
    }
    assert!(
        Placement::of(
            &config,
            nodes,
            &pod(&json!({"spec": requiring("zone", "In", &["z"])})),
            None
        )
        .is_none()
    );
}

#[test]
fn cordon_and_taints_keep_off_the_pods_that_do_not_tolerate_them() {
    let taint = json!({"spec": {"taints": [{"key": "k", "value": "v", "effect": "NoExecute"}]}});
    let rules = [
        node("a", &json!({"spec": {"unschedulable": true}})),
        node("b", &taint),
    ];
    for (spec, wanted, stays) in [
        (json!({}), "c", Some(0)),
        (json!({"nodeName": "a"}), "a", Some(0)),
        (
            json!({"tolerations": [{"operator": "Exists"}]}),
            "abc",
            None,
        ),
        (
            json!({"tolerations": [{"key": "k", "value": "v", "tolerationSeconds": 7}]}),
            "bc",
            Some(7),
        ),
        (
            json!({"tolerations": [{"key": "k", "value": "other"}]}),
            "c",
            Some(0),
        ),
        (
            json!({"tolerations": [{"key": "k", "operator": "Exists", "effect": "NoSchedule"}]}),
            "c",
            Some(0),
        ),
    ] {
        assert_eq!(
            allowed(
                &config(),
                Nodes {
                    rules: &rules,
                    are_assumed: false
                },
                &spec
            ),
            wanted,
            "{spec}"
        );
        assert_eq!(
            rules[1].lets_stay(&pod(&json!({"spec": spec}))),
            stays,
            "{spec}"
        );
    }
}

#[test]
fn cordon_holds_under_an_operators_patch_of_the_affinity() {
    let nodes = Nodes {
        rules: &[node("a", &json!({"spec": {"unschedulable": true}}))],
        are_assumed: false,
    };
    for (spec, wanted) in [
        (
            requiring("kubernetes.io/hostname", "NotIn", &["host-b"]),
            "c",
        ),
        (json!({"affinity": null}), "bc"),
    ] {
        let mut config = config();
        config.patches = serde_json::from_value(json!([{"merge": {"spec": spec}}])).unwrap();
        assert_eq!(allowed(&config, nodes, &json!({})), wanted, "{spec}");
    }
}

#[test]
fn affinity_that_would_grow_too_large_is_refused() {
    let naming = |count: usize| {
        let names: Vec<String> = (0..count).map(|at| format!("node-{at}")).collect();
        let spec = requiring(
            "kubernetes.io/hostname",
            "In",
            &names.iter().map(String::as_str).collect::<Vec<_>>(),
        );
        translate(
            &config(),
            Nodes {
                rules: &[],
                are_assumed: true,
            },
            &spec,
        )
    };
    assert!(naming(300).is_ok());
    assert!(naming(100_000).unwrap_err().message.contains("4 MiB"));
}

#[test]
fn node_that_the_host_has_cordoned_grants_nothing() {
    let wanting = pod(
        &json!({"spec": {"containers": [{"name": "app", "resources": {"limits": {"example.com/x": "1"}}}]}}),
    );
    let open = json!({"status": {"capacity": {"example.com/x": "1"}}});
    let mut cordoned = open.clone();
    cordoned["spec"] = json!({"unschedulable": true});
    cordoned["metadata"] = json!({"annotations": {"podsyncer.dev/sent-taints": "cordon"}});
    let nodes = Nodes {
        rules: &[node("a", &cordoned), node("b", &open)],
        are_assumed: false,
    };
    assert_eq!(
        Ledger {
            config: &config(),
            nodes,
            consumers: &[]
        }
        .grant(&wanting)
        .unwrap()
        .nodes,
        ["b"]
    );
}

#[test]
fn each_way_to_choose_a_node_works_with_each_change_to_it() {
    let term = |term: Value| {
        let mut spec = json!({});
        spec["affinity"]["nodeAffinity"][NodeAffinity::terms] = json!([term]);
        spec
    };
    let by_name =
        |operator, name| json!({"matchFields": [terms::name_requirement(operator, name)]});
    let mut preferring = json!({});
    preferring["affinity"]["nodeAffinity"][NodeAffinity::preferred] =
        json!([{"weight": 1, "preference": by_name("In", "a")}]);
    let ways = [
        json!({}),
        json!({"nodeName": "a"}),
        json!({"nodeSelector": {"zone": "z"}}),
        requiring("zone", "In", &["z"]),
        requiring("rank", "NotIn", &["2"]),
        term(by_name("In", "a")),
        term(by_name("NotIn", "b")),
        preferring,
    ];
    let taint = |effect| json!({"spec": {"taints": [{"key": "k", "effect": effect}]}});
    // Each with whether it leaves the Node open to the scheduler, and to a `nodeName`.
    let changes = [
        (json!({}), [true, true]),
        (json!({"metadata": {"labels": {"rank": "1"}}}), [true, true]),
        (taint("PreferNoSchedule"), [true, true]),
        (json!({"spec": {"unschedulable": true}}), [false, true]),
        (taint("NoSchedule"), [false, true]),
        (taint("NoExecute"), [false, false]),
    ];
    let config = config();
    for (mut change, is_open) in changes {
        change["status"] = json!({"capacity": {"example.com/x": "1"}});
        let nodes = Nodes {
            rules: &[node("a", &change)],
            are_assumed: false,
        };
        let ledger = Ledger {
            config: &config,
            nodes,
            consumers: &[],
        };
        for way in &ways {
            let is_open = is_open[usize::from(way["nodeName"] == "a")];
            assert_eq!(
                allowed(&config, nodes, way).contains('a'),
                is_open,
                "{way} {change}"
            );

            let mut spec = way.clone();
            spec["containers"] =
                json!([{"name": "app", "resources": {"limits": {"example.com/x": "1"}}}]);
            let mut pod = pod(&json!({"spec": spec}));
            if let Some(placement) = Placement::of(&config, nodes, &pod, ledger.grant(&pod)) {
                placement.apply(&mut pod).unwrap();
            }
            let asks_the_host = !pod.spec["containers"][0]["resources"]["limits"].is_blank();
            assert_eq!(
                [Grant::of(&pod).is_some(), !asks_the_host],
                [is_open; 2],
                "{way} {change}"
            );
        }
    }
}

#[test]
fn preemption_evicts_only_the_lesser_pods_that_it_must() {
    let rules = [node(
        "a",
        &json!({"status": {"capacity": {"example.com/x": "1000"}}}),
    )];
    let config = config();
    let nodes = Nodes {
        rules: &rules,
        are_assumed: false,
    };
    let wanting = |priority: i64, amount: &str| {
        let container = json!({"name": "app", "resources": {"limits": {"example.com/x": amount}}});
        pod(
            &json!({"metadata": {"uid": format!("u{priority}")}, "spec": {"priority": priority, "containers": [container]}}),
        )
    };
    let mut consumers = Vec::new();
    for pod in [
        wanting(1, "200"),
        wanting(2, "300"),
        wanting(3, "450"),
        wanting(0, "50"),
    ] {
        let grant = Ledger {
            config: &config,
            nodes,
            consumers: &consumers,
        }
        .grant(&pod);
        let mut host = pod.clone();
        Placement::of(&config, nodes, &pod, grant)
            .unwrap()
            .apply(&mut host)
            .unwrap();
        assert_eq!(host.spec["containers"][0]["resources"]["limits"], json!({}));
        host.spec["nodeName"] = "a".into();
        consumers.extend(Consumer::new(nodes, pod, Some(&host)));
    }
    consumers.extend(
        [wanting(9, "1001"), wanting(4, "500")]
            .into_iter()
            .filter_map(|pod| Consumer::new(nodes, pod, None)),
    );
    let ledger = Ledger {
        config: &config,
        nodes,
        consumers: &consumers,
    };
    let (winner, victims) = ledger.preemption().unwrap();
    let uids: Vec<&str> = [winner]
        .iter()
        .chain(&victims)
        .map(|pod| pod.metadata.uid.as_str())
        .collect();
    assert_eq!(uids, ["u4", "u2", "u1"]);

    // The room is kept for the winner, though the victims' replacements come first.
    consumers.drain(..2);
    let ledger = Ledger {
        config: &config,
        nodes,
        consumers: &consumers,
    };
    assert!(
        ledger.grant(&wanting(1, "200")).is_none() && ledger.grant(&wanting(4, "500")).is_some()
    );
    assert!(ledger.preemption().is_none());
}
