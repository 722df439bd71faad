//! Each fault does what its name says, and a seed repeats it.

use std::time::Duration;

use podsyncer_fake_api::{Config, Faults, Server};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::{PODS, add_pods, events, from_now, open, pod, server, watch};

const MINUTE: Duration = Duration::from_secs(60);

async fn succeeds(server: &Server, method: &str, uri: &str, body: &Value) -> bool {
    let reply = timeout(MINUTE, open(server, method, uri, "application/json", body)).await;
    matches!(reply, Ok(Ok((..300, _))))
}

#[tokio::test(start_paused = true)]
async fn only_a_lost_reply_leaves_the_write_in_place() {
    let none = Faults::default();
    for (faults, is_stored) in [
        (
            Faults {
                lost_requests: 1.0,
                ..none
            },
            false,
        ),
        (
            Faults {
                refusals: 1.0,
                ..none
            },
            false,
        ),
        (
            Faults {
                lost_replies: 1.0,
                ..none
            },
            true,
        ),
    ] {
        let server = server();
        server.set_faults(faults);
        assert!(!succeeds(&server, "POST", PODS, &pod("a")).await);
        assert_eq!(
            server.api("pods", "default").get("a").is_some(),
            is_stored,
            "{faults:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn late_delete_lands_after_its_failure_unless_the_server_stops() {
    for stops in [false, true] {
        let server = server();
        add_pods(&server, &["a"]);
        server.set_faults(Faults {
            late_deletes: 1.0,
            delete_delay: MINUTE,
            ..Faults::default()
        });
        assert!(!succeeds(&server, "DELETE", &format!("{PODS}/a"), &Value::Null).await);
        assert!(server.api("pods", "default").get("a").is_some());
        if stops {
            server.stop();
            server.start();
        }
        sleep(MINUTE).await;
        assert_eq!(server.api("pods", "default").get("a").is_some(), stops);
    }
}

#[tokio::test(start_paused = true)]
async fn outage_cuts_watches_and_turns_calls_away() {
    let server = server();
    let watch = watch(&server, "").await;
    server.stop();
    assert!(events(watch).await.is_err() && !succeeds(&server, "GET", PODS, &Value::Null).await);
    server.start();
    assert!(succeeds(&server, "GET", PODS, &Value::Null).await);
}

#[tokio::test(start_paused = true)]
async fn broken_watch_never_ends_in_good_order() {
    let server = server();
    server.set_faults(Faults {
        broken_watches: 1.0,
        ..Faults::default()
    });
    for _ in 0..20 {
        let watch = watch(&server, &from_now(&server).await).await;
        assert!(!matches!(timeout(MINUTE, events(watch)).await, Ok(Ok(_))));
    }
}

#[tokio::test(start_paused = true)]
async fn seed_decides_the_faults() {
    let play = async |seed| {
        let server = Server::new(Config {
            seed,
            ..Config::default()
        });
        let began = Instant::now();
        let mut outcomes = Vec::new();
        server.set_faults(Faults {
            latency: MINUTE / 60,
            lost_requests: 0.3,
            ..Faults::default()
        });
        for _ in 0..20 {
            outcomes.push((
                succeeds(&server, "GET", PODS, &Value::Null).await,
                began.elapsed(),
            ));
        }
        outcomes
    };
    assert_eq!(play(1).await, play(1).await);
    assert_ne!(play(1).await, play(2).await);
}
