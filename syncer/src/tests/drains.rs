//! When a pod loses the protection of its budgets. `test/tests/e2e/budgets.rs` shows that the host
//! then evicts it.

use serde_json::{Value, json};

use super::fixture::{Case, Fields, pod};
use crate::simulation::world::NODES;

fn is_marked(copy: &Value) -> bool {
    copy["metadata"]["labels"]["podsyncer.dev/drain-overdue"] == "true"
}

#[test]
fn pods_are_marked_an_hour_after_the_hosts_cordon_and_until_it_ends() {
    for spec in [
        json!({"unschedulable": true}),
        json!({"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}),
    ] {
        let mut case = Case::new();
        for (name, node) in [("web", NODES[0]), ("elsewhere", NODES[1])] {
            case.tenant.create("pods", &pod(name));
            case.node.start_on(node, name);
        }
        let node = format!("nodes/{}", NODES[0]);
        case.host.patch(&node, &json!({"spec": spec}));
        case.clock.pass(3500);
        assert!(!is_marked(&case.copies.get("pods/web")));
        case.clock.pass(100);
        case.copies.until("pods/web", is_marked);
        case.until_warned("web", "DrainOverdue", "no disruption budget");

        case.start();
        let relabelled = json!({"metadata": {"labels": {"a": "b"}}});
        case.tenant.patch("pods/web", &relabelled);
        case.run(&pod("late"));
        case.copies.until("pods/late", is_marked);
        assert!(is_marked(&case.copies.get("pods/web")));
        assert!(!is_marked(&case.copies.get("pods/elsewhere")));

        let uncordoned = json!({"spec": {"unschedulable": null, "taints": null}});
        case.host.patch(&node, &uncordoned);
        case.copies.until("pods/web", |copy| !is_marked(copy));
    }
}

#[test]
fn long_grace_period_of_a_deletion_is_cut_on_an_overdue_node() {
    let case = Case::new();
    let grace = |copy: &Value| copy["metadata"]["deletionGracePeriodSeconds"].clone();
    case.run(&pod("web").with_spec(json!({"terminationGracePeriodSeconds": 99_999})));
    case.tenant.delete("pods/web");
    case.copies.until("pods/web", |copy| grace(copy) == 99_999);
    let cordon = json!({"spec": {"unschedulable": true}});
    case.host.patch(&format!("nodes/{}", NODES[0]), &cordon);
    case.clock.pass(3600);
    case.copies
        .until("pods/web", |copy| grace(copy).as_i64() <= Some(3600));
}
