//! The order in which pods go to the host after sleep, where a quota may have no room for all of
//! them.
//!
//! DNS comes first, then whatever else ran before, then the pods that never ran. Which pods ran is
//! read from their [marks](super::pods), so the order outlasts a restart.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::pods::slept;
use crate::{Key, Meta, Object};

/// How long a pod that can't come back keeps its room. A quota's count of what is in use lags
/// behind the deletions.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);
/// After that it is only tried first, and a try this recent serves for all who wait behind it.
const RECENT: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Dns,
    RanBefore,
    NeverRan,
}

impl Rank {
    fn of(pod: &Object) -> Self {
        let meta = &pod.metadata;
        if !slept(pod) {
            Self::NeverRan
        } else if meta.namespace == "kube-system" && meta.label("k8s-app") == Some("kube-dns") {
            Self::Dns
        } else {
            Self::RanBefore
        }
    }
}

#[derive(Clone, Copy)]
struct Tries {
    first: Timestamp,
    last: Timestamp,
}

/// The place of a pod that was deleted on waking, which is kept for its replacement.
struct Vacancy {
    controller: String,
    rank: Rank,
    until: Timestamp,
}

/// Whether a pod may be created on the host.
#[derive(Debug, PartialEq)]
pub enum Turn {
    /// It may.
    Now,
    /// Not yet. Ask again after the pause, and have these pods tried meanwhile.
    After(SignedDuration, Vec<Key>),
}

/// The pods that have yet to come back from sleep, and those that wait for them.
#[derive(Default)]
pub struct WakeOrder {
    returning: BTreeMap<(Rank, Key), Option<Tries>>,
    /// By the UID of the deleted pod.
    vacancies: BTreeMap<String, Vacancy>,
    /// Since when each pod has waited.
    waiting: BTreeMap<Key, Timestamp>,
}

impl WakeOrder {
    /// Notes a virtual pod as it is now.
    pub fn observe(&mut self, key: &Key, pod: Option<&Object>) {
        let present = pod.map(Rank::of);
        for rank in [Rank::Dns, Rank::RanBefore] {
            if present == Some(rank) {
                self.returning.entry((rank, key.clone())).or_default();
            } else {
                self.returning.remove(&(rank, key.clone()));
            }
        }
        if pod.is_none() {
            self.waiting.remove(key);
        }
    }

    /// Decides for a pod that has no host pod. `has_room` tells whether another has one.
    pub fn turn(&mut self, pod: &Object, has_room: impl Fn(&Key) -> bool, now: Timestamp) -> Turn {
        self.vacancies.retain(|_, vacancy| now < vacancy.until);
        let inherited = self
            .vacancies
            .values()
            .filter(|it| it.is_for(&pod.metadata))
            .map(|it| it.rank);
        let rank = inherited.fold(Rank::of(pod), Rank::min);
        let since = *self.waiting.entry(pod.metadata.key()).or_insert(now);
        // The more pods wait, the less often each asks.
        let pause =
            SignedDuration::from_millis(200 + i64::try_from(self.waiting.len()).unwrap_or(0) * 2);
        if self.vacancies.values().any(|vacancy| vacancy.rank < rank) {
            return Turn::After(pause, Vec::new());
        }
        let ahead = self
            .returning
            .iter()
            .take_while(|((other, _), _)| *other < rank);
        let mut to_try = Vec::new();
        for ((_, key), tries) in ahead.filter(|((_, key), _)| !has_room(key)) {
            match tries.filter(|tries| now.duration_since(tries.first) >= PATIENCE) {
                None => return Turn::After(pause, Vec::new()),
                Some(tries) if since.duration_since(tries.last) > RECENT => {
                    to_try.push(key.clone());
                }
                Some(_) => {}
            }
        }
        if to_try.is_empty() {
            Turn::Now
        } else {
            Turn::After(pause, to_try)
        }
    }

    /// A pod was reconciled without being held back, whatever came of that.
    pub fn tried(&mut self, key: &Key, now: Timestamp) {
        self.waiting.remove(key);
        self.set_tries(key, |tries| {
            Some(Tries {
                first: tries.map_or(now, |it| it.first),
                last: now,
            })
        });
    }

    /// The tenant sleeps, so the next wake begins afresh for this pod.
    pub fn rest(&mut self, key: &Key) {
        self.waiting.remove(key);
        self.set_tries(key, |_| None);
    }

