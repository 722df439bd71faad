//! What goes first while one namespace floods the queue.

use std::time::Duration;

use fake_api::{Faults, Verb};

use super::fixture::{Case, host_name, job_pod, pod};

const FLOOD: usize = 200;

#[test]
fn status_and_deletion_go_ahead_of_the_first_steps_of_new_pods() {
    let case = Case::new();
    case.run(&job_pod("finishing"));
    case.run(&pod("leaving"));
    let names: Vec<_> = (0..FLOOD).map(|number| format!("new-{number}")).collect();
    for name in &names {
        case.tenant.create("pods", &pod(name));
    }
    case.clock
        .until(|| case.host.list("pods").len(), |count| *count == FLOOD + 2);

    // Both servers are slow, so the bindings and first statuses queue up.
    for server in [&case.tenant.server, &case.host.server] {
        server.set_faults(Faults {
            latency: Duration::from_secs(2),
            ..Faults::default()
        });
    }
    for name in &names {
        case.node.start_at_once(name);
    }
    case.clock.pass(3);
    let began = bindings(&case);
    case.node.finish("finishing");
    case.tenant.delete("pods/leaving");

    let has_both = || {
        let is_deletion =
            |it: &fake_api::Write| it.verb == Verb::Delete && it.name == host_name("leaving");
        case.tenant.get("pods/finishing")["status"]["phase"] == "Succeeded"
            && case.writes("pods").iter().any(|it| is_deletion(it))
    };
    case.clock.until(has_both, |has_both| *has_both);
    let meanwhile = bindings(&case) - began;
    assert!(began < FLOOD / 4, "{began} pods were bound before");
    assert!(meanwhile < FLOOD / 4, "{meanwhile} pods went first");

    for name in &names {
        case.until_ready(name);
    }
}

fn bindings(case: &Case) -> usize {
    let writes = case.writes("pods");
    writes
        .iter()
        .filter(|it| it.subresource == "binding")
        .count()
}
