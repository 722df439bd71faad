//! The checkpoint machine's part of a turn, which comes before the pod's plan.

use jiff::Timestamp;
use serde_json::json;
use translate::json::Json;
use translate::pod::checkpoint::{self, Contact, Parent, Step, View, saved};
use translate::{Key, Object};

use super::{Daemon, Stage, surroundings};
use crate::simulation::world::World;

impl Daemon {
    pub(super) fn decide(
        &mut self,
        world: &World,
        key: &Key,
        pods: [Option<Object>; 2],
        contact: Contact,
    ) -> Option<Stage> {
        let parent = match &pods[0] {
            Some(pod) => Parent::Present(pod),
            None if self.is_loaded => Parent::Absent,
            None => Parent::Unknown,
        };
        let step = checkpoint::decide(&View {
            settings: &world.settings,
            parent,
            contact,
            siblings: &[],
            host: pods[1].as_ref().filter(|host| super::is_watched(host)),
            saved: world.saved.get(key).map(|secret| &secret.metadata),
            token: None,
            count: world.saved.len(),
            losses: checkpoint::Losses::default(),
            memory: self.memories.entry(key.clone()).or_default(),
            now: Timestamp::from_second(world.seconds.into()).unwrap(),
        });
        match step {
            Step::Ask => Some(Stage::Ask),
            Step::Rest | Step::Revisit(_) | Step::Refuse(_) => {
                (self.is_loaded && contact != Contact::Failed && pods != [None, None])
                    .then(|| self.plan(world, key, pods, false))
            }
            step => Some(Stage::Keep(step, Box::new(pods))),
        }
    }

    /// Sends one of the machine's writes, and returns the host pod if the reply is one.
    pub(super) fn keep(
        world: &mut World,
        key: &Key,
        step: Step,
        pods: &[Option<Object>; 2],
    ) -> Result<Option<Object>, String> {
        world.writes += 1;
        Ok(match (step, pods) {
            (Step::Save, [Some(pod), Some(host)]) => {
                world.saved.insert(key.clone(), saved::save(&world.settings, &surroundings(), pod, host).unwrap());
                None
            }
            (Step::Discard, _) => world.saved.remove(key).and(None),
            (Step::Start, _) => {
                let now = Timestamp::from_second(world.seconds.into()).unwrap();
                let pod = saved::restore(&world.settings, &world.saved[key], now).unwrap();
                let spec = pod.spec.pick(&["containers", "restartPolicy"]);
                world.start_stand_in(key, Object { spec, status: json!({"phase": "Pending"}), ..pod })?
            }
            (Step::Adopt(patch) | Step::HandOver(patch), _) => {
                let found = world.host.pods.get(key).filter(|host| patch["metadata"]["uid"] == host.metadata.uid);
                found.map(|host| json!(host)).map(|mut host| {
                    json_patch::merge(&mut host, &patch);
                    world.host.put(key, serde_json::from_value(host).unwrap())
                })
            }
            (Step::Retire(deletion), _) => world.delete(true, key, &deletion)?,
            (step, _) => return Err(format!("{step:?} does not fit the pods")),
        })
    }
}