    fn set_tries(&mut self, key: &Key, next: impl Fn(Option<Tries>) -> Option<Tries>) {
        for rank in [Rank::Dns, Rank::RanBefore] {
            if let Some(tries) = self.returning.get_mut(&(rank, key.clone())) {
                *tries = next(*tries);
            }
        }
    }

    /// A pod is about to be deleted, so that its controller replaces it.
    pub fn vacate(&mut self, pod: &Object, now: Timestamp) {
        let rank = Rank::of(pod);
        if let Some(owner) = pod.metadata.controller().filter(|_| rank != Rank::NeverRan) {
            let vacancy = Vacancy {
                controller: owner.uid.clone(),
                rank,
                until: now + PATIENCE,
            };
            self.vacancies
                .entry(pod.metadata.uid.clone())
                .or_insert(vacancy);
        }
    }

    /// A pod has got its host pod.
    pub fn created(&mut self, pod: &Object) {
        let filled = self
            .vacancies
            .iter()
            .find(|(_, it)| it.is_for(&pod.metadata) && !slept(pod));
        if let Some(uid) = filled.map(|(uid, _)| uid.clone()) {
            self.vacancies.remove(&uid);
        }
    }
}

impl Vacancy {
    fn is_for(&self, pod: &Meta) -> bool {
        pod.controller()
            .is_some_and(|owner| owner.uid == self.controller)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::marks;
    use crate::testing::{merged, pod};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn new(name: &str, controller: &str) -> Object {
        let owners = json!([{"uid": controller, "controller": true}]);
        pod(&json!({"metadata": {"name": name, "uid": name, "ownerReferences": owners}}))
    }

    fn slept(order: &mut WakeOrder, pod: &Object) -> Object {
        let pod = merged(
            pod,
            &json!({"status": {"conditions": [{"type": marks::ASLEEP, "status": "True"}]}}),
        );
        order.observe(&pod.metadata.key(), Some(&pod));
        pod
    }

    fn may_go(order: &mut WakeOrder, pod: &Object, on_host: &[&str], second: i64) -> bool {
        order.turn(pod, |key| on_host.contains(&key.name()), at(second)) == Turn::Now
    }

    #[test]
    fn dns_comes_first_and_pods_that_never_ran_come_last() {
        let order = &mut WakeOrder::default();
        let of_dns =
            json!({"metadata": {"namespace": "kube-system", "labels": {"k8s-app": "kube-dns"}}});
        let pods = [
            slept(order, &merged(&new("dns", "a"), &of_dns)),
            slept(order, &new("web", "b")),
            new("more", "c"),
        ];
        for (on_host, wanted) in [
            (&[][..], [true, false, false]),
            (&["dns"], [true, true, false]),
            (&["dns", "web"], [true; 3]),
        ] {
            assert_eq!(
                pods.each_ref().map(|pod| may_go(order, pod, on_host, 0)),
                wanted,
                "{on_host:?}"
            );
        }
    }

    #[test]
    fn pod_that_cannot_come_back_holds_others_up_for_a_while_and_is_then_only_tried_first() {
        let order = &mut WakeOrder::default();
        let stuck = slept(order, &new("stuck", "a")).metadata.key();
        let more = new("more", "b");
        order.tried(&stuck, at(0));
        assert_eq!(
            [0, 29, 30].map(|second| may_go(order, &more, &[], second)),
            [false, false, true]
        );

        order.tried(&more.metadata.key(), at(30));
        assert!(
            matches!(order.turn(&more, |_| false, at(40)), Turn::After(_, first) if first == [stuck.clone()])
        );
        order.tried(&stuck, at(41));
        assert!(may_go(order, &more, &[], 50));

        order.rest(&stuck);
        assert!(!may_go(order, &more, &[], 60));
        order.observe(&stuck, None);
        assert!(may_go(order, &more, &[], 60));
    }

    #[test]
    fn replacement_takes_the_place_of_a_pod_that_lost_its_node() {
        for is_replaced in [true, false] {
            let order = &mut WakeOrder::default();
            let old = slept(order, &new("old", "web"));
            order.vacate(&old, at(0));
            order.observe(&old.metadata.key(), None);
            let replacement = new("next", "web");
            let more = new("more", "other");
            assert_eq!(
                [&replacement, &more].map(|pod| may_go(order, pod, &[], 1)),
                [true, false]
            );
            if is_replaced {
                order.created(&replacement);
            }
            assert_eq!(
                [2, 30].map(|second| may_go(order, &more, &[], second)),
                [is_replaced, true]
            );
        }
    }
}
