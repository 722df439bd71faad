use super::*;

type Key = (&'static str, u32);

impl Namespaced for Key {
    fn namespace(&self) -> &str {
        self.0
    }
}

/// Every item that can start now.
fn start_all(schedule: &mut Schedule<Key>) -> Vec<WorkItem<Key>> {
    std::iter::from_fn(|| schedule.pop(Instant::now())).collect()
}

#[tokio::test(start_paused = true)]
async fn key_added_while_running_runs_once_more() {
    let queue = WorkQueue::new(8);
    let within_a_minute = || tokio::time::timeout(Duration::from_secs(60), queue.next());
    queue.add(("a", 1), Priority::Normal);
    let item = queue.next().await;
    queue.add(("a", 1), Priority::Bulk);
    queue.add(("a", 1), Priority::Normal);
    assert!(within_a_minute().await.is_err(), "it ran twice at once");

    queue.done(item, Action::default());
    queue.done(queue.next().await, Action::default());
    assert!(within_a_minute().await.is_err(), "it ran a third time");
    assert_eq!(queue.depths().map(|(_, depth)| depth), [0; 5]);
}

#[tokio::test(start_paused = true)]
async fn failed_key_returns_after_its_delay_or_as_soon_as_it_changes() {
    let queue = WorkQueue::new(8);
    let start = Instant::now();
    let failed = Action {
        requeue_after: Some(Duration::from_secs(5)),
        ending: Ending::Failed,
        ..Action::default()
    };
    queue.add(("a", 1), Priority::Normal);
    queue.done(queue.next().await, failed);
    queue.done(queue.next().await, failed);
    assert_eq!(start.elapsed(), Duration::from_secs(5));
    queue.add(("a", 1), Priority::Normal);
    queue.done(
        queue.next().await,
        Action {
            ending: Ending::Deferred,
            ..failed
        },
    );

    queue.add(("a", 1), Priority::Normal);
    let item = queue.next().await;
    assert_eq!(
        (start.elapsed(), item.failures),
        (Duration::from_secs(5), 2)
    );
    queue.done(item, Action::default());
    assert_eq!(queue.schedule.lock().next_due(), None);
}

#[tokio::test(start_paused = true)]
async fn retry_of_a_debug_container_stays_interactive() {
    let queue = WorkQueue::new(8);
    queue.add(("a", 1), Priority::Normal);
    queue.done(
        queue.next().await,
        Action {
            requeue_after: Some(Duration::from_secs(1)),
            interactive: true,
            ..Action::default()
        },
    );
    assert_eq!(queue.next().await.priority, Priority::Interactive);
}

#[test]
fn backlog_leaves_workers_for_other_namespaces_and_for_debugging() {
    let mut schedule = Schedule::new(32);
    for n in 0..1000 {
        schedule.add(
            ("busy", n),
            if n % 2 == 0 {
                Priority::Bulk
            } else {
                Priority::Normal
            },
            Instant::now(),
        );
    }
    assert_eq!(start_all(&mut schedule).len(), 9);

    schedule.add(("quiet", 0), Priority::Bulk, Instant::now());
    schedule.add(("busy", 998), Priority::Interactive, Instant::now());
    let mut started: Vec<Key> = start_all(&mut schedule)
        .into_iter()
        .map(|item| item.key)
        .collect();
    started.sort_unstable();
    assert_eq!(started, [("busy", 998), ("quiet", 0)]);
}

#[test]
fn new_objects_get_one_worker_while_their_namespaces_changes_wait() {
    for (changes, expected) in [(100, 1), (4, 8)] {
        let mut schedule = Schedule::new(32);
        (0..changes).for_each(|n| _ = schedule.add(("busy", n), Priority::Normal, Instant::now()));
        (100..200).for_each(|n| _ = schedule.add(("busy", n), Priority::Bulk, Instant::now()));
        let started = start_all(&mut schedule);
        assert_eq!(
            started
                .iter()
                .filter(|item| item.priority == Priority::Bulk)
                .count(),
            expected
        );
    }
}

#[test]
fn busy_namespace_does_not_take_the_last_worker_at_its_other_priority() {
    let mut schedule = Schedule::new(32);
    for namespace in ["a", "b"] {
        (0..100).for_each(|n| _ = schedule.add((namespace, n), Priority::Starting, Instant::now()));
    }
    schedule.add(("a", 100), Priority::Bulk, Instant::now());
    let started = start_all(&mut schedule);
    assert_eq!(started.len(), 15);
    schedule.add(("b", 100), Priority::Bulk, Instant::now());
    schedule.add(("quiet", 0), Priority::Bulk, Instant::now());
    assert_eq!(schedule.pop(Instant::now()).unwrap().key, ("quiet", 0));
}

#[test]
fn several_busy_namespaces_leave_a_worker_for_a_quiet_one() {
    let mut schedule = Schedule::new(32);
    for namespace in ["a", "b", "c"] {
        (0..100).for_each(|n| _ = schedule.add((namespace, n), Priority::Bulk, Instant::now()));
    }
    assert_eq!(start_all(&mut schedule).len(), 15);
    schedule.add(("quiet", 0), Priority::Bulk, Instant::now());
    assert_eq!(schedule.pop(Instant::now()).unwrap().key, ("quiet", 0));
}

#[tokio::test(start_paused = true)]
async fn backlog_is_not_raced_through_while_every_call_is_throttled() {
    let queue = WorkQueue::new(32);
    let start = Instant::now();
    let throttled = Action {
        requeue_after: Some(Duration::from_secs(1)),
        ending: Ending::Failed,
        throttled: true,
        ..Action::default()
    };
    (0..1000).for_each(|n| queue.add(("a", n), Priority::Bulk));
    for _ in 0..11 {
        queue.done(queue.next().await, throttled);
    }
    assert_eq!(start.elapsed(), Duration::from_secs(2));

    queue.add(("a", 999), Priority::Interactive);
    assert_eq!(
        (queue.next().await.key, start.elapsed()),
        (("a", 999), Duration::from_secs(2))
    );
}

#[test]
fn item_goes_on_for_a_few_rounds_and_takes_in_the_changes_meanwhile() {
    let mut schedule = Schedule::new(8);
    let now = Instant::now();
    let at_once = Action {
        requeue_after: Some(Duration::ZERO),
        ..Action::default()
    };
    let later = now + Duration::from_secs(1);
    schedule.add(("a", 1), Priority::Bulk, now);
    let mut item = schedule.pop(now).unwrap();
    for stop in [
        Action::default(),
        Action {
            ending: Ending::Failed,
            ..at_once
        },
        Action {
            requeue_after: Some(later - now),
            ..at_once
        },
    ] {
        assert!(!schedule.extend(&mut item, stop, now));
    }

    schedule.add(("a", 1), Priority::Normal, later);
    assert!(schedule.extend(&mut item, at_once, now));
    assert_eq!(
        (item.since, schedule.depths().map(|(_, depth)| depth)),
        (later, [0; 5])
    );
    assert_eq!(
        (0..10)
            .filter(|_| schedule.extend(&mut item, at_once, now))
            .count(),
        3
    );

    // Its place is now behind the others of the priority that it took in.
    schedule.add(("a", 2), Priority::Normal, now);
    schedule.add(("a", 3), Priority::Bulk, now);
    schedule.done(item, at_once, now);
    assert_eq!(
        start_all(&mut schedule)
            .iter()
            .map(|item| item.key.1)
            .collect::<Vec<_>>(),
        [2, 1, 3]
    );
}

#[test]
fn no_priority_starves() {
    let mut schedule = Schedule::new(1);
    for (number, priority) in (0..).zip(Priority::ALL) {
        schedule.add(("a", number), priority, Instant::now());
    }
    let mut ran = Vec::new();
    for _ in 0..32 {
        schedule.add(("a", 0), Priority::Interactive, Instant::now());
        let item = schedule.pop(Instant::now()).unwrap();
        ran.push(item.key.1);
        schedule.done(item, Action::default(), Instant::now());
    }
    assert_eq!(ran[0], 0);
    ran.retain(|number| *number != 0);
    assert_eq!(ran, [1, 2, 3, 4]);
}

#[test]
fn mass_deletion_and_changes_in_one_namespace_do_not_wait_for_each_other() {
    for (flood, single) in [
        (Priority::Deletion, Priority::Normal),
        (Priority::Normal, Priority::Deletion),
    ] {
        let mut schedule = Schedule::new(32);
        (1..1000).for_each(|n| _ = schedule.add(("busy", n), flood, Instant::now()));
        let _running = start_all(&mut schedule);
        schedule.add(("busy", 0), single, Instant::now());
        assert_eq!(schedule.pop(Instant::now()).unwrap().key, ("busy", 0));
    }
}

#[tokio::test(start_paused = true)]
async fn too_many_requests_halve_the_workers_until_calls_succeed_again() {
    let mut schedule = Schedule::new(32);
    let mut round = async |throttled| {
        (0..100).for_each(|n| _ = schedule.add(("a", n), Priority::Bulk, Instant::now()));
        let items = start_all(&mut schedule);
        let started = items.len();
        tokio::time::sleep(Duration::from_secs(1)).await;
        for item in items {
            schedule.done(
                item,
                Action {
                    throttled,
                    ..Action::default()
                },
                Instant::now(),
            );
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        started
    };
    assert_eq!(
        [
            round(true).await,
            round(true).await,
            round(true).await,
            round(true).await
        ],
        [8, 4, 2, 1]
    );
    for _ in 0..28 {
        round(false).await;
    }
    assert_eq!(round(false).await, 8);
}
